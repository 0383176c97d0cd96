"""The boxes that the cell dialog is editing. They affect no motion until a console starts on the cell."""

from collections.abc import Mapping
from typing import NamedTuple

from widgets.state.topics import StateTopic, TopicPublisher


class DraftBox(NamedTuple):
    """A box aligned with the base frame. `role` is its key in the cell file, such as "keep_out"."""

    role: str
    name: str
    min_m: tuple[float, ...]
    max_m: tuple[float, ...]


class BoxDraftState:
    """The valid boxes of the dialog's table, by row index. It is empty unless that table is shown."""

    def __init__(self, publisher: TopicPublisher) -> None:
        self._publisher = publisher
        self.boxes: Mapping[int, DraftBox] = {}
        self.selected_index = -1

    def set_boxes(self, boxes: Mapping[int, DraftBox], selected_index: int) -> None:
        """Store `boxes` and the selection, and publish `StateTopic.BOX_DRAFT` if either differs."""
        if (boxes, selected_index) != (self.boxes, self.selected_index):
            self.boxes = boxes
            self.selected_index = selected_index
            self._publisher.publish_changes(StateTopic.BOX_DRAFT)
