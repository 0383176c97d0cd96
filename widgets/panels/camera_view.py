"""The image of one camera, with the selection mask, the scene overlay and click handling."""

import math

import numpy as np
from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QImage, QMouseEvent, QPainter, QPaintEvent, QResizeEvent, QWheelEvent
from PySide6.QtWidgets import QWidget

from backend.common.geometry import compute_pose_error, transform_points
from backend.devices.sensor_data import CameraIntrinsics, RgbdFrame
from backend.domain.selection import DrawnShape, ImageClick
from backend.events.commands import MarkPointCommand, PrepareClickCommand
from widgets.common.components import convert_to_qimage, draw_placeholder_text, fit_rect
from widgets.common.image_rendering import compute_depth_range_m, render_depth_image, render_mask_image
from widgets.common.theme import create_pen, get_color
from widgets.panels.shape_dialog import create_shape_from_corners
from widgets.state.console_state import ConsoleState
from widgets.viewport.camera import ViewCamera
from widgets.viewport.overlay import draw_scene_overlay, draw_shape, draw_workspace_outline
from widgets.viewport.overlay_painter import OverlayPainter, draw_label_box

_CLICK_TOLERANCE_PX = 5
_MIN_LABELED_WIDTH_PX = 300  # In a narrower view, labels would cover too much of the image.
_MAX_ZOOM = 12.0


class CameraView(QWidget):
    """Zoomable camera image in which the operator selects objects, marks points and draws shapes."""

    name_clicked = Signal()
    shape_drawn = Signal(object)  # Carries the shape.

    def __init__(self, parent: QWidget, state: ConsoleState, camera_name: str) -> None:
        super().__init__(parent)
        self.state = state
        self.camera_name = camera_name
        self.frame: RgbdFrame | None = None
        self.zoom = 1.0
        self._pan_offset = QPointF()  # Top left of the visible region, as fractions of the image size.
        self._cached_image: QImage | None = None
        self._cached_overlay: QImage | None = None
        self._overlay_frame: RgbdFrame | None = None  # A slow camera leaves its viewpoint only gradually.
        self._depth_range_m: tuple[float, float] | None = None
        self._name_label_rect = QRectF()
        self._press_position = self._mouse_position = QPointF()
        self._draft_shape: DrawnShape | None = None
        self.setMouseTracking(True)
        self.setCursor(Qt.CursorShape.CrossCursor)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setAccessibleName(f"Camera {camera_name}")

    def show_frame(self, frame: RgbdFrame | None) -> None:
        """Display `frame`, or a placeholder if it is None."""
        if frame is not self.frame:
            if not _has_same_viewpoint(frame, self._overlay_frame):
                self._cached_overlay = None
            self.frame = frame
            self._cached_image = None
            self.update()

    def invalidate_images(self) -> None:
        """Discard the cached image and overlay, and schedule a repaint."""
        self._cached_overlay = self._cached_image = None
        self.update()

    def compute_image_rect(self) -> QRectF:
        """Return the rectangle of the full image in widget coordinates; zoom extends it past the widget."""
        height, width = self.frame.color.shape[:2] if self.frame else (3, 4)
        fitted_rect = fit_rect(width, height, QRectF(self.rect()))
        size = fitted_rect.size() * self.zoom
        offset = QPointF(self._pan_offset.x() * size.width(), self._pan_offset.y() * size.height())
        return QRectF(fitted_rect.topLeft() - offset, size)

    def map_pixel_to_widget(self, u: float, v: float) -> QPointF:
        """Return the widget position of the center of image pixel (`u`, `v`)."""
        return self.compute_image_rect().topLeft() + QPointF(u + 0.5, v + 0.5) * self._compute_scale()

    def _compute_scale(self) -> float:
        return self.compute_image_rect().width() / self.frame.color.shape[1] if self.frame else 1.0

    def _map_widget_to_pixel(self, position: QPointF) -> tuple[int, int] | None:
        if self.frame is None:
            return None
        image_position = (position - self.compute_image_rect().topLeft()) / self._compute_scale()
        u = math.floor(image_position.x())
        v = math.floor(image_position.y())
        (height, width) = self.frame.color.shape[:2]
        return (u, v) if 0 <= u < width and 0 <= v < height else None

    def build_view_camera(self) -> ViewCamera | None:
        """Return the camera that projects into widget coordinates, or None without a calibrated frame."""
        if self.frame is None or self.frame.T_base_camera is None:
            return None
        intrinsics = self.frame.intrinsics
        scale = self._compute_scale()
        principal_point = self.map_pixel_to_widget(intrinsics.cx, intrinsics.cy)
        return ViewCamera(
            self.frame.T_base_camera,
            CameraIntrinsics(
                intrinsics.fx * scale, intrinsics.fy * scale, principal_point.x(), principal_point.y()
            ),
        )

    def _find_depth_frame(self) -> RgbdFrame | None:
        frame = next(
            (frame for frame in self.state.scene.depth_frames if frame.camera == self.camera_name), None
        )
        return frame if frame and (frame is self.frame or _has_same_viewpoint(frame, self.frame)) else None

    def paintEvent(self, event: QPaintEvent) -> None:
        bounds = QRectF(self.rect())
        with QPainter(self) as painter:
            painter.fillRect(bounds, get_color("canvas"))
            if self.frame is None:
                draw_placeholder_text(painter, bounds, "No image yet")
            else:
                painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, self._compute_scale() < 3)
                painter.drawImage(self.compute_image_rect(), self._get_display_image(self.frame))
            painter.drawImage(0, 0, self._get_overlay_image())
            if (
                self.state.pointer.point_m is not None
                and not self.underMouse()
                and (view_camera := self.build_view_camera())
            ):
                OverlayPainter(painter, view_camera, bounds).draw_point(
                    self.state.pointer.point_m, get_color("text", theme="dark"), 4, True
                )

    def _get_display_image(self, frame: RgbdFrame) -> QImage:
        if self._cached_image is None:
            if self.state.controls.show_depth.value and (depth_frame := self._find_depth_frame()):
                self._depth_range_m = self._depth_range_m or compute_depth_range_m(depth_frame)
                self._cached_image = render_depth_image(depth_frame, *self._depth_range_m)
            else:
                self._cached_image = convert_to_qimage(frame.color)
                self._depth_range_m = None
        return self._cached_image

    def _get_overlay_image(self) -> QImage:
        """Return the overlay, cached between frames because only a wrist camera changes pose."""
        if self._cached_overlay is None:
            self._overlay_frame = self.frame
            pixel_ratio = self.devicePixelRatioF()
            bounds = QRectF(self.rect())
            self._cached_overlay = QImage(
                self.size() * pixel_ratio, QImage.Format.Format_ARGB32_Premultiplied
            )
            self._cached_overlay.setDevicePixelRatio(pixel_ratio)
            self._cached_overlay.fill(0)
            with QPainter(self._cached_overlay) as painter:
                if view_camera := self.build_view_camera():
                    overlay_painter = OverlayPainter(
                        painter, view_camera, bounds, "dark", min(1.0, 0.3 + self._compute_scale())
                    )
                    if cell := self.state.cell_status.cell:
                        draw_workspace_outline(overlay_painter, cell)
                    draw_scene_overlay(overlay_painter, self.state)
                    if self._draft_shape:
                        draw_shape(overlay_painter, self._draft_shape)
                    self._draw_mask(painter)
                    if self.width() >= _MIN_LABELED_WIDTH_PX:
                        overlay_painter.draw_queued_labels([self._name_label_rect])
                self._draw_name_label(painter, bounds)
        return self._cached_overlay

    def _draw_mask(self, painter: QPainter) -> None:
        selection = self.state.scene.selection
        observation = self.state.scene.selection_observation
        if selection is None or observation is None or self.state.cell_status.phase == "moving":
            return
        observed_frame = next(
            (frame for frame in observation.frames if frame.camera == self.camera_name), None
        )
        if observed_frame is None or not _has_same_viewpoint(observed_frame, self.frame):
            return
        if not selection.has_current_mask(observed_frame, observation.id):
            return
        painter.setRenderHints(QPainter.RenderHint.SmoothPixmapTransform | QPainter.RenderHint.Antialiasing)
        mask = selection.masks.get(self.camera_name)
        if mask is not None and mask.any() and not selection.is_surface:
            image, left, top = render_mask_image(
                selection, self.camera_name, math.ceil(1.3 / self._compute_scale())
            )
            mask_rect = QRectF(
                self.map_pixel_to_widget(left - 0.5, top - 0.5),
                image.size().toSizeF() * self._compute_scale(),
            )
            painter.drawImage(mask_rect, image)
        for click in selection.clicks:
            if click.camera == self.camera_name:
                position = self.map_pixel_to_widget(click.u, click.v)
                for pen_color, pen_width in (
                    (get_color("window", theme="dark"), 3.5),
                    (get_color("text", theme="dark"), 1.5),
                ):
                    painter.setPen(create_pen(pen_color, pen_width))
                    for half_stroke in (QPointF(3.5, 0), QPointF(0, 3.5))[: 1 + click.is_positive]:
                        painter.drawLine(position - half_stroke, position + half_stroke)

    def _draw_name_label(self, painter: QPainter, bounds: QRectF) -> None:
        label_parts = [self.camera_name]
        text_color = get_color("text", theme="dark")
        background_color = get_color("window", 0.7, "dark")
        if self.zoom > 1:
            label_parts.append(f"{self.zoom:.1f}×")
        if self._depth_range_m:
            label_parts.append("{:.2f} to {:.2f} m".format(*self._depth_range_m))
        if self.frame and self.frame.T_base_camera is None:
            label_parts.append("not calibrated")
            text_color = get_color("warn", theme="dark")
        if self.state.cell_status.status and self.camera_name in self.state.cell_status.status.stale_cameras:
            painter.fillRect(bounds, get_color("window", 0.65, "dark"))
            label_parts.append("STALE")
            background_color = get_color("stop")
        self._name_label_rect = draw_label_box(
            painter, QPointF(5, 5), " · ".join(label_parts), text_color, background_color, bounds
        )

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._press_position = self._mouse_position = event.position()
        if self.state.controls.click_mode.value != "draw" and self._find_clicked_pixel(event):
            self.state.send_command(PrepareClickCommand())

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.mousePressEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        position = event.position()
        delta = position - self._mouse_position
        self._mouse_position = position
        if not event.buttons():
            self._update_pointer_readout(position)
        elif event.buttons() == Qt.MouseButton.LeftButton and self.state.controls.click_mode.value == "draw":
            self._draft_shape = self._build_draft_shape(position)
            self.invalidate_images()
        elif self.zoom > 1:
            self._set_zoom_and_pan(self.zoom, self.compute_image_rect().topLeft() + delta)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        draft_shape = self._draft_shape
        self._draft_shape = None
        position = event.position()
        if draft_shape:
            self.invalidate_images()
            self.shape_drawn.emit(draft_shape)
        elif (position - self._press_position).manhattanLength() > _CLICK_TOLERANCE_PX:
            return
        elif self._name_label_rect.contains(position):
            self.name_clicked.emit()
        elif pixel := self._find_clicked_pixel(event):
            self._handle_pixel_click(pixel, event.modifiers())

    def _find_clicked_pixel(self, event: QMouseEvent) -> tuple[int, int] | None:
        """Return the image pixel of a press or release, or None if it sends no click to the core."""
        is_click = (
            self.state.cell_status.accepts_clicks
            and event.button() == Qt.MouseButton.LeftButton
            and not self._name_label_rect.contains(event.position())
        )
        return self._map_widget_to_pixel(event.position()) if is_click else None

    def _handle_pixel_click(self, pixel: tuple[int, int], modifiers: Qt.KeyboardModifier) -> None:
        controls = self.state.controls
        is_exclusion = bool(modifiers & Qt.KeyboardModifier.ControlModifier)
        click = ImageClick(self.camera_name, *pixel, is_positive=not is_exclusion)
        if controls.click_mode.value == "mark":
            self.state.send_command(MarkPointCommand(click))
        elif controls.click_mode.value == "draw":
            self.state.notices.show_notice("info", "Drag across the object's footprint on the table.")
        else:
            extends_selection = is_exclusion or bool(modifiers & Qt.KeyboardModifier.ShiftModifier)
            self.state.send_command(controls.build_point_command(click, extends_selection))

    def _build_draft_shape(self, position: QPointF) -> DrawnShape | None:
        view_camera = self.build_view_camera()
        cell = self.state.cell_status.cell
        if view_camera is None or cell is None:
            return None
        table_point_m = np.array([0, 0, cell.table_z_m])
        corners_m = view_camera.intersect_drag(self._press_position, position, table_point_m, np.eye(3)[2])
        if corners_m is None:
            return None
        return create_shape_from_corners(corners_m[0], corners_m[1], self.state.scene.shapes)

    def _update_pointer_readout(self, position: QPointF) -> None:
        pixel = self._map_widget_to_pixel(position)
        frame = self._find_depth_frame()
        text = f"{self.camera_name} ({pixel[0]}, {pixel[1]})" if pixel else ""
        point_m = None
        if pixel and frame:
            depth_m = float(frame.depth[pixel[1], pixel[0]]) * frame.depth_unit_m
            text += f"   depth {depth_m * 1000:.0f} mm" if depth_m else "   no depth reading"
            if depth_m and frame.T_base_camera is not None:
                point_m = transform_points(
                    frame.T_base_camera, frame.intrinsics.deproject_pixels(*pixel, depth_m)
                )
        self.state.pointer.set_position(point_m, text)

    def wheelEvent(self, event: QWheelEvent) -> None:
        zoom = min(_MAX_ZOOM, max(1.0, self.zoom * 1.25 ** (event.angleDelta().y() / 120)))
        position = event.position()
        self._set_zoom_and_pan(
            zoom, position + (self.compute_image_rect().topLeft() - position) * (zoom / self.zoom)
        )

    def _set_zoom_and_pan(self, zoom: float, top_left: QPointF) -> None:
        self.zoom = zoom
        self._pan_offset = QPointF()
        image_rect = self.compute_image_rect()
        offset = image_rect.topLeft() - top_left
        fractions = offset.x() / image_rect.width(), offset.y() / image_rect.height()
        self._pan_offset = QPointF(*(min(1 - 1 / zoom, max(0.0, fraction)) for fraction in fractions))
        self.invalidate_images()

    def leaveEvent(self, event: QEvent) -> None:
        self.state.pointer.set_position(None, "")

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.invalidate_images()


def _has_same_viewpoint(frame: RgbdFrame | None, other_frame: RgbdFrame | None) -> bool:
    if frame is None or other_frame is None or vars(frame.intrinsics) != vars(other_frame.intrinsics):
        return False
    if frame.T_base_camera is None or other_frame.T_base_camera is None:
        return frame.T_base_camera is other_frame.T_base_camera
    return max(compute_pose_error(frame.T_base_camera, other_frame.T_base_camera)) < 1e-3
