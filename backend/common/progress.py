"""Progress and cancellation of long operations, such as loading a model or decomposing a mesh.

The registry belongs to the process, because these operations run far below any owner of an event bus.
"""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from backend.common.errors import make_refused_error
from backend.common.refusal_codes import RefusalCode


@dataclass(frozen=True)
class Progress:
    """The state of an operation."""

    text: str
    fraction: float | None = None  # from 0 to 1; None if the total is unknown
    is_cancellable: bool = True


type ProgressListener = Callable[[Progress | None], None]  # None: no operation is running


def _print_progress(progress: Progress | None) -> None:
    if progress:
        percent_text = "" if progress.fraction is None else f" {progress.fraction:.0%}"
        print(f"{progress.text}{percent_text}", file=sys.stderr, flush=True)


_lock = threading.RLock()
_operations: list[Operation] = []  # the last one is shown
_listeners: list[ProgressListener] = [_print_progress]  # only the last one is called


class Operation:
    """A running operation. Create it with `track_operation`."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.is_cancelled = False

    def report(self, text: str, fraction: float | None = None) -> None:
        """Show the current step and the completed `fraction`."""
        with _lock:
            progress = Progress(text, fraction, self.progress.is_cancellable)
            if progress != self.progress:
                self.progress = progress
                _listeners[-1](progress)

    def raise_if_cancelled(self) -> None:
        """Raise a `RefusedError` with the code `cancelled` if `cancel_operations` was called."""
        if self.is_cancelled:
            raise make_refused_error(RefusalCode.CANCELLED, f"Canceled: {self.progress.text.rstrip('…')}.")


@contextlib.contextmanager
def track_operation(text: str, is_cancellable: bool = True) -> Iterator[Operation]:
    """Show `text` as the running operation until the block ends."""
    operation = Operation(Progress(text, None, is_cancellable))
    try:
        with _lock:
            _operations.append(operation)
            _listeners[-1](operation.progress)
        yield operation
    finally:
        with _lock:
            _operations.remove(operation)
            _listeners[-1](_operations[-1].progress if _operations else None)


def cancel_operations() -> None:
    """Cancel every running operation of this process. Does not block, and does not affect later ones."""
    for operation in tuple(_operations):
        operation.is_cancelled = operation.progress.is_cancellable


@contextlib.contextmanager
def redirect_progress(listener: ProgressListener) -> Iterator[None]:
    """Send the progress of this process to `listener` instead of stderr. `listener` must not block."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
