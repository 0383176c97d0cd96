import threading

import pytest

from backend.events.bus import EventBus
from backend.events.robot import (
    NoticePosted,
)


@pytest.fixture
def event_bus():
    return EventBus(lambda: 0.0)


def test_emit_from_listener_preserves_order_for_other_listeners(event_bus):
    def emit_second_event(entry):
        if entry.event.text == "first":
            event_bus.emit(NoticePosted("info", "second"))

    received_texts = []
    event_bus.subscribe(emit_second_event)
    event_bus.subscribe(lambda entry: received_texts.append(entry.event.text))
    event_bus.emit(NoticePosted("info", "first"))
    assert received_texts == ["first", "second"]


def test_unsubscribe_stops_delivery_to_that_listener_only(event_bus):
    removed_entries = []
    remaining_entries = []
    unsubscribe = event_bus.subscribe(removed_entries.append)
    event_bus.subscribe(remaining_entries.append)
    unsubscribe()
    event_bus.emit(NoticePosted("info", "first"))
    assert (len(removed_entries), len(remaining_entries)) == (0, 1)


def test_replace_listener_with_concurrent_emit_delivers_first_event_first(event_bus):
    old_entries = []
    new_entries = []
    old_listener = old_entries.append
    emitter_thread = threading.Thread(target=event_bus.emit, args=[NoticePosted("info", "concurrent")])

    def get_first_event():
        emitter_thread.start()
        emitter_thread.join(0.05)  # times out, because the bus is locked
        return NoticePosted("info", "first")

    event_bus.subscribe(old_listener)
    event_bus.replace_listener(old_listener, new_entries.append, get_first_event)
    emitter_thread.join()
    assert old_entries == []
    assert [entry.event.text for entry in new_entries] == ["first", "concurrent"]
