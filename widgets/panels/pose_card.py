"""The pose card as the agent receives it. Dragging in one of its views translates or rotates the pose."""

import math

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSize, Qt, QTimer
from PySide6.QtGui import QColor, QFontMetrics, QImage, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from backend.common.geometry import make_axis_rotation, make_transform
from backend.common.label_layout import LabelLayout
from backend.domain.proposal import PoseCard, PoseCardLabel, PoseCardView
from backend.events.card_image import CardEnlarged, EnlargeCardCommand, compute_card_checksum
from widgets.actions.pose_editing import PoseDragController
from widgets.common.components import (
    ElidedLabel,
    Panel,
    convert_to_qimage,
    create_column_layout,
    draw_placeholder_text,
    escape_tooltip,
    fit_rect,
    wrap_text,
)
from widgets.common.theme import get_color, get_font
from widgets.state.console_state import ConsoleState
from widgets.state.status_text import format_proposal_status
from widgets.state.topics import StateTopic

_MIN_LEGIBLE_SCALE = 0.56  # Below it, the labels in the card image are under 9 px high.
_CAPTION_SIZE_PX = 11
_CAPTION_LINE_PX = 14
_LABEL_HEIGHT_PX = 12
_MIN_VIEWS_FRACTION = 0.4  # of the widget's height
_VIEW_TITLE_HEIGHT_PX = 16
_ENLARGE_DELAY_MS = 60  # Longer than the period of a held nudge key, whose next card comes first.


def _scale_rect(rect: tuple[int, int, int, int], scale: float) -> QRectF:
    left, top, width, height = rect
    return QRectF(left * scale, top * scale, width * scale, height * scale)


class PoseCardPanel(Panel):
    """Panel with the pose card and the status of its proposal."""

    def __init__(self, state: ConsoleState) -> None:
        super().__init__(state)
        self.card_view = PoseCardWidget(state)
        self.status_label = ElidedLabel()
        self.status_label.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.title_bar_widgets.append(self.status_label)
        self.setLayout(create_column_layout(self.card_view, margin=3))
        self.subscribe(StateTopic.PROPOSAL | StateTopic.CARD | StateTopic.STATUS, self.card_view.refresh_card)
        self.subscribe(
            StateTopic.PROPOSAL | StateTopic.STATUS,
            lambda: self.status_label.set_message(*format_proposal_status(state, title_only=True)),
        )


class PoseCardWidget(QWidget):
    """Widget that paints the pose card and converts mouse drags into pose edits."""

    def __init__(self, state: ConsoleState) -> None:
        super().__init__()
        self._state = state
        self.card: PoseCard | None = None
        self.painted_card: PoseCard | None = None
        self._is_proposal_closed = False
        self._scaled_image = QImage()
        self._enlarged_card: CardEnlarged | None = None
        self._enlarge_timer = QTimer(self, singleShot=True, interval=_ENLARGE_DELAY_MS)
        self._enlarge_timer.timeout.connect(self._request_enlarged_card)
        self._pose_drag = PoseDragController(self, state)
        self._dragged_view: PoseCardView | None = None
        self._press_position_px = QPointF()
        self.setMinimumSize(240, 100)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setAccessibleName("Pose card")

    def refresh_card(self) -> None:
        """Update the image, tooltip and cursor from the current pose card."""
        card = self._state.proposals.pose_card
        is_proposal_closed = self._state.is_live and self._state.proposals.open is None
        if (enlarged_card := self._state.proposals.enlarged_card) is not self._enlarged_card:
            self._enlarged_card = enlarged_card
            self._scaled_image = QImage()
            self.update()
        if card is not self.card or is_proposal_closed != self._is_proposal_closed:
            self.card = card
            self._is_proposal_closed = is_proposal_closed
            self.update()
            card_text = "\n".join(card.summary_lines) if card else ""
            self.setAccessibleDescription(card_text)
            self.setToolTip(
                escape_tooltip(
                    card_text and f"{card_text}\nDrag to move the pose, and Shift-drag to turn it."
                )
            )
        self.setCursor(
            Qt.CursorShape.SizeAllCursor
            if self._state.proposals.is_pose_editable
            else Qt.CursorShape.ArrowCursor
        )

    def compute_image_rect(self) -> QRectF:
        """Return the rectangle of the card image in widget coordinates.

        With a caption, only the views are shown, so the image's header lies above the widget.
        """
        assert self.card is not None
        height_px, width_px, _ = self.card.image.shape
        if not (caption_lines := self.compute_caption_lines()):
            return fit_rect(width_px, height_px, QRectF(self.rect()))
        _, top_px, _, view_height_px = self.card.views[0].rect
        bounds = QRectF(0, 0, self.width(), self.height() - len(caption_lines) * _CAPTION_LINE_PX)
        views_rect = fit_rect(width_px, view_height_px, bounds)
        scale = views_rect.width() / width_px
        return QRectF(views_rect.left(), -top_px * scale, views_rect.width(), height_px * scale)

    def compute_caption_lines(self) -> list[str]:
        """Return the lines that replace the card's header and footer, or none while those are legible."""
        assert self.card is not None
        height_px, width_px, _ = self.card.image.shape
        if (
            min(self.width() / width_px, self.height() / height_px) >= _MIN_LEGIBLE_SCALE
            or not self.card.views
        ):
            return []
        max_line_count = int(self.height() * (1 - _MIN_VIEWS_FRACTION)) // _CAPTION_LINE_PX
        return wrap_text(
            " ".join(self.card.summary_lines), _CAPTION_SIZE_PX, self.width() - 8, max_line_count
        )

    def _paint_caption(self, painter: QPainter, image_rect: QRectF) -> None:
        assert self.card is not None
        if not (caption_lines := self.compute_caption_lines()):
            return
        scale = image_rect.width() / self.card.image.shape[1]
        caption_top_px = self.card.views[0].rect[3] * scale
        painter.fillRect(QRectF(0, caption_top_px, self.width(), self.height()), get_color("panel"))
        painter.setFont(get_font(_CAPTION_SIZE_PX))
        painter.setPen(get_color("text"))
        for index, line in enumerate(caption_lines, 1):
            painter.drawText(QPointF(4, caption_top_px + index * _CAPTION_LINE_PX - 2), line)
        for view in self.card.views:
            left_px, _, width_px, _ = view.rect
            title_rect = QRectF(
                image_rect.left() + left_px * scale, 0, width_px * scale, _VIEW_TITLE_HEIGHT_PX
            )
            painter.fillRect(title_rect, get_color("raised"))
            painter.drawText(title_rect, Qt.AlignmentFlag.AlignCenter, view.title)
        self._paint_labels(painter)

    def _paint_labels(self, painter: QPainter) -> None:
        """Erase the labels of the shrunken image, and draw them at the caption's size."""
        labels = self.compute_label_rects()
        for _, original_rect, _ in labels:
            painter.fillRect(original_rect, get_color("canvas", theme="dark"))
        for label, _, rect in labels:
            painter.fillRect(rect, get_color("canvas", 0.7, "dark"))
            painter.setPen(QColor(*label.rgb))
            painter.drawText(rect, Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextDontClip, label.text)

    def compute_label_rects(self) -> list[tuple[PoseCardLabel, QRectF, QRectF]]:
        """Return each axis and scale label with its rectangle in the shrunken image, and a legible one."""
        assert self.card is not None
        image_rect = self.compute_image_rect()
        scale = image_rect.width() / self.card.image.shape[1]
        metrics = QFontMetrics(get_font(_CAPTION_SIZE_PX))
        labels = []
        for view in self.card.views:
            view_rect = _scale_rect(view.rect, scale).translated(image_rect.topLeft())
            layout = LabelLayout((view_rect.left(), view_rect.top(), view_rect.width(), view_rect.height()))
            for label in view.labels[1:]:
                original_rect = _scale_rect(label.rect, scale).translated(view_rect.topLeft())
                rect = QRectF(0, 0, metrics.horizontalAdvance(label.text), _LABEL_HEIGHT_PX)
                rect.moveCenter(original_rect.center())
                positions = [
                    (rect.left(), rect.top()),
                    (original_rect.left() - rect.width() / 2, rect.top() - _LABEL_HEIGHT_PX),
                ]
                if position := layout.place_label(positions, rect.width(), rect.height()):
                    rect.moveTo(*position)
                    labels.append((label, original_rect, rect))
        return labels

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            if self.card is None:
                draw_placeholder_text(
                    painter, QRectF(self.rect()), "Each proposed motion is drawn here before it runs."
                )
                return
            rect = self.compute_image_rect()
            size_px = (rect.size() * self.devicePixelRatioF()).toSize()
            if self.painted_card is not self.card or self._scaled_image.size() != size_px:
                self.painted_card = self.card
                self._scaled_image = self._scale_card_image(self.card, size_px)
                self._scaled_image.setDevicePixelRatio(self.devicePixelRatioF())
            # Without a target size, QPainter copies the pixels, also at a fractional scale factor.
            painter.drawImage(rect.topLeft(), self._scaled_image)
            self._paint_caption(painter, rect)
            if self._is_proposal_closed:
                painter.fillRect(self.rect(), get_color("panel", 0.6))

    def _scale_card_image(self, card: PoseCard, size_px: QSize) -> QImage:
        """Return the image of `card` at `size_px`, and request one with more pixels if it has too few."""
        image = card.image
        if self._enlarged_card and self._enlarged_card.card_checksum == compute_card_checksum(card):
            image = self._enlarged_card.image
        if size_px.width() > image.shape[1] and self._state.is_live:
            self._enlarge_timer.start()
        # Downsample with area averaging; QPainter's scaling aliases thin lines and small text.
        return convert_to_qimage(image).scaled(size_px, mode=Qt.TransformationMode.SmoothTransformation)

    def _request_enlarged_card(self) -> None:
        if (
            self.painted_card
            and self._state.proposals.preview_event is None
            and not self._scaled_image.isNull()
        ):
            size_px = self._scaled_image.width(), self._scaled_image.height()
            self._state.send_command(EnlargeCardCommand(compute_card_checksum(self.painted_card), size_px))

    def _map_event_to_pixel(self, event: QMouseEvent) -> QPointF:
        assert self.card is not None
        rect = self.compute_image_rect()
        return (event.position() - rect.topLeft()) * (self.card.image.shape[1] / rect.width())

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if self.card:
            self._press_position_px = self._map_event_to_pixel(event)
            hit_views = (
                view for view in self.card.views if QRectF(*view.rect).contains(self._press_position_px)
            )
            self._dragged_view = next(hit_views, None)
            self._pose_drag.begin_drag()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        view = self._dragged_view
        T_start = self._pose_drag.T_base_start
        if view is None or T_start is None or self.card is None:
            return
        position_px = self._map_event_to_pixel(event)
        if (
            event.modifiers() & Qt.KeyboardModifier.ShiftModifier
            or event.buttons() & Qt.MouseButton.RightButton
        ):
            start_offset, end_offset = (
                point - QPointF(*view.tcp_px) for point in (self._press_position_px, position_px)
            )
            angle_deg = round(
                math.degrees(
                    math.atan2(end_offset.y(), end_offset.x())
                    - math.atan2(start_offset.y(), start_offset.x())
                ),
                1,
            )
            rotation = make_axis_rotation(np.cross(view.right_axis, view.down_axis), math.radians(angle_deg))
            self._pose_drag.update_drag(make_transform(T_start[:3, 3], rotation @ T_start[:3, :3]))
        else:
            delta_m = (position_px - self._press_position_px) * view.meters_per_px
            translation_m = np.round(delta_m.x() * view.right_axis + delta_m.y() * view.down_axis, 4)
            self._pose_drag.update_drag(make_transform(T_start[:3, 3] + translation_m, T_start[:3, :3]))

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self._pose_drag.end_drag()
