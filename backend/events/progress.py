"""Event and command for a long operation of the core, such as loading a model."""

from backend.common.progress import Progress
from backend.common.serialization import value_type
from backend.events.bus import Event
from backend.events.commands import OperatorCommand


@value_type
class CancelOperationCommand(OperatorCommand):
    """Cancel the running operation. The core handles this immediately, before any queued command."""


@value_type
class ProgressChanged(Event):
    """An operation started, advanced or ended."""

    is_recorded = False
    progress: Progress | None  # None: no operation is running
