"""Non-modal dialogs. A modal dialog would block the Stop button."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog, QInputDialog, QMessageBox, QWidget


def show_confirmation_dialog(
    parent: QWidget | None,
    title: str,
    text: str,
    accept_label: str = "",
    on_confirmed: Callable[[], object] = lambda: None,
) -> QMessageBox:
    """Show a non-modal confirmation, and call `on_confirmed` if the operator accepts it.

    Return and Esc both cancel. With an empty `accept_label`, the dialog has only a Close button.
    """
    dismiss_button = QMessageBox.StandardButton.Cancel if accept_label else QMessageBox.StandardButton.Close
    message_box = QMessageBox(QMessageBox.Icon.NoIcon, title, text, dismiss_button, parent)
    message_box.setTextFormat(Qt.TextFormat.PlainText)
    message_box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    if accept_label:
        message_box.addButton(accept_label, QMessageBox.ButtonRole.AcceptRole).clicked.connect(
            lambda: on_confirmed()
        )
    message_box.setDefaultButton(dismiss_button)
    message_box.setModal(False)
    message_box.show()
    return message_box


def show_text_dialog(
    parent: QWidget,
    title: str,
    prompt: str,
    on_submitted: Callable[[str], object],
    options: list[str] | None = None,
) -> None:
    """Prompt for a line of text or one of `options`, and pass a non-blank value to `on_submitted`."""
    dialog = QInputDialog(parent)
    dialog.setWindowTitle(title)
    dialog.setLabelText(prompt)
    if options:
        dialog.setComboBoxItems(options)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.textValueSelected.connect(lambda text: text.strip() and on_submitted(text.strip()))
    dialog.show()


def show_path_dialog(
    parent: QWidget | None,
    title: str,
    path_type: Literal["file", "folder", "new file"],
    initial_path: Path,
    on_selected: Callable[[Path], object],
    name_filter: str = "",
) -> QFileDialog:
    """Show a non-modal file dialog, and pass the selected path to `on_selected`.

    `name_filter` is a Qt name filter. A new file without a suffix gets that of `initial_path`.
    """
    dialog = QFileDialog(parent, title, str(initial_path), name_filter)
    if path_type == "new file":
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix(initial_path.suffix)
    else:
        file_modes = QFileDialog.FileMode
        dialog.setFileMode(file_modes.Directory if path_type == "folder" else file_modes.ExistingFile)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.fileSelected.connect(lambda selected_path: on_selected(Path(selected_path)))
    dialog.show()
    return dialog
