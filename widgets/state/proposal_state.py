"""The current proposal with its candidates, pose card, approval and execution result."""

from dataclasses import replace

from backend.common.errors import Refusal
from backend.common.identifiers import get_root_id
from backend.domain.proposal import ExecutionResult, PoseCard, Proposal
from backend.events import robot as events
from backend.events.bus import Event
from backend.events.card_image import CardEnlarged
from backend.planning.primitive import MotionPrimitive
from backend.primitives.registry import get_primitive
from widgets.state.cell_status import CellStatus
from widgets.state.episode_state import EpisodeState
from widgets.state.event_predicates import DELIBERATE_END_CODES, invalidates_selection, replaces_scene
from widgets.state.topics import StateTopic, TopicPublisher


class ProposalState:
    """The proposal that the operator sees, and what the operator may do with it."""

    def __init__(self, publisher: TopicPublisher, cell_status: CellStatus, episode: EpisodeState) -> None:
        self._publisher = publisher
        self._cell_status = cell_status
        self._episode = episode
        self.reason_reset_count = 0  # Incremented whenever a typed reason no longer applies.
        self.reset()

    def reset(self) -> None:
        """Clear the proposal and everything that refers to it."""
        self.shown_event: events.ProposalShown | None = None
        self.preview_event: events.ProposalPreviewed | None = None
        self.approval_request: events.ApprovalRequested | None = None  # Set while a decision is pending.
        self.decision_event: events.ApprovalDecided | None = None
        self.execution_result: ExecutionResult | None = None
        self.stop_refusal: Refusal | None = None  # Why the latched stop interrupted a motion.
        self.pending_edit_count = 0  # While positive, the pose card lags behind the requested pose.
        self._card: PoseCard | None = None
        self.enlarged_card: CardEnlarged | None = None  # It may belong to an earlier card.
        self._clear_candidates()

    def _clear_candidates(self) -> None:
        self.candidates: tuple[Proposal, ...] = ()
        self.candidates_refusal: Refusal | None = None
        self.rejected_root_ids: frozenset[str] = frozenset()

    @property
    def displayed(self) -> Proposal | None:
        """The displayed proposal: the drag preview if there is one, otherwise the latest revision."""
        source_event = self.preview_event or self.shown_event
        return source_event.proposal if source_event else None

    @property
    def open(self) -> Proposal | None:
        """The displayed proposal, or None once it has been rejected or executed."""
        is_rejected = self.decision_event is not None and self.decision_event.answer != "approved"
        return None if is_rejected or self.execution_result is not None else self.displayed

    @property
    def primitive(self) -> MotionPrimitive | None:
        """The motion primitive of the displayed proposal."""
        proposal = self.displayed
        return get_primitive(proposal.request.primitive_name) if proposal else None

    @property
    def candidate_index(self) -> int:
        """The index of the candidate of which the displayed proposal is a revision, or -1."""
        proposal_id = self.displayed.id if self.displayed else ""
        for index, candidate in enumerate(self.candidates):
            if is_same_proposal(candidate.id, proposal_id):
                return index
        return -1

    @property
    def arrival_gripper_width_m(self) -> float:
        """The gripper width on arrival at the proposed pose, in meters."""
        if proposal := self.displayed:
            request = proposal.request
            if request.width_m is not None and not get_primitive(request.primitive_name).releases_object:
                return request.width_m
            if proposal.start_state:
                return proposal.start_state.width_m
        return self._cell_status.max_gripper_width_m

    @property
    def pose_card(self) -> PoseCard | None:
        """The pose card of `displayed`, or of an earlier revision while the new card is being rendered."""
        if self.preview_event:
            return self.preview_event.card
        if self._card and self.displayed and is_same_proposal(self._card.proposal_id, self.displayed.id):
            return self._card
        return None

    @property
    def is_display_current(self) -> bool:
        """Whether the views show the open, stored revision, and not a preview or an earlier card."""
        proposal = self.open
        card = self.pose_card
        is_card_current = card is None or (proposal is not None and card.proposal_id == proposal.id)
        return proposal is not None and self.preview_event is None and is_card_current

    @property
    def is_awaiting_decision(self) -> bool:
        """Whether the current proposal is waiting for the operator's decision."""
        return (
            self._cell_status.has_robot
            and self.shown_event is not None
            and self._cell_status.phase in ("waiting", "looking")
        )

    @property
    def is_interrupted(self) -> bool:
        """Whether a stop or a hazard ended the displayed proposal, and the operator may propose it again."""
        refusal = self.execution_result.refusal if self.execution_result else None
        return (
            refusal is not None
            and refusal.code not in DELIBERATE_END_CODES
            and self.shown_event is not None
            and self._cell_status.has_robot
            and self._cell_status.phase in ("idle", "stopped")
            and self._episode.is_running
            and not self._episode.is_agent_active
            and not self._cell_status.is_calibrating  # A calibration proposes its remaining poses itself.
        )

    @property
    def is_editable(self) -> bool:
        """Whether the current proposal can be edited, which includes during the pre-grasp pause."""
        if not self._cell_status.is_live or self._cell_status.has_core_exited or self.shown_event is None:
            return False
        if self.is_awaiting_decision:
            return True
        has_executed = self.execution_result is not None and bool(self.execution_result.executed_segments)
        return self._cell_status.phase != "moving" and not self._episode.is_agent_active and not has_executed

    @property
    def is_pose_editable(self) -> bool:
        """Whether the proposal can be edited, and its primitive has an editable pose."""
        return self.is_editable and self.primitive is not None and self.primitive.has_editable_pose

    def apply_event(self, event: Event) -> None:
        """Update the fields from `event`, and mark the changed topics."""
        self._update_pending_edit_count(event)
        match event:
            case events.PoseCardRendered():
                self._card = event.card
                self.enlarged_card = None
                self._publisher.mark_changed(StateTopic.CARD)
                return
            case CardEnlarged():
                self.enlarged_card = event
                self._publisher.mark_changed(StateTopic.CARD)
                return
            case events.CandidatesGenerated():
                self.candidates = event.candidates
                self.candidates_refusal = event.refusal
                if not event.candidates and not self.approval_request:
                    self.shown_event = None
            case events.ProposalShown():
                self.shown_event = event
                self.preview_event = None
                self.decision_event = None
                self.execution_result = None
                if self.candidate_index < 0:
                    self._clear_candidates()
            case events.ProposalPreviewed() if self.is_editable:
                self.preview_event = event
            case events.RequestRefused(author="operator"):
                self.preview_event = None
            case events.ApprovalRequested():
                self.approval_request = event
                self.decision_event = None
                self.execution_result = None  # of the revision that an edit in the pre-grasp pause ended
            case events.ApprovalDecided():
                self.approval_request = None
                self.preview_event = None
                self.decision_event = event
                if event.answer == "rejected":
                    self.rejected_root_ids |= {get_root_id(event.proposal_id)}
                self.reason_reset_count += event.decided_by == "operator"
            case events.MotionFinished():
                self.execution_result = event.execution_result
                self.stop_refusal = event.execution_result.refusal
                if invalidates_selection(event):
                    self._clear_candidates()
            case events.StatusChanged() if event.phase != "stopped" and self.stop_refusal:
                self.stop_refusal = None
            case events.StopReleased() if (result := self.execution_result) and self.stop_refusal:
                self.execution_result = replace(result, refusal=replace(self.stop_refusal, advice=""))
            case events.EpisodeEnded() | events.CoreExited():
                self.approval_request = None
                self.reason_reset_count += 1
            case _ if replaces_scene(event):
                self.reset()
                self.reason_reset_count += 1
            case _:
                return
        self._publisher.mark_changed(StateTopic.PROPOSAL)

    def _update_pending_edit_count(self, event: Event) -> None:
        match event:
            case events.ProposalShown(author="operator") | events.RequestRefused(author="operator"):
                self.pending_edit_count = max(0, self.pending_edit_count - 1)
            case events.ProposalShown() | events.NoticePosted(level="error"):
                self.pending_edit_count = 0


def is_same_proposal(proposal_id: str, other_id: str) -> bool:
    """Return whether `proposal_id` and `other_id` identify revisions of the same proposal."""
    return get_root_id(proposal_id) == get_root_id(other_id)
