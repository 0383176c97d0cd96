"""Fits the flared wall of a plate or a shallow dish.

Local normals on such a wall are too noisy for a grasp, and depth often lacks a part of its rim. One profile,
shared by the whole outline, depends on neither.
"""

import functools
import math
from dataclasses import replace

import numpy as np

from backend.common.serialization import Array, value_type
from backend.domain.selection import Selection
from backend.perception.point_cloud import compute_footprint_axes

_MIN_WIDTH_M = 0.085  # the fingers span a narrower object
_MAX_HEIGHT_RATIO = 0.3  # to the width
_SLOPE_RANGE_RAD = math.radians(6), math.radians(47)  # from horizontal
_MIN_ROUNDNESS = 0.6
_MIN_CIRCLE_ASPECT_RATIO = 0.9
_CORNER_RADIUS_RATIO = 0.4  # of a rectangular tray, to its half width
_WALL_BAND_M = 0.025, 0.005  # inward from the rim: the reach of a pad, without the edge that depth rounds off
_RIM_QUANTILE = 0.99
_FLOOR_QUANTILE = 0.15
_MIN_DEPTH_M = 0.0045  # less than that of a cavity, because the whole wall is evidence
_MAX_POINT_COUNT = 3000
_MIN_WALL_POINT_COUNT = 60
_ITERATION_COUNT = 6
_MAX_CENTER_STEP_M = 0.005
_RESIDUAL_SCALE_M = 0.002
_MAX_MEDIAN_RESIDUAL_M = 0.002
_MAX_TOP_NOISE_M = 0.005
_SUPPORT_BAND_M = 0.01, 0.03  # outward from the rim
_MAX_HEIGHT_BIAS_M = 0.006
_SECTOR_COUNT = 24
_MAX_OUTLINE_RESIDUAL_M = 0.004


@value_type
class Dish:
    """A wall of constant slope, whose rim lies `radius_m` outside a core rectangle. A circle's is a point."""

    center_m: Array  # (2,)
    axes: Array  # (2, 2) columns: the directions of the core's sides
    core_half_size_m: Array  # (2,)
    radius_m: float
    rim_z_m: float = 0.0
    floor_z_m: float = 0.0  # of the inner floor
    slope: float = 0.0  # rise per outward distance
    wall_z_m: float = 0.0  # of the wall's upper face, extrapolated to the rim

    def compute_rim_offsets(self, positions_m: Array) -> tuple[Array, Array]:
        """Return the (N,) outward distances of `positions_m` from the rim, and its (N, 2) outward normals."""
        local_m = (positions_m[:, :2] - self.center_m) @ self.axes
        offsets_m = local_m - local_m.clip(-self.core_half_size_m, self.core_half_size_m)
        distances_m = np.linalg.norm(offsets_m, axis=1)
        return distances_m - self.radius_m, offsets_m @ self.axes.T / np.maximum(distances_m, 1e-6)[:, None]

    def compute_rim_point(self, position_m: Array) -> tuple[Array, Array]:
        """Return the (3,) point of the rim that is nearest to `position_m`, and its (3,) outward normal."""
        (offset_m,), (normal,) = self.compute_rim_offsets(position_m[None])
        return np.append(position_m[:2] - normal * offset_m, self.rim_z_m), np.append(normal, 0.0)


def has_rim(selection: Selection) -> bool:
    """Return whether `selection` is hollow or a dish, so that a grasp may pinch its wall."""
    return bool(selection.measurements.cavity_depth_m or fit_dish(selection))


@functools.lru_cache(maxsize=8)
def fit_dish(selection: Selection) -> Dish | None:
    """Return the wall of `selection`, or None unless it is a wide container with a shallow, flared wall."""
    measurements = selection.measurements
    length_m, width_m, height_m = measurements.extent_m.tolist()
    if (
        selection.is_surface
        or selection.shape
        or width_m < _MIN_WIDTH_M
        or height_m > _MAX_HEIGHT_RATIO * width_m
    ):
        return None
    points = selection.with_payload.points.astype(float)  # a rim of another color may be payload
    points = points[points[:, 2] < measurements.top_z_m + _MAX_TOP_NOISE_M]
    points = points[:: 1 + len(points) // _MAX_POINT_COUNT]
    is_round = measurements.roundness > _MIN_ROUNDNESS
    radius_m = width_m / 2 * (1.0 if is_round else _CORNER_RADIUS_RATIO)
    core_half_size_m = np.array([length_m, width_m]) / 2 - radius_m
    if is_round and width_m > _MIN_CIRCLE_ASPECT_RATIO * length_m:
        core_half_size_m = np.zeros(2)
    dish = Dish(
        measurements.center_m[:2], compute_footprint_axes(measurements.yaw), core_half_size_m, radius_m
    )
    for _ in range(_ITERATION_COUNT):
        offsets_m = dish.compute_rim_offsets(points)[0]
        dish = replace(dish, radius_m=dish.radius_m + float(np.quantile(offsets_m, _RIM_QUANTILE)))
        offsets_m, normals = dish.compute_rim_offsets(points)
        is_wall = (offsets_m > -_WALL_BAND_M[0]) & (offsets_m < -_WALL_BAND_M[1])
        if np.count_nonzero(is_wall) < _MIN_WALL_POINT_COUNT:
            return None
        (wall_z_m, slope, *lean_m), residuals_m = _regress_robustly(
            points[is_wall, 2], np.column_stack([offsets_m[is_wall], normals[is_wall]])
        )
        # A wall that seems higher on one side is nearer to the assumed center there. A tilted dish or camera
        # has the same effect, so a complete outline takes precedence.
        step_m = _fit_outline_shift(offsets_m, normals)
        if step_m is None:
            step_m = -np.array(lean_m) / max(slope, math.tan(_SLOPE_RANGE_RAD[0]))
        center_m = dish.center_m + step_m.clip(-_MAX_CENTER_STEP_M, _MAX_CENTER_STEP_M)
        dish = replace(dish, center_m=center_m, slope=float(slope), wall_z_m=float(wall_z_m))
    is_flared = _SLOPE_RANGE_RAD[0] < math.atan(dish.slope) < _SLOPE_RANGE_RAD[1]
    if not is_flared or np.median(residuals_m) > _MAX_MEDIAN_RESIDUAL_M:
        return None
    rim_z_m = float(np.median(points[offsets_m >= -_WALL_BAND_M[1], 2]))
    floor_z_m = float(np.quantile(points[offsets_m < -_WALL_BAND_M[1], 2], _FLOOR_QUANTILE))
    if rim_z_m - floor_z_m <= _MIN_DEPTH_M:
        return None
    bias_m = _measure_height_bias(selection, dish)
    return replace(
        dish, rim_z_m=rim_z_m - bias_m, floor_z_m=floor_z_m - bias_m, wall_z_m=dish.wall_z_m - bias_m
    )


def _measure_height_bias(selection: Selection, dish: Dish) -> float:
    """Return by how many meters the most precise camera sees the support around `dish` too high."""
    measurements = selection.measurements
    if not selection.depth_crops:
        return 0.0
    crop = min(selection.depth_crops, key=lambda crop: crop.compute_noise(measurements.center_m))
    points = crop.compute_points()
    offsets_m = dish.compute_rim_offsets(points)[0]
    heights_m = points[:, 2] - measurements.support_z_m
    is_support = (offsets_m > _SUPPORT_BAND_M[0]) & (offsets_m < _SUPPORT_BAND_M[1])
    is_support &= np.abs(heights_m) < _MAX_HEIGHT_BIAS_M
    return float(np.median(heights_m[is_support])) if is_support.sum() >= _MIN_WALL_POINT_COUNT else 0.0


def _fit_outline_shift(offsets_m: Array, normals: Array) -> Array | None:
    """Return the (2,) shift that centers the rim on its outermost points, or None if depth lacks a part."""
    bearings_rad = np.arctan2(normals[:, 1], normals[:, 0])
    sectors = np.rint(bearings_rad * _SECTOR_COUNT / math.tau).astype(int) % _SECTOR_COUNT
    outermost_m = np.full(_SECTOR_COUNT, -_WALL_BAND_M[0])
    np.maximum.at(outermost_m, sectors, offsets_m)
    angles_rad = np.arange(_SECTOR_COUNT) * math.tau / _SECTOR_COUNT
    regressors = np.column_stack([np.cos(angles_rad), np.sin(angles_rad)])
    coefficients, residuals_m = _regress_robustly(outermost_m, regressors)
    return coefficients[1:] if np.quantile(residuals_m, 0.9) < _MAX_OUTLINE_RESIDUAL_M else None


def _regress_robustly(values_m: Array, regressors: Array) -> tuple[Array, Array]:
    """Regress the (N,) `values_m` on 1 and the (N, K) `regressors`. Also return the absolute residuals."""
    design = np.column_stack([np.ones(len(values_m)), regressors])
    weights = np.ones(len(values_m))
    for _ in range(3):
        coefficients = np.linalg.lstsq(design * weights[:, None], values_m * weights)[0]
        residuals_m = np.abs(design @ coefficients - values_m)
        weights = 1 / np.hypot(1, residuals_m / _RESIDUAL_SCALE_M)
    return coefficients, residuals_m
