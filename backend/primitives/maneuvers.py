"""Parts of a motion that several primitives share. A failed check raises `RefusedError`."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from backend.common.geometry import normalize_vector
from backend.common.serialization import Array
from backend.devices.protocols import ForceGuard
from backend.domain.proposal import ContactMode, ContactSpan, PathSegment
from backend.planning.primitive import GripperSweep
from backend.planning.segments import (
    CheckedSegment,
    build_linear_segment,
    build_segment,
    check_segment,
    get_valid_prefix,
    plan_first_feasible,
    plan_longest_offset,
    require_valid_path,
)

if TYPE_CHECKING:
    from backend.planning.context import PlanningContext

STANDOFFS_M = (0.1, 0.06, 0.03)  # tried in order; at 100 mm a wrist camera still sees the target
CONTACT_SEARCH_DISTANCE_M = 0.012  # distance before its goal from which a guarded move expects contact
MIN_TRAVEL_M = 1e-5

_OVERSHOOT_M = 0.015  # contact search distance past the goal pose
_MIN_OVERSHOOT_M = 0.004  # height measurement error; a shorter search may miss contact
_HORIZONTAL_RETREAT_M = 0.15
_MAX_SLIDING_RISE_M = 0.005  # an object that rises less than this may stay on its support
_MAX_SIDE_APPROACH_Z = 0.8  # an approach axis with a smaller vertical component is a side approach


def plan_width_change(context: PlanningContext) -> list[CheckedSegment]:
    """Plan the finger motion to the travel width: one stationary segment, or none."""
    if context.travel_width_m == context.start_width_m:
        return []
    segment = build_segment(context, "open", context.start_q[None], context.start_width_m)
    segment = replace(segment, gripper_action="set_width", final_width_m=context.travel_width_m)
    return [check_segment(context, segment)]


def plan_via_standoff(
    context: PlanningContext, plan_remainder: Callable[[Array], list[CheckedSegment]]
) -> list[CheckedSegment]:
    """Plan a transit to the farthest standoff from whose configuration `plan_remainder` succeeds."""
    return plan_first_feasible(
        lambda T_base_tcp: context.goal_planner.plan_to_pose("transit", T_base_tcp, plan_remainder),
        (context.compute_offset_pose(-standoff_m) for standoff_m in STANDOFFS_M),
    )


def plan_approach(context: PlanningContext, q: Array, grip_width_m: float | None) -> CheckedSegment:
    """Plan the line from the standoff `q` to the goal pose, and a grip unless `grip_width_m` is None."""
    segment = build_linear_segment(
        context, "approach", q, context.T_base_goal, context.travel_width_m, "near_target"
    )
    if grip_width_m is not None:
        segment = replace(segment, gripper_action="grip", final_width_m=grip_width_m, requires_object=True)
    return check_segment(context, replace(segment, has_pre_grasp_pause=True))


def build_approach_sweeps(context: PlanningContext, grip_width_m: float | None) -> list[GripperSweep]:
    """Return the gripper sweeps of `plan_approach` from the nearest standoff."""
    sweeps = [GripperSweep("approach", context.compute_offset_poses(-STANDOFFS_M[-1], 0), "near_target")]
    if grip_width_m is not None:
        sweeps.append(GripperSweep("grip", context.compute_offset_poses(0, 0), "gripping", grip_width_m))
    return sweeps


def plan_horizontal_retreat(
    context: PlanningContext, q: Array, width_m: float, T_base_target_grip: Array | None = None
) -> list[CheckedSegment]:
    """Plan a horizontal retreat for a side approach that cannot lift. Empty for other approaches."""
    approach_axis = context.T_base_goal[:3, 2]
    if abs(approach_axis[2]) >= _MAX_SIDE_APPROACH_Z:
        return []
    offset_m = -normalize_vector(approach_axis * (1, 1, 0)) * _HORIZONTAL_RETREAT_M
    return plan_longest_offset(
        context, "withdraw", q, offset_m, width_m, T_base_target_grip=T_base_target_grip
    )


def build_travel_guard(context: PlanningContext) -> ForceGuard:
    """Build a guard along the TCP's displacement, or along the approach axis for a pure rotation."""
    offset_m = context.T_base_goal[:3, 3] - context.T_base_start[:3, 3]
    is_translation = np.linalg.norm(offset_m) >= MIN_TRAVEL_M
    direction = normalize_vector(offset_m) if is_translation else context.T_base_goal[:3, 2]
    return ForceGuard(context.request.contact_force_n, direction)


def is_sliding_move(context: PlanningContext) -> bool:
    """Return whether a straight move to the goal pose may leave a gripped object on its support."""
    return bool(context.T_base_goal[2, 3] - context.T_base_start[2, 3] < _MAX_SLIDING_RISE_M)


def build_contact_search(
    context: PlanningContext,
    name: str,
    q: Array,
    approach_mode: ContactMode,
    overshoot_m: float | None = None,
) -> PathSegment:
    """Build a guarded segment to the goal pose and through as much of `overshoot_m` as is collision-free.

    `overshoot_m` defaults to the request's `distance_m`.
    """
    checker = context.initial_checker
    width_m = context.travel_width_m
    T_base_search_start = context.compute_offset_pose(-CONTACT_SEARCH_DISTANCE_M - 1e-4)
    approach_joints = require_valid_path(
        name, checker.check_linear_move(q, T_base_search_start, width_m, approach_mode)
    )
    if overshoot_m is None:
        overshoot_m = _OVERSHOOT_M if context.request.distance_m is None else context.request.distance_m
    min_overshoot_m = min(overshoot_m, _MIN_OVERSHOOT_M)
    search_joints = approach_joints[-1:]
    for distance_m in sorted({0.0, min_overshoot_m, overshoot_m}):
        is_required = distance_m <= min_overshoot_m
        extension_result = checker.check_linear_move(
            search_joints[-1], context.compute_offset_pose(distance_m), width_m, "contact_search"
        )
        if is_required:
            require_valid_path(name, extension_result)
        extended_joints = np.concatenate([search_joints, extension_result.path_kinematics.joints[1:]])
        combined_result = checker.check_joint_path(extended_joints, width_m, "contact_search")
        if is_required:
            require_valid_path(name, combined_result)
        search_joints = max(search_joints, get_valid_prefix(combined_result), key=len)
    joints = np.concatenate([approach_joints, search_joints[1:]])
    segment = build_segment(context, name, joints, width_m, approach_mode)
    goal_distances_m = np.linalg.norm(segment.tcp_positions_m - context.T_base_goal[:3, 3], axis=1)
    return replace(
        segment,
        guard=ForceGuard(context.request.contact_force_n, context.approach_direction),
        contact_spans=(
            ContactSpan(0, approach_mode),
            ContactSpan(len(approach_joints) - 1, "contact_search"),
        ),
        goal_index=int(goal_distances_m.argmin()),
    )


def build_retreat(
    context: PlanningContext, approach_segment: PathSegment, width_m: float, extension_joints: list[Array]
) -> PathSegment:
    """Build the reverse of `approach_segment`, continued by `extension_joints`."""
    approach_joints = approach_segment.joint_waypoints
    joints = np.concatenate([approach_joints[::-1], *extension_joints])
    spans = approach_segment.contact_spans
    end_indices = [*(span.first_index for span in spans[1:]), len(approach_joints) - 1]
    reversed_spans = tuple(
        ContactSpan(len(approach_joints) - 1 - end_index, span.mode)
        for span, end_index in zip(spans[::-1], end_indices[::-1], strict=True)
    )
    return replace(
        build_segment(context, "retreat", joints, width_m, spans[0].mode),
        retraces_previous=approach_segment.guard is not None,
        contact_spans=reversed_spans,
    )


def build_contact_search_sweeps(
    context: PlanningContext, name: str, approach_mode: ContactMode
) -> list[GripperSweep]:
    """Return the gripper sweeps of a contact search from the nearest standoff."""
    approach_poses = context.compute_offset_poses(-STANDOFFS_M[-1], -CONTACT_SEARCH_DISTANCE_M)
    search_poses = context.compute_offset_poses(-CONTACT_SEARCH_DISTANCE_M, 0)
    return [
        GripperSweep(name, approach_poses, approach_mode),
        GripperSweep(name, search_poses, "contact_search"),
    ]
