"""Test doubles for devices that run in a child process."""

import os
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from backend.common.errors import DeviceError
from backend.devices.sensor_data import ArmState, CameraIntrinsics, GripperState, RgbdFrame


class SlowFakeArm:
    """An arm that takes one second to accept a trajectory and reports the time as its joint positions."""

    model = "panda"
    mode = "ready"
    heartbeat_text = ""

    def get_state(self):
        """Return a state whose joint positions equal the monotonic time."""
        now_s = time.monotonic()
        return ArmState(now_s, np.full(7, now_s), np.ones(7), np.zeros(3), self.mode, self.heartbeat_text)

    def execute_trajectory(self, *_):
        """Block for one second, then report the moving mode."""
        self.mode = "guiding"
        time.sleep(1)
        self.mode = "moving"

    def send_heartbeat(self, sent_at_s):
        """Report `sent_at_s` as the state's detail."""
        self.heartbeat_text = str(sent_at_s)

    def stop_motion(self):
        """Return to the ready mode."""
        self.mode = "ready"


def open_slow_arm(closed_marker_path):
    """Return a fake driver that creates `closed_marker_path` when it is closed."""
    return SimpleNamespace(
        arm=SlowFakeArm(),
        gripper=SimpleNamespace(get_state=lambda: GripperState(0.08)),
        close=closed_marker_path.touch,
    )


def open_unreachable_arm():
    """Raise the `DeviceError` of a robot that does not respond."""
    raise DeviceError("The fake robot does not respond.")


def yield_frame_then_hang():
    """Yield one frame whose `time_s` is the process id, then block."""
    blank_frame = RgbdFrame(
        "front",
        0,
        np.zeros((4, 4, 3), np.uint8),
        np.zeros((4, 4), np.uint16),
        0.001,
        CameraIntrinsics(1, 1, 0, 0),
    )
    yield replace(blank_frame, time_s=os.getpid())
    time.sleep(1000)


def yield_frames_until_closed(closed_marker_path):
    """Yield a frame, then None. Closing the generator creates `closed_marker_path`."""
    try:
        yield next(yield_frame_then_hang())
        while True:
            time.sleep(0.02)
            yield None
    finally:
        closed_marker_path.touch()


def write_continuously(ring_buffer):
    """Write arrays filled with an increasing sequence number until the process is killed."""
    for sequence_number in range(10**9):
        ring_buffer.write_item(np.full(20_000, sequence_number))
