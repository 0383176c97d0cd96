"""The structure that holds the rail or the hinge of a part, such as the cabinet of a door."""

import functools

import cv2
import numpy as np

from backend.collision.object_geometry import CollisionSolid
from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.collision.obstacles import EXPANDED_TARGET_PADDING_M
from backend.common.serialization import Array
from backend.perception.point_cloud import compute_connected_mask

_MOUNT_DISTANCE_M = 0.025  # a structure this near to a guided part holds its rail or hinge
_CELL_SIZE_M = 0.01
_BORDER_CELL_COUNT = 2  # one for the dilation, and an empty one for every point outside the grid


def extract_other_points(snapshot: ObstacleMapSnapshot, solids: tuple[CollisionSolid | None, ...]) -> Array:
    """Return the (N, 3) points of `snapshot` that belong neither to a plateau nor to one of `solids`."""
    points = snapshot.points[snapshot.plateau_count :]
    for solid in filter(None, solids):
        points = points[~solid.contains_points(points, EXPANDED_TARGET_PADDING_M)]
    return points


def compute_mount_mask(
    snapshot: ObstacleMapSnapshot, solids: tuple[CollisionSolid | None, ...], points: Array
) -> Array:
    """Return the (N,) mask of `points` on or under the mount of the part that `solids` describe.

    The space under the mount counts, because the part hides most of a cabinet's floor and frame.
    """
    height_map = _build_height_map(snapshot, solids)
    if height_map is None:
        return np.zeros(len(points), bool)
    origin_m, heights_m = height_map
    cells = ((points[:, :2] - origin_m) // _CELL_SIZE_M).astype(int).clip(0, np.subtract(heights_m.shape, 1))
    return points[:, 2] <= heights_m[*cells.T] + _CELL_SIZE_M


@functools.lru_cache(maxsize=8)
def _build_height_map(
    snapshot: ObstacleMapSnapshot, solids: tuple[CollisionSolid | None, ...]
) -> tuple[Array, Array] | None:
    """Return the (2,) origin of a grid and the mount's top in each cell, or None if no mount is mapped."""
    points = extract_other_points(snapshot, solids)
    part_solid = next(filter(None, solids))
    seed_mask = part_solid.contains_points(points, _MOUNT_DISTANCE_M)
    points = points[compute_connected_mask(points, seed_mask, _CELL_SIZE_M)]
    if not len(points):
        return None
    origin_m = points[:, :2].min(axis=0) - (_BORDER_CELL_COUNT + 0.5) * _CELL_SIZE_M
    cells = ((points[:, :2] - origin_m) // _CELL_SIZE_M).astype(int)
    heights_m = np.full(cells.max(axis=0) + _BORDER_CELL_COUNT + 1, -np.inf, np.float32)
    np.maximum.at(heights_m, tuple(cells.T), points[:, 2])
    return origin_m, cv2.dilate(heights_m, np.ones((3, 3), np.uint8))
