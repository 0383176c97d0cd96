"""Joint-space planning around obstacles: lift and retreat via points first, then RRT-Connect."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from backend.collision.checker import CollisionChecker
from backend.common.serialization import Array
from backend.planning.search.rrt_connect import (
    EXTRA_RANDOM_COLUMNS,
    create_search_trees,
    search_trees,
    trace_route,
)
from backend.planning.search.smoothing import EXTRA_SHORTCUT_COLUMNS, smooth_route
from backend.planning.search.space import ClearancePolicy, SearchSpace, create_search_space, prepare_search
from backend.planning.search.via_points import build_via_points
from backend.planning.upright import UprightConstraint

_ROUND_ITERATION_COUNT = 256  # a few milliseconds, after which cancellation is checked
_FIRST_SPREAD_RAD = 0.7
_SPREAD_STEP_RAD = 0.25  # for each round
_SHORTCUT_ROW_COUNT = 512


class SearchStage(NamedTuple):
    """One search. Its work is bounded by counts, so that the same query gives the same answer."""

    policy: ClearancePolicy
    round_count: int  # of RRT-Connect; 0 tries only the routes through via points
    shortcut_check_count: int
    min_step_rad: float = 0.3  # of an extension of a tree
    sample_step_rad: float = 0.04  # along an edge
    # Leaves self-collision, which is rare, to the exact check. The stage ends at its first path.
    is_optimistic: bool = False


_WIDE_POLICY = ClearancePolicy(accept_m=0.018, error_m=0.02, reject_m=0.038, clearance_m=0.016)
_NARROW_POLICY = ClearancePolicy(accept_m=0.015, error_m=0.02, reject_m=0.006, clearance_m=0.006)
_TIGHT_POLICY = ClearancePolicy(accept_m=0.015, error_m=0.03, reject_m=0.001, clearance_m=0.001)

VIA_POINT_STAGES = (SearchStage(_WIDE_POLICY, 0, 0),)
QUICK_STAGES = (
    SearchStage(_WIDE_POLICY, 1, 32, 0.5, sample_step_rad=0.14, is_optimistic=True),
    SearchStage(_WIDE_POLICY, 1, 60, sample_step_rad=0.06),
    SearchStage(_NARROW_POLICY, 2, 60, sample_step_rad=0.06),
    SearchStage(_TIGHT_POLICY, 1, 60),
)
THOROUGH_STAGES = (
    SearchStage(_NARROW_POLICY, 12, 150),
    SearchStage(_TIGHT_POLICY, 24, 150, 0.2),
    SearchStage(_TIGHT_POLICY, 64, 150, 0.1),
)


class SearchCancelledError(Exception):
    """The caller cancelled a search."""


class JointSpacePlanner:
    """Deterministic search for smooth paths from one configuration to any of several."""

    def __init__(
        self,
        checker: CollisionChecker,
        width_m: float,
        start_q: Array,
        goal_configurations: Array,
        goal_costs: Sequence[float],
        upright: UprightConstraint | None,
    ) -> None:
        """`goal_configurations` (G, J) must be valid, the best first. `goal_costs` count as path length."""
        self._checker = checker
        self._width_m = width_m
        self._endpoints = np.concatenate([start_q[None], goal_configurations])
        self._via_points = build_via_points(checker.collision_model, self._endpoints)
        self._goal_costs = goal_costs
        self._upright = upright
        self._round_index = 0

    def iter_paths(
        self, stages: Sequence[SearchStage], is_cancelled: Callable[[], bool]
    ) -> Iterator[tuple[int, Array]]:
        """Yield the goal index and (N, J) waypoints of paths that the caller must still check exactly.

        Each route comes shortened, and then as it was found. Raises `SearchCancelledError`.
        """
        shortcut_rows = _get_random_rows(
            0, _SHORTCUT_ROW_COUNT, self._endpoints.shape[1] + EXTRA_SHORTCUT_COLUMNS
        )
        for stage in stages:
            space = create_search_space(
                self._checker,
                self._width_m,
                len(self._endpoints),
                stage.policy,
                stage.sample_step_rad,
                not stage.is_optimistic,
                self._upright,
            )
            for route, goal_index in self._iter_routes(space, stage, is_cancelled):
                if stage.shortcut_check_count:
                    yield goal_index, smooth_route(space, route, shortcut_rows, stage.shortcut_check_count)
                if stage.is_optimistic:
                    break
                yield goal_index, smooth_route(space, route, shortcut_rows, 0)

    def _iter_routes(
        self, space: SearchSpace, stage: SearchStage, is_cancelled: Callable[[], bool]
    ) -> Iterator[tuple[Array, int]]:
        """Yield routes. After each, the search starts again without via points, in the remaining rounds."""
        joint_count = self._endpoints.shape[1]
        round_count = stage.round_count
        via_points, via_endpoints = self._via_points
        seed_count = len(self._endpoints) + len(via_points)
        trees = create_search_trees(joint_count, seed_count + round_count * _ROUND_ITERATION_COUNT)
        route_costs = np.zeros((2, seed_count))
        route_costs[1, : len(self._goal_costs)] = self._goal_costs
        for stage_round in range(max(round_count, 1)):
            if is_cancelled():
                raise SearchCancelledError
            self._round_index += 1
            random_rows = _get_random_rows(
                self._round_index, _ROUND_ITERATION_COUNT, joint_count + EXTRA_RANDOM_COLUMNS
            )
            start_node, goal_node = search_trees(
                space,
                trees,
                self._endpoints,
                via_points,
                via_endpoints,
                route_costs,
                random_rows if round_count else random_rows[:0],
                _FIRST_SPREAD_RAD + stage_round * _SPREAD_STEP_RAD,
                stage.min_step_rad,
            )
            if start_node >= 0:
                yield trace_route(trees, start_node, goal_node)
                trees.node_counts[:] = 0
                via_points, via_endpoints = via_points[:0], via_endpoints[:0]


def prepare_checker(checker: CollisionChecker) -> None:
    """Build what the first search with `checker` would otherwise build."""
    checker.prepare_pairs("free")
    prepare_search(checker, _WIDE_POLICY)


@functools.lru_cache(maxsize=16)
def _get_random_rows(seed: int, row_count: int, column_count: int) -> Array:
    return np.random.default_rng(seed).random((row_count, column_count))
