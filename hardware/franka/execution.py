"""One executing trajectory: its franky motion, its force-triggered stop reactions and its end reason."""

import weakref
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import franky
import numpy as np

from backend.common.serialization import Array
from backend.devices.force_limits import LoadMonitor, compute_dot_product
from backend.devices.link_contact import LinkContactMonitor
from backend.devices.protocols import MAX_TRACKING_ERROR_M, JointTrajectory
from backend.devices.sensor_data import ArmState, MotionEndReason, Wrench
from backend.robot.model import RobotModel
from hardware.common.path_tracker import PathTracker
from hardware.common.rest_window import NO_FORCE_ESTIMATE_MESSAGE
from hardware.franka.connection import format_franky_error
from hardware.franka.realtime import REALTIME_SETUP_ADVICE
from hardware.franka.waypoint_trajectory import FILTER_CUTOFF_HZ, WaypointTrajectory, build_stop_motion

FIRST_STATE_TIMEOUT_S = 1.0  # franky reports no state until the robot has started the motion

_GOAL_TOLERANCE_RAD = 0.01
_MAX_OVERRUN_S = 0.5
_MAX_BRAKING_S = 1.0
_SUCCESS_WINDOW_S = 0.1  # the robot's command success rate covers 100 commands


def get_external_wrench(state: franky.RobotState) -> Wrench:
    """Return the wrench on the TCP. libfranka reports the opposite: the wrench on the environment."""
    # O_F_ext_hat_K has its torque about the base origin, so the torque comes from the stiffness frame.
    T_ee_stiffness = state.EE_T_K.matrix
    local_wrench = -state.K_F_ext_hat_K
    ee_torque_nm = T_ee_stiffness[:3, :3] @ local_wrench[3:]
    if T_ee_stiffness[:3, 3].any():
        ee_torque_nm += np.cross(T_ee_stiffness[:3, 3], T_ee_stiffness[:3, :3] @ local_wrench[:3])
    return Wrench(-state.O_F_ext_hat_K[:3], state.O_T_EE.matrix[:3, :3] @ ee_torque_nm)


class FrankaExecution(ABC):
    """Life cycle of one franky motion, which always ends. All times are on the robot's clock."""

    def __init__(self, load_monitor: LoadMonitor, duration_s: float) -> None:
        self._load_monitor = load_monitor
        self._duration_s = duration_s
        self._trigger_force_n: Array | None = None
        self._command_success_rate: float | None = None
        self._braking_since_s: float | None = None
        self._has_reacted = False
        self._progress_s = self._tracking_error_m = 0.0
        self.started_s: float | None = None
        self.first_state_s: float | None = None  # of the control loop
        self.halted_s: float | None = None
        self.end_reason: MotionEndReason | None = None
        self.detail = ""

    @abstractmethod
    def _start_motion(self, client: franky.Robot) -> None:
        """Start the franky motion asynchronously."""

    @abstractmethod
    def _build_stop_motion(self) -> Any:
        """Build a stop with the motion's type of control signal. franky rejects any other and continues."""

    @abstractmethod
    def _track_motion(self, state: franky.RobotState, elapsed_s: float) -> None:
        """Update the progress and the tracking error, `elapsed_s` after the start was requested."""

    def _build_stop_reactions(self) -> list[Any]:
        """Build the force conditions that franky evaluates in order at 1 kHz, independently of Python."""
        force_components = (-franky.Measure.FORCE_X, -franky.Measure.FORCE_Y, -franky.Measure.FORCE_Z)
        # A force estimate that drops to zero would otherwise be detected as contact.
        squared_force = compute_dot_product(force_components, force_components)
        reactions = []
        if self._load_monitor.limits.guard:
            reactions.append(self._build_reaction(squared_force == 0.0, "fault", NO_FORCE_ESTIMATE_MESSAGE))
        for end_reason, condition in self._load_monitor.build_force_conditions(force_components):
            reactions.append(self._build_reaction(condition & (squared_force > 0.0), end_reason))
        return reactions

    def _build_reaction(
        self, condition: franky.Condition, end_reason: MotionEndReason, detail: str = ""
    ) -> Any:
        # A strong reference would form a cycle through franky, which Python cannot collect.
        execution_reference = weakref.ref(self)

        def on_reaction(state: franky.RobotState, *_: object) -> None:
            if execution := execution_reference():
                execution._has_reacted = True
                execution._request_load_stop(end_reason, get_external_wrench(state), detail)

        # Only this callback reports the reaction: `join_motion` still returns success.
        reaction: Any = franky.Reaction(condition, self._build_stop_motion())
        reaction.register_callback(on_reaction)
        return reaction

    def _request_load_stop(self, end_reason: MotionEndReason, wrench: Wrench, detail: str = "") -> None:
        if self.end_reason is None:
            self._trigger_force_n = wrench.force_n
        if wrench.force_n.any():
            self._load_monitor.record_peak(wrench)
        self.request_stop(end_reason, detail)

    def request_stop(self, end_reason: MotionEndReason, detail: str = "") -> None:
        """Record `end_reason` and `detail`, unless an earlier reason is already set. Thread-safe."""
        if self.end_reason is None:
            self.end_reason = end_reason
            self.detail = detail

    def command_robot(self, client: franky.Robot, robot_time_s: float) -> None:
        """Start the motion, brake it or abort it, whichever is due, and set `halted_s` once it has ended."""
        try:
            if self.started_s is None:
                self.started_s = robot_time_s
                if self.end_reason is None:
                    self._start_motion(client)
            if client.join_motion(0):  # franky raises motion errors from this call
                self.halted_s = robot_time_s
            elif self._braking_since_s is None:
                if self.end_reason:
                    self._braking_since_s = robot_time_s
                    if not self._has_reacted:
                        client.move(self._build_stop_motion(), asynchronous=True)
            elif (
                self.first_state_s
                and robot_time_s > max(self._braking_since_s, self.first_state_s) + _MAX_BRAKING_S
            ):
                client.stop()
        except (franky.ControlException, franky.CommandException, franky.RealtimeException) as error:
            advice = REALTIME_SETUP_ADVICE if isinstance(error, franky.RealtimeException) else ""
            self.request_stop("fault", f"{format_franky_error(error)} {advice}".strip())
            self.halted_s = robot_time_s

    def update_progress(self, state: franky.RobotState, wrench: Wrench) -> None:
        """Update the progress, and request a stop on an excessive load, tracking error or duration."""
        assert self.started_s is not None
        robot_time_s = state.time.to_sec()
        # franky's reactions cannot read a torque, so it is checked here, at the driver's poll rate.
        is_running = self.halted_s is None and wrench.force_n.any()
        if is_running:
            self._load_monitor.track_bias_drift(state.q, wrench)
            if end_reason := self._load_monitor.check_wrench(wrench):
                self._request_load_stop(end_reason, wrench)
        if state.robot_mode == franky.RobotMode.Move:
            self.first_state_s = self.first_state_s or robot_time_s
            running_s = robot_time_s - self.first_state_s
            if running_s > _SUCCESS_WINDOW_S and (
                success_rate := round(state.control_command_success_rate, 2)
            ):
                self._command_success_rate = min(success_rate, self._command_success_rate or 1.0)
            if running_s > self._duration_s + _MAX_OVERRUN_S:
                self.request_stop("fault", f"The motion did not end after its {self._duration_s:.1f} s.")
        self._track_motion(state, robot_time_s - self.started_s)

    def annotate_state(self, state: ArmState) -> ArmState:
        """Return `state` with the measurements of this execution."""
        return replace(
            state,
            detail="",
            progress_s=self._progress_s,
            tracking_error_m=self._tracking_error_m,
            trigger_force_n=self._trigger_force_n,
            command_success_rate=self._command_success_rate,
            end_reason=None,
        )

    def resolve_end_reason(self, q: Array) -> MotionEndReason:
        """Return the end reason for an arm at rest at `q`."""
        return self._load_monitor.resolve_end_reason(self.end_reason or "arrived")


class RigidExecution(FrankaExecution):
    """Execution under the robot's own joint impedance controller."""

    def __init__(
        self,
        robot: RobotModel,
        trajectory: JointTrajectory,
        load_monitor: LoadMonitor,
        measured_q: Array,
        commanded_q: Array,
    ) -> None:
        waypoint_trajectory = WaypointTrajectory(robot, trajectory, commanded_q)
        super().__init__(load_monitor, waypoint_trajectory.duration_s)
        self._time_scale = waypoint_trajectory.time_scale
        self._path_tracker = PathTracker(robot, trajectory, measured_q)
        self._link_monitor = LinkContactMonitor(load_monitor.limits)
        self._goal_q = trajectory.q[-1]
        self._motion = waypoint_trajectory.build_motion(self._build_stop_reactions())

    def _start_motion(self, client: franky.Robot) -> None:
        # The rate limiter acts only after a long burst of lost packets.
        client.move(self._motion, asynchronous=True, limit_rate=True, cutoff_frequency=FILTER_CUTOFF_HZ)

    def _build_stop_motion(self) -> franky.JointVelocityWaypointMotion:
        return build_stop_motion()

    def _track_motion(self, state: franky.RobotState, elapsed_s: float) -> None:
        self._progress_s, self._tracking_error_m = self._path_tracker.compute_progress(
            state.q, elapsed_s / self._time_scale
        )
        if not self._tracking_error_m <= MAX_TRACKING_ERROR_M:
            self.request_stop("strayed")
        if self.halted_s is None and self._link_monitor.detect_contact(
            state.time.to_sec(), state.q, state.dq_d, state.tau_ext_hat_filtered
        ):
            self.request_stop("contact")

    def resolve_end_reason(self, q: Array) -> MotionEndReason:
        """Return the end reason for an arm at rest at `q`; stopping short without one is a fault."""
        if np.abs(q - self._goal_q).max() > _GOAL_TOLERANCE_RAD:
            self.request_stop("fault", "The arm stopped before it reached the goal.")
        return super().resolve_end_reason(q)
