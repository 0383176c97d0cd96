"""Manual control: proposals that the operator initiates, jogging and opening the gripper."""

import copy
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from app.core.episode_manager import EpisodeManager
from app.core.job_runner import JobRunner
from backend.common.errors import make_refused_error
from backend.common.geometry import Nudge
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import Proposal
from backend.events.bus import TimestampedEvent
from backend.events.commands import JointJog
from backend.events.conversation import AgentStateChanged
from backend.primitives.registry import get_primitive
from backend.proposals.service import ProposalService
from backend.supervisor.supervisor import Supervisor

MANUAL_MOTION_JOB = "manual-motion"
_JOG_TIMEOUT_S = 0.25  # A jog ends unless the key press is reported again within this time.


class ManualController:
    """Submits the operator's own motions to the supervisor."""

    def __init__(
        self,
        proposal_service: ProposalService,
        supervisor: Supervisor,
        episode_manager: EpisodeManager,
        job_runner: JobRunner,
    ) -> None:
        self._proposal_service = proposal_service
        self._supervisor = supervisor
        self._episode_manager = episode_manager
        self._job_runner = job_runner
        self._cancel_event = threading.Event()
        self._jog_state: tuple[Nudge | JointJog | None, float] = (None, 0.0)  # Active step and its deadline.
        self._jog_manipulator = ""
        self._is_agent_suspended = False
        self.is_sequence_running = False
        self._deferred_proposal: Proposal | None = None
        proposal_service.event_bus.subscribe(self._handle_event)

    @contextmanager
    def edit_pose_card(self, resubmit_unchanged: bool) -> Iterator[None]:
        """Enclose an operator's change of the pose card, then submit the resulting proposal for approval.

        A pending approval request follows the pose card instead. An unchanged proposal is submitted only if
        `resubmit_unchanged` is set.
        """
        with self._supervisor.approvals.operator_edit() as is_approval_pending:
            if not is_approval_pending:
                if self.is_sequence_running:
                    raise make_refused_error(
                        RefusalCode.BUSY, "A routine is running.", "Wait, or press Stop."
                    )
                self._acquire_manual_control()
            previous_proposal = self._proposal_service.current_proposal
            yield
            proposal = self._proposal_service.current_proposal
        if proposal and (resubmit_unchanged or proposal is not previous_proposal) and not is_approval_pending:
            self.submit_proposal(proposal)

    def resume_after_stop(self) -> None:
        """Clear the stop, and submit any proposal created during it, such as from a hand-guided pose."""
        self._supervisor.release_stop()
        proposal = self._deferred_proposal
        self._deferred_proposal = None
        if (
            proposal
            and proposal is self._proposal_service.current_proposal
            and not self._proposal_service.check_start_state(proposal)
        ):
            self.submit_proposal(proposal)

    def cancel_pending_proposal(self) -> None:
        """Cancel the operator's pending proposal and wait for its job.

        Raise a refusal if the arm is moving.
        """
        if self._job_runner.is_running(MANUAL_MOTION_JOB):
            if self._supervisor.is_executing:
                raise make_refused_error(RefusalCode.MOVING, "The arm is moving.", "Wait, or press Stop.")
            self.request_cancel()
            self._job_runner.join_job(MANUAL_MOTION_JOB)

    def request_cancel(self) -> None:
        """Cancel the operator's pending or running motion. Does not block."""
        self._cancel_event.set()

    def update_jog(self, step: Nudge | JointJog | None, manipulator: str = "") -> None:
        """Start or extend a jog of `manipulator` by `step`, or end it if `step` is None.

        One key press starts one jog: after a refusal or a stop, the key must be released first.
        """
        active_step, deadline_s = self._jog_state
        now_s = time.monotonic()
        is_repeat = (
            step and active_step and vars(step) == vars(active_step) and now_s < deadline_s + _JOG_TIMEOUT_S
        )
        if is_repeat and manipulator != self._jog_manipulator:
            # The copy ends the running jog, and starts none until the key is pressed again.
            self._jog_state = copy.copy(active_step), now_s + _JOG_TIMEOUT_S
            return
        self._jog_manipulator = manipulator
        self._jog_state = (active_step if is_repeat else step), now_s + _JOG_TIMEOUT_S
        if step and not is_repeat:
            self._job_runner.start_job("jog", lambda: self._run_jog(step, manipulator))

    def open_gripper(self, manipulator: str = "") -> None:
        """Open the gripper in a background job and notify the agent."""
        self._job_runner.start_job("gripper", lambda: self._supervisor.open_gripper(manipulator))
        gripper_name = f"{manipulator} gripper".lstrip()
        self._notify_agent(f"The operator opened the {gripper_name}.")

    def activate_gripper(self, manipulator: str = "") -> None:
        """Activate the gripper in a background job."""
        self._job_runner.start_job("activation", lambda: self._supervisor.activate_gripper(manipulator))

    def submit_proposal(self, proposal: Proposal) -> None:
        """Ask the operator to approve `proposal`, now or when the latched stop is reset."""
        if self._supervisor.stop_reason:
            self._deferred_proposal = proposal
            return
        self._cancel_event = cancel_event = threading.Event()
        self._job_runner.start_job(MANUAL_MOTION_JOB, lambda: self._run_proposal(proposal, cancel_event))
        while self._job_runner.is_running(MANUAL_MOTION_JOB) and self._supervisor.phase == "idle":
            time.sleep(0.001)  # Wait for the approval request, because the next command may approve it.

    def prepare_sequence(self) -> None:
        """Cancel any pending proposal and start a manual episode. Raise if an agent or a motion is active."""
        self.cancel_pending_proposal()
        self._acquire_manual_control()
        if self._supervisor.is_busy:
            raise make_refused_error(
                RefusalCode.BUSY, "A motion is waiting or running.", "Wait for it to end."
            )

    def start_sequence(self, run_sequence: Callable[[threading.Event], bool]) -> None:
        """Run several motions as one job, which no other proposal may interrupt.

        `run_sequence` receives the event that cancels it, and returns whether it has completed.
        """
        self._cancel_event = cancel_event = threading.Event()
        self.is_sequence_running = True
        self._notify_agent("The operator ran a routine.")

        def run_job() -> None:
            try:
                if run_sequence(cancel_event):
                    self._end_completed_episode()
            finally:
                self.is_sequence_running = False

        self._job_runner.start_job(MANUAL_MOTION_JOB, run_job)

    def _run_proposal(self, proposal: Proposal, cancel_event: threading.Event) -> None:
        execution_result = self._supervisor.execute_proposal(
            proposal, cancel_event, requires_operator=True
        ).execution_result
        if execution_result is None or not execution_result.executed_segments:
            return
        result_text = (
            execution_result.refusal.cause if execution_result.refusal else execution_result.evidence
        )
        self._notify_agent(
            f"The operator ran a {execution_result.primitive_name} of their own. {result_text}".strip()
        )
        can_complete_task = get_primitive(execution_result.primitive_name).can_complete_task
        if execution_result.is_completed and can_complete_task:
            self._end_completed_episode()

    def _end_completed_episode(self) -> None:
        if self._episode_manager.harness is None:
            task_result = self._episode_manager.wait_for_task_result()
            if task_result and task_result.success:
                self._proposal_service.world_model.capture_observation()
                self._episode_manager.wait_for_task_result()  # A released object may rock during the capture.
                self._episode_manager.end_manual_episode()

    def _run_jog(self, step: Nudge | JointJog, manipulator: str) -> None:
        self.cancel_pending_proposal()
        self._acquire_manual_control()
        self._notify_agent("The operator jogged the arm.")
        self._supervisor.jog_arm(
            step, lambda: self._jog_state[0] is step and time.monotonic() < self._jog_state[1], manipulator
        )

    def _acquire_manual_control(self) -> None:
        if self._episode_manager.harness and not self._is_agent_suspended:
            raise make_refused_error(
                RefusalCode.AGENT_DRIVING, "The agent is driving.", "Wait for its proposal, or take over."
            )
        self._episode_manager.begin_manual_episode()

    def _notify_agent(self, message: str) -> None:
        if harness := self._episode_manager.harness:
            harness.notify_operator_action(message)

    def _handle_event(self, entry: TimestampedEvent) -> None:
        if isinstance(entry.event, AgentStateChanged):
            self._is_agent_suspended = entry.event.state in ("paused", "taken_over")
