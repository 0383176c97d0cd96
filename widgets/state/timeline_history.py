"""The markers, spans and robot samples behind the timeline and the plots."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np

from backend.common.serialization import Array
from backend.config.base import MAX_JOINT_COUNT
from backend.devices.sensor_data import ArmState
from backend.events import robot as events
from backend.events.bus import Event, TimestampedEvent
from widgets.state.transcript import is_canceled_before_start, is_jog_end

MarkerType = Literal["decision", "approved", "rejected", "edit", "refusal", "stop", "success", "failure"]

# Columns of `SignalBuffer.rows`, after the time and the magnitude of the force.
WIDTH_COLUMN = 2
TRACKING_COLUMN = 3
FORCE_COLUMNS = range(4, 7)
TORQUE_COLUMNS = range(7, 10)
# An arm with fewer joints leaves the last of these NaN, so that episodes of any two arms can be overlaid.
JOINT_COLUMNS = range(10, 10 + MAX_JOINT_COUNT)
JOINT_TORQUE_COLUMNS = range(JOINT_COLUMNS.stop, JOINT_COLUMNS.stop + MAX_JOINT_COUNT)
_COLUMN_COUNT = JOINT_TORQUE_COLUMNS.stop


@dataclass(frozen=True)
class TimelineMarker:
    """An instantaneous event on the timeline."""

    time_s: float
    marker_type: MarkerType
    text: str


@dataclass
class TimelineSpan:
    """An interval of waiting or motion. `end_s` is infinite while it is in progress."""

    span_type: Literal["waiting", "motion"]
    text: str
    start_s: float
    end_s: float = math.inf


class SignalBuffer:
    """The samples of one manipulator."""

    def __init__(self) -> None:
        self._buffer = np.empty((1024, _COLUMN_COUNT))
        self._row_count = 0

    @property
    def rows(self) -> Array:
        """Time in s, force in N, width and tracking error in mm, wrench, joints in degrees, joint torques.

        A value that was not recorded is NaN.
        """
        return self._buffer[: self._row_count]

    @property
    def is_full(self) -> bool:
        """Whether the next sample reallocates the buffer."""
        return self._row_count == len(self._buffer)

    def append_sample(self, time_s: float, arm: ArmState, width_m: float) -> None:
        """Add a row."""
        if self.is_full:
            new_rows = np.empty((max(1024, self._row_count // 2), _COLUMN_COUNT))
            self._buffer = np.concatenate([self.rows, new_rows])
        padding = np.full(MAX_JOINT_COUNT - len(arm.q), np.nan)
        self._buffer[self._row_count] = np.concatenate(
            [
                (time_s, math.hypot(*arm.force_n), width_m * 1000, arm.tracking_error_m * 1000),
                arm.force_n,
                np.full(3, np.nan) if arm.torque_nm is None else arm.torque_nm,
                np.degrees(arm.q),
                padding,
                np.full(len(arm.q), np.nan) if arm.joint_torques_nm is None else arm.joint_torques_nm,
                padding,
            ]
        )
        self._row_count += 1

    def discard_before(self, time_s: float) -> None:
        """Remove the rows before `time_s`."""
        self._buffer = self.rows[np.searchsorted(self.rows[:, 0], time_s) :]
        self._row_count = len(self._buffer)


class TimelineHistory:
    """Timeline data of one episode. Data older than `retention_s` may be dropped; None keeps all."""

    def __init__(self, retention_s: float | None = None) -> None:
        self._retention_s = retention_s
        self.clear()

    def clear(self) -> None:
        """Remove all markers, spans and samples."""
        self.markers: list[TimelineMarker] = []
        self.spans: list[TimelineSpan] = []
        self.start_s: float | None = None
        self.end_s = 0.0
        self._has_episode_ended = False
        self._last_proposal_speed = 0.0
        self._signal_buffers: dict[str, SignalBuffer] = defaultdict(SignalBuffer)  # by manipulator

    def get_signals(self, manipulator: str = "") -> Array:
        """Return the `SignalBuffer.rows` of `manipulator`."""
        return self._signal_buffers[manipulator].rows

    def add_entry(self, entry: TimestampedEvent) -> bool:
        """Record `entry`, and return whether the history changed.

        A finished episode is kept until the next task, episode or proposal.
        """
        time_s = entry.time_s
        event = entry.event
        if isinstance(event, events.SceneReset):
            self.clear()
            return True
        if isinstance(event, events.EpisodeStarted) or (
            self._has_episode_ended and isinstance(event, events.ProposalShown)
        ):
            self.clear()
        if self._has_episode_ended:
            return False
        if self.start_s is None:
            self.start_s = time_s
        self.end_s = max(self.end_s, time_s)
        has_changed = self._apply_event(time_s, event)
        if isinstance(event, events.ProposalShown):
            self._last_proposal_speed = event.proposal.speed
        return has_changed

    def _apply_event(self, time_s: float, event: Event) -> bool:
        match event:
            case events.RobotStateSampled(arm, gripper, manipulator):
                signal_buffer = self._signal_buffers[manipulator]
                if signal_buffer.is_full and self._retention_s is not None:
                    self._discard_before(time_s - self._retention_s, signal_buffer)
                signal_buffer.append_sample(time_s, arm, gripper.width_m)
            case events.ApprovalRequested():
                self._add_marker(time_s, "decision", f"Decision {event.decision_number}: {event.proposal_id}")
                self._begin_span(TimelineSpan("waiting", "waiting", time_s))
            case events.ApprovalDecided():
                marker_type: MarkerType = "approved" if event.answer == "approved" else "rejected"
                self._add_marker(
                    time_s,
                    marker_type,
                    f"{event.proposal_id} {event.answer} by {event.decided_by}. {event.reason}",
                )
                self._end_span(time_s)
            case events.MotionStarted():
                self._begin_span(TimelineSpan("motion", event.segment_name, time_s))
            case events.MotionFinished(execution_result):
                self._end_span(time_s)
                if execution_result.refusal and not (
                    is_jog_end(execution_result) or is_canceled_before_start(execution_result)
                ):
                    self._add_marker(time_s, "refusal", execution_result.refusal.cause)
            case events.ProposalShown(proposal) if proposal.refusal:
                self._add_marker(time_s, "refusal", f"{proposal.id}: {proposal.refusal.cause}")
            case events.ProposalShown(proposal) if proposal.parent_id:
                edit_description = (
                    f"edited by the {event.author}"
                    if proposal.speed == self._last_proposal_speed
                    else "at another speed"
                )
                self._add_marker(time_s, "edit", f"{proposal.id}: {edit_description}")
            case events.RequestRefused():
                self._add_marker(time_s, "refusal", event.refusal.cause)
            case events.StopLatched():
                self._add_marker(time_s, "stop", event.refusal.cause)
                self._end_span(time_s)
            case events.EpisodeEnded():
                self._add_marker(
                    time_s, "success" if event.outcome == "success" else "failure", event.outcome
                )
                self._end_span(time_s)
                self._has_episode_ended = True
            case _:
                return False
        return True

    def _add_marker(self, time_s: float, marker_type: MarkerType, text: str) -> None:
        self.markers.append(TimelineMarker(time_s, marker_type, text.strip()))

    def _begin_span(self, span: TimelineSpan) -> None:
        self._end_span(span.start_s)
        self.spans.append(span)

    def _end_span(self, time_s: float) -> None:
        if self.spans:
            self.spans[-1].end_s = min(self.spans[-1].end_s, time_s)

    def _discard_before(self, time_s: float, signal_buffer: SignalBuffer) -> None:
        signal_buffer.discard_before(time_s)
        self.markers = [marker for marker in self.markers if marker.time_s >= time_s]
        self.spans = [span for span in self.spans if span.end_s >= time_s]
        self.start_s = max(self.start_s or time_s, time_s)
