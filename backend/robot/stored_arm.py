"""The description of an arm, with its meshes, as an episode carries it. Stored text is untrusted."""

import base64
import functools
import json
import zlib
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any, Literal, get_args

import numpy as np
from pydantic import ValidationError

from backend.common.serialization import Array, from_json, to_json, value_type
from backend.common.validation_messages import format_validation_error
from backend.config.arm import ArmConfig, ArmModel, FrankaModel
from backend.config.base import MAX_JOINT_COUNT
from backend.robot.arm_loader import load_arm_description
from backend.robot.description import ArmDescription, TriangleMesh
from backend.robot.urdf.link_meshes import MAX_LINK_RADIUS_M

MAX_ARM_BYTES = 16_000_000  # of the text, and of its unpacked arrays
_MIN_JOINT_COUNT = 6
_MAX_LENGTH_M = 2 * MAX_LINK_RADIUS_M  # covers what the URDF loader accepts, in any orientation
_MAX_MAGNITUDE = 1e9
_MAX_NAME_LENGTH = 1000


@value_type
class StoredArm:
    """Versioned container of an arm's description."""

    version: Literal[1]
    arm: ArmDescription


@functools.lru_cache(maxsize=2)
def format_stored_arm(arm: ArmDescription) -> str:
    """Return `arm` as JSON, or "" for an unmodified Panda or FR3, which every release can load by name."""
    for model in get_args(FrankaModel):
        if arm.name == model and arm.digest == _load_unmodified_arm(model).digest:
            return ""
    return to_json(StoredArm(1, arm)).decode()


@functools.lru_cache(maxsize=2)
def parse_stored_arm(text: str, model: ArmModel) -> ArmDescription:
    """Invert `format_stored_arm`, without opening any file that an episode names. Raises `ValueError`."""
    if not text:
        return _load_unmodified_arm(model)
    _validate_size(text)
    try:
        arm = from_json(StoredArm, text).arm
    except ValidationError as error:
        raise ValueError(format_validation_error(error).removesuffix(".")) from error
    except TypeError as error:  # the length of a scalar
        raise ValueError(f"an array has the wrong shape: {error}") from error
    _validate_arm(arm)
    return arm


def _load_unmodified_arm(model: ArmModel) -> ArmDescription:
    return load_arm_description(ArmConfig(kind="mujoco", model=model))


def _validate_size(text: str) -> None:
    remaining_bytes = MAX_ARM_BYTES

    def count_array_bytes(table: dict[str, Any]) -> None:
        nonlocal remaining_bytes
        if "zlib" in table and remaining_bytes >= 0:
            compressed_bytes = base64.b64decode(table["zlib"])
            remaining_bytes -= len(zlib.decompressobj().decompress(compressed_bytes, remaining_bytes + 1))

    if len(text) <= MAX_ARM_BYTES:
        try:
            json.loads(text, object_hook=count_array_bytes)
        except (TypeError, RecursionError, zlib.error) as error:
            raise ValueError(f"it cannot be unpacked: {error}") from error
    if len(text) > MAX_ARM_BYTES or remaining_bytes < 0:
        raise ValueError(f"it is larger than the limit of {MAX_ARM_BYTES:,} bytes")


def _validate_arm(arm: ArmDescription) -> None:
    """Validate what the compiled kernels, which check no index, and the views rely on."""
    joint_count = arm.joint_count
    if not _MIN_JOINT_COUNT <= joint_count <= MAX_JOINT_COUNT:
        raise ValueError(f"it must have {_MIN_JOINT_COUNT} or {MAX_JOINT_COUNT} joints, got {joint_count}")
    transform_shapes = {
        "T_parent_joint": (joint_count, 4, 4),
        "T_link_urdf": (joint_count + 1, 4, 4),
        "T_last_link_flange": (4, 4),
    }
    for name, leaf in _iter_leaves("", arm):
        if isinstance(leaf, TriangleMesh):
            _validate_mesh(leaf)
        elif isinstance(leaf, np.ndarray):
            _validate_numbers(name, leaf, transform_shapes.get(name, (joint_count,)))
            if name in transform_shapes and not _is_rigid(leaf):
                raise ValueError(f"{name} must be rigid, and shorter than {_MAX_LENGTH_M:g} m")
        elif isinstance(leaf, str) and len(leaf) > _MAX_NAME_LENGTH:
            raise ValueError(f"{name} must have at most {_MAX_NAME_LENGTH} characters, got {len(leaf)}")
    limits = arm.joint_limits
    magnitudes = limits.upper - limits.lower, limits.velocity, limits.acceleration, *arm.trajectory_limits
    if np.min([*magnitudes, arm.jerk_limits_rad_s3, arm.torque_limits_nm]) <= 0:
        raise ValueError("its joint ranges and limits must be positive")
    gripper_index = joint_count + 1
    if not all(0 <= index <= gripper_index for pair in arm.disabled_collision_pairs for index in pair):
        raise ValueError(f"disabled_collision_pairs must have link indices from 0 to {gripper_index}")


def _iter_leaves(name: str, item: Any) -> Iterator[tuple[str, Any]]:
    """Yield each mesh, array and scalar in `item`, with the name of its field."""
    if is_dataclass(item) and not isinstance(item, TriangleMesh):
        for field in fields(item):
            yield from _iter_leaves(field.name, getattr(item, field.name))
    elif isinstance(item, tuple):
        for element in item:
            yield from _iter_leaves(name, element)
    else:
        yield name, item


def _validate_numbers(name: str, array: Array, shape: tuple[int, ...]) -> None:
    if array.shape != shape or array.dtype != np.float64 or not (np.abs(array) < _MAX_MAGNITUDE).all():
        raise ValueError(f"{name} must be finite floats of shape {shape}, got shape {array.shape}")


def _is_rigid(T: Array) -> bool:
    R = T[..., :3, :3]
    return bool(
        np.allclose(R @ R.mT, np.eye(3), atol=1e-4)
        and np.allclose(T[..., 3, :], (0, 0, 0, 1))
        and (np.linalg.det(R) > 0).all()
        and np.abs(T).max() < _MAX_LENGTH_M
    )


def _validate_mesh(mesh: TriangleMesh) -> None:
    for name, array, dtype in (("vertices", mesh.vertices, np.float32), ("faces", mesh.faces, np.int32)):
        if array.dtype != dtype or array.shape[1:] != (3,) or not array.size:
            raise ValueError(f"{name} must be {dtype.__name__} of shape (N, 3), got shape {array.shape}")
    if not (np.abs(mesh.vertices) < _MAX_LENGTH_M).all():
        raise ValueError(f"vertices must be within {_MAX_LENGTH_M:g} m of their link's origin")
    if not 0 <= mesh.faces.min() <= mesh.faces.max() < len(mesh.vertices):
        raise ValueError(f"faces must have indices from 0 to {len(mesh.vertices) - 1}")
