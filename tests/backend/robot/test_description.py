"""A modified description must reach every layer that takes a `RobotModel`."""

from dataclasses import replace

import numpy as np
import pytest

from backend.collision.checker import solve_linear_move
from backend.collision.robot_model import get_collision_model
from backend.common.errors import RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.robot.model import RobotModel
from backend.robot.named_poses import load_named_poses
from backend.sampling.grasps import sample_grasp_requests
from tests.support.box_scenes import build_top_down_pose, get_default_robot
from tests.support.sample_data import build_cube_selection

ROBOT = get_default_robot()


def replace_arm_fields(**fields):
    return RobotModel(ROBOT.cell, arm=replace(ROBOT.arm, **fields))


def replace_gripper_fields(**fields):
    return RobotModel(ROBOT.cell, gripper=replace(ROBOT.gripper, **fields))


def test_robot_model_with_copied_description_is_equal():
    assert replace_arm_fields(home_q=ROBOT.arm.home_q.copy()) == ROBOT


def test_robot_model_with_modified_description_is_unequal():
    assert replace_arm_fields(home_q=ROBOT.arm.home_q + 0.1) != ROBOT
    assert replace_gripper_fields(max_width_m=0.1) != ROBOT


@pytest.mark.parametrize(
    ("part_name", "is_arm"), [("link 7", True), ("hand", False), ("link holder", False), (None, False)]
)
def test_is_arm_part_accepts_only_arm_links(part_name, is_arm):
    assert ROBOT.is_arm_part(part_name) is is_arm


def test_named_poses_with_another_home_contain_it():
    home_q = ROBOT.arm.home_q + 0.1
    np.testing.assert_array_equal(load_named_poses(replace_arm_fields(home_q=home_q))["home"].q, home_q)


def test_arm_description_with_short_home_raises():
    with pytest.raises(ValueError, match="home_q"):
        replace(ROBOT.arm, home_q=np.zeros(6))


def test_kernel_frames_with_raised_shoulder_and_longer_hand_shift_fingers():
    T_parent_joint = ROBOT.arm.T_parent_joint.copy()
    T_parent_joint[0, 2, 3] += 0.1
    robot = RobotModel(
        ROBOT.cell,
        arm=replace(ROBOT.arm, T_parent_joint=T_parent_joint),
        gripper=replace(ROBOT.gripper, finger_root_m=ROBOT.gripper.finger_root_m + 0.02),
    )
    stock_m, modified_m = (
        get_collision_model(model)
        .compute_kinematics(ROBOT.arm.home_q[None], 0.04)
        .link_frames[0, model.left_finger_link_index, :, 3]
        for model in (ROBOT, robot)
    )
    assert modified_m - stock_m == pytest.approx((0, 0, 0.08), abs=1e-5)


def test_line_ik_with_narrower_joint_limits_is_refused():
    home_q = ROBOT.arm.home_q
    robot = replace_arm_fields(
        joint_limits=replace(ROBOT.joint_limits, lower=home_q - 0.2, upper=home_q + 0.2)
    )
    T_base_goal = build_top_down_pose(0.55, 0, 0.3)
    assert solve_linear_move(get_collision_model(ROBOT), home_q, T_base_goal)[1] is None
    _, violation = solve_linear_move(get_collision_model(robot), home_q, T_base_goal)
    assert violation.build_refusal("move").code == RefusalCode.JOINT_LIMIT


def test_grasp_sampler_with_shorter_stroke_limits_gripper_width():
    cube = build_cube_selection()
    stock_width_m, limited_width_m = (
        max(request.width_m for request in sample_grasp_requests(robot, cube, cube.points))
        for robot in (ROBOT, replace_gripper_fields(max_width_m=0.055))
    )
    assert limited_width_m <= 0.055 < stock_width_m


def test_grasp_sampler_with_stroke_below_object_width_refuses():
    cube = build_cube_selection()
    with pytest.raises(RefusedError) as error_info:
        sample_grasp_requests(replace_gripper_fields(max_width_m=0.02), cube, cube.points)
    assert error_info.value.refusal.code == RefusalCode.TOO_WIDE
