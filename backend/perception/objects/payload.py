"""Finds what will move with an object: its parts of another color, and objects that stand on or in it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import cv2
import numpy as np

from backend.common.serialization import Array
from backend.domain.selection import Selection
from backend.perception.objects.fusion import CellsByCamera, compute_robust_bounds
from backend.perception.point_cloud import (
    compute_hull_mask,
    compute_proximity_mask,
    transpose_points,
    voxel_downsample,
)
from backend.perception.segmentation.frame_segmentation import FrameSegmentation
from backend.perception.visibility import compute_free_mask

PAYLOAD_SPACING_M = 0.003

_MAX_STACK_DEPTH = 6
_MIN_PART_CELLS = 8
_MIN_PAYLOAD_POINTS = 16  # fewer are stray fragments of the object itself
_SEARCH_MARGIN_M = 0.015
_CONTACT_VOXEL_M = 0.006
_HEIGHT_TOLERANCE_M = 0.006
_TOP_TOLERANCE_M = 0.012
_MAX_MARKING_HEIGHT_M = 0.004  # median offset from the top of the object
_MIN_ENCLOSED_FRACTION = 0.9
_MIN_OVERHANG_GAP_M = 0.015  # a smaller gap under a part is within sensor error
# Below a part: clear of its fattened edge, and of what it hides from a camera above it.
_PROBE_DEPTHS_M = (0.016, 0.035, 0.06)
_MIN_FREE_FRACTION = 0.7  # of the space under an overhanging part


def add_payload(
    selection: Selection, segmentations: Mapping[str, FrameSegmentation], cells: CellsByCamera
) -> Selection:
    """Return `selection` with the `payload_points` that it carries. `cells` are its own cells.

    A marking on its top joins its own points instead, because payload points have no color.

    A neighbor that stands on the same support is never included, because one observation cannot distinguish
    it from a part. The measurement after the lift decides that case.
    """
    assigned_masks = {
        camera: segmentation.build_grid_mask(cells.get(camera, np.empty(0, int))).ravel() > 0
        for camera, segmentation in segmentations.items()
    }
    body_points = selection.points
    marked_selection = selection
    for _ in range(_MAX_STACK_DEPTH):
        carried_parts = []
        for camera, segmentation in segmentations.items():
            assigned_mask = assigned_masks[camera]
            for part_cells in _iter_adjacent_parts(segmentation, assigned_mask, body_points):
                part_points = segmentation.points[part_cells]
                if _is_resting_on(selection, body_points, part_points) or (
                    _is_overhanging(selection, body_points, part_points, segmentations)
                    and not _has_other_contact(segmentation, assigned_mask, part_cells)
                ):
                    assigned_mask[part_cells] = True
                    indices = voxel_downsample(part_points, PAYLOAD_SPACING_M)
                    if _is_marking(selection, part_points):
                        colors = segmentation.surface.colors.reshape(-1, 3)[part_cells[indices]]
                        marked_selection = _add_top_points(marked_selection, part_points[indices], colors)
                    else:
                        carried_parts.append(part_points[indices])
        if not carried_parts:
            break
        body_points = np.concatenate([body_points, *carried_parts])
    payload_points = body_points[len(selection.points) :]
    has_payload = len(payload_points) >= _MIN_PAYLOAD_POINTS
    return replace(
        marked_selection, payload_points=quantize_payload_points(payload_points) if has_payload else None
    )


def _is_marking(selection: Selection, part_points: Array) -> bool:
    """Return whether the part is flush with the top of the solid `selection`, and inside its outline."""
    offsets_m = np.abs(part_points[:, 2] - selection.measurements.top_z_m)
    return bool(
        not selection.measurements.cavity_depth_m
        and np.median(offsets_m) < _MAX_MARKING_HEIGHT_M
        and np.quantile(offsets_m, 0.9) < 2 * _MAX_MARKING_HEIGHT_M
        and compute_hull_mask(part_points, _compute_hull(selection.points)).mean() > _MIN_ENCLOSED_FRACTION
    )


def _add_top_points(selection: Selection, points: Array, colors: Array) -> Selection:
    """Return `selection` with the (N, 3) `points` and `colors`, which face upward."""
    return replace(
        selection,
        points=np.concatenate([selection.points, points], dtype=np.float32),
        normals=np.concatenate([selection.normals, np.full(points.shape, (0, 0, 1), np.float32)]),
        colors=np.concatenate([selection.colors, colors]),
    )


def _compute_hull(points: Array) -> Array:
    return np.asarray(cv2.convexHull(np.ascontiguousarray(points[:, :2], np.float32))[:, 0])


def quantize_payload_points(points: Array) -> Array:
    """Return `points` as float32 at `PAYLOAD_SPACING_M`, rounded so that they compress well."""
    return (np.round(points[voxel_downsample(points, PAYLOAD_SPACING_M)] * 8192) / 8192).astype(np.float32)


def extend_payload_points(selection: Selection, added_points: Array) -> Array:
    """Return the payload points of `selection` together with the (N, 3) `added_points`."""
    previous_points = selection.with_payload.points[len(selection.points) :]
    return quantize_payload_points(np.concatenate([previous_points, added_points]))


def _get_nearby_cells(segmentation: FrameSegmentation, assigned_mask: Array, points: Array) -> Array:
    coordinates = transpose_points(points)
    cells = segmentation.get_object_cells_in_box(
        coordinates.min(axis=1) - _SEARCH_MARGIN_M, coordinates.max(axis=1) + _SEARCH_MARGIN_M
    )
    return cells[~assigned_mask[cells]]


def _iter_adjacent_parts(
    segmentation: FrameSegmentation, assigned_mask: Array, body_points: Array
) -> Iterator[Array]:
    """Yield the unassigned reliable cells of each segment that enters the bounding box of `body_points`."""
    nearby_labels = segmentation.labels[_get_nearby_cells(segmentation, assigned_mask, body_points)]
    for label in np.flatnonzero(np.bincount(nearby_labels) >= _MIN_PART_CELLS // 2):
        cells = segmentation.foreground_cells[segmentation.labels[segmentation.foreground_cells] == label]
        cells = cells[segmentation.is_reliable[cells] & ~assigned_mask[cells]]
        if len(cells) >= _MIN_PART_CELLS:
            yield cells


def _is_resting_on(selection: Selection, body_points: Array, part_points: Array) -> bool:
    """Return whether the part is inside the container `selection`, or stands on the body."""
    measurements = selection.measurements
    part_bounds = compute_robust_bounds(part_points)
    bottom_m = part_bounds[0, 2]
    is_floor_fragment = part_bounds[1, 2] < measurements.support_z_m + _HEIGHT_TOLERANCE_M
    if is_floor_fragment or bottom_m < measurements.support_z_m - _HEIGHT_TOLERANCE_M:
        return False
    body_hull = _compute_hull(body_points)
    if not compute_hull_mask(part_bounds.mean(axis=0, keepdims=True), body_hull)[0]:
        return False
    is_enclosed = compute_hull_mask(part_points, body_hull).mean() > _MIN_ENCLOSED_FRACTION
    if is_enclosed and measurements.cavity_depth_m and bottom_m < measurements.top_z_m:
        return True
    is_on_top = bottom_m > compute_robust_bounds(body_points)[1, 2] - _TOP_TOLERANCE_M
    # The part occludes the surface under it, so only an enclosed part may lack a measured contact.
    has_contact = (is_enclosed and is_on_top) or _has_contact(part_points, body_points)
    return bool(
        bottom_m > measurements.support_z_m + _HEIGHT_TOLERANCE_M
        and (is_enclosed or is_on_top)
        and has_contact
    )


def _is_overhanging(
    selection: Selection,
    body_points: Array,
    part_points: Array,
    segmentations: Mapping[str, FrameSegmentation],
) -> bool:
    """Return whether the part touches the body, is smaller, and has visible free space under it."""
    part_bounds = compute_robust_bounds(part_points)
    gap_m = part_bounds[0, 2] - selection.measurements.support_z_m
    is_smaller = np.ptp(part_bounds, axis=0).prod() < np.ptp(body_points, axis=0).prod()
    if gap_m < _MIN_OVERHANG_GAP_M or not is_smaller or not _has_contact(part_points, body_points):
        return False
    probe_points = part_points[:: 1 + len(part_points) // 100].copy()
    frames = [segmentation.frame for segmentation in segmentations.values()]
    free_mask = np.zeros(len(probe_points), bool)
    for depth_m in _PROBE_DEPTHS_M:
        probe_points[:, 2] = part_bounds[0, 2] - min(gap_m / 2, depth_m)
        free_mask |= compute_free_mask(frames, probe_points, 0.0)
    return bool(free_mask.mean() > _MIN_FREE_FRACTION)


def _has_other_contact(segmentation: FrameSegmentation, assigned_mask: Array, part_cells: Array) -> bool:
    """Return whether the part also touches a third object, to which it may belong instead."""
    part_points = segmentation.points[part_cells]
    other_cells = np.setdiff1d(_get_nearby_cells(segmentation, assigned_mask, part_points), part_cells)
    return len(other_cells) >= _MIN_PART_CELLS and _has_contact(segmentation.points[other_cells], part_points)


def _has_contact(points: Array, other_points: Array) -> bool:
    return bool(np.count_nonzero(compute_proximity_mask(points, other_points, _CONTACT_VOXEL_M)) >= 3)
