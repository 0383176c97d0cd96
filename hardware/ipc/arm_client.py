"""Parent-process proxies of an arm and gripper that run in a child process."""

import contextlib
import functools
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from backend.common.errors import DeviceError
from backend.config.arm import ArmModel
from backend.devices.protocols import ForceLimits, JointTrajectory
from backend.devices.sensor_data import ArmState, GripperState
from hardware.ipc.arm_server import (
    HEARTBEAT_FORMAT,
    STOP_MESSAGE,
    HostedDevices,
    run_arm_server,
)
from hardware.ipc.child_process import SPAWN_CONTEXT, start_child_process, terminate_child_process
from hardware.ipc.state_history import DeviceStateSample, RobotStateHistory

_PROCESS_EXITED_MESSAGE = "The arm process has exited. Restart Posedeck."
_PROCESS_UNRESPONSIVE_MESSAGE = "The arm process does not respond."
_CLOSE_TIMEOUT_S = 5.0


class WallClock:
    """`Clock` implementation based on `time.monotonic`."""

    def get_time(self) -> float:
        """Return the monotonic time in seconds."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        """Block for the given duration; a negative value returns immediately."""
        time.sleep(max(seconds, 0))


class ArmProcessClient:
    """Owner of the child process that runs the devices created by `factory`.

    The constructor waits for the child and re-raises its `InputError` or `DeviceError`.
    `arm`, `gripper` and `state_history` are those of the first of `manipulator_names`.
    """

    def __init__(
        self,
        factory: Callable[[], HostedDevices],
        state_timeout_s: float = 0.5,
        manipulator_names: Sequence[str] = ("",),
    ) -> None:
        self._state_timeout_s = state_timeout_s
        self._first_name = manipulator_names[0]
        histories = {name: RobotStateHistory() for name in manipulator_names}
        self._sample_buffers = {name: history.sample_buffer for name, history in histories.items()}
        self.state_history = histories[self._first_name]
        self._rpc_connection, child_rpc_connection = SPAWN_CONTEXT.Pipe()
        child_priority_connection, self._priority_connection = SPAWN_CONTEXT.Pipe(duplex=False)
        os.set_blocking(self._priority_connection.fileno(), False)
        self._rpc_lock = threading.Lock()
        self._priority_lock = threading.Lock()
        self._stop_count = 0
        self._process = start_child_process(
            "arm",
            run_arm_server,
            factory,
            child_rpc_connection,
            child_priority_connection,
            self._sample_buffers,
        )
        child_rpc_connection.close()
        child_priority_connection.close()
        with contextlib.ExitStack() as cleanup_stack:
            cleanup_stack.callback(self.close)
            self._receive_reply(None)
            self.arms = {name: _ArmProxy(self, name) for name in manipulator_names}
            self.grippers = {name: _GripperProxy(self, name) for name in manipulator_names}
            self.arm = self.arms[self._first_name]
            self.gripper = self.grippers[self._first_name]
            cleanup_stack.pop_all()

    def call_remote[Result, *Arguments](
        self,
        function: Callable[[HostedDevices, *Arguments], Result],
        *arguments: *Arguments,
        timeout_s: float | None = 30,
        manipulator: str = "",
    ) -> Result:
        """Call `function(devices, *arguments)` in the child, which publishes its state before replying.

        `function` must be defined at module level, because it is pickled by name.
        """
        initial_stop_count = self._stop_count
        with self._rpc_lock:
            try:
                self._rpc_connection.send(
                    (function, manipulator or self._first_name, arguments, initial_stop_count)
                )
            except OSError as error:
                raise DeviceError(_PROCESS_EXITED_MESSAGE) from error
            return self._receive_reply(timeout_s)

    def _receive_reply(self, timeout_s: float | None) -> Any:
        try:
            if not self._rpc_connection.poll(timeout_s):
                self._process.kill()  # otherwise it could still execute the timed-out motion
                raise DeviceError(_PROCESS_UNRESPONSIVE_MESSAGE)
            result, remote_error = self._rpc_connection.recv()
        except (EOFError, OSError) as error:
            raise DeviceError(_PROCESS_EXITED_MESSAGE) from error
        if remote_error is not None:
            raise remote_error
        return result

    def send_priority_message(self, message: bytes) -> None:
        """Send `message` without waiting for pending calls. A dead process is reported as mode "lost"."""
        with self._priority_lock, contextlib.suppress(OSError):
            self._priority_connection.send_bytes(message)
            self._stop_count += message == STOP_MESSAGE

    def get_latest_sample(self, manipulator: str) -> tuple[DeviceStateSample, str]:
        """Return the latest sample and a fault message, which is "" if the sample is current."""
        request_time_s = time.monotonic()
        sample = self._sample_buffers[manipulator].read_latest()
        assert sample is not None
        if not self._process.is_alive():
            return sample, _PROCESS_EXITED_MESSAGE
        is_stale = request_time_s - sample.published_s > self._state_timeout_s
        return sample, _PROCESS_UNRESPONSIVE_MESSAGE if is_stale else ""

    def close(self) -> None:
        """Stop the arm, end the child process and release the shared memory. Idempotent."""
        if not self._rpc_connection.closed:
            self.send_priority_message(STOP_MESSAGE)
            self._rpc_connection.close()
            terminate_child_process(self._process, _CLOSE_TIMEOUT_S)
            self._priority_connection.close()
            for sample_buffer in self._sample_buffers.values():
                sample_buffer.unlink_memory()


# Remote procedures, which run in the child process.


def _get_arm_model(devices: HostedDevices) -> ArmModel:
    return devices.arm.model


def _execute_trajectory(devices: HostedDevices, trajectory: JointTrajectory, limits: ForceLimits) -> None:
    devices.arm.execute_trajectory(trajectory, limits)


def _start_peak_measurement(devices: HostedDevices, limits: ForceLimits) -> None:
    devices.arm.start_peak_measurement(limits)


def _recover_from_fault(devices: HostedDevices) -> None:
    devices.arm.recover_from_fault()


def _move_to_width(devices: HostedDevices, width_m: float, speed_m_s: float) -> None:
    devices.gripper.move_to_width(width_m, speed_m_s)


def _start_grasp(devices: HostedDevices, force_n: float, speed_m_s: float) -> None:
    devices.gripper.start_grasp(force_n, speed_m_s)


def _stop_gripper(devices: HostedDevices) -> None:
    devices.gripper.stop_motion()


def _activate_gripper(devices: HostedDevices) -> None:
    devices.gripper.start_activation()


def _recover_gripper(devices: HostedDevices) -> None:
    devices.gripper.recover_from_fault()


class _ArmProxy:
    """`Arm` implementation that forwards to the child process."""

    def __init__(self, process_client: ArmProcessClient, manipulator: str) -> None:
        self._process_client = process_client
        self._manipulator = manipulator
        self._call_remote = functools.partial(process_client.call_remote, manipulator=manipulator)
        self.model: ArmModel = self._call_remote(_get_arm_model)

    def get_state(self) -> ArmState:
        """Return the latest arm state, with mode "lost" if the child is dead or unresponsive."""
        sample, fault_message = self._process_client.get_latest_sample(self._manipulator)
        if not fault_message:
            return sample.arm
        end_reason = "fault" if sample.arm.mode == "moving" else sample.arm.end_reason
        return replace(sample.arm, mode="lost", detail=fault_message, end_reason=end_reason)

    def execute_trajectory(self, trajectory: JointTrajectory, limits: ForceLimits) -> None:
        """Start `trajectory` in the child process."""
        self._call_remote(_execute_trajectory, trajectory, limits)

    def start_peak_measurement(self, limits: ForceLimits) -> None:
        """Restart the peak force and torque in the child process."""
        self._call_remote(_start_peak_measurement, limits)

    def stop_motion(self) -> None:
        """Send a stop on the priority connection."""
        self._process_client.send_priority_message(STOP_MESSAGE)

    def send_heartbeat(self, sent_at_s: float | None = None) -> None:
        """Send a heartbeat on the priority connection, with its time, since it may wait there."""
        message = HEARTBEAT_FORMAT.pack(time.monotonic() if sent_at_s is None else sent_at_s)
        self._process_client.send_priority_message(message)

    def recover_from_fault(self) -> None:
        """Start error recovery in the child process."""
        self._call_remote(_recover_from_fault)


class _GripperProxy:
    """`Gripper` implementation that forwards to the child process."""

    def __init__(self, process_client: ArmProcessClient, manipulator: str) -> None:
        self._process_client = process_client
        self._manipulator = manipulator
        self._call_remote = functools.partial(process_client.call_remote, manipulator=manipulator)

    def get_state(self) -> GripperState:
        """Return the latest gripper state, with a fault if the child is dead or unresponsive."""
        sample, fault_message = self._process_client.get_latest_sample(self._manipulator)
        return GripperState(sample.gripper.width_m, fault=fault_message) if fault_message else sample.gripper

    def move_to_width(self, width_m: float, speed_m_s: float = math.inf) -> None:
        """Start a move to `width_m` in the child process."""
        self._call_remote(_move_to_width, width_m, speed_m_s)

    def start_grasp(self, force_n: float, speed_m_s: float = math.inf) -> None:
        """Start a grasp with `force_n` in the child process."""
        self._call_remote(_start_grasp, force_n, speed_m_s)

    def stop_motion(self) -> None:
        """Stop the fingers in the child process."""
        self._call_remote(_stop_gripper)

    def start_activation(self) -> None:
        """Start the activation in the child process."""
        self._call_remote(_activate_gripper)

    def recover_from_fault(self) -> None:
        """Start error recovery in the child process."""
        self._call_remote(_recover_gripper)
