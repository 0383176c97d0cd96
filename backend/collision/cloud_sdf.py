"""Approximate distance field of a point cloud, which a search samples in place of the points."""

import cv2
import numpy as np

from backend.collision.morton_cells import compute_bounding_box, load_positions
from backend.collision.sdf import SdfGrid, SdfSet, build_grid_sdf
from backend.common import simd
from backend.common.inlining import inline_kernel
from backend.common.jit import compile_kernel
from backend.common.serialization import Array

_UNIT_M = 0.01  # points are rounded to multiples of this
_UNITS_PER_VOXEL = 3
_MAX_SQUARED_UNITS = 255  # squared distances saturate in a byte, so that 32 fit a vector register
_MAX_UNITS = 15
_PADDING_VOXELS = _MAX_UNITS // _UNITS_PER_VOXEL
_DILATION_SHIFTS = (1, 2, 2)  # their signed sums give every offset within the padding


def build_cloud_sdf(points: Array, min_m: Array, max_m: Array) -> SdfSet | None:
    """Build the distance field of (N, 3 or 4) float32 `points` in a box, or return None if it has none.

    Distances from 30 to 160 mm are accurate to about 10 mm. Larger ones are lower bounds, up to 310 mm.
    """
    line_distances, box_m = _compute_line_distances(points, min_m, max_m)
    y_count, z_count, x_count = line_distances.shape
    if not y_count:
        return None
    plane_distances = _expand_distances(line_distances.reshape(y_count, -1))
    squared_distances = _expand_distances(cv2.transpose(plane_distances.reshape(-1, x_count)))
    distances_m = _convert_to_meters(squared_distances.reshape(len(squared_distances), -1, z_count))
    voxel_size_m = _UNIT_M * _UNITS_PER_VOXEL
    grid = SdfGrid(box_m[0] - _PADDING_VOXELS * voxel_size_m, voxel_size_m, distances_m)
    return build_grid_sdf(grid, grid, *box_m)


def _convert_to_meters(squared_distances: Array) -> Array:
    """Return float32 distances. A saturated one becomes the padding plus the least distance within that."""
    local_minima = squared_distances.ravel().copy()
    for stride in squared_distances.strides:  # a shift that wraps into the next row only lowers the bound
        for voxel_count in _DILATION_SHIFTS:
            shift = voxel_count * stride
            shifted_minima = np.minimum(local_minima[shift:], local_minima[:-shift])
            local_minima[:-shift] = shifted_minima
            np.minimum(local_minima[shift:], shifted_minima, out=local_minima[shift:])
    return _combine_distances(squared_distances.ravel(), local_minima).reshape(squared_distances.shape)


@compile_kernel
def _combine_distances(squared_distances: Array, local_minima: Array) -> Array:
    distances_m = np.empty(len(squared_distances), np.float32)
    for index in range(len(distances_m)):
        near_units = np.sqrt(np.float32(squared_distances[index]))
        far_units = np.sqrt(np.float32(local_minima[index])) + np.float32(_MAX_UNITS)
        is_saturated = squared_distances[index] == _MAX_SQUARED_UNITS
        distances_m[index] = np.float32(_UNIT_M) * max(near_units, far_units * np.float32(is_saturated))
    return distances_m


@inline_kernel
def _count_voxels(unit_count: int) -> int:
    return (unit_count - 1) // _UNITS_PER_VOXEL + 2 + 2 * _PADDING_VOXELS


@compile_kernel
def _compute_line_distances(points: Array, min_m: Array, max_m: Array) -> tuple[Array, Array]:
    """Return squared distances along z, indexed by y unit, z voxel and x unit, and their (2, 3) box."""
    box_m = np.empty((2, 3))
    corners_m = compute_bounding_box(points, 0, len(points))
    for axis in range(3):
        box_m[0, axis] = max(corners_m[axis], min_m[axis])
        box_m[1, axis] = min(corners_m[3 + axis], max_m[axis])
        if box_m[1, axis] < box_m[0, axis]:
            return np.empty((0, 0, 0), np.uint8), box_m
    x0, y0, z0, x1, y1, z1 = box_m[0, 0], box_m[0, 1], box_m[0, 2], box_m[1, 0], box_m[1, 1], box_m[1, 2]
    x_count = int((x1 - x0) / _UNIT_M) + 2
    y_count = int((y1 - y0) / _UNIT_M) + 2
    z_count = _count_voxels(int((z1 - z0) / _UNIT_M) + 2)
    plane_size = x_count * z_count
    # Each byte first holds one bit for each occupied unit from its voxel up to the next.
    occupancy = np.zeros(y_count * plane_size + 1, np.uint8)
    scale = 1 / _UNIT_M
    for index in range(0, len(points), simd.LANE_COUNT):
        x, y, z = load_positions(points, index, len(points))
        is_inside = (x0 <= x) & (x <= x1) & (y0 <= y) & (y <= y1) & (z0 <= z) & (z <= z1)
        z_unit = simd.truncate((z - z0) * scale + 0.5)
        z_voxel = simd.truncate((simd.convert_to_float(z_unit) + 0.5) / _UNITS_PER_VOXEL)
        offsets = (
            simd.truncate((y - y0) * scale + 0.5) * plane_size
            + (z_voxel + _PADDING_VOXELS) * x_count
            + simd.truncate((x - x0) * scale + 0.5)
        )
        offsets = simd.select(is_inside, offsets, len(occupancy) - 1)
        bits = simd.select(is_inside, 1 << (z_unit - z_voxel * _UNITS_PER_VOXEL), 0)
        for lane in range(simd.LANE_COUNT):
            occupancy[np.uint32(simd.get_lane(offsets, lane))] |= simd.get_lane(bits, lane)
    distances = occupancy[:-1].reshape((y_count, plane_size))
    linear_distances = np.empty(plane_size, np.uint8)
    for row_index in range(y_count):
        plane = distances[row_index]
        for column in range(plane_size):
            linear_distances[column] = plane[column]
        _measure_occupied_units(plane[x_count:], linear_distances[x_count:], linear_distances)
        plane[:x_count].fill(_MAX_UNITS + 1)
        for voxel_count in _DILATION_SHIFTS:
            shift = voxel_count * x_count
            for column in range(len(plane)):
                linear_distances[column] = plane[column]
            _lower_to_sum(plane[shift:], linear_distances[:-shift], voxel_count * _UNITS_PER_VOXEL)
            _lower_to_sum(plane[:-shift], linear_distances[shift:], voxel_count * _UNITS_PER_VOXEL)
        for column in range(len(plane)):
            distance = plane[column]
            plane[column] = np.uint8(distance * distance) if distance <= _MAX_UNITS else np.uint8(255)
    return distances.reshape((y_count, z_count, x_count)), box_m


@inline_kernel
def _measure_occupied_units(distances: Array, own_bits: Array, lower_bits: Array) -> None:
    """Write the distance in units from each voxel to the nearest occupied unit above or below it."""
    for index in range(len(distances)):
        bits, bits_below = own_bits[index], lower_bits[index]
        distance = np.uint8(_MAX_UNITS + 1)
        for unit in range(_UNITS_PER_VOXEL):
            if np.uint8(bits & (1 << unit)):
                distance = min(distance, np.uint8(unit))
            if np.uint8(bits_below & (1 << unit)):
                distance = min(distance, np.uint8(_UNITS_PER_VOXEL - unit))
        distances[index] = distance


@compile_kernel
def _expand_distances(squared_distances: Array) -> Array:
    """Include the first axis in `squared_distances`, and resample that axis from units to padded voxels."""
    unit_count, column_count = squared_distances.shape
    expanded_distances = np.empty((_count_voxels(unit_count), column_count), np.uint8)
    expanded_distances.fill(_MAX_SQUARED_UNITS)
    for voxel in range(len(expanded_distances)):
        center = (voxel - _PADDING_VOXELS) * _UNITS_PER_VOXEL
        for unit in range(max(center - _MAX_UNITS, 0), min(center + _MAX_UNITS + 1, unit_count)):
            _lower_to_sum(expanded_distances[voxel], squared_distances[unit], (unit - center) ** 2)
    return expanded_distances


@inline_kernel
def _lower_to_sum(target: Array, source: Array, increment: int) -> None:
    """Lower each byte of `target` to the saturating sum of `source` and `increment`. The loop vectorizes."""
    max_source = np.uint8(_MAX_SQUARED_UNITS - increment)
    for index in range(len(target)):
        target[index] = min(target[index], np.uint8(min(source[index], max_source) + increment))
