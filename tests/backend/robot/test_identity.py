"""Data that was stored for one robot, and is loaded on another."""

import json
from dataclasses import replace

import numpy as np
import pytest

from backend.common.errors import RefusedError
from backend.common.files import get_data_directory, write_atomically
from backend.common.geometry import make_axis_rotation, make_transform
from backend.common.refusal_codes import RefusalCode
from backend.robot.identity import compute_robot_identity
from backend.robot.model import RobotModel
from backend.robot.named_poses import load_named_joints, rename_named_pose, save_named_pose
from tests.support.urdf_samples import get_shipped_robot, replace_robot

ROBOTIQ = {"model": "robotiq_2f85"}


@pytest.mark.parametrize(
    ("cell_name", "gripper", "expected_changes"),
    [
        ("panda", {}, ()),
        ("fr3", {}, ()),
        ("panda", ROBOTIQ, ("gripper",)),
        ("panda", {"mount_angle_deg": 45}, ("gripper",)),
        ("gen3", {}, ("arm",)),
        ("ur5", ROBOTIQ, ("arm", "gripper")),
    ],
)
def test_list_changes_against_version_1_names_other_devices(cell_name, gripper, expected_changes):
    robot = replace_robot(get_shipped_robot(cell_name), gripper=gripper)
    assert compute_robot_identity(robot).list_changes(None) == expected_changes


@pytest.mark.parametrize("joint_index", range(6))
@pytest.mark.parametrize(("angle_rad", "is_same_arm"), [(0.001, True), (0.1, False)])
def test_has_same_arm_with_offset_of_any_joint_detects_more_than_calibration(
    joint_index, angle_rad, is_same_arm
):
    robot = get_shipped_robot("ur5")
    T_parent_joint = robot.arm.T_parent_joint.copy()
    T_parent_joint[joint_index] @= make_transform(rotation=make_axis_rotation((0, 0, 1), angle_rad))
    other_robot = RobotModel(
        robot.cell, arm=replace(robot.arm, name="renamed", T_parent_joint=T_parent_joint)
    )
    assert compute_robot_identity(other_robot).has_same_arm(compute_robot_identity(robot)) == is_same_arm


def assert_pose_is_refused(robot, name):
    with pytest.raises(RefusedError) as error_info:
        load_named_joints(robot, name)
    assert error_info.value.refusal.code == RefusalCode.OTHER_ROBOT


def test_named_poses_of_two_arms_in_one_cell_each_apply_to_their_own():
    robots = {name: replace_robot(get_shipped_robot(name), name="bench") for name in ("panda", "gen3", "ur5")}
    for name, robot in robots.items():
        save_named_pose(robot, "new", robot.arm.home_q + 0.1)
        rename_named_pose(robots["panda"], "new", name)
    for name, robot in robots.items():
        np.testing.assert_array_equal(load_named_joints(robot, name), robot.arm.home_q + 0.1)
        for other_name in robots.keys() - {name}:
            assert_pose_is_refused(robot, other_name)


def test_named_pose_of_version_1_stays_refused_on_gen3_after_a_save():
    robot = get_shipped_robot("gen3")
    content = json.dumps({"version": 1, "poses": {"bin": [0.1] * 7}}).encode()
    write_atomically(get_data_directory() / "poses" / "gen3.json", content)
    assert_pose_is_refused(robot, "bin")
    save_named_pose(robot, "tray", robot.arm.home_q)
    assert_pose_is_refused(robot, "bin")
