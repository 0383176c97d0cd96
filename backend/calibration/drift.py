"""Detects calibration drift by comparing a camera's depth with the known arm and table surfaces."""

import math

import numpy as np

from backend.calibration.finger_outline import match_finger_outline
from backend.calibration.store import CameraCalibration, TablePlane, check_table_height, load_calibration
from backend.calibration.surfaces import (
    MIN_ARM_POINTS,
    MIN_TABLE_POINTS,
    ArmSurface,
    crop_to_workspace,
    estimate_arm_offset,
    sample_depth_points,
)
from backend.common.errors import Refusal
from backend.common.geometry import (
    compute_pose_error,
    invert_transform,
    make_axis_rotation,
    make_transform,
    transform_points,
)
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.sensor_data import Observation, RgbdFrame
from backend.robot.model import RobotModel

MAX_TRANSLATION_DRIFT_M = 0.0055
MAX_ROTATION_DRIFT_RAD = math.radians(0.6)
MAX_BASE_DRIFT_M = 0.01

_MAX_ARM_DISPLACEMENT_M = 0.0065
_INLIER_THRESHOLDS_M = (0.03, 0.02, 0.015, 0.01, 0.008, 0.006, 0.006, 0.006)
_DAMPING = np.diag([0.02] * 3 + [0.02] * 3)  # keeps unobservable degrees of freedom at zero
_FINGER_SEARCH_RADIUS_M = 0.003
_MIN_FINGER_SCORE_RATIO = 0.6
_PENETRATION_THRESHOLD_M = 0.04
_MAX_PENETRATION_FRACTION = 0.3


def check_calibration(robot: RobotModel, observation: Observation) -> Refusal | None:
    """Return a refusal if the calibration is missing or inconsistent with `observation`, otherwise None."""
    calibration = load_calibration(robot.cell)
    if base_refusal := calibration.check_bases(robot):
        return base_refusal
    frames = [frame for frame in observation.frames if frame.T_base_camera is not None]
    if not frames:
        cause = "No calibrated camera provides a fresh frame."
        return Refusal(
            RefusalCode.NOT_CALIBRATED, cause, "Run `posedeck doctor` to see why, or `posedeck calibrate`."
        )
    if table_error := check_table_height(robot, calibration):
        return Refusal(RefusalCode.TABLE_HEIGHT, *table_error)
    for frame in frames:
        baseline = calibration.find_camera_calibration(robot, frame.camera)
        camera_robot = (baseline and baseline.get_calibrated_robot(robot)) or robot.cell_robots[
            robot.cell.get_camera_manipulator(frame.camera)
        ]
        if evidence := check_camera_drift(
            camera_robot, frame.select_manipulator(camera_robot.name), baseline
        ):
            cause = f"Camera {frame.camera} seems to have been bumped: {evidence}."
            advice = "Calibrate it again. If it has not moved, clear what blocks its view of arm and table."
            return Refusal(RefusalCode.CAMERA_BUMPED, cause, advice)
        for other in camera_robot.other_robots if frame.mount == "fixed" else ():
            if evidence := check_base_drift(other, frame.select_manipulator(other.name), baseline):
                cause = f"The base of {other.name} seems to have moved: {evidence}."
                return Refusal(RefusalCode.NOT_CALIBRATED, cause, "Run `posedeck calibrate --bases`.")
    return None


def check_base_drift(robot: RobotModel, frame: RgbdFrame, baseline: CameraCalibration | None) -> str:
    """Describe the evidence that `robot` is not at its base pose, or return "" if there is none.

    `frame` is of a fixed camera that was calibrated with the other arm, and still fits that one.
    """
    assert frame.T_base_camera is not None
    assert frame.q is not None
    camera_position_m = frame.T_base_camera[:3, 3]
    surface_points = ArmSurface(robot, frame.q, camera_position_m).points
    if _compute_penetration_fraction(frame, surface_points) > _MAX_PENETRATION_FRACTION:
        return f"the depth of {frame.camera} lies behind the arm"
    points = sample_depth_points(frame, frame.T_base_camera)
    offset_m = estimate_arm_offset(robot, [(frame.q, camera_position_m, points)])
    distance_m = math.dist(offset_m, baseline.arm_offset_m if baseline else (0, 0, 0))
    if distance_m > MAX_BASE_DRIFT_M:
        return f"{frame.camera} measures the arm {distance_m * 1000:.0f} mm from its expected position"
    return ""


def check_camera_drift(robot: RobotModel, frame: RgbdFrame, baseline: CameraCalibration | None) -> str:
    """Describe the evidence that the camera has moved, or return "" if there is none.

    `baseline` holds the arm and table as measured at calibration, which cancels the camera's depth bias.
    """
    assert frame.T_base_camera is not None
    assert frame.q is not None
    table = (baseline and baseline.table) or TablePlane(
        point_m=(0, 0, robot.cell.table_z_m), normal=(0, 0, 1)
    )
    camera_position_m = frame.T_base_camera[:3, 3]
    arm_surface = ArmSurface(
        robot, frame.q, camera_position_m, baseline.arm_offset_m if baseline else (0, 0, 0)
    )
    points = sample_depth_points(frame, frame.T_base_camera)
    heights_m = (crop_to_workspace(robot, points) - table.point_m) @ table.normal
    if len(heights_m) > MIN_TABLE_POINTS:
        if np.mean(heights_m < -_PENETRATION_THRESHOLD_M) > 2 * _MAX_PENETRATION_FRACTION:
            return "its depth lies below the table"
        if np.mean(np.abs(heights_m) < _INLIER_THRESHOLDS_M[0]) < 0.05:
            return "its depth shows no table at the expected height"
    if _compute_penetration_fraction(frame, arm_surface.points) > _MAX_PENETRATION_FRACTION:
        return "its depth lies behind the arm"
    T_correction, arm_displacement_m = estimate_pose_correction(
        robot, points, camera_position_m, table, arm_surface
    )
    if arm_displacement_m > _MAX_ARM_DISPLACEMENT_M:  # detectable even if the pose is underconstrained
        return f"it measures the arm {arm_displacement_m * 1000:.0f} mm from its true position"
    translation_m, rotation_rad = compute_pose_error(T_correction, np.eye(4))
    baseline_fingers = baseline.fingers if baseline else None
    if baseline_fingers and (
        current_fingers := match_finger_outline(
            robot, frame, frame.T_base_camera, baseline_fingers.shift_m, _FINGER_SEARCH_RADIUS_M
        )
    ):
        if current_fingers.score < _MIN_FINGER_SCORE_RATIO * baseline_fingers.score:
            return "the fingertips are not at their calibrated image position"
        rotation_rad = math.hypot(rotation_rad, current_fingers.roll - baseline_fingers.roll)
    if math.hypot(translation_m / MAX_TRANSLATION_DRIFT_M, rotation_rad / MAX_ROTATION_DRIFT_RAD) > 1:
        offset_text = f"{translation_m * 1000:.0f} mm and {math.degrees(rotation_rad):.1f}°"
        return f"its depth fits a camera pose {offset_text} away"
    return ""


def _compute_penetration_fraction(frame: RgbdFrame, points: Array) -> float:
    """Return the fraction of `points` that the measured depth lies behind. Occluded points do not count."""
    assert frame.T_base_camera is not None
    camera_points = transform_points(invert_transform(frame.T_base_camera), points)
    camera_points = camera_points[camera_points[:, 2] > 1.5 * frame.min_range_m]
    pixels = np.rint(frame.intrinsics.project_points(camera_points)).astype(int)
    is_in_image = ((pixels >= 0) & (pixels < frame.depth.shape[::-1])).all(axis=1)
    excess_depth_m = (
        frame.depth_m[pixels[is_in_image, 1], pixels[is_in_image, 0]] - camera_points[is_in_image, 2]
    )
    return (
        float(np.mean(excess_depth_m > _PENETRATION_THRESHOLD_M))
        if is_in_image.sum() > 10 * MIN_ARM_POINTS
        else 0.0
    )


def estimate_pose_correction(
    robot: RobotModel, points: Array, camera_position_m: Array, table: TablePlane, arm_surface: ArmSurface
) -> tuple[Array, float]:
    """Fit `points` to the table and arm surfaces by point-to-plane ICP.

    Return the correction about the camera center, and the displacement of the arm points in meters.
    """
    table_normal = np.array(table.normal)
    table_points = crop_to_workspace(robot, points[::3])
    arm_points = points[arm_surface.match_points(points, _INLIER_THRESHOLDS_M[0])[0]]
    arm_points = arm_points[(arm_points - table.point_m) @ table_normal > _INLIER_THRESHOLDS_M[0]]
    T = np.eye(4)
    for threshold_m in _INLIER_THRESHOLDS_M:
        moved_table_points, moved_arm_points = (
            transform_points(T, surface_points - camera_position_m) + camera_position_m
            for surface_points in (table_points, arm_points)
        )
        heights_m = (moved_table_points - table.point_m) @ table_normal
        matched_indices, normals, arm_residuals_m = arm_surface.match_points(moved_arm_points, threshold_m)
        hessian = _DAMPING.copy()
        gradient = np.zeros(6)
        for surface_points, surface_normals, residuals_m, min_inlier_count in (
            (
                moved_table_points,
                np.broadcast_to(table_normal, moved_table_points.shape),
                heights_m,
                MIN_TABLE_POINTS,
            ),
            (moved_arm_points[matched_indices], normals, arm_residuals_m, MIN_ARM_POINTS),
        ):
            weights = np.clip(1 - (residuals_m / threshold_m) ** 2, 0, None) ** 2
            if np.count_nonzero(weights) >= min_inlier_count:
                jacobian = np.column_stack(
                    [
                        surface_normals,
                        np.cross(surface_points - camera_position_m - T[:3, 3], surface_normals),
                    ]
                )
                weighted_jacobian = jacobian.T * (weights / weights.sum())  # weight both surfaces equally
                hessian += weighted_jacobian @ jacobian
                gradient += weighted_jacobian @ residuals_m
        step = -np.linalg.solve(hessian, gradient)
        angle = float(np.linalg.norm(step[3:]))
        T = make_transform(
            T[:3, 3] + step[:3], (make_axis_rotation(step[3:], angle) if angle else np.eye(3)) @ T[:3, :3]
        )
    if len(matched_indices) < MIN_ARM_POINTS:
        return T, 0.0
    arm_centroid_m = arm_points[matched_indices].mean(axis=0) - camera_position_m
    return T, float(np.linalg.norm(transform_points(T, arm_centroid_m) - arm_centroid_m))
