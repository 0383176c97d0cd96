"""Finds all objects of an observation, each once although several cameras see it."""

from collections.abc import Sequence

import numpy as np

from backend.common.serialization import Array
from backend.config.base import AxisAlignedBox
from backend.domain.selection import DrawnShape, ImageClick
from backend.perception.objects.drawn_shapes import (
    compute_shape_mask,
)
from backend.perception.objects.fusion import CellsByCamera, is_phantom
from backend.perception.objects.single_object import fuse_single_object
from backend.perception.point_cloud import compute_box_mask
from backend.perception.segmentation.frame_segmentation import SUPPORT_LABEL, FrameSegmentation

MIN_OBJECT_CELLS = 4  # with reliable depth

_MIN_VISIBLE_AREA_M2 = 1.2e-4  # for an object to be listed
_WORKSPACE_MARGIN_M = 0.08


def find_objects(
    segmentations: dict[str, FrameSegmentation],
    workspace: AxisAlignedBox | None,
    shapes: Sequence[DrawnShape],
    max_count: int,
) -> list[tuple[ImageClick, CellsByCamera]]:
    """Return a click on each object and its cells, largest first. Omit what the drawn `shapes` cover."""
    assigned_masks = {
        camera: np.zeros(len(segmentation.labels), bool) for camera, segmentation in segmentations.items()
    }
    objects: list[tuple[ImageClick, CellsByCamera]] = []
    segments = [
        (area_m2, camera, cells)
        for camera, segmentation in segmentations.items()
        for area_m2, cells in _list_segments(segmentation, workspace, shapes)
    ]
    for _, camera, segment_cells in sorted(segments, key=lambda segment: -segment[0]):
        segmentation = segmentations[camera]
        is_assigned = assigned_masks[camera][segment_cells]
        segment_cells = segment_cells[~is_assigned] if is_assigned.mean() < 0.5 else segment_cells[:0]
        if segmentation.is_reliable[segment_cells].sum() < MIN_OBJECT_CELLS or len(objects) >= max_count:
            continue
        click = ImageClick(camera, *segmentation.compute_innermost_pixel(segment_cells))
        cell = segmentation.find_cell_at(click.u, click.v)
        if cell is None or segmentation.ignored_mask[click.v, click.u]:
            continue
        cells = fuse_single_object(segmentations, camera, segment_cells, cell)
        if is_phantom(segmentations, cells):
            continue
        overlap_masks = [assigned_masks[name][part_cells] for name, part_cells in cells.items()]
        is_duplicate = np.concatenate(overlap_masks).mean() > 0.3
        for part_camera, part_cells in cells.items():
            assigned_masks[part_camera][part_cells] = True
        if not is_duplicate:
            objects.append((click, cells))
        elif known_cells := _find_object_with_cells(objects, cells):
            known_cells.setdefault(camera, cells[camera])  # a match may be found in only one direction
    return objects


def _list_segments(
    segmentation: FrameSegmentation, workspace: AxisAlignedBox | None, shapes: Sequence[DrawnShape]
) -> list[tuple[float, Array]]:
    """Return the visible area in m² and the cells of each segment in `workspace` and outside `shapes`."""
    cells = segmentation.foreground_cells[segmentation.is_reliable[segmentation.foreground_cells]]
    is_listed = np.ones(len(cells), bool)
    if workspace is not None:
        min_corner = np.subtract(workspace.min_m[:2], _WORKSPACE_MARGIN_M)
        max_corner = np.add(workspace.max_m[:2], _WORKSPACE_MARGIN_M)
        is_listed = compute_box_mask(segmentation.points[cells], min_corner, max_corner)
    for shape in shapes:
        is_listed &= ~compute_shape_mask(shape, segmentation.points[cells], 0.01)
    area_m2 = (segmentation.surface.range_m.ravel()[cells] / segmentation.surface.intrinsics.fx) ** 2
    total_area_m2, listed_area_m2 = (
        np.bincount(segmentation.labels[cells], area_m2 * weight) for weight in (1, is_listed)
    )
    labels = np.flatnonzero((listed_area_m2 > _MIN_VISIBLE_AREA_M2) & (listed_area_m2 > total_area_m2 / 2))
    foreground_labels = segmentation.labels[segmentation.foreground_cells]
    return [
        (total_area_m2[label], segmentation.foreground_cells[foreground_labels == label])
        for label in labels
        if label > SUPPORT_LABEL
    ]


def _find_object_with_cells(
    objects: Sequence[tuple[ImageClick, CellsByCamera]], cells: CellsByCamera
) -> CellsByCamera | None:
    """Return the cells of the first of `objects` that contains most of `cells` in some camera."""
    for _, known_cells in objects:
        if any(
            np.isin(cells[camera], known_cells[camera]).mean() > 0.5
            for camera in cells.keys() & known_cells.keys()
        ):
            return known_cells
    return None
