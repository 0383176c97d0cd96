"""Predicts how the rim of a dish lies between the pads, and how it pivots once it is lifted.

The palm must clear the support, so the pads cannot be parallel to a shallow wall. They pinch it at an angle,
and the dish pivots about its rim until the wall lies flat between them.
"""

import math
from typing import NamedTuple

import numpy as np

from backend.common.geometry import make_axis_rotation, make_transform
from backend.common.serialization import Array
from backend.domain.selection import Selection
from backend.perception.objects.dish import fit_dish
from backend.sampling.antipodal.records import GRASP_DTYPE, FingerGeometry
from backend.sampling.grip_force import compute_holding_forces
from backend.sampling.poses import UP

MAX_PIVOT_RAD = math.radians(62)  # the rim slides out beyond twice the pads' friction angle

_WALL_THICKNESS_M = 0.003
_MAX_RIM_DISTANCE_M = 0.04  # of the TCP
_MIN_WALL_COSINE = 0.2  # between the closing axis and the wall's normal


class RimPinch(NamedTuple):
    """Contact of the pads with the wall of a dish."""

    overlap_m: float  # of the fingertips past the rim, while the dish rests on its support
    contact_width_m: float  # of the gripper, while the dish rests on its support
    pivot_rad: float  # between the pads and the wall
    T_base_aligned: Array  # pose of the TCP at the level dish, once the wall lies flat between the pads
    aligned_overlap_m: float

    def build_grasp_record(self) -> Array:
        """Return a (1,) `GRASP_DTYPE` record of the aligned contact, which carries the weight."""
        grasp = np.zeros(1, GRASP_DTYPE)
        grasp["overlap_m"] = self.aligned_overlap_m
        grasp["contact_width_m"] = _WALL_THICKNESS_M
        return grasp

    def compute_holding_force(self, selection: Selection, fingers: FingerGeometry) -> float:
        """Return the grip force in newtons that keeps `selection` level."""
        T = self.T_base_aligned[None]
        grasp = self.build_grasp_record()
        return float(compute_holding_forces(selection, fingers, grasp, T[:, :3, 3], T[:, :3, :3])[0])


def find_rim_pinch(
    selection: Selection, fingers: FingerGeometry, T_base_tcp: Array, width_m: float = math.inf
) -> RimPinch | None:
    """Return the pinch at `T_base_tcp`, or None unless `selection` is a dish whose rim the pads overlap.

    The rim must lie between fingers that close from `width_m`.
    """
    dish = fit_dish(selection)
    if dish is None:
        return None
    R, position_m = T_base_tcp[:3, :3], T_base_tcp[:3, 3]
    rim_m, outward_axis = dish.compute_rim_point(position_m)
    slope_rad = math.atan(dish.slope)
    lower_normal = outward_axis * math.sin(slope_rad) - UP * math.cos(slope_rad)
    closing_axis = R[:, 1] * math.copysign(1.0, R[:, 1] @ lower_normal)
    cosine = min(float(closing_axis @ lower_normal), 1.0)
    overlap_m = min(float((position_m - rim_m) @ R[:, 2]) + fingers.tip_offset_m, fingers.length_m)
    if overlap_m <= 0 or cosine < _MIN_WALL_COSINE or math.dist(position_m, rim_m) > _MAX_RIM_DISTANCE_M:
        return None
    if abs((rim_m - position_m) @ closing_axis) > width_m / 2:
        return None
    pivot_rad = math.acos(cosine)
    R_aligned = R
    if pivot_rad > 1e-3:
        R_aligned = make_axis_rotation(np.cross(closing_axis, lower_normal), pivot_rad) @ R
    # The rim's lower edge keeps its point on the outer pad, and the inner fingertip slides.
    aligned_overlap_m = max(overlap_m - _WALL_THICKNESS_M * math.sin(pivot_rad), 0.0)
    aligned_position_m = rim_m + R_aligned[:, 2] * (aligned_overlap_m - fingers.tip_offset_m)
    return RimPinch(
        overlap_m,
        min(overlap_m, fingers.pad_length_m) * math.tan(pivot_rad) + _WALL_THICKNESS_M,
        pivot_rad,
        make_transform(aligned_position_m, R_aligned),
        aligned_overlap_m,
    )
