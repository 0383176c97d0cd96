"""A node that sends each message of its parent through a topic and back."""

import socket

from sensor_msgs.msg import Image


def start_node(node, channel, topic):
    """Return the handler that publishes a message's payload on `topic`."""
    publisher = node.create_publisher(Image, topic, 10)

    def send_image(image):
        interface_names = [name for _, name in socket.if_nameindex()]
        channel.send_message(
            "echo", memoryview(image.data), topic=publisher.topic_name, interface_names=interface_names
        )

    node.create_subscription(Image, topic, send_image, 10)
    return lambda message: publisher.publish(Image(data=message.payload))
