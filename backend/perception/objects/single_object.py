"""Corrects the fused cells of one clicked object: removes neighbors and supports, and adds a cap."""

import itertools
from collections.abc import Mapping

import cv2
import numpy as np

from backend.common.geometry import transform_points
from backend.common.serialization import Array
from backend.perception.objects.dark_bodies import join_dark_body
from backend.perception.objects.fusion import (
    HUE_DIFFERENCE_THRESHOLD,
    MIN_SHARED_CELLS,
    PARTIAL_MATCH_FRACTION,
    CellsByCamera,
    compute_other_hue_mask,
    compute_robust_bounds,
    fuse_views,
)
from backend.perception.objects.measurement import fit_footprint
from backend.perception.point_cloud import (
    compute_median,
    compute_order_statistics,
    compute_proximity_mask,
    transpose_points,
)
from backend.perception.segmentation.frame_segmentation import SUPPORT_LABEL, FrameSegmentation

_MIN_UNIFORM_HUE_FRACTION = 0.75  # of the cells that have the median hue
_NECK_TOLERANCE_M = 0.012
_MAX_NECK_WIDTH_RATIO = 0.75  # width of the cap or neck over that of the body
_MAX_MAT_HEIGHT_M = 0.02  # of its points, with their noise
_MIN_MAT_WIDTH_M = 0.05  # a smaller patch is a marking
_MAX_MAT_WIDTH_RATIO = 0.6  # a wider one is a lid
_FOOTPRINT_CELL_M = 0.003  # a gap of two cells may split a footprint
_MAX_WALL_THICKNESS_M = 0.02
_MIN_FRAGMENT_GAP_M = 0.025
_MIN_LOWER_PART_GAP_M = 0.05
_SUPPORT_MARGIN_M = 0.025  # beside and below an object
_MAX_LOWER_PART_FRACTION = 0.3  # of the points


def fuse_single_object(
    segmentations: Mapping[str, FrameSegmentation], camera: str, seed_cells: Array, clicked_cell: int
) -> CellsByCamera:
    """Fuse the object at `clicked_cell`, letting other cameras correct the segmentation of `camera`.

    From above or from a distance, a stack of aligned objects can be segmented as one object.
    """
    seed_cells = join_dark_body(segmentations[camera], segmentations[camera].close_notches(seed_cells))
    fused_cells = fuse_views(segmentations, {camera: seed_cells})
    for other_camera, cells in fused_cells.items():
        if other_camera != camera and (layers := _split_stacked_layers(segmentations[other_camera], cells)):
            height_m = segmentations[camera].points[clicked_cell, 2]
            height_errors_m = np.abs(segmentations[other_camera].points[:, 2] - height_m)
            nearest_layer = min(layers, key=lambda layer: np.sort(height_errors_m[layer])[:5].sum())
            layer_cells = fuse_views(segmentations, {other_camera: nearest_layer})
            if clicked_cell in layer_cells.get(camera, ()):
                fused_cells = {camera: layer_cells[camera]} | layer_cells
                break
    filtered_cells = _remove_hue_outliers(segmentations, fused_cells)
    fused_cells = filtered_cells if clicked_cell in filtered_cells.get(camera, ()) else fused_cells
    isolated_cells = _remove_neighbors(segmentations, fused_cells, segmentations[camera].points[clicked_cell])
    fused_cells = isolated_cells if clicked_cell in isolated_cells.get(camera, ()) else fused_cells
    upper_cells = _remove_parts_below_support(segmentations, fused_cells)
    fused_cells = upper_cells if clicked_cell in upper_cells.get(camera, ()) else fused_cells
    return _merge_bottle_cap(segmentations, fused_cells)


def _remove_parts_below_support(
    segmentations: Mapping[str, FrameSegmentation], cells_by_camera: CellsByCamera
) -> CellsByCamera:
    """Remove a small part far below the rest, if the rest stands on another object.

    Furniture hides the gap between an object on it and, for example, a handle of the same color.
    """
    points = _gather_points(segmentations, cells_by_camera)
    heights_m = np.sort(points[:, 2])
    gaps_m = np.diff(heights_m[: round(_MAX_LOWER_PART_FRACTION * len(heights_m))])
    if gaps_m.max(initial=0) < _MIN_LOWER_PART_GAP_M:
        return cells_by_camera
    bottom_m = heights_m[np.flatnonzero(gaps_m >= _MIN_LOWER_PART_GAP_M)[-1] + 1]
    min_corner, max_corner = compute_robust_bounds(points[points[:, 2] >= bottom_m])
    min_corner, max_corner = min_corner - _SUPPORT_MARGIN_M, max_corner + _SUPPORT_MARGIN_M
    min_corner[2], max_corner[2] = bottom_m - _SUPPORT_MARGIN_M, bottom_m
    support_count = sum(
        len(segmentation.get_object_cells_in_box(min_corner, max_corner))
        for segmentation in segmentations.values()
    )
    if support_count < MIN_SHARED_CELLS:
        return cells_by_camera
    upper_cells = {
        camera: cells[segmentations[camera].points[cells, 2] > min_corner[2]]
        for camera, cells in cells_by_camera.items()
    }
    return {camera: cells for camera, cells in upper_cells.items() if len(cells)}


def _remove_neighbors(
    segmentations: Mapping[str, FrameSegmentation], cells_by_camera: CellsByCamera, clicked_point_m: Array
) -> CellsByCamera:
    """Remove the components separated from the clicked one by a gap that a camera sees through."""
    points = _gather_points(segmentations, cells_by_camera)
    if len(cells_by_camera) == 1 or len(points) < 4 * MIN_SHARED_CELLS:
        return cells_by_camera
    xy = transpose_points(points[:, :2])
    grid_indices = ((xy - xy.min(axis=1, keepdims=True)) / _FOOTPRINT_CELL_M).astype(int)
    occupancy = np.zeros(grid_indices.max(axis=1) + 2, np.uint8)
    occupancy[tuple(grid_indices)] = 1
    # Opening cuts a chain of flying pixels between two objects. Its points keep label 0.
    footprint_mask = cv2.morphologyEx(cv2.dilate(occupancy, np.ones((2, 2))), cv2.MORPH_OPEN, np.ones((3, 3)))
    component_count, label_grid = cv2.connectedComponents(footprint_mask)
    if component_count <= 2:
        return cells_by_camera
    point_labels = label_grid[tuple(grid_indices)]
    points, point_labels = points[point_labels > 0], point_labels[point_labels > 0]
    clicked_label = point_labels[np.linalg.norm(points - clicked_point_m, axis=1).argmin()]
    clicked_points = points[point_labels == clicked_label]
    for label in np.flatnonzero(np.bincount(point_labels) >= MIN_SHARED_CELLS):
        other_points = points[point_labels == label]
        if label == clicked_label:
            continue
        if len(other_points) > PARTIAL_MATCH_FRACTION * len(clicked_points):
            is_neighbor = all(map(_is_thicker_than_wall, (clicked_points, other_points)))
        else:
            is_neighbor = _is_separate_fragment(segmentations, other_points, points[point_labels != label])
        if is_neighbor and _has_visible_gap(segmentations, clicked_points, other_points):
            cells_by_camera = {
                camera: cells[
                    ~compute_proximity_mask(
                        segmentations[camera].points[cells] * (1, 1, 0),
                        other_points * (1, 1, 0),
                        _FOOTPRINT_CELL_M,
                    )
                ]
                for camera, cells in cells_by_camera.items()
            }
    return {camera: cells for camera, cells in cells_by_camera.items() if len(cells)}


def _is_thicker_than_wall(points: Array) -> bool:
    return bool(fit_footprint(points[:, :2])[1][1] >= _MAX_WALL_THICKNESS_M)


def _is_separate_fragment(
    segmentations: Mapping[str, FrameSegmentation], fragment_points: Array, body_points: Array
) -> bool:
    """Return whether a fragment belongs to another object on the body's support, which a handle does not.

    One camera may join two objects of one color that overlap in its image, or that flank an occluder. The
    fragment must be far from the body, or be a segment of its own in another camera.
    """
    max_bottom_m = body_points[:, 2].min() + _SUPPORT_MARGIN_M
    is_near_body = compute_proximity_mask(fragment_points, body_points, _MIN_FRAGMENT_GAP_M).any()
    if not is_near_body and fragment_points[:, 2].min() < max_bottom_m:
        return True
    for segmentation in segmentations.values():
        fragment_counts, body_counts = (
            _count_visible_labels(segmentation, points) for points in (fragment_points, body_points)
        )
        label = fragment_counts.argmax()
        if (
            label > SUPPORT_LABEL
            and fragment_counts[label] >= MIN_SHARED_CELLS > body_counts[label]
            and body_counts.max() >= MIN_SHARED_CELLS
            and segmentation.points[segmentation.labels == label, 2].min() < max_bottom_m
        ):
            return True
    return False


def _count_visible_labels(segmentation: FrameSegmentation, points: Array) -> Array:
    """Return, for each label of `segmentation`, the number of `points` that are visible on it."""
    cells, is_visible = segmentation.surface.project_to_cells(points)
    return np.bincount(segmentation.labels[cells[is_visible]], minlength=segmentation.labels.max() + 1)


def _has_visible_gap(
    segmentations: Mapping[str, FrameSegmentation], points: Array, other_points: Array
) -> bool:
    """Return whether a camera sees through the middle of the gap between both sets."""
    other_nearest_point = other_points.mean(axis=0)
    for _ in range(2):
        nearest_point = points[np.linalg.norm(points - other_nearest_point, axis=1).argmin()]
        other_nearest_point = other_points[np.linalg.norm(other_points - nearest_point, axis=1).argmin()]
    midpoint = (nearest_point + other_nearest_point)[None] / 2
    for surface in (segmentation.surface for segmentation in segmentations.values()):
        cells, is_visible = surface.project_to_cells(midpoint)
        is_reading_behind = (
            surface.range_m.ravel()[cells[0]] > transform_points(surface.T_camera_base, midpoint)[0, 2]
        )
        if cells[0] and is_reading_behind and not is_visible[0]:
            return True
    return False


def _merge_bottle_cap(
    segmentations: Mapping[str, FrameSegmentation], cells_by_camera: CellsByCamera
) -> CellsByCamera:
    """Merge a bottle and its cap, whichever of the two `cells_by_camera` contains."""
    points = _gather_points(segmentations, cells_by_camera)
    if len(points) < 4 * MIN_SHARED_CELLS:
        return cells_by_camera
    min_corner, max_corner = compute_robust_bounds(points)
    for camera, segmentation in segmentations.items():
        cells = segmentation.get_object_cells_in_box(
            min_corner - _NECK_TOLERANCE_M, max_corner + _NECK_TOLERANCE_M
        )
        cells = cells[
            segmentation.build_grid_mask(cells_by_camera.get(camera, cells[:0])).ravel()[cells] == 0
        ]
        for label in np.flatnonzero(np.bincount(segmentation.labels[cells]) >= MIN_SHARED_CELLS):
            label_cells = segmentation.foreground_cells[
                segmentation.labels[segmentation.foreground_cells] == label
            ]
            label_points = _gather_points(segmentations, {camera: label_cells})
            bottom_m, top_m = compute_robust_bounds(label_points)[:, 2]
            if min(abs(bottom_m - max_corner[2]), abs(top_m - min_corner[2])) > _NECK_TOLERANCE_M:
                continue
            part_cells = fuse_views(segmentations, {camera: label_cells})
            body_points, cap_points = sorted(
                (points, _gather_points(segmentations, part_cells)),
                key=lambda part_points: part_points[:, 2].mean(),
            )
            if _is_cap(cap_points, body_points):
                return cells_by_camera | {
                    part_camera: np.union1d(
                        cells_by_camera.get(part_camera, label_cells[:0]), part_cells[part_camera]
                    )
                    for part_camera in part_cells
                }
    return cells_by_camera


def _is_cap(cap_points: Array, body_points: Array) -> bool:
    """Return whether the body narrows to a neck that matches the smaller part directly above it."""
    # A short neck has few points, so the top is less robust than the other bounds.
    bottom_m, top_m = compute_order_statistics(
        body_points[:, 2], len(body_points) // 70, len(body_points) - 1 - len(body_points) // 300
    )
    neck_points = body_points[body_points[:, 2] > top_m - _NECK_TOLERANCE_M / 2]
    xy_bounds = (compute_robust_bounds(points)[:, :2] for points in (cap_points, neck_points, body_points))
    (cap_width_m, cap_xy), (neck_width_m, neck_xy), (body_width_m, _) = (
        (np.ptp(bounds, axis=0).max(), bounds.mean(0)) for bounds in xy_bounds
    )
    cap_bottom_m, cap_top_m = compute_robust_bounds(cap_points)[:, 2]
    return bool(
        max(cap_width_m, neck_width_m) < _MAX_NECK_WIDTH_RATIO * body_width_m
        and abs(cap_width_m - neck_width_m) < _NECK_TOLERANCE_M
        and np.linalg.norm(cap_xy - neck_xy) < _NECK_TOLERANCE_M
        and abs(cap_bottom_m - top_m) < _NECK_TOLERANCE_M
        and cap_top_m - top_m < 0.6 * (top_m - bottom_m)
    )


def _gather_points(segmentations: Mapping[str, FrameSegmentation], cells_by_camera: CellsByCamera) -> Array:
    return np.concatenate(
        [
            segmentations[camera].points.take(cells[segmentations[camera].is_reliable[cells]], axis=0)
            for camera, cells in cells_by_camera.items()
        ]
    )


def _split_stacked_layers(segmentation: FrameSegmentation, cells: Array) -> list[Array]:
    """Split `cells` by label if the parts are stacked and differ in hue. Otherwise return an empty list."""
    labels = segmentation.labels[cells]
    large_labels = np.flatnonzero(np.bincount(labels) > max(0.15 * len(cells), 4 * MIN_SHARED_CELLS))
    layers = sorted(
        (cells[labels == label] for label in large_labels),
        key=lambda layer: segmentation.points[layer, 2].mean(),
    )
    for lower, upper in itertools.pairwise(layers):
        lower_top_m = np.percentile(segmentation.points[lower, 2], 90)
        overlap_m = lower_top_m - np.percentile(segmentation.points[upper, 2], 10)
        contrast = np.abs(
            np.median(segmentation.hues[lower], axis=0) - np.median(segmentation.hues[upper], axis=0)
        ).sum()
        if overlap_m > 0.005 or contrast < HUE_DIFFERENCE_THRESHOLD:
            return []
    return layers if len(layers) > 1 else []


def _remove_hue_outliers(
    segmentations: Mapping[str, FrameSegmentation], cells_by_camera: CellsByCamera
) -> CellsByCamera:
    """Remove cells of a different hue from a uniformly colored object.

    A cell is removed only if it is below the object or another camera assigns it to a different object.
    A mat that any camera separates from the furniture under it is a different object.
    """
    if len(cells_by_camera) == 1:
        return cells_by_camera
    hues_by_camera = {camera: segmentations[camera].hues[cells] for camera, cells in cells_by_camera.items()}
    hues = np.concatenate(list(hues_by_camera.values()))
    median_hue = np.array([compute_median(channel) for channel in hues[:: 1 + len(hues) // 500].T])
    outlier_masks = {
        camera: compute_other_hue_mask(camera_hues, median_hue)
        for camera, camera_hues in hues_by_camera.items()
    }
    inlier_heights_m = np.concatenate(
        [
            segmentations[camera].points[cells[~outlier_masks[camera]], 2]
            for camera, cells in cells_by_camera.items()
        ]
    )
    if not _MIN_UNIFORM_HUE_FRACTION * len(hues) <= len(inlier_heights_m) < len(hues):
        return cells_by_camera
    lowest_m = compute_order_statistics(inlier_heights_m, len(inlier_heights_m) // 50)[0]
    filtered_cells = {}
    object_size_m = np.ptp(
        compute_robust_bounds(_gather_points(segmentations, cells_by_camera))[:, :2], axis=0
    )
    background_masks = {}
    for camera, cells in cells_by_camera.items():
        is_mat = _compute_mat_mask(segmentations[camera], cells, outlier_masks[camera], object_size_m.max())
        background_masks[camera] = segmentations[camera].build_grid_mask(cells[~is_mat]).ravel() == 0
    for camera, cells in cells_by_camera.items():
        outlier_points = segmentations[camera].points[cells[outlier_masks[camera]]]
        is_foreign = outlier_points[:, 2] < lowest_m
        is_foreign |= background_masks[camera][cells[outlier_masks[camera]]]
        for other_camera in cells_by_camera.keys() - {camera}:
            projected_cells, is_visible = segmentations[other_camera].surface.project_to_cells(outlier_points)
            is_foreign |= (
                is_visible
                & (segmentations[other_camera].labels[projected_cells] > SUPPORT_LABEL)
                & background_masks[other_camera][projected_cells]
            )
        filtered_cells[camera] = np.delete(cells, np.flatnonzero(outlier_masks[camera])[is_foreign])
    return {camera: cells for camera, cells in filtered_cells.items() if len(cells)}


def _compute_mat_mask(
    segmentation: FrameSegmentation, cells: Array, is_other_hue: Array, object_width_m: float
) -> Array:
    """Return the mask of the `cells` in level segments of another hue much narrower than the rest."""
    labels = segmentation.labels[cells]
    is_mat = np.zeros(len(cells), bool)
    other_hue_counts = np.bincount(labels, is_other_hue)
    for label in np.flatnonzero(other_hue_counts > _MIN_UNIFORM_HUE_FRACTION * np.bincount(labels)):
        size_m = np.ptp(compute_robust_bounds(segmentation.points[cells[labels == label]]), axis=0)
        if (
            size_m[2] < _MAX_MAT_HEIGHT_M
            and _MIN_MAT_WIDTH_M < size_m.max() < _MAX_MAT_WIDTH_RATIO * object_width_m
        ):
            is_mat |= labels == label
    return is_mat
