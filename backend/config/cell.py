"""Cell file schema: arm, gripper, cameras, end effector, safety limits and workspace."""

import itertools
import math
import os
import tomllib
from pathlib import Path
from typing import Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

import resources
from backend.common.errors import InputError
from backend.common.files import get_data_directory, parse_toml, read_text
from backend.config.arm import ArmConfig
from backend.config.base import AxisAlignedBox, Meters, SafeName, StrictModel
from backend.config.cameras import CameraConfig, is_same_serial
from backend.config.end_effector import EndEffectorConfig
from backend.config.gripper import GripperConfig
from backend.config.limits import SafetyLimits
from backend.config.manipulator import (
    DEFAULT_WORKSPACE,
    MAX_MANIPULATOR_COUNT,
    BasePose,
    ManipulatorConfig,
    ManipulatorRules,
)
from backend.config.ros2 import RosConfig
from backend.config.shared_devices import find_shared_key

_BUILT_IN_CELL_PATH = resources.ROOT / "cell.toml"
_INHERITED_TABLES = ("limits", "workspace")  # at the top level, they give the defaults of each manipulator
_MIN_BASE_DISTANCE_M = 0.25


class GraspGeneratorConfig(StrictModel):
    """The `[grasp_generator]` table of a cell file: an HTTP service that proposes grasps."""

    url: str = Field(max_length=2000)
    timeout_s: float = Field(default=5.0, gt=0, le=60, strict=True)

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if "@" in parts.netloc:
            raise ValueError("must not contain a user name or password, because episodes record the cell")
        is_plain_text = url.isascii() and url.isprintable() and " " not in url
        if (
            parts.scheme not in ("http", "https")
            or not parts.hostname
            or parts.port == 0
            or not is_plain_text
        ):
            raise ValueError(f'must be a URL such as "http://127.0.0.1:8000/grasps", got {url[:80]!r}')
        return url


class RecordingConfig(StrictModel):
    """The `[recording]` table of a cell file."""

    # Rate of high-quality video for training. None: compact video for review.
    video_fps: int | None = Field(default=None, ge=1, le=30)


class CellConfig(ManipulatorRules):
    """Configuration of one robot cell, as seen from one of its manipulators.

    With `[manipulators.<name>]` tables, the top-level `base`, `arm`, `gripper`, `tool`, `limits` and
    `workspace` repeat those of the selected `manipulator`. A loaded cell selects the first.
    """

    version: Literal[1] = 1
    name: SafeName
    arm: ArmConfig
    gripper: GripperConfig = Field(default=GripperConfig(), validate_default=True)
    cameras: dict[SafeName, CameraConfig] = Field(default_factory=dict, max_length=8)
    tool: EndEffectorConfig = Field(default=EndEffectorConfig(), validate_default=True)
    limits: SafetyLimits = Field(default=SafetyLimits(), validate_default=True)
    table_z_m: Meters = 0.0
    # bounds of the TCP position
    workspace: AxisAlignedBox = DEFAULT_WORKSPACE  # as written; use `tcp_bounds`
    keep_out: tuple[AxisAlignedBox, ...] = Field(default=(), max_length=64)
    clear: tuple[AxisAlignedBox, ...] = Field(default=(), max_length=64)  # unobserved but known to be free
    grasp_generator: GraspGeneratorConfig | None = None
    recording: RecordingConfig = RecordingConfig()
    ros2: RosConfig = RosConfig()
    base: BasePose = BasePose()
    manipulators: dict[SafeName, ManipulatorConfig] = Field(
        default_factory=dict, max_length=MAX_MANIPULATOR_COUNT
    )
    manipulator: str = ""  # not a key of the file

    version_1_keys: ClassVar = (
        "version",
        "cameras",
        "tool",
        "limits",
        "table_z_m",
        "workspace",
        "keep_out",
        "clear",
    )

    @property
    def manipulator_names(self) -> tuple[str, ...]:
        """Names of all manipulators, in the order of the file. The one of a plain `[arm]` table is ""."""
        return tuple(self.manipulators) or ("",)

    @property
    def key_prefix(self) -> str:
        """Text that precedes the keys of the selected manipulator in the cell file, for messages."""
        return f"manipulators.{self.manipulator}." if self.manipulator else ""

    def select_manipulator(self, name: str) -> Self:
        """Return the view of this cell whose top-level tables are those of the manipulator `name`."""
        if name == self.manipulator:
            return self
        return self.model_copy(update={"manipulator": name, **dict(self.manipulators[name])})

    def list_manipulator_cells(self) -> list[Self]:
        """Return the view of each manipulator."""
        return [self.select_manipulator(name) for name in self.manipulator_names]

    def remove_base_pose(self) -> Self:
        """Return this view in the frame of its arm's own base, in which a real driver works."""
        return self.model_copy(update={"base": BasePose()})

    def get_camera_manipulator(self, camera_name: str) -> str:
        """Return the name of the manipulator that carries a wrist camera, or the first for a fixed camera."""
        return self.cameras[camera_name].manipulator or self.manipulator_names[0]

    @property
    def wrist_camera_names(self) -> tuple[str, ...]:
        """Names of the cameras that the selected manipulator carries."""
        return tuple(
            name
            for name, camera in self.cameras.items()
            if camera.mount == "wrist" and self.get_camera_manipulator(name) == self.manipulator
        )

    @property
    def published_urdf_path(self) -> Path:
        """File that holds the description which the arm's ROS 2 driver last published."""
        suffix = f"@{self.manipulator}" if self.manipulator else ""
        return get_data_directory() / "descriptions" / f"{self.name}{suffix}.urdf"

    def remove_services(self) -> Self:
        """Return a copy without services. A cell from an episode must contact no URL and run no program."""
        return self.model_copy(update={"grasp_generator": None, "ros2": RosConfig()})

    def with_video_fps(self, video_fps: int | None) -> Self:
        """Return a copy that records video at `video_fps`, or this cell if that is None."""
        return (
            self.model_copy(update={"recording": RecordingConfig(video_fps=video_fps)}) if video_fps else self
        )

    @property
    def tcp_bounds(self) -> AxisAlignedBox:
        """Workspace of the TCP. By default it lies in front of the base, and its floor is the table."""
        if self.workspace != DEFAULT_WORKSPACE:
            return self.workspace
        bounds = self.base.transform_footprint(self.workspace)
        min_x_m, min_y_m, base_z_m = bounds.min_m
        max_x_m, max_y_m, max_z_m = bounds.max_m
        # A lower table leaves the ceiling, which home needs, where it is.
        return AxisAlignedBox.model_construct(
            name=self.workspace.name,
            min_m=(min_x_m, min_y_m, self.table_z_m),
            max_m=(max_x_m, max_y_m, max_z_m + max(self.table_z_m - base_z_m, 0.0)),
        )

    @property
    def combined_tcp_bounds(self) -> AxisAlignedBox:
        """Smallest box that contains the `tcp_bounds` of every manipulator."""
        boxes = [cell.tcp_bounds for cell in self.list_manipulator_cells()]
        min_m = tuple(map(min, zip(*(box.min_m for box in boxes), strict=True)))
        max_m = tuple(map(max, zip(*(box.max_m for box in boxes), strict=True)))
        return boxes[0].model_copy(update={"min_m": min_m, "max_m": max_m})

    @model_validator(mode="before")
    @classmethod
    def _select_first_manipulator(cls, tables: object) -> object:
        """Convert the tables of a file with `manipulators` to the stored form, which has `manipulator`."""
        if not isinstance(tables, dict) or "manipulator" in tables or not tables.get("manipulators"):
            return tables
        for key in ManipulatorConfig.model_fields:
            if key in tables and key not in _INHERITED_TABLES:
                raise ValueError(
                    f"[{key}] is not allowed beside [manipulators]. Use [manipulators.NAME.{key}]"
                )
        cell_tables = {key: table for key, table in tables.items() if key not in _INHERITED_TABLES}
        defaults = _InheritedTables.model_validate({key: tables[key] for key in tables.keys() - cell_tables})
        manipulators = _ManipulatorTables.model_validate(
            {"manipulators": _inherit_tables(tables["manipulators"], defaults.model_dump(exclude_unset=True))}
        ).manipulators
        name, first_manipulator = next(iter(manipulators.items()))
        return cell_tables | dict(first_manipulator) | {"manipulators": manipulators, "manipulator": name}

    @model_validator(mode="after")
    def _validate_manipulators(self) -> Self:
        if self.manipulator not in self.manipulator_names:
            raise ValueError("manipulator: unknown key (did you mean manipulators?)")
        for (name, first), (other_name, second) in itertools.combinations(self.manipulators.items(), 2):
            if name.casefold() == other_name.casefold():
                raise ValueError(f'manipulators "{name}" and "{other_name}" differ only in letter case')
            if first.is_real != second.is_real:
                raise ValueError(
                    f"manipulators.{name} and manipulators.{other_name} must both be real or both be "
                    f'simulated, got arm.kind = "{first.arm.kind}" and "{second.arm.kind}"'
                )
            distance_m = math.dist(first.base.position_m, second.base.position_m)
            if distance_m < _MIN_BASE_DISTANCE_M:
                raise ValueError(
                    f"manipulators.{name}.base.position_m and manipulators.{other_name}.base.position_m must "
                    f"be at least {_MIN_BASE_DISTANCE_M:g} m apart, got {distance_m:.3g} m"
                )
            if key := find_shared_key(first, second, self.ros2.namespace):
                advice = ". Give each its own arm.namespace" if key.endswith(("_topic", "action")) else ""
                raise ValueError(f"manipulators.{name}.{key} and that of {other_name} must differ{advice}")
        choices_text = " or ".join(f'"{name}"' for name in self.manipulators)
        for name, camera in self.cameras.items():
            key = f"cameras.{name}.manipulator"
            if camera.manipulator is None:
                if camera.mount == "wrist" and len(self.manipulators) > 1:
                    raise ValueError(f'{key} is required for mount = "wrist". Give {choices_text}')
            elif camera.mount != "wrist" or not self.manipulators:
                raise ValueError(f'{key} requires mount = "wrist" and [manipulators.NAME] tables')
            elif camera.manipulator not in self.manipulators:
                raise ValueError(f'{key} must be {choices_text}, got "{camera.manipulator}"')
        return self

    @model_validator(mode="after")
    def _validate_camera_drivers(self) -> Self:
        for name, camera in self.cameras.items():
            if self.is_real != camera.is_real:
                raise ValueError(
                    f"cameras.{name}.kind must be {'real' if self.is_real else 'simulated'}, like "
                    f'arm.kind = "{self.arm.kind}", got "{camera.kind}"'
                )
        return self


class _InheritedTables(StrictModel):
    limits: SafetyLimits = SafetyLimits()
    workspace: AxisAlignedBox = DEFAULT_WORKSPACE


class _ManipulatorTables(StrictModel):
    manipulators: dict[SafeName, ManipulatorConfig] = Field(max_length=MAX_MANIPULATOR_COUNT)


def _inherit_tables(manipulators: object, defaults: dict[str, Any]) -> object:
    """Complete each table of `manipulators` with the keys of `defaults`. Leave invalid ones unchanged."""
    if not isinstance(manipulators, dict):
        return manipulators
    return {
        name: tables
        | {
            key: table | tables.get(key, {})
            for key, table in defaults.items()
            if isinstance(tables.get(key, {}), dict)
        }
        if isinstance(tables, dict)
        else tables
        for name, tables in manipulators.items()
    }


def list_shipped_cells() -> dict[str, Path]:
    """Return the files of the simulated cells that `--cell` accepts by name."""
    paths = {path.stem: path for path in sorted((resources.ROOT / "cells").glob("*.toml"))}
    return {"panda": _BUILT_IN_CELL_PATH} | paths


def resolve_cell_path(path: Path | None) -> Path:
    """Return `path` if it is a file, or else the shipped cell that it names. None is the built-in cell."""
    if path is None:
        return _BUILT_IN_CELL_PATH
    if os.path.isfile(path) or path.parent.parts or path.suffix:
        return path
    shipped_paths = list_shipped_cells()
    if path.name.lower() not in shipped_paths and not os.path.lexists(path):
        raise InputError(f"{path}: neither a file nor a shipped cell ({', '.join(shipped_paths)}).")
    return shipped_paths.get(path.name.lower(), path)


def load_cell(path: Path | None = None) -> CellConfig:
    """Load and validate a cell file or a shipped cell, or the built-in cell if `path` is None."""
    path = resolve_cell_path(path)
    return parse_cell(read_text(path), path)


def parse_cell(text: str, path: Path) -> CellConfig:
    """Validate the `text` of a cell file. Raise `InputError`, which names `path`, if it is invalid."""
    cell = parse_toml(text, path, CellConfig)
    if "manipulator" in tomllib.loads(text):  # only a stored cell selects one
        raise InputError(f"{path}: manipulator: unknown key (did you mean manipulators?).")
    # Validated here, not in `CellConfig`, so that episodes recorded with such a cell still load.
    for (name, camera), (other_name, other_camera) in itertools.combinations(cell.cameras.items(), 2):
        if camera.depth_topic and camera.depth_topic == other_camera.depth_topic:
            raise InputError(
                f"{path}: cameras.{name}.depth_topic and cameras.{other_name}.depth_topic must differ, "
                f'got "{camera.depth_topic}" for both.'
            )
        if cell.is_real and camera.serial and is_same_serial(camera.serial, other_camera.serial):
            raise InputError(
                f"{path}: cameras.{name}.serial and cameras.{other_name}.serial must differ by more than "
                f'leading zeros, got "{camera.serial}" and "{other_camera.serial}".'
            )
    for name, camera in cell.cameras.items():
        if camera.position_m and camera.position_m == camera.look_at_m:
            raise InputError(
                f"{path}: cameras.{name}.position_m and look_at_m must differ, "
                f"got {list(camera.position_m)} for both."
            )
    arms = {view.manipulator: _resolve_arm(view, path) for view in cell.list_manipulator_cells()}
    manipulators = {
        name: manipulator.model_copy(update={"arm": arms[name]})
        for name, manipulator in cell.manipulators.items()
    }
    return cell.model_copy(update={"arm": arms[cell.manipulator], "manipulators": manipulators})


def _resolve_arm(cell: CellConfig, path: Path) -> ArmConfig:
    """Return the selected arm of `cell` with absolute paths, for a cell file at `path`."""
    if cell.arm.urdf is not None and "model" in cell.arm.model_fields_set:
        key = f"{cell.key_prefix}arm"
        raise InputError(f"{path}: {key}.model and {key}.urdf both name the arm. Remove one of them.")
    arm = cell.arm.resolve_paths(path.parent)
    if arm.kind == "ros2" and arm.urdf is None and "model" not in arm.model_fields_set:
        return arm.model_copy(update={"urdf": str(cell.published_urdf_path)})
    return arm
