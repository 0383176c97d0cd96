"""Combines a rendered image with the table grid, off the GUI thread."""

from PySide6.QtCore import QRectF, QSize
from PySide6.QtGui import QImage, QPainter

from widgets.common.theme import get_color
from widgets.viewport.overlay import draw_table_grid
from widgets.viewport.overlay_painter import OverlayPainter
from widgets.viewport.render_request import RenderRequest


class ViewportCompositor:
    """Produces the opaque background of the viewport, so that the GUI thread copies one image."""

    def __init__(self) -> None:
        self._grid_key: object = None
        self._grid_image = QImage()

    def compose_image(self, request: RenderRequest, scene_image: QImage) -> QImage:
        """Return `scene_image` over the table grid, at the resolution of the screen."""
        bounds = QRectF(0, 0, *request.size_px)
        camera_key = request.view_camera.T_base_camera.tobytes()
        grid_key = request.robot, camera_key, request.size_px, request.pixel_ratio, request.theme_name
        if grid_key != self._grid_key:
            self._grid_key = grid_key
            self._grid_image = QImage(
                QSize(*request.size_px) * request.pixel_ratio, QImage.Format.Format_RGB32
            )
            self._grid_image.setDevicePixelRatio(request.pixel_ratio)
            self._grid_image.fill(get_color("canvas", theme=request.theme_name))
            with QPainter(self._grid_image) as painter:
                overlay_painter = OverlayPainter(painter, request.view_camera, bounds, request.theme_name)
                draw_table_grid(overlay_painter, request.robot.cell)
        image = self._grid_image.copy()
        with QPainter(image) as painter:
            painter.drawImage(bounds, scene_image)
        return image
