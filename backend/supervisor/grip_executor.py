"""Closes the fingers on an object, and re-centers the TCP on a part that does not yield."""

import math
from dataclasses import replace

import numpy as np

from backend.common.errors import Refusal, RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.devices.sensor_data import Wrench
from backend.domain.proposal import MotionRequest
from backend.domain.selection import Selection
from backend.perception.objects.dish import has_rim
from backend.planning.contact_limits import compute_impact_speed
from backend.supervisor.contact_refusals import CONTACT_ADVICE
from backend.supervisor.finger_clearance import find_fast_grip_end
from backend.supervisor.finger_executor import MIN_FAST_TRAVEL_M, WEDGE_FACTOR, FingerExecutor
from backend.supervisor.trajectory_runner import GRIPPED_SPEED_FRACTION

MAX_RECENTERING_M = 0.015

_SIDE_LOAD_TARGET_FRACTION = 0.8  # of the largest side load, which leaves a margin for sensor noise
_RESISTANCE_PEAK_FRACTION = 0.4  # of the force limit: an object that yields to the fingers peaks lower
_RESISTED_SPEED_FRACTION = 0.4  # of the contact speed; pads that slide under load chatter in proportion
_GRIP_STEP_FACTOR = 2.0  # of the contact threshold: the largest increase of the grip force at once
_RECENTERING_STEP_M = 0.003
_MIN_RECENTERING_STEP_M = 0.0001
_MAX_RECENTERING_STEP_COUNT = 20
_MAX_FLUSH_ERROR_M = 0.007  # fingers that stop wider than the part was measured hold it by its corners


class GripExecutor(FingerExecutor):
    """Executes the grip that ends one segment."""

    _has_met_resistance = False
    _grip_force_n = 0.0  # of the latest command

    def execute_grip(self, request: MotionRequest, target: Selection | None) -> None:
        """Close the fingers with the force of `request`, and attach `target` if they hold something."""
        is_new_grip = self._world_model.attached_object is None
        if target and has_rim(target):
            # Pads at an angle to its wall pry a container against its support, which no shift relieves.
            self._side_axis = self._closing_axis * (1, 1, 0)
        if self._constraints.is_target_heavy:
            self._record_resistance()
        expected_width_m = request.contact_width_m or (target.measurements.extent_m[1] if target else 0.0)
        try:
            if is_new_grip:
                self._unload_fingers()
                self._approach_object(request, target)
                self._grip_and_recenter(request.grip_force_n, expected_width_m)
            else:  # stopping the fingers would drop the attached object
                self._grip(request.grip_force_n, math.inf)
        finally:
            empty_grasp_refusal = (
                self._record_grip(request, target, is_new_grip) if self._is_gripping else None
            )
        if empty_grasp_refusal and self._segment.requires_object:
            raise RefusedError(empty_grasp_refusal)

    def _approach_object(self, request: MotionRequest, target: Selection | None) -> None:
        """Close at full speed to just outside the measured object, or through observed free space."""
        if self._was_pressing:
            return
        contact_width_m = find_fast_grip_end(
            self._robot,
            self._world_model.obstacle_snapshot,
            self._T_base_start,
            self._start_width_m,
            target,
            request.contact_width_m,
        )
        if contact_width_m is not None and self._start_width_m - contact_width_m >= MIN_FAST_TRAVEL_M:
            self._set_width(contact_width_m, math.inf, self._max_side_load_n)

    def _grip_and_recenter(self, force_n: float, expected_width_m: float) -> None:
        """Alternate between closing the fingers and yielding to their side load, until they grip unloaded."""
        step_m = _RECENTERING_STEP_M
        previous_side_load_n = 0.0
        # Pads that slip on a part that does not yield load the arm with most of their grip force.
        safe_force_n = self._robot.gripper.compute_grip_force(min(force_n, self._limits.unexpected_force_n))
        for _ in range(_MAX_RECENTERING_STEP_COUNT):
            stop_load = None
            if not self._is_gripping:
                initial_force_n = self._robot.gripper.compute_grip_force(min(force_n, self._threshold_n))
                stop_load = self._close_in_stages(initial_force_n, self._max_side_load_n)
            stop_load = stop_load or self._raise_grip_force(min(force_n, safe_force_n))
            if stop_load is None and force_n > safe_force_n and self._is_centered():
                force_n = self._exceed_safe_force(force_n, safe_force_n, expected_width_m)
                if not self._is_gripping:
                    continue
            load = stop_load or self._get_load()
            side_load_n = float(load.force_n @ self._side_axis)
            if abs(side_load_n) < self._max_side_load_n * _SIDE_LOAD_TARGET_FRACTION:
                if stop_load is None and self._grip_force_n < force_n:
                    continue
                if stop_load is None and load.force_magnitude_n < self._threshold_n * WEDGE_FACTOR:
                    return
                self._abort_grip(RefusalCode.CONTACT, "The closing fingers met a load", CONTACT_ADVICE, load)
            prying_load_n = np.linalg.norm(load.force_n - side_load_n * self._side_axis)
            if safe_force_n > self._limits.unexpected_force_n and prying_load_n >= self._threshold_n:
                self._abort_grip(RefusalCode.CONTACT, "The fingers pry the part", CONTACT_ADVICE, load)
            if side_load_n * previous_side_load_n < 0:
                # On a part that is turned against the pads, the load reverses until the fingers have closed.
                step_m = max(step_m / 2, 2 * _MIN_RECENTERING_STEP_M)
            previous_side_load_n = side_load_n
            if not self._yield_to_side_load(math.copysign(step_m, side_load_n)):
                break
        self._abort_grip(
            RefusalCode.SIDE_LOAD,
            f"Re-centering by {abs(self._get_shift()) * 1000:.1f} mm did not relieve the side load",
            "Grasp it again, farther in the direction of that force.",
            load,
        )

    def _raise_grip_force(self, force_n: float) -> Wrench | None:
        """Raise the force in steps while the grip is centered, and return a load that stopped the fingers.

        A sudden full grip on a fixed part that is misaligned would jerk the arm.
        """
        stop_load = None
        while stop_load is None and self._grip_force_n < force_n and self._is_centered():
            next_force_n = min(force_n, self._grip_force_n + _GRIP_STEP_FACTOR * self._threshold_n)
            stop_load = self._close_in_stages(next_force_n, self._threshold_n)
        return stop_load

    def _exceed_safe_force(self, force_n: float, safe_force_n: float, expected_width_m: float) -> float:
        """Grip with `force_n` unless the pads may slip, and otherwise with `safe_force_n`. Return which."""
        is_on_corners = self._has_met_resistance and self._get_width() > expected_width_m + _MAX_FLUSH_ERROR_M
        if not is_on_corners:
            stop_load = self._raise_grip_force(force_n)
            is_loaded = self._get_load().force_magnitude_n >= self._threshold_n
            if not (stop_load or is_loaded) and self._grip_force_n >= force_n:
                return force_n
            self._close_in_stages(safe_force_n, self._threshold_n)
        self._result_builder.add_evidence(
            f"The grip is limited to {safe_force_n:g} N, not {force_n:g} N, "
            "because the part does not align with the pads."
        )
        return safe_force_n

    def _close_in_stages(self, force_n: float, max_side_load_n: float) -> Wrench | None:
        """Grip at the contact speed, and slower from the first resistance on. Return a stopping load."""
        self._grip_force_n = force_n
        if not self._has_met_resistance:
            load = self._grip(force_n, self._contact_speed_m_s, max_side_load_n, _RESISTANCE_PEAK_FRACTION)
            if load is None:
                return None
            self._record_resistance()
            if abs(load.force_n @ self._side_axis) >= self._max_side_load_n * _SIDE_LOAD_TARGET_FRACTION:
                return load
        return self._grip(force_n, self._contact_speed_m_s, max_side_load_n)

    def _record_resistance(self) -> None:
        self._has_met_resistance = True
        self._contact_speed_m_s *= _RESISTED_SPEED_FRACTION

    def _is_centered(self) -> bool:
        side_load_n = abs(float(self._get_load().force_n @ self._side_axis))
        return side_load_n < self._max_side_load_n * _SIDE_LOAD_TARGET_FRACTION

    def _yield_to_side_load(self, step_m: float) -> bool:
        """Move the TCP by at most the signed `step_m` along the closing axis. Return False if it cannot."""
        if refusal := self._constraints.check_cancellation():
            raise RefusedError(refusal)
        self._context.wait_until_arm_settles()
        # The fingers stay within the space that they swept while they closed.
        max_shift_m = min((self._start_width_m - self._get_width()) / 2, MAX_RECENTERING_M)
        direction = self._closing_axis * math.copysign(1.0, step_m)
        distance_m = min(abs(step_m), max_shift_m - self._get_shift() * math.copysign(1.0, step_m))
        if distance_m < _MIN_RECENTERING_STEP_M:
            return False
        speed_fraction = GRIPPED_SPEED_FRACTION if self._is_gripping else 2 * GRIPPED_SPEED_FRACTION
        speed_m_s = compute_impact_speed(self._limits, self._threshold_n) * speed_fraction
        outcome = self._runner.yield_along(self._segment.name, direction, distance_m, speed_m_s)
        return outcome.arm_state.end_reason != "contact"

    def _abort_grip(self, code: RefusalCode, summary: str, advice: str, load: Wrench) -> None:
        refusal = self._record_contact(code, summary, advice, load)
        self._back_off_fingers()
        raise RefusedError(refusal)

    def _record_grip(
        self, request: MotionRequest, target: Selection | None, is_new_grip: bool
    ) -> Refusal | None:
        T_base_tcp = self._get_tcp_pose()
        if is_new_grip:
            self._context.load_estimator.record_grip()
            request = replace(request, grip_force_n=min(request.grip_force_n, self._grip_force_n))
        self._result_builder.record_reached_pose(T_base_tcp)
        refusal = self._grasp_estimator.record_grip(request, target, T_base_tcp, self._get_width())
        if refusal is None:
            side_load_n = abs(float(self._get_load().force_n @ self._side_axis))
            self._result_builder.record_side_load(side_load_n, abs(self._get_shift()))
        return refusal

    def _get_shift(self) -> float:
        """Return the signed distance in meters that the TCP has moved along the closing axis."""
        return float((self._get_tcp_pose() - self._T_base_start)[:3, 3] @ self._closing_axis)
