"""Scores sampled grasps, and selects a diverse set of the best."""

import math
from typing import NamedTuple

import numpy as np

from backend.common.serialization import Array
from backend.domain.proposal import DEFAULT_GRIP_FORCE_N
from backend.domain.selection import ObjectMeasurements
from backend.perception.point_cloud import compute_footprint_axes
from backend.robot.model import RobotModel
from backend.sampling.grasp_evidence import compute_part_mask
from backend.sampling.grasp_target import SENSOR_ERROR_M, GraspTarget, get_completed_shape, is_flat
from backend.sampling.poses import DOWN
from backend.sampling.wall_alignment import compute_prying_risks, compute_tilt_excesses, find_wall_tilt

MAX_GRASP_CANDIDATES = 40

_COST_RANKED_COUNT = 16  # the remaining candidates add approaches and heights that these lack
_MIN_SEPARATION_M = 0.022
_MIN_SEPARATION_RAD = math.radians(24)
_CONFINED_SEPARATION_FRACTION = 0.2
_HIGH_GRASP_DEPTH_M = 0.013  # of the TCP below the object's top
_MAX_COST_RANGE = 1.2
_REPEATED_APPROACH_COST = 0.06  # per better candidate with the same approach direction
_NARROW_PART_COST = 0.4  # of a part without width; it falls to 0 at `_WIDE_PART_M`
_WIDE_PART_M = 0.04
_MAX_BOX_ROUNDNESS = 0.6
_UNCERTAIN_AXIS_COST = 0.3
_LONG_AXIS_COST = 0.4
_MIN_ELONGATION = 1.5  # of the footprint
_WALL_SKEW_COST = 1.0
_WALL_TILT_COST_PER_RAD = 2.5
_MAX_PRYING_COST = 2.0  # exceeds the cost of a shallow pinch between close neighbors
_BOX_NORMAL_COST_WEIGHT = 0.3
_MAX_BOX_WIDTH_ERROR_M = 0.012  # between the contact width and the side of the footprint
_MAX_BOX_SKEW_RAD = math.radians(12)
_TILT_COST_PER_RAD = 0.35
_MIN_TILT_COST = 0.17  # exceeds the cost difference that depth noise causes between equivalent grasps
_MAX_VERTICAL_TILT_RAD = math.radians(5)


class GraspSet(NamedTuple):
    """Grasps of one target, as parallel arrays."""

    grasps: Array  # (N,) `GRASP_DTYPE` records
    offsets_m: Array  # (N, 3) of the TCP from the target's center_m, in base frame axes
    rotations: Array  # (N, 3, 3)
    holding_forces_n: Array  # (N,) grip force that gravity requires; 0 if the target is not lifted
    costs: Array  # (N,)

    def merge(self, other: GraspSet) -> GraspSet:
        """Return the grasps of both sets."""
        return GraspSet(*map(np.concatenate, zip(self, other, strict=True)))

    def select(self, mask: Array) -> GraspSet:
        """Return the grasps at which the (N,) `mask` is set."""
        return GraspSet(*(values.compress(mask, axis=0) for values in self))


def compute_grasp_costs(robot: RobotModel, target: GraspTarget, grasp_set: GraspSet) -> Array:
    """Return the risk that each grasp fails, without the cost of its slow motion near surfaces."""
    grasps, offsets_m, rotations, holding_forces_n, _ = grasp_set
    measurements = target.selection.measurements
    closing_axes = rotations[:, :, 1]
    approach_axes = rotations[:, :, 2]
    distances_m = np.linalg.norm(offsets_m, axis=1)
    costs = grasps["cost"] + 0.4 * (grasps["clearance_m"] < SENSOR_ERROR_M)  # a finger might hit the object
    if target.handle:
        approach_angles = np.arccos(np.clip(approach_axes @ -target.handle.panel_normal, -1, 1))
        return np.asarray(costs + 12 * distances_m + 0.7 * approach_angles)
    is_part = compute_part_mask(measurements, grasps["contact_width_m"], closing_axes)
    if measurements.cavity_depth_m:
        costs += _compute_wall_tilt_costs(target, grasp_set, is_part)
    if not measurements.cavity_depth_m and not target.is_at_click:
        costs += _NARROW_PART_COST * is_part * np.maximum(1 - grasps["contact_width_m"] / _WIDE_PART_M, 0)
    if (uncertain_axis := get_completed_shape(target.selection).uncertain_axis) is not None:
        costs += _UNCERTAIN_AXIS_COST * np.square(closing_axes @ uncertain_axis)
    # A center of mass off the closing axis causes torque about that axis, which the pads resist least.
    lever_arms_m = np.abs(offsets_m[:, 0] * closing_axes[:, 1] - offsets_m[:, 1] * closing_axes[:, 0])
    costs += 12 * distances_m if target.is_at_click else 12 * lever_arms_m + 2 * distances_m
    costs += 0.3 * np.maximum(holding_forces_n / DEFAULT_GRIP_FORCE_N - 1, 0)
    tilts_rad = np.arccos(np.clip(approach_axes @ DOWN, -1, 1))
    # The rim of a container may slope, so a small tilt there is not attributed to noise.
    min_tilt_cost = 0.0 if measurements.cavity_depth_m else _MIN_TILT_COST
    costs += np.maximum(_TILT_COST_PER_RAD * tilts_rad, min_tilt_cost * (tilts_rad > _MAX_VERTICAL_TILT_RAD))
    costs += 0.25 * np.abs(closing_axes[:, 2])
    # Local normals are noisy and rounded off at corners, but the axes of the whole footprint are not.
    yaw_offsets = np.arctan2(closing_axes[:, 1], closing_axes[:, 0]) - measurements.yaw
    is_boxy = measurements.roundness < _MAX_BOX_ROUNDNESS
    if measurements.cavity_depth_m:  # pads that are skewed to a thin wall twist the container, and jam
        radial_offsets_m = target.center_m + offsets_m - measurements.center_m
        wall_yaws = (
            0 if is_boxy else np.arctan2(radial_offsets_m[:, 1], radial_offsets_m[:, 0]) - measurements.yaw
        )
        costs += _WALL_SKEW_COST * np.abs(np.sin(2 * (yaw_offsets - wall_yaws))) * is_part
    else:
        costs += 0.4 * np.abs(np.sin(2 * yaw_offsets)) * (is_flat(target.selection) | (is_boxy & ~is_part))
        if measurements.extent_m[0] > _MIN_ELONGATION * measurements.extent_m[1]:
            # A thin part that depth misses, such as a tool's shaft, usually extends from an end.
            costs += _LONG_AXIS_COST * np.square(
                closing_axes[:, :2] @ compute_footprint_axes(measurements.yaw)[:, 0]
            )
        visibility_costs = 0.3 * (1 - grasps["visibility"])
        # Depth noise tilts the normals of a box's planar faces enough to outweigh the lever arm.
        is_across_box = is_boxy & _compute_span_mask(measurements, grasps["contact_width_m"], closing_axes)
        discounts = (1 - _BOX_NORMAL_COST_WEIGHT) * (grasps["normal_cost"] + visibility_costs)
        costs += visibility_costs - discounts * is_across_box
    # Penalize approaches toward the robot base.
    radial_direction = robot.compute_radial_directions(target.center_m)
    return np.asarray(costs + 0.4 * np.maximum(-approach_axes[:, :2] @ radial_direction, 0))


def _compute_wall_tilt_costs(target: GraspTarget, grasp_set: GraspSet, is_on_wall: Array) -> Array:
    """Return the cost of the angle between the pads and a container, by which it rotates when lifted."""
    local_costs = _WALL_TILT_COST_PER_RAD * np.abs(grasp_set.grasps["tilt"])
    selection = target.selection
    if find_wall_tilt(selection) is None:
        return local_costs
    positions_m = target.center_m + grasp_set.offsets_m
    closing_axes = grasp_set.rotations[:, :, 1]
    risks = compute_prying_risks(selection, grasp_set.grasps["contact_width_m"], positions_m, closing_axes)
    excesses_rad = compute_tilt_excesses(selection, positions_m, closing_axes).clip(0)
    return np.where(
        is_on_wall, _MAX_PRYING_COST * risks + _WALL_TILT_COST_PER_RAD * excesses_rad, local_costs
    )


def _compute_span_mask(
    measurements: ObjectMeasurements, contact_widths_m: Array, closing_axes: Array
) -> Array:
    """Return the mask of the grasps whose pads touch two opposite sides of the footprint rectangle."""
    axis_cosines = np.abs(closing_axes[:, :2] @ compute_footprint_axes(measurements.yaw))
    is_aligned = axis_cosines > math.cos(_MAX_BOX_SKEW_RAD)
    has_side_width = np.abs(contact_widths_m[:, None] - measurements.extent_m[:2]) < _MAX_BOX_WIDTH_ERROR_M
    return np.asarray((is_aligned & has_side_width).any(axis=1))


def select_distinct_grasps(
    target: GraspTarget, grasp_set: GraspSet, is_confined: bool
) -> list[tuple[float, int]]:
    """Return the cost and index of each candidate, best first.

    After the best distinct grasps come the best of each approach and height that those lack, since a
    destination may admit only one of them. If the target `is_confined`, even a small difference makes a
    grasp distinct, since it may decide the path check.
    """
    separation_fraction = _CONFINED_SEPARATION_FRACTION if is_confined else 1.0
    offsets_m = grasp_set.offsets_m
    closing_axes = np.ascontiguousarray(grasp_set.rotations[:, :, 1])
    approach_axes = np.ascontiguousarray(grasp_set.rotations[:, :, 2])
    costs = grasp_set.costs + grasp_set.grasps["proximity_cost"]
    group_keys = _compute_group_keys(target, grasp_set)
    # Prying grasps stay in range, because the arm may reach no other.
    cost_range = _MAX_COST_RANGE + (_MAX_PRYING_COST if find_wall_tilt(target.selection) else 0.0)
    is_duplicate = costs >= costs.min() + cost_range
    is_group_selected = is_duplicate.copy()
    candidates: list[tuple[float, int]] = []
    for is_excluded, max_count in (
        (is_duplicate, _COST_RANKED_COUNT),
        (is_group_selected, MAX_GRASP_CANDIDATES),
    ):
        while len(candidates) < max_count and not is_excluded.all():
            index = int(np.where(is_excluded, np.inf, costs).argmin())
            candidates.append((max(costs[index], candidates[-1][0] if candidates else 0.0), index))
            approach_cosines = approach_axes @ approach_axes[index]
            has_similar_rotation = np.minimum(
                approach_cosines, np.abs(closing_axes @ closing_axes[index])
            ) > math.cos(_MIN_SEPARATION_RAD * separation_fraction)
            differences_m = offsets_m - offsets_m[index]
            is_near = (
                np.einsum("ij,ij->i", differences_m, differences_m)
                < (_MIN_SEPARATION_M * separation_fraction) ** 2
            )
            is_duplicate |= has_similar_rotation & is_near
            is_group_selected |= group_keys == group_keys[index]
            costs[approach_cosines > 0.99] += _REPEATED_APPROACH_COST
    return candidates


def _compute_group_keys(target: GraspTarget, grasp_set: GraspSet) -> Array:
    """Return an integer that identifies the approach kind, bearing and height range of each grasp."""
    measurements = target.selection.measurements
    rotations = grasp_set.rotations
    approach_kinds = np.digitize(np.degrees(np.arccos(np.clip(-rotations[:, 2, 2], -1, 1))), (5, 15, 70))
    is_top = approach_kinds == 0
    axes = np.where(is_top[:, None], rotations[:, :, 1], rotations[:, :, 2])
    octants = np.rint((np.arctan2(axes[:, 1], axes[:, 0]) - measurements.yaw) / (math.pi / 4)).astype(int)
    is_high = target.center_m[2] + grasp_set.offsets_m[:, 2] > measurements.top_z_m - _HIGH_GRASP_DEPTH_M
    return np.asarray((approach_kinds * 8 + octants % np.where(is_top, 4, 8)) * 2 + is_high)
