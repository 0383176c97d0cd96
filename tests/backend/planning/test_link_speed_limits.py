from dataclasses import replace

import numpy as np
import pytest

from backend.collision.robot_model import get_collision_model
from backend.collision.swept_volume import append_swept_joints
from tests.support.hidden_obstacles import (
    CLEAR_ROBOT,
    build_clear_boxes,
    generate_case,
    measure_impact,
    plan_joint_move,
)
from tests.support.simulator_harness import SimulatorTestHarness
from tests.support.urdf_samples import get_shipped_robot

LIMIT_N = CLEAR_ROBOT.cell.limits.unexpected_force_n
ELBOW_LINK = 4
START_Q, GOAL_Q = CLEAR_ROBOT.arm.home_q + np.outer([-0.5, 0.5], np.eye(7)[0])
# Only the gripper's surroundings, so that the upper arm and the elbow are in unknown space.
FRONT_BOXES = build_clear_boxes(np.array([0.1, 0, 0]))[1:2]


@pytest.fixture(scope="module")
def harness():
    return SimulatorTestHarness()


def sweep_path(segment, end_index=None):
    return append_swept_joints(get_collision_model(CLEAR_ROBOT), None, segment.joint_waypoints[:end_index])


@pytest.mark.parametrize("link", [3, ELBOW_LINK, 5, 8])
def test_link_that_hits_a_hidden_block_stays_under_the_force_limit(harness, link):
    end_reason, peak_force_n = measure_impact(harness, generate_case(3, link))
    assert end_reason == "contact"
    assert 5 < peak_force_n < LIMIT_N


def test_elbow_at_the_slow_speed_alone_exceeds_the_force_limit(harness):
    case = generate_case(3, ELBOW_LINK)
    case = case._replace(segment=replace(case.segment, speed_limits_m_s=None))
    assert measure_impact(harness, case)[1] > 3 * LIMIT_N


def test_move_that_repeats_a_hit_stays_under_the_force_limit(harness):
    case = generate_case(3, ELBOW_LINK)
    measure_impact(harness, case)
    start_q, goal_q = case.segment.joint_waypoints[[0, -1]]
    executed_joints = np.linspace(start_q, harness.arm.get_state().q, 60)
    swept_joints = append_swept_joints(get_collision_model(CLEAR_ROBOT), None, executed_joints)
    (segment,) = plan_joint_move(start_q, goal_q, build_clear_boxes(case.center_m), swept_joints).segments
    assert measure_impact(harness, case._replace(segment=segment))[1] < LIMIT_N


def test_elbow_in_unknown_space_is_slow_and_marked_as_unobserved():
    (segment,) = plan_joint_move(START_Q, GOAL_Q, FRONT_BOXES).segments
    assert segment.speed_limits_m_s[1:].max() < 0.005
    assert segment.unobserved_mask[1:].all()


def test_elbow_in_swept_space_has_no_contact_speed():
    (first_segment,) = plan_joint_move(START_Q, GOAL_Q, FRONT_BOXES).segments
    (segment,) = plan_joint_move(
        GOAL_Q, (START_Q + GOAL_Q) / 2, FRONT_BOXES, sweep_path(first_segment)
    ).segments
    assert np.isinf(segment.speed_limits_m_s).all()


def test_elbow_that_leaves_swept_space_is_slow_before_its_boundary():
    (first_segment,) = plan_joint_move(START_Q, GOAL_Q, FRONT_BOXES).segments
    middle_index = len(first_segment.joint_waypoints) // 2
    (segment,) = plan_joint_move(
        START_Q, GOAL_Q, FRONT_BOXES, sweep_path(first_segment, middle_index)
    ).segments
    assert np.isinf(segment.speed_limits_m_s[: middle_index // 4]).all()
    assert np.isfinite(segment.speed_limits_m_s[middle_index - 2 :]).all()


@pytest.mark.parametrize(
    ("arm", "is_slow"), [({"kind": "mujoco"}, False), ({"kind": "franka", "host": "127.0.0.1"}, True)]
)
def test_links_in_a_cell_without_clear_boxes_are_slow_only_if_it_is_real(arm, is_slow):
    (segment,) = plan_joint_move(START_Q, GOAL_Q, (), arm=arm, cameras={}).segments
    assert (segment.speed_limits_m_s.min() < 0.0015) == is_slow


def test_knuckle_of_a_ur5_gripper_hits_a_hidden_block_under_the_force_limit():
    robot = get_shipped_robot("ur5")
    case = generate_case(405, robot.hand_link_index, robot)
    assert 0 < measure_impact(SimulatorTestHarness(robot.cell), case)[1] < LIMIT_N
