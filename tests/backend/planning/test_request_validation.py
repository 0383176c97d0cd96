import math
from dataclasses import replace

import numpy as np
import pytest

from backend.common.errors import RefusedError
from backend.common.geometry import make_rpy_rotation, make_transform
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import (
    Envelope,
    MotionRequest,
    PlannedPath,
    StartState,
)
from backend.planning.planner import MotionPlanner
from backend.planning.request_validation import validate_pose, validate_request
from backend.primitives.registry import PRIMITIVES
from tests.support.box_scenes import (
    build_robot,
    build_top_down_pose,
)
from tests.support.planning_scenes import (
    GRASP_REQUEST,
    HOME_STATE,
    PLANNER,
    ROBOT,
    build_carrying_state,
    build_snapshot,
    plan_motion,
)

INVALID_NUMBERS = [math.nan, math.inf, -math.inf, 1e300]


def build_invalid_requests(number):
    T_base_skewed = build_top_down_pose(0.5, 0, 0.2)
    T_base_skewed[0, 1] = number
    changes = [{"T_base_tcp": build_top_down_pose(0.5, number, 0.2)}, {"T_base_tcp": T_base_skewed}]
    changes += [{"direction": np.array([0, 0, number])}, {"q": np.full(7, number)}]
    field_names = ("width_m", "distance_m", "contact_width_m", "grip_force_n", "contact_force_n")
    changes += [{field_name: number} for field_name in field_names]
    return [replace(GRASP_REQUEST, **change) for change in changes]


@pytest.mark.parametrize("number", INVALID_NUMBERS)
def test_plan_motion_with_invalid_number_is_refused(number):
    assert {plan_motion(request).code for request in build_invalid_requests(number)} == {
        RefusalCode.BAD_NUMBER
    }


@pytest.mark.parametrize("number", INVALID_NUMBERS)
def test_find_nearest_valid_pose_with_invalid_number_returns_none(number):
    for request in build_invalid_requests(number):
        assert PLANNER.find_nearest_valid_pose(request, HOME_STATE, build_snapshot(), None) is None


@pytest.mark.parametrize("number", INVALID_NUMBERS)
def test_plan_motion_with_invalid_start_state_is_refused(number):
    for start_state in (StartState(np.full(7, number), 0.08), StartState(HOME_STATE.q, number)):
        assert plan_motion(GRASP_REQUEST, start_state).code in (
            RefusalCode.BAD_NUMBER,
            RefusalCode.JOINT_LIMIT,
        )


def test_plan_motion_with_zero_direction_is_refused():
    assert plan_motion(replace(GRASP_REQUEST, direction=np.zeros(3))).code == RefusalCode.BAD_NUMBER


def test_validate_request_with_forces_above_the_limits_caps_them():
    request = validate_request(ROBOT, replace(GRASP_REQUEST, grip_force_n=100, contact_force_n=28))
    assert (request.grip_force_n, request.contact_force_n) == (70, 25)


@pytest.mark.parametrize(("force_n", "expected_forces_n"), [(5, (30, 5)), (30, (30, None)), (45, (45, None))])
def test_validate_request_raises_grip_force_to_gripper_minimum(force_n, expected_forces_n):
    request = validate_request(ROBOT, validate_request(ROBOT, replace(GRASP_REQUEST, grip_force_n=force_n)))
    assert (request.grip_force_n, request.raised_from_grip_force_n) == expected_forces_n


@pytest.mark.parametrize(
    ("request_", "expected_code"),
    [
        (GRASP_REQUEST, RefusalCode.FORCE_LIMIT),
        (MotionRequest("gripper", np.eye(4), 0.0), RefusalCode.FORCE_LIMIT),
        (MotionRequest("gripper", np.eye(4), 0.05), None),
    ],
)
def test_plan_motion_with_grip_limit_below_gripper_minimum_refuses_only_grips(request_, expected_code):
    planner = MotionPlanner(build_robot(limits={"grip_force_n": 10}), PRIMITIVES)
    result = planner.plan_motion(request_, HOME_STATE, build_snapshot(), None)
    assert getattr(result, "code", None) == expected_code


def test_validate_request_with_large_envelope_caps_region_and_speed():
    envelope = Envelope(np.array([0.5, 0, -0.1]), np.array([1.0, 0.1, 0.1]), 0.25, 10)
    envelope = validate_request(ROBOT, MotionRequest("envelope", np.eye(4), envelope=envelope)).envelope
    assert (envelope.min_m.tolist(), envelope.max_m.tolist(), envelope.speed_m_s) == (
        [0.5, 0, 0],
        [0.8, 0.1, 0.1],
        0.1,
    )


def plan_press(unexpected_force_n, **request_fields):
    robot = build_robot(limits={"unexpected_force_n": unexpected_force_n})
    request = MotionRequest("press", build_top_down_pose(0.5, 0, 0.1), 0.0, **request_fields)
    return MotionPlanner(robot, PRIMITIVES).plan_motion(request, HOME_STATE, build_snapshot(), None)


@pytest.mark.parametrize("contact_force_n", [9.5, 25])
def test_plan_motion_with_force_that_the_limit_cannot_honor_is_refused(contact_force_n):
    assert plan_press(10, contact_force_n=contact_force_n).code == RefusalCode.FORCE_LIMIT


@pytest.mark.parametrize(("unexpected_force_n", "expected_force_n"), [(13, 8), (10, 5), (6, 3)])
def test_plan_motion_with_default_force_guards_below_a_low_limit(unexpected_force_n, expected_force_n):
    guards = [segment.guard for segment in plan_press(unexpected_force_n).segments if segment.guard]
    assert [guard.force_n for guard in guards] == [pytest.approx(expected_force_n)]


def test_plan_motion_with_largest_default_contact_force_passes():
    assert isinstance(plan_press(30, contact_force_n=25), PlannedPath)


@pytest.mark.parametrize(
    ("drop_height_m", "max_drop_m", "expected_code"),
    [
        (0.03, None, None),
        (0.031, None, RefusalCode.DROP_TOO_HIGH),
        (0.05, 0.06, None),
        (0.02, 0.01, RefusalCode.DROP_TOO_HIGH),
        (math.nan, None, RefusalCode.BAD_NUMBER),
    ],
)
def test_plan_motion_with_drop_is_limited_by_the_allowance(drop_height_m, max_drop_m, expected_code):
    request = MotionRequest(
        "place",
        build_top_down_pose(0.5, 0, 0.04),
        allows_drop=True,
        drop_height_m=drop_height_m,
        max_drop_m=max_drop_m,
    )
    assert getattr(plan_motion(request, build_carrying_state()), "code", None) == expected_code


@pytest.mark.parametrize(
    "R",
    [
        np.diag([1, 1, -1]),
        np.diag([1, 0.999, 1]),
        [[1, 0, 0.001], [0, 1, 0], [0, 0, 1]],
        np.eye(3)[[1, 0, 2]],
    ],
)
def test_validate_pose_with_reflection_scale_or_shear_raises(R):
    T_base_tcp = make_transform(rotation=make_rpy_rotation(0.3, -0.8, 2.0))
    validate_pose(T_base_tcp)
    T_base_tcp[:3, :3] @= R
    with pytest.raises(RefusedError):
        validate_pose(T_base_tcp)
