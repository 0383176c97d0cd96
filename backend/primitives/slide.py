"""Slide: open or close a part on rails, such as a drawer, by gripping, hooking, dragging or pushing it."""

from typing import override

import numpy as np

from backend.common.serialization import Array
from backend.domain.contact_motion import ContactMeasurements, ContactStroke
from backend.domain.proposal import MotionRequest
from backend.planning.execution_trace import ExecutionTrace, PrimitiveResult, StrokeTrace
from backend.primitives.part_motion import get_direction, get_free_travel
from backend.primitives.push import PushPrimitive
from backend.primitives.strokes import (
    DEFAULT_STOP_TORQUE_NM,
    PRESSING_SPRING,
    SOFT_N_M,
    SOFT_ROTATION,
    build_blocked_refusal,
    build_compliance,
    build_driving_spring,
)

_MIN_TRAVEL_M = 0.004
_CONTACT_ONSET_N = 1.5
_MIN_FRICTION_COEFFICIENT = 0.5  # assumed between the fingertips and a handle
_MAX_SLIP_M = 0.025  # dragging fingertips then leave the handle, which ends the stroke
_MIN_END_STOP_COSINE = 0.7  # of the load's angle to the rail; a load from the side is a jam
_BLOCKED_ADVICE = "It may be locked, at its end already, or hinged. Look again, or use a larger force."


class SlidePrimitive(PushPrimitive):
    """Move the target by at most `distance_m` along its rail, whose estimate is `direction`."""

    name = "slide"
    deviation_limits_m = (0.01, 0.005)
    pressing_fraction = 0.75  # At an end stop, the stop force is then reached before the fingertips slip.

    @override
    def build_stroke(self, request: MotionRequest, deviation_m: float) -> ContactStroke:
        if get_free_travel(request):  # Fingers that only push are not guided by the rail.
            stroke = super().build_stroke(request, self.deviation_limits_m[-1])
            return ContactStroke(stroke.compliance, stroke.stop_force_n, stroke.stop_torque_nm, "rail")
        # A rail is level far more exactly than its bearing is measured, and the hand may be near the table.
        vertical_spring = PRESSING_SPRING if request.presses_top else (SOFT_N_M, self.deviation_limits_m[-1])
        springs = (SOFT_N_M, deviation_m), vertical_spring, build_driving_spring(request.contact_force_n)
        compliance = build_compliance(
            request.T_base_tcp,
            get_direction(request),
            None,
            *springs,
            *[SOFT_ROTATION] * 3,
            force_n=(0, 0, -self.compute_pressing_force(request)),
        )
        return ContactStroke(compliance, request.contact_force_n, DEFAULT_STOP_TORQUE_NM, "rail")

    @override
    def evaluate_trace(self, request: MotionRequest, trace: ExecutionTrace) -> PrimitiveResult | None:
        if not trace.strokes:
            return None
        stroke_trace = trace.strokes[0]
        travel_m = _measure_travel(request, stroke_trace)
        if request.presses_top:
            slip_m = _bound_slip(stroke_trace, get_direction(request), self.compute_pressing_force(request))
            travel_m = max(travel_m - slip_m, 0.0)
        loads_n = stroke_trace.forces_n * (1, 1, not request.presses_top)
        peak_load_n = loads_n[np.linalg.norm(loads_n, axis=1).argmax()]
        is_axial = -peak_load_n @ get_direction(request) >= _MIN_END_STOP_COSINE * np.linalg.norm(peak_load_n)
        has_end_stop = bool(stroke_trace.end == "load" and is_axial)
        travel_text = f"{travel_m * 1000:.0f} mm"
        refusal = None
        if stroke_trace.end in ("load", "deviation") and (travel_m < _MIN_TRAVEL_M or not has_end_stop):
            refusal = build_blocked_refusal(stroke_trace, travel_text, _BLOCKED_ADVICE)
        evidence = f"It slid {travel_text}, {'to an end stop' if has_end_stop else 'and met no end stop'}."
        return PrimitiveResult(
            ContactMeasurements(travel_m=travel_m, has_end_stop=has_end_stop), evidence, refusal
        )


def _bound_slip(trace: StrokeTrace, direction: Array, pressing_force_n: float) -> float:
    """Return the largest travel in meters along `direction` for which dragging fingers may have slipped."""
    steps_m = np.diff(trace.tcp_positions_m @ direction)
    may_slip = -trace.forces_n[1:] @ direction > _MIN_FRICTION_COEFFICIENT * pressing_force_n
    return float(np.clip(steps_m[may_slip].sum(), 0, _MAX_SLIP_M))


def _measure_travel(request: MotionRequest, trace: StrokeTrace) -> float:
    """Return the travel of the TCP in meters since the fingers began to move the part."""
    travels_m = np.linalg.norm(trace.tcp_positions_m - trace.tcp_positions_m[0], axis=1)
    free_travel_m = get_free_travel(request)
    is_loaded = (trace.forces_n[0] - trace.forces_n) @ get_direction(request) > _CONTACT_ONSET_N
    # A part that runs lightly shows no load, and then the measured gap stands in for the first contact.
    if is_loaded.any() and travels_m[is_loaded.argmax()] < 2 * free_travel_m:
        free_travel_m = travels_m[is_loaded.argmax()]
    return max(float(travels_m[-1] - free_travel_m), 0.0)
