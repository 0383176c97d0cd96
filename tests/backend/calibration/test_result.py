"""Accuracy of a calibration from rendered boards."""

import math
from dataclasses import replace

import numpy as np
import pytest

from backend.calibration.result import compute_camera_calibration
from backend.common.errors import RefusedError
from backend.common.geometry import compute_pose_error
from backend.common.refusal_codes import RefusalCode

pytestmark = pytest.mark.xdist_group("calibration_samples")
for_each_mount = pytest.mark.parametrize("camera_name", ["side", "wrist"])


@for_each_mount
def test_calibration_from_noisy_samples_locates_camera(calibration_cell, get_calibration, camera_name):
    calibration = get_calibration(camera_name)
    T_expected = calibration_cell.get_true_extrinsics(camera_name)
    error_m, error_rad = compute_pose_error(np.array(calibration.T_mount_camera), T_expected)
    assert error_m < 0.002
    assert error_rad < math.radians(0.3)
    assert 0 < calibration.held_out_mm < 1


@for_each_mount
def test_calibration_with_depth_bias_measures_table_height(get_calibration, camera_name):
    assert get_calibration(camera_name).table.point_m[2] == pytest.approx(0, abs=0.002)


@for_each_mount
def test_calibration_with_depth_bias_recovers_depth_unit(get_calibration, camera_name):
    assert get_calibration(camera_name).depth_unit_m == pytest.approx(0.001, rel=0.003)


def test_calibration_with_large_depth_error_is_refused(calibration_cell, get_samples):
    samples = [
        replace(sample, frame=replace(sample.frame, depth_unit_m=0.0011)) for sample in get_samples("wrist")
    ]
    with pytest.raises(RefusedError) as error:
        compute_camera_calibration(calibration_cell.robot, samples)
    assert error.value.refusal.code == RefusalCode.DEPTH_ERROR
