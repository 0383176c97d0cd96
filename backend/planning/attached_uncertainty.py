"""What the model of the attached object does not guarantee, and so what the speed limits must allow for."""

import itertools
import math

import numpy as np

from backend.collision.checker import CollisionChecker
from backend.collision.object_geometry import AttachedGeometry, build_selection_solid
from backend.collision.proximity import compute_path_proximity
from backend.common.geometry import make_transform
from backend.common.serialization import Array
from backend.domain.proposal import AttachedObject, PathSegment
from backend.domain.selection import Selection
from backend.perception.point_cloud import compute_footprint_axes

_UNKNOWN_SHAPE_ERROR_M = 0.11  # how far an object may extend past a model that depth contradicts
_SWUNG_RIM_ERROR_M = 0.011  # a container swings in the grip, and depth barely shows its far rim
_HIDDEN_PART_ERROR_M = 0.011  # the outline of an unseen part is only assumed to continue that of the model
_CORNER_GAPS_M = (0.006, 0.009, 0.012, 0.015)  # the first is the usual rounding by stereo depth
_FACE_PERCENTILES = (2, 98)
_MAX_CLOSING_AXIS_Z = 0.5
_MAX_BOX_ROUNDNESS = 0.8
_MAX_COMPACT_WIDTH_M = 0.08


def estimate_model_error(attached_object: AttachedObject, segment: PathSegment) -> float:
    """Return how far in meters `attached_object` may extend past its model, beyond the sensor's error."""
    selection = attached_object.selection
    if attached_object.is_shape_unknown:
        return _UNKNOWN_SHAPE_ERROR_M
    if selection is None or selection.shape is not None:
        return 0.0
    if selection.measurements.cavity_depth_m:
        return 0.0 if segment.allows_target_contact else _SWUNG_RIM_ERROR_M
    return _measure_missing_corner(selection, attached_object.T_base_tcp[:3, 1])


def compute_hidden_part_travel(
    checker: CollisionChecker, attached_object: AttachedObject, segment: PathSegment, range_m: float
) -> Array:
    """Return the (N,) `attached_travel_m` of the part that may be hidden below the object's bottom.

    Copies of the object's model, lowered in steps of at most its height, cover that part.
    """
    travel_m = np.zeros(len(segment.joint_waypoints))
    geometry, length_m = checker.attached_geometry, attached_object.hidden_length_m
    if geometry is None or not length_m:
        return travel_m
    range_m += _HIDDEN_PART_ERROR_M
    step_m = max(float(np.ptp(geometry.solid.surface_points_m[:, 2])), range_m)
    for depth_m in np.linspace(0, length_m, 1 + math.ceil(length_m / step_m))[1:]:
        lowered_geometry = AttachedGeometry(
            geometry.solid,
            geometry.T_hand_solid @ make_transform((0, 0, -depth_m)),
            geometry.radius_m + depth_m,
        )
        lowered_checker = CollisionChecker(
            checker.collision_model, checker.obstacles, lowered_geometry, False
        )
        path_kinematics = lowered_checker.compute_kinematics(segment.joint_waypoints, segment.width_m)
        proximity = compute_path_proximity(lowered_checker, path_kinematics, "free", range_m, range_m)
        travel_m = np.maximum(travel_m, proximity.attached_travel_m)
    return travel_m


def get_cushioning_mass(attached_object: AttachedObject) -> float | None:
    """Return the mass in kg by which a light object softens its impact, or None if it may not.

    A wide object can land on many points at once, which passes on the impact of the whole arm.
    """
    selection = attached_object.selection
    is_wide = selection is not None and _measure_model_width(selection) > _MAX_COMPACT_WIDTH_M
    return None if is_wide else attached_object.mass_kg


def _measure_model_width(selection: Selection) -> float:
    """Return the short side in meters of the footprint of all that is carried.

    The measurements omit parts that were added after the lift, such as the lid under a knob.
    """
    measurements = selection.measurements
    coordinates_m = selection.points[:, :2] @ compute_footprint_axes(measurements.yaw)
    sides_m = np.ptp(np.percentile(coordinates_m, _FACE_PERCENTILES, axis=0), axis=0)
    return float(max(measurements.extent_m[1], sides_m.min()))


def _measure_missing_corner(selection: Selection, closing_axis: Array) -> float:
    """Return how much of a corner the model lacks, in meters, if the object is a box between the pads.

    The pads turn a box until it is square to them, and depth can miss a corner or give it a wrong yaw.
    """
    measurements = selection.measurements
    if measurements.roundness > _MAX_BOX_ROUNDNESS or abs(closing_axis[2]) > _MAX_CLOSING_AXIS_Z:
        return 0.0
    axes = compute_footprint_axes(math.atan2(closing_axis[1], closing_axis[0]))
    bounds_m = np.percentile(selection.points[:, :2] @ axes, _FACE_PERCENTILES, axis=0)
    corners_m = np.insert(
        np.array(list(itertools.product(*bounds_m.T))) @ axes.T, 2, measurements.center_m[2], axis=1
    )
    solid = build_selection_solid(selection)
    gap_m = next(
        (gap_m for gap_m in _CORNER_GAPS_M if solid.contains_points(corners_m, gap_m).all()),
        _CORNER_GAPS_M[-1],
    )
    return gap_m - _CORNER_GAPS_M[0]
