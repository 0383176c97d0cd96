"""RRT-Connect from one start to a set of goals, seeded with via points."""

import math
from typing import NamedTuple

import numpy as np

from backend.common.inlining import inline_kernel
from backend.common.jit import compile_kernel, expand_in_caller
from backend.common.serialization import Array
from backend.planning.search.curve_check import (
    anchor_endpoint,
    compute_distance,
    is_curve_valid,
    set_edge,
)
from backend.planning.search.space import SearchSpace
from backend.planning.search.via_points import CHAIN_CONTINUATION
from backend.robot.kinematics import compute_link_frames

START_TREE, GOAL_TREE = range(2)
EXTRA_RANDOM_COLUMNS = 2  # of a row of random numbers, after one column for each joint

_MAX_STEP_RAD = 1.1
_MAX_SEED_ROUTE_COUNT = 16
_UPRIGHT_ITERATION_COUNT = 4
_BASE_FRAME = np.eye(3, 4)


class SearchTrees(NamedTuple):
    """The start tree and the goal forest, with buffers. Roots come first, and have the parent -1."""

    nodes: Array  # (2, capacity, J)
    node_columns: Array  # (2, J, capacity) float32 copy of `nodes`, on which distances vectorize
    parents: Array  # (2, capacity)
    node_counts: Array  # (2,)
    squared_distances: Array  # (capacity,) float32
    target_q: Array  # (J,)
    link_frames: Array  # (J + 2, 3, 4)


def create_search_trees(joint_count: int, capacity: int) -> SearchTrees:
    """Create empty trees for up to `capacity` nodes each."""
    link_frames = np.empty((joint_count + 2, 3, 4))
    link_frames[0] = _BASE_FRAME
    return SearchTrees(
        np.empty((2, capacity, joint_count)),
        np.empty((2, joint_count, capacity), np.float32),
        np.empty((2, capacity), np.int64),
        np.zeros(2, np.int64),
        np.empty(capacity, np.float32),
        np.empty(joint_count),
        link_frames,
    )


def trace_route(trees: SearchTrees, start_node: int, goal_node: int) -> tuple[Array, int]:
    """Return the (N, J) vertices from the start through two connected nodes to a goal, and its index."""
    branches = [start_node], [goal_node]
    for tree, branch in enumerate(branches):
        while (parent := trees.parents.item(tree, branch[-1])) >= 0:
            branch.append(parent)
    start_nodes, goal_nodes = trees.nodes
    route = np.array(
        [start_nodes[node] for node in branches[0][::-1]] + [goal_nodes[node] for node in branches[1]]
    )
    return route, branches[1][-1]


@compile_kernel
def search_trees(
    space: SearchSpace,
    trees: SearchTrees,
    endpoints: Array,
    via_points: Array,
    via_endpoints: Array,
    route_costs: Array,
    random_rows: Array,
    spread_rad: float,
    min_step_rad: float,
) -> tuple[int, int]:
    """Run one iteration for each of `random_rows`. Return two nodes with a valid edge between them, or -1s.

    `endpoints` holds the start and then the goals. Empty trees are first seeded with chains of `via_points`,
    whose endpoints `via_endpoints` gives, and the routes through those are tried.
    `route_costs` (2, E + V) is a buffer that starts with a zero and with the cost of each goal in radians.
    Samples lie within `spread_rad` of the box around the start and a goal. A step toward one has a random
    length from `min_step_rad` on.
    """
    if trees.node_counts[START_TREE] == 0:
        _seed_trees(space, trees, endpoints, via_points, via_endpoints, route_costs)
        start_node, goal_node = _connect_seeds(space, trees, route_costs)
        if start_node >= 0:
            return start_node, goal_node
    joint_count = endpoints.shape[1]
    target_q = trees.target_q
    for row in range(len(random_rows)):
        numbers = random_rows[row]
        goal_q = endpoints[1 + int(numbers[joint_count] ** 2 * (len(endpoints) - 1))]  # favors the best
        for joint in range(joint_count):
            lower = max(min(endpoints[0, joint], goal_q[joint]) - spread_rad, space.joint_limits[0, joint])
            upper = min(max(endpoints[0, joint], goal_q[joint]) + spread_rad, space.joint_limits[1, joint])
            target_q[joint] = lower + (upper - lower) * numbers[joint]
        # The smaller tree is the more confined one, so it gets the samples.
        tree = GOAL_TREE if trees.node_counts[GOAL_TREE] <= trees.node_counts[START_TREE] else START_TREE
        parent = _find_nearest_node(trees, tree)
        parent_q = trees.nodes[tree, parent]
        step_rad = min_step_rad + (_MAX_STEP_RAD - min_step_rad) * numbers[joint_count + 1] ** 2
        _steer_target(space, trees, parent_q, min(1.0, step_rad / compute_distance(parent_q, target_q)))
        set_edge(space.curve, parent_q, target_q)
        if not is_curve_valid(space, 1.0):
            continue
        new_node = _add_node(trees, tree, target_q, parent)
        other_node = _find_nearest_node(trees, 1 - tree)
        start_node, goal_node = (new_node, other_node) if tree == START_TREE else (other_node, new_node)
        set_edge(space.curve, trees.nodes[START_TREE, start_node], trees.nodes[GOAL_TREE, goal_node])
        if is_curve_valid(space, 1.0):
            return start_node, goal_node
    return -1, -1


@inline_kernel
def _add_node(trees: SearchTrees, tree: int, q: Array, parent: int) -> int:
    node = trees.node_counts[tree]
    for joint in range(len(q)):
        trees.nodes[tree, node, joint] = trees.node_columns[tree, joint, node] = q[joint]
    trees.parents[tree, node] = parent
    trees.node_counts[tree] += 1
    return node


@inline_kernel
def _find_nearest_node(trees: SearchTrees, tree: int) -> int:
    """Return the node nearest to `trees.target_q`. At this size, a vectorized scan beats an index."""
    squared_distances = trees.squared_distances[: trees.node_counts[tree]]
    for node in range(len(squared_distances)):
        squared_distances[node] = 0
    for joint in range(len(trees.target_q)):
        angles = trees.node_columns[tree, joint]
        target_angle = np.float32(trees.target_q[joint])
        for node in range(len(squared_distances)):
            squared_distances[node] += (angles[node] - target_angle) * (angles[node] - target_angle)
    nearest_node = 0
    min_squared_distance = squared_distances[0]
    for node in range(len(squared_distances)):
        if squared_distances[node] < min_squared_distance:
            min_squared_distance = squared_distances[node]
            nearest_node = node
    return nearest_node


@inline_kernel
def _steer_target(space: SearchSpace, trees: SearchTrees, origin_q: Array, fraction: float) -> None:
    """Move the target to `fraction` of its offset from `origin_q`, then into the limits and upright."""
    q, frames, upright = trees.target_q, trees.link_frames, space.upright
    joint_count = len(q)
    for joint in range(joint_count):
        q[joint] = origin_q[joint] + (q[joint] - origin_q[joint]) * fraction
    for iteration in range(_UPRIGHT_ITERATION_COUNT + 1):
        for joint in range(joint_count):
            q[joint] = min(max(q[joint], space.joint_limits[0, joint]), space.joint_limits[1, joint])
        if upright[3] <= -1 or iteration == _UPRIGHT_ITERATION_COUNT:
            return
        compute_link_frames(space.chain, q, frames, joint_count)
        x = y = z = 0.0
        for axis in range(3):
            x += frames[joint_count + 1, 0, axis] * upright[axis]
            y += frames[joint_count + 1, 1, axis] * upright[axis]
            z += frames[joint_count + 1, 2, axis] * upright[axis]
        # Leave half of the allowed tilt to the edges between nodes.
        excess_tilt_rad = math.acos(min(max(z, -1.0), 1.0)) - math.acos(upright[3]) / 2
        if excess_tilt_rad < 0.01:
            return
        # The least-norm joint step whose rotation has the horizontal components that remove the excess.
        scale = min(excess_tilt_rad, 0.5) / (math.sqrt(x * x + y * y) + 1e-9)
        xx, xy, yy = 1e-3, 0.0, 1e-3
        for link in range(1, joint_count + 1):
            xx += frames[link, 0, 2] * frames[link, 0, 2]
            xy += frames[link, 0, 2] * frames[link, 1, 2]
            yy += frames[link, 1, 2] * frames[link, 1, 2]
        scale /= xx * yy - xy * xy
        for joint in range(joint_count):
            axis_x, axis_y = frames[joint + 1, 0, 2], frames[joint + 1, 1, 2]
            q[joint] += scale * (axis_x * (yy * y + xy * x) - axis_y * (xy * y + xx * x))


@expand_in_caller
def _seed_trees(
    space: SearchSpace,
    trees: SearchTrees,
    endpoints: Array,
    via_points: Array,
    via_endpoints: Array,
    route_costs: Array,
) -> None:
    """Add the endpoints as roots. Then add each chain of via points as far as it is valid."""
    for index in range(len(endpoints)):
        anchor_endpoint(space, index, endpoints[index])
        _add_node(trees, min(index, GOAL_TREE), endpoints[index], -1)
    tree = parent = 0
    for index in range(len(via_points)):
        endpoint_index = via_endpoints[index]
        if endpoint_index != CHAIN_CONTINUATION:
            tree = min(endpoint_index, GOAL_TREE)
            parent = max(endpoint_index - 1, 0)
        if parent < 0:
            continue
        parent_q = trees.nodes[tree, parent]
        set_edge(space.curve, parent_q, via_points[index])
        if is_curve_valid(space, 1.0):
            cost = route_costs[tree, parent] + compute_distance(parent_q, via_points[index])
            parent = _add_node(trees, tree, via_points[index], parent)
            route_costs[tree, parent] = cost
        else:
            parent = -1


@expand_in_caller
def _connect_seeds(space: SearchSpace, trees: SearchTrees, route_costs: Array) -> tuple[int, int]:
    """Try the edges between the trees in order of the cost of their routes. Return the first valid one."""
    previous_cost = -np.inf
    for _ in range(_MAX_SEED_ROUTE_COUNT):
        best_cost = np.inf
        best_start_node = best_goal_node = -1
        for start_node in range(trees.node_counts[START_TREE]):
            for goal_node in range(trees.node_counts[GOAL_TREE]):
                cost = route_costs[START_TREE, start_node] + route_costs[GOAL_TREE, goal_node]
                cost += compute_distance(
                    trees.nodes[START_TREE, start_node], trees.nodes[GOAL_TREE, goal_node]
                )
                if previous_cost < cost < best_cost:
                    best_cost, best_start_node, best_goal_node = cost, start_node, goal_node
        if best_start_node < 0:
            break
        set_edge(
            space.curve, trees.nodes[START_TREE, best_start_node], trees.nodes[GOAL_TREE, best_goal_node]
        )
        if is_curve_valid(space, 1.0):
            return best_start_node, best_goal_node
        previous_cost = best_cost
    return -1, -1
