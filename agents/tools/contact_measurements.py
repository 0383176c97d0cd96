"""Formats what a contact motion achieved for its receipt."""

import math

import numpy as np

from agents.tools.result import JsonObject
from backend.domain.contact_motion import ContactMeasurements


def describe_contact_measurements(measurements: ContactMeasurements) -> JsonObject:
    """Return the measurements that are set, in millimeters, degrees and square centimeters."""
    description: JsonObject = {}
    for key, quantity, scale, digits in (
        ("travel_mm", measurements.travel_m, 1000, 1),
        ("angle_deg", measurements.angle_rad, math.degrees(1), 1),
        ("torque_nm", measurements.torque_nm, 1, 2),
        ("hinge_mm", measurements.hinge_point_m, 1000, 1),
        ("depth_mm", measurements.depth_m, 1000, 1),
        ("area_cm2", measurements.area_m2, 1e4, 1),
        ("coverage", measurements.coverage, 1, 2),
        ("steps_tcp_mm", measurements.step_positions_m, 1000, 1),
        ("steps_width_mm", measurements.step_widths_m, 1000, 1),
        ("internal_force_n", measurements.internal_force_n, 1, 1),
    ):
        if quantity is not None:
            description[key] = np.round(quantity * scale, digits).tolist()
    return (
        description
        if measurements.has_end_stop is None
        else description | {"end_stop": measurements.has_end_stop}
    )
