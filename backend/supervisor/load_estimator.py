"""Maintains the unloaded wrench, from which all force guards and limits are counted."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from backend.common.physical_constants import GRAVITY_M_S2
from backend.common.serialization import Array
from backend.devices.force_limits import BIAS_N_PER_RAD, MAX_WEIGHT_FRACTION
from backend.devices.protocols import ForceGuard, ForceLimits
from backend.devices.sensor_data import ArmState, Wrench
from backend.domain.proposal import AttachedObject
from backend.planning.contact_limits import compute_contact_threshold
from backend.robot.model import RobotModel

_CONTACT_TORQUE_FRACTION = 2 / 3  # of the torque limit
_STATIC_WEIGHT_FRACTION = 0.75  # of the largest weight; the remainder is for inertia
_MAX_REAL_BIAS_N = 8.0
_MAX_SIMULATED_BIAS_N = 2.5
_MAX_MASS_ERROR_KG = 0.15  # the bias changes between its measurement and the weighing
_BIAS_N_PER_S = 0.002  # bounds the change of the bias with time
_BIAS_LEVER_M = 0.3  # converts a change of the force bias to a change of the torque bias
# A fixed part can load the gripper like a weight, but it cannot move this far from where it was gripped.
_MIN_WEIGHING_TRAVEL_M = 0.01
MIN_LIFT_OFF_M = 0.002
SEPARATION_M = 0.0006  # moving this far along the load of a rigid contact ends it


class LoadEstimator:
    """Estimates the sensor bias and the payload, whose sum is the baseline wrench.

    The baseline is measured only at rest in free space, and changes no more than the arm's travel explains.
    Therefore no sequence of small steps can move a contact force into it.
    """

    def __init__(
        self,
        robot: RobotModel,
        get_arm_state: Callable[[], ArmState],
        get_attached_object: Callable[[], AttachedObject | None],
        is_real: bool,
    ) -> None:
        self._robot = robot
        self._limits = robot.cell.limits
        self._get_arm_state = get_arm_state
        self._get_attached_object = get_attached_object
        self._max_initial_bias_n = _MAX_REAL_BIAS_N if is_real else _MAX_SIMULATED_BIAS_N
        self._max_weight_n = self._limits.unexpected_force_n * MAX_WEIGHT_FRACTION
        self.reset_baseline()

    def reset_baseline(self) -> None:
        """Start from the current measurement, after a restart, a scene reset or a fork.

        The arm may be in contact. A force that is neither a plausible bias nor a weight remains a load.
        """
        arm_state = self._get_arm_state()
        attached_object = self._get_attached_object()
        is_hanging = attached_object is not None and not attached_object.is_supported
        self._payload = self._estimate_payload(arm_state.wrench) if is_hanging else None
        residual = arm_state.wrench - (self._payload or Wrench())
        self._bias = residual if residual.force_magnitude_n < self._max_initial_bias_n else Wrench()
        self._bias_state = arm_state
        self._mass_error_kg = _MAX_MASS_ERROR_KG
        self._grip_position_m = self._robot.compute_tcp_pose(arm_state.q)[:3, 3]
        self._is_in_free_space = is_hanging or attached_object is None
        self._last_contact: tuple[Array, Array] | None = None  # TCP position and load
        self._has_lift_failed = False

    @property
    def baseline(self) -> Wrench:
        """Wrench that the arm measures while it and its attached object touch nothing."""
        payload = self._payload
        return self._bias + payload if payload and self._get_attached_object() else self._bias

    @property
    def payload_mass_kg(self) -> float:
        """Mass of the attached object. Until it is weighed, the largest mass that may be lifted."""
        if self._get_attached_object() is None:
            return 0.0
        if self._payload is None:
            return self._max_weight_n * _STATIC_WEIGHT_FRACTION / GRAVITY_M_S2
        return self._payload.force_magnitude_n / GRAVITY_M_S2

    @property
    def measured_mass_kg(self) -> float | None:
        """Upper bound of the attached object's mass, or None if it has not been weighed."""
        if self._payload is None or self._get_attached_object() is None:
            return None
        return self.payload_mass_kg + self._mass_error_kg

    @property
    def is_at_grip_position(self) -> bool:
        """Whether the attached object has not moved since the grip, so that it may be a fixed part."""
        if self._payload or self._get_attached_object() is None:
            return False
        position_m = self._get_tcp_position()
        return bool(np.linalg.norm(position_m - self._grip_position_m) < MIN_LIFT_OFF_M)

    @property
    def is_clear(self) -> bool:
        """Whether the arm is known to be free of contact."""
        max_load_n = compute_contact_threshold(self._limits) / 2
        return self._is_in_free_space and self.get_load().force_magnitude_n < max_load_n

    def get_external_force(self) -> Array:
        """Return the (3,) force on the robot without the sensor's bias. It includes the payload's weight."""
        return self._get_arm_state().force_n - self._bias.force_n

    def get_load(self) -> Wrench:
        """Return the current wrench relative to the unloaded state."""
        return self._get_arm_state().wrench - self.baseline

    def build_force_limits(self, guard: ForceGuard | None = None, is_releasing: bool = False) -> ForceLimits:
        """Return the cell's limits. If `is_releasing` is set, they count from the empty gripper."""
        arm_state = self._get_arm_state()
        return ForceLimits(
            self._bias if is_releasing else self.baseline,
            self._limits.unexpected_force_n,
            self._limits.unexpected_torque_nm,
            compute_contact_threshold(self._limits),
            self._limits.unexpected_torque_nm * _CONTACT_TORQUE_FRACTION,
            guard,
            self._compute_weight_allowance(),
            # After a contact the load is real, so repeating a guarded step cannot add to it.
            0.0 if arm_state.trigger_force_n is not None else self._compute_max_bias_change(arm_state),
        )

    def record_grip(self) -> None:
        """Note that the fingers have closed on a new object, whose weight is unknown."""
        self._payload = None
        self._is_in_free_space = self._has_lift_failed = False
        self._grip_position_m = self._get_tcp_position()

    def record_handover(self) -> None:
        """Weigh the attached object, which the other gripper has just released in free space."""
        self._is_in_free_space = True
        self._weigh_payload(self._get_arm_state())

    def record_contact(self, load_n: Array) -> None:
        """Note that the (3,) load `load_n` has stopped the arm at its current position."""
        self._last_contact = self._get_tcp_position(), load_n
        self._has_lift_failed |= self.is_at_grip_position and -load_n[2] > compute_contact_threshold(
            self._limits
        )

    def find_contact_load(self, min_force_n: float) -> Array | None:
        """Return the (3,) load of a contact that the robot may still make, or None.

        That is the current load if it exceeds `min_force_n`, or the one that stopped the arm here.
        """
        load = self.get_load()
        if load.force_magnitude_n > min_force_n:
            return load.force_n
        if self._last_contact is None:
            return None
        position_m, load_n = self._last_contact
        return load_n if np.linalg.norm(self._get_tcp_position() - position_m) < SEPARATION_M / 2 else None

    def record_trajectory_start(self) -> None:
        """Note that the arm has started to move, and may come to rest in contact."""
        self._is_in_free_space = False

    def record_arrival_in_free_space(self) -> None:
        """Note that the arm has arrived where its checked path allows no contact."""
        self._is_in_free_space = True
        self.update_baseline()

    def update_baseline(self) -> None:
        """Measure the baseline again if the arm, which must be at rest, is in free space."""
        arm_state = self._get_arm_state()
        if not self._is_in_free_space or arm_state.mode != "ready":
            return
        max_change_n = self._compute_max_bias_change(arm_state)
        if self._payload is None and self._get_attached_object():
            position_m = self._robot.compute_tcp_pose(arm_state.q)[:3, 3]
            if np.linalg.norm(position_m - self._grip_position_m) < _MIN_WEIGHING_TRAVEL_M:
                return
            self._weigh_payload(arm_state)
        load = arm_state.wrench - self.baseline
        if load.force_magnitude_n > max_change_n:
            return
        torque_fraction = min(1.0, max_change_n * _BIAS_LEVER_M / (load.torque_magnitude_nm + 1e-12))
        torque_change = Wrench(torque_nm=load.torque_nm * torque_fraction)
        self._bias += Wrench(load.force_n)
        self._bias_state = arm_state
        if self._payload and self._get_attached_object():  # its torque changes as the gripper rotates
            self._payload += torque_change
        else:
            self._bias += torque_change

    def _weigh_payload(self, arm_state: ArmState) -> None:
        self._payload = self._estimate_payload(arm_state.wrench - self._bias)
        self._mass_error_kg = min(self._compute_max_bias_change(arm_state) / GRAVITY_M_S2, _MAX_MASS_ERROR_KG)

    def _get_tcp_position(self) -> Array:
        return self._robot.compute_tcp_pose(self._get_arm_state().q)[:3, 3]

    def _compute_max_bias_change(self, arm_state: ArmState) -> float:
        """Return by how many newtons the bias may have changed since it was measured."""
        travel_rad = float(np.linalg.norm(arm_state.q - self._bias_state.q))
        elapsed_s = max(arm_state.time_s - self._bias_state.time_s, 0.0)
        return BIAS_N_PER_RAD * travel_rad + _BIAS_N_PER_S * elapsed_s

    def _estimate_payload(self, wrench: Wrench) -> Wrench:
        """Return the part of `wrench` that a hanging object explains."""
        weight_n = float(np.clip(-wrench.force_n[2], 0.0, self._max_weight_n))
        if weight_n == 0:
            return Wrench()
        return replace(
            wrench, force_n=np.array([0.0, 0.0, -weight_n]), torque_nm=wrench.torque_nm * (1, 1, 0)
        )

    def _compute_weight_allowance(self) -> float:
        """Return the downward load in newtons that an attached object, not yet weighed, may cause."""
        # A part that did not rise is fixed or too heavy. Pulling as hard again makes the pads slip.
        if self._payload or self._has_lift_failed or self._get_attached_object() is None:
            return 0.0
        arm_state = self._get_arm_state()
        if self._robot.compute_tcp_pose(arm_state.q)[2, 3] - self._grip_position_m[2] < MIN_LIFT_OFF_M:
            return self._max_weight_n
        # One end of the object may still rest on its support, which then carries about half of the weight.
        lifted_weight_n = max(float(self._bias.force_n[2] - arm_state.force_n[2]), 0.0)
        return min(2 * lifted_weight_n + compute_contact_threshold(self._limits) / 2, self._max_weight_n)
