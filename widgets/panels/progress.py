"""The status bar's indicator of a long operation of the core."""

from PySide6.QtWidgets import QProgressBar, QWidget

from backend.events.progress import CancelOperationCommand
from widgets.common.components import create_button, create_label, create_row_layout
from widgets.state.console_state import ConsoleState
from widgets.state.topics import StateTopic

_MAX_TEXT_LENGTH = 90


class ProgressIndicator(QWidget):
    """The text and progress bar of the running operation, with a Cancel button. Hidden without one."""

    def __init__(self, state: ConsoleState) -> None:
        super().__init__()
        self._state = state
        self.text_label = create_label()
        self.progress_bar = QProgressBar(textVisible=False)
        self.progress_bar.setFixedSize(120, 8)
        self.cancel_button = create_button(
            "Cancel", lambda: state.send_command(CancelOperationCommand()), variant="flat"
        )
        self.setLayout(create_row_layout(self.text_label, self.progress_bar, self.cancel_button))
        self.hide()
        unsubscribe = state.subscribe(StateTopic.NOTICE, self._show_progress)
        self.destroyed.connect(lambda: unsubscribe())

    def _show_progress(self) -> None:
        progress = self._state.notices.progress
        self.setVisible(progress is not None)
        if progress:
            self.text_label.setText(progress.text[:_MAX_TEXT_LENGTH])
            self.progress_bar.setMaximum(0 if progress.fraction is None else 100)
            self.progress_bar.setValue(round(100 * (progress.fraction or 0)))
            self.cancel_button.setVisible(progress.is_cancellable)
