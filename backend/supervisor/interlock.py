"""Interlock: the stop latch of a cell, and the permit that every motion command needs."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypedDict, Unpack

from backend.common.errors import DeviceError, Refusal, RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.devices.protocols import HEARTBEAT_TIMEOUT_S, CellDevices, advance_heartbeat_time
from backend.devices.sensor_data import ArmMode, ArmState, GripperState, RgbdFrame
from backend.events.bus import EventBus
from backend.events.robot import (
    ApprovalMode,
    ManipulatorStatus,
    StatusChanged,
    StopLatched,
    StopReleased,
    SupervisorPhase,
)
from backend.supervisor.stall_monitor import StallMonitor

RESUME_ADVICE = "Nothing moves until the stop is reset."
DISARMED_REFUSAL = Refusal(
    RefusalCode.DISARMED, "The cell is disarmed, so nothing moves.", "Arm it, then approve."
)
HEARTBEAT_TIMEOUT_REFUSAL = Refusal(
    RefusalCode.HEARTBEAT, "The console stopped answering, so the arm stopped.", RESUME_ADVICE
)
_ARM_FAULT_MESSAGES = {
    "reflex": "The arm stopped on a reflex.",
    "user_stop": "The arm's user stop is pressed.",
    "brakes_locked": "The arm's brakes are locked.",
    "guiding": "The arm is being guided by hand.",
    "lost": "The link to the arm is lost.",
}


def check_arm_fault(arm_state: ArmState) -> Refusal | None:
    """Return a refusal if the arm is in a fault mode, otherwise None."""
    if arm_state.mode not in _ARM_FAULT_MESSAGES:
        return None
    return Refusal(
        RefusalCode(arm_state.mode),
        f"{_ARM_FAULT_MESSAGES[arm_state.mode]} {arm_state.detail}".strip(),
        "Clear the fault, then reset the stop.",
    )


def check_robot_fault(
    arm_state: ArmState, gripper_state: GripperState, manipulator: str = ""
) -> Refusal | None:
    """Return a refusal for an arm fault, or else for a gripper fault, or None. It names `manipulator`."""
    fault = check_arm_fault(arm_state)
    if gripper_state.fault and not fault:
        cause = f"The gripper failed: {gripper_state.fault}"
        fault = Refusal(RefusalCode.HAND_FAULT, cause, "Clear the fault, then reset the stop.")
    return replace(fault, cause=f"{manipulator}: {fault.cause}") if fault and manipulator else fault


@dataclass
class MotionPermit:
    """Authorization to command the robot. A stop revokes it permanently; resuming issues a new permit."""

    revocation_reason: Refusal | None = None


class StatusDetails(TypedDict, total=False):
    """Fields of `StatusChanged` that are only displayed and never authorize a motion."""

    speed: float
    stale_cameras: tuple[str, ...]
    reason: str
    envelope_id: str | None
    scene_checked: bool
    stall_s: float


class ManipulatorDetails(TypedDict, total=False):
    """Fields of `ManipulatorStatus`."""

    arm_mode: ArmMode
    holding: str | None
    hand_fault: str


class Interlock:
    """Allows motion only with a valid permit, an armed cell and a recent heartbeat. A stop halts all arms.

    It owns the supervisor's state, and emits a `StatusChanged` derived from it after each change.
    """

    def __init__(
        self,
        devices: CellDevices,
        event_bus: EventBus,
        *,
        is_armed: bool,
        approval_mode: ApprovalMode,
        speed: float,
        on_stop: Callable[[], None],
        get_recent_frames: Callable[[], tuple[RgbdFrame, ...]],
    ) -> None:
        """`on_stop` runs after each stop with no lock held. `get_recent_frames` documents a safety stop."""
        self._devices = devices
        self._all_devices = devices.list_manipulator_devices()
        self._event_bus = event_bus
        self._on_stop = on_stop
        self._get_recent_frames = get_recent_frames
        self._lock = threading.RLock()
        self.stall_monitor = StallMonitor()
        self._last_heartbeat_s = -math.inf  # when the console sent it
        self._permit = MotionPermit()
        self._reported_permit: MotionPermit | None = None  # last permit whose revocation was emitted
        self._is_armed = is_armed
        self._is_shut_down = False
        self._approval_mode = approval_mode
        self._phase: SupervisorPhase = "idle"
        self._segment_name: str | None = None
        self._manipulator_statuses = {
            arm_devices.manipulator: ManipulatorStatus(arm_devices.arm.get_state().mode)
            for arm_devices in self._all_devices
        }
        self._status = StatusChanged("idle", approval_mode, speed, is_armed, **self._summarize_manipulators())

    @property
    def permit(self) -> MotionPermit:
        """Current permit, which is revoked while a stop is latched."""
        return self._permit

    @property
    def is_armed(self) -> bool:
        """Whether the operator allows motion commands."""
        return self._is_armed

    @property
    def is_shut_down(self) -> bool:
        """Whether the cell is permanently disarmed."""
        return self._is_shut_down

    @property
    def approval_mode(self) -> ApprovalMode:
        """Approval mode that applies to the next proposal."""
        return self._approval_mode

    @property
    def phase(self) -> SupervisorPhase:
        """Phase of the current proposal, or "stopped" while a stop is latched."""
        return self._phase

    @property
    def status(self) -> StatusChanged:
        """Latest status event, for display."""
        return self._status

    def set_armed(self, is_armed: bool) -> None:
        """Arm or disarm the cell. Arming has no effect after `shut_down`."""
        with self._lock:
            self._is_armed = is_armed and not self._is_shut_down
            self.update_status()

    def shut_down(self) -> None:
        """Disarm the cell permanently."""
        self._is_shut_down = True
        self.set_armed(False)

    def set_approval_mode(self, approval_mode: ApprovalMode) -> None:
        """Set the approval mode for later proposals."""
        with self._lock:
            self._approval_mode = approval_mode
            self.update_status()

    def set_phase(self, phase: SupervisorPhase, **details: Unpack[StatusDetails]) -> None:
        """Enter `phase`, unless a stop is latched, and update `details` in the same status event."""
        with self._lock:
            self._phase = phase
            if phase == "idle":
                self._segment_name = None
            self.update_status(**details)

    def begin_segment(self, segment_name: str) -> None:
        """Enter the "moving" phase, unless a stop is latched, and display `segment_name`."""
        with self._lock:
            self._segment_name = segment_name
            self.set_phase("moving")

    def update_status(self, **details: Unpack[StatusDetails]) -> None:
        """Derive the status from the current state and `details`, and emit it if it has changed."""
        with self._lock:
            if self._permit.revocation_reason:
                self._phase = "stopped"
                self._segment_name = None
                details["envelope_id"] = None
            status = replace(
                self._status,
                phase=self._phase,
                segment=self._segment_name,
                armed=self._is_armed,
                mode=self._approval_mode,
                **details,
            )
            if vars(status) != vars(self._status):
                self._status = status
                self._event_bus.emit(status)

    def update_manipulator_status(self, name: str, **details: Unpack[ManipulatorDetails]) -> bool:
        """Update and emit the status of the manipulator `name`. Return whether it has changed."""
        with self._lock:
            status = replace(self._manipulator_statuses[name], **details)
            if status == self._manipulator_statuses[name]:
                return False
            self._manipulator_statuses = self._manipulator_statuses | {name: status}
            self._status = replace(self._status, **self._summarize_manipulators())
            self._event_bus.emit(self._status)
            return True

    def _summarize_manipulators(self) -> dict[str, Any]:
        """Return the fields of `StatusChanged` that describe the manipulators. A fault takes precedence."""
        statuses = self._manipulator_statuses.values()
        modes = [status.arm_mode for status in statuses]
        return {
            "arm_mode": max(modes, key=lambda mode: (mode in _ARM_FAULT_MESSAGES, mode == "moving")),
            "holding": next((status.holding for status in statuses if status.holding), None),
            "hand_fault": next((status.hand_fault for status in statuses if status.hand_fault), ""),
            "manipulators": self._manipulator_statuses if len(statuses) > 1 else {},
        }

    def latch_stop(self, refusal: Refusal, is_safety_stop: bool) -> None:
        """Stop all arms and latch, maintaining each grip. They are stopped before any lock is acquired."""
        self._permit.revocation_reason = self._permit.revocation_reason or refusal
        for devices in self._all_devices:
            devices.arm.stop_motion()
        with self._lock:
            # a concurrent resume may have run
            self._permit.revocation_reason = self._permit.revocation_reason or refusal
            if self._reported_permit is not self._permit:
                self._reported_permit = self._permit
                frames = self._get_recent_frames() if is_safety_stop else ()
                self._event_bus.emit(StopLatched(refusal, is_safety_stop, frames))
                self.update_status(reason=refusal.cause)
        self._on_stop()

    def release_stop(self) -> None:
        """Release the latch and issue a new permit. Raise `RefusedError` while a device has a fault."""
        with self._lock:
            for devices in self._all_devices:
                states = devices.arm.get_state(), devices.gripper.get_state()
                if fault := check_robot_fault(*states, devices.manipulator):
                    raise RefusedError(fault)
            if self._permit.revocation_reason:
                self._permit = MotionPermit()
                self._event_bus.emit(StopReleased())
                self.set_phase("idle", reason="")

    def recover_from_fault(self) -> None:
        """Start clearing the faults of all arms and grippers, or reconnecting them."""
        errors = []
        for devices in self._all_devices:
            try:
                devices.arm.recover_from_fault()
                devices.gripper.recover_from_fault()
            except DeviceError as error:  # the other manipulator may still recover
                errors.append(error)
        if errors:
            raise errors[0]

    def send_heartbeat(self, sent_at_s: float | None = None) -> None:
        """Record a heartbeat that the console sent at `sent_at_s`, by default now, and forward it."""
        now_s = self._devices.clock.get_time()
        self.stall_monitor.record_heartbeat(now_s)
        self._last_heartbeat_s = advance_heartbeat_time(self._last_heartbeat_s, sent_at_s, now_s)
        for devices in self._all_devices:
            devices.arm.send_heartbeat(sent_at_s)

    def validate_permit(self, permit: MotionPermit) -> None:
        """Raise `RefusedError` unless `permit` is valid, the cell is armed and the heartbeat is recent."""
        heartbeat_age_s = self._devices.clock.get_time() - self._last_heartbeat_s
        if not self._devices.is_stepped and heartbeat_age_s > HEARTBEAT_TIMEOUT_S:
            self.latch_stop(HEARTBEAT_TIMEOUT_REFUSAL, is_safety_stop=True)
        if permit.revocation_reason:
            raise RefusedError(permit.revocation_reason)
        if not self._is_armed:
            raise RefusedError(DISARMED_REFUSAL)
