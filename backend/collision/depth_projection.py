"""Deproject depth images to filtered points, and classify points against a depth image."""

import numpy as np

from backend.common.jit import compile_kernel
from backend.common.serialization import Array
from backend.devices.sensor_data import DEFAULT_DEPTH_NOISE_M, RgbdFrame

# Visibility of a point in a depth image.
UNKNOWN, OCCLUDED, ON_SURFACE, FREE_SPACE = range(4)

_MIN_INLIER_PIXELS = 6  # in a 3×3 block; a flying pixel has inliers only along its edge
_MIN_SMOOTHED_NOISE_M = 0.0022
_RIPPLE_GRAIN_RAD = 0.0045
_RIPPLE_SIGMAS = 3.0


def pack_camera_parameters(frame: RgbdFrame) -> Array:
    """Return [fx, fy, cx, cy, depth_unit_m, depth_noise_m] of `frame` as an array for the kernels."""
    intrinsics = frame.intrinsics
    return np.array(
        [intrinsics.fx, intrinsics.fy, intrinsics.cx, intrinsics.cy, frame.depth_unit_m, frame.depth_noise_m]
    )


@compile_kernel
def compute_depth_error(range_m: float, depth_noise_m: float) -> float:
    """Return the error bound in meters at `range_m`: calibration error plus twice the camera's noise."""
    return 0.004 + 0.002 * range_m + 2 * depth_noise_m * range_m * range_m


@compile_kernel
def _smooth_ripple(depth: Array, u: int, v: int, center: float, step_px: int, tolerance: float) -> float:
    """Return the mean of the raw depth `center` at (`u`, `v`), and of 5×5 readings `step_px` apart.

    Readings count in opposite pairs whose mean is within `tolerance`, which preserves slopes and edges.
    """
    margin = 2 * step_px
    if not (margin <= u < depth.shape[1] - margin and margin <= v < depth.shape[0] - margin):
        return center
    total, count = center, 1
    for index in range(12):
        dv, du = (index // 5 - 2) * step_px, (index % 5 - 2) * step_px
        mean = (
            float(depth[np.uintp(v + dv), np.uintp(u + du)]) + depth[np.uintp(v - dv), np.uintp(u - du)]
        ) / 2
        is_inlier = abs(mean - center) < tolerance
        total += 2 * mean * is_inlier
        count += 2 * is_inlier
    return total / count


@compile_kernel
def deproject_depth(
    depth: Array,
    camera_parameters: Array,
    T: Array,
    stride: int,
    flying_pixels: Array,
    table_z_m: float,
    max_distance_m: float,
) -> tuple[Array, Array, Array]:
    """Return the base-frame point, error and flat index of every `stride`-th pixel.

    Omits points farther than `max_distance_m` from the base, points within their error of
    `table_z_m` and, unless `flying_pixels` is empty, flying pixels and isolated readings.
    `flying_pixels` is the result of `find_flying_pixels` for `stride` and an offset of 1.
    """
    is_filtered = flying_pixels.size > 0
    height, width = depth.shape
    capacity = (height // stride + 1) * (width // stride + 1)
    points = np.empty((capacity, 3), np.float32)
    errors = np.empty(capacity, np.float32)
    pixel_indices = np.empty(capacity, np.int32)
    point_count = 0
    border = int(is_filtered)
    ripple_step_px = max(1, round(_RIPPLE_GRAIN_RAD * camera_parameters[0]))
    for v in range(border, height - border, stride):
        ray_y = (v - camera_parameters[3]) / camera_parameters[1]
        for u in range(border, width - border, stride):
            raw_depth = float(depth[v, u])
            if raw_depth == 0:
                continue
            ray_x = (u - camera_parameters[2]) / camera_parameters[0]
            ray_base_z = T[2, 0] * ray_x + T[2, 1] * ray_y + T[2, 2]
            range_m = raw_depth * camera_parameters[4]
            error = compute_depth_error(range_m, camera_parameters[5])
            if abs(T[2, 3] + ray_base_z * range_m - table_z_m) < error:
                continue
            if is_filtered:
                if flying_pixels[np.uintp(v - 1) // np.uintp(stride), np.uintp(u - 1) // np.uintp(stride)]:
                    continue
                inlier_tolerance = (0.003 + 0.009 * range_m) / camera_parameters[4]
                inlier_sum = 0.0
                inlier_count = 0
                for row in range(v - 1, v + 2):
                    for column in range(u - 1, u + 2):
                        neighbor_depth = float(depth[np.uintp(row), np.uintp(column)])
                        is_inlier = abs(neighbor_depth - raw_depth) < inlier_tolerance
                        inlier_sum += neighbor_depth * is_inlier
                        inlier_count += is_inlier
                if inlier_count < _MIN_INLIER_PIXELS:
                    continue
                noise_m = camera_parameters[5] * range_m * range_m
                raw_depth = inlier_sum / inlier_count
                if noise_m > _MIN_SMOOTHED_NOISE_M:
                    tolerance = _RIPPLE_SIGMAS * noise_m / camera_parameters[4]
                    raw_depth = _smooth_ripple(depth, u, v, raw_depth, ripple_step_px, tolerance)
                range_m = raw_depth * camera_parameters[4]
            x = T[0, 3] + (T[0, 0] * ray_x + T[0, 1] * ray_y + T[0, 2]) * range_m
            y = T[1, 3] + (T[1, 0] * ray_x + T[1, 1] * ray_y + T[1, 2]) * range_m
            z = T[2, 3] + ray_base_z * range_m
            if abs(z - table_z_m) < error or x * x + y * y + z * z > max_distance_m * max_distance_m:
                continue
            points[point_count, 0] = x
            points[point_count, 1] = y
            points[point_count, 2] = z
            errors[point_count] = error
            pixel_indices[point_count] = v * width + u
            point_count += 1
    return points[:point_count], errors[:point_count], pixel_indices[:point_count]


@compile_kernel
def classify_visibility(
    depth: Array, camera_parameters: Array, T: Array, min_range_m: float, window_radius: int, points: Array
) -> Array:
    """Classify each point as UNKNOWN, OCCLUDED, ON_SURFACE or FREE_SPACE.

    A point is not free if a pixel within `window_radius` has a nearer depth.
    """
    height, width = depth.shape
    visibility = np.full(len(points), UNKNOWN, np.uint8)
    # Keyframes and crops in older files have no noise parameter.
    depth_noise_m = camera_parameters[5] if len(camera_parameters) > 5 else DEFAULT_DEPTH_NOISE_M
    for index in range(len(points)):
        x, y, z = points[index, 0] - T[0, 3], points[index, 1] - T[1, 3], points[index, 2] - T[2, 3]
        range_m = T[0, 2] * x + T[1, 2] * y + T[2, 2] * z
        if range_m < min_range_m:
            continue
        u = round(
            (T[0, 0] * x + T[1, 0] * y + T[2, 0] * z) / range_m * camera_parameters[0] + camera_parameters[2]
        )
        v = round(
            (T[0, 1] * x + T[1, 1] * y + T[2, 1] * z) / range_m * camera_parameters[1] + camera_parameters[3]
        )
        if (
            not (window_radius <= u < width - window_radius and window_radius <= v < height - window_radius)
            or depth[v, u] == 0
        ):
            continue
        error = compute_depth_error(range_m, depth_noise_m)
        depth_difference_m = depth[v, u] * camera_parameters[4] - range_m
        visibility[index] = (
            OCCLUDED
            if depth_difference_m < -error
            else ON_SURFACE
            if depth_difference_m < error
            else FREE_SPACE
        )
        if visibility[index] == FREE_SPACE:
            for row in range(v - window_radius, v + window_radius + 1):
                for column in range(u - window_radius, u + window_radius + 1):
                    if 0 < depth[row, column] * camera_parameters[4] < range_m - error:
                        visibility[index] = OCCLUDED
    return visibility


@compile_kernel
def downsample_min_depth(depth: Array, block_size: int) -> Array:
    """Downsample to each block's minimum depth, or 0 unless most of its pixels are valid."""
    downsampled = np.zeros((depth.shape[0] // block_size, depth.shape[1] // block_size), np.uint16)
    for v in range(downsampled.shape[0]):
        for u in range(downsampled.shape[1]):
            min_depth = 65535
            valid_count = 0
            for row in range(v * block_size, (v + 1) * block_size):
                for column in range(u * block_size, (u + 1) * block_size):
                    raw_depth = int(depth[np.uintp(row), np.uintp(column)])
                    min_depth = min(min_depth, raw_depth if raw_depth else 65535)
                    valid_count += raw_depth > 0
            if 2 * valid_count > block_size * block_size:
                downsampled[v, u] = min_depth
    return downsampled


@compile_kernel
def compute_voxel_centroids(points: Array, voxel_size_m: float) -> tuple[Array, Array]:
    """Return the centroid of each occupied voxel, and the voxel index of each point."""
    table_size = 16
    while table_size < 2 * len(points):
        table_size *= 2
    slots = np.full(table_size, -1, np.int32)
    keys = np.empty(len(points), np.int64)
    sums = np.zeros((len(points), 4))
    voxel_indices = np.empty(len(points), np.int32)
    voxel_count = 0
    for index in range(len(points)):
        key = 0
        for axis in range(3):
            key = key << 20 | int(points[index, axis] / voxel_size_m + (1 << 19))
        slot = (key * 0x2545F4914F6CDD1D >> 38) & (table_size - 1)
        while slots[slot] >= 0 and keys[slots[slot]] != key:
            slot = (slot + 1) & (table_size - 1)
        if slots[slot] < 0:
            slots[slot] = voxel_count
            keys[voxel_count] = key
            voxel_count += 1
        voxel_index = voxel_indices[index] = slots[slot]
        sums[voxel_index, 3] += 1
        for axis in range(3):
            sums[voxel_index, axis] += points[index, axis]
    centroids = np.empty((voxel_count, 3), np.float32)
    for voxel_index in range(voxel_count):
        for axis in range(3):
            centroids[voxel_index, axis] = sums[voxel_index, axis] / sums[voxel_index, 3]
    return centroids, voxel_indices
