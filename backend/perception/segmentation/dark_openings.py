"""Finds the rim around a click into a compartment whose dark lining returns no depth."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from backend.common.serialization import Array
from backend.domain.selection import Selection
from backend.perception.segmentation.frame_segmentation import SUPPORT_LABEL, FrameSegmentation

_MAX_DARK_SUM = 90  # of the three 8-bit channels
_WINDOW_RADIUS_PX = 6
_MAX_MEASURED_FRACTION = 0.2  # of the dark pixels around a click; fewer are stray matches
_BEARINGS_RAD = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_RIM_WIDTH_CELLS = 4  # stereo depth misses parts of a thin rim
_MIN_ENCLOSED_FRACTION = 0.6  # of the bearings
_OPENING_SIZE_RANGE_M = (0.015, 0.4)  # of its horizontal sides; an upright dark face has no width
_FLOOR_THICKNESS_M = 0.01  # assumed


class DarkOpening(NamedTuple):
    """A dark region of an image that the rim of an object encloses."""

    rim_pixel: tuple[int, int]  # (u, v) with depth
    center_m: Array  # (2,) in the base frame

    def move_click_to_floor(self, container: Selection) -> Selection:
        """Return `container`, selected at `rim_pixel`, as if the floor under the opening had been clicked."""
        floor_m = np.append(self.center_m, container.measurements.support_z_m + _FLOOR_THICKNESS_M)
        return replace(container, point_m=floor_m, normal=np.array([0.0, 0.0, 1.0]))


def find_dark_opening(segmentation: FrameSegmentation, u: int, v: int) -> DarkOpening | None:
    """Return the opening at pixel (u, v), or None unless a rim encloses that dark pixel without depth."""
    frame, surface = segmentation.frame, segmentation.surface
    if frame.color[v, u].sum(dtype=int) > _MAX_DARK_SUM or segmentation.ignored_mask[v, u]:
        return None
    window = tuple(
        slice(max(index - _WINDOW_RADIUS_PX, 0), index + _WINDOW_RADIUS_PX + 1) for index in (v, u)
    )
    dark_depths = frame.depth[window][frame.color[window].sum(axis=2, dtype=int) <= _MAX_DARK_SUM]
    if (dark_depths > 0).mean() > _MAX_MEASURED_FRACTION:
        return None
    shape = np.array(surface.range_m.shape)
    colors = frame.color[:: surface.cell_size_px, :: surface.cell_size_px][: shape[0], : shape[1]]
    is_dark = colors.sum(axis=2, dtype=int).ravel() <= _MAX_DARK_SUM
    is_rim = segmentation.is_reliable & (segmentation.labels > SUPPORT_LABEL) & ~is_dark
    rim_cells = []
    for bearing_rad in _BEARINGS_RAD:
        offsets = np.multiply.outer(np.arange(shape.max()), (np.sin(bearing_rad), np.cos(bearing_rad)))
        indices = (np.array([v, u]) / surface.cell_size_px + offsets).astype(int)
        cells = indices[((indices >= 0) & (indices < shape)).all(axis=1)] @ (shape[1], 1)
        border_cells = cells[np.logical_or.accumulate(~is_dark[cells])][:_RIM_WIDTH_CELLS]
        rim_cells += border_cells[is_rim[border_cells]][:1].tolist()
    if len(rim_cells) < _MIN_ENCLOSED_FRACTION * len(_BEARINGS_RAD):
        return None
    rim_xy = segmentation.points[rim_cells, :2].astype(float)
    center_m = rim_xy.mean(axis=0)
    axes = np.linalg.svd(rim_xy - center_m, full_matrices=False)[2]
    sides_m = np.ptp(np.percentile(rim_xy @ axes.T, [10, 90], axis=0), axis=0)
    if sides_m.min() < _OPENING_SIZE_RANGE_M[0] or sides_m.max() > _OPENING_SIZE_RANGE_M[1]:
        return None
    labels = segmentation.labels[rim_cells]
    rim_cell = rim_cells[int((labels == np.bincount(labels).argmax()).argmax())]
    row, column = divmod(rim_cell, int(shape[1]))
    return DarkOpening((column * surface.cell_size_px, row * surface.cell_size_px), center_m)
