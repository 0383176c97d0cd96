"""Calibration file of a cell. It is separate from the cell file, and is backed up before each save."""

import math
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field, ValidationError

from backend.common.errors import InputError, Refusal
from backend.common.files import get_config_directory, read_json, read_text, write_atomically
from backend.common.geometry import compute_pose_error, compute_rpy, invert_transform, transform_points
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.common.validation_messages import format_validation_error
from backend.config.base import JointPositions, Meters, StrictModel, Vector3
from backend.config.cameras import CameraMount, is_same_serial
from backend.config.cell import CellConfig
from backend.config.manipulator import BasePose
from backend.devices.sensor_data import RgbdFrame
from backend.robot.identity import RobotIdentity, compute_robot_identity
from backend.robot.model import RobotModel

MAX_CALIBRATION_POSES = 60
MAX_DEPTH_SCALE_ERROR = 0.04
_MAX_TABLE_ERROR_M = 0.008
# These cover a measured base that was copied to the cell file with the digits of its summary.
_BASE_TOLERANCE_M = 0.0002
_BASE_TOLERANCE_RAD = math.radians(0.015)

TransformRow = tuple[Meters, Meters, Meters, Meters]


def _validate_rigid_transform(rows: tuple[TransformRow, ...]) -> tuple[TransformRow, ...]:
    R = np.array(rows)[:3, :3]
    if rows[3] != (0, 0, 0, 1) or not np.allclose(R @ R.T, np.eye(3), atol=1e-5) or np.linalg.det(R) < 0:
        raise ValueError("not a rigid transform")
    return rows


RigidTransform = Annotated[
    tuple[TransformRow, TransformRow, TransformRow, TransformRow], AfterValidator(_validate_rigid_transform)
]
CalibrationPoses = Annotated[tuple[JointPositions, ...], Field(max_length=MAX_CALIBRATION_POSES)]


class TablePlane(StrictModel):
    """Table surface in the base frame. `point_m` lies below the center of the workspace."""

    point_m: Vector3
    normal: Vector3


class FingerOutlineMatch(StrictModel):
    """Match of the finger outline in the image of a wrist camera."""

    score: float = Field(ge=0, le=1)  # agreement with image edges
    shift_m: tuple[Meters, Meters]  # offset from the robot model, parallel to the image plane
    roll: float


class CameraCalibration(StrictModel):
    """Calibration of one camera, with baselines for drift detection."""

    serial: str | None
    mount: CameraMount
    T_mount_camera: RigidTransform  # mount: base or hand
    held_out_mm: float = Field(ge=0)
    measured_at: str  # ISO 8601 with UTC offset
    # sample poses, for replay
    poses_q: CalibrationPoses = ()
    depth_unit_m: float | None = Field(None, gt=0, le=0.1)  # as measured on the board
    # Drift baselines as measured by this camera, including its depth bias.
    table: TablePlane | None = None
    arm_offset_m: Vector3 = (0.0, 0.0, 0.0)
    fingers: FingerOutlineMatch | None = None
    robot: RobotIdentity | None = None  # None in version 1
    manipulator: str = ""  # that carried the camera or the board
    base: BasePose = BasePose()  # of that manipulator, to which the poses and baselines here refer

    def get_calibrated_robot(self, robot: RobotModel) -> RobotModel | None:
        """Return the robot of this calibration in the cell of `robot`, or None if the cell lacks it."""
        return robot.cell_robots.get(self.manipulator or robot.cell.manipulator_names[0])

    def move_with_base(self, base: BasePose) -> CameraCalibration:
        """Return this calibration for a cell that gives the same arm the base pose `base`."""
        if base == self.base:
            return self
        T = base.T_world_base @ invert_transform(self.base.T_world_base)
        changes: dict[str, object] = {"base": base, "arm_offset_m": tuple(T[:3, :3] @ self.arm_offset_m)}
        if self.mount == "fixed":
            changes["T_mount_camera"] = tuple(map(tuple, T @ self.T_mount_camera))
        if self.table:
            changes["table"] = TablePlane(
                point_m=tuple(transform_points(T, np.array(self.table.point_m))),
                normal=tuple(T[:3, :3] @ self.table.normal),
            )
        return self.model_copy(update=changes)

    def list_invalidating_changes(self, robot: RobotModel, camera: str) -> list[str]:
        """Return what has changed since this calibration, of "serial", "mount", "arm" and "gripper"."""
        config = robot.cell.cameras[camera]
        if (calibrated_robot := self.get_calibrated_robot(robot)) is None:
            return ["arm"]
        robot_changes = compute_robot_identity(calibrated_robot).list_changes(self.robot)
        is_changed = {
            "serial": not is_same_serial(self.serial, config.serial),
            "mount": self.mount != config.mount
            or (self.mount == "wrist" and camera not in calibrated_robot.cell.wrist_camera_names),
            "arm": "arm" in robot_changes,
            "gripper": "gripper" in robot_changes
            and self.mount == "wrist",  # whose pose is in the hand frame
        }
        return [name for name in is_changed if is_changed[name]]

    def apply_to_frame(self, robot: RobotModel, frame: RgbdFrame) -> RgbdFrame:
        """Return `frame` with its camera pose and corrected depth unit. `frame.q` must be set."""
        T_base_mount = np.eye(4)
        if self.mount == "wrist":
            carrier = self.get_calibrated_robot(robot) or robot
            q = frame.select_manipulator(carrier.name).q
            assert q is not None
            T_base_mount = carrier.compute_hand_pose(q)
        depth_unit_m = self.depth_unit_m or frame.depth_unit_m
        if abs(depth_unit_m / frame.depth_unit_m - 1) > MAX_DEPTH_SCALE_ERROR:  # device unit was changed
            depth_unit_m = frame.depth_unit_m
        return replace(frame, T_base_camera=T_base_mount @ self.T_mount_camera, depth_unit_m=depth_unit_m)


class BaseCalibration(StrictModel):
    """Pose of the second manipulator's base in that of the first, which is the reference."""

    T_reference_base: RigidTransform
    # The values that it replaces. Any other in the cell file means that an arm has been moved.
    replaced_transforms: tuple[RigidTransform, ...]
    error_mm: float = Field(ge=0)
    measured_at: str  # ISO 8601 with UTC offset
    camera: str  # the fixed camera that was used, or "" for the wrist cameras
    robots: dict[str, RobotIdentity]  # by manipulator, the reference first
    poses_q: dict[str, CalibrationPoses]  # by manipulator, for replay

    def is_applied(self, cell: CellConfig) -> bool:
        """Return whether the bases of `cell` are as measured."""
        return self._has_base_transform(cell, self.T_reference_base)

    def apply_to_cell(self, cell: CellConfig) -> CellConfig:
        """Return `cell` with the measured base, or unchanged if it is not the cell that was calibrated."""
        if not any(self._has_base_transform(cell, T) for T in self.replaced_transforms):
            return cell
        (_, reference), (name, manipulator) = cell.manipulators.items()
        base = convert_transform_to_base(reference.base.T_world_base @ self.T_reference_base)
        manipulators = cell.manipulators | {name: manipulator.model_copy(update={"base": base})}
        return cell.model_copy(
            update={"manipulators": manipulators, "base": manipulators[cell.manipulator].base}
        )

    def _has_base_transform(self, cell: CellConfig, T_reference_base: RigidTransform) -> bool:
        if tuple(self.robots) != cell.manipulator_names or len(self.robots) != 2:
            return False
        distance_m, angle_rad = compute_pose_error(compute_base_transform(cell), np.array(T_reference_base))
        return distance_m <= _BASE_TOLERANCE_M and angle_rad <= _BASE_TOLERANCE_RAD


def compute_base_transform(cell: CellConfig) -> Array:
    """Return the pose of the second base of `cell` in the frame of the first."""
    reference, manipulator = cell.manipulators.values()
    return invert_transform(reference.base.T_world_base) @ manipulator.base.T_world_base


def convert_transform_to_base(T_world_base: Array) -> BasePose:
    """Return the `base` table of a pose. Raise `InputError` if a cell file could not have it."""
    roll_deg, pitch_deg, yaw_deg = np.degrees(compute_rpy(T_world_base[:3, :3])).round(4).tolist()
    position_m = tuple(T_world_base[:3, 3].round(6).tolist())
    try:
        return BasePose(position_m=position_m, yaw_deg=yaw_deg, pitch_deg=pitch_deg, roll_deg=roll_deg)
    except ValidationError as error:
        raise InputError(f"The measured base is invalid: {format_validation_error(error)}") from error


class CellCalibration(StrictModel):
    """Calibrations of all cameras of a cell, by camera name, and that of its bases."""

    version: Literal[1, 2, 3] = 3  # 2 adds each camera's robot, and 3 its manipulator and the bases
    cameras: dict[str, CameraCalibration] = Field(default_factory=dict)
    bases: BaseCalibration | None = None

    def add_cameras(self, cameras: Mapping[str, CameraCalibration]) -> CellCalibration:
        """Return a copy in the current version, in which `cameras` replace any earlier calibrations."""
        return CellCalibration(cameras={**self.cameras, **cameras}, bases=self.bases)

    def find_camera_calibration(self, robot: RobotModel, camera: str) -> CameraCalibration | None:
        """Return the calibration of `camera`, or None if it is missing or was made on other hardware.

        `robot` is any of the cell. The result has no `poses_q` if they were sampled with another gripper.
        """
        calibration = self.cameras.get(camera)
        if calibration is None or calibration.list_invalidating_changes(robot, camera):
            return None
        calibrated_robot = calibration.get_calibrated_robot(robot)
        assert calibrated_robot is not None
        if compute_robot_identity(calibrated_robot).list_changes(calibration.robot):
            calibration = calibration.model_copy(update={"poses_q": ()})
        return calibration.move_with_base(calibrated_robot.cell.base)

    def check_bases(self, robot: RobotModel) -> Refusal | None:
        """Refuse a real cell of two arms unless `robot` has the measured transform between their bases."""
        if not (robot.cell.is_real and robot.other_robots):
            return None
        advice = "Run `posedeck calibrate --bases`, or use Robot > Calibrate cameras."
        if (bases := self.bases) is None:
            cause = "The transform between the bases is not calibrated."
        elif tuple(bases.robots) != robot.cell.manipulator_names or not all(
            compute_robot_identity(robot.cell_robots[name]).has_same_arm(identity)
            for name, identity in bases.robots.items()
        ):
            cause = "An arm has changed since the bases were calibrated."
        elif bases.is_applied(robot.cell):
            return None
        elif bases.apply_to_cell(robot.cell) is robot.cell:
            cause = "The bases in the cell file have changed since they were calibrated."
        else:
            cause = "The bases were calibrated after this cell was opened."
            advice = "Restart Posedeck."
        return Refusal(RefusalCode.NOT_CALIBRATED, cause, advice)


def check_table_height(robot: RobotModel, calibration: CellCalibration) -> tuple[str, str] | None:
    """Return (cause, advice) if the measured table height differs from `cell.table_z_m`, otherwise None."""
    cell = robot.cell
    camera_calibrations = [calibration.find_camera_calibration(robot, camera) for camera in cell.cameras]
    heights_m = [
        camera_calibration.table.point_m[2]
        for camera_calibration in camera_calibrations
        if camera_calibration and camera_calibration.table
    ]
    if not heights_m or min(abs(height_m - cell.table_z_m) for height_m in heights_m) <= _MAX_TABLE_ERROR_M:
        return None
    height_m = float(np.median(heights_m))
    return (
        f"The cameras measure the table at z = {height_m * 1000:.0f} mm, not {cell.table_z_m * 1000:.0f} mm.",
        f"Check it with a ruler, and set table_z_m = {height_m:.3f} in the cell file.",
    )


def get_calibration_path(cell: CellConfig) -> Path:
    """Return the path of the calibration file of `cell`."""
    return get_config_directory() / "calibration" / f"{cell.name}.json"


def read_calibration_text(cell: CellConfig) -> str:
    """Return the text of the calibration file, or "" if it does not exist."""
    path = get_calibration_path(cell)
    return read_text(path) if path.exists() else ""


def load_calibration(cell: CellConfig) -> CellCalibration:
    """Load the calibration of `cell`, which is empty if the file does not exist."""
    path = get_calibration_path(cell)
    return read_json(path, CellCalibration) if path.exists() else CellCalibration()


def apply_base_calibration(cell: CellConfig) -> CellConfig:
    """Return `cell` with the measured pose of its second base, if it is real and has been calibrated."""
    bases = load_calibration(cell).bases if cell.is_real and len(cell.manipulators) > 1 else None
    return bases.apply_to_cell(cell) if bases else cell


def save_calibration(cell: CellConfig, calibration: CellCalibration) -> Path | None:
    """Save `calibration`, and return the backup path of the previous file, or None if there was none."""
    path = get_calibration_path(cell)
    backup_path = None
    if path.exists():
        backup_path = path.parent / "earlier" / f"{cell.name}.{datetime.now():%Y%m%d-%H%M%S-%f}.json"
        write_atomically(backup_path, path.read_bytes())
    write_atomically(path, calibration.model_dump_json(indent=1).encode())
    return backup_path


class CalibrationCache:
    """Calibration of one camera, reloaded whenever the file changes."""

    def __init__(self, robot: RobotModel, camera_name: str) -> None:
        self._robot = robot
        self._camera_name = camera_name
        self._path = get_calibration_path(robot.cell)
        self._file_version: tuple[int, int] | None = None
        self._calibration: CameraCalibration | None = None

    def get_calibration(self) -> CameraCalibration | None:
        """Return the current calibration, or None if the camera has none or the file is unreadable.

        It is also None until two bases are calibrated, because no path could be checked against both arms.
        """
        try:
            file_status = self._path.stat()
            if (file_version := (file_status.st_ino, file_status.st_mtime_ns)) != self._file_version:
                self._file_version = file_version
                self._calibration = None
                calibration = load_calibration(self._robot.cell)
                if calibration.check_bases(self._robot) is None:
                    self._calibration = calibration.find_camera_calibration(self._robot, self._camera_name)
        except OSError, InputError:
            return None
        return self._calibration
