"""Worker threads for tasks that would block the GUI thread and delay its heartbeat."""

import contextlib
import threading
from collections.abc import Callable

from PySide6.QtCore import QObject, QTimer

from backend.common.errors import InputError, RefusedError


def run_in_background[T](owner: QObject, task: Callable[[], T], on_result: Callable[[T], object]) -> None:
    """Run `task` on a worker thread, then call `on_result` with its result on the GUI thread.

    The result is discarded if `owner` has been deleted.
    """

    def run_task() -> None:
        result = task()
        with contextlib.suppress(RuntimeError):  # `owner` was deleted meanwhile.
            QTimer.singleShot(0, owner, lambda: on_result(result))

    threading.Thread(target=run_task, name="background").start()


def run_file_task[T](
    owner: QObject,
    task: Callable[[], T],
    on_success: Callable[[T], object],
    on_error: Callable[[str], object],
) -> None:
    """Run file I/O on a worker thread, then call `on_success` or `on_error` on the GUI thread."""

    def run_and_select_callback() -> Callable[[], object]:
        try:
            result = task()
        except (InputError, OSError, RefusedError) as error:
            message = str(error)
            return lambda: on_error(message)
        return lambda: on_success(result)

    run_in_background(owner, run_and_select_callback, lambda callback: callback())
