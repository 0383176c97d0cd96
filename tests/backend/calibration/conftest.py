"""Fixtures for the calibration tests. Rendering the samples is slow, so all modules share them."""

import functools

import pytest

from backend.calibration.result import compute_camera_calibration
from tests.support.calibration import SimulatedCalibrationCell


@pytest.fixture(scope="session")
def calibration_cell():
    """Return a simulated cell whose cameras overestimate depth by 1%."""
    return SimulatedCalibrationCell(depth_gain=1.01)


@pytest.fixture(scope="session")
def get_samples(calibration_cell):
    """Return a cached function that collects a camera's samples of a board printed 4% too small."""

    @functools.cache
    def collect_samples(camera_name):
        calibration_cell.devices.simulator.reset_task("stack-cube", 0)
        return calibration_cell.collect_views(camera_name, seed=0, board_scale=0.96)

    return collect_samples


@pytest.fixture(scope="session")
def get_calibration(calibration_cell, get_samples):
    """Return a cached function that calibrates a camera from its samples."""
    return functools.cache(
        lambda camera_name: compute_camera_calibration(calibration_cell.robot, get_samples(camera_name))
    )
