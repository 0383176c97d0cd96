"""The control box's treatment of joint commands, as libfranka's manual and rate_limiting.h describe it.

The limits are deliberately independent of `resources/arms`.
"""

from typing import NamedTuple

import numpy as np

TICK_S = 0.001
MAX_LOST_COMMAND_COUNT = 20

_SUCCESS_WINDOW_TICKS = 100
_MAX_TORQUE_RATE_NM_S = 1000.0


class _ModelLimits(NamedTuple):
    derivatives: np.ndarray  # (3, 7) velocity, acceleration and jerk
    lower_rad: tuple
    upper_rad: tuple
    # |dq| <= sqrt(slope * distance to the limit) - offset. None: the velocity limit is constant.
    envelope_slopes: tuple | None = None
    envelope_offsets_rad_s: tuple | None = None


MODEL_LIMITS = {
    "panda": _ModelLimits(
        np.array(
            [
                [2.175, 2.175, 2.175, 2.175, 2.61, 2.61, 2.61],
                [15, 7.5, 10, 12.5, 15, 20, 20],
                [7500, 3750, 5000, 6250, 7500, 10000, 10000],
            ]
        ),
        (-2.8973, -1.7628, -2.8973, -3.0718, -2.8973, -0.0175, -2.8973),
        (2.8973, 1.7628, 2.8973, -0.0698, 2.8973, 3.7525, 2.8973),
    ),
    "fr3": _ModelLimits(
        np.array([[2.62, 2.62, 2.62, 2.62, 5.26, 4.18, 5.26], [10] * 7, [5000] * 7]),
        (-2.7501, -1.7918, -2.9065, -3.0481, -2.8101, 0.54092, -3.0196),
        (2.7501, 1.7918, 2.9065, -0.1458, 2.8101, 4.5205, 3.0196),
        (12, 5.17, 7, 8, 34, 11, 34),
        (0.3, 0.2, 0.2, 0.3, 0.35, 0.35, 0.35),
    ),
}
_DERIVATIVE_ERRORS = (
    "joint_motion_generator_velocity_limits_violation",
    "joint_motion_generator_velocity_discontinuity",
    "joint_motion_generator_acceleration_discontinuity",
)
_ENVELOPE_RANGE_RAD = 1.7  # the envelope is above the constant limits from this distance on
_MIN_APPROACH_SPEED_RAD_S = 1e-4


class ReflexError(Exception):
    """The robot aborts the motion. The arguments are the names of libfranka's error flags."""


class JointMotionGenerator:
    """Desired joint state of one motion. Each method advances it by one tick, or raises `ReflexError`.

    `torque_nm` is None unless the client commands torques, in which case `q_d` has no meaning.
    """

    def __init__(self, model, q_d):
        self._limits = MODEL_LIMITS[model]
        self.q_d = q_d
        self.derivatives = np.zeros((3, 7))  # velocity, acceleration and jerk, by backward Euler
        self.commanded_joints = [q_d]
        self.torque_nm = None
        self._lost_ticks = []
        self._consecutive_loss_count = 0

    @property
    def command_success_rate(self):
        """Fraction of the last 100 commands that arrived."""
        first_tick = len(self.commanded_joints) - _SUCCESS_WINDOW_TICKS
        return 1 - sum(tick >= first_tick for tick in self._lost_ticks[-100:]) / _SUCCESS_WINDOW_TICKS

    def apply_position_command(self, q):
        """Follow a command of the joint position interface."""
        self.apply_velocity_command((q - self.q_d) / TICK_S)

    def apply_velocity_command(self, dq):
        """Follow a command of the joint velocity interface."""
        self._consecutive_loss_count = 0
        self._integrate_velocity(dq)

    def apply_torque_command(self, torque_nm):
        """Follow a command of the torque interface."""
        step_nm = torque_nm if self.torque_nm is None else torque_nm - self.torque_nm
        if np.abs(step_nm).max() > _MAX_TORQUE_RATE_NM_S * TICK_S:
            raise ReflexError("controller_torque_discontinuity")
        self.torque_nm = torque_nm
        self.apply_velocity_command(np.zeros(7))

    def extrapolate_lost_command(self):
        """Continue at constant acceleration, or at constant torque."""
        self._lost_ticks.append(len(self.commanded_joints))
        self._consecutive_loss_count += 1
        if self._consecutive_loss_count >= MAX_LOST_COMMAND_COUNT:
            raise ReflexError("communication_constraints_violation")
        self._integrate_velocity(self.derivatives[0] + self.derivatives[1] * TICK_S)

    def finish_motion(self):
        """Come to rest within one tick, which is legal only for an arm that has almost stopped."""
        self._integrate_velocity(np.zeros(7))
        self._integrate_velocity(np.zeros(7))

    def _integrate_velocity(self, dq):
        ddq = (dq - self.derivatives[0]) / TICK_S
        derivatives = np.array([dq, ddq, (ddq - self.derivatives[1]) / TICK_S])
        if (violation_mask := np.abs(derivatives) > self._limits.derivatives).any():
            raise ReflexError(*np.compress(violation_mask.any(axis=1), _DERIVATIVE_ERRORS))
        q_d = self.q_d + dq * TICK_S
        self._validate_approach(q_d.tolist(), dq.tolist())
        self.q_d = q_d
        self.derivatives = derivatives
        self.commanded_joints.append(q_d)

    def _validate_approach(self, q, dq):
        limits = self._limits
        for joint, velocity in enumerate(dq):
            if (speed := abs(velocity)) < _MIN_APPROACH_SPEED_RAD_S:
                continue
            distance_rad = (
                limits.upper_rad[joint] - q[joint] if velocity > 0 else q[joint] - limits.lower_rad[joint]
            )
            if distance_rad < 0:
                raise ReflexError("joint_motion_generator_position_limits_violation")
            if (
                limits.envelope_slopes
                and distance_rad < _ENVELOPE_RANGE_RAD
                and (speed + limits.envelope_offsets_rad_s[joint]) ** 2
                > limits.envelope_slopes[joint] * distance_rad
            ):
                raise ReflexError(_DERIVATIVE_ERRORS[0])
