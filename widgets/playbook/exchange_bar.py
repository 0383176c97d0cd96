"""The buttons that import, export and draft playbook versions."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFileDialog, QWidget

from backend.common.serialization import from_json
from backend.teaching.playbook import Playbook, PlaybookDraft
from widgets.common.background_tasks import run_file_task
from widgets.common.components import (
    create_button,
    create_row_layout,
)
from widgets.common.dialogs import show_path_dialog
from widgets.playbook.services import PlaybookServices, PlaybookSubprocess

_REFINE_BUTTON_TEXT = "Draft lessons…"
_FILE_NAME_FILTER = "Playbooks (*.json *.md)"


class PlaybookExchangeBar(QWidget):
    """Source of proposed playbooks, from a file or from the refiner. It changes no stored version."""

    playbook_proposed = Signal(object, str, object)  # The playbook, a note, and its base or None.
    message_posted = Signal(str, str)  # The text and its severity.

    def __init__(self, services: PlaybookServices, get_playbook: Callable[[], Playbook | None]) -> None:
        """`get_playbook` returns the version to export."""
        super().__init__()
        self._playbook_store = services.playbook_store
        self._get_playbook = get_playbook
        self._refine_process = PlaybookSubprocess(self, services.command_prefix)
        self._refine_process.result_received.connect(self._propose_draft)
        self._refine_process.process_failed.connect(self._post_error)
        self.import_button = create_button("Import…", self._import_playbook)
        self.refine_button = create_button(_REFINE_BUTTON_TEXT, self._toggle_refine_process)
        self.refine_button.setToolTip("Propose a small edit from recent episodes and corrections")
        export_button = create_button("Export…", self._export_playbook)
        self.setLayout(create_row_layout(self.import_button, export_button, self.refine_button))

    def cancel_draft(self) -> None:
        """End the refiner's process, if it is running."""
        self._refine_process.cancel_command()

    def _post_message(self, message: str, severity: str = "muted") -> None:
        self.refine_button.setText("Cancel" if self._refine_process.is_running else _REFINE_BUTTON_TEXT)
        self.message_posted.emit(message, severity)

    def _post_error(self, message: str) -> None:
        self._post_message(message, "bad")

    def _toggle_refine_process(self) -> None:
        if self._refine_process.is_running:
            self.cancel_draft()
            self._post_message("Canceled.")
        else:
            self._refine_process.start_command("refine", "--dry-run")
            self._post_message("Reading recent episodes and corrections…")

    def _propose_draft(self, result_json: str) -> None:
        draft = from_json(PlaybookDraft, result_json)

        def propose_change(base_playbook: Playbook) -> None:
            self._post_message(draft.note if draft.text == base_playbook.text else "")
            if draft.text != base_playbook.text:
                playbook = base_playbook.with_changes(draft.text)
                self.playbook_proposed.emit(playbook, draft.note, base_playbook)

        run_file_task(
            self,
            lambda: self._playbook_store.get_playbook(draft.base_sha256),
            propose_change,
            self._post_error,
        )

    def _import_playbook(self) -> None:
        def read_file(path: Path) -> None:
            run_file_task(
                self,
                lambda: self._playbook_store.import_file(path),
                lambda playbook: self.playbook_proposed.emit(playbook, f"Imported {path.name}.", None),
                self._post_error,
            )

        show_path_dialog(self, "Import a playbook", "file", Path.home(), read_file, _FILE_NAME_FILTER)

    def _export_playbook(self) -> None:
        if (playbook := self._get_playbook()) is None:
            return

        def write_file(path: Path) -> None:
            run_file_task(
                self,
                lambda: self._playbook_store.export_file(playbook.sha256, path),
                lambda _: self._post_message(f"Exported to {path}", "good"),
                self._post_error,
            )

        initial_path = Path.home() / f"playbook-{playbook.sha256[:8]}.json"
        title = "Export: .json is whole, .md is the text"
        dialog = show_path_dialog(self, title, "new file", initial_path, write_file, _FILE_NAME_FILTER)
        dialog.setOption(QFileDialog.Option.DontConfirmOverwrite)
