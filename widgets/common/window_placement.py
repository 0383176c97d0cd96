"""Sizes and positions of top-level windows."""

from PySide6.QtCore import QMargins, QRect, QSize
from PySide6.QtWidgets import QWidget

_FRAME_MARGINS = QMargins(2, 38, 2, 2)  # The real frame is unknown until the window manager has drawn it.


def compute_client_area(window: QWidget) -> QRect:
    """Return the largest client rectangle of `window` whose frame fits on its screen."""
    return window.screen().availableGeometry().marginsRemoved(_FRAME_MARGINS)


def resize_within_screen(window: QWidget, preferred_size: QSize) -> None:
    """Resize `window` to `preferred_size`, or to less if its frame would not fit on the screen."""
    window.resize(preferred_size.boundedTo(compute_client_area(window).size()))


def move_to_bottom(window: QWidget, parent: QWidget) -> None:
    """Center `window` on the lower edge of `parent`, within the screen, so that the views stay visible."""
    area = parent.geometry().intersected(compute_client_area(parent))
    geometry = window.geometry()
    geometry.setSize(geometry.size().expandedTo(window.minimumSizeHint()))
    geometry.moveCenter(area.center())
    geometry.moveBottom(area.bottom())
    window.setGeometry(geometry)


def move_below_widget(window: QWidget, widget: QWidget) -> None:
    """If `window` covers `widget` of another window, move it below `widget`, and shrink it to fit."""
    widget_rect = QRect(widget.mapToGlobal(widget.rect().topLeft()), widget.size())
    if window.geometry().marginsAdded(_FRAME_MARGINS).intersects(widget_rect):
        geometry = window.geometry()
        geometry.moveTop(widget_rect.bottom() + 1 + _FRAME_MARGINS.top())
        geometry.setBottom(min(geometry.bottom(), compute_client_area(window).bottom()))
        window.setGeometry(geometry)
