"""The drivers' node: it forwards topics to its parent, and the parent's goals to one action server.

It makes no decision about motion. Times that end in `_s` are on `time.monotonic`, which the parent shares,
and `stamp` is in seconds on the publisher's clock.
"""

import re
import time
from collections.abc import Callable
from typing import Any

from action_client import RawActionClient
from channel import ChannelMessage, NodeChannel
from geometry_msgs.msg import WrenchStamped
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, Image, JointState
from std_msgs.msg import Float64, String

_GRAPH_PERIOD_S = 0.2
_STATE_QUEUE_DEPTH = 50  # publishers that share a topic must not displace each other's messages


def _convert_joint_state(message: Any) -> dict[str, Any]:
    return {"names": message.name, "positions": message.position, "velocities": message.velocity}


def _convert_wrench(message: Any) -> dict[str, Any]:
    force, torque = message.wrench.force, message.wrench.torque
    return {"force": [force.x, force.y, force.z], "torque": [torque.x, torque.y, torque.z]}


def _convert_image(message: Any) -> dict[str, Any]:
    return {name: getattr(message, name) for name in ("width", "height", "encoding", "is_bigendian", "step")}


def _convert_camera_info(message: Any) -> dict[str, Any]:
    fields = {name: getattr(message, name) for name in ("width", "height", "distortion_model", "d", "k", "p")}
    return fields | {"roi_size": [message.roi.width, message.roi.height]}


def _convert_description(message: Any) -> dict[str, Any]:
    """Add the directories of the packages that it names, which only the ROS environment can look up."""
    from ament_index_python import get_package_share_directory

    package_directories = {}
    for package in set(re.findall(r"package://(\w+)/", message.data)):
        try:
            package_directories[package] = get_package_share_directory(package)
        except (KeyError, OSError, ValueError):
            continue  # the parent names the missing mesh
    return {"text": message.data, "package_directories": package_directories}


_FORMATS: dict[str, tuple[Any, Callable[[Any], dict[str, Any]]]] = {
    "joint_state": (JointState, _convert_joint_state),
    "wrench": (WrenchStamped, _convert_wrench),
    "speed_scaling": (Float64, lambda message: {"percent": message.data}),
    "description": (String, _convert_description),
    "color": (Image, _convert_image),
    "depth": (Image, _convert_image),
    "camera_info": (CameraInfo, _convert_camera_info),
}
_STATE_KINDS = ("joint_state", "wrench", "speed_scaling")


class _PolledGroup(ReentrantCallbackGroup):
    """Keeps its subscriptions from waking the executor, which is too slow for each message at 1 kHz."""

    def can_execute(self, _entity: Any) -> bool:
        """Return False."""
        return False


class TopicForwarder:
    """Forwards one topic as messages of `kind`, with a QoS that its publishers accept."""

    def __init__(self, node: Any, channel: NodeChannel, kind: str, topic: str) -> None:
        self._node = node
        self._channel = channel
        self._kind = kind
        self._topic = node.resolve_topic_name(topic)
        self._message_type, self._convert_message = _FORMATS[kind]
        self._subscription: Any = None
        self._policies: tuple[Any, Any] | None = None
        if kind in _STATE_KINDS:  # a retransmitted state is late, and delays the newer ones
            self._subscribe(ReliabilityPolicy.BEST_EFFORT, DurabilityPolicy.VOLATILE)

    def update_subscription(self) -> list[str]:
        """Match the QoS of the current publishers, and return the message type of each."""
        publishers = self._node.get_publishers_info_by_topic(self._topic)
        if publishers and self._kind not in _STATE_KINDS:
            profiles = [publisher.qos_profile for publisher in publishers]
            # Best effort loses most images that span many datagrams.
            is_reliable = all(profile.reliability == ReliabilityPolicy.RELIABLE for profile in profiles)
            is_latched = self._message_type is not Image and all(
                profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for profile in profiles
            )
            self._subscribe(
                ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT,
                DurabilityPolicy.TRANSIENT_LOCAL if is_latched else DurabilityPolicy.VOLATILE,
            )
        return [publisher.topic_type for publisher in publishers]

    def _subscribe(self, reliability: Any, durability: Any) -> None:
        if self._policies == (reliability, durability):
            return
        self._policies = reliability, durability
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
        depth, group = (_STATE_QUEUE_DEPTH, _PolledGroup()) if self._kind in _STATE_KINDS else (2, None)
        qos = QoSProfile(depth=depth, reliability=reliability, durability=durability)
        self._subscription = self._node.create_subscription(
            self._message_type, self._topic, self._forward_message, qos, callback_group=group
        )

    def forward_newest_states(self) -> None:
        """Empty the queue of a state topic, and forward its newest message for each list of joints."""
        newest_messages = {}
        with self._subscription.handle:
            while message_and_info := self._subscription.handle.take_message(self._message_type, False):
                message = message_and_info[0]
                newest_messages[tuple(getattr(message, "name", ()))] = message
        for message in newest_messages.values():
            self._forward_message(message)

    def _forward_message(self, message: Any) -> None:
        fields = {"received_s": time.monotonic(), **self._convert_message(message)}
        if header := getattr(message, "header", None):
            fields |= {"stamp": header.stamp.sec + header.stamp.nanosec * 1e-9, "frame": header.frame_id}
        payload = memoryview(message.data) if self._message_type is Image else b""
        self._channel.send_message(self._kind, payload, **fields)


def start_node(
    node: Any, channel: NodeChannel, topics: dict[str, str], action: str | None, state_period_s: float
) -> Callable[[ChannelMessage], None]:
    """Forward `topics`, which maps keys of `_FORMATS` to names. Return the handler of `action`'s commands.

    Joint states and wrenches are forwarded at most every `state_period_s`.
    """
    forwarders = {kind: TopicForwarder(node, channel, kind, topic) for kind, topic in topics.items()}
    client = RawActionClient(node, channel, action) if action else None

    def report_graph() -> None:
        channel.send_message(
            "graph",
            publisher_types={kind: forwarder.update_subscription() for kind, forwarder in forwarders.items()},
            action_type=client.poll_server() if client else None,
        )

    def handle_message(message: ChannelMessage) -> None:
        assert client is not None
        if message.kind == "goal":
            client.send_goal(**message.fields)
        elif message.kind == "cancel":
            client.cancel_goal()
        else:
            client.request_parameters(message.fields["names"])

    def forward_states() -> None:
        for forwarder in state_forwarders:
            forwarder.forward_newest_states()

    if state_forwarders := [forwarders[kind] for kind in _STATE_KINDS if kind in forwarders]:
        node.create_timer(state_period_s, forward_states)
    node.create_timer(_GRAPH_PERIOD_S, report_graph)
    report_graph()  # a restarted node must not inherit the last report of its predecessor
    return handle_message
