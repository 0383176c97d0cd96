"""The current episode, its agent, its transcript and timeline, and the open campaign."""

from backend.domain.campaign import Campaign
from backend.events import robot as events
from backend.events.bus import TimestampedEvent
from backend.events.campaign import CampaignChanged
from widgets.state.cell_status import CellStatus
from widgets.state.timeline_history import TimelineHistory
from widgets.state.topics import ALL_TOPICS, StateTopic, TopicPublisher
from widgets.state.transcript import TranscriptModel

_LIVE_HISTORY_RETENTION_S = 600.0


class EpisodeState:
    """The progress of the episode. A replay assigns `history` and `transcript` for the whole episode."""

    def __init__(self, publisher: TopicPublisher, cell_status: CellStatus) -> None:
        self._publisher = publisher
        self._cell_status = cell_status
        self.history = TimelineHistory(_LIVE_HISTORY_RETENTION_S if cell_status.is_live else None)
        self.transcript = TranscriptModel()
        self.campaign_event: CampaignChanged | None = None
        self.reset()

    def reset(self) -> None:
        """Clear the start and end events. The transcript, the history and the campaign are kept."""
        self.started_event: events.EpisodeStarted | None = None
        self.ended_event: events.EpisodeEnded | None = None

    @property
    def is_running(self) -> bool:
        """Whether an episode has started and has not ended."""
        return self._running_agent_name is not None

    @property
    def is_agent_running(self) -> bool:
        """Whether an agent, not the operator, runs the current episode."""
        return self._running_agent_name not in (None, "operator")

    @property
    def is_internal_agent_running(self) -> bool:
        """Whether the running agent accepts messages and control commands, which an external one does not."""
        return self.is_agent_running and self._running_agent_name != "outside"

    @property
    def is_agent_active(self) -> bool:
        """Whether an agent is running, and is neither paused nor taken over."""
        return self.is_agent_running and self.transcript.agent_status.state not in ("paused", "taken_over")

    @property
    def idle_campaign(self) -> Campaign | None:
        """The open campaign, or None if there is none or one of its trials is running."""
        if self.campaign_event is None or self.campaign_event.is_running:
            return None
        return self.campaign_event.campaign

    @property
    def is_awaiting_trial_start(self) -> bool:
        """Whether the campaign's next trial is waiting for the operator to start it."""
        campaign = self.idle_campaign
        return (
            self._cell_status.has_robot
            and campaign is not None
            and not (campaign.is_awaiting_result or campaign.is_complete)
        )

    @property
    def _running_agent_name(self) -> str | None:
        return self.started_event.agent if self.started_event and self.ended_event is None else None

    def apply_entry(self, entry: TimestampedEvent) -> None:
        """Update the fields from the event in `entry`, and mark the changed topics."""
        is_live = self._cell_status.is_live
        match event := entry.event:
            case events.EpisodeStarted():
                self.started_event = event
                self.ended_event = None
                if is_live:
                    self.transcript = TranscriptModel()
                self._publisher.mark_changed(ALL_TOPICS)
            case events.EpisodeEnded():
                self.ended_event = event
                self._publisher.mark_changed(StateTopic.EPISODE)
            case CampaignChanged():
                self.campaign_event = event
                self._publisher.mark_changed(StateTopic.EPISODE)
        if is_live and not isinstance(event, events.RobotStateSampled) and self.transcript.add_entry(entry):
            self._publisher.mark_changed(StateTopic.CONVERSATION)
        if is_live and self.history.add_entry(entry):
            self._publisher.mark_changed(StateTopic.HISTORY)
