"""Predicts whether an object stays where it is released on a slope."""

import math
from typing import NamedTuple

import numpy as np

from backend.common.geometry import invert_transform, transform_points
from backend.common.serialization import Array
from backend.domain.selection import Selection
from backend.sampling.height_map import SURFACE_TOLERANCE_M
from backend.sampling.resting_poses import RestingPoses

_FRICTION_COEFFICIENT = 0.5  # assumed, since it cannot be measured
_MIN_STOP_POINT_COUNT = 10


class SlopeStability(NamedTuple):
    """The predicted behavior of a released object."""

    label: str
    fall_height_m: float | None  # from the slope's lower edge; None if the object stays on the destination


def predict_slope_stability(
    resting_poses: RestingPoses, position_m: Array, destination: Selection
) -> SlopeStability:
    """Predict the behavior of the object at the (2,) `position_m` of its region, which may be level."""
    region = resting_poses.region
    oriented_object = resting_poses.oriented_object
    slope = region.slope
    if slope is None:
        return SlopeStability("", None)
    slope_text = f"{math.degrees(slope.angle_rad):.0f}° slope"
    gradient = math.tan(slope.angle_rad)
    if oriented_object.can_roll:
        motion = "roll"
    elif gradient > 0.8 * oriented_object.size_m[1] / oriented_object.height_m:
        motion = "tip over"
    elif gradient > _FRICTION_COEFFICIENT:
        motion = "slide"
    else:
        return SlopeStability(slope_text, None)

    downhill_xy = slope.normal[:2] / np.linalg.norm(slope.normal[:2])
    points = transform_points(invert_transform(region.T_base_region), destination.points)
    offsets_m = points[points[:, 2] > region.height_m + SURFACE_TOLERANCE_M, :2] - position_m
    is_stop = (offsets_m @ downhill_xy > 0) & (
        np.abs(offsets_m @ (downhill_xy[::-1] * (-1, 1))) < oriented_object.size_m[1] / 2
    )
    if is_stop.sum() >= _MIN_STOP_POINT_COUNT and motion != "tip over":
        return SlopeStability(f"will {motion} down the {slope_text} to its rim", None)
    lower_edge_z_m = float(slope.points[:, 2].min())
    return SlopeStability(
        f"unstable: will {motion} on the {slope_text}",
        max(lower_edge_z_m - destination.measurements.support_z_m, 0.0),
    )
