"""Edits a cell file, and keeps its comments, layout and other keys."""

import tomllib
import unicodedata
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any, Literal, Self

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Array, Table

from backend.common.errors import InputError
from backend.common.files import read_text, translate_os_errors, write_atomically
from backend.config.arm import ArmConfig
from backend.config.cell import CellConfig, list_shipped_cells, parse_cell, resolve_cell_path
from backend.config.manipulator import ManipulatorConfig

BOX_LIST_KEYS = ("keep_out", "clear")
_REMOVAL_MARKER = "posedeck: remove this header"

# Keys and values as in the file, except that each list of boxes is a mapping. Its key is the box's index in
# the file, or any other number for a new box.
type CellValues = Mapping[Any, Any]


class CellDocument:
    """The text of a cell file and its configuration. `path` is None until a new cell is saved.

    The values of a manipulator's tables are read and written for the one that `cell` selects.
    """

    def __init__(self, text: str, cell: CellConfig, path: Path | None) -> None:
        self._text = text
        self.cell = cell
        self.path = path

    @classmethod
    def load_file(cls, path: Path) -> Self:
        """Load the cell file at `path`, or copy a shipped cell. Raise `InputError` if it is invalid."""
        file_path = resolve_cell_path(path)
        text = read_text(file_path)
        return cls(text, parse_cell(text, file_path), path if file_path == path else None)

    @classmethod
    def create_simulated(cls, shipped_name: str = "panda") -> Self:
        """Create an unsaved copy of a shipped cell."""
        document = cls.load_file(list_shipped_cells()[shipped_name])
        document.path = None
        return document

    @classmethod
    def create_with_urdf(cls) -> Self:
        """Create an unsaved copy of the simulated UR5's cell, which is valid once it names a URDF."""
        document = cls.create_simulated("ur5")
        old_values = {"arm": {"model": "ur5"}}
        text = _edit_text(document._text, old_values, {"name": "cell", "arm": {"urdf": ""}})
        return cls(text[text.index("version =") :], document.cell.model_copy(update={"name": "cell"}), None)

    @classmethod
    def create_real(cls, arm_kind: Literal["franka", "ros2"]) -> Self:
        """Create an unsaved real cell. A Franka's is valid once it has a host."""
        text = f'name = "cell"\n\n[arm]\nkind = "{arm_kind}"\n'
        if arm_kind == "franka":
            return cls(
                text,
                CellConfig.model_construct(name="cell", arm=ArmConfig.model_construct(kind=arm_kind)),
                None,
            )
        text += '\n[gripper]\nmodel = "robotiq_2f85"\n'
        return cls(text, CellConfig.model_validate(tomllib.loads(text)), None)

    def get_written_value(self, table_name: str, key: str) -> object:
        """Return a value as the file has it, without defaults and resolved paths, or else None."""
        tables = tomllib.loads(self._text)
        if self._is_manipulator_table(table_name):
            tables = list(tables["manipulators"].values())[self._manipulator_index]
        return tables.get(table_name, {}).get(key)

    def select_manipulator(self, name: str) -> Self:
        """Return this document with the manipulator `name` selected."""
        return type(self)(self._text, self.cell.select_manipulator(name), self.path)

    @property
    def _manipulator_index(self) -> int:
        return self.cell.manipulator_names.index(self.cell.manipulator)

    def _is_manipulator_table(self, table_name: str) -> bool:
        return bool(self.cell.manipulator) and table_name in ManipulatorConfig.model_fields

    def _nest_manipulator_tables(self, values: CellValues) -> CellValues:
        own_tables = {key: table for key, table in values.items() if self._is_manipulator_table(key)}
        other_values = {key: table for key, table in values.items() if key not in own_tables}
        return other_values | ({"manipulators": {self.cell.manipulator: own_tables}} if own_tables else {})

    def save_changes(self, old_values: CellValues, new_values: CellValues, path: Path) -> None:
        """Write the text to `path`, with the values that differ between `old_values` and `new_values`.

        Raise `InputError`, and write nothing, if the cell would be invalid or its file has since changed.
        """
        if path == self.path and path.exists() and read_text(path) != self._text:
            raise InputError(f"{path}: another program has changed it. Open it again, or save a copy.")
        try:
            text = _edit_text(self._text, *map(self._nest_manipulator_tables, (old_values, new_values)))
        except TOMLKitError as error:
            raise InputError(f"{path}: its layout cannot be edited, so nothing was saved: {error}") from error
        cell = parse_cell(text, path)
        with translate_os_errors(path):
            write_atomically(path.resolve(), text.encode())
        self._text = text
        self.cell = cell.select_manipulator(self.cell.manipulator)
        self.path = path


def _edit_text(text: str, old_values: CellValues, new_values: CellValues) -> str:
    # tomlkit writes new lines with LF, and appends them to a last line that has no line end.
    toml_document = tomlkit.parse(text.replace("\r\n", "\n").removesuffix("\n") + "\n")
    _apply_changes(toml_document, old_values, new_values)
    lines = [line for line in toml_document.as_string().split("\n") if _REMOVAL_MARKER not in line]
    return ("\r\n" if "\r\n" in text else "\n").join(lines)


def _apply_changes(table: MutableMapping[str, Any], old_values: CellValues, new_values: CellValues) -> None:
    written_keys = {unicodedata.normalize("NFC", key): key for key in table}  # camera and manipulator names
    for key in (old_values.keys() - new_values.keys()) & written_keys.keys():
        _remove_item(table, written_keys[key])
    for key, new_value in new_values.items():
        old_value = old_values.get(key, {})
        if new_value == old_value:
            continue
        item: Any = table[written_keys[key]] if key in written_keys else None
        if key in BOX_LIST_KEYS and isinstance(table, tomlkit.TOMLDocument):
            _apply_box_changes(table, key, old_value, new_value)
        elif isinstance(new_value, Mapping) and item is not None:
            _apply_changes(item, old_value, new_value)
        elif isinstance(item, Array):  # Its elements may have comments.
            for index, element in enumerate(new_value):
                if item[index] != element:
                    item[index] = element
        else:
            table[key] = new_value


def _remove_item(container: Any, key: str | int) -> None:
    """Remove a value or a table. A table's comment lines stay, because they may introduce the next one."""
    if isinstance(table := container[key], Table) and not table.is_super_table():
        for table_key in list(table):
            del table[table_key]
        table.comment(_REMOVAL_MARKER)
    else:
        del container[key]


def _apply_box_changes(
    table: MutableMapping[str, Any], key: str, old_boxes: CellValues, new_boxes: CellValues
) -> None:
    if key not in table:
        table[key] = list(new_boxes.values())
        return
    box_tables = table[key]
    for index, box in new_boxes.items():
        if index in old_boxes:
            _apply_changes(box_tables[index], old_boxes[index], box)
        else:
            box_tables.append(box)
    for index in sorted(old_boxes.keys() - new_boxes.keys(), reverse=True):
        _remove_item(box_tables, index)
