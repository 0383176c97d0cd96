"""Unix sockets through which `posedeck stop` reaches each running core. A connection requests a stop."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from agents.external.client import address, socket_dir

if TYPE_CHECKING:
    from backend.events.commands import StopMotionCommand

_ACK_TIMEOUT_S = 2.0


@contextlib.contextmanager
def serve_stop_socket(on_stop: Callable[[StopMotionCommand], None]) -> Iterator[None]:
    """Listen on this process's stop socket, and call `on_stop` on a listener thread for each connection."""
    from backend.events.commands import StopMotionCommand

    socket_path = socket_dir() / f"stop-{os.getpid()}.sock"
    socket_path.unlink(missing_ok=True)

    def accept_connections() -> None:
        with contextlib.suppress(OSError):  # Raised when the socket is shut down below.
            while True:
                with server_socket.accept()[0] as connection, contextlib.suppress(OSError):
                    on_stop(StopMotionCommand("`posedeck stop` was called."))
                    connection.send(b"!")

    with socket.socket(socket.AF_UNIX) as server_socket:
        with address(socket_path.name) as short_path:
            server_socket.bind(short_path)
        server_socket.listen()
        listener_thread = threading.Thread(target=accept_connections, name="stop socket", daemon=True)
        listener_thread.start()
        try:
            yield
        finally:
            socket_path.unlink(missing_ok=True)
            server_socket.shutdown(socket.SHUT_RDWR)
            listener_thread.join()


def stop_all_cores() -> tuple[int, int]:
    """Stop all running cores. Return the numbers that did and did not acknowledge."""
    with contextlib.ExitStack() as stack:
        connections = []
        stopped_count = 0
        unresponsive_count = 0
        for socket_path in socket_dir().glob("stop-*.sock"):  # Connect to all before waiting for any.
            connection = stack.enter_context(socket.socket(socket.AF_UNIX))
            connection.settimeout(_ACK_TIMEOUT_S)
            try:
                with address(socket_path.name) as short_path:
                    connection.connect(short_path)
                connections.append(connection)
            except ConnectionRefusedError, FileNotFoundError:
                socket_path.unlink(missing_ok=True)  # Stale socket of a killed core.
            except OSError:
                unresponsive_count += 1
        for connection in connections:
            with contextlib.suppress(OSError):
                stopped_count += connection.recv(1) == b"!"
        return stopped_count, unresponsive_count + len(connections) - stopped_count
