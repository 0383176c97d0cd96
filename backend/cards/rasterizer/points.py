"""Draws point clouds into the z-buffer, and closes the gaps between their points."""

import math

import numpy as np

from backend.cards.rasterizer.shading import (
    average_colors,
    blend_colors,
    compute_diffuse_term,
    pack_color,
    transform_coordinate,
)
from backend.common.jit import compile_kernel
from backend.common.serialization import Array

_TARGET_VOXEL_M = 0.008
_DIMMING_PER_M = 4.0  # depth cueing, which makes concave regions visible
_BRIGHTNESS_OFFSET = 36  # keeps black objects visible on the dark background

# A key is a positive int32: the quantized depth, followed by the index of the point.
_INDEX_BITS = 14
MAX_CLOUD_POINTS = 1 << _INDEX_BITS
EMPTY_KEY = 0x70000000
_KEY_DEPTH_OFFSET = 1 << 16
_KEY_STEP_M = 2e-5


@compile_kernel
def crop_scene_points(
    points: Array, center: Array, half_extent_m: float, min_z_m: float, target_points: Array
) -> Array:
    """Return `points` inside the cube at `center`, above `min_z_m` and not near `target_points`."""
    voxels_per_axis = int(2 * half_extent_m / _TARGET_VOXEL_M) + 2
    target_voxels = np.zeros((voxels_per_axis, voxels_per_axis, voxels_per_axis), np.bool_)
    x0, y0, z0 = center[0] - half_extent_m, center[1] - half_extent_m, center[2] - half_extent_m
    for index in range(len(target_points)):
        x = (target_points[index, 0] - x0) / _TARGET_VOXEL_M - 0.5
        y = (target_points[index, 1] - y0) / _TARGET_VOXEL_M - 0.5
        z = (target_points[index, 2] - z0) / _TARGET_VOXEL_M - 0.5
        if 0 <= x < voxels_per_axis - 1 and 0 <= y < voxels_per_axis - 1 and 0 <= z < voxels_per_axis - 1:
            for corner in range(8):
                target_voxels[int(x) + (corner & 1), int(y) + (corner >> 1 & 1), int(z) + (corner >> 2)] = (
                    True
                )
    cropped_points = np.empty((len(points), 3), np.float32)
    point_count = 0
    for index in range(len(points)):
        if not points[index, 2] > min_z_m:
            continue
        x, y, z = points[index, 0] - x0, points[index, 1] - y0, points[index, 2] - z0
        if (
            (abs(x - half_extent_m) < half_extent_m)
            & (abs(y - half_extent_m) < half_extent_m)
            & (abs(z - half_extent_m) < half_extent_m)
        ):
            for axis in range(3):
                cropped_points[point_count, axis] = points[index, axis]
            point_count += not target_voxels[
                int(x / _TARGET_VOXEL_M), int(y / _TARGET_VOXEL_M), int(z / _TARGET_VOXEL_M)
            ]
    return cropped_points[:point_count]


@compile_kernel
def draw_scene_points(
    image: Array,
    depth: Array,
    points: Array,
    projection: Array,
    near: float,
    far: float,
    color: int,
    fog_color: int,
) -> None:
    """Draw the points with depth between `near` and `far`, fading to `fog_color` with depth."""
    height, width = image.shape
    for index in range(len(points)):
        x, y, z = points[index, 0], points[index, 1], points[index, 2]
        u = transform_coordinate(projection, 0, x, y, z)
        v = transform_coordinate(projection, 1, x, y, z)
        point_depth = transform_coordinate(projection, 2, x, y, z)
        if not (0 <= u < width - 1 and 0 <= v < height - 1 and near <= point_depth <= far):
            continue
        faded_color = blend_colors(color, fog_color, 0.85 * (point_depth - near) / (far - near))
        for corner in range(4):
            row, column = np.uintp(int(v) + (corner >> 1)), np.uintp(int(u) + (corner & 1))
            if point_depth < depth[row, column]:
                depth[row, column] = point_depth
                image[row, column] = faded_color


@compile_kernel
def _filter_octagon(keys: Array, buffer: Array, row_stride: int, radius_px: int, is_minimum: bool) -> None:
    """Apply an octagonal minimum or maximum filter to the flattened image `keys`, in place.

    An octagon is the sum of four line segments, and each pass along one of them vectorizes.
    """
    diagonal_px = int(0.293 * radius_px + 0.3)
    axial_px = radius_px - 2 * diagonal_px
    for first_offset, second_offset, pass_count in (
        (1, row_stride, axial_px),
        (row_stride - 1, row_stride + 1, diagonal_px),
    ):
        for _ in range(pass_count):
            for source, result, offset in ((keys, buffer, first_offset), (buffer, keys, second_offset)):
                before, center, after = source[: -2 * offset], source[offset:-offset], source[2 * offset :]
                interior = result[offset:-offset]
                if is_minimum:
                    for index in range(len(interior)):
                        interior[index] = min(before[index], center[index], after[index])
                else:
                    for index in range(len(interior)):
                        interior[index] = max(before[index], center[index], after[index])


@compile_kernel
def compute_depth_keys(
    points: Array, projection: Array, height: int, width: int, gap_px: int
) -> tuple[Array, int, int]:
    """Return each pixel's nearest point as a (depth, index) key, with gaps of radius `gap_px` closed.

    The keys cover only the points' bounding box within the image; its left and top follow.
    """
    pixels = np.empty((len(points), 3), np.int32)
    pixel_count = 0
    left, top, right, bottom = width, height, 0, 0
    for index in range(len(points)):
        x, y, z = points[index, 0], points[index, 1], points[index, 2]
        u = transform_coordinate(projection, 0, x, y, z) + 0.5
        v = transform_coordinate(projection, 1, x, y, z) + 0.5
        quantized_depth = transform_coordinate(projection, 2, x, y, z) / _KEY_STEP_M + _KEY_DEPTH_OFFSET
        is_in_depth_range = _KEY_DEPTH_OFFSET / 2 <= quantized_depth < _KEY_DEPTH_OFFSET * 1.5
        # Points just outside the image keep an object that crosses its border closed.
        if -gap_px <= u < width + gap_px and -gap_px <= v < height + gap_px and is_in_depth_range:
            row, column = math.floor(v), math.floor(u)
            pixels[pixel_count, 0] = row
            pixels[pixel_count, 1] = column
            pixels[pixel_count, 2] = int(quantized_depth) * MAX_CLOUD_POINTS + index
            pixel_count += 1
            left, top, right, bottom = min(left, column), min(top, row), max(right, column), max(bottom, row)
    if pixel_count == 0:
        return np.empty((0, 0), np.int32), 0, 0
    border_px = gap_px + 2
    left, top, right, bottom = (
        left - border_px,
        top - border_px,
        right + border_px + 1,
        bottom + border_px + 1,
    )
    keys = np.full((bottom - top, right - left), EMPTY_KEY, np.int32)
    for index in range(pixel_count):
        row, column = pixels[index, 0] - top, pixels[index, 1] - left
        keys[row, column] = min(keys[row, column], pixels[index, 2])
    buffer = np.full(keys.size, EMPTY_KEY, np.int32)
    _filter_octagon(keys.ravel(), buffer, right - left, gap_px, True)
    _filter_octagon(keys.ravel(), buffer, right - left, gap_px - 1, False)
    visible_keys = keys[max(0, -top) : height - top, max(0, -left) : width - left]
    return visible_keys.copy(), max(0, left), max(0, top)


@compile_kernel
def draw_point_cloud(
    image: Array,
    depth: Array,
    occluded_colors: Array,
    keys: Array,
    left: int,
    top: int,
    normals: Array,
    colors: Array,
    R_view: Array,
) -> None:
    """Shade the points in `keys`, and copy their colors to `occluded_colors` for later blending."""
    shaded_colors = np.empty(len(colors), np.uint32)
    min_quantized_depth = keys.min() >> _INDEX_BITS
    for index in range(len(colors)):
        intensity = 0.62 + 0.48 * abs(
            compute_diffuse_term(R_view, normals[index, 0], normals[index, 1], normals[index, 2])
        )
        red = colors[index, 0] + _BRIGHTNESS_OFFSET
        green = colors[index, 1] + _BRIGHTNESS_OFFSET
        blue = colors[index, 2] + _BRIGHTNESS_OFFSET
        shaded_colors[index] = pack_color(red * intensity, green * intensity, blue * intensity)
    height, width = keys.shape
    for row in range(height):
        row_keys = keys[row]
        lower_row_keys = keys[min(row + 3, height - 1)]
        depth_row = depth[top + row, left:]
        image_row = image[top + row, left:]
        occluded_row = occluded_colors[top + row, left:]
        for column in range(width):
            key = row_keys[column]
            point_depth = np.float32((key >> _INDEX_BITS) - _KEY_DEPTH_OFFSET) * np.float32(_KEY_STEP_M)
            if key < EMPTY_KEY and point_depth < depth_row[column]:
                # Blend with two neighboring pixels, because measured normals are noisy.
                below_key = lower_row_keys[column]
                right_key = row_keys[np.uintp(min(column + 3, width - 1))]
                below_key = below_key if below_key < EMPTY_KEY else key
                right_key = right_key if right_key < EMPTY_KEY else key
                neighbor_color = average_colors(
                    shaded_colors[below_key & (MAX_CLOUD_POINTS - 1)],
                    shaded_colors[right_key & (MAX_CLOUD_POINTS - 1)],
                )
                color = average_colors(shaded_colors[key & (MAX_CLOUD_POINTS - 1)], neighbor_color)
                dimming = ((key >> _INDEX_BITS) - min_quantized_depth) * (_KEY_STEP_M * _DIMMING_PER_M)
                depth_row[column] = point_depth
                image_row[column] = occluded_row[column] = blend_colors(color, 0, min(0.45, dimming))
