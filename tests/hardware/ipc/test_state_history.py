"""Interpolation of recent robot states."""

import numpy as np
import pytest

from backend.devices.sensor_data import ArmState, GripperState
from hardware.ipc.state_history import DeviceStateSample, RobotStateHistory


def write_sample(history, time_s, position_rad, width_m, mode="ready"):
    arm_state = ArmState(time_s, np.full(7, position_rad), np.full(7, 2.0), np.zeros(3), mode)
    history.sample_buffer.write_item(DeviceStateSample(arm_state, GripperState(width_m), time_s))


@pytest.fixture
def history():
    history = RobotStateHistory()
    write_sample(history, 10.0, 0.0, 0.08)
    write_sample(history, 10.04, 0.4, 0.04)
    yield history
    history.sample_buffer.unlink_memory()


def test_interpolate_state_between_samples_is_linear(history):
    q, width_m = history.interpolate_state(10.01)
    assert (*q, width_m) == pytest.approx((0.1,) * 7 + (0.07,))


def test_interpolate_state_just_after_last_sample_extrapolates_with_velocity(history):
    q, width_m = history.interpolate_state(10.09)
    assert (*q, width_m) == pytest.approx((0.5,) * 7 + (0.04,))


@pytest.mark.parametrize("time_s", [0.0, 10.15, 110.0])
def test_interpolate_state_outside_history_returns_none(history, time_s):
    assert history.interpolate_state(time_s) is None


def test_interpolate_state_with_lost_arm_returns_none(history):
    write_sample(history, 10.08, 0.4, 0.04, mode="lost")
    assert history.interpolate_state(10.09) is None
