"""Going on after a stop or a rejection."""

import numpy as np
import pytest

from backend.common.geometry import compute_pose_error
from backend.events.commands import StopMotionCommand
from backend.events.robot import MotionStarted


def stop_at_segment(console, segment_name):
    """Approve the proposal, and stop the arm when `segment_name` starts."""

    def stop_arm(entry):
        if isinstance(entry.event, MotionStarted) and entry.event.segment_name == segment_name:
            console.core.handle_command(StopMotionCommand())

    unsubscribe = console.core.event_bus.subscribe(stop_arm)
    console.press_keys("Ctrl+Return")
    console.wait_until(
        lambda: console.state.proposals.execution_result and not console.core.supervisor.is_busy
    )
    unsubscribe()


@pytest.mark.slow
def test_retry_after_stop_offers_same_grasp_and_put_back_returns_the_object(sim_console):
    state = sim_console.state
    T_base_cube = sim_console.ground_truth.get_object_pose("red cube")
    sim_console.propose_grasp()
    T_base_grasp = sim_console.proposal_pose
    stop_at_segment(sim_console, "approach")
    assert state.scene.selection is not None
    sim_console.press_keys("Ctrl+G")
    sim_console.wait_for_approval_request("grasp")
    np.testing.assert_array_equal(sim_console.proposal_pose, T_base_grasp)

    sim_console.press_keys("Ctrl+Return")
    sim_console.wait_until(lambda: state.cell_status.status.holding and state.cell_status.phase == "idle")
    sim_console.press_keys("Ctrl+Shift+G")
    sim_console.wait_for_approval_request("place")
    sim_console.press_keys("Ctrl+Return")
    sim_console.wait_until(lambda: state.proposals.execution_result)
    assert state.proposals.execution_result.grasp_state == "released"
    assert compute_pose_error(sim_console.ground_truth.get_object_pose("red cube"), T_base_cube)[0] < 0.015


def test_rejected_candidate_is_marked_and_not_offered_again(sim_console):
    state = sim_console.state
    sim_console.propose_grasp()
    T_base_rejected = sim_console.proposal_pose
    sim_console.press_keys("Ctrl+Backspace")
    panel = sim_console.window.candidates_panel
    sim_console.wait_until(lambda: panel.rows and panel.rows[0].severity == "warn")
    sim_console.propose_grasp()
    for candidate in state.proposals.candidates:
        assert not np.allclose(candidate.request.T_base_tcp, T_base_rejected, atol=1e-3)


def test_builtin_agent_after_operator_stop_proposes_same_grasp_again(sim_console):
    state = sim_console.state
    sim_console.press_keys("F5")
    sim_console.wait_for_approval_request("grasp")
    first_proposal = state.proposals.displayed
    sim_console.press_keys("Esc")
    sim_console.wait_until(lambda: state.episode.transcript.agent_status.state == "paused")
    sim_console.press_keys("F9", "F7")
    sim_console.wait_until(lambda: state.proposals.displayed is not first_proposal)
    sim_console.wait_for_approval_request("grasp")
    np.testing.assert_allclose(sim_console.proposal_pose, first_proposal.request.T_base_tcp, atol=0.02)
