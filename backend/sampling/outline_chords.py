"""Finds grasps across a corner or a short chord of a solid, from its outline instead of its noisy normals."""

import functools

import cv2
import numpy as np

from backend.common.serialization import Array
from backend.domain.selection import Selection
from backend.sampling.grasp_target import get_completed_shape

_LEVEL_STEP_M = 0.01
_BASELINE_M = 0.012
_MAX_FLARE = 0.38  # mean slope of the two sides against the pads
# Pads that are deeper in the hull hold a part, such as a handle.
_MAX_HULL_EXCESS_M = 0.018
_MAX_HULL_RATIO = 1.4
_MAX_CLOSING_AXIS_Z = 0.5


def compute_corner_mask(
    selection: Selection,
    contact_widths_m: Array,
    positions_m: Array,
    closing_axes: Array,
    pad_half_width_m: float,
) -> Array:
    """Return the mask of the grasps beside whose pads the convex outline of `selection` widens steeply.

    The fingers would squeeze the object out. `positions_m` and `closing_axes` are (N, 3).
    """
    is_corner = np.zeros(len(positions_m), bool)
    levels = np.floor((positions_m[:, 2] - pad_half_width_m) / _LEVEL_STEP_M).astype(int)
    is_horizontal = np.abs(closing_axes[:, 2]) < _MAX_CLOSING_AXIS_Z
    for level in np.unique(levels[is_horizontal]).tolist():
        hull_m = _compute_hull_above(selection, level)
        indices = np.flatnonzero(is_horizontal & (levels == level))
        axes = closing_axes[indices, :2] / np.linalg.norm(closing_axes[indices, :2], axis=1, keepdims=True)
        x, y = np.moveaxis(hull_m - positions_m[indices, None, :2], 2, 0)
        along_m = x * axes[:, :1] + y * axes[:, 1:]
        across_m = y * axes[:, :1] - x * axes[:, 1:]
        widths_m = contact_widths_m[indices]
        max_chords_m = np.maximum(widths_m + _MAX_HULL_EXCESS_M, widths_m * _MAX_HULL_RATIO)
        for side in (-1, 1):
            near_chords_m, far_chords_m = (
                _compute_chords(along_m, across_m - side * offset_m)
                for offset_m in (pad_half_width_m, pad_half_width_m + _BASELINE_M)
            )
            is_corner[indices] |= (near_chords_m < max_chords_m) & (
                far_chords_m - near_chords_m > 2 * _MAX_FLARE * _BASELINE_M
            )
    return is_corner


@functools.lru_cache(maxsize=32)
def _compute_hull_above(selection: Selection, level: int) -> Array:
    """Return the (K, 2) convex hull of the part of `selection` above `level` steps, or of its top."""
    points = get_completed_shape(selection).points
    points = points[points[:, 2] >= min(level * _LEVEL_STEP_M, points[:, 2].max())]
    return np.asarray(cv2.convexHull(np.ascontiguousarray(points[:, :2]))[:, 0])


def _compute_chords(along_m: Array, across_m: Array) -> Array:
    """Return the (N,) lengths of the lines `across_m` = 0 in convex polygons of (N, K) vertices."""
    next_along_m, next_across_m = np.roll(along_m, 1, axis=1), np.roll(across_m, 1, axis=1)
    directions = (across_m > 0).astype(int) - (next_across_m > 0)
    spans_m = np.where(directions, across_m - next_across_m, 1)
    return np.asarray(
        np.abs((directions * (along_m + (next_along_m - along_m) * across_m / spans_m)).sum(axis=1))
    )
