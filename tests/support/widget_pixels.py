"""Pixel inspection of rendered widgets."""

import numpy as np
from PySide6.QtGui import QImage

from widgets.common.theme import get_color


def count_color_pixels(widget, color_token, center_px=None):
    """Count the pixels of `widget` in the theme color `color_token`, within 12 px of `center_px` if given."""
    image = widget.grab().toImage().convertToFormat(QImage.Format.Format_RGBA8888)
    pixels = np.frombuffer(image.constBits(), np.uint8).reshape(image.height(), -1, 4)[..., :3].astype(int)
    if center_px is not None:
        x, y = np.round(center_px).astype(int)
        pixels = pixels[y - 12 : y + 12, x - 12 : x + 12]
    return int((np.abs(pixels - get_color(color_token).getRgb()[:3]).max(axis=-1) < 45).sum())
