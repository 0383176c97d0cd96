"""The 3D viewport panel, with orbit, pan and zoom navigation and the pose gizmo."""

import time

import numpy as np
from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, QTimer
from PySide6.QtGui import QMouseEvent, QPainter, QPaintEvent, QResizeEvent, QShowEvent, QWheelEvent

from backend.common.geometry import Nudge, transform_points
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from widgets.actions.pose_editing import PoseDragController
from widgets.common.components import Panel, Throttle, draw_placeholder_text
from widgets.common.theme import get_color
from widgets.state.console_state import ConsoleState
from widgets.state.topics import StateTopic
from widgets.viewport.box_handles import BoxDrag, draw_box_handles, find_box_handle
from widgets.viewport.camera import ViewCamera
from widgets.viewport.gizmo import (
    GizmoHandle,
    build_gizmo_handles,
    compute_dragged_pose,
    draw_gizmo_handles,
    find_handle_at,
)
from widgets.viewport.orbit_controller import OrbitController
from widgets.viewport.overlay import draw_manipulator_labels, draw_scene_overlay
from widgets.viewport.overlay_painter import OverlayPainter, draw_label_box
from widgets.viewport.point_cloud import sample_depth_m
from widgets.viewport.preview_bar import format_preview_figures
from widgets.viewport.render_request import RenderRequest, RenderResult, build_render_request
from widgets.viewport.render_thread import RenderThread

# Between point cloud updates.
_STATIONARY_PERIOD_S = 0.5
_MOVING_PERIOD_S = 0.1
_MIN_FRAME_INTERVAL_MS = 40
_IDLE_DELAY_MS = 250
_NO_OPENGL_MESSAGE = (
    "The 3D view needs OpenGL, which this display does not offer. `posedeck doctor` says how to get it."
)


class ViewportPanel(Panel):
    """Panel that shows the point cloud, the robot and the proposal in 3D."""

    def __init__(self, state: ConsoleState) -> None:
        super().__init__(state)
        self.setMinimumSize(220, 150)
        self.setMouseTracking(True)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setAccessibleName("3D scene")
        self.orbit_controller = OrbitController(self, state)
        self.orbit_controller.camera_moved.connect(self._schedule_fast_render)
        self.render_result: RenderResult | None = None
        self.render_thread = RenderThread(self, self._build_render_request)
        self.render_thread.image_rendered.connect(self._on_image_rendered)
        self._placeholder_text = "Loading…"
        self._frames: tuple[RgbdFrame, ...] = ()
        self._frames_time_s = 0.0
        self._rendered_joint_positions: dict[str, Array] = {}  # by manipulator
        self.render_throttle = Throttle(self, _MIN_FRAME_INTERVAL_MS, self.render_thread.request_render)
        self.schedule_render = self.render_throttle.request_run
        self._needs_fast_render = False
        self._idle_timer = QTimer(self, singleShot=True, interval=_IDLE_DELAY_MS)
        self._idle_timer.timeout.connect(self.schedule_render)
        self._pose_drag = PoseDragController(self, state)
        self._active_handle: GizmoHandle | None = None  # Hovered or dragged.
        self._press_position = self._mouse_position = QPointF()
        self._has_framed_capture = False
        self._box_drag: BoxDrag | None = None
        self.subscribe(StateTopic.BOX_DRAFT, self._on_box_draft_changed)
        self.subscribe(StateTopic.FRAMES | StateTopic.SCENE, self._update_depth_frames)
        self.subscribe(StateTopic.CELL, self.orbit_controller.update_overview)
        self.subscribe(StateTopic.PROPOSAL, self.orbit_controller.follow_proposal)
        self.subscribe(StateTopic.ROBOT, self._on_robot_state_changed)
        self.subscribe(StateTopic.CELL | StateTopic.PREVIEW, self._schedule_fast_render)
        self.subscribe_after_card(self._schedule_fast_render)
        self.subscribe(
            StateTopic.SCENE | StateTopic.CONTROLS | StateTopic.STATUS | StateTopic.POINTER, self.update
        )

    def get_gizmo_handles(self) -> list[GizmoHandle]:
        """Return the gizmo handles of the open proposal, or an empty list if its pose is not editable."""
        proposal = self.state.proposals.open
        if self.render_result is None or proposal is None or not self.state.proposals.is_pose_editable:
            return []
        T_base_tcp = (
            proposal.request.T_base_tcp
            if self._pose_drag.T_base_current is None
            else self._pose_drag.T_base_current
        )
        return build_gizmo_handles(
            T_base_tcp, self.state.controls, self.render_result.render_request.view_camera
        )

    def _on_box_draft_changed(self) -> None:
        box_draft = self.state.box_draft
        if self._box_drag is None and (box := box_draft.boxes.get(box_draft.selected_index)):
            self.orbit_controller.frame_box(box)
        self.update()

    def _update_depth_frames(self) -> None:
        period_s = _MOVING_PERIOD_S if self.state.cell_status.phase == "moving" else _STATIONARY_PERIOD_S
        frames = self.state.scene.depth_frames
        now_s = time.monotonic()
        is_throttled = (
            self.state.cell_status.has_robot
            and len(frames) == len(self._frames)
            and now_s - self._frames_time_s < period_s
        )
        if frames == self._frames or is_throttled:
            return
        self._frames = frames
        self._frames_time_s = now_s
        if (
            frames
            and frames[0].q is None
            and not self.state.cell_status.has_robot
            and not self._has_framed_capture
        ):
            self._has_framed_capture = True
            self.orbit_controller.frame_capture(frames[0])
        self.schedule_render()

    def _on_robot_state_changed(self) -> None:
        for name, state in self.state.cell_status.manipulator_states.items():
            joint_positions = np.append(state.arm.q, state.gripper.width_m * 5)
            if np.abs(joint_positions - self._rendered_joint_positions.get(name, np.inf)).max() > 5e-4:
                self._rendered_joint_positions[name] = joint_positions
                self._schedule_fast_render()

    def _build_render_request(self) -> RenderRequest | None:
        if self.state.cell_status.robot is None or not self.isVisible():
            return None
        is_idle = (
            not self._idle_timer.isActive()
            and self.state.cell_status.phase != "moving"
            and not self._needs_fast_render
        )
        self._needs_fast_render = False
        if not is_idle:
            self._idle_timer.start()
        return build_render_request(
            self.state, self._frames, self.orbit_controller.orbit, self, is_stationary=is_idle
        )

    def _schedule_fast_render(self) -> None:
        """Render now without multisampling, and again with it once the scene is stationary."""
        self._needs_fast_render = True
        self.schedule_render()

    def _on_image_rendered(self, render_result: RenderResult | None) -> None:
        self.render_result = render_result
        if render_result is None:
            self._placeholder_text = _NO_OPENGL_MESSAGE
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        bounds = QRectF(self.rect())
        with QPainter(self) as painter:
            if not self.render_result or self.render_result.render_request.size_px != self.size().toTuple():
                painter.fillRect(bounds, get_color("canvas"))
            if self.render_result is None:
                draw_placeholder_text(painter, bounds, self._placeholder_text)
                return
            # Use the rendered image's camera, so that overlays stay aligned while the next image renders.
            render_request = self.render_result.render_request
            painter.drawImage(0, 0, self.render_result.composed_image)
            overlay_painter = OverlayPainter(painter, render_request.view_camera, bounds)
            if (selection := self.state.scene.selection) and not selection.is_surface:
                overlay_painter.draw_point_cloud(
                    selection.points, overlay_painter.get_theme_color("target", 0.45)
                )
            if (points_m := render_request.attached_points_m) is not None:
                overlay_painter.draw_point_cloud(points_m, overlay_painter.get_theme_color("target"))
            draw_scene_overlay(overlay_painter, self.state, has_gripper_mesh=True)
            draw_manipulator_labels(overlay_painter, self.state)
            handles = [
                handle for handle in self.get_gizmo_handles() if self.underMouse() or not handle.is_rotation
            ]
            draw_gizmo_handles(
                overlay_painter, handles, self._active_handle.name if self._active_handle else None
            )
            draw_box_handles(overlay_painter, self.state.box_draft)
            overlay_painter.draw_queued_labels()
            if self.state.pointer.point_m is not None and not self.underMouse():
                overlay_painter.draw_point(
                    self.state.pointer.point_m, overlay_painter.get_theme_color("text"), 4, hollow=True
                )
            self._draw_legend(painter, bounds)

    def _draw_legend(self, painter: QPainter, bounds: QRectF) -> None:
        proposal = self.state.proposals.open
        controls = self.state.controls
        path = self.state.preview.find_path()
        legend_entries = format_preview_figures(path) if path else []
        if proposal and proposal.T_base_original is not None:
            reference_frames = controls.move_axes.value, controls.turn_axes.value
            offset = Nudge.from_poses(
                proposal.T_base_original, proposal.request.T_base_tcp, *reference_frames
            )
            legend_entries.append((f"From the original: {offset}", "original"))
        if proposal and proposal.path and proposal.path.enters_unobserved_space:
            legend_entries.append(("···· unseen by any camera: runs slowly", "warn"))
        if proposal and proposal.T_base_nearest_valid is not None:
            legend_entries.append(("···· nearest pose that passes", "good"))
        for index, (text, color_token) in enumerate(legend_entries):
            top_left = QPointF(8, bounds.bottom() - 26 - 22 * index)
            draw_label_box(painter, top_left, text, get_color(color_token), get_color("window", 0.82), bounds)

    def _pick_point(self, position: QPointF) -> Array | None:
        if self.render_result is None:
            return None
        view_camera = self.render_result.render_request.view_camera
        (width, height) = self.render_result.render_request.size_px
        depth_m = sample_depth_m(self.render_result.z_buffer, position.x() / width, position.y() / height)
        if depth_m is None:
            return None
        return transform_points(
            view_camera.T_base_camera,
            view_camera.intrinsics.deproject_pixels(position.x(), position.y(), depth_m),
        )

    def _get_view_camera(self) -> ViewCamera:
        return (
            self.render_result.render_request.view_camera
            if self.render_result
            else self.orbit_controller.orbit.build_view_camera(self.width(), self.height())
        )

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._press_position = self._mouse_position = event.position()
        self._active_handle = find_handle_at(
            self.get_gizmo_handles(), self._get_view_camera(), event.position()
        )
        if event.button() != Qt.MouseButton.LeftButton:
            return
        if box_handle := find_box_handle(self.state.box_draft, self._get_view_camera(), event.position()):
            self._box_drag = BoxDrag(self.state.box_draft, box_handle, event.position())
            self._box_drag.select_box()
        elif self._active_handle:
            self.orbit_controller.animation.stop()
            self._pose_drag.begin_drag()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        position = event.position()
        view_camera = self._get_view_camera()
        delta = position - self._mouse_position
        self._mouse_position = position
        if self._box_drag:
            self._box_drag.update_drag(view_camera, position)
        elif self._pose_drag.T_base_start is not None and self._active_handle:
            self._pose_drag.update_drag(
                compute_dragged_pose(
                    self._active_handle,
                    self._pose_drag.T_base_start,
                    view_camera,
                    self._press_position,
                    position,
                )
            )
            self.update()
        elif event.buttons() == Qt.MouseButton.LeftButton and not event.modifiers():
            self.orbit_controller.set_orbit(
                self.orbit_controller.orbit.rotate_by_pixels(delta.x(), delta.y()),
                self.orbit_controller.is_following,
            )
        elif event.buttons():
            self.orbit_controller.set_orbit(
                self.orbit_controller.orbit.pan_by_pixels(view_camera, delta.x(), delta.y())
            )
        else:
            self._active_handle = find_handle_at(self.get_gizmo_handles(), view_camera, position)
            is_on_handle = self._active_handle or find_box_handle(self.state.box_draft, view_camera, position)
            self.setCursor(Qt.CursorShape.OpenHandCursor if is_on_handle else Qt.CursorShape.ArrowCursor)
            self.state.pointer.set_position(self._pick_point(position), "")

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self._box_drag = None
        self._pose_drag.end_drag()

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if (point_m := self._pick_point(event.position())) is not None:
            self.orbit_controller.set_orbit(
                self.orbit_controller.orbit.with_center(point_m, self.orbit_controller.orbit.distance_m)
            )

    def wheelEvent(self, event: QWheelEvent) -> None:
        position = event.position()
        view_camera = self._get_view_camera()
        center_m = np.array(self.orbit_controller.orbit.center_m)
        anchor_m = self._pick_point(position)
        if anchor_m is None:
            anchor_m = view_camera.intersect_plane(
                position.x(), position.y(), center_m, view_camera.T_base_camera[:3, 2]
            )
        zoom_factor = 0.85 ** (event.angleDelta().y() / 120)
        self.orbit_controller.set_orbit(
            self.orbit_controller.orbit.zoom_at_point(zoom_factor, center_m if anchor_m is None else anchor_m)
        )

    def leaveEvent(self, event: QEvent) -> None:
        self.state.pointer.set_position(None, "")

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._schedule_fast_render()

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange and self.isVisible():  # The theme colors the image.
            self.schedule_render()
        super().changeEvent(event)

    def showEvent(self, event: QShowEvent) -> None:
        self.schedule_render()
