"""Maps playback positions in seconds to moments of an episode.

With a stepped clock, all events of a decision have the same time. The timeline inserts a short pause after
each significant event so that it is visible in playback. A real-time episode keeps its recorded timing.
"""

import numpy as np

from backend.episodes.reader import EpisodeMoment, EpisodeReader
from backend.events import conversation as conversation_events
from backend.events import robot as events
from backend.events.bus import Event

STEP_PAUSE_S = 0.3
_MIN_EVENT_SPACING_S = 1e-5  # keeps all positions distinct
_PAUSED_EVENT_TYPES: tuple[type[Event], ...] = (
    events.ObjectSelected,
    events.ObjectsListed,
    events.PoseCardRendered,
    events.ApprovalRequested,
    events.MotionFinished,
    events.RequestRefused,
    events.StopLatched,
    conversation_events.ContextOpened,
    conversation_events.ToolCalled,
    conversation_events.AgentResultReported,
)


class PlaybackTimeline:
    """The mapping between playback positions and the event indices and times of an episode."""

    def __init__(self, episode: EpisodeReader) -> None:
        self._times_s = np.array([episode.get_event_time(event_index) for event_index in range(len(episode))])
        pauses_s = np.full(len(episode), _MIN_EVENT_SPACING_S)
        pauses_s[episode.get_event_indices(*_PAUSED_EVENT_TYPES)] = STEP_PAUSE_S
        gaps_s = np.diff(self._times_s)
        self._positions_s = np.concatenate([[0.0], np.cumsum(np.where(gaps_s > 0, gaps_s, pauses_s[:-1]))])
        self._end_s = episode.end_s
        self.duration_s = float(self._positions_s[-1] + episode.end_s - self._times_s[-1])

    def get_event_position(self, event_index: int) -> float:
        """Return the playback position in seconds of the event at `event_index`."""
        return float(self._positions_s[event_index])

    def get_position_at(self, time_s: float) -> float:
        """Return the playback position of a sample or frame at `time_s`, before any event at that time."""
        event_index = max(0, int(np.searchsorted(self._times_s, time_s)) - 1)
        return float(self._positions_s[event_index] + max(0.0, time_s - self._times_s[event_index]))

    def get_moment_at(self, position_s: float) -> EpisodeMoment:
        """Return the episode moment at the playback position `position_s`."""
        event_index = max(0, int(np.searchsorted(self._positions_s, position_s, "right")) - 1)
        next_event_time_s = (
            self._times_s[event_index + 1] if event_index + 1 < len(self._times_s) else self._end_s
        )
        elapsed_s = max(0.0, position_s - self._positions_s[event_index])
        return EpisodeMoment(
            float(min(self._times_s[event_index] + elapsed_s, next_event_time_s)), event_index
        )


def format_playback_position(position_s: float) -> str:
    """Format `position_s` as minutes, seconds and tenths, such as "1:05.3"."""
    minutes, tenths = divmod(round(position_s * 10), 600)
    return f"{minutes}:{tenths / 10:04.1f}"
