"""Formats measurements for tool results: millimeters and degrees to one decimal, with unit suffixes."""

import math
from typing import Any

import numpy as np

from agents.tools.contact_measurements import describe_contact_measurements
from agents.tools.press_travel import PressTravel
from agents.tools.result import JsonObject
from agents.tools.symbols import describe_attached_symbol
from backend.common.errors import Refusal
from backend.common.geometry import normalize_vector
from backend.common.serialization import Array
from backend.devices.sensor_data import ArmState, GripperState
from backend.domain.proposal import MAX_CLEARANCE_M, AttachedObject, ExecutionResult, PlannedPath, Proposal
from backend.domain.selection import Selection

_MIN_REPORTED_CAVITY_DEPTH_M = 0.003
_MIN_REPORTED_MISSING_DEPTH_FRACTION = 0.2


def round_for_json(numbers: Any, digits: int = 1) -> Any:
    """Round a scalar or array to `digits` decimals. Integral values become int, non-finite None."""
    if np.ndim(numbers):
        return [round_for_json(number, digits) for number in numbers]
    number = round(float(numbers), digits)
    if not math.isfinite(number):
        return None
    return int(number) if number.is_integer() else number


def to_millimeters(length_m: Any) -> Any:
    """Convert a scalar or array from meters to millimeters, rounded to one decimal."""
    return round_for_json(np.asarray(length_m) * 1000)


def describe_selection(selection: Selection) -> JsonObject:
    """Return the reference, color and measurements of `selection` as JSON.

    If earlier views contribute to them, `visible` has the fields that differ in this observation alone.
    """
    description = _describe_measurements(selection)
    fresh_description = _describe_measurements(selection.fresh_view)
    visible_fields = {key: field for key, field in fresh_description.items() if field != description.get(key)}
    if "hollow_mm" in description and "hollow_mm" not in fresh_description:
        visible_fields["hollow_mm"] = 0
    return description | {"visible": visible_fields} if visible_fields else description


def _describe_measurements(selection: Selection) -> JsonObject:
    measurements = selection.measurements
    description: JsonObject = {"ref": selection.id, "colour": measurements.color_name}
    if selection.clicks:
        description["pixel"] = [selection.clicks[0].camera, selection.clicks[0].u, selection.clicks[0].v]
    if selection.is_surface:
        return description | {"surface": True, "point_mm": to_millimeters(selection.point_m)}
    description |= {
        "centre_mm": to_millimeters(measurements.center_m),
        "size_mm": to_millimeters(measurements.extent_m),
        "top_mm": to_millimeters(measurements.top_z_m),
        "yaw_deg": round_for_json(math.degrees(measurements.yaw)),
        "round": round_for_json(measurements.roundness),
    }
    if measurements.cavity_depth_m > _MIN_REPORTED_CAVITY_DEPTH_M:
        description["hollow_mm"] = to_millimeters(measurements.cavity_depth_m)
    if measurements.missing_depth_fraction > _MIN_REPORTED_MISSING_DEPTH_FRACTION:
        description["missing_depth"] = round_for_json(measurements.missing_depth_fraction)
    if measurements.unobserved_direction is not None:
        description["size_unknown_along"] = round_for_json(measurements.unobserved_direction, 2)
    if selection.shape:
        description["drawn"] = selection.shape.name
    return description


def describe_pose(T_base_tcp: Array) -> JsonObject:
    """Return the TCP position in mm and the approach and closing axes as JSON."""
    return {
        "tcp_mm": to_millimeters(T_base_tcp[:3, 3]),
        "approach": round_for_json(T_base_tcp[:3, 2], 2),
        "closing": round_for_json(T_base_tcp[:3, 1], 2),
    }


def describe_robot(
    T_base_tcp: Array, arm: ArmState, gripper: GripperState, attached_object: AttachedObject | None
) -> JsonObject:
    """Return the TCP pose, gripper width, external force and attached object as JSON."""
    description = describe_pose(T_base_tcp) | {
        "width_mm": to_millimeters(gripper.width_m),
        "force_n": round_for_json(arm.force_n),
    }
    if attached_object is None:
        return description | {"holding": None}
    if attached_object.selection is None:
        return description | {"holding": "something unknown"}
    pre_grasp_description = describe_selection(attached_object.selection)
    appearance_keys = ("colour", "size_mm", "round", "hollow_mm")
    appearance = {key: pre_grasp_description[key] for key in appearance_keys if key in pre_grasp_description}
    box = describe_attached_symbol(attached_object, T_base_tcp)
    pose = {"centre_mm": round_for_json(box[""]), "bottom_mm": round_for_json(box["bottom"][2])}
    return description | {"holding": appearance | pose}


def describe_stop(stop_reason: Refusal, has_operator: bool) -> JsonObject:
    """Return the code and cause of a latched stop, and what can follow it, as JSON."""
    advice = (
        "Nothing moves until the operator resets the stop. No tool does."
        if has_operator
        else "No operator is present to reset the stop, so nothing will move again. Finish with failure."
    )
    return {"code": stop_reason.code, "cause": stop_reason.cause, "next": advice}


def describe_proposal(proposal: Proposal) -> JsonObject:
    """Return `proposal` as JSON, with its pose and clearance or with its refusal."""
    request = proposal.request
    description: JsonObject = {
        "ref": proposal.id,
        "ok": proposal.refusal is None,
        "label": request.label or request.primitive_name,
    }
    if request.manipulator:
        description["arm"] = request.manipulator
    if request.taught_pose_id:
        description["taught"] = True
    if request.adaptation:
        description["adapted"] = True
    if request.drop_height_m:  # Without `allows_drop`, the object is set down and then rolls off.
        description["drop_mm" if request.allows_drop else "roll_off_mm"] = to_millimeters(
            request.drop_height_m
        )
    if proposal.refusal:
        return description | {"code": proposal.refusal.code, "cause": proposal.refusal.cause}
    description |= describe_pose(request.T_base_tcp)
    if request.contact_width_m is not None:
        description["thickness_mm"] = to_millimeters(request.contact_width_m)
    return description | (_describe_clearances(proposal.path) if proposal.path else {})


def _describe_clearances(path: PlannedPath) -> JsonObject:
    from backend.cards.metrics import format_margin_warning  # Deferred: listing tools does not need numba.

    is_capped = path.clearance_m >= MAX_CLEARANCE_M
    clearance_mm = to_millimeters(min(path.clearance_m, MAX_CLEARANCE_M))
    description: JsonObject = {"clearance_mm": f"{clearance_mm} or more" if is_capped else clearance_mm}
    if path.nearest_obstacle and not is_capped:
        description["nearest"] = path.nearest_obstacle
    if path.target_clearance_m is not None:
        description["target_clearance_mm"] = to_millimeters(min(path.target_clearance_m, MAX_CLEARANCE_M))
    if warning := format_margin_warning(path):
        description["warning"] = warning
    return description


def find_inspection_reason(candidate: JsonObject) -> str | None:
    """Return why the passing `candidate` must not run before the agent has seen it, or None."""
    if "roll_off_mm" in candidate:
        return f"The object would roll off and fall {candidate['roll_off_mm']} mm."
    return candidate.get("warning")


def describe_execution_result(
    execution_result: ExecutionResult, press_travel: PressTravel | None = None
) -> JsonObject:
    """Return the outcome, tracking error, contact and peak loads of a motion as JSON."""
    description: JsonObject = {
        "completed": execution_result.is_completed,
        "grip": execution_result.grasp_state,
    }
    if execution_result.manipulator:
        description["arm"] = execution_result.manipulator
    if execution_result.has_contact is not None:
        description["contact"] = execution_result.has_contact
    if execution_result.measurements:
        description["measured"] = describe_contact_measurements(execution_result.measurements)
    if press_travel:
        description["travel_mm"] = to_millimeters(press_travel.travel_m)
        description["end_stop"] = press_travel.has_end_stop
    if execution_result.T_base_reached is not None:
        description["reached_mm"] = to_millimeters(execution_result.T_base_reached[:3, 3])
    if execution_result.error_m is not None and execution_result.error_rad is not None:
        description |= {
            "error_mm": to_millimeters(execution_result.error_m),
            "error_deg": round_for_json(math.degrees(execution_result.error_rad)),
        }
    if execution_result.contact_force_n is not None:
        description["unplanned_contact"] = _describe_contact(
            execution_result.contact_force_n, execution_result.contact_position_m
        )
    if execution_result.side_load_n is not None:
        description["side_load_n"] = round_for_json(execution_result.side_load_n)
    return description | {
        "peak_force_n": round_for_json(execution_result.peak_force_n),
        "peak_torque_nm": round_for_json(execution_result.peak_torque_nm, 2),
        "evidence": execution_result.evidence,
    }


def _describe_contact(force_n: Array, position_m: Array | None) -> JsonObject:
    magnitude_n = np.linalg.norm(force_n)
    description: JsonObject = {"force_n": round_for_json(magnitude_n)}
    if magnitude_n > 0:
        description["direction"] = round_for_json(normalize_vector(force_n), 2)
    if position_m is not None:
        description["position_mm"] = to_millimeters(position_m)
    return description
