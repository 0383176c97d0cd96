"""Draw the pose card's header (check status, title, tags) and footer (nudges, values, legend)."""

import numpy as np

from backend.cards import canvas
from backend.cards.alignment_hint import AlignmentHint
from backend.cards.layout import WIDTH_PX
from backend.cards.metrics import CardMetrics
from backend.domain.proposal import Proposal
from backend.primitives.registry import get_primitive

_LEFT_PX = 10
_RIGHT_PX = WIDTH_PX - 10
# text baselines of the three footer rows
_LABEL_BASELINE = 20j
_VALUE_BASELINE = 45j
_NOTE_BASELINE = 71j
_VALUE_STYLES = ((16, 21, 24), (15, 18, 14), (13, 15, 10))  # label size, value size and gap in pixels
_STATUS_BADGES = {
    "passes": ("PASSES", canvas.SUCCESS_COLOR, np.array([[0, 4 + 4j], [4 + 4j, 12 - 5j]])),
    "refused": ("REFUSED", canvas.ERROR_COLOR, np.array([[1 - 5j, 11 + 5j], [1 + 5j, 11 - 5j]])),
    "fits": (
        "HAND FITS, REACH NOT CHECKED",
        canvas.WARNING_COLOR,
        np.array([[6 - 6j, 6 + 1j], [6 + 5j, 6 + 5.5j]]),
    ),
}


def draw_header(painter: canvas.Canvas, proposal: Proposal, metrics: CardMetrics) -> None:
    """Draw the status badge, title, label and tags of `proposal`."""
    text, color, icon = _STATUS_BADGES[metrics.check_status]
    end_px = _LEFT_PX + canvas.measure_text_width(text, 18, bold=True) + 40
    painter.fill_rectangle(_LEFT_PX, 6, end_px, 33, color, radius=5)
    painter.draw_polylines(icon + _LEFT_PX + 10 + 20j, canvas.BACKGROUND_COLOR, 2.8)
    painter.draw_text(text, _LEFT_PX + 30 + 27j, canvas.BACKGROUND_COLOR, 18, bold=True)
    end_px = painter.draw_text(metrics.title, end_px + 14 + 27j, canvas.TEXT_COLOR, 20, bold=True)

    tags = [("Thin margin", canvas.WARNING_COLOR)] if metrics.margin_warning else []
    if metrics.grip_warning:
        tags.append(("May not hold", canvas.WARNING_COLOR))
    if metrics.unobserved_length_m is not None:
        tags.append((f"{metrics.unobserved_length_m * 1000:.0f} mm unseen: slow", canvas.WARNING_COLOR))
    if metrics.needs_clear_boxes:
        tags.append(("No [[clear]] box", canvas.WARNING_COLOR))
    if proposal.request.taught_pose_id:
        tags.append(("Adapted" if proposal.request.adaptation else "Taught", canvas.ORIGINAL_POSE_COLOR))
    right_px = _RIGHT_PX
    for text, color in tags:
        left_px = right_px - canvas.measure_text_width(text, 17, bold=True) - 20
        painter.fill_rectangle(left_px, 6, right_px, 33, canvas.BACKGROUND_COLOR, radius=5)
        painter.draw_text(text, left_px + 10 + 26j, color, 17, bold=True)
        right_px = left_px - 8
    painter.draw_text(
        canvas.elide_text(proposal.request.label, 17, right_px - end_px - 20),
        end_px + 12 + 27j,
        canvas.SECONDARY_TEXT_COLOR,
        17,
    )


def draw_footer(painter: canvas.Canvas, proposal: Proposal, metrics: CardMetrics) -> None:
    """Draw the alignment hint or TCP position, the labeled values, and the refusal or legend."""
    if metrics.alignment_hint:
        end_px = _draw_alignment_hint(painter, metrics.alignment_hint)
    else:
        painter.draw_text(
            "TCP in the base frame, mm", _LEFT_PX + _LABEL_BASELINE, canvas.SECONDARY_TEXT_COLOR, 16
        )
        position_texts = [
            f"{round(coordinate_m * 1000)}" for coordinate_m in proposal.request.T_base_tcp[:3, 3].tolist()
        ]
        end_px = _draw_axis_values(painter, list(zip("xyz", position_texts, canvas.AXIS_COLORS, strict=True)))
    _draw_labeled_values(painter, metrics, end_px)

    right_px = _RIGHT_PX
    if metrics.applied_nudge:
        text = canvas.elide_text(
            f"from the original: {metrics.applied_nudge.round_components()}", 17, WIDTH_PX * 2 // 3
        )
        right_px -= canvas.measure_text_width(text, 17) + 32
        painter.draw_text(text, right_px + 32 + _NOTE_BASELINE, canvas.ORIGINAL_POSE_COLOR, 17)
        painter.draw_polylines(
            (right_px + _NOTE_BASELINE - 6j, right_px + 24 + _NOTE_BASELINE - 6j),
            canvas.ORIGINAL_POSE_COLOR,
            1.5,
            dash_px=5,
        )
    if proposal.refusal:
        suggestion_text = (
            f" Passes at {metrics.suggested_nudge.round_components()}." if metrics.suggested_nudge else ""
        )
        text = canvas.elide_text(proposal.refusal.cause + suggestion_text, 17, right_px - 2 * _LEFT_PX)
        painter.draw_text(text, _LEFT_PX + _NOTE_BASELINE, canvas.ERROR_COLOR, 17)
    else:
        _draw_path_notes(painter, metrics, _draw_legend(painter, proposal, right_px), right_px)


def _draw_labeled_values(painter: canvas.Canvas, metrics: CardMetrics, min_left_px: int) -> None:
    """Draw the labeled values right-aligned, in the largest font that ends right of `min_left_px`."""
    for label_size_px, value_size_px, gap_px in _VALUE_STYLES:
        widths_px = [
            gap_px
            + max(
                canvas.measure_text_width(label, label_size_px),
                canvas.measure_text_width(value_text, value_size_px, bold=True),
            )
            for label, value_text in metrics.labeled_values
        ]
        left_px = _RIGHT_PX - sum(widths_px) + gap_px
        if left_px >= min_left_px:
            break
    for (label, value_text), width_px in zip(metrics.labeled_values, widths_px, strict=True):
        painter.draw_text(label, left_px + _LABEL_BASELINE, canvas.SECONDARY_TEXT_COLOR, label_size_px)
        painter.draw_text(value_text, left_px + _VALUE_BASELINE, canvas.TEXT_COLOR, value_size_px, bold=True)
        left_px += width_px


def _draw_path_notes(painter: canvas.Canvas, metrics: CardMetrics, left_px: int, right_px: int) -> None:
    """Draw the nearest obstacle and the length at contact speed, right-aligned, as far as they fit."""
    notes = []
    if metrics.nearest_obstacle:
        obstacle_color = canvas.WARNING_COLOR if metrics.margin_warning else canvas.SECONDARY_TEXT_COLOR
        notes.append((f"nearest: {metrics.nearest_obstacle}", obstacle_color))
    if metrics.contact_speed_length_m is not None:
        notes.append(
            (f"{metrics.contact_speed_length_m * 1000:.0f} mm at contact speed", canvas.SECONDARY_TEXT_COLOR)
        )
    for text, color in notes:
        right_px -= canvas.measure_text_width(text, 16) + (0 if right_px == _RIGHT_PX else 24)
        if right_px < left_px:
            break
        painter.draw_text(text, right_px + _NOTE_BASELINE, color, 16)


def _draw_alignment_hint(painter: canvas.Canvas, alignment_hint: AlignmentHint) -> int:
    """Draw the hint, and return the column at which the next text may start."""
    painter.draw_circle(_LEFT_PX + 6 + _LABEL_BASELINE - 5j, 6, canvas.TEXT_COLOR, 1.6)
    end_px = painter.draw_text(
        f"nudge to center {alignment_hint.description}, mm",
        _LEFT_PX + 20 + _LABEL_BASELINE,
        canvas.SECONDARY_TEXT_COLOR,
        16,
    )
    axis_values = []
    for index, axis_name in enumerate(("x", "y", "z", "roll", "pitch", "yaw")):
        component = alignment_hint.nudge.components[index]
        if index < 3:
            axis_values.append(
                (axis_name, f"{component:+.1f}" if abs(component) >= 0.05 else "0", canvas.AXIS_COLORS[index])
            )
        elif abs(component) > 0.5:
            axis_values.append((axis_name, f"{component:+.0f}°", canvas.AXIS_COLORS[index - 3]))
    return max(end_px + 16, _draw_axis_values(painter, axis_values))


def _draw_axis_values(painter: canvas.Canvas, axis_values: list[tuple[str, str, int]]) -> int:
    font_size = 21 if len(axis_values) <= 4 else 16
    u = _LEFT_PX
    for axis_name, value_text, color in axis_values:
        u = painter.draw_text(axis_name, u + _VALUE_BASELINE, color, font_size, bold=True) + font_size // 4
        u = (
            painter.draw_text(
                value_text.replace("-", "−"), u + _VALUE_BASELINE, canvas.TEXT_COLOR, font_size, bold=True
            )
            + font_size
            - 5
        )
    return u


def _draw_legend(painter: canvas.Canvas, proposal: Proposal, right_px: int) -> int:
    """Draw the legend entries that end before `right_px`, and return where they end."""
    legend_entries = [("TCP", canvas.CLOSING_VOLUME_COLOR, np.array([[3, 17], [10 - 7j, 10 + 7j]]))]
    if get_primitive(proposal.request.primitive_name).acquires_object:
        legend_entries.append(
            ("closing volume", canvas.CLOSING_VOLUME_COLOR, np.array([-5j, 18 - 5j, 18 + 4j, 4j, -5j]))
        )
    if proposal.path:
        legend_entries.append(("path", canvas.SUCCESS_COLOR, np.array([0, 18])))
    u = _LEFT_PX
    for label, color, icon in legend_entries:
        if u + 34 + canvas.measure_text_width(label, 15) > right_px:
            break
        painter.draw_polylines(icon + u + _NOTE_BASELINE - 5j, color, 1.5)
        u = painter.draw_text(label, u + 24 + _NOTE_BASELINE, canvas.SECONDARY_TEXT_COLOR) + 16
    return u
