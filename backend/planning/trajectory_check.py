"""Checks a given joint trajectory, which is linear in joint space between its waypoints."""

from dataclasses import dataclass

import numpy as np

from backend.collision.checker import JOINT_STEP_RAD, get_collision_checker, interpolate_joint_path
from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.collision.obstacles import build_obstacle_set
from backend.collision.robot_model import get_collision_model
from backend.common.errors import Refusal
from backend.common.serialization import Array
from backend.domain.proposal import MAX_CLEARANCE_M
from backend.planning.request_validation import check_joint_configuration
from backend.robot.model import RobotModel

_MAX_SECTION_STEPS = 200_000  # bounds the memory of one check
_WIDTH_TOLERANCE_M = 0.0002  # sensor noise, which does not start a new section


@dataclass(frozen=True)
class TrajectoryCheckResult:
    """The least clearance of a trajectory, or its first violation."""

    clearance_m: float | None  # None for a refusal that is no collision
    refusal: Refusal | None = None
    waypoint_index: int = 0  # of the first waypoint that is not reached


def check_trajectory(
    robot: RobotModel, snapshot: ObstacleMapSnapshot, joints: Array, widths_m: Array
) -> TrajectoryCheckResult:
    """Check the (N, J) `joints` with the (N,) `widths_m` of an empty gripper, and the motion between them."""
    for index, q in enumerate(joints):
        if refusal := check_joint_configuration(robot, q):
            earlier_result = index and check_trajectory(robot, snapshot, joints[:index], widths_m[:index])
            if earlier_result and earlier_result.refusal:
                return earlier_result
            return TrajectoryCheckResult(None, refusal, index)
    obstacles = build_obstacle_set(robot, snapshot, None, None)
    checker = get_collision_checker(get_collision_model(robot), obstacles, None)
    step_counts = np.ceil(np.abs(np.diff(joints, axis=0)).max(axis=1) / JOINT_STEP_RAD).clip(min=1)
    dense_indices = np.concatenate([[0], np.cumsum(step_counts)])
    clearance_m = MAX_CLEARANCE_M
    for start, end in _split_into_sections(widths_m, dense_indices):
        check_result = checker.check_joint_path(
            interpolate_joint_path(joints[start : end + 1]),
            widths_m[start],
            "free",
            widths_m[end],
            allow_escape=start == 0,
        )
        if violation := check_result.violation:
            index = min(int(np.searchsorted(dense_indices, dense_indices[start] + violation.waypoint)), end)
            refusal = violation.build_refusal("trajectory")
            return TrajectoryCheckResult(violation.compute_min_distance(), refusal, index)
        clearance_m = min(clearance_m, check_result.clearance_m)
    return TrajectoryCheckResult(clearance_m)


def _split_into_sections(widths_m: Array, dense_indices: Array) -> list[tuple[int, int]]:
    """Return the first and last waypoint of each section: one step, or several at a constant width."""
    sections = []
    start = 0
    for index in range(1, len(widths_m)):
        has_new_width = abs(widths_m[index] - widths_m[start]) > _WIDTH_TOLERANCE_M
        if has_new_width and index - 1 > start:
            sections.append((start, index - 1))
            start = index - 1
        is_full = dense_indices[index] - dense_indices[start] > _MAX_SECTION_STEPS
        if has_new_width or is_full or index == len(widths_m) - 1:
            sections.append((start, index))
            start = index
    return sections or [(0, 0)]
