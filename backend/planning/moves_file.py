"""Schema and loader of the moves file that `posedeck check` and `plan` read."""

import math
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from backend.common.errors import InputError
from backend.common.files import read_json, resolve_relative_path
from backend.common.serialization import Array
from backend.config.base import StrictModel
from backend.perception.cloud_file import MAX_COORDINATE_M, load_point_cloud
from backend.robot.joint_vectors import list_finger_counts, split_joint_field, split_joint_vector
from backend.robot.model import RobotModel

MAX_FILE_BYTES = 16_000_000
MAX_MOVES = 20_000

_MAX_ALTERNATIVES = 32
_MAX_POSITION_M = 10.0
_UNSET_WIDTH_M = 0.08  # the Franka Hand's stroke, which the loader replaces with that of the cell's gripper

BoundedFloat = Annotated[float, Field(ge=-MAX_COORDINATE_M, le=MAX_COORDINATE_M, strict=True)]


def _validate_quaternion_norm(quaternion: list[float]) -> list[float]:
    if not 0.5 <= math.hypot(*quaternion) <= 2:
        raise ValueError(f"its length must be about 1, got {math.hypot(*quaternion):.3g}")
    return quaternion


def _validate_position_unit(position_m: list[float]) -> list[float]:
    if sum(abs(coordinate_m) > _MAX_POSITION_M for coordinate_m in position_m) >= 2:
        raise ValueError(f"must be in meters, but {position_m} looks like millimeters")
    return position_m


Position = Annotated[
    list[BoundedFloat], Field(min_length=3, max_length=3), AfterValidator(_validate_position_unit)
]
Quaternion = Annotated[
    list[BoundedFloat], Field(min_length=4, max_length=4), AfterValidator(_validate_quaternion_norm)
]
Width = Annotated[float, Field(ge=0, strict=True)]


class LinearMoveSpec(StrictModel):
    """One straight-line move: start configuration, goal TCP pose and gripper width."""

    start_q: list[BoundedFloat]
    position_m: Position
    quaternion_xyzw: Quaternion
    width_m: Width = _UNSET_WIDTH_M


class GoalSpec(StrictModel):
    """A goal TCP pose, or a goal configuration."""

    position_m: Position | None = None
    quaternion_xyzw: Quaternion | None = None
    goal_q: list[BoundedFloat] | None = None

    @model_validator(mode="after")
    def _validate_goal_keys(self) -> Self:
        keys = [key for key in GoalSpec.model_fields if getattr(self, key) is not None]
        if keys not in (["goal_q"], ["position_m", "quaternion_xyzw"]):
            keys_text = ", ".join(keys) or "none of them"
            raise ValueError(
                f"a goal needs either goal_q, or position_m and quaternion_xyzw, got {keys_text}"
            )
        return self


class PlannedMoveSpec(GoalSpec):
    """One move around obstacles, to its own goal or to any of `alternatives`."""

    start_q: list[BoundedFloat]
    width_m: Width = _UNSET_WIDTH_M
    allow_flip: bool = Field(False, strict=True)  # a pose may be rotated by 180° about its approach axis
    alternatives: list[GoalSpec] = Field([], max_length=_MAX_ALTERNATIVES)


class _MovesFileHeader(StrictModel):
    version: Literal[1] = 1
    obstacles: Annotated[str, Field(pattern=r"^[^\x00]+$")] | None = None

    def load_points(self, directory: Path, cloud_path: Path | None) -> Array:
        """Load the (N, 3) points of `cloud_path`, or else of `obstacles` in `directory`."""
        if cloud_path is None and self.obstacles is not None:
            cloud_path = resolve_relative_path(directory, self.obstacles)
        return load_point_cloud(cloud_path)


class MovesFile(_MovesFileHeader):
    """Moves to check, and the relative path of an optional point cloud."""

    moves: Annotated[list[LinearMoveSpec], Field(max_length=MAX_MOVES, fail_fast=True)]


class PlannedMovesFile(_MovesFileHeader):
    """Moves to plan, and the relative path of an optional point cloud."""

    moves: Annotated[list[PlannedMoveSpec], Field(max_length=MAX_MOVES, fail_fast=True)]


def load_moves_file(
    path: Path, robot: RobotModel, cloud_path: Path | None = None
) -> tuple[list[LinearMoveSpec], Array]:
    """Load the moves, without finger positions, and the (N, 3) obstacle points. Raises `InputError`.

    `cloud_path` replaces the file's own `obstacles`.
    """
    moves_file = read_json(path, MovesFile, MAX_FILE_BYTES)
    moves = [
        _split_start(f"{path}: moves.{index}", move, robot) for index, move in enumerate(moves_file.moves)
    ]
    return moves, moves_file.load_points(path.parent, cloud_path)


def load_planned_moves_file(
    path: Path, robot: RobotModel, cloud_path: Path | None = None
) -> tuple[list[PlannedMoveSpec], Array]:
    """Like `load_moves_file`, for moves around obstacles."""
    moves_file = read_json(path, PlannedMovesFile, MAX_FILE_BYTES)
    moves = []
    for move_index, move in enumerate(moves_file.moves):
        location = f"{path}: moves.{move_index}"
        alternatives = [
            _split_goal(f"{location}.alternatives.{index}", goal, robot)
            for index, goal in enumerate(move.alternatives)
        ]
        arm_move = _split_goal(location, _split_start(location, move, robot), robot)
        moves.append(arm_move.model_copy(update={"alternatives": alternatives}))
    return moves, moves_file.load_points(path.parent, cloud_path)


def _split_start[Move: (LinearMoveSpec, PlannedMoveSpec)](
    location: str, move: Move, robot: RobotModel
) -> Move:
    """Move the finger positions of `start_q` to `width_m`, which is the full stroke by default."""
    move = split_joint_field(move, "start_q", robot, f"{location}.")
    max_width_m = robot.gripper.max_width_m
    if "width_m" not in move.model_fields_set:
        return move.model_copy(update={"width_m": max_width_m})
    if move.width_m > max_width_m + 1e-6:
        raise InputError(
            f"{location}.width_m must be at most {max_width_m:g}, the stroke of {robot.gripper.name} in "
            f"meters, got {move.width_m:g}."
        )
    return move


def _split_goal[Goal: GoalSpec](location: str, goal: Goal, robot: RobotModel) -> Goal:
    """Drop the finger positions of `goal_q`, because the gripper does not move along a path."""
    if goal.goal_q is None:
        return goal
    has_one_finger = len(goal.goal_q) == robot.arm.joint_count + 1 and 1 in list_finger_counts(robot)
    numbers = goal.goal_q[:-1] if has_one_finger else goal.goal_q
    try:
        return goal.model_copy(update={"goal_q": split_joint_vector(numbers, robot)[0]})
    except ValueError as error:
        raise InputError(f"{location}.goal_q {error}.") from error
