"""The settings of the contact motions that clicks ask for."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QDialog, QDoubleSpinBox, QFormLayout, QWidget

from widgets.common.components import create_button, create_column_layout, create_label, create_row_layout
from widgets.state.control_settings import ControlSettings, Setting


class ContactSettingsDialog(QDialog):
    """Non-modal editor. A change applies from the next click on."""

    def __init__(self, parent: QWidget, controls: ControlSettings) -> None:
        super().__init__(parent)
        self.setWindowTitle("Contact settings")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.angle_field = _create_field(controls.contact_angle_deg, -360, 360, "°")
        self.distance_field = _create_field(controls.contact_distance_mm, 0, 600, " mm")
        self.force_field = _create_field(controls.contact_force_n, 0, 100, " N")
        hinge_check_box = QCheckBox("The last measured point is on the hinge")
        hinge_check_box.setChecked(controls.uses_hinge_mark.value)
        hinge_check_box.toggled.connect(controls.uses_hinge_mark.set_value)
        form_layout = QFormLayout()
        form_layout.addRow("Angle (negative is clockwise)", self.angle_field)
        form_layout.addRow("Travel, depth or height", self.distance_field)
        form_layout.addRow("Force", self.force_field)
        form_layout.addRow(hinge_check_box)
        note_label = create_label(
            "Zero selects the motion's default. A change applies from the next click.", "muted"
        )
        button_row = create_row_layout(None, create_button("Close", self.close))
        self.setLayout(create_column_layout(form_layout, note_label, button_row, margin=12))


def _create_field(setting: Setting[float], minimum: float, maximum: float, suffix: str) -> QDoubleSpinBox:
    field = QDoubleSpinBox()
    field.setRange(minimum, maximum)
    field.setDecimals(0)
    field.setSuffix(suffix)
    field.setValue(setting.value)
    field.valueChanged.connect(setting.set_value)
    return field
