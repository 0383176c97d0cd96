"""Heavy work of the GUI thread, and the application's event filters meanwhile."""

import threading

import shiboken6
from PySide6.QtCore import QObject, QTimer
from PySide6.QtWidgets import QApplication, QDialog

from backend.events.commands import StopMotionCommand
from widgets.common.background_tasks import run_in_background
from widgets.common.heavy_steps import open_window_in_steps, run_in_steps, suspend_application_filters


def test_run_in_steps_lets_timers_fire_between_steps(qtbot):
    log = []

    def generate_steps():
        for index in range(2):
            log.append(index)
            QTimer.singleShot(0, lambda: log.append("timer"))
            yield

    owner = QObject()
    run_in_steps(owner, generate_steps())
    qtbot.waitUntil(lambda: len(log) == 4)
    assert log == [0, "timer", 1, "timer"]


def test_run_in_background_with_deleted_owner_discards_result(monkeypatch):
    outcomes = []
    monkeypatch.setattr(threading, "excepthook", outcomes.append)
    owner = QObject()
    deleted_event = threading.Event()
    run_in_background(owner, deleted_event.wait, outcomes.append)
    (thread,) = (thread for thread in threading.enumerate() if thread.name == "background")
    shiboken6.delete(owner)
    deleted_event.set()
    thread.join()
    QApplication.processEvents()
    assert outcomes == []


def test_escape_stops_in_event_loop_that_is_nested_in_suspension(console):
    with suspend_application_filters():
        QApplication.processEvents()
        console.press_keys("Esc")
    assert console.pop_sent_commands() == [StopMotionCommand()]


class PaintCountingDialog(QDialog):
    paint_count = 0

    def paintEvent(self, event):
        self.paint_count += 1


def test_window_that_opens_during_suspension_is_reported_and_painted_later(console):
    shown_windows = []
    console.window.key_filter.window_shown.connect(shown_windows.append)
    dialog = PaintCountingDialog(console.window)
    open_window_in_steps(lambda: dialog.show() or dialog)
    assert shown_windows == [dialog]
    assert dialog.paint_count == 0
    console.wait_until(lambda: dialog.paint_count == 1)
    dialog.update()
    open_window_in_steps(lambda: dialog)
    console.wait_until(lambda: dialog.paint_count == 2)
    dialog.close()
