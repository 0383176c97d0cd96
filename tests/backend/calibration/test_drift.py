"""Detection of a displaced camera and of a wrong table height."""

import math

import pytest

from backend.calibration.drift import check_calibration
from backend.calibration.store import CellCalibration, TablePlane, save_calibration
from backend.common.geometry import make_axis_rotation, make_transform
from backend.common.refusal_codes import RefusalCode
from backend.devices.sensor_data import Observation
from tests.support.calibration import sample_camera_displacements

pytestmark = pytest.mark.xdist_group("calibration_samples")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("camera_name", ["side", "wrist"])
def test_drift_check_in_random_scene_detects_only_displaced_camera(
    calibration_cell, get_calibration, camera_name, seed
):
    calibration = get_calibration(camera_name)
    calibration_cell.reset_scene(seed)
    alarms = {
        label: bool(calibration_cell.detect_drift(camera_name, calibration, T_displacement))
        for label, T_displacement in sample_camera_displacements(seed).items()
    }
    assert alarms == {"clean": False, "10 mm": True, "1°": True}


@pytest.mark.parametrize("camera_name", ["side", "wrist"])
def test_drift_check_with_axis_aligned_displacement_detects_it(
    calibration_cell, get_calibration, camera_name
):
    calibration = get_calibration(camera_name)
    calibration_cell.reset_scene(2)
    for T_displacement in (
        make_transform((0.01, 0, 0)),
        make_transform(rotation=make_axis_rotation((0, 0, 1), math.radians(1))),
        make_transform((0.15, 0, 0)),
        make_transform(rotation=make_axis_rotation((1, 0, 0), math.radians(15))),
    ):
        assert calibration_cell.detect_drift(camera_name, calibration, T_displacement)


def test_check_calibration_with_wrong_table_height_names_measured_height(calibration_cell, get_calibration):
    robot = calibration_cell.robot
    raised_table = TablePlane(point_m=(0.5, 0, 0.02), normal=(0, 0, 1))
    calibration = get_calibration("wrist").model_copy(update={"table": raised_table})
    save_calibration(robot.cell, CellCalibration(cameras={"wrist": calibration}))
    refusal = check_calibration(robot, Observation("o1", 0, (calibration_cell.capture_frame("wrist"),)))
    assert refusal.code == RefusalCode.TABLE_HEIGHT
    assert "table_z_m = 0.020" in refusal.advice
