"""Trajectory: follow a joint path that the author has planned, no faster than its times."""

from dataclasses import replace
from typing import TYPE_CHECKING, override

import numpy as np

from backend.common.errors import RefusedError, make_refused_error
from backend.common.geometry import normalize_vector
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.protocols import ForceGuard
from backend.domain.proposal import ContactMode, MotionRequest, PathSegment, PlannedPath, StartState
from backend.planning.primitive import CardValue, MotionPrimitive
from backend.planning.request_validation import check_joint_configuration
from backend.planning.segments import (
    CheckedSegment,
    build_segment,
    check_segment,
    get_valid_prefix,
    plan_first_feasible,
)
from backend.planning.start_state import describe_state_change
from backend.planning.step_durations import compute_step_lengths
from backend.planning.trajectory_sampling import compute_requested_speeds, is_straight_path
from backend.primitives.maneuvers import (
    CONTACT_SEARCH_DISTANCE_M,
    STANDOFFS_M,
    build_travel_guard,
    is_sliding_move,
)
from backend.primitives.rolling import validate_dish_tilt
from backend.robot.model import RobotModel

if TYPE_CHECKING:
    from backend.planning.context import PlanningContext

_MAX_OVERSHOOT_M = 0.02  # of a set-down past the margin of its support, as in a place
_MIN_DESCENT_COSINE = 0.7
_LIMIT_TOLERANCE_RAD = 1e-6  # the rounding of a published limit
_MIN_SEGMENT_M = 0.02  # a shorter remainder is not worth a stop


class TrajectoryPrimitive(MotionPrimitive):
    """Follow `joint_path`. Only its ends may come near an object, with the margins of a grasp or a place.

    With `is_straight`, it is a step inside an envelope, which may touch the target or the table, guarded.
    """

    name = "trajectory"
    has_editable_pose = False

    @override
    def compute_goal_pose(self, robot: RobotModel, request: MotionRequest, start_state: StartState) -> Array:
        if (joint_path := request.joint_path) is None:
            raise make_refused_error(RefusalCode.BAD_REQUEST, "A trajectory needs a joint path.")
        joints = joint_path.joints
        if change := describe_state_change(robot, replace(start_state, q=joints[0]), start_state):
            cause = f"The trajectory does not start at the arm: {change}."
            raise make_refused_error(RefusalCode.ARM_MOVED, cause, "Send it again.")
        inner_q = joints[0].clip(robot.joint_limits.lower, robot.joint_limits.upper)
        for extreme_q in (joints.min(axis=0), joints.max(axis=0)):
            # A joint that rests just beyond its limit may stay there, or move back.
            checked_q = np.where(np.abs(extreme_q - joints[0]) < _LIMIT_TOLERANCE_RAD, inner_q, extreme_q)
            if refusal := check_joint_configuration(robot, checked_q, _LIMIT_TOLERANCE_RAD):
                raise RefusedError(refusal)
        return robot.compute_tcp_pose(joints[-1])

    @override
    def plan_segments(self, context: PlanningContext) -> list[CheckedSegment]:
        validate_dish_tilt(context)
        planner = _SegmentPlanner(context)
        if context.request.is_straight:
            return [planner.plan_step()]
        return planner.plan_carry() if context.attached_object else planner.plan_empty_move()

    @override
    def move_goal(self, request: MotionRequest, T_base_tcp: Array) -> MotionRequest:
        cause = "A trajectory follows its author's joint path, so its pose cannot be edited."
        raise make_refused_error(RefusalCode.NO_POSE, cause, "Approve it or reject it.")

    @override
    def build_card_values(self, request: MotionRequest, path: PlannedPath | None) -> list[CardValue]:
        card_values = super().build_card_values(request, path)
        if path and any(segment.guard for segment in path.segments):
            card_values.append(("contact", f"{request.contact_force_n:g} N"))
        return card_values


class _SegmentPlanner:
    """Divides the joint path of a request into checked segments, and never changes its waypoints."""

    def __init__(self, context: PlanningContext) -> None:
        assert context.request.joint_path is not None
        self._context = context
        self._joints = joints = context.request.joint_path.joints
        self._last_index = len(joints) - 1
        self._positions_m = context.collision_model.compute_kinematics(joints, 0.0).tcp_m
        step_lengths_m = compute_step_lengths(context.robot, joints, self._positions_m)
        self._speed_limits_m_s = compute_requested_speeds(step_lengths_m, context.request.joint_path.times_s)
        self._distances_m = np.append(
            0, np.cumsum(np.linalg.norm(np.diff(self._positions_m, axis=0), axis=1))
        )

    def plan_step(self) -> CheckedSegment:
        """Plan one straight segment, which is guarded if it may touch the target or the table."""
        context = self._context
        if not is_straight_path(context.robot, self._joints):
            raise make_refused_error(RefusalCode.BAD_REQUEST, "The TCP's path is not a straight line.")
        contact_modes: list[ContactMode] = ["free" if context.target_solid is None else "touch_target"]
        if self._is_descent(0):
            contact_modes.append("lowering")

        def plan_with_mode(contact_mode: ContactMode) -> CheckedSegment:
            segment = self._build_segment("step", 0, self._last_index, contact_mode)
            segment = replace(segment, is_linear=True, keeps_support=is_sliding_move(context))
            if segment.allows_target_contact:
                segment = replace(
                    segment,
                    guard=build_travel_guard(context),
                    moves_target=True,
                    seeks_support=contact_mode == "lowering",
                )
            return check_segment(context, segment)

        return plan_first_feasible(plan_with_mode, contact_modes)

    def plan_empty_move(self) -> list[CheckedSegment]:
        """Plan a free move, whose end or start has the margins of a grasp's approach if it has a target."""
        context = self._context
        last_index = self._last_index
        if context.selection is None:
            return self._check_segments([self._build_segment("move", 0, last_index)])
        center_m = context.selection.measurements.center_m
        start_distance_m, end_distance_m = np.linalg.norm(self._positions_m[[0, -1]] - center_m, axis=1)
        if start_distance_m < end_distance_m:
            index = self._find_departure_end(last_index)
            departure = self._build_segment("retreat", 0, index, "near_target")
            options = [
                [self._build_segment("move", 0, last_index)],
                [departure, self._build_segment("move", index, last_index)],
            ]
            return plan_first_feasible(self._check_segments, options)
        index = self._find_index_before(last_index, STANDOFFS_M[0])
        index = index if self._distances_m[index] >= _MIN_SEGMENT_M else 0
        approach = self._build_segment("approach", index, last_index, "near_target")
        return self._check_segments(
            [self._build_segment("move", 0, index), replace(approach, has_pre_grasp_pause=True)]
        )

    def plan_carry(self) -> list[CheckedSegment]:
        """Plan whichever apply of a lift that weighs the object, a free move and a guarded set-down."""
        context = self._context
        assert context.attached_object is not None
        descent_index = self._find_set_down_index()
        end_index = self._last_index if descent_index is None else descent_index
        lift_index = self._find_departure_end(end_index) if context.attached_object.is_supported else 0
        segments = [
            replace(self._build_segment("lift", 0, lift_index), keeps_support=is_sliding_move(context)),
            self._build_segment("move", lift_index, end_index),
        ]
        if descent_index is not None:
            direction = normalize_vector(self._positions_m[-1] - self._positions_m[descent_index])
            segment = self._build_segment("set down", descent_index, self._last_index, "contact_search")
            guard = ForceGuard(context.request.contact_force_n, direction)
            segments.append(replace(segment, guard=guard, seeks_support=True))
        return self._check_segments(segments)

    def _find_set_down_index(self) -> int | None:
        """Return the waypoint from which the attached object descends onto a support, or None."""
        from backend.collision.drop_height import measure_drop_height  # deferred: it imports numba

        context = self._context
        checker = context.initial_checker
        if measure_drop_height(checker, context.T_base_goal) > CONTACT_SEARCH_DISTANCE_M:
            return None
        check_result = checker.check_joint_path(self._joints, context.start_width_m, "free")
        contact_index = len(get_valid_prefix(check_result)) - 1
        index = self._find_index_before(contact_index, CONTACT_SEARCH_DISTANCE_M)
        overshoot_m = self._distances_m[-1] - self._distances_m[contact_index]
        return index if overshoot_m <= _MAX_OVERSHOOT_M and self._is_descent(index) else None

    def _is_descent(self, first_index: int) -> bool:
        drop_m = self._positions_m[first_index, 2] - self._positions_m[-1, 2]
        return bool(drop_m > _MIN_DESCENT_COSINE * (self._distances_m[-1] - self._distances_m[first_index]))

    def _find_index_before(self, index: int, distance_m: float) -> int:
        """Return the last waypoint at least `distance_m` of TCP travel before `index`, or else the first."""
        return max(int(np.searchsorted(self._distances_m, self._distances_m[index] - distance_m)) - 1, 0)

    def _find_departure_end(self, end_index: int) -> int:
        """Return the waypoint one standoff from the start, or `end_index` if that is not much farther."""
        if self._distances_m[end_index] < STANDOFFS_M[0] + _MIN_SEGMENT_M:
            return end_index
        return int(np.searchsorted(self._distances_m, STANDOFFS_M[0]))

    def _build_segment(
        self, name: str, first_index: int, last_index: int, contact_mode: ContactMode = "free"
    ) -> PathSegment:
        indices = slice(first_index, last_index + 1)
        context = self._context
        segment = build_segment(context, name, self._joints[indices], context.start_width_m, contact_mode)
        return replace(segment, speed_limits_m_s=self._speed_limits_m_s[indices])

    def _check_segments(self, segments: list[PathSegment]) -> list[CheckedSegment]:
        """Check those of `segments` that move the arm, or the last if none does."""
        moving_segments = [segment for segment in segments if len(segment.joint_waypoints) > 1]
        return [check_segment(self._context, segment) for segment in moving_segments or segments[-1:]]
