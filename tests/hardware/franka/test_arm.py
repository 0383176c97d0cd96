"""The Franka arm driver beyond the common contract: tracking, timeouts and force estimates."""

import numpy as np
import pytest
from franky_sim.franka_robot_protocol import RobotMode

from backend.common.errors import DeviceError
from backend.common.geometry import make_transform
from backend.devices.protocols import ForceGuard, JointTrajectory
from backend.robot.model import RobotModel
from hardware.common.rest_window import NO_FORCE_ESTIMATE_MESSAGE
from hardware.franka.execution import FrankaExecution
from tests.support.franka_drivers import (
    advance_clock_until,
    build_franka_cell,
    build_minimum_jerk_trajectory,
    compute_max_path_deviation_m,
    open_franka_devices,
    run_short_motion,
    start_slow_motion,
    start_trajectory,
    wait_for_motion_end,
)
from tests.support.franka_reference_robot import open_fr3_control_box

ROBOT = RobotModel(build_franka_cell(), "fr3")
START_Q = ROBOT.arm.home_q
GOAL_Q = START_Q + np.array([0.5, 0.4, -0.15, 0.3, 0.2, -0.4, 0.6])
TRAJECTORY = build_minimum_jerk_trajectory(START_Q, GOAL_Q, 1.0)
TCP_RADIUS_M = ROBOT.compute_tcp_pose(START_Q)[0, 3]
DOWN = np.array([0, 0, -1.0])


def test_execute_trajectory_too_fast_with_packet_loss_follows_path_within_speed_limit():
    # Connecting also compares Posedeck's kinematics with those of the reference robot.
    with open_fr3_control_box() as control_box, open_franka_devices(control_box) as devices:
        assert devices.arm.model == "fr3"
        control_box.set_packet_loss(0.01, seed=0)
        trajectory = build_minimum_jerk_trajectory(START_Q, GOAL_Q, 0.3, midpoint_offset_rad=0.05)
        measured_joints = []

        def has_motion_ended():
            measured_joints.append(control_box.q)
            return devices.arm.get_state().mode != "moving"

        start_trajectory(devices, trajectory)
        advance_clock_until(devices, has_motion_ended)
        assert devices.arm.get_state().end_reason == "arrived"
        assert compute_max_path_deviation_m(ROBOT, trajectory, measured_joints) < 0.001
        speeds_rad_s = np.abs(np.diff(control_box.commanded_joints, axis=0)).max(axis=0) * 1000
        assert (speeds_rad_s < 0.55 * ROBOT.joint_limits.velocity).all()


def test_get_state_reports_measured_joint_torques(control_box, devices):
    torques_nm = np.arange(1.0, 8.0)
    control_box.state_overrides = {"tau_J": torques_nm}
    advance_clock_until(devices, lambda: devices.arm.get_state().joint_torques_nm[0] == 1)
    np.testing.assert_array_equal(devices.arm.get_state().joint_torques_nm, torques_nm)


def test_execute_trajectory_after_tcp_change_in_desk_faults_without_motion(control_box, devices):
    T_flange_tcp = ROBOT.gripper.T_flange_hand @ make_transform((0, 0, 0.11))
    control_box.state_overrides = {"F_T_EE": T_flange_tcp.T.ravel()}
    control_box.sleep(0.02)
    start_trajectory(devices, TRAJECTORY)
    state = wait_for_motion_end(devices)
    assert (state.end_reason, control_box.motion_count) == ("fault", 0)
    assert "F_T_EE" in state.detail


def test_execute_trajectory_with_guard_below_noise_raises(control_box, devices):
    with pytest.raises(DeviceError, match=r"0\.1 N"):
        start_trajectory(devices, TRAJECTORY, guard=ForceGuard(0.1, DOWN))
    assert control_box.motion_count == 0


def test_execute_trajectory_with_guard_and_no_force_estimate_raises(control_box, devices):
    control_box.state_overrides = {"O_F_ext_hat_K": np.zeros(6)}
    advance_clock_until(devices, lambda: not devices.arm.get_state().force_n.any())
    with pytest.raises(DeviceError, match=NO_FORCE_ESTIMATE_MESSAGE):
        start_trajectory(devices, TRAJECTORY, guard=ForceGuard(8.0, DOWN))
    assert control_box.motion_count == 0


def test_guarded_motion_that_loses_force_estimate_ends_with_fault(control_box, devices):
    bias_n = devices.arm.get_state().force_n
    start_slow_motion(devices, ForceGuard(2.0, bias_n / np.linalg.norm(bias_n)))
    control_box.state_overrides = {"O_F_ext_hat_K": np.zeros(6)}
    state = wait_for_motion_end(devices)
    assert (state.end_reason, state.detail) == ("fault", NO_FORCE_ESTIMATE_MESSAGE)


def build_cruise_trajectory(speed_m_s, cruise_s):
    """Build a rotation of joint 1 in which the TCP has `speed_m_s` from 0.4 s on, for `cruise_s`."""
    dq = np.eye(7)[0] * speed_m_s / TCP_RADIUS_M
    travel_s = np.array([0, 0.2, cruise_s + 0.2, cruise_s + 0.4])
    times_s = np.array([0, 0.4, cruise_s + 0.4, cruise_s + 0.8])
    return JointTrajectory(times_s, START_Q + np.outer(travel_s, dq), np.outer([0, 1, 1, 0], dq))


def get_tcp_steps(control_box):
    return np.diff(np.array(control_box.commanded_joints)[:, 0]) * TCP_RADIUS_M


def test_execute_trajectory_at_contact_speed_keeps_speed_constant(control_box, devices):
    start_trajectory(devices, build_cruise_trajectory(0.004, 1.0))
    wait_for_motion_end(devices)
    assert get_tcp_steps(control_box)[600:1300] * 1000 == pytest.approx(0.004, rel=0.001)


def test_slow_motion_with_torque_only_on_the_shoulder_ends_with_contact(control_box, devices):
    start_trajectory(devices, build_cruise_trajectory(0.004, 2.0), contact_force_n=10.0)
    advance_clock_until(devices, lambda: devices.arm.get_state().progress_s > 0.5)
    torques_nm = control_box.robot.measurements.get("tau_ext_hat_filtered", np.zeros(7))
    control_box.state_overrides = {"tau_ext_hat_filtered": torques_nm + 3 * np.eye(7)[0]}
    state = wait_for_motion_end(devices)
    assert (state.end_reason, state.progress_s < 1.0) == ("contact", True)


@pytest.mark.parametrize("control_box", ["panda", "fr3"], indirect=True)
def test_stop_motion_at_speed_brakes_within_10_mm_without_reversing(control_box, devices):
    start_trajectory(devices, build_cruise_trajectory(0.2, 2.0))
    advance_clock_until(devices, lambda: devices.arm.get_state().progress_s > 0.6)
    devices.arm.stop_motion()
    wait_for_motion_end(devices)
    steps_m = get_tcp_steps(control_box)
    braking_index = np.flatnonzero(steps_m > 0.999 * 0.2 / 1000)[-1]
    assert steps_m[braking_index:].sum() < 0.01
    assert steps_m.min() > -1e-7


@pytest.mark.parametrize("control_box", ["panda"], indirect=True)
def test_stop_motion_of_fast_panda_wrist_causes_no_reflex(control_box, devices):
    start_trajectory(devices, build_minimum_jerk_trajectory(START_Q, START_Q + np.eye(7)[6], 1.5))
    advance_clock_until(devices, lambda: devices.arm.get_state().progress_s > 0.7)
    devices.arm.stop_motion()
    assert (wait_for_motion_end(devices).mode, control_box.reflexes) == ("ready", [])


@pytest.mark.parametrize("loss_interval", [3, 10, 31])
def test_motion_with_periodic_state_loss_arrives_on_time(control_box, devices, loss_interval):
    control_box.is_packet_lost = lambda is_state: (
        is_state and control_box.clock.tick_count % loss_interval == 0
    )
    assert run_short_motion(devices).end_reason == "arrived"
    assert len(control_box.commanded_joints) < 500


def test_motion_that_never_finishes_is_aborted(control_box, devices, monkeypatch):
    monkeypatch.setattr("hardware.franka.waypoint_trajectory._FINAL_HOLD_MS", 600_000)
    assert run_short_motion(devices).end_reason == "fault"
    assert control_box.robot_mode == RobotMode.kIdle


def test_motion_with_late_first_state_arrives_and_is_never_reported_lost(control_box, devices, monkeypatch):
    modes = set()
    update_progress = FrankaExecution.update_progress

    def read_mode_before_state_is_published(execution, *arguments):
        update_progress(execution, *arguments)
        modes.add(devices.arm.get_state().mode)

    monkeypatch.setattr(FrankaExecution, "update_progress", read_mode_before_state_is_published)
    control_box.motion_start_delay_s = 0.8
    state = run_short_motion(devices)
    assert (state.mode, state.end_reason, modes) == ("ready", "arrived", {"moving"})


def test_motion_without_first_state_reports_lost_link(control_box, devices):
    control_box.motion_start_delay_s = 1.3
    assert run_short_motion(devices).mode == "lost"


def test_motion_with_packet_loss_records_command_success_rate(control_box, devices):
    assert run_short_motion(devices).command_success_rate == 1
    control_box.is_packet_lost = lambda is_state: not is_state and control_box.clock.tick_count % 25 == 0
    assert run_short_motion(devices).command_success_rate == pytest.approx(0.96, abs=0.011)


def test_trajectory_that_starts_beside_commanded_position_reaches_goal(control_box, devices):
    start_trajectory(devices, build_minimum_jerk_trajectory(START_Q + 0.02, GOAL_Q, 1.5))
    assert wait_for_motion_end(devices).end_reason == "arrived"
    assert np.abs(control_box.q - GOAL_Q).max() < 1e-4


def test_fr3_trajectory_toward_joint_limit_stays_within_velocity_envelope(control_box, devices):
    near_limit_q = START_Q.copy()
    near_limit_q[3] = ROBOT.joint_limits.lower[3] + 0.04
    progress = np.linspace(0, 1, 41)[:, None]
    q = START_Q + (near_limit_q - START_Q) * progress
    dq = np.gradient(q, 0.03, axis=0) * (progress % 1 > 0)
    start_trajectory(devices, JointTrajectory(progress[:, 0] * 1.2, q, dq))
    state = wait_for_motion_end(devices)
    assert (state.end_reason, state.detail, control_box.reflexes) == ("arrived", "", [])


def test_fr3_trajectory_into_zero_velocity_envelope_raises(control_box, devices):
    goal_q = START_Q.copy()
    goal_q[5] = ROBOT.joint_limits.lower[5]
    with pytest.raises(DeviceError, match="joint 6"):
        start_trajectory(devices, build_minimum_jerk_trajectory(START_Q, goal_q, 2.0))
    assert control_box.motion_count == 0


def test_motion_without_heartbeat_ends_early(devices):
    start_slow_motion(devices)
    advance_clock_until(devices, lambda: devices.arm.get_state().mode != "moving", send_heartbeat=False)
    state = devices.arm.get_state()
    assert state.end_reason == "heartbeat"
    assert state.progress_s < 1.5


def test_motion_with_excessive_tracking_error_ends_early(control_box, devices):
    start_slow_motion(devices)
    control_box.state_overrides = {"q": control_box.q + np.array([0, -0.03, 0, 0.03, 0, 0, 0])}
    assert wait_for_motion_end(devices).end_reason == "strayed"


def test_close_during_motion_brakes_to_rest(control_box):
    with open_franka_devices(control_box) as devices:
        start_slow_motion(devices)
    assert np.abs(control_box.commanded_joints[-1] - control_box.commanded_joints[-2]).max() < 1e-5
    assert np.abs(control_box.q - GOAL_Q).max() > 0.3
