"""Assigns ids to checked proposals, and keeps the one pose card of a cell."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from backend.common.errors import make_refused_error
from backend.common.identifiers import get_root_id
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import Author, PoseCard, Proposal
from backend.events.robot import CandidatesGenerated, PoseCardRendered, ProposalShown
from backend.proposals.store import ProposalStore
from backend.world.model import WorldModel


class ProposalPublisher:
    """State that the proposal services of all manipulators share.

    `edit_lock` serializes everything that changes the pose card, so concurrent edits apply in order and emit
    their events in that order. It is held while planning and rendering, which read an immutable
    `PlanningSnapshot`. Lookups and the settings never acquire it.
    """

    def __init__(
        self,
        world_model: WorldModel,
        render_card: Callable[[Proposal], PoseCard],
        check_start_state: Callable[[Proposal], str | None],
    ) -> None:
        self._event_bus = world_model.event_bus
        self._generate_id = world_model.generate_id
        self._render_card = render_card
        self._check_start_state = check_start_state
        self._cached_card: PoseCard | None = None
        self._are_candidates_withheld = False
        limits = [robot.cell.limits for robot in world_model.robot.cell_robots.values()]
        self._max_speed = min(arm_limits.max_speed for arm_limits in limits)
        self.set_speed(min(arm_limits.speed for arm_limits in limits))
        self.store = ProposalStore()
        self.edit_lock = threading.RLock()
        self.is_generator_enabled = True

    def set_speed(self, speed: float) -> None:
        """Set the speed of new proposals, limited to the lowest `max_speed` of the manipulators."""
        self.speed = min(speed, self._max_speed)

    def store_proposal(self, proposal: Proposal) -> Proposal:
        """Assign an id to a checked proposal, and store and return it."""
        id_prefix = f"{get_root_id(proposal.parent_id)}." if proposal.parent_id else "p"
        return self.store.add_proposal(replace(proposal, id=self._generate_id(id_prefix)))

    def publish_proposal(self, proposal: Proposal) -> Proposal:
        """Assign an id to a checked proposal, such as a jog, then store it and show it on the pose card."""
        with self.edit_lock:
            return self.show_proposal(self.store_proposal(proposal), proposal.author)

    def publish_candidates(self, candidates: list[Proposal], author: Author) -> CandidatesGenerated:
        """Store and emit ranked `candidates`, and show the first on the pose card."""
        with self.edit_lock:
            if self._are_candidates_withheld:
                return CandidatesGenerated(tuple(candidates))
            event = CandidatesGenerated(tuple(self.store_proposal(candidate) for candidate in candidates))
            self._event_bus.emit(event)
            if candidates:
                self.show_proposal(event.candidates[0], author)
            return event

    @contextmanager
    def withhold_candidates(self) -> Iterator[None]:
        """Make `publish_candidates` only return its candidates, so that several offers can be compared."""
        with self.edit_lock:
            were_withheld = self._are_candidates_withheld
            self._are_candidates_withheld = True
            try:
                yield
            finally:
                self._are_candidates_withheld = were_withheld

    def show_proposal(self, proposal: Proposal, author: Author) -> Proposal:
        """Show `proposal` on the pose card. Only the operator's changes enter the undo history."""
        with self.edit_lock:
            previous_proposal = self.store.current_proposal
            if proposal is not previous_proposal:
                is_undoable = (
                    author == "operator"
                    and previous_proposal is not None
                    and not self._check_start_state(previous_proposal)
                )
                self.store.set_current_proposal(proposal, "extend" if is_undoable else "clear")
                self._emit_current_proposal(proposal, author)
            return proposal

    def reissue_proposal(self) -> None:
        """Reissue the current proposal at the current speed. This does not count as an edit."""
        with self.edit_lock:
            if (proposal := self.store.current_proposal) and proposal.speed != self.speed:
                revision = self.store_proposal(replace(proposal, speed=self.speed, parent_id=proposal.id))
                self.store.set_current_proposal(revision, "clear")
                self._emit_current_proposal(revision, revision.author)

    def get_edit_parent(self, proposal_id: str, author: Author) -> Proposal:
        """Return the proposal that an edit revises. The operator's edits apply to the current revision."""
        proposal = self.store.get_proposal(proposal_id)
        if author != "operator":
            return proposal
        current_proposal = self.store.current_proposal
        if current_proposal is None or get_root_id(current_proposal.id) != get_root_id(proposal_id):
            cause = f"{proposal_id} is no longer on the card."
            raise make_refused_error(RefusalCode.NOT_ON_CARD, cause, "Nothing changed.")
        return current_proposal

    def undo_edit(self) -> None:
        """Restore the previous revision on the pose card."""
        with self.edit_lock:
            if proposal := self.store.undo_edit():
                self._emit_current_proposal(proposal, "operator")

    def redo_edit(self) -> None:
        """Restore the most recently undone revision on the pose card."""
        with self.edit_lock:
            if proposal := self.store.redo_edit():
                self._emit_current_proposal(proposal, "operator")

    def get_card(self, proposal: Proposal) -> PoseCard:
        """Return the pose card of `proposal`, rendering it unless it is cached."""
        with self.edit_lock:
            if self._cached_card is None or self._cached_card.proposal_id != proposal.id:
                self._cached_card = self._render_card(proposal)
            return self._cached_card

    def clear_proposals(self) -> None:
        """Discard all proposals and the edit history. The caller holds `edit_lock`."""
        self.store.clear_proposals()
        self._cached_card = None

    def _emit_current_proposal(self, proposal: Proposal, author: Author) -> None:
        self._event_bus.emit(ProposalShown(proposal, author, self.store.can_undo, self.store.can_redo))
        self._event_bus.emit(PoseCardRendered(self.get_card(proposal)))
