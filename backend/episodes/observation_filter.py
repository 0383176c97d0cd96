"""Omits the observations that are replaced before anything refers to them. One takes over 0.5 MB."""

import math
from dataclasses import replace

from backend.domain.selection import Selection
from backend.events import conversation, robot
from backend.events.bus import Event, TimestampedEvent

MAX_DELAY_S = 2.0  # An observation that stays current for longer is recorded.
MAX_GAP_S = 20.0  # An observation is recorded at once if none was for this long.

# Any other event may depend on the latest observation.
_INDEPENDENT_EVENT_TYPES = (
    robot.RobotStateSampled,
    robot.VideoFrameCaptured,
    robot.StatusChanged,
    robot.PoseCardRendered,
    conversation.ContextOpened,
    conversation.ContextClosed,
    conversation.ModelImageAttached,
    conversation.MessageAdded,
    conversation.AgentMessageSent,
    conversation.ToolCalled,
    conversation.ModelCallCompleted,
    conversation.AgentStateChanged,
    conversation.AgentResultReported,
)


class ObservationFilter:
    """Delays each observation and its object list until a selection, decision, refusal or stop needs it.

    The steps of an envelope need none, so a feedback loop records one observation in `MAX_GAP_S`.
    """

    def __init__(self) -> None:
        self._delayed_observation: TimestampedEvent | None = None
        self._delayed_list: tuple[Selection, ...] | None = None
        self._omitted_selections: dict[str, Selection] = {}  # the latest revision, by id
        self._has_moved = False  # since the delayed observation
        self._last_recorded_s = -math.inf
        self._step_id: str | None = None  # of the latest proposal that an envelope approved

    def filter_entry(self, entry: TimestampedEvent) -> list[TimestampedEvent]:
        """Return the entries to record now, in order."""
        event = entry.event
        if isinstance(event, robot.ObservationCaptured):
            self._delayed_observation = entry
            self._delayed_list = None
            self._has_moved = False
            return (
                self._release_entries(entry.time_s)
                if entry.time_s >= self._last_recorded_s + MAX_GAP_S
                else []
            )
        if isinstance(event, robot.ApprovalDecided) and event.decided_by == "envelope":
            self._step_id = event.proposal_id
        if self._delayed_observation is None or not event.is_recorded:
            return [entry]
        if isinstance(event, robot.ObjectsListed):
            self._delayed_list = event.selections
            self._omitted_selections |= {selection.id: selection for selection in event.selections}
            return []
        if self._has_moved:  # Its position in the file would suggest that it shows the result of the step.
            is_needed = not (self._is_independent(event) or isinstance(event, robot.EpisodeEnded))
        else:
            is_overdue = entry.time_s > self._delayed_observation.time_s + MAX_DELAY_S
            is_needed = is_overdue or not self._is_independent(event)
        self._has_moved |= isinstance(event, robot.MotionStarted)
        return [*self._release_entries(entry.time_s), entry] if is_needed else [entry]

    def _is_independent(self, event: Event) -> bool:
        match event:
            case conversation.ToolResultReturned():
                return event.refusal_code is None
            case robot.ProposalShown(proposal):
                return bool(self._step_id) and proposal.is_valid and proposal.request.target_id is None
            case robot.ApprovalDecided() | robot.MotionStarted():
                return event.proposal_id == self._step_id
            case robot.MotionFinished(result):
                return result.proposal_id == self._step_id and result.refusal is None
        return isinstance(event, _INDEPENDENT_EVENT_TYPES)

    def _release_entries(self, time_s: float) -> list[TimestampedEvent]:
        """Return the delayed observation and its list. An object that only omitted lists had comes first."""
        assert self._delayed_observation is not None
        listed_ids = {selection.id for selection in self._delayed_list or ()}
        omitted_selections = tuple(
            selection for selection in self._omitted_selections.values() if selection.id not in listed_ids
        )
        entries = (
            [TimestampedEvent(time_s, robot.ObjectsListed(omitted_selections))] if omitted_selections else []
        )
        entries.append(replace(self._delayed_observation, time_s=time_s))
        if self._delayed_list is not None:
            entries.append(TimestampedEvent(time_s, robot.ObjectsListed(self._delayed_list)))
        self._delayed_observation = self._delayed_list = None
        self._omitted_selections = {}
        self._last_recorded_s = time_s
        return entries
