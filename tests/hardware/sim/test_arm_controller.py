"""Trajectory tracking and stop conditions of the simulated arm."""

import numpy as np
import pytest
from scipy.interpolate import CubicHermiteSpline

from backend.common.errors import DeviceError
from backend.config.cell import load_cell
from backend.config.end_effector import EndEffectorConfig
from backend.devices.protocols import ForceGuard, JointTrajectory
from hardware.sim.arm_controller import sample_trajectory
from tests.support.simulator_harness import (
    SimulatorTestHarness,
    build_force_limits,
    build_rest_to_rest_trajectory,
)

GOAL_M = (0.6, 0.25, 0.15)


@pytest.fixture
def harness():
    return SimulatorTestHarness()


def move_into_table(finger_extension_m):
    """Return a harness whose arm has made a guarded move into the table."""
    end_effector = EndEffectorConfig(finger_length_m=0.0539 + finger_extension_m)
    harness = SimulatorTestHarness(load_cell().model_copy(update={"tool": end_effector}))
    harness.move_to_position((0.5, 0, 0.03))
    harness.move_to_position((0.5, 0, -0.01), 3.0, ForceGuard(8, np.array([0.0, 0.0, -1.0])), 200)
    return harness


def test_sample_trajectory_equals_scipy_hermite_spline():
    rng = np.random.default_rng(0)
    knots = np.array([0, 0.3, 0.4, 1.0]), *rng.normal(size=(2, 4, 7))
    times_s = np.linspace(0, 1, 48)
    for order, samples in enumerate(sample_trajectory(JointTrajectory(*knots), times_s)):
        np.testing.assert_allclose(samples, CubicHermiteSpline(*knots)(times_s, order), atol=1e-9)


def test_fast_motion_is_tracked_within_half_millimeter_and_settles_promptly(harness):
    start_s = harness.world.get_time()
    max_error_m = 0.0
    harness.start_move(GOAL_M, 1.2)
    while (state := harness.arm.get_state()).mode == "moving":
        max_error_m = max(max_error_m, state.tracking_error_m)
        harness.advance_time(0.004)
    assert state.end_reason == "arrived"
    assert 0 < max_error_m < 0.0005
    assert harness.world.get_time() - start_s < 1.4
    assert np.linalg.norm(harness.get_tcp_position() - GOAL_M) < 0.0001


def test_stop_motion_at_speed_brakes_within_15_mm(harness):
    harness.start_move(GOAL_M, 3.0)
    harness.advance_time(1.5)
    stop_position_m = harness.get_tcp_position()
    stop_time_s = harness.world.get_time()
    harness.arm.stop_motion()
    assert harness.wait_for_motion_end().end_reason == "stopped"
    assert harness.world.get_time() - stop_time_s < 0.25
    assert np.linalg.norm(harness.get_tcp_position() - stop_position_m) < 0.015


@pytest.mark.parametrize("finger_extension_m", [0.0, 0.04])
def test_guarded_motion_ends_at_fingertip_contact(finger_extension_m):
    harness = move_into_table(finger_extension_m)
    state = harness.arm.get_state()
    assert state.end_reason == "guard"
    assert harness.get_unbiased_force()[2] > 4
    hand_height_m = harness.robot.compute_hand_pose(state.q)[2, 3]
    assert hand_height_m == pytest.approx(0.1123 + finger_extension_m, abs=0.001)


@pytest.mark.parametrize("finger_extension_m", [0.0, 0.04])
def test_motion_that_breaks_contact_does_not_trigger_force_limit(finger_extension_m):
    harness = move_into_table(finger_extension_m)
    assert harness.move_to_position((0.5, 0, 0.05), max_force_n=5).end_reason == "arrived"


def test_collision_ends_motion_and_releases_contact_force(harness):
    harness.move_to_position((0.5, 0, 0.03))
    assert harness.move_to_position((0.5, 0, -0.05), 3.0).end_reason == "force"
    harness.advance_time(0.3)
    assert np.linalg.norm(harness.arm.get_state().force_n) < 15


def test_motion_with_excessive_tracking_error_ends_early(harness):
    harness.start_move((0.5, 0, 0.2), 2.0, max_force_n=1e6)
    harness.ground_truth.apply_gripper_force((0, 250, 0))
    assert harness.wait_for_motion_end().end_reason == "strayed"


@pytest.mark.parametrize(("start_offset_rad", "goal_offset_rad"), [(0.3, 0), (0, np.nan)])
def test_execute_trajectory_with_invalid_knots_raises(harness, start_offset_rad, goal_offset_rad):
    home_q = harness.robot.arm.home_q
    trajectory = build_rest_to_rest_trajectory(home_q + start_offset_rad, home_q + goal_offset_rad, 1)
    with pytest.raises(DeviceError):
        harness.arm.execute_trajectory(trajectory, build_force_limits())
    assert harness.arm.get_state().mode == "ready"
