"""Robotiq 2F-85 driver. One thread polls the status, and sends each command as a short handshake.

The gripper is self-locking, so a stop, a reset, a lost link and a loss of power all leave its object held.
"""

import contextlib
import functools
import math
import threading
from collections.abc import Callable

from backend.common.errors import DeviceError
from backend.config.gripper import GripperConfig
from backend.devices.sensor_data import GripperState
from backend.robot.gripper import load_gripper_model
from hardware.common.clock import DriverClock
from hardware.robotiq.connection import RobotiqConnection
from hardware.robotiq.registers import (
    ObjectStatus,
    RobotiqAction,
    RobotiqRequest,
    RobotiqScale,
    RobotiqStatus,
)

_BUSY_POLL_INTERVAL_S = 0.005  # the gripper updates its registers at 200 Hz
_IDLE_POLL_INTERVAL_S = 0.02
_ACKNOWLEDGMENT_TIMEOUT_S = 1.0
_MOTION_START_S = 0.2  # until then, the object status may be that of the previous move
_MOTION_TIMEOUT_S = 5.5  # a stroke at the lowest speed takes 4.25 s
_ACTIVATION_TIMEOUT_S = 10.0
_BRAKING_S = 0.05


class _CommandReplacedError(Exception):
    """A newer command replaces the running one."""


class RobotiqGripper:
    """`Gripper` implementation for the 2F-85. The constructor only reads, and raises `DeviceError`."""

    def __init__(self, config: GripperConfig, clock: DriverClock) -> None:
        self._config = config
        self._clock = clock
        self._scale = RobotiqScale(load_gripper_model(config), config.closed_position)
        self._lock = threading.Lock()
        self._wake_event = threading.Event()
        self._next_command: Callable[[], None] | None = None
        self._is_command_running = self._is_closing = self._is_recovery_requested = False
        self._is_reset_requested = False
        self._latched_fault = ""
        self._width_m = self._scale.model.max_width_m
        self._connection: RobotiqConnection | None = None
        self._connect()
        self._worker_thread = threading.Thread(target=self._run_worker, name="robotiq gripper", daemon=True)
        self._worker_thread.start()

    def get_state(self) -> GripperState:
        """Return the latest width, whether a command is in progress, and any fault."""
        if not (self._worker_thread.is_alive() or self._is_closing):
            return GripperState(self._width_m, fault="Its driver has crashed. Restart Posedeck.")
        with self._lock:
            return GripperState(
                self._width_m,
                self._is_busy or (self._status.is_activating and not self._latched_fault),
                self._latched_fault or self._status.fault_message,
                needs_activation=not self._status.is_activated,
            )

    def move_to_width(self, width_m: float, speed_m_s: float = math.inf) -> None:
        """Start a move to `width_m`. After a major fault, a full opening is the automatic release."""
        if not math.isfinite(width_m):
            raise DeviceError(f"Gripper width_m must be finite, got {width_m}.")
        if self._status.has_major_fault and width_m >= self._scale.model.max_width_m:
            self._submit_command(self._release_automatically)
        else:
            self._submit_move(self._scale.build_move_request(width_m, speed_m_s))

    def start_grasp(self, force_n: float, speed_m_s: float = math.inf) -> None:
        """Start a grasp with `force_n`."""
        if not 0 < force_n < math.inf:
            raise DeviceError(f"Grip force_n must be positive and finite, got {force_n}.")
        self._submit_move(self._scale.build_grasp_request(force_n, speed_m_s))

    def stop_motion(self) -> None:
        """Abort a move or an activation. A completed grasp keeps its grip."""
        with self._lock:
            if self._is_busy:
                self._next_command = self._stop_fingers
        self._wake_event.set()

    def start_activation(self) -> None:
        """Start the calibration sweep, unless the gripper is activated."""
        if not self._status.is_activated:
            self._submit_command(self._activate)

    def recover_from_fault(self) -> None:
        """Start to reconnect, and to reset a major fault. That causes no motion, but ends the activation."""
        self._is_recovery_requested = True
        self._wake_event.set()

    def close(self) -> None:
        """Stop moving fingers, and disconnect."""
        self.stop_motion()
        self._is_closing = True
        self._wake_event.set()
        self._worker_thread.join()
        self._disconnect()

    @property
    def _is_busy(self) -> bool:
        return self._is_command_running or self._next_command is not None

    def _submit_move(self, request: RobotiqRequest) -> None:
        _validate_ready(self._status)
        self._submit_command(functools.partial(self._move_fingers, request))

    def _submit_command(self, command: Callable[[], None]) -> None:
        with self._lock:
            if self._connection is None:
                raise DeviceError(f"The connection to the gripper is lost. {self._latched_fault}")
            self._latched_fault = ""  # so that the operator can open the fingers after a timeout
            self._next_command = command
        self._wake_event.set()

    # The worker thread.

    def _run_worker(self) -> None:
        while self._next_command or not self._is_closing:
            with self._lock:
                command = self._next_command
                self._next_command = None
                self._is_command_running = command is not None
            try:
                if command:
                    command()
                elif self._is_recovery_requested:
                    self._is_recovery_requested = False
                    self._recover()
                elif self._connection:
                    self._poll_status()
            except _CommandReplacedError:
                continue
            except DeviceError as error:
                self._latched_fault = self._latched_fault or str(error)
                if command:
                    with contextlib.suppress(DeviceError):
                        self._request_stop()
            self._is_command_running = False
            self._sleep(_IDLE_POLL_INTERVAL_S)

    def _move_fingers(self, request: RobotiqRequest) -> None:
        # Each move starts from a stop. Its echo is then unambiguous, and a new force alone takes effect.
        if self._poll_status().is_move_requested:
            self._write_if_ready(request._replace(action=RobotiqAction.ACTIVE))
            self._wait_for_status("stop", lambda status: not status.is_move_requested)
        self._write_if_ready(request)
        self._wait_for_status(
            "accept a move",
            lambda status: status.is_move_requested and status.requested_position == request.position,
        )
        start_deadline_s = self._clock.get_time() + _MOTION_START_S
        self._wait_for_status(
            "start a move",
            lambda status: (
                status.object_status == ObjectStatus.MOVING or self._clock.get_time() > start_deadline_s
            ),
        )
        self._wait_for_status(
            "end its move", lambda status: status.object_status != ObjectStatus.MOVING, _MOTION_TIMEOUT_S
        )

    def _stop_fingers(self) -> None:
        self._request_stop()
        rest_time_s = self._clock.get_time() + _BRAKING_S
        self._wait_for_status(
            "stop", lambda status: not status.is_move_requested and self._clock.get_time() > rest_time_s
        )

    def _request_stop(self) -> None:
        status = self._poll_status()
        if status.has_major_fault:  # the fingers are locked, or in the automatic release
            return
        # Only a reset ends an activation, which the status may not show yet.
        action = RobotiqAction.ACTIVE if status.is_activated else RobotiqAction.RESET
        self._write_request(RobotiqRequest(action, status.requested_position))

    def _activate(self) -> None:
        self._reset()
        self._write_request(RobotiqRequest(RobotiqAction.ACTIVE))
        self._wait_for_status("end its activation", lambda status: status.is_activated, _ACTIVATION_TIMEOUT_S)

    def _release_automatically(self) -> None:
        if self._poll_status().is_active_bit_set:
            self._write_request(RobotiqRequest(RobotiqAction.ACTIVE | RobotiqAction.RELEASE_OPENING))

    def _recover(self) -> None:
        try:
            if self._connection is None:
                self._connect()
            if self._poll_status().has_major_fault:
                self._reset()
            self._latched_fault = ""
        except DeviceError as error:
            self._latched_fault = str(error)

    def _reset(self) -> None:
        self._write_request(RobotiqRequest(RobotiqAction.RESET))
        self._wait_for_status(
            "reset",
            lambda status: not (status.is_active_bit_set or status.has_major_fault),
            ignore_faults=True,
        )

    def _write_if_ready(self, request: RobotiqRequest) -> None:
        """Write `request` right after a poll. After a loss of power, its ACTIVE bit would start a sweep."""
        _validate_ready(self._status)
        self._write_request(request)

    def _wait_for_status(
        self,
        purpose: str,
        is_reached: Callable[[RobotiqStatus], bool],
        timeout_s: float = _ACKNOWLEDGMENT_TIMEOUT_S,
        ignore_faults: bool = False,
    ) -> None:
        deadline_s = self._clock.get_time() + timeout_s
        while True:
            is_late = self._clock.get_time() > deadline_s  # before the poll, which may be slow
            status = self._poll_status()
            if not ignore_faults and (fault := self._latched_fault or status.fault_message):
                raise DeviceError(fault)
            if self._next_command:
                raise _CommandReplacedError
            if is_reached(status):
                return
            if is_late:
                raise DeviceError(f"It did not {purpose} within {timeout_s:g} s.")
            self._sleep(_BUSY_POLL_INTERVAL_S)

    def _poll_status(self) -> RobotiqStatus:
        status = self._call_connection(RobotiqConnection.read_status)
        with self._lock:
            was_activated = self._status.is_activated and not self._is_reset_requested
            if was_activated and not (status.is_activated or status.fault_message):
                self._latched_fault = "It has lost its activation, probably with its power."
            self._store_status(status)
        return status

    def _store_status(self, status: RobotiqStatus) -> None:
        self._status = status
        if status.is_activated:
            self._width_m = self._scale.compute_width(status)

    def _write_request(self, request: RobotiqRequest) -> None:
        self._call_connection(lambda connection: connection.write_request(request))
        self._is_reset_requested = request.action == RobotiqAction.RESET

    def _call_connection[Result](self, call: Callable[[RobotiqConnection], Result]) -> Result:
        if self._connection is None:
            raise DeviceError("The connection is lost.")
        try:
            return call(self._connection)
        except DeviceError as error:
            self._latched_fault = f"{error} Clear fault reconnects."
            self._disconnect()
            raise

    def _connect(self) -> None:
        with contextlib.ExitStack() as stack:
            connection = stack.enter_context(contextlib.closing(RobotiqConnection(self._config)))
            self._store_status(connection.read_status())
            self._connection = connection
            stack.pop_all()

    def _disconnect(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.close()

    def _sleep(self, seconds: float) -> None:
        self._clock.wait_for_event(self._wake_event, seconds)
        self._wake_event.clear()


def _validate_ready(status: RobotiqStatus) -> None:
    if status.fault_message:
        raise DeviceError(f"The gripper has a fault. {status.fault_message}")
    if not status.is_activated:
        raise DeviceError("The gripper is not activated. Use Robot > Activate gripper.")
