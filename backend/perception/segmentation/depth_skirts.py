"""Finds skirts: table cells beside an object that a camera's spatial filter lifts into a slope."""

import numpy as np

from backend.common.jit import compile_kernel
from backend.common.serialization import Array

_MAX_WIDTH_RAD = 0.035
_MIN_SLOPE = 0.5  # a top, even a blurred one, has a flatter part
_MIN_NORMAL_Z = 0.45  # a side that is seen at an angle also rises along a row
_MAX_FOOT_HEIGHT_M = 0.015
_MAX_RIPPLE_M = 0.002
_MIN_TOP_HEIGHT_M = 0.02


@compile_kernel
def compute_skirt_mask(
    cells: Array,
    labels: Array,
    support_label: int,
    height_m: Array,
    normals: Array,
    range_m: Array,
    focal_length: float,
) -> Array:
    """Return which of the flat `cells` are on a short, steady slope that starts at the table.

    A slope up to another object is all skirt. One up to the object's own top is skirt below half that height,
    which is where the blurred side stands. The other arrays are grids, and `focal_length` is in cells.
    Only rows are searched, since the real front of a low object is such a slope along a column.
    """
    width = labels.shape[1]
    max_width_cells = round(_MAX_WIDTH_RAD * focal_length)
    is_skirt = np.zeros(labels.size, np.bool_)
    for cell in cells:
        v, u = divmod(np.int64(cell), width)
        for step in (-1, 1):
            if not 0 <= u - step < width or labels[v, u - step] != support_label:
                continue
            if height_m[v, u - step] > _MAX_FOOT_HEIGHT_M:
                continue
            min_rise_m = _MIN_SLOPE * range_m[v, u] / focal_length
            for cell_count in range(1, max_width_cells + 1):
                column = u + step * cell_count
                if not 0 <= column < width or labels[v, column] <= support_label:
                    break
                top_m = height_m[v, column]
                is_top = top_m < height_m[v, column - step] + min_rise_m
                if is_top or labels[v, column] != labels[v, u]:
                    max_height_m = top_m / 2 if is_top else top_m
                    for offset in range(cell_count if top_m > _MIN_TOP_HEIGHT_M else 0):
                        skirt_column = u + step * offset
                        is_skirt[cell + step * offset] |= height_m[v, skirt_column] < max_height_m and (
                            not is_top or normals[v, skirt_column, 2] > _MIN_NORMAL_Z
                        )
                    break
    # Ripple interrupts the slope in single rows.
    is_cell_skirt = is_skirt[cells]
    for index, cell in enumerate(cells):
        v, u = divmod(np.int64(cell), width)
        for row in range(max(v - 2, 0), min(v + 3, len(labels))):
            is_cell_skirt[index] |= (
                is_skirt[row * width + u] and height_m[v, u] < height_m[row, u] + _MAX_RIPPLE_M
            )
    return is_cell_skirt
