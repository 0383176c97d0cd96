"""The points that the grasp search sees: the completed target, and the obstacles around it."""

import functools
from dataclasses import replace

import numpy as np

from backend.common.serialization import Array, value_type
from backend.domain.selection import Selection
from backend.perception.objects.handles import Handle, find_handle
from backend.perception.objects.shape_completion import CompletedShape, complete_prism, complete_shape
from backend.perception.point_cloud import compute_box_mask, compute_proximity_mask, voxel_downsample
from backend.sampling.object_footprint import PlanarMask, find_hole

SENSOR_ERROR_M = 0.005

_SEARCH_HALF_EXTENT_M = 0.11  # around the click, for objects too large to search entirely
_OBSTACLE_HALF_EXTENT_M = 0.22
_VOXEL_SIZE_M = 0.004
_TARGET_MATCH_DISTANCE_M = 0.004  # scene points within this distance belong to the target
_HANDLE_MATCH_DISTANCE_M = 0.007  # covers the fattened edges of a bar
_TARGET_MARGIN_M = 0.012  # around the selection, for target points from earlier views
_MIN_PRIOR_POINT_COUNT = 10  # fewer target points from earlier views are noise
_MAX_TOP_NOISE_M = 0.01  # height of a depth outlier above the target's top
_MAX_FLAT_HEIGHT_M = 0.016  # lower sides are too few pixels high to have measured normals
_MAX_TINY_POINT_COUNT = 100
_MAX_TINY_SIZE_M = 0.028
_MAX_SPANNED_WIDTH_M = 0.068
_MAX_RING_HEIGHT_M = 0.03
_MAX_NARROW_HOLE_RADIUS_M = 0.028
_SUPPORT_REACH_M = 0.02
_MIN_SUPPORT_POINT_COUNT = 100  # 16 cm²; fewer may be a flat neighbor or the blur of an outline
_MAX_MAT_HEIGHT_M = 0.02  # a lower support is a plane that replaces the table


@value_type
class GraspTarget:
    """Input of the grasp search. Points are float32 offsets from center_m, in base frame axes."""

    selection: Selection
    handle: Handle | None  # if set, `points` are only those of this part of the selection
    center_m: Array  # (3,) preferred TCP position: the center of mass, or the clicked point
    is_at_click: bool
    must_enclose_center: bool  # only grasps with `center_m` between the fingers are searched
    points: Array  # (N, 6) positions, then normals; the fingers do not close on a zero normal
    excluded_points: Array  # (N, 3) parts of the target outside the search box
    obstacle_points: Array  # (N, 3)
    floor_z_m: float  # height of the plane below which no gripper part may go
    support_z_m: float  # height of the plane below which no finger may go
    height_m: float  # above the support, or of a handle above its panel


def is_flat(selection: Selection) -> bool:
    """Return whether selection is so low that only its outline locates its sides."""
    measurements = selection.measurements
    return (
        measurements.extent_m[2] < _MAX_FLAT_HEIGHT_M
        and not measurements.cavity_depth_m
        and selection.shape is None
    )


def _has_only_outline(selection: Selection) -> bool:
    """Return whether `selection` is too flat, or too few pixels in size, for normals to show its sides."""
    is_tiny = (
        len(selection.points) < _MAX_TINY_POINT_COUNT
        and selection.measurements.extent_m.max() < _MAX_TINY_SIZE_M
    )
    return is_flat(selection) or (is_tiny and selection.shape is None)


@functools.lru_cache(maxsize=8)
def get_completed_shape(selection: Selection) -> CompletedShape:
    """Return the completed shape of `selection` alone, which sampling, checks and the pose card share."""
    return (
        complete_prism(selection)
        if _has_only_outline(selection)
        else complete_shape(selection, selection.points[:0])
    )


def apply_weighed_center(selection: Selection, center_m: Array) -> Array:
    """Return the (3,) estimate `center_m` of the center of mass, corrected if a lift has measured it."""
    if selection.weighing is None or selection.weighing.center_m is None:
        return center_m
    return np.append(selection.weighing.center_m, center_m[2])


def build_grasp_target(
    selection: Selection, scene_points: Array, table_z_m: float, at_click: bool
) -> GraspTarget:
    """Complete the shape of selection, and separate it from the (N, 3) scene_points of the obstacle map."""
    selection = selection if at_click else _close_small_opening(selection)
    measurements = selection.measurements
    handle = find_handle(selection, scene_points, table_z_m)
    if handle:
        center_m = handle.shape.center_m
        points = np.hstack([handle.shape.points, handle.shape.normals])
        obstacles = scene_points[compute_box_mask(scene_points, *_get_box(center_m, _OBSTACLE_HALF_EXTENT_M))]
        obstacles = obstacles[
            ~compute_proximity_mask(obstacles, handle.shape.points, _HANDLE_MATCH_DISTANCE_M)
        ]
    else:
        center_m, points, obstacles = _separate_body(selection, scene_points)
        center_m = apply_weighed_center(selection, center_m)
    support_z_m = table_z_m if handle else measurements.support_z_m
    # As a plane, the support admits fingertips closer than its noisy points would.
    is_support_plane = is_flat(selection) or support_z_m < table_z_m + _MAX_MAT_HEIGHT_M
    if is_support_plane and not handle:
        support_z_m = _raise_to_mapped_support(selection, obstacles)

    is_too_large = not handle and bool(measurements.extent_m.max() > 3 * _SEARCH_HALF_EXTENT_M)
    is_at_click = at_click or is_too_large
    center_m = selection.point_m if is_at_click else center_m
    is_searched = compute_box_mask(points, *_get_box(center_m, _SEARCH_HALF_EXTENT_M)) | (not is_at_click)
    points = (points - (*center_m, 0, 0, 0)).astype(np.float32)
    is_relevant = compute_box_mask(obstacles, *_get_box(center_m, _OBSTACLE_HALF_EXTENT_M))
    if is_support_plane:
        is_relevant &= obstacles[:, 2] > support_z_m + SENSOR_ERROR_M
    obstacles = obstacles[is_relevant]
    return GraspTarget(
        selection,
        handle,
        center_m,
        is_at_click,
        at_click,
        points[is_searched],
        points[~is_searched, :3],
        (obstacles[voxel_downsample(obstacles, _VOXEL_SIZE_M)] - center_m).astype(np.float32),
        support_z_m if is_support_plane else table_z_m,
        support_z_m,
        handle.protrusion_m if handle else float(measurements.extent_m[2]),
    )


def _raise_to_mapped_support(selection: Selection, obstacles: Array) -> float:
    """Return the support height of `selection`, or that of a slightly higher layer of `obstacles` around it.

    A frame that mostly shows a mat understates its height, and the path check uses the obstacle map's.
    """
    support_z_m = selection.measurements.support_z_m
    points = obstacles[np.abs(obstacles[:, 2] - support_z_m) < SENSOR_ERROR_M]
    heights_m = points[compute_proximity_mask(points, selection.points, _SUPPORT_REACH_M), 2]
    if len(heights_m) < _MIN_SUPPORT_POINT_COUNT:
        return support_z_m
    return max(support_z_m, float(np.median(heights_m)))


def _close_small_opening(selection: Selection) -> Selection:
    """Return a ring or a lid that the fingers can span as a solid, so that it is grasped across its body.

    A finger barely fits its opening, where it would also block a peg.
    """
    measurements = selection.measurements
    _, width_m, height_m = measurements.extent_m
    if not measurements.cavity_depth_m or width_m > _MAX_SPANNED_WIDTH_M or height_m > width_m / 2:
        return selection
    return replace(selection, measurements=replace(measurements, cavity_depth_m=0.0))


@functools.lru_cache(maxsize=2)
def close_narrow_hole(selection: Selection) -> Selection | None:
    """Return a low part with a narrow hole through it, such as a nut with a tab, as a solid. Otherwise None.

    It has no wall to align the pads with, and the hole may be needed for a peg.
    """
    measurements = selection.measurements
    _, width_m, height_m = measurements.extent_m
    is_through = measurements.cavity_depth_m > max(height_m - SENSOR_ERROR_M, 0)
    if not is_through or height_m > _MAX_RING_HEIGHT_M or width_m <= _MAX_SPANNED_WIDTH_M:
        return None
    hole = find_hole(PlanarMask(selection.points[:, :2]))
    if hole is None or hole.radius_m > min(_MAX_NARROW_HOLE_RADIUS_M, width_m / 3):
        return None
    return replace(selection, measurements=replace(measurements, cavity_depth_m=0.0))


def _get_box(center_m: Array, half_extent_m: float) -> tuple[Array, Array]:
    return center_m - half_extent_m, center_m + half_extent_m


def _separate_body(selection: Selection, scene_points: Array) -> tuple[Array, Array, Array]:
    """Return the center of mass and the (N, 6) points and normals of selection, and the obstacles."""
    prior_points, obstacles = _split_scene_points(selection, scene_points)
    has_prior_points = len(prior_points) >= _MIN_PRIOR_POINT_COUNT and not _has_only_outline(selection)
    shape = complete_shape(selection, prior_points) if has_prior_points else get_completed_shape(selection)
    points = np.hstack([shape.points, shape.normals])
    if selection.payload_points is None:
        return shape.center_m, points, obstacles
    # The fingers may pass a cap, or an object that stands on the target, as they pass the target.
    payload_points = selection.payload_points[voxel_downsample(selection.payload_points, _VOXEL_SIZE_M)]
    payload_points = payload_points[
        compute_box_mask(
            payload_points,
            shape.points[:, :2].min(axis=0) - SENSOR_ERROR_M,
            shape.points[:, :2].max(axis=0) + SENSOR_ERROR_M,
        )
    ]
    return (
        get_completed_shape(selection.with_payload).center_m,
        np.concatenate([points, np.pad(payload_points, ((0, 0), (0, 3)))]),
        obstacles[~compute_proximity_mask(obstacles, payload_points, _TARGET_MATCH_DISTANCE_M)],
    )


def _split_scene_points(selection: Selection, scene_points: Array) -> tuple[Array, Array]:
    """Split scene_points into target points seen only in earlier views, and obstacle points."""
    points = selection.points
    measurements = selection.measurements
    margin_m = 4 * _TARGET_MARGIN_M
    is_nearby = compute_box_mask(scene_points, points.min(axis=0) - margin_m, points.max(axis=0) + margin_m)
    nearby_points = scene_points[is_nearby][
        ~compute_proximity_mask(scene_points[is_nearby], points, _TARGET_MATCH_DISTANCE_M)
    ]
    is_in_height_range = (nearby_points[:, 2] > measurements.support_z_m + SENSOR_ERROR_M) & (
        nearby_points[:, 2] < measurements.top_z_m + SENSOR_ERROR_M
    )
    projected_points = nearby_points * (1, 1, 0)
    is_target = (
        is_in_height_range
        & compute_proximity_mask(projected_points, points * (1, 1, 0), _TARGET_MARGIN_M)
        & (selection.shape is None)
    )
    # Points that continue beyond the margin belong to a neighboring object.
    is_target &= ~compute_proximity_mask(
        projected_points, projected_points[is_in_height_range & ~is_target], _TARGET_MARGIN_M
    )
    obstacles = nearby_points[~is_target]
    obstacles = obstacles[~_compute_top_noise_mask(selection, obstacles)]
    return nearby_points[is_target], np.concatenate([scene_points[~is_nearby], obstacles])


def _compute_top_noise_mask(selection: Selection, obstacles: Array) -> Array:
    """Return the mask of the `obstacles` just above `selection`, if they are too few to be an object.

    One such point between the fingers would exclude every grasp through the center.
    """
    heights_m = obstacles[:, 2] - selection.measurements.top_z_m
    is_noise = (heights_m > 0) & (heights_m < _MAX_TOP_NOISE_M)
    is_noise &= compute_proximity_mask(
        obstacles * (1, 1, 0), selection.points * (1, 1, 0), _TARGET_MATCH_DISTANCE_M
    )
    return np.asarray(is_noise & (np.count_nonzero(is_noise) < _MIN_PRIOR_POINT_COUNT))
