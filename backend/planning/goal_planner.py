"""Plan the transit to a goal: a direct path, or else a detour to one of the goal's IK solutions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from backend.collision.checker import PathCheckResult, interpolate_joint_path, solve_linear_move
from backend.common.errors import RefusedError
from backend.common.geometry import compute_pose_error
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.proposal import PathSegment
from backend.planning.collision_context import CollisionContext
from backend.planning.goal_configurations import compute_clearance_cost, find_ik_solutions
from backend.planning.joint_space_planner import (
    QUICK_STAGES,
    THOROUGH_STAGES,
    VIA_POINT_STAGES,
    JointSpacePlanner,
    SearchStage,
)
from backend.planning.search.smoothing import compute_path_length
from backend.planning.search_refusals import attribute_refusal, build_tilt_refusal, find_search_failure
from backend.planning.segments import CheckedSegment, check_free_path
from backend.planning.upright import UprightConstraint, build_upright_constraint
from backend.robot.model import RobotModel

_MAX_NEAR_GOAL_COUNT = 3
_MAX_GOAL_COUNT = 8
_MAX_FAILED_REMAINDER_COUNT = 5
_JOINT_LINE_STEP_RAD = 0.008
_LONG_MOVE_RAD = 2.0
_MAX_OPTIONAL_DETOUR_FACTOR = 1.5  # a longer detour is taken only if the direct path is invalid
_MIN_DETOUR_DISTANCE_M = 0.06  # shorter moves take no detour to gain clearance

type RemainderPlanner = Callable[[Array], list[CheckedSegment]]
type TransitKey = tuple[str, bytes]  # segment name, and the goal pose or configuration


class _Goal(NamedTuple):
    """A valid goal configuration, and the rest of the motion from there."""

    key: TransitKey
    q: Array
    cost_rad: float
    remaining_segments: list[CheckedSegment]


class GoalPlanner:
    """Planner of collision-free paths from one start configuration to a pose or configuration.

    Its methods search briefly, near the start. They record each transit that fails but may be possible, so
    that `search_blocked_transits` can search for all of them at once.
    """

    def __init__(
        self,
        context: CollisionContext,
        start_q: Array,
        width_m: float,
        container_axis: Array | None,
        is_cancelled: Callable[[], bool],
        count_unobserved_waypoints: Callable[[PathSegment], int],
    ) -> None:
        """`container_axis` is the hand-frame axis to keep upright, if any."""
        self._context = context
        self._checker = context.initial_checker
        self._start_q = start_q
        self._width_m = width_m
        self._container_axis = container_axis
        self._is_cancelled = is_cancelled
        self._count_unobserved_waypoints = count_unobserved_waypoints
        self._blocked_transits: dict[TransitKey, Callable[[], list[_Goal]]] = {}
        self._solved_transits: dict[TransitKey, list[CheckedSegment]] = {}

    def plan_to_pose(
        self, segment_name: str, T_base_tcp: Array, plan_remainder: RemainderPlanner
    ) -> list[CheckedSegment]:
        """Plan to an IK solution of `T_base_tcp` from which `plan_remainder` also succeeds.

        Returns the transit segment followed by the segments of `plan_remainder`.
        """
        key = segment_name, T_base_tcp.tobytes()
        if key in self._solved_transits:
            return self._solved_transits[key]
        collision_model = self._context.collision_model
        start_q = self._start_q
        if max(compute_pose_error(collision_model.compute_tcp_pose(start_q), T_base_tcp)) < 1e-6:
            return plan_remainder(start_q) or [self._check_waypoints(segment_name, start_q[None])]
        gripper_result = self._checker.check_gripper_path(T_base_tcp[None], self._width_m, "free")
        # A start in a margin may back out along a straight line, and end in that margin still.
        if gripper_result.violation is not None and self._check_configuration(start_q).violation is None:
            raise attribute_refusal(gripper_result.violation.build_refusal(segment_name), "goal")

        line_waypoints, violation = solve_linear_move(collision_model, start_q, T_base_tcp)
        errors: list[RefusedError] = []
        line_goals: list[_Goal] = []
        if violation is None:
            try:
                line_goals.append(_Goal(key, line_waypoints[-1], 0.0, plan_remainder(line_waypoints[-1])))
                segment = self._plan_along_line(line_goals[0], line_waypoints, QUICK_STAGES)
                return [segment, *line_goals[0].remaining_segments]
            except RefusedError as error:
                if not line_goals and _is_gripper_violation(self._context.robot, error):
                    raise
                if find_search_failure(error) == "goal":
                    line_goals.clear()
                errors.append(error)

        self._validate_start(segment_name)
        near_goals = self._find_goals(key, T_base_tcp, plan_remainder, errors, is_near_only=True)
        if near_goals and (result := self._search_goals(near_goals, QUICK_STAGES)):
            return [result[1], *result[0].remaining_segments]
        # The search needs more than the bare margins, so it may have rejected a valid line.
        if goal := next(filter(self._is_line_valid, near_goals), None):
            return [
                self._check_waypoints(segment_name, self._interpolate_line(goal.q)),
                *goal.remaining_segments,
            ]
        self._blocked_transits[key] = lambda: (
            line_goals
            + near_goals
            + self._find_goals(key, T_base_tcp, plan_remainder, [], is_near_only=False)
        )
        if near_goals and not line_goals:
            raise self._build_connection_error(segment_name, near_goals[0].q)
        if errors:
            raise errors[0]
        assert violation is not None
        raise attribute_refusal(violation.build_refusal(segment_name), "goal")

    def plan_to_configuration(self, segment_name: str, goal_q: Array) -> CheckedSegment:
        """Plan a segment to `goal_q`.

        Prefers the direct path with transit clearance, then such a detour, then any valid path.
        """
        key = segment_name, goal_q.tobytes()
        if key in self._solved_transits:
            return self._solved_transits[key][0]
        self._validate_goal(segment_name, self._check_configuration(goal_q))
        goal = _Goal(key, goal_q, 0.0, [])
        # The search tries the direct path first, and on a long move does so faster than the exact checker.
        distance_rad = math.dist(goal_q, self._start_q)
        is_long_move = distance_rad > _LONG_MOVE_RAD
        if is_long_move and (result := self._search_goals([goal], QUICK_STAGES)):
            length_rad = compute_path_length(result[1].segment.joint_waypoints)
            if length_rad < _MAX_OPTIONAL_DETOUR_FACTOR * distance_rad or not self._is_line_valid(goal):
                return result[1]
        line_waypoints = self._interpolate_line(goal_q)
        try:
            return self._plan_along_line(goal, line_waypoints, () if is_long_move else QUICK_STAGES)
        except RefusedError:
            self._validate_start(segment_name)
            self._blocked_transits[key] = lambda: [goal]
            raise

    @staticmethod
    def search_blocked_transits(planners: Sequence[GoalPlanner]) -> int | None:
        """Search thoroughly for any blocked transit of `planners`, which share one start state.

        Returns the index of the planner that can now plan its transit, or None.
        """
        groups: dict[tuple[object, float], list[tuple[int, _Goal]]] = {}
        for index, planner in enumerate(planners):
            group = groups.setdefault((planner._checker, planner._width_m), [])
            group += [(index, goal) for goal in planner._blocked_goals]
        for group in filter(None, groups.values()):
            first_planner = planners[group[0][0]]
            if result := first_planner._search_goals([goal for _, goal in group], THOROUGH_STAGES):
                reached_goal, segment = result
                index = next(index for index, goal in group if goal is reached_goal)
                planners[index]._solved_transits[reached_goal.key] = [
                    segment,
                    *reached_goal.remaining_segments,
                ]
                return index
        return None

    def find_connection_error(self) -> RefusedError | None:
        """After a failed thorough search, describe it if it had a valid goal."""
        goal = next(iter(self._blocked_goals), None)
        return goal and self._build_connection_error(goal.key[0], goal.q)

    @functools.cached_property
    def _blocked_goals(self) -> list[_Goal]:
        return [goal for find_goals in self._blocked_transits.values() for goal in find_goals()]

    def _plan_along_line(
        self, goal: _Goal, line_waypoints: Array, stages: Sequence[SearchStage]
    ) -> CheckedSegment:
        """Plan along `line_waypoints` to `goal`. If they are blocked, search for a detour in `stages`."""
        segment_name = goal.key[0]
        direct_result = self._check_path(line_waypoints)
        if direct_result.violation is None and self._is_upright(goal, line_waypoints):
            if not self._has_transit_clearance(direct_result) and (
                result := self._search_goals([goal], VIA_POINT_STAGES)
            ):
                return result[1]
            return self._check_waypoints(segment_name, line_waypoints)
        self._validate_start(segment_name)
        self._validate_goal(segment_name, self._check_configuration(goal.q))
        if result := self._search_goals([goal], stages):
            return result[1]
        raise self._build_connection_error(segment_name, goal.q, direct_result)

    def _find_goals(
        self,
        key: TransitKey,
        T_base_tcp: Array,
        plan_remainder: RemainderPlanner,
        errors: list[RefusedError],
        *,
        is_near_only: bool,
    ) -> list[_Goal]:
        """Return the best valid IK solutions from which `plan_remainder` succeeds.

        Appends the first failure to `errors` if that is empty.
        """
        goals: list[_Goal] = []
        failed_remainder_count = 0
        max_goal_count = _MAX_NEAR_GOAL_COUNT if is_near_only else _MAX_GOAL_COUNT
        collision_model = self._context.collision_model
        for q, cost_rad in find_ik_solutions(
            collision_model, self._start_q, T_base_tcp, is_near_only=is_near_only
        ):
            check_result = self._checker.check_joint_path(q[None], self._width_m, "free", allow_escape=False)
            if check_result.violation is not None and errors:
                continue
            try:
                self._validate_goal(key[0], check_result)
                cost_rad += compute_clearance_cost(check_result.clearance_m)
                goals.append(_Goal(key, q, cost_rad, plan_remainder(q)))
            except RefusedError as error:
                errors.append(error)
                failed_remainder_count += check_result.violation is None
            if len(goals) == max_goal_count or failed_remainder_count == _MAX_FAILED_REMAINDER_COUNT:
                break
        return goals

    def _search_goals(
        self, goals: list[_Goal], stages: Sequence[SearchStage]
    ) -> tuple[_Goal, CheckedSegment] | None:
        """Return one of `goals` and the checked segment that reaches it, or None."""
        goals = sorted(goals, key=lambda goal: goal.cost_rad + math.dist(goal.q, self._start_q))
        upright = self._build_upright_constraint(goals)
        joint_planner = JointSpacePlanner(
            self._checker,
            self._width_m,
            self._start_q,
            np.array([goal.q for goal in goals]),
            [goal.cost_rad for goal in goals],
            upright,
        )
        result = self._find_valid_path(joint_planner, goals, stages)
        if result is None or stages is VIA_POINT_STAGES:
            return result
        # A short path passes closely behind obstacles, where the arm is slow unless a camera saw that space.
        if (
            (unobserved_count := self._count_unobserved_waypoints(result[1].segment))
            and (lifted_result := self._find_valid_path(joint_planner, goals, VIA_POINT_STAGES))
            and self._count_unobserved_waypoints(lifted_result[1].segment) < unobserved_count
        ):
            return lifted_result
        return result

    def _find_valid_path(
        self, joint_planner: JointSpacePlanner, goals: list[_Goal], stages: Sequence[SearchStage]
    ) -> tuple[_Goal, CheckedSegment] | None:
        """Return the first path of the search that passes the exact check, with its goal."""
        for goal_index, joints in joint_planner.iter_paths(stages, self._is_cancelled):
            goal = goals[goal_index]
            if self._is_upright(goal, joints) and (
                segment := self._find_checked_segment(goal.key[0], joints)
            ):
                return goal, segment
        return None

    def _build_connection_error(
        self, segment_name: str, goal_q: Array, direct_result: PathCheckResult | None = None
    ) -> RefusedError:
        """Describe a failed search by what blocks the direct path, by default the joint-space line."""
        direct_result = direct_result or self._check_path(self._interpolate_line(goal_q))
        if direct_result.violation is None:
            return attribute_refusal(build_tilt_refusal(segment_name), "connection")
        return attribute_refusal(direct_result.violation.build_refusal(segment_name), "connection")

    def _validate_start(self, segment_name: str) -> None:
        """Raise if the start is so deep in a collision that no path may leave it."""
        if violation := self._check_path(self._start_q[None]).violation:
            raise attribute_refusal(violation.build_refusal(segment_name), "start")

    def _validate_goal(self, segment_name: str, check_result: PathCheckResult) -> None:
        if check_result.violation is not None:
            raise attribute_refusal(check_result.violation.build_refusal(segment_name), "goal")

    def _build_upright_constraint(self, goals: list[_Goal]) -> UprightConstraint | None:
        if self._container_axis is None:
            return None
        endpoints = np.array([self._start_q, *(goal.q for goal in goals)])
        return build_upright_constraint(self._context.collision_model, self._container_axis, endpoints)

    def _is_upright(self, goal: _Goal, joints: Array) -> bool:
        upright = self._build_upright_constraint([goal])
        return upright is None or upright.is_satisfied(self._context.collision_model, joints)

    def _is_line_valid(self, goal: _Goal) -> bool:
        line_waypoints = self._interpolate_line(goal.q)
        return self._check_path(line_waypoints).violation is None and self._is_upright(goal, line_waypoints)

    def _interpolate_line(self, goal_q: Array) -> Array:
        return interpolate_joint_path(np.array([self._start_q, goal_q]), _JOINT_LINE_STEP_RAD)

    def _check_waypoints(self, segment_name: str, joints: Array) -> CheckedSegment:
        return check_free_path(self._context, segment_name, joints, self._width_m)

    def _find_checked_segment(self, segment_name: str, joints: Array) -> CheckedSegment | None:
        try:
            return self._check_waypoints(segment_name, joints)
        except RefusedError:
            return None

    def _check_path(self, joints: Array) -> PathCheckResult:
        return self._checker.check_joint_path(joints, self._width_m, "free", skip_clearance=True)

    def _check_configuration(self, q: Array) -> PathCheckResult:
        return self._checker.check_joint_path(
            q[None], self._width_m, "free", skip_clearance=True, allow_escape=False
        )

    def _has_transit_clearance(self, direct_result: PathCheckResult) -> bool:
        """Check each half from its own endpoint, since either endpoint may violate the transit margin."""
        joints = direct_result.path_kinematics.joints
        tcp_m = direct_result.path_kinematics.tcp_m
        if np.linalg.norm(tcp_m - tcp_m[0], axis=1).max() < _MIN_DETOUR_DISTANCE_M:
            return True
        path_halves = joints[: len(joints) // 2 + 1], joints[len(joints) // 2 :][::-1]
        return not any(
            self._checker.check_joint_path(half_path, self._width_m, "transit", skip_clearance=True).violation
            for half_path in path_halves
        )


def _is_gripper_violation(robot: RobotModel, error: RefusedError) -> bool:
    """Return whether the gripper or the flange caused the refusal, which no arm configuration avoids."""
    refusal = error.refusal
    return refusal.code in (
        RefusalCode.COLLISION,
        RefusalCode.OTHER_ARM,
        RefusalCode.TABLE,
        RefusalCode.KEEP_OUT,
        RefusalCode.WORKSPACE,
    ) and (robot.is_last_arm_link(refusal.part_name) or not robot.is_arm_part(refusal.part_name))
