"""Read-only access to the robot state and the recent camera frames of a cell."""

import math
from dataclasses import dataclass

import numpy as np

from backend.devices.protocols import CellDevices
from backend.devices.sensor_data import ArmState, GripperState, ManipulatorState, Observation, RgbdFrame

FRAME_TIMEOUT_S = 0.8
MIN_VALID_DEPTH_FRACTION = 0.5
_MAX_RECENT_FRAME_AGE_S = 0.25
_CAMERA_LATENCY_S = 0.08  # approximate delay from exposure to arrival


def has_usable_depth(frame: RgbdFrame) -> bool:
    """Return whether `frame` is calibrated and has depth for at least half of its pixels."""
    depth_sample = frame.depth[::8, ::8]
    return frame.T_base_camera is not None and bool(
        np.count_nonzero(depth_sample) >= MIN_VALID_DEPTH_FRACTION * depth_sample.size
    )


@dataclass
class _FrameCutoff:
    """Time before which frames are stale. The readers of all manipulators share it."""

    time_s: float = -math.inf


class SensorReader:
    """Read-only view of the cameras of a cell, and of the manipulator that `devices` selects."""

    def __init__(self, devices: CellDevices) -> None:
        self._devices = devices
        self._all_devices = devices.list_manipulator_devices()
        self.clock = devices.clock
        self.is_stepped = devices.is_stepped
        self.capabilities = devices.capabilities
        self.camera_names = tuple(devices.cameras)
        self._cutoff = _FrameCutoff()

    def select_manipulator(self, name: str) -> SensorReader:
        """Return a reader of the manipulator `name`. Invalidating the frames of one reader affects both."""
        reader = SensorReader(self._devices.select_manipulator(name))
        reader._cutoff = self._cutoff
        return reader

    def get_robot_state(self) -> tuple[ArmState, GripperState]:
        """Return the latest arm state and gripper state."""
        return self._devices.arm.get_state(), self._devices.gripper.get_state()

    def get_manipulator_states(self) -> dict[str, ManipulatorState]:
        """Return the latest state of every manipulator, by name."""
        return {
            devices.manipulator: ManipulatorState(devices.arm.get_state(), devices.gripper.get_state())
            for devices in self._all_devices
        }

    def build_observation(self, observation_id: str, frames: tuple[RgbdFrame, ...]) -> Observation:
        """Return `frames` with the current time and the state of every manipulator."""
        time_s = self.clock.get_time()
        states = self.get_manipulator_states()
        state = states[self._devices.manipulator]
        return Observation(
            observation_id, time_s, frames, state.arm, state.gripper, states if len(states) > 1 else {}
        )

    def get_frames(self) -> tuple[RgbdFrame, ...]:
        """Return the latest frame of each camera, omitting frames older than `FRAME_TIMEOUT_S`."""
        latest_frames = [camera.get_latest_frame() for camera in self._devices.cameras.values()]
        cutoff_time_s = self.clock.get_time() - FRAME_TIMEOUT_S
        return tuple(
            frame.select_manipulator(self._devices.manipulator)
            for frame in latest_frames
            if frame is not None and frame.time_s >= cutoff_time_s
        )

    def invalidate_frames(self) -> None:
        """Make `wait_for_fresh_frames` ignore earlier frames, because the robot or scene may have changed."""
        self._cutoff.time_s = self.clock.get_time()

    def is_frame_invalidated(self, frame: RgbdFrame) -> bool:
        """Return whether `frame` was captured before the last call of `invalidate_frames`."""
        return frame.time_s < self._cutoff.time_s

    def handle_scene_reset(self) -> None:
        """Invalidate frames after a simulator reset or restore.

        Stepped cameras update immediately and need no wait, which would advance the clock of a fork.
        """
        self._cutoff.time_s = -math.inf if self.is_stepped else self.clock.get_time()

    def wait_for_fresh_frames(self) -> tuple[RgbdFrame, ...]:
        """Return recent frames captured after the last invalidation.

        Wait for a slow camera until it delivers a frame or times out.
        """
        now_s = self.clock.get_time()
        cutoff_time_s = max(self._cutoff.time_s, now_s - _MAX_RECENT_FRAME_AGE_S)
        if now_s < self._cutoff.time_s + _CAMERA_LATENCY_S:
            self.clock.sleep(self._cutoff.time_s + _CAMERA_LATENCY_S - now_s)
        frames = self.get_frames()
        while any(frame.time_s < cutoff_time_s for frame in frames):
            self.clock.sleep(0.02)
            frames = self.get_frames()
        return frames
