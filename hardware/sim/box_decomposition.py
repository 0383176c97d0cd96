"""Splits a closed mesh whose faces meet at right angles, such as a shelf or a bin, exactly into boxes."""

import itertools

import numpy as np

from backend.common.serialization import Array

_MAX_FACE_COUNT = 50_000
_MAX_CELL_COUNT = 100_000
_MAX_BOX_COUNT = 128
_RESOLUTION_M = 1e-4  # Coordinates that differ by less are one plane.
_CELL_SAMPLE_FRACTIONS = np.array([0.4137, 0.5871])  # off the diagonals of the triangles


def decompose_into_boxes(triangles: Array) -> list[Array] | None:
    """Return the (8, 3) corners of each box, or None unless the (F, 3, 3) `triangles` bound such a solid."""
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    if len(triangles) > _MAX_FACE_COUNT or (axes := _find_axes(normals)) is None:
        return None
    local_triangles = triangles @ axes.T
    is_flat = np.ptp(local_triangles, axis=1) < _RESOLUTION_M
    if not is_flat.any(axis=1).all():
        return None
    planes = [_list_planes(local_triangles[is_flat[:, axis], 0, axis]) for axis in range(3)]
    if not 0 < np.prod([len(coordinates) - 1 for coordinates in planes]) <= _MAX_CELL_COUNT:
        return None
    is_solid = _find_solid_cells(local_triangles[is_flat[:, 2]], planes)
    boxes: list[Array] = []
    while is_solid is not None and is_solid.any() and len(boxes) < _MAX_BOX_COUNT:
        cells = _grow_box(is_solid)
        is_solid[cells] = False
        bounds = [
            coordinates[[span.start, span.stop]] for coordinates, span in zip(planes, cells, strict=True)
        ]
        boxes.append(np.array(list(itertools.product(*bounds))) @ axes)
    return boxes if boxes and is_solid is not None and not is_solid.any() else None


def _find_axes(normals: Array) -> Array | None:
    """Return as rows the normal of the largest face, that of the largest other one, and their product."""
    first_axis = normals[np.linalg.norm(normals, axis=1).argmax()]
    crossed_normals = np.cross(normals, first_axis)
    second_axis = crossed_normals[np.linalg.norm(crossed_normals, axis=1).argmax()]
    axes = np.array([first_axis, second_axis, np.cross(first_axis, second_axis)])
    lengths = np.linalg.norm(axes, axis=1, keepdims=True)
    return axes / lengths if lengths.all() else None


def _list_planes(coordinates: Array) -> Array:
    coordinates = np.sort(coordinates)
    return coordinates[np.diff(coordinates, prepend=-np.inf) > 3 * _RESOLUTION_M]


def _find_solid_cells(level_triangles: Array, planes: list[Array]) -> Array | None:
    """Return the mask of cells below an odd number of faces, or None if the surface is not closed."""
    x, y = (
        coordinates[:-1] + fraction * np.diff(coordinates)
        for coordinates, fraction in zip(planes, _CELL_SAMPLE_FRACTIONS, strict=False)
    )
    crossing_counts = np.zeros((len(x), len(y), len(planes[2])), int)
    for triangle in level_triangles:
        edges = np.roll(triangle, -1, axis=0) - triangle
        sides = np.array(
            [
                edge[0] * (y - corner[1]) - edge[1] * (x[:, None] - corner[0])
                for edge, corner in zip(edges, triangle, strict=True)
            ]
        )
        crossing_counts[..., np.abs(planes[2] - triangle[0, 2]).argmin()] += (sides > 0).all(axis=0) | (
            sides < 0
        ).all(axis=0)
    is_inside = crossing_counts.cumsum(axis=2) % 2 == 1
    return None if is_inside[..., -1].any() else is_inside[..., :-1]


def _grow_box(is_solid: Array) -> tuple[slice, ...]:
    """Return a box of solid cells, extended from the first one as far as possible along each axis in turn."""
    cells = [
        slice(int(index), int(index) + 1) for index in np.unravel_index(is_solid.argmax(), is_solid.shape)
    ]
    for axis in range(3):
        start = cells[axis].start
        cells[axis] = slice(start, None)
        is_full_layer = is_solid[tuple(cells)].all(axis=tuple({0, 1, 2} - {axis}))
        cells[axis] = slice(start, start + int(np.append(is_full_layer, False).argmin()))
    return tuple(cells)
