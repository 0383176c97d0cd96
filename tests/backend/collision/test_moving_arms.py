"""The check of two arms that move at the same time, and their common timing."""

from pathlib import Path

import numpy as np
import pytest

from backend.collision.moving_arms import ArmPath, check_moving_arms
from backend.common.refusal_codes import RefusalCode
from backend.config.cell import load_cell
from backend.domain.proposal import PathSegment
from backend.planning.time_parameterization import parameterize_synchronized_segments
from backend.robot.model import RobotModel

LEFT, RIGHT = RobotModel(load_cell(Path("dual-panda"))).cell_robots.values()
INWARD_RAD = 1.3  # of the first joint, at which a gripper is midway between the bases


def build_swing(robot, *angles_rad):
    joints = np.tile([0, -0.3, 0, -2.2, 0, 1.9, 0.8], (81, 1))
    joints[:, 0] = np.interp(np.linspace(0, 1, 81), np.linspace(0, 1, len(angles_rad)), angles_rad)
    return ArmPath(robot, joints, 0.08)


def test_arms_at_same_place_at_same_time_are_refused():
    refusal = check_moving_arms(
        build_swing(LEFT, 0, -INWARD_RAD, 0), build_swing(RIGHT, 0, INWARD_RAD, 0), 0.03, "carry"
    )
    assert refusal.code == RefusalCode.OTHER_ARM


def test_arms_at_same_place_at_different_times_pass():
    left, right = build_swing(LEFT, -INWARD_RAD, 0, 0), build_swing(RIGHT, 0, 0, INWARD_RAD)
    assert check_moving_arms(left, right, 0.03, "carry") is None


def test_synchronized_trajectories_keep_equal_progress_and_slower_limit():
    arm_segments = []
    for (robot, joints, width_m), speed_m_s in (
        (build_swing(LEFT, 0, 0.2), 0.5),
        (build_swing(RIGHT, 0, 0.1), 0.02),
    ):
        positions_m = np.array([robot.compute_tcp_pose(q)[:3, 3] for q in joints])
        limits_m_s = np.full(len(joints), speed_m_s)
        segment = PathSegment(
            "carry", joints, positions_m, limits_m_s < 0, width_m, speed_limits_m_s=limits_m_s
        )
        arm_segments.append((robot, segment))
    (left, right), waypoint_times_s = parameterize_synchronized_segments(arm_segments, 0.25, None)
    np.testing.assert_allclose(left.q[:, 0], 2 * right.q[:, 0], atol=1e-9)
    length_m = np.linalg.norm(np.diff(positions_m, axis=0), axis=1).sum()
    assert waypoint_times_s[-1] == pytest.approx(length_m / 0.02, rel=0.1)
