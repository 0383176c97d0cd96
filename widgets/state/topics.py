"""Change notification for the console state."""

from collections.abc import Callable
from enum import Flag, auto


class StateTopic(Flag):
    """The changes of `ConsoleState` to which a view can subscribe."""

    CELL = auto()
    STATUS = auto()
    EPISODE = auto()
    FRAMES = auto()
    ROBOT = auto()
    SCENE = auto()  # Observation, selections, shapes and marks.
    PROPOSAL = auto()
    CARD = auto()  # The pose card image, which arrives shortly after its proposal.
    CONVERSATION = auto()
    HISTORY = auto()
    NOTICE = auto()
    CONTROLS = auto()
    POINTER = auto()
    CALIBRATION = auto()
    PREVIEW = auto()  # The time that the whole-arm preview shows.
    BOX_DRAFT = auto()
    ROUTINE = auto()
    MANIPULATOR = auto()  # Which one the operator has selected.


NO_TOPICS = StateTopic(0)
ALL_TOPICS = ~NO_TOPICS


class TopicPublisher:
    """Accumulates changed topics, so that a batch of events notifies each subscriber once."""

    def __init__(self) -> None:
        # Masks are integers, because the operators of `Flag` are slow.
        self._subscribers: list[tuple[int, Callable[[], None]]] = []
        self._changed_mask = 0

    def subscribe(self, topics: StateTopic, callback: Callable[[], None]) -> Callable[[], None]:
        """Call `callback` whenever `topics` are published, and return a function that unsubscribes it."""
        subscriber = (topics.value, callback)
        self._subscribers.append(subscriber)
        return lambda: self._subscribers.remove(subscriber)

    def mark_changed(self, topics: StateTopic) -> None:
        """Include `topics` in the next publication."""
        self._changed_mask |= topics.value

    def publish_changes(self, extra_topics: StateTopic = NO_TOPICS) -> None:
        """Notify the subscribers of all changed topics and of `extra_topics`."""
        changed_mask = self._changed_mask | extra_topics.value
        self._changed_mask = 0
        for topic_mask, callback in tuple(self._subscribers):
            if topic_mask & changed_mask:
                callback()
