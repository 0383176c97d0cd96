"""Scheduling priority of the safety path: the window, the core and the device processes."""

import contextlib
import os
import sys
from collections.abc import Iterator

PRIORITY_BOOST = 10  # nice levels, which give about nine times the CPU share of another process
PRIORITY_ENV_VAR = "POSEDECK_RAISE_PRIORITY"  # "0" on a shared computer keeps the normal priority
PRIORITY_SETUP_ADVICE = (
    "Put `@realtime - nice -10` in /etc/security/limits.conf, join the group realtime, and log in again."
)
# SCHED_FIFO priorities, below the kernel's interrupt threads (50) and libfranka's control loop (99).
WINDOW_PRIORITY = 1
RELAY_PRIORITY = 10  # threads that pass on stops and heartbeats, which a busy window must not delay


def _is_priority_enabled() -> bool:
    return os.environ.get(PRIORITY_ENV_VAR) != "0"


def limit_blas_threads() -> None:
    """Default to one BLAS thread, here and in child processes. Call it before NumPy is imported.

    The matrices are small, so more threads would only spin, and compete with the camera and arm threads.
    """
    for variable_name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable_name, "1")


@contextlib.contextmanager
def raise_scheduling_priority() -> Iterator[bool]:
    """Raise the priority of this thread and all that it starts, and yield whether that is permitted.

    Whole processes need it, because a heartbeat waits for whichever thread holds the GIL.
    """
    initial_nice = os.getpriority(os.PRIO_PROCESS, 0)
    if _is_priority_enabled():
        with contextlib.suppress(PermissionError):
            os.setpriority(os.PRIO_PROCESS, 0, initial_nice - PRIORITY_BOOST)
    raised_nice = os.getpriority(os.PRIO_PROCESS, 0)
    try:
        yield raised_nice < initial_nice or raised_nice <= -PRIORITY_BOOST
    finally:
        os.setpriority(os.PRIO_PROCESS, 0, initial_nice)


@contextlib.contextmanager
def prioritize_window_thread() -> Iterator[None]:
    """Raise the priority of this thread, which runs Qt's event loop and therefore starts the heartbeat."""
    with raise_scheduling_priority():
        request_realtime_priority(WINDOW_PRIORITY)
        yield


def lower_scheduling_priority() -> None:
    """Lower the priority of a new process below that of the console, which started it."""
    if _is_priority_enabled():
        os.nice(PRIORITY_BOOST)


def request_realtime_priority(priority: int = RELAY_PRIORITY) -> None:
    """Schedule this thread, but none that it starts, with SCHED_FIFO if that is permitted.

    Unlike a nice level, this also holds against other sessions and cgroups. On a single core, a thread in an
    endless loop would starve the process that must stop the arm.
    """
    if _is_priority_enabled() and sys.platform == "linux" and (os.process_cpu_count() or 1) > 1:
        with contextlib.suppress(PermissionError):
            os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(priority))
