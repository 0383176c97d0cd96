"""Conversion of depth images and selection masks to `QImage`s."""

import functools

import numpy as np
from PySide6.QtGui import QImage

from backend.devices.sensor_data import RgbdFrame
from backend.domain.selection import Selection
from widgets.common.components import convert_to_qimage
from widgets.common.theme import get_color

# Luminance decreases with depth, so the image is readable without color. Invalid depth is black.
_COLORMAP_STOPS = np.array([(255, 244, 190), (250, 176, 80), (214, 90, 110), (112, 62, 158), (36, 44, 104)])
_COLORMAP_RGB = np.column_stack(
    [
        np.interp(np.linspace(0, len(_COLORMAP_STOPS) - 1, 255), np.arange(len(_COLORMAP_STOPS)), channel)
        for channel in _COLORMAP_STOPS.T
    ]
).astype(int)
_DEPTH_COLOR_TABLE = [0xFF000000, *(0xFF000000 + _COLORMAP_RGB @ (1 << 16, 1 << 8, 1)).tolist()]
_MAX_DEPTH_SPAN_M = 1.0  # Otherwise a distant wall would use most of the color range.


def compute_depth_range_m(frame: RgbdFrame) -> tuple[float, float]:
    """Return the (near, far) colormap range for `frame`, in meters."""
    depth_sample = frame.depth[::8, ::8]
    if not depth_sample.any():
        return 0.2, 1.5
    near_m, far_m = np.percentile(depth_sample[depth_sample > 0], (1, 90)) * frame.depth_unit_m
    return max(0.0, float(near_m) - 0.05), min(float(far_m) + 0.05, float(near_m) + _MAX_DEPTH_SPAN_M)


def render_depth_image(frame: RgbdFrame, near_m: float, far_m: float) -> QImage:
    """Return the depth of `frame`, color-mapped from `near_m` to `far_m`."""
    depth_values_m = np.arange(int(frame.depth.max()) + 1) * frame.depth_unit_m
    color_indices = np.interp(depth_values_m, (near_m, far_m), (1, 255)).astype(np.uint8)
    color_indices[0] = 0
    indexed_pixels = color_indices.take(frame.depth)
    height, width = indexed_pixels.shape
    image = QImage(indexed_pixels.data, width, height, width, QImage.Format.Format_Indexed8)
    image.setColorTable(_DEPTH_COLOR_TABLE)
    return image.convertToFormat(QImage.Format.Format_RGB32)


@functools.lru_cache(maxsize=8)
def render_mask_image(selection: Selection, camera_name: str, outline_px: int) -> tuple[QImage, int, int]:
    """Return the cropped mask as a tint with a solid outline, and its left and top pixel offsets."""
    mask = selection.masks[camera_name]
    mask_color = get_color("target", theme="dark")
    rows = np.flatnonzero(mask.any(axis=1))
    columns = np.flatnonzero(mask.any(axis=0))
    cropped_mask = np.pad(mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], outline_px)
    dilated_mask = cropped_mask.copy()
    for axis in (0, 1):
        dilated_mask |= np.roll(dilated_mask, outline_px, axis) | np.roll(dilated_mask, -outline_px, axis)
    alpha = np.where(cropped_mask, 0.25, dilated_mask)
    rgba = (alpha[..., None] * (mask_color.red(), mask_color.green(), mask_color.blue(), 255)).astype(
        np.uint8
    )
    return convert_to_qimage(rgba), int(columns[0]) - outline_px, int(rows[0]) - outline_px
