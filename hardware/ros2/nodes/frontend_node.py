"""The front end's node: it publishes what its parent sends, and forwards goals to it. It decides nothing."""

import array
from collections.abc import Callable
from typing import Any

from channel import ChannelMessage, NodeChannel
from frontend_actions import GoalForwarder, build_time
from geometry_msgs.msg import Quaternion, Transform, TransformStamped, Vector3, Wrench, WrenchStamped
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.utilities import get_rmw_implementation_identifier
from sensor_msgs.msg import CameraInfo, Image, JointState
from std_msgs.msg import Header, String
from tf2_msgs.msg import TFMessage

_GRAPH_PERIOD_S = 0.2
# Every publisher is reliable, which subscribers of either reliability accept.
_LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_STATE_DEPTH = 10
_IMAGE_DEPTH = 2
_LOCALHOST_MIDDLEWARE = ("rmw_fastrtps", "rmw_cyclonedds")  # these obey the discovery variables
_PIXEL_FORMATS = {"color": ("rgb8", 3), "depth": ("16UC1", 2)}  # in the order of a frame's payload


def _build_vector(numbers: list[float]) -> Any:
    return Vector3(x=numbers[0], y=numbers[1], z=numbers[2])


def _build_tf_message(stamp: Any, transforms: list[Any]) -> Any:
    return TFMessage(
        transforms=[
            TransformStamped(
                header=Header(stamp=stamp, frame_id=parent),
                child_frame_id=child,
                transform=Transform(
                    translation=_build_vector(position), rotation=Quaternion(x=x, y=y, z=z, w=w)
                ),
            )
            for parent, child, position, (x, y, z, w) in transforms
        ]
    )


class TopicPublisher:
    """Owns the topics. It tells the parent which have subscribers, which is also the node's heartbeat."""

    def __init__(self, node: Any, channel: NodeChannel, configuration: dict[str, Any]) -> None:
        self._channel = channel
        self._wrench_frame = configuration["wrench_frame"]
        names = configuration["names"]
        topics = names["fixed_names"]
        self._description_publisher = node.create_publisher(String, topics["description"], _LATCHED_QOS)
        self._description_publisher.publish(String(data=configuration["description"]))
        self._static_publishers = [
            node.create_publisher(TFMessage, f"{topic}_static", _LATCHED_QOS) for topic in names["tf_topics"]
        ]
        self._publishers = {
            "joint_states": [node.create_publisher(JointState, topics["joint_states"], _STATE_DEPTH)],
            "tf": [node.create_publisher(TFMessage, topic, _STATE_DEPTH) for topic in names["tf_topics"]],
        }
        if self._wrench_frame:
            self._publishers["wrench"] = [
                node.create_publisher(WrenchStamped, topics["wrench"], _STATE_DEPTH)
            ]
        for camera, prefix in names["camera_prefixes"].items():
            for stream in _PIXEL_FORMATS:
                self._publishers[f"{stream}/{camera}"] = [
                    node.create_publisher(Image, f"{prefix}/{stream}/image_rect", _IMAGE_DEPTH)
                ]
            self._publishers[f"info/{camera}"] = [
                node.create_publisher(CameraInfo, f"{prefix}/{stream}/camera_info", _IMAGE_DEPTH)
                for stream in _PIXEL_FORMATS
            ]

    def report_subscriptions(self) -> None:
        """Send the keys of the topics that have a subscriber."""
        keys = [
            key
            for key, publishers in self._publishers.items()
            if any(publisher.get_subscription_count() for publisher in publishers)
        ]
        self._channel.send_message("subscriptions", keys=keys)

    def publish_static_transforms(self, message: ChannelMessage) -> None:
        """Replace the latched transforms."""
        for publisher in self._static_publishers:
            publisher.publish(_build_tf_message(build_time(message.fields["stamp_s"]), message.fields["tf"]))

    def publish_state(self, message: ChannelMessage) -> None:
        """Publish those of the joint states, the transforms and the wrench that `message` has."""
        fields = message.fields
        stamp = build_time(fields["stamp_s"])
        if "joint_states" in fields:
            self._publish("joint_states", JointState(header=Header(stamp=stamp), **fields["joint_states"]))
        if "tf" in fields:
            self._publish("tf", _build_tf_message(stamp, fields["tf"]))
        if "wrench" in fields:
            force, torque = map(_build_vector, fields["wrench"])
            header = Header(stamp=stamp, frame_id=self._wrench_frame)
            self._publish("wrench", WrenchStamped(header=header, wrench=Wrench(force=force, torque=torque)))

    def publish_frame(self, message: ChannelMessage) -> None:
        """Publish the images and the camera model of one frame with the same header, and acknowledge it."""
        fields = message.fields
        camera = fields["camera"]
        height, width = fields["shape"]
        header = Header(stamp=build_time(fields["stamp_s"]), frame_id=fields["frame_id"])
        fx, fy, cx, cy = map(float, fields["intrinsics"])
        info = CameraInfo(
            header=header, height=height, width=width, distortion_model="plumb_bob", d=[0.0] * 5
        )
        info.k = [fx, 0.0, cx, 0.0, fy, cy, 0.0, 0.0, 1.0]
        info.r = [1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]
        info.p = [fx, 0.0, cx, 0.0, 0.0, fy, cy, 0.0, 0.0, 0.0, 1.0, 0.0]
        self._publish(f"info/{camera}", info)
        offset = 0
        for stream, (encoding, pixel_size) in _PIXEL_FORMATS.items():
            if stream in fields["streams"]:
                image = Image(
                    header=header, height=height, width=width, encoding=encoding, step=width * pixel_size
                )
                # rclpy checks each element of any other sequence type.
                image.data = array.array("B", message.payload[offset : offset + image.step * height])
                offset += len(image.data)
                self._publish(f"{stream}/{camera}", image)
        self._channel.send_message("frame_published", camera=camera)

    def _publish(self, key: str, message: Any) -> None:
        for publisher in self._publishers[key]:
            publisher.publish(message)


def start_node(node: Any, channel: NodeChannel, is_localhost_only: bool) -> Callable[[ChannelMessage], None]:
    """Return the message handler. The topics and actions exist from the message "configure" on."""
    middleware = get_rmw_implementation_identifier()
    if is_localhost_only and not middleware.startswith(_LOCALHOST_MIDDLEWARE):
        raise RuntimeError(
            f"{middleware} cannot be limited to localhost. Limit it in its own configuration, and add "
            "--ros2-network."
        )

    def configure_node(message: ChannelMessage) -> None:
        topics = TopicPublisher(node, channel, message.fields)
        goals = GoalForwarder(node, channel, message.fields)
        handlers.update(
            state=topics.publish_state,
            static_tf=topics.publish_static_transforms,
            frame=topics.publish_frame,
            feedback=goals.publish_feedback,
            result=goals.finish_goal,
        )

        def check_graph() -> None:
            topics.report_subscriptions()
            goals.cancel_abandoned_goals()

        node.create_timer(_GRAPH_PERIOD_S, check_graph)

    handlers: dict[str, Callable[[ChannelMessage], None]] = {"configure": configure_node}
    return lambda message: handlers[message.kind](message)
