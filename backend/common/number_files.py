"""Reads numbers from `.npy` arrays, delimited text and YAML."""

import csv
import io
import math
import re
import tokenize
from pathlib import Path

import numpy as np

from backend.common.errors import InputError
from backend.common.files import read_text, translate_os_errors
from backend.common.serialization import Array

# A spreadsheet's error values, such as #N/A and #DIV/0!, are cells and not comments.
COMMENT_PATTERN = re.compile(r"#(?!N/A|[A-Z/0]+[!?]|#+[,;\t]).*")

_MAX_YAML_DEPTH = 50
_MAX_MATRIX_SIZE = 16


def open_npy_array(path: Path) -> Array:
    """Map a `.npy` file. Reads only its header, and never unpickles. Raises `InputError` if invalid."""
    try:
        with translate_os_errors(path):
            return np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError, SyntaxError, OverflowError, tokenize.TokenError) as error:
        raise InputError(
            f"{path}: not a complete .npy array of numbers. Write it with numpy.save."
        ) from error


def split_table_rows(path: Path, text: str) -> list[tuple[int, list[str]]]:
    """Return the line number and the cells of each row that is not empty.

    The delimiter is the first of semicolon, tab, comma and vertical bar that most lines have, or else spaces.
    """
    lines = [line for line in text.splitlines() if line.strip() and not COMMENT_PATTERN.match(line)]
    delimiter = next((mark for mark in ";\t,|" if 2 * sum(mark in line for line in lines) > len(lines)), " ")
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = []
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append((reader.line_num, cells))
    except csv.Error as error:
        raise InputError(f"{path}: line {reader.line_num} is not a row of a table: {error}.") from error
    return rows


def parse_number(text: str) -> float | None:
    """Parse one cell, which may have a decimal comma. Return None unless it is a finite number."""
    try:
        number = float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def read_matrix(path: Path) -> Array:
    """Return the numbers of a small `.npy` or text matrix, row by row. Raise `InputError` if invalid."""
    if path.suffix.lower() == ".npy":
        array = open_npy_array(path)
        if array.dtype.kind not in "fiu" or array.size > _MAX_MATRIX_SIZE:
            raise InputError(f"{path}: holds {array.dtype} of shape {array.shape}, and not one small matrix.")
        return np.array(array, float).ravel()
    numbers: list[float | None] = []
    text = re.sub(r"(?:np\.)?array\(|\[|\]\)?", "", COMMENT_PATTERN.sub("", read_text(path)))
    for line_number, cells in split_table_rows(path, text):
        row = [parse_number(word) for cell in cells for word in cell.split()]
        if None not in row:
            numbers += row
        elif numbers or 2 * row.count(None) < len(row):  # A title may precede the matrix.
            raise InputError(f"{path}: line {line_number} must hold only finite numbers.")
    return np.array(numbers, float)


def convert_to_numbers(path: Path, key: str, content: object) -> Array:
    """Flatten a number, list or matrix of a parsed file. Raise `InputError`, naming `key`, if invalid."""
    if isinstance(content, dict):  # ROS and OpenCV write {rows, cols, data}.
        content = content.get("data")
    rows = content if isinstance(content, list) else [content]
    cells = [
        cell
        for row in rows[: _MAX_MATRIX_SIZE + 1]
        for cell in (row[: _MAX_MATRIX_SIZE + 1] if isinstance(row, list) else [row])
    ]
    numbers = [parse_number(str(cell)) if isinstance(cell, str | float | int) else None for cell in cells]
    if None in numbers or len(numbers) > _MAX_MATRIX_SIZE:
        raise InputError(f"{path}: {key} must hold only finite numbers, and at most {_MAX_MATRIX_SIZE}.")
    return np.array(numbers, float)


def read_yaml_content(path: Path) -> object:
    """Return the first document of a YAML file, with every scalar as a string. Raises `InputError`.

    YAML 1.1 would read `1e-05` as text anyway, and this loader ignores tags such as `!!opencv-matrix`.
    """
    import yaml

    text = read_text(path).replace("%YAML:1.0", "", 1)  # OpenCV's header is not valid YAML.
    try:
        depth = 0
        for event in yaml.parse(text, yaml.CBaseLoader):  # Deep nesting would overflow the loader's stack.
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_YAML_DEPTH:
                raise InputError(f"{path}: nested more than {_MAX_YAML_DEPTH} levels deep.")
        return next(yaml.load_all(text, yaml.CBaseLoader), None)
    except yaml.YAMLError as error:
        description = " ".join(str(error).replace('"<unicode string>", ', "").split())
        raise InputError(f"{path}: not valid YAML: {description[:300]}.") from error
