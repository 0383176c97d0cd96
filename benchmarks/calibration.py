"""Measure calibration accuracy on rendered boards, and drift detection, against simulator ground truth."""

import math

import click
import numpy as np

from backend.calibration.result import compute_camera_calibration
from backend.calibration.store import CameraCalibration
from backend.common.geometry import (
    compute_pose_error,
)
from tests.support.calibration import SimulatedCalibrationCell, sample_camera_displacements


@click.command()
@click.option(
    "--calibrations", "calibration_count", default=10, type=click.IntRange(1), help="For each camera."
)
@click.option("--camera", "camera_names", multiple=True, help="[default: all three]")
@click.option("--starts", "start_count", default=100, help="Each uses one of those calibrations.")
@click.option("--depth-gain", default=1.01, help="The cameras' systematic error of depth.")
def main(calibration_count: int, camera_names: tuple[str, ...], start_count: int, depth_gain: float) -> None:
    """Print the calibration error and the drift alarm counts of each camera."""
    calibration_cell = SimulatedCalibrationCell(depth_gain)
    calibrations_by_camera: dict[str, list[CameraCalibration]] = {}
    for camera_name in camera_names or calibration_cell.robot.cell.cameras:
        calibrations_by_camera[camera_name] = [
            compute_camera_calibration(
                calibration_cell.robot,
                calibration_cell.collect_views(camera_name, seed, board_scale=1 - 0.01 * (seed % 5)),
            )
            for seed in range(calibration_count)
        ]
        pose_errors = [
            compute_pose_error(
                np.array(calibration.T_mount_camera), calibration_cell.get_true_extrinsics(camera_name)
            )
            for calibration in calibrations_by_camera[camera_name]
        ]
        error_rows = np.column_stack(
            [
                np.multiply(pose_errors, (1000, 180 / math.pi)),
                [calibration.held_out_mm for calibration in calibrations_by_camera[camera_name]],
            ]
        )
        for statistic_name, row in (
            ("median", np.median(error_rows, axis=0)),
            ("worst", np.max(error_rows, axis=0)),
        ):
            click.echo(
                "{} {}: {:.2f} mm, {:.3f}°, held out {:.2f} mm".format(camera_name, statistic_name, *row)
            )
    alarm_counts = {
        (camera_name, displacement_label): 0
        for camera_name in calibrations_by_camera
        for displacement_label in sample_camera_displacements(0)
    }
    for seed in range(start_count):
        calibration_cell.reset_scene(seed)
        for camera_name, displacement_label in alarm_counts:
            evidence = calibration_cell.detect_drift(
                camera_name,
                calibrations_by_camera[camera_name][seed // 2 % calibration_count],
                sample_camera_displacements(seed)[displacement_label],
            )
            alarm_counts[camera_name, displacement_label] += bool(evidence)
            if bool(evidence) == (displacement_label == "clean"):
                click.echo(f"start {seed}, {camera_name}, {displacement_label}: {evidence or 'missed'}")
    for (camera_name, displacement_label), alarm_count in alarm_counts.items():
        click.echo(f"{camera_name}, {displacement_label}: {alarm_count} alarms in {start_count} starts")


if __name__ == "__main__":
    main()
