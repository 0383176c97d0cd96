"""Proposal store."""

import numpy as np
import pytest

from backend.common.errors import RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import MotionRequest, Proposal
from backend.proposals.store import ProposalStore


def build_proposal(proposal_id):
    return Proposal(proposal_id, MotionRequest("move", np.eye(4)), "operator", "o1", None, None, None, 0.25)


@pytest.fixture
def store():
    """Return a store whose history is p1, then the current p1.1."""
    store = ProposalStore()
    for proposal_id in ("p1", "p1.1"):
        store.set_current_proposal(store.add_proposal(build_proposal(proposal_id)), "extend")
    return store


def test_get_proposal_with_unknown_id_is_refused(store):
    with pytest.raises(RefusedError) as error:
        store.get_proposal("p2")
    assert error.value.refusal.code == RefusalCode.UNKNOWN_PROPOSAL


def test_add_proposal_beyond_capacity_evicts_least_recently_used(store):
    for index in range(2, 300):
        store.add_proposal(build_proposal(f"p{index}"))
        assert store.get_proposal("p1").id == "p1"
    with pytest.raises(RefusedError):
        store.get_proposal("p1.1")


def test_consume_proposal_marks_only_that_revision(store):
    store.consume_proposal("p1")
    assert (store.is_consumed("p1"), store.is_consumed("p1.1")) == (True, False)


def test_undo_edit_restores_previous_revision(store):
    assert store.undo_edit().id == store.current_proposal.id == "p1"
    assert (store.can_undo, store.can_redo) == (False, True)


def test_undo_edit_at_first_revision_changes_nothing(store):
    store.undo_edit()
    assert store.undo_edit() is None
    assert store.current_proposal.id == "p1"


def test_redo_edit_after_undo_restores_latest_revision(store):
    store.undo_edit()
    assert store.redo_edit().id == store.current_proposal.id == "p1.1"


def test_set_current_proposal_after_undo_clears_redo_stack(store):
    store.undo_edit()
    store.set_current_proposal(build_proposal("p1.2"), "extend")
    assert (store.can_undo, store.can_redo) == (True, False)


def test_set_current_proposal_with_clear_discards_undo_stack(store):
    store.set_current_proposal(build_proposal("p2"), "clear")
    assert not store.can_undo


def test_clear_proposals_discards_current_proposal_and_consumed_ids(store):
    store.consume_proposal("p1")
    store.clear_proposals()
    assert (store.current_proposal, store.is_consumed("p1"), store.can_undo) == (None, False, False)
