"""The transform gizmo: arrows and rings that translate and rotate the pose with the mouse."""

import math

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt

from backend.common.geometry import make_axis_rotation, make_transform, normalize_vector
from backend.common.serialization import Array, value_type
from widgets.common.theme import get_font
from widgets.state.control_settings import ControlSettings
from widgets.viewport.camera import ViewCamera
from widgets.viewport.overlay_painter import UNIT_CIRCLE, OverlayPainter

_ARROW_LENGTH_PX = 72
_RING_RADIUS_PX = 46
_HIT_RADIUS_PX = 8
_MIN_FORESHORTENING = 0.2  # Hide nearly edge-on rings and end-on arrows, which cannot be dragged accurately.


@value_type
class GizmoHandle:
    """One translation arrow or rotation ring, with its axis and outline in the base frame."""

    name: str  # x, y, z, roll, pitch or yaw
    color_token: str
    axis: Array
    is_rotation: bool
    outline_m: Array


def build_gizmo_handles(
    T_base_tcp: Array, controls: ControlSettings, view_camera: ViewCamera
) -> list[GizmoHandle]:
    """Return the handles at `T_base_tcp` that can be dragged from the viewpoint of `view_camera`."""
    center_m = T_base_tcp[:3, 3]
    gripper_axes = T_base_tcp[:3, :3].T
    meters_per_px = view_camera.compute_meters_per_px(center_m)
    view_direction = normalize_vector(center_m - view_camera.position_m)
    handles = []
    for name, axis in zip(
        "xyz", np.eye(3) if controls.move_axes.value == "base" else gripper_axes, strict=True
    ):
        if is_axis_draggable(axis, center_m, view_camera):
            arrow_points_m = center_m + np.outer(np.linspace(16, _ARROW_LENGTH_PX, 15) * meters_per_px, axis)
            handles.append(GizmoHandle(name, name, axis, False, arrow_points_m))
    rotation_axes = np.eye(3) if controls.turn_axes.value == "base" else gripper_axes
    for index, name in enumerate(("roll", "pitch", "yaw")):
        if abs(rotation_axes[index] @ view_direction) > _MIN_FORESHORTENING:
            ring_offsets_m = (
                UNIT_CIRCLE @ np.roll(rotation_axes, -index - 1, axis=0) * _RING_RADIUS_PX * meters_per_px
            )
            handles.append(
                GizmoHandle(name, "xyz"[index], rotation_axes[index], True, center_m + ring_offsets_m)
            )
    return handles


def is_axis_draggable(axis: Array, point_m: Array, view_camera: ViewCamera) -> bool:
    """Return whether the unit vector `axis` at `point_m` is far enough from the line of sight."""
    view_direction = normalize_vector(point_m - view_camera.position_m)
    return bool(np.linalg.norm(np.cross(axis, view_direction)) > _MIN_FORESHORTENING)


def find_handle_at(
    handles: list[GizmoHandle], view_camera: ViewCamera, position: QPointF
) -> GizmoHandle | None:
    """Return the nearest handle within the hit radius, or None. Arrows take priority over rings."""
    nearest_handle = None
    min_distance = float(_HIT_RADIUS_PX)
    for handle in handles:
        distance = np.linalg.norm(
            view_camera.project_points(handle.outline_m) - (position.x(), position.y()), axis=1
        ).min()
        if (distance := distance + 2 * handle.is_rotation) < min_distance:
            nearest_handle = handle
            min_distance = distance
    return nearest_handle


def compute_axis_drag(
    axis: Array, point_m: Array, view_camera: ViewCamera, start_position: QPointF, end_position: QPointF
) -> float | None:
    """Return the distance in meters of a drag along `axis` through `point_m`, or None if a ray misses."""
    plane_normal = np.cross(axis, np.cross(point_m - view_camera.position_m, axis))
    points_m = view_camera.intersect_drag(start_position, end_position, point_m, plane_normal)
    return None if points_m is None else float((points_m[1] - points_m[0]) @ axis)


def compute_dragged_pose(
    handle: GizmoHandle,
    T_base_tcp: Array,
    view_camera: ViewCamera,
    start_position: QPointF,
    end_position: QPointF,
) -> Array | None:
    """Return the pose after dragging `handle`, in steps of 0.1 mm or 0.1 degrees.

    Return None if the ray through `start_position` or `end_position` misses the drag plane.
    """
    center_m = T_base_tcp[:3, 3]
    axis = handle.axis
    if not handle.is_rotation:
        distance_m = compute_axis_drag(axis, center_m, view_camera, start_position, end_position)
        if distance_m is None:
            return None
        return make_transform(center_m + axis * round(distance_m, 4), T_base_tcp[:3, :3])
    if (points_m := view_camera.intersect_drag(start_position, end_position, center_m, axis)) is None:
        return None
    start_m, end_m = points_m - center_m
    angle_deg = round(math.degrees(math.atan2(np.cross(start_m, end_m) @ axis, start_m @ end_m)), 1)
    return make_transform(center_m, make_axis_rotation(axis, math.radians(angle_deg)) @ T_base_tcp[:3, :3])


def draw_gizmo_handles(
    overlay_painter: OverlayPainter, handles: list[GizmoHandle], active_name: str | None
) -> None:
    """Draw `handles`, and highlight the one named `active_name`."""
    painter = overlay_painter.painter
    for handle in reversed(handles):
        is_active = handle.name == active_name
        if handle.is_rotation:
            overlay_painter.draw_polyline(
                handle.outline_m,
                overlay_painter.get_theme_color(handle.color_token, 1 if is_active else 0.5),
                3 if is_active else 1.2,
            )
            if is_active:
                overlay_painter.queue_label(handle.outline_m[0], handle.name, handle.color_token)
        elif arrow_tip := overlay_painter.project_point(handle.outline_m[-1]):
            overlay_painter.draw_polyline(
                handle.outline_m[[0, -1]],
                overlay_painter.get_theme_color(handle.color_token),
                3.5 if is_active else 2,
            )
            overlay_painter.draw_point(
                handle.outline_m[-1],
                overlay_painter.get_theme_color(handle.color_token),
                9 if is_active else 7.5,
            )
            painter.setPen(overlay_painter.get_theme_color("on_tone"))
            painter.setFont(get_font(10, bold=True))
            painter.drawText(
                QRectF(arrow_tip.x() - 8, arrow_tip.y() - 8, 16, 16),
                Qt.AlignmentFlag.AlignCenter,
                handle.name.upper(),
            )
