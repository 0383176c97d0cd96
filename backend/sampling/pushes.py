"""Candidates that push a free object to a point."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from backend.common.errors import make_refused_error
from backend.common.geometry import make_axis_rotation, normalize_vector
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.contact_motion import PathStep
from backend.domain.proposal import MotionRequest
from backend.domain.selection import ObjectMeasurements, Selection
from backend.robot.model import RobotModel
from backend.sampling.contact_options import PUSH_GAP_M, PushOptions, resolve_stop_force
from backend.sampling.object_outline import MIN_ROUNDNESS, compute_footprint_outline
from backend.sampling.poses import DOWN, UP, compute_pose_at_point

_MIN_DISTANCE_M = 0.003
_TIP_HEIGHT_RANGE_M = (0.004, 0.012)  # above the support: a low push does not topple the object
_FINGERTIP_THICKNESS_M = 0.008
_SPREAD_FRACTION = 0.5  # of the object's width; two fingers this far apart keep it from turning away
_MAX_SPREAD_M = 0.06
_TILTS_DEG = (0, 35, 55)  # the hand leans away from a taller object
_MIN_WALL_SLOPE = 0.35  # horizontal per vertical
_MIN_CAVITY_DEPTH_M = 0.012
_MAX_INSIDE_DEPTH_M = 0.04
_FLOOR_CLEARANCE_M = 0.006
_MAX_FRICTION_SLOPE = 0.4  # tangent of the angle from a face's normal up to which the fingers do not slip
_CORNER_CLEARANCE_M = 0.012  # from the inner face of a finger
_POINT_NOISE_M = 0.004
_DRAG_LEAD_FRACTION = 0.1  # of the width, ahead of the center; a dish tips if it is pressed beyond its base
_DRAG_YAWS_DEG = (0, 90, 45, -45)  # of the closing axis; only the hand's clearance depends on it
_MAX_DRAG_ASPECT_RATIO = 0.5  # of height to width; friction at the top of a taller object would topple it
_MIN_DRAG_POINT_COUNT = 5


class _Leg(NamedTuple):
    """One straight push."""

    offset_m: Array  # (3,) of the object
    normal: Array  # (3,) horizontal unit vector into the side that the fingers touch
    shift_m: float  # of the fingers from the object's center, to the left of `normal`
    spread_m: float  # gripper width


def sample_push_requests(robot: RobotModel, target: Selection, options: PushOptions) -> list[MotionRequest]:
    """Return requests that push the center of `target` horizontally to `options.goal_m`."""
    if target.is_surface:
        raise make_refused_error(
            RefusalCode.NOT_AN_OBJECT, f"{target.id} is a surface.", "Point at an object."
        )
    offset_m = (options.goal_m - target.measurements.center_m) * (1, 1, 0)
    distance_m = float(np.linalg.norm(offset_m))
    if distance_m < _MIN_DISTANCE_M:
        raise make_refused_error(RefusalCode.NO_DISTANCE, f"{target.id} is already at that point.")
    direction = offset_m / distance_m
    is_hollow = target.measurements.cavity_depth_m >= _MIN_CAVITY_DEPTH_M
    if options.contact == "inside" and not is_hollow:
        cause = f"Depth shows no cavity in {target.id} that the fingers can enter."
        raise make_refused_error(RefusalCode.NOT_HOLLOW, cause, "Push it from its side.")
    template = MotionRequest(
        "push",
        np.eye(4),
        0.0,
        target.id,
        direction,
        distance_m,
        contact_force_n=resolve_stop_force(robot.cell.limits, options.force_n),
    )
    requests_by_contact = {
        "side": [
            request
            for legs in _list_routes(target.measurements, offset_m)
            for request in _iter_side_requests(robot, target, template, legs)
        ],
        "inside": [
            replace(template, T_base_tcp=T_base_tcp, label="from the inside")
            for T_base_tcp in (_iter_inside_poses(robot, target, direction) if is_hollow else ())
        ],
        "top": [
            replace(template, T_base_tcp=T_base_tcp, label="dragged by its top", presses_top=True)
            for T_base_tcp in _iter_top_poses(robot, target, direction)
        ],
    }
    if options.contact == "top" and not requests_by_contact["top"]:
        cause = f"{target.id} is too tall to drag by its top, or depth does not show that top."
        raise make_refused_error(RefusalCode.NO_CANDIDATES, cause, "Push it from its side.")
    # The fingers climb a wall that slopes outward, as a bowl's does.
    walls = ("inside", "side") if is_hollow and not _has_sloping_wall(target) else ("side", "inside")
    contacts = [options.contact] if options.contact else [*walls, "top"]
    requests = [request for contact in contacts for request in requests_by_contact[contact]]
    if target.measurements.roundness >= MIN_ROUNDNESS and not is_hollow:
        # A round object rolls off a single contact behind it, but follows one ahead of its center.
        requests.sort(key=lambda request: not (request.width_m or request.presses_top))
    return requests


def _list_routes(measurements: ObjectMeasurements, offset_m: Array) -> list[list[_Leg]]:
    """Return alternative sequences of legs that translate the object by `offset_m` without turning it.

    Fingers on both sides of a corner form a wedge that friction locks, so each leg of a box uses one face.
    """
    if measurements.roundness >= MIN_ROUNDNESS:
        spread_m = _compute_spread(measurements.extent_m[1])
        return [[_Leg(offset_m, normalize_vector(offset_m), 0.0, spread_m)]]
    axes = make_axis_rotation(UP, measurements.yaw).T[:2]
    components_m = axes @ offset_m
    square_legs = []
    for index in np.argsort(-np.abs(components_m)):
        normal = axes[index] * math.copysign(1, components_m[index])
        spread_m = _compute_spread(measurements.extent_m[1 - index])
        square_legs.append(_Leg(axes[index] * components_m[index], normal, 0.0, spread_m))
    major_leg, minor_leg = square_legs
    major_index = int(np.abs(components_m).argmax())
    slope = (offset_m @ np.cross(UP, major_leg.normal)) / (offset_m @ major_leg.normal)
    shift_m = -slope * measurements.extent_m[major_index] / 2  # The line of force passes through the center.
    max_spread_m = measurements.extent_m[1 - major_index] - 2 * (abs(shift_m) + _CORNER_CLEARANCE_M)
    if abs(slope) <= _MAX_FRICTION_SLOPE and max_spread_m >= 0:
        return [[_Leg(offset_m, major_leg.normal, shift_m, min(major_leg.spread_m, max_spread_m))]]
    if np.linalg.norm(minor_leg.offset_m) < _MIN_DISTANCE_M:
        return [[major_leg]]
    return [[major_leg, minor_leg], [minor_leg, major_leg]]


def _compute_spread(object_width_m: float) -> float:
    return float(np.clip(object_width_m * _SPREAD_FRACTION - _FINGERTIP_THICKNESS_M, 0, _MAX_SPREAD_M))


def _iter_side_requests(
    robot: RobotModel, target: Selection, template: MotionRequest, legs: list[_Leg]
) -> Iterator[MotionRequest]:
    first_leg, *later_legs = legs
    for width_m in dict.fromkeys((min(leg.spread_m for leg in legs), 0.0)):
        for tilt_deg in _TILTS_DEG:
            T_base_tcp, *later_poses = (
                _compute_side_pose(robot, target, leg, width_m, math.radians(tilt_deg)) for leg in legs
            )
            steps: tuple[PathStep, ...] = ()
            for leg, T_base_start in zip(later_legs, later_poses, strict=True):
                start_m = (T_base_start - T_base_tcp)[:3, 3] + first_leg.offset_m
                end_m = start_m + leg.offset_m + leg.normal * PUSH_GAP_M
                steps += PathStep(start_m, np.eye(3)), PathStep(end_m, np.eye(3))
            yield replace(
                template,
                T_base_tcp=T_base_tcp,
                width_m=width_m,
                direction=normalize_vector(first_leg.offset_m),
                distance_m=float(np.linalg.norm(first_leg.offset_m)),
                steps=steps,
                label=f"from {'two sides' if steps else 'the side'}, "
                f"{'two fingers' if width_m else 'closed fingers'}"
                + f", tilted {tilt_deg}°"
                * bool(tilt_deg),
            )


def _compute_side_pose(
    robot: RobotModel, target: Selection, leg: _Leg, width_m: float, tilt_rad: float
) -> Array:
    """Return the TCP pose at the start of `leg`, for the object at its measured position."""
    measurements = target.measurements
    axes = np.array([leg.normal, np.cross(UP, leg.normal)])
    half_width_m = robot.end_effector.finger_width_m / 2
    tip_z_m = measurements.support_z_m + np.clip(measurements.extent_m[2] / 3, *_TIP_HEIGHT_RANGE_M)
    rear_m = 0.0
    # The outline omits a rim of which depth has only few points.
    for points, noise_m in ((compute_footprint_outline(measurements), 0.0), (target.points, _POINT_NOISE_M)):
        along_m, across_m = axes @ (points - measurements.center_m).T
        is_ahead_of_finger = np.abs(across_m - leg.shift_m) >= width_m / 2
        rear_m = min(rear_m, along_m[is_ahead_of_finger].min(initial=0.0) + noise_m)
    sin, cos = math.sin(tilt_rad), math.cos(tilt_rad)
    approach_axis = DOWN * cos + leg.normal * sin
    tip_m = measurements.center_m + (rear_m - half_width_m * cos, leg.shift_m) @ axes
    tip_m -= normalize_vector(leg.offset_m) * PUSH_GAP_M
    tip_m[2] = tip_z_m + half_width_m * sin
    return compute_pose_at_point(tip_m - approach_axis * robot.fingertip_offset_m, approach_axis, axes[1])


def _iter_inside_poses(robot: RobotModel, target: Selection, direction: Array) -> Iterator[Array]:
    """Yield closed fingers behind the leading wall. An object that is pulled there does not turn away."""
    measurements = target.measurements
    side_axis = np.cross(UP, direction)
    tip_z_m = measurements.top_z_m - min(
        measurements.cavity_depth_m - _FLOOR_CLEARANCE_M, _MAX_INSIDE_DEPTH_M
    )
    along_m, across_m = np.array([direction, side_axis]) @ (target.points - measurements.center_m).T
    is_wall = (
        (along_m > 0) & (np.abs(across_m) < _FINGERTIP_THICKNESS_M * 1.5) & (target.points[:, 2] > tip_z_m)
    )
    if is_wall.any():
        wall_m = np.percentile(along_m[is_wall], 5)
        position_m = measurements.center_m + direction * (
            wall_m - PUSH_GAP_M - robot.end_effector.finger_width_m / 2
        )
        position_m[2] = tip_z_m + robot.fingertip_offset_m
        yield compute_pose_at_point(position_m, DOWN, side_axis)


def _iter_top_poses(robot: RobotModel, target: Selection, direction: Array) -> Iterator[Array]:
    """Yield closed fingers on the top or floor of a flat object, ahead of its center, so that it trails."""
    measurements = target.measurements
    _, width_m, height_m = measurements.extent_m
    tip_m = measurements.center_m + direction * width_m * _DRAG_LEAD_FRACTION
    distances_m = np.linalg.norm((target.points - tip_m)[:, :2], axis=1)
    heights_m = target.points[distances_m < robot.end_effector.finger_width_m / 2, 2]
    if height_m > _MAX_DRAG_ASPECT_RATIO * width_m or len(heights_m) < _MIN_DRAG_POINT_COUNT:
        return
    tip_m[2] = np.percentile(heights_m, 80)
    for yaw_deg in _DRAG_YAWS_DEG:
        closing_axis = make_axis_rotation(UP, math.radians(yaw_deg)) @ np.cross(UP, direction)
        yield compute_pose_at_point(tip_m + UP * robot.fingertip_offset_m, DOWN, closing_axis)


def _has_sloping_wall(target: Selection) -> bool:
    """Return whether the outline of a hollow `target` is narrower at mid-height than at its rim."""
    measurements = target.measurements
    height_fractions = (target.points[:, 2] - measurements.support_z_m) / measurements.extent_m[2]
    radii_m = np.linalg.norm((target.points - measurements.center_m)[:, :2], axis=1)
    low_radii_m, rim_radii_m = (
        radii_m[np.abs(height_fractions - fraction) < 0.15] for fraction in (0.4, 0.9)
    )
    if not (len(low_radii_m) and len(rim_radii_m)):
        return False
    return bool(
        np.median(rim_radii_m) - np.median(low_radii_m) > _MIN_WALL_SLOPE * measurements.extent_m[2] / 2
    )
