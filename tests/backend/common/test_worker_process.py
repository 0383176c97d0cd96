"""Calls in a worker process: results, errors, progress and cancellation."""

import contextlib
import os
import time

import pytest

from backend.common.errors import DeviceError, RefusedError
from backend.common.progress import Progress, cancel_operations, redirect_progress, track_operation
from backend.common.refusal_codes import RefusalCode
from backend.common.worker_process import WorkerProcess

# A source string, because importing this module in the worker would import pytest.
BLOCKING_SOURCE = """
import time
from backend.common.progress import track_operation
with track_operation("Step…") as operation:
    operation.report("Step…", 0.5)
    time.sleep(600)
"""


@pytest.fixture
def call_function():
    with contextlib.closing(WorkerProcess()) as worker:

        def call_in_operation(function, *arguments):
            with track_operation("Working…") as operation:
                return worker.call_function(operation, function, *arguments)

        yield call_in_operation


def test_worker_keeps_its_process_after_an_error(call_function):
    worker_pid = call_function(os.getpid)
    with pytest.raises(FileNotFoundError):
        call_function(os.stat, "/nonexistent")
    with pytest.raises(RuntimeError, match="TypeError"):
        call_function(time.sleep, "text")
    assert call_function(os.getpid) == worker_pid != os.getpid()


def test_worker_that_exits_raises_device_error_and_restarts(call_function):
    with pytest.raises(DeviceError):
        call_function(os._exit, 1)
    assert call_function(abs, -1) == 1


def test_cancel_operations_kills_the_worker_and_does_not_affect_the_next_call(call_function):
    worker_pid = call_function(os.getpid)
    updates = []

    def cancel_at_half(progress):
        updates.append(progress)
        if progress and progress.fraction:
            cancel_operations()

    with redirect_progress(cancel_at_half), pytest.raises(RefusedError) as error_info:
        call_function(exec, BLOCKING_SOURCE, {})
    assert error_info.value.refusal.code == RefusalCode.CANCELLED
    assert updates == [Progress("Working…"), Progress("Step…"), Progress("Step…", 0.5), None]
    with pytest.raises(ProcessLookupError):
        os.kill(worker_pid, 0)
    assert call_function(abs, -1) == 1


def test_progress_without_listener_is_printed_to_stderr(capsys):
    with track_operation("Loading…") as operation:
        operation.report("Loading…", 0.25)
    assert capsys.readouterr() == ("", "Loading…\nLoading… 25%\n")
