import mujoco
import numpy as np
import pytest

from backend.devices.force_limits import LoadMonitor
from backend.devices.link_contact import LinkContactMonitor
from backend.devices.protocols import ForceGuard
from backend.devices.sensor_data import Wrench
from tests.support.hidden_obstacles import generate_case, measure_impact
from tests.support.simulator_harness import SimulatorTestHarness, build_force_limits

LIMITS = build_force_limits(contact_force_n=10.0)
ELBOW_TORQUES_NM = np.array([3.0, 1.0, 0.5, 0, 0, 0, 0])  # of 10 N
GRIPPER_TORQUES_NM = np.array([0, 5.0, 0, -4.0, 0, -0.9, 0])


def detect_contact(compute_torques, speed_rad_s=0.004, limits=LIMITS):
    """Turn joint 1 for 3 s with noisy, biased torques, and return whether any sample shows contact."""
    monitor = LinkContactMonitor(limits)
    rng = np.random.default_rng(0)
    dq = np.eye(7)[0] * speed_rad_s
    return any(
        monitor.detect_contact(time_s, dq * time_s, dq, compute_torques(time_s) + rng.normal(0.4, 0.03, 7))
        for time_s in np.arange(0, 3, 0.005)
    )


def build_ramp(torques_nm, start_s=1.0):
    return lambda time_s: torques_nm * np.clip((time_s - start_s) / 0.2, 0, 1)


@pytest.mark.parametrize("start_s", [0.0, 1.0])
@pytest.mark.parametrize("sign", [1, -1])
def test_link_contact_monitor_with_an_elbow_load_detects_contact(sign, start_s):
    assert detect_contact(build_ramp(sign * ELBOW_TORQUES_NM, start_s))


def test_link_contact_monitor_with_a_gripper_load_detects_nothing():
    assert not detect_contact(build_ramp(GRIPPER_TORQUES_NM))


def test_link_contact_monitor_with_a_drifting_bias_detects_nothing():
    assert not detect_contact(lambda time_s: np.eye(7)[1] * 6 * 0.04 * time_s, 0.04)


def test_link_contact_monitor_during_the_relief_of_a_contact_detects_nothing():
    assert not detect_contact(lambda time_s: ELBOW_TORQUES_NM - build_ramp(ELBOW_TORQUES_NM, 0.0)(time_s))


def test_link_contact_monitor_in_a_guarded_move_detects_nothing():
    limits = build_force_limits(guard=ForceGuard(8, np.array([0, 0, -1.0])), contact_force_n=10.0)
    assert not detect_contact(build_ramp(ELBOW_TORQUES_NM), limits=limits)


def measure_impact_with_estimated_force(monkeypatch, case, has_link_monitor):
    harness = SimulatorTestHarness()
    link_monitor = LinkContactMonitor(LIMITS)
    check_wrench = LoadMonitor.check_wrench

    def check_estimate(load_monitor, _):
        """Replace the simulator's exact force with what a real arm derives from its joint torques."""
        model, data = harness.world.physics.model, harness.world.physics.data
        arm_joints = harness.world.physics.manipulators[""].arm_joints
        jacobian = np.zeros((6, model.nv))
        mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], model.site("robot/tcp").id)
        torques_nm = data.qfrc_constraint[arm_joints]
        if has_link_monitor and link_monitor.detect_contact(
            data.time, data.qpos[arm_joints], data.qvel[arm_joints], torques_nm
        ):
            return "contact"
        estimate = np.linalg.lstsq(jacobian[:, arm_joints].T, torques_nm)[0]
        return check_wrench(load_monitor, Wrench(estimate[:3], estimate[3:]) + load_monitor.limits.baseline)

    monkeypatch.setattr(LoadMonitor, "check_wrench", check_estimate)
    monkeypatch.setattr(LoadMonitor, "record_peak", lambda *_: None)  # The peak is of the exact force too.
    return measure_impact(harness, case)[1]


@pytest.mark.parametrize("has_link_monitor", [False, True])
def test_hidden_block_sensed_from_joint_torques_needs_the_link_monitor(monkeypatch, has_link_monitor):
    peak_force_n = measure_impact_with_estimated_force(monkeypatch, generate_case(0, 3), has_link_monitor)
    assert (peak_force_n < 30) == has_link_monitor
