"""Refusals that describe a measured load."""

import math

from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.config.limits import SafetyLimits
from backend.devices.sensor_data import ArmState
from backend.supervisor.interlock import RESUME_ADVICE

CONTACT_ADVICE = "Retract, look at what is there, and plan around it."


def format_force(force_n: Array) -> str:
    """Return the magnitude and the base-frame unit vector of the (3,) `force_n` as text."""
    magnitude_n = math.hypot(*force_n)
    components = ", ".join(f"{round(component / (magnitude_n or 1), 2) + 0.0:g}" for component in force_n)
    return f"{magnitude_n:.1f} N toward ({components})"


def build_contact_refusal(
    code: RefusalCode, summary: str, advice: str, segment_name: str, force_n: Array, position_m: Array
) -> Refusal:
    """Return a refusal whose cause is `summary`, followed by the force on the robot and the TCP position."""
    position_text = ", ".join(str(round(coordinate_m * 1000)) for coordinate_m in position_m)
    return Refusal(
        code,
        f"{summary}: the load was {format_force(force_n)}, with the TCP at ({position_text}) mm.",
        advice,
        segment_name=segment_name,
        position_m=position_m,
        amount_text=f"{math.hypot(*force_n):.1f} N",
    )


def build_limit_refusal(limits: SafetyLimits, arm_state: ArmState, segment_name: str) -> Refusal:
    """Return the refusal for a peak force or torque in `arm_state` that reached its limit."""
    torque_fraction = arm_state.peak_torque_nm / limits.unexpected_torque_nm
    if torque_fraction > arm_state.peak_force_n / limits.unexpected_force_n:
        quantity, amount_text = "torque", f"{arm_state.peak_torque_nm:.1f} Nm"
    else:
        quantity, amount_text = "force", f"{arm_state.peak_force_n:.0f} N"
    cause = f"An unexpected {quantity} of {amount_text} stopped the arm in the {segment_name}."
    return Refusal(
        RefusalCode.UNEXPECTED_FORCE, cause, RESUME_ADVICE, segment_name=segment_name, amount_text=amount_text
    )
