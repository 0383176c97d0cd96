"""Interprets the joint vectors in users' files, which may end with the finger positions."""

import math
from collections.abc import Sequence

from pydantic import BaseModel

from backend.common.errors import InputError
from backend.robot.model import RobotModel

_MAX_ANGLE_RAD = 7.0
_FINGER_TOLERANCE_M = 0.001  # A real gripper reports slightly more than its stroke.


def list_finger_counts(robot: RobotModel) -> tuple[int, ...]:
    """Return how many finger positions may follow the angles of `robot` without ambiguity.

    A crank's angle looks like a width, and one number after six angles like the seventh of another arm.
    """
    if robot.gripper.linkage:
        return (0,)
    return (0, 1, 2) if robot.arm.joint_count == 7 else (0, 2)


def validate_width(robot: RobotModel, width_m: float) -> float:
    """Return `width_m` within the stroke. Raise `ValueError` if it exceeds that beyond sensor error."""
    max_width_m = robot.gripper.max_width_m
    if not -_FINGER_TOLERANCE_M <= width_m <= max_width_m + _FINGER_TOLERANCE_M:
        raise ValueError(f"must have a width of 0 to {max_width_m:g} m, got {width_m:g}")
    return min(max(width_m, 0.0), max_width_m)


def split_joint_vector(
    numbers: Sequence[float], robot: RobotModel, width_m: float | None = None
) -> tuple[list[float], float | None]:
    """Return the arm's angles, and the gripper width that the fingers or the stated `width_m` give.

    Raises `ValueError`, whose message continues the name of the vector, if it is invalid or ambiguous.
    """
    joint_count = robot.arm.joint_count
    max_width_m = robot.gripper.max_width_m
    finger_counts = list_finger_counts(robot)
    angles = list(numbers[:joint_count])
    finger_positions_m = numbers[joint_count:]
    if len(angles) < joint_count or len(finger_positions_m) not in finger_counts:
        fingers_text = {
            1: f"for {robot.arm.name}, with the gripper's opening in width_m",
            2: f"for {robot.arm.name}, and two finger positions or none",
            3: "and at most two finger positions",
        }[len(finger_counts)]
        raise ValueError(f"must have {joint_count} angles {fingers_text}, got {len(numbers)}")
    if sum(abs(angle) > _MAX_ANGLE_RAD for angle in angles) >= 2:
        raise ValueError(f"has the angle {max(angles, key=abs):g}, so it looks like degrees. Give radians")
    if not finger_positions_m:
        return angles, width_m
    total_m = sum(finger_positions_m)
    # One number is the position of a finger, whose twin mirrors it, or else the width.
    candidates_m = [total_m] if len(finger_positions_m) == 2 else [2 * total_m, total_m]
    widths_m = [
        min(max(candidate_m, 0.0), max_width_m)
        for candidate_m in candidates_m
        if abs(candidate_m - max_width_m / 2) <= max_width_m / 2 + _FINGER_TOLERANCE_M
    ]
    if not widths_m or min(finger_positions_m) < -_FINGER_TOLERANCE_M:
        raise ValueError(
            f"must end with finger positions of 0 to {max_width_m / 2:g} m, got {list(finger_positions_m)}"
        )
    if width_m is not None:
        if not any(math.isclose(width_m, other_m, abs_tol=_FINGER_TOLERANCE_M) for other_m in widths_m):
            raise ValueError(f"has its fingers {widths_m[0]:g} m apart, but width_m is {width_m:g}")
        return angles, width_m
    if widths_m[0] - widths_m[-1] > _FINGER_TOLERANCE_M:
        raise ValueError(
            f"ends with {total_m:g}, which may be one finger's position or the width. "
            "Give both fingers, or width_m"
        )
    return angles, widths_m[0]


def split_joint_field[Model: BaseModel](model: Model, key: str, robot: RobotModel, location: str) -> Model:
    """Return `model` with the fingers of its joint vector `key` moved to its `width_m`.

    Raises `InputError`, whose message starts with `location` and `key`.
    """
    stated_width_m = vars(model)["width_m"] if "width_m" in model.model_fields_set else None
    try:
        angles, width_m = split_joint_vector(getattr(model, key), robot, stated_width_m)
    except ValueError as error:
        raise InputError(f"{location}{key} {error}.") from error
    return model.model_copy(update={key: angles} | ({} if width_m is None else {"width_m": width_m}))
