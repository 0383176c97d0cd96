"""A child process for library calls that hold the GIL for seconds and cannot be interrupted.

In the core, such a call would delay the heartbeat. It is a plain subprocess, because the daemon processes of
`multiprocessing`, such as the simulator's, may not have children of that module.
"""

import contextlib
import os
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from backend.common.errors import DeviceError, InputError, RefusedError
from backend.common.progress import Operation, redirect_progress

_CANCEL_POLL_PERIOD_S = 0.05
_WORKER_NICENESS = 5  # It must not inherit the raised priority of the core.
_WORKER_SCRIPT = f"from {__name__} import serve_calls; serve_calls()"

_is_worker = False


class WorkerProcess:
    """Runs functions in a child process, which starts on the first call and keeps its state. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    def call_function[Result, *Arguments](
        self, operation: Operation, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Return `function(*arguments)`, and show the progress that it tracks as that of `operation`.

        Cancelling `operation` kills the child. Raises `DeviceError` if the child exits during the call.
        """
        if _is_worker:
            return function(*arguments)
        with self._lock:
            try:
                result, error = self._exchange_call(operation, (function, arguments))
            except EOFError, ConnectionError:
                self.close()
                raise DeviceError(
                    f"{operation.progress.text.rstrip('…')} failed: its process exited. "
                    "Check that enough memory is free."
                ) from None
            except BaseException:
                self.close()
                raise
        if error:
            raise error
        return result

    def close(self) -> None:
        """Kill the child, if there is one. The next call starts another."""
        child, self._child = self._child, None
        if child:
            process, connection = child
            process.kill()
            process.wait()
            connection.close()

    def _exchange_call(self, operation: Operation, call: object) -> tuple[Any, Exception | None]:
        if self._child and self._child[0].poll() is not None:
            self.close()
        _, connection = self._child = self._child or _start_child()
        initial_progress = operation.progress
        connection.send(call)
        while True:
            operation.raise_if_cancelled()
            if connection.poll(_CANCEL_POLL_PERIOD_S):
                message = connection.recv()
                if isinstance(message, tuple):
                    return message
                progress = message or initial_progress
                operation.report(progress.text, progress.fraction)


def _start_child() -> tuple[subprocess.Popen[bytes], Connection]:
    parent_socket, child_socket = socket.socketpair()
    with child_socket:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _WORKER_SCRIPT],
            stdin=child_socket.fileno(),
            stdout=subprocess.DEVNULL,  # The parent's may carry JSON or MCP messages.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # The parent handles Ctrl+C.
        )
    return process, Connection(parent_socket.detach())


def serve_calls() -> None:
    """Execute the calls that arrive on stdin until the parent closes it or exits. Runs in the child."""
    global _is_worker
    _is_worker = True
    os.nice(max(0, _WORKER_NICENESS - os.nice(0)))
    connection = Connection(os.dup(sys.stdin.fileno()))
    with contextlib.suppress(EOFError, ConnectionError), redirect_progress(connection.send):
        while True:
            function, arguments = connection.recv()
            try:
                connection.send((function(*arguments), None))
            except (InputError, RefusedError, OSError) as error:
                connection.send((None, error))
            except Exception:  # noqa: BLE001 - raised in the parent, which may lack the exception's class
                connection.send((None, RuntimeError(traceback.format_exc())))
