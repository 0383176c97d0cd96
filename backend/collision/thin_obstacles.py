"""Detect rods and wires that are too few pixels wide to pass the flying pixel filter."""

import cv2
import numpy as np

from backend.collision.depth_projection import (
    FREE_SPACE,
    classify_visibility,
    compute_voxel_centroids,
    pack_camera_parameters,
)
from backend.collision.edge_artifacts import (
    compute_fattened_robot_mask,
    compute_neighbor_mask,
    label_point_groups,
)
from backend.collision.self_filter import AttachedObjects, compute_robot_point_mask, get_contiguous_depth
from backend.common.jit import compile_kernel
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.robot.model import RobotModel

_WINDOW_RADIUS_PX = 3
_MIN_INLIER_PIXELS = 3
_MIN_HEIGHT_M = 0.02
_MAX_POINT_COUNT = 4096
_CABLE_DISTANCE_M = 0.04  # the robot's cables are thin too, and lie this near to it
_MAX_GAP_M = 0.02  # between the points of one rod
_ROBOT_MASK_PADDING_RAD = 0.03
_ISOLATION_M = 0.04  # a point nearer to a known surface is a flying pixel of its edge
_MIN_SURFACE_POINTS = 16  # fewer known points within `_ISOLATION_M` are the thin obstacle itself
_SAMPLE_SPACING_M = 0.004


def extract_thin_points(
    robot: RobotModel,
    frame: RgbdFrame,
    attached_objects: AttachedObjects,
    known_points: Array,
    mapped_points: Array,
    max_distance_m: float,
) -> Array:
    """Return (N, 3) points on thin obstacles apart from `known_points`, and in the unobserved space below.

    A rod that is seen end-on shows only its top, but it must stand on something. `known_points` are the other
    points of `frame`, and `mapped_points` are those of earlier frames.
    """
    from scipy.spatial import cKDTree

    table_z_m = float(robot.cell.table_z_m)
    depth = get_contiguous_depth(frame)
    if frame.robot_mask is not None:
        padding_px = round(_ROBOT_MASK_PADDING_RAD * frame.intrinsics.fx)
        depth = depth * (cv2.dilate(frame.robot_mask.view(np.uint8), np.ones((2 * padding_px + 1,) * 2)) == 0)
    camera = (
        depth,
        pack_camera_parameters(frame),
        np.array(frame.T_base_camera, float, order="C"),
    )
    points = _find_thin_pixels(*camera, table_z_m + _MIN_HEIGHT_M, float(max_distance_m))
    points = points[~compute_fattened_robot_mask(robot, frame, attached_objects, points)]
    points = points[~_compute_cable_mask(robot, frame, attached_objects, points, mapped_points)]
    if len(points):
        kd_tree = cKDTree(known_points, balanced_tree=False, compact_nodes=False)
        distances_m = kd_tree.query(points, k=[_MIN_SURFACE_POINTS], distance_upper_bound=_ISOLATION_M)[0]
        points = points[np.isinf(distances_m[:, 0])]
    if not len(points):
        return points
    points = compute_voxel_centroids(points, _SAMPLE_SPACING_M)[0]
    drops_m = np.arange(0, points[:, 2].max() - table_z_m, _SAMPLE_SPACING_M, dtype=np.float32)
    columns = np.repeat(points[:, None], len(drops_m), axis=1)
    columns[..., 2] -= drops_m
    visibility = classify_visibility(*camera, frame.min_range_m, 2, columns.reshape(-1, 3)).reshape(
        len(points), -1
    )
    is_free = visibility == FREE_SPACE
    is_free[:, 0] = False
    return columns[(is_free.cumsum(axis=1) == 0) & (columns[..., 2] > table_z_m)]


def _compute_cable_mask(
    robot: RobotModel,
    frame: RgbdFrame,
    attached_objects: AttachedObjects,
    points: Array,
    mapped_points: Array,
) -> Array:
    """Return the mask of the thin `points` that may move with the robot.

    A cable stays near the robot over its whole length. A rod leads away from the robot, reaches the table, or
    is among the `mapped_points` from before the robot came.
    """
    paddings_m = np.full(len(points), _CABLE_DISTANCE_M, np.float32)
    is_cable = compute_robot_point_mask(robot, frame, attached_objects, points, paddings_m)
    is_cable &= points[:, 2] > robot.cell.table_z_m + _MIN_HEIGHT_M + _MAX_GAP_M
    is_cable &= ~compute_neighbor_mask(points, is_cable, mapped_points)
    if not is_cable.any():
        return is_cable
    labels = label_point_groups(points, _MAX_GAP_M)
    return ~np.isin(labels, labels[~is_cable])


@compile_kernel
def _find_thin_pixels(
    depth: Array, camera_parameters: Array, T: Array, min_z_m: float, max_distance_m: float
) -> Array:
    """Return the base-frame points of narrow groups of pixels that lie in front of all around them.

    A flying pixel lies behind the edge that caused it, and a stereo mismatch is confined to one row.
    """
    points = np.empty((_MAX_POINT_COUNT, 3), np.float32)
    point_count = 0
    fx, fy, cx, cy, depth_unit_m, depth_noise_m = camera_parameters
    radius = _WINDOW_RADIUS_PX
    for v in range(radius, depth.shape[0] - radius):
        ray_y = (v - cy) / fy
        for u in range(radius, depth.shape[1] - radius):
            raw_depth = float(depth[np.uintp(v), np.uintp(u)])
            range_m = raw_depth * depth_unit_m
            ray_x = (u - cx) / fx
            z = T[2, 3] + (T[2, 0] * ray_x + T[2, 1] * ray_y + T[2, 2]) * range_m
            # Ripple and fattening lift the far edge of the table, which is narrow against the floor.
            if z < min_z_m + 2 * depth_noise_m * range_m * range_m or raw_depth == 0:
                continue
            tolerance = (0.006 + 0.018 * range_m) / depth_unit_m
            far_depth = raw_depth + tolerance
            is_wide = 0 < depth[v, u - radius] < far_depth or 0 < depth[v, u + radius] < far_depth
            if is_wide and (0 < depth[v - radius, u] < far_depth or 0 < depth[v + radius, u] < far_depth):
                continue
            nearer_count = inlier_count = own_row_count = farther_count = 0
            for row in range(v - radius, v + radius + 1):
                for column in range(u - radius, u + radius + 1):
                    neighbor_depth = float(depth[np.uintp(row), np.uintp(column)])
                    is_inlier = abs(neighbor_depth - raw_depth) < tolerance
                    nearer_count += 0 < neighbor_depth <= raw_depth - tolerance
                    farther_count += neighbor_depth >= far_depth
                    inlier_count += is_inlier
                    own_row_count += is_inlier and row == v
            if (
                nearer_count
                or inlier_count < max(_MIN_INLIER_PIXELS, own_row_count + 1)
                or 2 * farther_count < inlier_count
            ):
                continue
            edge_window = depth[
                max(v - 2 * radius, 0) : v + 2 * radius + 1, max(u - 2 * radius, 0) : u + 2 * radius + 1
            ]
            if ((edge_window > 0) & (edge_window <= raw_depth - tolerance)).any():
                continue  # missing depth along an edge can separate it from its flying pixels
            x = T[0, 3] + (T[0, 0] * ray_x + T[0, 1] * ray_y + T[0, 2]) * range_m
            y = T[1, 3] + (T[1, 0] * ray_x + T[1, 1] * ray_y + T[1, 2]) * range_m
            if x * x + y * y + z * z < max_distance_m * max_distance_m and point_count < _MAX_POINT_COUNT:
                points[point_count, 0] = x
                points[point_count, 1] = y
                points[point_count, 2] = z
                point_count += 1
    return points[:point_count]
