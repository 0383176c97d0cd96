"""The label of a sampled grasp, and the refusal if there is none."""

import math

import numpy as np
from numpy.typing import ArrayLike

from backend.common.errors import RefusedError, make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.perception.objects.dish import has_rim
from backend.robot.model import RobotModel
from backend.sampling.grasp_target import SENSOR_ERROR_M, GraspTarget

MIN_HEIGHT_M = 0.003

_BEARING_LABELS = ("+x", "+x +y", "+y", "-x +y", "-x", "-x -y", "-y", "+x -y")
_MISSING_DEPTH_HINT_FRACTION = 0.2
_OFF_CENTER_THRESHOLD_M = 0.012
_MIN_BODY_FRACTION = 0.55  # of the width of the object along the closing axis
_MAX_RIM_DEPTH_M = 0.035


def format_grasp_label(target: GraspTarget, T_base_tcp: Array, grasp: Array, pad_length_m: float) -> str:
    """Describe the approach, pad overlap and contact width of a `GRASP_DTYPE` record."""
    measurements = target.selection.measurements
    contact_width_m = float(grasp["contact_width_m"])
    closing_x, closing_y, _ = closing_axis = T_base_tcp[:3, 1]
    tilt_deg = round(math.degrees(math.acos(min(max(-T_base_tcp[2, 2], -1), 1))))
    if tilt_deg < 10:
        approach_text = f"top, closing at {round(math.degrees(math.atan2(closing_y, closing_x))) % 180}°"
    else:
        tilt_text = f"tilted {tilt_deg}°" if tilt_deg < 70 else "side"
        approach_text = f"{tilt_text} from {_format_bearing(-T_base_tcp[:2, 2])}"
    offset_m = (T_base_tcp[:3, 3] - measurements.center_m)[:2]
    if target.handle:
        part_name = "the handle"
        offset_m = (T_base_tcp[:3, 3] - target.handle.shape.center_m)[:2]
    elif contact_width_m > _MIN_BODY_FRACTION * np.ptp(target.selection.points[::8] @ closing_axis):
        part_name = "the body"
    elif has_rim(target.selection) and T_base_tcp[2, 3] > measurements.top_z_m - _MAX_RIM_DEPTH_M:
        part_name = "the rim"
    else:
        part_name = "a narrow part"
    if part_name != "the rim" and (distance_m := math.hypot(*offset_m)) > _OFF_CENTER_THRESHOLD_M:
        approach_text += f", {distance_m * 1000:.0f} mm to {_format_bearing(offset_m)} of its middle"
    return (
        f"{approach_text}, {min(float(grasp['overlap_m']), pad_length_m) * 1000:.0f} mm pad overlap, "
        f"{contact_width_m * 1000:.0f} mm across {part_name}"
    )


def _format_bearing(direction_xy: Array) -> str:
    return _BEARING_LABELS[round(math.atan2(direction_xy[1], direction_xy[0]) / (math.pi / 4)) % 8]


def build_holding_refusal(target: GraspTarget, holding_force_n: float, robot: RobotModel) -> RefusedError:
    """Return the refusal if even the best grasp needs `holding_force_n`, which exceeds the cell's limit."""
    width_m = target.selection.measurements.extent_m[1]
    max_width_m = robot.gripper.max_width_m
    is_too_wide = width_m > max_width_m - SENSOR_ERROR_M and not has_rim(target.selection)
    cause = (
        f"Every grasp is too far from the center of mass: the best needs about {holding_force_n:.0f} N, "
        f"and the grip force is limited to {robot.cell.limits.grip_force_n:g} N."
    )
    if weighing := target.selection.weighing:
        cause = f"A lift showed that the object weighs about {weighing.mass_kg:.1f} kg. {cause}"
    return make_refused_error(
        RefusalCode.TOO_WIDE if is_too_wide else RefusalCode.NO_GRASP,
        f"{_format_too_wide_cause(width_m, max_width_m)} {cause}" if is_too_wide else cause,
        "If the object is light or need not be lifted, ask for a grasp at the clicked point.",
    )


def _format_too_wide_cause(width_m: float, max_gripper_width_m: float) -> str:
    return (
        f"The object is too wide: {width_m * 1000:.0f} mm across, "
        f"and the maximum gripper width is {max_gripper_width_m * 1000:.0f} mm."
    )


def build_no_grasp_refusal(
    target: GraspTarget, approach: str | ArrayLike, min_width_m: float, max_gripper_width_m: float
) -> RefusedError:
    """Return the most specific cause of an empty search. min_width_m is the narrowest part that it found."""
    measurements = target.selection.measurements
    is_approach_constrained = not (isinstance(approach, str) and approach == "any")
    advice = (
        "Try another approach direction."
        if is_approach_constrained
        else "Choose another object, or make a pose from a point."
    )
    if measurements.missing_depth_fraction > _MISSING_DEPTH_HINT_FRACTION:
        advice += f" {measurements.missing_depth_fraction:.0%} of its depth is missing."
        advice += " A nearer view, or a shape drawn by the operator, may help."
    if target.height_m < MIN_HEIGHT_M:
        cause = f"The object is too flat to grasp: its height is {measurements.extent_m[2] * 1000:.0f} mm."
        return make_refused_error(RefusalCode.TOO_FLAT, cause, advice)
    if measurements.unobserved_direction is not None:
        cause = (
            "No camera sees how thick the object is, and its observed sides give no grasp "
            f"within the maximum gripper width of {max_gripper_width_m * 1000:.0f} mm."
        )
        advice = "Look at it from above or from another side, or have the operator draw its shape."
        return make_refused_error(RefusalCode.NO_GRASP, cause, advice)
    if target.must_enclose_center:
        cause = (
            "No grasp has the clicked point between the fingers: no pair of opposite faces there fits the "
            f"maximum gripper width of {max_gripper_width_m * 1000:.0f} mm with enough pad overlap."
        )
        advice = "Click nearer an edge or a narrower part, or ask for grasps of the whole object."
        return make_refused_error(RefusalCode.NO_GRASP, cause, advice)
    # With a constrained approach, even a narrow object may present only its long side.
    width_m = (
        min_width_m
        if math.isfinite(min_width_m) and min_width_m > max_gripper_width_m and is_approach_constrained
        else measurements.extent_m[1]
    )
    if width_m > max_gripper_width_m - SENSOR_ERROR_M and not measurements.cavity_depth_m:
        cause = _format_too_wide_cause(width_m, max_gripper_width_m)
        return make_refused_error(RefusalCode.TOO_WIDE, cause, advice)
    cause = "The object has no pair of observed opposite faces within the maximum gripper width."
    return make_refused_error(RefusalCode.NO_GRASP, cause, advice)
