import numpy as np
import pytest

from backend.collision.checker import solve_linear_move
from backend.collision.robot_model import get_collision_model
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import MotionRequest
from tests.support.box_scenes import build_top_down_pose
from tests.support.planning_scenes import ROBOT, assert_continuous, build_start_state, plan_motion

BLOCK = ((0.46, -0.04, 0), (0.54, 0.04, 0.06))
CONTACT_STATE = build_start_state(0.5, 0, 0.06 + ROBOT.fingertip_offset_m - 0.001, 0.0)
RETRACT_JOINTS = solve_linear_move(
    get_collision_model(ROBOT), CONTACT_STATE.q, build_top_down_pose(0.5, 0, 0.15)
)[0]


def plan_retraction(joints=RETRACT_JOINTS, obstacles=(BLOCK,)):
    return plan_motion(MotionRequest("retract", np.eye(4), retract_joints=joints), CONTACT_STATE, obstacles)


def test_retract_from_contact_ends_at_the_last_row():
    (segment,) = plan_retraction().segments
    np.testing.assert_allclose(segment.joint_waypoints[-1], RETRACT_JOINTS[-1])


def test_retract_with_sparse_rows_is_interpolated():
    assert_continuous(plan_retraction(RETRACT_JOINTS[[0, -1]]), CONTACT_STATE)


def test_retract_into_a_new_obstacle_is_refused():
    obstacle = ((0.45, 0.07, 0.23), (0.55, 0.12, 0.25))
    assert plan_retraction(obstacles=[BLOCK, obstacle]).code == RefusalCode.COLLISION


@pytest.mark.parametrize(
    ("joints", "expected_code"),
    [
        (None, RefusalCode.NOTHING_TO_RETRACT),
        (RETRACT_JOINTS[:1], RefusalCode.NOTHING_TO_RETRACT),
        (RETRACT_JOINTS[::-1], RefusalCode.ARM_MOVED),
        (RETRACT_JOINTS * np.nan, RefusalCode.BAD_NUMBER),
        (RETRACT_JOINTS[:, :6], RefusalCode.BAD_NUMBER),
    ],
)
def test_retract_with_invalid_joints_is_refused(joints, expected_code):
    assert plan_retraction(joints).code == expected_code
