"""The conversion between a driver's base axes and those of the cell."""

from unittest import mock

import numpy as np
import pytest

from backend.common.geometry import make_axis_rotation
from backend.devices.compliance import Compliance
from backend.devices.protocols import ForceGuard, ForceLimits, JointTrajectory
from backend.devices.sensor_data import ArmState, Wrench
from hardware.common.mounted_arm import MountedArm

R_WORLD_BASE = make_axis_rotation((0, 0, 1), np.pi / 2)  # the base's +x is the cell's +y
X_AXIS, Y_AXIS, _ = np.eye(3)


def test_get_state_returns_wrench_in_cell_axes():
    driver = mock.Mock()
    driver.get_state.return_value = ArmState(
        0, np.zeros(7), np.zeros(7), X_AXIS, trigger_force_n=X_AXIS, torque_nm=X_AXIS
    )
    state = MountedArm(driver, R_WORLD_BASE).get_state()
    assert np.array([state.force_n, state.torque_nm, state.trigger_force_n]) == pytest.approx(
        np.array([Y_AXIS] * 3)
    )


def test_execute_trajectory_passes_directions_in_base_axes():
    driver = mock.Mock()
    compliance = Compliance(np.eye(3), np.ones(6), np.ones(6), Y_AXIS)
    MountedArm(driver, R_WORLD_BASE).execute_trajectory(
        JointTrajectory(np.zeros(1), np.zeros((1, 7)), np.zeros((1, 7)), compliance),
        ForceLimits(Wrench(Y_AXIS, Y_AXIS), 30, 6, guard=ForceGuard(5, Y_AXIS)),
    )
    trajectory, limits = driver.execute_trajectory.call_args.args
    vectors = (
        trajectory.compliance.force_n,
        limits.baseline.force_n,
        limits.baseline.torque_nm,
        limits.guard.direction,
    )
    assert np.array(vectors) == pytest.approx(np.array([X_AXIS] * 4))
    assert (trajectory.compliance.axes == np.eye(3)).all()
