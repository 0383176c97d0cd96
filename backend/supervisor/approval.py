"""Approval of proposals, by the operator or automatically by the approval mode."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from backend.common.errors import RefusedError, make_refused_error
from backend.common.geometry import Nudge
from backend.common.identifiers import get_root_id
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import Proposal
from backend.events.robot import ApprovalDecided, ApprovalMode, ApprovalRequested, SupervisorPhase
from backend.proposals.service import ProposalService
from backend.supervisor.interlock import DISARMED_REFUSAL, Interlock

_POLL_INTERVAL_S = 0.02


def get_automatic_approval(proposal: Proposal, mode: ApprovalMode) -> ApprovalDecided | None:
    """Return the approval that `mode` grants, or None if the operator must decide.

    Safe mode approves only contact-free motion through observed space.
    """
    if mode == "auto":
        return ApprovalDecided(proposal.id, "approved", "auto mode")
    if mode == "safe" and _is_free_motion(proposal):
        return ApprovalDecided(proposal.id, "approved", "safe mode")
    return None


def _is_free_motion(proposal: Proposal) -> bool:
    """Return whether `proposal` touches nothing, stays in observed space and grants no envelope."""
    path = proposal.path
    if path is None or not path.has_contact_description or proposal.request.envelope is not None:
        return False
    if proposal.request.partner:  # the arms load each other through the object
        return False
    start_state = proposal.start_state
    has_attached_object = start_state is not None and start_state.attached_object is not None
    return not path.enters_unobserved_space and not any(
        segment.guard
        or segment.allows_target_contact
        or segment.moves_target
        or segment.gripper_action in ("grip", "release")
        or (segment.gripper_action and has_attached_object)
        for segment in path.segments
    )


@dataclass
class ApprovalRequest:
    """One pending operator decision. The `ApprovalManager` changes it only under its own lock."""

    response: tuple[Proposal, ApprovalDecided] | None = None  # only the first response is accepted
    is_edit_started: bool = False
    active_edit_count: int = 0


class ApprovalManager:
    """Manages the single pending decision, which applies to the proposal currently on the pose card.

    No planning, rendering or event listener runs under its lock, so a decision never waits for them.
    """

    def __init__(
        self,
        proposal_service: ProposalService,
        interlock: Interlock,
        is_busy: Callable[[], bool],
        publish_request: Callable[[ApprovalRequested], None],
    ) -> None:
        self._proposal_service = proposal_service
        self._interlock = interlock
        self._is_busy = is_busy
        self._publish_request = publish_request
        self._condition = threading.Condition()
        self._pending_request: ApprovalRequest | None = None
        self._active_edit_count = 0  # includes edits that began before the pending request
        self._external_agent_permit = interlock.permit  # external agents need approval after a stop
        self._decision_count = 0

    @property
    def is_waiting(self) -> bool:
        """Whether a proposal is waiting for the operator's decision."""
        return self._interlock.phase == "waiting" and self._find_unanswered_request() is not None

    def reset_decision_count(self, count: int = 0) -> None:
        """Number the next approval request `count + 1`, at the start of an episode or a fork."""
        self._decision_count = count

    def approve_proposal(self, proposal_id: str, reason: str = "") -> None:
        """Approve the current proposal.

        Raise `RefusedError` if it is not current, valid and pending, if an edit is in progress, or if the
        cell is disarmed.
        """
        with self._condition:
            proposal = self._get_current_proposal(proposal_id)
            if proposal.refusal:
                raise make_refused_error(
                    RefusalCode.REFUSED_PROPOSAL, f"{proposal_id} cannot run. {proposal.refusal.cause}"
                )
            if not self._interlock.is_armed:
                raise RefusedError(DISARMED_REFUSAL)
            self._submit_decision(proposal, ApprovalDecided(proposal_id, "approved", "operator", reason))

    def reject_proposal(self, proposal_id: str, reason: str = "") -> None:
        """Reject the current proposal. Raise `RefusedError` if it is not current and pending."""
        with self._condition:
            proposal = self._get_current_proposal(proposal_id)
            self._submit_decision(proposal, ApprovalDecided(proposal_id, "rejected", "operator", reason))

    @contextmanager
    def operator_edit(self) -> Iterator[bool]:
        """Enclose an operator's change of the pose card, and yield whether a decision is pending.

        Decisions are refused until the block exits. In the pre-grasp pause, the edit makes a new approval
        necessary. Raise `RefusedError` if the arm is moving.
        """
        with self._condition:
            approval_request = self._find_unanswered_request()
            if approval_request:
                approval_request.is_edit_started = True
            elif self._interlock.phase != "stopped" and self._is_busy():
                raise make_refused_error(
                    RefusalCode.MOVING,
                    "The arm is moving, so the card cannot change.",
                    "Wait, or press Stop.",
                )
            self._change_edit_count(approval_request, 1)
        try:
            yield approval_request is not None
        finally:
            self._change_edit_count(approval_request, -1)

    def reissue_waiting_proposal(self) -> None:
        """Reissue the proposal that awaits approval, if any, at the current speed."""
        with self._condition:
            if not self.is_waiting:
                return
            approval_request = self._pending_request
            self._change_edit_count(approval_request, 1)
        try:
            self._proposal_service.reissue_proposal()
        finally:
            self._change_edit_count(approval_request, -1)

    def wait_for_decision(
        self, proposal: Proposal, requires_operator: bool, is_invalidated: Callable[[], bool]
    ) -> tuple[Proposal, ApprovalDecided]:
        """Block until the mode or the operator decides. Return the affected revision and the decision."""
        approval_request = ApprovalRequest()
        permit = self._interlock.permit
        is_external = proposal.author in ("outside", "ros2")
        requires_operator |= is_external and permit is not self._external_agent_permit
        # ROS 2 has no access control, so any process in the graph can send a goal.
        requires_operator |= proposal.author == "ros2" and self._proposal_service.robot.cell.is_real
        if (
            not requires_operator
            and self._interlock.is_armed
            and (decision := get_automatic_approval(proposal, self._interlock.approval_mode))
        ):
            approval_request.response = proposal, decision
        with self._open_request(approval_request, "moving" if approval_request.response else "waiting"):
            self._decision_count += 1
            self._publish_request(ApprovalRequested(proposal.id, self._decision_count))
            while (response := self._poll_response(approval_request)) is None:
                if is_invalidated():
                    self._invalidate_request(approval_request, proposal)
        if is_external and response[1].answer == "approved":
            self._external_agent_permit = permit
        return response

    def run_pre_grasp_pause(self, continue_waiting: Callable[[], bool]) -> ApprovalRequest:
        """Accept operator input until it arrives or `continue_waiting` returns False.

        Return only after any edit has finished. `continue_waiting` must sleep for one polling period.
        """
        approval_request = ApprovalRequest()
        with self._open_request(approval_request, "looking"):
            while not (approval_request.response or approval_request.is_edit_started) and continue_waiting():
                pass
        return approval_request

    @contextmanager
    def _open_request(self, approval_request: ApprovalRequest, phase: SupervisorPhase) -> Iterator[None]:
        with self._condition:
            self._pending_request = approval_request
        try:
            self._interlock.set_phase(phase)
            yield
        finally:
            with self._condition:
                self._condition.wait_for(lambda: approval_request.active_edit_count == 0)
                self._pending_request = None

    def _find_unanswered_request(self) -> ApprovalRequest | None:
        approval_request = self._pending_request
        return approval_request if approval_request and approval_request.response is None else None

    def _change_edit_count(self, approval_request: ApprovalRequest | None, increment: int) -> None:
        with self._condition:
            self._active_edit_count += increment
            if approval_request:
                approval_request.active_edit_count += increment
            self._condition.notify_all()

    def _get_current_proposal(self, proposal_id: str) -> Proposal:
        current_proposal = self._proposal_service.current_proposal
        if self._active_edit_count:
            cause = f"{proposal_id} is being edited."
        elif current_proposal is None or current_proposal.id != proposal_id:
            cause = f"{proposal_id} is no longer on the card."
        else:
            return current_proposal
        raise make_refused_error(RefusalCode.NOT_ON_CARD, cause, "Review the pose card, and answer again.")

    def _submit_decision(self, proposal: Proposal, decision: ApprovalDecided) -> None:
        approval_request = self._find_unanswered_request()
        if approval_request is None or self._interlock.permit.revocation_reason:
            raise make_refused_error(RefusalCode.NOT_WAITING, f"{proposal.id} is not waiting for an answer.")
        approval_request.response = proposal, decision
        self._condition.notify_all()

    def _poll_response(self, approval_request: ApprovalRequest) -> tuple[Proposal, ApprovalDecided] | None:
        with self._condition:
            return self._condition.wait_for(lambda: approval_request.response, _POLL_INTERVAL_S)

    def _invalidate_request(self, approval_request: ApprovalRequest, proposal: Proposal) -> None:
        with self._condition:
            if approval_request.response is None:
                revision = self._proposal_service.current_proposal or proposal
                approval_request.response = revision, ApprovalDecided(revision.id, "voided", "supervisor")


def format_operator_changes(original_proposal: Proposal, final_proposal: Proposal, reason: str) -> str:
    """Describe the operator's changes and their reason, for the agent."""
    original_request = original_proposal.request
    final_request = final_proposal.request
    T_base_original = original_request.T_base_tcp
    changes = []
    if get_root_id(final_proposal.id) != get_root_id(original_proposal.id):
        target_text = (
            f" on {final_request.target_id}"
            if final_request.target_id != original_request.target_id and final_request.target_id
            else ""
        )
        description = f"{final_request.primitive_name}{target_text}, {final_request.label or 'their own'}"
        if final_request.manipulator != original_request.manipulator:
            description += f", with the {final_request.manipulator} arm"
        changes.append(
            f"chose {get_root_id(final_proposal.id)} ({description}) instead of {original_proposal.id}"
        )
        T_base_original = final_proposal.T_base_initial
    elif final_request.width_m is not None and final_request.width_m != original_request.width_m:
        changes.append(f"set the gripper width to {final_request.width_m * 1000:g} mm")
    nudge = Nudge.from_poses(T_base_original, final_request.T_base_tcp)
    if np.abs(nudge.components).max() >= 0.005:
        changes.append(f"nudged the pose by {nudge} (moves in base axes, turns in gripper axes)")
    if final_request.grip_force_n != original_request.grip_force_n:
        changes.append(f"set the grip force to {final_request.grip_force_n:g} N")
    if final_request.contact_force_n != original_request.contact_force_n:
        changes.append(f"set the contact force to {final_request.contact_force_n:g} N")
    sentences = [f"The operator {' and '.join(changes)}."] if changes else []
    if reason := reason or (final_proposal.reason if changes else ""):
        sentences.append(f"The operator's reason: {reason}")
    return " ".join(sentences)
