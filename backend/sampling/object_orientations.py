"""In-hand pose estimation for the attached object, and its candidate orientations for placement."""

import math
from dataclasses import replace

import cv2
import numpy as np

from backend.common.errors import make_refused_error
from backend.common.geometry import make_axis_rotation, make_transform
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array, value_type
from backend.domain.proposal import AttachedObject
from backend.domain.selection import Selection
from backend.perception.objects.cavity import find_cavity
from backend.perception.objects.measurement import fit_footprint
from backend.perception.objects.shape_completion import complete_shape
from backend.perception.point_cloud import compute_footprint_axes
from backend.robot.model import RobotModel
from backend.sampling.antipodal.search import get_finger_geometry
from backend.sampling.object_footprint import (
    MIN_CYLINDER_ROUNDNESS,
    Opening,
    PlanarMask,
    can_roll,
    find_body_center,
    find_hole,
)
from backend.sampling.options import Reorientation
from backend.sampling.poses import UP
from backend.sampling.rim_pinch import find_rim_pinch

_DEFAULT_HALF_EXTENT_M = 0.03  # for an attached object without measurements
_MIN_BODY_OPENING_FRACTION = 0.65  # of the width; a narrower opening may be one of several compartments
_MIN_CENTER_OFFSET_M = 0.005
_MIN_LIFT_HEIGHT_M = 0.05  # above the grasp pose
_MAX_WALL_THICKNESS_M = 0.015
_MIN_SWING_RAD = math.radians(12)  # smaller angles may be noise in the normals
_MIN_OBLONG_ASPECT_RATIO = 1.25
_END_LENGTH_FRACTION = 0.15  # of an object's length


@value_type
class OrientedObject:
    """The attached object in one orientation. Offsets are relative to the TCP, in base frame axes."""

    R_base_tcp: Array
    bottom_center_m: Array  # (3,) center of the bottom face
    outline_m: Array  # (N, 2) convex hull in the xy plane
    size_m: Array  # (2,) long and short sides of the footprint
    yaw: float
    is_round: bool
    height_m: float
    # (2,) offsets from `bottom_center_m` to the centers of the body without appendages and of the outline
    body_offset_m: Array
    bounds_offset_m: Array
    hole: Opening | None = None  # vertical hole; its center is relative to `bottom_center_m`
    can_roll: bool = False
    base_yaw: float | None = None  # bearing of the end that it stood on, if it is being laid down

    @property
    def is_oblong(self) -> bool:
        """Whether the footprint has a distinct long axis, whose bearing is `yaw`."""
        return bool(self.size_m[0] > _MIN_OBLONG_ASPECT_RATIO * self.size_m[1])


def compute_placement_orientations(
    attached_object: AttachedObject, reorientation: Reorientation | None
) -> list[OrientedObject]:
    """Return the candidate orientations for placing attached_object.

    If reorientation is None, the only candidate is the orientation in which the object was grasped.
    """
    R = attached_object.T_base_tcp[:3, :3]
    selection = attached_object.selection
    if selection is None:
        if reorientation:
            raise make_refused_error(
                RefusalCode.UNKNOWN_OBJECT,
                "The attached object was never measured, so it cannot be reoriented.",
            )
        default_outline_m = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)]) * _DEFAULT_HALF_EXTENT_M
        return [
            OrientedObject(
                R,
                -UP * _DEFAULT_HALF_EXTENT_M,
                default_outline_m,
                np.ptp(default_outline_m, axis=0),
                0.0,
                True,
                2 * _DEFAULT_HALF_EXTENT_M,
                np.zeros(2),
                np.zeros(2),
            )
        ]

    measurements = selection.measurements
    tcp_m = attached_object.T_base_tcp[:3, 3]
    points = selection.points - tcp_m
    center_m = measurements.center_m - tcp_m
    orientations = []
    for R_reorientation, height_m in _compute_reorientations(selection, reorientation, R[:, 1]):
        xy = (points @ R_reorientation.T)[:, :2].astype(np.float32)
        bottom_center_m = R_reorientation @ center_m - UP * height_m / 2
        bounds_center_m, size_m, yaw, roundness = fit_footprint(xy)
        body_center_m, hole = None, None
        is_reoriented = not np.array_equal(R_reorientation, np.eye(3))
        is_laid_down = is_reoriented and reorientation == "lying"
        base_axis = R_reorientation @ -UP
        if is_reoriented:  # assume that the unobserved bottom mirrors the top
            xy = np.concatenate([xy, 2 * bottom_center_m[:2].astype(np.float32) - xy])
            bounds_center_m = bottom_center_m[:2]
        else:
            footprint = PlanarMask(xy)
            body_center_m, hole = find_body_center(footprint), find_hole(footprint)
            # The footprint of a mug has gaps where no camera sees its rim or its floor.
            cavity = measurements.cavity_depth_m and find_cavity(
                selection.points, points[:0], measurements.top_z_m
            )
            if cavity and 2 * cavity.radius_m > _MIN_BODY_OPENING_FRACTION * size_m[1]:
                body_center_m = cavity.center_m - tcp_m[:2]
            height_m = max(height_m, float(np.percentile(points[:, 2], 99) - bottom_center_m[2]))
        orientations.append(
            OrientedObject(
                R_reorientation @ R,
                bottom_center_m,
                cv2.convexHull(xy)[:, 0].astype(float),
                size_m,
                yaw,
                roundness > 0.6,
                height_m,
                _compute_center_offset(body_center_m, bottom_center_m),
                _compute_center_offset(bounds_center_m, bottom_center_m),
                hole and Opening(hole.center_m - bottom_center_m[:2], hole.radius_m),
                can_roll(selection, R_reorientation),
                math.atan2(base_axis[1], base_axis[0]) if is_laid_down else None,
            )
        )
    return orientations


def _compute_center_offset(center_m: Array | None, bottom_center_m: Array) -> Array:
    """Return the (2,) offset to `center_m`, or zero if it is None or within the measurement error."""
    offset_m = np.zeros(2) if center_m is None else center_m - bottom_center_m[:2]
    return offset_m * (np.linalg.norm(offset_m) > _MIN_CENTER_OFFSET_M)


def compensate_swing(
    robot: RobotModel, attached_object: AttachedObject, T_base_tcp: Array, width_m: float
) -> AttachedObject:
    """Return attached_object with its grasp pose corrected for rotation after lifting.

    A container wall that is grasped at an angle aligns with the finger pads once the container is lifted.
    """
    selection = attached_object.selection
    T_base_grasp = attached_object.T_base_tcp
    is_lifted = (
        not attached_object.is_supported and T_base_tcp[2, 3] - T_base_grasp[2, 3] > _MIN_LIFT_HEIGHT_M
    )
    if attached_object.resting_grasp or not (
        is_lifted and selection and selection.measurements.cavity_depth_m and width_m < _MAX_WALL_THICKNESS_M
    ):
        return attached_object
    if pinch := find_rim_pinch(selection, get_finger_geometry(robot), T_base_grasp):
        if pinch.pivot_rad < _MIN_SWING_RAD:
            return attached_object
        return replace(attached_object, T_base_tcp=pinch.T_base_aligned, width_m=width_m)
    completed_shape = complete_shape(selection, np.empty((0, 3)))
    local_points = (completed_shape.points - T_base_grasp[:3, 3]) @ T_base_grasp[:3, :3]
    normals = completed_shape.normals @ T_base_grasp[:3, :3]
    pad_half_extents_m = (
        robot.end_effector.finger_width_m / 2,
        _MAX_WALL_THICKNESS_M,
        robot.fingertip_offset_m,
    )
    wall_normals = normals[
        (np.abs(local_points) < pad_half_extents_m).all(axis=1) & (np.abs(normals[:, 1]) > 0.6)
    ]
    wall_tilt_rad = (
        float(np.median(np.arctan(wall_normals[:, 2] / wall_normals[:, 1])))
        if len(wall_normals) >= 10
        else 0.0
    )
    if abs(wall_tilt_rad) < _MIN_SWING_RAD:
        return attached_object
    T_base_swung = make_transform(
        T_base_grasp[:3, 3], T_base_grasp[:3, :3] @ make_axis_rotation((1, 0, 0), wall_tilt_rad)
    )
    return replace(attached_object, T_base_tcp=T_base_swung, width_m=width_m)


def compute_base_directions(selection: Selection) -> list[Array]:
    """Return the horizontal unit vectors toward the ends on which a lying object could stand.

    The result has the wider end, or both ends if their widths are similar.
    """
    measurements = selection.measurements
    longitudinal_m, lateral_m = (selection.points[:, :2] @ compute_footprint_axes(measurements.yaw)).T
    end_masks = (
        longitudinal_m > longitudinal_m.max() - _END_LENGTH_FRACTION * np.ptp(longitudinal_m),
        longitudinal_m < longitudinal_m.min() + _END_LENGTH_FRACTION * np.ptp(longitudinal_m),
    )
    front_width_m, rear_width_m = (
        np.ptp(np.percentile(lateral_m[end_mask], [5, 95])) for end_mask in end_masks
    )
    long_axis = np.array([*compute_footprint_axes(measurements.yaw)[:, 0], 0.0])
    return [
        long_axis * sign
        for sign, end_width_m, opposite_width_m in (
            (1, front_width_m, rear_width_m),
            (-1, rear_width_m, front_width_m),
        )
        if end_width_m > 0.85 * opposite_width_m
    ]


def is_lying(selection: Selection) -> bool:
    """Return whether the footprint of selection is longer than its height."""
    return bool(selection.measurements.extent_m[0] > selection.measurements.extent_m[2])


def _compute_reorientations(
    selection: Selection, reorientation: Reorientation | None, closing_axis: Array
) -> list[tuple[Array, float]]:
    """Return rotations in base frame axes, each with the resulting object height in meters.

    A cylinder lies down about `closing_axis` or across it, so that the fingers end on its sides.
    """
    length_m, width_m, height_m = selection.measurements.extent_m
    if reorientation == "upright" and is_lying(selection):
        return [
            (make_axis_rotation(np.cross(UP, base_direction), math.pi / 2), length_m)
            for base_direction in compute_base_directions(selection)
        ]
    if reorientation == "lying" and height_m > width_m:
        is_cylinder = selection.measurements.roundness > MIN_CYLINDER_ROUNDNESS
        yaw = math.atan2(closing_axis[1], closing_axis[0]) if is_cylinder else selection.measurements.yaw
        long_axis, short_axis = np.pad(compute_footprint_axes(yaw).T, ((0, 0), (0, 1)))
        axes = ((long_axis, width_m), (-long_axis, width_m), (short_axis, length_m), (-short_axis, length_m))
        return [(make_axis_rotation(axis, math.pi / 2), new_height_m) for axis, new_height_m in axes]
    if reorientation not in (None, "upright", "lying"):
        raise make_refused_error(
            RefusalCode.BAD_TURN, f"{reorientation!r} is no way to turn an object.", "Use upright or lying."
        )
    return [(np.eye(3), height_m)]
