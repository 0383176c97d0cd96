"""Review of a playbook change before adoption: its diff, its text and the regression check."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import (
    QDialog,
    QHeaderView,
    QProgressBar,
    QSpinBox,
    QTableWidget,
    QTableWidgetItem,
    QTabWidget,
    QWidget,
)

from backend.common.serialization import from_json
from backend.teaching.paired_comparison import COMPARISON_COLUMNS, PairedComparison
from backend.teaching.playbook import Playbook
from widgets.common.background_tasks import run_file_task
from widgets.common.components import (
    create_button,
    create_column_layout,
    create_combo_box,
    create_label,
    create_row_layout,
)
from widgets.common.theme import set_style_properties
from widgets.playbook.editor import PlaybookDiffView, PlaybookEditor
from widgets.playbook.services import PlaybookServices, PlaybookSubprocess

_CHECK_DESCRIPTION = (
    "Run the version in use and this one on the same simulated seeds, and compare them pair by pair."
)


class PlaybookReviewDialog(QDialog):
    """Dialog to edit, regression-test, and then adopt, store or discard a proposed playbook."""

    playbook_saved = Signal(str)  # Carries a confirmation message.

    def __init__(
        self,
        parent: QWidget,
        services: PlaybookServices,
        base_playbook: Playbook,
        proposed_playbook: Playbook,
        note: str,
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Review a change to the playbook")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(860, 620)
        self._playbook_store = services.playbook_store
        self._base_playbook = base_playbook
        self._note = note
        self.diff_view = PlaybookDiffView()
        self.editor = PlaybookEditor()
        tab_widget = QTabWidget()
        tab_widget.addTab(self.diff_view, "Difference")
        tab_widget.addTab(self.editor, "Edit")

        scope_options = {f"--suite={name}": f"{name} suite" for name in services.suite_names}
        scope_options |= {f"--task={name}": name for name in services.task_names}
        self.scope_combo_box = create_combo_box(scope_options, lambda _: None, "Suite or task")
        self.agent_combo_box = create_combo_box(services.agent_labels, lambda _: None, "Agent")
        self.seed_count_field = QSpinBox(minimum=1, maximum=500, value=10, suffix=" seeds")
        self.seed_count_field.setAccessibleName("Seeds")
        self.check_button = create_button("Run the check", self._toggle_check)
        self._progress_bar = QProgressBar(textVisible=False)
        self.results_table = QTableWidget(0, len(COMPARISON_COLUMNS))
        self.results_table.setHorizontalHeaderLabels(COMPARISON_COLUMNS)
        self.results_table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.results_table.setShowGrid(False)
        self.results_table.verticalHeader().hide()
        self.results_table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.results_table.horizontalHeader().setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
        self.message_label = create_label(_CHECK_DESCRIPTION, "muted", word_wrap=True)
        self.adopt_button = create_button("Adopt", self._adopt_playbook, "accent")
        self.keep_button = create_button("Keep without using", self._store_playbook)
        self.drop_button = create_button("Drop", self.close)
        self.setLayout(
            create_column_layout(
                create_label(note, word_wrap=True),
                tab_widget,
                create_row_layout(
                    create_label("Regression check", variant="title"),
                    None,
                    self.scope_combo_box,
                    self.seed_count_field,
                    self.agent_combo_box,
                    self.check_button,
                ),
                self._progress_bar,
                self.results_table,
                self.message_label,
                create_row_layout(None, self.drop_button, self.keep_button, self.adopt_button),
                margin=14,
                spacing=10,
            )
        )

        self._check_process = PlaybookSubprocess(self, services.command_prefix)
        self._check_process.progress_reported.connect(self._show_progress)
        self._check_process.result_received.connect(self._show_result)
        self._check_process.process_failed.connect(self._show_error)
        self._is_checking = False
        self.finished.connect(self._check_process.cancel_command)
        self.editor.text_field.textChanged.connect(self._on_text_changed)
        self.editor.load_playbook(proposed_playbook)

    def _on_text_changed(self) -> None:
        """Update the diff, and discard the check result, which applies only to the checked text."""
        edited_playbook = self.editor.edited_playbook
        if edited_playbook:
            self.diff_view.show_diff(self._base_playbook, edited_playbook)
        for action_button in (self.adopt_button, self.keep_button, self.check_button):
            action_button.setEnabled(
                edited_playbook is not None and edited_playbook.sha256 != self._base_playbook.sha256
            )
        self.results_table.hide()
        self._end_check(_CHECK_DESCRIPTION, "muted")

    def _toggle_check(self) -> None:
        edited_playbook = self.editor.edited_playbook
        if self._is_checking or edited_playbook is None:
            self._end_check("Canceled. The same check will resume where this one stopped.", "muted")
            return
        self._is_checking = True
        self.check_button.setText("Cancel")
        self._show_progress(0, 0)
        self._progress_bar.show()
        run_file_task(
            self,
            lambda: self._playbook_store.store_version(
                edited_playbook, self._base_playbook.sha256, self._note
            ),
            self._start_check,
            self._show_error,
        )

    def _start_check(self, stored_playbook: Playbook) -> None:
        if (
            self._is_checking
            and stored_playbook is self.editor.edited_playbook
            and not self._check_process.is_running
        ):
            self._check_process.start_command(
                *(
                    "check",
                    stored_playbook.sha256,
                    "--against",
                    self._base_playbook.sha256,
                    self.scope_combo_box.currentData(),
                ),
                *(
                    "--seeds",
                    f"0-{self.seed_count_field.value() - 1}",
                    "--agent",
                    self.agent_combo_box.currentData(),
                ),
            )

    def _show_progress(self, completed_count: int, total_count: int) -> None:
        self._progress_bar.setRange(0, total_count)
        self._progress_bar.setValue(completed_count)
        self._show_message(
            f"{completed_count} of {total_count} episodes" if total_count else "Starting the simulator…",
            "muted",
        )

    def _show_result(self, result_json: str) -> None:
        comparison = from_json(PairedComparison, result_json)
        rows = comparison.format_rows()
        self.results_table.setRowCount(len(rows))
        for row_index, row_cells in enumerate(rows):
            for column_index, cell_text in enumerate(row_cells):
                self.results_table.setItem(row_index, column_index, QTableWidgetItem(cell_text))
        self.results_table.resizeRowsToContents()
        self.results_table.setMaximumHeight(
            self.results_table.verticalHeader().length() + self.results_table.horizontalHeader().height() + 6
        )
        self.results_table.show()
        self._end_check(comparison.format_conclusion(), "warn" if comparison.regressed_tasks else "good")

    def _show_error(self, message: str) -> None:
        self._end_check(message, "bad")

    def _end_check(self, message: str, severity: str) -> None:
        self._is_checking = False
        self._check_process.cancel_command()
        self._progress_bar.hide()
        self.check_button.setText("Run the check")
        self._show_message(message, severity)

    def _show_message(self, message: str, severity: str) -> None:
        self.message_label.setText(message)
        set_style_properties(self.message_label, tone=severity)

    def _adopt_playbook(self) -> None:
        if edited_playbook := self.editor.edited_playbook:
            run_file_task(
                self,
                lambda: self._playbook_store.adopt_edit(edited_playbook, self._base_playbook, self._note),
                lambda adopted_playbook: self._accept_with_message(
                    f"Version {adopted_playbook.sha256[:12]} is in use from the next episode."
                ),
                self._show_error,
            )

    def _store_playbook(self) -> None:
        if edited_playbook := self.editor.edited_playbook:
            run_file_task(
                self,
                lambda: self._playbook_store.store_version(
                    edited_playbook, self._base_playbook.sha256, self._note
                ),
                lambda stored_playbook: self._accept_with_message(
                    f"Version {stored_playbook.sha256[:12]} is kept, and not in use."
                ),
                self._show_error,
            )

    def _accept_with_message(self, message: str) -> None:
        self.playbook_saved.emit(message)
        self.accept()
