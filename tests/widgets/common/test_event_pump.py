"""Delivery of camera frames to the console state."""

from collections import deque
from dataclasses import replace
from itertools import count

from PySide6.QtCore import QObject

from tests.support.scripted_window import build_uniform_frame
from widgets.common import event_pump
from widgets.state.console_state import ConsoleState
from widgets.state.topics import StateTopic


def test_overloaded_pump_updates_one_camera_at_a_time_in_turn(qtbot, monkeypatch):
    monkeypatch.setattr(event_pump, "_LATE_POLL_INTERVAL_S", 0.0)
    frame_times_s = count(1)
    state = ConsoleState(lambda _: None)
    shown_times_s = []
    state.subscribe(
        StateTopic.FRAMES,
        lambda: shown_times_s.append([frame.time_s for frame in state.scene.frames.values()]),
    )

    def get_frames():
        time_s = next(frame_times_s)
        return {name: replace(build_uniform_frame(name), time_s=time_s) for name in ("front", "side")}

    pump = event_pump.EventPump(parent := QObject(), state, deque(), get_frames)
    qtbot.waitUntil(lambda: len(shown_times_s) >= 4, timeout=60_000)
    pump.stop()
    parent.deleteLater()
    assert shown_times_s[:4] == [[1, 1], [2, 1], [2, 3], [4, 3]]
