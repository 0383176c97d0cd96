"""Samples and ranks placement poses for the attached object."""

import enum
import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from backend.common.errors import make_refused_error
from backend.common.geometry import make_axis_rotation, make_transform, transform_points
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.proposal import AttachedObject, MotionRequest
from backend.domain.selection import Selection
from backend.perception.point_cloud import compute_box_mask
from backend.robot.model import RobotModel
from backend.sampling.gripper_points import sample_finger_points, sample_gripper_points
from backend.sampling.height_map import SURFACE_TOLERANCE_M, HeightMap
from backend.sampling.object_orientations import compute_placement_orientations
from backend.sampling.options import PlacementOptions
from backend.sampling.placement_regions import compute_placement_region
from backend.sampling.poses import UP
from backend.sampling.resting_poses import (
    RestingPoses,
    compute_candidate_yaws,
    evaluate_resting_poses,
)
from backend.sampling.slope_stability import predict_slope_stability

MAX_PLACEMENT_CANDIDATES = 16

_MAX_CANDIDATES_PER_TIER = 12  # leaves capacity for the next tier, in case the planner refuses them all
_SCREENING_POSITION_COUNT = 12
_CONTACT_SEARCH_M = 0.02  # travel past the expected contact; doubled inside a container
_MIN_SEARCH_M = 0.004  # error of a measured height
_MAX_CONTACT_SEARCH_M = 0.05  # for an object that may be shorter than measured
_UNMEASURED_CONTACT_SEARCH_M = 0.08  # for an object without measurements
_MAX_OFFSET_M = 2.0
_MIN_INSERTION_DEPTH_M = 0.01  # below the rim, for an object to be in a container
_MIN_SEPARATION_M = 0.03
_MIN_STANDOFF_M = 0.015  # the gripper enters a covered region this far above its final pose
_TIER_COST = 1000.0  # exceeds any cost within a tier


class PlacementTier(enum.IntEnum):
    """Class of a placement. Every placement of a lower tier ranks before those of a higher tier."""

    GUARDED = 0  # set down on the expected surface
    DROP = 1  # dropped within the allowance
    OBSTRUCTED = 2  # set down on something else
    HIGH_DROP = 3  # dropped or tipping farther than the allowance, so the planner refuses it
    ABOVE_RIM = 4  # set down on the contents of a container, and not in it
    BLOCKED = 5  # the gripper appears not to fit, or the surface to end; the planner decides


class PlacementCandidate(NamedTuple):
    """One position and yaw, evaluated for one grasp."""

    tier: PlacementTier
    cost: float
    T_base_tcp: Array
    drop_height_m: float  # 0 for a guarded placement
    max_search_m: float  # travel past the pose within which the fingers can open between walls
    resting_poses: RestingPoses
    position_index: int


def sample_place_requests(
    robot: RobotModel,
    attached_object: AttachedObject,
    destination: Selection,
    obstacles: Array,
    options: PlacementOptions | None = None,
) -> list[MotionRequest]:
    """Return place requests, best first: guarded moves, then drops where the gripper does not fit."""
    sampler = PlacementSampler(robot, attached_object, destination, obstacles, options or PlacementOptions())
    return sampler.sample_requests(attached_object)


class PlacementSampler:
    """Placements of one object at one destination.

    The object's resting poses are evaluated once, so that many grasps of it can be compared.
    """

    def __init__(
        self,
        robot: RobotModel,
        attached_object: AttachedObject,
        destination: Selection,
        obstacles: Array,
        options: PlacementOptions,
    ) -> None:
        """Raise `RefusedError` if `options` are invalid or the object fits nowhere at `destination`."""
        self._offset_m = np.asarray(options.offset_m, dtype=float)
        if not (np.abs(self._offset_m) <= _MAX_OFFSET_M).all() or not math.isfinite(options.yaw or 0.0):
            raise make_refused_error(
                RefusalCode.BAD_NUMBER,
                f"The offset must be within ±{_MAX_OFFSET_M:g} m and the yaw must be finite, "
                f"got {self._offset_m.tolist()} m and {options.yaw}.",
            )
        self._robot = robot
        self._T_base_reference_grasp = attached_object.T_base_tcp
        self._is_measured = attached_object.selection is not None
        self._destination = destination
        self._options = options
        self._max_drop_m = robot.cell.limits.resolve_max_drop(options.max_drop_m)
        self._resting_poses = list(self._iter_resting_poses(attached_object, obstacles))
        if not self._offset_m[:2].any():
            self._resting_poses = _remove_unusable_positions(self._resting_poses, destination)

    def sample_requests(
        self, attached_object: AttachedObject, is_coarse: bool = False
    ) -> list[MotionRequest]:
        """Return place requests for this grasp, best first. `is_coarse` tries fewer positions."""
        candidates = sorted(
            (
                candidate
                for resting_poses in (self._screening_poses if is_coarse else self._resting_poses)
                for candidate in self._evaluate_grasp(attached_object, resting_poses)
            ),
            key=_get_candidate_rank,
        )
        if candidates and candidates[0].tier < PlacementTier.ABOVE_RIM:
            # A placement above the rim would pass the check, and so replace a refused one that is inside.
            candidates = [candidate for candidate in candidates if not _is_above_rim(candidate)]
        offered_candidates = []
        for tier in PlacementTier:
            tier_candidates = [candidate for candidate in candidates if candidate.tier == tier]
            offered_candidates += tier_candidates[:_MAX_CANDIDATES_PER_TIER]
        return [self._build_request(candidate) for candidate in offered_candidates[:MAX_PLACEMENT_CANDIDATES]]

    def screen_grasp(self, attached_object: AttachedObject) -> PlacementCandidate:
        """Return the first guarded placement of this grasp on a subset of the positions, or else the best."""
        candidates = []
        for resting_poses in self._screening_poses:
            candidates.append(self._evaluate_grasp(attached_object, resting_poses)[0])
            if candidates[-1].tier == PlacementTier.GUARDED:
                break
        return min(candidates, key=_get_candidate_rank)

    @functools.cached_property
    def _screening_poses(self) -> list[RestingPoses]:
        screening_poses = []
        for resting_poses in self._resting_poses:
            indices = np.argsort(resting_poses.costs + _TIER_COST * ~resting_poses.is_free)
            indices = indices[: max(1, resting_poses.is_free.sum())]
            stride = math.ceil(len(indices) / _SCREENING_POSITION_COUNT)
            screening_poses.append(resting_poses.select_positions(indices[::stride]))
        return screening_poses

    def _iter_resting_poses(
        self, attached_object: AttachedObject, obstacles: Array
    ) -> Iterator[RestingPoses]:
        destination, options, table_z_m = self._destination, self._options, self._robot.cell.table_z_m
        for oriented_object in compute_placement_orientations(attached_object, options.reorientation):
            region = compute_placement_region(
                destination, options.relation, oriented_object, obstacles, table_z_m
            )
            if self._offset_m[:2].any():
                region = replace(region, positions_m=region.positions_m[:1] + self._offset_m[:2])
            height_map = HeightMap(obstacles, region, destination, oriented_object.height_m, table_z_m)
            is_covered = height_map.ceiling_heights is not None
            yaws = compute_candidate_yaws(oriented_object, region, is_covered)
            if region.peg_yaw is not None:  # At any other yaw, its corners need the play of a square hole.
                yaws = [
                    math.remainder(region.peg_yaw - oriented_object.yaw + turn_count * math.pi / 2, math.tau)
                    for turn_count in range(4)
                ]
            for yaw in yaws if options.yaw is None else [options.yaw]:
                yield evaluate_resting_poses(
                    oriented_object, region, height_map, yaw, destination.measurements.support_z_m, table_z_m
                )

    def _evaluate_grasp(
        self, attached_object: AttachedObject, resting_poses: RestingPoses
    ) -> list[PlacementCandidate]:
        """Return the best candidate, and the best one more than `_MIN_SEPARATION_M` from it."""
        region, oriented_object = resting_poses.region, resting_poses.oriented_object
        positions_m, rest_heights_m = resting_poses.positions_m, resting_poses.rest_heights_m
        T_base_reference = self._T_base_reference_grasp
        R_reorientation = oriented_object.R_base_tcp @ T_base_reference[:3, :3].T
        R_yaw = make_axis_rotation(UP, resting_poses.yaw)
        R_region_tcp = R_yaw @ R_reorientation @ attached_object.T_base_tcp[:3, :3]
        tcp_offset_m = R_yaw @ (
            R_reorientation @ (attached_object.T_base_tcp[:3, 3] - T_base_reference[:3, 3])
            - oriented_object.bottom_center_m
            - (*region.anchor_offset_m, 0.0)
        )
        T_anchor_tcp = make_transform(tcp_offset_m, R_region_tcp)
        width_m = round(attached_object.width_m, 3)
        min_heights_m, max_heights_m = self._compute_height_range(
            resting_poses, transform_points(T_anchor_tcp, sample_gripper_points(self._robot, width_m))
        )
        wall_heights_m = self._compute_wall_limits(
            resting_poses, transform_points(T_anchor_tcp, sample_finger_points(self._robot, width_m))
        )
        # Fingertips that extend almost to the object's bottom may keep that clearance from the surface.
        is_blocked = min_heights_m > rest_heights_m + SURFACE_TOLERANCE_M
        may_miss_floor = min_heights_m > resting_poses.floor_heights_m + 2 * SURFACE_TOLERANCE_M
        may_miss_floor &= not region.is_insertion
        search_floors_m = rest_heights_m if region.is_insertion else resting_poses.floor_heights_m
        is_drop = is_blocked | may_miss_floor | (wall_heights_m > search_floors_m)
        is_drop &= region.relation == "in" or region.is_insertion
        release_heights_m = np.where(
            is_drop, np.maximum(min_heights_m, rest_heights_m + _MIN_SEARCH_M), rest_heights_m
        )
        if region.is_insertion:  # an object that has not entered is not guided as it falls
            is_drop &= release_heights_m < region.rim_z_m
            release_heights_m = np.where(is_drop, release_heights_m, rest_heights_m)
        drop_heights_m = (release_heights_m - resting_poses.floor_heights_m + _MIN_SEARCH_M) * is_drop

        tcp_m = transform_points(
            region.T_base_region, np.column_stack([positions_m, release_heights_m]) + tcp_offset_m
        )
        R_base_tcp = region.T_base_region[:3, :3] @ R_region_tcp
        workspace = self._robot.cell.tcp_bounds
        is_outside = ~compute_box_mask(tcp_m, np.array(workspace.min_m), np.array(workspace.max_m))
        tiers = np.select(
            [
                (is_blocked & ~is_drop)
                | (release_heights_m > max_heights_m)
                | is_outside
                | resting_poses.is_unsupported,
                _compute_above_rim_mask(resting_poses),
                np.maximum(drop_heights_m, resting_poses.tipping_falls_m) > self._max_drop_m,
                ~resting_poses.is_free,
                is_drop,
            ],
            [
                PlacementTier.BLOCKED,
                PlacementTier.ABOVE_RIM,
                PlacementTier.HIGH_DROP,
                PlacementTier.OBSTRUCTED,
                PlacementTier.DROP,
            ],
            PlacementTier.GUARDED,
        )
        radial_directions = self._robot.compute_radial_directions(tcp_m)
        costs = resting_poses.costs + is_drop * (0.3 + 25 * (release_heights_m - rest_heights_m))
        costs += 2.0 * (tiers == PlacementTier.BLOCKED) + 3.0 * is_outside
        costs += np.maximum(-radial_directions @ R_base_tcp[:2, 2], 0) + 3 * max(R_base_tcp[2, 2], 0.0)

        ranks = costs + _TIER_COST * tiers
        best_index = int(ranks.argmin())
        distant_indices = np.flatnonzero(
            np.linalg.norm(positions_m - positions_m[best_index], axis=1) > _MIN_SEPARATION_M
        )
        return [
            PlacementCandidate(
                PlacementTier(tiers[index]),
                float(costs[index]) + 0.15 * rank,
                make_transform(tcp_m[index], R_base_tcp),
                float(drop_heights_m[index]),
                float(max(rest_heights_m[index] - wall_heights_m[index], 0.0)) + _MIN_SEARCH_M,
                resting_poses,
                index,
            )
            for rank, index in enumerate([best_index, *distant_indices[ranks[distant_indices].argsort()[:1]]])
        ]

    def _compute_height_range(self, resting_poses: RestingPoses, points: Array) -> tuple[Array, Array]:
        """Return the lowest and highest anchor heights at which the gripper's `points` fit."""
        height_map = resting_poses.height_map
        cells = height_map.compute_cell_indices(resting_poses.positions_m, points[:, :2])
        point_heights_m = points[:, 2].astype(np.float32)
        min_heights_m = (height_map.dilated_heights.take(cells, mode="clip") - point_heights_m).max(axis=1)
        max_heights_m = np.full(len(cells), np.inf)
        if height_map.ceiling_heights is not None:
            ceiling_heights_m = height_map.ceiling_heights.take(cells, mode="clip")
            max_heights_m = (ceiling_heights_m - point_heights_m).min(axis=1) - _MIN_STANDOFF_M
        return min_heights_m + self._robot.cell.limits.margin_m, max_heights_m

    def _compute_wall_limits(self, resting_poses: RestingPoses, points: Array) -> Array:
        """Return the lowest anchor heights at which the fingers' `points` clear every wall."""
        height_map = resting_poses.height_map
        cells = height_map.compute_cell_indices(resting_poses.positions_m, points[:, :2])
        heights_m = height_map.obstacle_heights.take(cells, mode="clip")
        is_wall = heights_m > resting_poses.region.height_m + SURFACE_TOLERANCE_M
        limits_m = np.where(is_wall, heights_m - points[:, 2], -np.inf).max(axis=1)
        return limits_m + self._robot.cell.limits.margin_m

    def _build_request(self, candidate: PlacementCandidate) -> MotionRequest:
        resting_poses, index = candidate.resting_poses, candidate.position_index
        region = resting_poses.region
        raise_m = float(self._offset_m[2])
        stability = predict_slope_stability(
            resting_poses, resting_poses.positions_m[index], self._destination
        )
        search_m = min(self._compute_search_distance(resting_poses, index), candidate.max_search_m)
        is_drop = candidate.drop_height_m > 0
        fall_height_m = float(resting_poses.tipping_falls_m[index]) or stability.fall_height_m
        drop_height_m = max(candidate.drop_height_m + raise_m, 0.0) if is_drop else fall_height_m
        label_parts = [
            "over the peg" if region.is_over_peg else "insert" if region.is_insertion else region.relation,
            self._options.reorientation or "",
            f"turned {math.degrees(resting_poses.yaw):+.0f}°" if abs(resting_poses.yaw) > 0.02 else "",
            *_iter_position_remarks(resting_poses, index),
            stability.label,
            f"dropped up to {(drop_height_m or 0.0) * 1000:.0f} mm" if is_drop else "",
        ]
        return MotionRequest(
            "place",
            make_transform(UP * raise_m) @ candidate.T_base_tcp,
            target_id=self._destination.id,
            direction=0.0 - region.T_base_region[:3, 2],
            distance_m=search_m + max(raise_m, 0.0),
            allows_drop=is_drop,
            label=", ".join(filter(None, label_parts)),
            score=math.exp(-candidate.cost),
            drop_height_m=drop_height_m,
            max_drop_m=self._options.max_drop_m,
        )

    def _compute_search_distance(self, resting_poses: RestingPoses, index: int) -> float:
        """Return the travel in meters past the expected contact."""
        region = resting_poses.region
        overtravel_m = _CONTACT_SEARCH_M * (2 if region.relation == "in" else 1)
        overtravel_m = overtravel_m if self._is_measured else _UNMEASURED_CONTACT_SEARCH_M
        # The segmentation may overestimate the object's height, but it extends at least down to the fingers.
        tcp_height_m = -resting_poses.oriented_object.bottom_center_m[2]
        overtravel_m = max(overtravel_m, min(tcp_height_m, _MAX_CONTACT_SEARCH_M))
        rest_height_m = resting_poses.rest_heights_m[index]
        return float(
            max(
                overtravel_m + rest_height_m - region.height_m,
                SURFACE_TOLERANCE_M + rest_height_m - resting_poses.floor_heights_m[index],
            )
        )


def _get_candidate_rank(candidate: PlacementCandidate) -> tuple[int, float]:
    return candidate.tier, candidate.cost


def _compute_above_rim_mask(resting_poses: RestingPoses) -> Array:
    """Return the (N,) mask of the positions at which the object rests on contents that fill a container."""
    region = resting_poses.region
    max_height_m = max(region.rim_z_m - _MIN_INSERTION_DEPTH_M, region.height_m + SURFACE_TOLERANCE_M)
    return (resting_poses.rest_heights_m > max_height_m) & (region.relation == "in")


def _is_above_rim(candidate: PlacementCandidate) -> bool:
    return bool(_compute_above_rim_mask(candidate.resting_poses)[candidate.position_index])


def _remove_unusable_positions(all_poses: list[RestingPoses], destination: Selection) -> list[RestingPoses]:
    """Keep only the clicked point of "at" if it is free, and only free positions next to a destination."""
    region = all_poses[0].region
    if region.relation == "at" and any(resting_poses.is_free[0] for resting_poses in all_poses):
        return [resting_poses.select_positions(np.array([0])) for resting_poses in all_poses]
    if not region.is_adjacent:
        return all_poses
    free_poses = [
        resting_poses.select_positions(np.flatnonzero(resting_poses.is_free))
        for resting_poses in all_poses
        if resting_poses.is_free.any()
    ]
    if not free_poses:
        raise make_refused_error(
            RefusalCode.NO_PLACEMENT,
            f"No observed free surface for the object has the relation {region.relation!r} "
            f"to {destination.id}.",
            "Clear that area, or choose another relation.",
        )
    return free_poses


def _iter_position_remarks(resting_poses: RestingPoses, index: int) -> Iterator[str]:
    """Yield the label parts that describe how a position differs from the requested one."""
    region = resting_poses.region
    shift_m = np.linalg.norm(resting_poses.positions_m[index] - region.positions_m[0])
    if region.relation == "at" and shift_m > 0:
        yield f"shifted {shift_m * 1000:.0f} mm"
    if (rise_m := resting_poses.rest_heights_m[index] - region.height_m) > 0.001:
        yield f"on an obstacle {rise_m * 1000:.0f} mm high"
        if resting_poses.tipping_falls_m[index]:
            yield "may tip off it"
    elif resting_poses.is_unsupported[index]:
        yield "may be over an edge"
