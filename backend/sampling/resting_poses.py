"""Evaluates where the object itself can rest in a placement region, regardless of how it is grasped."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from backend.common.geometry import make_axis_rotation
from backend.common.serialization import Array
from backend.sampling.height_map import CELL_SIZE_M, SURFACE_TOLERANCE_M, HeightMap
from backend.sampling.object_orientations import OrientedObject
from backend.sampling.placement_regions import PlacementRegion
from backend.sampling.poses import UP

_PLATEAU_HEIGHT_M = 0.0025  # on the table, whose own points are not in the obstacle map
_MIN_PLATEAU_CELL_COUNT = 4
_RAISED_PLATEAU_HEIGHT_M = 0.005  # on other surfaces, where it must exceed the sensor noise
_RAISED_PLATEAU_FRACTION = 0.3  # of the footprint
_MIN_SUPPORTED_FRACTION = 0.7  # of the footprint
_MAX_RIM_OFFSET_M = 0.015  # from the middle of a container
_MIN_OBSERVED_FLOOR_FRACTION = 0.2
_NEIGHBOR_DISTANCE_M = 0.008
_WALL_NOISE_M = 0.004
_DOWNHILL_COST_PER_M = 30.0
_PREFERRED_CLEARANCE_M = 0.025  # stereo depth loses up to 10 mm of a neighbor's far side
_BEARINGS_RAD = np.linspace(0, math.tau, 8, endpoint=False)
_DIRECTIONS = np.array([np.cos(_BEARINGS_RAD), np.sin(_BEARINGS_RAD)])


@dataclass(frozen=True, eq=False)
class RestingPoses:
    """The object at one orientation and yaw. Each array has one row for each candidate position."""

    region: PlacementRegion
    height_map: HeightMap
    oriented_object: OrientedObject
    yaw: float
    positions_m: Array  # (N, 2) of the anchor
    rest_heights_m: Array  # of the highest support under the footprint
    floor_heights_m: Array  # lowest height at which the object may come to rest
    tipping_falls_m: Array  # off an obstacle that does not lie around the object's center; otherwise 0
    is_obstructed: Array  # something other than the surface is under or in the footprint
    is_unsupported: Array  # too little of the surface was observed under the footprint
    costs: Array

    @property
    def is_free(self) -> Array:
        """Mask of the positions at which the object rests on the expected surface."""
        return ~(self.is_obstructed | self.is_unsupported)

    def select_positions(self, indices: Array) -> RestingPoses:
        """Return a copy that has only the positions at `indices`."""
        return replace(
            self,
            positions_m=self.positions_m[indices],
            rest_heights_m=self.rest_heights_m[indices],
            floor_heights_m=self.floor_heights_m[indices],
            tipping_falls_m=self.tipping_falls_m[indices],
            is_obstructed=self.is_obstructed[indices],
            is_unsupported=self.is_unsupported[indices],
            costs=self.costs[indices],
        )


def compute_candidate_yaws(
    oriented_object: OrientedObject, region: PlacementRegion, is_covered: bool
) -> list[float]:
    """Return the rotations about the region's normal to try. A covered region has few open directions."""
    free_angles = np.arange(12) * math.pi / 6 if is_covered else np.arange(8) * math.pi / 4
    if region.slope and oriented_object.can_roll and oriented_object.is_oblong:
        # A cylinder cannot roll along its axis. One that is laid down keeps its base lowest.
        downhill_yaw = math.atan2(region.slope.normal[1], region.slope.normal[0])
        base_yaw = oriented_object.base_yaw
        angles = downhill_yaw - (
            oriented_object.yaw + np.array([0, math.pi]) if base_yaw is None else np.array([base_yaw])
        )
    elif region.yaw is None or oriented_object.is_round:
        angles = free_angles
    else:
        quarter_turns = (0, 2) if region.is_insertion and oriented_object.is_oblong else range(4)
        angles = region.yaw - oriented_object.yaw + np.array(quarter_turns) * math.pi / 2
        if not region.is_insertion:
            angles = np.append(angles, free_angles if is_covered else np.radians([0, 45, -45, 90, -90]))
    wrapped_angles = (angles + math.pi) % math.tau - math.pi
    return [
        angle
        for index, angle in enumerate(wrapped_angles.tolist())
        if not (np.abs(wrapped_angles[:index] - angle) < 0.1).any()
    ]


def evaluate_resting_poses(
    oriented_object: OrientedObject,
    region: PlacementRegion,
    height_map: HeightMap,
    yaw: float,
    lowest_z_m: float,
    table_z_m: float,
) -> RestingPoses:
    """Evaluate each position of `region` at `yaw`. An unobserved floor may be as low as `lowest_z_m`."""
    positions_m = region.positions_m
    anchor_m = oriented_object.bottom_center_m[:2] + region.anchor_offset_m
    footprint_m = _sample_polygon_interior(
        (oriented_object.outline_m - anchor_m) @ make_axis_rotation(UP, yaw)[:2, :2].T
    )
    contact_area_m = footprint_m
    if region.relation == "in":  # sensor noise widens both the object and the walls that taper around it
        radii_m = np.maximum(np.linalg.norm(footprint_m, axis=1, keepdims=True), _WALL_NOISE_M)
        contact_area_m = footprint_m * (1 - _WALL_NOISE_M / radii_m)
    cells = height_map.compute_cell_indices(positions_m, contact_area_m)
    neighborhood_m = footprint_m * (1 + _NEIGHBOR_DISTANCE_M / np.abs(footprint_m).max())
    neighborhood_cells = height_map.compute_cell_indices(positions_m, neighborhood_m)
    support_heights_m = height_map.support_heights.take(cells, mode="clip")
    highest_support_m = support_heights_m.max(axis=1)
    is_on_obstacle = highest_support_m > region.height_m + SURFACE_TOLERANCE_M
    if region.relation != "in":
        is_on_obstacle |= _compute_plateau_mask(support_heights_m, region.height_m, table_z_m)
    is_on_obstacle &= not region.is_insertion
    rest_heights_m = np.where(is_on_obstacle, highest_support_m, region.height_m)
    highest_obstacle_m = height_map.obstacle_heights.take(cells, mode="clip").max(axis=1)
    is_obstructed = is_on_obstacle | (
        (highest_obstacle_m > region.height_m + SURFACE_TOLERANCE_M) & (not region.is_insertion)
    )
    if region.is_adjacent or region.relation == "at":  # depth underestimates the outline of a low object
        nearby_heights_m = height_map.support_heights.take(neighborhood_cells, mode="clip")
        is_low = nearby_heights_m < region.height_m + 2 * SURFACE_TOLERANCE_M
        low_heights_m = np.where(is_low, nearby_heights_m, -np.inf)
        is_obstructed |= _compute_plateau_mask(low_heights_m, region.height_m, table_z_m)
    if height_map.ceiling_heights is not None:
        lowest_ceiling_m = height_map.ceiling_heights.take(cells, mode="clip").min(axis=1)
        is_obstructed |= lowest_ceiling_m < rest_heights_m + oriented_object.height_m

    closed_heights_m = height_map.closed_heights.take(cells, mode="clip")
    supported_fractions = (np.abs(closed_heights_m - region.height_m) < SURFACE_TOLERANCE_M).mean(axis=1)
    is_unsupported = (supported_fractions < _MIN_SUPPORTED_FRACTION) & region.has_edges
    # The apparent floor of a container may be a sloping wall or its contents, and the real floor lower.
    is_floor_known = (supported_fractions > _MIN_OBSERVED_FLOOR_FRACTION) & ~is_on_obstacle
    is_floor_known |= region.relation != "in"
    floor_heights_m = np.where(is_floor_known, region.height_m, min(lowest_z_m, region.height_m))

    is_tipping = is_on_obstacle & ~_compute_balanced_mask(closed_heights_m, rest_heights_m, contact_area_m)
    distances_m = np.linalg.norm(positions_m - positions_m[0], axis=1)
    # A bowl stands on less than its footprint, so it falls off a rim unless it is centered on it.
    is_on_rim = (np.abs(rest_heights_m - region.rim_z_m) < SURFACE_TOLERANCE_M) & (region.relation == "in")
    is_tipping |= is_on_obstacle & is_on_rim & (distances_m > _MAX_RIM_OFFSET_M)
    tipping_falls_m = (rest_heights_m - region.height_m) * is_tipping

    neighbor_heights_m = height_map.dilated_heights.take(neighborhood_cells, mode="clip").max(axis=1)
    costs = {"beside": 1.0, "at": 12.0}.get(region.relation, 4.0) * distances_m + 0.08 * abs(yaw)
    if region.slope:  # depth may miss a lip at the lower edge, so a downhill shift is the last choice
        downhill_xy = region.slope.normal[:2] / np.linalg.norm(region.slope.normal[:2])
        costs += _DOWNHILL_COST_PER_M * ((positions_m - positions_m[0]) @ downhill_xy).clip(0)
    if region.has_edges:  # a short shift is better than an overhang
        costs += 1 - supported_fractions
    costs += 25 * (rest_heights_m - region.height_m)
    costs += 0.25 * (neighbor_heights_m > rest_heights_m + SURFACE_TOLERANCE_M)
    if region.relation == "in" and is_on_obstacle[0]:  # contents occupy the center
        clearances_m = height_map.clearances.take(cells, mode="clip").min(axis=1)
        costs += 0.4 * (1 - clearances_m / _PREFERRED_CLEARANCE_M).clip(0)
    costs += 0.5 * (1 - supported_fractions) * region.has_edges
    if region.yaw is not None and not oriented_object.is_round:
        costs += 0.1 * abs(math.sin(2 * (region.yaw - oriented_object.yaw - yaw)))
    return RestingPoses(
        region,
        height_map,
        oriented_object,
        yaw,
        positions_m,
        rest_heights_m,
        floor_heights_m,
        tipping_falls_m,
        is_obstructed,
        is_unsupported,
        costs,
    )


def _compute_balanced_mask(heights_m: Array, rest_heights_m: Array, offsets_m: Array) -> Array:
    """Return the mask of the rows of (positions, cells) heights whose highest cells surround the center.

    `offsets_m` are the (cells, 2) positions of the columns.
    """
    is_top = heights_m > rest_heights_m[:, None] - SURFACE_TOLERANCE_M
    is_past_center = (offsets_m - offsets_m.mean(axis=0)) @ _DIRECTIONS > CELL_SIZE_M / 2
    return (is_top @ is_past_center).all(axis=1)


def _compute_plateau_mask(support_heights_m: Array, surface_z_m: float, table_z_m: float) -> Array:
    """Return the mask of the rows of (positions, cells) heights that cover a low object, such as a dish."""
    if surface_z_m < table_z_m + _PLATEAU_HEIGHT_M:
        is_raised = support_heights_m > max(surface_z_m, table_z_m) + _PLATEAU_HEIGHT_M
        return is_raised.sum(axis=1) >= _MIN_PLATEAU_CELL_COUNT
    is_raised = support_heights_m > surface_z_m + _RAISED_PLATEAU_HEIGHT_M
    return is_raised.mean(axis=1) > _RAISED_PLATEAU_FRACTION


def _sample_polygon_interior(outline_m: Array) -> Array:
    """Return points that cover a convex outline at a spacing of about one cell."""
    min_corner = outline_m.min(axis=0)
    vertices = np.rint((outline_m - min_corner) / CELL_SIZE_M).astype(np.int32)
    mask = np.zeros(vertices.max(axis=0)[::-1] + 1, np.uint8)
    cv2.fillConvexPoly(mask, vertices, (1,))
    return min_corner + np.argwhere(mask)[:, ::-1] * CELL_SIZE_M + 1e-6
