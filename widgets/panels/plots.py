"""Plots of force, gripper width and tracking error over the timeline's time range."""

import numpy as np
from PySide6.QtCore import QLineF, QRectF, Qt
from PySide6.QtGui import QMouseEvent, QPainter, QPaintEvent

from backend.common.serialization import Array
from widgets.common.components import Panel, Throttle, create_label
from widgets.common.theme import create_pen, get_color, get_font
from widgets.panels.timeline import REFRESH_INTERVAL_MS, compute_time_range
from widgets.state.console_state import ConsoleState
from widgets.state.topics import StateTopic

# (name, unit, color token, minimum y range) for the first columns of `SignalBuffer.rows` after time.
_TRACES = (("force", "N", "warn", 10.0), ("width", "mm", "accent", 80.0), ("tracking", "mm", "good", 2.0))
_MARGIN_PX = 8
_MANIPULATOR_COLOR_TOKENS = ("accent", "target")  # replace those of the traces if there are several


class PlotsPanel(Panel):
    """Panel with one plot for each robot signal. In a replay, clicking a plot seeks."""

    def __init__(self, state: ConsoleState) -> None:
        super().__init__(state)
        self.setMinimumSize(330, 58)
        self.setAccessibleName("Force, gripper width and tracking error")
        self.legend_labels = [create_label(severity=token) for token in _MANIPULATOR_COLOR_TOKENS]
        self.title_bar_widgets += self.legend_labels
        self.subscribe(StateTopic.CELL, self._update_legend)
        self.subscribe(
            StateTopic.HISTORY | StateTopic.ROBOT,
            Throttle(self, REFRESH_INTERVAL_MS if state.is_live else 0, self.update).request_run,
        )

    def _compute_plot_rect(self, trace_index: int) -> QRectF:
        width = (self.width() - _MARGIN_PX) / len(_TRACES)
        return QRectF(_MARGIN_PX + trace_index * width, 18, width - _MARGIN_PX, self.height() - 24)

    def _update_legend(self) -> None:
        if self.state.cell_status.has_several_manipulators:
            for label, name in zip(self.legend_labels, self.state.cell_status.robots, strict=True):
                label.setText(f"━ {name}  ")

    def paintEvent(self, event: QPaintEvent) -> None:
        state = self.state
        start_s, end_s = compute_time_range(state.episode.history, state.is_live)
        with QPainter(self) as painter:
            painter.setFont(get_font(11))
            for trace_index in range(len(_TRACES)):
                plot_rect = self._compute_plot_rect(trace_index)
                painter.fillRect(plot_rect, get_color("canvas"))
                self._draw_heading(painter, trace_index)
                self._draw_curves(painter, trace_index, start_s, end_s)
                if not state.is_live:
                    x = plot_rect.left() + (state.time_s - start_s) / (end_s - start_s) * plot_rect.width()
                    painter.fillRect(QRectF(x, plot_rect.top(), 1, plot_rect.height()), get_color("text"))

    def _get_color_tokens(self, single_token: str) -> dict[str, str]:
        """Return the color token of each manipulator, which is `single_token` if there is only one."""
        cell_status = self.state.cell_status
        tokens = _MANIPULATOR_COLOR_TOKENS if cell_status.has_several_manipulators else (single_token,)
        return dict(zip(cell_status.robots or [""], tokens, strict=True))

    def _draw_heading(self, painter: QPainter, trace_index: int) -> None:
        trace_name, unit_name, *_ = _TRACES[trace_index]
        plot_rect = self._compute_plot_rect(trace_index)
        heading_rect = QRectF(plot_rect.left(), 0, plot_rect.width(), 16)
        painter.setPen(get_color("muted"))
        painter.drawText(heading_rect, Qt.AlignmentFlag.AlignLeft, trace_name)
        suffix = f" {unit_name}"
        for name, color_token in reversed(self._get_color_tokens("text").items()):
            text = "–"
            if measured := self.state.cell_status.manipulator_states.get(name):
                current_values = (
                    np.linalg.norm(measured.arm.force_n),
                    measured.gripper.width_m * 1000,
                    measured.arm.tracking_error_m * 1000,
                )
                text = f"{current_values[trace_index]:.1f}{suffix}"
            painter.setPen(get_color(color_token))
            painter.drawText(heading_rect, Qt.AlignmentFlag.AlignRight, text)
            heading_rect.adjust(0, 0, -painter.fontMetrics().horizontalAdvance(f"  {text}"), 0)
            suffix = ""

    def _draw_curves(self, painter: QPainter, trace_index: int, start_s: float, end_s: float) -> None:
        """Draw the curve of each manipulator, all on one scale."""
        *_, trace_token, y_range = _TRACES[trace_index]
        plot_rect = self._compute_plot_rect(trace_index)
        curves = {}
        for name, color_token in self._get_color_tokens(trace_token).items():
            if len(rows := self.state.episode.history.get_signals(name)) > 1:
                x_positions = (rows[:, 0] - start_s) / (end_s - start_s) * plot_rect.width()
                curves[color_token] = _decimate_min_max(x_positions, rows[:, trace_index + 1])
                y_range = max(y_range, curves[color_token][1].max())
        for color_token, (x_positions, values) in curves.items():
            y_positions = plot_rect.bottom() - 2 - values / y_range * (plot_rect.height() - 4)
            painter.setPen(create_pen(get_color(color_token), 1))
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            xs, ys = (plot_rect.left() + x_positions).tolist(), y_positions.tolist()
            # With a scale factor above 1, a polyline of a noisy signal takes ten times as long.
            painter.drawLines(list(map(QLineF, xs, ys, xs[1:], ys[1:], strict=False)))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self.state.seek_callback:
            x = event.position().x()
            plot_rect = min(
                map(self._compute_plot_rect, range(len(_TRACES))),
                key=lambda plot_rect: abs(plot_rect.center().x() - x),
            )
            start_s, end_s = compute_time_range(self.state.episode.history, self.state.is_live)
            self.state.seek_callback(
                start_s + min(1.0, max(0.0, (x - plot_rect.left()) / plot_rect.width())) * (end_s - start_s)
            )


def _decimate_min_max(x_positions: Array, values: Array) -> tuple[Array, Array]:
    """Reduce `values` to the minimum and maximum of each pixel column, which preserves peaks."""
    pixel_columns = np.floor(x_positions)
    start_indices = np.flatnonzero(np.diff(pixel_columns, prepend=-1))
    extrema = np.column_stack(
        [np.minimum.reduceat(values, start_indices), np.maximum.reduceat(values, start_indices)]
    )
    return pixel_columns[start_indices].repeat(2), extrema.ravel()
