"""Assesses whether the pads hold the target at any grasp pose: sampled, edited, taught or generated."""

import math
from typing import NamedTuple

import numpy as np

from backend.common.serialization import Array
from backend.domain.selection import Selection
from backend.perception.point_cloud import compute_footprint_axes
from backend.robot.model import RobotModel
from backend.sampling.antipodal.pad_contacts import measure_pad_contacts
from backend.sampling.antipodal.records import GRASP_DTYPE
from backend.sampling.antipodal.search import get_finger_geometry
from backend.sampling.grasp_target import get_completed_shape
from backend.sampling.grip_force import compute_holding_forces
from backend.sampling.object_footprint import can_roll
from backend.sampling.rim_pinch import RimPinch, find_rim_pinch
from backend.sampling.wall_alignment import compute_misaligned_mask

OFF_AXIS_DEFECT = "The widest section of the object is beside the pads, so they would squeeze it out."

_MIN_OVERLAP_M = 0.005  # or a quarter of the height of a lower object
_MIN_LATERAL_OVERLAP_M = 0.003
# In simulation, round objects slip out at a wedge of about 0.33 and at a taper of about 0.6.
_MAX_WEDGE = 0.27
_MIN_WEDGE_WIDTH_M = 0.028  # a stereo camera rounds a narrower part off
_MAX_TAPER = 0.52
_MIN_CIRCLE_ROUNDNESS = 0.7
# Depth barely resolves a small outline, so a cylinder of this size can measure less round.
_MAX_UNRESOLVED_SIZE_M = 0.035
_MIN_UNRESOLVED_ROUNDNESS = 0.4
_MAX_CIRCLE_ASPECT_RATIO = 1.4
_SECTION_HALF_HEIGHT_M = 0.008
_AXIS_MARGIN_M = 0.002  # from the edge of the pads; an axis is measured no better
_MIN_WEDGE_DIAMETER_M = 0.05  # normals are too noisy to show the wedge of a smaller circle
_MIN_ROLLING_DEPTH_FRACTION = 0.35  # of the diameter, below the top
_TOP_ERROR_M = 0.0015  # of the measured height, which decides whether a thin rod creeps out of the pads
_MIN_VERTICAL_COSINE = 0.9
_MIN_ALIGNMENT = 0.5  # less means that no face was measured at a pad, so its slope is unknown


class GraspAssessment(NamedTuple):
    """Contact of the pads with the completed shape of the target."""

    grasp: Array  # (1,) `GRASP_DTYPE` record with the contact fields, in the TCP frame
    overlap_m: float  # length of pad that the target covers; 0 if nothing is between the pads
    holding_force_n: float  # estimated grip force that gravity requires
    defect: str | None  # why the target would slip out at any grip force
    rim_pinch: RimPinch | None = None  # set on the rim of a dish


def assess_grasp(
    robot: RobotModel, selection: Selection, T_base_tcp: Array, width_m: float
) -> GraspAssessment:
    """Assess the grasp of `selection` at `T_base_tcp`, with the fingers closing from `width_m`."""
    fingers = get_finger_geometry(robot)
    shape = get_completed_shape(selection)
    R = T_base_tcp[:3, :3].astype(np.float32)
    offsets_m = shape.points - T_base_tcp[:3, 3].astype(np.float32)
    indices = np.flatnonzero(np.abs(offsets_m @ R[:, 0]) <= fingers.pad_half_width_m)
    points = np.ascontiguousarray(np.hstack([offsets_m[indices] @ R, shape.normals[indices] @ R]).T)
    grasp = np.zeros(1, GRASP_DTYPE)
    grasp["min_y_m"], grasp["max_y_m"] = -width_m / 2, width_m / 2
    measure_pad_contacts(points, np.array([[0, len(indices)]]), fingers, grasp)
    grasp["gripper_width_m"] = width_m
    if pinch := find_rim_pinch(selection, fingers, T_base_tcp, width_m):
        holding_force_n = pinch.compute_holding_force(selection, fingers)
        defect = _find_overlap_defect(selection, pinch.overlap_m)
        overlap_m = min(pinch.overlap_m, fingers.pad_length_m)
        return GraspAssessment(grasp, overlap_m, holding_force_n, defect, pinch)
    overlap_m = min(float(grasp["overlap_m"][0]), fingers.face_length_m)
    if not overlap_m:
        return GraspAssessment(grasp, 0.0, 0.0, None)
    holding_force_n = compute_holding_forces(
        selection, fingers, grasp, T_base_tcp[None, :3, 3], T_base_tcp[None, :3, :3]
    )[0]
    tip_offset_m = robot.compute_fingertip_offset(float(grasp["contact_width_m"][0]))
    enclosed_x_m = points[0, (np.abs(points[1]) <= width_m / 2) & (points[2] <= tip_offset_m)]
    lateral_overlap_m = fingers.pad_half_width_m - float(
        np.abs(enclosed_x_m).min(initial=fingers.pad_half_width_m)
    )
    axis_offset_m, diameter_m = _measure_round_section(
        selection, shape.points, T_base_tcp, fingers.max_width_m
    )
    if defect := _find_overlap_defect(selection, overlap_m):
        return GraspAssessment(grasp, overlap_m, float(holding_force_n), defect)
    if lateral_overlap_m < min(_MIN_LATERAL_OVERLAP_M, fingers.pad_half_width_m / 2):
        defect = f"Only {lateral_overlap_m * 1000:.1f} mm of the edge of the pads would touch the object."
    elif compute_misaligned_mask(
        selection.measurements, grasp["contact_width_m"], T_base_tcp[None, :3, 3], T_base_tcp[None, :3, 1]
    )[0]:
        defect = "The pads are askew to the container's wall or on its corner, so they would jam and turn it."
    elif abs(axis_offset_m[0]) > fingers.pad_half_width_m - _AXIS_MARGIN_M or (
        diameter_m > _MIN_WEDGE_DIAMETER_M
        and grasp["contact_width_m"][0] > _MIN_WEDGE_WIDTH_M
        and grasp["alignment"][0] > _MIN_ALIGNMENT
        and abs(grasp["wedge"][0]) > _MAX_WEDGE
    ):
        defect = OFF_AXIS_DEFECT
    elif (
        axis_offset_m[2] > tip_offset_m - _AXIS_MARGIN_M
        or (grasp["alignment"][0] > _MIN_ALIGNMENT and grasp["taper"][0] > _MAX_TAPER)
        or _is_above_rolling_axis(selection, T_base_tcp, tip_offset_m, fingers.pad_half_width_m)
    ):
        defect = "The widest section of the object is beyond the fingertips, so they would squeeze it out."
    return GraspAssessment(grasp, overlap_m, float(holding_force_n), defect)


def compute_axis_shortfall(robot: RobotModel, selection: Selection, T_base_tcp: Array) -> float:
    """Return how far in meters the fingertips must advance to pass the axis of an upright round object."""
    if abs(T_base_tcp[2, 2]) > _MIN_VERTICAL_COSINE:
        return 0.0
    points = get_completed_shape(selection).points
    axis_offset_m, diameter_m = _measure_round_section(
        selection, points, T_base_tcp, robot.gripper.max_width_m
    )
    if math.isinf(diameter_m):
        return 0.0
    shortfall_m = float(axis_offset_m[2]) + _AXIS_MARGIN_M - robot.compute_fingertip_offset(diameter_m)
    return shortfall_m + _AXIS_MARGIN_M if shortfall_m > 0 else 0.0


def _find_overlap_defect(selection: Selection, overlap_m: float) -> str | None:
    min_overlap_m = min(_MIN_OVERLAP_M, selection.measurements.extent_m[2] / 4)
    if overlap_m >= min_overlap_m:
        return None
    return (
        f"The pads overlap the object by only {overlap_m * 1000:.1f} mm "
        f"of the {min_overlap_m * 1000:.1f} mm required."
    )


def _is_above_rolling_axis(
    selection: Selection, T_base_tcp: Array, tip_offset_m: float, pad_half_width_m: float
) -> bool:
    """Return whether the pads end so high on a lying rod or a ball that they would wedge it downward."""
    measurements = selection.measurements
    lowest_z_m = T_base_tcp[2, 3] + tip_offset_m * T_base_tcp[2, 2] - pad_half_width_m * abs(T_base_tcp[2, 0])
    diameter_m = min(measurements.extent_m[1:])
    min_depth_m = min(_MIN_ROLLING_DEPTH_FRACTION * diameter_m + _TOP_ERROR_M, diameter_m / 2)
    max_z_m = measurements.top_z_m - min_depth_m
    return bool(lowest_z_m > max_z_m) and not measurements.cavity_depth_m and can_roll(selection, np.eye(3))


def _measure_round_section(
    selection: Selection, points: Array, T_base_tcp: Array, max_diameter_m: float
) -> tuple[Array, float]:
    """Return the (3,) TCP-frame offset to the vertical axis of a round section at the pads, and its diameter.

    `points` are those of the completed shape of `selection`. Without one, return zeros and infinity.
    """
    measurements = selection.measurements
    section_m = points[np.abs(points[:, 2] - T_base_tcp[2, 3]) < _SECTION_HALF_HEIGHT_M, :2]
    is_unresolved = measurements.extent_m[0] < _MAX_UNRESOLVED_SIZE_M
    min_roundness = _MIN_UNRESOLVED_ROUNDNESS if is_unresolved else _MIN_CIRCLE_ROUNDNESS
    if measurements.roundness <= min_roundness or measurements.cavity_depth_m or not len(section_m):
        return np.zeros(3), math.inf
    axes = compute_footprint_axes(measurements.yaw)
    coordinates_m = section_m @ axes
    size_m = np.ptp(coordinates_m, axis=0)
    if size_m.max() > min(max_diameter_m, _MAX_CIRCLE_ASPECT_RATIO * size_m.min()):
        return np.zeros(3), math.inf
    center_m = axes @ (coordinates_m.min(axis=0) + size_m / 2)
    return (center_m - T_base_tcp[:2, 3]) @ T_base_tcp[:2, :3], float(size_m.max())
