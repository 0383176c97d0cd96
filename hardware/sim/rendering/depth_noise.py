"""The `basic` depth noise model: range limits, axial noise, edge artifacts, holes and shadows."""

import functools

import cv2
import numpy as np

from backend.common.jit import compile_kernel
from backend.common.serialization import Array
from hardware.sim.rendering.stereo_sensor import DEPTH_UNIT_M, MIN_RANGE_M

_MAX_RANGE_M = 6.0
# Standard deviation = base + quadratic × depth².
_BASE_NOISE_M = 0.0003
_QUADRATIC_NOISE_AT_1_M = 0.002
_EDGE_DEPTH_RATIO = 0.025  # Relative depth difference between adjacent pixels that marks an edge.
# Fractions of edge pixels.
_EDGE_DROPOUT_FRACTION = 0.4
_FLYING_PIXEL_FRACTION = 0.15
_HOLE_FRACTION = 0.004  # Fraction of all pixels.
_SHADOW_BASELINE_M = 0.02  # Stereo baseline; the strip left of a foreground object is occluded.
_NOISE_PADDING_PX = 256  # Each frame samples the cached noise fields at a random offset.


@functools.cache
def _generate_noise_fields(shape: tuple[int, int]) -> tuple[Array, Array]:
    """Return correlated noise of unit variance, and a uniform field that is -1 inside holes."""
    rng = np.random.default_rng(0)
    size = shape[0] + _NOISE_PADDING_PX, shape[1] + _NOISE_PADDING_PX
    white_noise, hole_noise, uniform_field = (
        *rng.standard_normal((2, *size), np.float32),
        rng.random(size, np.float32),
    )
    correlated_noise = cv2.GaussianBlur(white_noise, (0, 0), 2.0) + 0.06 * white_noise
    hole_field = cv2.GaussianBlur(hole_noise, (0, 0), 3.0)
    uniform_field[hole_field > np.quantile(hole_field[::4, ::4], 1 - _HOLE_FRACTION)] = -1
    return correlated_noise / correlated_noise.std(), uniform_field


def simulate_depth(inverse_depth: Array, fx: float, rng: np.random.Generator) -> Array:
    """Convert (H, W) true inverse depth in 1/m to uint16 depth in units of `DEPTH_UNIT_M`."""
    depth = np.empty(inverse_depth.shape, np.uint16)
    _apply_depth_noise(
        inverse_depth,
        *_generate_noise_fields(inverse_depth.shape),
        rng.integers(_NOISE_PADDING_PX, size=4),
        fx,
        depth,
    )
    return depth


@compile_kernel
def _apply_depth_noise(
    inverse_depth: Array, noise_field: Array, uniform_field: Array, offsets: Array, fx: float, depth: Array
) -> None:
    height, width = inverse_depth.shape
    f32 = np.float32
    padded_row = np.empty(width + 2, f32)
    disparity = f32(fx * _SHADOW_BASELINE_M)
    for v in range(height):
        row = inverse_depth[v]
        row_above = inverse_depth[max(v - 1, 0)]
        row_below = inverse_depth[min(v + 1, height - 1)]
        noise_row = noise_field[v + offsets[0], offsets[1] :]
        uniform_row = uniform_field[v + offsets[2], offsets[3] :]
        depth_row = depth[v]
        padded_row[0] = row[0]
        padded_row[width + 1] = row[width - 1]
        for u in range(width):
            padded_row[u + 1] = row[u]
        has_edge = False
        for u in range(width):
            center_value = row[u]
            uniform_sample = uniform_row[u]
            nearest = max(padded_row[u], padded_row[u + 2], row_above[u], row_below[u])
            farthest = min(padded_row[u], padded_row[u + 2], row_above[u], row_below[u])
            neighbor_value = nearest if nearest - center_value > center_value - farthest else farthest
            is_edge = abs(neighbor_value - center_value) > f32(_EDGE_DEPTH_RATIO) * center_value
            has_edge |= is_edge
            blend_fraction = max(uniform_sample - f32(1 - _FLYING_PIXEL_FRACTION), f32(0)) * f32(
                1 / _FLYING_PIXEL_FRACTION
            )
            z = f32(1) / max(
                center_value + (neighbor_value - center_value) * blend_fraction if is_edge else center_value,
                f32(1e-3),
            )
            is_valid = (z > f32(MIN_RANGE_M)) & (z < f32(_MAX_RANGE_M))
            is_valid &= uniform_sample >= (f32(_EDGE_DROPOUT_FRACTION) if is_edge else f32(0))
            z += noise_row[u] * (f32(_BASE_NOISE_M) + f32(_QUADRATIC_NOISE_AT_1_M) * z * z)
            depth_row[u] = np.int32(z * f32(1 / DEPTH_UNIT_M) + f32(0.5)) if is_valid else 0
        if not has_edge:
            continue
        occlusion_boundary_u = f32(width)
        for u in range(width - 1, -1, -1):
            right_imager_u = f32(u) - disparity * min(row[u], f32(1 / MIN_RANGE_M))
            if right_imager_u > occlusion_boundary_u:
                depth_row[u] = 0
            occlusion_boundary_u = min(occlusion_boundary_u, right_imager_u)
