"""Measures the footprint, heights and color of an object from its points."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from backend.common.jit import compile_kernel
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.domain.selection import ObjectMeasurements
from backend.perception.objects.cavity import Cavity, compute_mask_hull, find_cavity
from backend.perception.objects.color import estimate_object_color, get_color_name
from backend.perception.point_cloud import (
    compute_box_mask,
    compute_footprint_axes,
    compute_median,
    compute_order_statistics,
    transpose_points,
)
from backend.perception.visibility import compute_free_mask, compute_visible_mask

_CANDIDATE_YAWS_RAD = np.radians(np.arange(0, 90, 1.5))
_DIRECTION_ANGLES_RAD = np.concatenate([_CANDIDATE_YAWS_RAD + quarter * math.pi / 2 for quarter in range(4)])
_DIRECTIONS = np.array([np.cos(_DIRECTION_ANGLES_RAD), np.sin(_DIRECTION_ANGLES_RAD)], np.float32)
_OUTLINE_SAMPLE_COUNT = 600
_OUTLIER_FRACTION = 0.01  # of the points, ignored at each extreme
_ROUND_OUTLIER_FRACTION = 0.002
_MAX_ROUND_CORRECTION_M = 0.006
_FACE_DEPTH_M = 0.006
_MAX_NOISE_M = 0.0025
_MIN_SIDE_HEIGHT_M = 0.012
_MAX_SUPPORT_GAP_M = 0.06
_TABLE_CONTACT_TOLERANCE_M = 0.009
_OPENING_PROBE_DEPTH_M = 0.004
_PROBE_OFFSETS = np.vstack([(0, 0), 0.6 * _DIRECTIONS.T[::30]])  # in radii; contents may fill the center
_MIN_FREE_PROBE_COUNT = 3
_MIN_SEE_THROUGH_M = 0.016
_SUPPORT_SEARCH_DEPTH_M = 0.012
_MAX_BLUR_HEIGHT_M = 0.02
_SUPPORT_RING_M = (0.006, 0.025)  # from the outline; nearer points are blurred with the object
_MIN_RING_POINT_COUNT = 50
_SURFACE_HALF_THICKNESS_M = 0.003  # includes the calibration errors of all cameras


def measure_object(
    points: Array,
    normals: Array,
    colors: Array,
    surrounding_points: Array,
    ground_z_m: float,
    missing_depth: float,
    frames: Sequence[RgbdFrame],
) -> ObjectMeasurements:
    """Measure an object from its (N, 3) points, normals and colors in the base frame.

    surrounding_points are the other scene points, used to find the support height and any cavity.
    ground_z_m is the height of the table, or of a mat on it, around the object. frames must show
    the inside of a cavity.
    """
    center_xy, size_m, yaw, roundness = fit_footprint(points[:, :2], normals[:, :2])
    heights_m = np.ascontiguousarray(points[:, 2])
    lowest_m, highest_m = _compute_robust_range(heights_m)
    top_m = _refine_bound(heights_m, normals[:, 2], highest_m, 1, _MAX_NOISE_M)
    search_radius_m = np.linalg.norm(size_m) / 2 + _SUPPORT_RING_M[1]
    surrounding_points = surrounding_points.compress(
        compute_box_mask(surrounding_points, center_xy - search_radius_m, center_xy + search_radius_m), axis=0
    )
    offsets = np.abs(
        compute_footprint_axes(yaw).T @ (transpose_points(surrounding_points[:, :2]) - center_xy[:, None])
    )
    outline_distances_m = (offsets - size_m[:, None] / 2).max(axis=0)
    is_adjacent = outline_distances_m < _SUPPORT_RING_M[0]
    support_m = _estimate_support_height(surrounding_points[is_adjacent, 2], lowest_m, top_m, ground_z_m)
    if support_m > ground_z_m:
        ring_heights_m = surrounding_points[~is_adjacent & (outline_distances_m < _SUPPORT_RING_M[1]), 2]
        support_m = _average_support_height(ring_heights_m, support_m, top_m, ground_z_m)
    cavity = find_cavity(points, surrounding_points, top_m)
    if cavity and not _is_opening_visible(cavity, top_m, frames):
        cavity = None
    rgb = estimate_object_color(colors)
    return ObjectMeasurements(
        center_m=np.array([*center_xy, (support_m + top_m) / 2]),
        extent_m=np.array([*size_m, top_m - support_m]),
        yaw=yaw,
        top_z_m=top_m,
        support_z_m=support_m,
        rgb=rgb,
        color_name=get_color_name(rgb),
        missing_depth_fraction=missing_depth,
        roundness=roundness,
        cavity_depth_m=min(cavity.depth_m, top_m - support_m) if cavity else 0.0,
    )


def fit_footprint(xy: Array, normals: Array | None = None) -> tuple[Array, Array, float, float]:
    """Fit the minimum-perimeter rectangle to (N, 2) points.

    Returns its center, its long and short sides in meters, its yaw, and the outline's roundness from 0 to 1.
    """
    sampled_xy = transpose_points(xy[:: 1 + len(xy) // _OUTLINE_SAMPLE_COUNT])
    first_side_m, second_side_m = (
        _compute_directional_extents(sampled_xy, _DIRECTIONS, int(sampled_xy.shape[1] * _OUTLIER_FRACTION))
        .reshape(2, 2, -1)
        .sum(axis=0)
    )
    best_index = int(np.argmin(first_side_m + second_side_m))
    yaw = float(_CANDIDATE_YAWS_RAD[best_index]) - (
        math.pi / 2 if second_side_m[best_index] > first_side_m[best_index] else 0.0
    )

    axes = compute_footprint_axes(yaw)
    local_xy = axes.T.astype(np.float32) @ transpose_points(xy)
    min_corner, max_corner = np.array(
        [_compute_robust_range(local_xy[0]), _compute_robust_range(local_xy[1])]
    ).T
    # Scaled to a square, a rectangle's diagonals are √2 times as long as an ellipse's.
    normalized_x, normalized_y = (
        local_xy / np.maximum(max_corner - min_corner, 0.001).astype(np.float32)[:, None]
    )
    diagonal = (
        sum(
            end - start
            for start, end in (
                _compute_robust_range(normalized_x + normalized_y),
                _compute_robust_range(normalized_x - normalized_y),
            )
        )
        / 2
    )
    roundness = min(max((1.8 - diagonal) / (1.8 - 1.45), 0.0), 1.0)
    # Few points lie at the extremes of a round outline, so the same fraction would cut off much more.
    outlier_fraction = _OUTLIER_FRACTION * (1 - roundness) + _ROUND_OUTLIER_FRACTION * roundness
    outer_bounds = np.array([_compute_robust_range(values, outlier_fraction) for values in local_xy]).T
    min_corner = np.maximum(outer_bounds[0], min_corner - _MAX_ROUND_CORRECTION_M)
    max_corner = np.minimum(outer_bounds[1], max_corner + _MAX_ROUND_CORRECTION_M)
    if normals is not None:
        local_normals = axes.T.astype(np.float32) @ transpose_points(normals)
        max_correction_m = _MAX_NOISE_M * (1 - roundness)
        for side, bounds in ((-1, min_corner), (1, max_corner)):
            bounds[:] = [
                _refine_bound(local_xy[i], local_normals[i], float(bounds[i]), side, max_correction_m)
                for i in (0, 1)
            ]
    center = axes @ (min_corner + max_corner) / 2
    size_m = np.maximum(max_corner - min_corner, 0.001)
    if size_m[1] > size_m[0]:
        size_m = size_m[::-1]
        yaw = yaw - math.copysign(math.pi / 2, yaw)
    return center, size_m, yaw, roundness


def compute_missing_depth_fraction(mask: Array, depth: Array) -> float:
    """Return the fraction of the pixels in the convex hull of mask that have no depth reading."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    if not width:
        return 0.0
    window = np.s_[top : top + height, left : left + width]
    hull_mask = np.zeros((height, width), np.uint8)
    cv2.fillConvexPoly(hull_mask, compute_mask_hull(mask[window]), (1,))
    missing_count = np.count_nonzero(hull_mask & (depth[window] == 0))
    return float(missing_count / (missing_count + np.count_nonzero(mask[window] & (depth[window] > 0))))


def _is_opening_visible(cavity: Cavity, top_m: float, frames: Sequence[RgbdFrame]) -> bool:
    """Return whether a camera sees into cavity. The front of a solid with a hidden top also forms a rim."""
    frames_above = [
        frame for frame in frames if frame.T_base_camera is not None and frame.T_base_camera[2, 3] > top_m
    ]
    probe_points = np.full((len(_PROBE_OFFSETS), 3), top_m - _OPENING_PROBE_DEPTH_M)
    probe_points[:, :2] = cavity.center_m + _PROBE_OFFSETS * cavity.radius_m
    if min(cavity.depth_m, cavity.radius_m) < _MIN_SEE_THROUGH_M:  # within the depth error of the probes
        return bool(compute_visible_mask(frames_above, probe_points[:1])[0])
    return bool(compute_free_mask(frames_above, probe_points, 0.0).sum() >= _MIN_FREE_PROBE_COUNT)


def _compute_robust_range(values: Array, outlier_fraction: float = _OUTLIER_FRACTION) -> list[float]:
    outlier_count = int(len(values) * outlier_fraction)
    return compute_order_statistics(values, outlier_count, len(values) - 1 - outlier_count)


@compile_kernel
def _compute_directional_extents(xy: Array, directions: Array, outlier_count: int) -> Array:
    """Return the maximum projection of xy on each direction, ignoring the outlier_count largest."""
    direction_count = directions.shape[1]
    largest_projections = np.full((outlier_count + 1, direction_count), -np.inf, np.float32)
    projections = np.empty(direction_count, np.float32)
    for point_index in range(xy.shape[1]):
        x, y = xy[0, point_index], xy[1, point_index]
        for i in range(direction_count):
            projections[i] = x * directions[0, i] + y * directions[1, i]
        for rank in range(outlier_count + 1):
            for i in range(direction_count):
                current = largest_projections[rank, i]
                candidate = projections[i]
                largest_projections[rank, i] = candidate if candidate > current else current
                projections[i] = candidate if candidate < current else current
    return largest_projections[outlier_count]


def _refine_bound(
    values: Array, normal_components: Array, bound: float, side: int, max_correction_m: float
) -> float:
    """Move a lower (side -1) or upper (side 1) bound to the median of the face observed there.

    This removes the outward bias of sensor noise. Without an observed face, bound is unchanged.
    """
    face_values = values[(side * normal_components > 0.9) & (side * (bound - values) < _FACE_DEPTH_M)]
    return (
        bound - side * min(abs(bound - compute_median(face_values)), max_correction_m)
        if len(face_values) >= 12
        else bound
    )


def _estimate_support_height(
    heights_below_m: Array, lowest_m: float, top_m: float, ground_z_m: float
) -> float:
    if lowest_m < ground_z_m + _TABLE_CONTACT_TOLERANCE_M:
        return min(ground_z_m, top_m)
    lower_heights_m = np.sort(heights_below_m[heights_below_m < min(lowest_m + 0.003, top_m - 0.003)])
    if len(lower_heights_m) < 8:
        return lowest_m
    height_m = min(compute_median(lower_heights_m[-max(8, len(lower_heights_m) // 12) :]), lowest_m)
    # The highest points are noise or the object's blurred edge if most others form a layer just below them.
    nearby_heights_m = lower_heights_m[lower_heights_m > height_m - _SUPPORT_SEARCH_DEPTH_M]
    layer_m = compute_median(nearby_heights_m)
    if np.mean(np.abs(nearby_heights_m - layer_m) < _SURFACE_HALF_THICKNESS_M) > 0.65:
        height_m = min(height_m, layer_m)
    if top_m - lowest_m > _MIN_SIDE_HEIGHT_M and lowest_m - height_m > max(
        top_m - lowest_m, _MAX_SUPPORT_GAP_M
    ):
        return lowest_m - 0.003  # the object is suspended, or its support is occluded
    return ground_z_m if abs(height_m - ground_z_m) < 0.005 else height_m


def _average_support_height(
    ring_heights_m: Array, support_m: float, top_m: float, ground_z_m: float
) -> float:
    """Return the median of `ring_heights_m` if most of them lie on the raised support at `support_m`."""
    if support_m < ground_z_m + _MAX_BLUR_HEIGHT_M:
        # The blur around an object slopes down to the ground, whereas a low support ends in a step.
        levels = np.rint(2 * (ring_heights_m - ground_z_m) / (support_m - ground_z_m))
        ground_count, slope_count, support_count = (np.count_nonzero(levels == level) for level in range(3))
        if min(ground_count, slope_count) > max(support_count / 2, _MIN_RING_POINT_COUNT / 2):
            return ground_z_m
    layer_heights_m = ring_heights_m[np.abs(ring_heights_m - support_m) < 2 * _SURFACE_HALF_THICKNESS_M]
    if len(layer_heights_m) < max(_MIN_RING_POINT_COUNT, len(ring_heights_m) / 2):
        return support_m
    return min(compute_median(layer_heights_m), top_m - 0.001)
