"""Verifies an imported camera pose against the arm, the table and the fingertips in a live frame."""

import math
from dataclasses import dataclass, replace

import numpy as np

from backend.calibration.drift import check_camera_drift, estimate_pose_correction
from backend.calibration.finger_outline import match_finger_outline
from backend.calibration.result import MIN_FINGER_SCORE
from backend.calibration.store import CameraCalibration, FingerOutlineMatch, TablePlane
from backend.calibration.surfaces import (
    ArmSurface,
    crop_to_workspace,
    estimate_arm_offset,
    fit_table_plane,
    sample_depth_points,
)
from backend.common.files import make_timestamp
from backend.common.geometry import make_transform, transform_points
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.perception.pose_conventions import PoseEvidence
from backend.robot.identity import compute_robot_identity
from backend.robot.model import RobotModel

MAX_IMPORT_ERROR_M = 0.01  # It includes the depth bias, which is about 1% of the range.

_MIN_ARM_POINTS = 40
_ARM_MATCH_DISTANCE_M = 0.008
_MIN_ARM_RADIUS_M = 0.15  # Nearer to the first axis, the arm looks alike from every side.
_MIN_ARM_HEIGHT_M = 0.03
_FINGER_SEARCH_RADIUS_M = 0.014
_MAX_BRACKET_DISTANCE_M = 0.06


@dataclass(frozen=True)
class VerificationResult:
    """The calibration entry of a pose that fits the frame, or else the cause."""

    calibration: CameraCalibration | None
    error_mm: float | None  # None if the pose is too wrong to measure
    cause: str = ""


def verify_camera_pose(robot: RobotModel, frame: RgbdFrame, T_mount_camera: Array) -> VerificationResult:
    """Measure how far `T_mount_camera` displaces the known surfaces in `frame`, whose `q` must be set."""
    assert frame.q is not None
    camera = robot.cell.cameras[frame.camera]
    table_z_m = robot.cell.table_z_m
    T_base_mount = robot.compute_hand_pose(frame.q) if camera.mount == "wrist" else np.eye(4)
    if cause := PoseEvidence(frame, robot.cell).find_contradiction(T_mount_camera, True, T_base_mount):
        return _reject_pose(cause)
    T_base_camera = T_base_mount @ T_mount_camera
    position_m = T_base_camera[:3, 3]
    points = sample_depth_points(frame, T_base_camera)
    if (table := fit_table_plane(robot, points)) is None:
        return _reject_pose("it puts no table in the workspace, or the camera sees too little of it")
    table_text = f"It measures the table at z = {table.point_m[2]:z.3f} m, and table_z_m is {table_z_m:g}"
    arm_surface = ArmSurface(robot, frame.q, position_m)
    level_table = TablePlane(point_m=(0, 0, table_z_m), normal=(0, 0, 1))
    T_correction, arm_error_m = estimate_pose_correction(robot, points, position_m, level_table, arm_surface)
    T_fitted = make_transform(position_m) @ T_correction @ make_transform(-position_m)
    if evidence := check_camera_drift(robot, replace(frame, T_base_camera=T_fitted @ T_base_camera), None):
        return _reject_pose(f"{evidence}. {table_text}")
    workspace_points = crop_to_workspace(robot, points)
    displacements_m = np.linalg.norm(transform_points(T_fitted, workspace_points) - workspace_points, axis=1)
    error_m = max(arm_error_m, float(np.median(displacements_m)), abs(table.point_m[2] - table_z_m))
    fingers = None
    arm_offset_m: Array = np.zeros(3)
    if camera.mount == "fixed":
        if _count_outer_arm_points(robot, arm_surface, transform_points(T_fitted, points)) < _MIN_ARM_POINTS:
            return _reject_pose(
                "the camera does not see the forearm or the hand where that pose predicts them"
            )
        arm_offset_m = estimate_arm_offset(robot, [(frame.q, position_m, points)])
    elif fingers := match_finger_outline(robot, frame, T_base_camera, (0, 0), _FINGER_SEARCH_RADIUS_M):
        if fingers.score < MIN_FINGER_SCORE:
            return _reject_pose("the camera does not see the fingertips where that pose predicts them")
        error_m = max(error_m, _measure_finger_error(fingers, workspace_points, T_base_camera))
    elif not _is_near_bracket(robot, T_mount_camera[:3, 3]):
        return _reject_pose("it puts the camera far from every one of the cell's [[tool.boxes]]")
    error_mm = round(error_m * 1000, 2)
    if error_m > MAX_IMPORT_ERROR_M:
        cause = f"its error is {error_mm:.1f} mm, and the limit is {MAX_IMPORT_ERROR_M * 1000:g} mm"
        return VerificationResult(None, error_mm, f"{cause}. {table_text}")
    calibration = CameraCalibration(
        serial=camera.serial,
        mount=camera.mount,
        T_mount_camera=T_mount_camera.tolist(),
        held_out_mm=error_mm,
        measured_at=make_timestamp(),
        poses_q=(),
        depth_unit_m=None,
        table=table,
        arm_offset_m=tuple(arm_offset_m),
        fingers=fingers,
        robot=compute_robot_identity(robot),
        manipulator=robot.name,
        base=robot.cell.base,
    )
    return VerificationResult(calibration, error_mm)


def _reject_pose(cause: str) -> VerificationResult:
    return VerificationResult(None, None, cause)


def _count_outer_arm_points(robot: RobotModel, arm_surface: ArmSurface, points: Array) -> int:
    radii_m = np.hypot(*(points - robot.T_world_base[:3, 3]).T[:2])
    is_outer = (radii_m > _MIN_ARM_RADIUS_M) & (points[:, 2] > robot.cell.table_z_m + _MIN_ARM_HEIGHT_M)
    return len(arm_surface.match_points(points[is_outer], _ARM_MATCH_DISTANCE_M)[0])


def _is_near_bracket(robot: RobotModel, position_m: Array) -> bool:
    """Return whether the hand-frame `position_m` is near a box of the end effector, as a camera must be."""
    return any(
        np.linalg.norm(position_m - position_m.clip(box.min_m, box.max_m)) <= _MAX_BRACKET_DISTANCE_M
        for box in robot.end_effector_boxes
    )


def _measure_finger_error(fingers: FingerOutlineMatch, points: Array, T_base_camera: Array) -> float:
    """Return the median displacement in meters of `points` that the shift and roll of the outline imply."""
    radii_m = np.linalg.norm(np.cross(points - T_base_camera[:3, 3], T_base_camera[:3, 2]), axis=1)
    return math.hypot(*fingers.shift_m, fingers.roll * float(np.median(radii_m)))
