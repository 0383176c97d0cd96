"""Stop, resume, arming, approval modes and control of the agent."""

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QInputDialog

from backend.common.refusal_codes import RefusalCode
from backend.devices.sensor_data import ArmState, GripperState
from backend.events import conversation as conversation_events
from backend.events.commands import (
    ActivateGripperCommand,
    ControlAgentCommand,
    GoToPoseCommand,
    OpenGripperCommand,
    RecoverRobotCommand,
    ReleaseStopCommand,
    RetractCommand,
    SendMessageCommand,
    SetApprovalModeCommand,
    SetArmedCommand,
    SetToolServerCommand,
    StopMotionCommand,
)
from backend.events.robot import (
    MotionStarted,
    RequestRefused,
    RobotStateSampled,
    ToolServerStateChanged,
)
from tests.support.window_driver import LEFT_BUTTON, open_stepped_console


def test_stop_button_on_mouse_press_sends_stop(console):
    window = console.window
    QTest.mousePress(window.top_bar.stop_button, LEFT_BUTTON)
    assert console.pop_sent_commands() == [StopMotionCommand()]
    QTest.mouseRelease(window.top_bar.stop_button, LEFT_BUTTON)


def test_status_when_stopped_shows_badge_and_reason(console):
    window = console.window
    console.update_status(phase="stopped", reason="An unexpected 31 N.")
    assert window.top_bar.status_badge.text() == "■ STOPPED"
    assert window.warning_banner.isVisible()
    assert "An unexpected 31 N." in window.warning_banner.text_label.text()


def test_motion_shortcuts_when_stopped_send_nothing(console):
    console.update_status(phase="stopped", reason="An unexpected 31 N.")
    console.press_keys("F5", "H", "Ctrl+Shift+O")
    console.answer_dialog(is_accepted=False)
    assert console.pop_sent_commands() == []


def test_open_gripper_and_resume_when_stopped_are_sent(console):
    console.update_status(phase="stopped", reason="An unexpected 31 N.")
    console.press_keys("Ctrl+Shift+O")
    assert "fall" in console.answer_dialog(is_accepted=True)
    console.press_keys("F9")
    assert console.pop_sent_commands() == [OpenGripperCommand(), ReleaseStopCommand()]


@pytest.mark.parametrize("needs_activation", [False, True])
def test_activate_gripper_is_sent_after_confirmation_only_if_needed(console, needs_activation):
    arm_state = ArmState(0.0, np.zeros(7), np.zeros(7), np.zeros(3))
    console.inject_events(RobotStateSampled(arm_state, GripperState(0.08, needs_activation=needs_activation)))
    console.update_status(armed=True)
    console.window.action_registry.trigger_action("activate_gripper")
    if needs_activation:
        console.answer_dialog(is_accepted=True)
    assert console.pop_sent_commands() == [ActivateGripperCommand()] * needs_activation


def test_named_pose_dialog_sends_selected_pose(console):
    console.press_keys("Shift+H")
    console.wait_until(lambda: console.window.findChild(QInputDialog))
    console.window.findChild(QInputDialog).accept()
    assert console.pop_sent_commands() == [GoToPoseCommand("home")]


def test_retract_shortcut_is_sent_only_when_not_stopped(console):
    console.press_keys("Shift+R")
    assert console.pop_sent_commands() == [RetractCommand()]
    console.update_status(phase="stopped", reason="An unexpected 31 N.")
    console.press_keys("Shift+R")
    assert console.pop_sent_commands() == []


def test_continue_during_stop_in_auto_mode_is_refused_and_resume_moves_nothing(qtbot):
    with open_stepped_console(qtbot, approval_mode="auto") as console:
        cell_status = console.state.cell_status
        episode = console.state.episode
        core_events = []
        console.core.event_bus.subscribe(lambda entry: core_events.append(entry.event))

        def find_events(event_type):
            return [event for event in tuple(core_events) if isinstance(event, event_type)]

        console.press_keys("F5")
        console.wait_until(lambda: find_events(MotionStarted))
        console.press_keys("Esc")
        console.wait_until(
            lambda: cell_status.phase == "stopped" and episode.transcript.agent_status.state == "paused"
        )
        core_events.clear()
        console.sent_commands.clear()

        console.press_keys("F7")
        console.wait_until(lambda: find_events(RequestRefused))
        assert [event.refusal.code for event in find_events(RequestRefused)] == [RefusalCode.STOPPED]
        console.wait_until(lambda: cell_status.arm_state.mode != "moving")
        q_stopped = cell_status.arm_state.q
        console.press_keys("F9")
        console.wait_until(lambda: cell_status.phase != "stopped")
        qtbot.wait(1500)  # An agent that was continued would start its next motion in this time.

        assert console.pop_sent_commands() == [ControlAgentCommand("continue"), ReleaseStopCommand()]
        assert (cell_status.status.mode, cell_status.phase) == ("auto", "idle")
        assert episode.transcript.agent_status.state == "paused"
        assert find_events(MotionStarted) == []
        np.testing.assert_allclose(cell_status.arm_state.q, q_stopped, atol=1e-3)


def test_hand_back_during_stop_is_refused(sim_console):
    state = sim_console.state
    sim_console.press_keys("F5")
    sim_console.wait_for_approval_request("grasp")
    sim_console.press_keys("F4")
    sim_console.wait_until(lambda: state.episode.transcript.agent_status.state == "taken_over")
    sim_console.press_keys("Esc")
    sim_console.wait_until(lambda: state.cell_status.phase == "stopped")
    refusal_codes = []
    sim_console.core.event_bus.subscribe(
        lambda entry: (
            isinstance(entry.event, RequestRefused) and refusal_codes.append(entry.event.refusal.code)
        )
    )
    sim_console.press_keys("F4")
    assert refusal_codes == [RefusalCode.STOPPED]
    assert not state.episode.is_agent_active


def test_banner_on_real_cell_shows_disarmed(real_cell_console):
    window = real_cell_console.window
    assert window.real_robot_banner.isVisible()
    assert "REAL ROBOT · disarmed" in window.real_robot_banner.text_label.text()


def test_arm_button_requires_confirmation_and_warns_only_once(real_cell_console):
    window = real_cell_console.window
    for is_first_use in (True, False):
        real_cell_console.click_widget(window.top_bar.arm_button)
        assert real_cell_console.pop_sent_commands() == []
        assert ("no substitute" in real_cell_console.answer_dialog(is_accepted=True)) == is_first_use
        assert real_cell_console.pop_sent_commands() == [SetArmedCommand(True)]


def test_arm_button_when_armed_disarms_without_confirmation(real_cell_console):
    window = real_cell_console.window
    real_cell_console.update_status(armed=True)
    assert "ARMED" in window.real_robot_banner.text_label.text()
    real_cell_console.click_widget(window.top_bar.arm_button)
    assert real_cell_console.pop_sent_commands() == [SetArmedCommand(False)]


def test_banner_when_application_is_inactive_warns_about_escape(real_cell_console):
    window = real_cell_console.window
    QApplication.instance().applicationStateChanged.emit(Qt.ApplicationState.ApplicationInactive)
    assert "Esc cannot reach" in window.real_robot_banner.stop_hint_label.text()


def test_auto_mode_on_real_cell_requires_confirmation(real_cell_console):
    mode = real_cell_console.window.top_bar.mode_combo_box
    for is_accepted, expected_commands in ((False, []), (True, [SetApprovalModeCommand("auto", True)])):
        real_cell_console.select_next_options(mode, 2)
        real_cell_console.answer_dialog(is_accepted)
        assert real_cell_console.pop_sent_commands() == expected_commands
        assert mode.currentData() == "ask"  # the mode that the core reports


def test_status_on_faults_names_arm_mode_and_stale_camera(real_cell_console):
    window = real_cell_console.window
    real_cell_console.update_status(phase="stopped", arm_mode="reflex", stale_cameras=("wrist",))
    assert window.top_bar.arm_status_label.text() == "✗ arm: reflex"
    assert window.top_bar.camera_status_label.text() == "✗ stale: wrist"


def test_arm_fault_enables_recover_and_disables_resume(real_cell_console):
    window = real_cell_console.window
    real_cell_console.update_status(phase="stopped", arm_mode="reflex")
    real_cell_console.press_keys("F9")
    real_cell_console.wait_until(window.warning_banner.action_buttons["recover"].isVisible)
    real_cell_console.click_widget(window.warning_banner.action_buttons["recover"])
    assert real_cell_console.pop_sent_commands() == [RecoverRobotCommand()]


def test_serve_action_is_checked_only_after_core_confirms(console):
    serve = console.window.action_registry["serve"]
    serve.trigger()
    assert console.pop_sent_commands() == [SetToolServerCommand(True)]
    assert not serve.isChecked()
    console.inject_events(ToolServerStateChanged(True))
    assert serve.isChecked()
    assert "serving outside agents" in console.window.top_bar.camera_status_label.text()


def test_agent_shortcuts_send_pause_step_and_continue(console):
    console.start_episode()
    console.press_keys("F7")
    console.inject_events(conversation_events.AgentStateChanged("paused"))
    console.press_keys("F8", "F7")
    assert console.pop_sent_commands() == [
        ControlAgentCommand(action) for action in ("pause", "step", "continue")
    ]


def test_message_when_agent_asks_is_sent(console):
    console.start_episode()
    console.inject_events(conversation_events.AgentStateChanged("asking", "Which bowl?"))
    assert console.window.windowTitle().startswith("Waiting for you")
    console.press_keys("M")
    console.type_text("blue")
    console.press_keys("Return")
    assert console.pop_sent_commands() == [SendMessageCommand("blue")]


def test_rejection_reason_reaches_agent(sim_console):
    state = sim_console.state
    window = sim_console.window
    sim_console.press_keys("F5")
    sim_console.wait_for_approval_request("grasp")
    rejected_proposal = state.proposals.displayed
    sim_console.press_keys("/")
    sim_console.type_text("too near the bowl")
    sim_console.press_keys("Return", "Ctrl+Backspace")
    sim_console.wait_until(lambda: state.proposals.displayed is not rejected_proposal)
    sim_console.wait_for_approval_request("grasp")
    assert window.nudge_panel.reason_field.text() == ""
    call_entries = [entry for entry in state.episode.transcript.entries if entry.entry_type == "call"]
    assert any("too near the bowl" in entry.detail for entry in call_entries)


def test_take_over_allows_manual_motion_and_a_message(sim_console):
    state = sim_console.state
    sim_console.press_keys("F5")
    sim_console.wait_for_approval_request("grasp")
    sim_console.press_keys("F4")
    sim_console.wait_until(
        lambda: (
            state.episode.transcript.agent_status.state == "taken_over" and state.cell_status.phase == "idle"
        )
    )
    sim_console.press_keys("H")
    sim_console.wait_for_approval_request("joints")
    sim_console.press_keys("M")
    sim_console.type_text("carry on")
    sim_console.press_keys("Return", "F4")
    sim_console.wait_until(lambda: state.episode.transcript.agent_status.state != "taken_over")
    entries = state.episode.transcript.entries
    assert [entry.text for entry in entries if entry.entry_type == "operator"] == ["carry on"]
    sim_console.press_keys("Shift+F5")
    sim_console.wait_until(lambda: state.episode.ended_event)
