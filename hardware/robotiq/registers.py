"""The request and status registers of a Robotiq two-finger gripper. Comments give the manual's symbols."""

import enum
from collections.abc import Sequence
from typing import NamedTuple, Self

from backend.robot.gripper import GripperModel

_OPEN_POSITION = 3  # that the gripper reports when it is fully open
_MAX_BYTE = 255
_EMPTY_TOLERANCE_COUNTS = 4  # by which the position of touching pads differs between units
_ACTIVATION_IN_PROGRESS, _ACTIVATION_COMPLETE = 1, 3  # gSTA
_FIRST_MAJOR_FAULT = 0x0A
# Codes 5 and 7 only say that a request needs an activation, and 9 that no request came for a second.
_HARMLESS_FAULTS = (0x00, 0x05, 0x07, 0x09)
_FAULT_MESSAGES = {
    0x08: "It is too hot. Let it cool down.",
    0x0A: "Its supply voltage is too low.",
    0x0B: "Its automatic release is in progress.",
    0x0C: "It has an internal fault.",
    0x0D: "Its activation failed. Remove what obstructs the fingers.",
    0x0E: "Its overcurrent protection has tripped.",
    0x0F: "Its automatic release has ended.",
}
_CONTROLLER_FAULT_MESSAGES = {
    0x04: "Its controller has no 24 V supply.",
    0x05: "Its controller detects no gripper.",
    0x09: "Its controller is still starting.",
    0x0C: "Its controller's emergency stop is pressed.",
    0x0E: "Its controller's overcurrent protection has tripped.",
}


class RobotiqAction(enum.IntFlag):
    """Bits of the action request."""

    RESET = 0  # stops the fingers, and clears a major fault and the activation
    ACTIVE = 0x01  # rACT; its rising edge starts the activation, which moves the fingers
    GO_TO = 0x08  # rGTO; the fingers stop without it
    RELEASE_OPENING = 0x30  # rATR and rARD


class ObjectStatus(enum.IntEnum):
    """Why the fingers have stopped (gOBJ). It is valid only while a move is requested."""

    MOVING, BLOCKED_OPENING, BLOCKED_CLOSING, AT_POSITION = range(4)


class RobotiqRequest(NamedTuple):
    """Contents of the three request registers."""

    action: RobotiqAction
    position: int = 0  # rPR
    speed: int = 0  # rSP
    force: int = 0  # rFR

    def encode_registers(self) -> list[int]:
        """Return the 16-bit values."""
        return [self.action << 8, self.position, self.speed << 8 | self.force]


class RobotiqStatus(NamedTuple):
    """Contents of the three status registers."""

    is_active_bit_set: bool  # gACT
    is_move_requested: bool  # gGTO
    activation_state: int  # gSTA
    object_status: ObjectStatus
    fault_code: int  # gFLT
    controller_fault_code: int  # kFLT
    requested_position: int  # gPR
    position: int  # gPO

    @classmethod
    def decode_registers(cls, registers: Sequence[int]) -> Self:
        """Decode the 16-bit values."""
        flags = registers[0] >> 8
        faults, requested_position = divmod(registers[1], 256)
        return cls(
            bool(flags & 0x01),
            bool(flags & 0x08),
            flags >> 4 & 3,
            ObjectStatus(flags >> 6),
            faults & 0x0F,
            faults >> 4,
            requested_position,
            registers[2] >> 8,
        )

    @property
    def is_activated(self) -> bool:
        """Whether the gripper is calibrated, so that it accepts moves and its position is valid."""
        return self.is_active_bit_set and self.activation_state == _ACTIVATION_COMPLETE

    @property
    def is_activating(self) -> bool:
        """Whether the fingers are making their calibration sweep."""
        return self.is_active_bit_set and self.activation_state == _ACTIVATION_IN_PROGRESS

    @property
    def has_major_fault(self) -> bool:
        """Whether the gripper has a fault that only a reset clears."""
        return self.fault_code >= _FIRST_MAJOR_FAULT

    @property
    def fault_message(self) -> str:
        """Description of the fault of the gripper or its controller, or "" if there is none."""
        if code := self.controller_fault_code:
            return f"{_CONTROLLER_FAULT_MESSAGES.get(code, 'Its controller has a fault.')} (kFLT {code:#04x})"
        if (code := self.fault_code) in _HARMLESS_FAULTS:
            return ""
        return f"{_FAULT_MESSAGES.get(code, 'It reports a fault.')} (gFLT {code:#04x})"


class RobotiqScale(NamedTuple):
    """Conversion between SI units and register values. It is linear, as in the maker's SDK."""

    model: GripperModel
    closed_position: int

    def compute_width(self, status: RobotiqStatus) -> float:
        """Return the width in meters. It is 0 if a grasp has closed the fingers and detected no object."""
        remaining_counts = self.closed_position - status.position
        has_closed = status.is_move_requested and status.requested_position == _MAX_BYTE
        is_empty = has_closed and status.object_status == ObjectStatus.AT_POSITION
        if is_empty and remaining_counts <= _EMPTY_TOLERANCE_COUNTS:
            return 0.0
        return self.model.max_width_m * min(max(remaining_counts / self._stroke_counts, 0.0), 1.0)

    def build_move_request(self, width_m: float, speed_m_s: float) -> RobotiqRequest:
        """Return the request that moves each finger at `speed_m_s` with the lowest force."""
        fraction = width_m / self.model.max_width_m
        # The ends of the register's range reach the stops of every unit.
        position = 0 if fraction >= 1 else _MAX_BYTE
        if 0 < fraction < 1:
            position = round(self.closed_position - fraction * self._stroke_counts)
        speed = _scale_to_byte(speed_m_s, self.model.min_finger_speed_m_s, self.model.finger_speed_m_s)
        return RobotiqRequest(RobotiqAction.ACTIVE | RobotiqAction.GO_TO, position, speed)

    def build_grasp_request(self, force_n: float, speed_m_s: float) -> RobotiqRequest:
        """Return the request that closes the fingers with `force_n`."""
        force = _scale_to_byte(force_n, self.model.min_grip_force_n, self.model.max_grip_force_n)
        # At 0 the fingers would not follow a slipping object, so that its loss would go unnoticed.
        return self.build_move_request(0.0, speed_m_s)._replace(force=max(force, 1))

    @property
    def _stroke_counts(self) -> int:
        return self.closed_position - _OPEN_POSITION


def _scale_to_byte(amount: float, minimum: float, maximum: float) -> int:
    """Map the range to 0 to 255. Round down, so that a speed or a force does not exceed its request."""
    return int(_MAX_BYTE * min(max((amount - minimum) / (maximum - minimum), 0.0), 1.0))
