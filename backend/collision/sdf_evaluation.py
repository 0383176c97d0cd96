"""Evaluate packed signed distance fields (SDFs) at points."""

import math

import numpy as np

from backend.common import simd
from backend.common.inlining import inline_kernel
from backend.common.jit import compile_kernel
from backend.common.serialization import Array
from backend.common.simd import Vector

# An SDF is one row: type, center, half extents, and cosine and sine of its yaw. For a grid these describe the
# bounding box, and a fine and a coarse level follow, each as: padding around the box, origin, voxels per
# meter, x and y strides, and offset into `values`.
SDF_GRID, SDF_BOX, SDF_CYLINDER = range(3)
FINE_GRID_COLUMN = 9
COARSE_GRID_COLUMN = 17
SDF_ROW_SIZE = 25


@inline_kernel
def evaluate_sdf(rows: Array, values: Array, row: int, x: float, y: float, z: float) -> float:
    """Return the signed distance in meters from the SDF at index `row` to a point in its frame."""
    k = np.uintp(row)
    u, v, w = x - rows[k, 1], y - rows[k, 2], abs(z - rows[k, 3]) - rows[k, 6]
    if rows[k, 0] == SDF_CYLINDER:
        u, v = math.sqrt(u * u + v * v) - rows[k, 4], -1e3
    else:
        cos = rows[k, 7]
        sin = rows[k, 8]
        u, v = abs(cos * u + sin * v) - rows[k, 4], abs(cos * v - sin * u) - rows[k, 5]
    box_distance = max(u, v, w)
    if not box_distance < rows[k, COARSE_GRID_COLUMN] or rows[k, 0] != SDF_GRID:
        u, v, w = max(u, 0.0), max(v, 0.0), max(w, 0.0)
        return math.sqrt(u * u + v * v + w * w) + min(box_distance, 0.0)
    level_column = FINE_GRID_COLUMN if box_distance < rows[k, FINE_GRID_COLUMN] else COARSE_GRID_COLUMN
    scale = rows[k, level_column + 4]
    x_stride = int(rows[k, level_column + 5])
    y_stride = int(rows[k, level_column + 6])
    u, v, w = (
        (x - rows[k, level_column + 1]) * scale,
        (y - rows[k, level_column + 2]) * scale,
        (z - rows[k, level_column + 3]) * scale,
    )
    i, j, m = int(u), int(v), int(w)
    u, v, w = u - i, v - j, w - m
    offset = int(rows[k, level_column + 7]) + i * x_stride + j * y_stride + m
    a = values[np.uintp(offset)] * (1 - w) + values[np.uintp(offset + 1)] * w
    b = values[np.uintp(offset + y_stride)] * (1 - w) + values[np.uintp(offset + y_stride + 1)] * w
    c = values[np.uintp(offset + x_stride)] * (1 - w) + values[np.uintp(offset + x_stride + 1)] * w
    d = (
        values[np.uintp(offset + x_stride + y_stride)] * (1 - w)
        + values[np.uintp(offset + x_stride + y_stride + 1)] * w
    )
    return (a + (b - a) * v) * (1 - u) + (c + (d - c) * v) * u


@inline_kernel
def evaluate_sdf_lanes(rows: Array, values: Array, row: int, x: Vector, y: Vector, z: Vector) -> Vector:
    """Return `evaluate_sdf` of eight points, in single precision."""
    k = np.uintp(row)
    u, v, w = x - rows[k, 1], y - rows[k, 2], abs(z - rows[k, 3]) - rows[k, 6]
    if rows[k, 0] == SDF_CYLINDER:
        u, v = simd.sqrt(u * u + v * v) - rows[k, 4], simd.broadcast(-1e3)
    elif rows[k, 0] == SDF_BOX:
        u, v = (
            abs(rows[k, 7] * u + rows[k, 8] * v) - rows[k, 4],
            abs(rows[k, 7] * v - rows[k, 8] * u) - rows[k, 5],
        )
    else:
        u, v = abs(u) - rows[k, 4], abs(v) - rows[k, 5]
    box_distance = simd.maximum(simd.maximum(u, v), w)
    u, v, w = simd.maximum(u, 0), simd.maximum(v, 0), simd.maximum(w, 0)
    distance = simd.sqrt(u * u + v * v + w * w) + simd.minimum(box_distance, 0)
    is_in_grid = box_distance < rows[k, COARSE_GRID_COLUMN]
    if rows[k, 0] != SDF_GRID or not simd.pack_bits(is_in_grid):
        return distance
    is_fine = box_distance < rows[k, FINE_GRID_COLUMN]
    scale = _select_level(rows, k, is_fine, 4)
    x_stride, y_stride = (
        simd.truncate(_select_level(rows, k, is_fine, 5)),
        simd.truncate(_select_level(rows, k, is_fine, 6)),
    )
    i, u = _split_coordinate((x - _select_level(rows, k, is_fine, 1)) * scale, is_in_grid)
    j, v = _split_coordinate((y - _select_level(rows, k, is_fine, 2)) * scale, is_in_grid)
    m, w = _split_coordinate((z - _select_level(rows, k, is_fine, 3)) * scale, is_in_grid)
    offset = i * x_stride + j * y_stride + m
    offset = simd.select(
        is_fine, offset + int(rows[k, FINE_GRID_COLUMN + 7]), offset + int(rows[k, COARSE_GRID_COLUMN + 7])
    )
    a, b = _interpolate_pairs(values, offset, w), _interpolate_pairs(values, offset + y_stride, w)
    offset = offset + x_stride
    c, d = _interpolate_pairs(values, offset, w), _interpolate_pairs(values, offset + y_stride, w)
    a, c = a + (b - a) * v, c + (d - c) * v
    return simd.select(is_in_grid, a + (c - a) * u, distance)


@inline_kernel
def _select_level(rows: Array, row: np.uintp, is_fine: Vector, column: int) -> Vector:
    return simd.select(is_fine, rows[row, FINE_GRID_COLUMN + column], rows[row, COARSE_GRID_COLUMN + column])


@inline_kernel
def _split_coordinate(coordinate: Vector, is_in_grid: Vector) -> tuple[Vector, Vector]:
    """Return the voxel index and the fraction of `coordinate`. Lanes outside the grid get the first voxel."""
    coordinate = simd.select(is_in_grid, coordinate, 0)
    index = simd.truncate(coordinate)
    return index, coordinate - simd.convert_to_float(index)


@inline_kernel
def _interpolate_pairs(values: Array, offsets: Vector, fraction: Vector) -> Vector:
    first, second = simd.gather_pairs(values, offsets)
    return first + (second - first) * fraction


@compile_kernel
def compute_proximity_mask(
    rows: Array, values: Array, poses: Array, bounding_boxes: Array, points: Array, paddings_m: Array
) -> Array:
    """Return the mask of `points` within `paddings_m` of any SDF.

    `poses` (K, 3, 4) and `bounding_boxes` (K, 2, 3) are in the base frame.
    """
    proximity_mask = np.zeros(len(points), np.bool_)
    total_bounds = bounding_boxes[0].copy()
    for k in range(len(rows)):
        for axis in range(3):
            total_bounds[0, axis] = min(total_bounds[0, axis], bounding_boxes[k, 0, axis])
            total_bounds[1, axis] = max(total_bounds[1, axis], bounding_boxes[k, 1, axis])
    for index in range(len(points)):
        x = points[index, 0]
        y = points[index, 1]
        z = points[index, 2]
        padding_m = paddings_m[index]
        if (
            max(
                total_bounds[0, 0] - x,
                x - total_bounds[1, 0],
                total_bounds[0, 1] - y,
                y - total_bounds[1, 1],
                total_bounds[0, 2] - z,
            )
            > padding_m
        ):
            continue
        for k in range(len(rows)):
            lower_gap = max(
                bounding_boxes[k, 0, 0] - x, bounding_boxes[k, 0, 1] - y, bounding_boxes[k, 0, 2] - z
            )
            if max(
                lower_gap,
                x - bounding_boxes[k, 1, 0],
                y - bounding_boxes[k, 1, 1],
                z - bounding_boxes[k, 1, 2],
            ) > max(padding_m, 0.0):
                continue
            dx, dy, dz = x - poses[k, 0, 3], y - poses[k, 1, 3], z - poses[k, 2, 3]
            if padding_m > evaluate_sdf(
                rows,
                values,
                k,
                poses[k, 0, 0] * dx + poses[k, 1, 0] * dy + poses[k, 2, 0] * dz,
                poses[k, 0, 1] * dx + poses[k, 1, 1] * dy + poses[k, 2, 1] * dz,
                poses[k, 0, 2] * dx + poses[k, 1, 2] * dy + poses[k, 2, 2] * dz,
            ):
                proximity_mask[index] = True
                break
    return proximity_mask
