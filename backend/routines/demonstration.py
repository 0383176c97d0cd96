"""Extracts the motions of a demonstration from live or recorded events."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from backend.common.geometry import compute_pose_error
from backend.common.serialization import Array
from backend.devices.sensor_data import ArmState, Observation, RgbdFrame
from backend.domain.proposal import AttachedObject, ExecutionResult, MotionRequest, Proposal
from backend.domain.selection import Selection
from backend.events import robot as events
from backend.events.bus import Event
from backend.primitives.strokes import compute_step_pose
from backend.robot.model import RobotModel
from backend.routines.outcomes import build_outcome
from backend.routines.path_reduction import reduce_path
from backend.sampling.contact_options import resolve_stop_force
from backend.teaching.routine import StepOutcome

RECORDED_EVENT_TYPES = (
    events.ObservationCaptured,
    events.ObjectsListed,
    events.ObjectSelected,
    events.ProposalShown,
    events.MotionStarted,
    events.MotionFinished,
    events.RobotStateSampled,
    events.GripperOpened,
)
_MAX_SELECTION_COUNT = 200
_APPROACH_RADIUS_M = 0.08  # a grasp or a placement replaces the waypoints within this distance
_MIN_LIFT_M = 0.01  # an object that has risen less is dragged, as a handle is


@dataclass(frozen=True)
class DemonstratedMotion:
    """One motion, in the base frame of the demonstration."""

    request: MotionRequest
    T_base_start: Array | None  # None if the goal does not depend on it
    T_base_reached: Array  # TCP pose at the grip, the release or the arrival
    target: Selection | None = None
    attached_before: AttachedObject | None = None
    attached_after: AttachedObject | None = None
    outcome: StepOutcome = field(default_factory=StepOutcome)
    observation_before: Observation | None = None  # the latest when it was proposed, if it handles an object
    frames_after: tuple[RgbdFrame, ...] | None = None  # the first observation after a release

    @property
    def is_release(self) -> bool:
        """Whether the motion emptied the gripper."""
        return self.attached_before is not None and self.attached_after is None

    @property
    def is_waypoint(self) -> bool:
        """Whether the motion only takes the TCP to a pose."""
        return self.request.primitive_name == "move" and self.target is None


class DemonstrationLog:
    """Collects completed motions. `handle_event` does not block, so it can listen to an event bus.

    Jogs and hand guiding become waypoints. Closing the fingers after waypoints becomes a grasp, opening them
    becomes a placement, and a path becomes one motion for each of its steps.

    In a cell with several manipulators, the first that moves becomes `robot`. The demonstration ends when
    another one moves. `attached_objects` has what each manipulator holds at the start.
    """

    def __init__(
        self, robot: RobotModel, attached_objects: Mapping[str, AttachedObject] | None = None
    ) -> None:
        self._initial_attached_objects = dict(attached_objects or {})
        self._attached_object: AttachedObject | None = None
        self._select_robot(robot)
        self._has_moved = False
        self.other_manipulator = ""  # whose motion ended the demonstration
        self.initial_observation: Observation | None = None
        self.observation: Observation | None = None  # the latest
        self.initial_objects: tuple[Selection, ...] | None = None
        self.motions: list[DemonstratedMotion] = []
        self._selections: dict[tuple[str, int], Selection] = {}
        self._proposal: Proposal | None = None
        self._proposal_observation: Observation | None = None
        self._manual_poses: list[Array] = []
        self._T_base_tcp: Array | None = None
        self._has_started = False
        self.has_ended = False  # by a scene reset or another arm, after which no event is added
        self._was_interrupted = False

    @property
    def awaits_observation(self) -> bool:
        """Whether no observation shows the result of the last motion, which is a release."""
        return any(motion.is_release and motion.frames_after is None for motion in self.motions[-1:])

    def handle_event(self, event: Event) -> None:
        """Add `event` to the demonstration."""
        if not self.has_ended and self.robot.other_robots:
            self._follow_manipulators(event)
        if self.has_ended:
            return
        match event:
            case events.SceneReset():
                self.has_ended = self._has_started
                if not self._has_started:
                    self.initial_observation = self.initial_objects = self._attached_object = None
                    self._initial_attached_objects = {}
            case events.ObservationCaptured(observation):
                self.observation = observation
                self.initial_observation = self.initial_observation or observation
                if self.awaits_observation:
                    self.motions[-1] = replace(self.motions[-1], frames_after=observation.frames)
            case events.ObjectsListed(selections):
                self.initial_objects = self.initial_objects if self._has_started else selections
                self._store_selections(selections)
            case events.ObjectSelected(selection):
                self._store_selections((selection,))
            case events.ProposalShown(proposal):
                self._proposal = proposal
                self._proposal_observation = self.observation
            case events.MotionStarted():
                self._has_started = True
            case events.RobotStateSampled(arm=ArmState(mode="guiding", q=q)):
                self._has_started = True
                self._T_base_tcp = self.robot.compute_tcp_pose(q)
                self._manual_poses.append(self._T_base_tcp)
            case events.GripperOpened(self.robot.name) if self._T_base_tcp is not None:
                request = MotionRequest("gripper", self._T_base_tcp, self.robot.gripper.max_width_m)
                self.add_motion(
                    DemonstratedMotion(request, None, self._T_base_tcp, None, self._attached_object)
                )
            case events.MotionFinished(execution_result) if execution_result.executed_segments:
                if self._proposal and self._proposal.id == execution_result.proposal_id:
                    self._handle_result(self._proposal, execution_result)

    def _select_robot(self, robot: RobotModel) -> None:
        self.robot = robot
        self._attached_object = attached_object = self._initial_attached_objects.get(robot.name)
        self._is_lifted = attached_object is not None and not attached_object.is_supported

    def _follow_manipulators(self, event: Event) -> None:
        """Select the first manipulator that moves, and end the demonstration if another does."""
        match event:
            case events.RobotStateSampled(arm=ArmState(mode="guiding"), manipulator=name):
                names: tuple[str, ...] = (name,)
            case events.MotionFinished(result) if result.executed_segments:
                is_shown = self._proposal is not None and self._proposal.id == result.proposal_id
                names = (
                    self._proposal.request.moving_manipulators
                    if self._proposal and is_shown
                    else (result.manipulator,)
                )
            case _:
                return
        if not self._has_moved:
            self._has_moved = True
            self._select_robot(self.robot.cell_robots.get(names[0], self.robot))
        self.other_manipulator = next((name for name in names if name != self.robot.name), "")
        self.has_ended = bool(self.other_manipulator)

    def flush_waypoints(self) -> None:
        """Convert the poses of any jog or hand guiding since the last motion to waypoints."""
        poses, self._manual_poses = self._manual_poses, []
        attached_object = self._attached_object
        for T_base_tcp in poses:
            self._update_lift(T_base_tcp)
        waypoints = reduce_path(poses)
        if self.motions and self.motions[-1].request.primitive_name == "place":
            T_base_release = self.motions[-1].T_base_reached
            while waypoints and _is_near(waypoints[0], T_base_release):  # its own retreat replaces them
                del waypoints[0]
        is_dragging = attached_object is not None and not self._is_lifted
        for T_base_tcp in waypoints:
            request = MotionRequest("move", T_base_tcp, is_straight=True)
            if is_dragging:
                force_n = resolve_stop_force(self.robot.cell.limits, None)
                request = MotionRequest("pull", T_base_tcp, contact_force_n=force_n)
            outcome = StepOutcome(has_contact=False if is_dragging else None)
            self.motions.append(
                DemonstratedMotion(request, None, T_base_tcp, None, attached_object, attached_object, outcome)
            )

    def add_motion(self, motion: DemonstratedMotion) -> None:
        """Append `motion`, after the waypoints that precede it."""
        self.flush_waypoints()
        if motion.request.primitive_name == "path":
            self.motions += _split_path(motion)
        else:
            self.motions.append(self._convert_gripper_motion(motion))
        if motion.attached_before is None:
            self._is_lifted = False
        self._attached_object = motion.attached_after
        self._update_lift(motion.T_base_reached)

    def _store_selections(self, selections: tuple[Selection, ...]) -> None:
        for selection in selections:
            self._selections.pop((selection.id, selection.revision), None)
            self._selections[selection.id, selection.revision] = selection
        self._selections = dict(list(self._selections.items())[-_MAX_SELECTION_COUNT:])

    def _update_lift(self, T_base_tcp: Array) -> None:
        if attached_object := self._attached_object:
            self._is_lifted |= bool(T_base_tcp[2, 3] - attached_object.T_base_tcp[2, 3] > _MIN_LIFT_M)

    def _handle_result(self, proposal: Proposal, execution_result: ExecutionResult) -> None:
        request = proposal.request
        assert proposal.start_state is not None
        attached_before = proposal.start_state.attached_object
        T_base_start = self.robot.compute_tcp_pose(proposal.start_state.q)
        self._T_base_tcp = execution_result.T_base_tcp
        if request.label.partition(",")[0] == "jog":
            self._manual_poses += [T_base_start, execution_result.T_base_tcp]
            return
        is_recovery = self._was_interrupted and request.retract_joints is not None
        self._was_interrupted = not execution_result.is_completed
        if execution_result.is_completed and not is_recovery and request.envelope is None:
            target = self._selections.get((request.target_id or "", request.target_revision))
            if attached_before and attached_before.selection and target is None:
                target = (
                    attached_before.selection if attached_before.selection.id == request.target_id else None
                )
            if request.retract_joints is not None:
                positions_m = [self.robot.compute_tcp_pose(q)[:3, 3] for q in request.retract_joints]
                length_m = float(np.linalg.norm(np.diff(positions_m, axis=0), axis=1).sum())
                request = replace(request, retract_joints=None, distance_m=length_m)
                target = None
            if request.joint_path is not None:  # a joint path cannot follow an object that has moved
                request = replace(request, primitive_name="move", joint_path=None)
            T_base_reached = execution_result.T_base_reached
            self.add_motion(
                DemonstratedMotion(
                    request,
                    T_base_start,
                    execution_result.T_base_tcp if T_base_reached is None else T_base_reached,
                    target,
                    attached_before,
                    execution_result.attached_object,
                    build_outcome(execution_result, attached_before is not None),
                    self._proposal_observation if target or attached_before else None,
                )
            )
        self._attached_object = execution_result.attached_object
        self._update_lift(execution_result.T_base_tcp)

    def _convert_gripper_motion(self, motion: DemonstratedMotion) -> DemonstratedMotion:
        """Return a grip as a grasp, and the release of a carried object as a placement.

        Unlike a waypoint, they may come near the object, and they measure the contact.
        """
        request = replace(motion.request, T_base_tcp=motion.T_base_reached)
        if request.primitive_name != "gripper":
            return motion
        if motion.attached_after and not motion.attached_before:
            request = replace(
                request,
                primitive_name="grasp",
                width_m=self._proposal.start_state.width_m
                if self._proposal and self._proposal.start_state
                else None,
                distance_m=0.0,
                contact_width_m=motion.attached_after.width_m,
            )
        elif motion.is_release and self._is_lifted and self.motions and self.motions[-1].is_waypoint:
            request = replace(request, primitive_name="place", width_m=None)
        else:
            return motion
        while self.motions and self.motions[-1].is_waypoint:
            if not _is_near(self.motions[-1].T_base_reached, motion.T_base_reached):
                break
            self.motions.pop()
        return replace(motion, request=request, T_base_start=None)


def _is_near(T_base_tcp: Array, T_base_other: Array) -> bool:
    return compute_pose_error(T_base_tcp, T_base_other)[0] < _APPROACH_RADIUS_M


def _split_path(motion: DemonstratedMotion) -> list[DemonstratedMotion]:
    """Return one motion for each step of a path, so that each can refer to another object."""
    motions = []
    attached_object = motion.attached_before
    for index, step in enumerate(motion.request.steps):
        T_base_tcp = compute_step_pose(motion.request.T_base_tcp, step)
        request = replace(motion.request, T_base_tcp=T_base_tcp, steps=(), target_id=None)
        step_motion = DemonstratedMotion(request, None, T_base_tcp, None, attached_object, attached_object)
        if step.width_m == 0:
            attached_object = AttachedObject(motion.target, T_base_tcp, 0.0)
            step_motion = replace(
                step_motion,
                request=replace(request, primitive_name="grasp", distance_m=0.0),
                target=motion.target,
                outcome=StepOutcome(is_holding=True),
            )
        elif step.width_m is not None and attached_object:
            attached_object = None
            request = replace(request, primitive_name="place", width_m=None)
            step_motion = replace(step_motion, request=request, outcome=StepOutcome(is_holding=False))
        else:
            request = replace(request, primitive_name="move", is_straight=index > 0, width_m=None)
            step_motion = replace(step_motion, request=request)
            if step.width_m is not None:
                motions.append(step_motion)
                request = replace(request, primitive_name="gripper", width_m=step.width_m)
                step_motion = replace(step_motion, request=request)
        motions.append(replace(step_motion, attached_after=attached_object))
    return motions
