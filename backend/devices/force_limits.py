"""Force and torque stop conditions, which every arm driver evaluates with the same code."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from backend.common.serialization import Array
from backend.devices.protocols import ForceLimits
from backend.devices.sensor_data import MotionEndReason, Wrench

MAX_WEIGHT_FRACTION = 0.65  # of the force limit: 1.5 kg and its inertia at a limit of 30 N
MAX_GUARDED_LOAD_FRACTION = 0.87  # of the force limit
BIAS_N_PER_RAD = 10.0  # bounds the change of a force estimate's bias with the joint configuration

# A bias of 2 N can reverse. Guards below this force, which includes the noise, follow the drift of the bias.
_MIN_ABSOLUTE_GUARD_N = 5.0
# A load that exists at the start may grow by this fraction of its limit, which covers sensor noise.
_EXISTING_LOAD_MARGIN = 1 / 15
_MAX_EXISTING_LOAD_MARGIN_N = 2.0
_FRICTION_COSINE = 0.66  # of the half-angle of the friction cone, for a coefficient of about 1.1
_MAX_UNPLANNED_PEAK_FRACTION = 0.6  # of the force limit; a contact that chatters peaks far above its mean
_PEAK_GUARD_COSINE = 0.3  # wider than the friction cone, since the bias turns a load that has just begun
_STICK_SLIP_LOAD_FRACTION = 0.45  # of the force limit; under it, a peak is the initial impact
_SLIP_COSINE = 0.77  # of the load's angle to the guard; the pads slip at 45°
_SLIP_PEAK_FACTOR = 1.5  # of the mean, when they start to slip
# A fingertip that slips lifts off and lands again, which adds this multiple of the mean, up to a maximum.
_REIMPACT_FACTOR = 1.5
_MAX_REIMPACT_N = 10.0
_RIPPLE_GROWTH = 0.8  # of the difference between the peak and the mean
_MIN_AXIS_NORM = 0.05
_DOWN_AXIS = np.array([0.0, 0.0, -1.0])
_UNLATCHED_REASONS = ("arrived", "guard", "contact", "stopped")


class _AxisBounds(NamedTuple):
    axis: list[float]  # unit vector
    minimum_n: float
    maximum_n: float


class LoadMonitor:
    """Compares the load, which is the measured wrench minus the baseline, with the limits of one motion.

    A load that already exists at the start does not trigger a stop unless it grows. A guard is absolute,
    except that one under `_MIN_ABSOLUTE_GUARD_N` rises toward that force as the sensor's bias drifts.
    """

    def __init__(self, limits: ForceLimits, initial_wrench: Wrench) -> None:
        self.limits = limits
        initial_load = initial_wrench - limits.baseline
        margin_n = min(limits.max_force_n * _EXISTING_LOAD_MARGIN, _MAX_EXISTING_LOAD_MARGIN_N)
        tolerated_torque_nm = initial_load.torque_magnitude_nm + limits.max_torque_nm * _EXISTING_LOAD_MARGIN
        self._max_force_n = max(limits.max_force_n, initial_load.force_magnitude_n + margin_n)
        self._max_guarded_peak_n = max(
            limits.max_force_n * MAX_GUARDED_LOAD_FRACTION, initial_load.force_magnitude_n + margin_n
        )
        self._max_unplanned_peak_n = max(
            limits.max_force_n * _MAX_UNPLANNED_PEAK_FRACTION,
            max(limits.max_weight_n, limits.contact_force_n, initial_load.force_magnitude_n) + 2 * margin_n,
        )
        self._max_torque_nm = max(limits.max_torque_nm, tolerated_torque_nm)
        self._contact_torque_nm = max(limits.contact_torque_nm, tolerated_torque_nm)
        initial_lift_load_n = math.hypot(*initial_load.force_n[:2]) - float(initial_load.force_n[2])
        self._max_lift_load_n = max(limits.max_weight_n, initial_lift_load_n) + margin_n
        self._axis_bounds = _build_axis_bounds(limits, initial_load.force_n, margin_n)
        self._baseline_force_n: list[float] = limits.baseline.force_n.tolist()
        self._baseline_torque_nm: list[float] = limits.baseline.torque_nm.tolist()
        initial_opposing_n = -float(initial_load.force_n @ limits.guard.direction) if limits.guard else 0.0
        self._bias_drift_n = min(max(initial_opposing_n, 0.0), limits.max_bias_drift_n)  # against the guard
        self._tracked_q: list[float] | None = None
        self.peak_force_n = initial_load.force_magnitude_n
        self.peak_torque_nm = initial_load.torque_magnitude_nm

    def track_bias_drift(self, q: Array, wrench: Wrench) -> None:
        """Attribute to the bias as much of the force against the guard as the arm's travel explains.

        That is about 0.03 N per millimeter, so a contact with anything stiffer still triggers the guard.
        """
        guard = self.limits.guard
        if guard is None or guard.force_n >= _MIN_ABSOLUTE_GUARD_N:
            return
        current_q = q.tolist()
        max_step_n = BIAS_N_PER_RAD * math.dist(current_q, self._tracked_q or current_q)
        self._tracked_q = current_q
        opposing_n = float((self.limits.baseline.force_n - wrench.force_n) @ guard.direction)
        step_n = min(max(opposing_n - self._bias_drift_n, -max_step_n), max_step_n)
        self._bias_drift_n = max(self._bias_drift_n + step_n, 0.0)

    def build_force_conditions(
        self, force_n: Sequence[Any], bias_drift_n: float = math.inf
    ) -> list[tuple[MotionEndReason, Any]]:
        """Return each end reason with its condition on the three measured force components, by precedence.

        The components are floats, or symbolic values that a driver evaluates in its control loop. That
        loop cannot track the bias, so the default allows for any drift, and `check_wrench` is the finer test.
        """
        load_n = [component - bias for component, bias in zip(force_n, self._baseline_force_n, strict=True)]
        squared_load = compute_dot_product(load_n, load_n)
        conditions: list[tuple[MotionEndReason, Any]] = [("force", squared_load >= self._max_force_n**2)]
        is_unplanned: Any = squared_load >= 0.0
        if guard := self.limits.guard:
            opposing_n = compute_dot_product(load_n, (-guard.direction).tolist())
            # Friction at the planned contact adds a side force, which must not carry it over the limit.
            max_total_n = max(guard.force_n, self.limits.max_force_n * MAX_GUARDED_LOAD_FRACTION)
            is_near_limit = (squared_load >= max_total_n**2) & (opposing_n >= max_total_n * _FRICTION_COSINE)
            guard_n = max(guard.force_n, min(guard.force_n + bias_drift_n, _MIN_ABSOLUTE_GUARD_N))
            conditions.append(("guard", (opposing_n >= guard_n) | is_near_limit))
            is_unplanned = (opposing_n <= 0.0) | (
                opposing_n * opposing_n <= squared_load * _FRICTION_COSINE**2
            )
        if self.limits.max_weight_n > self.limits.contact_force_n and not guard:
            # A free object has friction only from the weight that its support still carries. Pads that
            # load a fixed part sideways too would slip before the weight allowance alone ends the lift.
            spare_n = load_n[2] + self._max_lift_load_n
            is_skewed = load_n[0] * load_n[0] + load_n[1] * load_n[1] >= spare_n * spare_n
            conditions.append(("contact", is_skewed & (load_n[2] <= -self.limits.contact_force_n)))
        if math.isfinite(self.limits.contact_force_n):
            for axis, minimum_n, maximum_n in self._axis_bounds:
                component_n = compute_dot_product(load_n, axis)
                is_out_of_bounds = (component_n <= minimum_n) | (component_n >= maximum_n)
                conditions.append(("contact", is_out_of_bounds & is_unplanned))
                squared_load = squared_load - component_n * component_n
            conditions.append(("contact", (squared_load >= self.limits.contact_force_n**2) & is_unplanned))
        return conditions

    def check_wrench(self, wrench: Wrench) -> MotionEndReason | None:
        """Return the reason for which the measured `wrench` ends the motion, or None."""
        torque_nm = math.dist(wrench.torque_nm.tolist(), self._baseline_torque_nm)
        if torque_nm >= self._max_torque_nm:
            return "force"
        for end_reason, is_triggered in self.build_force_conditions(
            wrench.force_n.tolist(), self._bias_drift_n
        ):
            if is_triggered:
                return end_reason
        if guard := self.limits.guard:
            load = wrench - self.limits.baseline
            if self._predict_peak(load, guard.direction) >= self._max_guarded_peak_n:
                return "guard"
            max_peak_n = min(guard.force_n * _SLIP_PEAK_FACTOR, self._max_guarded_peak_n)
            if self.peak_force_n >= max(self._max_unplanned_peak_n, max_peak_n):
                opposing_n = -float(load.force_n @ guard.direction)
                return "guard" if opposing_n >= load.force_magnitude_n * _PEAK_GUARD_COSINE else "contact"
        elif self.peak_force_n >= self._max_unplanned_peak_n:
            return "contact"
        return "contact" if torque_nm >= self._contact_torque_nm else None

    def _predict_peak(self, load: Wrench, guard_direction: Array) -> float:
        """Return the next peak of a guarded contact in newtons. Stick-slip peaks far above the mean."""
        mean_n = load.force_magnitude_n
        opposing_n = -float(load.force_n @ guard_direction)
        if opposing_n < mean_n * _FRICTION_COSINE:  # not the planned contact
            return 0.0
        slip_peak_n = 0.0
        if opposing_n < mean_n * _SLIP_COSINE:
            slip_peak_n = mean_n + min(mean_n * _REIMPACT_FACTOR, _MAX_REIMPACT_N)
            slip_peak_n = max(slip_peak_n, mean_n * _SLIP_PEAK_FACTOR)
        if mean_n < self.limits.max_force_n * _STICK_SLIP_LOAD_FRACTION:
            return slip_peak_n
        return max(self.peak_force_n + _RIPPLE_GROWTH * (self.peak_force_n - mean_n), mean_n, slip_peak_n)

    def record_peak(self, wrench: Wrench) -> None:
        """Raise the peak force and torque to at least the load of the measured `wrench`."""
        self.peak_force_n = max(self.peak_force_n, math.dist(wrench.force_n.tolist(), self._baseline_force_n))
        self.peak_torque_nm = max(
            self.peak_torque_nm, math.dist(wrench.torque_nm.tolist(), self._baseline_torque_nm)
        )

    def is_over_limit(self, force_n: float, torque_nm: float) -> bool:
        """Return whether a load of these magnitudes reaches the force limit or the torque limit."""
        return force_n >= self._max_force_n or torque_nm >= self._max_torque_nm

    def resolve_end_reason(self, end_reason: MotionEndReason) -> MotionEndReason:
        """Return "force" if a peak reached its limit, even while the arm braked for `end_reason`."""
        is_over_limit = self.is_over_limit(self.peak_force_n, self.peak_torque_nm)
        return "force" if is_over_limit and end_reason in _UNLATCHED_REASONS else end_reason


def compute_dot_product(left: Sequence[Any], right: Sequence[Any]) -> Any:
    """Return the dot product of two 3-vectors of floats or symbolic values."""
    return left[0] * right[0] + left[1] * right[1] + left[2] * right[2]


def _build_axis_bounds(limits: ForceLimits, initial_load_n: Array, margin_n: float) -> list[_AxisBounds]:
    """Return orthonormal axes along which a force is expected, each with its own contact thresholds."""
    threshold_n = limits.contact_force_n
    directions = [limits.guard.direction] if limits.guard else []
    if limits.max_weight_n:
        directions.append(_DOWN_AXIS)
    if (initial_magnitude_n := np.linalg.norm(initial_load_n)) > threshold_n / 2:
        directions.append(initial_load_n / initial_magnitude_n)
    axis_bounds: list[_AxisBounds] = []
    for direction in directions:
        axis = direction - sum(np.multiply(bounds.axis, direction @ bounds.axis) for bounds in axis_bounds)
        if (axis_norm := np.linalg.norm(axis)) < _MIN_AXIS_NORM:
            continue
        axis = axis / axis_norm
        initial_n = float(initial_load_n @ axis)
        weight_n = limits.max_weight_n * float(_DOWN_AXIS @ axis)
        is_guard_axis = limits.guard is not None and not axis_bounds
        minimum_n = -math.inf if is_guard_axis else min(-threshold_n, initial_n - margin_n, weight_n)
        axis_bounds.append(
            _AxisBounds(axis.tolist(), minimum_n, max(threshold_n, initial_n + margin_n, weight_n))
        )
    return axis_bounds
