"""Samples the receiver's grasps of a held object, and the poses at which the giver can present it."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backend.common.geometry import (
    invert_transform,
    make_axis_rotation,
    make_transform,
    normalize_vector,
    transform_points,
)
from backend.common.serialization import Array
from backend.domain.proposal import DEFAULT_GRIP_FORCE_N, AttachedObject
from backend.domain.selection import Selection, Weighing
from backend.perception.point_cloud import compute_box_mask
from backend.robot.model import RobotModel
from backend.sampling.grasp_assessment import assess_grasp
from backend.sampling.grip_force import compute_center_of_mass
from backend.sampling.gripper_boxes import compute_gripper_boxes
from backend.sampling.local_grasps import (
    GripperShape,
    LocalGrasp,
    build_tilted_rotations,
    compute_similar_mask,
    find_local_grasps,
)

_TILTS_DEG = (0, 25, 40, 55, 70, 90)
_UNDERHAND_TILTS_DEG = (90, 135, 180)
_MAX_GRASP_COUNT = 8
_MIN_SEPARATION_M = 0.015
_MIN_CLEARANCE_M = 0.024  # between the grippers
_IDEAL_CLEARANCE_M = 0.036
_CLEARANCE_COST = 0.3
_FORCE_COST = 0.3  # for each multiple of the default grip force beyond the first
_TILT_COST_PER_RAD = 0.45  # a steep grasp is easier to place afterwards
_LEVER_COST_PER_M = 5.0
_POINT_COST_PER_M = 12.0
_MAX_POINT_DISTANCE_M = 0.05
_MIN_FREE_DISTANCE_M = 0.11  # the radius of one search, and the least spacing of two parallel grippers
_END_INSET_M = 0.06

_WRIST_DISTANCE_M = 0.2  # behind the TCP
_HEIGHTS_M = (0.22, 0.32, 0.14)  # above the table
_YAWS_DEG = (0, 30, -30, 60, -60, 90, -90)  # of the line between the wrists, from that between the bases
_SHIFTS_M = (0.0, 0.06, -0.06)  # along the line between the bases
_MIN_PITCH_RAD = math.radians(10)
_UP_AXIS = np.array([0.0, 0.0, 1.0])


@functools.lru_cache(maxsize=2)
def get_weighed_selection(attached_object: AttachedObject) -> Selection:
    """Return the selection of `attached_object` with the mass that its lift measured."""
    selection = attached_object.selection
    assert selection is not None
    if attached_object.mass_kg is None or selection.weighing:
        return selection
    return replace(selection, weighing=Weighing(attached_object.mass_kg, None))


def iter_receiver_grasp_sets(
    receiver: RobotModel, giver: RobotModel, attached_object: AttachedObject, point_m: Array | None
) -> Iterator[list[tuple[LocalGrasp, float]]]:
    """Yield lists of grasps beside the giver's gripper, best first, each with the force that it needs.

    The grasps and `point_m`, near which they must be, are relative to the object where it was measured.
    With those of the first list, the receiver can set the object down as it stood.
    """
    selection = get_weighed_selection(attached_object)
    center_m = compute_center_of_mass(selection)
    yaw = selection.measurements.yaw
    bearings_deg = range(0, 360, 45 if selection.measurements.roundness > 0.7 else 90)
    giver_shape = GripperShape(giver, attached_object.T_base_tcp, attached_object.width_m)
    giver_m = attached_object.T_base_tcp[:3, 3]
    origins_m = _list_search_origins(selection, center_m, giver_m) if point_m is None else [point_m]

    def search_grasps(rotations: list[Array], has_support: bool) -> list[tuple[LocalGrasp, float]]:
        scored_grasps = [
            grasp._replace(cost=cost)
            for origin_m in origins_m
            for grasp in find_local_grasps(
                receiver, selection, origin_m, rotations, selection.points[:0], has_support
            )
            if math.isfinite(cost := _compute_grasp_cost(grasp, center_m, point_m))
        ]
        return _select_grasps(receiver, selection, giver_shape, scored_grasps)

    rotations = build_tilted_rotations(yaw, _TILTS_DEG, bearings_deg)
    yield search_grasps(rotations, True)
    rotations += build_tilted_rotations(yaw, _UNDERHAND_TILTS_DEG[1:], bearings_deg)
    quarter_turn = make_axis_rotation(_UP_AXIS, math.pi / 2)
    rotations += [
        R @ quarter_turn for R in build_tilted_rotations(yaw, _UNDERHAND_TILTS_DEG[:1], bearings_deg)
    ]
    yield search_grasps(rotations, False)


def _list_search_origins(selection: Selection, center_m: Array, giver_m: Array) -> list[Array]:
    """Return the center of mass, and a point near the free end if the giver leaves no room around that."""
    end_m = selection.points[np.linalg.norm(selection.points - giver_m, axis=1).argmax()]
    if (
        math.dist(center_m, giver_m) > _MIN_FREE_DISTANCE_M
        or math.dist(center_m, end_m) < _MIN_FREE_DISTANCE_M
    ):
        return [center_m]
    return [center_m, end_m + normalize_vector(center_m - end_m) * _END_INSET_M]


def _compute_grasp_cost(grasp: LocalGrasp, center_m: Array, point_m: Array | None) -> float:
    position_m = grasp.T_base_tcp[:3, 3]
    tilt_rad = math.acos(np.clip(-grasp.T_base_tcp[2, 2], -1, 1))
    cost = grasp.cost + _TILT_COST_PER_RAD * tilt_rad + _LEVER_COST_PER_M * math.dist(position_m, center_m)
    if point_m is None:
        return cost
    distance_m = math.dist(position_m, point_m)
    return cost + _POINT_COST_PER_M * distance_m if distance_m < _MAX_POINT_DISTANCE_M else math.inf


def _select_grasps(
    receiver: RobotModel, selection: Selection, giver_shape: GripperShape, grasps: list[LocalGrasp]
) -> list[tuple[LocalGrasp, float]]:
    """Return the best distinct `grasps`, in either flip, that clear the giver and hold the object alone."""
    selected: list[tuple[LocalGrasp, float]] = []
    for sampled_grasp in sorted(grasps, key=lambda grasp: grasp.cost):
        for grasp in (sampled_grasp, sampled_grasp.flip()):
            selected_poses = np.array([other.T_base_tcp for other, _ in selected]).reshape(-1, 4, 4)
            if compute_similar_mask(grasp, selected_poses, _MIN_SEPARATION_M).any():
                continue
            if not _has_hand_clearance(receiver, selection, grasp):
                continue
            clearance_m = giver_shape.measure_clearance(receiver, grasp, _IDEAL_CLEARANCE_M)
            if clearance_m < _MIN_CLEARANCE_M:
                continue
            assessment = assess_grasp(receiver, selection, grasp.T_base_tcp, grasp.width_m)
            force_n = assessment.holding_force_n
            if assessment.defect or not assessment.overlap_m or force_n > receiver.cell.limits.grip_force_n:
                break
            cost = grasp.cost + _FORCE_COST * max(force_n / DEFAULT_GRIP_FORCE_N - 1, 0)
            cost += (
                _CLEARANCE_COST * (_IDEAL_CLEARANCE_M - clearance_m) / (_IDEAL_CLEARANCE_M - _MIN_CLEARANCE_M)
            )
            selected.append((grasp._replace(cost=cost), force_n))
        if len(selected) >= 2 * _MAX_GRASP_COUNT:
            break
    return sorted(selected, key=lambda entry: entry[0].cost)[:_MAX_GRASP_COUNT]


def _has_hand_clearance(receiver: RobotModel, selection: Selection, grasp: LocalGrasp) -> bool:
    """Return whether the hand and the wrist camera clear the whole object. The search covers only a part."""
    points = transform_points(invert_transform(grasp.T_base_tcp), selection.with_payload.points)
    return not any(compute_box_mask(points, *box).any() for box in compute_gripper_boxes(receiver))


def can_tilt_object(attached_object: AttachedObject, grasp_target: Selection | None) -> bool:
    """Return False for a container, a dish, or a `grasp_target` on which something may stand loosely."""
    selection = attached_object.selection
    is_container = attached_object.resting_grasp or (selection and selection.measurements.cavity_depth_m)
    return not is_container and (grasp_target is None or grasp_target.payload_points is None)


def iter_presentations(
    receiver: RobotModel,
    giver: RobotModel,
    attached_object: AttachedObject,
    T_base_grasp: Array,
    position_m: Array | None,
    may_tilt: bool,
) -> Iterator[Array]:
    """Yield (4, 4) motions of the object from where it was measured to where the arms meet, best first.

    `T_base_grasp` is the receiver's grasp. `position_m` is where the point between the two TCPs should be.
    Each wrist points toward its own base. With `may_tilt`, the object may be tilted for more reach.
    """
    poses = np.array([attached_object.T_base_tcp, T_base_grasp])
    wrists_m = poses[:, :3, 3] - _WRIST_DISTANCE_M * poses[:, :3, 2]
    span_m = wrists_m[0] - wrists_m[1]
    base_axis = normalize_vector((giver.T_world_base - receiver.T_world_base)[:3, 3] * (1, 1, 0))
    pitches_rad = [0.0]
    balancing_pitch_rad = math.atan2(span_m[2], math.hypot(*span_m[:2]))
    if may_tilt and abs(balancing_pitch_rad) > _MIN_PITCH_RAD:
        pitches_rad.append(balancing_pitch_rad)
    heading_rad = math.atan2(span_m[1], span_m[0])
    R_aligned = make_axis_rotation(_UP_AXIS, -heading_rad)
    tcp_center_m = poses[:, :3, 3].mean(axis=0)
    for height_m, shift_m in _list_offsets(position_m is not None):
        for yaw_deg in _YAWS_DEG:
            for pitch_rad in pitches_rad:
                yaw = math.atan2(base_axis[1], base_axis[0]) + math.radians(yaw_deg)
                R = make_axis_rotation(_UP_AXIS, yaw) @ make_axis_rotation((0, 1, 0), pitch_rad) @ R_aligned
                goal_m = position_m
                if goal_m is None:  # the wrists are equally far from their bases
                    wrist_offset_m = R @ (wrists_m.mean(axis=0) - tcp_center_m)
                    goal_m = _compute_meeting_point(receiver, giver) + _UP_AXIS * height_m
                    goal_m += base_axis * (shift_m - wrist_offset_m @ base_axis)
                yield make_transform(goal_m, R) @ make_transform(-tcp_center_m)


def _list_offsets(is_fixed: bool) -> list[tuple[float, float]]:
    return (
        [(0.0, 0.0)]
        if is_fixed
        else [(height_m, shift_m) for shift_m in _SHIFTS_M for height_m in _HEIGHTS_M]
    )


def _compute_meeting_point(first: RobotModel, second: RobotModel) -> Array:
    """Return the point on the table at the center of the overlap, or the gap, of the two workspaces."""
    lower_m = np.maximum(first.cell.tcp_bounds.min_m, second.cell.tcp_bounds.min_m)
    upper_m = np.minimum(first.cell.tcp_bounds.max_m, second.cell.tcp_bounds.max_m)
    return np.append((lower_m + upper_m)[:2] / 2, first.cell.table_z_m)
