"""A Robotiq 2F-85 that follows its manual, behind Modbus RTU on a pseudo-terminal or Modbus TCP on loopback.

It shares no code with the driver or with pymodbus. Its `fingers` are any object with the `Gripper` protocol.
"""

import contextlib
import os
import pty
import select
import socket
import struct
import threading
import tty
from unittest import mock

from backend.devices.sensor_data import GripperState

STROKE_M = 0.085
OPEN_POSITION = 3
STATUS_DELAY_S = 0.03  # for which the object status is still that of the previous move

_ACTIVATE, _GO_TO, _AUTO_RELEASE, _RELEASE_OPENS = 0x01, 0x08, 0x10, 0x20
_ILLEGAL_FUNCTION, _ILLEGAL_ADDRESS = 1, 2


class KinematicFingers:
    """Fingers that move at constant speed, and stop at `object_width_m`."""

    def __init__(self, get_time):
        self.object_width_m = 0.0
        self.force_n = self.speed_m_s = 0.0
        self._get_time = get_time
        self._time_s = get_time()
        self._width_m = self._goal_width_m = STROKE_M

    def get_state(self):
        """Advance to the current time, and return the state."""
        now_s = self._get_time()
        max_step_m = 2 * self.speed_m_s * (now_s - self._time_s)
        self._time_s = now_s
        end_width_m = max(self._goal_width_m, min(self.object_width_m, self._width_m))
        self._width_m = min(max(end_width_m, self._width_m - max_step_m), self._width_m + max_step_m)
        return GripperState(self._width_m, self._width_m != end_width_m)

    def move_to_width(self, width_m, speed_m_s):
        """Start a move."""
        self.get_state()
        self._goal_width_m = width_m
        self.speed_m_s = speed_m_s

    def start_grasp(self, force_n, speed_m_s):
        """Start closing."""
        self.force_n = force_n
        self.move_to_width(0.0, speed_m_s)

    def stop_motion(self):
        """Lock the fingers where they are."""
        self._goal_width_m = self.get_state().width_m


class SimulatedRobotiq:
    """The firmware. Its state advances whenever a request arrives."""

    def __init__(self, fingers, get_time, is_activated=True):
        self.fingers = fingers
        self.closed_position = 230
        self.is_silent = False  # an unplugged cable
        self.controller_fault = 0
        self.requests = []  # (action, position, speed, force) of each write
        self.activation_count = 0
        self._get_time = get_time
        self._lock = threading.RLock()
        self._last_request_s = get_time()
        self.cycle_power()
        if is_activated:
            self._action = _ACTIVATE
            self._activation_state = 3

    def cycle_power(self):
        """Lose all registers. The mechanism is self-locking."""
        with self._lock:
            self.fingers.stop_motion()
            self._action = self._requested_position = self._force = self._fault = 0
            self._activation_state = self._object_status = 0
            self._sweep_widths_m = []
            self._move_start_s = 0.0

    def set_fault(self, code):
        """Set the fault status. A fault stops the motor."""
        with self._lock:
            self._fault = code
            self.fingers.stop_motion()

    def handle_request(self, pdu, request_address, status_address, read_functions):
        """Return the response to the protocol data unit `pdu`."""
        function, address, count = struct.unpack_from(">BHH", pdu)
        with self._lock:
            has_timed_out = self._get_time() - self._last_request_s >= 1
            self._last_request_s = self._get_time()
            if function not in (*read_functions, 16):
                return bytes([function | 0x80, _ILLEGAL_FUNCTION])
            if (address, count) != (request_address if function == 16 else status_address, 3):
                return bytes([function | 0x80, _ILLEGAL_ADDRESS])
            if function == 16:
                action, *reserved, position, speed, force = pdu[6:]
                assert reserved == [0, 0]
                self._write_request(action, position, speed, force)
                return pdu[:5]
            return bytes([function, 6, *self._read_status(has_timed_out)])

    def _write_request(self, action, position, speed, force):
        self.requests.append((action, position, speed, force))
        rising_bits = action & ~self._action
        is_new_goal = rising_bits & _GO_TO or position != self._requested_position
        if not action & _ACTIVATE:
            self.cycle_power()
            self._fault = 0x07 if action & _GO_TO else 0
        elif action & _AUTO_RELEASE:
            self._fault, self._activation_state = 0x0B, 0
            self.fingers.move_to_width(STROKE_M if action & _RELEASE_OPENS else 0.0, 0.01)
        elif rising_bits & _ACTIVATE:
            self.activation_count += 1
            self._activation_state = 1
            self._sweep_widths_m = [0.0, STROKE_M]
            self.fingers.move_to_width(STROKE_M, 0.075)
        elif self._fault >= 0x08:
            pass
        elif self._activation_state != 3:
            self._fault = 0x05 if action & _GO_TO else self._fault
        elif not action & _GO_TO:
            self.fingers.stop_motion()
        elif is_new_goal:
            self._start_move(position, speed, force)
        self._action, self._requested_position = action, position

    def _start_move(self, position, speed, force):
        self._move_start_s = self._get_time()
        self._force = force
        speed_m_s = (0.02 + 0.13 * speed / 255) / 2
        if position >= self.closed_position:
            self.fingers.start_grasp(20 + 215 * force / 255, speed_m_s)
        else:
            fraction = (self.closed_position - position) / (self.closed_position - OPEN_POSITION)
            self.fingers.move_to_width(min(fraction, 1) * STROKE_M, speed_m_s)

    def _read_status(self, has_timed_out):
        state = self.fingers.get_state()
        position = round(
            self.closed_position - state.width_m / STROKE_M * (self.closed_position - OPEN_POSITION)
        )
        if self._activation_state == 1 and not state.is_moving:
            self._advance_activation(state.width_m)
        elif self._fault == 0x0B and not state.is_moving:
            self._fault = 0x0F
        elif self._action & _GO_TO and self._get_time() - self._move_start_s >= STATUS_DELAY_S:
            self._detect_object(state.is_moving, position)
        flags = self._action & (_ACTIVATE | _GO_TO) | self._activation_state << 4 | self._object_status << 6
        fault = self._fault or 0x09 * has_timed_out
        valid_position = position if self._activation_state == 3 else 0
        return flags, 0, self.controller_fault << 4 | fault, self._requested_position, valid_position, 0

    def _advance_activation(self, width_m):
        if len(self._sweep_widths_m) == 1 and width_m > 0.002:
            self._fault, self._activation_state = 0x0D, 0
        elif self._sweep_widths_m:
            self.fingers.move_to_width(self._sweep_widths_m.pop(0), 0.075)
        else:
            self._activation_state = 3

    def _detect_object(self, is_moving, position):
        error = min(max(self._requested_position, OPEN_POSITION), self.closed_position) - position
        self._object_status = 0 if is_moving else 3 if abs(error) <= 2 else 2 if error > 0 else 1
        if self._object_status == 2 and self._force == 0:  # the lowest force has no re-grasp
            self.fingers.stop_motion()


def compute_crc(frame):
    """Return the two bytes of the Modbus CRC-16."""
    crc = 0xFFFF
    for byte in frame:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0xA001 * (crc & 1)
    return struct.pack("<H", crc)


def _answer_rtu_frame(device, frame):
    if frame[0] != 9 or frame[-2:] != compute_crc(frame[:-2]):
        return b""
    response = b"\x09" + device.handle_request(frame[1:-2], 0x03E8, 0x07D0, read_functions=(3, 4))
    return response + compute_crc(response)


def _answer_tcp_frame(device, frame):
    if frame[6] != 2:
        return b""
    response = b"\x02" + device.handle_request(frame[7:], 0, 0, read_functions=(4,))
    return frame[:4] + struct.pack(">H", len(response)) + response


@contextlib.contextmanager
def serve_robotiq(device, transport="tcp"):
    """Serve `device` over "rtu" or "tcp", and yield the `[gripper]` table that connects to it."""
    with contextlib.ExitStack() as stack:
        # A loaded test machine must not look like a lost link.
        stack.enter_context(mock.patch("hardware.robotiq.connection._RESPONSE_TIMEOUT_S", 10.0))
        stop_reader, stop_writer = (stack.enter_context(end) for end in socket.socketpair())
        listener = None
        if transport == "rtu":
            device_end, host_end = (stack.enter_context(open(end, "r+b", 0)) for end in pty.openpty())
            tty.setraw(host_end)
            channels, answer_frame = [device_end], _answer_rtu_frame
            table = {"serial_port": os.ttyname(host_end.fileno())}
        else:
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            channels, answer_frame = [listener], _answer_tcp_frame
            table = {"host": "127.0.0.1", "tcp_port": listener.getsockname()[1]}

        def serve_frames():
            while stop_reader not in (ready := select.select([stop_reader, *channels], [], [])[0]):
                for channel in ready:
                    if channel is listener:
                        channels.append(stack.enter_context(listener.accept()[0]))
                        continue
                    try:
                        frame = os.read(channel.fileno(), 256)  # a client writes each frame at once
                        if frame and not device.is_silent:
                            os.write(channel.fileno(), answer_frame(device, frame))
                    except ConnectionError:
                        frame = b""
                    if not frame:
                        channels.remove(channel)

        thread = threading.Thread(target=serve_frames, name="robotiq device", daemon=True)
        thread.start()
        try:
            yield {"model": "robotiq_2f85", **table}
        finally:
            stop_writer.send(b"x")
            thread.join()


@contextlib.contextmanager
def attach_robotiq(control_box, is_activated=True, transport="tcp"):
    """Yield a device that drives the simulated gripper of `control_box`, and its `[gripper]` table."""
    device = SimulatedRobotiq(control_box.robot.devices.gripper, control_box.get_time, is_activated)
    with serve_robotiq(device, transport) as table:
        yield device, table
