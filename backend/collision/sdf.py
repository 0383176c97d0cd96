"""Signed distance fields (SDFs): analytic boxes and cylinders, and sampled grids for other shapes."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from backend.collision.sdf_evaluation import (
    COARSE_GRID_COLUMN,
    FINE_GRID_COLUMN,
    SDF_BOX,
    SDF_CYLINDER,
    SDF_GRID,
    SDF_ROW_SIZE,
    compute_proximity_mask,
)
from backend.common.serialization import Array, value_type
from backend.domain.selection import DrawnShape

_ROUNDING_M = 1e-5  # keeps single-precision lookups inside a grid
_NO_VALUES = np.zeros(0, np.float32)
_OFFSET_COLUMNS = [FINE_GRID_COLUMN + 7, COARSE_GRID_COLUMN + 7]


@value_type
class SdfGrid:
    """Signed distances sampled on a regular 3D grid."""

    origin_m: Array  # (3,) position of sample [0, 0, 0]
    voxel_size_m: float
    distances_m: Array  # (X, Y, Z) float32, negative inside


@value_type
class SdfSet:
    """Packed SDFs of K solids, each in its own frame."""

    rows: Array  # (K, SDF_ROW_SIZE), in the layout that sdf_evaluation.py defines
    values: Array  # float32: concatenated samples of all grids
    centers_m: Array  # (K, 3) of each solid's bounding box
    half_extents_m: Array  # (K, 3)

    def contains_points(self, poses: Array, points: Array, padding_m: Array | float) -> Array:
        """Return the mask of base-frame `points` within `padding_m` of a solid at `poses` (K, 3 or 4, 4)."""
        poses = np.ascontiguousarray(poses[:, :3])
        centers = np.einsum("kij,kj->ki", poses[:, :, :3], self.centers_m) + poses[:, :, 3]
        half_extents = np.einsum("kij,kj->ki", np.abs(poses[:, :, :3]), self.half_extents_m)
        paddings_m = np.empty(len(points), np.float32)
        paddings_m[:] = padding_m
        bounding_boxes = np.stack([centers - half_extents, centers + half_extents], axis=1)
        return compute_proximity_mask(
            self.rows,
            self.values,
            poses,
            bounding_boxes,
            np.ascontiguousarray(points, np.float32),
            paddings_m,
        )


def build_box_sdf(min_m: ArrayLike, max_m: ArrayLike) -> SdfSet:
    """Build the SDF of the axis-aligned box from `min_m` to `max_m`."""
    center = np.add(max_m, min_m) / 2
    half_extent = np.subtract(max_m, min_m) / 2
    return _build_single_sdf([SDF_BOX, *center, *half_extent, 1, 0], _NO_VALUES, center, half_extent)


@functools.lru_cache(maxsize=256)
def build_shape_sdf(shape: DrawnShape) -> SdfSet:
    """Build the base-frame SDF of a box or cylinder `shape`."""
    half_extent = shape.size_m / 2
    sdf_type = SDF_BOX if shape.geometry_type == "box" else SDF_CYLINDER
    bounding_radius = math.hypot(half_extent[0], max(half_extent[:2]))
    row = [sdf_type, *shape.center_m, *half_extent, math.cos(shape.yaw), math.sin(shape.yaw)]
    return _build_single_sdf(
        row, _NO_VALUES, shape.center_m, (bounding_radius, bounding_radius, half_extent[2])
    )


def build_grid_sdf(fine_grid: SdfGrid, coarse_grid: SdfGrid, min_m: Array, max_m: Array) -> SdfSet:
    """Build a two-level SDF that uses `coarse_grid` outside the range of `fine_grid`."""
    center = (max_m + min_m) / 2
    half_extent = (max_m - min_m) / 2
    row = [SDF_GRID, *center, *half_extent, 1, 0]
    is_single_level = coarse_grid is fine_grid
    for grid, offset in ((fine_grid, 0), (coarse_grid, 0 if is_single_level else fine_grid.distances_m.size)):
        grid_shape = np.array(grid.distances_m.shape)
        far_corner_m = grid.origin_m + (grid_shape - 1) * grid.voxel_size_m
        padding_m = min((min_m - grid.origin_m).min(), (far_corner_m - max_m).min()) - _ROUNDING_M
        row += [
            padding_m,
            *grid.origin_m,
            1 / grid.voxel_size_m,
            grid_shape[1] * grid_shape[2],
            grid_shape[2],
            offset,
        ]
    values = fine_grid.distances_m.ravel()
    if not is_single_level:
        values = np.concatenate([values, coarse_grid.distances_m.ravel()])
    return _build_single_sdf(row, values.astype(np.float32, copy=False), center, half_extent)


def concatenate_sdfs(sdf_sets: Sequence[SdfSet]) -> SdfSet:
    """Concatenate single-solid `sdf_sets` into one set."""
    rows = np.concatenate([sdf_set.rows for sdf_set in sdf_sets])
    offsets = np.cumsum([0, *(len(sdf_set.values) for sdf_set in sdf_sets[:-1])])
    rows[:, _OFFSET_COLUMNS] += (offsets * (rows[:, 0] == SDF_GRID))[:, None]
    return SdfSet(
        rows,
        np.concatenate([sdf_set.values for sdf_set in sdf_sets]),
        np.concatenate([sdf_set.centers_m for sdf_set in sdf_sets]),
        np.concatenate([sdf_set.half_extents_m for sdf_set in sdf_sets]),
    )


def _build_single_sdf(
    row: Sequence[float], values: Array, center_m: ArrayLike, half_extent_m: ArrayLike
) -> SdfSet:
    rows = np.zeros((1, SDF_ROW_SIZE))
    rows[0, : len(row)] = row
    return SdfSet(rows, values, np.array([center_m], float), np.array([half_extent_m], float))
