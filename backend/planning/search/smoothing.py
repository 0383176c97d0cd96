"""Shorten a route by shortcutting, blend its corners, and sample it as dense waypoints."""

import math

import numpy as np

from backend.common.inlining import inline_kernel
from backend.common.jit import compile_kernel, expand_in_caller
from backend.common.serialization import Array
from backend.planning.search.batch_kinematics import BEND_ROW, DIRECTION_ROW, ORIGIN_ROW, evaluate_curve
from backend.planning.search.curve_check import (
    compute_distance,
    copy_configuration,
    is_curve_valid,
    set_edge,
)
from backend.planning.search.space import SearchSpace

EXTRA_SHORTCUT_COLUMNS = 5  # of a row of random numbers, after one column for each joint
WAYPOINT_STEP_RAD = 0.015

_MAX_ADDED_VERTEX_COUNT = 12
_VERTEX_COST_RAD = 0.02  # each vertex is a corner, at which the arm slows down
_MIN_GAIN_RAD = 0.04  # a smaller shortcut is not worth its check
_ALL_JOINTS_PROBABILITY = 0.4
_MAX_BLEND_RAD = 0.8  # along each of the two edges
_MIN_BLEND_RAD = 0.004
_BLEND_STRICTNESS = 0.8  # a shortened route is taut, so a blend needs some of its clearance
_BLEND_STRICTNESS_DECAY = 0.9
_MAX_TURN_RAD = 0.08  # from one step of a blend to the next
_MAX_BLEND_STEP_COUNT = 200


@compile_kernel
def smooth_route(space: SearchSpace, route: Array, random_rows: Array, max_check_count: int) -> Array:
    """Return (N, J) dense waypoints along the valid `route`, after shortcutting.

    Each of `random_rows` proposes a shortcut, until `max_check_count` edges are checked. 0 keeps the route.
    """
    vertices = np.empty((len(route) + _MAX_ADDED_VERTEX_COUNT, route.shape[1]))
    for index in range(len(route)):
        copy_configuration(route[index], vertices[index])
    vertex_count = len(route)
    if max_check_count:
        candidate = np.empty(vertices.shape)
        vertex_count = _shorten_route(space, vertices, vertex_count, random_rows, max_check_count, candidate)
    length_rad = _compute_length(vertices, vertex_count)
    capacity = int(length_rad / WAYPOINT_STEP_RAD) + vertex_count * (_MAX_BLEND_STEP_COUNT + 3)
    waypoints = np.empty((capacity, route.shape[1]))
    return waypoints[: _sample_blended_route(space, vertices[:vertex_count], waypoints)]


@compile_kernel
def compute_path_length(waypoints: Array) -> float:
    """Return the Euclidean length in radians of the path through (N, J) `waypoints`."""
    return _compute_length(waypoints, len(waypoints))


@inline_kernel
def _compute_length(vertices: Array, vertex_count: int) -> float:
    length_rad = 0.0
    for index in range(1, vertex_count):
        length_rad += compute_distance(vertices[index - 1], vertices[index])
    return length_rad


@expand_in_caller
def _shorten_route(
    space: SearchSpace,
    vertices: Array,
    vertex_count: int,
    random_rows: Array,
    max_check_count: int,
    candidate: Array,
) -> int:
    """Skip vertices greedily, then try random shortcuts. Returns the new vertex count."""
    kept_count = 1
    index = 0
    while index < vertex_count - 1:
        next_index = vertex_count - 1
        while next_index > index + 1:
            set_edge(space.curve, vertices[index], vertices[next_index])
            if is_curve_valid(space, 1.0):
                break
            next_index -= 1 + (next_index - index) // 8
        copy_configuration(vertices[next_index], vertices[kept_count])
        kept_count += 1
        index = next_index
    vertex_count = kept_count
    remaining_check_count = max_check_count
    for row in range(len(random_rows)):
        if vertex_count == 2 or remaining_check_count <= 0:
            break
        candidate_count, first_edge, last_edge = _propose_shortcut(
            vertices, vertex_count, random_rows[row], candidate
        )
        gain_rad = _compute_length(vertices, vertex_count) - _compute_length(candidate, candidate_count)
        gain_rad -= (candidate_count - vertex_count) * _VERTEX_COST_RAD
        if gain_rad < _MIN_GAIN_RAD or candidate_count > len(vertices) - 2:
            continue
        is_valid = True
        for edge in range(first_edge, last_edge):
            remaining_check_count -= 1
            set_edge(space.curve, candidate[edge], candidate[edge + 1])
            if not is_curve_valid(space, 1.0):
                is_valid = False
                break
        if is_valid:
            vertex_count = candidate_count
            for index in range(vertex_count):
                copy_configuration(candidate[index], vertices[index])
    return vertex_count


@inline_kernel
def _propose_shortcut(
    vertices: Array, vertex_count: int, numbers: Array, candidate: Array
) -> tuple[int, int, int]:
    """Write a route to `candidate` in which a random span is straightened, in all joints or only in some.

    Returns its vertex count and the half-open range of its new edges.
    """
    joint_count = vertices.shape[1]
    center = 1 + int(numbers[joint_count] * (vertex_count - 2))
    first_position = max(center - _draw_span(numbers[joint_count + 1]), 0.0)
    last_position = min(center + _draw_span(numbers[joint_count + 2]), vertex_count - 1.0)
    count = first_edge = last_edge = 0
    for index in range(vertex_count):  # copy the route, with a vertex at each end of the span
        copy_configuration(vertices[index], candidate[count])
        count += 1
        for end in range(2):
            fraction = (last_position if end else first_position) - index
            if 0 < fraction < 1:
                for joint in range(joint_count):
                    angle = vertices[index, joint]
                    candidate[count, joint] = angle + (vertices[index + 1, joint] - angle) * fraction
                count += 1
            if 0 <= fraction < 1:
                first_edge, last_edge = (first_edge, count - 1) if end else (count - 1, 0)
    if numbers[joint_count + 3] < _ALL_JOINTS_PROBABILITY:
        removed_count = last_edge - first_edge - 1
        for index in range(last_edge, count):
            copy_configuration(candidate[index], candidate[index - removed_count])
        return count - removed_count, first_edge, first_edge + 1
    span = candidate[first_edge : last_edge + 1]
    span_length_rad = _compute_length(span, len(span)) + 1e-12
    strength = min(1.0, 0.2 + 1.2 * numbers[joint_count + 4])
    joint_probability = numbers[joint_count + 3] ** 3
    traveled_rad = 0.0
    edge_length_rad = compute_distance(span[0], span[1])
    for index in range(1, len(span) - 1):
        traveled_rad += edge_length_rad
        edge_length_rad = compute_distance(span[index], span[index + 1])
        for joint in range(joint_count):
            if numbers[joint] < joint_probability:
                chord_angle = (
                    span[0, joint] + (span[-1, joint] - span[0, joint]) * traveled_rad / span_length_rad
                )
                span[index, joint] += (chord_angle - span[index, joint]) * strength
    return count, first_edge, last_edge


@inline_kernel
def _draw_span(number: float) -> float:
    """Map a uniform `number` to a number of edges: a fraction of one, or one to three whole ones."""
    return 0.1 + 2 * number if number < 0.4 else 1.0 if number < 0.8 else 2.0 if number < 0.92 else 3.0


@expand_in_caller
def _sample_blended_route(space: SearchSpace, vertices: Array, waypoints: Array) -> int:
    """Write the waypoints of `vertices`, with the largest valid blend at each corner. Returns their count.

    A blend is a quartic whose tangent and curvature match those of both edges.
    """
    curve = space.curve
    copy_configuration(vertices[0], waypoints[0])
    count = 1
    last_index = len(vertices) - 1
    for index in range(1, last_index + 1):
        corner_q = vertices[index]
        incoming_rad = compute_distance(vertices[index - 1], corner_q)
        blend_rad = outgoing_rad = cosine = 0.0
        if index < last_index:
            outgoing_rad = compute_distance(corner_q, vertices[index + 1])
            available_rad = compute_distance(waypoints[count - 1], corner_q)
            blend_rad = min(0.95 * available_rad, min(outgoing_rad / 2, _MAX_BLEND_RAD))
        strictness = _BLEND_STRICTNESS
        min_blend_rad = max(min(blend_rad, _MIN_BLEND_RAD), 1e-9)  # a short edge still gets one attempt
        while blend_rad >= min_blend_rad:
            cosine = 0.0
            for joint in range(len(corner_q)):
                incoming = (corner_q[joint] - vertices[index - 1, joint]) / incoming_rad
                outgoing = (vertices[index + 1, joint] - corner_q[joint]) / outgoing_rad
                curve[ORIGIN_ROW, joint] = corner_q[joint] - blend_rad * incoming
                curve[DIRECTION_ROW, joint] = 2 * blend_rad * incoming
                curve[BEND_ROW, joint] = 2 * blend_rad * (outgoing - incoming)
                cosine += incoming * outgoing
            if is_curve_valid(space, strictness):
                break
            blend_rad /= 2
            strictness *= _BLEND_STRICTNESS_DECAY
        is_blended = blend_rad >= min_blend_rad
        edge_start_q = waypoints[count - 1]
        edge_end_q = curve[ORIGIN_ROW] if is_blended else corner_q
        step_count = math.ceil(compute_distance(edge_start_q, edge_end_q) / WAYPOINT_STEP_RAD)
        for step in range(step_count - 1, -1, -1):  # counted from the end, so that it is reached exactly
            for joint in range(len(corner_q)):
                offset = (edge_start_q[joint] - edge_end_q[joint]) * step / step_count
                waypoints[count, joint] = edge_end_q[joint] + offset
            count += 1
        if is_blended:
            peak_turn_rate = 3 * math.sqrt(max(1 - cosine, 0.0) / max(1 + cosine, 1e-9))
            step_count = math.ceil(
                max(
                    2 * blend_rad / WAYPOINT_STEP_RAD,
                    min(peak_turn_rate / _MAX_TURN_RAD, _MAX_BLEND_STEP_COUNT),
                )
            )
            for step in range(1, step_count + 1):
                for joint in range(len(corner_q)):
                    waypoints[count, joint] = evaluate_curve(
                        curve[ORIGIN_ROW, joint],
                        curve[DIRECTION_ROW, joint],
                        curve[BEND_ROW, joint],
                        step / step_count,
                    )
                count += 1
    return count
