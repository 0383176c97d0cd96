"""Samples pairs of grasps with which two arms lift one object."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from backend.common.serialization import Array
from backend.domain.selection import Selection
from backend.perception.objects.payload import extend_payload_points
from backend.perception.point_cloud import compute_footprint_axes, compute_proximity_mask
from backend.robot.model import RobotModel
from backend.sampling.grip_force import compute_center_of_mass
from backend.sampling.local_grasps import (
    GripperShape,
    LocalGrasp,
    build_tilted_rotations,
    compute_similar_mask,
    find_local_grasps,
)

_TILTS_DEG = (0, 25)
_BEARINGS_DEG = range(0, 360, 90)
_FINE_BEARINGS_DEG = range(0, 180, 15)
_END_INSET_M = 0.09  # of the center of a search from the end of a long object
_MAX_POOL_SIZE = 400
_MIN_SPAN_M = 0.1
_IDEAL_SPAN_M = 0.34
_SPAN_COST_PER_M = 2.0
_MAX_IMBALANCE = 0.3  # of the weight, by which one gripper's share may differ from half
_IMBALANCE_COST = 3.0
_MAX_LEVER_M = 0.03  # of the center of mass from the line between the grippers, which only the pads resist
_LEVER_COST_PER_M = 25.0
# Of a closing axis across the line between the grippers. The finger that touches first then turns the object
# in the other gripper, whose pads slip and make it chatter on its support.
_TWIST_COST = 0.5
_TILT_COST_PER_RAD = 0.5
_REACH_COST_PER_M = 1.0
_MIN_CLEARANCE_M = 0.04  # between the grippers
_MIN_SEPARATION_M = 0.02
_MAX_PAIR_COUNT = 150  # of distinct pairs
_PART_DISTANCE_M = 0.012
_MIN_PART_FRACTION = 0.5
_OUTLINE_TOLERANCE_M = 0.01
_MAX_TOP_NOISE_M = 0.01


def find_handles(body: Selection, objects: Sequence[Selection]) -> list[Selection]:
    """Return those of `objects` that are part of the payload of `body` and extend past its outline."""
    if body.payload_points is None:
        return []
    measurements = body.measurements
    axes = compute_footprint_axes(measurements.yaw)

    def is_handle(part: Selection) -> bool:
        assert body.payload_points is not None
        offsets_m = np.abs((part.points[:, :2] - measurements.center_m[:2]) @ axes)
        is_outside = (offsets_m > measurements.extent_m[:2] / 2 + _OUTLINE_TOLERANCE_M).any(axis=1)
        is_payload = compute_proximity_mask(part.points, body.payload_points, _PART_DISTANCE_M)
        return bool(min(is_outside.mean(), is_payload.mean()) > _MIN_PART_FRACTION)

    return [part for part in objects if part.id != body.id and is_handle(part)]


def merge_parts(body: Selection, handles: Sequence[Selection], scene_points: Array) -> Selection:
    """Return one selection of everything that moves with `body`, with its measurements.

    That includes the `scene_points` just above its top, which are depth noise and would block its lift.
    """
    heights_m = scene_points[:, 2] - body.measurements.top_z_m
    top_points = scene_points[(heights_m > 0) & (heights_m < _MAX_TOP_NOISE_M)].astype(np.float32)
    top_points = top_points[compute_proximity_mask(top_points, body.points, _MAX_TOP_NOISE_M)]
    if len(top_points):
        body = replace(body, payload_points=extend_payload_points(body, top_points))
    parts = [body.with_payload, *handles]
    return replace(
        parts[0],
        points=np.concatenate([part.points for part in parts]),
        normals=np.concatenate([part.normals for part in parts]),
        colors=np.concatenate([part.colors for part in parts]),
    )


def iter_grasp_pairs(
    robots: Sequence[RobotModel], body: Selection, parts: Sequence[Selection], scene_points: Array
) -> Iterator[tuple[LocalGrasp, LocalGrasp, float]]:
    """Yield a grasp on `parts` for each of two `robots`, and the cost of the pair, best first.

    The center of mass of `body` lies near the middle of the line between the two.
    """
    pools = [_sample_pool(robots[0], parts, scene_points)]
    is_same_gripper = (
        robots[0].end_effector == robots[1].end_effector
        and robots[0].cell.gripper.model == robots[1].cell.gripper.model
    )
    pools.append(pools[0] if is_same_gripper else _sample_pool(robots[1], parts, scene_points))
    if not all(pools):
        return
    pose_sets = [np.array([grasp.T_base_tcp for grasp in pool]) for pool in pools]
    costs = _compute_pair_costs(robots, pools, compute_center_of_mass(body)[:2])
    for _ in range(_MAX_PAIR_COUNT):
        row, column = np.unravel_index(costs.argmin(), costs.shape)
        if not math.isfinite(costs[row, column]):
            return
        first, second = pools[0][row], pools[1][column]
        yield first, second, float(costs[row, column])
        similar_masks = (
            compute_similar_mask(grasp, poses, _MIN_SEPARATION_M)
            for grasp, poses in zip((first, second), pose_sets, strict=True)
        )
        costs[np.ix_(*similar_masks)] = np.inf


def has_gripper_clearance(robots: Sequence[RobotModel], first: LocalGrasp, second: LocalGrasp) -> bool:
    """Return whether the grippers of two `robots` are far enough apart to move at the same time."""
    shape = GripperShape(robots[0], first.T_base_tcp, first.width_m)
    return shape.measure_clearance(robots[1], second, _MIN_CLEARANCE_M) >= _MIN_CLEARANCE_M


def _sample_pool(robot: RobotModel, parts: Sequence[Selection], scene_points: Array) -> list[LocalGrasp]:
    grasps = []
    for part in parts:
        measurements = part.measurements
        rotations = build_tilted_rotations(measurements.yaw, _TILTS_DEG[1:], _BEARINGS_DEG)
        rotations += build_tilted_rotations(measurements.yaw, _TILTS_DEG[:1], _FINE_BEARINGS_DEG)
        long_axis = np.array([math.cos(measurements.yaw), math.sin(measurements.yaw), 0])
        offset_m = max(measurements.extent_m[0] / 2 - _END_INSET_M, 0.0)
        top_m = np.append(
            measurements.center_m[:2], max(measurements.top_z_m - 0.02, measurements.center_m[2])
        )
        for distance_m in sorted({offset_m, -offset_m}):
            grasps += find_local_grasps(robot, part, top_m + long_axis * distance_m, rotations, scene_points)
    grasps = [
        grasp._replace(cost=grasp.cost + _TILT_COST_PER_RAD * math.acos(min(-grasp.T_base_tcp[2, 2], 1)))
        for grasp in grasps
    ]
    return sorted(grasps, key=lambda grasp: grasp.cost)[:_MAX_POOL_SIZE]


def _compute_pair_costs(
    robots: Sequence[RobotModel], pools: Sequence[list[LocalGrasp]], center_m: Array
) -> Array:
    """Return the (N, M) costs of all pairs, which are infinite for those that cannot balance the object."""
    first_m, second_m = positions_m = [
        np.array([grasp.T_base_tcp[:2, 3] for grasp in pool]) for pool in pools
    ]
    first_costs, second_costs = (
        np.array([grasp.cost for grasp in pool])
        + _REACH_COST_PER_M * np.linalg.norm(arm_positions_m - robot.T_world_base[:2, 3], axis=1)
        for robot, pool, arm_positions_m in zip(robots, pools, positions_m, strict=True)
    )
    spans_m = second_m - first_m[:, None]
    lengths_m = np.maximum(np.linalg.norm(spans_m, axis=2), 1e-6)
    offsets_m = (center_m - first_m)[:, None]
    imbalances = np.abs((offsets_m * spans_m).sum(axis=2) / lengths_m**2 - 0.5)
    levers_m = np.abs(_compute_cross_products(offsets_m, spans_m)) / lengths_m
    costs = first_costs[:, None] + second_costs + _IMBALANCE_COST * imbalances + _LEVER_COST_PER_M * levers_m
    costs += _SPAN_COST_PER_M * np.maximum(_IDEAL_SPAN_M - lengths_m, 0)
    first_axes, second_axes = (np.array([grasp.T_base_tcp[:2, 1] for grasp in pool]) for pool in pools)
    for closing_axes in (first_axes[:, None], second_axes):
        costs += _TWIST_COST * np.abs(_compute_cross_products(closing_axes, spans_m)) / lengths_m
    is_balanced = (lengths_m > _MIN_SPAN_M) & (imbalances < _MAX_IMBALANCE) & (levers_m < _MAX_LEVER_M)
    return np.where(is_balanced, costs, np.inf)


def _compute_cross_products(first: Array, second: Array) -> Array:
    """Return the z components of the cross products of two broadcast (..., 2) arrays."""
    return np.asarray(first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0])
