"""Infers the occluded side of an object from its visible side."""

import math

import numpy as np

from backend.collision.depth_projection import FREE_SPACE, OCCLUDED, ON_SURFACE
from backend.common.geometry import make_axis_rotation, normalize_vector
from backend.common.serialization import Array
from backend.domain.selection import ObjectMeasurements, Selection
from backend.perception.point_cloud import compute_order_statistics, compute_proximity_mask, voxel_downsample
from backend.perception.visibility import classify_in_crops

SAMPLE_SPACING_M = 0.003
OBSERVED_DISTANCE_M = 0.004  # nothing is inferred this near to a measured point
INFERRED_NORMAL_LENGTH = 0.93

_TOP_BAND_M = 0.006
_UPWARD_NORMAL_Z = 0.85
_MIN_TOP_FRACTION = 0.83  # of the observed depth; a flat top that spans more shows the whole footprint
_MAX_CONTRADICTED_FRACTION = 0.3  # of the mirrored points, in space that was observed to be free
_MIN_SIDE_POINT_COUNT = 30
_MAX_NORMAL_MISS = 0.2  # median distance of a side normal from the axis of a round body, in radii
_ROUND_DEPTH_RATIOS = (0.8, 1.3)  # to the observed width; depth is missing where the surface turns away
_SLAB_COUNT = 5
_MIN_SLAB_POINT_COUNT = 4
_OUTLIER_COUNT = 2  # at an extreme of a slab
_SILHOUETTE_MARGIN_M = 0.001  # from the center of the outermost depth sample to its edge
_MIN_ELEVATION_RAD = math.radians(15)  # from a lower viewpoint, the back hardly affects the silhouette


def infer_back(points: Array, normals: Array, selection: Selection) -> tuple[Array, Array]:
    """Return points and normals on the occluded back of a rounded body, such as a fruit or a bottle.

    The result is empty if a flat top shows the whole footprint, or if depth contradicts the symmetry.
    """
    measurements = selection.measurements
    if not selection.depth_crops or measurements.unobserved_direction is not None:
        return points[:0], normals[:0]
    view_axis = compute_view_axis(selection)
    R_base_view = np.array([view_axis, np.cross((0, 0, 1), view_axis), (0, 0, 1)], np.float32).T
    view_points, view_normals = points @ R_base_view, normals @ R_base_view  # range, lateral offset and z
    near_m, far_m = _compute_bounds(view_points[:, 0])
    left_m, right_m = _compute_bounds(view_points[:, 1])
    middle_m = (left_m + right_m) / 2
    width_m = max(right_m - left_m, SAMPLE_SPACING_M)
    view_points[:, 1] -= middle_m
    slab_indices = np.floor((view_points[:, 1] / width_m + 0.5) * _SLAB_COUNT)
    slabs = [view_points[slab_indices == slab_index] for slab_index in range(_SLAB_COUNT)]
    slabs = [slab for slab in slabs if len(slab) >= _MIN_SLAB_POINT_COUNT]
    if not slabs or np.median(list(map(_compute_top_fraction, slabs))) > _MIN_TOP_FRACTION:
        return points[:0], normals[:0]

    offset_m = measurements.center_m - selection.depth_crops[0].T_base_camera[:3, 3]
    elevation = math.atan2(-offset_m[2] - measurements.extent_m[2] / 2, math.hypot(*offset_m[:2]))
    slope, range_m = _fit_midplane(slabs, elevation) or (
        0.0,
        max(near_m + width_m / 2, (near_m + far_m) / 2),
    )
    axis_m = R_base_view[:2, :2] @ (range_m, middle_m)
    depth_ratio = 2 * (range_m - near_m) / width_m
    is_round = _ROUND_DEPTH_RATIOS[0] < depth_ratio < _ROUND_DEPTH_RATIOS[1] and _is_round(
        points, normals, axis_m
    )
    # A pear that lies at an angle has no vertical axis of symmetry, but each of its cross sections has one.
    view_points[:, 0] = 2 * (range_m + slope * view_points[:, 1]) - view_points[:, 0]
    view_points[:, 1] += middle_m
    view_normals[:, 1] += 2 * slope * view_normals[:, 0]
    view_normals[:, 0] *= -1
    view_normals *= INFERRED_NORMAL_LENGTH / np.linalg.norm(view_normals, axis=1)[:, None].clip(1e-6)
    hypotheses = [_turn_about_axis(points, normals, axis_m, (1, 2, 3) if is_round else (2,))]
    if not is_round:
        hypotheses.append((view_points @ R_base_view.T, view_normals @ R_base_view.T))
    visibilities = [classify_in_crops(selection.depth_crops, back_points) for back_points, _ in hypotheses]
    free_fractions = [np.mean(visibility == FREE_SPACE) for visibility in visibilities]
    best_index = int(np.argmin(free_fractions))
    if free_fractions[best_index] > _MAX_CONTRADICTED_FRACTION:
        return points[:0], normals[:0]
    back_points, back_normals = hypotheses[best_index]
    is_inferred = visibilities[best_index] == OCCLUDED
    is_on_surface = visibilities[best_index] == ON_SURFACE  # but at the outline, depth was not usable
    is_inferred[is_on_surface] = ~compute_proximity_mask(back_points[is_on_surface], points, SAMPLE_SPACING_M)
    indices = np.flatnonzero(is_inferred)
    indices = indices[voxel_downsample(back_points[indices], SAMPLE_SPACING_M)]
    return back_points[indices], back_normals[indices]


def infer_container_walls(
    points: Array, normals: Array, measurements: ObjectMeasurements
) -> tuple[Array, Array]:
    """Return points and normals for the occluded wall of a round container, by rotational symmetry."""
    if measurements.roundness < 0.8 or measurements.extent_m[1] < 0.9 * measurements.extent_m[0]:
        return points[:0], normals[:0]
    turned_points, turned_normals = _turn_about_axis(points, normals, measurements.center_m[:2], (1, 2, 3))
    indices = np.flatnonzero(~compute_proximity_mask(turned_points, points, OBSERVED_DISTANCE_M))
    indices = indices[voxel_downsample(turned_points[indices], SAMPLE_SPACING_M)]
    return turned_points[indices], turned_normals[indices]


def compute_view_axis(selection: Selection) -> Array:
    """Return the horizontal unit vector from the first camera that saw `selection` toward it."""
    offset_m = (selection.measurements.center_m - selection.depth_crops[0].T_base_camera[:3, 3]) * (1, 1, 0)
    return normalize_vector(offset_m if offset_m.any() else (1, 0, 0))


def _compute_top_fraction(slab: Array) -> float:
    """Return the fraction of the depth of the (N, 3) view-frame points `slab` that its highest part spans."""
    is_top = slab[:, 2] > np.sort(slab[:, 2])[-_OUTLIER_COUNT - 1] - _TOP_BAND_M
    return float(np.ptp(slab[is_top, 0]) / max(np.ptp(slab[:, 0]), SAMPLE_SPACING_M))


def _fit_midplane(slabs: list[Array], elevation: float) -> tuple[float, float] | None:
    """Return the slope, and the range at lateral offset 0, of the vertical plane that halves the depth.

    Depth is missing where a surface turns away, but the silhouette is sharp. In each slab along the view, the
    mirror image of the near shoulder touches the top of the silhouette. `elevation` is the camera's angle
    above the object's top. Return None if the silhouette does not locate the plane.
    """
    if elevation < _MIN_ELEVATION_RAD or len(slabs) <= _SLAB_COUNT // 2:
        return None
    sin, cos = math.sin(elevation), math.cos(elevation)
    silhouettes_m = np.array([(slab @ (sin, 0, cos)).max() for slab in slabs]) + _SILHOUETTE_MARGIN_M
    shoulders_m = np.array([np.sort(slab @ (-sin, 0, cos))[-_OUTLIER_COUNT] for slab in slabs])
    ranges_m = (silhouettes_m - shoulders_m) / (2 * sin)
    offsets_m = np.array([slab[:, 1].mean() for slab in slabs])
    first, second = np.triu_indices(len(ranges_m), 1)
    slope = float(np.median((ranges_m[second] - ranges_m[first]) / (offsets_m[second] - offsets_m[first])))
    return slope, float(np.median(ranges_m - slope * offsets_m))


def _is_round(points: Array, normals: Array, axis_m: Array) -> bool:
    """Return whether the side normals intersect the vertical line at the (2,) `axis_m`."""
    is_side = np.abs(normals[:, 2]) < _UPWARD_NORMAL_Z
    if np.count_nonzero(is_side) < _MIN_SIDE_POINT_COUNT:
        return False
    offsets_m = points[is_side, :2] - axis_m
    misses_m = np.abs(offsets_m[:, 0] * normals[is_side, 1] - offsets_m[:, 1] * normals[is_side, 0])
    return bool(np.median(misses_m) < _MAX_NORMAL_MISS * np.quantile(np.linalg.norm(offsets_m, axis=1), 0.8))


def _turn_about_axis(
    points: Array, normals: Array, axis_m: Array, quarter_turns: tuple[int, ...]
) -> tuple[Array, Array]:
    """Return inferred points and normals: copies turned about the vertical line at the (2,) `axis_m`."""
    rotations = [
        make_axis_rotation((0, 0, 1), count * np.pi / 2).T.astype(np.float32) for count in quarter_turns
    ]
    pivot_m = np.array([*axis_m, 0], np.float32)
    return (
        np.concatenate([(points - pivot_m) @ rotation for rotation in rotations]) + pivot_m,
        np.concatenate([normals @ rotation for rotation in rotations]) * INFERRED_NORMAL_LENGTH,
    )


def _compute_bounds(values: Array) -> list[float]:
    """Return the extremes of `values`, without the outermost 2%."""
    outlier_count = len(values) // 50
    return compute_order_statistics(values, outlier_count, len(values) - 1 - outlier_count)
