"""How manual work, calibrations and their forks are recorded, in the real window and core."""

from pathlib import Path

import numpy as np
import pytest

from backend.devices.protocols import TaskResult
from backend.episodes.reader import EpisodeReader
from backend.events.calibration import CalibrateCameraCommand
from backend.events.commands import EndEpisodeCommand, ForkEpisodeCommand, LoadTaskCommand
from backend.events.robot import ApprovalRequested, MotionStarted


def end_episode(console):
    console.state.send_command(EndEpisodeCommand())
    console.wait_until(lambda: console.state.episode.ended_event)
    return console.state.episode.ended_event


def approve_and_wait(console):
    state = console.state
    console.press_keys("Ctrl+Return")
    console.wait_until(lambda: state.proposals.execution_result and state.cell_status.phase == "idle")
    return state.proposals.execution_result


@pytest.mark.parametrize("agent", ["operator", "outside"])
def test_fork_without_internal_agent_restores_decision_for_operator(sim_console, agent):
    state = sim_console.state
    parent_event = sim_console.core.episode_manager.begin_manual_episode(agent)
    T_base_cube = sim_console.ground_truth.get_object_pose("red cube")
    sim_console.propose_grasp()
    T_base_grasp = sim_console.proposal_pose
    parent_path = end_episode(sim_console).path
    state.send_command(LoadTaskCommand("pick-place", 7))
    sim_console.window.top_bar.seed_field.setValue(7)

    state.send_command(ForkEpisodeCommand(parent_path, 1))
    sim_console.wait_for_approval_request("grasp")
    start_event = state.episode.started_event
    assert (start_event.agent, start_event.parent_id) == ("operator", parent_event.episode_id)
    assert sim_console.window.top_bar.seed_field.value() == 0
    np.testing.assert_allclose(sim_console.ground_truth.get_object_pose("red cube"), T_base_cube, atol=1e-3)
    np.testing.assert_allclose(sim_console.proposal_pose, T_base_grasp)
    if agent == "operator":
        assert approve_and_wait(sim_console).grasp_state == "held"


def test_manual_episode_in_completed_task_is_unjudged(sim_console, monkeypatch):
    monkeypatch.setattr(sim_console.core.devices.simulator, "check_success", lambda: TaskResult(True, "done"))
    sim_console.press_keys("H")
    sim_console.wait_for_approval_request("joints")
    assert approve_and_wait(sim_console).is_completed
    assert end_episode(sim_console).outcome == "unjudged"


def test_calibration_is_one_proposal_in_its_own_episode_without_task(sim_console):
    state = sim_console.state
    sim_console.propose_grasp()
    manual_event = state.episode.started_event
    state.send_command(CalibrateCameraCommand("tour", "wrist"))
    sim_console.wait_until(lambda: state.episode.started_event is not manual_event)
    sim_console.wait_until(lambda: state.cell_status.phase == "waiting" and state.proposals.approval_request)
    assert len(state.preview.find_path().proposal.path.segments) >= 12
    state.send_command(CalibrateCameraCommand("cancel"))
    sim_console.wait_until(lambda: not sim_console.core.job_runner.is_running("calibration"))
    sim_console.wait_until(lambda: state.episode.ended_event)
    with EpisodeReader(Path(state.episode.ended_event.path)) as episode:
        assert (episode.started_event.task, episode.ended_event.outcome) == (None, "unjudged")
        assert episode.started_event.instruction == "Calibration of the camera wrist"
        assert len(episode.get_event_indices(ApprovalRequested)) == 1
        assert not episode.get_event_indices(MotionStarted)
