"""Recent robot states in shared memory, from which a camera process gets the state at exposure time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from backend.common.serialization import Array
from backend.devices.sensor_data import ArmState, GripperState
from hardware.ipc.ring_buffer import SharedRingBuffer

# time -> (q, gripper width) by manipulator, or None unless all are known
type CellStateLookup = Callable[[float], dict[str, tuple[Array, float]] | None]

_MAX_SAMPLE_AGE_S = 0.1


@dataclass(frozen=True)
class DeviceStateSample:
    """Arm and gripper states with their monotonic publication time."""

    arm: ArmState
    gripper: GripperState
    published_s: float


class RobotStateHistory:
    """Robot state samples of at least the last second. Can be pickled to a camera process."""

    def __init__(self) -> None:
        self.sample_buffer: SharedRingBuffer[DeviceStateSample] = SharedRingBuffer(
            slot_bytes=4096, slot_count=256
        )

    def interpolate_state(self, time_s: float) -> tuple[Array, float] | None:
        """Return the joint angles and gripper width at `time_s`, or None if no valid sample is near."""
        later_sample = None
        for earlier_sample in self.sample_buffer.iter_recent():
            if earlier_sample.arm.time_s <= time_s:
                break
            later_sample = earlier_sample
        else:
            return None
        earlier_arm = earlier_sample.arm
        earlier_width_m = earlier_sample.gripper.width_m
        elapsed_s = time_s - earlier_arm.time_s
        if elapsed_s > _MAX_SAMPLE_AGE_S or earlier_arm.mode == "lost":
            return None
        if later_sample is None:
            return earlier_arm.q + earlier_arm.dq * elapsed_s, earlier_width_m
        fraction = elapsed_s / (later_sample.arm.time_s - earlier_arm.time_s)
        q = earlier_arm.q + fraction * (later_sample.arm.q - earlier_arm.q)
        return q, earlier_width_m + fraction * (later_sample.gripper.width_m - earlier_width_m)


@dataclass(frozen=True)
class CellStateHistory:
    """The state history of every manipulator of a cell, by name."""

    histories: Mapping[str, RobotStateHistory]

    def interpolate_state(self, time_s: float) -> dict[str, tuple[Array, float]] | None:
        """Return each manipulator's joint angles and gripper width at `time_s`, or None if any is unknown."""
        states = {
            name: state
            for name, history in self.histories.items()
            if (state := history.interpolate_state(time_s))
        }
        return states if len(states) == len(self.histories) else None
