"""Editing of manually drawn boxes and cylinders, for objects without valid depth such as glass and steel."""

import itertools
import math

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QDoubleSpinBox, QFormLayout, QWidget

from backend.common.serialization import Array
from backend.domain.selection import DrawnShape
from backend.events.commands import DrawShapeCommand, EraseShapeCommand
from widgets.common.components import (
    create_button,
    create_column_layout,
    create_combo_box,
    create_label,
    create_row_layout,
)
from widgets.state.console_state import ConsoleState

_DEFAULT_HEIGHT_M = 0.1
_MIN_SIZE_M = 0.005


def create_shape_from_corners(
    corner_m: Array, opposite_corner_m: Array, existing_shapes: tuple[DrawnShape, ...]
) -> DrawnShape:
    """Return a uniquely named box obstacle whose footprint spans `corner_m` to `opposite_corner_m`."""
    used_names = {shape.name for shape in existing_shapes}
    name = next(name for number in itertools.count(1) if (name := f"shape {number}") not in used_names)
    size_m = np.maximum(np.abs(opposite_corner_m - corner_m), (_MIN_SIZE_M, _MIN_SIZE_M, _DEFAULT_HEIGHT_M))
    return DrawnShape(
        name, "box", "obstacle", (corner_m + opposite_corner_m) / 2 + (0, 0, _DEFAULT_HEIGHT_M / 2), size_m
    )


class ShapeDialog(QDialog):
    """Shape editor. It sends each change immediately, so that the camera overlays show the result."""

    def __init__(self, parent: QWidget, state: ConsoleState, shape: DrawnShape) -> None:
        super().__init__(parent)
        self.setWindowTitle("Drawn shapes")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._state = state
        self._shapes = {listed_shape.name: listed_shape for listed_shape in (*state.scene.shapes, shape)}
        self.shape_combo_box = create_combo_box(
            {name: name for name in self._shapes}, self._load_shape, "Shape"
        )
        self.form_combo_box = create_combo_box(
            {"box": "Box", "cylinder": "Upright cylinder"}, lambda _: self._send_shape(), "Form"
        )
        role_labels = {"obstacle": "Obstacle: keep away from it", "target": "Target: click it to grasp it"}
        self.role_combo_box = create_combo_box(role_labels, lambda _: self._send_shape(), "Role")
        self.position_fields = [
            self._create_number_field(prefix, -3000, 3000, " mm") for prefix in ("x ", "y ", "z ")
        ]
        self.size_fields = [
            self._create_number_field(f"{axis_name} ", _MIN_SIZE_M * 1000, 2000, " mm") for axis_name in "xyz"
        ]
        self.yaw_field = self._create_number_field("", -180, 180, "°")
        form_layout = QFormLayout()
        form_layout.addRow("Shape", self.shape_combo_box)
        form_layout.addRow("Form", self.form_combo_box)
        form_layout.addRow("Role", self.role_combo_box)
        form_layout.addRow("Middle of its base", create_row_layout(*self.position_fields))
        form_layout.addRow("Size", create_row_layout(*self.size_fields))
        form_layout.addRow("Turned by", self.yaw_field)
        note_label = create_label(
            "Depth never clears a drawn shape. Erase it when the object has gone.", "muted"
        )
        self.erase_button = create_button("Erase", self._erase_shape)
        button_row = create_row_layout(self.erase_button, None, create_button("Done", self.close, "accent"))
        self.setLayout(create_column_layout(form_layout, note_label, button_row, margin=14, spacing=10))
        self._load_shape(shape.name)

    def _create_number_field(
        self, prefix: str, minimum: float, maximum: float, unit_suffix: str
    ) -> QDoubleSpinBox:
        field = QDoubleSpinBox(
            prefix=prefix, suffix=unit_suffix, decimals=0, minimum=minimum, maximum=maximum, singleStep=5
        )
        field.setKeyboardTracking(False)
        field.valueChanged.connect(lambda _: self._send_shape())
        return field

    def _load_shape(self, shape_name: str) -> None:
        shape = self._shapes[shape_name]
        for combo_box, current_value in (
            (self.shape_combo_box, shape_name),
            (self.form_combo_box, shape.geometry_type),
            (self.role_combo_box, shape.role),
        ):
            combo_box.setCurrentIndex(combo_box.findData(current_value))
        base_center_m = shape.center_m - shape.size_m * (0, 0, 0.5)
        field_values = (*base_center_m * 1000, *shape.size_m * 1000, math.degrees(shape.yaw))
        for field, field_value in zip(
            (*self.position_fields, *self.size_fields, self.yaw_field), field_values, strict=True
        ):
            field.blockSignals(True)
            field.setValue(field_value)
            field.blockSignals(False)
        self.size_fields[1].setEnabled(shape.geometry_type == "box")

    def _send_shape(self) -> None:
        base_center_m, size_m = (
            np.array([field.value() for field in fields]) / 1000
            for fields in (self.position_fields, self.size_fields)
        )
        shape_name, form, role = (
            combo_box.currentData()
            for combo_box in (self.shape_combo_box, self.form_combo_box, self.role_combo_box)
        )
        if form == "cylinder":
            size_m[1] = size_m[0]
        shape = DrawnShape(
            shape_name,
            form,
            role,
            base_center_m + size_m * (0, 0, 0.5),
            size_m,
            math.radians(self.yaw_field.value()),
        )
        self._shapes[shape_name] = shape
        self._state.send_command(DrawShapeCommand(shape))
        self._load_shape(shape_name)

    def _erase_shape(self) -> None:
        self._state.send_command(EraseShapeCommand(self.shape_combo_box.currentData()))
        self.close()
