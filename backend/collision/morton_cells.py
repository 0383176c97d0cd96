"""Sort points into small cells along the Morton curve, in linear time."""

import numpy as np

from backend.common import simd
from backend.common.inlining import inline_kernel
from backend.common.jit import compile_kernel
from backend.common.serialization import Array
from backend.common.simd import Index, Vector

MAX_CELL_POINTS = 32

_AXIS_BITS = 10
_CODE_BITS = 3 * _AXIS_BITS
_MAX_BLOCK_BITS = 15
_INDEX_BITS = 32


@inline_kernel
def load_positions(rows: Array, first: Index, last: Index) -> tuple[Vector, ...]:
    """Return `simd.load_columns` of three columns. Loads of four are faster, where memory follows the row."""
    if rows.shape[1] > 3 or first + simd.LANE_COUNT < len(rows):
        return simd.load_columns(rows, first, last, 4)[:3]
    return simd.load_columns(rows, first, last, 3)


@inline_kernel
def compute_bounding_box(
    rows: Array, first: Index, last: Index
) -> tuple[float, float, float, float, float, float]:
    """Return the minimum and the maximum corner of the positions in `rows[first:last]`."""
    x0 = y0 = z0 = simd.broadcast(np.inf)
    x1 = y1 = z1 = simd.broadcast(-np.inf)
    for index in range(first, last, simd.LANE_COUNT):
        x, y, z = load_positions(rows, index, last)
        x0, y0, z0 = simd.minimum(x, x0), simd.minimum(y, y0), simd.minimum(z, z0)
        x1, y1, z1 = simd.maximum(x, x1), simd.maximum(y, y1), simd.maximum(z, z1)
    return (
        simd.reduce_min(x0),
        simd.reduce_min(y0),
        simd.reduce_min(z0),
        simd.reduce_max(x1),
        simd.reduce_max(y1),
        simd.reduce_max(z1),
    )


def sort_into_cells(points: Array, unit_m: float) -> tuple[Array, Array, Array]:
    """Sort (N, 3) float32 or int16 `points` into C cells of at most `MAX_CELL_POINTS`, by one counting sort.

    Returns float32 rows of the position times `unit_m` and a zero, followed by 2 · C spare rows. Also returns
    the (C,) strictly increasing keys of the cells, whose high bits are Morton codes, and (C + 1,) first rows.
    """
    codes = _compute_morton_codes(points)
    bin_starts, cell_keys, cell_starts = _assign_bins(codes)
    rows = np.empty((len(points) + 2 * len(cell_keys), 4), np.float32)
    _scatter_points(points, unit_m, codes, bin_starts, rows)
    return rows, cell_keys, cell_starts


@inline_kernel
def _interleave_bits(coordinate: Vector) -> Vector:
    """Truncate `coordinate` to `_AXIS_BITS` bits, and move bit n to bit 3 · n."""
    bits = simd.truncate(simd.maximum(coordinate, 0))
    bits = (bits | bits << 16) & 0x030000FF
    bits = (bits | bits << 8) & 0x0300F00F
    bits = (bits | bits << 4) & 0x030C30C3
    return (bits | bits << 2) & 0x09249249


@compile_kernel
def _compute_morton_codes(points: Array) -> Array:
    point_count = len(points)
    x0, y0, z0, x1, y1, z1 = compute_bounding_box(points, 0, point_count)
    scale = ((1 << _AXIS_BITS) - 1) / max(x1 - x0, y1 - y0, z1 - z0, 1e-6)
    codes = np.empty(point_count + simd.LANE_COUNT, np.int32)
    for index in range(0, point_count, simd.LANE_COUNT):
        x, y, z = load_positions(points, index, point_count)
        simd.store(
            codes,
            index,
            _interleave_bits((x - x0) * scale)
            | _interleave_bits((y - y0) * scale) << 1
            | _interleave_bits((z - z0) * scale) << 2,
        )
    return codes[:point_count]


@inline_kernel
def _count_bits(number: int) -> int:
    return 64 - simd.count_leading_zeros(np.int64(number))


@compile_kernel
def _assign_bins(codes: Array) -> tuple[Array, Array, Array]:
    """Replace each of `codes` with its bin. Return each bin's first row, and the cells' keys and first rows.

    The high bits of a code select a block, which has about one bin for every three of its points. A bin that
    is not empty becomes a cell, or several if it is too full.
    """
    point_count = len(codes)
    block_shift = _CODE_BITS - min(max(_count_bits(point_count) - 4, 0), _MAX_BLOCK_BITS)
    block_sizes = np.zeros(1 << (_CODE_BITS - block_shift), np.int32)
    for index in range(point_count):
        block_sizes[np.uintp(codes[index] >> block_shift)] += 1
    bin_shifts = np.empty(len(block_sizes), np.uint8)
    bin_offsets = np.empty(len(block_sizes), np.int32)
    occupied_blocks = np.empty(len(block_sizes), np.int32)
    block_count = bin_count = 0
    for block in range(len(block_sizes)):
        if block_sizes[block]:
            bin_bits = min(max(_count_bits(block_sizes[block]) - 2, 0), block_shift)
            bin_shifts[block] = block_shift - bin_bits
            bin_offsets[block] = bin_count - (block << bin_bits)
            bin_count += 1 << bin_bits
            occupied_blocks[block_count] = block
            block_count += 1
    bin_starts = np.zeros(bin_count, np.int32)
    for index in range(point_count):
        code_block = np.uintp(codes[index] >> block_shift)
        codes[index] = bin_offsets[code_block] + (codes[index] >> bin_shifts[code_block])
        bin_starts[np.uintp(codes[index])] += 1
    cell_keys = np.empty(bin_count + point_count // MAX_CELL_POINTS + 1, np.int64)
    cell_starts = np.empty(len(cell_keys), np.int32)
    cell_count = row = 0
    for block in occupied_blocks[:block_count]:
        bin_shift = np.int64(bin_shifts[block])
        for prefix in range(block << (block_shift - bin_shift), (block + 1) << (block_shift - bin_shift)):
            bin_index = np.uintp(bin_offsets[block] + prefix)
            end_row = row + bin_starts[bin_index]
            bin_starts[bin_index] = row
            while True:  # an empty bin writes a cell that the next overwrites, which avoids a branch
                cell_keys[np.uintp(cell_count)] = prefix << (bin_shift + _INDEX_BITS) | cell_count
                cell_starts[np.uintp(cell_count)] = row
                cell_count += end_row > row
                if end_row - row <= MAX_CELL_POINTS:
                    break
                row += MAX_CELL_POINTS
            row = end_row
    cell_starts[cell_count] = point_count
    return bin_starts, cell_keys[:cell_count], cell_starts[: cell_count + 1]


@compile_kernel
def _scatter_points(points: Array, unit_m: float, bins: Array, next_rows: Array, rows: Array) -> None:
    """Copy each point to the next row of its bin. Overwrites `bins` and `next_rows`."""
    for index in range(len(points)):  # separate, so that the copies need not wait for the counters
        bin_index = np.uintp(bins[index])
        bins[index] = next_rows[bin_index]
        next_rows[bin_index] += 1
    scale = np.float32(unit_m)
    for index in range(len(points)):
        row = np.uintp(bins[index])
        x, y, z = np.float32(points[index, 0]), np.float32(points[index, 1]), np.float32(points[index, 2])
        rows[row, 0], rows[row, 1], rows[row, 2], rows[row, 3] = x * scale, y * scale, z * scale, 0
