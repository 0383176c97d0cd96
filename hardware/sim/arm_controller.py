"""Torque-level trajectory tracking for the simulated arm, with force and tracking error limits."""

import math

import mujoco
import numpy as np

from backend.common.errors import DeviceError
from backend.common.serialization import Array
from backend.devices.force_limits import LoadMonitor
from backend.devices.protocols import MAX_TRACKING_ERROR_M, ForceLimits, JointTrajectory
from backend.devices.sensor_data import ArmState, MotionEndReason, Wrench
from hardware.sim.force_bias import compute_force_bias
from hardware.sim.impedance_controller import SimulatedImpedanceController
from hardware.sim.manipulator_physics import ManipulatorPhysics
from hardware.sim.model_builder import PHYSICS_STEP_S
from hardware.sim.physics import TICK_S

_BLEND_DURATION_S = 0.1  # Time over which the previous setpoint offset fades out of a new trajectory.
_REST_SPEED_RAD_S = 0.002
_MAX_SETTLING_TICKS = 64


def sample_trajectory(trajectory: JointTrajectory, times_s: Array) -> tuple[Array, Array, Array]:
    """Return the (N, J) joint positions, velocities and accelerations at `times_s`.

    Evaluates the cubic Hermite spline directly, because importing SciPy adds a second to startup.
    """
    knot_index = np.searchsorted(trajectory.times_s[1:-1], times_s, side="right")
    interval_s = np.diff(trajectory.times_s)[knot_index, None]
    t = (times_s - trajectory.times_s[knot_index])[:, None]
    q = trajectory.q[knot_index]
    dq = trajectory.dq[knot_index]
    next_dq = trajectory.dq[knot_index + 1]
    mean_velocity = (trajectory.q[knot_index + 1] - q) / interval_s
    quadratic_coefficient = (3 * mean_velocity - 2 * dq - next_dq) / interval_s
    cubic_coefficient = (dq + next_dq - 2 * mean_velocity) / interval_s**2
    return (
        q + t * (dq + t * (quadratic_coefficient + t * cubic_coefficient)),
        dq + t * (2 * quadratic_coefficient + 3 * t * cubic_coefficient),
        2 * quadratic_coefficient + 6 * t * cubic_coefficient,
    )


class SimulatedArmController:
    """A joint impedance controller with gravity and inertia feedforward.

    A compliant trajectory runs under a `SimulatedImpedanceController` instead.
    """

    def __init__(self, physics: ManipulatorPhysics) -> None:
        self._physics = physics
        self._limits = physics.robot.joint_limits
        self._joints = physics.arm_joints
        self._actuators = physics.arm_actuators
        self._stiffness_nm_rad = physics.model.actuator_gainprm[self._actuators, 0].copy()
        self._damping_nms_rad = -physics.model.actuator_biasprm[self._actuators, 2]
        self._q = physics.data.qpos[self._joints]
        self._dq = physics.data.qvel[self._joints]
        self._acceleration, self._inertial_torque = np.zeros((2, physics.model.nv))
        self.setpoint_q = self._q.copy()
        self.is_moving = False
        self._end_reason: MotionEndReason | None = None
        self._progress_s = self._tracking_error_m = 0.0
        self._load_monitor: LoadMonitor | None = None
        self._trigger_force_n: Array | None = None
        self._impedance_controller: SimulatedImpedanceController | None = None

    def get_state(self, time_s: float) -> ArmState:
        """Return the arm state with the timestamp `time_s`."""
        return ArmState(
            time_s,
            self._q.copy(),
            self._dq.copy(),
            self._estimate_wrench().force_n,
            "moving" if self.is_moving else "ready",
            progress_s=self._progress_s,
            tracking_error_m=self._tracking_error_m,
            peak_force_n=self._load_monitor.peak_force_n if self._load_monitor else 0.0,
            peak_torque_nm=self._load_monitor.peak_torque_nm if self._load_monitor else 0.0,
            trigger_force_n=self._trigger_force_n,
            torque_nm=self._physics.external_wrench.torque_nm,
            joint_torques_nm=self._physics.get_joint_torques(),
            end_reason=None if self.is_moving else self._end_reason,
        )

    def _estimate_wrench(self) -> Wrench:
        wrench = self._physics.external_wrench
        return Wrench(wrench.force_n + compute_force_bias(self._q), wrench.torque_nm)

    def start_peak_measurement(self, limits: ForceLimits) -> None:
        """Restart the peak force and torque from `limits.baseline`. Does nothing during a trajectory."""
        if not self.is_moving:
            self._load_monitor = LoadMonitor(limits, self._estimate_wrench())
            self._trigger_force_n = None

    def execute_trajectory(self, trajectory: JointTrajectory, limits: ForceLimits) -> None:
        """Start `trajectory`. Raises `DeviceError` if the arm is moving or is not at its start."""
        if self.is_moving:
            raise DeviceError("The arm is already moving.")
        self._trajectory = trajectory.prepare_for_execution(self._q)
        self._blend_offset_q = self.setpoint_q - trajectory.q[0]
        if trajectory.compliance:
            self._impedance_controller = SimulatedImpedanceController(self._physics, trajectory.compliance)
        self.start_peak_measurement(limits)
        self._progress_s = self._tracking_error_m = 0.0
        self.is_moving = True
        self._end_reason = "arrived"
        duration_s = max(self._trajectory.times_s[-1], _BLEND_DURATION_S)
        self._precompute_controls(np.arange(math.ceil(duration_s / TICK_S) + 1) * TICK_S, 1.0, 0.0)

    def stop_motion(self, reason: MotionEndReason = "stopped") -> None:
        """Decelerate along the path at the joint acceleration limits."""
        if not self.is_moving or self._end_reason != "arrived":
            return
        self._end_reason = reason
        if self._trajectory.compliance:
            self._brake_compliantly()
            return
        _, dq, _ = sample_trajectory(self._trajectory, np.array([self._progress_s]))
        path_time_s = self._path_times_s[min(self._tick_index, len(self._controls) - 1)]
        braking_s = max(TICK_S, (np.abs(dq) / self._limits.acceleration).max())
        elapsed_s = np.minimum(np.arange(math.ceil(braking_s / TICK_S) + 1) * TICK_S, braking_s)
        time_scale = 1 - elapsed_s / braking_s
        self._precompute_controls(
            path_time_s + elapsed_s * (1 + time_scale) / 2, time_scale[:, None], -1 / braking_s
        )

    def _brake_compliantly(self) -> None:
        """Move the reference to the measured position, where the damping brings the arm to rest."""
        if self._impedance_controller and not self._impedance_controller.is_braking:
            self._impedance_controller.start_braking()
            self._hold_measured_position()

    def _update_compliant_motion(self, controller: SimulatedImpedanceController) -> None:
        if not controller.is_braking:
            if controller.is_deviation_exceeded:
                self.stop_motion("contact")
            elif self._tick_index >= len(self._controls):
                self._brake_compliantly()
        # The far higher damping of position control would jolt an arm that still moves.
        elif self._tick_index >= _MAX_SETTLING_TICKS or np.abs(self._dq).max() < _REST_SPEED_RAD_S:
            controller.restore_servos()
            self._impedance_controller = None
            self._hold_measured_position()

    def _hold_measured_position(self) -> None:
        self.setpoint_q = self._q.copy()
        self._path_times_s = np.array([self._progress_s])
        self._controls = self._path_q = self.setpoint_q[None]
        self._path_dq = self._path_ddq = np.zeros_like(self._path_q)
        self._tick_index = 0

    def _precompute_controls(
        self, path_times_s: Array, time_scale: Array | float, time_scale_rate: float
    ) -> None:
        """Precompute one control vector for each tick, at the trajectory times `path_times_s`."""
        self._path_times_s = path_times_s  # These exceed a trajectory that is shorter than the blend.
        duration_s = self._trajectory.times_s[-1]
        q, path_velocity, path_acceleration = sample_trajectory(
            self._trajectory, np.minimum(path_times_s, duration_s)
        )
        path_acceleration[path_times_s > duration_s] = 0
        self._path_q = q + np.maximum(1 - path_times_s / _BLEND_DURATION_S, 0)[:, None] * self._blend_offset_q
        self._path_dq = dq = path_velocity * time_scale
        self._path_ddq = path_acceleration * time_scale**2 + path_velocity * time_scale_rate
        dq[-1] = self._path_ddq[-1] = 0
        lookahead_q = dq * PHYSICS_STEP_S / 2  # Each control is held for two physics steps.
        self._controls = (
            self._path_q
            + lookahead_q
            + (dq + self._path_ddq * TICK_S) * self._damping_nms_rad / self._stiffness_nm_rad
        )
        self._tick_index = 0

    def apply_controls(self) -> None:
        """Write the actuator controls for the next tick."""
        model = self._physics.model
        data = self._physics.data
        if not self.is_moving:
            data.ctrl[self._actuators] = (
                self.setpoint_q + data.qfrc_bias[self._joints] / self._stiffness_nm_rad
            )
            return
        control_index = min(self._tick_index, len(self._controls) - 1)
        self._acceleration[self._joints] = self._path_ddq[control_index]
        mujoco.mj_mulM(model, data, self._inertial_torque, self._acceleration)
        feedforward_nm = data.qfrc_bias[self._joints] + self._inertial_torque[self._joints]
        if self._impedance_controller:
            self._impedance_controller.apply_torques(
                self._path_q[control_index], self._path_dq[control_index], feedforward_nm
            )
        else:
            data.ctrl[self._actuators] = (
                self._controls[control_index] + feedforward_nm / self._stiffness_nm_rad
            )

    def update_after_tick(self) -> None:
        """Advance the setpoint, stop if a limit is exceeded, and detect the end of the motion."""
        if self._load_monitor is None:
            return
        bias_n = compute_force_bias(self._q)
        for wrench in self._physics.step_wrenches:
            self._load_monitor.record_peak(Wrench(wrench.force_n + bias_n, wrench.torque_nm))
        if not self.is_moving:
            return
        self._tick_index += 1
        control_index = min(self._tick_index, len(self._controls) - 1)
        self._progress_s = float(min(self._path_times_s[control_index], self._trajectory.times_s[-1]))
        self.setpoint_q = self._path_q[control_index]
        self._tracking_error_m = math.hypot(
            *self._physics.compute_tcp_jacobian() @ (self._q - self.setpoint_q)
        )
        wrench = self._estimate_wrench()
        self._load_monitor.track_bias_drift(self._q, wrench)
        if self._end_reason == "arrived" and (end_reason := self._load_monitor.check_wrench(wrench)):
            self._trigger_force_n = wrench.force_n
            self.stop_motion(end_reason)
        elif self._impedance_controller:
            self._update_compliant_motion(self._impedance_controller)
        elif self._tracking_error_m > MAX_TRACKING_ERROR_M:
            self.stop_motion("strayed")
        if self._impedance_controller:
            return
        settling_ticks = self._tick_index - len(self._controls)
        if settling_ticks >= 0 and (
            settling_ticks >= _MAX_SETTLING_TICKS or np.abs(self._dq).max() < _REST_SPEED_RAD_S
        ):
            self.is_moving = False
            self._end_reason = self._load_monitor.resolve_end_reason(self._end_reason or "arrived")
            if self._end_reason in ("force", "strayed"):
                self.setpoint_q = self._q.copy()  # Release the contact force.
