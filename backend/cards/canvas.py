"""Pose card colors and a 2D drawing canvas. Pixel coordinates are complex numbers u + v·i."""

import functools
import threading

import cv2
import numpy as np
from numpy.typing import ArrayLike

from backend.cards.rasterizer.shapes import blend_mask, fill_convex_polygon, stroke_polylines
from backend.common.serialization import Array
from backend.domain.proposal import PoseCardLabel


def _pack_rgba(rgb: int) -> int:
    return int.from_bytes(rgb.to_bytes(3, "big") + b"\xff", "little")


PANEL_COLOR = _pack_rgba(0x191D25)
BACKGROUND_COLOR = _pack_rgba(0x0E1116)
TABLE_COLOR = _pack_rgba(0x1F252F)
OUTLINE_COLOR = _pack_rgba(0x4A5466)
TEXT_COLOR = _pack_rgba(0xE8ECF2)
SECONDARY_TEXT_COLOR = _pack_rgba(0xA0AABA)
SCENE_COLOR = _pack_rgba(0x8694AC)
HAND_COLOR = _pack_rgba(0xD2DAE8)
FINGER_COLOR = _pack_rgba(0xFAFCFF)
PAD_COLOR = _pack_rgba(0x7C93B4)
BRACKET_COLOR = _pack_rgba(0x646E80)
CLOSING_VOLUME_COLOR = _pack_rgba(0x40DCE8)
ORIGINAL_POSE_COLOR = _pack_rgba(0xC496FF)
SUCCESS_COLOR = _pack_rgba(0x46D084)
WARNING_COLOR = _pack_rgba(0xFABE46)
ERROR_COLOR = _pack_rgba(0xFF7070)
AXIS_COLORS = (
    _pack_rgba(0xFF6B6B),
    _pack_rgba(0x5FD97A),
    _pack_rgba(0x5AA9FF),
)  # x and roll, y and pitch, z and yaw

_UNIT_CIRCLE = np.exp(1j * np.linspace(0, 2 * np.pi, 21))
_ARROWHEAD = np.array([0, -7 + 3j, -7 - 3j, 0])
_FONT = cv2.FontFace("sans")
_FONT_LOCK = threading.Lock()  # FontFace stores the current weight, so it is not thread-safe


@functools.lru_cache(maxsize=512)
def _rasterize_text(text: str, size: int, bold: bool) -> Array:
    """Return the 8-bit coverage mask of `text`, with its baseline at row `size`."""
    coverage = np.zeros((size * 4 // 3, size * len(text) + 2), np.uint8)
    with _FONT_LOCK:
        (end_px, _), _ = cv2.putText(coverage, text, (0, size), 255, _FONT, size, 600 if bold else 400)
    return coverage[:, : end_px + 1].copy()


def measure_text_width(text: str, size: int, bold: bool = False) -> int:
    """Return the rendered width of `text` in pixels."""
    return _rasterize_text(text, size, bold).shape[1]


def elide_text(text: str, size: int, max_width_px: int) -> str:
    """Return `text` as one line of at most `max_width_px`, with an ellipsis if it was truncated."""
    text = " ".join(
        "".join(character if character.isprintable() else " " for character in text[:300]).split()
    )
    while text and (width := measure_text_width(text, size)) > max_width_px:
        prefix_length = min(len(text) - 2, len(text) * max_width_px // width - 1)
        text = text[:prefix_length] + "…" if prefix_length > 0 else ""
    return text


def compute_convex_hull(pixels: Array) -> Array:
    """Return the convex hull of `pixels` as a closed polyline."""
    hull_indices = cv2.convexHull(
        pixels.astype(np.complex64).view(np.float32).reshape(-1, 2), returnPoints=False
    ).ravel()
    return pixels[np.concatenate([hull_indices, hull_indices[:1]]).astype(np.intp, copy=False)]


class Canvas:
    """RGBA image with anti-aliased text, line and polygon drawing.

    All arguments are in pixels of the original card. The image has `scale` times as many on each axis.
    """

    def __init__(self, width: int, height: int, background_color: int, scale: int = 1) -> None:
        self.image = np.full((height * scale, width * scale), background_color, np.uint32)
        self.scale = scale
        self.labels: list[PoseCardLabel] = []  # one for each call of `draw_text`

    def scale_projection(self, projection: Array) -> Array:
        """Convert a (3, 4) `projection` to pixels of `image`."""
        if self.scale == 1:
            return projection
        scaled_projection = projection * [[self.scale], [self.scale], [1]]
        scaled_projection[:2, 3] += (self.scale - 1) / 2
        return scaled_projection

    def _scale_pixels(self, pixels: Array) -> Array:
        return pixels if self.scale == 1 else pixels * self.scale + (self.scale - 1) / 2 * (1 + 1j)

    def copy_to_image(self, rgb: Array, left: int, top: int) -> None:
        """Copy the canvas into the RGB image `rgb`, with its top-left corner at (`left`, `top`)."""
        height, width = self.image.shape
        rgba = self.image.view(np.uint8).reshape(height, width, 4)
        cv2.cvtColor(
            rgba, cv2.COLOR_RGBA2RGB, dst=rgb[top * self.scale :, left * self.scale :][:height, :width]
        )

    def draw_text(
        self,
        text: str,
        position: complex,
        color: int,
        size: int = 15,
        bold: bool = False,
        centered: bool = False,
    ) -> int:
        """Draw `text` with its baseline at `position`, and return the column at which it ends."""
        coverage = _rasterize_text(text, size, bold)
        height, width = coverage.shape
        left = round(position.real - centered * width / 2)
        top = round(position.imag) - size
        if self.scale > 1:  # Glyph advances are whole pixels, so the width is not proportional to the size.
            coverage = _rasterize_text(text, size * self.scale, bold)
            coverage = cv2.resize(
                coverage, (width * self.scale, len(coverage)), interpolation=cv2.INTER_CUBIC
            )
        blend_mask(self.image, coverage, left * self.scale, top * self.scale, color)
        red, green, blue, _ = color.to_bytes(4, "little")
        self.labels.append(PoseCardLabel(text, (left, top, width, height), (red, green, blue)))
        return left + width

    def draw_polylines(
        self, polylines: ArrayLike, color: int, thickness: float = 1.3, dash_px: float = 0
    ) -> None:
        """Draw one polyline, or several with equal vertex counts. `dash_px` of 0 draws solid lines."""
        polyline_array = self._scale_pixels(np.array(polylines, complex, ndmin=2))
        stroke_polylines(
            self.image, polyline_array, color, float(thickness * self.scale), float(dash_px * self.scale)
        )

    def fill_polygon(self, corners: ArrayLike, color: int, opacity: float = 1.0) -> None:
        """Fill the convex polygon with vertices `corners`."""
        fill_convex_polygon(self.image, self._scale_pixels(np.asarray(corners, complex)), color, opacity)

    def fill_rectangle(
        self, left: int, top: int, right: int, bottom: int, color: int, radius: int = 0
    ) -> None:
        """Fill a rectangle with inclusive bounds and corner radius `radius`."""
        left = left + radius
        top = top + radius
        right = right - radius
        bottom = bottom - radius
        scale = self.scale
        self.image[top * scale : (bottom + 1) * scale, left * scale : (right + 1) * scale] = color
        if radius:
            corners = (left, top), (right, top), (right, bottom), (left, bottom), (left, top)
            self.draw_polylines([complex(*corner) for corner in corners], color, 2 * radius + 1)

    def draw_circle(self, center: complex, radius: float, color: int, thickness: float = 1.3) -> None:
        """Draw the outline of a circle."""
        self.draw_polylines(center + radius * _UNIT_CIRCLE, color, thickness)

    def draw_arrowhead(self, apex: complex, direction: complex, color: int) -> None:
        """Draw a filled arrowhead at `apex` that points along `direction`."""
        corners = apex + direction / abs(direction) * _ARROWHEAD
        self.fill_polygon(corners, color)
        self.draw_polylines(corners, color, 1)
