"""The proxies of an arm that runs in a child process."""

import contextlib
import functools
import threading

import psutil
import pytest

from backend.common.errors import DeviceError
from hardware.ipc.arm_client import ArmProcessClient
from tests.support import device_doubles
from tests.support.waiting import wait_until


def open_client(directory, state_timeout_s=0.5):
    factory = functools.partial(device_doubles.open_slow_arm, directory / "closed")
    return contextlib.closing(ArmProcessClient(factory, state_timeout_s))


def test_stop_motion_during_slow_call_is_repeated_after_it(tmp_path):
    with open_client(tmp_path, state_timeout_s=60) as client:
        call_thread = threading.Thread(target=client.arm.execute_trajectory, args=(None, 30))
        call_thread.start()
        wait_until(lambda: client.arm.get_state().mode != "ready")
        client.arm.stop_motion()
        call_thread.join()
        wait_until(lambda: client.arm.get_state().mode == "ready", timeout_s=10)


def test_state_history_receives_samples_of_child_process(tmp_path):
    with open_client(tmp_path, state_timeout_s=60) as client:
        time_s = client.arm.get_state().time_s
        q, _ = client.state_history.interpolate_state(time_s)
    assert q[0] == pytest.approx(time_s, abs=1e-6)  # the fake arm reports the time as its joint positions


def test_send_heartbeat_delivers_its_original_time(tmp_path):
    with open_client(tmp_path, state_timeout_s=60) as client:
        client.arm.send_heartbeat(12.5)
        assert wait_until(lambda: client.arm.get_state().detail) == "12.5"


def test_close_closes_devices_in_child_process(tmp_path):
    with open_client(tmp_path):
        assert not (tmp_path / "closed").exists()
    assert (tmp_path / "closed").exists()


def test_get_state_with_suspended_process_reports_lost(tmp_path):
    with open_client(tmp_path) as client:
        process = psutil.Process(client._process.pid)
        process.suspend()
        try:
            wait_until(lambda: client.arm.get_state().mode == "lost")
            client.arm.stop_motion()  # must not block
        finally:
            process.resume()


def test_constructor_with_failing_driver_raises_its_error():
    with pytest.raises(DeviceError, match="fake robot"):
        ArmProcessClient(device_doubles.open_unreachable_arm)
