"""Continuous collision check of pairs along a path, by conservative advancement."""

import numpy as np

from backend.collision.distance import (
    STACK_SIZE,
    compute_relative_transform,
    compute_required_distance,
    find_nearest_point,
)
from backend.collision.interval_sweep import (
    CLEARANCE_STEP_FRACTION,
    MIN_STEP_M,
    compute_cumulative_travel,
    create_interval_buffers,
    record_approach,
    verify_intervals,
)
from backend.common.inlining import inline_kernel
from backend.common.jit import compile_kernel
from backend.common.serialization import Array

MIN_START_DISTANCE_M = -0.003  # deeper penetration at the start is a collision, not contact

# Whether a pair counts as clearance. A pair that starts at its margin is resting there.
CLEARANCE_NEVER, CLEARANCE_ALWAYS, CLEARANCE_UNLESS_RESTING = range(3)


@inline_kernel
def _find_waypoint_at_travel(
    travel: Array, weights: Array, pair_index: int, distance: float, total_travel: float
) -> float:
    """Return the fractional waypoint at which the pair's travel bound reaches `distance`."""
    low = 0
    high = len(travel) - 1
    low_travel = 0.0
    high_travel = total_travel
    if distance >= total_travel:
        return float(high)
    while high - low > 1:
        estimate = low + int((distance - low_travel) / (high_travel - low_travel) * (high - low))
        middle = min(max(estimate, low + 1), high - 1)
        middle_travel = compute_cumulative_travel(travel, weights, pair_index, middle)
        if middle_travel > distance:
            high = middle
            high_travel = middle_travel
        else:
            low = middle
            low_travel = middle_travel
    return low + (distance - low_travel) / (high_travel - low_travel)


@compile_kernel
def check_swept_pairs(
    rows: Array,
    values: Array,
    spheres: Array,
    children: Array,
    pairs: Array,
    pair_parameters: Array,
    weights: Array,
    frames: Array,
    travel: Array,
    allow_escape: bool,
    end_waypoint: float,
    clearance: float,
    nearest_approach: Array,
) -> tuple[int, float, float]:
    """Check each pair along a path by conservative advancement.

    Once a part is outside its margin to a cloud, `verify_intervals` skips ahead to the end of the path, or to
    shortly before a violation.

    `pairs` (P, 4): SDF index, SDF link, tree root, tree link. `pair_parameters` (P, 4): margin;
    how much nearer than at its start a pair may come while it escapes the margin; whether it must
    then end no nearer; a `CLEARANCE_` constant. `weights · travel` bounds relative motion.

    Returns the first pair to violate its margin before `end_waypoint` (or -1), the fractional
    waypoint of the violation, and the clearance. If that is below `clearance`, its pair index,
    fractional waypoint and tree node are written to the (3,) `nearest_approach`.
    """
    T = np.empty((3, 4))
    node_stack = np.empty(STACK_SIZE, np.int64)
    bound_stack = np.empty(STACK_SIZE)
    interval_buffers = create_interval_buffers()
    last_index = len(frames) - 1
    colliding_pair_index = -1
    # Clearance is usually smallest at the last waypoint, so measuring it first prunes later queries.
    final_lower_bounds = np.full(len(pairs), -np.inf)
    for pair_index in range(len(pairs) if end_waypoint > last_index else 0):
        if pair_parameters[pair_index, 3] == CLEARANCE_ALWAYS and clearance > 0:
            compute_relative_transform(
                frames, float(last_index), pairs[pair_index, 1], pairs[pair_index, 3], T
            )
            final_lower_bounds[pair_index], upper_bound, node = find_nearest_point(
                rows,
                values,
                pairs[pair_index, 0],
                spheres,
                children,
                pairs[pair_index, 2],
                T,
                pair_parameters[pair_index, 0],
                clearance,
                np.inf,
                node_stack,
                bound_stack,
            )
            if upper_bound < clearance:
                clearance = upper_bound
                record_approach(nearest_approach, pair_index, float(last_index), node)
    for pair_index in range(len(pairs)):
        k = pairs[pair_index, 0]
        root = pairs[pair_index, 2]
        margin = pair_parameters[pair_index, 0]
        escape_tolerance = pair_parameters[pair_index, 1]
        is_strict = pair_parameters[pair_index, 2]
        counts_as_clearance = pair_parameters[pair_index, 3] != CLEARANCE_NEVER
        min_distance = final_min_distance = margin
        waypoint = 0.0
        checked_travel = 0.0
        total_travel = compute_cumulative_travel(travel, weights, pair_index, last_index)
        if final_lower_bounds[pair_index] - total_travel >= compute_required_distance(margin, clearance):
            continue  # the distance at the last waypoint already covers the whole path
        can_bisect = pairs[pair_index, 3] == 0  # a cloud; for a part's tree, the root usually decides
        while waypoint < end_waypoint:
            compute_relative_transform(frames, waypoint, pairs[pair_index, 1], pairs[pair_index, 3], T)
            best_distance = clearance if counts_as_clearance else -np.inf
            if min_distance < margin:  # escaping: measure far enough to detect leaving the margin
                best_distance = max(best_distance, margin + 2 * escape_tolerance)
            is_start = waypoint == 0.0 and allow_escape
            threshold = (
                margin + escape_tolerance
                if is_start
                else final_min_distance
                if checked_travel >= total_travel
                else min_distance
            )
            lower_bound, upper_bound, node = find_nearest_point(
                rows,
                values,
                k,
                spheres,
                children,
                root,
                T,
                threshold,
                best_distance,
                compute_required_distance(threshold, best_distance) + total_travel - checked_travel,
                node_stack,
                bound_stack,
            )
            if is_start and upper_bound < threshold:
                counts_as_clearance = pair_parameters[pair_index, 3] == CLEARANCE_ALWAYS
                lower_bound, upper_bound, node = find_nearest_point(
                    rows,
                    values,
                    k,
                    spheres,
                    children,
                    root,
                    T,
                    -np.inf,
                    np.inf,
                    np.inf,
                    node_stack,
                    bound_stack,
                )
                min_distance = final_min_distance = upper_bound - escape_tolerance
                if is_strict:
                    min_distance = max(min_distance, min(upper_bound / 2, upper_bound - MIN_STEP_M / 2))
                    final_min_distance = min(margin, upper_bound - 1e-4)
                min_distance = min(min_distance, margin)
                threshold = min(margin, MIN_START_DISTANCE_M) if is_strict else min_distance
            if upper_bound < threshold:
                colliding_pair_index = pair_index
                end_waypoint = waypoint
                break
            if counts_as_clearance and upper_bound < clearance:
                clearance = upper_bound
                record_approach(nearest_approach, pair_index, waypoint, node)
            if min_distance < margin and lower_bound >= margin + escape_tolerance:
                min_distance = final_min_distance = margin
            elif is_strict and lower_bound > 0:  # keep at least half of the distance gained
                min_distance = max(min_distance, min(margin, lower_bound / 2))
                final_min_distance = max(final_min_distance, min_distance)
            required_distance = compute_required_distance(
                final_min_distance, clearance if counts_as_clearance else -np.inf
            )
            slack = lower_bound - required_distance
            verified_travel = slack + max(final_lower_bounds[pair_index] - required_distance, 0.0)
            if checked_travel >= total_travel or (
                slack >= 0 and verified_travel >= total_travel - checked_travel
            ):
                break
            checked_travel = min(
                total_travel,
                checked_travel
                + max(slack, (lower_bound - min_distance) * CLEARANCE_STEP_FRACTION, MIN_STEP_M),
            )
            waypoint = _find_waypoint_at_travel(travel, weights, pair_index, checked_travel, total_travel)
            if can_bisect and min_distance >= margin and checked_travel < total_travel:
                can_bisect = False
                checked_travel, pair_clearance = verify_intervals(
                    (rows, values, spheres, children),
                    (pairs, weights, frames, travel),
                    pair_index,
                    margin,
                    (waypoint, checked_travel, end_waypoint),
                    clearance if counts_as_clearance else -np.inf,
                    nearest_approach,
                    interval_buffers,
                )
                if counts_as_clearance:
                    clearance = pair_clearance
                if checked_travel >= total_travel and final_lower_bounds[pair_index] >= margin:
                    break
                waypoint = _find_waypoint_at_travel(travel, weights, pair_index, checked_travel, total_travel)
    return colliding_pair_index, end_waypoint, clearance
