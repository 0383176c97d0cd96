"""The detection of an arm that moves without a command while another one moves."""

from pathlib import Path

import numpy as np
import pytest

from backend.common.refusal_codes import RefusalCode
from backend.config.cell import load_cell
from backend.devices.sensor_data import ArmState, GripperState, ManipulatorState
from backend.robot.model import RobotModel
from backend.supervisor.resting_arm_monitor import RestingArmMonitor


@pytest.fixture(scope="module")
def robot():
    return RobotModel(load_cell(Path("dual-panda")))


def build_states(robot, left_mode, right_mode, rotation_rad):
    q = robot.arm.home_q + np.eye(7)[0] * rotation_rad
    return {
        name: ManipulatorState(ArmState(0, q, np.zeros(7), np.zeros(3), mode), GripperState(0.08))
        for name, mode in (("left", left_mode), ("right", right_mode))
    }


@pytest.mark.parametrize(
    ("left_mode", "right_mode", "rotation_rad", "expected_code"),
    [
        ("moving", "ready", 0.05, RefusalCode.STRAYED),
        ("moving", "ready", 0.005, None),
        ("moving", "moving", 0.05, None),
        ("ready", "ready", 0.05, None),
    ],
)
def test_check_states_refuses_only_displaced_resting_arm(
    robot, left_mode, right_mode, rotation_rad, expected_code
):
    monitor = RestingArmMonitor(robot)
    assert monitor.check_states(build_states(robot, left_mode, right_mode, 0), True) is None
    refusal = monitor.check_states(build_states(robot, left_mode, right_mode, rotation_rad), True)
    assert (refusal and refusal.code) == expected_code


@pytest.mark.parametrize(
    ("right_mode_between", "is_executing_between", "expected_code"),
    [("ready", True, RefusalCode.STRAYED), ("ready", False, None), ("moving", True, None)],
)
def test_check_states_adds_displacements_within_one_execution(
    robot, right_mode_between, is_executing_between, expected_code
):
    monitor = RestingArmMonitor(robot)
    step_rad = 0.014  # about 5 mm
    assert monitor.check_states(build_states(robot, "moving", "ready", 0), True) is None
    assert monitor.check_states(build_states(robot, "moving", "ready", step_rad), True) is None
    states = build_states(robot, "ready", right_mode_between, step_rad)
    assert monitor.check_states(states, is_executing_between) is None
    refusal = monitor.check_states(build_states(robot, "moving", "ready", 2 * step_rad), True)
    assert (refusal and refusal.code) == expected_code
