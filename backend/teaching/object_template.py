"""Object templates: colored point clouds used to recognize and display an object."""

from typing import Annotated

import numpy as np

from backend.common.geometry import invert_transform, make_axis_rotation, make_transform, transform_points
from backend.common.serialization import Array, StoredName, value_type
from backend.domain.selection import Selection
from backend.perception.point_cloud import voxel_downsample

MAX_TEMPLATE_POINTS = 2000
_INITIAL_VOXEL_SIZE_M = 0.003
_VOXEL_GROWTH_FACTOR = 1.2
_SIZE_TOLERANCE_M = 0.008
_SIZE_TOLERANCE_FRACTION = 0.15


@value_type
class ObjectTemplate:
    """Colored point cloud in the object frame.

    The origin is at the footprint center on the support, with x along the long axis and z up.
    """

    points: Array  # (N, 3) float32
    colors: Array  # (N, 3) uint8
    extent_m: Array  # (3,)
    color_name: Annotated[str, StoredName("colour")]

    def __post_init__(self) -> None:
        point_count = len(self.points) if self.points.ndim else 0
        array_shapes = self.points.shape, self.colors.shape, self.extent_m.shape
        if (
            array_shapes != ((point_count, 3), (point_count, 3), (3,))
            or not 0 < point_count <= MAX_TEMPLATE_POINTS
        ):
            raise ValueError(
                f"an object needs points and colors of shape (N, 3) with N from 1 to {MAX_TEMPLATE_POINTS}, "
                f"and extent_m of shape (3,), got {array_shapes}"
            )
        if not ((abs(self.points) < 10).all() and (abs(self.extent_m) < 10).all()):
            raise ValueError("an object's points and extent_m must be finite and in meters")

    def __str__(self) -> str:
        size_text = "×".join(f"{length_m * 1000:.0f}" for length_m in self.extent_m)
        article = "an" if self.color_name.startswith(tuple("aeiou")) else "a"
        return f"{article} {self.color_name} {size_text} mm object"


def compute_object_pose(selection: Selection) -> Array:
    """Return `T_base_object`. For a surface, this is the clicked point with the base orientation."""
    if selection.is_surface:
        return make_transform(selection.point_m)
    measurements = selection.measurements
    return make_transform(
        (*measurements.center_m[:2], measurements.support_z_m),
        make_axis_rotation((0, 0, 1), measurements.yaw),
    )


def build_object_template(selection: Selection, indices: Array | None = None) -> ObjectTemplate:
    """Build a template of the points at `indices`, by default of a uniform sample."""
    points = transform_points(invert_transform(compute_object_pose(selection)), selection.points)
    if indices is None:
        indices = sample_uniformly(points, MAX_TEMPLATE_POINTS)
    measurements = selection.measurements
    return ObjectTemplate(
        points[indices].astype(np.float32),
        selection.colors[indices],
        measurements.extent_m,
        measurements.color_name,
    )


def sample_uniformly(points: Array, max_count: int) -> Array:
    """Return the indices of at most `max_count` of the (N, 3) `points`, with about equal spacing."""
    voxel_size_m = _INITIAL_VOXEL_SIZE_M
    while len(indices := voxel_downsample(points, voxel_size_m)) > max_count:
        voxel_size_m *= _VOXEL_GROWTH_FACTOR
    return indices


def has_similar_size(extent_m: Array, other_extent_m: Array, tolerance_scale: float = 1.0) -> bool:
    """Return whether two (3,) extents agree on every axis within the scaled tolerance."""
    tolerance_m = np.maximum(_SIZE_TOLERANCE_M, _SIZE_TOLERANCE_FRACTION * extent_m) * tolerance_scale
    return bool((abs(extent_m - other_extent_m) <= tolerance_m).all())
