"""Runs the core's background jobs and reports their exceptions to the operator."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from backend.common.errors import DeviceError, InputError, Refusal, RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.events.bus import EventBus
from backend.events.robot import NoticePosted, RequestRefused

log = logging.getLogger(__name__)


class JobRunner:
    """Runner of named background jobs. The `on_unexpected_error` callback must stop the arm."""

    def __init__(self, event_bus: EventBus, on_unexpected_error: Callable[[str], None]) -> None:
        self._event_bus = event_bus
        self._on_unexpected_error = on_unexpected_error
        self._threads: dict[str, threading.Thread] = {}

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Catch exceptions in the block, and emit them as refusal or error events."""
        try:
            yield
        except RefusedError as error:
            self._event_bus.emit(RequestRefused(error.refusal, "operator"))
        except (InputError, DeviceError, OSError) as error:
            refusal_code = RefusalCode.BAD_INPUT if isinstance(error, InputError) else RefusalCode.DEVICE
            self._event_bus.emit(RequestRefused(Refusal(refusal_code, str(error)), "operator"))
        except Exception as error:
            log.exception("A command failed")
            self._on_unexpected_error(f"An unexpected error stopped the arm: {error!r}")
            self._event_bus.emit(
                NoticePosted("error", f"Unexpected error: {error!r}. The details are in the log.")
            )

    def start_job(self, job_name: str, job_function: Callable[[], object]) -> None:
        """Run `job_function` on a new thread. Jobs with the same `job_name` run sequentially."""
        previous_thread = self._threads.get(job_name)

        def run_job() -> None:
            if previous_thread:
                previous_thread.join()
            with self.report_errors():
                job_function()

        thread = threading.Thread(target=run_job, name=job_name, daemon=True)
        thread.start()
        self._threads[job_name] = thread

    def is_running(self, job_name: str) -> bool:
        """Return whether a job named `job_name` is running or queued."""
        return job_name in self._threads and self._threads[job_name].is_alive()

    def join_job(self, job_name: str) -> None:
        """Wait until all jobs named `job_name` have finished."""
        if thread := self._threads.get(job_name):
            thread.join()

    def join_all_jobs(self) -> None:
        """Wait until all jobs have finished."""
        for job_name in list(self._threads):
            self.join_job(job_name)
