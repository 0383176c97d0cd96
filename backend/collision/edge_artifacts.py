"""Cross-checks new obstacle points at depth edges, where the filter of one image misses some artifacts."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from backend.collision.depth_projection import (
    FREE_SPACE,
    ON_SURFACE,
    compute_depth_error,
    compute_voxel_centroids,
)
from backend.collision.self_filter import AttachedObjects, classify_frame_points, compute_robot_point_mask
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.robot.model import RobotModel

MAX_RANGE_RATIO = 0.7  # at which a camera has half the depth error of another

_ROBOT_EDGE_RAD = 0.02  # edge fattening and a ramp of flying pixels reach this far from the robot's pixels
_CALIBRATION_ERROR_RAD = 0.004
_NEIGHBOR_DISTANCE_M = 0.012
_FATTENING_RAD = 0.006  # beyond the depth error; the robot's fattened edge is as dense as a surface
_GROUP_VOXEL_M = 0.004  # makes the size of a group independent of its range
_MIN_GROUP_POINTS = 4
_SPECKLE_RADIUS_M = 0.0075
_MAX_SPECKLE_POINTS = 3  # within that radius, including the point itself
_SURFACE_DISTANCE_M = 0.032
_MIN_SURFACE_POINTS = 36  # within that distance; a rod or a wire has fewer
_MAX_RIPPLE_HEIGHT_M = 0.02


class FramePoints(NamedTuple):
    """The obstacle points of one frame."""

    points: Array  # (N, 3) float32, in the base frame
    errors_m: Array  # (N,)
    is_beside_robot: Array  # (N,) bool: in the image, at any depth


def compute_robot_edge_mask(frame: RgbdFrame, stride: int, pixel_indices: Array, is_robot: Array) -> Array:
    """Return which of the flat `pixel_indices`, sampled at `stride`, are near one for which `is_robot`."""
    height, width = frame.depth.shape
    rows, columns = (coordinates // stride for coordinates in np.divmod(pixel_indices, width))
    grid = np.zeros((height // stride + 1, width // stride + 1), np.uint8)
    grid[rows, columns] = is_robot
    radius = round(_ROBOT_EDGE_RAD * frame.intrinsics.fx / stride)
    return cv2.dilate(grid, np.ones((2 * radius + 1,) * 2, np.uint8))[rows, columns] > 0


def compute_fattened_robot_mask(
    robot: RobotModel, frame: RgbdFrame, attached_objects: AttachedObjects, points: Array
) -> Array:
    """Return the mask of the `points` of `frame` that edge fattening can have displaced from the robot."""
    T_base_camera = np.asarray(frame.T_base_camera)
    ranges_m = (points - T_base_camera[:3, 3]) @ T_base_camera[:3, 2]
    paddings_m = compute_depth_error(ranges_m, frame.depth_noise_m) + _FATTENING_RAD * ranges_m
    return compute_robot_point_mask(robot, frame, attached_objects, points, paddings_m.astype(np.float32))


def remove_edge_artifacts(
    robot: RobotModel,
    attached_objects: AttachedObjects,
    frames: Sequence[RgbdFrame],
    frame_points: Sequence[FramePoints],
    mapped_points: Array,
) -> list[FramePoints]:
    """Return the `frame_points` of the simultaneous `frames` without two kinds of artifact.

    A point beside the robot needs a neighbor that is not, one among the earlier `mapped_points`, or a group
    outside the robot's fattened edge. A point that a nearer camera sees through, or that a much nearer one
    measures too, is superseded. It stays only in a group apart from all other points, which may be an
    obstacle that only one camera can measure.
    """
    superseded_masks = [
        _compute_superseded_mask(frames, index, new.points) for index, new in enumerate(frame_points)
    ]
    trusted_points = np.concatenate(
        [mapped_points[:0]]
        + [
            new.points[~(new.is_beside_robot | mask)]
            for new, mask in zip(frame_points, superseded_masks, strict=True)
        ]
    )
    filtered_points = []
    for frame, new, is_superseded in zip(frames, frame_points, superseded_masks, strict=True):
        has_neighbor = compute_neighbor_mask(new.points, new.is_beside_robot | is_superseded, trusted_points)
        is_isolated = new.is_beside_robot & ~has_neighbor
        is_isolated &= ~compute_neighbor_mask(new.points, is_isolated, mapped_points)
        is_detached = is_isolated.copy()
        is_detached[is_isolated] = ~compute_fattened_robot_mask(
            robot, frame, attached_objects, new.points[is_isolated]
        )
        is_isolated[is_detached] = ~_compute_group_mask(new.points[is_detached])
        is_doubtful = is_superseded & ~has_neighbor
        is_confirmed = compute_neighbor_mask(
            new.points, is_doubtful, new.points[is_doubtful], _MIN_GROUP_POINTS
        )
        is_retained = ~(is_isolated | (is_superseded & ~is_confirmed))
        filtered_points.append(FramePoints(*(values[is_retained] for values in new)))
    return filtered_points


def compute_speckle_mask(points: Array, table_z_m: float) -> Array:
    """Return the mask of the voxelized `points` that are nearly alone, and next to the table or a surface.

    Those are crests of ripple and flying pixels. A point that is alone in free space may be a thin obstacle.
    """
    from scipy.spatial import cKDTree

    voxel_indices = compute_voxel_centroids(points, _SPECKLE_RADIUS_M * 1.5)[1]
    indices = np.flatnonzero(np.bincount(voxel_indices)[voxel_indices] <= _MAX_SPECKLE_POINTS + 1)
    is_speckle = np.zeros(len(points), bool)
    if len(indices):
        tree = cKDTree(points, balanced_tree=False, compact_nodes=False)
        distances_m = tree.query(
            points[indices], [_MAX_SPECKLE_POINTS + 1], distance_upper_bound=_SPECKLE_RADIUS_M
        )[0]
        indices = indices[np.isinf(distances_m[:, 0])]
        distances_m = tree.query(
            points[indices], [_MIN_SURFACE_POINTS], distance_upper_bound=_SURFACE_DISTANCE_M
        )[0]
        is_low = np.abs(points[indices, 2] - table_z_m) < _MAX_RIPPLE_HEIGHT_M
        is_speckle[indices] = is_low | np.isfinite(distances_m[:, 0])
    return is_speckle


def label_point_groups(points: Array, max_gap_m: float) -> Array:
    """Return the index of the connected component of each of the few (N, 3) `points`."""
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import cKDTree

    tree = cKDTree(points)
    return np.asarray(
        connected_components(tree.sparse_distance_matrix(tree, max_gap_m, output_type="coo_matrix"))[1]
    )


def _compute_group_mask(points: Array) -> Array:
    """Return the mask of the `points` that form a patch or a line. Missed flying pixels are scattered."""
    if len(points) < _MIN_GROUP_POINTS:
        return np.zeros(len(points), bool)
    voxels, voxel_indices = compute_voxel_centroids(points, _GROUP_VOXEL_M)
    labels = label_point_groups(voxels, _NEIGHBOR_DISTANCE_M)
    return np.asarray(np.bincount(labels)[labels[voxel_indices]] >= _MIN_GROUP_POINTS)


def compute_ranges(frame: RgbdFrame, points: Array) -> Array:
    """Return the distances in meters of the (N, 3) `points` from the camera of `frame`."""
    offsets_m = points - np.asarray(frame.T_base_camera, np.float32)[:3, 3]
    return np.sqrt(np.einsum("ij,ij->i", offsets_m, offsets_m))


def _compute_superseded_mask(frames: Sequence[RgbdFrame], source_index: int, points: Array) -> Array:
    """Return the mask of the `points` of one of `frames` that a nearer camera sees through or measures."""
    distances_m = [compute_ranges(frame, points) for frame in frames]
    is_superseded = np.zeros(len(points), bool)
    for frame, camera_distances_m in zip(frames, distances_m, strict=True):
        is_nearer = camera_distances_m < distances_m[source_index]
        radius_px = round(_CALIBRATION_ERROR_RAD * frame.intrinsics.fx)
        visibility = classify_frame_points(frame, points[is_nearer], radius_px)
        is_more_precise = (camera_distances_m < MAX_RANGE_RATIO * distances_m[source_index])[is_nearer]
        is_superseded[is_nearer] |= (visibility == FREE_SPACE) | (
            (visibility == ON_SURFACE) & is_more_precise
        )
    return is_superseded


def compute_neighbor_mask(
    points: Array,
    query_mask: Array,
    reference_points: Array,
    count: int = 1,
    max_distance_m: float = _NEIGHBOR_DISTANCE_M,
) -> Array:
    """Return the mask of the `points` in `query_mask` that have `count` of `reference_points` nearby."""
    from scipy.spatial import cKDTree

    has_neighbor = np.zeros(len(points), bool)
    if query_mask.any():
        tree = cKDTree(reference_points, balanced_tree=False, compact_nodes=False)
        distances_m = tree.query(points[query_mask], [count], distance_upper_bound=max_distance_m)[0][:, 0]
        has_neighbor[query_mask] = np.isfinite(distances_m)
    return has_neighbor
