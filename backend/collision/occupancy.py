"""Voxel occupancy of a selected object: solid wherever no camera saw through it."""

from typing import NamedTuple

import cv2
import numpy as np

from backend.collision.depth_projection import FREE_SPACE, ON_SURFACE, classify_visibility
from backend.common.serialization import Array
from backend.domain.depth_crop import DepthCrop
from backend.domain.selection import Selection

_MIN_VOXEL_SIZE_M = 0.0025
_MAX_VOXELS_PER_SIDE = 36
_VOXEL_BUDGET = 120_000  # a long, thin object gets more voxels per side, up to this total
_GRID_PADDING_M = 0.03
_SUPPORT_LAYER_M = 0.012  # within the depth error of the support, free space cannot be observed
_MAX_MISSING_DEPTH_FRACTION = 0.3  # more indicates a transparent object, which depth can see through
_MAX_SIDE_NORMAL_Z = 0.5
_MIN_SIDE_FRACTION = 0.05  # of the points; with fewer, only the top was observed


class OccupancyGrid(NamedTuple):
    """Voxels of an object, in the base frame, inside an empty border."""

    origin_m: Array  # (3,) center of voxel [0, 0, 0]
    voxel_size_m: float
    border_voxels: int
    occupied_mask: Array  # (X, Y, Z) bool
    measured_mask: Array  # (X, Y, Z) bool: voxels that contain a point of the selection


def build_occupancy_grid(selection: Selection) -> OccupancyGrid:
    """Extrude `selection` to its support and along its unobserved direction, then carve free space."""
    from scipy import ndimage

    measurements = selection.measurements
    points = selection.points.astype(float)
    sweep_m = np.zeros(3)
    if measurements.unobserved_direction is not None:
        sweep_m = measurements.unobserved_direction * measurements.unobserved_extent_m
    min_m = points.min(axis=0) + np.minimum(sweep_m, 0)
    max_m = points.max(axis=0) + np.maximum(sweep_m, 0)
    min_m[2] = min(measurements.support_z_m, max_m[2])
    voxel_size_m = _compute_voxel_size(max_m - min_m, selection.is_surface)
    border_voxels = int(np.ceil(_GRID_PADDING_M / voxel_size_m)) + 1
    origin_m = min_m - border_voxels * voxel_size_m
    grid_shape = np.rint((max_m - min_m) / voxel_size_m).astype(int) + 2 * border_voxels + 1
    x, y, z = np.rint((points - origin_m) / voxel_size_m).astype(int).T
    z = np.maximum(z, border_voxels)
    measured_mask = np.zeros(grid_shape, bool)
    measured_mask[x, y, z] = True
    top_indices = np.zeros(grid_shape[:2], int)
    np.maximum.at(top_indices, (x, y), z)
    height_map = ndimage.grey_closing(_sweep_height_map(top_indices, sweep_m[:2] / voxel_size_m), size=3)
    z_indices = np.arange(grid_shape[2])
    occupied_mask = (z_indices >= border_voxels) & (z_indices <= height_map[..., None])
    grid = OccupancyGrid(origin_m, voxel_size_m, border_voxels, occupied_mask, measured_mask)
    if selection.is_surface or measurements.missing_depth_fraction > _MAX_MISSING_DEPTH_FRACTION:
        return grid
    return grid._replace(occupied_mask=occupied_mask & ~_compute_free_mask(grid, selection.depth_crops))


def has_hidden_body(selection: Selection) -> bool:
    """Return whether the cameras saw only one face of `selection`: its top, or one side."""
    if selection.measurements.unobserved_direction is not None:
        return True
    if selection.is_surface or selection.measurements.cavity_depth_m:
        return False
    is_side = np.linalg.norm(selection.normals[:, :2], axis=1) > np.sqrt(1 - _MAX_SIDE_NORMAL_Z**2)
    return bool(is_side.mean() < _MIN_SIDE_FRACTION)


def _compute_voxel_size(extent_m: Array, is_surface: bool) -> float:
    voxel_size_m = float(extent_m.max()) / _MAX_VOXELS_PER_SIDE
    if not is_surface:
        voxel_size_m = min(
            voxel_size_m, float(np.cbrt(np.prod(extent_m + 2 * _GRID_PADDING_M) / _VOXEL_BUDGET))
        )
    return max(voxel_size_m, _MIN_VOXEL_SIZE_M)


def _sweep_height_map(height_map: Array, sweep_voxels: Array) -> Array:
    """Return the maximum of `height_map` over its translations from zero to the (2,) `sweep_voxels`."""
    swept_map = height_map
    for shift in np.linspace(0, sweep_voxels, int(2 * np.abs(sweep_voxels).max()) + 1)[1:]:
        swept_map = np.maximum(swept_map, np.roll(height_map, np.rint(shift).astype(int), axis=(0, 1)))
    return swept_map


def _compute_free_mask(grid: OccupancyGrid, depth_crops: tuple[DepthCrop, ...]) -> Array:
    """Return the mask of the inferred voxels of `grid` that a camera saw through."""
    inferred_mask = grid.occupied_mask & ~grid.measured_mask
    centers_m = (np.argwhere(inferred_mask) * grid.voxel_size_m + grid.origin_m).astype(np.float32, order="C")
    visibility = np.zeros(inferred_mask.shape, np.uint8)
    for crop in depth_crops:
        if crop.depth.size:
            visibility[inferred_mask] = np.maximum(
                visibility[inferred_mask], _classify_voxels(crop, centers_m)
            )
    free_mask = visibility == FREE_SPACE
    # Under an overhang, the layer on the support is free too, unless the object has a point there.
    layer = np.s_[..., : grid.border_voxels + int(_SUPPORT_LAYER_M / grid.voxel_size_m) + 1]
    above_layer = np.s_[..., : layer[1].stop + 1]
    is_under_overhang = free_mask[above_layer].any(axis=2) & ~grid.measured_mask[above_layer].any(axis=2)
    free_mask[layer] |= is_under_overhang[..., None] & (visibility[layer] == ON_SURFACE)
    return free_mask


def _classify_voxels(crop: DepthCrop, centers_m: Array) -> Array:
    """Classify `centers_m` against the nearest depth around each pixel, which ignores flying pixels."""
    nearest_depth = cv2.erode(crop.depth - np.uint16(1), np.ones((3, 3), np.uint8)) + np.uint16(1)  # 0 wraps
    nearest_depth[crop.depth == 0] = 0
    return classify_visibility(
        nearest_depth,
        np.array(crop.camera_parameters, float),
        np.array(crop.T_base_camera, float, order="C"),
        1e-3,
        0,
        centers_m,
    )
