"""Completes the measurement of a partly occluded object with what earlier views saw of it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.domain.selection import ObjectMeasurements, Selection
from backend.perception.objects.association import compute_segmented_mask
from backend.perception.objects.cavity import find_cavity
from backend.perception.objects.fusion import compute_robust_bounds
from backend.perception.objects.measurement import fit_footprint
from backend.perception.objects.tracking import MIN_DISPLACEMENT_M, estimate_displacement
from backend.perception.point_cloud import compute_proximity_mask
from backend.perception.segmentation.frame_segmentation import FrameSegmentation
from backend.perception.visibility import compute_free_mask, compute_visible_mask

_MATCH_VOXEL_M = 0.003  # with a coarser match, a growing occlusion would remove one strip at each view
_MIN_REMEMBERED_FRACTION = 0.05  # of the earlier points; fewer are its outliers
_MAX_VISIBLE_PAYLOAD_FRACTION = 0.25
_MAX_REASSIGNED_FRACTION = 0.25  # of the earlier points, which are visible but no longer part of the object
_MAX_DEPTH_CROPS = 6
_OPENING_RADIUS_FRACTION = 0.7
_LID_CELL_M = 0.005
_MIN_LID_FRACTION = 0.6  # of the opening; contents cover less


def fuse_earlier_view(
    fresh: Selection, earlier: Selection, segmentations: Sequence[FrameSegmentation]
) -> Selection:
    """Return `fresh` with the parts of `earlier` that the current `segmentations` do not show.

    Nothing is added if the object has moved, or if `fresh` is as complete as `earlier`. A point that a camera
    sees as free space, as the table or on another object is never taken from memory.
    """
    frames = [segmentation.frame for segmentation in segmentations]
    is_remembered = ~compute_proximity_mask(earlier.points, fresh.points, _MATCH_VOXEL_M)
    missing_points = earlier.points[is_remembered]
    # A sparse or noisy view misses points of the object's own visible surface.
    is_reassigned = compute_segmented_mask(segmentations, missing_points) & ~compute_proximity_mask(
        missing_points, fresh.points, MIN_DISPLACEMENT_M
    )
    is_visible = compute_segmented_mask(segmentations, missing_points, includes_support=True)
    is_remembered[is_remembered] = ~is_visible & ~compute_free_mask(frames, missing_points, 0.0)
    # If much of the earlier selection is now seen as another object, it was more than this object.
    has_lost_part = is_reassigned.sum() < _MAX_REASSIGNED_FRACTION * len(
        earlier.points
    ) and is_remembered.sum() >= _MIN_REMEMBERED_FRACTION * len(earlier.points)
    has_lost_cavity = not fresh.measurements.cavity_depth_m and _is_open(earlier, fresh.points)
    has_lost_payload = fresh.payload_points is None and _is_occluded(earlier.payload_points, frames)
    if not (has_lost_cavity or has_lost_part or has_lost_payload) or estimate_displacement(earlier, frames):
        return fresh
    fused = fresh
    if has_lost_part or (has_lost_cavity and is_remembered.any()):
        fused = replace(
            merge_points(fresh, earlier, is_remembered),
            remembered_point_count=int(is_remembered.sum()),
            depth_crops=(*fresh.depth_crops, *earlier.depth_crops)[:_MAX_DEPTH_CROPS],
        )
    cavity_depth_m = fresh.measurements.cavity_depth_m
    if has_lost_cavity:
        cavity_depth_m = min(earlier.measurements.cavity_depth_m, float(fused.measurements.extent_m[2]))
    elif not earlier.measurements.cavity_depth_m and not _is_open(fresh, fused.points):
        cavity_depth_m = 0.0  # an occluder hides the middle of a closed top
    return replace(
        fused,
        measurements=replace(fused.measurements, cavity_depth_m=cavity_depth_m),
        fresh_measurements=fresh.measurements,
        payload_points=earlier.payload_points if has_lost_payload else fresh.payload_points,
    )


def merge_points(selection: Selection, source: Selection, source_mask: Array) -> Selection:
    """Prepend the points of `source` in `source_mask`, and measure again if they enlarge `selection`."""
    points = np.concatenate([source.points[source_mask], selection.points])
    normals = np.concatenate([source.normals[source_mask], selection.normals])
    colors = np.concatenate([source.colors[source_mask], selection.colors])
    measurements = selection.measurements
    if _extends_object(source.points[source_mask], selection):
        measurements = _measure_union(points, normals, measurements, source.measurements)
    return replace(selection, points=points, normals=normals, colors=colors, measurements=measurements)


def _extends_object(added_points: Array, selection: Selection) -> bool:
    """Return whether `added_points` reach beyond `selection` by more than two views can disagree."""
    if selection.measurements.unobserved_direction is not None:
        return True
    bounds = compute_robust_bounds(selection.points)
    bounds[0, 2] = min(bounds[0, 2], selection.measurements.support_z_m)
    excess_m = (compute_robust_bounds(added_points) - bounds) * [[-1], [1]]
    return bool(excess_m.max() > MIN_DISPLACEMENT_M)


def _is_occluded(points: Array | None, frames: Sequence[RgbdFrame]) -> bool:
    return points is not None and bool(
        compute_visible_mask(frames, points).mean() < _MAX_VISIBLE_PAYLOAD_FRACTION
    )


def _is_open(selection: Selection, points: Array) -> bool:
    """Return whether `selection` has a cavity, and `points` show no surface across its opening."""
    measurements = selection.measurements
    if not measurements.cavity_depth_m:
        return False
    center_m, radius_m = measurements.center_m[:2], measurements.extent_m[1] / 2
    if cavity := find_cavity(selection.points, points[:0], measurements.top_z_m):  # it may be a small hole
        center_m, radius_m = cavity.center_m, cavity.radius_m
    radius_m *= _OPENING_RADIUS_FRACTION
    offsets_m = points[:, :2] - center_m
    is_in_opening = (np.linalg.norm(offsets_m, axis=1) < radius_m) & (
        points[:, 2] > measurements.top_z_m - measurements.cavity_depth_m / 3
    )
    covered_cell_count = len(np.unique(offsets_m[is_in_opening] // _LID_CELL_M, axis=0))
    return bool(covered_cell_count * _LID_CELL_M**2 < _MIN_LID_FRACTION * np.pi * radius_m**2)


def _measure_union(
    points: Array, normals: Array, fresh: ObjectMeasurements, earlier: ObjectMeasurements
) -> ObjectMeasurements:
    center_xy, size_m, yaw, roundness = fit_footprint(points[:, :2], normals[:, :2])
    lowest_m, highest_m = compute_robust_bounds(points)[:, 2]
    top_z_m = earlier.top_z_m if highest_m > fresh.top_z_m + MIN_DISPLACEMENT_M / 2 else fresh.top_z_m
    support_z_m = (
        earlier.support_z_m if lowest_m < fresh.support_z_m - MIN_DISPLACEMENT_M / 2 else fresh.support_z_m
    )
    measurements = replace(
        fresh,
        center_m=np.array([*center_xy, (support_z_m + top_z_m) / 2]),
        extent_m=np.array([*size_m, top_z_m - support_z_m]),
        yaw=yaw,
        top_z_m=top_z_m,
        support_z_m=support_z_m,
        roundness=roundness,
    )
    if earlier.unobserved_direction is None:  # the earlier view saw where the object ends
        return replace(measurements, unobserved_direction=None, unobserved_extent_m=0.0)
    return measurements
