"""Estimates the transform between two bases from one hand-eye calibration of each arm.

Both calibrations measure one stationary object: a fixed camera that sees the board in each gripper in turn,
or the board on the table that each wrist camera sees. Their disagreement is the error of the second base.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from backend.calibration.hand_eye import MAX_HELD_OUT_ERROR_M, CalibrationSample, HandEyeSolution
from backend.calibration.store import BaseCalibration, compute_base_transform, convert_transform_to_base
from backend.common.errors import InputError, make_refused_error
from backend.common.files import make_timestamp
from backend.common.geometry import compute_pose_error, invert_transform, transform_points
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.config.cell import CellConfig
from backend.robot.identity import compute_robot_identity
from backend.robot.model import RobotModel

RESTART_ADVICE = "Check that neither the board nor a camera can move, and start again."


class ArmCalibration(NamedTuple):
    """The hand-eye calibration of one arm, in the cell's frame as that arm's base pose gives it."""

    robot: RobotModel
    samples: Sequence[CalibrationSample]
    solution: HandEyeSolution
    held_out_error_m: float


def compute_base_calibration(reference: ArmCalibration, other: ArmCalibration) -> BaseCalibration:
    """Measure the base of `other` in that of `reference`. Raise `RefusedError` if that is unreliable."""
    frame = reference.samples[0].frame

    def compute_correction(reference_solution: HandEyeSolution, solution: HandEyeSolution) -> Array:
        if frame.mount == "wrist":
            return reference_solution.T_carrier_board @ invert_transform(solution.T_carrier_board)
        return reference_solution.T_mount_camera @ invert_transform(solution.T_mount_camera)

    T_world_base = compute_correction(reference.solution, other.solution) @ other.robot.T_world_base
    try:
        convert_transform_to_base(T_world_base)
    except InputError as error:
        raise make_refused_error(RefusalCode.NOT_CALIBRATED, str(error), RESTART_ADVICE) from error
    # The error is that of the second arm's position where either hand has worked.
    points_m = np.array(
        [
            arm.robot.compute_hand_pose(sample.frame.q)[:3, 3]
            for arm in (reference, other)
            for sample in arm.samples
            if sample.frame.q is not None
        ]
    )
    fold_corrections = (
        [compute_correction(fold, other.solution) for fold in reference.solution.fold_solutions],
        [compute_correction(reference.solution, fold) for fold in other.solution.fold_solutions],
    )
    error_m = math.hypot(
        *(_compute_jackknife_error(corrections, points_m) for corrections in fold_corrections),
        reference.held_out_error_m,
        other.held_out_error_m,
    )
    if not error_m <= MAX_HELD_OUT_ERROR_M:
        cause = (
            f"The error between the arms is {error_m * 1000:.1f} mm, "
            f"above the limit of {MAX_HELD_OUT_ERROR_M * 1000:g} mm."
        )
        advice = "Start again with the board nearer to the camera, and tilt it further."
        raise make_refused_error(RefusalCode.HELD_OUT_ERROR, cause, advice)
    return BaseCalibration(
        T_reference_base=(invert_transform(reference.robot.T_world_base) @ T_world_base).tolist(),
        replaced_transforms=(compute_base_transform(reference.robot.cell).tolist(),),
        error_mm=round(error_m * 1000, 2),
        measured_at=make_timestamp(),
        camera="" if frame.mount == "wrist" else frame.camera,
        robots={arm.robot.name: compute_robot_identity(arm.robot) for arm in (reference, other)},
        poses_q={
            arm.robot.name: tuple(
                tuple(sample.frame.q) for sample in arm.samples if sample.frame.q is not None
            )
            for arm in (reference, other)
        },
    )


def _compute_jackknife_error(fold_corrections: Sequence[Array], points_m: Array) -> float:
    """Return the standard error in meters of the corrected `points_m`, as the RMS over the points."""
    corrected_m = np.array([transform_points(T, points_m) for T in fold_corrections])
    return math.sqrt((len(fold_corrections) - 1) * corrected_m.var(axis=0).sum(axis=1).mean())


def format_base_summary(calibration: BaseCalibration, cell: CellConfig) -> tuple[str, ...]:
    """Format `calibration` for review before saving, with its difference from the bases of `cell`."""
    (_, reference), (name, _) = cell.manipulators.items()
    T_reference_base = np.array(calibration.T_reference_base)
    base = convert_transform_to_base(reference.base.T_world_base @ T_reference_base)
    x, y, z = np.multiply(base.position_m, 1000)
    distance_m, angle_rad = compute_pose_error(T_reference_base, compute_base_transform(cell))
    view_counts = " and ".join(str(len(poses_q)) for poses_q in calibration.poses_q.values())
    return (
        f"Error between the arms {calibration.error_mm:.1f} mm, from {view_counts} views.",
        f"The base of {name} is at x {x:z.1f}, y {y:z.1f}, z {z:z.1f} mm, with yaw {base.yaw_deg:z.2f}°, "
        f"pitch {base.pitch_deg:z.2f}° and roll {base.roll_deg:z.2f}°.",
        f"That is {distance_m * 1000:.1f} mm and {math.degrees(angle_rad):.2f}° from its pose now.",
    )
