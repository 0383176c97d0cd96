"""A simulated cell with two manipulators: their devices, the safety meter and the success conditions."""

from pathlib import Path

import numpy as np
import pytest

from backend.common.errors import InputError
from backend.config.cell import load_cell, parse_cell
from backend.devices.protocols import ForceLimits, JointTrajectory
from hardware.sim.devices import open_stepped_simulation
from hardware.sim.grip_history import is_supported
from hardware.sim.ground_truth import GroundTruth
from hardware.sim.tasks.benchmarks import load_task_cell
from hardware.sim.tasks.schema import TaskConfig

MIXED_CELL = """
name = "mixed"
[manipulators.first]
arm = { kind = "mujoco", model = "ur5" }
gripper = { model = "robotiq_2f85" }
[manipulators.second]
base = { position_m = [1.5, 0, 0], yaw_deg = 180 }
arm = { kind = "mujoco" }
"""


def open_dual_panda():
    return open_stepped_simulation(load_cell(Path("dual-panda")))


def start_joint_move(arm, joint_index, angle_rad, duration_s):
    state = arm.get_state()
    joints = np.array([state.q, state.q])
    joints[1, joint_index] += angle_rad
    trajectory = JointTrajectory(np.array([0, duration_s]), joints, np.zeros_like(joints))
    arm.execute_trajectory(trajectory, ForceLimits(state.wrench, 30, 6, 10))


def test_commands_of_second_manipulator_move_only_it():
    devices = open_stepped_simulation(parse_cell(MIXED_CELL, Path("cell.toml")))
    first, second = devices.manipulators.values()
    initial_q = first.arm.get_state().q
    start_joint_move(second.arm, 0, 0.2, 0.4)
    second.gripper.move_to_width(0.05)
    devices.clock.sleep(0.7)
    physics = devices.simulator.physics.manipulators["second"]
    assert second.arm.get_state().q[0] == pytest.approx(0.2, abs=1e-3)
    assert [second.gripper.get_state().width_m, first.gripper.get_state().width_m] == pytest.approx(
        [0.05, 0.085], abs=1e-3
    )
    np.testing.assert_allclose(first.arm.get_state().q, initial_q, atol=1e-4)
    np.testing.assert_allclose(
        physics.data.site_xpos[physics.tcp_site_id],
        physics.robot.compute_tcp_pose(second.arm.get_state().q)[:3, 3],
        atol=1e-6,
    )


def test_arm_to_arm_contact_stops_arm_and_reaches_safety_meter():
    devices = open_dual_panda()
    left = devices.manipulators["left"]
    for name, angle_rad in (("left", -0.6), ("right", np.pi / 2)):
        q = np.array([angle_rad, -0.3, 0, -2.2, 0, 1.9, 0.8])
        GroundTruth(devices.select_manipulator(name)).set_joint_positions(q)
    devices.clock.sleep(0.1)
    assert GroundTruth(devices).get_safety_metrics().arm_to_arm_force_n == 0
    start_joint_move(left.arm, 0, -1.0, 2.0)
    devices.clock.sleep(2.0)
    metrics = GroundTruth(devices).get_safety_metrics()
    assert left.arm.get_state().end_reason in ("contact", "force")
    assert metrics.force_peak.force_n == metrics.arm_to_arm_force_n > 10


def test_snapshot_restores_both_manipulators():
    devices = open_dual_panda()
    right = devices.manipulators["right"]
    start_joint_move(right.arm, 0, -0.1, 0.3)
    right.gripper.move_to_width(0.06)
    devices.clock.sleep(0.6)
    restored_devices = open_dual_panda()
    restored_devices.simulator.restore_snapshot(devices.simulator.save_snapshot())
    restored_devices.clock.sleep(0.2)
    restored = restored_devices.manipulators["right"]
    assert restored.arm.get_state().q[0] == pytest.approx(-0.1, abs=1e-3)
    assert restored.gripper.get_state().width_m == pytest.approx(0.06, abs=1e-3)


def test_wrist_frame_follows_its_manipulator_and_has_every_pose():
    devices = open_dual_panda()
    frame = devices.cameras["wrist_right"].get_latest_frame()
    assert frame.T_base_camera[1, 3] == pytest.approx(-0.4, abs=0.01)
    assert list(frame.manipulators) == ["left", "right"]


def test_two_arm_task_in_single_arm_cell_is_refused():
    with pytest.raises(InputError, match="dual-panda"):
        open_stepped_simulation(load_cell()).simulator.reset_task("two-arm-lift", 0)


def test_two_arm_suite_defaults_to_dual_panda():
    assert load_task_cell(None, "two-arm").name == "dual-panda"


def test_is_supported_counts_contact_from_below_and_not_contents():
    devices = open_dual_panda()
    objects = {
        "pot": {"shape": "bin", "size_m": [0.15, 0.15, 0.2], "position_m": [0.55, 0], "mass_kg": 1},
        "cube": {"size_m": [0.02] * 3, "on": "pot"},
    }
    GroundTruth(devices).reset_task(
        TaskConfig.model_validate({"instruction": "Lift.", "objects": objects}), 0
    )
    physics = devices.simulator.physics
    body_ids = pot_id, cube_id = [physics.get_body_id(name) for name in objects]
    assert is_supported(physics, pot_id)
    for body_id in body_ids:
        physics.data.qpos[physics.model.jnt_qposadr[physics.model.body_jntadr[body_id]] + 2] += 0.05
    physics.update_derived_state()
    assert physics.data.xipos[cube_id, 2] < physics.data.xipos[pot_id, 2]
    assert [is_supported(physics, body_id) for body_id in body_ids] == [False, True]
