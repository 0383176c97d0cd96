"""Free positions and push routes among the axis-aligned bounds of the objects on a table."""

from collections.abc import Sequence

import numpy as np

from backend.common.serialization import Array

TRAVEL_WEIGHT = 0.05  # clearance that is worth one unit of travel

_GRID_POSITIONS_M = np.mgrid[0.34:0.7:0.02, -0.36:0.37:0.02].reshape(2, -1).T
_SUFFICIENT_CLEARANCE_M = 0.07
_PUSH_CLEARANCE_M = 0.015
_PATH_SAMPLE_COUNT = 16
_MIN_LEG_M = 0.03  # exceeds the error of a push, so that a waypoint is not approached twice
_CLEARANCE_WEIGHT = 100.0


def compute_clearances(positions_m: Array, boxes: Sequence[Array]) -> Array:
    """Return the distance from each of the (..., 2) `positions_m` to the nearest of the (2, 3) `boxes`.

    It is negative inside a box.
    """
    gaps_m = np.array(
        [np.maximum(lower[:2] - positions_m, positions_m - upper[:2]) for lower, upper in boxes]
    )
    return np.asarray(np.linalg.norm(gaps_m.clip(0), axis=-1) + gaps_m.max(axis=-1).clip(max=0)).min(axis=0)


def find_free_position(
    own_box: Array, other_boxes: Sequence[Array], excluded_box: Array, is_push: bool
) -> Array:
    """Return a (2,) position for the object in `own_box`, near it and outside `excluded_box`.

    If `is_push`, the straight path to it should be free too.
    """
    center_m, radius_m = compute_bounding_circle(own_box)
    clearances_m = compute_clearances(_GRID_POSITIONS_M, [excluded_box, *other_boxes]) - radius_m
    travels_m = np.linalg.norm(_GRID_POSITIONS_M - center_m, axis=1)
    scores_m = np.minimum(clearances_m, _SUFFICIENT_CLEARANCE_M) - TRAVEL_WEIGHT * travels_m
    if is_push:
        scores_m -= 2 * _compute_path_overlaps(center_m, _GRID_POSITIONS_M, radius_m, other_boxes)
    return np.asarray(_GRID_POSITIONS_M[scores_m.argmax()])


def plan_push_route(own_box: Array, goal_m: Array, fixed_boxes: Sequence[Array]) -> Array:
    """Return the (3, 2) start, waypoint and goal of the shortest route that passes `fixed_boxes`.

    The waypoint is the (2,) `goal_m` if the straight path is free.
    """
    center_m, radius_m = compute_bounding_circle(own_box)
    is_distinct = np.linalg.norm(_GRID_POSITIONS_M - center_m, axis=1) > _MIN_LEG_M
    waypoints_m = np.vstack([goal_m, _GRID_POSITIONS_M[is_distinct]])
    costs_m = np.zeros(len(waypoints_m))
    for end_m in (center_m, goal_m):
        costs_m += np.linalg.norm(waypoints_m - end_m, axis=1)
        costs_m += _CLEARANCE_WEIGHT * _compute_path_overlaps(end_m, waypoints_m, radius_m, fixed_boxes)
    is_straight = not _compute_path_overlaps(
        center_m, goal_m[None], radius_m - _PUSH_CLEARANCE_M / 2, fixed_boxes
    )[0]
    return np.array([center_m, goal_m if is_straight else waypoints_m[costs_m.argmin()], goal_m])


def compute_route_clearance(route_m: Array, box: Array) -> float:
    """Return the distance from the polyline through the (N, 2) `route_m` to `box`."""
    return float(compute_clearances(np.linspace(route_m[:-1], route_m[1:], _PATH_SAMPLE_COUNT), [box]).min())


def compute_bounding_circle(box: Array) -> tuple[Array, float]:
    """Return the (2,) center and the radius of a round object that has the (2, 3) bounds `box`."""
    return box[:, :2].mean(axis=0), float(np.ptp(box[:, :2], axis=0).max() / 2)


def _compute_path_overlaps(start_m: Array, ends_m: Array, radius_m: float, boxes: Sequence[Array]) -> Array:
    """Return the clearance that a disk lacks on each line from `start_m` to one of the (N, 2) `ends_m`.

    The disk may stay as near to a box as it starts.
    """
    overlaps_m = np.zeros(len(ends_m))
    for box in boxes:
        clearances_m = compute_clearances(np.linspace(start_m, ends_m, _PATH_SAMPLE_COUNT), [box])
        required_m = np.minimum(clearances_m[0], radius_m + _PUSH_CLEARANCE_M)
        overlaps_m = np.maximum(overlaps_m, required_m - clearances_m.min(axis=0))
    return overlaps_m
