"""The notice in the status bar."""

from typing import Literal, get_args

from backend.common.progress import Progress
from backend.events import robot as events
from backend.events.bus import Event
from backend.events.progress import ProgressChanged
from widgets.state.event_predicates import replaces_scene
from widgets.state.topics import StateTopic, TopicPublisher

_MODE_ANNOUNCEMENTS: dict[events.ApprovalMode, str] = {
    "safe": "Approval mode is now SAFE: an agent's slow moves through free space run without asking.",
    "auto": "Approval mode is now AUTO: an agent's motions run without asking.",
}


class NoticeState:
    """The latest notice from the core or the GUI, and the progress of the core's running operation."""

    def __init__(self, publisher: TopicPublisher) -> None:
        self._publisher = publisher
        self.reset()

    def reset(self) -> None:
        """Clear the notice."""
        self.latest: events.NoticePosted | None = None
        self.progress: Progress | None = None
        self._transient_notice: events.NoticePosted | None = None  # Valid only in the state that caused it.
        self._status: events.StatusChanged | None = None

    def show_notice(self, level: Literal["info", "warning", "error"], text: str) -> None:
        """Show the operator a notice that originates in the GUI, not in the core."""
        self.latest = events.NoticePosted(level, text)
        self._publisher.publish_changes(StateTopic.NOTICE)

    def apply_event(self, event: Event) -> None:
        """Update the notice from `event`, and mark the topic if it changed."""
        previous_notice = self.latest
        match event:
            case events.NoticePosted():
                self.latest = event
            case ProgressChanged() | events.CoreExited():
                self.progress = event.progress if isinstance(event, ProgressChanged) else None
                self._publisher.mark_changed(StateTopic.NOTICE)
            case events.RequestRefused(author="operator"):
                self.latest = self._transient_notice = events.NoticePosted("warning", str(event.refusal))
            case events.StatusChanged():
                self._apply_status(event)
            case _ if isinstance(event, events.StopReleased) or replaces_scene(event):
                self._clear_transient_notice()
        if self.latest is not previous_notice:
            self._publisher.mark_changed(StateTopic.NOTICE)

    def _apply_status(self, status: events.StatusChanged) -> None:
        """Announce a looser safety setting, whatever changed it."""
        previous_status = self._status or status
        self._status = status
        modes = get_args(events.ApprovalMode)  # strictest first
        if modes.index(status.mode) > modes.index(previous_status.mode):
            self.latest = events.NoticePosted("warning", _MODE_ANNOUNCEMENTS[status.mode])
        elif status.speed > previous_status.speed:
            text = f"Speed raised from {previous_status.speed:.0%} to {status.speed:.0%}."
            self.latest = events.NoticePosted("warning", text)
        elif status.mode != previous_status.mode or status.speed != previous_status.speed:
            text = f"Approval mode {status.mode}, speed {status.speed:.0%}."
            self.latest = events.NoticePosted("info", text)
        elif status.phase == "moving" and previous_status.phase != "moving":
            self._clear_transient_notice()

    def _clear_transient_notice(self) -> None:
        if self.latest is self._transient_notice:
            self.latest = None
