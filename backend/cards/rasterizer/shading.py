"""Packed colors, lighting and projection, which the other kernels share."""

from backend.common.jit import compile_kernel
from backend.common.serialization import Array

_LIGHT_DIRECTION = (-0.35, -0.55, -0.76)  # toward the light: above, left of and behind the viewer


@compile_kernel
def pack_color(red: float, green: float, blue: float) -> int:
    """Return an opaque color. Each component is clamped to 255."""
    return int(min(red, 255.0)) | int(min(green, 255.0)) << 8 | int(min(blue, 255.0)) << 16 | 255 << 24


@compile_kernel
def blend_colors(color: int, other_color: int, fraction: float) -> int:
    """Return the color that is `fraction` of the way from `color` to `other_color`."""
    weight = int(fraction * 256)
    red_blue = ((color & 0xFF00FF) * (256 - weight) + (other_color & 0xFF00FF) * weight) >> 8 & 0xFF00FF
    green = ((color & 0xFF00) * (256 - weight) + (other_color & 0xFF00) * weight) >> 8 & 0xFF00
    return red_blue | green | 255 << 24


@compile_kernel
def average_colors(color: int, other_color: int) -> int:
    """Return the mean of two colors."""
    return ((color & 0xFEFEFE) + (other_color & 0xFEFEFE)) >> 1 | 255 << 24


@compile_kernel
def transform_coordinate(T: Array, row: int, x: float, y: float, z: float) -> float:
    """Return the coordinate `row` of a point after the affine map `T`."""
    return T[row, 0] * x + T[row, 1] * y + T[row, 2] * z + T[row, 3]


@compile_kernel
def compute_diffuse_term(R: Array, x: float, y: float, z: float) -> float:
    """Return the cosine between the light and a unit normal that `R` rotates into the view."""
    dot_product = 0.0
    for row in range(3):
        dot_product += _LIGHT_DIRECTION[row] * (R[row, 0] * x + R[row, 1] * y + R[row, 2] * z)
    return dot_product
