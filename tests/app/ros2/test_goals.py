"""Validation of the goals of the standard actions."""

import math
import time

import numpy as np
import pytest

from app.ros2.goals import InvalidGoalError, TrajectoryResultCode, parse_gripper_goal, parse_trajectory_goal
from tests.support.ros2.goal_fields import build_gripper_fields, build_trajectory_fields
from tests.support.urdf_samples import get_shipped_robot

ROBOT = get_shipped_robot("ur5")
NAMES = list(ROBOT.arm.joint_names)
ROWS = np.arange(12).reshape(2, 6) / 10


def parse_trajectory(**overrides):
    return parse_trajectory_goal(ROBOT, build_trajectory_fields(ROBOT, ROWS, [1, 2]) | overrides)


def test_joints_in_any_order_are_sorted_like_the_arm():
    order = [2, 0, 5, 1, 4, 3]
    rows = ROWS[:, order].tolist()
    goal = parse_trajectory(joint_names=[NAMES[index] for index in order], positions=rows, velocities=rows)
    np.testing.assert_array_equal(goal.derivatives, [ROWS, ROWS])
    assert goal.joint_order == order


@pytest.mark.parametrize(
    ("overrides", "code_name"),
    [
        ({"joint_names": NAMES[:5]}, "INVALID_JOINTS"),
        ({"joint_names": [*NAMES[:5], NAMES[0]]}, "INVALID_JOINTS"),
        ({"joint_names": [*NAMES, "finger"]}, "INVALID_JOINTS"),
        ({"goal_tolerance": [("finger", 0.1)]}, "INVALID_JOINTS"),
        ({"path_tolerance": [(NAMES[0], math.nan)]}, "INVALID_GOAL"),
        ({"point_count": 0}, "INVALID_GOAL"),
        ({"point_count": 10_001}, "INVALID_GOAL"),
        ({"has_multi_dof_points": True}, "INVALID_GOAL"),
        ({"times_s": [1, 1]}, "INVALID_GOAL"),
        ({"times_s": [-1, 1]}, "INVALID_GOAL"),
        ({"times_s": [1, 1e9]}, "INVALID_GOAL"),
        ({"positions": [[], []]}, "INVALID_GOAL"),
        ({"positions": [[0] * 6, [0] * 5]}, "INVALID_GOAL"),
        ({"positions": [[0] * 6, [math.nan] * 6]}, "INVALID_GOAL"),
        ({"positions": [[0] * 6, [1e308] * 6]}, "INVALID_GOAL"),
        ({"velocities": [[0] * 6, []]}, "INVALID_GOAL"),
        ({"velocities": [[0] * 6, [math.inf] * 6]}, "INVALID_GOAL"),
        ({"stamp_s": 5.0}, "OLD_HEADER_TIMESTAMP"),
        ({"stamp_s": time.time() + 1e6}, "INVALID_GOAL"),
    ],
)
def test_malformed_trajectory_has_its_standard_code(overrides, code_name):
    with pytest.raises(InvalidGoalError) as error:
        parse_trajectory(**overrides)
    assert error.value.result_code == TrajectoryResultCode[code_name]


@pytest.mark.parametrize(
    ("times_s", "offset_rad"), [([1, 2], 0.3), ([0, 1], 0.3), ([0, 1], 0.004), ([0, 1], 0)]
)
def test_sampled_path_leads_from_the_arm_to_the_last_point(times_s, offset_rad):
    path = parse_trajectory(times_s=times_s).sample_path(ROWS[0] + offset_rad)
    np.testing.assert_allclose(path.joints[[0, -1]], [ROWS[0] + offset_rad, ROWS[1]])
    assert path.times_s[-1] == times_s[-1]


@pytest.mark.parametrize(
    ("model", "position", "width_m"),
    [("ur5", 0, 0.085), ("ur5", 0.8, 0), ("fr3", 0.04, 0.08), ("fr3", 0.01, 0.02)],
)
def test_gripper_position_is_that_of_the_driven_joint(model, position, width_m):
    goal = parse_gripper_goal(get_shipped_robot(model), build_gripper_fields(position))
    assert (goal.width_m, goal.force_n) == (pytest.approx(width_m, abs=0.0002), 30)


@pytest.mark.parametrize(
    "overrides",
    [
        {"positions": [math.nan]},
        {"positions": [1.5]},
        {"positions": []},
        {"efforts": [math.inf]},
        {"joint_names": ["elbow_joint"]},
    ],
)
def test_malformed_gripper_goal_is_invalid(overrides):
    with pytest.raises(InvalidGoalError):
        parse_gripper_goal(ROBOT, build_gripper_fields(0.1, **overrides))
