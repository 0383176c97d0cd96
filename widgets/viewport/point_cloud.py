"""Point splatting: projection of depth images into one color and depth buffer from any viewpoint.

Software OpenGL takes 0.25 microseconds to rasterize a point. A NumPy z-buffer is several times
faster, so visibility is resolved here and OpenGL receives one texture with color and depth.
"""

import functools
import math
from collections.abc import Iterable

import numpy as np

from backend.common.geometry import make_transform
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.robot.model import RobotModel
from widgets.viewport.camera import FAR_PLANE_M, NEAR_PLANE_M, ViewCamera

DEPTH_STEPS_PER_M = 2**24 / FAR_PLANE_M
_EMPTY_KEY = np.iinfo(np.uint64).max
_MAX_SAMPLED_COLUMNS = 320  # Each depth image is subsampled to at most this width.
_FLYING_PIXEL_THRESHOLD_M = 0.02  # Minimum depth difference from both neighbors.
_TABLE_TOLERANCE_M = 0.008
_HUE_TOLERANCE = 40
_ARM_MARGIN_M = 0.008
_HOLE_DEPTH_THRESHOLD = np.uint64(round(0.015 * DEPTH_STEPS_PER_M) << 32)


class DisplayPointCloud:
    """Colored points in the base frame, packed for z-buffer splatting."""

    def __init__(self, points_m: Array, colors: Array) -> None:
        """Take (3, N) float32 `points_m` and (N,) uint32 `colors` with red in the lowest byte."""
        self._points_m = points_m
        self._depth_color_keys = np.empty((len(colors), 2), np.uint32)  # As uint64, sorts by depth.
        self._depth_color_keys[:, 0] = colors

    def splat_points(self, projection: Array, z_buffer: Array) -> None:
        """Project the points with the (3, 4) `projection`, and keep the nearest in each `z_buffer` pixel."""
        row_count, column_count = z_buffer.shape
        u, v, z = projection[:, :3] @ self._points_m + projection[:, 3:]
        u[z < NEAR_PLANE_M] = -1  # Points out of view are clamped to the border, which is discarded.
        z.clip(NEAR_PLANE_M, FAR_PLANE_M * 0.99, out=z)
        self._depth_color_keys[:, 1] = z * np.float32(DEPTH_STEPS_PER_M)
        pixel_indices = (v / z).clip(0, row_count - 1).astype(np.int32) * column_count
        pixel_indices += (u / z).clip(0, column_count - 1).astype(np.int32)
        np.minimum.at(z_buffer.reshape(-1), pixel_indices, self._depth_color_keys.view(np.uint64)[:, 0])


def build_display_cloud(frame: RgbdFrame, bounds_m: Array, robot: RobotModel) -> DisplayPointCloud:
    """Return the points of the calibrated `frame` inside `bounds_m`, without those on any arm.

    `bounds_m` is (2, 3): the minimum and maximum corners. Table points are dimmed for contrast.
    """
    assert frame.T_base_camera is not None
    stride = math.ceil(frame.depth.shape[1] / _MAX_SAMPLED_COLUMNS)
    depth = frame.depth[::stride, ::stride] * np.float32(frame.depth_unit_m)
    valid_mask = depth > 0
    for oriented_depth, oriented_mask in ((depth, valid_mask), (depth.T, valid_mask.T)):
        discontinuities = np.abs(np.diff(oriented_depth, axis=0)) > _FLYING_PIXEL_THRESHOLD_M
        oriented_mask[1:-1] &= ~(discontinuities[1:] & discontinuities[:-1])
    intrinsics = frame.intrinsics
    T_base_camera = frame.T_base_camera.astype(np.float32)
    ray_x = ((np.arange(depth.shape[1]) * stride - intrinsics.cx) / intrinsics.fx).astype(np.float32)
    ray_y = ((np.arange(depth.shape[0]) * stride - intrinsics.cy) / intrinsics.fy).astype(np.float32)
    points = np.empty((3, *depth.shape), np.float32)
    for axis, (lower_m, upper_m) in enumerate(bounds_m.T.tolist()):
        points[axis] = (
            T_base_camera[axis, 0] * ray_x
            + (T_base_camera[axis, 1] * ray_y + T_base_camera[axis, 2])[:, None]
        ) * depth + T_base_camera[axis, 3]
        valid_mask &= (points[axis] >= lower_m) & (points[axis] <= upper_m)
    table_mask = points[2] < robot.cell.table_z_m + _TABLE_TOLERANCE_M
    points = points.reshape(3, -1)
    for name, cell_robot in robot.cell_robots.items():
        q = frame.select_manipulator(name).q if frame.manipulators or name == robot.name else None
        if q is not None:
            above_table_indices = np.flatnonzero(valid_mask & ~table_mask)
            arm_mask = _compute_arm_mask(points.take(above_table_indices, axis=1), cell_robot, q)
            valid_mask.flat[above_table_indices[arm_mask]] = False
    rgba = np.full((*depth.shape, 4), 255, np.uint8)
    for channel in range(3):
        rgba[..., channel] = frame.color[::stride, ::stride, channel]
    dimmed_mask = table_mask & _compute_dominant_hue_mask(rgba, table_mask & valid_mask)
    colors = rgba.view(np.uint32)[..., 0]
    valid_indices = np.flatnonzero(valid_mask)
    return DisplayPointCloud(
        points.take(valid_indices, axis=1),
        np.where(dimmed_mask, colors >> 4 & 0x0F0F0F0F, colors).take(valid_indices),
    )


def _compute_dominant_hue_mask(rgba: Array, sample_mask: Array) -> Array:
    """Mask pixels near the median hue of `sample_mask`. Only hue separates a mat from the table."""
    hue_mask = np.ones(sample_mask.shape, bool)
    if sample_mask[::8, ::8].any():
        for channel in (0, 2):
            chroma = rgba[..., channel].astype(np.int16) - rgba[..., 1]
            hue_mask &= (
                np.abs(chroma - int(np.median(chroma[::8, ::8][sample_mask[::8, ::8]]))) < _HUE_TOLERANCE
            )
    return hue_mask


def _compute_arm_mask(points_m: Array, robot: RobotModel, q: Array) -> Array:
    """Mask points inside the links' bounding boxes. This coarse filter is for display only."""
    link_indices, T_box_link = _compute_link_boxes(robot)
    T_box_base = (
        (T_box_link @ np.linalg.inv(robot.compute_link_poses(q)[link_indices]))[:, :3]
        .reshape(-1, 4)
        .astype(np.float32)
    )
    within_box = np.abs(T_box_base[:, :3] @ points_m + T_box_base[:, 3:]) < 1
    return within_box.reshape(len(link_indices), 3, points_m.shape[1]).all(axis=1).any(axis=0)


@functools.lru_cache(maxsize=4)
def _compute_link_boxes(robot: RobotModel) -> tuple[list[int], Array]:
    """Return each part's link index and the transform of its bounding box to ±1, without the fingers."""
    parts = [part for part in robot.parts if part.link_index <= robot.hand_link_index]
    lower_corners, upper_corners = (
        np.array([reducer(part.vertices, axis=0) for part in parts]) for reducer in (np.min, np.max)
    )
    half_extents = (upper_corners - lower_corners) / 2 + _ARM_MARGIN_M
    box_transforms = [
        make_transform(-center / half_extent, np.diag(1 / half_extent))
        for center, half_extent in zip((lower_corners + upper_corners) / 2, half_extents, strict=True)
    ]
    return [part.link_index for part in parts], np.array(box_transforms)


def splat_clouds(
    clouds: Iterable[DisplayPointCloud],
    view_camera: ViewCamera,
    size_px: tuple[int, int],
    splat_size_px: float,
) -> Array:
    """Return a (rows, columns) uint64 z-buffer with depth in the high 32 bits and color in the low."""
    column_count, row_count = (math.ceil(length_px / splat_size_px) for length_px in size_px)
    scale_x = column_count / size_px[0]
    scale_y = row_count / size_px[1]
    intrinsics = view_camera.intrinsics
    K = [
        [intrinsics.fx * scale_x, 0, intrinsics.cx * scale_x + 1],
        [0, intrinsics.fy * scale_y, intrinsics.cy * scale_y + 1],
        [0, 0, 1],
    ]
    projection = (K @ view_camera.T_camera_base[:3]).astype(np.float32)
    z_buffer = np.full((row_count + 2, column_count + 2), _EMPTY_KEY, np.uint64)
    for cloud in clouds:
        cloud.splat_points(projection, z_buffer)
    z_buffer[[0, -1]] = z_buffer[:, [0, -1]] = _EMPTY_KEY
    # Fill holes: replace a pixel that lies between two much nearer neighbors.
    neighbor_keys = np.maximum(z_buffer[1:-1, :-2], z_buffer[1:-1, 2:])
    np.minimum(neighbor_keys, np.maximum(z_buffer[:-2, 1:-1], z_buffer[2:, 1:-1]), out=neighbor_keys)
    center_keys = z_buffer[1:-1, 1:-1]
    return np.where(neighbor_keys < center_keys - _HOLE_DEPTH_THRESHOLD, neighbor_keys, center_keys)


def sample_depth_m(z_buffer: Array, x_fraction: float, y_fraction: float) -> float | None:
    """Return the depth in meters at a fractional position of `z_buffer`, or None if no point is there."""
    if not (0 <= x_fraction < 1 and 0 <= y_fraction < 1):
        return None
    packed_key = int(z_buffer[int(y_fraction * z_buffer.shape[0]), int(x_fraction * z_buffer.shape[1])])
    return None if packed_key == _EMPTY_KEY else (packed_key >> 32) / DEPTH_STEPS_PER_M
