"""Assembles a grasped object that the segmentation has split, or has merged with another."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from backend.common.geometry import invert_transform, transform_points
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.domain.selection import Selection
from backend.perception.objects.exposed_support import replace_bottom
from backend.perception.objects.mechanism import merge_selections, select_points
from backend.perception.point_cloud import (
    compute_box_mask,
    compute_connected_mask,
    compute_hull_mask,
    compute_proximity_mask,
)
from backend.routines.color_features import (
    are_similar,
    build_palette,
    compute_color_features,
    compute_main_color,
)
from backend.routines.views import build_predicted_selection, get_view_points
from backend.teaching.routine import ObjectView

_SURFACE_VOXEL_M = 0.004
_CONNECTION_VOXEL_M = 0.008
_MARGIN_M = 0.006  # sensor and calibration error
_MAX_EXTENT_ERROR_M = 0.015
_MIN_PART_POINT_COUNT = 30
_MIN_PART_FRACTION = 0.1  # of a selection's points; fewer are stray


def has_other_parts(selection: Selection, lifted_selection: Selection) -> bool:
    """Return whether more than `selection` moved when it was lifted, as `lifted_selection` shows."""
    is_known = compute_proximity_mask(lifted_selection.points, selection.points, _CONNECTION_VOXEL_M)
    return int(np.sum(~is_known)) >= _MIN_PART_POINT_COUNT


def complete_lifted_object(
    selection: Selection,
    lifted_selection: Selection,
    objects: Sequence[Selection],
    frames: Sequence[RgbdFrame],
) -> Selection:
    """Return `selection` with the parts of its color that moved with it, such as the lid under a knob.

    `objects` and `frames` are from before the grasp. Contents of another color are no part of the object.
    """
    bottom_z_m = lifted_selection.measurements.support_z_m
    hull = cv2.convexHull(np.ascontiguousarray(lifted_selection.points[:, :2], np.float32))[:, 0]
    hull_offsets_m = hull - hull.mean(axis=0)
    hull = hull + _MARGIN_M * hull_offsets_m / np.linalg.norm(hull_offsets_m, axis=1, keepdims=True).clip(
        1e-9
    )
    main_color = compute_main_color(selection.colors)
    parts = [selection]
    for other in objects:
        is_part = (
            compute_hull_mask(other.points, hull)
            & (other.points[:, 2] > bottom_z_m - _MARGIN_M)
            & (other.points[:, 2] < lifted_selection.points[:, 2].max() + _MARGIN_M)
            & are_similar(compute_color_features(other.colors), main_color)
        )
        parts.append(select_points(other, is_part))
    body = merge_selections(selection, [part for part in parts if len(part.points)], frames)
    is_selected = np.arange(len(body.points)) < len(selection.points)
    body = select_points(body, compute_connected_mask(body.points, is_selected, _CONNECTION_VOXEL_M))
    return (
        _merge_parts(selection, [body], bottom_z_m, frames) if has_other_parts(selection, body) else selection
    )


def match_selection_to_view(
    selection: Selection, view: ObjectView, objects: Sequence[Selection], frames: Sequence[RgbdFrame]
) -> Selection:
    """Return `selection` if it is the object of the located `view`, or else the view's parts in `objects`."""
    palette = build_palette(view.template.colors)
    T_object_base = invert_transform(view.T_base_object)
    corners_m = np.percentile(view.template.points, [0.5, 99.5], axis=0)
    corners_m += np.array([[-_MARGIN_M], [_MARGIN_M]])
    corners_m[0, 2] = -_MARGIN_M
    view_points = get_view_points(view)

    def compute_part_mask(other: Selection) -> Array:
        is_part = compute_box_mask(transform_points(T_object_base, other.points), *corners_m)
        is_part[is_part] = are_similar(compute_color_features(other.colors[is_part])[:, None], palette).any(1)
        return is_part

    other_parts = []
    for other in objects:
        if other.id != selection.id and other.shape is None:
            is_part = compute_part_mask(other)
            is_part[is_part] = compute_proximity_mask(other.points[is_part], view_points, _SURFACE_VOXEL_M)
            if is_part.sum() >= _MIN_PART_POINT_COUNT and is_part.mean() > _MIN_PART_FRACTION:
                other_parts.append(select_points(other, is_part))
    bottom_z_m = float(view.T_base_object[2, 3])
    is_inside = compute_part_mask(selection)
    is_merged = is_inside.mean() < 1 - 2 * _MIN_PART_FRACTION or (
        selection.measurements.support_z_m < bottom_z_m - _MAX_EXTENT_ERROR_M
    )
    object_points = transform_points(T_object_base, selection.points)
    missing_lengths_m = np.append(
        object_points.min(axis=0)[:2] - corners_m[0, :2], corners_m[1] - object_points.max(axis=0)
    )
    if not (other_parts or is_merged or missing_lengths_m.max() > _MARGIN_M + _MAX_EXTENT_ERROR_M):
        return selection
    # The stored points stand for the faces that are occluded, or that no listed object has.
    stored_part = build_predicted_selection(view, view.T_base_object, "")
    parts = [select_points(selection, is_inside), *other_parts, stored_part]
    body = _merge_parts(selection, parts, bottom_z_m, frames)
    if (payload_points := selection.payload_points) is None:
        return body
    is_carried = compute_box_mask(transform_points(T_object_base, payload_points), *corners_m[:, :2])
    is_carried &= payload_points[:, 2] > bottom_z_m + _MARGIN_M
    return replace(body, payload_points=payload_points[is_carried] if is_carried.any() else None)


def _merge_parts(
    selection: Selection, parts: Sequence[Selection], bottom_z_m: float, frames: Sequence[RgbdFrame]
) -> Selection:
    body = merge_selections(selection, parts, frames)
    return replace(
        body,
        measurements=replace_bottom(body.measurements, bottom_z_m),
        remembered_point_count=0,
        fresh_measurements=None,
    )
