import pytest

from backend.config.cell import CellConfig
from hardware.common.robot_lock import RobotInUseError, acquire_robot_lock
from hardware.ros2.driver import ROS2_ARM_DRIVER, format_lock_address


def build_cell(**ros2_fields):
    arm = {"kind": "ros2", "model": "ur5", "trajectory_action": "locked/follow_joint_trajectory"}
    return CellConfig.model_validate({"name": "bench", "arm": arm, "ros2": ros2_fields})


def test_open_arm_that_another_cell_file_has_open_is_refused():
    with acquire_robot_lock(format_lock_address(build_cell())), pytest.raises(RobotInUseError):
        ROS2_ARM_DRIVER.open(build_cell(python="/nonexistent/python3"))
