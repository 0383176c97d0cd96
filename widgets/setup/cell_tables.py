"""The editable tables of a cell's cameras and boxes."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QComboBox, QHeaderView, QTableWidget, QTableWidgetItem

from backend.common.errors import InputError
from backend.config.base import AxisAlignedBox
from backend.config.cameras import CameraConfig, is_same_serial
from backend.config.cell import CellConfig
from backend.config.cell_document import BOX_LIST_KEYS
from backend.devices.health_check import DetectedCamera
from widgets.common.components import create_combo_box
from widgets.state.box_draft import DraftBox
from widgets.state.console_state import ConsoleState
from widgets.state.topics import StateTopic

_KEY_ROLE = Qt.ItemDataRole.UserRole
_INDEX_ROLE = Qt.ItemDataRole.UserRole + 1
_TOPIC_COLUMNS = {"color_topic": 3, "depth_topic": 4}
_BOX_LABELS = {"workspace": "Workspace", "keep_out": "Keep out", "clear": "Clear"}
_BOUND_HEADERS = [f"{axis} {bound}" for bound in ("min", "max") for axis in "xyz"]
_BOUND_COLUMNS = range(2, 8)
_MAX_BOUND_MM = 10_000
_NEW_BOX = AxisAlignedBox.model_construct(name="box", min_m=(0.6, 0.3, 0.0), max_m=(0.8, 0.5, 0.2))


class _TextTable(QTableWidget):
    def __init__(self, accessible_name: str, headers: Sequence[str]) -> None:
        super().__init__(0, len(headers))
        self.setAccessibleName(accessible_name)
        self.setHorizontalHeaderLabels(headers)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.verticalHeader().hide()
        self.setTabKeyNavigation(False)

    def get_item(self, row_index: int, column_index: int) -> QTableWidgetItem:
        """Return the item of a cell that has one."""
        item = self.item(row_index, column_index)
        assert item is not None
        return item

    def _append_row(self, texts: Sequence[str], is_first_editable: bool) -> QTableWidgetItem:
        """Append a row, and return its first item."""
        row_index = self.rowCount()
        self.insertRow(row_index)
        for column_index, text in enumerate(texts):
            self.setItem(row_index, column_index, QTableWidgetItem(text))
        first_item = self.get_item(row_index, 0)
        if not is_first_editable:
            first_item.setFlags(first_item.flags() & ~Qt.ItemFlag.ItemIsEditable)
        return first_item


class CameraTable(_TextTable):
    """Name, mount, and serial or topics of each camera. A saved one keeps its name, for its calibration."""

    def __init__(self) -> None:
        super().__init__("Cameras", ("Name", "Serial", "Mount", "Color topic", "Depth topic"))
        self._carrier_names: tuple[str, ...] = ("",)

    def show_cell(self, cell: CellConfig) -> None:
        """Replace the rows with the cameras of `cell`."""
        self._carrier_names = cell.manipulator_names
        self.setRowCount(0)
        for column_index in _TOPIC_COLUMNS.values():
            self.hideColumn(column_index)
        for name, camera in cell.cameras.items():
            self._append_camera(name, camera, is_new=False)

    def add_cameras(self, cameras: Sequence[DetectedCamera]) -> int:
        """Append each of `cameras` whose serial is not listed, and return their number."""
        serials = [self.get_item(row_index, 1).text() for row_index in range(self.rowCount())]
        new_cameras = [
            camera
            for camera in cameras
            if not any(is_same_serial(camera.serial, serial) for serial in serials)
        ]
        for camera in new_cameras:
            self.add_camera(camera.serial)
        return len(new_cameras)

    def add_camera(self, serial: str = "", kind: str = "realsense") -> None:
        """Append a fixed camera under an unused name."""
        used_names = {self.get_item(row_index, 0).text() for row_index in range(self.rowCount())}
        name = next(name for number in itertools.count(1) if (name := f"camera-{number}") not in used_names)
        self._append_camera(name, CameraConfig.model_construct(None, kind=kind, serial=serial), is_new=True)

    def read_values(self) -> dict[str, dict[str, str]]:
        """Return the `[cameras]` table. Raise `InputError` if two rows have one name."""
        cameras: dict[str, dict[str, str]] = {}
        for row_index in range(self.rowCount()):
            name_item = self.get_item(row_index, 0)
            if (name := name_item.text().strip()) in cameras:
                raise InputError(f"Two cameras are named {name!r}.")
            mount_combo_box = self.cellWidget(row_index, 2)
            assert isinstance(mount_combo_box, QComboBox)
            mount, _, carrier_name = mount_combo_box.currentData().partition("/")
            cameras[name] = {"kind": name_item.data(_KEY_ROLE), "mount": mount}
            if carrier_name:
                cameras[name]["manipulator"] = carrier_name
            for key, column_index in ({"serial": 1} | _TOPIC_COLUMNS).items():
                if text := self.get_item(row_index, column_index).text().strip():
                    cameras[name][key] = text
        return cameras

    def _append_camera(self, name: str, camera: CameraConfig, is_new: bool) -> None:
        texts = (name, camera.serial or "", "", camera.color_topic or "", camera.depth_topic or "")
        self._append_row(texts, is_new).setData(_KEY_ROLE, camera.kind)
        if camera.kind == "ros2":
            for column_index in _TOPIC_COLUMNS.values():
                self.showColumn(column_index)
        mounts = {"fixed": "Fixed"} | {
            (f"wrist/{carrier}" if carrier else "wrist"): f"Wrist of {carrier}" if carrier else "Wrist"
            for carrier in self._carrier_names
        }
        mount_combo_box = create_combo_box(mounts, lambda _: None, "Mount")
        if camera.mount == "wrist":
            carrier_name = camera.manipulator or self._carrier_names[0]
            mount_combo_box.setCurrentIndex(1 + self._carrier_names.index(carrier_name))
        self.setCellWidget(self.rowCount() - 1, 2, mount_combo_box)


class BoxTable(_TextTable):
    """The workspace, in the first row, and the keep-out and clear boxes. Bounds are in millimeters.

    While it is shown, `state.box_draft` mirrors it, so the views draw its boxes and a drag edits them.
    """

    def __init__(self, state: ConsoleState) -> None:
        super().__init__("Boxes", ("Role", "Name", *_BOUND_HEADERS))
        self._box_draft = state.box_draft
        self._new_indices = itertools.count(-1, -1)
        self.itemChanged.connect(self._publish_draft)
        self.currentCellChanged.connect(self._publish_draft)
        unsubscribe = state.subscribe(StateTopic.BOX_DRAFT, self._apply_draft)
        self.destroyed.connect(lambda: unsubscribe())

    def show_cell(self, cell: CellConfig) -> None:
        """Replace the rows with the boxes of `cell`."""
        with self._edit_rows():
            self.setRowCount(0)
            self._append_box("workspace", 0, cell.tcp_bounds)
            for key, boxes in zip(BOX_LIST_KEYS, (cell.keep_out, cell.clear), strict=True):
                for index, box in enumerate(boxes):
                    self._append_box(key, index, box)
            self.setCurrentCell(0, 1)

    def add_box(self, key: str) -> None:
        """Append a box to the list `key`, and select its name."""
        with self._edit_rows():
            self._append_box(key, next(self._new_indices), _NEW_BOX)
            self.setCurrentCell(self.rowCount() - 1, 1)
        self.setFocus()

    def remove_current_box(self) -> None:
        """Remove the selected box, unless it is the workspace."""
        if self.currentRow() > 0:
            with self._edit_rows():
                self.removeRow(self.currentRow())

    def read_values(self) -> dict[str, Any]:
        """Return the workspace and the box lists as `CellValues`. Raise `InputError` for a bad bound."""
        values: dict[str, Any] = {key: {} for key in BOX_LIST_KEYS}
        for row_index in range(self.rowCount()):
            box = self._read_box(row_index)
            box_values = {"name": box.name, "min_m": list(box.min_m), "max_m": list(box.max_m)}
            if box.role in BOX_LIST_KEYS:
                values[box.role][self.get_item(row_index, 0).data(_INDEX_ROLE)] = box_values
            else:
                values[box.role] = box_values
        return values

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._publish_draft()

    def hideEvent(self, event: QHideEvent) -> None:
        super().hideEvent(event)
        self._box_draft.set_boxes({}, -1)

    def _read_box(self, row_index: int) -> DraftBox:
        name = self.get_item(row_index, 1).text()
        bounds_m = []
        for column_index, header in zip(_BOUND_COLUMNS, _BOUND_HEADERS, strict=True):
            text = self.get_item(row_index, column_index).text()
            try:
                bound_mm = float(text)
            except ValueError:
                bound_mm = math.nan
            if not abs(bound_mm) <= _MAX_BOUND_MM:
                raise InputError(
                    f"{header} of {name!r} must be a number of millimeters within ±{_MAX_BOUND_MM}, "
                    f"such as -12.5, got {text[:40]!r}."
                )
            bounds_m.append(round(bound_mm / 1000, 7))
        for axis, lower_m, upper_m in zip("xyz", bounds_m, bounds_m[3:], strict=False):
            if lower_m >= upper_m:
                raise InputError(
                    f"{axis} min of {name!r} must be less than {axis} max, "
                    f"got {lower_m * 1000:g} and {upper_m * 1000:g}."
                )
        role = self.get_item(row_index, 0).data(_KEY_ROLE)
        return DraftBox(role, name, tuple(bounds_m[:3]), tuple(bounds_m[3:]))

    @contextlib.contextmanager
    def _edit_rows(self) -> Iterator[None]:
        """Publish the draft once, on exit, because rows are incomplete meanwhile."""
        with QSignalBlocker(self):
            yield
        self._publish_draft()

    def _publish_draft(self) -> None:
        if self.isVisible():
            boxes = {}
            for row_index in range(self.rowCount()):
                with contextlib.suppress(InputError):  # Saving reports it.
                    boxes[row_index] = self._read_box(row_index)
            self._box_draft.set_boxes(boxes, self.currentRow())

    def _apply_draft(self) -> None:
        """Show the selection and the bounds that a drag has set."""
        row_index = self._box_draft.selected_index
        if (box := self._box_draft.boxes.get(row_index)) is None:
            return
        with QSignalBlocker(self):
            if row_index != self.currentRow():
                self.setCurrentCell(row_index, 1)
            for column_index, text in zip(_BOUND_COLUMNS, _format_bounds(box), strict=True):
                self.get_item(row_index, column_index).setText(text)

    def _append_box(self, key: str, index: int, box: AxisAlignedBox) -> None:
        role_item = self._append_row(
            (_BOX_LABELS[key], box.name, *_format_bounds(box)), is_first_editable=False
        )
        role_item.setData(_KEY_ROLE, key)
        role_item.setData(_INDEX_ROLE, index)


def _format_bounds(box: AxisAlignedBox | DraftBox) -> list[str]:
    return [f"{round(bound_m * 1000, 4) + 0.0:.10g}" for bound_m in (*box.min_m, *box.max_m)]
