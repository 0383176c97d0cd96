"""The shortcut reference overlay, generated from the action registry."""

import itertools

from PySide6.QtCore import QPoint, QRect, QRectF, Qt
from PySide6.QtGui import QFontMetrics, QImage, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from widgets.actions.registry import MENU_NAMES, ActionRegistry
from widgets.common.background_tasks import run_in_background
from widgets.common.theme import get_color, get_font, get_theme_name

_COLUMN_COUNT = 4
_ROW_HEIGHT_PX = 20
_GAP_PX = 8
_MARGIN_PX = 20
_TITLE_HEIGHT_PX = 36
_ALIGN_VERTICAL_CENTER = Qt.AlignmentFlag.AlignVCenter
_MOUSE_ENTRIES = (
    ("Click", "Select in a camera image"),
    ("Shift+click", "Add a part"),
    ("Ctrl+click", "Take a part away"),
    ("Wheel", "Zoom an image or the scene"),
    ("Drag", "Orbit; move a handle or the card"),
    ("Shift+drag", "Pan; turn the pose on the card"),
)

HelpEntry = tuple[str, str]  # (shortcut, description); a heading has an empty shortcut.


class HelpOverlay(QWidget):
    """Shortcut reference that covers the panels but not the top bar, so that Stop stays clickable.

    The text is painted directly, because creating a `QLabel` for each entry is slow.
    """

    def __init__(self, window: QWidget, action_registry: ActionRegistry) -> None:
        super().__init__(window)
        self.sheet_image = QImage()
        self._sheet_key: tuple[str, float] | None = None  # the theme and pixel ratio of `sheet_image`
        shortcut_actions = [action for action in action_registry.actions.values() if action.shortcuts]
        shortcut_actions.sort(
            key=lambda action: (MENU_NAMES.index(action.menu_path.partition("/")[0]), "/" in action.menu_path)
        )
        entries: list[HelpEntry] = []
        for menu_name, actions in itertools.groupby(
            shortcut_actions, lambda action: action.menu_path.rpartition("/")[2]
        ):
            entries += [("", menu_name), *((action.primary_shortcut, action.text) for action in actions)]
        entries += [("", "Mouse"), *_MOUSE_ENTRIES]
        self.setAccessibleName("Keys")
        self.setAccessibleDescription("\n".join(f"{shortcut} {text}".strip() for shortcut, text in entries))
        self._row_count = len(entries) // _COLUMN_COUNT + 2
        self._columns: list[list[HelpEntry]] = [[]]
        for shortcut, text in entries:
            # A heading is never in the last row of a column.
            max_row_count = self._row_count if shortcut else self._row_count - 1
            if len(self._columns[-1]) >= max_row_count:
                self._columns.append([])
            self._columns[-1].append((shortcut, text))

    def paintEvent(self, event: QPaintEvent) -> None:
        # Each camera frame repaints this translucent widget, so the sheet is drawn once, on a worker thread.
        if (sheet_key := (get_theme_name(), self.devicePixelRatioF())) != self._sheet_key:
            self._sheet_key = sheet_key
            run_in_background(self, lambda: self._render_sheet(sheet_key[1]), self._show_sheet)
        with QPainter(self) as painter:
            painter.fillRect(event.rect(), get_color("window", 0.75))
            sheet_rect = QRect(QPoint(), self.sheet_image.deviceIndependentSize().toSize())
            sheet_rect.moveCenter(self.rect().center())
            painter.drawImage(sheet_rect.topLeft(), self.sheet_image)

    def _show_sheet(self, sheet_image: QImage) -> None:
        self.sheet_image = sheet_image
        self.update()

    def _render_sheet(self, pixel_ratio: float) -> QImage:
        column_widths = [_measure_column_widths(column_entries) for column_entries in self._columns]
        sheet_rect = QRectF(
            0,
            0,
            sum(map(sum, column_widths)) + 2 * _MARGIN_PX,
            self._row_count * _ROW_HEIGHT_PX + _TITLE_HEIGHT_PX + 2 * _MARGIN_PX,
        )
        title_rect = QRectF(_MARGIN_PX, _MARGIN_PX, sheet_rect.width() - 2 * _MARGIN_PX, 22)
        image_size = sheet_rect.adjusted(0, 0, 1, 1).size() * pixel_ratio  # with the outline
        image = QImage(image_size.toSize(), QImage.Format.Format_ARGB32_Premultiplied)
        image.setDevicePixelRatio(pixel_ratio)
        image.fill(0)
        with QPainter(image) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            _draw_rounded_box(painter, sheet_rect, "panel", 10)
            _draw_text(painter, title_rect, "Keys", "text", 16, bold=True)
            _draw_text(
                painter,
                title_rect,
                "F1 or a click closes this",
                "muted",
                alignment=Qt.AlignmentFlag.AlignRight,
            )
            left = title_rect.left()
            for column_entries, (shortcut_width_px, text_width_px) in zip(
                self._columns, column_widths, strict=True
            ):
                left += shortcut_width_px
                for row_index, (shortcut, text) in enumerate(column_entries):
                    top = title_rect.top() + _TITLE_HEIGHT_PX + row_index * _ROW_HEIGHT_PX
                    text_rect = QRectF(left + _GAP_PX, top, text_width_px, _ROW_HEIGHT_PX - 3)
                    _draw_text(painter, text_rect, text, "text" if shortcut else "accent", bold=not shortcut)
                    if shortcut:
                        keycap_rect = QRectF(
                            left - _measure_keycap_width(shortcut),
                            top,
                            _measure_keycap_width(shortcut),
                            text_rect.height(),
                        )
                        _draw_rounded_box(painter, keycap_rect, "raised", 4)
                        _draw_text(
                            painter,
                            keycap_rect,
                            shortcut,
                            "text",
                            11,
                            alignment=Qt.AlignmentFlag.AlignHCenter,
                        )
                left += text_width_px
        return image

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.hide()


def _measure_keycap_width(shortcut: str) -> int:
    return QFontMetrics(get_font(11)).horizontalAdvance(shortcut) + 12


def _measure_column_widths(column_entries: list[HelpEntry]) -> tuple[int, int]:
    text_width_px = max(QFontMetrics(get_font()).horizontalAdvance(text) for _, text in column_entries)
    return max(_measure_keycap_width(shortcut) for shortcut, _ in column_entries), text_width_px + 2 * _GAP_PX


def _draw_rounded_box(painter: QPainter, rect: QRectF, color_token: str, radius: int) -> None:
    painter.setPen(get_color("border"))
    painter.setBrush(get_color(color_token))
    painter.drawRoundedRect(QRectF(rect.toRect()).translated(0.5, 0.5), radius, radius)


def _draw_text(
    painter: QPainter,
    bounds: QRectF,
    text: str,
    color_token: str,
    size_px: int = 12,
    bold: bool = False,
    alignment: Qt.AlignmentFlag = Qt.AlignmentFlag.AlignLeft,
) -> None:
    painter.setFont(get_font(size_px, bold))
    painter.setPen(get_color(color_token))
    painter.drawText(bounds, alignment | _ALIGN_VERTICAL_CENTER, text)
