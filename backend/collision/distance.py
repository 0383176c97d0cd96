"""Distance queries between a signed distance field and a sphere tree at one pose."""

import numpy as np

from backend.collision.sdf_evaluation import evaluate_sdf_lanes
from backend.common import simd
from backend.common.inlining import inline_kernel
from backend.common.jit import compile_kernel
from backend.common.serialization import Array
from backend.common.simd import Vector

STACK_SIZE = 512  # of the `node_stack` and `bound_stack` arguments

_CLEARANCE_TOLERANCE_FACTOR = 0.95  # visit only nodes that can be below this fraction of the clearance
_PRUNE_SLACK_PER_RADIUS = 0.4  # expand nodes with less slack: tighter bounds allow longer steps
_CLEARANCE_SLACK_M = 0.0003


@inline_kernel
def _interpolate_frame_row(
    frames: Array, waypoint: float, link: int, row: int
) -> tuple[float, float, float, float]:
    """Interpolate one row of a link frame at a fractional waypoint."""
    previous_index = np.uintp(waypoint)
    fraction = waypoint - int(waypoint)
    next_index = np.uintp(min(int(waypoint) + 1, len(frames) - 1))
    k = np.uintp(link)
    return (
        frames[previous_index, k, row, 0] * (1 - fraction) + frames[next_index, k, row, 0] * fraction,
        frames[previous_index, k, row, 1] * (1 - fraction) + frames[next_index, k, row, 1] * fraction,
        frames[previous_index, k, row, 2] * (1 - fraction) + frames[next_index, k, row, 2] * fraction,
        frames[previous_index, k, row, 3] * (1 - fraction) + frames[next_index, k, row, 3] * fraction,
    )


@inline_kernel
def compute_relative_transform(
    frames: Array, waypoint: float, sdf_link: int, tree_link: int, T: Array
) -> None:
    """Write the pose of `tree_link` in the frame of `sdf_link` to `T`."""
    a, b, c = (
        _interpolate_frame_row(frames, waypoint, sdf_link, 0),
        _interpolate_frame_row(frames, waypoint, sdf_link, 1),
        _interpolate_frame_row(frames, waypoint, sdf_link, 2),
    )
    p, q, r = (
        _interpolate_frame_row(frames, waypoint, tree_link, 0),
        _interpolate_frame_row(frames, waypoint, tree_link, 1),
        _interpolate_frame_row(frames, waypoint, tree_link, 2),
    )
    for row in range(3):
        for column in range(3):
            T[row, column] = a[row] * p[column] + b[row] * q[column] + c[row] * r[column]
        T[row, 3] = a[row] * (p[3] - a[3]) + b[row] * (q[3] - b[3]) + c[row] * (r[3] - c[3])


@inline_kernel
def transform_node(T: Array, spheres: Array, node: int) -> tuple[float, float, float]:
    x, y, z = spheres[node, 0], spheres[node, 1], spheres[node, 2]
    return (
        T[0, 0] * x + T[0, 1] * y + T[0, 2] * z + T[0, 3],
        T[1, 0] * x + T[1, 1] * y + T[1, 2] * z + T[1, 3],
        T[2, 0] * x + T[2, 1] * y + T[2, 2] * z + T[2, 3],
    )


@inline_kernel
def measure_centers(rows: Array, values: Array, k: int, T: Array, x: Vector, y: Vector, z: Vector) -> Vector:
    """Return the distances from SDF `k` to eight positions in the frame of a tree at the pose `T`."""
    return evaluate_sdf_lanes(
        rows,
        values,
        k,
        T[0, 0] * x + T[0, 1] * y + T[0, 2] * z + T[0, 3],
        T[1, 0] * x + T[1, 1] * y + T[1, 2] * z + T[1, 3],
        T[2, 0] * x + T[2, 1] * y + T[2, 2] * z + T[2, 3],
    )


@inline_kernel
def find_nearest_point(
    rows: Array,
    values: Array,
    k: int,
    spheres: Array,
    children: Array,
    root: int,
    T: Array,
    min_distance: float,
    best_distance: float,
    sufficient_distance: float,
    node_stack: Array,
    bound_stack: Array,
) -> tuple[float, float, int]:
    """Return a lower bound on the distance, and the distance and index of the nearest visited point.

    A point below `min_distance` ends the branch-and-bound search. No point below `best_distance` is
    missed by more than the tolerance. The bound is not refined above `sufficient_distance`.
    """
    lower_bound = np.inf
    upper_bound = np.inf
    nearest_node = -1
    required_distance = compute_required_distance(min_distance, best_distance)
    stack_top = 0
    first = root
    last = root + 1
    while True:
        stack_base = stack_top
        for node in range(first, last, simd.LANE_COUNT):
            x, y, z, radii = simd.load_columns(spheres, node, last, 4)
            distances = measure_centers(rows, values, k, T, x, y, z)
            point_distances = simd.select(radii == 0, distances, np.inf)
            if simd.pack_bits(point_distances < upper_bound):
                upper_bound = simd.reduce_min(point_distances)
                nearest_node = node + simd.count_trailing_zeros(
                    simd.pack_bits(point_distances == upper_bound)
                )
                if upper_bound < min_distance:
                    return upper_bound, upper_bound, nearest_node
                required_distance = compute_required_distance(min_distance, min(best_distance, upper_bound))
            bounds = distances - radii
            preferred_bounds = simd.minimum(
                required_distance + radii * _PRUNE_SLACK_PER_RADIUS, min(sufficient_distance, lower_bound)
            )
            is_open = (radii > 0) & (bounds < simd.maximum(preferred_bounds, required_distance))
            lower_bound = min(lower_bound, simd.reduce_min(simd.select(is_open, np.inf, bounds)))
            open_lanes = simd.pack_bits(is_open) & ((1 << min(last - node, simd.LANE_COUNT)) - 1)
            while open_lanes:
                lane = simd.count_trailing_zeros(open_lanes)
                open_lanes &= open_lanes - 1
                bound = simd.get_lane(bounds, lane)
                slot = stack_top  # insertion sort, with the nearest child on top of the stack
                while slot > stack_base and bound_stack[np.uintp(slot - 1)] < bound:
                    node_stack[np.uintp(slot)] = node_stack[np.uintp(slot - 1)]
                    bound_stack[np.uintp(slot)] = bound_stack[np.uintp(slot - 1)]
                    slot -= 1
                node_stack[np.uintp(slot)] = node + lane
                bound_stack[np.uintp(slot)] = bound
                stack_top += 1
        while stack_top > 0 and bound_stack[np.uintp(stack_top - 1)] >= required_distance:
            bound = bound_stack[np.uintp(stack_top - 1)]
            if bound < min(
                sufficient_distance,
                lower_bound,
                required_distance
                + spheres[np.uintp(node_stack[np.uintp(stack_top - 1)]), 3] * _PRUNE_SLACK_PER_RADIUS,
            ):
                break
            lower_bound = min(lower_bound, bound)
            stack_top = stack_top - 1
        if stack_top == 0:
            return lower_bound, upper_bound, nearest_node
        stack_top -= 1
        parent = np.uintp(node_stack[np.uintp(stack_top)])
        first = children[parent, 0]
        last = children[parent, 1]


@inline_kernel
def compute_required_distance(min_distance: float, best_distance: float) -> float:
    """Return the distance to verify: the margin, or the current clearance less its tolerance."""
    return max(
        min_distance, min(best_distance * _CLEARANCE_TOLERANCE_FACTOR, best_distance) - _CLEARANCE_SLACK_M
    )


@compile_kernel
def find_closest_approach(
    rows: Array,
    values: Array,
    spheres: Array,
    children: Array,
    pair: Array,
    frames: Array,
    start_waypoint: float,
) -> tuple[float, int, int]:
    """Return a pair's minimum distance, its waypoint and its point, sampled from `start_waypoint` on."""
    T = np.empty((3, 4))
    node_stack = np.empty(STACK_SIZE, np.int64)
    bound_stack = np.empty(STACK_SIZE)
    min_distance = np.inf
    closest_waypoint = 0
    closest_node = 0
    for sample in range(9):
        waypoint = start_waypoint + (len(frames) - 1 - start_waypoint) * sample / 8
        compute_relative_transform(frames, waypoint, pair[1], pair[3], T)
        _, upper_bound, node = find_nearest_point(
            rows,
            values,
            pair[0],
            spheres,
            children,
            pair[2],
            T,
            -np.inf,
            min_distance,
            min_distance,
            node_stack,
            bound_stack,
        )
        if upper_bound < min_distance:
            min_distance = upper_bound
            closest_waypoint = round(waypoint)
            closest_node = node
    return min_distance, closest_waypoint, closest_node
