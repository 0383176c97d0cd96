"""Saving and restoring the proposal service at a decision."""

from pathlib import Path

import numpy as np
import pytest

from backend.common.errors import InputError
from backend.episodes.reader import EpisodeReader
from backend.events.bus import EventBus
from backend.events.robot import CandidatesGenerated, ProposalShown, SnapshotCaptured
from backend.proposals.service import ProposalService
from backend.proposals.snapshot import restore_proposal_service, serialize_proposal_service
from backend.robot.model import RobotModel
from backend.world.model import WorldModel
from tests.support.synthetic_cell import SyntheticCell

VERSION_1_EPISODE_PATH = Path(__file__).parents[2] / "formats" / "version_1" / "episodes" / "forkable.mcap"


def record_decision(cell, state_json=None):
    """Propose a move and emit the snapshot of its decision."""
    proposal = cell.propose_move()
    state_json = state_json or serialize_proposal_service(cell.proposal_service, proposal.id)
    cell.event_bus.emit(SnapshotCaptured(1, None, "", state_json))
    return proposal


def find_last_event(entries, event_type):
    return next(entry.event for entry in reversed(entries) if isinstance(entry.event, event_type))


class Version1Decision:
    """A decision of the version 1 fixture, restored into an offline service."""

    def __init__(self, decision_number):
        with EpisodeReader(VERSION_1_EPISODE_PATH) as episode:
            robot = RobotModel(episode.started_event.cell, episode.started_event.arm_model)
            self.recorded_entries = episode.load_events_until_decision(decision_number)
        self.emitted_entries = []
        event_bus = EventBus(lambda: 0.0)
        event_bus.subscribe(self.emitted_entries.append)
        self.service = ProposalService(WorldModel(robot, event_bus, None))
        self.proposal = restore_proposal_service(self.service, self.recorded_entries)


@pytest.fixture(scope="module", params=[1, 2])
def version_1_decision(request):
    return Version1Decision(request.param)


def test_restore_reproduces_settings_and_continues_ids():
    cell = SyntheticCell()
    cell.proposal_service.set_speed(0.05)
    cell.proposal_service.set_generator_enabled(False)
    record_decision(cell)
    restored_cell = SyntheticCell()
    restore_proposal_service(restored_cell.proposal_service, cell.entries)
    assert restored_cell.proposal_service.speed == 0.05
    assert not restored_cell.proposal_service.is_generator_enabled
    assert restored_cell.propose_move().id == "p2"


def test_restore_with_contact_description_keeps_recorded_proposal():
    cell = SyntheticCell()
    proposal = record_decision(cell)
    assert restore_proposal_service(SyntheticCell().proposal_service, cell.entries) is proposal


def test_restore_without_snapshot_raises_input_error():
    cell = SyntheticCell()
    cell.propose_move()
    with pytest.raises(InputError):
        restore_proposal_service(SyntheticCell().proposal_service, cell.entries)


def test_restore_with_corrupt_snapshot_raises_input_error():
    cell = SyntheticCell()
    record_decision(cell, state_json="{")
    with pytest.raises(InputError):
        restore_proposal_service(SyntheticCell().proposal_service, cell.entries)


def test_restore_of_version_1_decision_replans_current_proposal_from_stored_start_state(version_1_decision):
    recorded_proposal = find_last_event(version_1_decision.recorded_entries, ProposalShown).proposal
    proposal = version_1_decision.proposal
    assert not recorded_proposal.path.has_contact_description
    assert proposal.path.has_contact_description
    assert (proposal.id, proposal.speed) == (recorded_proposal.id, recorded_proposal.speed)
    assert version_1_decision.service.get_stored_proposal(proposal.id) is proposal
    np.testing.assert_array_equal(proposal.request.T_base_tcp, recorded_proposal.request.T_base_tcp)
    np.testing.assert_allclose(
        proposal.path.segments[0].joint_waypoints[0], recorded_proposal.start_state.q, atol=1e-6
    )


def test_restore_of_version_1_decision_replans_last_candidates_under_their_ids(version_1_decision):
    recorded_event = find_last_event(version_1_decision.recorded_entries, CandidatesGenerated)
    candidates = find_last_event(version_1_decision.emitted_entries, CandidatesGenerated).candidates
    assert [(candidate.id, candidate.is_valid) for candidate in candidates] == [
        (candidate.id, candidate.is_valid) for candidate in recorded_event.candidates
    ]
    for candidate in candidates:
        assert version_1_decision.service.get_stored_proposal(candidate.id) is candidate
        assert candidate.path is None or candidate.path.has_contact_description
