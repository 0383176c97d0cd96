"""The dialog that creates, opens, edits and saves a cell file."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QSize, Qt
from PySide6.QtWidgets import (
    QDialog,
    QDoubleSpinBox,
    QFormLayout,
    QLayout,
    QLineEdit,
    QMenu,
    QTabWidget,
    QWidget,
)

from backend.common.errors import InputError
from backend.config.cell_document import CellDocument, CellValues
from backend.config.gripper import STOCK_GRIPPERS, GripperModelName
from backend.devices.health_check import DetectedCamera
from backend.robot.arm_loader import load_arm_description
from widgets.common.background_tasks import run_file_task
from widgets.common.components import (
    create_button,
    create_column_layout,
    create_combo_box,
    create_label,
    create_row_layout,
)
from widgets.common.dialogs import show_confirmation_dialog, show_path_dialog
from widgets.common.theme import set_style_properties
from widgets.common.window_placement import resize_within_screen
from widgets.setup.cell_tables import BoxTable, CameraTable
from widgets.setup.device_form import ARM_LABELS, DeviceForm
from widgets.state.console_state import ConsoleState

_NAME_FILTER = "Cell files (*.toml)"
_NAME_HINT = "The calibration, named poses and drawn shapes belong to the cell's name."
_NEW_DOCUMENTS: dict[str, Callable[[], CellDocument]] = {
    **{
        f"Simulated {label}": partial(CellDocument.create_simulated, name)
        for name, label in ARM_LABELS.items()
    },
    "Two simulated Pandas": partial(CellDocument.create_simulated, "dual-panda"),
    "Simulated arm from a URDF": CellDocument.create_with_urdf,
    "Real Franka": partial(CellDocument.create_real, "franka"),
    "Real arm through ROS 2": partial(CellDocument.create_real, "ros2"),
}


class CellDialog(QDialog):
    """Editor of a cell file. A running console keeps its cell until `switch_cell` opens the saved file.

    `discover_cameras` runs on a worker thread, and may raise `InputError`.
    """

    def __init__(
        self,
        parent: QWidget,
        state: ConsoleState,
        document: CellDocument,
        discover_cameras: Callable[[], Sequence[DetectedCamera]],
        switch_cell: Callable[[Path], None] | None,
    ) -> None:
        super().__init__(parent)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        resize_within_screen(self, QSize(860, 300))
        self._discover_cameras = discover_cameras
        self._switch_cell = switch_cell
        self.message_label = create_label(_NAME_HINT, "muted", word_wrap=True)
        self.device_form = DeviceForm()
        self.device_form.gripper_changed.connect(self._replace_stock_fingers)
        self.tab_widget = QTabWidget()
        for title, layout in (
            ("Arm and gripper", create_column_layout(self.device_form, None)),
            ("Name and tool", self._create_tool_form()),
            ("Cameras", self._create_camera_page()),
            ("Workspace and boxes", self._create_box_page(state)),
        ):
            self.tab_widget.addTab(page := QWidget(), title)
            layout.setContentsMargins(0, 10, 0, 0)
            page.setLayout(layout)
        self.manipulator_combo_box = create_combo_box(
            dict[str, str](), self._select_manipulator, "The arm whose tables are shown"
        )
        self.tab_widget.setCornerWidget(self.manipulator_combo_box)
        self.new_menu = QMenu(self)
        for label, create_document in _NEW_DOCUMENTS.items():
            self.new_menu.addAction(label, partial(self._replace_document, create_document))
        new_button = create_button("New", lambda: None)
        new_button.setMenu(self.new_menu)
        self.save_button = create_button("Save", self._save_document, "accent")
        self.use_button = create_button("Save and use", partial(self._save_document, should_switch=True))
        self.use_button.setToolTip("Restart the console on this cell")
        self.use_button.setEnabled(switch_cell is not None)
        self.close_button = create_button("Close", self.close)
        button_row = create_row_layout(
            new_button,
            create_button("Open…", self._prompt_open),
            None,
            create_button("Save as…", self._prompt_save),
            self.save_button,
            self.use_button,
            self.close_button,
        )
        self.setLayout(create_column_layout(self.tab_widget, self.message_label, button_row, margin=12))
        self._show_document(document)

    def _create_tool_form(self) -> QLayout:
        self.name_field = QLineEdit()
        self.table_field = _create_number_field(" mm", -2000, 2000)
        self.finger_length_field = _create_number_field(" mm", 0, 1000)
        self.load_field = _create_number_field(" kg", 0, 10, decimals=3)
        self.load_center_fields = [_create_number_field(" mm", -1000, 1000) for _ in "xyz"]
        self.base_fields = [_create_number_field(" mm", -1500, 1500) for _ in "xyz"]
        self.base_yaw_field = _create_number_field("°", -360, 360, decimals=2)
        self._base_row = create_row_layout(*self.base_fields, self.base_yaw_field)
        self._tool_form = form_layout = QFormLayout()
        form_layout.addRow("Name", self.name_field)
        form_layout.addRow("Table height above the base", self.table_field)
        form_layout.addRow("Its base in the cell: x, y, z, yaw", self._base_row)
        form_layout.addRow("Finger length", self.finger_length_field)
        form_layout.addRow("Payload beyond the stock gripper", self.load_field)
        form_layout.addRow(
            "Its center: x, y, z in the hand frame", create_row_layout(*self.load_center_fields)
        )
        return form_layout

    def _create_camera_page(self) -> QLayout:
        table = self.camera_table = CameraTable()
        self.discover_button = create_button("Discover", self._start_discovery)
        self._add_camera_buttons = (
            create_button("Add a RealSense", table.add_camera),
            create_button("Add a ROS 2 camera", partial(table.add_camera, kind="ros2")),
        )
        remove_button = create_button("Remove", lambda: table.removeRow(table.currentRow()))
        return create_column_layout(
            table, create_row_layout(self.discover_button, *self._add_camera_buttons, remove_button, None)
        )

    def _create_box_page(self, state: ConsoleState) -> QLayout:
        table = self.box_table = BoxTable(state)
        self.add_keep_out_button = create_button("Add keep-out box", partial(table.add_box, "keep_out"))
        add_clear_button = create_button("Add clear box", partial(table.add_box, "clear"))
        add_clear_button.setToolTip("Declare that a space which no camera sees is empty")
        button_row = create_row_layout(
            self.add_keep_out_button,
            add_clear_button,
            create_button("Remove", table.remove_current_box),
            None,
            create_label(
                "In mm, in the base frame. Type the bounds, or drag the handles in the 3D view.", "muted"
            ),
        )
        return create_column_layout(table, button_row)

    def _show_document(self, document: CellDocument) -> None:
        self.document = document
        cell = document.cell
        self.setWindowTitle(f"Cell setup: {document.path or 'not saved'}")
        self.name_field.setText(cell.name)
        self.manipulator_combo_box.clear()
        for name in cell.manipulators:
            self.manipulator_combo_box.addItem(f"Arm: {name}", name)
        self.manipulator_combo_box.setCurrentIndex(self.manipulator_combo_box.findData(cell.manipulator))
        self.manipulator_combo_box.setVisible(bool(cell.manipulators))
        self._tool_form.setRowVisible(self._base_row, bool(cell.manipulators))
        for field, length_m in zip(self.base_fields, cell.base.position_m, strict=True):
            field.setValue(length_m * 1000)
        self.base_yaw_field.setValue(cell.base.yaw_deg)
        self.device_form.show_document(document)
        for widget in (self.discover_button, *self._add_camera_buttons):
            widget.setEnabled(cell.is_real)
        self.load_field.setValue(cell.tool.load_kg)
        lengths_m = (cell.table_z_m, cell.tool.finger_length_m, *cell.tool.load_centre_m)
        for field, length_m in zip(self._length_fields, lengths_m, strict=True):
            field.setValue(length_m * 1000)
        self.camera_table.show_cell(cell)
        self.box_table.show_cell(cell)
        self._saved_values = self._read_values()

    def _select_manipulator(self, name: str) -> None:
        # The box shows the present arm until any unsaved changes are discarded.
        self.manipulator_combo_box.setCurrentIndex(
            self.manipulator_combo_box.findData(self.document.cell.manipulator)
        )
        self._confirm_discard(lambda: self._show_document(self.document.select_manipulator(name)))

    def _replace_stock_fingers(self, previous_model: GripperModelName, model: GripperModelName) -> None:
        if (
            round(self.finger_length_field.value() / 1000, 7)
            == STOCK_GRIPPERS[previous_model].finger_length_m
        ):
            self.finger_length_field.setValue(STOCK_GRIPPERS[model].finger_length_m * 1000)

    @property
    def _length_fields(self) -> tuple[QDoubleSpinBox, ...]:
        return self.table_field, self.finger_length_field, *self.load_center_fields

    def _read_values(self) -> CellValues:
        table_z_m, finger_length_m, *load_center_m = (
            round(field.value() / 1000, 7) for field in self._length_fields
        )
        tool_values = {"load_kg": self.load_field.value(), "load_centre_m": load_center_m}
        is_stock = finger_length_m == STOCK_GRIPPERS[self.device_form.gripper_model].finger_length_m
        if not is_stock or self.document.get_written_value("tool", "finger_length_m") is not None:
            tool_values["finger_length_m"] = finger_length_m
        return {
            "name": self.name_field.text().strip(),
            "table_z_m": table_z_m,
            "base": {
                "position_m": [round(field.value() / 1000, 7) for field in self.base_fields],
                "yaw_deg": self.base_yaw_field.value(),
            },
            **self.device_form.read_values(),
            "cameras": self.camera_table.read_values(),
            "tool": tool_values,
            **self.box_table.read_values(),
        }

    def _confirm_discard(self, on_confirmed: Callable[[], object]) -> None:
        try:
            is_modified = self._read_values() != self._saved_values
        except InputError:
            is_modified = True
        if is_modified:
            text = "Your changes to the cell are not saved."
            show_confirmation_dialog(self, "Cell setup", text, "Discard them", on_confirmed)
        else:
            on_confirmed()

    def done(self, result: int) -> None:
        self._confirm_discard(partial(super().done, result))

    def _replace_document(self, load_document: Callable[[], CellDocument]) -> None:
        self._confirm_discard(
            lambda: run_file_task(self, load_document, self._show_document, self._show_error)
        )

    def _prompt_open(self) -> None:
        def open_file(path: Path) -> None:
            self._replace_document(partial(CellDocument.load_file, path))

        show_path_dialog(
            self, "Open a cell", "file", self.document.path or Path.cwd(), open_file, _NAME_FILTER
        )

    def _prompt_save(self, should_switch: bool = False) -> None:
        initial_path = self.document.path or Path.cwd() / "cell.toml"
        write_file = partial(self._write_file, should_switch=should_switch)
        show_path_dialog(self, "Save the cell", "new file", initial_path, write_file, _NAME_FILTER)

    def _save_document(self, should_switch: bool = False) -> None:
        if self.document.path:
            self._write_file(self.document.path, should_switch)
        else:
            self._prompt_save(should_switch)

    def _write_file(self, path: Path, should_switch: bool) -> None:
        def save_and_check_arm(new_values: CellValues) -> str:
            self.document.save_changes(self._saved_values, new_values, path)
            cell = self.document.cell
            try:
                if cell.arm.urdf != str(cell.published_urdf_path):  # which exists only after a connection
                    load_arm_description(cell.arm)
            except InputError as error:
                return str(error)
            return ""

        def handle_saved(arm_error: str) -> None:
            self.setEnabled(True)
            self._show_document(self.document)
            if arm_error:
                self._show_error(f"Saved {path}, but its arm cannot be loaded. {arm_error}")
                return
            self._show_message(f"Saved {path}. A console uses it from its next start.", "good")
            if should_switch and self._switch_cell:
                self._switch_cell(path)

        try:
            save_changes = partial(save_and_check_arm, self._read_values())
        except InputError as error:
            self._show_error(str(error))
            return
        self.setEnabled(False)  # An edit during the write would be lost.
        run_file_task(self, save_changes, handle_saved, self._show_error)

    def _start_discovery(self) -> None:
        def add_cameras(cameras: Sequence[DetectedCamera]) -> None:
            names = ", ".join(f"{camera.model} {camera.serial}" for camera in cameras) or "no camera"
            self._show_message(
                f"Found {names}. Added {self.camera_table.add_cameras(cameras)}; check each mount."
            )

        self._show_message("Looking for cameras…")
        run_file_task(self, self._discover_cameras, add_cameras, self._show_error)

    def _show_message(self, text: str, severity: str = "muted") -> None:
        self.message_label.setText(text)
        set_style_properties(self.message_label, tone=severity)

    def _show_error(self, text: str) -> None:
        self.setEnabled(True)
        self._show_message(text, "bad")


def _create_number_field(suffix: str, minimum: float, maximum: float, decimals: int = 1) -> QDoubleSpinBox:
    return QDoubleSpinBox(suffix=suffix, decimals=decimals, minimum=minimum, maximum=maximum)
