"""Transfer of core events and camera frames into the state, and of heartbeats back, on Qt's event loop."""

import time
from collections import deque
from collections.abc import Callable, Mapping

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from backend.devices.sensor_data import RgbdFrame
from backend.events.bus import TimestampedEvent
from backend.events.commands import SendHeartbeatCommand
from widgets.state.console_state import ConsoleState

_HEARTBEAT_INTERVAL_MS = 30  # A stall of the heartbeat timeout minus this interval can stop the arm.
_FRAME_POLL_INTERVAL_MS = 16
_LATE_POLL_INTERVAL_S = 0.05
_MAX_BATCH_SIZE = 500  # Entries in one batch, so that a backlog cannot block the GUI thread.


class EventPump(QObject):
    """Applies queued entries and polled frames to a `ConsoleState`, and sends the heartbeat."""

    entries_queued = Signal()  # Emit from any thread after appending to `entries`.

    def __init__(
        self,
        parent: QObject,
        state: ConsoleState,
        entries: deque[TimestampedEvent],
        get_frames: Callable[[], Mapping[str, RgbdFrame]],
    ) -> None:
        super().__init__(parent)
        self._state = state
        self._entries = entries
        self._get_frames = get_frames
        self._last_poll_time_s = time.monotonic()
        self.entries_queued.connect(self._apply_queued_entries, Qt.ConnectionType.QueuedConnection)
        self._timers = []
        for period_ms, callback in (
            (_HEARTBEAT_INTERVAL_MS, self._send_heartbeat),
            (_FRAME_POLL_INTERVAL_MS, self._poll_frames),
        ):
            timer = QTimer(self, interval=period_ms, timerType=Qt.TimerType.PreciseTimer)
            timer.timeout.connect(callback)
            timer.start()
            self._timers.append(timer)

    def stop(self) -> None:
        """Stop the heartbeat and frame polling, and discard queued entries."""
        for timer in self._timers:
            timer.stop()
        self._entries.clear()

    def _send_heartbeat(self) -> None:
        self._state.send_command(SendHeartbeatCommand())

    def _apply_queued_entries(self) -> None:
        if self._entries:
            for _ in range(min(len(self._entries), _MAX_BATCH_SIZE)):
                self._state.apply_entry(self._entries.popleft())
            self._state.publish_changes()
        if self._entries:
            self.entries_queued.emit()

    def _poll_frames(self) -> None:
        current_frames = self._state.scene.frames
        new_frames = {
            camera_name: frame
            for camera_name, frame in self._get_frames().items()
            if camera_name not in current_frames or frame.time_s != current_frames[camera_name].time_s
        }
        previous_poll_time_s = self._last_poll_time_s
        self._last_poll_time_s = time.monotonic()
        is_overloaded = self._last_poll_time_s - previous_poll_time_s > _LATE_POLL_INTERVAL_S
        if is_overloaded and new_frames and new_frames.keys() <= current_frames.keys():
            # Qt paints all changed views before the next heartbeat, so change only the oldest.
            oldest_name = min(new_frames, key=lambda camera_name: current_frames[camera_name].time_s)
            new_frames = {oldest_name: new_frames[oldest_name]}
        if new_frames:
            self._state.scene.set_frames(new_frames)
            self._state.publish_changes()
