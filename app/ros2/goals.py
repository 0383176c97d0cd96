"""Validates the goals that the front end's node forwards, and converts them to the robot's terms."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from backend.common.errors import Refusal, RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.proposal import DEFAULT_GRIP_FORCE_N, TimedJointPath
from backend.episodes.robot_description import list_finger_joints
from backend.planning.trajectory_sampling import sample_joint_spline
from backend.robot.model import RobotModel

MAX_POINT_COUNT = 10_000
MAX_DURATION_S = 600.0

_MAX_START_DELAY_S = 60.0
_MAX_MAGNITUDE = 1e6  # of any number in a point, so that no product of them overflows
_SAME_START_RAD = 0.01  # a first point this near to the arm is the client's measurement of it
_STROKE_TOLERANCE_FRACTION = 0.05  # descriptions round the limits of a finger joint


class TrajectoryResultCode(IntEnum):
    """The `error_code` of control_msgs/FollowJointTrajectory."""

    SUCCESSFUL = 0
    INVALID_GOAL = -1
    INVALID_JOINTS = -2
    OLD_HEADER_TIMESTAMP = -3
    PATH_TOLERANCE_VIOLATED = -4
    GOAL_TOLERANCE_VIOLATED = -5


class InvalidGoalError(RefusedError):
    """A goal is malformed. `result_code` is what a trajectory's result reports."""

    def __init__(
        self, cause: str, result_code: TrajectoryResultCode = TrajectoryResultCode.INVALID_GOAL
    ) -> None:
        super().__init__(Refusal(RefusalCode.BAD_REQUEST, cause))
        self.result_code = result_code


@dataclass(frozen=True)
class TrajectoryGoal:
    """A valid FollowJointTrajectory goal, with its joints in the arm's order."""

    times_s: Array  # (N,)
    derivatives: tuple[Array, ...]  # (N, J) positions, then velocities and accelerations if they are given
    start_stamp_s: float  # on the system clock; 0 means at once
    path_tolerances_rad: Array  # (J,), infinite where none is given
    goal_tolerances_rad: Array
    joint_order: list[int]  # the arm's index of each of the goal's joints

    def sample_path(self, start_q: Array) -> TimedJointPath:
        """Return the path from the arm at rest at `start_q` through the points."""
        times_s = self.times_s
        derivatives = self.derivatives
        is_at_arm = np.abs(derivatives[0][0] - start_q).max() < _SAME_START_RAD
        if len(times_s) > 1 and times_s[0] == 0 and is_at_arm:
            return sample_joint_spline(times_s, np.vstack([start_q, derivatives[0][1:]]), *derivatives[1:])
        start_rows = start_q, np.zeros_like(start_q), np.zeros_like(start_q)
        return sample_joint_spline(
            np.append(0, times_s), *map(np.vstack, zip(start_rows, derivatives, strict=False))
        )


@dataclass(frozen=True)
class GripperGoal:
    """A valid goal of either gripper action."""

    width_m: float
    force_n: float


def parse_trajectory_goal(robot: RobotModel, fields: Mapping[str, Any]) -> TrajectoryGoal:
    """Convert the node's `fields` of a FollowJointTrajectory goal, or raise `InvalidGoalError`."""
    names, arm_names = fields["joint_names"], robot.arm.joint_names
    if sorted(names) != sorted(arm_names):
        cause = f"joint_names must have each of {', '.join(arm_names)} once, got {_format_names(names)}."
        raise InvalidGoalError(cause, TrajectoryResultCode.INVALID_JOINTS)
    if not 0 < fields["point_count"] <= MAX_POINT_COUNT:
        cause = f"A trajectory must have 1 to {MAX_POINT_COUNT:,} points, got {fields['point_count']:,}."
        raise InvalidGoalError(cause)
    if fields["has_multi_dof_points"]:
        raise InvalidGoalError("multi_dof_trajectory must be empty, because the arm has no such joint.")
    times_s = np.array(fields["times_s"])
    if times_s[0] < 0 or (np.diff(times_s) <= 0).any() or times_s[-1] > MAX_DURATION_S:
        raise InvalidGoalError(f"time_from_start must strictly increase, within 0 to {MAX_DURATION_S:g} s.")
    columns = [names.index(name) for name in arm_names]
    derivatives: list[Array] = []
    for key in ("positions", "velocities", "accelerations"):
        if derivatives and not any(fields[key]):
            break
        derivatives.append(_parse_rows(key, fields[key], len(names))[:, columns])
    delay_s = fields["stamp_s"] - time.time()
    if fields["stamp_s"] and delay_s + times_s[-1] < 0:
        cause = (
            f"By its header.stamp, the trajectory ended {-delay_s - times_s[-1]:.3g} s ago. 0 starts at once."
        )
        raise InvalidGoalError(cause, TrajectoryResultCode.OLD_HEADER_TIMESTAMP)
    if delay_s > _MAX_START_DELAY_S:
        raise InvalidGoalError(
            f"header.stamp must be at most {_MAX_START_DELAY_S:g} s ahead, got {delay_s:.0f} s."
        )
    return TrajectoryGoal(
        times_s,
        tuple(derivatives),
        fields["stamp_s"],
        _parse_tolerances("path_tolerance", fields["path_tolerance"], arm_names),
        _parse_tolerances("goal_tolerance", fields["goal_tolerance"], arm_names),
        [arm_names.index(name) for name in names],
    )


def parse_gripper_goal(robot: RobotModel, fields: Mapping[str, Any]) -> GripperGoal:
    """Convert the node's `fields` of a gripper goal, or raise `InvalidGoalError`."""
    gripper = robot.gripper
    names, positions, efforts = fields["joint_names"], fields["positions"], fields["efforts"] or [0.0]
    finger_names = list_finger_joints(robot)
    if not set(names) <= set(finger_names):
        raise InvalidGoalError(f"The gripper's joint is {gripper.joint_name}, got {_format_names(names)}.")
    if not 0 < len(positions) <= len(finger_names) or len(set(positions)) > 1:
        raise InvalidGoalError(f"A gripper goal must have one position, got {len(positions)}.")
    lower, upper = sorted(map(gripper.compute_joint_position, (0, gripper.max_width_m)))
    tolerance = (upper - lower) * _STROKE_TOLERANCE_FRACTION
    if not lower - tolerance <= positions[0] <= upper + tolerance:
        unit = "rad, from open to closed" if gripper.linkage else "m, which is half of the width"
        raise InvalidGoalError(
            f"The position of {gripper.joint_name} must be {lower:.3g} to {upper:.3g} {unit}, "
            f"got {positions[0]:g}."
        )
    if not math.isfinite(efforts[0]):
        raise InvalidGoalError(f"The effort must be a finite force in newtons, got {efforts[0]}.")
    force_n = min(max(efforts[0], 1), gripper.max_grip_force_n) if efforts[0] > 0 else DEFAULT_GRIP_FORCE_N
    return GripperGoal(gripper.compute_width(positions[0]), force_n)


def _parse_rows(key: str, rows: Sequence[Sequence[float]], joint_count: int) -> Array:
    for index, row in enumerate(rows):
        if len(row) != joint_count:
            raise InvalidGoalError(
                f"points[{index}].{key} must have {joint_count} numbers, one for each joint."
            )
    numbers = np.array(rows, float)
    if len(invalid_indices := np.argwhere(~(np.abs(numbers) < _MAX_MAGNITUDE))):
        index, column = invalid_indices[0]
        raise InvalidGoalError(
            f"points[{index}].{key}[{column}] must be finite and below {_MAX_MAGNITUDE:g}, "
            f"got {numbers[index, column]:g}."
        )
    return numbers


def _parse_tolerances(key: str, entries: Sequence[tuple[str, float]], joint_names: Sequence[str]) -> Array:
    """Return the (J,) position tolerances. The message gives 0 for the default, and -1 for none."""
    tolerances_rad = np.full(len(joint_names), math.inf)
    for name, tolerance_rad in entries:
        if name not in joint_names:
            raise InvalidGoalError(
                f"{key} names the unknown joint {name!r}.", TrajectoryResultCode.INVALID_JOINTS
            )
        if math.isnan(tolerance_rad):
            raise InvalidGoalError(f"{key} of {name} must be a number, got nan.")
        if tolerance_rad > 0:
            tolerances_rad[joint_names.index(name)] = tolerance_rad
    return tolerances_rad


def _format_names(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names)) or "none"
