"""Builds an episode's transcript and plot history, timed by playback position. Does not import Qt."""

import heapq
import itertools
import math
from collections.abc import Iterator

from backend.episodes.export.model_requests import RecordedImageMap
from backend.episodes.playback_timeline import PlaybackTimeline
from backend.episodes.reader import EpisodeReader
from backend.events import robot as events
from backend.events.bus import TimestampedEvent
from widgets.state.timeline_history import TimelineHistory
from widgets.state.transcript import TranscriptModel

MAX_PLOTTED_SAMPLES = 10_000
_EXCLUDED_EVENT_TYPES = (
    events.PoseCardRendered,
    events.ObjectsListed,
    events.ObservationCaptured,
    events.CandidatesGenerated,
    events.ObjectSelected,
    events.SnapshotCaptured,
    events.StatusChanged,
)


def iter_transcript_entries(episode: EpisodeReader, timeline: PlaybackTimeline) -> Iterator[TimestampedEvent]:
    """Yield all events except the large ones that only the cameras, 3D view and pose card display."""
    for event_index in range(len(episode)):
        if episode.get_event_type(event_index) not in _EXCLUDED_EVENT_TYPES:
            yield TimestampedEvent(timeline.get_event_position(event_index), episode.get_event(event_index))


def iter_plot_entries(
    episode: EpisodeReader, timeline: PlaybackTimeline, manipulator: str
) -> Iterator[TimestampedEvent]:
    """Yield the peak-force sample of each time bin, so that downsampling preserves collisions."""
    bin_width_s = max((episode.end_s - episode.start_s) / MAX_PLOTTED_SAMPLES, 1e-3)
    for _, bin_samples in itertools.groupby(
        episode.iter_robot_samples(manipulator=manipulator), lambda sample: sample[0] // bin_width_s
    ):
        time_s, sample = max(bin_samples, key=lambda sample: math.hypot(*sample[1].arm.force_n))
        yield TimestampedEvent(timeline.get_position_at(time_s), sample)


def build_episode_overview(
    episode: EpisodeReader, timeline: PlaybackTimeline
) -> tuple[TranscriptModel, TimelineHistory]:
    """Build the transcript and a history without robot samples, which `populate_history` loads."""
    transcript = TranscriptModel()
    history = TimelineHistory()
    for entry in iter_transcript_entries(episode, timeline):
        transcript.add_entry(entry)
        history.add_entry(entry)
    transcript.images = RecordedImageMap(episode)  # type: ignore[assignment]
    history.end_s = timeline.duration_s
    return transcript, history


def populate_history(
    history: TimelineHistory, episode: EpisodeReader, timeline: PlaybackTimeline
) -> Iterator[None]:
    """Add events and robot samples to `history`. Yield after each, so that the GUI can time-slice it."""
    entry_iterators = [
        iter_transcript_entries(episode, timeline),
        *(iter_plot_entries(episode, timeline, name) for name in episode.manipulator_names),
    ]
    for entry in heapq.merge(*entry_iterators, key=lambda entry: entry.time_s):
        history.add_entry(entry)
        yield
    history.end_s = timeline.duration_s
