"""Gripper poses that grip, push, hook or drag a part of a mechanism."""

import math
from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from backend.common.geometry import (
    make_gripper_rotation,
    make_transform,
)
from backend.common.serialization import Array
from backend.domain.proposal import MotionRequest
from backend.perception.objects.mechanism import (
    Panel,
    Plane,
)
from backend.robot.model import RobotModel
from backend.sampling.contact_options import PUSH_GAP_M
from backend.sampling.poses import DOWN, UP, compute_pose_at_point

FINGER_GAPS_M = (0.024, 0.01)  # total, between the open fingers and the part; tried in order
GRIP_DEPTH_M = 0.012  # of the TCP behind the nearest face of the part
_GRIP_WINDOW_M = 0.012  # half of the length of the part that decides where the pads meet it
_MOUNT_CLEARANCE_M = 0.008  # of the fingertips
_UPRIGHT_BAR_TILTS_DEG = (45,)
_LEVEL_BAR_TILTS_DEG = (15, 20)  # lift the wrist off the table; more would bring the hand to the front
_TILTED_SETBACK_M = 0.004  # a tilted hand comes near the handle above
_MIN_BAR_THICKNESS_M = 0.012
_HOOK_DEPTH_M = 0.018
_HOOK_CLEARANCE_M = 0.004
_WALL_THICKNESS_M = 0.012
_DRAG_TILTS_DEG = (55, 65, 45)  # from vertical: the hand passes between the table and the next handle
_BAR_TOP_LAYER_M = 0.004


def fit_rectangle(points: Array, normal: Array) -> tuple[Array, Array, Array]:
    """Return the center, the (2, 3) side directions and the (2,) lengths of `points` seen along `normal`.

    The longer side is first.
    """
    plane_axes = make_gripper_rotation(normal, np.eye(3)[np.abs(normal).argmin()])[:, :2].T
    angle_rad = math.radians(cv2.minAreaRect((points @ plane_axes.T * 1000).astype(np.float32))[2])
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    side_axes = np.array([[cos, sin], [-sin, cos]]) @ plane_axes
    bounds_m = np.percentile(points @ side_axes.T, [2, 98], axis=0)
    lengths_m = np.ptp(bounds_m, axis=0)
    center_m = bounds_m.mean(axis=0) @ side_axes + normal * np.median(points @ normal)
    order = np.argsort(-lengths_m)
    return center_m, side_axes[order], lengths_m[order]


def iter_handle_grips(robot: RobotModel, panel: Panel) -> Iterator[MotionRequest]:
    """Yield grips of the handle of `panel`: from above, from the front and at a tilt."""
    if not len(panel.handle_points):
        return
    inward_axis = -panel.front.normal
    approaches = [(inward_axis, "gripped from the front")]
    if abs(inward_axis[2]) < 0.7:
        approaches.insert(0, (DOWN, "gripped from above"))
    for approach_axis, label in approaches:
        center_m = fit_rectangle(panel.handle_points, approach_axis)[0]
        if approach_axis is DOWN:  # The hand needs the room in front of the panel.
            reach_m = np.percentile(panel.front.compute_heights(panel.handle_points), 98) - GRIP_DEPTH_M
            center_m = center_m + panel.front.normal * max(reach_m - panel.front.compute_heights(center_m), 0)
        for grip in iter_grips(robot, panel.handle_points, approach_axis, panel.front, center_m, label):
            yield grip
            closing_axis = grip.T_base_tcp[:3, 1]
            if approach_axis is DOWN or len(approaches) == 1:
                continue
            for tilt_deg in _UPRIGHT_BAR_TILTS_DEG if abs(closing_axis[2]) < 0.3 else _LEVEL_BAR_TILTS_DEG:
                R = make_gripper_rotation(inward_axis + DOWN * math.tan(math.radians(tilt_deg)), closing_axis)
                T_base_tcp = make_transform(grip.T_base_tcp[:3, 3] - inward_axis * _TILTED_SETBACK_M, R)
                yield replace(grip, T_base_tcp=T_base_tcp, label=f"{grip.label}, tilted {tilt_deg}°")


def iter_grips(
    robot: RobotModel, points: Array, approach_axis: Array, mount: Plane, anchor_m: Array, label: str
) -> Iterator[MotionRequest]:
    """Yield grips of `points` near `anchor_m`, across their narrower side first."""
    side_axes = fit_rectangle(points, approach_axis)[1]
    for gap_m in FINGER_GAPS_M:
        for length_axis, closing_axis in (side_axes, side_axes[::-1]):
            section = points[np.abs((points - anchor_m) @ length_axis) < _GRIP_WINDOW_M]
            if len(section) < 4:
                continue
            nearest_m = np.percentile((section - anchor_m) @ approach_axis, 3)
            section = section[(section - anchor_m) @ approach_axis < nearest_m + 2 * GRIP_DEPTH_M]
            bounds_m = np.percentile((section - anchor_m) @ closing_axis, [2, 98])
            if abs(closing_axis[2]) > 0.7:  # Cameras look from above, and miss the lower half of a level bar.
                lower_index = int(closing_axis[2] < 0)
                bounds_m[lower_index] -= np.sign(closing_axis[2]) * max(
                    _MIN_BAR_THICKNESS_M - np.ptp(bounds_m), 0
                )
            width_m = float(np.ptp(bounds_m))
            if width_m + FINGER_GAPS_M[-1] / 2 > robot.gripper.max_width_m:
                continue
            position_m = (
                anchor_m + closing_axis * bounds_m.mean() + approach_axis * (nearest_m + GRIP_DEPTH_M)
            )
            if approach_axis @ mount.normal < -0.7:
                tip_height_m = mount.compute_heights(position_m) - robot.fingertip_offset_m
                position_m -= approach_axis * max(_MOUNT_CLEARANCE_M - tip_height_m, 0)
            yield MotionRequest(
                "grasp",
                compute_pose_at_point(position_m, approach_axis, closing_axis),
                min(width_m + gap_m, robot.gripper.max_width_m),
                contact_width_m=width_m,
                label=label + ", narrow opening" * (gap_m != FINGER_GAPS_M[0]),
            )


def iter_front_pushes(
    robot: RobotModel, panel: Panel, point_m: Array | None = None
) -> Iterator[MotionRequest]:
    """Yield closed fingers in front of the handle, or else of `point_m` or the center of the front."""
    normal = panel.front.normal
    points = panel.handle_points if len(panel.handle_points) else panel.front_points
    center_m = fit_rectangle(points, normal)[0]
    top_z_m = center_m[2]
    if not len(panel.handle_points):
        top_z_m = np.percentile(points[:, 2], 98)
        if point_m is not None:
            center_m = np.append(point_m[:2], min(point_m[2], top_z_m - GRIP_DEPTH_M))
    outer_height_m = np.percentile(
        panel.front.compute_heights(points), 90 if len(panel.handle_points) else 50
    )
    tip_m = center_m + normal * (outer_height_m - panel.front.compute_heights(center_m) + PUSH_GAP_M)
    half_width_m = robot.end_effector.finger_width_m / 2
    for tilt_deg, label in (
        (45, "pushed at a tilt"),
        (35, "pushed at a medium tilt"),
        (25, "pushed at a slight tilt"),
        (0, "pushed from the front"),
        (90, "pushed from above"),
    ):
        sin, cos = math.sin(math.radians(tilt_deg)), math.cos(math.radians(tilt_deg))
        approach_axis = DOWN * sin - normal * cos
        # The lower edge of the fingertips leads, so it is what meets the part.
        edge_m = np.append(tip_m[:2], top_z_m - GRIP_DEPTH_M) if tilt_deg == 90 else tip_m
        position_m = (
            edge_m
            - approach_axis * robot.fingertip_offset_m
            + (normal * sin + DOWN * cos) * half_width_m * (tilt_deg > 0)
        )
        yield MotionRequest(
            "move", compute_pose_at_point(position_m, approach_axis, np.cross(UP, normal)), 0.0, label=label
        )


def iter_handle_drags(robot: RobotModel, panel: Panel) -> Iterator[MotionRequest]:
    """Yield closed fingers whose lower edge presses on top of the handle. The hand is level and tilted."""
    if not len(panel.handle_points):
        return
    normal = panel.front.normal
    side_axis = np.cross(UP, normal)
    center_m = fit_rectangle(panel.handle_points, normal)[0]
    section = panel.handle_points[np.abs((panel.handle_points - center_m) @ side_axis) < _GRIP_WINDOW_M]
    if len(section) < 4:
        return
    top_points = section[section[:, 2] > np.percentile(section[:, 2], 90) - _BAR_TOP_LAYER_M]
    edge_m = center_m + normal * np.median((top_points - center_m) @ normal)
    edge_m[2] = np.percentile(top_points[:, 2], 75)
    for tilt_deg in _DRAG_TILTS_DEG:
        sin, cos = math.sin(math.radians(tilt_deg)), math.cos(math.radians(tilt_deg))
        approach_axis = DOWN * cos - normal * sin
        tip_m = edge_m + (UP * sin - normal * cos) * robot.end_effector.finger_width_m / 2
        yield MotionRequest(
            "move",
            compute_pose_at_point(tip_m - approach_axis * robot.fingertip_offset_m, approach_axis, side_axis),
            0.0,
            label=f"dragged by the top of the handle, tilted {tilt_deg}°",
            presses_top=True,
        )


def iter_hooks(robot: RobotModel, panel: Panel) -> Iterator[MotionRequest]:
    """Yield closed fingers that point down behind the bar of the handle, and behind the front."""
    normal = panel.front.normal
    side_axis = np.cross(UP, normal)
    for points, label in (
        (panel.handle_points, "hooked behind the handle"),
        (panel.front_points, "hooked behind the front"),
    ):
        if not len(points):
            continue
        center_m = fit_rectangle(points, normal)[0]
        section = points[np.abs((points - center_m) @ side_axis) < _GRIP_WINDOW_M]
        if len(section) < 4:
            continue
        rear_height_m = np.percentile(panel.front.compute_heights(section), 3)
        if points is panel.front_points:
            rear_height_m = -_WALL_THICKNESS_M
        height_m = rear_height_m - _HOOK_CLEARANCE_M - robot.end_effector.finger_width_m / 2
        position_m = center_m + normal * (height_m - panel.front.compute_heights(center_m))
        position_m[2] = np.percentile(section[:, 2], 97) - _HOOK_DEPTH_M + robot.fingertip_offset_m
        yield MotionRequest("move", compute_pose_at_point(position_m, DOWN, side_axis), 0.0, label=label)
