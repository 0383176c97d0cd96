import math

import numpy as np
import pytest

from backend.collision.checker import solve_linear_move
from backend.collision.robot_model import get_collision_model
from backend.common.geometry import compute_pose_error, make_axis_rotation, make_transform
from backend.common.refusal_codes import RefusalCode
from tests.support.box_scenes import build_robot, build_top_down_pose, get_default_robot
from tests.support.random_clutter import (
    build_robot_without_tool_boxes,
    interpolate_line_poses,
    sample_straight_move,
)
from tests.support.reference_ik import solve_reference_path


def rotate_pose(T_base_tcp, axis, angle):
    return T_base_tcp @ make_transform(rotation=make_axis_rotation(axis, angle))


def solve_wrist_rotation(start_angle, angle):
    """Solve a rotation about the approach axis from home, with the last joint at `start_angle`."""
    robot = get_default_robot()
    start_q = np.append(robot.arm.home_q[:-1], start_angle)
    T_base_goal = rotate_pose(robot.compute_tcp_pose(start_q), (0, 0, 1), angle)
    return T_base_goal, *solve_linear_move(get_collision_model(robot), start_q, T_base_goal)


@pytest.fixture(scope="module")
def random_moves():
    """Return a robot, 60 random moves, and the (move, joints) pairs of those that IK solves."""
    robot = build_robot_without_tool_boxes()
    rng = np.random.default_rng(1)
    moves = [sample_straight_move(robot, rng) for _ in range(60)]
    solutions = []
    for move in moves:
        joints, violation = solve_linear_move(get_collision_model(robot), move.start_q, move.T_base_goal)
        if violation is None:
            solutions.append((move, joints))
    assert solutions
    return robot, moves, solutions


def test_kernel_frames_with_custom_tool_match_robot_model():
    robot = build_robot(tool={"finger_length_m": 0.0939, "tcp_m": (0.01, 0, 0.14)})
    joints = np.random.default_rng(0).uniform(
        robot.joint_limits.lower, robot.joint_limits.upper + 0.8, (20, 7)
    )
    kinematics = get_collision_model(robot).compute_kinematics(joints, 0.03)
    for q, frames, tcp_m in zip(joints, kinematics.link_frames, kinematics.tcp_m, strict=True):
        np.testing.assert_allclose(frames[:11], robot.compute_link_poses(q, 0.03)[:, :3], atol=1e-8)
        np.testing.assert_allclose(tcp_m, robot.compute_tcp_pose(q)[:3, 3], atol=1e-8)


def test_line_ik_on_random_moves_keeps_tcp_on_line_in_small_steps(random_moves):
    robot, _, solutions = random_moves
    for move, joints in solutions:
        start_m = robot.compute_tcp_pose(move.start_q)[:3, 3]
        tcp_m = get_collision_model(robot).compute_kinematics(joints, 0).tcp_m - start_m
        assert np.linalg.norm(np.cross(tcp_m, tcp_m[-1]), axis=1).max() / np.linalg.norm(tcp_m[-1]) < 3e-4
        assert np.linalg.norm(np.diff(tcp_m, axis=0), axis=1).max() < 0.00305


def test_line_ik_on_random_moves_reaches_goal_within_joint_limits(random_moves):
    robot, _, solutions = random_moves
    for move, joints in solutions:
        assert max(compute_pose_error(robot.compute_tcp_pose(joints[-1]), move.T_base_goal)) < 1e-6
        assert ((joints > robot.joint_limits.lower) & (joints < robot.joint_limits.upper)).all()


def test_line_ik_on_random_moves_solves_more_than_reference_solver(random_moves):
    robot, moves, solutions = random_moves
    reference_count = 0
    for move in moves:
        tcp_poses = interpolate_line_poses(robot.compute_tcp_pose(move.start_q), move.T_base_goal)
        reference_count += solve_reference_path(robot, tcp_poses, move.start_q) is not None
    assert len(solutions) > reference_count


@pytest.mark.parametrize("angle", [0.0, 1e-7, 2.9, -2.9, math.pi])
def test_line_ik_for_pure_rotation_reaches_goal_in_small_steps(angle):
    T_base_goal, joints, violation = solve_wrist_rotation(-1.5 * np.sign(angle), angle * (1 - 1e-9))
    assert violation is None
    assert len(joints) - 1 >= abs(angle) / 0.025
    assert max(compute_pose_error(get_default_robot().compute_tcp_pose(joints[-1]), T_base_goal)) < 1e-6


def test_line_ik_for_unreachable_goal_reports_last_reachable_position():
    robot = get_default_robot()
    _, violation = solve_linear_move(
        get_collision_model(robot), robot.arm.home_q, build_top_down_pose(1.0, 0, 0.4)
    )
    refusal = violation.build_refusal("move")
    assert (refusal.code, refusal.segment_name) == (RefusalCode.NO_IK, "move")
    assert 0.6 < refusal.position_m[0] < 0.85


def test_line_ik_past_joint_limit_names_joint():
    _, _, violation = solve_wrist_rotation(2.8, 2.5)
    refusal = violation.build_refusal("move")
    assert refusal.code == RefusalCode.JOINT_LIMIT
    assert refusal.part_name in refusal.cause


def test_line_ik_on_fr3_respects_its_narrower_wrist_limit():
    T_base_goal = rotate_pose(build_top_down_pose(0.35, 0, 0.45), (0, 1, 0), -1.3)
    panda = get_default_robot()
    assert solve_linear_move(get_collision_model(panda), panda.arm.home_q, T_base_goal)[1] is None
    fr3 = build_robot(arm={"kind": "mujoco", "model": "fr3"})
    joints, _ = solve_linear_move(get_collision_model(fr3), fr3.arm.home_q, T_base_goal)
    assert joints[:-1, 5].min() > fr3.joint_limits.lower[5]
