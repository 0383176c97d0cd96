"""Builds the calibration file entry of a camera from its samples."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from backend.calibration.board import BOARD_SIZE_M, BoardDetection
from backend.calibration.finger_outline import match_finger_outline
from backend.calibration.hand_eye import CalibrationSample, HandEyeSolution, solve_hand_eye
from backend.calibration.store import MAX_DEPTH_SCALE_ERROR, CameraCalibration, FingerOutlineMatch
from backend.calibration.surfaces import estimate_arm_offset, fit_table_plane, sample_depth_points
from backend.common.errors import make_refused_error
from backend.common.files import make_timestamp
from backend.common.geometry import compute_pose_error, invert_transform, transform_points
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.robot.identity import compute_robot_identity
from backend.robot.model import RobotModel

MIN_FINGER_SCORE = 0.6

_JOINT_ERROR_RAD = 3e-4
_BOARD_EXCLUSION_MARGIN_M = 0.04  # excludes the backing from the table and arm fits
_MAX_DEPTH_SAMPLES = 6
_MIN_DEPTH_READINGS = 60
_FINGER_SEARCH_RADIUS_M = 0.006


def build_calibration_sample(
    robot: RobotModel, frame: RgbdFrame, detection: BoardDetection
) -> CalibrationSample:
    """Combine a board detection with the robot pose and its sensitivity to joint errors."""
    assert frame.q is not None
    T_base_hand = np.array(
        [robot.compute_hand_pose(q) for q in (frame.q, *(frame.q + _JOINT_ERROR_RAD * np.eye(len(frame.q))))]
    )
    T_carrier_mount = T_base_hand if frame.mount == "wrist" else np.linalg.inv(T_base_hand)
    return CalibrationSample(
        frame, detection, T_carrier_mount[0], invert_transform(T_carrier_mount[0]) @ T_carrier_mount[1:]
    )


def compute_camera_calibration(robot: RobotModel, samples: Sequence[CalibrationSample]) -> CameraCalibration:
    """Calibrate a camera from `samples`. Raise `RefusedError` if the result is unreliable."""
    return build_camera_calibration(robot, samples, *solve_hand_eye(samples))


def build_camera_calibration(
    robot: RobotModel,
    samples: Sequence[CalibrationSample],
    solution: HandEyeSolution,
    held_out_error_m: float,
) -> CameraCalibration:
    """Add the drift baselines to `solution`. Raise `RefusedError` if the camera's depth is unreliable."""
    camera_config = robot.cell.cameras[samples[0].frame.camera]
    depth_unit_m = _estimate_depth_unit(samples, solution.board_scale)
    depth_views = []
    finger_matches = []
    for sample in samples[:: math.ceil(len(samples) / _MAX_DEPTH_SAMPLES)]:
        assert sample.frame.q is not None
        T_base_camera = (
            sample.T_carrier_mount @ solution.T_mount_camera
            if camera_config.mount == "wrist"
            else solution.T_mount_camera
        )
        points = sample_depth_points(
            replace(sample.frame, depth_unit_m=depth_unit_m or sample.frame.depth_unit_m), T_base_camera
        )
        board_frame_points = transform_points(
            invert_transform(T_base_camera @ sample.detection.T_camera_board), points
        )
        is_outside_board = (
            np.abs(board_frame_points) > np.append(BOARD_SIZE_M / 2, 0) + _BOARD_EXCLUSION_MARGIN_M
        ).any(axis=1)
        depth_views.append((sample.frame.q, T_base_camera[:3, 3], points[is_outside_board]))
        if camera_config.mount == "wrist":
            finger_matches.append(
                match_finger_outline(robot, sample.frame, T_base_camera, (0, 0), _FINGER_SEARCH_RADIUS_M)
            )
    return CameraCalibration(
        serial=camera_config.serial,
        mount=camera_config.mount,
        T_mount_camera=solution.T_mount_camera.tolist(),
        held_out_mm=round(held_out_error_m * 1000, 2),
        measured_at=make_timestamp(),
        poses_q=tuple(tuple(sample.frame.q) for sample in samples if sample.frame.q is not None),
        depth_unit_m=depth_unit_m,
        table=fit_table_plane(robot, np.concatenate([points for _, _, points in depth_views])),
        arm_offset_m=tuple(estimate_arm_offset(robot, depth_views))
        if camera_config.mount == "fixed"
        else (0, 0, 0),
        robot=compute_robot_identity(robot),
        manipulator=robot.name,
        base=robot.cell.base,
        fingers=_combine_finger_matches([finger_match for finger_match in finger_matches if finger_match]),
    )


def _estimate_depth_unit(samples: Sequence[CalibrationSample], board_scale: float) -> float | None:
    """Return the meters per depth unit measured on the board, or None with too few depth readings."""
    unit_estimates_m = []
    for sample in samples:
        u, v = np.rint(sample.detection.pixels).astype(int).T
        raw_depths = sample.frame.depth[v, u]
        expected_depths_m = (
            transform_points(sample.detection.T_camera_board, sample.detection.points_m)[:, 2] * board_scale
        )
        unit_estimates_m += list(expected_depths_m[raw_depths > 0] / raw_depths[raw_depths > 0])
    if len(unit_estimates_m) < _MIN_DEPTH_READINGS:
        return None
    depth_unit_m = float(np.median(unit_estimates_m))
    if abs(relative_error := samples[0].frame.depth_unit_m / depth_unit_m - 1) > MAX_DEPTH_SCALE_ERROR:
        cause = f"The camera's depth is off by {relative_error:+.0%} on the board."
        raise make_refused_error(
            RefusalCode.DEPTH_ERROR, cause, "Run its on-chip calibration in the RealSense Viewer first."
        )
    return depth_unit_m


def _combine_finger_matches(finger_matches: Sequence[FingerOutlineMatch]) -> FingerOutlineMatch | None:
    """Return the median match, or None if there is none or its score is below `MIN_FINGER_SCORE`."""
    if not finger_matches:
        return None
    score, x_m, y_m, roll = np.median(
        [(finger_match.score, *finger_match.shift_m, finger_match.roll) for finger_match in finger_matches],
        axis=0,
    )
    return (
        FingerOutlineMatch(score=score, shift_m=(x_m, y_m), roll=roll) if score >= MIN_FINGER_SCORE else None
    )


def format_calibration_summary(result: CameraCalibration, T_previous: Array | None) -> tuple[str, ...]:
    """Format `result` for review before saving, with its difference from `T_previous` if given."""
    T_mount_camera = np.array(result.T_mount_camera)
    x, y, z = T_mount_camera[:3, 3] * 1000
    mount_frame_name = (
        "hand" if result.mount == "wrist" else "cell's origin" if result.manipulator else "base"
    )
    lines = [
        f"Held-out error {result.held_out_mm:.1f} mm, from {len(result.poses_q)} views."
        if result.poses_q
        else f"Error {result.held_out_mm:.1f} mm, against the robot and the table.",
        f"The camera is at x {x:z.0f}, y {y:z.0f}, z {z:z.0f} mm from the {mount_frame_name}.",
    ]
    if T_previous is not None:
        distance_m, angle_rad = compute_pose_error(T_mount_camera, T_previous)
        lines.append(
            f"That is {distance_m * 1000:.1f} mm and {math.degrees(angle_rad):.2f}° from its calibration now."
        )
    if table := result.table:
        tilt_deg = math.degrees(math.acos(min(table.normal[2], 1.0)))
        lines.append(f"The table is at z {table.point_m[2] * 1000:z.1f} mm, tilted by {tilt_deg:.1f}°.")
    else:
        lines.append("It saw too little of the table to measure it.")
    if result.mount == "wrist" and result.fingers is None:
        lines.append("It does not see the fingertips plainly, so a sideways slip of it would go unnoticed.")
    return tuple(lines)
