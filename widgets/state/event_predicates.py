"""Conditions on events that several parts of the console state share."""

from backend.common.refusal_codes import RefusalCode
from backend.events import robot as events
from backend.events.bus import Event
from backend.events.capture import CaptureOpened

DELIBERATE_END_CODES = (RefusalCode.LET_GO, RefusalCode.EDITED, RefusalCode.REJECTED, RefusalCode.WITHDRAWN)


def replaces_scene(event: Event) -> bool:
    """Return whether `event` loads a task or a capture, or starts an agent's episode or a fork.

    Each discards all references. Any other manual episode starts with its proposal shown.
    """
    if isinstance(event, events.EpisodeStarted):
        return event.agent != "operator" or event.parent_id is not None
    return isinstance(event, events.SceneReset | CaptureOpened)


def invalidates_selection(event: Event) -> bool:
    """Return whether the selection, the object list and the candidates are stale after `event`."""
    if isinstance(event, events.MotionFinished):
        refusal = event.execution_result.refusal
        is_interrupted_by_edit = refusal is not None and refusal.code == RefusalCode.EDITED
        return bool(event.execution_result.executed_segments) and not is_interrupted_by_edit
    return replaces_scene(event)
