"""Interface between the executor and its hazard monitors."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from backend.common.errors import Refusal
from backend.devices.sensor_data import ArmState, GripperState, RgbdFrame


class HazardResponse(Enum):
    """How the executor ends a trajectory."""

    BRAKE = auto()  # stop the arm; later motions remain allowed
    LATCH = auto()  # latch a safety stop, and wait until the arm is at rest
    ABORT = auto()  # latch a safety stop, without waiting for an arm that does not respond


@dataclass(frozen=True)
class Hazard:
    """A reason to end the trajectory, and the response that it requires."""

    refusal: Refusal
    response: HazardResponse


@dataclass(frozen=True)
class FrameBatch:
    """Fresh frames of all cameras from one poll. It is empty if every camera is stale."""

    frames: tuple[RgbdFrame, ...]
    fetched_at_s: float

    @property
    def calibrated_frames(self) -> tuple[RgbdFrame, ...]:
        """Frames that have a camera pose."""
        return tuple(frame for frame in self.frames if frame.T_base_camera is not None)


@dataclass(frozen=True)
class MotionSample:
    """Sensor data at one instant of a trajectory. The last sample shows the arm at rest."""

    time_s: float
    arm_state: ArmState
    gripper_state: GripperState
    waypoint_index: int  # last waypoint of the planned segment that the arm has passed
    frame_batch: FrameBatch | None  # None unless the cameras were polled since the previous sample
    is_stop_requested: bool  # the supervisor has braked the arm or latched a stop

    @property
    def is_moving(self) -> bool:
        """Whether the arm is still in motion, including while it brakes."""
        return self.arm_state.mode == "moving"

    @property
    def is_following_path(self) -> bool:
        """Whether the arm is in motion and no stop was requested."""
        return self.is_moving and not self.is_stop_requested


class HazardMonitor(Protocol):
    """Detects one hazard during one trajectory. A monitor never commands a device."""

    def check_sample(self, sample: MotionSample) -> Hazard | None:
        """Return the hazard that `sample` shows, or None."""
