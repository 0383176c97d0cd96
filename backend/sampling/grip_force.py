"""Estimates the grip force that holds an object against gravity, from its shape or a weighing."""

import math

import numpy as np

from backend.common.physical_constants import GRAVITY_M_S2
from backend.common.serialization import Array
from backend.domain.proposal import DEFAULT_GRIP_FORCE_N
from backend.domain.selection import Selection
from backend.robot.model import RobotModel
from backend.sampling.antipodal.records import FingerGeometry
from backend.sampling.grasp_target import apply_weighed_center, get_completed_shape

_SOLID_DENSITY_KG_M3 = 500.0  # between a box of crackers and a can of soup
_WALL_DENSITY_KG_M2 = 6.0  # 2.5 mm of ceramic
_MAX_MASS_KG = 0.6  # larger objects are mostly air
_FRICTION_COEFFICIENT = 0.7
_FRICTION_RADIUS_RATIO = 0.38  # mean distance from the center of a square patch, over its side
_FORCE_STEP_N = 5.0
_SAFETY_FACTOR = 2.0  # covers acceleration, and errors of the mass and the overlap
_WEIGHED_SAFETY_FACTOR = 1.4


def estimate_mass(selection: Selection) -> float:
    """Return the mass in kilograms of `selection`: as weighed, or else typical of its shape."""
    if selection.weighing:
        return selection.weighing.mass_kg
    measurements = selection.measurements
    if not measurements.cavity_depth_m:
        return min(get_completed_shape(selection.with_payload).volume_m3 * _SOLID_DENSITY_KG_M3, _MAX_MASS_KG)
    length_m, width_m, height_m = measurements.extent_m.tolist()
    box_area_m2 = length_m * width_m + 2 * (length_m + width_m) * height_m
    area_m2 = box_area_m2 * (1 - (1 - math.pi / 4) * measurements.roundness)
    return min(area_m2 * _WALL_DENSITY_KG_M2, _MAX_MASS_KG)


def compute_center_of_mass(selection: Selection) -> Array:
    """Return the (3,) center of mass of `selection` with its payload: as weighed, or else of its shape."""
    return apply_weighed_center(selection, get_completed_shape(selection.with_payload).center_m)


def choose_grip_force(robot: RobotModel, requested_force_n: float | None, holding_force_n: float) -> float:
    """Return `requested_force_n`, or else the default force raised to `holding_force_n` within the limit."""
    if requested_force_n is not None:
        return requested_force_n
    raised_force_n = float(
        min(np.ceil(holding_force_n / _FORCE_STEP_N) * _FORCE_STEP_N, robot.cell.limits.grip_force_n)
    )
    return max(DEFAULT_GRIP_FORCE_N, raised_force_n)


def compute_holding_forces(
    selection: Selection, fingers: FingerGeometry, grasps: Array, positions_m: Array, rotations: Array
) -> Array:
    """Return the (N,) grip forces in newtons that hold `selection` with a safety factor.

    `grasps` are `GRASP_DTYPE` records with the (N, 3) TCP `positions_m` and (N, 3, 3) `rotations`.
    """
    weight_n = estimate_mass(selection) * GRAVITY_M_S2
    lever_arms_m = compute_center_of_mass(selection) - positions_m
    safety_factor = _WEIGHED_SAFETY_FACTOR if selection.weighing else _SAFETY_FACTOR
    return safety_factor * compute_slip_forces(fingers, grasps, rotations, weight_n, lever_arms_m)


def compute_slip_forces(
    fingers: FingerGeometry, grasps: Array, rotations: Array, weight_n: float, lever_arms_m: Array
) -> Array:
    """Return the (N,) grip forces in newtons below which `weight_n` slides, swings or pries the pads open.

    The first two columns of `lever_arms_m` lead from each TCP to the center of mass, in base axes.
    """
    torque_x, torque_y, torque_z = np.abs(
        weight_n * (lever_arms_m[:, :1] * rotations[:, 1] - lever_arms_m[:, 1:2] * rotations[:, 0])
    ).T
    overlaps_m = np.clip(grasps["overlap_m"], 0.001, fingers.pad_length_m)
    pad_width_m = 2 * fingers.pad_half_width_m
    # Only friction resists the weight across the pads and the torque about the closing axis.
    friction_radii_m = _FRICTION_RADIUS_RATIO * np.sqrt(overlaps_m * pad_width_m)
    shear_n = weight_n * np.hypot(rotations[:, 2, 0], rotations[:, 2, 2])
    sliding_forces_n = np.hypot(shear_n, torque_y / friction_radii_m) / (2 * _FRICTION_COEFFICIENT)
    # The other torques load opposite edges of the two pads, and friction acts across the object's width.
    friction_arms_m = _FRICTION_COEFFICIENT * grasps["contact_width_m"]
    prying_forces_n = torque_x / (overlaps_m + friction_arms_m) + torque_z / (pad_width_m + friction_arms_m)
    return np.asarray(np.maximum(sliding_forces_n, prying_forces_n))
