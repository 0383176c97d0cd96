"""The drivers' connection to `nodes/bridge_node.py`, and the clocks of its publishers."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from backend.common.errors import InputError
from backend.config.ros2 import RosConfig
from backend.devices.protocols import Clock
from hardware.ros2.node_process import NODES_DIRECTORY, RosNodeProcess
from hardware.ros2.nodes.channel import ChannelMessage

DISCOVERY_TIMEOUT_S = 10.0
GRAPH_ADVICE = "Start the robot's driver, and check ros2.domain_id and ros2.namespace with `posedeck doctor`."
STATUS_SUCCEEDED = 4  # of action_msgs/GoalStatus
STATUS_ABORTED = 6

_ARM_STATE_PERIOD_S = 0.005
_GRIPPER_STATE_PERIOD_S = 0.02
_OFFSET_WINDOW_S = 2.0


class BridgeLink(Protocol):
    """Running bridge node."""

    @property
    def failure(self) -> str:
        """Why the node has ended, or "" while it runs."""

    def send_message(self, kind: str, /, **fields: Any) -> None:
        """Send a command. Raise `DeviceError` if the node has ended."""

    def close(self) -> None:
        """End the node."""


class RosGraph(Clock, Protocol):
    """The ROS 2 graph of a cell, with the clock on which its bridges report times."""

    def open_bridge(
        self,
        role: str,
        topics: Mapping[str, str],
        action: str | None,
        on_message: Callable[[ChannelMessage], None],
    ) -> BridgeLink:
        """Start a bridge to `topics`, by message kind, and to `action`. Raise `InputError` without ROS."""


class RclpyGraph:
    """`RosGraph` implementation whose bridges are rclpy child processes."""

    def __init__(self, config: RosConfig) -> None:
        self._config = config

    def get_time(self) -> float:
        """Return the monotonic time in seconds."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        """Block for the given duration."""
        time.sleep(seconds)

    def open_bridge(
        self,
        role: str,
        topics: Mapping[str, str],
        action: str | None,
        on_message: Callable[[ChannelMessage], None],
    ) -> BridgeLink:
        """Start a bridge node, whose name includes `role`."""
        is_arm = "description" in topics
        state_period_s = _ARM_STATE_PERIOD_S if is_arm else _GRIPPER_STATE_PERIOD_S
        return RosNodeProcess(
            self._config,
            NODES_DIRECTORY / "bridge_node.py",
            f"posedeck_{role}_{os.getpid()}",
            {"topics": topics, "action": action, "state_period_s": state_period_s},
            on_message,
        )


class RestartableBridge:
    """`BridgeLink` implementation that can replace a dead node. The arguments are those of `open_bridge`."""

    def __init__(
        self,
        graph: RosGraph,
        role: str,
        topics: Mapping[str, str],
        action: str,
        on_message: Callable[[ChannelMessage], None],
    ) -> None:
        self._open_link = lambda: graph.open_bridge(role, topics, action, on_message)
        self._link = self._open_link()
        self._restart_error = ""
        self._restart_thread: threading.Thread | None = None

    @property
    def failure(self) -> str:
        """Why the node has ended or did not restart, or "" while it runs."""
        return self._link.failure and (
            self._restart_error or f"{self._link.failure} Clear the fault to restart it."
        )

    def send_message(self, kind: str, /, **fields: Any) -> None:
        """Send a command. Raise `DeviceError` if the node has ended."""
        self._link.send_message(kind, **fields)

    def restart_if_failed(self) -> None:
        """Start a new node in the background, if the current one has ended."""
        if self._link.failure and not (self._restart_thread and self._restart_thread.is_alive()):
            self._restart_thread = threading.Thread(
                target=self._restart_node, name="ros restart", daemon=True
            )
            self._restart_thread.start()

    def _restart_node(self) -> None:
        self._link.close()
        try:
            self._link = self._open_link()
            self._restart_error = ""
        except InputError as error:
            self._restart_error = str(error)

    def close(self) -> None:
        """End the node."""
        if self._restart_thread:
            self._restart_thread.join()
        self._link.close()


def wait_for_graph(graph: RosGraph, find_problem: Callable[[], str]) -> str:
    """Wait for discovery until `find_problem` returns "". Return the problem that remains at the timeout."""
    deadline_s = graph.get_time() + DISCOVERY_TIMEOUT_S
    while (problem := find_problem()) and graph.get_time() < deadline_s:
        graph.sleep(0.02)
    return problem


def find_action_problem(action: str, action_type: str | None, expected_types: Sequence[str]) -> str:
    """Return why `action`, whose server has `action_type`, is unusable, or "" if it is usable."""
    if action_type is None:
        return f"The action {action} has no server."
    if action_type not in expected_types:
        return f"The action {action} must be a {' or '.join(expected_types)}, got {action_type}."
    return ""


class StampConverter:
    """Converts between a publisher's stamps and the cell's clock, which need not be synchronized.

    The offset is that of the fastest recent message. A message that was delayed therefore keeps its age, and
    a stamp for the present is never in the publisher's future.
    """

    def __init__(self) -> None:
        self._offsets: deque[tuple[float, float]] = deque()  # (received_s, offset_s), both increasing

    def add_stamp(self, stamp: float, received_s: float) -> float:
        """Record a message, and return the time of its `stamp`. A zero stamp counts as `received_s`."""
        if not stamp:
            return received_s
        while self._offsets and self._offsets[-1][1] >= received_s - stamp:
            self._offsets.pop()
        self._offsets.append((received_s, received_s - stamp))
        while self._offsets[0][0] < received_s - _OFFSET_WINDOW_S:
            self._offsets.popleft()
        return stamp + self._offsets[0][1]

    def compute_stamp(self, time_s: float) -> float:
        """Return the stamp of `time_s`, or NaN if no message had a stamp."""
        return time_s - self._offsets[0][1] if self._offsets else math.nan
