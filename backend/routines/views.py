"""Converts between selections and the object views that a routine stores."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from backend.common.geometry import invert_transform, transform_points
from backend.common.serialization import Array
from backend.domain.selection import Selection
from backend.perception.objects.measurement import measure_object
from backend.perception.point_cloud import compute_proximity_mask
from backend.teaching.object_template import build_object_template, compute_object_pose, sample_uniformly
from backend.teaching.routine import NORMAL_SCALE, ObjectView

_MAX_POINT_COUNT = 1200
_MAX_CONTEXT_POINT_COUNT = 300
_TOUCHING_VOXEL_M = 0.008
_SAME_HEIGHT_M = 0.001


def build_view(selection: Selection, object_name: str, neighbors: Sequence[ObjectView] = ()) -> ObjectView:
    """Build the view of `selection`. Those of `neighbors` that touch it become its context."""
    T_base_object = compute_object_pose(selection)
    indices = sample_uniformly(selection.points, _MAX_POINT_COUNT)
    view = ObjectView(
        object_name,
        build_object_template(selection, indices),
        np.rint(selection.normals[indices] @ T_base_object[:3, :3] * NORMAL_SCALE).astype(np.int8),
        T_base_object,
        shape_name=selection.shape.name if selection.shape else None,
    )
    return add_context(view, neighbors)


def add_context(view: ObjectView, neighbors: Sequence[ObjectView]) -> ObjectView:
    """Return `view` with the points of the `neighbors` that touch it, or touch those that do."""
    points = get_view_points(view)
    for _ in range(2):
        context_views = [other for other in neighbors if is_touching(other, points)]
        points = np.concatenate([get_view_points(other) for other in (*context_views, view)])
    if not context_views:
        return view
    points = points[: -len(view.template.points)]
    indices = sample_uniformly(points, _MAX_CONTEXT_POINT_COUNT)
    colors = np.concatenate([other.template.colors for other in context_views])[indices]
    points = transform_points(invert_transform(view.T_base_object), points[indices])
    return replace(view, context=replace(view.template, points=points, colors=colors))


def is_touching(view: ObjectView, points: Array) -> bool:
    """Return whether any of the (N, 3) base-frame `points` is next to the surface of `view`."""
    return bool(compute_proximity_mask(get_view_points(view), points, _TOUCHING_VOXEL_M).any())


def move_view(view: ObjectView, T_motion: Array) -> ObjectView:
    """Return `view` after its object has been moved by `T_motion`, in the base frame."""
    T_base_object = T_motion @ view.T_base_object
    return replace(
        view, T_base_object=T_base_object, context=None, is_initial=False, is_refined=False, is_on_table=False
    )


def get_view_points(view: ObjectView, T_base_object: Array | None = None) -> Array:
    """Return the (N, 3) base-frame points of `view` at `T_base_object`, by default at its own pose."""
    T = view.T_base_object if T_base_object is None else T_base_object
    return transform_points(T, view.template.points)


def compute_view_center(view: ObjectView, T_base_object: Array) -> Array:
    """Return the (3,) center of the bounding box of `view` at `T_base_object`."""
    return transform_points(T_base_object, view.template.extent_m * (0, 0, 0.5))


def build_predicted_selection(view: ObjectView, T_base_object: Array, selection_id: str) -> Selection:
    """Build the selection that `view` would give at `T_base_object`. It is for previews only."""
    points = get_view_points(view, T_base_object).astype(np.float32)
    normals = (view.normals @ T_base_object[:3, :3].T / NORMAL_SCALE).astype(np.float32)
    colors = view.template.colors
    bottom_z_m = float(min(points[:, 2].min(), T_base_object[2, 3]))
    measurements = measure_object(points, normals, colors, points[:0], bottom_z_m, 0.0, ())
    point_m = points[points[:, 2].argmax()]
    return Selection(selection_id, "", (), {}, points, normals, colors, measurements, point_m, np.eye(3)[2])


def is_same_height(support_z_m: float, other_z_m: float) -> bool:
    """Return whether two supports are one surface. That of an object on the table has no sensor error."""
    return abs(support_z_m - other_z_m) < _SAME_HEIGHT_M
