"""Named joint configurations that the operator has saved for a manipulator of a cell."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from filelock import FileLock
from pydantic import Field, TypeAdapter, ValidationError

from backend.common.errors import Refusal, RefusedError, make_refused_error
from backend.common.files import get_data_directory, read_json, write_atomically
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.config.base import JointPositions, SafeName, StrictModel
from backend.robot.identity import VERSION_1_ROBOT, RobotIdentity, check_stored_joints, compute_robot_identity
from backend.robot.model import RobotModel

type _SavedPoses = dict[str, tuple[tuple[float, ...], RobotIdentity]]


class _NamedPoseFile(StrictModel):
    version: Literal[1, 2] = 1  # 2 adds the robots
    robot: RobotIdentity | None = None
    poses: dict[SafeName, JointPositions]
    other_robots: dict[SafeName, RobotIdentity] = Field(default_factory=dict)  # by pose, if it is not `robot`


class NamedPose(NamedTuple):
    """A joint configuration, and why the present robot must not use it."""

    q: Array
    refusal: Refusal | None = None


def _get_pose_file_path(robot: RobotModel) -> Path:
    """Each manipulator has its own file, because the same angles put another arm somewhere else."""
    suffix = robot.name and f"@{robot.name}"
    return get_data_directory() / "poses" / f"{robot.cell.name}{suffix}.json"


def _load_saved_poses(robot: RobotModel) -> _SavedPoses:
    if not (path := _get_pose_file_path(robot)).exists():
        return {}
    pose_file = read_json(path, _NamedPoseFile)
    # A version 2 file without a robot was written by the user, for the present one.
    default_robot = VERSION_1_ROBOT if pose_file.version == 1 else compute_robot_identity(robot)
    return {
        name: (q, pose_file.other_robots.get(name, pose_file.robot or default_robot))
        for name, q in pose_file.poses.items()
    }


def load_named_poses(robot: RobotModel) -> dict[str, NamedPose]:
    """Load the poses of `robot` by name. The arm's `home_q` is `home`, unless one is saved."""
    poses = {"home": NamedPose(robot.arm.home_q)}
    for name, (q, identity) in _load_saved_poses(robot).items():
        subject = f"The pose {name!r}"
        refusal = check_stored_joints(robot, identity, subject, "Delete it, and save it with this robot.")
        if refusal is None and len(q) != robot.arm.joint_count:
            cause = f"{subject} must have {robot.arm.joint_count} angles, got {len(q)}."
            refusal = Refusal(RefusalCode.BAD_NUMBER, cause)
        poses[name] = NamedPose(np.array(q), refusal)
    return poses


def load_named_joints(robot: RobotModel, name: str) -> Array:
    """Load the angles of a pose. Raise `RefusedError` if it is unknown, or was saved for another robot."""
    poses = load_named_poses(robot)
    if name not in poses:
        names = ", ".join(other_name for other_name, pose in poses.items() if pose.refusal is None)
        raise make_refused_error(
            RefusalCode.UNKNOWN_POSE, f"No pose is named {name!r}.", f"Named poses: {names}."
        )
    if refusal := poses[name].refusal:
        raise RefusedError(refusal)
    return poses[name].q


def save_named_pose(robot: RobotModel, name: str, q: Array) -> None:
    """Save `q` as `name`. Raise `RefusedError` if the name is invalid or already in use."""
    with _edit_poses(robot) as poses:
        _validate_new_name(poses, name)
        poses[name] = tuple(q), compute_robot_identity(robot)


def rename_named_pose(robot: RobotModel, name: str, new_name: str) -> None:
    """Rename a saved pose. Raise `RefusedError` if it is unknown, or `new_name` is invalid or in use."""
    with _edit_poses(robot) as poses:
        pose = _pop_pose(poses, name)
        _validate_new_name(poses, new_name)
        poses[new_name] = pose


def delete_named_pose(robot: RobotModel, name: str) -> None:
    """Delete a saved pose. Raise `RefusedError` if it is unknown."""
    with _edit_poses(robot) as poses:
        _pop_pose(poses, name)


@contextmanager
def _edit_poses(robot: RobotModel) -> Iterator[_SavedPoses]:
    """Yield the saved poses under a file lock, and write them back unless the block raises."""
    path = _get_pose_file_path(robot)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        poses = _load_saved_poses(robot)
        yield poses
        identity = compute_robot_identity(robot)
        pose_file = _NamedPoseFile(
            version=2,
            robot=identity,
            poses={name: q for name, (q, _) in poses.items()},
            other_robots={name: other for name, (_, other) in poses.items() if identity.list_changes(other)},
        )
        write_atomically(path, pose_file.model_dump_json(indent=2).encode())


def _validate_new_name(poses: _SavedPoses, name: str) -> None:
    if name in poses:
        cause = f"A pose is already saved as {name!r}."
        raise make_refused_error(RefusalCode.NAME_TAKEN, cause, "Choose another name.")
    try:
        TypeAdapter(SafeName).validate_python(name)
    except ValidationError as error:
        advice = "Use up to 64 letters, digits, spaces, dots and hyphens."
        raise make_refused_error(
            RefusalCode.BAD_NAME, f"{name!r} is not a valid pose name.", advice
        ) from error


def _pop_pose(poses: _SavedPoses, name: str) -> tuple[tuple[float, ...], RobotIdentity]:
    if name not in poses:
        cause = f"No pose is saved as {name!r}."
        raise make_refused_error(RefusalCode.UNKNOWN_POSE, cause, "The built-in home pose cannot be changed.")
    return poses.pop(name)
