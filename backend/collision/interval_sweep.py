"""Verify one collision pair along a path by bisecting the path and descending the sphere tree together.

Conservative advancement queries the whole tree at each step. Here a node that is far from a long interval of
the path is dismissed once for all of it, and the remaining nodes are evaluated eight at a time.
"""

import numpy as np

from backend.collision.distance import compute_relative_transform, compute_required_distance, measure_centers
from backend.collision.morton_cells import MAX_CELL_POINTS
from backend.common import simd
from backend.common.inlining import inline_kernel
from backend.common.jit import compile_subroutine, expand_in_caller
from backend.common.serialization import Array

MIN_STEP_M = 0.0005  # between tested poses, so a margin holds to within half of this
CLEARANCE_STEP_FRACTION = 0.5  # of the distance beyond the margin; the least step at the minimum clearance

_LIST_CAPACITY = 1 << 13  # for the open nodes of all pending intervals, and again for the queue of one
_MAX_DEPTH = 48
_EXPANSION_RATIO = 2.5  # a node is replaced by its children if its radius exceeds this multiple of the travel

type _Geometry = tuple[Array, Array, Array, Array]  # rows, values, spheres and children


@inline_kernel
def compute_cumulative_travel(travel: Array, weights: Array, pair_index: int, waypoint: int) -> float:
    """Return the bound on the pair's relative motion from the start of the path to `waypoint`."""
    total = 0.0
    for column in range(travel.shape[1]):
        total += travel[np.uintp(waypoint), column] * weights[np.uintp(pair_index), column]
    return total


@inline_kernel
def record_approach(approach: Array, pair_index: int, waypoint: float, node: int) -> None:
    """Write where a path has its minimum clearance to the (3,) `approach`."""
    approach[0] = pair_index
    approach[1] = waypoint
    approach[2] = node


@expand_in_caller
def create_interval_buffers() -> tuple[Array, Array, Array]:
    """Return the `buffers` of `verify_intervals`: a pose, node lists and a stack of pending intervals."""
    return np.empty((3, 4)), np.empty(2 * _LIST_CAPACITY, np.int32), np.empty((_MAX_DEPTH, 4))


@compile_subroutine
def verify_intervals(
    geometry: _Geometry,
    motion: tuple[Array, Array, Array, Array],
    pair_index: int,
    margin: float,
    extent: tuple[float, float, float],
    clearance: float,
    nearest_approach: Array,
    buffers: tuple[Array, Array, Array],
) -> tuple[float, float]:
    """Return the travel up to which a pair keeps `margin`, and `clearance` or the pair's lower one.

    `motion` holds `pairs`, `weights`, `frames` and `travel` of `check_swept_pairs`. `extent` holds the first
    waypoint, its travel, and a waypoint from which on the result is not needed. A violation or a full buffer
    ends the verification early.
    """
    pairs, weights, frames, travel = motion
    low_waypoint, low_travel, end_waypoint = extent
    T, nodes, pending_intervals = buffers
    high_waypoint = float(len(frames) - 1)
    high_travel = compute_cumulative_travel(travel, weights, pair_index, len(frames) - 1)
    nodes[0] = pairs[pair_index, 2]
    first, last = 0, 1  # the range of `nodes` that is open in the current interval
    depth = 0
    while low_waypoint < end_waypoint:
        waypoint = (low_waypoint + high_waypoint) / 2
        if high_waypoint - low_waypoint > 1.5:
            waypoint = float(int(waypoint + 0.5))
        index = int(waypoint)
        middle_travel = compute_cumulative_travel(travel, weights, pair_index, index)
        if waypoint > index:
            next_travel = compute_cumulative_travel(travel, weights, pair_index, index + 1)
            middle_travel += (next_travel - middle_travel) * (waypoint - index)
        compute_relative_transform(frames, waypoint, pairs[pair_index, 1], pairs[pair_index, 3], T)
        max_travel = max(middle_travel - low_travel, high_travel - middle_travel)
        open_end, clearance, nearest_node = _filter_nodes(
            geometry, pairs[pair_index, 0], T, max_travel, margin, clearance, nodes, first, last
        )
        if nearest_node >= 0:
            record_approach(nearest_approach, pair_index, waypoint, nearest_node)
        if open_end < 0 or depth == _MAX_DEPTH:
            break
        if open_end > last:  # continue with the first half, and then the second
            first, last = last, open_end
            pending_intervals[depth, 0], pending_intervals[depth, 1] = high_waypoint, high_travel
            pending_intervals[depth, 2], pending_intervals[depth, 3] = first, last
            depth += 1
            high_waypoint, high_travel = waypoint, middle_travel
            continue
        low_waypoint, low_travel = high_waypoint, high_travel
        if depth == 0:
            break
        depth -= 1
        high_waypoint, high_travel = pending_intervals[depth, 0], pending_intervals[depth, 1]
        first, last = int(pending_intervals[depth, 2]), int(pending_intervals[depth, 3])
    return low_travel, clearance


@inline_kernel
def _filter_nodes(
    geometry: _Geometry,
    sdf_index: int,
    T: Array,
    max_travel: float,
    margin: float,
    clearance: float,
    nodes: Array,
    first: int,
    last: int,
) -> tuple[int, float, int]:
    """Append those of `nodes[first:last]`, or their descendants, that may be near within `max_travel` of `T`.

    Returns their end, or -1 for a violation or a full buffer; the clearance; and its point if it is lower.
    """
    rows, values, spheres, children = geometry
    is_shortest = max_travel <= MIN_STEP_M / 2
    max_open_radius = 0.0 if is_shortest else max_travel * _EXPANSION_RATIO
    nearest_node = -1
    open_end = last
    queue_end = _LIST_CAPACITY
    while first < last:
        if open_end + simd.LANE_COUNT > _LIST_CAPACITY or queue_end + simd.LANE_COUNT * MAX_CELL_POINTS > len(
            nodes
        ):
            return -1, clearance, nearest_node
        x, y, z, radii = simd.gather_columns(spheres, nodes, first, last)
        distances = measure_centers(rows, values, sdf_index, T, x, y, z)
        point_distances = simd.select(radii == 0, distances, np.inf)
        if simd.pack_bits(point_distances < max(clearance, margin)):
            distance = simd.reduce_min(point_distances)
            if distance < margin:
                return -1, clearance, nearest_node
            clearance = min(clearance, distance)
            nearest_node = nodes[
                first + simd.count_trailing_zeros(simd.pack_bits(point_distances == distance))
            ]
        required_distance = compute_required_distance(margin, clearance)
        sufficient_distance = max(
            required_distance,
            min(required_distance + max_travel, margin + 2 * max_travel / CLEARANCE_STEP_FRACTION),
        )
        near_lanes = simd.pack_bits(distances - radii < sufficient_distance)
        near_lanes &= (1 << min(last - first, simd.LANE_COUNT)) - 1
        expanded_lanes = near_lanes & simd.pack_bits(radii > max_open_radius)
        open_lanes = 0 if is_shortest else near_lanes & ~expanded_lanes
        for lane in range(simd.LANE_COUNT):  # the next lane overwrites one that is not open
            nodes[np.uintp(open_end)] = nodes[np.uintp(first + lane)]
            open_end += open_lanes >> lane & 1
        while expanded_lanes:
            node = np.uintp(nodes[np.uintp(first + simd.count_trailing_zeros(expanded_lanes))])
            expanded_lanes &= expanded_lanes - 1
            first_child, last_child = children[node, 0], children[node, 1]
            for child in range(first_child, last_child, simd.LANE_COUNT):
                simd.store(nodes, queue_end + child - first_child, simd.count_from(child))
            queue_end += last_child - first_child
        first += simd.LANE_COUNT
        if first >= last:
            first, last = max(last, _LIST_CAPACITY), queue_end
    return open_end, clearance, nearest_node
