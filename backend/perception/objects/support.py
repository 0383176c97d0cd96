"""Decides from depth whether a gripped object that has moved sideways is still supported."""

from collections.abc import Sequence

import cv2
import numpy as np

from backend.collision.object_geometry import CollisionSolid, build_attached_geometry
from backend.collision.obstacle_map import MAX_RANGE_M
from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.collision.self_filter import compute_robot_point_mask, deproject_frame
from backend.common.geometry import invert_transform, transform_points
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.domain.proposal import AttachedObject
from backend.domain.selection import Selection
from backend.perception.point_cloud import compute_box_mask, compute_connected_mask, compute_hull_mask
from backend.perception.visibility import compute_free_mask, compute_mapped_free_mask
from backend.robot.model import RobotModel

_SAMPLES_PER_ROW = 320
_SEARCH_RADIUS_M = 0.4  # around the TCP
_SURFACE_MARGIN_M = 0.04  # around the footprint, which occludes the surface directly under it
_MAX_GAP_M = 0.009  # between the object's bottom and the surface: the sensor error
_SURFACE_BAND_M = 0.016  # below the bottom; includes the sides of a support that the object covers
_PROBE_DEPTH_M = 0.012  # below the bottom
_OBJECT_PADDING_M = 0.006
_MIN_SURFACE_POINTS = 10
_MOUNT_DISTANCE_M = 0.025  # spans the points that the self filter removes around the fingers
_CONNECTION_VOXEL_M = 0.01
_GROUND_HEIGHT_M = 0.02
_MAX_FREE_FRACTION = 0.25  # of the surroundings of a mounted object


def is_object_supported(
    robot: RobotModel,
    attached_object: AttachedObject,
    T_base_tcp: Array,
    frames: Sequence[RgbdFrame],
    pre_grasp_snapshot: ObstacleMapSnapshot,
) -> bool:
    """Return whether `frames` show that the object, now gripped at `T_base_tcp`, stays if released.

    That needs a surface directly under its center, or a mount, such as the drawer of a handle. A mount has
    moved with the object, and is connected to a structure that reaches the table or leaves the search region.
    """
    points = _extract_scene_points(robot, frames, T_base_tcp[:3, 3])
    T_current_original = T_base_tcp @ invert_transform(attached_object.T_base_tcp)
    solid = build_attached_geometry(robot, attached_object).solid
    T_base_solid = T_current_original @ solid.T_base_solid
    if selection := attached_object.selection:
        original_probes = _build_probe_points(selection)
        probes = transform_points(T_current_original, original_probes)
        is_above_bottom = points[:, 2] > probes[0, 2] + _PROBE_DEPTH_M - _OBJECT_PADDING_M / 2
        is_own = is_above_bottom & solid.bounds_contain_points(points, _OBJECT_PADDING_M, T_base_solid)
        has_gap = compute_free_mask(frames, probes, _OBJECT_PADDING_M / 2).any()
        if not has_gap and _has_surface(selection, probes[0], points[~is_own]):
            return True
        was_at_table_height = selection.measurements.support_z_m < robot.cell.table_z_m + _MAX_GAP_M
        if was_at_table_height and not compute_mapped_free_mask(pre_grasp_snapshot, original_probes).any():
            return False  # it stood on the table, so it has no mount
    if _has_left_surroundings(solid, T_current_original, frames, pre_grasp_snapshot.points):
        return False
    points = points[points[:, 2] > robot.cell.table_z_m + _GROUND_HEIGHT_M / 2]
    seed_mask = solid.contains_points(points, _MOUNT_DISTANCE_M if selection else 0.0, T_base_solid)
    structure_points = points[compute_connected_mask(points, seed_mask, _CONNECTION_VOXEL_M)]
    is_anchor = structure_points[:, 2] < robot.cell.table_z_m + _GROUND_HEIGHT_M
    is_anchor |= (
        np.abs(structure_points - T_base_tcp[:3, 3]).max(axis=1) > _SEARCH_RADIUS_M - _GROUND_HEIGHT_M
    )
    return bool(np.count_nonzero(is_anchor) >= _MIN_SURFACE_POINTS)


def _extract_scene_points(robot: RobotModel, frames: Sequence[RgbdFrame], tcp_m: Array) -> Array:
    """Return the points near `tcp_m`, including the table and the attached object, without the robot."""
    frame_points = []
    for frame in frames:
        stride = max(1, round(frame.depth.shape[1] / _SAMPLES_PER_ROW))
        points, errors_m, _ = deproject_frame(frame, stride, True, np.inf, MAX_RANGE_M)
        is_near = compute_box_mask(points, tcp_m - _SEARCH_RADIUS_M, tcp_m + _SEARCH_RADIUS_M)
        points = points[is_near]
        frame_points.append(points[~compute_robot_point_mask(robot, frame, {}, points, errors_m[is_near])])
    return np.concatenate(frame_points)


def _build_probe_points(selection: Selection) -> Array:
    """Return points under the object's center, lowest first, none of which is free while it stands."""
    measurements = selection.measurements
    lowest_m = max(float(selection.points[:, 2].min(initial=measurements.top_z_m)), measurements.support_z_m)
    heights_m = np.linspace(measurements.support_z_m, lowest_m, 5) - _PROBE_DEPTH_M
    return np.column_stack([np.tile(measurements.center_m[:2], (len(heights_m), 1)), heights_m])


def _has_surface(selection: Selection, probe_m: Array, points: Array) -> bool:
    """Return whether `points` at the height of the object's bottom surround its lowest probe, `probe_m`."""
    bottom_m = probe_m[2] + _PROBE_DEPTH_M
    radius_m = float(np.linalg.norm(selection.measurements.extent_m[:2])) / 2 + _SURFACE_MARGIN_M
    min_corner = np.array([*(probe_m[:2] - radius_m), bottom_m - _SURFACE_BAND_M])
    max_corner = np.array([*(probe_m[:2] + radius_m), bottom_m + _MAX_GAP_M])
    points = points[compute_box_mask(points, min_corner, max_corner)]
    if len(points) < _MIN_SURFACE_POINTS or np.quantile(points[:, 2], 0.8) < bottom_m - _MAX_GAP_M:
        return False
    hull = cv2.convexHull(np.ascontiguousarray(points[:, :2], np.float32))[:, 0]
    return bool(compute_hull_mask(probe_m[None], hull)[0])


def _has_left_surroundings(
    solid: CollisionSolid, T_current_original: Array, frames: Sequence[RgbdFrame], mapped_points: Array
) -> bool:
    """Return whether there is now free space in place of what was beside `solid`, or of what was under it."""
    points = mapped_points[solid.contains_points(mapped_points, _MOUNT_DISTANCE_M)]
    points = points[~solid.contains_points(points, _OBJECT_PADDING_M)]
    free_mask = compute_free_mask(frames, transform_points(T_current_original, points), _OBJECT_PADDING_M / 2)
    bottom_m = transform_points(solid.T_base_solid, solid.surface_points_m)[:, 2].min()
    is_below = points[:, 2] < bottom_m + _OBJECT_PADDING_M
    return any(
        len(region_mask) >= _MIN_SURFACE_POINTS and region_mask.mean() > _MAX_FREE_FRACTION
        for region_mask in (free_mask[is_below], free_mask[~is_below])
    )
