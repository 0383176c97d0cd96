"""Cell files with named manipulators."""

from pathlib import Path

import numpy as np
import pytest

from backend.common.errors import InputError
from backend.config.cell import CellConfig, parse_cell
from backend.robot.identity import compute_robot_identity
from backend.robot.model import RobotModel

TWO_ARMS = """
name = "pair"

[limits]
speed = 0.2
max_speed = 0.4

[manipulators.left]
base = { position_m = [0, 0.4, 0] }
arm = { kind = "mujoco" }

[manipulators.right]
base = { position_m = [1.0, -0.4, 0.1], yaw_deg = 90 }
arm = { kind = "mujoco", model = "ur5" }
gripper = { model = "robotiq_2f85" }
limits = { max_speed = 0.3 }

[cameras.wrist]
kind = "mujoco"
mount = "wrist"
manipulator = "right"
"""


def parse_text(text=TWO_ARMS):
    return parse_cell(text, Path("cell.toml"))


def test_loaded_cell_selects_first_manipulator():
    cell = parse_text()
    assert (cell.manipulator, cell.manipulator_names, cell.arm.model) == ("left", ("left", "right"), "panda")


def test_manipulator_limits_override_cell_limits_by_key():
    limits = [(view.limits.speed, view.limits.max_speed) for view in parse_text().list_manipulator_cells()]
    assert limits == [(0.2, 0.4), (0.2, 0.3)]


def test_default_workspace_follows_base_pose():
    bounds = parse_text().select_manipulator("right").tcp_bounds
    assert (*bounds.min_m, *bounds.max_m) == pytest.approx((0.55, -0.2, 0, 1.45, 0.4, 0.8))


def test_stored_view_round_trip_keeps_selection_and_stock_fingers():
    view = parse_text().select_manipulator("right")
    restored = CellConfig.model_validate_json(view.model_dump_json())
    assert restored.model_dump() == view.model_dump()
    assert restored.manipulators["right"].tool.finger_length_m == 0.051


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_key"),
    [
        ("[limits]", '[arm]\nkind = "mujoco"\n[limits]', "manipulators.NAME.arm"),
        ("[limits]", 'manipulator = "left"\narm.kind = "mujoco"\n[limits]', "manipulator: unknown"),
        ("speed = 0.2", "speed = 2", "toml: limits.speed"),
        ("max_speed = 0.3", "max_speed = 3", "manipulators.right.limits.max_speed"),
        ("yaw_deg = 90", "roll_deg = 90", "manipulators.right.base.roll_deg"),
        ("[1.0, -0.4, 0.1]", "[0, 0.3, 0]", "manipulators.right.base.position_m"),
        ("[1.0, -0.4, 0.1]", "[3, 0, 0]", "manipulators.right.base.position_m"),
        ('arm = { kind = "mujoco" }', 'arm = { kind = "franka", host = "h" }', "arm.kind"),
        ('manipulator = "right"', "", "cameras.wrist.manipulator"),
        ('manipulator = "right"', 'manipulator = "rigth"', "cameras.wrist.manipulator"),
        ('mount = "wrist"', "", "cameras.wrist.manipulator"),
        ("manipulators.right", "manipulators.Left", "letter case"),
        ("[cameras.wrist]", '[manipulators.third.arm]\nkind = "mujoco"\n[cameras.wrist]', "at most 2"),
    ],
)
def test_invalid_manipulator_table_error_names_key(old_text, new_text, expected_key):
    with pytest.raises(InputError, match=expected_key):
        parse_text(TWO_ARMS.replace(old_text, new_text))


def test_mounted_robot_poses_include_base_pose_and_identity_does_not():
    mounted = RobotModel(parse_text()).cell_robots["right"]
    unmounted = RobotModel(mounted.cell.model_copy(update={"base": type(mounted.cell.base)()}))
    q = mounted.arm.home_q
    np.testing.assert_allclose(
        mounted.compute_tcp_pose(q), mounted.T_world_base @ unmounted.compute_tcp_pose(q), atol=1e-12
    )
    assert compute_robot_identity(mounted) == compute_robot_identity(unmounted)


def test_wrist_camera_box_is_only_on_its_manipulator():
    robots = RobotModel(parse_text()).cell_robots
    assert [len(robot.end_effector_boxes) for robot in robots.values()] == [0, 1]


def parse_real_pair(first_arm, second_arm):
    return parse_text(
        f'name = "pair"\n[manipulators.a]\narm = {{ {first_arm} }}\n'
        f"[manipulators.b]\nbase.position_m = [0, 1, 0]\narm = {{ {second_arm} }}\n"
    )


@pytest.mark.parametrize(
    ("first_arm", "second_arm", "expected_key"),
    [
        ('kind = "franka", host = "robot"', 'kind = "franka", host = "Robot"', "arm.host"),
        ('kind = "ros2"', 'kind = "ros2", namespace = "/"', "arm.trajectory_action"),
        ('kind = "ros2"', 'kind = "ros2", trajectory_action = "other"', "arm.joint_states_topic"),
    ],
)
def test_manipulators_that_share_device_are_refused(first_arm, second_arm, expected_key):
    with pytest.raises(InputError, match=expected_key):
        parse_real_pair(first_arm, second_arm)


def test_arm_namespace_prefixes_relative_names_of_arm_and_gripper():
    second_arm = 'kind = "ros2", namespace = "b", wrench_topic = "/sensor"'
    cell = parse_real_pair('kind = "ros2", namespace = "a"', second_arm)
    first, second = CellConfig.model_validate_json(cell.model_dump_json()).list_manipulator_cells()
    names = second.arm.joint_states_topic, second.arm.wrench_topic, second.gripper.action
    assert names == ("/b/joint_states", "/sensor", "/b/gripper_controller/gripper_cmd")
    assert first.arm.urdf != second.arm.urdf
