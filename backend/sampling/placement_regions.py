"""Computes the candidate positions for a spatial relation to a destination: on, in, at or beside."""

import math
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from backend.common.errors import make_refused_error
from backend.common.geometry import invert_transform, make_axis_rotation, make_transform, transform_points
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.selection import Selection
from backend.perception.objects.cavity import Cavity, find_cavity
from backend.perception.objects.measurement import fit_footprint
from backend.perception.point_cloud import compute_box_mask, compute_footprint_axes
from backend.sampling.object_orientations import OrientedObject
from backend.sampling.poses import UP
from backend.sampling.support_surfaces import (
    Slope,
    extract_ledge_points,
    find_compartment,
    find_slope,
    is_click_on_ledge,
)

SIDE_DIRECTIONS = {"left": (0.0, 1.0), "right": (0.0, -1.0), "front": (1.0, 0.0), "behind": (-1.0, 0.0)}
RELATIONS = ("on", "in", "at", "beside", *SIDE_DIRECTIONS)

_GAPS_M = (0.035, 0.05, 0.02, 0.07, 0.095, 0.12, 0.145)  # to the destination; the first is preferred
_LATERAL_OFFSETS_M = (0.0, 0.015, -0.015, 0.04, -0.04, 0.065, -0.065, 0.09, -0.09)
_MAX_LATERAL_SLOPE = 0.7  # lateral offset per distance from the destination, 35°
_SHIFT_DISTANCES_M = (0.012, 0.025, 0.04, 0.06)  # from an obstructed point
_TOP_LAYER_M = 0.006
_INSERTION_CLEARANCE_RANGE_M = -0.006, 0.02  # opening width minus object width
_POSITIONS_PER_AXIS = 11
_MIN_CONTAINER_DEPTH_M = 0.04
_MIN_BOARD_WIDTH_M = 0.07
_MAX_CENTER_ERROR_M = 0.005
_MIN_RACK_SLOPE_RAD = math.radians(10)
_MIN_BOARD_HEIGHT_M = 0.03  # above the floor of a cavity
_MAX_PLATEAU_HEIGHT_M = 0.012
_PEG_FIT_TOLERANCE_M = 0.006  # depth widens a peg and narrows a hole, each by about this much
_MIN_ROUND_PEG_ROUNDNESS = 0.75  # high, since depth rounds off the corners of a square one
_SURROUNDING_DISTANCE_M = 0.03
_MAX_MISSING_DEPTH_FRACTION = 0.3
_MAX_CLICK_DISTANCE_M = 0.04  # from an opening, such as on its outer wall or a handle


@dataclass(frozen=True, eq=False)
class PlacementRegion:
    """The candidate positions and support height for a placement, in a frame whose z axis is the normal."""

    relation: str
    positions_m: Array  # (N, 2) for the object's anchor; the first is preferred
    height_m: float  # height of the support surface
    yaw: float | None = None  # preferred yaw to align the object with
    is_insertion: bool = False
    anchor_offset_m: Array = field(default_factory=lambda: np.zeros(2))  # from the object's bottom center
    rim_z_m: float = -math.inf  # top of the walls around the positions
    has_edges: bool = False  # the surface may end under some positions
    is_over_peg: bool = False  # the destination passes through the object's hole
    peg_yaw: float | None = None  # of the faces of a peg that is not round
    slope: Slope | None = None
    T_base_region: Array = field(default_factory=lambda: np.eye(4))

    @property
    def is_adjacent(self) -> bool:
        """Whether the positions are next to the destination, on its support."""
        return self.relation == "beside" or self.relation in SIDE_DIRECTIONS


def compute_placement_region(
    destination: Selection,
    relation: str | None,
    oriented_object: OrientedObject,
    obstacles: Array,
    table_z_m: float,
) -> PlacementRegion:
    """Return the region in which oriented_object satisfies relation to destination.

    If relation is None, it is "in" for a hollow destination, "at" for a surface, and otherwise "on".
    Raises `RefusedError` if relation is unknown, or is "in" for a tall destination without a cavity.
    """
    if relation is not None and relation not in RELATIONS:
        raise make_refused_error(
            RefusalCode.BAD_RELATION, f"Unknown relation {relation!r}.", f"Use one of {', '.join(RELATIONS)}."
        )
    measurements = destination.measurements
    if relation == "beside" or relation in SIDE_DIRECTIONS:
        height_m = _estimate_surrounding_height(destination, obstacles, table_z_m)
        positions_m = _sample_adjacent_positions(destination, relation, oriented_object)
        return PlacementRegion(
            relation, positions_m, height_m, has_edges=height_m > table_z_m + _MAX_PLATEAU_HEIGHT_M
        )
    if relation == "at" or destination.is_surface:
        return _compute_point_region(destination, oriented_object, table_z_m)
    if relation != "in" and (peg_region := _find_peg_region(destination, oriented_object)):
        return peg_region

    cavity = (
        find_cavity(destination.points, obstacles, measurements.top_z_m)
        if measurements.cavity_depth_m
        else None
    )
    # Gaps between the samples at the upper edge of a slope may be measured as a cavity.
    is_into_container = relation == "in" and measurements.cavity_depth_m > _MIN_CONTAINER_DEPTH_M
    slope = None if is_into_container else find_slope(destination)
    if slope and relation == "in" and slope.angle_rad < _MIN_RACK_SLOPE_RAD:
        slope = None  # the rounded edge of a hole that was not measured
    if slope and (cavity is None or slope.upward_fraction > 0.5):
        return _compute_slope_region(destination, slope, oriented_object)
    cavity = find_compartment(destination, obstacles, cavity is not None) or cavity
    ledge_points = extract_ledge_points(destination) if is_click_on_ledge(destination) else None
    if cavity and _is_cavity_intended(destination, relation, cavity, ledge_points, oriented_object):
        _validate_clicked_cavity(destination, cavity)
        return _compute_cavity_region(destination, cavity, oriented_object)
    if ledge_points is not None:
        return _compute_face_region(ledge_points, destination.point_m[:2], oriented_object)
    if relation == "in" and measurements.extent_m[2] > 0.02:
        cause = f"No opening was measured in {destination.id}."
        raise make_refused_error(
            RefusalCode.NOT_HOLLOW, cause, 'Place "on" it, or "at" a point of its floor.'
        )
    return _compute_top_region(destination, oriented_object)


def _validate_clicked_cavity(destination: Selection, cavity: Cavity) -> None:
    """Raise `RefusedError` if the click may mean another compartment, whose divider depth lacks."""
    distance_m = math.dist(destination.point_m[:2], cavity.center_m) - cavity.radius_m
    if (
        destination.measurements.missing_depth_fraction > _MAX_MISSING_DEPTH_FRACTION
        and distance_m > _MAX_CLICK_DISTANCE_M
    ):
        raise make_refused_error(
            RefusalCode.NOT_HOLLOW,
            f"Depth shows no compartment of {destination.id} at the click. The measured opening is "
            f"{distance_m * 1000:.0f} mm away.",
            "Click the opening in a camera that looks down into it.",
        )


def _is_cavity_intended(
    destination: Selection,
    relation: str | None,
    cavity: Cavity,
    ledge_points: Array | None,
    oriented_object: OrientedObject,
) -> bool:
    """Return whether the object goes to the floor of `cavity`, rather than on a clicked ledge or the top."""
    if ledge_points is not None:
        inset_m = cv2.pointPolygonTest(cavity.outline_m, destination.point_m[:2].tolist(), True)
        height_above_floor_m = destination.point_m[2] - destination.measurements.top_z_m + cavity.depth_m
        # The outline of a cavity has rounded corners.
        is_on_floor = inset_m > -0.3 * cavity.radius_m and height_above_floor_m < _MIN_BOARD_HEIGHT_M
        # Part of a shelf may be measured as a cavity. A narrow ledge is a handle or a flange.
        is_board = fit_footprint(ledge_points[:, :2])[1][1] > _MIN_BOARD_WIDTH_M
        if (is_board and not is_on_floor) or (inset_m < 0 and relation == "on"):
            return False
    # "on" a plate and "in" a tray both place the object on the floor of the cavity.
    clearance_m = 2 * cavity.radius_m - oriented_object.size_m[1]
    return relation != "on" or clearance_m > _INSERTION_CLEARANCE_RANGE_M[1]


def _compute_top_region(destination: Selection, oriented_object: OrientedObject) -> PlacementRegion:
    measurements = destination.measurements
    top_points = destination.points[destination.points[:, 2] > measurements.top_z_m - _TOP_LAYER_M, :2]
    center_m, size_m, _, _ = fit_footprint(top_points)
    if (size_m > 0.75 * measurements.extent_m[:2]).all():
        center_m = measurements.center_m[:2]  # more accurate, because it includes the side points
    positions_m = _sample_grid_positions(
        center_m, cv2.convexHull(top_points.astype(np.float32))[:, 0], oriented_object.size_m[0] / 2
    )
    return PlacementRegion(
        "on",
        positions_m,
        measurements.top_z_m,
        measurements.yaw if measurements.roundness < 0.5 else None,
        anchor_offset_m=oriented_object.body_offset_m,
    )


def _compute_point_region(
    destination: Selection, oriented_object: OrientedObject, table_z_m: float
) -> PlacementRegion:
    """Return the clicked point, followed by the positions to use if it is obstructed."""
    slope = None if destination.is_surface or destination.normal[2] < 0.75 else find_slope(destination)
    T_base_region = _compute_slope_frame(slope) if slope else np.eye(4)
    point_m = transform_points(invert_transform(T_base_region), destination.point_m)
    return PlacementRegion(
        "at",
        _sample_shifted_positions(point_m[:2]),
        float(slope.centroid_m[2] if slope else point_m[2]),
        anchor_offset_m=oriented_object.body_offset_m,
        has_edges=bool(destination.point_m[2] > table_z_m + _MAX_PLATEAU_HEIGHT_M),
        slope=slope,
        T_base_region=T_base_region,
    )


def _compute_face_region(
    face_points: Array, preferred_m: Array | None, oriented_object: OrientedObject
) -> PlacementRegion:
    """Return positions on the level face of (N, 3) `face_points`. `preferred_m` defaults to its center."""
    face_xy = face_points[:, :2].astype(np.float32)
    center_m, _, yaw, roundness = fit_footprint(face_xy)
    positions_m = _sample_grid_positions(
        center_m, cv2.convexHull(face_xy)[:, 0], oriented_object.size_m[1] / 2
    )
    return PlacementRegion(
        "on",
        positions_m
        if preferred_m is None
        else np.concatenate([_sample_shifted_positions(preferred_m), positions_m]),
        float(np.median(face_points[:, 2])),
        yaw if roundness < 0.5 else None,
        anchor_offset_m=oriented_object.body_offset_m,
        has_edges=True,
    )


def _compute_slope_frame(slope: Slope) -> Array:
    """Return the smallest rotation about the centroid of `slope` that takes the z axis to its normal."""
    R = make_axis_rotation(np.cross(UP, slope.normal), slope.angle_rad)
    return make_transform(slope.centroid_m - R @ slope.centroid_m, R)


def _compute_slope_region(
    destination: Selection, slope: Slope, oriented_object: OrientedObject
) -> PlacementRegion:
    T_base_region = _compute_slope_frame(slope)
    T_region_base = invert_transform(T_base_region)
    is_top_face = slope.points[:, 2].max() > destination.measurements.top_z_m - _TOP_LAYER_M
    region = _compute_face_region(
        transform_points(T_region_base, slope.points),
        None if is_top_face else transform_points(T_region_base, destination.point_m)[:2],
        oriented_object,
    )
    return replace(region, slope=slope, T_base_region=T_base_region)


def _find_peg_region(destination: Selection, oriented_object: OrientedObject) -> PlacementRegion | None:
    """Return the region that puts the object's hole over the top of `destination`, if the top fits in it."""
    hole = oriented_object.hole
    if hole is None:
        return None
    measurements = destination.measurements
    points = destination.points
    tip_xy = points[points[:, 2] > measurements.top_z_m - min(0.02, measurements.extent_m[2] / 2), :2]
    if len(tip_xy) < 4:
        return None
    center_m, size_m, yaw, roundness = fit_footprint(tip_xy)
    if size_m[0] > 2 * hole.radius_m + _PEG_FIT_TOLERANCE_M:
        return None
    peg_radius_m = max(hole.radius_m, float(size_m[0]) / 2 + _TOP_LAYER_M)
    distances_m = np.linalg.norm(points[:, :2] - center_m, axis=1)
    is_base = (distances_m > peg_radius_m) & (distances_m < oriented_object.size_m[0] / 2)
    is_base &= destination.normals[:, 2] > 0.75
    return PlacementRegion(
        "on",
        center_m[None],
        float(np.median(points[is_base, 2])) if is_base.sum() > 20 else measurements.support_z_m,
        is_insertion=True,
        anchor_offset_m=hole.center_m,
        rim_z_m=measurements.top_z_m,
        is_over_peg=True,
        peg_yaw=yaw if roundness < _MIN_ROUND_PEG_ROUNDNESS else None,
    )


def _compute_cavity_region(
    destination: Selection, cavity: Cavity, oriented_object: OrientedObject
) -> PlacementRegion:
    measurements = destination.measurements
    floor_m = measurements.top_z_m - min(cavity.depth_m, measurements.extent_m[2])
    _, _, yaw, roundness = fit_footprint(cavity.outline_m)
    region = PlacementRegion("in", cavity.center_m[None], floor_m, rim_z_m=measurements.top_z_m)
    if (
        _INSERTION_CLEARANCE_RANGE_M[0]
        < 2 * cavity.radius_m - oriented_object.size_m[1]
        < _INSERTION_CLEARANCE_RANGE_M[1]
    ):
        # The outline of a small hole is noisy, and most holes are aligned with the part that contains them.
        yaw = measurements.yaw if measurements.roundness < 0.5 and cavity.radius_m < 0.03 else yaw
        anchor_offset_m = (
            oriented_object.body_offset_m if roundness > 0.5 else oriented_object.bounds_offset_m
        )
        if math.dist(cavity.center_m, measurements.center_m[:2]) < _MAX_CENTER_ERROR_M:
            # These are two estimates of one point, with independent errors of about 2 mm.
            region = replace(region, positions_m=(cavity.center_m + measurements.center_m[:2])[None] / 2)
        return replace(region, yaw=yaw, is_insertion=True, anchor_offset_m=anchor_offset_m)
    # A wider object can only rest on the walls, and the lowest of those may be at any side.
    inset_m = oriented_object.size_m[1] / 2 if oriented_object.size_m[1] < 2 * cavity.radius_m else 0.0
    return replace(
        region,
        positions_m=_sample_grid_positions(cavity.center_m, cavity.outline_m, inset_m),
        yaw=yaw if roundness < 0.5 else None,
        anchor_offset_m=oriented_object.bounds_offset_m,
    )


def _sample_shifted_positions(position_m: Array) -> Array:
    """Return the (2,) `position_m`, followed by rings of positions around it."""
    bearings = np.arange(12) * math.pi / 6
    shifts_m = np.multiply.outer(_SHIFT_DISTANCES_M, np.column_stack([np.cos(bearings), np.sin(bearings)]))
    return position_m + np.concatenate([np.zeros((1, 2)), shifts_m.reshape(-1, 2)])


def _sample_grid_positions(center_m: Array, outline_m: Array, inset_m: float) -> Array:
    """Return center_m followed by the grid positions that are at least inset_m inside outline_m."""
    step_m = max(0.012, float(np.ptp(outline_m, axis=0).max()) / _POSITIONS_PER_AXIS)
    offsets_m = (np.arange(_POSITIONS_PER_AXIS) - _POSITIONS_PER_AXIS // 2) * step_m
    grid = center_m + np.stack(np.meshgrid(offsets_m, offsets_m), axis=-1).reshape(-1, 2)
    contour = outline_m.astype(np.float32)
    return np.array(
        [
            center_m,
            *(position for position in grid if cv2.pointPolygonTest(contour, position, True) >= inset_m),
        ]
    )


def _estimate_surrounding_height(destination: Selection, obstacles: Array, table_z_m: float) -> float:
    """Return the height of the support of `destination`, or of a thin mat that surrounds it."""
    measurements = destination.measurements
    if measurements.support_z_m > table_z_m + _MAX_PLATEAU_HEIGHT_M:
        return measurements.support_z_m
    half_extent_m = measurements.extent_m[:2] / 2 + _SURROUNDING_DISTANCE_M
    low_points = obstacles[obstacles[:, 2] < table_z_m + _MAX_PLATEAU_HEIGHT_M]
    local_xy = (low_points[:, :2] - measurements.center_m[:2]) @ compute_footprint_axes(measurements.yaw)
    inner_half_extent_m = measurements.extent_m[:2] / 2 + _TOP_LAYER_M
    is_around = compute_box_mask(local_xy, -half_extent_m, half_extent_m) & ~compute_box_mask(
        local_xy, -inner_half_extent_m, inner_half_extent_m
    )
    sectors = (np.arctan2(*local_xy[is_around].T) // (math.pi / 4)).astype(int) % 8
    is_surrounded = np.count_nonzero(np.bincount(sectors) >= 5) >= 6
    return float(np.median(low_points[is_around, 2])) if is_surrounded else measurements.support_z_m


def _sample_adjacent_positions(
    destination: Selection, relation: str, oriented_object: OrientedObject
) -> Array:
    measurements = destination.measurements
    bearings = measurements.yaw + np.arange(8) * math.pi / 4
    directions = (
        [SIDE_DIRECTIONS[relation]]
        if relation in SIDE_DIRECTIONS
        else [compute_footprint_axes(bearing)[:, 0] for bearing in bearings]
    )
    object_radius_m = float(
        np.linalg.norm(oriented_object.outline_m - oriented_object.bottom_center_m[:2], axis=1).max()
    )
    positions = []
    for direction in np.array(directions):
        edge_distance_m = np.percentile(
            (destination.points[:, :2] - measurements.center_m[:2]) @ direction, 99
        )
        positions += [
            measurements.center_m[:2] + direction * distance_m + direction[::-1] * (1, -1) * lateral_offset_m
            for lateral_offset_m in (_LATERAL_OFFSETS_M if relation in SIDE_DIRECTIONS else (0.0,))
            for distance_m in edge_distance_m + object_radius_m + np.array(_GAPS_M)
            if abs(lateral_offset_m) <= _MAX_LATERAL_SLOPE * abs(distance_m)
        ]
    return np.array(positions)
