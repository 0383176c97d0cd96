"""A complete pick and place, manually and with an agent on a real-time core process."""

import math
import threading

import numpy as np
import pytest

from app.gui.console import ConsoleSession
from app.ipc.launch_options import LaunchOptions
from backend.common.geometry import Nudge, compute_pose_error
from backend.events.commands import (
    SendHeartbeatCommand,
)
from tests.support.supervisor_harness import get_low_resolution_cell
from tests.support.window_driver import WindowDriver
from widgets.state.topics import StateTopic


@pytest.mark.slow
def test_manual_pick_and_place_with_two_clicks_and_two_approvals_succeeds(sim_console):
    state = sim_console.state
    sim_console.propose_grasp()
    sim_console.press_keys("Ctrl+Return")
    sim_console.wait_until(lambda: state.proposals.execution_result and state.cell_status.phase == "idle")
    assert state.proposals.execution_result.grasp_state == "held"
    assert "Grasp completed: held" in sim_console.window.pose_card_panel.status_label.text()

    sim_console.click_object("blue bowl")
    sim_console.wait_for_approval_request("place")
    sim_console.click_widget(sim_console.window.nudge_panel.approve_button)
    sim_console.wait_until(lambda: state.episode.ended_event)
    assert state.episode.ended_event.task_result.success
    assert sim_console.transcript_titles[-1] == "Simulator's verdict: ✓ success"


@pytest.fixture
def live_console(qtbot):
    cell = get_low_resolution_cell()
    cameras = {name: camera.model_copy(update={"fps": 10}) for name, camera in cell.cameras.items()}
    limits = cell.limits.model_copy(update={"speed": 0.5})
    session = ConsoleSession(
        LaunchOptions(cell.model_copy(update={"cameras": cameras, "limits": limits}), "stack-cube")
    )
    stop_event = threading.Event()

    def send_heartbeats():  # A loaded machine stalls the GUI thread; test_lifecycle.py covers that case.
        while not stop_event.wait(0.05):
            session.core_client.send_command(SendHeartbeatCommand())

    threading.Thread(target=send_heartbeats).start()
    try:
        yield WindowDriver(qtbot, session.window)
    finally:
        stop_event.set()
        session.window.close()
        session.window.deleteLater()


@pytest.mark.xdist_group("live")
def test_supervised_pick_and_place_with_nudge_and_stop_succeeds(live_console):
    window = live_console.window
    state = live_console.state
    live_console.wait_until(
        lambda: (
            window.top_bar.run_button.isEnabled()
            and len(state.scene.frames) == 3
            and window.viewport_panel.render_result
        )
    )

    window.docks["scene"].hide()  # software GL would take most of this test's time

    # Select a task and press Run.
    task_combo_box = window.top_bar.task_combo_box
    task_combo_box.setFocus()
    while task_combo_box.currentIndex() != task_combo_box.findText("pick-place"):
        live_console.press_keys(
            "Up" if task_combo_box.currentIndex() > task_combo_box.findText("pick-place") else "Down"
        )
    live_console.click_widget(window.top_bar.run_button)

    # The main agent delegates, a subagent points, and the arm waits.
    live_console.wait_for_approval_request("grasp")
    assert state.episode.started_event.task == "pick-place"
    assert window.top_bar.status_badge.text() == "◆ WAITING FOR YOU"
    subagent = next(entry for entry in state.episode.transcript.entries if entry.entry_type == "subagent")
    assert any(
        entry.image_ids for entry in state.episode.transcript.entries if subagent.key in entry.parent_contexts
    )
    assert state.scene.selection.masks[state.scene.selection.clicks[0].camera].any()
    live_console.wait_until(
        lambda: window.candidates_panel.list_widget.count() == len(state.proposals.candidates) > 1
    )
    assert window.pose_card_panel.card_view.card.proposal_id == state.proposals.displayed.id
    q_waiting = state.cell_status.arm_state.q
    initial_proposal = state.proposals.displayed

    # Select another candidate and the first again, then nudge by keys and by a number field, with an undo.
    live_console.nudge_with_keys("]")
    assert state.proposals.displayed.id != initial_proposal.id
    live_console.nudge_with_keys("[", "W", "W", "J", "J", "J", "R", "Ctrl+Z")
    live_console.click_widget(window.nudge_panel.offset_fields[1])
    with live_console.expect_revision():
        live_console.press_keys("Ctrl+A")
        live_console.type_text("-1.5")
        live_console.press_keys("Return")
    T_nudged = Nudge(dx_mm=2, dy_mm=-1.5, yaw_deg=3).apply_to_pose(initial_proposal.request.T_base_tcp)
    np.testing.assert_allclose(live_console.proposal_pose, T_nudged, atol=1e-9)
    np.testing.assert_allclose(state.cell_status.arm_state.q, q_waiting, atol=1e-3)
    live_console.press_keys("/")
    live_console.type_text("it slipped last time")
    live_console.press_keys("Return")

    # Approve. Where the fingers close, the measured joints must put the TCP at the nudged pose.
    closing_configurations = []
    state.subscribe(
        StateTopic.ROBOT,
        lambda: (
            state.cell_status.gripper_state.is_moving
            and closing_configurations.append(state.cell_status.arm_state.q)
        ),
    )
    live_console.wait_for_approval_request("grasp")
    live_console.press_keys("Ctrl+Return")
    live_console.wait_until(
        lambda: any(
            title.endswith(": held") or "not finish" in title for title in live_console.transcript_titles
        )
    )
    assert "✓ Grasp completed: held" in live_console.transcript_titles, state.proposals.execution_result
    error_m, error_rad = compute_pose_error(
        state.cell_status.robot.compute_tcp_pose(closing_configurations[-1]), T_nudged
    )
    assert error_m < 0.001
    assert error_rad < math.radians(0.5)

    live_console.wait_for_approval_request("place")
    result_text = " ".join(
        entry.detail for entry in state.episode.transcript.entries if entry.entry_type == "call"
    )
    assert "x +2 mm, y -1.5 mm, yaw +3°" in result_text
    assert "it slipped last time" in result_text

    # Esc stops the arm in mid-motion, even while typing. It keeps its grip, and resuming moves nothing.
    live_console.click_widget(window.nudge_panel.approve_button)
    live_console.press_keys("M")
    live_console.wait_until(
        lambda: state.cell_status.phase == "moving" and np.abs(state.cell_status.arm_state.dq).max() > 0.05
    )
    live_console.press_keys("Esc")
    live_console.wait_until(
        lambda: (
            state.cell_status.phase == "stopped"
            and state.proposals.execution_result
            and np.abs(state.cell_status.arm_state.dq).max() < 1e-3
        )
    )
    assert not state.proposals.execution_result.is_completed
    assert state.cell_status.status.holding
    q_stopped = state.cell_status.arm_state.q
    stopped_s = state.time_s
    live_console.click_widget(window.warning_banner.action_buttons["resume"])
    live_console.wait_until(lambda: state.cell_status.phase == "idle" and state.time_s > stopped_s + 0.5)
    np.testing.assert_allclose(state.cell_status.arm_state.q, q_stopped, atol=1e-3)

    # The agent continues. The task result is shown separately from the agent's report.
    live_console.click_widget(window.top_bar.pause_button)
    live_console.wait_for_approval_request("place")
    live_console.click_widget(window.nudge_panel.approve_button)
    live_console.wait_until(lambda: state.episode.ended_event)
    assert live_console.transcript_titles[-2:] == ["Agent's claim: done", "Simulator's verdict: ✓ success"]
    assert state.episode.ended_event.is_assisted
