import numpy as np

from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import MotionRequest
from tests.support.planning_scenes import (
    BLOCK,
    build_carrying_state,
    build_start_state,
    get_segment_names,
    plan_motion,
)


def build_width_request(width_m, allows_drop=False):
    return MotionRequest("gripper", np.eye(4), width_m, allows_drop=allows_drop)


def test_gripper_opening_into_obstacle_is_refused():
    refusal = plan_motion(build_width_request(0.08), build_start_state(0.5, 0.13, 0.03, 0.02), [BLOCK])
    assert (refusal.code, refusal.segment_name) == (RefusalCode.COLLISION, "open")


def test_gripper_opening_short_of_obstacle_is_valid():
    path = plan_motion(build_width_request(0.025), build_start_state(0.5, 0.13, 0.03, 0.02), [BLOCK])
    assert get_segment_names(path) == ["open"]


def test_gripper_opening_with_unsupported_object_is_refused():
    assert plan_motion(build_width_request(0.08), build_carrying_state()).code == RefusalCode.UNSUPPORTED


def test_gripper_opening_with_requested_drop_releases():
    (segment,) = plan_motion(build_width_request(0.08, allows_drop=True), build_carrying_state()).segments
    assert segment.gripper_action == "release"
