"""Draws triangles into the z-buffer, and smooths its depth edges."""

import math

import numpy as np

from backend.cards.rasterizer.shading import (
    average_colors,
    blend_colors,
    compute_diffuse_term,
    transform_coordinate,
)
from backend.common.jit import compile_kernel
from backend.common.serialization import Array

_OCCLUDED_TARGET_OPACITY = 0.3  # blend weight of target pixels that the gripper occludes
_DEPTH_EDGE_THRESHOLD_M = np.float32(0.004)


@compile_kernel
def draw_mesh(
    image: Array,
    depth: Array,
    occluded_colors: Array,
    vertices: Array,
    faces: Array,
    corner_normals: Array,
    projection: Array,
    R_view: Array,
    color: int,
) -> None:
    """Rasterize triangles with Gouraud shading and back-face culling."""
    height, width = image.shape
    projected_vertices = np.empty((len(vertices), 3))
    for index in range(len(vertices)):
        for row in range(3):
            projected_vertices[index, row] = transform_coordinate(
                projection, row, vertices[index, 0], vertices[index, 1], vertices[index, 2]
            )
    intensities = np.empty(3)
    for index in range(len(faces)):
        a, b, c = faces[index, 0], faces[index, 1], faces[index, 2]
        ua, va, ub, vb, uc, vc = (
            projected_vertices[a, 0],
            projected_vertices[a, 1],
            projected_vertices[b, 0],
            projected_vertices[b, 1],
            projected_vertices[c, 0],
            projected_vertices[c, 1],
        )
        area = (ub - ua) * (vc - va) - (uc - ua) * (vb - va)
        top = max(0.0, min(va, vb, vc))
        bottom = min(height - 1.0, max(va, vb, vc))
        if not (area < -1e-6 and top <= bottom and max(ua, ub, uc) >= 0 and min(ua, ub, uc) < width):
            continue
        for k in range(3):
            diffuse_term = compute_diffuse_term(
                R_view, corner_normals[index, k, 0], corner_normals[index, k, 1], corner_normals[index, k, 2]
            )
            intensities[k] = 0.64 * max(0.0, diffuse_term) + 0.36
        # Barycentric weights of b and c are linear in the pixel, so each row is one span.
        b_u = (vc - va) / area
        b_v = (ua - uc) / area
        c_u = (va - vb) / area
        c_v = (ub - ua) / area
        depth_delta_b = projected_vertices[b, 2] - projected_vertices[a, 2]
        depth_delta_c = projected_vertices[c, 2] - projected_vertices[a, 2]
        depth_u = b_u * depth_delta_b + c_u * depth_delta_c
        light_u = b_u * (intensities[1] - intensities[0]) + c_u * (intensities[2] - intensities[0])
        for row in range(math.ceil(top), math.floor(bottom) + 1):
            b_0 = b_v * (row - va) - b_u * ua
            c_0 = c_v * (row - va) - c_u * ua
            left = 0.0
            right = width - 1.0
            for slope, start in ((b_u, b_0), (c_u, c_0), (-b_u - c_u, 1 - b_0 - c_0)):
                if slope > 1e-12:
                    left = max(left, -start / slope - 1e-6)
                elif slope < -1e-12:
                    right = min(right, -start / slope + 1e-6)
            if left > right:
                continue
            depth_0 = projected_vertices[a, 2] + b_0 * depth_delta_b + c_0 * depth_delta_c
            light_0 = (
                intensities[0]
                + b_0 * (intensities[1] - intensities[0])
                + c_0 * (intensities[2] - intensities[0])
            )
            v = np.uintp(row)
            for column in range(math.ceil(left), math.floor(right) + 1):
                u = np.uintp(column)  # unsigned indices skip the wraparound test
                pixel_depth = depth_0 + depth_u * column
                if pixel_depth < depth[v, u]:
                    depth[v, u] = pixel_depth
                    shaded_color = blend_colors(0, color, min(1.0, max(0.0, light_0 + light_u * column)))
                    occluded_color = occluded_colors[v, u]
                    if occluded_color:
                        shaded_color = blend_colors(shaded_color, occluded_color, _OCCLUDED_TARGET_OPACITY)
                    image[v, u] = shaded_color


@compile_kernel
def antialias_depth_edges(image: Array, depth: Array) -> None:
    """Blur the pixels at depth discontinuities to reduce aliasing."""
    height, width = image.shape
    edge_words = np.zeros(width // 8 + 1, np.uint64)  # eight pixels of the mask are tested at once
    edge_mask = edge_words.view(np.bool_)
    for row in range(1, height - 1):
        previous_row = depth[row - 1]
        current_row = depth[row]
        next_row = depth[row + 1]
        for index in range(width - 2):
            center_depth = current_row[index + 1]
            edge_mask[index + 1] = (
                (abs(current_row[index] - center_depth) > _DEPTH_EDGE_THRESHOLD_M)
                | (abs(current_row[index + 2] - center_depth) > _DEPTH_EDGE_THRESHOLD_M)
                | (abs(previous_row[index + 1] - center_depth) > _DEPTH_EDGE_THRESHOLD_M)
                | (abs(next_row[index + 1] - center_depth) > _DEPTH_EDGE_THRESHOLD_M)
            )
        for word_index in range(len(edge_words)):
            for column in range(8 * word_index, 8 * word_index + (8 if edge_words[word_index] else 0)):
                if edge_mask[column]:
                    horizontal_blend = average_colors(image[row, column - 1], image[row, column + 1])
                    vertical_blend = average_colors(image[row - 1, column], image[row + 1, column])
                    neighbor_color = average_colors(horizontal_blend, vertical_blend)
                    image[row, column] = blend_colors(image[row, column], neighbor_color, 0.6)
