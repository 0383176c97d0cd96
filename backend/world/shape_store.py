"""The drawn shapes of a cell, stored so that they survive a restart."""

from pathlib import Path
from typing import Literal

import numpy as np
from filelock import FileLock

from backend.common.files import get_data_directory, read_json, write_atomically
from backend.config.base import StrictModel
from backend.domain.selection import DrawnShape


class _StoredShape(StrictModel):
    form: Literal["box", "cylinder"]
    role: Literal["target", "obstacle"]
    center_m: tuple[float, float, float]
    size_m: tuple[float, float, float]
    yaw_rad: float = 0.0


class _ShapeFile(StrictModel):
    version: Literal[1] = 1
    shapes: dict[str, _StoredShape]


def get_shape_file_path(cell_name: str) -> Path:
    """Return the path of the file that holds the shapes of `cell_name`."""
    return get_data_directory() / "shapes" / f"{cell_name}.json"


def load_shapes(cell_name: str) -> list[DrawnShape]:
    """Load the shapes of `cell_name`. Raise `InputError` if their file is invalid."""
    return [
        DrawnShape(
            name, shape.form, shape.role, np.array(shape.center_m), np.array(shape.size_m), shape.yaw_rad
        )
        for name, shape in _read_shapes(get_shape_file_path(cell_name)).items()
    ]


def store_shape(cell_name: str, shape_name: str, shape: DrawnShape | None) -> None:
    """Store `shape` as `shape_name`, or delete that name if it is None. Other consoles' shapes are kept."""
    path = get_shape_file_path(cell_name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        shapes = {name: stored for name, stored in _read_shapes(path).items() if name != shape_name}
        if shape:
            shapes[shape_name] = _StoredShape(
                form=shape.geometry_type,
                role=shape.role,
                center_m=tuple(shape.center_m),
                size_m=tuple(shape.size_m),
                yaw_rad=shape.yaw,
            )
        write_atomically(path, _ShapeFile(shapes=shapes).model_dump_json(indent=2).encode())


def _read_shapes(path: Path) -> dict[str, _StoredShape]:
    return read_json(path, _ShapeFile).shapes if path.exists() else {}
