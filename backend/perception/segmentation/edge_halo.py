"""Finds edge fattening: background pixels to which a stereo camera gives the depth of a foreground edge."""

import numpy as np

from backend.common.jit import compile_kernel
from backend.common.serialization import Array

_MAX_HALO_CELLS = 2
# A wider halo could be a part of the object, so its color must continue the background's without any edge.
_MAX_WIDE_HALO_CELLS = 6
_MAX_WIDE_HALO_CONTRAST = 30
_MIN_WIDE_HALO_HUE_STEP = 40  # between two channels; shading alone gives a gray object edges
_MIN_EDGE_CONTRAST = 60  # sum of the absolute differences of three 8-bit channels
_MAX_HALO_CONTRAST_FRACTION = 0.4  # of the contrast between the object and its background


@compile_kernel
def repaint_edge_halos(
    cells: Array,
    is_foreground: Array,
    range_m: Array,
    discontinuity_m: Array,
    colors: Array,
    color_features: Array,
) -> Array:
    """Return the (h, w) mask of the halo cells, and give each its object's `color_features`.

    A halo cell lies just inside an object's outline in depth, and has the color of the background outside
    it. `cells` are the flat indices of `is_foreground`, and `colors` is the (h, w, 3) uint8 image.
    """
    height, width = range_m.shape
    ranges_m = range_m.ravel()
    thresholds_m = discontinuity_m.ravel()
    flat_foreground = is_foreground.ravel()
    flat_colors = colors.reshape(-1, 3)
    flat_features = color_features.reshape(-1, 3)
    is_halo = np.zeros(height * width, np.bool_)
    margin = _MAX_HALO_CELLS + 1
    for cell in cells:
        v, u = divmod(np.uint32(cell), np.uint32(width))
        if not (margin <= v < height - margin and margin <= u < width - margin):
            continue
        threshold_m = thresholds_m[np.uintp(cell)]
        for inward in (1, -1, width, -width):
            outer_cell = np.uintp(cell - inward)
            outer_step_m = ranges_m[outer_cell] - ranges_m[np.uintp(cell)]
            if flat_foreground[outer_cell] and outer_step_m <= threshold_m:
                continue
            object_cell, edge_contrast = np.uintp(cell), 0
            for step in range(1, margin + 1):
                inner_cell = np.uintp(cell + step * inward)
                previous_cell = np.uintp(cell + (step - 1) * inward)
                if abs(ranges_m[inner_cell] - ranges_m[previous_cell]) > threshold_m:
                    break
                contrast = _compute_contrast(flat_colors, inner_cell, outer_cell)
                if contrast > edge_contrast:
                    object_cell, edge_contrast = inner_cell, contrast
            for step in range(_MAX_HALO_CELLS if edge_contrast >= _MIN_EDGE_CONTRAST else 0):
                halo_cell = np.uintp(cell + step * inward)
                if (
                    _compute_contrast(flat_colors, halo_cell, outer_cell)
                    > _MAX_HALO_CONTRAST_FRACTION * edge_contrast
                ):
                    break
                is_halo[halo_cell] = True
                for channel in range(3):
                    flat_features[halo_cell, channel] = flat_features[object_cell, channel]
            if edge_contrast < _MIN_EDGE_CONTRAST or is_halo[np.uintp(cell + inward)]:
                end_cell = cell + (_MAX_WIDE_HALO_CELLS + 1) * inward
                if 0 <= end_cell < len(is_halo):
                    _mark_wide_halo(flat_colors, flat_foreground, cell, inward, is_halo)
    return is_halo.reshape(height, width)


@compile_kernel
def _mark_wide_halo(colors: Array, is_foreground: Array, cell: int, inward: int, is_halo: Array) -> None:
    """Set `is_halo` from `cell` in steps of `inward`, if the background's color continues to another hue."""
    outer_cell = np.uintp(cell - inward)
    for cell_count in range(_MAX_WIDE_HALO_CELLS + 1):
        inner_cell = np.uintp(cell + cell_count * inward)
        if not is_foreground[inner_cell]:
            return
        if _compute_contrast(colors, inner_cell, outer_cell) > _MAX_WIDE_HALO_CONTRAST:
            object_cell = np.uintp(cell + (cell_count + 1) * inward)
            red = np.int64(colors[object_cell, 0]) - np.int64(colors[outer_cell, 0])
            green = np.int64(colors[object_cell, 1]) - np.int64(colors[outer_cell, 1])
            blue = np.int64(colors[object_cell, 2]) - np.int64(colors[outer_cell, 2])
            if max(red, green, blue) - min(red, green, blue) >= _MIN_WIDE_HALO_HUE_STEP:
                for step in range(cell_count):
                    is_halo[np.uintp(cell + step * inward)] = True
            return


@compile_kernel
def _compute_contrast(colors: Array, first_cell: np.uintp, second_cell: np.uintp) -> int:
    contrast = 0
    for channel in range(3):
        contrast += int(abs(np.int64(colors[first_cell, channel]) - np.int64(colors[second_cell, channel])))
    return contrast
