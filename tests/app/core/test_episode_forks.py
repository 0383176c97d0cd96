"""Forks, offline edits, diagnosis and rebuilt model requests of simulated episodes."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

from agents.settings import AgentSettings, BudgetSettings
from app.core.application_core import open_core
from app.core.core_client import LaunchOptions
from app.core.offline_core import open_offline_core
from backend.common.geometry import Nudge
from backend.domain.selection import DrawnShape
from backend.episodes.analysis.comparison import compare_episodes, find_first_difference
from backend.episodes.analysis.decisions import extract_decisions, find_selection
from backend.episodes.analysis.diagnosis import diagnose_episode
from backend.episodes.analysis.summary import load_summary_dict
from backend.episodes.export.model_requests import build_model_request
from backend.episodes.reader import EpisodeReader
from backend.events.commands import (
    EditProposalCommand,
    ForkEpisodeCommand,
    RunEpisodeCommand,
    SelectPixelCommand,
)
from backend.events.conversation import MessageAdded
from backend.events.robot import (
    ApprovalRequested,
    CandidatesGenerated,
    MotionFinished,
    PoseCardRendered,
    ProposalShown,
)
from hardware.sim.ground_truth import GroundTruth
from tests.support.diagnosis import FAULT_INJECTORS, inject_missed_placement, run_fault_episode
from tests.support.messages_server import FAKE_API_KEY, FakeMessagesServer
from tests.support.supervisor_harness import (
    get_low_resolution_cell,
    isolate_user_directories,
    open_supervisor_harness,
)

pytestmark = pytest.mark.xdist_group("fork")


def run_in_new_core(command, output_directory):
    """Run an episode, and return its path and the final pose of the red cube."""
    with open_core(get_low_resolution_cell()) as core:
        path = core.run_episode(command, output_directory).path
        return SimpleNamespace(path=path, T_base_cube=GroundTruth(core.devices).get_object_pose("red cube"))


def cancel_episode_on(core, event_type):
    core.event_bus.subscribe(
        lambda entry: isinstance(entry.event, event_type) and core.episode_manager.cancel_episode()
    )


def shift_request(request, dz_mm):
    return dataclasses.replace(request, T_base_tcp=Nudge(dz_mm=dz_mm).apply_to_pose(request.T_base_tcp))


class OfflineSession:
    """An offline core on a recorded decision, with an event log."""

    def __init__(self, episode_path, decision_number, refusal_index=None):
        self.entries = []
        options = LaunchOptions(
            recorded_decision=(episode_path, decision_number), refusal_index=refusal_index
        )
        self.handle_command = open_offline_core(options, self.entries.append, lambda _cameras: None)

    @property
    def current_proposal(self):
        return self.get_last_event(ProposalShown).proposal

    def get_last_event(self, event_type):
        return next(entry.event for entry in reversed(self.entries) if isinstance(entry.event, event_type))

    def nudge_proposal(self, dz_mm):
        self.handle_command(EditProposalCommand(self.current_proposal.id, Nudge(dz_mm=dz_mm)))
        return self.current_proposal


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    """Run a successful episode with two decisions."""
    with isolate_user_directories(tmp_path_factory.mktemp("user")):
        command = RunEpisodeCommand("stack-cube", 1, agent="builtin")
        return run_in_new_core(command, tmp_path_factory.mktemp("parent"))


@pytest.fixture(scope="module", params=[1, 2])
def unedited_fork(request, parent, tmp_path_factory):
    with isolate_user_directories(tmp_path_factory.mktemp("user")):
        fork = run_in_new_core(
            ForkEpisodeCommand(parent.path, request.param), tmp_path_factory.mktemp("fork")
        )
    fork.decision_number = request.param
    return fork


@pytest.fixture(scope="module")
def failed_fork_path(parent, tmp_path_factory):
    """Fork the first decision with a grasp 50 mm too high, and end after that motion."""
    with EpisodeReader(parent.path) as episode:
        high_request = shift_request(extract_decisions(episode)[0].request, 50)
    with (
        isolate_user_directories(tmp_path_factory.mktemp("user")),
        open_core(get_low_resolution_cell()) as core,
    ):
        cancel_episode_on(core, MotionFinished)
        command = ForkEpisodeCommand(parent.path, 1, high_request)
        return core.run_episode(command, tmp_path_factory.mktemp("failed")).path


@pytest.fixture(scope="module")
def offline_correction(failed_fork_path, tmp_path_factory):
    """Nudge the failed grasp into the table, then to the height of the cube."""
    with isolate_user_directories(tmp_path_factory.mktemp("user")):
        session = OfflineSession(failed_fork_path, 1)
        return SimpleNamespace(
            colliding_proposal=session.nudge_proposal(-90),
            corrected_proposal=session.nudge_proposal(42),
            card=session.get_last_event(PoseCardRendered).card,
        )


def test_fork_without_edit_reproduces_final_object_pose(parent, unedited_fork):
    # The grip amplifies rounding differences of 1e-16 rad in the replanned approach.
    np.testing.assert_allclose(unedited_fork.T_base_cube, parent.T_base_cube, atol=1e-4)


def test_fork_without_edit_reproduces_decisions_and_outcome(parent, unedited_fork):
    with EpisodeReader(parent.path) as parent_episode, EpisodeReader(unedited_fork.path) as fork_episode:
        assert parent_episode.ended_event.outcome == fork_episode.ended_event.outcome == "success"
        assert find_first_difference(compare_episodes(parent_episode, fork_episode)) is None


def test_fork_records_parent_id_and_decision(parent, unedited_fork):
    with EpisodeReader(parent.path) as parent_episode, EpisodeReader(unedited_fork.path) as fork_episode:
        assert fork_episode.started_event.parent_id == parent_episode.started_event.episode_id
        assert fork_episode.started_event.parent_decision == unedited_fork.decision_number


def test_fork_with_grasp_above_object_is_diagnosed_as_empty_grasp(failed_fork_path):
    summary = load_summary_dict(failed_fork_path)
    assert (summary["cause"], summary["cause_decision"]) == ("empty_grasp", 1)


def test_offline_nudge_into_table_is_refused(offline_correction):
    assert offline_correction.colliding_proposal.refusal is not None


def test_offline_nudge_to_object_is_valid_and_rendered(offline_correction):
    assert offline_correction.corrected_proposal.is_valid
    assert offline_correction.card.proposal_id == offline_correction.corrected_proposal.id


@pytest.mark.slow
def test_fork_of_failed_grasp_with_corrected_pose_succeeds(failed_fork_path, offline_correction, tmp_path):
    command = ForkEpisodeCommand(failed_fork_path, 1, offline_correction.corrected_proposal.request)
    summary = load_summary_dict(run_in_new_core(command, tmp_path).path)
    assert (summary["outcome"], summary["motions"]) == ("success", 2)


def test_offline_selection_on_recorded_depth_offers_valid_candidate_at_object(parent):
    with EpisodeReader(parent.path) as episode:
        place_decision = extract_decisions(episode)[1]
        green_cube = find_selection(episode, place_decision.request.target_id, place_decision.request_index)
    session = OfflineSession(parent.path, 1)
    session.handle_command(SelectPixelCommand(green_cube.clicks[0]))
    best_candidate = session.get_last_event(CandidatesGenerated).candidates[0]
    assert best_candidate.is_valid
    np.testing.assert_allclose(
        best_candidate.request.T_base_tcp[:2, 3], green_cube.measurements.center_m[:2], atol=0.01
    )


@pytest.mark.slow
def test_object_displaced_after_release_is_diagnosed_as_missed_placement(tmp_path):
    seed = FAULT_INJECTORS.index(inject_missed_placement)
    _, episode_path = run_fault_episode(seed, tmp_path, get_low_resolution_cell())
    summary = load_summary_dict(episode_path)
    assert summary["cause"] == "missed_placement"
    assert "did not stay" in summary["diagnosis"]


@pytest.fixture(scope="module")
def refused_episode(tmp_path_factory):
    """Record an episode whose only proposal is a grasp 40 mm too low."""
    with isolate_user_directories(tmp_path_factory.mktemp("user")), open_supervisor_harness() as harness:
        harness.core.episode_manager.begin_manual_episode()
        low_request = shift_request(harness.propose_grasp("red cube").request, -40)
        refusal = harness.proposal_service.create_proposal(low_request, "agent").refusal
        path = harness.core.episode_manager.end_manual_episode().path
    with EpisodeReader(path) as episode:
        return SimpleNamespace(path=path, refusal=refusal, finding=diagnose_episode(episode).primary_finding)


def test_episode_ending_in_refusal_is_diagnosed_as_refused_paths(refused_episode):
    assert refused_episode.finding.cause == "refused_paths"


def test_refusal_without_decision_is_reproduced_offline_and_correctable(refused_episode):
    session = OfflineSession(refused_episode.path, 0, refused_episode.finding.event_index)
    assert session.current_proposal.refusal.code == refused_episode.refusal.code
    assert session.nudge_proposal(40).is_valid


def test_model_requests_rebuilt_from_episode_include_every_sent_request(tmp_path, monkeypatch):
    with FakeMessagesServer() as server, open_core(get_low_resolution_cell()) as core:
        monkeypatch.setenv("ANTHROPIC_API_KEY", FAKE_API_KEY)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        core.episode_manager.agent_settings = AgentSettings(budget=BudgetSettings(calls=3))
        cancel_episode_on(core, ApprovalRequested)
        path = core.run_episode(RunEpisodeCommand("stack-cube", 1, agent="claude"), tmp_path).path
    with EpisodeReader(path) as episode:
        prompt_indices = [
            record.index for record in episode.iter_events(MessageAdded) if record.event.speaker == "user"
        ]
        rebuilt_requests = [
            build_model_request(episode, index) | {"stream": True} for index in prompt_indices
        ]
    assert len(server.requests) == 2
    assert all(request in rebuilt_requests for request in server.requests)


def test_fork_keeps_obstacle_drawn_since_its_parent(parent, tmp_path):
    shape = DrawnShape("glass", "box", "obstacle", np.array([0.7, 0.4, 0.05]), np.full(3, 0.05))
    with open_core(get_low_resolution_cell()) as core:
        world_model = core.proposal_service.world_model
        world_model.add_shape(shape)
        cancel_episode_on(core, ApprovalRequested)
        core.run_episode(ForkEpisodeCommand(parent.path, 1), tmp_path)
        assert world_model.drawn_shapes == (shape,)
