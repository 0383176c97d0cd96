"""Converts the poses in users' files to rigid transforms."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from backend.common.errors import InputError
from backend.common.files import read_json_content
from backend.common.geometry import convert_quaternion_to_rotation, make_transform
from backend.common.number_files import convert_to_numbers, read_matrix, read_yaml_content
from backend.common.serialization import Array

_MAX_DISTANCE_M = 10.0


class NotAPoseError(InputError):
    """A file holds something other than one matrix, as opposed to a matrix that is no valid pose."""


def read_structured_file(path: Path) -> object:
    """Parse a JSON, YAML, `.npy` or text file. The last two give a flat list of numbers."""
    if path.suffix.lower() == ".json":
        return read_json_content(path)
    if path.suffix.lower() in (".yaml", ".yml", ".calib"):
        return read_yaml_content(path)
    return read_matrix(path).tolist()


def read_pose_file(path: Path) -> Array:
    """Read a file that holds one pose matrix, bare or under one key. Raises `InputError`."""
    try:
        content = read_structured_file(path)
        if isinstance(content, Mapping) and "data" not in content:
            content = content.get("T_base_camera") or (
                next(iter(content.values())) if len(content) == 1 else None
            )
        if not content:
            raise InputError(f"{path}: empty, or holds no 4×4 matrix, alone or under the key T_base_camera.")
        numbers = _convert_to_pose_numbers(path, "the pose", content)
    except InputError as error:
        raise NotAPoseError(str(error)) from error
    return parse_pose(path, "the pose", numbers.tolist())


def parse_pose(path: Path, key: str, content: object) -> Array:
    """Convert 4×4, 3×4, or 16 or 12 numbers in row order to a transform. Raise `InputError` if not rigid."""
    numbers = _convert_to_pose_numbers(path, key, content)
    T = np.append(numbers, (0, 0, 0, 1))[:16].reshape(4, 4)
    R = T[:3, :3]
    if not np.allclose(T[3], (0, 0, 0, 1), atol=1e-6):
        raise InputError(
            f"{path}: the last row of {key} must be 0, 0, 0, 1, got {T[3].tolist()}. "
            "It looks transposed: write it row by row, unlike libfranka and Eigen."
        )
    if np.abs(R).max() > 2 or not np.allclose(R @ R.T, np.eye(3), atol=0.02):
        raise InputError(f"{path}: the top left 3×3 of {key} is not a rotation.")
    if np.linalg.det(R) < 0:
        raise InputError(
            f"{path}: {key} is a reflection, so one axis is reversed or its frame is left-handed."
        )
    return _validate_distance(path, key, T)


def build_quaternion_pose(path: Path, position_m: Array, quaternion_xyzw: Array) -> Array:
    """Build a transform from a file's position and quaternion. Raise `InputError` if implausible."""
    if abs((norm := math.hypot(*quaternion_xyzw)) - 1) > 0.02:
        raise InputError(f"{path}: the quaternion must have a length of 1, got {norm:.3g}.")
    return _validate_distance(
        path, "the pose", make_transform(position_m, convert_quaternion_to_rotation(quaternion_xyzw))
    )


def _convert_to_pose_numbers(path: Path, key: str, content: object) -> Array:
    numbers = convert_to_numbers(path, key, content)
    if len(numbers) not in (12, 16):
        raise InputError(f"{path}: {key} must be a 4×4 matrix or its 16 numbers, got {len(numbers)} numbers.")
    return numbers


def _validate_distance(path: Path, key: str, T: Array) -> Array:
    if (distance_m := np.abs(T[:3, 3]).max()) > _MAX_DISTANCE_M:
        raise InputError(
            f"{path}: {key} puts the camera {distance_m:.0f} m away. "
            "It looks like millimeters, but must be in meters."
        )
    return T
