"""Tests which points a set of depth images shows to be in free space or on a surface."""

import math
from collections.abc import Iterable

import numpy as np

from backend.collision.depth_projection import (
    FREE_SPACE,
    ON_SURFACE,
    UNKNOWN,
    classify_visibility,
)
from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.collision.self_filter import classify_frame_points
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.domain.depth_crop import DepthCrop

_MAX_WINDOW_RADIUS_PX = 6
_MIN_CROP_RANGE_M = 0.001
_FREE_SPACE_DIRECTIONS = np.array([(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0), (0, 0, 1)])


def compute_free_mask(frames: Iterable[RgbdFrame], points: Array, edge_tolerance_m: float) -> Array:
    """Return the (N,) mask of `points` past which a calibrated frame measures depth.

    A point within `edge_tolerance_m` of a nearer surface, across the viewing direction, is not free.
    """
    return _compute_visibility(frames, points, edge_tolerance_m) == FREE_SPACE


def compute_visible_mask(frames: Iterable[RgbdFrame], points: Array) -> Array:
    """Return the (N,) mask of `points` that a calibrated frame shows as free or on a surface."""
    return _compute_visibility(frames, points, 0.0) >= ON_SURFACE


def classify_in_crops(depth_crops: Iterable[DepthCrop], points: Array) -> Array:
    """Return the highest visibility class of each of the (N, 3) `points` over `depth_crops`."""
    points = np.ascontiguousarray(points, np.float32)
    max_visibility = np.full(len(points), UNKNOWN, np.uint8)
    for crop in depth_crops:
        visibility = classify_visibility(
            np.require(crop.depth, np.uint16, ["C", "W"]),
            np.array(crop.camera_parameters, float),
            np.array(crop.T_base_camera, float, order="C"),
            _MIN_CROP_RANGE_M,
            0,
            points,
        )
        np.maximum(max_visibility, visibility, out=max_visibility)
    return max_visibility


def compute_mapped_free_mask(snapshot: ObstacleMapSnapshot, points: Array) -> Array:
    """Return the (N,) mask of `points` that a keyframe of `snapshot` shows to be free."""
    points = np.ascontiguousarray(points, np.float32)
    free_mask = np.zeros(len(points), bool)
    for keyframe in snapshot.keyframes:
        free_mask |= keyframe.classify_points(points) == FREE_SPACE
    return free_mask


def compute_clearly_free_mask(snapshot: ObstacleMapSnapshot, points: Array, radius_m: float = 0.01) -> Array:
    """Return the (N,) mask of `points` around which `snapshot` shows free space at `radius_m`.

    Near a silhouette, a keyframe can show the hidden side of a mapped obstacle as free.
    """
    probes = (points[:, None] + radius_m * _FREE_SPACE_DIRECTIONS).reshape(-1, 3)
    return compute_mapped_free_mask(snapshot, probes).reshape(-1, len(_FREE_SPACE_DIRECTIONS)).all(axis=1)


def _compute_visibility(frames: Iterable[RgbdFrame], points: Array, edge_tolerance_m: float) -> Array:
    """Return the highest visibility class of each point over `frames`."""
    points = np.ascontiguousarray(points, np.float32)
    max_visibility = np.full(len(points), UNKNOWN, np.uint8)
    for frame in frames:
        if frame.T_base_camera is None or not len(points):
            continue
        camera_position_m = np.asarray(frame.T_base_camera[:3, 3], float)
        range_m = max(float(np.linalg.norm(points[0] - camera_position_m)), frame.min_range_m, 0.01)
        radius_px = min(math.ceil(edge_tolerance_m * frame.intrinsics.fx / range_m), _MAX_WINDOW_RADIUS_PX)
        visibility = classify_frame_points(frame, points, radius_px)
        max_visibility = np.maximum(max_visibility, visibility)
    return max_visibility
