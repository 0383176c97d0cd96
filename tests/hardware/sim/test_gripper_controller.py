"""Friction grasps of the simulated gripper."""

import numpy as np
import pytest

from tests.support.box_scenes import build_robot
from tests.support.simulator_harness import SimulatorTestHarness

ROBOTIQ_CELL = build_robot(gripper={"model": "robotiq_2f85"}).cell


@pytest.fixture(params=[None, ROBOTIQ_CELL], ids=["franka_hand", "robotiq_2f85"])
def harness(request):
    """Return a harness whose gripper has grasped a 0.5 kg cube on the table."""
    harness = SimulatorTestHarness(request.param).reset_with_cube(mass_kg=0.5)
    harness.grasp_cube()
    return harness


def lift_cube(harness):
    harness.move_to_position((0.5, 0, 0.22))


def get_cube_height(harness):
    return harness.ground_truth.get_object_pose("cube")[2, 3]


def test_grasp_closes_to_object_width(harness):
    assert harness.gripper.get_state().width_m == pytest.approx(0.04, abs=0.001)


def test_grasp_with_sufficient_force_carries_payload_without_slip(harness):
    lift_cube(harness)
    harness.advance_time(2)
    assert get_cube_height(harness) == pytest.approx(0.2, abs=0.002)
    assert harness.get_unbiased_force()[2] == pytest.approx(-0.5 * 9.81, abs=0.3)


def test_grasp_without_friction_drops_object(harness):
    lift_cube(harness)
    harness.advance_time(2)
    harness.ground_truth.set_finger_friction()
    harness.advance_time(1)
    assert get_cube_height(harness) < 0.05


@pytest.mark.parametrize(
    ("mass_kg", "force_n", "is_lifted"),
    [(1.5, 30, False), (1.0, 30, False), (1.0, 70, True), pytest.param(0.4, 5, True, id="raised to 30 N")],
)
def test_grasp_of_slick_object_lifts_it_only_with_enough_force(mass_kg, force_n, is_lifted):
    harness = SimulatorTestHarness().reset_with_cube(mass_kg=mass_kg, friction=0.1, slick=True)
    harness.grasp_cube(force_n)
    lift_cube(harness)
    assert get_cube_height(harness) == pytest.approx(0.2 if is_lifted else 0, abs=0.005)


@pytest.mark.parametrize(("requested_force_n", "expected_force_n"), [(5, 20), (500, 235)])
def test_robotiq_grip_has_force_in_its_range_and_keeps_linkage_of_model(requested_force_n, expected_force_n):
    harness = SimulatorTestHarness(ROBOTIQ_CELL).reset_with_cube(size_m=(0.04, 0.07, 0.04))
    harness.grasp_cube(requested_force_n)
    physics = harness.world.physics
    assert physics.data.actuator_force[physics.manipulators[""].finger_actuators] == pytest.approx(
        [-expected_force_n] * 2
    )
    expected_poses = harness.robot.compute_link_poses(
        harness.arm.get_state().q, harness.gripper.get_state().width_m
    )
    np.testing.assert_allclose(
        physics.data.xpos[physics.manipulators[""].link_body_ids], expected_poses[:, :3, 3], atol=2e-4
    )
    rotations = physics.data.xmat[physics.manipulators[""].link_body_ids].reshape(-1, 3, 3)
    np.testing.assert_allclose(rotations, expected_poses[:, :3, :3], atol=2e-3)
    lift_cube(harness)
    assert get_cube_height(harness) == pytest.approx(0.2, abs=0.002)


@pytest.mark.parametrize(("requested_speed_m_s", "expected_speed_m_s"), [(0.001, 0.01), (1.0, 0.075)])
def test_robotiq_finger_speed_is_clamped_to_its_range(requested_speed_m_s, expected_speed_m_s):
    harness = SimulatorTestHarness(ROBOTIQ_CELL)
    harness.gripper.move_to_width(0.0, requested_speed_m_s)
    harness.advance_time(0.125)
    start_width_m = harness.gripper.get_state().width_m
    harness.advance_time(0.25)
    speed_m_s = (start_width_m - harness.gripper.get_state().width_m) / 2 / 0.25
    assert speed_m_s == pytest.approx(expected_speed_m_s, rel=0.1)
