"""The rows of the cell dialog that choose the arm and the gripper, and how each is connected."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QFormLayout, QLineEdit, QWidget

from backend.config.arm import ArmConfig
from backend.config.cell_document import CellDocument
from backend.config.gripper import GripperConfig, GripperModelName
from widgets.common.components import create_button, create_combo_box, create_row_layout
from widgets.common.dialogs import show_path_dialog

ARM_LABELS = {"panda": "Franka Panda", "fr3": "Franka FR3", "ur5": "UR5", "gen3": "Kinova Gen3"}
_ARM_SOURCE_LABELS = {"urdf": "From a URDF or xacro file", "published": "As ROS 2 publishes it"}
_GRIPPER_LABELS = {"franka_hand": "Franka Hand", "robotiq_2f85": "Robotiq 2F-85"}
_GRIPPER_KIND_LABELS = {
    "franka": "The Franka's control box",
    "robotiq": "Modbus, by serial port or network",
    "ros2": "A ROS 2 action",
}
_FORCE_SENSING_LABELS = {"wrist": "A sensor at the wrist", "joints": "Joint torques", "none": "None"}
# (table, key) -> label and placeholder
_TEXT_ROWS = {
    ("arm", "urdf"): ("URDF", "A path, or package://NAME/FILE"),
    ("arm", "base_link"): ("Base link", "Inferred"),
    ("arm", "flange_link"): ("Flange link", "Inferred"),
    ("arm", "host"): ("Robot host", "The control box's address"),
    ("ros2", "setup_file"): ("ROS 2 setup file", "/opt/ros/jazzy/setup.bash, unless it is already sourced"),
    ("ros2", "namespace"): ("ROS 2 namespace", "/"),
    ("arm", "trajectory_action"): ("Trajectory action", ArmConfig.model_fields["trajectory_action"].default),
    ("arm", "wrench_topic"): ("Wrench topic", ArmConfig.model_fields["wrench_topic"].default),
    ("gripper", "serial_port"): ("Serial port", "/dev/ttyUSB0"),
    ("gripper", "host"): ("Or gripper host", "The address of a Modbus TCP controller"),
    ("gripper", "action"): ("Gripper action", GripperConfig.model_fields["action"].default),
}


class DeviceForm(QWidget):
    """Edits `[arm]`, `[gripper]` and `[ros2]`. It shows only the keys that the present choices use."""

    gripper_changed = Signal(str, str)  # Carries the previous model and the new one.

    def __init__(self) -> None:
        super().__init__()
        self._arm_kind = "mujoco"
        self._directory = Path.cwd()
        self.gripper_model: GripperModelName = "franka_hand"
        self._implied_gripper: tuple[str, str | None] | None = (
            None  # model and kind, if the file has no model
        )
        self.arm_combo_box = create_combo_box(dict[str, str](), self._update_rows, "Arm")
        self.force_combo_box = create_combo_box(_FORCE_SENSING_LABELS, self._update_rows, "Force sensing")
        self.gripper_combo_box = create_combo_box(_GRIPPER_LABELS, self._select_gripper, "Gripper")
        self.connection_combo_box = create_combo_box(
            dict[str, str](), self._update_rows, "Gripper connection"
        )
        self.fields = {key: QLineEdit(placeholderText=text) for key, (_, text) in _TEXT_ROWS.items()}
        self._urdf_row = create_row_layout(
            self.fields["arm", "urdf"], create_button("Browse…", self._prompt_urdf)
        )
        self._form = QFormLayout(self)
        self._form.setContentsMargins(0, 0, 0, 0)
        self._form.addRow("Arm", self.arm_combo_box)
        for key, (label, _) in _TEXT_ROWS.items():
            if key == ("arm", "wrench_topic"):
                self._form.addRow("Force sensing", self.force_combo_box)
            elif key == ("gripper", "serial_port"):
                self._form.addRow("Gripper", self.gripper_combo_box)
                self._form.addRow("Its connection", self.connection_combo_box)
            self.fields[key].setAccessibleName(label)
            self._form.addRow(label, self._urdf_row if key == ("arm", "urdf") else self.fields[key])

    def show_document(self, document: CellDocument) -> None:
        """Show the values as they are written in `document`."""
        cell = document.cell
        self._arm_kind = cell.arm.kind
        self._directory = document.path.parent if document.path else Path.cwd()
        for (table, key), field in self.fields.items():
            field.setText(str(document.get_written_value(table, key) or ""))
        arm_labels = ARM_LABELS | _ARM_SOURCE_LABELS
        source: str = cell.arm.model
        if document.get_written_value("arm", "urdf") is not None:
            source = "urdf"
        elif cell.arm.kind == "ros2" and document.get_written_value("arm", "model") is None:
            source = "published"
        if cell.arm.kind == "franka":
            arm_labels = {source: "Panda or FR3, as it reports"}
        elif cell.arm.kind != "ros2":
            del arm_labels["published"]
        _set_options(self.arm_combo_box, arm_labels, source)
        _set_options(self.force_combo_box, _FORCE_SENSING_LABELS, cell.arm.force_sensing)
        _set_options(self.gripper_combo_box, _GRIPPER_LABELS, cell.gripper.model)
        self.gripper_model = cell.gripper.model
        self._list_connections(cell.gripper_kind)
        is_implied = document.get_written_value("gripper", "model") is None
        self._implied_gripper = (
            (cell.gripper.model, self.connection_combo_box.currentData()) if is_implied else None
        )

    def read_values(self) -> dict[str, dict[str, Any]]:
        """Return the tables, with the keys that are shown and not empty."""
        tables: dict[str, dict[str, Any]] = {"arm": {}, "gripper": {}, "ros2": {}}
        if (self.gripper_model, self.connection_combo_box.currentData()) != self._implied_gripper:
            tables["gripper"]["model"] = self.gripper_model
        if (source := self.arm_combo_box.currentData()) in ARM_LABELS:
            tables["arm"]["model"] = source
        if self._arm_kind == "ros2":
            tables["arm"]["force_sensing"] = self.force_combo_box.currentData()
        if self._arm_kind != "mujoco":
            tables["gripper"]["kind"] = self.connection_combo_box.currentData()
        for (table, key), field in self.fields.items():
            # An empty URDF is written, so that validation refuses it and no default arm is used.
            if self._is_used(table, key) and ((text := field.text().strip()) or key == "urdf"):
                tables[table][key] = text
        return tables

    def _is_used(self, table: str, key: str) -> bool:
        source = self.arm_combo_box.currentData()
        gripper_kind = self.connection_combo_box.currentData()
        match table, key:
            case "arm", "urdf":
                return bool(source == "urdf")
            case "arm", "base_link" | "flange_link":
                return source in _ARM_SOURCE_LABELS
            case "arm", "host":
                return self._arm_kind == "franka"
            case "arm", _:
                has_force = self.force_combo_box.currentData() != "none"
                return self._arm_kind == "ros2" and (key != "wrench_topic" or has_force)
            case "gripper", _:
                return bool(gripper_kind == ("ros2" if key == "action" else "robotiq"))
        return self._arm_kind != "mujoco"  # A camera may use ROS 2 with any real arm.

    def _select_gripper(self, model: Any) -> None:
        previous_model, self.gripper_model = self.gripper_model, model
        self._list_connections(self.connection_combo_box.currentData())
        self.gripper_changed.emit(previous_model, model)

    def _list_connections(self, preferred_kind: str) -> None:
        if self.gripper_model == "robotiq_2f85":
            kinds = ["robotiq", "ros2"]
        else:
            kinds = ["franka", "ros2"] if self._arm_kind == "franka" else ["ros2"]
        labels = {kind: _GRIPPER_KIND_LABELS[kind] for kind in kinds}
        _set_options(self.connection_combo_box, {} if self._arm_kind == "mujoco" else labels, preferred_kind)
        self._update_rows()

    def _update_rows(self, _: object = None) -> None:
        self._form.setRowVisible(self.force_combo_box, self._arm_kind == "ros2")
        self._form.setRowVisible(self.connection_combo_box, self._arm_kind != "mujoco")
        for key, field in self.fields.items():
            self._form.setRowVisible(self._urdf_row if key == ("arm", "urdf") else field, self._is_used(*key))

    def _prompt_urdf(self) -> None:
        show_path_dialog(
            self,
            "Choose the arm's description",
            "file",
            self._directory,
            lambda path: self.fields["arm", "urdf"].setText(str(path)),
            "Robot descriptions (*.urdf *.xacro *.xml)",
        )


def _set_options(combo_box: QComboBox, labels: Mapping[str, str], selected_key: str) -> None:
    combo_box.clear()
    for key, label in labels.items():
        combo_box.addItem(label, key)
    combo_box.setCurrentIndex(max(combo_box.findData(selected_key), 0))
