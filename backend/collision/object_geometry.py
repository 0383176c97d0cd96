"""Collision geometry of a target or attached object, completed from its observed surface."""

import functools
from dataclasses import field
from typing import Literal

import numpy as np

from backend.collision.distance_transform import compute_voxel_distances
from backend.collision.mesh_sdf import sample_mesh_surface
from backend.collision.occupancy import build_occupancy_grid, has_hidden_body
from backend.collision.sdf import SdfGrid, SdfSet, build_box_sdf, build_grid_sdf, build_shape_sdf
from backend.collision.sphere_tree import SphereTree, build_sphere_tree
from backend.common.geometry import invert_transform, transform_points
from backend.common.serialization import Array, value_type
from backend.domain.proposal import AttachedObject
from backend.domain.selection import DrawnShape, Selection
from backend.robot.model import RobotModel, build_box_mesh

DEFAULT_OBJECT_SIZE_M = 0.06  # of an unmeasured object, perpendicular to the closing axis


@value_type
class CollisionSolid:
    """SDF and surface points of one object."""

    sdf: SdfSet
    surface_points_m: Array  # (N, 3) float32, in the same local frame as `sdf`
    T_base_solid: Array  # pose at the time of measurement
    shape: DrawnShape | None = None
    bounding_sdf: SdfSet | None = None  # upright bounding box or cylinder
    # (M, 3) float32: those surface points that bound an unobserved body behind the only observed face
    hidden_points_m: Array = field(default_factory=lambda: np.empty((0, 3), np.float32))
    support_z_m: float | None = None  # height of the surface on which a measured object stands

    @functools.cached_property
    def sphere_tree(self) -> SphereTree:
        """Sphere tree over `surface_points_m`."""
        return build_sphere_tree(self.surface_points_m)

    def contains_points(
        self, points: Array, padding_m: Array | float, T_base_solid: Array | None = None
    ) -> Array:
        """Return the mask of `points` within `padding_m` of the solid, by default at its measured pose."""
        solid_pose = self.T_base_solid if T_base_solid is None else T_base_solid
        return self.sdf.contains_points(solid_pose[None], points, padding_m)

    def bounds_contain_points(
        self, points: Array, padding_m: Array | float, T_base_solid: Array | None = None
    ) -> Array:
        """Like `contains_points`, but include the bounding shape, as new views reveal occluded parts."""
        solid_pose = self.T_base_solid if T_base_solid is None else T_base_solid
        return (self.bounding_sdf or self.sdf).contains_points(
            solid_pose[None], points, padding_m
        ) | self.contains_points(points, padding_m, solid_pose)


@value_type
class AttachedGeometry:
    """Collision solid that is rigidly attached to the gripper."""

    solid: CollisionSolid
    T_hand_solid: Array
    radius_m: float  # bounding radius about the hand origin


def attach_solid(robot: RobotModel, solid: CollisionSolid, T_base_tcp: Array) -> AttachedGeometry:
    """Attach `solid`, at its measured pose, to the gripper at `T_base_tcp`."""
    T_hand_solid = robot.T_hand_tcp @ invert_transform(T_base_tcp) @ solid.T_base_solid
    hand_frame_points = transform_points(T_hand_solid, solid.surface_points_m)
    return AttachedGeometry(
        solid, T_hand_solid, float(np.sqrt(np.einsum("ij,ij->i", hand_frame_points, hand_frame_points).max()))
    )


@functools.lru_cache(maxsize=8)
def build_attached_geometry(robot: RobotModel, attached_object: AttachedObject) -> AttachedGeometry:
    """Build the geometry of `attached_object`, using a default box if it has no selection."""
    if attached_object.selection is None:
        return attach_solid(
            robot,
            build_placeholder_solid(attached_object.T_base_tcp, attached_object.width_m),
            attached_object.T_base_tcp,
        )
    return attach_solid(robot, build_selection_solid(attached_object.selection), attached_object.T_base_tcp)


def build_placeholder_solid(T_base_tcp: Array, width_m: float) -> CollisionSolid:
    """Build a box between the fingers that represents an unselected object."""
    half_extent_m = np.array([DEFAULT_OBJECT_SIZE_M, max(width_m, 0.02), DEFAULT_OBJECT_SIZE_M]) / 2
    return CollisionSolid(
        build_box_sdf(-half_extent_m, half_extent_m),
        sample_mesh_surface(*build_box_mesh(-half_extent_m, half_extent_m), 0.005),
        T_base_tcp,
    )


@functools.lru_cache(maxsize=16)
def build_selection_solid(selection: Selection) -> CollisionSolid:
    """Build the collision solid of `selection` from its drawn shape or its measured points."""
    if selection.shape is not None:
        return _build_shape_solid(selection.shape)
    from scipy import ndimage

    origin_m, voxel_size_m, border_voxels, occupancy, measured_mask = build_occupancy_grid(selection)
    grid_shape = np.array(occupancy.shape)
    interior_slices = tuple(slice(border_voxels - 1, 1 - border_voxels) for _ in range(3))
    interior_distances = np.zeros(grid_shape)
    interior_distances[interior_slices] = compute_voxel_distances(~occupancy[interior_slices])
    distances_m = (compute_voxel_distances(occupancy) - np.maximum(interior_distances - 1, 0)) * voxel_size_m
    grid = SdfGrid(origin_m, voxel_size_m, distances_m.astype(np.float32))
    surface_mask = interior_distances == 1
    surface_points_m = (np.argwhere(surface_mask) * voxel_size_m + origin_m).astype(np.float32)
    is_hidden = np.zeros(len(surface_points_m), bool)
    if has_hidden_body(selection):
        is_hidden = ~ndimage.maximum_filter(measured_mask, size=3)[surface_mask]
    min_m = origin_m + (border_voxels - 1) * voxel_size_m
    max_m = origin_m + (grid_shape - border_voxels) * voxel_size_m
    return CollisionSolid(
        build_grid_sdf(grid, grid, min_m, max_m),
        surface_points_m,
        np.eye(4),
        None,
        _build_bounding_sdf(selection),
        surface_points_m[is_hidden],
        None if selection.is_surface else selection.measurements.support_z_m,
    )


def _build_bounding_sdf(selection: Selection) -> SdfSet | None:
    if selection.is_surface:
        return None
    measurements = selection.measurements
    is_round = measurements.roundness > 0.7 and measurements.extent_m[1] > 0.85 * measurements.extent_m[0]
    shape_type: Literal["box", "cylinder"] = "cylinder" if is_round else "box"
    return build_shape_sdf(
        DrawnShape(
            selection.id, shape_type, "target", measurements.center_m, measurements.extent_m, measurements.yaw
        )
    )


def _build_shape_solid(shape: DrawnShape) -> CollisionSolid:
    half_extent_m = shape.size_m / 2 if shape.geometry_type == "box" else shape.size_m[[0, 0, 2]] / 2
    points = sample_mesh_surface(
        *build_box_mesh(-half_extent_m, half_extent_m), max(0.004, float(half_extent_m.max()) / 20)
    )
    if shape.geometry_type == "cylinder":
        points[:, :2] *= half_extent_m[0] / np.maximum(
            np.linalg.norm(points[:, :2], axis=1, keepdims=True), half_extent_m[0]
        )
    cos = np.cos(shape.yaw)
    sin = np.sin(shape.yaw)
    points = points @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) + shape.center_m
    return CollisionSolid(build_shape_sdf(shape), points.astype(np.float32), np.eye(4), shape)
