"""Opens the cell setup dialog of a console."""

from collections.abc import Callable
from pathlib import Path

from app.ipc.launch_options import LaunchOptions
from backend.common.errors import DeviceError, InputError
from backend.config.cell_document import CellDocument
from backend.devices.health_check import DetectedCamera
from widgets.common.window_placement import move_to_bottom
from widgets.setup.cell_dialog import CellDialog
from widgets.windows.main_window import MainWindow


def load_cell_document(launch_options: LaunchOptions) -> CellDocument:
    """Load the console's cell file, or else copy the built-in cell. Raise `InputError` if it is invalid."""
    cell = launch_options.cell
    return CellDocument.load_file(cell) if isinstance(cell, Path) else CellDocument.create_simulated()


def open_cell_dialog(
    window: MainWindow, document: CellDocument, switch_cell: Callable[[Path], None] | None
) -> CellDialog:
    """Show the dialog for `document`, or raise the one that is open."""
    if (dialog := window.findChild(CellDialog)) is None:
        dialog = CellDialog(window, window.state, document, _discover_cameras, switch_cell)
        move_to_bottom(dialog, window)
    dialog.show()
    dialog.raise_()
    dialog.activateWindow()
    return dialog


def _discover_cameras() -> list[DetectedCamera]:
    from app.doctor.probes import SubprocessProbe
    from hardware.registry import diagnose_cameras

    try:
        return SubprocessProbe(diagnose_cameras, []).wait_for_result()
    except DeviceError as error:
        raise InputError(str(error)) from error
