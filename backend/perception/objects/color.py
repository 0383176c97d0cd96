"""Estimates and names the color of an object."""

import colorsys

import cv2
import numpy as np

from backend.common.serialization import Array
from backend.perception.point_cloud import compute_median

_SAMPLE_COUNT = 600
_MIN_SATURATION = 0.28  # of a chromatic pixel; daylight gives white about 0.2
_MIN_BRIGHTNESS = 0.12
_MIN_CHROMATIC_FRACTION = 0.4
_HUE_BIN_DEG = 4
_HUE_BINS_DEG = np.arange(0, 360, _HUE_BIN_DEG)
_HUE_WINDOWS = (_HUE_BINS_DEG - _HUE_BINS_DEG[:, None] + 12) % 360 < 24  # row i: the bins within 12° of bin i
_LIT_QUANTILES = 0.6, 0.95  # of the brightness: above shadows, and below highlights
_DAYLIGHT_HUES_DEG = 175, 240
_HUE_LIMITS_DEG = (
    (11, "red"),
    (39, "orange"),
    (70, "yellow"),
    (165, "green"),
    (192, "cyan"),
    (255, "blue"),
    (300, "purple"),
    (342, "pink"),
    (361, "red"),
)


def estimate_object_color(colors: Array) -> tuple[int, int, int]:
    """Return the lit RGB value of the dominant color among (N, 3) uint8 `colors`.

    A median of all pixels would mix the print and the background into a color that the object does not have,
    and would give a white object the gray of its shaded side.
    """
    colors = colors[:: 1 + len(colors) // _SAMPLE_COUNT]
    hues_deg, saturations, brightnesses = cv2.cvtColor(colors[None] / np.float32(255), cv2.COLOR_RGB2HSV)[0].T
    is_chromatic = (saturations > _MIN_SATURATION) & (brightnesses > _MIN_BRIGHTNESS)
    is_dominant = ~is_chromatic
    if is_chromatic.mean() >= _MIN_CHROMATIC_FRACTION:
        hue_bins = (hues_deg / _HUE_BIN_DEG).astype(np.intp) % len(_HUE_WINDOWS)
        scores = np.bincount(hue_bins, is_chromatic * saturations * np.sqrt(brightnesses), len(_HUE_WINDOWS))
        is_dominant = _HUE_WINDOWS[(_HUE_WINDOWS @ scores).argmax()][hue_bins] & is_chromatic
    dominant_colors = colors[is_dominant][np.argsort(brightnesses[is_dominant], kind="stable")]
    first_index, last_index = (int(quantile * len(dominant_colors)) for quantile in _LIT_QUANTILES)
    red, green, blue = (
        int(compute_median(channel)) for channel in dominant_colors[first_index : last_index + 1].T
    )
    return red, green, blue


def get_color_name(rgb: tuple[int, int, int]) -> str:
    """Return the basic color term, such as "red", for an 8-bit RGB color."""
    hue, saturation, brightness = colorsys.rgb_to_hsv(*(channel / 255 for channel in rgb))
    if brightness < 0.16:
        return "black"
    has_daylight_tint = _DAYLIGHT_HUES_DEG[0] < hue * 360 < _DAYLIGHT_HUES_DEG[1]
    if saturation < (_MIN_SATURATION if has_daylight_tint else 0.2):
        return "white" if brightness > 0.68 else "grey" if brightness > 0.25 else "black"
    name = next(name for hue_limit_deg, name in _HUE_LIMITS_DEG if hue * 360 < hue_limit_deg)
    if name == "orange" and (brightness < 0.35 or saturation < (0.7 if brightness < 0.7 else 0.5)):
        return "brown"
    return "pink" if name == "red" and saturation < 0.4 and brightness > 0.6 else name
