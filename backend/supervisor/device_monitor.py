"""Polls the robot and the cameras for recording, and latches a stop on device faults."""

import math
from collections import deque

from backend.devices.sensor_data import ArmState, GripperState, RgbdFrame
from backend.devices.sensor_reader import SensorReader
from backend.events.bus import EventBus
from backend.events.robot import EXECUTING_PHASES, RobotStateSampled, VideoFrameCaptured
from backend.robot.model import RobotModel
from backend.supervisor.interlock import Interlock, check_robot_fault
from backend.supervisor.resting_arm_monitor import RestingArmMonitor

SAMPLE_PERIOD_S = 0.02
_FRAME_HISTORY_S = 2.0


class FrameHistory:
    """Recent camera frames, which are recorded with a safety stop. One thread writes; any thread reads."""

    def __init__(self) -> None:
        self._frames: deque[RgbdFrame] = deque()

    def append_frame(self, frame: RgbdFrame) -> None:
        """Add `frame` as the newest frame."""
        self._frames.append(frame)

    def discard_frames_before(self, cutoff_time_s: float) -> None:
        """Discard the oldest frames up to the first one captured at or after `cutoff_time_s`."""
        while self._frames and self._frames[0].time_s < cutoff_time_s:
            self._frames.popleft()

    def get_frames(self) -> tuple[RgbdFrame, ...]:
        """Return the frames, oldest first."""
        return tuple(self._frames.copy())


class VideoSampler:
    """Selects camera frames at `fps` for the recording, independently of the frames that monitors use."""

    def __init__(self, sensor_reader: SensorReader, fps: int) -> None:
        self._sensor_reader = sensor_reader
        self._period_s = 1 / fps
        # The longest multiple of the polling period that misses no frame: a stepped camera renders each.
        self._fetch_period_s = math.floor(self._period_s / SAMPLE_PERIOD_S + 1e-6) * SAMPLE_PERIOD_S
        self._last_fetch_s = -math.inf
        self._due_times_s: dict[str, float] = {}  # of the next exposure, by camera

    def fetch_due_frames(self, now_s: float) -> list[RgbdFrame]:
        """Return the new frames that keep each camera at the rate."""
        if now_s - self._last_fetch_s < self._fetch_period_s - SAMPLE_PERIOD_S / 2:
            return []
        self._last_fetch_s = now_s
        due_frames = []
        for frame in self._sensor_reader.get_frames():
            due_time_s = self._due_times_s.get(frame.camera, frame.time_s)
            if frame.time_s > due_time_s - self._period_s / 2:
                due_frames.append(frame)
                self._due_times_s[frame.camera] = (
                    max(due_time_s, frame.time_s - self._period_s / 3) + self._period_s
                )
        return due_frames


class DeviceMonitor:
    """Periodic device sampler. `poll_devices` must be called from one thread only.

    That is a dedicated thread on a real-time cell, or the thread that steps a simulated clock.
    """

    def __init__(
        self,
        sensor_reader: SensorReader,
        event_bus: EventBus,
        interlock: Interlock,
        frame_history: FrameHistory,
        robot: RobotModel,
    ) -> None:
        video_fps = robot.cell.recording.video_fps
        self._resting_arm_monitor = RestingArmMonitor(robot)
        self._video_sampler = VideoSampler(sensor_reader, video_fps) if video_fps else None
        self._sensor_reader = sensor_reader
        self._event_bus = event_bus
        self._interlock = interlock
        # Stepped frames are rendered on demand. These periods still detect an intrusion within 0.3 s.
        self._frame_period_s, self._polls_per_video_frame = (0.2, 2) if sensor_reader.is_stepped else (0.1, 1)
        self._frame_poll_count = 0
        self._frame_history = frame_history
        self._last_frame_poll_s = -float("inf")
        self.latest_frames: tuple[RgbdFrame, ...] = ()
        self.frames_fetched_at_s = -float("inf")

    def begin_execution(self) -> None:
        """Make the frame timing and the positions of the resting arms independent of earlier motions."""
        self._last_frame_poll_s = -float("inf")
        self._resting_arm_monitor.reset_references()

    def poll_devices(self) -> None:
        """Emit each manipulator's state, latch a stop on a fault, and fetch the frames that are due."""
        states = self._sensor_reader.get_manipulator_states()
        for name, state in states.items():
            self._handle_state(name, state.arm, state.gripper)
        if refusal := self._resting_arm_monitor.check_states(
            states, self._interlock.phase in EXECUTING_PHASES
        ):
            self._interlock.latch_stop(refusal, is_safety_stop=True)
        now_s = self._sensor_reader.clock.get_time()
        if not self._sensor_reader.is_stepped:
            # Read the state after the time, or a pause of this thread would count as a stall of the arm.
            states = self._sensor_reader.get_manipulator_states()
            self._interlock.stall_monitor.update_stalls(
                now_s, arm_time_s=min(state.arm.time_s for state in states.values())
            )
            self._interlock.update_status(stall_s=self._interlock.stall_monitor.longest_stall_s)
        if now_s - self._last_frame_poll_s >= self._frame_period_s - SAMPLE_PERIOD_S / 2:
            self._poll_cameras(now_s)
        for frame in self._video_sampler.fetch_due_frames(now_s) if self._video_sampler else ():
            self._event_bus.emit(VideoFrameCaptured(frame))

    def get_latest_frames(self, manipulator: str) -> tuple[RgbdFrame, ...]:
        """Return the frames of the last camera poll, with the state of `manipulator`."""
        return tuple(frame.select_manipulator(manipulator) for frame in self.latest_frames)

    def _handle_state(self, name: str, arm_state: ArmState, gripper_state: GripperState) -> None:
        self._event_bus.emit(RobotStateSampled(arm_state, gripper_state, name))
        fault = check_robot_fault(arm_state, gripper_state, name)
        was_stopped = self._interlock.permit.revocation_reason is not None
        if fault and not was_stopped:
            self._interlock.latch_stop(fault, is_safety_stop=arm_state.mode != "guiding")
        has_mode_changed = self._interlock.update_manipulator_status(name, arm_mode=arm_state.mode)
        self._interlock.update_manipulator_status(name, hand_fault=gripper_state.fault)
        if fault and was_stopped and has_mode_changed:
            self._interlock.update_status(reason=fault.cause)

    def _poll_cameras(self, now_s: float) -> None:
        self._last_frame_poll_s = now_s
        previous_frame_keys = {(frame.camera, frame.time_s) for frame in self.latest_frames}
        self.latest_frames = self._sensor_reader.get_frames()
        self.frames_fetched_at_s = now_s
        for frame in self.latest_frames:
            if (frame.camera, frame.time_s) not in previous_frame_keys:
                self._frame_history.append_frame(frame)
                if not self._video_sampler and self._frame_poll_count % self._polls_per_video_frame == 0:
                    self._event_bus.emit(VideoFrameCaptured(frame))
        self._frame_poll_count += 1
        self._frame_history.discard_frames_before(now_s - _FRAME_HISTORY_S - self._frame_period_s)
        fresh_cameras = {frame.camera for frame in self.latest_frames}
        self._interlock.update_status(
            stale_cameras=tuple(
                camera_name
                for camera_name in self._sensor_reader.camera_names
                if camera_name not in fresh_cameras
            )
        )
