"""Records the events of one episode to a file and determines its outcome."""

import ctypes
import time
from datetime import datetime
from pathlib import Path

from backend.devices.protocols import CellDevices, TaskResult
from backend.devices.sensor_data import ArmState
from backend.episodes.file_format import to_nanoseconds
from backend.episodes.observation_filter import ObservationFilter
from backend.episodes.recorder import EpisodeRecorder
from backend.events.bus import EventBus, TimestampedEvent
from backend.events.conversation import OperatorMessageSent
from backend.events.robot import (
    ApprovalDecided,
    EpisodeEnded,
    EpisodeOutcome,
    EpisodeStarted,
    GripperOpened,
    MotionStarted,
    NoticePosted,
    ProposalShown,
    RobotStateSampled,
)

_FAULT_ERROR_CODES = ("model_fault", "device", "internal")


def create_episode_id(task: str | None, seed: int | None) -> str:
    """Create an episode ID from the local time, `task` and `seed`."""
    suffix = f"{Path(task).stem}-{seed}" if task else "free"
    return f"{datetime.now():%Y%m%d-%H%M%S}-{suffix}"


def classify_outcome(
    task_result: TaskResult | None, is_stopped: bool, error_code: str | None
) -> EpisodeOutcome:
    """Return the episode's outcome. The agent's own claim of success is not an input."""
    if is_stopped:
        return "stopped"
    if task_result and task_result.success:
        return "success"
    if error_code in _FAULT_ERROR_CODES:
        return "error"
    return "failure" if task_result or error_code else "unjudged"


class EpisodeRecording:
    """An open episode file that is subscribed to the event bus."""

    def __init__(
        self, event_bus: EventBus, output_directory: Path, start_event: EpisodeStarted, devices: CellDevices
    ) -> None:
        self.start_event = start_event
        self._event_bus = event_bus
        clock_offset_ns = (
            0 if devices.is_stepped else time.time_ns() - to_nanoseconds(devices.clock.get_time())
        )
        self._recorder = EpisodeRecorder(output_directory, start_event.episode_id, max(0, clock_offset_ns))
        self._observation_filter = ObservationFilter()
        self._start_time_s = time.monotonic()
        self._is_open = False
        self.has_proposal = False
        self.has_motion = False
        self._is_assisted = start_event.agent == "operator"
        self.sync_to_disk = self._recorder.sync_to_disk
        self.deprioritize_recording = self._recorder.pause_writing
        self._unsubscribe = event_bus.subscribe(self._handle_event)
        event_bus.emit(start_event)

    def _handle_event(self, entry: TimestampedEvent) -> None:
        event = entry.event
        self._is_open |= event is self.start_event  # Real-time samples can precede the start event.
        if not self._is_open:
            return
        for recorded_entry in self._observation_filter.filter_entry(entry):
            self._recorder(recorded_entry)
        self.has_proposal |= isinstance(event, ProposalShown)
        self.has_motion |= isinstance(event, MotionStarted)
        match event:
            case EpisodeEnded():
                self._is_open = False
            case (
                ProposalShown(author="operator")
                | ApprovalDecided(answer="rejected")
                | OperatorMessageSent()
                | GripperOpened()
            ):
                self._is_assisted = True
            # Guiding follows a user stop or a paused link, so it is not the cause of the latched stop.
            case RobotStateSampled(arm=ArmState(mode="guiding")):
                self._is_assisted = True

    def end_recording(
        self,
        task_result: TaskResult | None,
        is_stopped: bool,
        error_message: str | None = None,
        error_code: str | None = None,
    ) -> EpisodeEnded:
        """Emit and return the end event, and close the file."""
        outcome = classify_outcome(task_result, is_stopped, error_code)
        wall_s = time.monotonic() - self._start_time_s
        end_event = EpisodeEnded(
            outcome,
            task_result,
            self._is_assisted,
            wall_s,
            error_message,
            error_code,
            str(self._recorder.path),
        )
        self._event_bus.emit(end_event)
        self._unsubscribe()
        try:
            self._recorder.close()
        except OSError as close_error:
            self._event_bus.emit(
                NoticePosted("error", f"The end of {self._recorder.path} was not saved: {close_error}")
            )
        _release_freed_memory()
        return end_event


def _release_freed_memory() -> None:
    """Trim glibc's per-thread arenas, which otherwise grow the process by 20 MB per episode."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
