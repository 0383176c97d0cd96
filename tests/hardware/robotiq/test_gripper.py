"""The Robotiq driver, through pymodbus, against a simulated device."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from backend.common.errors import DeviceError
from backend.config.gripper import GripperConfig
from hardware.common.clock import MonotonicClock
from hardware.robotiq import connection
from hardware.robotiq.gripper import RobotiqGripper
from tests.support.lockstep_clock import LockstepClock
from tests.support.robotiq_device import KinematicFingers, SimulatedRobotiq, compute_crc, serve_robotiq
from tests.support.waiting import wait_until

TICK_S = 0.02
COUNT_M = 0.085 / 227
BOTH_TRANSPORTS = pytest.mark.parametrize("bench", ["rtu", "tcp"], indirect=True)


@pytest.fixture
def clock():
    done_event = threading.Event()

    def advance_clock():
        while not done_event.is_set():
            clock.advance_time(1)
            clock.pace_ticks(1)

    thread = threading.Thread(target=advance_clock, daemon=True)
    clock = LockstepClock(TICK_S, thread)
    thread.start()
    yield clock
    done_event.set()
    thread.join()


@pytest.fixture
def bench(request, clock):
    """An activated device, and a function that connects a driver to it."""
    fingers = KinematicFingers(clock.get_time)
    device = SimulatedRobotiq(fingers, clock.get_time)
    with serve_robotiq(device, getattr(request, "param", "tcp")) as table, contextlib.ExitStack() as stack:

        def connect(**keys):
            gripper = RobotiqGripper(GripperConfig(**table | keys), clock)
            stack.callback(gripper.close)
            return gripper

        def wait_for(gripper, condition=lambda state: not state.is_moving):
            deadline_s = clock.get_time() + 60
            while not condition(state := gripper.get_state()):
                assert clock.get_time() < deadline_s, state
                clock.sleep(TICK_S)
            return state

        yield SimpleNamespace(device=device, fingers=fingers, connect=connect, wait_for=wait_for, table=table)


@pytest.fixture
def short_response_timeout(bench):
    with mock.patch.multiple(connection, _RESPONSE_TIMEOUT_S=0.5, _RETRY_COUNT=0):
        yield


def grasp_object(bench, gripper, width_m=0.04, force_n=40.0):
    bench.fingers.object_width_m = width_m
    gripper.start_grasp(force_n)
    return bench.wait_for(gripper)


def has_fault(state):
    return bool(state.fault)


def test_compute_crc_matches_frame_of_manual():
    assert compute_crc(bytes.fromhex("0910 03E8 0003 06 0900 0000 FFFF")) == bytes.fromhex("7219")


@BOTH_TRANSPORTS
def test_connect_and_close_write_nothing(bench, clock):
    bench.device.cycle_power()
    clock.sleep(1.5)  # the first status then reports a communication timeout
    gripper = bench.connect()
    state = gripper.get_state()
    gripper.stop_motion()
    gripper.recover_from_fault()
    clock.sleep(0.2)
    gripper.close()
    assert (state.needs_activation, state.fault) == (True, "")
    assert bench.device.requests == []


@BOTH_TRANSPORTS
def test_move_to_width_sends_request_of_manual_and_reaches_width(bench):
    gripper = bench.connect()
    for width_m in (0.03, 0.0304, 0.0, 0.085):
        gripper.move_to_width(width_m)
        assert bench.wait_for(gripper).width_m == pytest.approx(width_m, abs=COUNT_M)
        assert bench.fingers.get_state().width_m == pytest.approx(width_m, abs=COUNT_M)
    assert bench.device.requests[-1] == (0x09, 0, 255, 0)


@pytest.mark.parametrize(
    ("requested", "expected"),
    [((5, 0.001), (20.8, 0.01)), ((100, 0.04), (99.3, 0.04)), ((900, 9), (235, 0.075))],
)
def test_start_grasp_maps_force_and_speed_to_range_of_device(bench, requested, expected):
    gripper = bench.connect()
    bench.fingers.object_width_m = 0.08
    gripper.start_grasp(*requested)
    bench.wait_for(gripper)
    assert (bench.fingers.force_n, bench.fingers.speed_m_s) == pytest.approx(expected, rel=0.01)


def test_start_grasp_with_higher_force_tightens_grip(bench):
    gripper = bench.connect()
    grasp_object(bench, gripper, force_n=30)
    assert grasp_object(bench, gripper, force_n=70).width_m == pytest.approx(0.04, abs=COUNT_M)
    assert bench.fingers.force_n == pytest.approx(70, abs=1)


def test_grasp_with_lowest_force_closes_after_object_is_lost(bench):
    gripper = bench.connect()
    grasp_object(bench, gripper, force_n=20)
    bench.fingers.object_width_m = 0.0
    bench.wait_for(gripper, lambda state: state.width_m == 0)


@pytest.mark.parametrize(("object_width_m", "expected_width_m"), [(0.0, 0.0), (0.002, 0.003)])
def test_grasp_on_unit_that_closes_early_uses_object_detection(bench, object_width_m, expected_width_m):
    bench.device.closed_position = 227
    state = grasp_object(bench, bench.connect(), object_width_m)
    assert state.width_m == pytest.approx(expected_width_m, abs=COUNT_M)


@pytest.mark.parametrize("method_name", ["stop_motion", "close"])
def test_stop_or_close_during_move_halts_fingers(bench, clock, method_name):
    gripper = bench.connect()
    gripper.start_grasp(30, 0.01)
    bench.wait_for(gripper, lambda state: state.width_m < 0.083)
    getattr(gripper, method_name)()
    bench.wait_for(gripper)
    state = bench.fingers.get_state()
    assert not state.is_moving
    assert state.width_m > 0.04


@pytest.mark.parametrize("method_name", ["stop_motion", "close"])
def test_stop_or_close_after_grasp_sends_nothing(bench, clock, method_name):
    gripper = bench.connect()
    grasp_object(bench, gripper)
    requests = list(bench.device.requests)
    getattr(gripper, method_name)()
    clock.sleep(0.2)
    assert bench.device.requests == requests


def test_killed_process_leaves_object_held_for_next_connection():
    fingers = KinematicFingers(time.monotonic)
    fingers.object_width_m = 0.07
    device = SimulatedRobotiq(fingers, time.monotonic)
    with serve_robotiq(device, "rtu") as table:
        script = (
            "import time; from backend.config.gripper import GripperConfig\n"
            "from hardware.common.clock import MonotonicClock\n"
            "from hardware.robotiq.gripper import RobotiqGripper\n"
            f"RobotiqGripper(GripperConfig(**{table!r}), MonotonicClock()).start_grasp(50); time.sleep(600)"
        )
        with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[3]) as process:
            try:
                wait_until(lambda: fingers.force_n, timeout_s=100)
            finally:
                process.kill()
        with contextlib.closing(RobotiqGripper(GripperConfig(**table), MonotonicClock())) as gripper:
            wait_until(lambda: gripper.get_state().width_m == pytest.approx(0.07, abs=COUNT_M))
            assert not gripper.get_state().needs_activation
    assert (len(device.requests), device.activation_count) == (1, 0)


def test_move_without_activation_raises_without_request(bench):
    bench.device.cycle_power()
    gripper = bench.connect()
    with pytest.raises(DeviceError, match="not activated"):
        gripper.move_to_width(0.085)
    assert bench.device.requests == []


@BOTH_TRANSPORTS
def test_start_activation_sweeps_once_and_enables_moves(bench):
    bench.device.cycle_power()
    gripper = bench.connect()
    gripper.start_activation()
    state = bench.wait_for(gripper)
    assert (state.needs_activation, state.fault, state.width_m) == (False, "", 0.085)
    gripper.start_activation()
    assert grasp_object(bench, gripper).width_m == pytest.approx(0.04, abs=COUNT_M)
    assert bench.device.activation_count == 1


def test_stop_motion_during_activation_resets_device(bench):
    bench.device.cycle_power()
    gripper = bench.connect()
    gripper.start_activation()
    bench.wait_for(gripper, lambda _: bench.device.activation_count)
    gripper.stop_motion()
    state = bench.wait_for(gripper)
    assert (state.needs_activation, state.fault) == (True, "")
    assert not bench.fingers.get_state().is_moving


def test_activation_with_obstructed_fingers_reports_fault(bench):
    bench.device.cycle_power()
    bench.fingers.object_width_m = 0.06
    gripper = bench.connect()
    gripper.start_activation()
    assert "0x0d" in bench.wait_for(gripper).fault


@pytest.mark.parametrize("is_moving", [False, True])
def test_power_loss_is_a_fault_and_causes_no_activation(bench, is_moving):
    gripper = bench.connect()
    grasp_object(bench, gripper)
    if is_moving:
        gripper.move_to_width(0.085, 0.01)
        bench.wait_for(gripper, lambda state: state.width_m > 0.042)
    bench.device.cycle_power()
    bench.wait_for(gripper, lambda state: state.fault and not state.is_moving)
    gripper.recover_from_fault()
    assert bench.wait_for(gripper, lambda state: not state.fault).needs_activation
    assert bench.device.activation_count == 0


@pytest.mark.parametrize("code", [0x0A, 0x0C, 0x0E])
def test_recover_from_major_fault_resets_without_motion(bench, code):
    gripper = bench.connect()
    grasp_object(bench, gripper)
    bench.device.set_fault(code)
    assert f"{code:#04x}" in bench.wait_for(gripper, has_fault).fault
    with pytest.raises(DeviceError):
        gripper.start_grasp(30)
    gripper.recover_from_fault()
    assert bench.wait_for(gripper, lambda state: not state.fault).needs_activation
    assert (bench.fingers.get_state().width_m, bench.device.activation_count) == (0.04, 0)


def test_full_opening_after_major_fault_uses_automatic_release(bench):
    gripper = bench.connect()
    grasp_object(bench, gripper, 0.08)
    bench.device.set_fault(0x0E)
    bench.wait_for(gripper, has_fault)
    gripper.move_to_width(0.085)
    bench.wait_for(gripper, lambda state: "0x0f" in state.fault)
    assert bench.fingers.get_state().width_m == 0.085


def test_overheating_is_a_fault_until_device_has_cooled(bench):
    gripper = bench.connect()
    bench.device.set_fault(0x08)
    bench.wait_for(gripper, has_fault)
    bench.device.set_fault(0)
    assert not bench.wait_for(gripper, lambda state: not state.fault).needs_activation


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_unexpected_error_of_client_library_is_a_fault(bench, monkeypatch):
    gripper = bench.connect()
    monkeypatch.setattr(connection.RobotiqConnection, "read_status", mock.Mock(side_effect=ValueError))
    assert "crashed" in bench.wait_for(gripper, has_fault).fault


def test_controller_fault_is_reported(bench):
    bench.device.controller_fault = 0x05
    assert "kFLT 0x05" in bench.connect().get_state().fault


def test_move_that_never_ends_is_stopped_with_fault(bench, monkeypatch):
    monkeypatch.setattr("hardware.robotiq.gripper._MOTION_TIMEOUT_S", 0.1)
    gripper = bench.connect()
    gripper.move_to_width(0.0, 0.01)
    assert "did not end" in bench.wait_for(gripper).fault
    assert not bench.fingers.get_state().is_moving


@BOTH_TRANSPORTS
def test_lost_link_is_a_fault_until_recovery_reconnects(bench, short_response_timeout):
    gripper = bench.connect()
    grasp_object(bench, gripper)
    bench.device.is_silent = True
    bench.wait_for(gripper, has_fault)
    bench.device.is_silent = False
    with pytest.raises(DeviceError, match="lost"):
        gripper.move_to_width(0.085)
    gripper.recover_from_fault()
    state = bench.wait_for(gripper, lambda state: not state.fault)
    assert (state.needs_activation, state.width_m) == (False, pytest.approx(0.04, abs=COUNT_M))


@BOTH_TRANSPORTS
def test_connect_with_wrong_unit_id_names_it(bench, short_response_timeout):
    with pytest.raises(DeviceError, match="unit 7"):
        bench.connect(unit_id=7)


def test_connect_to_device_with_other_registers_reports_refusal(bench, monkeypatch):
    monkeypatch.setattr(connection, "_TCP_MAP", connection._TCP_MAP._replace(status_address=7))
    with pytest.raises(DeviceError, match="refused"):
        bench.connect()


@pytest.mark.parametrize("bench", ["rtu"], indirect=True)
def test_connect_to_unavailable_serial_port_names_cause(bench, tmp_path):
    bench.connect()
    with pytest.raises(DeviceError, match="Another program"):
        bench.connect()
    with pytest.raises(DeviceError, match="no such port"):
        bench.connect(serial_port=os.fspath(tmp_path / "ttyUSB9"))
