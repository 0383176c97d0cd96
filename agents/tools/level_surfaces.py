"""Finds the upward-facing surfaces of a selection, such as a shelf's boards or a bin's floor."""

import cv2
import numpy as np

from agents.tools.formatting import round_for_json, to_millimeters
from agents.tools.result import JsonObject
from backend.common.geometry import invert_transform, transform_points
from backend.common.serialization import Array
from backend.devices.sensor_data import Observation, RgbdFrame
from backend.domain.selection import Selection

_MIN_NORMAL_Z = 0.9
_LEVEL_THICKNESS_M = 0.008
_MIN_LEVEL_POINTS = 30
_MAX_LEVEL_COUNT = 6
_CELL_SIZE_M = 0.005
_MIN_RADIUS_M = 0.015  # excludes rims and the top edges of walls
_MAX_DEPTH_ERROR_M = 0.008


def describe_level_surfaces(selection: Selection, observation: Observation) -> list[JsonObject]:
    """Return the most interior visible point of each level of `selection`, lowest first.

    `radius_mm` is the distance from that point to the edge of the level's observed part.
    """
    points = selection.points[selection.normals[:, 2] > _MIN_NORMAL_Z]
    surfaces = []
    for _ in range(_MAX_LEVEL_COUNT):
        if len(points) < _MIN_LEVEL_POINTS:
            break
        bin_indices = ((points[:, 2] - points[:, 2].min()) / _LEVEL_THICKNESS_M).astype(int)
        height_m = np.median(points[bin_indices == np.bincount(bin_indices).argmax(), 2])
        is_on_level = np.abs(points[:, 2] - height_m) <= _LEVEL_THICKNESS_M
        point_m, radius_m = _find_interior_point(points[is_on_level])
        points = points[~is_on_level]
        pixel = next(filter(None, (_find_pixel(frame, point_m) for frame in observation.frames)), None)
        if pixel and radius_m >= _MIN_RADIUS_M:
            radius_mm = round_for_json(radius_m * 1000, 0)
            surfaces.append({"pixel": pixel, "point_mm": to_millimeters(point_m), "radius_mm": radius_mm})
    return sorted(surfaces, key=lambda surface: surface["point_mm"][2])


def _find_interior_point(points: Array) -> tuple[Array, float]:
    """Return the one of (N, 3) `points` that is farthest inside their footprint, and that distance."""
    cells = ((points[:, :2] - points[:, :2].min(axis=0)) / _CELL_SIZE_M).astype(int) + 3
    occupancy = np.zeros(cells.max(axis=0) + 4, np.uint8)
    occupancy[tuple(cells.T)] = 1
    closed_occupancy = cv2.morphologyEx(occupancy, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    distances = cv2.distanceTransform(closed_occupancy, cv2.DIST_L2, 5)[tuple(cells.T)]
    innermost_points = points[distances >= distances.max() - 0.5]
    offsets_m = np.linalg.norm(innermost_points - innermost_points.mean(axis=0), axis=1)
    return innermost_points[offsets_m.argmin()], float(distances.max()) * _CELL_SIZE_M


def _find_pixel(frame: RgbdFrame, point_m: Array) -> list[str | int] | None:
    """Return the camera and pixel at which `frame` shows `point_m`, or None if it is not visible."""
    if frame.T_base_camera is None:
        return None
    point_camera_m = transform_points(invert_transform(frame.T_base_camera), point_m)
    if point_camera_m[2] <= 0:
        return None
    u, v = (round(float(coordinate)) for coordinate in frame.intrinsics.project_points(point_camera_m))
    if not (0 <= u < frame.depth.shape[1] and 0 <= v < frame.depth.shape[0]):
        return None
    depth_error_m = abs(frame.depth[v, u] * frame.depth_unit_m - point_camera_m[2])
    return [frame.camera, u, v] if depth_error_m < _MAX_DEPTH_ERROR_M else None
