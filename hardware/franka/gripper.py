"""Franka Hand driver. Commands and state reads both block, so each runs on its own thread."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import franky

from backend.common.errors import DeviceError
from backend.devices.sensor_data import GripperState
from backend.robot.gripper import GripperModel
from hardware.common.clock import DriverClock
from hardware.franka.connection import FRANKY_ERRORS, format_franky_error, get_udp_advice
from hardware.franka.network import GRIPPER_PORT, require_open_port

_POLL_INTERVAL_S = 0.02
_STATE_TIMEOUT_S = 0.8
_MOVE_TIMEOUT_S = 3.0  # a full stroke takes less than 1 s at the maximum speed
_MIN_STROKE_M = 0.07


@dataclass
class _PendingGripperCommand:
    timeout_s: float = math.inf  # a grip has none: stopping it would drop the object
    started_s: float | None = None
    is_complete: bool = False
    is_stop_requested: bool = False
    is_stopped: bool = False


def connect_gripper(address: str) -> franky.Gripper:
    """Connect to the gripper without moving it. Raises `DeviceError` if it is absent or not homed."""
    require_open_port(address, GRIPPER_PORT)
    try:
        client = franky.Gripper(address)
        stroke_m = client.state.max_width
    except FRANKY_ERRORS as error:
        advice = get_udp_advice(error, address) or "Check its cable."
        raise DeviceError(f"The gripper does not respond: {format_franky_error(error)} {advice}") from error
    if stroke_m < _MIN_STROKE_M:
        raise DeviceError(
            f"The gripper reports a stroke of {stroke_m * 1000:.0f} mm. Empty it, and home it in Desk."
        )
    return client


class FrankaGripper:
    """`Gripper` implementation for the Franka Hand.

    It reports only the width: with the tolerances used, `is_grasped` is true for an empty grasp.
    """

    def __init__(
        self, model: GripperModel, address: str, clock: DriverClock, recovery_event: threading.Event
    ) -> None:
        """Setting `recovery_event` clears a fault, and reconnects if necessary."""
        self._max_width_m = model.max_width_m
        self._max_finger_speed_m_s = model.finger_speed_m_s
        self._address = address
        self._clock = clock
        self._client: franky.Gripper | None = connect_gripper(address)
        initial_state = self._client.state
        self._width_sample = (initial_state.width, clock.get_time())
        self._stroke_m = min(initial_state.max_width, self._max_width_m)
        self._pending_commands: list[_PendingGripperCommand] = []  # index 0 is the active command
        self._fault_message = ""
        self._recovery_event = recovery_event
        self._is_closing = False
        self._wake_event = threading.Event()
        self._command_executor = ThreadPoolExecutor(1, "franka gripper command")
        self._reader_thread = threading.Thread(target=self._poll_state, name="franka gripper", daemon=True)
        self._reader_thread.start()

    def get_state(self) -> GripperState:
        """Return the latest width, whether a command is pending, and any fault."""
        is_moving = bool(self._pending_commands)  # read first: the width is current once this is false
        width_m, sample_time_s = self._width_sample
        is_stale = not is_moving and self._clock.get_time() - sample_time_s > _STATE_TIMEOUT_S
        timeout_message = "It has stopped reporting its state." if is_stale else ""
        return GripperState(
            min(max(width_m, 0.0), self._max_width_m), is_moving, self._fault_message or timeout_message
        )

    def move_to_width(self, width_m: float, speed_m_s: float = math.inf) -> None:
        """Queue a move to `width_m`, clamped to the stroke."""
        if not math.isfinite(width_m):
            raise DeviceError(f"Gripper width_m must be finite, got {width_m}.")
        width_m = min(max(width_m, 0.0), self._stroke_m)
        speed_m_s = min(speed_m_s, self._max_finger_speed_m_s)
        command = _PendingGripperCommand(_MOVE_TIMEOUT_S * self._max_finger_speed_m_s / speed_m_s)
        self._submit_command(command, lambda client: client.move(width_m, 2 * speed_m_s))  # both fingers move

    def start_grasp(self, force_n: float, speed_m_s: float = math.inf) -> None:
        """Queue a grasp with `force_n`."""
        if not 0 < force_n < math.inf:
            raise DeviceError(f"Grip force_n must be positive and finite, got {force_n}.")
        # The gripper releases objects whose width is out of tolerance, so cover the full stroke.
        tolerance_m = 2 * self._max_width_m
        closing_speed_m_s = 2 * min(speed_m_s, self._max_finger_speed_m_s)
        self._submit_command(
            _PendingGripperCommand(),
            lambda client: client.grasp(0.0, closing_speed_m_s, force_n, tolerance_m, tolerance_m),
        )

    def stop_motion(self) -> None:
        """Abort the pending commands. A completed grasp keeps its grip."""
        for command in tuple(self._pending_commands):
            command.is_stop_requested = True
        self._wake_event.set()

    def start_activation(self) -> None:
        """Do nothing; the hand is homed in Desk."""

    def recover_from_fault(self) -> None:
        """Start to clear a fault, and to reconnect if necessary."""
        self._recovery_event.set()

    def close(self) -> None:
        """End both threads without sending a stop, which would drop a gripped object."""
        self._command_executor.shutdown(cancel_futures=True)
        self._is_closing = True
        self._wake_event.set()
        self._reader_thread.join()
        self._client = None

    def _submit_command(
        self, command: _PendingGripperCommand, send_command: Callable[[franky.Gripper], bool]
    ) -> None:
        client = self._client
        if client is None:
            raise DeviceError(f"The connection to the gripper is lost. {self._fault_message}")

        def run_command() -> None:
            try:
                command.started_s = self._clock.get_time()
                if not command.is_stop_requested:
                    send_command(client)  # returns False if blocked, which the width also shows
            except FRANKY_ERRORS as error:
                if not command.is_stopped:
                    self._fault_message = format_franky_error(error)
            finally:
                command.is_complete = True

        self._fault_message = ""
        self._pending_commands.append(command)
        self._command_executor.submit(run_command)

    def _poll_state(self) -> None:
        while not self._is_closing:
            self._clock.wait_for_event(self._wake_event, _POLL_INTERVAL_S)
            self._wake_event.clear()
            command = next(iter(self._pending_commands), None)
            is_complete = command is not None and command.is_complete
            try:
                if self._recovery_event.is_set():
                    self._recovery_event.clear()
                    self._client = self._client or connect_gripper(self._address)
                    self._fault_message = ""
                if self._client:
                    if command:
                        self._stop_command_if_due(self._client, command)
                    width_m = self._client.state.width  # blocks for up to 0.1 s
                    self._width_sample = width_m, self._clock.get_time()
                    if command:
                        self._stop_command_if_due(self._client, command)
            except (*FRANKY_ERRORS, DeviceError) as error:
                self._client = None
                self._fault_message = f"{format_franky_error(error)} Clear fault reconnects."
            if is_complete:
                del self._pending_commands[0]

    def _stop_command_if_due(self, client: franky.Gripper, command: _PendingGripperCommand) -> None:
        """Stop a running command on request, or a move that blocked fingers never complete."""
        if command.is_complete or command.is_stopped or command.started_s is None:
            return
        if command.is_stop_requested or self._clock.get_time() - command.started_s > command.timeout_s:
            command.is_stopped = True
            client.stop()
