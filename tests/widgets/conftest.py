"""Fixtures for the widget tests, which need a display with OpenGL."""

import gc
import threading

import pytest
from PySide6.QtCore import QCoreApplication, QEvent, QTimer
from PySide6.QtWidgets import QApplication

from tests.support.scripted_window import FRANKA_CELL, open_scripted_console
from tests.support.window_driver import open_stepped_console
from widgets.common.theme import apply_theme, get_application, get_theme_name


@pytest.fixture(autouse=True)
def check_for_leaks(qapp, user_directories):
    """Fail a test that leaks a visible window, a repeating timer or a thread."""
    get_application()
    initial_threads = set(threading.enumerate())
    yield
    QApplication.processEvents()
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    if QApplication.topLevelWidgets():
        gc.collect()
    visible_windows = [widget for widget in QApplication.topLevelWidgets() if widget.isVisible()]
    active_timers = [
        timer
        for widget in QApplication.topLevelWidgets()
        for timer in widget.findChildren(QTimer)
        if timer.isActive() and not timer.isSingleShot()
    ]
    for thread in set(threading.enumerate()) - initial_threads:
        thread.join(timeout=5)
    if get_theme_name() != "dark":
        apply_theme("dark")
    assert not visible_windows, "visible windows leaked"
    assert not active_timers, "repeating timers leaked"
    assert set(threading.enumerate()) <= initial_threads, "threads leaked"


@pytest.fixture
def console(qtbot):
    """A driver for a console window without a core, on the built-in simulated cell."""
    with open_scripted_console(qtbot) as driver:
        yield driver


@pytest.fixture
def real_cell_console(qtbot):
    """A driver for a console window without a core, on the configuration of a real cell."""
    with open_scripted_console(qtbot, FRANKA_CELL) as driver:
        yield driver


@pytest.fixture
def sim_console(qtbot):
    """A driver for a console window on the real core and the stepped simulator."""
    with open_stepped_console(qtbot) as driver:
        yield driver
