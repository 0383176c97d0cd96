"""Overlays the first trial's image on a live camera, so that the operator can reproduce the scene."""

from PySide6.QtCore import QRectF, QSize
from PySide6.QtGui import QImage, QPainter, QPaintEvent

from backend.domain.campaign import Campaign
from widgets.common.components import Panel, convert_to_qimage, draw_placeholder_text, fit_rect
from widgets.state.console_state import ConsoleState
from widgets.state.topics import StateTopic


class ReferenceOverlayView(Panel):
    """Live camera image blended with a campaign's reference image."""

    def __init__(self, state: ConsoleState) -> None:
        super().__init__(state)
        self._camera_name = ""
        self._reference_image = QImage()
        self._opacity = 0.5
        self.setMinimumHeight(150)
        self.subscribe(StateTopic.FRAMES, self.update)

    def sizeHint(self) -> QSize:
        return QSize(400, 300)

    def load_reference_image(self, campaign: Campaign, camera_name: str) -> None:
        """Display the camera `camera_name` with its reference image from `campaign`."""
        self._camera_name = camera_name
        self._reference_image = QImage(str(campaign.get_reference_image_path(camera_name)))
        self.update()

    def set_opacity(self, opacity_percent: int) -> None:
        """Set the opacity of the reference image, from 0 to 100."""
        self._opacity = opacity_percent / 100
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            frame = self.state.scene.frames.get(self._camera_name)
            if frame is None:
                draw_placeholder_text(painter, QRectF(self.rect()), "This camera has given no image yet.")
                return
            live_image = convert_to_qimage(frame.color)
            target_rect = fit_rect(live_image.width(), live_image.height(), QRectF(self.rect()))
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.drawImage(target_rect, live_image)
            painter.setOpacity(self._opacity)
            painter.drawImage(target_rect, self._reference_image)
