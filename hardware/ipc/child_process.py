"""Start and terminate device child processes."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

SPAWN_CONTEXT = multiprocessing.get_context("spawn")


def start_child_process(name: str, target: Callable[..., None], *arguments: Any) -> BaseProcess:
    """Spawn a daemon process that runs `target(*arguments)` and ignores SIGINT."""
    process = SPAWN_CONTEXT.Process(
        target=_run_ignoring_sigint, args=(target, *arguments), name=name, daemon=True
    )
    process.start()
    return process


def _run_ignoring_sigint(target: Callable[..., None], *arguments: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C and shuts down in order
    target(*arguments)


def terminate_on_parent_exit() -> None:
    """Start a thread that sends SIGTERM to this child process when its parent exits."""
    parent_process = multiprocessing.parent_process()
    assert parent_process is not None

    def wait_and_terminate() -> None:
        parent_process.join()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=wait_and_terminate, daemon=True).start()


def terminate_child_process(process: BaseProcess, grace_period_s: float) -> None:
    """Wait up to `grace_period_s` for `process` to exit, then kill and reap it."""
    process.join(grace_period_s)
    process.kill()
    process.join()
