"""Connects a console window to a core process."""

import logging
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from app.core.core_client import CoreClient
from app.gc_tuning import limit_gc_pauses
from app.gui.qt_loader import load_qt
from app.ipc.launch_options import LaunchOptions
from app.logging_config import configure_logging, get_log_path
from backend.common.errors import InputError
from backend.perception.capture_formats.options import CaptureOptions
from hardware.ipc.scheduling import prioritize_window_thread

if TYPE_CHECKING:
    from backend.events.bus import TimestampedEvent
    from widgets.windows.console_window import ConsoleWindow

log = logging.getLogger(__name__)

_GIL_SWITCH_INTERVAL_S = 0.0005


class ConsoleSession:
    """A console window and its core process, which terminates when the window closes."""

    def __init__(self, launch_options: LaunchOptions, can_switch_cell: bool = False) -> None:
        """Set `can_switch_cell` if the caller starts a session on `next_cell_path` when this one ends."""
        self.launch_options = launch_options
        self._can_switch_cell = can_switch_cell
        self.next_cell_path: Path | None = None
        self._pending_entries: deque[TimestampedEvent] = deque()
        self._notify_event_pump: Callable[[], None] = lambda: None
        self._last_error_message = ""
        self.core_client = CoreClient(launch_options)  # Started first, to overlap with loading Qt.
        try:
            self._create_window()
        except BaseException:
            self.core_client.close()
            raise
        self.core_client.start_reader(self._enqueue_entry)

    def _create_window(self) -> None:
        load_qt()
        from app.gui.desk_unlocker import DeskUnlocker
        from app.gui.menu_actions import create_app_actions
        from widgets.common.event_pump import EventPump
        from widgets.common.theme import get_application
        from widgets.state.console_state import ConsoleState
        from widgets.windows.console_window import ConsoleWindow

        # Qt calls Python for each event, and each call waits this long if a worker thread holds the GIL.
        sys.setswitchinterval(_GIL_SWITCH_INTERVAL_S)
        get_application()
        launch_options = self.launch_options
        self.state = ConsoleState(lambda command: self.core_client.send_command(command))
        self.window = ConsoleWindow(
            self.state, launch_options.task, launch_options.seed, launch_options.is_offline
        )
        self._desk_unlocker = DeskUnlocker(self.window, self.state, launch_options, self._restart_core)
        self.window.action_registry.register_actions(
            [
                self._desk_unlocker.action,
                *create_app_actions(
                    self.window,
                    self.state,
                    launch_options,
                    open_console_window,
                    lambda: self.core_client.cameras,
                    self._switch_cell if self._can_switch_cell else None,
                ),
            ]
        )
        self._event_pump = EventPump(
            self.window, self.state, self._pending_entries, lambda: self.core_client.get_latest_frames()
        )
        self._notify_event_pump = self._event_pump.entries_queued.emit
        # Qt holds a strong reference to the lambda, which keeps this session alive with the window.
        self.window.window_closed.connect(lambda: self._shut_down_core())

    def report_exception(self, error: BaseException) -> None:
        """Stop the arm, log `error` and show it in the window. Thread-safe."""
        from backend.events.bus import TimestampedEvent
        from backend.events.commands import StopMotionCommand
        from backend.events.robot import NoticePosted

        message = f"Unexpected error in the window: {error!r}."
        self.core_client.send_command(StopMotionCommand(message))
        if message != self._last_error_message:  # An error on every repaint must not cause a loop.
            self._last_error_message = message
            log.error("Unexpected error in the window", exc_info=error)
            self._enqueue_entry(
                TimestampedEvent(
                    self.state.time_s,
                    NoticePosted("error", f"{message} The details are in {get_log_path()}."),
                )
            )

    def _enqueue_entry(self, entry: TimestampedEvent) -> None:
        self._pending_entries.append(entry)
        self._notify_event_pump()

    def _switch_cell(self, cell_path: Path) -> None:
        from widgets.common.theme import get_application

        status = self.state.cell_status.status
        if status and (status.phase in ("moving", "looking") or self.state.episode.is_agent_running):
            text = "The console keeps its cell, because an episode or a motion is running."
            self.state.notices.show_notice("warning", text)
            return
        self.next_cell_path = cell_path
        get_application().exit(0)

    def _restart_core(self) -> None:
        """Replace a core that has exited. A real cell starts disarmed."""
        self.core_client.close()
        self.state.cell_status.handle_core_restart()
        self.core_client = CoreClient(self.launch_options)
        self.core_client.start_reader(self._enqueue_entry)

    def _shut_down_core(self) -> None:
        self._notify_event_pump = lambda: None
        self._event_pump.stop()
        self.window.hide()
        self.core_client.close()
        self._desk_unlocker.close()


def open_console_window(launch_options: LaunchOptions) -> ConsoleWindow:
    """Start a core process and return its console window, which is not yet shown."""
    return ConsoleSession(launch_options).window


def run_console(
    cell_path: Path | None,
    task: str | None,
    seed: int,
    capture_path: Path | None,
    capture_options: CaptureOptions | None = None,
) -> int:
    """Open the console, run the Qt event loop and return the exit status."""
    _validate_arguments(cell_path, task)
    require_display("`posedeck run` works without one.")
    configure_logging()
    launch_options = LaunchOptions(
        cell_path, task, seed, capture_path, capture_options=capture_options or CaptureOptions()
    )
    session = ConsoleSession(launch_options, can_switch_cell=True)
    with prioritize_window_thread():
        while (exit_status := _run_event_loop(session)) == 0 and session.next_cell_path:
            session.window.deleteLater()
            session = ConsoleSession(LaunchOptions(session.next_cell_path), can_switch_cell=True)
        return exit_status


def _run_event_loop(session: ConsoleSession) -> int:
    from PySide6.QtCore import QTimer

    from widgets.common.theme import get_application
    from widgets.state.topics import StateTopic

    qt_app = get_application()
    state = session.state
    capture_path = session.launch_options.capture_path

    def exit_if_capture_failed() -> None:
        if capture_path and state.cell_status.has_core_exited and state.cell_status.opened_event is None:
            qt_app.exit(2)

    state.subscribe(StateTopic.STATUS, exit_if_capture_failed)
    sys.excepthook = lambda _exception_type, error, _traceback: session.report_exception(error)
    threading.excepthook = lambda hook_args: session.report_exception(
        hook_args.exc_value or hook_args.exc_type()
    )
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(
            signal_number,
            lambda signal_number, _frame: QTimer.singleShot(0, lambda: qt_app.exit(128 + signal_number)),
        )
    session.window.show()
    limit_gc_pauses()
    try:
        exit_status = qt_app.exec()
    finally:
        session.window.close()
        for window in qt_app.topLevelWidgets():
            window.close()
    if exit_status == 2 and state.notices.latest:
        raise InputError(state.notices.latest.text)
    return exit_status


def _validate_arguments(cell_path: Path | None, task: str | None) -> None:
    """Load the cell and task before any window opens, so that errors are reported in the terminal."""
    if cell_path:
        from backend.config.cell import load_cell

        load_cell(cell_path)
    if task:
        from hardware.sim.tasks.definitions import load_task

        load_task(task)


def require_display(advice: str) -> None:
    """Raise `InputError`, with `advice` appended, if no X11 or Wayland display is configured."""
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise InputError(f"There is no display for the console. {advice}")
