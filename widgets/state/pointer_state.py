"""The 3D point under the mouse, which every view shows."""

from backend.common.serialization import Array
from widgets.state.topics import StateTopic, TopicPublisher


class PointerState:
    """The (3,) base-frame point under the mouse in meters, and its readout for the status bar."""

    def __init__(self, publisher: TopicPublisher) -> None:
        self._publisher = publisher
        self.point_m: Array | None = None
        self.text = ""

    def set_position(self, point_m: Array | None, text: str) -> None:
        """Set the point and the readout, and notify subscribers."""
        self.point_m = point_m
        self.text = text
        self._publisher.publish_changes(StateTopic.POINTER)
