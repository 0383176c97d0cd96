"""One executing trajectory of a ROS 2 arm: its stop conditions, its progress and its end reason."""

from dataclasses import replace

import numpy as np

from backend.common.serialization import Array
from backend.devices.force_limits import LoadMonitor
from backend.devices.protocols import HEARTBEAT_TIMEOUT_S, MAX_TRACKING_ERROR_M
from backend.devices.sensor_data import ArmState, MotionEndReason, Wrench
from hardware.common.path_tracker import PathTracker
from hardware.ros2.horizon import MAX_BRAKING_S
from hardware.ros2.horizon_stream import HorizonStream

# No goal commands motion later than this after a heartbeat. The rest of 0.5 s is for the servos' lag.
MAX_UNATTENDED_MOTION_S = 0.43

_TRACKING_PERIOD_S = 0.008


class StreamedExecution:
    """Applies the stop conditions of `Arm.execute_trajectory` to `stream`. Not thread-safe."""

    def __init__(self, stream: HorizonStream, path_tracker: PathTracker, load_monitor: LoadMonitor) -> None:
        self.stream = stream
        self._path_tracker = path_tracker
        self._load_monitor = load_monitor
        self._tracked_s = -np.inf
        self._progress_s = self._tracking_error_m = 0.0
        self._trigger_force_n: Array | None = None

    def check_wrench(self, now_s: float, q: Array, wrench: Wrench) -> None:
        """Brake if `wrench` meets a stop condition."""
        if self.stream.end_reason is None:
            self._load_monitor.track_bias_drift(q, wrench)
            if end_reason := self._load_monitor.check_wrench(wrench):
                self._trigger_force_n = wrench.force_n
                self.stream.brake_on_path(now_s, end_reason)

    def check_tracking(self, now_s: float, time_s: float, q: Array) -> None:
        """Update the progress from the measurement `q` at `time_s`, and stop an arm that does not follow."""
        if time_s - self._tracked_s < _TRACKING_PERIOD_S:
            return
        self._tracked_s = time_s
        self._progress_s, self._tracking_error_m = self._path_tracker.compute_progress(
            q, self.stream.compute_progress(time_s)
        )
        if self.stream.end_reason is None and self.stream.is_far_from_commands(time_s, q):
            # An arm that is released later must not jump to the commanded position.
            self.stream.cancel_goal("strayed", "It does not follow. Check for a protective stop.")
        elif not self._tracking_error_m <= MAX_TRACKING_ERROR_M:
            self.stream.brake_on_path(now_s, "strayed")

    def extend_horizon(self, now_s: float, checked_s: float, heartbeat_s: float) -> None:
        """Continue the motion as far as the sensor data of `checked_s` and the last heartbeat allow."""
        if now_s - heartbeat_s > HEARTBEAT_TIMEOUT_S and not self.stream.is_finished(now_s):
            self.stream.brake_on_path(now_s, "heartbeat")
        self.stream.extend_horizon(now_s, checked_s, heartbeat_s + MAX_UNATTENDED_MOTION_S - MAX_BRAKING_S)

    def annotate_state(self, state: ArmState) -> ArmState:
        """Return `state` with the measurements of this execution."""
        return replace(
            state,
            progress_s=self._progress_s,
            tracking_error_m=self._tracking_error_m,
            trigger_force_n=self._trigger_force_n,
        )

    def resolve_end_reason(self) -> MotionEndReason:
        """Return the end reason for an arm at rest."""
        return self._load_monitor.resolve_end_reason(self.stream.end_reason or "arrived")
