"""Command and event for the frames of an opened capture."""

from backend.common.serialization import value_type
from backend.events.bus import Event
from backend.events.commands import OperatorCommand


@value_type
class StepCaptureCommand(OperatorCommand):
    """Open the frame that is `offset` frames after the current one."""

    offset: int


@value_type
class CaptureOpened(Event):
    """A frame replaces the previous one, with everything selected in it. Its observation follows."""

    is_recorded = False
    name: str
    index: int
    frame_count: int | None  # None if it is unknown
