"""Entry point of an rclpy child process: `python node_main.py SOCKET_FD`.

The first message names a script, which defines `start_node(node, channel, **parameters)`. That function
creates the node's entities and returns a handler, which the executor's thread calls with each later message.
The process exits when the channel closes.
"""

import contextlib
import os
import runpy
import socket
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from typing import Any

from channel import ChannelMessage, NodeChannel

_SHUTDOWN_TIMEOUT_S = 2.0


def run_node(channel: NodeChannel) -> None:
    """Start the requested node, and spin it until `channel` closes."""
    request = channel.receive_message().fields
    import rclpy
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.signals import SignalHandlerOptions

    start_node = runpy.run_path(request["script_path"])["start_node"]
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    # Without parameter services, no peer can reconfigure the node.
    node = rclpy.create_node(
        request["node_name"], namespace=request["namespace"], start_parameter_services=False
    )
    closed_event = _start_receiver(node, channel, start_node(node, channel, **request["parameters"]))
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    channel.send_message("ready")
    with contextlib.suppress(ConnectionError):
        while not closed_event.is_set():
            executor.spin_once()
    node.destroy_node()  # tells the peers at once, instead of after the discovery lease
    rclpy.shutdown()


def _start_receiver(
    node: Any, channel: NodeChannel, handle_message: Callable[[ChannelMessage], None]
) -> threading.Event:
    """Pass messages to the executor's thread. Return an event that is set after it has handled the last."""
    pending_messages: deque[ChannelMessage | None] = deque()
    closed_event = threading.Event()

    def handle_pending_messages() -> None:
        while pending_messages:
            if message := pending_messages.popleft():
                handle_message(message)
            else:
                closed_event.set()

    guard_condition = node.create_guard_condition(handle_pending_messages)

    def receive_messages() -> None:
        with contextlib.suppress(EOFError):
            while True:
                pending_messages.append(channel.receive_message())
                guard_condition.trigger()
        pending_messages.append(None)
        with contextlib.suppress(Exception):  # the node is destroyed already if a send has failed
            guard_condition.trigger()
        time.sleep(_SHUTDOWN_TIMEOUT_S)
        os._exit(1)  # a hung node must not outlive its parent

    threading.Thread(target=receive_messages, daemon=True).start()
    return closed_event


def main() -> None:
    """Run the node, and report any exception to the parent process."""
    channel = NodeChannel(socket.socket(fileno=int(sys.argv[1])))
    try:
        run_node(channel)
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        missing_module = error.name if isinstance(error, ModuleNotFoundError) else None
        with contextlib.suppress(OSError):
            channel.send_message(
                "crashed", error=f"{type(error).__name__}: {error}", missing_module=missing_module
            )
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
