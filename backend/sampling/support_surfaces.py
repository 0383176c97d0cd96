"""Finds the part of a destination that lies under the clicked pixel: a compartment, a ledge or a slope."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from backend.common.serialization import Array
from backend.domain.selection import Selection
from backend.perception.objects.cavity import MIN_CAVITY_DEPTH_M, Cavity, compute_mask_hull
from backend.perception.point_cloud import compute_box_mask
from backend.perception.support_plane import fit_plane
from backend.sampling.object_footprint import PlanarMask

_LEVEL_NORMAL_Z = 0.9
_MIN_SUPPORT_NORMAL_Z = 0.75  # a steeper face is a wall
_LEVEL_TOLERANCE_M = 0.005
_MIN_LEDGE_DEPTH_M = 0.012  # below the destination's top
_WALL_CLICK_INSET_M = 0.007
_MIN_DIVIDER_HEIGHT_M = 0.03
_WALL_HEIGHT_STEP_M = 0.025
_MIN_COMPARTMENT_RADIUS_M = 0.0065
_MAX_WALL_GAP_M = 0.01  # stereo depth misses parts of a thin wall
_MAX_RIM_GAP_M = 0.028  # a higher wall hides the end of a divider of which only the rim shows
_MIN_ENCLOSED_FRACTION = 0.8  # of a compartment's boundary that must be an observed wall
_MIN_POINT_COUNT = 30
_MAX_MISSING_DEPTH_FRACTION = 0.5
_RIM_WIDTH_M = 0.015
_PLANE_RADII_M = (0.02, 0.05, 0.12, 0.3)  # around the seed, in successive fits
_PLANE_TOLERANCE_M = 0.003
_MIN_SLOPE_RAD = math.radians(2.5)
_MIN_SLOPE_RISE_M = 0.006  # a smaller rise across a face may be sensor error
_MIN_SLOPE_WIDTH_M = 0.025


class Slope(NamedTuple):
    """A planar face that is inclined, in the base frame."""

    normal: Array  # (3,) upward unit vector
    centroid_m: Array  # (3,)
    points: Array  # (N, 3)
    angle_rad: float
    upward_fraction: float  # of the destination's upward-facing points that are on this face


def is_click_on_ledge(destination: Selection) -> bool:
    """Return whether the clicked point is on a horizontal surface below the top of `destination`."""
    return bool(
        destination.normal[2] > _LEVEL_NORMAL_Z
        and destination.point_m[2] < destination.measurements.top_z_m - _MIN_LEDGE_DEPTH_M
    )


def extract_ledge_points(destination: Selection) -> Array:
    """Return the (N, 3) points of the connected horizontal surface at the click, and the clicked point."""
    points = destination.points[
        (np.abs(destination.points[:, 2] - destination.point_m[2]) < _LEVEL_TOLERANCE_M)
        & (destination.normals[:, 2] > _MIN_SUPPORT_NORMAL_Z)
    ]
    points = np.concatenate([destination.point_m[None], points], dtype=np.float32)
    mask = PlanarMask(points[:, :2])
    labels = cv2.connectedComponents(cv2.dilate(mask.occupancy, np.ones((3, 3))))[1]
    point_labels = labels[tuple(mask.compute_cells(points[:, :2]).T[::-1])]
    return points[point_labels == point_labels[0]]


def find_compartment(destination: Selection, obstacles: Array, has_cavity: bool) -> Cavity | None:
    """Return the walled part of `destination` whose floor or inner wall was clicked, or None.

    If `has_cavity`, also return None if the destination is undivided, since its cavity describes it.
    """
    points = destination.points
    click_z_m = destination.point_m[2]
    wall_heights_m = [click_z_m + MIN_CAVITY_DEPTH_M]
    if not _is_floor_click(destination):  # A divider may be lower than the clicked wall.
        min_z_m = min(destination.measurements.support_z_m + _MIN_DIVIDER_HEIGHT_M, click_z_m - 0.01)
        wall_heights_m = np.arange(click_z_m - _LEVEL_TOLERANCE_M, min_z_m, -_WALL_HEIGHT_STEP_M).tolist()
    point_sets = [points]
    is_dark = destination.measurements.missing_depth_fraction > _MAX_MISSING_DEPTH_FRACTION
    if has_cavity or is_dark:  # Its segment may lack a wall of another color.
        # Depth shows only specks of a black lining, so the rims around it are its walls.
        padding_m = np.array([_RIM_WIDTH_M, _RIM_WIDTH_M, np.inf]) if is_dark else 0.0
        nearby_points = obstacles[
            compute_box_mask(obstacles, points.min(axis=0) - padding_m, points.max(axis=0) + padding_m)
        ]
        point_sets.append(np.concatenate([points, nearby_points]))
    compartments = (
        _find_enclosure(
            destination, wall_points[wall_points[:, 2] > wall_z_m, :2], obstacles, has_cavity, max_gap_m
        )
        for max_gap_m in ((_MAX_RIM_GAP_M, _MAX_WALL_GAP_M) if is_dark else (_MAX_WALL_GAP_M,))
        for wall_points in point_sets
        for wall_z_m in wall_heights_m
    )
    return next(filter(None, compartments), None)


def _is_floor_click(destination: Selection) -> bool:
    return bool(destination.normal[2] > _LEVEL_NORMAL_Z)


def _find_enclosure(
    destination: Selection, wall_xy: Array, obstacles: Array, has_cavity: bool, max_gap_m: float
) -> Cavity | None:
    """Return the region at the click that the (N, 2) `wall_xy` enclose with gaps up to `max_gap_m`."""
    if len(wall_xy) < _MIN_POINT_COUNT:
        return None
    walls = PlanarMask(wall_xy)
    seed_m = destination.point_m[:2] + destination.normal[:2] * _WALL_CLICK_INSET_M
    seed_cell = walls.compute_cells(seed_m)[::-1]
    # Erosion disconnects regions that touch through a gap in a wall or along the hull.
    free_mask = walls.fill_convex_hull() > walls.occupancy
    if not ((seed_cell >= 0) & (seed_cell < free_mask.shape)).all() or not free_mask[tuple(seed_cell)]:
        return None
    clearances_m = walls.compute_clearances(free_mask)
    labels = cv2.connectedComponents((clearances_m > max_gap_m / 2).view(np.uint8), connectivity=4)[1]
    wide_labels = np.unique(labels[(clearances_m >= _MIN_COMPARTMENT_RADIUS_M) & (labels > 0)])
    if has_cavity and len(wide_labels) == 1:
        return None
    kernel = np.ones((2 * int(max_gap_m / 2 / walls.cell_size_m) + 1,) * 2)
    masks = (cv2.dilate((labels == label).view(np.uint8), kernel) * free_mask for label in wide_labels)
    if (mask := next((mask for mask in masks if mask[tuple(seed_cell)]), None)) is None:
        return None
    boundary_mask = cv2.dilate(mask, np.ones((3, 3))) > mask
    if cv2.dilate(walls.occupancy, np.ones((3, 3)))[boundary_mask].mean() < _MIN_ENCLOSED_FRACTION:
        return None
    center_m, radius_m = walls.measure_opening(mask)
    floor_z_m = (
        float(destination.point_m[2])
        if _is_floor_click(destination)
        else _estimate_floor_height(destination, obstacles, center_m, radius_m)
    )
    outline_m = walls.compute_positions(compute_mask_hull(mask)[:, 0]).astype(np.float32)
    return Cavity(center_m, radius_m, destination.measurements.top_z_m - floor_z_m, outline_m)


def _estimate_floor_height(
    destination: Selection, obstacles: Array, center_m: Array, radius_m: float
) -> float:
    """Return the lowest height observed within `radius_m` of `center_m`, and at most the clicked height."""
    points = np.concatenate([destination.points, obstacles])
    heights_m = points[compute_box_mask(points, center_m - radius_m, center_m + radius_m), 2]
    heights_m = heights_m[heights_m > destination.measurements.support_z_m - _LEVEL_TOLERANCE_M]
    return float(min(np.percentile(heights_m, 5) if len(heights_m) else np.inf, destination.point_m[2]))


def find_slope(destination: Selection) -> Slope | None:
    """Return the inclined plane at the click, or on top if a side was clicked. None if it is level."""
    is_upward = destination.normals[:, 2] > _MIN_SUPPORT_NORMAL_Z
    points = destination.points[is_upward]
    if len(points) < _MIN_POINT_COUNT:
        return None
    seed_m = destination.point_m
    if destination.normal[2] <= _MIN_SUPPORT_NORMAL_Z:
        seed_m = points[np.linalg.norm(points - np.median(points, axis=0), axis=1).argmin()]
    seed_distances_m = np.linalg.norm(points - seed_m, axis=1)
    is_on_plane = np.ones(len(points), bool)
    for radius_m in _PLANE_RADII_M:
        face_points = points[is_on_plane & (seed_distances_m < radius_m)]
        if len(face_points) < _MIN_POINT_COUNT:
            return None
        normal, centroid_m = fit_plane(face_points)
        is_on_plane = np.abs((points - centroid_m) @ normal) < _PLANE_TOLERANCE_M
    normal = normal * np.sign(normal[2])
    angle_rad = math.acos(min(normal[2], 1.0))
    if angle_rad < _MIN_SLOPE_RAD or normal[2] < _MIN_SUPPORT_NORMAL_Z:
        return None
    downhill_xy = normal[:2] / np.linalg.norm(normal[:2])
    local_xy = face_points[:, :2] @ np.array([downhill_xy, downhill_xy[::-1] * (-1, 1)]).T
    length_m, width_m = np.ptp(np.percentile(local_xy, [2, 98], axis=0), axis=0)
    if min(length_m, width_m) < _MIN_SLOPE_WIDTH_M or length_m * math.tan(angle_rad) < _MIN_SLOPE_RISE_M:
        return None
    # A plane also fits a strip of a curved surface or two level steps, but their normals differ from it.
    face_normals = destination.normals[is_upward][is_on_plane & (seed_distances_m < _PLANE_RADII_M[-1])]
    is_level = np.linalg.norm(np.median(face_normals[:, :2], axis=0)) < math.sin(angle_rad) / 2
    is_curved = is_on_plane[seed_distances_m < _PLANE_RADII_M[1]].mean() < 0.7
    if is_level or is_curved:
        return None
    return Slope(normal, centroid_m, face_points, angle_rad, len(face_points) / len(points))
