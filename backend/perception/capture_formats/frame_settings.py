"""Collects the depth unit, the pose and the robot state of a frame from all of its camera files."""

import difflib
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import ConfigDict, Field

from backend.common.errors import InputError
from backend.common.files import validate_content
from backend.common.number_files import convert_to_numbers
from backend.common.pose_formats import parse_pose
from backend.common.serialization import Array
from backend.config.base import StrictModel
from backend.config.cell import CellConfig
from backend.devices.sensor_data import D435_DEPTH_NOISE_M
from backend.perception.capture_formats.camera_documents import KEY_ALIASES, CameraDocument
from backend.robot.identity import RobotIdentity, check_stored_joints
from backend.robot.joint_vectors import split_joint_field
from backend.robot.model import RobotModel

_UNITS_M = {"mm": 0.001, "millimeters": 0.001, "m": 1.0, "meters": 1.0}
_POSE_KEY_PATTERN = re.compile(r"cam.*(base|robot|world)|(base|robot|world).*cam")
_JOINT_KEY_PATTERN = re.compile(r"q|qpos|joints?_?(positions?|angles?|deg|rad)?")

MatrixRow = tuple[float, float, float, float]

type DocumentGroups = Sequence[Sequence[CameraDocument]]  # An earlier group overrides a later one.


class FrameSettings(StrictModel):
    """The keys of `camera.json` other than the intrinsics."""

    model_config = ConfigDict(extra="ignore")

    depth_unit_m: Annotated[float, Field(gt=0, le=1e3)] | None = None
    depth_noise_m: float = Field(D435_DEPTH_NOISE_M, ge=0, le=0.02)  # standard deviation at 1 m
    T_base_camera: tuple[MatrixRow, MatrixRow, MatrixRow, MatrixRow] | None = None
    # Robot state at capture time, used to filter the robot out of the depth image.
    joints: list[float] | None = None
    width_m: float = Field(0.08, ge=0, le=0.1)  # with `joints`, the default is the gripper's stroke


def find_depth_unit(groups: DocumentGroups) -> tuple[Path, float] | None:
    """Return the source and the meters per count of the stated depth unit. Raises `InputError`."""
    return _find_agreed_value(groups, _parse_depth_unit, "depth units. Pass --depth-unit METERS")


def find_stated_pose(groups: DocumentGroups) -> tuple[Path, Array] | None:
    """Return the source and the (4, 4) matrix of `T_base_camera`. Raises `InputError`."""
    return _find_agreed_value(groups, _parse_stated_pose, "poses. Pass --pose FILE or --no-pose")


def find_unused_pose_key(groups: DocumentGroups) -> str | None:
    """Return a key that may hold the camera's pose in a frame other than the robot's base."""
    keys = (str(key) for documents in groups for document in documents for key in document.entries)
    return next((key for key in keys if re.search("pose|extrinsic|w2c|c2w", key.lower())), None)


def collect_frame_settings(groups: DocumentGroups, cell: CellConfig | None) -> FrameSettings:
    """Return the depth noise and the robot state of the first file that has each. Raises `InputError`.

    If `cell` is None, the joint angles are ignored.
    """
    fields: dict[str, Any] = {}
    default_fields: dict[str, Any] = {}
    for document in (document for documents in groups for document in documents):
        _validate_key_spelling(document)
        settings = _validate_keys(document, "depth_noise_m", "width_m", *(["joints"] if cell else []))
        if cell and settings.joints is not None:
            robot = RobotModel(cell)
            _validate_robot(document, robot)
            settings = split_joint_field(settings, "joints", robot, f"{document.source}: ")
            default_fields["width_m"] = robot.gripper.max_width_m
        fields = settings.model_dump(exclude_unset=True) | fields
    return FrameSettings(**default_fields | fields)


def _validate_robot(document: CameraDocument, robot: RobotModel) -> None:
    content = document.entries.get("robot")
    if not (isinstance(content, Mapping) and "flange_points_m" in content):  # Other tools use this key too.
        return
    identity = validate_content(document.source, RobotIdentity, content)
    advice = "Pass the --cell of that robot, or --no-pose."
    if refusal := check_stored_joints(robot, identity, "The capture", advice):
        raise InputError(f"{document.source}: {refusal}")


def _find_agreed_value[Value: (float, Array)](
    groups: DocumentGroups, parse_value: Callable[[CameraDocument], Value | None], conflict_text: str
) -> tuple[Path, Value] | None:
    for documents in groups:
        stated_values = [
            (document.source, value) for document in documents if (value := parse_value(document)) is not None
        ]
        for source, value in stated_values[1:]:
            if np.abs(value - stated_values[0][1]).max() > 0.001 * np.abs(value).max():
                raise InputError(f"{stated_values[0][0]} and {source} state different {conflict_text}.")
        if stated_values:
            return stated_values[0]
    return None


def _validate_keys(document: CameraDocument, *keys: str) -> FrameSettings:
    fields = {key: content for key in keys if (content := document.entries.get(key)) is not None}
    return validate_content(document.source, FrameSettings, fields)


def _parse_stated_pose(document: CameraDocument) -> Array | None:
    content = document.entries.get("T_base_camera")
    return None if content is None else parse_pose(document.source, "T_base_camera", content)


def _parse_depth_unit(document: CameraDocument) -> float | None:
    key, content = document.find_entry("depth_scale")
    if (unit_m := _validate_keys(document, "depth_unit_m").depth_unit_m) or not key:
        return unit_m
    if isinstance(content, str) and (unit_m := _UNITS_M.get(content.strip().lower())):
        return unit_m
    numbers = convert_to_numbers(document.source, key, content)
    if len(numbers) != 1 or numbers[0] <= 0:
        raise InputError(f"{document.source}: {key} must be one positive number, got {numbers.tolist()}.")
    scale = float(numbers[0])
    # RealSense gives meters per count, BOP millimeters per count, and Open3D counts per meter.
    return scale if scale < 0.01 else scale / 1000 if scale <= 10 else 1 / scale


def _validate_key_spelling(document: CameraDocument) -> None:
    """Refuse an unknown key that resembles a missing optional one, because ignoring it changes the result."""
    missing_keys = {
        key.lower(): key for key in FrameSettings.model_fields if document.entries.get(key) is None
    }
    known_keys = {
        *FrameSettings.model_fields,
        *(alias for names in KEY_ALIASES.values() for alias in names),
    }
    for key, content in document.entries.items():
        name = str(key).strip().lower()[:100]
        if key in known_keys or (name in known_keys and name not in missing_keys) or content is None:
            continue
        close_names = difflib.get_close_matches(name, missing_keys, 1, 0.85)
        if isinstance(content, list | Mapping) and _POSE_KEY_PATTERN.search(name):
            close_names = ["t_base_camera"]
        elif isinstance(content, list) and _JOINT_KEY_PATTERN.fullmatch(name):
            close_names = ["joints"]
        if close_names and (expected_key := missing_keys.get(close_names[0])):
            meaning = " It maps camera coordinates to base coordinates." if expected_key[0] == "T" else ""
            raise InputError(
                f"{document.source}: unknown key {key[:100]!r}. Did you mean {expected_key}?{meaning}"
            )
