"""Takes one goal through the proposal service and the supervisor, and derives its standard result."""

import contextlib
import logging
import threading
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from app.ros2.goal_requests import build_gripper_request, build_trajectory_request
from app.ros2.goals import GripperGoal, TrajectoryGoal, TrajectoryResultCode
from backend.common.errors import Refusal, RefusedError
from backend.common.identifiers import get_root_id
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.proposal import MotionRequest, Proposal, TimedJointPath
from backend.domain.selection import Selection
from backend.events.robot import RequestRefused
from backend.planning.trajectory_sampling import find_path_progress

if TYPE_CHECKING:
    from app.core.application_core import ApplicationCore

_REACHED_WIDTH_M = 0.002
_SETTLING_S = 0.1  # longer than the latency of a simulated camera

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class GoalOutcome:
    """How a goal ended. It succeeded unless `refusal` is set."""

    refusal: Refusal | None
    result_code: TrajectoryResultCode
    proposal_id: str = ""
    evidence: str = ""

    @classmethod
    def from_refusal(cls, refusal: Refusal, proposal_id: str = "") -> GoalOutcome:
        """Return the outcome of a goal that `refusal` prevented or interrupted."""
        codes = TrajectoryResultCode
        return cls(
            refusal, codes.PATH_TOLERANCE_VIOLATED if refusal.has_moved else codes.INVALID_GOAL, proposal_id
        )


@dataclass(eq=False)
class PendingGoal:
    """A goal from its arrival to its result. Any thread may cancel it."""

    goal_id: str
    goal: TrajectoryGoal | GripperGoal
    cancel_event: threading.Event = field(default_factory=threading.Event)
    cancel_cause: str = ""
    path: TimedJointPath | None = None  # of a trajectory, once it is proposed
    progress_index: int = 0

    def cancel_goal(self, cause: str) -> None:
        """Void the goal's proposal, or brake its motion. The first `cause` is reported."""
        self.cancel_cause = self.cancel_cause or cause
        self.cancel_event.set()


class GoalExecutor:
    """Executes the goals of one manipulator, one at a time."""

    def __init__(self, core: ApplicationCore, manipulator: str = "") -> None:
        assert core.external_agent_service.dispatcher is not None
        self._dispatcher = core.external_agent_service.dispatcher
        self._devices = core.devices
        self._supervisor = core.supervisor
        self._proposal_service = core.proposal_service.select_manipulator(manipulator)
        self._world_model = self._proposal_service.world_model
        self._robot = self._proposal_service.robot
        self._approach_request: MotionRequest | None = None

    def execute_goal(self, pending_goal: PendingGoal) -> GoalOutcome:
        """Propose and execute a goal. An unexpected error latches a stop, and is returned as a refusal."""
        if isinstance(goal := pending_goal.goal, TrajectoryGoal):
            pending_goal.cancel_event.wait(max(goal.start_stamp_s - time.time(), 0))
        if pending_goal.cancel_event.is_set():
            return GoalOutcome.from_refusal(Refusal(RefusalCode.WITHDRAWN, pending_goal.cancel_cause))
        try:
            with self._dispatcher.reserve_robot():
                self._dispatcher.validate_operator_idle()
                outcome = self._execute_proposal(pending_goal, self._create_proposal(pending_goal))
                if self._devices.is_stepped:  # its time stops now, and the images must show the final state
                    self._devices.clock.sleep(_SETTLING_S)
                return outcome
        except RefusedError as error:
            self.record_refusal(error.refusal)
            return GoalOutcome.from_refusal(error.refusal)
        except Exception as error:
            logger.exception("A ROS 2 goal failed")
            cause = f"An unexpected error stopped the arm: {error!r}"
            self._supervisor.latch_stop(cause, RefusalCode.INTERNAL)
            return GoalOutcome.from_refusal(Refusal(RefusalCode.INTERNAL, cause, "Tell the operator."))

    def record_refusal(self, refusal: Refusal) -> None:
        """Show and record why a goal did not become a proposal."""
        self._proposal_service.event_bus.emit(RequestRefused(refusal, "ros2"))

    def update_progress(self, pending_goal: PendingGoal) -> dict[str, Any] | None:
        """Return the feedback of a goal, or None before it has a path. Cancel it outside its tolerance."""
        if not isinstance(goal := pending_goal.goal, TrajectoryGoal):
            return self.describe_gripper(None)
        if (path := pending_goal.path) is None:
            return None
        arm_state, _ = self._supervisor.get_robot_state(self._robot.name)
        index, desired_q, time_s = find_path_progress(path, arm_state.q, pending_goal.progress_index)
        pending_goal.progress_index = index
        if self._describe_excess(arm_state.q - desired_q, goal.path_tolerances_rad):
            # The supervisor backs off along the path after a contact.
            _, nearest_q, _ = find_path_progress(path, arm_state.q, 0)
            if excess := self._describe_excess(arm_state.q - nearest_q, goal.path_tolerances_rad):
                pending_goal.cancel_goal(f"The arm left the path_tolerance: {excess}")
        order = goal.joint_order
        return {
            "desired": desired_q[order],
            "actual": arm_state.q[order],
            "velocities": arm_state.dq[order],
            "time_s": time_s,
            "index": int(np.searchsorted(goal.times_s[:-1], time_s)),
        }

    def describe_gripper(self, final_goal: GripperGoal | None) -> dict[str, Any]:
        """Return the fields of a gripper's feedback, or those of the result of `final_goal`."""
        width_m = self._supervisor.get_robot_state(self._robot.name)[1].width_m
        attached_object = self._world_model.attached_object
        is_reached = final_goal is not None and abs(width_m - final_goal.width_m) < _REACHED_WIDTH_M
        return {
            "joint_name": self._robot.gripper.joint_name,
            "position": self._robot.gripper.compute_joint_position(width_m),
            "effort": (attached_object and attached_object.grip_force_n) or 0.0,
            "stalled": attached_object is not None,
            "reached_goal": is_reached,
        }

    def _create_proposal(self, pending_goal: PendingGoal) -> Proposal:
        world_model = self._world_model
        world_model.capture_observation()
        state = world_model.get_start_state()
        assert state is not None
        if isinstance(goal := pending_goal.goal, GripperGoal):
            request = build_gripper_request(world_model, state, goal, self._find_approached_object())
            return self._proposal_service.create_proposal(request, "ros2")
        pending_goal.path = goal.sample_path(state.q)
        envelope_id = self._supervisor.envelope_id
        envelope_request = (
            self._proposal_service.get_stored_proposal(envelope_id).request if envelope_id else None
        )
        if envelope_request and envelope_request.manipulator != self._robot.name:
            envelope_request = None
        request = build_trajectory_request(world_model, state, pending_goal.path, envelope_request)
        proposal = self._proposal_service.create_proposal(request, "ros2")
        if proposal.request.target_id:
            self._approach_request = proposal.request
        return proposal

    def _find_approached_object(self) -> Selection | None:
        request = self._approach_request
        with contextlib.suppress(RefusedError):  # it has moved, or belongs to an earlier episode
            if request and request.target_id:
                return self._world_model.get_selection(request.target_id, request.target_revision)
        return None

    def _execute_proposal(self, pending_goal: PendingGoal, proposal: Proposal) -> GoalOutcome:
        outcome = self._supervisor.execute_proposal(proposal, pending_goal.cancel_event)
        result = outcome.execution_result
        proposal_id = outcome.proposal.id
        if result is None or outcome.decision.answer == "rejected":
            cause = f"The operator rejected it. {outcome.operator_note}".strip()
            rejection = Refusal(RefusalCode.REJECTED, cause, has_moved=result is not None)
            return GoalOutcome.from_refusal(rejection, proposal_id)
        refusal = result.refusal
        if get_root_id(proposal_id) != proposal.id:
            refusal = Refusal(RefusalCode.EDITED, outcome.operator_note, has_moved=True)
        elif refusal and refusal.code == RefusalCode.WITHDRAWN:
            refusal = Refusal(refusal.code, pending_goal.cancel_cause, has_moved=refusal.has_moved)
        if refusal:
            return GoalOutcome.from_refusal(refusal, proposal_id)
        if isinstance(goal := pending_goal.goal, TrajectoryGoal):
            errors_rad = self._supervisor.get_robot_state(self._robot.name)[0].q - goal.derivatives[0][-1]
            if excess := self._describe_excess(errors_rad, goal.goal_tolerances_rad):
                cause = f"The arm ended outside the goal_tolerance: {excess} {result.evidence}".strip()
                refusal = Refusal(RefusalCode.DEVIATED, cause, has_moved=True)
                return GoalOutcome(refusal, TrajectoryResultCode.GOAL_TOLERANCE_VIOLATED, proposal_id)
        evidence = f"{outcome.operator_note} {result.evidence}".strip()
        return GoalOutcome(None, TrajectoryResultCode.SUCCESSFUL, proposal_id, evidence)

    def _describe_excess(self, errors_rad: Array, tolerances_rad: Array) -> str:
        """Describe the joint that exceeds its tolerance most, or return "" if none does."""
        index = int((np.abs(errors_rad) - tolerances_rad).argmax())
        if abs(errors_rad[index]) <= tolerances_rad[index]:
            return ""
        return (
            f"{self._robot.arm.joint_names[index]} is off by {abs(errors_rad[index]):.3g} rad, "
            f"and the limit is {tolerances_rad[index]:g} rad."
        )
