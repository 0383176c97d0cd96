"""Compares colors regardless of their shading."""

import math

import numpy as np

from backend.common.serialization import Array

_DARK_OFFSET = 15.0  # added to each channel, because the chromaticity of a dark pixel is noise
_CHROMATICITY_TOLERANCE = 0.09
_MAX_BRIGHTNESS_RATIO = 2.6  # between a lit and a shaded face
_PALETTE_SIZE = 24


def compute_color_features(colors: Array) -> Array:
    """Return (N, 4) features of the (N, 3) RGB `colors`, in which shading changes no component by 1."""
    rgb = colors + _DARK_OFFSET
    brightness = np.log(rgb.max(axis=1, initial=_DARK_OFFSET)) / math.log(_MAX_BRIGHTNESS_RATIO)
    return np.column_stack([rgb / rgb.sum(axis=1)[:, None] / _CHROMATICITY_TOLERANCE, brightness])


def are_similar(features: Array, other_features: Array) -> Array:
    """Return whether the colors differ only by shading. The arguments are broadcast."""
    return (np.abs(features - other_features) < 1).all(axis=-1)


def build_palette(colors: Array) -> Array:
    """Return the features of a sample of the (N, 3) RGB `colors`."""
    return compute_color_features(colors[:: 1 + len(colors) // _PALETTE_SIZE])


def compute_main_color(colors: Array) -> Array:
    """Return the (4,) features of the most frequent of the (N, 3) RGB `colors`."""
    palette = build_palette(colors)
    return palette[are_similar(palette[:, None], palette).sum(axis=1).argmax()]
