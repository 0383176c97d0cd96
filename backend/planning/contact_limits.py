"""Force thresholds and speeds that keep contact below a cell's `unexpected_force_n`.

A rigid contact has two force peaks. The impact stops the moving mass before any sensor can react, and the
overshoot builds up between a trigger and the arm's stop. The constants bound MuJoCo's unfiltered contacts.
"""

import numpy as np

from backend.common.serialization import Array
from backend.config.limits import SafetyLimits
from backend.devices.compliance import COMPLIANT_DAMPING
from backend.domain.proposal import PathSegment

# Force overshoot past a trigger on a rigid contact, per unit of TCP speed.
_IMPACT_N_PER_M_S = 3000.0
# Of a position-controlled industrial arm on a rigid table. It acts during the cell's reaction time.
_MAX_CONTACT_STIFFNESS_N_M = 100_000.0
# Above this load, friction adds a side force and the fingertips rock, so the overshoot grows in proportion.
_ROCKING_LOAD_N = 10.0
_IMPACT_RATE_PER_S = 500.0  # peak force of an impact, per unit of the momentum that it stops
# A gripped object passes on the impact of at most this multiple of its own mass.
_GRIP_MASS_RATIO = 110.0
_MASS_TOLERANCE_KG = 0.02
# A contact with less effective mass is also softer, so it overshoots less, down to a fraction.
_FULL_STIFFNESS_MASS_KG = 14.0
_MIN_STIFFNESS_FRACTION = 0.6
_MIN_IMPACT_SPEED_M_S = 0.0002
_OVERSHOOT_FRACTION = 1 / 6  # of the limit, reserved for the overshoot past a guard's force
_MIN_OVERSHOOT_N = 5.0  # stick-slip and sensor noise do not shrink with the limit
_DEPARTURE_DISTANCE_M = 0.002
_CONTACT_THRESHOLD_FRACTION = 1 / 3
_DAMPED_LOAD_FRACTION = 0.8  # of the force between the contact threshold and the limit
_GUARD_STAGE_FACTORS = (1.0, 1.5, 2.0)  # of the contact threshold


def compute_contact_threshold(limits: SafetyLimits) -> float:
    """Return the force in newtons, above the unloaded state, at which unplanned contact aborts a motion."""
    return limits.unexpected_force_n * _CONTACT_THRESHOLD_FRACTION


def compute_max_contact_force(limits: SafetyLimits) -> float:
    """Return the largest guard force in newtons whose overshoot can be kept under the limit."""
    limit_n = limits.unexpected_force_n
    return limit_n - max(limit_n * _OVERSHOOT_FRACTION, min(_MIN_OVERSHOOT_N, limit_n / 2))


def compute_reaction_overshoot(limits: SafetyLimits) -> float:
    """Return the force that a rigid contact gains during the reaction time, in newtons per m/s of speed."""
    return _MAX_CONTACT_STIFFNESS_N_M * limits.reaction_time_s


def compute_impact_speed(limits: SafetyLimits, trigger_force_n: float) -> float:
    """Return the TCP speed in m/s at which a rigid impact, detected at `trigger_force_n`, obeys the limit."""
    overshoot_n_per_m_s = _IMPACT_N_PER_M_S * max(trigger_force_n / _ROCKING_LOAD_N, 1.0)
    overshoot_n_per_m_s += compute_reaction_overshoot(limits)
    speed_m_s = (limits.unexpected_force_n - trigger_force_n) / overshoot_n_per_m_s
    return min(max(speed_m_s, _MIN_IMPACT_SPEED_M_S), limits.contact_speed_m_s)


def compute_carry_speed(limits: SafetyLimits) -> float:
    """Return the TCP speed in m/s of two arms that hold one object.

    If one stops before the other, the damping of the compliant arm loads the object in proportion to it.
    """
    spare_force_n = limits.unexpected_force_n - compute_contact_threshold(limits)
    return min(_DAMPED_LOAD_FRACTION * spare_force_n / float(COMPLIANT_DAMPING[0]), limits.slow_speed_m_s)


def list_guard_stage_forces(limits: SafetyLimits, guard_force_n: float) -> list[float]:
    """Return the rising forces at which a guarded move pauses and slows down. The last is `guard_force_n`.

    The speed for a high guard is so low that only the travel under a high load should use it.
    """
    threshold_n = compute_contact_threshold(limits)
    forces_n = (threshold_n * factor for factor in _GUARD_STAGE_FACTORS)
    return [*(force_n for force_n in forces_n if force_n < guard_force_n), guard_force_n]


def _get_initial_guard_force(limits: SafetyLimits, segment: PathSegment) -> float:
    """Return the guard force in newtons with which `segment` starts, or 0. A stroke has no stages."""
    if segment.guard is None:
        return 0.0
    force_n = segment.guard.force_n
    return force_n if segment.stroke else list_guard_stage_forces(limits, force_n)[0]


def compute_segment_impact_speed(limits: SafetyLimits, segment: PathSegment) -> float:
    """Return the impact speed in m/s for the largest force at which `segment` may first detect contact."""
    guard_force_n = _get_initial_guard_force(limits, segment)
    return compute_impact_speed(limits, max(guard_force_n, compute_contact_threshold(limits)))


def compute_contact_speeds(
    limits: SafetyLimits, segment: PathSegment, arm_masses_kg: Array, object_mass_kg: float | None = None
) -> Array:
    """Return the speeds in m/s at which both the impact and the overshoot of a contact obey the limit.

    `arm_masses_kg` are effective masses. Give `object_mass_kg` if a gripped object makes the contact.
    """
    guard_force_n = _get_initial_guard_force(limits, segment)
    return compute_guarded_speeds(limits, guard_force_n, arm_masses_kg, object_mass_kg)


def compute_guarded_speeds(
    limits: SafetyLimits, guard_force_n: float, arm_masses_kg: Array, object_mass_kg: float | None = None
) -> Array:
    """Return the speeds of `compute_contact_speeds` for a guard of `guard_force_n`."""
    masses_kg = arm_masses_kg
    if object_mass_kg is not None:
        coupled_mass_kg = _GRIP_MASS_RATIO * (max(object_mass_kg, 0.0) + _MASS_TOLERANCE_KG)
        masses_kg = 1 / (1 / arm_masses_kg + 1 / coupled_mass_kg)
    stiffness_fractions = np.sqrt(masses_kg / _FULL_STIFFNESS_MASS_KG).clip(_MIN_STIFFNESS_FRACTION, 1)
    if guard_force_n > _ROCKING_LOAD_N:
        # An extended arm is softer, but its fingertips stick and slip under such a load.
        stiffness_fractions = 1 / stiffness_fractions
    trigger_force_n = max(guard_force_n, compute_contact_threshold(limits))
    speeds_m_s = np.minimum(
        limits.unexpected_force_n / (_IMPACT_RATE_PER_S * masses_kg),
        compute_impact_speed(limits, trigger_force_n) / stiffness_fractions,
    )
    return np.minimum(np.maximum(speeds_m_s, _MIN_IMPACT_SPEED_M_S), limits.contact_speed_m_s)


def compute_departure_mask(segment: PathSegment) -> Array:
    """Return the (N,) mask of the first waypoints, where an object that is snagged would load the arm."""
    distances_m = np.linalg.norm(segment.tcp_positions_m - segment.tcp_positions_m[0], axis=1)
    return np.maximum.accumulate(distances_m) < _DEPARTURE_DISTANCE_M
