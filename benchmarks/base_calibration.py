"""Measure the calibration of two bases on rendered boards, and the detection of a moved base."""

import math
from pathlib import Path

import click
import numpy as np

from backend.calibration.base_transform import compute_base_calibration
from backend.calibration.drift import check_base_drift
from backend.calibration.result import compute_camera_calibration
from backend.calibration.store import compute_base_transform
from backend.common.errors import RefusedError
from backend.common.geometry import (
    R_DOWN,
    compute_pose_error,
    make_axis_rotation,
    make_rpy_rotation,
    make_transform,
    transform_points,
)
from backend.config.cell import load_cell
from backend.robot.model import RobotModel
from tests.support.calibration import SimulatedCalibrationCell, displace_second_base, solve_arm_calibrations

_DEPTH_GAIN = 1.01
_MEETING_POINT_M = np.array([0.5, 0.0, 0.3])  # where the arms hand an object over
_DRIFT_CAMERA_NAME = "front_left"


@click.command()
@click.option("--calibrations", "calibration_count", default=6, help="For each method.")
@click.option("--camera", "camera_names", multiple=True, help='"" is both wrists. [default: and front_left]')
@click.option("--starts", "start_count", default=30, help="Arm poses at which a moved base is looked for.")
def main(calibration_count: int, camera_names: tuple[str, ...], start_count: int) -> None:
    """Print the errors of the second base of dual-panda, which the cell file misplaces at random."""
    calibration_cell = SimulatedCalibrationCell(_DEPTH_GAIN, load_cell(Path("dual-panda")))
    for camera_name in camera_names or ("", _DRIFT_CAMERA_NAME):
        method_name = camera_name or "wrist cameras"
        rows = []
        for seed in range(calibration_count):
            try:
                rows.append(_measure_errors(calibration_cell, camera_name, seed))
            except RefusedError as error:
                click.echo(f"{method_name}, seed {seed}: {error.refusal.cause}")
        for name, statistic in (("median", np.median), ("worst", np.max)) if rows else ():
            click.echo(
                "{} {}: base {:.2f} mm and {:.3f}°, between the arms {:.2f} mm, reported {:.2f} mm".format(
                    method_name, name, *statistic(rows, axis=0)
                )
            )
    if start_count:
        _print_drift_alarms(calibration_cell, start_count)


def _measure_errors(calibration_cell: SimulatedCalibrationCell, camera_name: str, seed: int) -> list[float]:
    true_cell = load_cell(Path("dual-panda"))
    rng = np.random.default_rng(seed)
    T_error = make_transform(
        rng.uniform(-0.03, 0.03, 3), make_rpy_rotation(*np.radians(rng.uniform(-2, 2, 3)))
    )
    views = calibration_cell.collect_base_views(camera_name, seed, board_scale=1 - 0.01 * (seed % 5))
    result = compute_base_calibration(
        *solve_arm_calibrations(displace_second_base(true_cell, T_error), views)
    )
    T_measured, T_expected = np.array(result.T_reference_base), compute_base_transform(true_cell)
    distance_m, angle_rad = compute_pose_error(T_measured, T_expected)
    point_m = _MEETING_POINT_M - true_cell.manipulators["right"].base.position_m
    point_error_m = math.dist(transform_points(T_measured, point_m), transform_points(T_expected, point_m))
    return [distance_m * 1000, math.degrees(angle_rad), point_error_m * 1000, result.error_mm]


def _print_drift_alarms(calibration_cell: SimulatedCalibrationCell, start_count: int) -> None:
    true_cell = load_cell(Path("dual-panda"))
    calibration_cell.select_manipulator("left")
    left_robot = calibration_cell.robot
    baseline = compute_camera_calibration(left_robot, calibration_cell.collect_views(_DRIFT_CAMERA_NAME, 0))
    calibration_cell.ground_truth.set_joint_positions(left_robot.arm.home_q)
    calibration_cell.select_manipulator("right")
    alarm_counts = dict.fromkeys((0, 15, 30), 0)
    for seed in range(start_count):
        rng = np.random.default_rng(seed)
        position_m = rng.uniform((0.3, -0.55, 0.2), (0.6, -0.05, 0.5))
        calibration_cell.teleport_arm(
            make_transform(position_m, make_axis_rotation((0, 0, 1), rng.uniform(-1, 1)) @ R_DOWN)
        )
        frame = calibration_cell.apply_depth_gain(calibration_cell.capture_frame(_DRIFT_CAMERA_NAME))
        frame = baseline.apply_to_frame(left_robot, frame)
        angle_rad = rng.uniform(0, math.tau)
        for shift_mm in alarm_counts:
            shift_m = np.array([math.cos(angle_rad), math.sin(angle_rad), 0]) * shift_mm / 1000
            cell = displace_second_base(true_cell, make_transform(shift_m)).select_manipulator("right")
            alarm_counts[shift_mm] += bool(check_base_drift(RobotModel(cell), frame, baseline))
    for shift_mm, alarm_count in alarm_counts.items():
        click.echo(f"base moved by {shift_mm} mm: {alarm_count} alarms in {start_count} starts")


if __name__ == "__main__":
    main()
