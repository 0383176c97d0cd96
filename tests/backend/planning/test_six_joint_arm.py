"""IK branches and singularities of the UR5."""

import math
from dataclasses import replace

import numpy as np
import pytest

from backend.collision.checker import solve_linear_move
from backend.collision.robot_model import get_collision_model
from backend.common.geometry import compute_pose_error, make_transform
from backend.common.refusal_codes import RefusalCode
from backend.devices.compliance import Compliance
from backend.domain.contact_motion import ContactStroke
from backend.domain.proposal import PlannedPath, StartState
from backend.planning.collision_context import CollisionContext
from backend.planning.goal_configurations import find_ik_solutions
from backend.planning.planner import MotionPlanner
from backend.planning.segments import build_linear_segment
from backend.primitives.registry import PRIMITIVES
from tests.support.box_scenes import build_obstacle_map, build_top_down_pose
from tests.support.path_oracle import compare_with_oracle
from tests.support.urdf_samples import get_shipped_robot

ROBOT = get_shipped_robot("ur5")
# The wrist is singular where joint 5 is 0.
SIDEWAYS_Q = np.array([-0.6, -1.3, 1.5, -0.9, 0.0, 0.0])


def turn_wrist(angle_rad):
    return SIDEWAYS_Q + np.eye(6)[4] * angle_rad


def find_line_refusal(start_q, T_base_goal):
    violation = solve_linear_move(get_collision_model(ROBOT), start_q, T_base_goal)[1]
    return violation and violation.build_refusal("move")


def find_solutions(start_q, T_base_tcp):
    solutions = find_ik_solutions(get_collision_model(ROBOT), start_q, T_base_tcp, is_near_only=False)
    return np.array([solution.q for solution in solutions])


def test_pose_ik_finds_each_of_the_eight_branches_once():
    T_base_tcp = build_top_down_pose(0.45, 0.1, 0.2)
    joints = find_solutions(ROBOT.arm.home_q, T_base_tcp)
    branches = {(round(math.cos(q[0]), 3), math.sin(q[2]) > 0, math.sin(q[4]) > 0) for q in joints}
    assert len(joints) == len(branches) == 8
    assert max(max(compute_pose_error(ROBOT.compute_tcp_pose(q), T_base_tcp)) for q in joints) < 1e-4


def test_pose_ik_keeps_a_multi_turn_joint_near_its_start():
    start_q = ROBOT.arm.home_q + np.eye(6)[5] * math.tau
    joints = find_solutions(start_q, ROBOT.compute_tcp_pose(start_q + 0.1))
    np.testing.assert_allclose(joints[0], start_q + 0.1, atol=1e-4)


def test_pose_ik_omits_a_singular_branch():
    joints = find_solutions(ROBOT.arm.home_q, ROBOT.compute_tcp_pose(turn_wrist(0.005)))
    assert len(joints)
    assert np.abs(np.sin(joints[:, 4])).min() > 0.03


@pytest.mark.parametrize(
    ("start_q", "T_base_goal", "code", "part_name"),
    [
        (turn_wrist(0.3), ROBOT.compute_tcp_pose(turn_wrist(-0.3)), RefusalCode.JOINT_JUMP, "wrist"),
        (ROBOT.arm.home_q, build_top_down_pose(-0.2, 0, 0.44), RefusalCode.JOINT_JUMP, "shoulder"),
        (ROBOT.arm.home_q, build_top_down_pose(1.2, 0, 0.3), RefusalCode.NO_IK, "arm"),
    ],
)
def test_straight_move_into_a_singularity_is_refused_by_its_name(start_q, T_base_goal, code, part_name):
    refusal = find_line_refusal(start_q, T_base_goal)
    assert (refusal.code, refusal.part_name) == (code, part_name)


def test_straight_move_away_from_a_singularity_is_accepted():
    assert find_line_refusal(turn_wrist(0.015), ROBOT.compute_tcp_pose(turn_wrist(0.3))) is None


def test_jog_through_a_singularity_is_refused_unless_it_turns_a_joint():
    planner = MotionPlanner(ROBOT, PRIMITIVES)
    start_state, goal_q = StartState(turn_wrist(0.1), 0.08), turn_wrist(-0.1)
    T_base_goal = ROBOT.compute_tcp_pose(goal_q)
    assert planner.plan_jog(start_state, T_base_goal, None).code == RefusalCode.JOINT_JUMP
    assert isinstance(planner.plan_jog(start_state, T_base_goal, None, goal_q=goal_q), PlannedPath)


@pytest.mark.parametrize(("wrist_angle_rad", "is_refused"), [(0.05, True), (0.3, False)])
def test_compliant_stroke_needs_more_distance_from_a_singularity_than_a_line(wrist_angle_rad, is_refused):
    q = turn_wrist(wrist_angle_rad)
    T_base_goal = make_transform((0, 0, 0.005)) @ ROBOT.compute_tcp_pose(q)
    context = CollisionContext(ROBOT, build_obstacle_map(ROBOT).snapshot, None, None)
    segment = build_linear_segment(context, "push", q, T_base_goal, 0.08, "free")
    compliance = Compliance(np.eye(3), np.full(6, 100.0), np.full(6, 0.001), np.zeros(3))
    checks = context.iter_segment_checks(replace(segment, stroke=ContactStroke(compliance, 10, 1)))
    codes = [result.violation.build_refusal(name).code for name, result in checks if result.violation]
    assert codes == [RefusalCode.JOINT_JUMP] * is_refused


def test_checker_accepts_no_path_that_the_mesh_oracle_finds_colliding():
    statistics = compare_with_oracle(ROBOT, range(1), 25)
    assert statistics.accepted_count >= 5
    assert statistics.colliding_accepted_count == 0
