"""The pendant on the real core."""

import numpy as np
import pytest
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QInputDialog

from backend.common.errors import RefusedError
from backend.events.commands import ProposeMotionCommand
from backend.robot.named_poses import delete_named_pose, load_named_poses, rename_named_pose, save_named_pose
from tests.support.box_scenes import get_default_robot
from tests.support.window_driver import LEFT_BUTTON


def open_pendant(console):
    console.press_keys("Ctrl+P")
    return console.window.pendant_panel.selected_pendant


def type_target(console, field, text):
    field.setFocus()
    console.press_keys("Ctrl+A")
    console.type_text(text)


def test_typed_pose_after_approval_is_reached_and_shown(sim_console):
    sim_console.core.supervisor.poll_devices()
    sim_console.wait_until(lambda: sim_console.state.cell_status.arm_state)
    pendant = open_pendant(sim_console)
    pendant.tab_widget.setCurrentWidget(pendant.pose_table)
    for axis_index, text in ((0, "340"), (2, "450"), (5, "15")):
        type_target(sim_console, pendant.pose_table.target_fields[axis_index], text)
    sim_console.press_keys("Return")
    sim_console.wait_for_approval_request("move")
    sim_console.press_keys("Ctrl+Return")
    expected_values = pytest.approx([340, 0, 450, 0, 0, 15], abs=1)
    sim_console.wait_until(lambda: sim_console.state.proposals.execution_result)
    sim_console.wait_until(lambda: [gauge.value for gauge in pendant.pose_table.gauges] == expected_values)
    assert sim_console.state.proposals.execution_result.is_completed
    pendant.pose_table.set_values(np.arange(6.0))
    assert pendant.pose_table.targets == list(range(6))  # The typed values no longer apply.


def test_joint_jog_button_moves_only_its_joint_and_only_when_enabled(sim_console):
    def get_q():
        return sim_console.core.supervisor.get_robot_state()[0].q

    button = open_pendant(sim_console).joint_table.jog_buttons[0, 1]
    q_start = get_q()
    assert not button.isEnabled()
    sim_console.press_keys("Ctrl+J")
    QTest.mousePress(button, LEFT_BUTTON)
    sim_console.wait_until(lambda: get_q()[0] > q_start[0] + 0.02)
    QTest.mouseRelease(button, LEFT_BUTTON)
    assert sim_console.sent_commands[-1].step is None
    np.testing.assert_allclose(get_q()[1:], q_start[1:], atol=0.005)


def test_typed_joint_and_gripper_width_are_sent_as_proposals(console):
    console.inject_home_sample()
    pendant = open_pendant(console)
    type_target(console, pendant.joint_table.target_fields[0], "30")
    console.press_keys("Return")
    pendant.width_field.setValue(40)
    console.click_widget(pendant.width_button)
    assert {type(command) for command in console.sent_commands} == {ProposeMotionCommand}
    joint_request, gripper_request = (command.request for command in console.sent_commands)
    home_q = console.state.cell_status.robot.arm.home_q
    np.testing.assert_allclose(joint_request.q, [np.radians(30), *home_q[1:]])
    assert (gripper_request.primitive_name, gripper_request.width_m) == ("gripper", 0.04)


def test_named_pose_is_viewed_renamed_and_deleted(console):
    robot = console.state.cell_status.robot
    home_q = robot.arm.home_q
    save_named_pose(robot, "left", home_q + 0.1)
    pendant = open_pendant(console)
    poses = pendant.named_pose_list
    console.wait_until(poses.list_widget.count)
    poses.list_widget.setCurrentRow(1)
    assert pendant.joint_table.targets == pytest.approx(np.degrees(home_q + 0.1), abs=0.05)
    poses.rename_button.click()
    poses.findChild(QInputDialog).setTextValue("right")
    poses.findChild(QInputDialog).accept()
    console.wait_until(lambda: poses.list_widget.item(1).text() == "right")
    poses.list_widget.setCurrentRow(1)
    poses.delete_button.click()
    console.answer_dialog(is_accepted=True)
    console.wait_until(lambda: poses.list_widget.count() == 1)
    assert list(load_named_poses(robot)) == ["home"]


def test_named_pose_change_with_taken_or_unknown_name_is_refused():
    robot = get_default_robot()
    for name in ("a", "b"):
        save_named_pose(robot, name, np.zeros(7))
    with pytest.raises(RefusedError):
        rename_named_pose(robot, "a", "b")
    with pytest.raises(RefusedError):
        delete_named_pose(robot, "home")
