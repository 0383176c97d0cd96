"""Plans and rechecks a coordinated path stage by stage, against the predicted state of the other arm."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from backend.collision.margins import compute_margins
from backend.collision.moving_arms import ArmPath, check_moving_arms
from backend.collision.object_geometry import build_selection_solid
from backend.collision.obstacle_map import OBJECT_PADDING_M
from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.collision.obstacles import EXPANDED_TARGET_PADDING_M
from backend.collision.resting_arms import RestingArm
from backend.common.errors import Refusal, RefusedError, make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.protocols import MAX_TRACKING_ERROR_M
from backend.domain.proposal import (
    AttachedObject,
    MotionRequest,
    PathSegment,
    PlannedPath,
    Proposal,
    StartState,
    TargetPlaceholder,
)
from backend.domain.selection import Selection
from backend.planning.collision_context import CollisionContext
from backend.planning.contact_limits import compute_carry_speed
from backend.planning.context import PlanningContext
from backend.planning.request_validation import validate_pose, validate_range
from backend.planning.segments import CheckedSegment
from backend.planning.speed_limits import add_speed_limits
from backend.planning.stages import ObjectHolder, Stage, has_grip, list_stages
from backend.robot.model import RobotModel

_MAX_LAG_S = 0.1  # of one arm behind the other: their start skew, or the delay until both brake
_LINK_SPEED_FACTOR = 2.0  # an elbow moves at most this much faster than the TCP's limit

type SingleArmPlanner = Callable[
    [RobotModel, MotionRequest, StartState, ObstacleMapSnapshot, Selection | None], PlannedPath | Refusal
]


class CellPrediction:
    """The states of both manipulators, as the stages of a coordinated path will leave them."""

    _is_recheck = True

    def __init__(
        self,
        robot: RobotModel,
        states: Mapping[str, StartState],
        snapshot: ObstacleMapSnapshot,
        target: Selection | None,
    ) -> None:
        """`snapshot` is the view of `robot`. `target` is the object that the first grip attaches."""
        self.robots = robot.cell_robots
        self.states = dict(states)
        self.target = target
        self._lead_name = robot.name
        self._snapshot = snapshot
        self._snapshots: dict[tuple[str, tuple[StartState, ...]], ObstacleMapSnapshot] = {}

    def get_holder(self, name: str) -> ObjectHolder:
        """Return the manipulator `name` with its predicted state."""
        return ObjectHolder(self.robots[name], self.states[name])

    def get_snapshot(self, name: str, is_synchronized: bool = False) -> ObstacleMapSnapshot:
        """Return the obstacles of `name`. They include the other arm, unless both move."""
        others = {} if is_synchronized else {key: state for key, state in self.states.items() if key != name}
        key = name, tuple(others.values())
        if key not in self._snapshots:
            resting_arms = tuple(RestingArm(other, state, True) for other, state in others.items())
            history = self._snapshot.get_history(name)
            snapshot = replace(self._snapshot, resting_arms=resting_arms, **vars(history))
            if is_synchronized and self.target:
                snapshot = _remove_target_points(snapshot, self.target, self._is_recheck)
            self._snapshots[key] = snapshot
        return self._snapshots[key]

    def advance_stage(self, stage: Stage) -> None:
        """Move each manipulator of `stage` to the end of its segments."""
        for name, segments in stage.items():
            for segment in segments:
                q = segment.joint_waypoints[segment.goal_index]
                width_m = segment.final_width_m if segment.gripper_action else segment.width_m
                attached_object = self.states[name].attached_object
                if segment.gripper_action == "grip":
                    attached_object = self._predict_grip(self.robots[name].compute_tcp_pose(q), width_m)
                elif segment.gripper_action == "release":
                    attached_object = None
                elif attached_object and attached_object.is_supported != segment.seeks_support:
                    attached_object = replace(attached_object, is_supported=segment.seeks_support)
                self.states[name] = StartState(q, width_m, attached_object)

    def recheck_stage(self, stage: Stage, placeholder: TargetPlaceholder | None = None) -> None:
        """Check `stage` from the predicted states, with a recheck's margins. Raise `RefusedError`."""
        for name, segments in stage.items():
            context = CollisionContext(
                self.robots[name],
                self.get_snapshot(name, len(stage) > 1),
                (self.target or placeholder) if has_grip(segments) else None,
                self.states[name].attached_object,
                is_recheck=True,
            )
            for segment in segments:
                for check_name, check_result in context.iter_segment_checks(segment):
                    if check_result.violation:
                        refusal = check_result.violation.build_refusal(check_name)
                        raise RefusedError(self.attribute_refusal(name, refusal))
        self._validate_moving_arms(stage)

    def attribute_refusal(self, name: str, refusal: Refusal) -> Refusal:
        """Return `refusal` with the manipulator `name` in its cause. Its `q` is the request's own arm's."""
        return replace(
            refusal, cause=f"{name}: {refusal.cause}", q=refusal.q if name == self._lead_name else None
        )

    def _predict_grip(self, T_base_tcp: Array, width_m: float) -> AttachedObject:
        for name, state in self.states.items():
            if state.attached_object:
                return self.get_holder(name).share_object(T_base_tcp, width_m)
        return AttachedObject(
            self.target and self.target.with_payload, T_base_tcp, width_m, is_supported=True
        )

    def _validate_moving_arms(self, stage: Stage) -> None:
        if len(stage) < 2:
            return
        all_limits = [self.robots[name].cell.limits for name in stage]
        margin_m = max(
            compute_margins("free", limits.margin_m, self._is_recheck).other_arm for limits in all_limits
        )
        speed_m_s = min(map(compute_carry_speed, all_limits))
        margin_m += MAX_TRACKING_ERROR_M + _LINK_SPEED_FACTOR * speed_m_s * _MAX_LAG_S
        (segment,), _ = stage.values()
        first, second = (
            ArmPath(self.robots[name], segments[0].joint_waypoints, segments[0].width_m)
            for name, segments in stage.items()
        )
        if refusal := check_moving_arms(first, second, margin_m, segment.name):
            raise RefusedError(refusal)


class StagePlanner(CellPrediction):
    """Collects the checked stages of one coordinated request. Its methods raise `RefusedError`."""

    _is_recheck = False

    def __init__(
        self,
        robot: RobotModel,
        start_state: StartState,
        snapshot: ObstacleMapSnapshot,
        target: Selection | None,
        plan_single_arm: SingleArmPlanner,
    ) -> None:
        states = {robot.name: start_state} | {arm.name: arm.state for arm in snapshot.resting_arms}
        super().__init__(robot, states, snapshot, target)
        self._plan_single_arm = plan_single_arm
        self._paths: list[tuple[str, PlannedPath]] = []
        self._stage_count = 0

    @property
    def has_stages(self) -> bool:
        """Whether any stage has been added."""
        return self._stage_count > 0

    def validate_partner(self, request: MotionRequest) -> None:
        """Refuse `request` unless its partner is the other manipulator, and its poses are rigid."""
        assert request.partner is not None
        if {request.manipulator, request.partner.manipulator} != self.states.keys() or len(self.states) < 2:
            raise make_refused_error(
                RefusalCode.UNKNOWN_ARM, "This motion needs both arms of a two-arm cell."
            )
        validate_pose(request.partner.T_base_tcp)
        if request.carry:
            validate_pose(request.carry.T_base_grip)
            validate_range("The height of the crossing", request.carry.clearance_m, 0, 1, " m")

    def add_motion(self, request: MotionRequest, segment_name: str = "") -> None:
        """Add a stage in which one manipulator runs the single-arm `request`."""
        name = request.manipulator
        target = self.target if request.target_id else None
        path = self._plan_single_arm(
            self.robots[name], request, self.states[name], self.get_snapshot(name), target
        )
        if isinstance(path, Refusal):
            raise RefusedError(self.attribute_refusal(name, path))
        if segment_name:
            path = replace(path, segments=tuple(replace(part, name=segment_name) for part in path.segments))
        self._add_paths({name: path})

    def build_context(self, request: MotionRequest, is_synchronized: bool = False) -> PlanningContext:
        """Return the context, without a target, of the next stage of the manipulator of `request`."""
        name = request.manipulator
        state = self.states[name]
        snapshot = self.get_snapshot(name, is_synchronized)
        approach_direction = request.T_base_tcp[:3, 2]
        return PlanningContext(
            self.robots[name],
            request,
            state,
            state.attached_object,
            snapshot,
            None,
            approach_direction,
            False,
        )

    def add_segments(self, *arm_parts: tuple[PlanningContext, Sequence[CheckedSegment]]) -> None:
        """Add a stage of checked segments. Those of two manipulators are checked against each other."""
        paths = {}
        for context, checked_segments in arm_parts:
            segments = add_speed_limits(context, [checked.segment for checked in checked_segments])
            if len(arm_parts) > 1:
                segments = [_limit_shared_impact(context.robot, segment) for segment in segments]
            nearest = min(checked_segments, key=lambda checked: checked.clearance_m)
            paths[context.robot.name] = PlannedPath(
                tuple(segments), nearest.clearance_m, nearest_obstacle=nearest.nearest_obstacle
            )
        self._validate_moving_arms({name: path.segments for name, path in paths.items()})
        self._add_paths(paths)

    def build_path(self) -> PlannedPath:
        """Return the path of all stages."""
        nearest_path = min((path for _, path in self._paths), key=lambda path: path.clearance_m)
        own_segments, partner_segments = (
            tuple(
                segment
                for name, path in self._paths
                if (name == self._lead_name) == is_own
                for segment in path.segments
            )
            for is_own in (True, False)
        )
        return PlannedPath(
            own_segments,
            nearest_path.clearance_m,
            next((path.target_placeholder for _, path in self._paths if path.target_placeholder), None),
            nearest_path.nearest_obstacle,
            partner_segments=partner_segments,
        )

    def _add_paths(self, paths: Mapping[str, PlannedPath]) -> None:
        for name, path in paths.items():
            segments = tuple(replace(segment, stage_index=self._stage_count) for segment in path.segments)
            self._paths.append((name, replace(path, segments=segments)))
        self._stage_count += 1
        self.advance_stage({name: path.segments for name, path in paths.items()})


def recheck_stages(
    robot: RobotModel, proposal: Proposal, snapshot: ObstacleMapSnapshot, target: Selection | None
) -> Refusal | None:
    """Check all stages of a valid coordinated proposal of `robot` against the newer `snapshot`."""
    assert proposal.path is not None
    assert proposal.start_state is not None
    prediction = CellPrediction(
        robot, {robot.name: proposal.start_state} | proposal.other_start_states, snapshot, target
    )
    try:
        for stage in list_stages(proposal):
            prediction.recheck_stage(stage, proposal.path.target_placeholder)
            prediction.advance_stage(stage)
    except RefusedError as error:
        return error.refusal
    return None


def _remove_target_points(
    snapshot: ObstacleMapSnapshot, target: Selection, is_recheck: bool
) -> ObstacleMapSnapshot:
    """Return `snapshot` without the points of `target` where it rested, including stray ones above it.

    A recheck also removes those beside it: newer depth shows more of it, and the plan avoided its neighbors.
    """
    side_padding_m = EXPANDED_TARGET_PADDING_M if is_recheck else OBJECT_PADDING_M
    lowered_points = snapshot.points - np.array(
        [0, 0, EXPANDED_TARGET_PADDING_M - side_padding_m], np.float32
    )
    is_kept = ~build_selection_solid(target).bounds_contain_points(lowered_points, side_padding_m)
    is_kept[: snapshot.plateau_count] = True
    return replace(snapshot, quantized_points=snapshot.quantized_points[is_kept], ranges_cm=None)


def _limit_shared_impact(robot: RobotModel, segment: PathSegment) -> PathSegment:
    """Return `segment` at the carry speed, and at half of each contact speed: an impact stops both arms."""
    limits = robot.cell.limits
    speeds_m_s = segment.speed_limits_m_s
    assert speeds_m_s is not None
    speeds_m_s = np.where(speeds_m_s <= limits.contact_speed_m_s, speeds_m_s / 2, speeds_m_s)
    return replace(segment, speed_limits_m_s=np.minimum(speeds_m_s, compute_carry_speed(limits)))
