"""Faults of the Franka arm: their causes, their advice and the recovery from them."""

import franky
import numpy as np
import pytest
from franky_sim.franka_robot_protocol import RobotMode

from backend.common.errors import DeviceError
from tests.support.franka_drivers import (
    advance_clock_until,
    open_franka_devices,
    run_short_motion,
    start_slow_motion,
    wait_for_arm_mode,
)

ROBOT_MODE_BY_ARM_MODE = {
    "reflex": RobotMode.kReflex,
    "user_stop": RobotMode.kUserStopped,
    "brakes_locked": RobotMode.kOther,
    "guiding": RobotMode.kGuiding,
    "lost": None,
}


def inject_fault_during_motion(control_box, devices, mode):
    """Wait for the motion to end in a fault, and return the seconds until the arm reported `mode`."""
    start_slow_motion(devices)
    if mode == "lost":
        control_box.is_disconnected = True
    else:
        control_box.inject_fault_mode(ROBOT_MODE_BY_ARM_MODE[mode])
    latency_s = advance_clock_until(devices, lambda: devices.arm.get_state().mode == mode)
    advance_clock_until(devices, lambda: devices.arm.get_state().end_reason == "fault")
    return latency_s


@pytest.mark.parametrize("mode", ROBOT_MODE_BY_ARM_MODE)
def test_fault_during_motion_is_reported_and_blocks_trajectories(control_box, devices, mode):
    assert inject_fault_during_motion(control_box, devices, mode) < 0.8
    assert devices.arm.get_state().detail
    with pytest.raises(DeviceError, match=mode.replace("_", " ")):
        run_short_motion(devices)
    control_box.is_disconnected = False


@pytest.mark.parametrize("mode", ROBOT_MODE_BY_ARM_MODE)
def test_recover_from_fault_makes_arm_ready_without_resuming_motion(control_box, devices, mode):
    inject_fault_during_motion(control_box, devices, mode)
    control_box.is_disconnected = False
    if mode in ("reflex", "lost"):  # these persist until recovery
        control_box.sleep(1.5)
        assert (devices.arm.get_state().mode, control_box.robot_mode) == (mode, RobotMode.kReflex)
    else:
        control_box.mode_override = None
    rest_q = control_box.q

    devices.arm.recover_from_fault()
    devices.gripper.recover_from_fault()
    wait_for_arm_mode(devices, "ready")
    advance_clock_until(devices, lambda: not devices.gripper.get_state().fault)

    devices.arm.send_heartbeat()
    control_box.sleep(0.2)
    assert (np.abs(control_box.q - rest_q).max(), control_box.motion_count) == (0, 1)
    assert run_short_motion(devices).end_reason == "arrived"


def test_connect_after_cable_pull_during_motion_clears_reflex(control_box):
    with open_franka_devices(control_box) as devices:
        inject_fault_during_motion(control_box, devices, "lost")
    control_box.is_disconnected = False
    assert control_box.reflexes == [("communication_constraints_violation",)]
    with open_franka_devices(control_box) as devices:
        assert run_short_motion(devices).end_reason == "arrived"


@pytest.mark.parametrize("mode", ["reflex", "user_stop", "brakes_locked"])
def test_connect_during_fault_reports_it_and_configures_robot_afterward(control_box, mode):
    control_box.inject_fault_mode(ROBOT_MODE_BY_ARM_MODE[mode])
    with open_franka_devices(control_box, tool={"load_kg": 0.2}) as devices:
        assert (devices.arm.get_state().mode, control_box.robot.payload) == (mode, None)
        if mode == "reflex":
            devices.arm.recover_from_fault()
        else:
            control_box.mode_override = None
        wait_for_arm_mode(devices, "ready")
        assert control_box.robot.payload[0] == 0.2


@pytest.mark.parametrize(
    ("error_name", "expected_keyword"),
    [
        ("cartesian_reflex", "obstacle"),
        ("joint_reflex", "obstacle"),
        ("communication_constraints_violation", "network"),
        ("joint_motion_generator_acceleration_discontinuity", "network"),
        ("self_collision_avoidance_violation", "by hand"),
        ("joint_motion_generator_position_limits_violation", "by hand"),
        ("power_limit_violation", "tool.load_kg"),
        ("joint_position_motion_generator_start_pose_invalid", "Desk"),
    ],
)
def test_reflex_names_cause_with_advice_of_its_kind(control_box, devices, error_name, expected_keyword):
    control_box.inject_fault_mode(RobotMode.kReflex, [error_name])
    control_box.sleep(0.1)
    detail = wait_for_arm_mode(devices, "reflex").detail
    assert error_name in detail
    assert expected_keyword in detail
    assert ("obstacle" in detail) == (expected_keyword == "obstacle")


def test_reflex_from_lost_commands_reports_command_success_rate(control_box, devices):
    start_slow_motion(devices)
    control_box.is_packet_lost = lambda is_state: not is_state
    state = wait_for_arm_mode(devices, "reflex")
    assert state.command_success_rate < 0.95
    assert f"{state.command_success_rate:.0%}" in state.detail


def test_realtime_error_of_control_loop_ends_motion_with_setup_advice(devices, monkeypatch):
    def raise_realtime_error(*_):
        monkeypatch.undo()
        raise franky.RealtimeException("libfranka: Running kernel does not have realtime capabilities.")

    # libfranka 0.9 checks when the control loop starts, and franky raises its errors on joining.
    monkeypatch.setattr(franky.Robot, "move", lambda *_, **__: None)
    monkeypatch.setattr(franky.Robot, "join_motion", raise_realtime_error)
    state = run_short_motion(devices)
    assert (state.mode, state.end_reason) == ("ready", "fault")
    assert "PREEMPT_RT" in state.detail


@pytest.mark.parametrize("control_box", ["panda"], indirect=True)
def test_panda_user_stop_offers_hand_guiding_and_keeps_guided_pose(control_box, devices):
    guided_q = control_box.q + 0.2
    control_box.inject_fault_mode(RobotMode.kUserStopped)
    assert "guide" in wait_for_arm_mode(devices, "user_stop").detail
    control_box.simulate_hand_guiding(guided_q)
    control_box.mode_override = None
    control_box.sleep(0.3)
    assert run_short_motion(devices).end_reason == "arrived"
    assert control_box.q[1:] == pytest.approx(guided_q[1:], abs=1e-5)


@pytest.mark.parametrize("guided_offset_rad", [0.0, 0.2])
def test_fr3_after_programming_mode_reconnects_and_reports_guiding_if_moved(
    control_box, devices, guided_offset_rad
):
    guided_q = control_box.q + guided_offset_rad
    control_box.is_disconnected = True
    assert "Programming" in wait_for_arm_mode(devices, "lost").detail
    control_box.simulate_hand_guiding(guided_q)
    advance_clock_until(devices, lambda: devices.gripper.get_state().fault.endswith("reconnects."))
    control_box.sleep(0.2)
    control_box.is_disconnected = False
    modes = set()

    def has_recovered():
        modes.add(mode := devices.arm.get_state().mode)
        return mode == "ready" and not devices.gripper.get_state().fault

    advance_clock_until(devices, has_recovered)
    assert ("guiding" in modes) == bool(guided_offset_rad)
    assert devices.arm.get_state().q == pytest.approx(guided_q, abs=1e-5)
    assert control_box.motion_count == 0
