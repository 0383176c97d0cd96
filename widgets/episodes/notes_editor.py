"""Editor for an episode's notes and the operator's verdict."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QLineEdit, QListWidget, QListWidgetItem, QWidget

from backend.common.errors import InputError
from backend.episodes.notes import (
    MAX_NOTE_CHARACTERS,
    OperatorVerdict,
    add_note,
    find_operator_verdict,
    read_notes,
)
from widgets.common.components import create_button, create_column_layout, create_label, create_row_layout


class NotesEditor(QWidget):
    """List of notes with a text field and verdict buttons. Changes are saved immediately."""

    notes_changed = Signal()
    note_activated = Signal(int)  # Index of the event that the clicked note refers to.

    def __init__(self, get_event_index: Callable[[], int | None] = lambda: None) -> None:
        super().__init__()
        self._episode_path: Path | None = None
        self._get_event_index = get_event_index
        self.verdict_buttons = {
            "success": create_button("✓ Success", lambda: self._toggle_verdict("success")),
            "failure": create_button("✗ Failure", lambda: self._toggle_verdict("failure")),
        }
        for verdict_button in self.verdict_buttons.values():
            verdict_button.setCheckable(True)
            verdict_button.setToolTip("Your verdict outranks the episode's own. Press again to withdraw it.")
        self.note_list = QListWidget()
        self.note_list.setWordWrap(True)
        self.note_list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.note_list.itemClicked.connect(self._handle_note_click)
        self.note_field = QLineEdit()
        self.note_field.setPlaceholderText("Add a note, and press Enter")
        self.note_field.setMaxLength(MAX_NOTE_CHARACTERS)
        self.note_field.returnPressed.connect(self._submit_note)
        self.error_label = create_label(severity="bad", word_wrap=True)
        verdict_row = create_row_layout(
            create_label("Your verdict", "muted"), None, *self.verdict_buttons.values()
        )
        self.setLayout(create_column_layout(verdict_row, self.note_list, self.error_label, self.note_field))
        self.show_notes(None)

    def show_notes(self, episode_path: Path | None) -> None:
        """Load and show the notes of `episode_path`. None clears and disables the editor."""
        self._episode_path = episode_path
        self.setEnabled(episode_path is not None)
        self.note_list.clear()
        self._show_error("")
        try:
            notes = read_notes(episode_path) if episode_path else []
        except InputError as error:
            notes = []
            self._show_error(str(error))
        for verdict, verdict_button in self.verdict_buttons.items():
            verdict_button.setChecked(verdict == find_operator_verdict(notes))
        for note in notes:
            text = note.text or f"Verdict: {'withdrawn' if note.verdict == 'unjudged' else note.verdict}"
            item = QListWidgetItem(f"{note.written_at[:16].replace('T', ' ')}\n{text}", self.note_list)
            item.setData(Qt.ItemDataRole.UserRole, note.index)
        self.note_list.scrollToBottom()

    def _show_error(self, error_message: str) -> None:
        self.error_label.setText(error_message)
        self.error_label.setVisible(bool(error_message))

    def _handle_note_click(self, item: QListWidgetItem) -> None:
        if (event_index := item.data(Qt.ItemDataRole.UserRole)) is not None:
            self.note_activated.emit(event_index)

    def _toggle_verdict(self, verdict: OperatorVerdict) -> None:
        self._save_note("", verdict if self.verdict_buttons[verdict].isChecked() else "unjudged", None)

    def _submit_note(self) -> None:
        text = self.note_field.text().strip()
        if text and self._save_note(text, None, self._get_event_index()):
            self.note_field.clear()

    def _save_note(self, text: str, verdict: OperatorVerdict | None, event_index: int | None) -> bool:
        assert self._episode_path is not None
        try:
            add_note(self._episode_path, text, verdict, event_index)
        except InputError as error:
            self.show_notes(self._episode_path)
            self._show_error(str(error))
            return False
        self.show_notes(self._episode_path)
        self.notes_changed.emit()
        return True
