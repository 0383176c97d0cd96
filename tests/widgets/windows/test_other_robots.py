"""The console on a six-joint arm with a Robotiq gripper."""

import numpy as np
from PySide6.QtWidgets import QInputDialog

from app.gui.menu_actions import create_app_actions
from app.ipc.launch_options import LaunchOptions
from backend.config.cell import load_cell
from backend.devices.sensor_data import ArmState, GripperState
from backend.events.robot import RobotStateSampled
from backend.robot.named_poses import save_named_pose
from tests.support.scripted_window import open_scripted_console
from tests.support.urdf_samples import get_shipped_robot, replace_robot
from widgets.panels.signal_window import SignalWindow


def test_console_of_ur5_shows_six_joints_and_refuses_pose_of_panda(qtbot):
    robot = get_shipped_robot("ur5")
    panda = replace_robot(get_shipped_robot("panda"), name=robot.cell.name)
    save_named_pose(panda, "bin", panda.arm.home_q)
    q = robot.arm.home_q
    with open_scripted_console(qtbot, robot.cell) as console:
        window = console.window
        window.docks["scene"].show()
        console.inject_events(RobotStateSampled(ArmState(0.0, q, q * 0, np.zeros(3)), GripperState(0.085)))
        console.wait_until(lambda: window.viewport_panel.render_result)
        console.press_keys("Ctrl+P")
        poses = window.pendant_panel.selected_pendant.named_pose_list
        console.wait_until(poses.list_widget.count)
        poses.list_widget.setCurrentRow(1)
        assert not poses.go_button.isEnabled()
        np.testing.assert_allclose(window.pendant_panel.selected_pendant.joint_table.targets, np.degrees(q))
        signal_window = SignalWindow(window, console.state, robot)
        list(signal_window.build_plots(robot))
        signal_window.set_cursor_time(0.0)
        assert signal_window.readout_labels[0].toolTip().count(" J") == 6


def test_choose_cell_switches_to_shipped_cell(console):
    paths = []
    actions = create_app_actions(console.window, console.state, LaunchOptions(), None, dict, paths.append)
    console.window.action_registry.register_actions(actions)
    console.window.action_registry.trigger_action("choose_cell")
    dialog = console.window.findChild(QInputDialog)
    dialog.setTextValue("Simulated Kinova Gen3")
    dialog.accept()
    assert load_cell(*paths).arm.model == "gen3"
