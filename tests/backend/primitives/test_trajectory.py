"""Which joint paths pass the check, and where they may come near an object."""

import numpy as np
import pytest

from backend.collision.checker import solve_linear_move
from backend.collision.robot_model import get_collision_model
from backend.common.geometry import make_transform
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import MotionRequest
from backend.planning.trajectory_sampling import sample_joint_spline
from tests.support.planning_scenes import (
    BLOCK,
    CUBE,
    HOME_STATE,
    ROBOT,
    assert_continuous,
    build_carrying_state,
    build_start_state,
    get_segment_names,
    plan_motion,
)


def build_request(joints, **fields):
    path = sample_joint_spline(np.arange(len(joints)) * 0.01, np.array(joints))
    return MotionRequest("trajectory", np.eye(4), joint_path=path, **fields)


def build_line_request(start_state, *translations_m, **fields):
    joints = [start_state.q]
    for translation_m in translations_m:
        T_base_tcp = make_transform(translation_m) @ ROBOT.compute_tcp_pose(joints[-1])
        line_joints, violation = solve_linear_move(get_collision_model(ROBOT), joints[-1], T_base_tcp)
        assert violation is None
        joints += list(line_joints[1:])
    return build_request(joints, **fields)


def test_obstacle_between_two_free_points_is_refused():
    start_state = build_start_state(0.5, 0.05, 0.04)
    request = build_request([start_state.q, build_start_state(0.5, 0.35, 0.04).q])
    assert get_segment_names(plan_motion(request, start_state)) == ["move"]
    assert plan_motion(request, start_state, [BLOCK]).code == RefusalCode.COLLISION


def test_joint_limit_between_the_ends_is_refused():
    outside_q = np.append(HOME_STATE.q[:-1], ROBOT.joint_limits.upper[-1] + 0.005)
    assert plan_motion(build_request([HOME_STATE.q, outside_q, HOME_STATE.q])).code == RefusalCode.JOINT_LIMIT


def test_path_that_starts_elsewhere_is_refused():
    assert plan_motion(build_request([HOME_STATE.q + 0.1, HOME_STATE.q])).code == RefusalCode.ARM_MOVED


def test_only_the_approach_has_the_margins_of_a_grasp():
    start_state = build_start_state(0.5, -0.2, 0.25, width_m=0.046)
    request = build_line_request(start_state, (0, 0, -0.23))
    assert plan_motion(request, start_state, [CUBE]).code == RefusalCode.COLLISION
    path = plan_motion(request, start_state, [CUBE], CUBE)
    assert get_segment_names(path) == ["move", "approach"]
    assert [segment.allows_target_contact for segment in path.segments] == [False, True]
    assert_continuous(path, start_state)
    joints = np.vstack([path.segments[0].joint_waypoints, path.segments[1].joint_waypoints[1:]])
    np.testing.assert_array_equal(joints, request.joint_path.joints)


def test_finger_that_would_land_on_the_target_is_refused():
    start_state = build_start_state(0.5, -0.17, 0.2)
    request = build_line_request(start_state, (0, 0, -0.18))
    assert plan_motion(request, start_state, [CUBE], CUBE).code == RefusalCode.COLLISION


@pytest.mark.parametrize(
    ("descent_m", "expected_names"),
    [(0.1, ["move"]), (0.148, ["move", "set down"]), (0.158, ["move", "set down"])],
)
def test_descent_of_attached_object_to_its_support_is_guarded(descent_m, expected_names):
    start_state = build_carrying_state()
    path = plan_motion(build_line_request(start_state, (0, 0, -descent_m)), start_state)
    assert get_segment_names(path) == expected_names
    for segment in path.segments:
        assert segment.seeks_support == (segment.guard is not None) == (segment.name == "set down")
        if segment.guard:
            assert segment.speed_limits_m_s[1:].max() <= ROBOT.cell.limits.contact_speed_m_s


@pytest.mark.parametrize(
    "translations_m",
    [
        pytest.param([(0, 0, -0.185)], id="deep into the table"),
        pytest.param([(0, 0.3, -0.145), (0, 0.065, 0)], id="sideways into a block"),
    ],
)
def test_other_contact_of_attached_object_is_refused(translations_m):
    start_state = build_carrying_state()
    refusal = plan_motion(build_line_request(start_state, *translations_m), start_state, [BLOCK])
    assert refusal.code in (RefusalCode.TABLE, RefusalCode.COLLISION)


def test_empty_fingers_may_touch_the_table_only_in_a_guarded_step():
    start_state = build_start_state(0.5, 0, 0.03)
    assert plan_motion(build_line_request(start_state, (0, 0, -0.023)), start_state).code == RefusalCode.TABLE
    path = plan_motion(build_line_request(start_state, (0, 0, -0.023), is_straight=True), start_state)
    assert [segment.guard.force_n for segment in path.segments] == [8]
