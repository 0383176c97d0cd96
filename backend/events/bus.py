"""Event bus that delivers events in order to the recorder, the GUI and other subscribers."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar


class Event:
    """Base class of all events. Episode files identify each event type by its stored name."""

    types_by_name: ClassVar[dict[str, type[Event]]] = {}  # recorded event classes, by stored name
    stored_name: ClassVar[str]
    is_recorded: ClassVar[bool] = True

    def __init_subclass__(cls, stored_name: str | None = None) -> None:
        if not cls.is_recorded:
            return
        if not stored_name:
            raise TypeError(f"{cls.__name__} is recorded, so it must declare stored_name")
        if stored_name in Event.types_by_name:
            raise TypeError(
                f"stored_name {stored_name!r} is already used by {Event.types_by_name[stored_name]}"
            )
        cls.stored_name = stored_name
        Event.types_by_name[stored_name] = cls


@dataclass(frozen=True)
class TimestampedEvent:
    """An event and the time at which it was emitted."""

    time_s: float  # on the cell clock
    event: Event


EventListener = Callable[[TimestampedEvent], None]


class EventBus:
    """Synchronous event bus. Listeners run on the emitter's thread and must not block.

    All listeners receive all events in the same order.
    """

    def __init__(self, get_time: Callable[[], float]) -> None:
        self._get_time = get_time
        self._lock = threading.RLock()
        self._listeners: tuple[EventListener, ...] = ()
        self._pending_events: deque[TimestampedEvent] = deque()

    def emit(self, event: Event) -> None:
        """Timestamp `event` and deliver it to all listeners."""
        with self._lock:
            self._pending_events.append(TimestampedEvent(self._get_time(), event))
            if len(self._pending_events) > 1:
                return  # re-entrant call: the outer loop delivers this event next
            try:
                while self._pending_events:
                    for listener in self._listeners:
                        listener(self._pending_events[0])
                    self._pending_events.popleft()
            finally:
                self._pending_events.clear()

    def subscribe(self, listener: EventListener) -> Callable[[], None]:
        """Register `listener`, and return a function that unsubscribes it."""
        with self._lock:
            self._listeners += (listener,)
        return lambda: self._unsubscribe(listener)

    def replace_listener(
        self, old_listener: EventListener, new_listener: EventListener, get_first_event: Callable[[], Event]
    ) -> None:
        """Atomically unsubscribe `old_listener`, subscribe `new_listener` and emit `get_first_event()`.

        No other thread emits in between, so no event is lost or delivered to both listeners.
        """
        with self._lock:
            self._unsubscribe(old_listener)
            self.subscribe(new_listener)
            self.emit(get_first_event())

    def _unsubscribe(self, listener: EventListener) -> None:
        with self._lock:
            self._listeners = tuple(other for other in self._listeners if other is not listener)
