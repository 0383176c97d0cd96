"""Recognizes a handle: a small part that protrudes from a panel."""

from dataclasses import replace

import numpy as np

from backend.collision.depth_projection import ON_SURFACE
from backend.common.geometry import make_transform
from backend.common.serialization import Array, value_type
from backend.domain.selection import Selection
from backend.perception.objects.measurement import fit_footprint
from backend.perception.objects.shape_completion import CompletedShape, complete_shape
from backend.perception.point_cloud import (
    compute_box_mask,
    compute_connected_mask,
    compute_footprint_axes,
    compute_order_statistics,
    compute_proximity_mask,
    voxel_downsample,
)
from backend.perception.visibility import classify_in_crops

_UP_AXIS = np.array([0.0, 0.0, 1.0])
_PROTRUSION_RANGE_M = (0.012, 0.1)
_MAX_HANDLE_WIDTH_M = 0.075  # the second largest extent
_MIN_HANDLE_POINTS = 12
_MIN_PANEL_WIDTH_M = 0.08  # the wall of a mug is flat over a smaller width
_MIN_PANEL_HEIGHT_M = 0.045
_MIN_BEYOND_POINT_COUNT = 15  # of the panel, above or below a handle that does not span the searched height
_PANEL_HALF_EXTENT_M = 0.07  # searched around the handle
_PANEL_CELL_SIZE_M = 0.008
_MIN_PANEL_AREA_M2 = 0.003
_PANEL_HALF_THICKNESS_M = 0.005
_PANEL_NOISE_M = 0.008  # a nearer point is part of the panel
_PANEL_YAWS_RAD = np.radians(np.arange(0, 360, 5))
_PANEL_NORMALS = np.array([np.cos(_PANEL_YAWS_RAD), np.sin(_PANEL_YAWS_RAD)], np.float32)
_MIN_GAP_BELOW_M = 0.015
_MAX_OUTLIER_COUNT = 4  # few points lie on the lower edge, because cameras look from above
_MIN_EMPTY_FRACTION = 0.3  # of the probes below the handle
_MAX_SUPPORT_POINT_COUNT = 5  # more points just below a part are its support


@value_type
class Handle:
    """A handle and the panel that carries it, in the base frame."""

    shape: CompletedShape  # its center is where the TCP grips the outermost part
    panel_normal: Array  # (3,) horizontal unit vector from the panel to the handle
    bar_axis: Array  # (3,) unit vector along its longer side, parallel to the panel
    length_m: float
    protrusion_m: float


def has_handle_size(points: Array) -> bool:
    """Return whether the part with the (N, 3) `points` is narrow enough for a handle or a knob."""
    points = points - points.mean(axis=0)
    second_axis = np.linalg.eigh(points.T @ points)[1][:, 1]
    return bool(np.ptp(np.percentile(points @ second_axis, [3, 97])) < _MAX_HANDLE_WIDTH_M)


def find_protruding_indices(points: Array, heights_m: Array, anchor_m: Array, radius_m: float) -> Array:
    """Return the indices of the `points` on the parts that protrude within `radius_m` of `anchor_m`.

    `heights_m` are their distances in front of the panel. Too few for a handle give no indices.
    """
    indices = np.flatnonzero(heights_m > _PANEL_NOISE_M)
    is_near = np.linalg.norm(points[indices] - anchor_m, axis=1) < radius_m
    indices = indices[compute_connected_mask(points[indices], is_near, _PANEL_NOISE_M)]
    return indices if len(indices) >= _MIN_HANDLE_POINTS else indices[:0]


def find_handle(selection: Selection, scene_points: Array, table_z_m: float) -> Handle | None:
    """Return the clicked handle of `selection`, if it is on a vertical panel and has nothing below it.

    `selection` may also include the panel.
    """
    click_m = selection.point_m
    is_on_table = selection.points[:, 2].min() < table_z_m + _MIN_GAP_BELOW_M
    if not selection.depth_crops or (is_on_table and selection.measurements.extent_m[0] < _MIN_PANEL_WIDTH_M):
        return None
    reach_m = np.array([_PROTRUSION_RANGE_M[1], _PROTRUSION_RANGE_M[1], _PANEL_HALF_EXTENT_M])
    nearby_points = scene_points[compute_box_mask(scene_points, click_m - reach_m, click_m + reach_m)]
    if (panel := _find_panel(nearby_points, click_m)) is None:
        return None
    T_base_panel, panel_heights_m = panel
    heights_m = (selection.points - T_base_panel[:3, 3]) @ T_base_panel[:3, 2]
    alignments = selection.normals[np.abs(heights_m) < _PANEL_HALF_THICKNESS_M] @ T_base_panel[:3, 2]
    if np.count_nonzero(alignments < -0.7) > 2 * np.count_nonzero(alignments > 0.7) + _MIN_HANDLE_POINTS:
        return None  # the plane is the back of the clicked object
    indices = find_protruding_indices(selection.points, heights_m, click_m, _PANEL_NOISE_M)
    points = selection.points[indices]
    if not len(points) or not _is_suspended(points, selection, scene_points, T_base_panel, table_z_m):
        return None
    # The side of a lying cylinder is also vertical, but no higher or lower than the part in front of it.
    is_beyond_part = (panel_heights_m > points[:, 2].max() + _PANEL_NOISE_M) | (
        panel_heights_m < points[:, 2].min() - _PANEL_NOISE_M
    )
    is_tall = np.ptp(panel_heights_m) > _MIN_PANEL_HEIGHT_M
    if not is_tall or (
        is_beyond_part.sum() < _MIN_BEYOND_POINT_COUNT and np.ptp(points[:, 2]) < _MIN_PANEL_WIDTH_M
    ):
        return None
    return _build_handle(
        replace(selection, points=points, normals=selection.normals[indices], payload_points=None),
        T_base_panel,
    )


def _find_panel(points: Array, click_m: Array) -> tuple[Array, Array] | None:
    """Return the pose of the largest vertical plane behind `click_m`, and the heights of its points.

    The z axis of the pose is the normal, and its y axis points up.
    """
    offsets = (points[voxel_downsample(points, _PANEL_CELL_SIZE_M)] - click_m).astype(np.float32)
    # Hough transform over the yaw of the normal and the distance from the click
    distances_m = offsets[:, :2] @ -_PANEL_NORMALS
    is_vote = (distances_m > _PROTRUSION_RANGE_M[0] / 2) & (distances_m < _PROTRUSION_RANGE_M[1])
    is_vote &= (
        np.abs(offsets[:, 1::-1] * np.array([1, -1], np.float32) @ _PANEL_NORMALS) < _PANEL_HALF_EXTENT_M
    )
    bin_count = int(_PROTRUSION_RANGE_M[1] / _PANEL_HALF_THICKNESS_M) + 1
    bins = (distances_m / _PANEL_HALF_THICKNESS_M).astype(np.int32) + bin_count * np.arange(
        len(_PANEL_YAWS_RAD)
    )
    votes = np.bincount(bins[is_vote], minlength=2)
    yaw_index, distance_index = divmod(int((votes[:-1] + votes[1:]).argmax()), bin_count)
    is_inlier = is_vote[:, yaw_index] & (
        np.abs(distances_m[:, yaw_index] - (distance_index + 1) * _PANEL_HALF_THICKNESS_M)
        < _PANEL_HALF_THICKNESS_M
    )
    inliers = offsets[is_inlier]
    normal = np.append(_PANEL_NORMALS[:, yaw_index], 0.0)
    panel_positions_m = np.column_stack(
        [inliers @ np.cross(_UP_AXIS, normal), inliers[:, 2], np.zeros(len(inliers))]
    )
    area_m2 = len(voxel_downsample(panel_positions_m, _PANEL_CELL_SIZE_M)) * _PANEL_CELL_SIZE_M**2
    if area_m2 < _MIN_PANEL_AREA_M2 or np.ptp(panel_positions_m[:, 0]) < _MIN_PANEL_WIDTH_M:
        return None
    fitted_normal = np.append(np.linalg.eigh(np.cov(inliers[:, :2].T))[1][:, 0], 0.0)
    normal = fitted_normal * np.sign(fitted_normal @ normal)
    distance_m = -float(np.median(inliers @ normal))
    R_base_panel = np.column_stack([np.cross(_UP_AXIS, normal), _UP_AXIS, normal])
    return make_transform(click_m - normal * distance_m, R_base_panel), click_m[2] + inliers[:, 2]


def _is_suspended(
    points: Array, selection: Selection, scene_points: Array, T_base_panel: Array, table_z_m: float
) -> bool:
    """Return whether a camera saw empty space below `points`. Otherwise they may stand on something."""
    bottom_z_m = compute_order_statistics(points[:, 2], min(len(points) // 50, _MAX_OUTLIER_COUNT))[0]
    if bottom_z_m < table_z_m + _MIN_GAP_BELOW_M:
        return False
    probe_points = points[points[:, 2] < bottom_z_m + _MIN_GAP_BELOW_M]
    probe_points[:, 2] = bottom_z_m - _MIN_GAP_BELOW_M
    min_corner, max_corner = probe_points.min(axis=0), probe_points.max(axis=0)
    margin_m = np.array([_PANEL_NOISE_M, _PANEL_NOISE_M, _MIN_GAP_BELOW_M - _PANEL_HALF_THICKNESS_M])
    points_below = scene_points[compute_box_mask(scene_points, min_corner - margin_m, max_corner + margin_m)]
    is_support = (points_below - T_base_panel[:3, 3]) @ T_base_panel[:3, 2] > _PANEL_NOISE_M
    is_support &= compute_proximity_mask(points_below, probe_points, _PANEL_NOISE_M)
    is_empty = classify_in_crops(selection.depth_crops, probe_points) >= ON_SURFACE
    return bool(is_support.sum() <= _MAX_SUPPORT_POINT_COUNT and is_empty.mean() > _MIN_EMPTY_FRACTION)


def _build_handle(part: Selection, T_base_panel: Array) -> Handle | None:
    """Complete `part` as an object that stands on the panel. Return None if it is too large for a handle."""
    R, origin_m = T_base_panel[:3, :3], T_base_panel[:3, 3]
    points = ((part.points - origin_m) @ R).astype(np.float32)
    protrusion_m = compute_order_statistics(points[:, 2], len(points) - 1 - len(points) // 20)[0]
    center_xy, size_m, yaw, _ = fit_footprint(points[:, :2])
    if (
        not has_handle_size(points * (1, 1, 0))
        or not _PROTRUSION_RANGE_M[0] < protrusion_m < _PROTRUSION_RANGE_M[1]
    ):
        return None
    center_m = np.append(center_xy, protrusion_m - _PANEL_NOISE_M)
    measurements = replace(
        part.measurements,
        center_m=center_m,
        top_z_m=protrusion_m,
        support_z_m=0.0,
        cavity_depth_m=0.0,
        unobserved_direction=None,
    )
    shape = complete_shape(
        replace(
            part,
            points=points,
            normals=(part.normals @ R).astype(np.float32),
            measurements=measurements,
            depth_crops=tuple(crop.transform(np.linalg.inv(T_base_panel)) for crop in part.depth_crops),
        ),
        points[:0],
    )
    return Handle(
        CompletedShape(
            (shape.points @ R.T + origin_m).astype(np.float32),
            (shape.normals @ R.T).astype(np.float32),
            R @ center_m + origin_m,
            shape.volume_m3,
        ),
        R[:, 2],
        R[:, :2] @ compute_footprint_axes(yaw)[:, 0],
        float(size_m[0]),
        protrusion_m,
    )
