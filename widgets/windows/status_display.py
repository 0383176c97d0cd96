"""The notice and the pointer's position in the status bar, and the toast of a warning or an error."""

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QMainWindow

from widgets.common.components import ElidedLabel, create_label
from widgets.common.theme import set_style_properties
from widgets.state.console_state import ConsoleState
from widgets.state.topics import StateTopic

_TOAST_DURATION_MS = 8000
_HELP_HINT = "F1 lists the keys"


class StatusDisplay:
    """Fills the status bar of `window` from `state`, until `close` is called."""

    def __init__(self, window: QMainWindow, state: ConsoleState) -> None:
        self._window = window
        self._state = state
        status_bar = window.statusBar()
        self.notice_label = ElidedLabel()
        self.pointer_label = create_label(severity="muted")
        self.notice_label.set_message(_HELP_HINT, "muted")
        status_bar.setSizeGripEnabled(False)
        status_bar.setContentsMargins(8, 0, 8, 0)
        status_bar.addWidget(self.notice_label, 1)
        status_bar.addPermanentWidget(self.pointer_label)
        self.toast_label = create_label(variant="toast", word_wrap=True)
        self.toast_label.setParent(window)
        self.toast_label.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.toast_label.hide()
        self._toast_timer = QTimer(window, singleShot=True, interval=_TOAST_DURATION_MS)
        self._toast_timer.timeout.connect(self.toast_label.hide)
        self._toast_timer.timeout.connect(self._on_notice_timeout)
        self._last_notice: object = None
        self._unsubscribe_callbacks = (
            state.subscribe(StateTopic.NOTICE, self._show_notice),
            state.subscribe(StateTopic.POINTER, self._update_pointer_label),
        )

    def close(self) -> None:
        """Stop following the state."""
        self._toast_timer.stop()
        for unsubscribe in self._unsubscribe_callbacks:
            unsubscribe()

    def position_toast(self) -> None:
        """Center the toast in the upper part of the window."""
        toast_width = min(520, self.toast_label.fontMetrics().horizontalAdvance(self.toast_label.text()) + 40)
        self.toast_label.setGeometry(
            (self._window.width() - toast_width) // 2,
            self._window.height() // 4,
            toast_width,
            self.toast_label.heightForWidth(toast_width),
        )

    def _on_notice_timeout(self) -> None:
        """Clear an info notice. Keep a warning until the next notice, and any notice during startup."""
        if self._state.cell_status.has_robot and self._state.cell_status.status is None:
            self._toast_timer.start()
        elif self._state.notices.latest is None or self._state.notices.latest.level == "info":
            self.notice_label.set_message(_HELP_HINT, "muted")
        else:
            set_style_properties(self.notice_label, tone="muted")

    def _show_notice(self) -> None:
        notice = self._state.notices.latest
        previous_notice = self._last_notice
        self._last_notice = notice
        if notice is previous_notice:
            return
        if notice is None:
            self.notice_label.set_message(_HELP_HINT, "muted")
            self.toast_label.hide()
            return
        severity = {"info": "muted", "warning": "warn", "error": "bad"}[notice.level]
        self.notice_label.set_message(notice.text, severity)
        self._toast_timer.start()
        self.toast_label.hide()
        if notice.level != "info" and self._state.is_live:
            self.toast_label.setText(notice.text[:600])
            set_style_properties(self.toast_label, tone=severity)
            self.toast_label.show()
            self.toast_label.raise_()
            self.position_toast()

    def _update_pointer_label(self) -> None:
        point_m = self._state.pointer.point_m
        position_text = (
            "" if point_m is None else "   base x {:.0f}  y {:.0f}  z {:.0f} mm".format(*point_m * 1000)
        )
        self.pointer_label.setText(self._state.pointer.text + position_text)
