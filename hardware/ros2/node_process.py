"""Starts an rclpy node in a child process, on the Python of the user's ROS installation."""

import contextlib
import logging
import os
import socket
import struct
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from backend.common.errors import DeviceError, InputError
from backend.config.ros2 import RosConfig
from hardware.ros2.nodes.channel import ChannelMessage, NodeChannel

NODES_DIRECTORY = Path(__file__).parent / "nodes"
PYTHON_ENV_VAR = "POSEDECK_ROS_PYTHON"

_DEFAULT_PYTHON = "/usr/bin/python3"  # for which ROS builds its binary packages
_STARTUP_TIMEOUT_S = 60.0
_EXIT_TIMEOUT_S = 3.0
_SEND_TIMEOUT_S = 5
_SETUP_ADVICE = (
    'Set setup_file in the cell file\'s [ros2] table, such as "/opt/ros/jazzy/setup.bash", and python if '
    f"ROS does not use {_DEFAULT_PYTHON}."
)

logger = logging.getLogger(__name__)


def build_python_command(config: RosConfig) -> list[str]:
    """Return the command that starts the ROS Python in its environment. Raise `InputError` for a bad path."""
    python_path = os.path.expanduser(config.python or os.environ.get(PYTHON_ENV_VAR) or _DEFAULT_PYTHON)
    # `env` runs after the setup file, which may export another domain.
    command = ["env", *([] if config.domain_id is None else [f"ROS_DOMAIN_ID={config.domain_id}"])]
    if config.setup_file is None:
        return [*command, python_path]
    setup_path = Path(config.setup_file).expanduser()
    if not setup_path.is_file():
        raise InputError(f"ros2.setup_file is not a file: {setup_path}")
    # A sourced file would see the remaining arguments as its own.
    script = 'command=("$@"); set --; source "$0" && exec "${command[@]}"'
    return ["bash", "-c", script, str(setup_path), *command, python_path]


class RosNodeProcess:
    """Owner of one rclpy child process, which exits when this object is closed or its process dies.

    The constructor waits until the node runs, and raises `InputError` with the cause if it cannot start.
    `script_path` and `parameters` are described in `nodes/node_main.py`. A reader thread passes each of the
    node's messages to `on_message`. `environment` overrides variables, also those of the setup file.
    """

    def __init__(
        self,
        config: RosConfig,
        script_path: Path,
        node_name: str,
        parameters: Mapping[str, Any],
        on_message: Callable[[ChannelMessage], None],
        environment: Mapping[str, str] | None = None,
    ) -> None:
        *prefix, self._python_path = build_python_command(config)
        assignments = [f"{name}={text}" for name, text in (environment or {}).items()]
        self.failure = ""  # why the node has ended; empty while it runs
        self._node_name = node_name
        self._on_message = on_message
        self._output_lines: deque[str] = deque(maxlen=3)
        self._started_event = threading.Event()
        self._connection, child_connection = socket.socketpair()
        self._connection.setsockopt(
            socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", _SEND_TIMEOUT_S, 0)
        )
        self._channel = NodeChannel(self._connection)
        with child_connection:
            descriptor = child_connection.fileno()
            self._process = subprocess.Popen(
                [*prefix, *assignments, self._python_path, NODES_DIRECTORY / "node_main.py", str(descriptor)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                pass_fds=[descriptor],
                process_group=0,  # Ctrl-C must not end the node before its owner has stopped the arm
            )
        self.pid = self._process.pid
        self._output_thread = threading.Thread(target=self._log_output, name="ros output", daemon=True)
        self._reader_thread = threading.Thread(target=self._read_messages, name="ros reader", daemon=True)
        self._output_thread.start()
        self._reader_thread.start()
        with contextlib.ExitStack() as cleanup_stack:
            cleanup_stack.callback(self.close)
            with contextlib.suppress(DeviceError):  # the reader thread reports the cause
                self.send_message(
                    "start",
                    script_path=str(script_path),
                    node_name=node_name,
                    namespace=config.namespace,
                    parameters=parameters,
                )
            if not self._started_event.wait(_STARTUP_TIMEOUT_S):
                raise InputError(f"The ROS 2 node {node_name} did not start within {_STARTUP_TIMEOUT_S:g} s.")
            if self.failure:
                raise InputError(self.failure)
            cleanup_stack.pop_all()

    def send_message(self, kind: str, payload: bytes | memoryview = b"", /, **fields: Any) -> None:
        """Send a message to the node's handler. Raise `DeviceError` if the node has ended or hangs."""
        try:
            self._channel.send_message(kind, payload, **fields)
        except OSError as error:
            if isinstance(error, BlockingIOError):
                self._process.kill()  # a partial message has corrupted the stream
            raise DeviceError(self.failure or f"The ROS 2 node {self._node_name} has exited.") from error

    def _log_output(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as output:
            for line in output:
                logger.info("%s: %s", self._node_name, line.rstrip())
                self._output_lines.append(line.strip())

    def _read_messages(self) -> None:
        failure = f"The ROS 2 node {self._node_name} has ended."
        try:
            while (message := self._channel.receive_message()).kind != "crashed":
                if message.kind == "ready":
                    self._started_event.set()
                else:
                    self._on_message(message)
            failure = self._format_crash(**message.fields)
        except EOFError:
            if not self._started_event.is_set():
                self._output_thread.join(_EXIT_TIMEOUT_S)
                output = " ".join(self._output_lines)
                failure = f"The ROS Python {self._python_path} did not start. {output} {_SETUP_ADVICE}"
        finally:
            self.failure = failure
            self._started_event.set()

    def _format_crash(self, error: str, missing_module: str | None) -> str:
        if missing_module is None:
            return f"The ROS 2 node {self._node_name} failed: {error}"
        package = missing_module.partition(".")[0]
        advice = _SETUP_ADVICE
        if package.endswith("_msgs"):
            advice = f"Install it: sudo apt install ros-$ROS_DISTRO-{package.replace('_', '-')}"
        return f"The ROS Python {self._python_path} cannot import {missing_module}. {advice}"

    def close(self) -> None:
        """End the node after it has handled the messages that were sent. Idempotent."""
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_WR)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_TIMEOUT_S)
        self._process.kill()
        self._process.wait()
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RD)
        self._reader_thread.join()
        self._connection.close()
