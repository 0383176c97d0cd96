"""Child process that owns one or more arms with their grippers, serves calls and publishes their state."""

import contextlib
import signal
import struct
import threading
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from typing import Protocol

from backend.common.errors import DeviceError, InputError
from backend.devices.protocols import Arm, CellDevices, Gripper
from hardware.ipc.ring_buffer import SharedRingBuffer
from hardware.ipc.scheduling import request_realtime_priority
from hardware.ipc.state_history import DeviceStateSample

STOP_MESSAGE = b"s"
HEARTBEAT_FORMAT = struct.Struct("d")  # of any other priority message: the monotonic time of a heartbeat

_MOVING_PERIOD_S = 0.005
_IDLE_PERIOD_S = 0.02


class HostedDevices(Protocol):
    """Arm and gripper that the child process owns."""

    @property
    def arm(self) -> Arm:
        """Arm driver."""

    @property
    def gripper(self) -> Gripper:
        """Gripper driver."""

    @property
    def close(self) -> Callable[[], None]:
        """Callable that closes both devices."""


def run_arm_server(
    factory: Callable[[], HostedDevices],
    rpc_connection: Connection,
    priority_connection: Connection,
    sample_buffers: Mapping[str, SharedRingBuffer[DeviceStateSample]],
) -> None:
    """Create the devices with `factory` and serve calls until the parent closes its pipes or exits.

    `sample_buffers` has one entry for each manipulator. A stop or a heartbeat reaches all of their arms.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind the stack to stop the arm
    with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
        try:
            devices = factory()
        except (InputError, DeviceError) as error:
            rpc_connection.send((None, error))
            return
        with contextlib.closing(_ArmServer(devices, priority_connection, sample_buffers)) as server:
            server.serve_calls(rpc_connection)


class _ArmServer:
    """Serves calls on the calling thread, with one thread each for priority messages and publishing."""

    def __init__(
        self,
        devices: HostedDevices,
        priority_connection: Connection,
        sample_buffers: Mapping[str, SharedRingBuffer[DeviceStateSample]],
    ) -> None:
        self._devices = devices
        self._sample_buffers = sample_buffers
        self._manipulators: dict[str, HostedDevices] = {
            name: devices.select_manipulator(name) if isinstance(devices, CellDevices) else devices
            for name in sample_buffers
        }
        self._publish_lock = threading.Lock()
        self._close_event = threading.Event()
        self._stop_count = 0
        self._publish_state()
        threading.Thread(
            target=self._handle_priority_messages, args=(priority_connection,), name="priority", daemon=True
        ).start()
        self._publisher_thread = threading.Thread(
            target=self._run_publish_loop, name="publisher", daemon=True
        )
        self._publisher_thread.start()

    def serve_calls(self, rpc_connection: Connection) -> None:
        """Signal readiness, then execute the calls received on `rpc_connection` in order."""
        rpc_connection.send((None, None))
        while True:
            function, manipulator, arguments, initial_stop_count = rpc_connection.recv()
            try:
                result = function(self._manipulators[manipulator], *arguments)
                remote_error = None
            except (InputError, DeviceError) as error:
                result = None
                remote_error = error
            # A stop that was sent after this call may have been handled before it, so repeat the stop.
            if self._stop_count > initial_stop_count:
                self._stop_arms()
            self._publish_state()
            rpc_connection.send((result, remote_error))

    def _handle_priority_messages(self, priority_connection: Connection) -> None:
        request_realtime_priority()
        with contextlib.suppress(EOFError, OSError):
            while True:
                if (message := priority_connection.recv_bytes()) == STOP_MESSAGE:
                    self._stop_count += 1
                    self._stop_arms()
                else:
                    for devices in self._manipulators.values():
                        devices.arm.send_heartbeat(*HEARTBEAT_FORMAT.unpack(message))

    def _stop_arms(self) -> None:
        for devices in self._manipulators.values():
            devices.arm.stop_motion()

    def _publish_state(self) -> bool:
        """Publish the state of each manipulator, and return whether any of them moves."""
        is_moving = False
        with self._publish_lock:
            for name, devices in self._manipulators.items():
                sample = DeviceStateSample(
                    devices.arm.get_state(), devices.gripper.get_state(), time.monotonic()
                )
                self._sample_buffers[name].write_item(sample)
                is_moving |= sample.arm.mode in ("moving", "guiding") or sample.gripper.is_moving
        return is_moving

    def _run_publish_loop(self) -> None:
        while not self._close_event.wait(_MOVING_PERIOD_S if self._publish_state() else _IDLE_PERIOD_S):
            pass

    def close(self) -> None:
        """Stop the arm, end the publisher thread and close the devices."""
        self._stop_arms()
        self._close_event.set()
        self._publisher_thread.join()
        self._devices.close()
