"""Workflow of one proposal: approval, recheck, execution and result."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from backend.common.errors import Refusal, RefusedError, make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import value_type
from backend.domain.proposal import PRE_GRASP_PAUSE_S, ExecutionResult, Proposal
from backend.events.commands import EditProposalCommand
from backend.events.robot import ApprovalDecided, MotionFinished
from backend.proposals.service import ProposalService
from backend.supervisor.approval import ApprovalManager, format_operator_changes
from backend.supervisor.coordinated_executor import CoordinatedExecutor
from backend.supervisor.envelope import EnvelopeGrant, EnvelopeManager
from backend.supervisor.execution_context import ExecutionConstraints, ExecutionContext
from backend.supervisor.executor import MotionExecutor
from backend.supervisor.interlock import MotionPermit
from backend.supervisor.recheck import recheck_proposal
from backend.supervisor.result_builder import ExecutionResultBuilder

_CANCELED_REFUSAL = Refusal(RefusalCode.WITHDRAWN, "Whoever proposed this motion has withdrawn it.")
_EDITED_REFUSAL = Refusal(RefusalCode.EDITED, "The operator edited the pose in the pre-grasp pause.")
_REJECTED_REFUSAL = Refusal(
    RefusalCode.REJECTED, "The operator rejected it in the pre-grasp pause.", "Heed their reason."
)
_ENVELOPE_ENDED_REFUSAL = Refusal(RefusalCode.ENVELOPE_ENDED, "The envelope has ended.", "Ask for a new one.")


@value_type
class ProposalOutcome:
    """Approval decision and execution result of a proposal."""

    proposal: Proposal  # revision that the decision applies to
    decision: ApprovalDecided
    execution_result: ExecutionResult | None  # None if the operator rejected the proposal
    operator_note: str  # the operator's changes and reason, for the agent


def invalidate_proposal(
    context: ExecutionContext, proposal: Proposal, refusal: Refusal, operator_note: str = ""
) -> ProposalOutcome:
    """Emit and return the outcome of a proposal that `refusal` prevented from starting."""
    decision = ApprovalDecided(proposal.id, "voided", "supervisor", refusal.cause)
    world_model = context.proposal_service.world_model
    arm_state, gripper_state = context.sensor_reader.get_robot_state()
    attached_object = world_model.attached_object
    execution_result = ExecutionResultBuilder(proposal).build_result(
        refusal,
        T_base_tcp=world_model.robot.compute_tcp_pose(arm_state.q),
        width_m=gripper_state.width_m,
        grasp_state="held" if attached_object else "none",
        attached_object=attached_object,
    )
    context.proposal_service.event_bus.emit(decision)
    context.proposal_service.event_bus.emit(MotionFinished(execution_result))
    return ProposalOutcome(proposal, decision, execution_result, operator_note)


class ExecutionWorkflow:
    """Takes one proposal and its revisions through approval, recheck and execution."""

    def __init__(
        self,
        get_context: Callable[[str], ExecutionContext],
        approvals: ApprovalManager,
        envelopes: EnvelopeManager,
        permit: MotionPermit,
        cancel_event: threading.Event,
        on_segment_end: Callable[[], None] | None = None,
    ) -> None:
        self._on_segment_end = on_segment_end
        self._get_context = get_context
        self._context = get_context("")  # of the manipulator that the latest decision moves
        self._approvals = approvals
        self._envelopes = envelopes
        self._permit = permit
        self._cancel_event = cancel_event
        self._grant: EnvelopeGrant | None = None  # envelope that covers this proposal
        self._pause_rejection: ApprovalDecided | None = None
        # The request's own manipulator, or the one whose stage was interrupted. None if nothing has moved.
        self.moved_manipulator: str | None = None

    @property
    def _proposal_service(self) -> ProposalService:
        return self._context.proposal_service

    def process_proposal(self, original_proposal: Proposal, requires_operator: bool) -> ProposalOutcome:
        """Obtain a decision and execute the proposal. Repeat after an edit in the pre-grasp pause."""
        proposal = original_proposal
        while True:
            proposal, decision = self._obtain_decision(proposal, requires_operator)
            # The operator may have chosen a candidate of another manipulator.
            self._context = self._get_context(proposal.request.manipulator)
            operator_note = format_operator_changes(
                original_proposal, proposal, decision.reason if decision.decided_by == "operator" else ""
            )
            if decision.answer == "voided":
                return invalidate_proposal(
                    self._context,
                    proposal,
                    self._permit.revocation_reason or _CANCELED_REFUSAL,
                    operator_note,
                )
            self._proposal_service.event_bus.emit(decision)
            if decision.answer == "rejected":
                self._proposal_service.record_rejection(proposal)
                return ProposalOutcome(proposal, decision, None, operator_note)
            try:
                constraints = self._prepare_execution(proposal, decision)
            except RefusedError as error:
                return invalidate_proposal(self._context, proposal, error.refusal, operator_note)
            execution_result = self._create_executor(proposal, constraints).execute_path()
            if execution_result.executed_segments:
                interrupted_manipulator = execution_result.refusal and execution_result.stage_manipulator
                self.moved_manipulator = interrupted_manipulator or execution_result.manipulator
            if rejection := self._pause_rejection:
                self._proposal_service.record_rejection(proposal)
                self._proposal_service.event_bus.emit(rejection)
                return ProposalOutcome(
                    proposal,
                    rejection,
                    execution_result,
                    format_operator_changes(original_proposal, proposal, rejection.reason),
                )
            if execution_result.is_completed and proposal.request.envelope:
                self._envelopes.grant_envelope(proposal, self._permit, self._cancel_event)
            if execution_result.refusal is None or execution_result.refusal.code != _EDITED_REFUSAL.code:
                return ProposalOutcome(proposal, decision, execution_result, operator_note)
            proposal = self._refresh_current_proposal(proposal)
            requires_operator = True

    def _create_executor(self, proposal: Proposal, constraints: ExecutionConstraints) -> MotionExecutor:
        request = proposal.request
        if request.partner is None:
            return MotionExecutor(self._context, proposal, constraints)
        names = request.manipulator, request.partner.manipulator
        return CoordinatedExecutor({name: self._get_context(name) for name in names}, proposal, constraints)

    def _obtain_decision(
        self, proposal: Proposal, requires_operator: bool
    ) -> tuple[Proposal, ApprovalDecided]:
        self._proposal_service.show_proposal(proposal, proposal.author)
        grant = self._envelopes.get_active_grant()
        if not requires_operator and grant and grant.covers_step(proposal):
            self._grant = grant
            return proposal, ApprovalDecided(proposal.id, "approved", "envelope", grant.proposal.id)
        return self._approvals.wait_for_decision(
            proposal,
            requires_operator,
            lambda: bool(self._permit.revocation_reason or self._check_cancellation()),
        )

    def _prepare_execution(self, proposal: Proposal, decision: ApprovalDecided) -> ExecutionConstraints:
        """Recheck an approved path, without replanning, and return its execution constraints."""
        proposal_service = self._proposal_service
        sensor_reader = self._context.sensor_reader
        proposal_service.consume_proposal(proposal.id)
        self._context.interlock.set_phase("moving")
        if decision.decided_by == "operator" or not sensor_reader.is_stepped:
            sensor_reader.invalidate_frames()  # require frames captured after the approval
        if self._grant:  # steps are frequent, so no observation is recorded for them
            proposal_service.world_model.update_obstacles(frames := sensor_reader.wait_for_fresh_frames())
        else:
            frames = proposal_service.world_model.capture_observation().frames
        if state_change := proposal_service.check_start_state(proposal):
            raise make_refused_error(
                RefusalCode.ARM_MOVED, f"The approval is void: {state_change}.", "Propose it again from here."
            )
        if refusal := self._permit.revocation_reason or recheck_proposal(proposal_service, proposal, frames):
            raise RefusedError(refusal)
        constraints = ExecutionConstraints(
            permit=self._permit,
            speed=min(proposal.speed, proposal_service.speed),
            check_cancellation=self._check_cancellation,
            run_pre_grasp_pause=self._run_pre_grasp_pause if decision.decided_by == "operator" else None,
            on_segment_end=partial(self._pause_after_segment, proposal) if self._on_segment_end else None,
        )
        if decision.decided_by == "safe mode":
            return replace(constraints, max_tcp_speed_m_s=proposal_service.robot.cell.limits.slow_speed_m_s)
        if self._grant and (envelope := self._grant.proposal.request.envelope) and proposal.path:
            travel_m = proposal.request.T_base_tcp[:3, 3] - proposal.path.segments[0].tcp_positions_m[0]
            guard = self._grant.compute_force_guard(travel_m, self._context.load_estimator.get_load().force_n)
            return replace(constraints, max_tcp_speed_m_s=envelope.speed_m_s, guard=guard)
        return constraints

    def _pause_after_segment(self, proposal: Proposal, segment_index: int) -> None:
        """Run the caller's callback with the arm at rest, then recheck the remaining segments."""
        assert self._on_segment_end is not None
        assert proposal.path is not None
        self._on_segment_end()
        if segment_index + 1 < len(proposal.path.segments):
            self._context.sensor_reader.invalidate_frames()
            frames = self._proposal_service.world_model.capture_observation().frames
            if refusal := recheck_proposal(self._proposal_service, proposal, frames, segment_index + 1):
                raise RefusedError(refusal)

    def _check_cancellation(self) -> Refusal | None:
        if self._grant and self._envelopes.get_active_grant() is not self._grant:
            return _ENVELOPE_ENDED_REFUSAL
        return _CANCELED_REFUSAL if self._cancel_event.is_set() else None

    def _run_pre_grasp_pause(self) -> None:
        """Pause so that the operator can inspect the wrist image and edit or reject the grasp."""
        clock = self._context.sensor_reader.clock
        deadline_s = clock.get_time() + PRE_GRASP_PAUSE_S

        def continue_waiting() -> bool:
            self._context.wait_sample_period()
            return clock.get_time() < deadline_s and not self._permit.revocation_reason

        approval_request = self._approvals.run_pre_grasp_pause(continue_waiting)
        if approval_request.response and approval_request.response[1].answer == "rejected":
            self._pause_rejection = approval_request.response[1]
            raise RefusedError(_REJECTED_REFUSAL)
        if approval_request.is_edit_started:
            raise RefusedError(_EDITED_REFUSAL)

    def _refresh_current_proposal(self, proposal: Proposal) -> Proposal:
        """Return the proposal on the pose card, replanned from the current state if it is stale."""
        proposal_service = self._proposal_service
        current_proposal = proposal_service.current_proposal or proposal
        if proposal_service.is_consumed(current_proposal.id) or proposal_service.check_start_state(
            current_proposal
        ):
            return proposal_service.revise_proposal(EditProposalCommand(current_proposal.id), "operator")
        return current_proposal
