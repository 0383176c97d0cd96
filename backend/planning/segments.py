"""Build and check individual path segments. A failed check raises `RefusedError`."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from backend.common.errors import RefusedError
from backend.common.geometry import make_transform
from backend.common.serialization import Array
from backend.domain.proposal import ContactMode, ContactSpan, PathSegment

if TYPE_CHECKING:
    from backend.collision.checker import PathCheckResult
    from backend.collision.robot_model import WaypointKinematics
    from backend.planning.collision_context import CollisionContext

_VIOLATION_BACKOFF_M = 0.005  # an optional move ends this far before its first violation


class CheckedSegment(NamedTuple):
    """Path segment that passed the collision check, with the results of its checks."""

    segment: PathSegment
    check_results: tuple[PathCheckResult, ...]
    is_optional: bool = False  # a last segment that only clears the view, so it may end before a slow part

    @property
    def clearance_m(self) -> float:
        """Minimum distance to any obstacle but the target."""
        return max(min(check_result.clearance_m for check_result in self.check_results), 0.0)

    @property
    def nearest_obstacle(self) -> str | None:
        """Display name of the obstacle at `clearance_m`, or None if none is near."""
        return min(self.check_results, key=lambda check_result: check_result.clearance_m).nearest_obstacle

    @property
    def end_q(self) -> Array:
        """Joint configuration at the last waypoint."""
        return self.segment.joint_waypoints[-1]

    @property
    def length_m(self) -> float:
        """Straight-line distance between the first and last TCP positions."""
        return float(np.linalg.norm(self.segment.tcp_positions_m[-1] - self.segment.tcp_positions_m[0]))


def plan_first_feasible[Option, Result](
    plan_option: Callable[[Option], Result], options: Iterable[Option]
) -> Result:
    """Return the result of the first option that is not refused, or raise the first refusal."""
    errors = []
    for option in options:
        try:
            return plan_option(option)
        except RefusedError as error:
            errors.append(error)
    raise errors[0]


def require_valid_path(segment_name: str, check_result: PathCheckResult) -> Array:
    """Return the waypoints of `check_result`, or raise `RefusedError` if it has a violation."""
    if check_result.violation is not None:
        raise RefusedError(check_result.violation.build_refusal(segment_name))
    return check_result.path_kinematics.joints


def get_valid_prefix(check_result: PathCheckResult, backoff_m: float = 0.0) -> Array:
    """Return the valid waypoints, ending at least `backoff_m` before a violation. Keep at least one."""
    joints = check_result.path_kinematics.joints
    if check_result.violation is None:
        return joints
    tcp_positions_m = check_result.path_kinematics.tcp_m
    valid_count = max(1, min(int(np.ceil(check_result.violation.waypoint)), len(joints)))
    remaining_m = np.linalg.norm(tcp_positions_m[:valid_count] - tcp_positions_m[valid_count - 1], axis=1)
    return joints[: max(1, int((remaining_m >= backoff_m).sum()))]


def build_segment(
    context: CollisionContext, name: str, joints: Array, width_m: float, contact_mode: ContactMode = "free"
) -> PathSegment:
    """Build an unchecked segment along (N, J) `joints`, with the gripper's initial contents."""
    path_kinematics = context.collision_model.compute_kinematics(joints, width_m)
    return _build_segment_along(context, name, path_kinematics, width_m, contact_mode)


def check_free_path(context: CollisionContext, name: str, joints: Array, width_m: float) -> CheckedSegment:
    """Return `check_segment` of `build_segment`, but compute the kinematics only once."""
    check_result = context.initial_checker.check_joint_path(joints, width_m, "free")
    require_valid_path(name, check_result)
    segment = _build_segment_along(context, name, check_result.path_kinematics, width_m, "free")
    return CheckedSegment(segment, (check_result,))


def _build_segment_along(
    context: CollisionContext,
    name: str,
    path_kinematics: WaypointKinematics,
    width_m: float,
    contact_mode: ContactMode,
) -> PathSegment:
    return PathSegment(
        name,
        path_kinematics.joints,
        path_kinematics.tcp_m,
        np.zeros(len(path_kinematics.joints), bool),
        width_m,
        allows_target_contact=contact_mode != "free",
        has_attached_object=context.attached_geometry is not None,
        contact_spans=(ContactSpan(0, contact_mode),),
    )


def build_linear_segment(
    context: CollisionContext,
    name: str,
    q: Array,
    T_base_goal: Array,
    width_m: float,
    contact_mode: ContactMode,
    T_base_target_grip: Array | None = None,
    is_touching: bool = False,
) -> PathSegment:
    """Build a straight-line segment from `q` to `T_base_goal`. Raise `RefusedError` if there is none."""
    checker = context.get_checker(context.attached_geometry is not None, T_base_target_grip, is_touching)
    joints = require_valid_path(name, checker.check_linear_move(q, T_base_goal, width_m, contact_mode))
    segment = build_segment(context, name, joints, width_m, contact_mode)
    return replace(segment, is_linear=True, T_base_target_grip=T_base_target_grip)


def slice_segment(segment: PathSegment, waypoint_range: slice) -> PathSegment:
    """Return `segment` with only the waypoints in `waypoint_range`. Its stored indices are not adjusted."""
    speed_limits_m_s = segment.speed_limits_m_s
    return replace(
        segment,
        speed_limits_m_s=None if speed_limits_m_s is None else speed_limits_m_s[waypoint_range],
        joint_waypoints=segment.joint_waypoints[waypoint_range],
        tcp_positions_m=segment.tcp_positions_m[waypoint_range],
        unobserved_mask=segment.unobserved_mask[waypoint_range],
    )


def check_segment(context: CollisionContext, segment: PathSegment) -> CheckedSegment:
    """Check `segment` and its gripper action exactly as they will run, however they were found."""
    check_results = []
    for check_name, check_result in context.iter_segment_checks(segment):
        require_valid_path(check_name, check_result)
        check_results.append(check_result)
    return CheckedSegment(segment, tuple(check_results))


def measure_target_clearance(checked_segments: Iterable[CheckedSegment]) -> float | None:
    """Return the minimum distance in meters to the target until it is gripped, or None without a target."""
    clearances_m = []
    for segment, check_results, _ in checked_segments:
        is_gripping = segment.gripper_action == "grip"
        for check_result in check_results[:-1] if is_gripping else check_results:
            if (clearance_m := check_result.target_clearance_m) is not None:
                clearances_m.append(clearance_m)
        if is_gripping or 0.0 in clearances_m:
            break
    return min(clearances_m, default=None)


def plan_longest_offset(
    context: CollisionContext,
    name: str,
    q: Array,
    offset_m: Array,
    width_m: float,
    *,
    min_distance_m: float = 0.0,
    T_base_target_grip: Array | None = None,
) -> list[CheckedSegment]:
    """Plan the longest valid part of the translation `offset_m`: one segment, or none.

    The gripper carries the target if `T_base_target_grip` is given, and is otherwise empty. Raises
    `RefusedError` if a violation limits the translation to less than `min_distance_m`.
    """
    is_carrying = T_base_target_grip is not None
    contact_mode: ContactMode = "carrying" if is_carrying else "free"
    T_base_tcp = context.collision_model.compute_tcp_pose(q)
    T_base_goal = make_transform(T_base_tcp[:3, 3] + offset_m, T_base_tcp[:3, :3])
    checker = context.get_checker(is_carrying, T_base_target_grip)
    check_result = checker.check_linear_move(q, T_base_goal, width_m, contact_mode)
    joints = get_valid_prefix(check_result, _VIOLATION_BACKOFF_M)
    end_position_m = check_result.path_kinematics.tcp_m[len(joints) - 1]
    if np.linalg.norm(end_position_m - T_base_tcp[:3, 3]) < min_distance_m:
        require_valid_path(name, check_result)
    if len(joints) == 1:
        return []
    segment = replace(
        build_segment(context, name, joints, width_m, contact_mode),
        has_attached_object=is_carrying,
        T_base_target_grip=T_base_target_grip,
    )
    return [check_segment(context, segment)]
