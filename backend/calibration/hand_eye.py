"""Hand-eye calibration: estimates a camera's pose on its mount from detections of a rigid board."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import cv2
import numpy as np
from scipy.optimize import least_squares
from scipy.sparse import block_diag, coo_array
from scipy.spatial.transform import Rotation

from backend.calibration.board import BoardDetection
from backend.common.errors import make_refused_error
from backend.common.geometry import compute_pose_error, invert_transform, make_transform, transform_points
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array, value_type
from backend.devices.sensor_data import RgbdFrame

MIN_SAMPLE_COUNT = 12
MAX_HELD_OUT_ERROR_M = 0.005

_MIN_SECONDARY_ROTATION_RAD = math.radians(8)  # RMS about the second principal axis
_MAX_SOLVER_DISAGREEMENT_M = 0.015
_MAX_SOLVER_DISAGREEMENT_RAD = math.radians(2)
_MAX_SCALE_ERROR = 0.12
_FOLD_COUNT = 4
_CORNER_ERROR_PX = 0.15
_SOLVER_METHODS = {
    "Park": cv2.CALIB_HAND_EYE_PARK,
    "Horaud": cv2.CALIB_HAND_EYE_HORAUD,
    "Daniilidis": cv2.CALIB_HAND_EYE_DANIILIDIS,
}
_RESTART_ADVICE = "Check that neither board nor camera can slip, and start again."


@value_type
class CalibrationSample:
    """One board detection with the robot pose at which it was captured."""

    frame: RgbdFrame
    detection: BoardDetection
    T_carrier_mount: Array  # the board's carrier is the base for a wrist camera, otherwise the gripper
    joint_perturbations: Array  # (J, 4, 4) mount-frame motion caused by each joint's typical error


@value_type
class HandEyeSolution:
    """Estimated camera pose, board pose and board scale."""

    T_mount_camera: Array
    T_carrier_board: Array
    board_scale: float  # printed size over nominal size, observable from the robot's motion
    fold_solutions: tuple[HandEyeSolution, ...] = ()  # each without a different part of the samples


def solve_hand_eye(samples: Sequence[CalibrationSample]) -> tuple[HandEyeSolution, float]:
    """Return the solution for all samples and its cross-validation error in meters.

    Raise `RefusedError` if the samples are insufficient or the solution is unreliable.
    """
    if len(samples) < MIN_SAMPLE_COUNT:
        raise make_refused_error(
            RefusalCode.FEW_VIEWS, f"{MIN_SAMPLE_COUNT} views are needed, not {len(samples)}."
        )
    if (secondary_rotation_rad := compute_secondary_rotation(samples)) < _MIN_SECONDARY_ROTATION_RAD:
        raise make_refused_error(
            RefusalCode.LITTLE_ROTATION,
            f"The gripper rotated only {math.degrees(secondary_rotation_rad):.0f}° about a second axis, and "
            f"{math.degrees(_MIN_SECONDARY_ROTATION_RAD):.0f}° are needed to locate the camera.",
            "Add views with the gripper tilted forwards, backwards and to each side.",
        )
    T_mount_camera = _solve_closed_form(samples, "Park", 1.0)
    first_sample = samples[0]
    T_carrier_board = first_sample.T_carrier_mount @ T_mount_camera @ first_sample.detection.T_camera_board
    solution = _refine_solution(samples, HandEyeSolution(T_mount_camera, T_carrier_board, 1.0))
    for solver_name in _SOLVER_METHODS:
        distance_m, angle_rad = compute_pose_error(
            _solve_closed_form(samples, solver_name, solution.board_scale), solution.T_mount_camera
        )
        if not (distance_m <= _MAX_SOLVER_DISAGREEMENT_M and angle_rad <= _MAX_SOLVER_DISAGREEMENT_RAD):
            cause = (
                f"The solvers disagree: {solver_name}'s solution is {distance_m * 1000:.0f} mm and "
                f"{math.degrees(angle_rad):.1f}° from the best fit."
            )
            raise make_refused_error(RefusalCode.SOLVERS_DISAGREE, cause, _RESTART_ADVICE)
    if abs(solution.board_scale - 1) > _MAX_SCALE_ERROR:
        cause = f"The board measures {solution.board_scale:.0%} of its nominal size."
        raise make_refused_error(RefusalCode.BOARD_SIZE, cause, "Print it at 100%, and start again.")
    solution = replace(solution, fold_solutions=_solve_folds(samples, solution))
    if not (error_m := _compute_held_out_error(samples, solution)) <= MAX_HELD_OUT_ERROR_M:
        cause = (
            f"The held-out error is {error_m * 1000:.1f} mm, "
            f"above the limit of {MAX_HELD_OUT_ERROR_M * 1000:g} mm."
        )
        raise make_refused_error(RefusalCode.HELD_OUT_ERROR, cause, _RESTART_ADVICE)
    return solution, error_m


def compute_secondary_rotation(samples: Sequence[CalibrationSample]) -> float:
    """Return the RMS rotation of the samples about their second principal axis, in radians.

    Rotations about a single axis leave the camera position along that axis unobservable.
    """
    rotations = Rotation.from_matrix([sample.T_carrier_mount[:3, :3] for sample in samples])
    rotation_vectors = (rotations.mean().inv() * rotations).as_rotvec()
    return float(np.linalg.svd(rotation_vectors, compute_uv=False)[1] / math.sqrt(len(samples)))


def _solve_closed_form(samples: Sequence[CalibrationSample], solver_name: str, board_scale: float) -> Array:
    mount_poses = np.array([sample.T_carrier_mount for sample in samples])
    board_poses = np.array([sample.detection.T_camera_board for sample in samples])
    R, translation = cv2.calibrateHandEye(
        list(mount_poses[:, :3, :3]),
        list(mount_poses[:, :3, 3]),
        list(board_poses[:, :3, :3]),
        list(board_poses[:, :3, 3] * board_scale),
        method=_SOLVER_METHODS[solver_name],
    )
    if not (np.isfinite(R).all() and np.isfinite(translation).all()):
        raise make_refused_error(
            RefusalCode.SOLVERS_DISAGREE, f"{solver_name}'s solver finds no solution.", _RESTART_ADVICE
        )
    return make_transform(translation.ravel(), R)


def _refine_solution(
    samples: Sequence[CalibrationSample], initial_solution: HandEyeSolution
) -> HandEyeSolution:
    """Minimize the reprojection error over all corners of all samples."""
    whitening_matrix = block_diag(
        [coo_array(_compute_whitening_matrix(sample, initial_solution)) for sample in samples], "csr"
    )
    corner_counts = [len(sample.detection.pixels) for sample in samples]
    T_mount_carrier = np.repeat(
        [invert_transform(sample.T_carrier_mount) for sample in samples], corner_counts, axis=0
    )
    points_m = np.concatenate([sample.detection.points_m for sample in samples])
    pixels = np.concatenate([sample.detection.pixels for sample in samples])
    intrinsics = samples[0].frame.intrinsics

    def apply_step(step: Array) -> HandEyeSolution:
        T_camera_delta, T_board_delta = (
            make_transform(pose_parameters[:3], cv2.Rodrigues(pose_parameters[3:])[0])
            for pose_parameters in (step[:6], step[6:12])
        )
        return HandEyeSolution(
            initial_solution.T_mount_camera @ T_camera_delta,
            initial_solution.T_carrier_board @ T_board_delta,
            initial_solution.board_scale + float(step[12]),
        )

    def compute_residuals(step: Array) -> Array:
        solution = apply_step(step)
        carrier_points = transform_points(solution.T_carrier_board, points_m * solution.board_scale)
        mount_points = (
            np.einsum("nij,nj->ni", T_mount_carrier[:, :3, :3], carrier_points) + T_mount_carrier[:, :3, 3]
        )
        projected_pixels = intrinsics.project_points(
            transform_points(invert_transform(solution.T_mount_camera), mount_points)
        )
        return whitening_matrix @ np.nan_to_num(projected_pixels - pixels, nan=1e3).ravel()

    return apply_step(
        least_squares(compute_residuals, np.zeros(13), loss="soft_l1", f_scale=5, x_scale=0.01, max_nfev=40).x
    )


def _compute_whitening_matrix(sample: CalibrationSample, solution: HandEyeSolution) -> Array:
    """Decorrelate the corner residuals of a sample, which joint errors displace together."""
    points = (
        transform_points(sample.detection.T_camera_board, sample.detection.points_m) * solution.board_scale
    )
    intrinsics = sample.frame.intrinsics
    T = solution.T_mount_camera
    perturbed_pixels = [
        intrinsics.project_points(transform_points(invert_transform(T) @ perturbation @ T, points))
        for perturbation in sample.joint_perturbations
    ]
    shifts_px = (perturbed_pixels - intrinsics.project_points(points)).reshape(len(perturbed_pixels), -1)
    variances, eigenvectors = np.linalg.eigh(
        shifts_px.T @ shifts_px + _CORNER_ERROR_PX**2 * np.eye(2 * len(points))
    )
    return eigenvectors / np.sqrt(variances) @ eigenvectors.T


def _solve_folds(
    samples: Sequence[CalibrationSample], full_solution: HandEyeSolution
) -> tuple[HandEyeSolution, ...]:
    return tuple(
        _refine_solution(
            [sample for index, sample in enumerate(samples) if index % _FOLD_COUNT != fold], full_solution
        )
        for fold in range(_FOLD_COUNT)
    )


def _compute_held_out_error(samples: Sequence[CalibrationSample], solution: HandEyeSolution) -> float:
    """Return the RMS corner error in meters, by k-fold cross-validation."""
    return compute_corner_error(
        (sample, solution.fold_solutions[index % _FOLD_COUNT]) for index, sample in enumerate(samples)
    )


def compute_corner_error(sample_solutions: Iterable[tuple[CalibrationSample, HandEyeSolution]]) -> float:
    """Return the RMS distance in meters of each sample's corners from where its solution predicts them."""
    errors_m = []
    for sample, solution in sample_solutions:
        points_m = sample.detection.points_m
        camera_points_m = transform_points(sample.detection.T_camera_board, points_m) * solution.board_scale
        carrier_points_m = transform_points(sample.T_carrier_mount @ solution.T_mount_camera, camera_points_m)
        errors_m.append(
            carrier_points_m - transform_points(solution.T_carrier_board, points_m * solution.board_scale)
        )
    return float(np.sqrt((np.concatenate(errors_m) ** 2).sum(axis=1).mean()))
