"""Keeps the heartbeat alive during heavy work that must run on the GUI thread, such as building a window."""

import contextlib
from collections.abc import Callable, Iterator

from PySide6.QtCore import QEvent, QObject, QTimer
from PySide6.QtWidgets import QApplication, QWidget

_STEP_INTERVAL_MS = 5  # Due timers, input and painting are handled meanwhile.

_application_filters: list[QObject] = []
_is_suspended = False


def install_application_filter(event_filter: QObject) -> None:
    """Install `event_filter` on the application, such that `suspend_application_filters` applies to it."""
    _application_filters.append(event_filter)
    event_filter.destroyed.connect(lambda: _unregister_filter(event_filter))
    if not _is_suspended:
        _get_application().installEventFilter(event_filter)


def remove_application_filter(event_filter: QObject) -> None:
    """Undo `install_application_filter`."""
    _unregister_filter(event_filter)
    _get_application().removeEventFilter(event_filter)


@contextlib.contextmanager
def suspend_application_filters() -> Iterator[None]:
    """Remove the filters during a block without an event loop, in which no input can arrive.

    Building or restyling a window sends thousands of events, and a filter in Python doubles its time. The
    filters then get a show event for each new window.
    """
    global _is_suspended
    _is_suspended = True
    app = _get_application()
    visible_windows = [window for window in app.topLevelWidgets() if window.isVisible()]
    for event_filter in _application_filters:
        app.removeEventFilter(event_filter)
    QTimer.singleShot(0, _restore_application_filters)  # Esc must work even in a nested event loop.
    try:
        yield
    finally:
        _restore_application_filters()
        for window in app.topLevelWidgets():
            if window.isVisible() and window not in visible_windows:
                for event_filter in _application_filters:
                    event_filter.eventFilter(window, QEvent(QEvent.Type.Show))


def run_in_steps(owner: QObject, steps: Iterator[None]) -> None:
    """Advance `steps` now and then in later passes of the event loop, until it ends or `owner` is deleted."""
    with suspend_application_filters():
        has_ended = next(steps, True)
    if not has_ended:
        QTimer.singleShot(_STEP_INTERVAL_MS, owner, lambda: run_in_steps(owner, steps))


def open_window_in_steps(show_window: Callable[[], QWidget]) -> None:
    """Call `show_window`, and paint the window that it returns in a later pass of the event loop."""
    with suspend_application_filters():
        window = show_window()
    run_in_steps(window, defer_painting(window))


def defer_painting(window: QWidget) -> Iterator[None]:
    """A step for `run_in_steps`, after which `window` is repainted."""
    window.setUpdatesEnabled(False)
    yield
    window.setUpdatesEnabled(True)
    window.repaint()  # Qt ignores `update` for a region that became dirty while updates were disabled.


def _unregister_filter(event_filter: QObject) -> None:
    _application_filters[:] = [other for other in _application_filters if other is not event_filter]


def _restore_application_filters() -> None:
    global _is_suspended
    _is_suspended = False
    for event_filter in _application_filters:
        _get_application().installEventFilter(event_filter)  # Qt ignores a duplicate.


def _get_application() -> QApplication:
    app = QApplication.instance()
    assert isinstance(app, QApplication)
    return app
