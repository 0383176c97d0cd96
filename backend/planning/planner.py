"""Plan and check motion requests. Thread-safe and deterministic."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from backend.collision import refusals
from backend.collision.checker import PathCheckResult, get_collision_checker, solve_linear_move
from backend.collision.closing_check import check_full_closure
from backend.collision.obstacle_map import ObstacleMap
from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.collision.obstacles import build_obstacle_set
from backend.collision.resting_arms import RestingArm
from backend.collision.robot_model import get_collision_model
from backend.common.errors import Refusal, RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.proposal import (
    MAX_CLEARANCE_M,
    AttachedObject,
    MotionRequest,
    PathSegment,
    PlannedPath,
    PrimitiveName,
    Proposal,
    StartState,
)
from backend.domain.selection import DrawnShape, Selection
from backend.planning.collision_context import CollisionContext
from backend.planning.context import PlanningContext, TransitHooks, fit_target_to_request
from backend.planning.goal_configurations import find_ik_solutions
from backend.planning.goal_planner import GoalPlanner
from backend.planning.joint_space_planner import SearchCancelledError, prepare_checker
from backend.planning.nearby_poses import iter_nearby_poses
from backend.planning.primitive import MotionPrimitive
from backend.planning.request_validation import validate_request, validate_request_limits
from backend.planning.search_options import DEFAULT_SEARCH_OPTIONS, SearchOptions
from backend.planning.search_refusals import CANCELLED_REFUSAL, attribute_to_start, find_search_failure
from backend.planning.segments import (
    CheckedSegment,
    measure_target_clearance,
    plan_first_feasible,
    require_valid_path,
)
from backend.planning.speed_limits import add_speed_limits, trim_slow_end
from backend.planning.stage_planner import StagePlanner, recheck_stages
from backend.planning.start_state import validate_independent_arm, validate_start_state
from backend.planning.unobserved_space import compute_unobserved_masks
from backend.robot.model import RobotModel

_MAX_PLAN_ATTEMPTS = 12  # full plans in one search for a valid pose
_WORKSPACE_TOLERANCE_M = 1e-4


class MotionPlanner:
    """Entry point for planning and collision checking. Never commands a device."""

    def __init__(self, robot: RobotModel, primitives: Mapping[PrimitiveName, MotionPrimitive]) -> None:
        self.robot = robot
        self._primitives = primitives

    def plan_motion(
        self,
        request: MotionRequest,
        start_state: StartState,
        snapshot: ObstacleMapSnapshot,
        target: Selection | None,
        options: SearchOptions = DEFAULT_SEARCH_OPTIONS,
    ) -> PlannedPath | Refusal:
        """Return a checked path that reaches the exact pose of `request`, or a refusal."""
        return self.plan_any_motion([request], start_state, snapshot, target, options)[1]

    def plan_any_motion(
        self,
        requests: Sequence[MotionRequest],
        start_state: StartState,
        snapshot: ObstacleMapSnapshot,
        target: Selection | None,
        options: SearchOptions = DEFAULT_SEARCH_OPTIONS,
    ) -> tuple[int, PlannedPath | Refusal]:
        """Return the index and path of one of `requests`, or 0 and the refusal of the first.

        The first request with an easy path wins. If there is none, all share one thorough search.
        """
        if requests[0].partner:
            return self._plan_coordinated_motion(requests, start_state, snapshot, target, options)
        try:
            index, context, checked_segments = self.find_segments(
                requests, start_state, snapshot, target, options
            )
            return index, _build_path(context, checked_segments)
        except RefusedError as error:
            return 0, error.refusal

    def _plan_coordinated_motion(
        self,
        requests: Sequence[MotionRequest],
        start_state: StartState,
        snapshot: ObstacleMapSnapshot,
        target: Selection | None,
        options: SearchOptions,
    ) -> tuple[int, PlannedPath | Refusal]:
        def plan_single_arm(
            robot: RobotModel,
            request: MotionRequest,
            state: StartState,
            obstacles: ObstacleMapSnapshot,
            selection: Selection | None,
        ) -> PlannedPath | Refusal:
            return MotionPlanner(robot, self._primitives).plan_motion(
                request, state, obstacles, selection, options
            )

        def plan_request(index: int) -> tuple[int, PlannedPath]:
            request = validate_request(self.robot, replace(requests[index], manipulator=self.robot.name))
            planner = StagePlanner(self.robot, start_state, snapshot, target, plan_single_arm)
            planner.validate_partner(request)
            self._primitives[request.primitive_name].plan_stages(request, planner)
            return index, planner.build_path()

        try:
            return plan_first_feasible(plan_request, range(len(requests)))
        except RefusedError as error:
            return 0, error.refusal

    def find_segments(
        self,
        requests: Sequence[MotionRequest],
        start_state: StartState,
        snapshot: ObstacleMapSnapshot,
        target: Selection | None,
        options: SearchOptions = DEFAULT_SEARCH_OPTIONS,
    ) -> tuple[int, PlanningContext, list[CheckedSegment]]:
        """Plan as `plan_any_motion` does, but add no speed limits. Raises `RefusedError` on failure."""
        contexts: dict[int, PlanningContext] = {}
        errors = []
        try:
            for index, request in enumerate(requests):
                try:
                    context = self._build_validated_context(request, start_state, snapshot, target, options)
                    contexts[index] = context
                    return index, context, self._plan_segments(context)
                except RefusedError as error:
                    errors.append(error)
            goal_planners = [context.goal_planner for context in contexts.values()]
            if (
                options.is_thorough
                and (position := GoalPlanner.search_blocked_transits(goal_planners)) is not None
            ):
                index, context = list(contexts.items())[position]
                return index, context, self._plan_segments(context)
        except SearchCancelledError:
            raise RefusedError(CANCELLED_REFUSAL) from None
        if 0 not in contexts:
            raise errors[0]
        first_error = errors[0]
        if options.is_thorough and find_search_failure(first_error) == "goal":  # a far IK branch may be valid
            first_error = contexts[0].goal_planner.find_connection_error() or first_error
        raise attribute_to_start(contexts[0].initial_checker, start_state, first_error)

    def prepare_scene(self, snapshot: ObstacleMapSnapshot) -> None:
        """Index `snapshot` for an empty gripper now, rather than in the first plan that needs it."""
        prepare_checker(CollisionContext(self.robot, snapshot, None, None).initial_checker)

    def plan_jog(
        self,
        start_state: StartState,
        T_base_tcp: Array,
        snapshot: ObstacleMapSnapshot | None,
        shapes: tuple[DrawnShape, ...] = (),
        goal_q: Array | None = None,
        resting_arms: tuple[RestingArm, ...] = (),
    ) -> PlannedPath | Refusal:
        """Plan a straight-line jog, or a joint jog to `goal_q`.

        If `snapshot` is None, check all but depth, including `shapes` and `resting_arms`.
        """
        if snapshot is None:
            snapshot = replace(ObstacleMap(self.robot).snapshot, shapes=shapes, resting_arms=resting_arms)
        if goal_q is None:
            return self.plan_motion(
                MotionRequest("move", T_base_tcp, is_straight=True), start_state, snapshot, None
            )
        request = MotionRequest("joints", T_base_tcp, q=goal_q)
        return self.plan_motion(request, start_state, snapshot, None, SearchOptions(is_thorough=False))

    def check_linear_move(
        self, q: Array, width_m: float, T_base_tcp: Array, snapshot: ObstacleMapSnapshot
    ) -> PathCheckResult:
        """Check one straight-line move with an empty gripper. The caller must validate the arguments."""
        obstacles = build_obstacle_set(self.robot, snapshot, None, None)
        checker = get_collision_checker(get_collision_model(self.robot), obstacles, None)
        return checker.check_linear_move(q, T_base_tcp, width_m, "free")

    def recheck_proposal(
        self,
        proposal: Proposal,
        snapshot: ObstacleMapSnapshot,
        target: Selection | None,
        segment_index: int = 0,
    ) -> Refusal | None:
        """Check the planned joint path against newer depth, from `segment_index` on."""
        path = proposal.path
        if path is None or proposal.start_state is None or not path.has_contact_description:
            return proposal.refusal or Refusal(RefusalCode.NOT_CHECKED, "This proposal has no checked path.")
        if proposal.request.partner:
            return recheck_stages(self.robot, proposal, snapshot, target)
        context = CollisionContext(
            self.robot,
            snapshot,
            fit_target_to_request(self.robot, proposal.request, target) or path.target_placeholder,
            proposal.start_state.attached_object,
            is_recheck=True,
        )
        for segment in path.segments[segment_index:]:
            for check_name, check_result in context.iter_segment_checks(segment):
                if check_result.violation is not None:
                    return check_result.violation.build_refusal(check_name)
        return None

    def check_gripper(
        self,
        request: MotionRequest,
        snapshot: ObstacleMapSnapshot,
        target: Selection | None,
        attached_object: AttachedObject | None = None,
    ) -> Refusal | None:
        """Check only the gripper, during the final approach and while it closes. None means valid."""
        try:
            request = validate_request(self.robot, request)
            validate_request_limits(self.robot, request)
            self._validate_gripper_sweeps(
                self._build_context(request, None, attached_object, snapshot, target)
            )
        except RefusedError as error:
            return error.refusal
        return None

    def measure_free_fraction(
        self,
        request: MotionRequest,
        start_state: StartState | None,
        snapshot: ObstacleMapSnapshot,
        target: Selection | None,
    ) -> float:
        """Return the fraction of a part motion's stroke after which the empty gripper alone collides.

        It is 0 if the approach collides. It is infinite if nothing does, or the gripper is not checked alone.
        """
        if start_state is None or start_state.attached_object:
            return math.inf
        try:
            context = self._build_validated_context(request, start_state, snapshot, target)
        except RefusedError:
            return math.inf
        for segment_name, check_result in self._iter_sweep_checks(context):
            if violation := check_result.violation:
                step_count = len(check_result.path_kinematics.joints) - 1
                is_stroke = segment_name == request.primitive_name
                return (math.ceil(violation.waypoint) + 1) / step_count if is_stroke else 0.0
        return math.inf

    def find_nearest_valid_pose(
        self,
        request: MotionRequest,
        start_state: StartState,
        snapshot: ObstacleMapSnapshot,
        target: Selection | None,
    ) -> Array | None:
        """Return the least changed valid pose (flipped, translated or tilted), or None if none is found."""
        primitive = self._primitives[request.primitive_name]
        if not primitive.has_editable_pose or request.partner:
            return None
        try:
            request = self._build_validated_context(request, start_state, snapshot, target).request
        except RefusedError:
            return None
        attached_object = start_state.attached_object
        can_flip = primitive.can_flip_goal and attached_object is None
        attempt_count = 0
        for T_base_tcp in iter_nearby_poses(
            self.robot, request.T_base_tcp, can_flip, primitive.can_tilt_goal
        ):
            candidate_request = replace(request, T_base_tcp=T_base_tcp)
            context = self._build_context(candidate_request, start_state, attached_object, snapshot, target)
            if target is not None and not primitive.is_on_target(context):
                continue
            try:
                self._validate_gripper_sweeps(context)
                if _is_goal_reachable(context):
                    attempt_count += 1
                    self._plan_segments(context)
                    return T_base_tcp
            except RefusedError:
                if attempt_count == _MAX_PLAN_ATTEMPTS:
                    break
        return None

    def check_workspace(self, q: Array, T_base_tcp: Array, segment_name: str) -> Refusal | None:
        """Return a refusal if `T_base_tcp` is farther outside the workspace than the TCP at `q`."""
        collision_model = get_collision_model(self.robot)
        current_position_m = collision_model.compute_tcp_pose(q)[:3, 3]
        goal_position_m = T_base_tcp[:3, 3]
        min_m = np.minimum(collision_model.workspace[0], current_position_m) - _WORKSPACE_TOLERANCE_M
        max_m = np.maximum(collision_model.workspace[1], current_position_m) + _WORKSPACE_TOLERANCE_M
        if (goal_position_m < min_m).any() or (goal_position_m > max_m).any():
            return refusals.build_workspace_refusal(collision_model, goal_position_m, segment_name)
        return None

    def _build_validated_context(
        self,
        request: MotionRequest,
        start_state: StartState,
        snapshot: ObstacleMapSnapshot,
        target: Selection | None,
        options: SearchOptions = DEFAULT_SEARCH_OPTIONS,
    ) -> PlanningContext:
        primitive = self._primitives[request.primitive_name]
        validate_start_state(self.robot, start_state)
        request = validate_request(self.robot, request)
        if primitive.moves_arm:
            validate_independent_arm(self.robot, start_state, snapshot.resting_arms)
        primitive.validate_start_state(request, start_state)
        validate_request_limits(self.robot, request)
        request = replace(request, T_base_tcp=primitive.compute_goal_pose(self.robot, request, start_state))
        return self._build_context(
            request, start_state, start_state.attached_object, snapshot, target, options
        )

    def _build_context(
        self,
        request: MotionRequest,
        start_state: StartState | None,
        attached_object: AttachedObject | None,
        snapshot: ObstacleMapSnapshot,
        target: Selection | None,
        options: SearchOptions = DEFAULT_SEARCH_OPTIONS,
    ) -> PlanningContext:
        primitive = self._primitives[request.primitive_name]
        return PlanningContext(
            self.robot,
            request,
            start_state,
            attached_object,
            snapshot,
            target,
            primitive.compute_approach_direction(request),
            primitive.needs_target(request, attached_object),
            TransitHooks(options.is_cancelled, _count_unobserved_waypoints),
        )

    def _plan_segments(self, context: PlanningContext) -> list[CheckedSegment]:
        primitive = self._primitives[context.request.primitive_name]
        if primitive.has_editable_pose and (
            refusal := self.check_workspace(
                context.start_q, context.T_base_goal, primitive.final_segment_name
            )
        ):
            raise RefusedError(refusal)
        if primitive.checks_gripper_first and context.attached_object is None:
            self._validate_gripper_sweeps(context)
        return primitive.plan_segments(context)

    def _validate_gripper_sweeps(self, context: PlanningContext) -> None:
        for segment_name, check_result in self._iter_sweep_checks(context):
            require_valid_path(segment_name, check_result)

    def _iter_sweep_checks(self, context: PlanningContext) -> Iterator[tuple[str, PathCheckResult]]:
        for sweep in self._primitives[context.request.primitive_name].build_gripper_sweeps(context):
            checker = context.get_checker(sweep.T_base_target_grip is not None, sweep.T_base_target_grip)
            check_result = checker.check_gripper_path(
                sweep.tcp_poses, context.travel_width_m, sweep.contact_mode, sweep.end_width_m
            )
            yield sweep.segment_name, check_result
            if sweep.end_width_m is not None and (
                closure_result := check_full_closure(checker, sweep.tcp_poses[-1], sweep.end_width_m)
            ):
                yield sweep.segment_name, closure_result


def _build_path(context: PlanningContext, checked_segments: list[CheckedSegment]) -> PlannedPath:
    segments = add_speed_limits(context, [checked_segment.segment for checked_segment in checked_segments])
    if checked_segments and checked_segments[-1].is_optional:
        segments[-1:] = trim_slow_end(context.robot.cell.limits, segments[-1])
    nearest_segment = min(checked_segments, key=lambda checked: checked.clearance_m, default=None)
    return PlannedPath(
        tuple(segments),
        MAX_CLEARANCE_M if nearest_segment is None else nearest_segment.clearance_m,
        context.target_placeholder,
        None if nearest_segment is None else nearest_segment.nearest_obstacle,
        measure_target_clearance(checked_segments),
    )


def _count_unobserved_waypoints(context: PlanningContext, segment: PathSegment) -> int:
    """Count the waypoints of `segment` in unobserved space. Without a camera view, no path is better."""
    if not context.snapshot.keyframes:
        return 0
    return int(compute_unobserved_masks(context, [segment])[0].robot.sum())


def _is_goal_reachable(context: PlanningContext) -> bool:
    """Return whether the goal pose has an IK solution along a line from the start, or near the start."""
    collision_model = context.collision_model
    if solve_linear_move(collision_model, context.start_q, context.T_base_goal)[1] is None:
        return True
    return bool(find_ik_solutions(collision_model, context.start_q, context.T_base_goal, is_near_only=True))
