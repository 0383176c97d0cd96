"""The MuJoCo model of the robot."""

import numpy as np

from hardware.sim.meshes import get_body_pose
from tests.support.simulator_harness import SimulatorTestHarness


def test_link_poses_at_random_configurations_equal_forward_kinematics():
    harness = SimulatorTestHarness()
    limits = harness.robot.joint_limits
    physics = harness.world.physics
    body_ids = range(
        physics.manipulators[""].link_body_ids.start, physics.manipulators[""].link_body_ids.stop
    )
    for q in np.random.default_rng(0).uniform(limits.lower, limits.upper, (5, 7)):
        harness.ground_truth.set_joint_positions(q)
        simulated_poses = [get_body_pose(physics.data, body_id) for body_id in body_ids]
        expected_poses = harness.robot.compute_link_poses(q, harness.gripper.get_state().width_m)
        np.testing.assert_allclose(simulated_poses, expected_poses, atol=1e-6)


def test_set_state_without_torque_restores_release_0_1_vector():
    physics = SimulatorTestHarness().world.physics
    state = physics.get_state()
    state[:3] = 1, 2, 3
    physics.set_state(state[:-3])
    np.testing.assert_array_equal(physics.get_state(), state)
