"""Application-wide input handling that does not depend on focus: Esc, text entry, held keys and the wheel."""

import math
import time
from collections.abc import Callable

from PySide6.QtCore import QEvent, QObject, Qt, QTimer, Signal
from PySide6.QtGui import QKeyEvent, QKeySequence
from PySide6.QtWidgets import (
    QAbstractSpinBox,
    QApplication,
    QComboBox,
    QLineEdit,
    QPlainTextEdit,
    QTextEdit,
    QWidget,
)

from backend.common.geometry import Nudge
from backend.common.identifiers import get_root_id
from backend.events.commands import JogArmCommand, JointJog
from widgets.actions.pose_editing import NUDGE_KEYS, build_axis_nudge
from widgets.common.heavy_steps import install_application_filter, remove_application_filter
from widgets.state.console_state import ConsoleState

ACCEPTS_WHEEL_PROPERTY = "accepts_wheel"  # Qt property of a field whose value the wheel may change.

_FILTERED_EVENT_TYPES = frozenset(
    QEvent.Type[name] for name in ("ShortcutOverride", "KeyPress", "KeyRelease", "Wheel", "Show")
)
_TEXT_FIELD_TYPES = (QLineEdit, QAbstractSpinBox, QPlainTextEdit, QTextEdit)
_JOG_INTERVAL_MS = 80
_MAX_REPEAT_GAP_MS = 2
_RELEASE_DEBOUNCE_MS = 20  # The press that follows an auto-repeat release arrives within this time.
_ESCAPE_DEBOUNCE_S = 0.05  # Qt delivers one press to the focus widget and to each of its ancestors.


class GlobalKeyFilter(QObject):
    """Event filter on the whole application, because a dialog or an open menu blocks all shortcuts."""

    window_shown = Signal(QWidget)  # A second application-wide filter would double the cost of each event.

    def __init__(self, window: QWidget, state: ConsoleState, on_escape: Callable[[], None]) -> None:
        super().__init__(window)
        self._window = window
        self._state = state
        self._on_escape = on_escape
        self._last_escape_time_s = 0.0
        self._active_jog: tuple[int | None, Nudge | JointJog] | None = None  # key code and step
        self._jogged_manipulator = ""
        self._press_context: object = None  # `_get_key_context` at the last press of a nudge key
        self._jog_timer = QTimer(self, interval=_JOG_INTERVAL_MS)
        self._jog_timer.timeout.connect(self._send_jog_command)
        self._release_timer = QTimer(self, singleShot=True, interval=_RELEASE_DEBOUNCE_MS)
        self._release_timer.timeout.connect(self.stop_jog)
        self._release_times_ms: dict[int, int] = {}  # By key code, on the display server's clock.
        app = QApplication.instance()
        assert isinstance(app, QApplication)
        install_application_filter(self)
        app.applicationStateChanged.connect(self._on_application_state_changed)
        app.focusChanged.connect(self.stop_jog)
        self._on_application_state_changed(app.applicationState())

    def close(self) -> None:
        """Stop any jog and remove the event filter."""
        self.stop_jog()
        remove_application_filter(self)

    def start_jog(self, step: Nudge | JointJog, key: int | None = None) -> None:
        """Jog along `step` until `key` is released, `stop_jog` is called, or focus or jog mode is lost.

        The jog moves the selected manipulator, and ends if another is selected.
        """
        self.stop_jog()
        self._jogged_manipulator = self._state.cell_status.selected_manipulator
        self._active_jog = key, step
        self._jog_timer.start()
        self._send_jog_command()

    def stop_jog(self) -> None:
        """Stop the active jog, if there is one."""
        if self._active_jog:
            self._active_jog = None
            self._jog_timer.stop()
            self._release_timer.stop()
            self._state.send_command(JogArmCommand(None, manipulator=self._jogged_manipulator))

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() not in _FILTERED_EVENT_TYPES:
            return False
        if isinstance(event, QKeyEvent):
            return self._filter_key_event(watched, event)
        if event.type() == QEvent.Type.Wheel:
            return _suppress_wheel(watched, event)
        if isinstance(watched, QWidget) and watched.isWindow():
            self.window_shown.emit(watched)
        return False

    def _filter_key_event(self, watched: QObject, event: QKeyEvent) -> bool:
        if event.type() == QEvent.Type.KeyRelease:
            self._release_times_ms[event.key()] = event.timestamp()
            if self._active_jog and event.key() == self._active_jog[0] and not event.isAutoRepeat():
                self._release_timer.start()
        elif event.key() == Qt.Key.Key_Escape:
            if not event.isAutoRepeat() and time.monotonic() - self._last_escape_time_s > _ESCAPE_DEBOUNCE_S:
                self._last_escape_time_s = time.monotonic()
                self._on_escape()
        elif isinstance(watched, _TEXT_FIELD_TYPES) or is_text_field_focused():
            self._press_context = None
            return _suppress_shortcut(event)
        elif self._handle_jog_key(event):
            self._press_context = None
            return True
        elif get_key_name(event) in NUDGE_KEYS:
            return self._suppress_stale_repeat(event)
        elif event.type() == QEvent.Type.ShortcutOverride and self._is_unflagged_repeat(event):
            event.accept()
            return True
        return False

    def _get_key_context(self) -> object:
        """Return what determines the effect of a nudge key."""
        proposal = self._state.proposals.displayed
        return proposal and get_root_id(proposal.id), self._state.cell_status.phase == "stopped"

    def _suppress_stale_repeat(self, event: QKeyEvent) -> bool:
        """Block the repeats of a nudge key that was pressed for a jog, a text field or another proposal."""
        if not (event.isAutoRepeat() or self._is_unflagged_repeat(event)):
            self._press_context = self._get_key_context()
        if self._press_context == self._get_key_context():
            return False
        self._press_context = None
        event.accept()
        return True

    def _is_unflagged_repeat(self, event: QKeyEvent) -> bool:
        """Detect an X11 auto-repeat (a simultaneous release and press) that Qt, under load, did not flag."""
        gap_ms = event.timestamp() - self._release_times_ms.get(event.key(), -math.inf)
        return event.timestamp() > 0 and 0 <= gap_ms <= _MAX_REPEAT_GAP_MS and not event.isAutoRepeat()

    def _handle_jog_key(self, event: QKeyEvent) -> bool:
        key_name = get_key_name(event)
        if not (
            self._state.controls.is_jogging.value and key_name in NUDGE_KEYS and self._window.isActiveWindow()
        ):
            return False
        event.accept()
        if self._active_jog and event.key() == self._active_jog[0]:
            self._release_timer.stop()
        elif (
            event.type() == QEvent.Type.KeyPress
            and not event.isAutoRepeat()
            and not self._is_unflagged_repeat(event)
        ):
            self.start_jog(build_axis_nudge(*NUDGE_KEYS[key_name], self._state.controls), event.key())
        return True

    def _send_jog_command(self) -> None:
        if (
            self._active_jog
            and self._state.controls.is_jogging.value
            and self._state.cell_status.phase != "stopped"
            and self._state.cell_status.selected_manipulator == self._jogged_manipulator
        ):
            self._state.send_command(JogArmCommand(self._active_jog[1], manipulator=self._jogged_manipulator))
        else:
            self.stop_jog()

    def _on_application_state_changed(self, application_state: Qt.ApplicationState) -> None:
        self.stop_jog()  # Another application would receive the key release.
        self._state.controls.receives_escape_key.set_value(
            application_state == Qt.ApplicationState.ApplicationActive
        )


def is_text_field_focused() -> bool:
    """Return whether a text field has keyboard focus."""
    return isinstance(QApplication.focusWidget(), _TEXT_FIELD_TYPES)


def get_key_name(event: QKeyEvent) -> str:
    """Return the key of `event` with its modifiers, such as "Alt+Up"."""
    return QKeySequence(event.keyCombination()).toString()


def _suppress_wheel(watched: QObject, event: QEvent) -> bool:
    """Pass a wheel event over a combo box or spin box to its parent, so that scrolling changes no value."""
    if not isinstance(watched, QComboBox | QAbstractSpinBox) or watched.property(ACCEPTS_WHEEL_PROPERTY):
        return False
    event.ignore()
    return True


def _suppress_shortcut(event: QKeyEvent) -> bool:
    """Block every shortcut except F1 to F12, so that the text field receives the key."""
    if event.type() != QEvent.Type.ShortcutOverride or Qt.Key.Key_F1 <= event.key() <= Qt.Key.Key_F12:
        return False
    event.accept()
    return True
