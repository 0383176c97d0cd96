"""Loads any position of an episode into the console state, in time independent of the episode's length."""

import bisect
import functools
import time
from typing import Literal

from backend.common.errors import InputError
from backend.common.identifiers import get_root_id
from backend.devices.sensor_data import ManipulatorState, Observation
from backend.episodes.analysis.decisions import EpisodeDecision, extract_decisions
from backend.episodes.analysis.diagnosis import EpisodeDiagnosis, diagnose_episode
from backend.episodes.notes import find_operator_verdict, read_notes
from backend.episodes.playback_timeline import PlaybackTimeline
from backend.episodes.reader import EpisodeMoment, EpisodeReader
from backend.events import robot as events
from backend.events.bus import Event, TimestampedEvent
from widgets.state.console_state import ConsoleState
from widgets.state.episode_overview import build_episode_overview, populate_history
from widgets.state.timeline_history import TimelineHistory
from widgets.state.topics import StateTopic

MarkerType = Literal["decision", "refusal", "edit", "failure"]

# The panels depend only on the latest event of each of these types.
_STATE_EVENT_TYPES: tuple[type[Event], ...] = (
    events.EpisodeStarted,
    events.EpisodeEnded,
    events.StatusChanged,
    events.DrawnShapesChanged,
    events.MarkedPointsChanged,
    events.ObservationCaptured,
    events.ObjectSelected,
    events.ObjectsListed,
    events.CandidatesGenerated,
    events.ProposalShown,
    events.PoseCardRendered,
    events.ApprovalRequested,
    events.ApprovalDecided,
    events.MotionFinished,
)


class EpisodePlayer:
    """Playback model without Qt. Its console state discards commands, so it cannot command a robot."""

    def __init__(self, episode: EpisodeReader) -> None:
        self.episode = episode
        self.timeline = PlaybackTimeline(episode)
        self.decisions = extract_decisions(episode)
        self.state = ConsoleState(send_command=lambda command: None, is_live=False)
        self.state.episode.transcript, self.state.episode.history = build_episode_overview(
            episode, self.timeline
        )
        self.state.seek_callback = self.seek_to_position
        self.position_s = 0.0
        self.playback_cursor = EpisodeMoment(episode.start_s, 0)
        self._approval_request_indices = [decision.request_index for decision in self.decisions]
        self._loaded_state_key: tuple[list[int], Observation | None] = [], None
        self._load_full_event = functools.lru_cache(len(_STATE_EVENT_TYPES) + 2)(
            episode.load_event_with_images
        )
        self._get_pre_stop_observation = functools.lru_cache(1)(self._load_pre_stop_observation)
        self._plot_history = TimelineHistory()
        self._plot_loader = populate_history(self._plot_history, episode, self.timeline)
        self.update_diagnosis()

    def update_diagnosis(self) -> None:
        """Recompute the diagnosis and the markers. Call it again when the operator's verdict changes."""
        self.operator_verdict = find_operator_verdict(read_notes(self.episode.path))
        self.diagnosis: EpisodeDiagnosis = diagnose_episode(self.episode, self.operator_verdict == "failure")
        history_markers = self.state.episode.history.markers
        get_position = self.timeline.get_event_position
        self.marker_positions: dict[MarkerType, list[float]] = {
            "decision": [get_position(decision.card_index) for decision in self.decisions],
            "refusal": [
                self._advance_to_card(marker.time_s)
                for marker in history_markers
                if marker.marker_type in ("refusal", "rejected", "stop")
            ],
            "edit": [
                self._advance_to_card(marker.time_s)
                for marker in history_markers
                if marker.marker_type == "edit"
            ],
            "failure": sorted(
                self._advance_to_card(get_position(marker.event_index)) for marker in self.diagnosis.findings
            ),
        }

    def load_plot_samples(self, time_budget_s: float) -> bool:
        """Load robot samples for about `time_budget_s`. Return True when loading has ended."""
        deadline_s = time.perf_counter() + time_budget_s
        try:
            if any(time.perf_counter() > deadline_s for _ in self._plot_loader):
                return False
            self.state.episode.history = self._plot_history
        except InputError as error:
            self.state.notices.show_notice("error", str(error))
        self.state.publish_changes(StateTopic.HISTORY)
        return True

    @property
    def what_if_decision(self) -> EpisodeDecision | None:
        """The decision that a what-if or fork starts from, or None if there is none.

        At a slip, this is the grasp rather than the motion during which the object was lost.
        """
        slip_findings = (
            finding
            for finding in self.diagnosis.findings
            if finding.event_index == self.playback_cursor.event_index and finding.cause == "slip"
        )
        if slip_finding := next(slip_findings, None):
            return next(
                (decision for decision in self.decisions if decision.number == slip_finding.decision_number),
                None,
            )
        return self.displayed_decision

    @property
    def displayed_decision(self) -> EpisodeDecision | None:
        """The decision that led to the current position, else the first one, or None if there is none."""
        decision_index = max(
            0, bisect.bisect_right(self._approval_request_indices, self.playback_cursor.event_index) - 1
        )
        next_decisions = self.decisions[decision_index + 1 : decision_index + 2]
        if (
            next_decisions
            and self.state.proposals.displayed
            and self.state.proposals.displayed.id == next_decisions[0].initial_proposal_id
        ):
            return next_decisions[0]
        return self.decisions[decision_index] if self.decisions else None

    @property
    def is_at_refusal(self) -> bool:
        """Whether the pose card shows a refused proposal that was never submitted for approval."""
        proposal = self.state.proposals.displayed
        return (
            proposal is not None
            and proposal.refusal is not None
            and self.state.proposals.approval_request is None
        )

    def find_adjacent_marker(self, marker_type: MarkerType, is_forward: bool = True) -> float | None:
        """Return the position in seconds of the next or previous marker of `marker_type`, or None."""
        positions_s = self.marker_positions[marker_type]
        if is_forward:
            marker_index = bisect.bisect_right(positions_s, self.position_s)
        else:
            marker_index = bisect.bisect_left(positions_s, self.position_s) - 1
        return positions_s[marker_index] if 0 <= marker_index < len(positions_s) else None

    def seek_to_event(self, event_index: int) -> None:
        """Seek to `event_index`, clamped to the episode."""
        self.seek_to_position(
            self._advance_to_card(
                self.timeline.get_event_position(min(max(event_index, 0), len(self.episode) - 1))
            )
        )

    def _advance_to_card(self, position_s: float) -> float:
        """Return the position of the next event if it is a pose card, which follows its proposal."""
        next_index = self.timeline.get_moment_at(position_s).event_index + 1
        is_card_event = (
            next_index < len(self.episode)
            and self.episode.get_event_type(next_index) is events.PoseCardRendered
        )
        return self.timeline.get_event_position(next_index) if is_card_event else position_s

    def seek_to_position(self, position_s: float) -> None:
        """Load the state at `position_s`, clamped to the episode's duration."""
        self.position_s = min(max(position_s, 0.0), self.timeline.duration_s)
        self.playback_cursor = self.timeline.get_moment_at(self.position_s)
        try:
            self._load_state(
                self._find_state_event_indices(self.playback_cursor.event_index),
                self._find_pre_stop_observation(self.playback_cursor),
            )
            self._load_frames_and_sample(self.playback_cursor.time_s)
        except InputError as error:
            self.state.notices.show_notice("error", str(error))
        self.state.time_s = self.position_s
        self.state.publish_changes(StateTopic.HISTORY)

    def _load_frames_and_sample(self, time_s: float) -> None:
        state = self.state
        episode = self.episode
        observed_frames = (
            {frame.camera: frame for frame in state.scene.observation.frames}
            if state.scene.observation
            else {}
        )
        for camera_name in dict.fromkeys([*episode.video_cameras, *observed_frames]):
            frame = observed_frames.get(camera_name)
            video_frame = episode.decode_video_frame(camera_name, time_s)
            # Prefer the observation unless the video is newer: it is sharper and matches the masks.
            if video_frame and (frame is None or frame.time_s < video_frame.time_s <= time_s):
                frame = video_frame
            if frame is not None and frame is not state.scene.frames.get(camera_name):
                state.scene.set_frames({camera_name: frame})
        for sample in episode.find_robot_samples(time_s).values():
            state.apply_entry(TimestampedEvent(self.position_s, sample))

    def _find_state_event_indices(self, event_index: int) -> list[int]:
        latest_indices = (
            self.episode.find_last_event_index(event_type, event_index) for event_type in _STATE_EVENT_TYPES
        )
        return sorted(latest_index for latest_index in latest_indices if latest_index is not None)

    def _load_state(self, event_indices: list[int], pre_stop_observation: Observation | None) -> None:
        if (event_indices, pre_stop_observation) == self._loaded_state_key:
            return
        self._loaded_state_key = event_indices, pre_stop_observation
        entries = [
            TimestampedEvent(
                self.timeline.get_event_position(event_index), self._load_full_event(event_index)
            )
            for event_index in event_indices
        ]
        self.state.load_entries(
            entries
            + (
                [TimestampedEvent(self.position_s, events.ObservationCaptured(pre_stop_observation))]
                if pre_stop_observation
                else []
            )
        )
        # A live console clears the candidates after execution. Replay restores them to show the alternatives.
        candidates_entry = self.episode.find_last_event(events.CandidatesGenerated, event_indices[-1])
        execution_result = self.state.proposals.execution_result
        if (
            candidates_entry
            and execution_result
            and get_root_id(execution_result.proposal_id)
            in {candidate.id for candidate in candidates_entry.event.candidates}
        ):
            self.state.apply_entry(TimestampedEvent(self.position_s, candidates_entry.event))

    def _find_pre_stop_observation(self, playback_cursor: EpisodeMoment) -> Observation | None:
        """Return the depth frames buffered before a safety stop, if newer than the last observation."""
        observation_entry = self.episode.find_last_event(
            events.ObservationCaptured, playback_cursor.event_index
        )
        for stop_entry in (
            next(self.episode.iter_events_after(events.StopLatched, playback_cursor.event_index), None),
            self.episode.find_last_event(events.StopLatched, playback_cursor.event_index),
        ):
            times_s = (
                [frame.time_s for frame in stop_entry.event.frames if frame.time_s <= playback_cursor.time_s]
                if stop_entry
                else []
            )
            if (
                stop_entry
                and times_s
                and (observation_entry is None or observation_entry.time_s < max(times_s))
            ):
                return self._get_pre_stop_observation(stop_entry.index, max(times_s))
        return None

    def _load_pre_stop_observation(self, event_index: int, time_s: float) -> Observation | None:
        frames = self.episode.load_frames_at(event_index, time_s)
        samples = self.episode.find_robot_samples(time_s)
        if not (frames and samples):
            return None
        states = {name: ManipulatorState(sample.arm, sample.gripper) for name, sample in samples.items()}
        first_state = next(iter(states.values()))
        return Observation("before the stop", time_s, frames, first_state.arm, first_state.gripper, states)
