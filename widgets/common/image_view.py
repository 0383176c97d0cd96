"""A widget that scales an image to fit its size."""

from PySide6.QtCore import QRectF
from PySide6.QtGui import QImage, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from widgets.common.components import draw_placeholder_text, fit_rect
from widgets.common.theme import get_color


class ScaledImageView(QWidget):
    """Widget that displays an image with its aspect ratio preserved."""

    def __init__(self) -> None:
        super().__init__()
        self.setMinimumSize(60, 60)
        self.image: QImage | None = None
        self._placeholder_text = ""

    def show_image(self, image: QImage | None, placeholder_text: str = "") -> None:
        """Display `image`, or `placeholder_text` if it is None."""
        self.image = image
        self._placeholder_text = placeholder_text
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        bounds = QRectF(self.rect())
        with QPainter(self) as painter:
            painter.fillRect(bounds, get_color("canvas"))
            if self.image is None or self.image.isNull():
                draw_placeholder_text(painter, bounds, self._placeholder_text)
            else:
                painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
                painter.drawImage(fit_rect(self.image.width(), self.image.height(), bounds), self.image)
