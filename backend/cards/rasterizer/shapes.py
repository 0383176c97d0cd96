"""Draws 2D lines, polygons and masks over an image."""

import math

from backend.cards.rasterizer.shading import (
    blend_colors,
)
from backend.common.jit import compile_kernel
from backend.common.serialization import Array


@compile_kernel
def stroke_polylines(image: Array, polylines: Array, color: int, thickness: float, dash_px: float) -> None:
    """Draw each row of `polylines` as an anti-aliased polyline, solid if `dash_px` is 0."""
    height, width = image.shape
    half_width = thickness / 2 + 0.5
    for polyline in polylines:
        for index in range(len(polyline) - 1):
            a, b = polyline[index], polyline[index + 1]
            length = math.sqrt((b - a).real ** 2 + (b - a).imag ** 2) + 1e-9
            du, dv = (b - a).real / length, (b - a).imag / length
            top = max(0.0, min(a.imag, b.imag) - half_width)
            bottom = min(height - 1.0, max(a.imag, b.imag) + half_width)
            for row in range(math.ceil(top), math.floor(bottom) + 1):
                left = max(0.0, min(a.real, b.real) - half_width)
                right = min(width - 1.0, max(a.real, b.real) + half_width)
                if abs(dv) > 1e-3:
                    intersection_u = a.real + (row - a.imag) * du / dv
                    left = max(left, intersection_u - half_width / abs(dv))
                    right = min(right, intersection_u + half_width / abs(dv))
                for column in range(math.ceil(left), math.floor(right) + 1):
                    u, v = column - a.real, row - a.imag
                    projected_length = min(length, max(0.0, u * du + v * dv))
                    coverage = half_width - math.sqrt(
                        (u - projected_length * du) ** 2 + (v - projected_length * dv) ** 2
                    )
                    # Align dashes to the pixel grid, so that a retraced path stays dashed.
                    if coverage > 0 and not (
                        dash_px and int((row if abs(dv) > abs(du) else column) / dash_px) & 1
                    ):
                        image[row, column] = blend_colors(image[row, column], color, min(1.0, coverage))


@compile_kernel
def fill_convex_polygon(image: Array, corners: Array, color: int, opacity: float) -> None:
    """Fill a convex polygon without anti-aliasing; stroke its outline to smooth the edges."""
    height, width = image.shape
    for row in range(
        math.ceil(max(0.0, corners.imag.min())), math.floor(min(height - 1.0, corners.imag.max())) + 1
    ):
        left = math.inf
        right = -math.inf
        for index in range(len(corners)):
            a, b = corners[index - 1], corners[index]
            if (a.imag - row) * (b.imag - row) <= 0 and a.imag != b.imag:
                intersection_u = a.real + (row - a.imag) * (b - a).real / (b - a).imag
                left = min(left, intersection_u)
                right = max(right, intersection_u)
        if left < width and right >= 0:
            span = image[row, math.ceil(max(0.0, left)) : math.floor(min(width, right)) + 1]
            for index in range(len(span)):
                span[index] = blend_colors(span[index], color, opacity)


@compile_kernel
def blend_mask(image: Array, coverage: Array, left: int, top: int, color: int) -> None:
    """Blend `color` into `image` through the 8-bit mask `coverage`."""
    for row in range(max(0, -top), min(coverage.shape[0], image.shape[0] - top)):
        for column in range(max(0, -left), min(coverage.shape[1], image.shape[1] - left)):
            if coverage[row, column]:
                previous_color = image[top + row, left + column]
                image[top + row, left + column] = blend_colors(
                    previous_color, color, coverage[row, column] / 255
                )
