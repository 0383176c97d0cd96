"""Downsamples a frame to a grid of smoothed points, normals and heights above the table.

The kernels use float32, zero-based loops and selects instead of branches, so that they compile to SIMD.
"""

import math

import cv2
import numpy as np
from numpy import float32

from backend.collision.flying_pixels import find_flying_pixels
from backend.common.geometry import invert_transform
from backend.common.jit import compile_kernel
from backend.common.serialization import Array, value_type
from backend.devices.sensor_data import CameraIntrinsics, RgbdFrame
from backend.perception.segmentation.table_surface import fit_table_surface

_TARGET_CELL_COUNT = 320 * 240
_MIN_OUTLINE_HEIGHT_M = 0.015  # a lower ramp may be ripple
_MIN_OUTLINE_INCIDENCE_COSINE = 0.45  # a steeper cell was moved only partway up its ramp
_MIN_INCIDENCE_COSINE = float32(0.17)  # readings at a more grazing angle are probably flying pixels


@value_type
class SurfaceGrid:
    """A downsampled frame with one cell per cell_size_px × cell_size_px pixels.

    Arrays have shape (h, w, …) and are float32 unless noted.
    """

    cell_size_px: int
    intrinsics: CameraIntrinsics  # of the grid
    T_camera_base: Array
    range_m: Array  # along the optical axis; 0: no reading
    discontinuity_m: Array  # a larger range step to a neighbor is a surface boundary
    points: Array  # base frame
    normals: Array  # facing the camera
    is_reliable: Array  # bool: not an isolated reading, or a flying pixel that was moved to the background
    is_background: Array  # bool: the reading was excluded as too distant
    height_m: Array  # above the table plane fitted in this frame
    colors: Array  # uint8
    table_z_m: float
    noise_per_range: float  # standard deviation of `height_m` on the table, divided by `range_m`

    def project_to_cells(self, points: Array) -> tuple[Array, Array]:
        """Return the flat cell index of each (N, 3) base frame point, and a mask of those visible there."""
        points = np.ascontiguousarray(points, float32)
        T_camera_base = np.ascontiguousarray(self.T_camera_base, float)
        return _project_points_to_cells(
            points, T_camera_base, _pack_intrinsics(self.intrinsics), self.range_m, self.discontinuity_m
        )


def compute_cell_size(frame: RgbdFrame) -> int:
    """Return the side length of a grid cell in pixels."""
    return max(1, round(math.sqrt(frame.depth.size / _TARGET_CELL_COUNT)))


def build_surface_grid(
    frame: RgbdFrame, ignored_mask: Array, table_z_m: float, max_raw_depth: int = 2**16 - 1
) -> SurfaceGrid:
    """Build the grid of frame, excluding ignored_mask and readings above max_raw_depth (in depth units)."""
    assert frame.T_base_camera is not None
    cell_size_px = compute_cell_size(frame)
    height = frame.depth.shape[0] // cell_size_px
    width = frame.depth.shape[1] // cell_size_px
    frame_intrinsics = frame.intrinsics
    center_offset_px = (cell_size_px - 1) / 2
    grid_intrinsics = CameraIntrinsics(
        frame_intrinsics.fx / cell_size_px,
        frame_intrinsics.fy / cell_size_px,
        (frame_intrinsics.cx - center_offset_px) / cell_size_px,
        (frame_intrinsics.cy - center_offset_px) / cell_size_px,
    )

    depth = np.require(frame.depth, np.uint16, ["C", "W"])
    ignored_mask = np.ascontiguousarray(ignored_mask)
    range_m = _downsample_depth(depth, ignored_mask, max_raw_depth, float32(frame.depth_unit_m), cell_size_px)
    # Moving a flying pixel to the nearer surface restores the step, and keeps the two surfaces adjacent.
    surface_depths = find_flying_pixels(frame, cell_size_px, (cell_size_px - 1) // 2, max_raw_depth)
    surface_depths = surface_depths[:height, :width]
    is_flying = (surface_depths > 0) & (range_m > 0)
    flying_cells = np.flatnonzero(is_flying)
    surface_ranges_m = surface_depths.ravel()[flying_cells] * float32(frame.depth_unit_m)
    foreground_cells = flying_cells[surface_ranges_m < range_m.ravel()[flying_cells]]
    range_m.ravel()[flying_cells] = surface_ranges_m
    discontinuity_m = float32(0.003) + range_m * float32(3 / grid_intrinsics.fx)
    range_m = _smooth_along_axis(_smooth_along_axis(range_m, discontinuity_m, 0, 1), discontinuity_m, 1, 0)
    padded_range_m = cv2.copyMakeBorder(range_m, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    points, normals, is_reliable = _compute_points_and_normals(
        padded_range_m,
        discontinuity_m,
        _pack_intrinsics(grid_intrinsics),
        frame.T_base_camera.astype(float32, order="C"),
    )
    outline_cells = foreground_cells[is_reliable.ravel()[foreground_cells]]
    rays = points.reshape(-1, 3)[outline_cells] - frame.T_base_camera[:3, 3]
    incidences = np.einsum("ij,ij->i", normals.reshape(-1, 3)[outline_cells], -rays)
    outline_cells = outline_cells[incidences > _MIN_OUTLINE_INCIDENCE_COSINE * np.linalg.norm(rays, axis=1)]
    is_reliable.ravel()[flying_cells] = False
    table = fit_table_surface(frame, points, normals, range_m, is_reliable, table_z_m)
    # The nearer half of a ramp belongs to the object, which would otherwise be measured too small.
    is_reliable.ravel()[outline_cells] = table.height_m.ravel()[outline_cells] > _MIN_OUTLINE_HEIGHT_M
    colors = cv2.resize(
        frame.color[: height * cell_size_px, : width * cell_size_px],
        (width, height),
        interpolation=cv2.INTER_AREA,
    )
    return SurfaceGrid(
        cell_size_px=cell_size_px,
        intrinsics=grid_intrinsics,
        T_camera_base=invert_transform(frame.T_base_camera),
        range_m=range_m,
        discontinuity_m=discontinuity_m,
        points=points,
        normals=normals,
        is_reliable=is_reliable,
        is_background=depth[::cell_size_px, ::cell_size_px][:height, :width] > max_raw_depth,
        height_m=table.height_m,
        colors=colors,
        table_z_m=table.z_m,
        noise_per_range=table.noise_per_range,
    )


def _pack_intrinsics(intrinsics: CameraIntrinsics) -> Array:
    return np.array([intrinsics.fx, intrinsics.fy, intrinsics.cx, intrinsics.cy], float32)


@compile_kernel
def _project_points_to_cells(
    points: Array, T: Array, intrinsics: Array, range_m: Array, discontinuity_m: Array
) -> tuple[Array, Array]:
    height, width = range_m.shape
    cells = np.zeros(len(points), np.int64)
    is_visible = np.zeros(len(points), np.bool_)
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        depth_m = T[2, 0] * x + T[2, 1] * y + T[2, 2] * z + T[2, 3]
        u = np.rint(
            (T[0, 0] * x + T[0, 1] * y + T[0, 2] * z + T[0, 3]) / depth_m * intrinsics[0] + intrinsics[2]
        )
        v = np.rint(
            (T[1, 0] * x + T[1, 1] * y + T[1, 2] * z + T[1, 3]) / depth_m * intrinsics[1] + intrinsics[3]
        )
        if depth_m > 0 and 0 <= u < width and 0 <= v < height:
            row = int(v)
            column = int(u)
            cells[i] = row * width + column
            is_visible[i] = abs(range_m[row, column] - depth_m) < discontinuity_m[row, column]
    return cells, is_visible


@compile_kernel
def _downsample_depth(
    depth: Array, ignored_mask: Array, max_raw_depth: int, depth_unit_m: float32, cell_size_px: int
) -> Array:
    """Return the mean range of each block in meters, over the readings close to its first valid one."""
    height = depth.shape[0] // cell_size_px
    width = depth.shape[1] // cell_size_px
    range_m = np.empty((height, width), float32)
    row_readings = np.empty(depth.shape[1], float32)
    readings = np.empty(width, float32)
    references = np.empty(width, float32)
    sums = np.empty(width, float32)
    counts = np.empty(width, float32)
    for row in range(height):
        for column in range(width):
            references[column] = sums[column] = counts[column] = 0
        for v in range(row * cell_size_px, row * cell_size_px + cell_size_px):
            for u in range(len(row_readings)):
                row_readings[u] = float32(depth[v, u]) * float32(
                    (depth[v, u] <= max_raw_depth) & ~ignored_mask[v, u]
                )
            for offset in range(cell_size_px):
                for column in range(width):
                    readings[column] = row_readings[np.uint64(column * cell_size_px + offset)]
                for column in range(width):
                    reading = readings[column]
                    references[column] = reference = references[column] if references[column] else reading
                    inlier_weight = float32(abs(reading - reference) < float32(0.012) * reference)
                    sums[column] += inlier_weight * reading
                    counts[column] += inlier_weight
        for column in range(width):
            range_m[row, column] = sums[column] / max(counts[column], float32(1)) * depth_unit_m
    return range_m


@compile_kernel
def _is_collinear(
    before: float32, center: float32, after: float32, threshold_m: float32, distance_cells: int
) -> np.bool_:
    has_low_curvature = abs(before + after - center - center) <= float32(0.6) * threshold_m
    return has_low_curvature & (abs(before - after) <= float32(2 * distance_cells) * threshold_m)


@compile_kernel
def _smooth_along_axis(range_m: Array, discontinuity_m: Array, row_step: int, column_step: int) -> Array:
    """Smooth range_m along one axis, preserving slopes and edges.

    Neighbors contribute only as symmetric pairs that are collinear with the center cell.
    """
    smoothed_m = range_m.copy()
    for row in range(2 * row_step, smoothed_m.shape[0] - 2 * row_step):
        far_before = range_m[row - 2 * row_step]
        before = range_m[row - row_step, column_step:]
        after = range_m[row + row_step, 3 * column_step :]
        far_after = range_m[row + 2 * row_step, 4 * column_step :]
        smoothed_row = smoothed_m[row, 2 * column_step :]
        thresholds_m = discontinuity_m[row, 2 * column_step :]
        for i in range(smoothed_m.shape[1] - 4 * column_step):
            center = smoothed_row[i]
            use_near_pair = (center > 0) & _is_collinear(before[i], center, after[i], thresholds_m[i], 1)
            use_far_pair = use_near_pair & _is_collinear(
                far_before[i], center, far_after[i], thresholds_m[i], 2
            )
            near_weight = float32(2) * float32(use_near_pair)
            far_weight = float32(use_far_pair)
            total = near_weight * (before[i] + after[i]) + far_weight * (far_before[i] + far_after[i])
            weight = float32(3) + float32(2) * (near_weight + far_weight)
            smoothed_row[i] = (float32(3) * center + total) / weight
    return smoothed_m


@compile_kernel
def _compute_range_gradient(
    before: float32, center: float32, after: float32, threshold_m: float32
) -> tuple[float32, np.bool_]:
    """Return the range change per cell from neighbors on the same surface, and whether any exists."""
    backward_step = center - before
    forward_step = after - center
    has_backward = abs(backward_step) < threshold_m
    has_forward = abs(forward_step) < threshold_m
    total = backward_step * float32(has_backward) + forward_step * float32(has_forward)
    return total * float32(0.5) if has_backward & has_forward else total, has_backward | has_forward


@compile_kernel
def _compute_points_and_normals(
    padded_range_m: Array, discontinuity_m: Array, intrinsics: Array, T: Array
) -> tuple[Array, Array, Array]:
    """Return points, normals and a reliability mask from ranges padded by one cell.

    All three are zero where the range is zero.
    """
    height, width = discontinuity_m.shape
    points = np.empty((height, 3 * width), float32)
    normals = np.empty((height, 3 * width), float32)
    is_reliable = np.empty((height, width), np.bool_)
    fx, fy, cx, cy = intrinsics[0], intrinsics[1], intrinsics[2], intrinsics[3]
    transform_rows = (
        (T[0, 0], T[0, 1], T[0, 2], T[0, 3]),
        (T[1, 0], T[1, 1], T[1, 2], T[1, 3]),
        (T[2, 0], T[2, 1], T[2, 2], T[2, 3]),
    )
    for row in range(height):
        y = (float32(row) - cy) / fy
        row_above = padded_range_m[row, 1:]
        current_row = padded_range_m[row + 1]
        row_below = padded_range_m[row + 2, 1:]
        for column in range(width):
            x = (float32(np.int32(column)) - cx) / fx
            z = current_row[column + 1]
            threshold_m = discontinuity_m[row, column]
            gradient_u, has_gradient_u = _compute_range_gradient(
                current_row[column], z, current_row[column + 2], threshold_m
            )
            gradient_v, has_gradient_v = _compute_range_gradient(
                row_above[column], z, row_below[column], threshold_m
            )
            nx, ny = gradient_u * fx, gradient_v * fy
            nz = -z - nx * x - ny * y
            valid_weight = float32(z > 0)
            scale = valid_weight / np.sqrt(nx * nx + ny * ny + nz * nz + float32(1e-20))
            is_reliable[row, column] = has_gradient_u & has_gradient_v & (z * scale > _MIN_INCIDENCE_COSINE)
            for axis in range(3):
                a, b, c, translation = transform_rows[axis]
                points[row, 3 * column + axis] = (a * x + b * y + c) * z + translation * valid_weight
                normals[row, 3 * column + axis] = (a * nx + b * ny + c * nz) * scale
    return points.reshape(height, width, 3), normals.reshape(height, width, 3), is_reliable
