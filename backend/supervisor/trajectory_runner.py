"""Runs single trajectories under the force limits and the hazard monitors."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from backend.common.errors import Refusal, RefusedError
from backend.common.geometry import normalize_vector
from backend.common.serialization import Array
from backend.devices.protocols import ForceGuard, ForceLimits, JointTrajectory
from backend.devices.sensor_data import ArmState, Wrench
from backend.domain.proposal import PathSegment
from backend.planning.contact_limits import compute_contact_threshold, compute_impact_speed
from backend.planning.time_parameterization import parameterize_segment
from backend.supervisor.execution_context import ExecutionConstraints, ExecutionContext
from backend.supervisor.monitors.device_fault import DeviceFaultMonitor
from backend.supervisor.monitors.protocol import (
    FrameBatch,
    Hazard,
    HazardMonitor,
    HazardResponse,
    MotionSample,
)
from backend.supervisor.monitors.timeout import TimeoutMonitor
from backend.supervisor.result_builder import ExecutionResultBuilder
from backend.supervisor.segment_adjustment import (
    compute_peak_acceleration,
    compute_tcp_positions,
    shift_joints,
)
from backend.supervisor.stroke_limits import apply_stroke

GRIPPED_SPEED_FRACTION = 0.25  # of the impact speed, for a correction while the pads hold a part

_INERTIAL_FORCE_FRACTION = 0.4  # of the contact threshold
_MAX_TCP_ACCELERATION_M_S2 = 15.0  # an upper bound, which spares light payloads the exact computation
_RELIEF_FRACTION = 0.25  # of the contact threshold
_REVERSAL_FRACTION = 0.2  # of the contact threshold; above the noise of a force estimate
_MAX_BACK_OFF_M = 0.01
_MIN_BACK_OFF_M = 1e-4


@dataclass(frozen=True)
class TrajectoryOutcome:
    """How a trajectory ended."""

    arm_state: ArmState  # at rest
    refusal: Refusal | None  # of the hazard or the stop that ended it
    executed_joints: Array  # (N, J)
    initial_load: Wrench
    trigger_load_n: Array | None  # (3,) load that triggered a force condition


class TrajectoryRunner:
    """Runs the trajectories of one execution, and records their peak loads and their path."""

    def __init__(
        self,
        context: ExecutionContext,
        constraints: ExecutionConstraints,
        result_builder: ExecutionResultBuilder,
    ) -> None:
        self._context = context
        self._constraints = constraints
        self._result_builder = result_builder
        self._interlock = context.interlock
        self._command_gate = context.command_gate
        self._sensor_reader = context.sensor_reader
        self._clock = context.sensor_reader.clock
        self._load_estimator = context.load_estimator
        self._robot = context.proposal_service.robot
        self._limits = self._robot.cell.limits

    def run_segment(
        self,
        segment: PathSegment,
        guard: ForceGuard | None,
        build_monitors: Callable[[], Sequence[HazardMonitor]] = tuple,
        first_waypoint_index: int = 0,
        is_finished: Callable[[], bool] = lambda: False,
    ) -> TrajectoryOutcome:
        """Move along `segment`, which starts at the arm, until the arm is at rest.

        `build_monitors` adds to the timeout and device monitors. The arm brakes once `is_finished` is true.
        """
        force_limits = self._load_estimator.build_force_limits(guard)
        timing = self._parameterize_segment(segment, force_limits)
        run = self.follow_trajectory(
            segment, timing, force_limits, build_monitors, first_waypoint_index, is_finished
        )
        while (outcome := next(run)) is None:
            self._context.wait_sample_period()
        return outcome

    def follow_trajectory(
        self,
        segment: PathSegment,
        timing: tuple[JointTrajectory, Array],
        force_limits: ForceLimits,
        build_monitors: Callable[[], Sequence[HazardMonitor]],
        first_waypoint_index: int = 0,
        is_finished: Callable[[], bool] = lambda: False,
    ) -> Iterator[TrajectoryOutcome | None]:
        """Start a timed `segment`. Yield None after each sample in motion, and then the outcome."""
        trajectory, waypoint_times_s = timing
        if segment.stroke:
            trajectory, force_limits = apply_stroke(
                segment.stroke, trajectory, force_limits, self._load_estimator
            )
        initial_load = self._load_estimator.get_load()
        is_start_clear = self._load_estimator.is_clear
        self._command_gate.execute_trajectory(self._constraints.permit, trajectory, force_limits)
        self._load_estimator.record_trajectory_start()
        self._result_builder.record_segment_start(segment.name)
        monitors: list[HazardMonitor] = [
            TimeoutMonitor(segment.name, self._clock.get_time(), float(trajectory.times_s[-1])),
            DeviceFaultMonitor(self._robot, segment.name),
            *build_monitors(),
        ]
        arm_state, refusal = yield from self._monitor_trajectory(
            monitors, waypoint_times_s, first_waypoint_index, is_finished
        )
        self._result_builder.record_peak_load(arm_state)
        passed_mask = waypoint_times_s[1:-1] < arm_state.progress_s
        waypoints = segment.joint_waypoints
        executed_joints = np.vstack([waypoints[0], waypoints[1:-1][passed_mask], arm_state.q])
        self._context.path_history.append_path(executed_joints, is_start_clear)
        self._context.proposal_service.world_model.record_swept_path(executed_joints)
        trigger_force_n = arm_state.trigger_force_n
        trigger_load_n = None if trigger_force_n is None else trigger_force_n - force_limits.baseline.force_n
        if trigger_load_n is not None:
            self._load_estimator.record_contact(trigger_load_n)
        yield TrajectoryOutcome(arm_state, refusal, executed_joints, initial_load, trigger_load_n)

    def _run_correction(
        self,
        name: str,
        joints: Array,
        speed_m_s: float,
        guard: ForceGuard | None = None,
        is_finished: Callable[[], bool] = lambda: False,
    ) -> TrajectoryOutcome:
        """Move a few millimeters along `joints` to reduce a load. Raise `RefusedError` on a stop."""
        segment = PathSegment(
            name,
            joints,
            compute_tcp_positions(self._robot, joints),
            np.zeros(len(joints), bool),
            self._sensor_reader.get_robot_state()[1].width_m,
            speed_limits_m_s=np.full(len(joints), speed_m_s),
        )
        outcome = self.run_segment(segment, guard, is_finished=is_finished)
        if outcome.refusal:
            raise RefusedError(outcome.refusal)
        return outcome

    def yield_along(
        self, name: str, direction: Array, distance_m: float, speed_m_s: float, force_n: float | None = None
    ) -> TrajectoryOutcome:
        """Translate the TCP along the unit `direction` of a load, until it reverses, by default barely."""
        q = self._sensor_reader.get_robot_state()[0].q
        joints = np.array([q, shift_joints(self._robot, q, direction * distance_m)])
        guard = ForceGuard(force_n, direction) if force_n else self._build_reversal_guard(direction)
        return self._run_correction(name, joints, speed_m_s, guard)

    def leave_contact(self, name: str, load_n: Array, distance_m: float) -> None:
        """Move by at most `distance_m` along the (3,) `load_n` of a contact, and wait until the arm rests."""
        speed_m_s = compute_impact_speed(self._limits, compute_contact_threshold(self._limits)) / 2
        self.yield_along(name, normalize_vector(load_n), distance_m, speed_m_s)
        self._context.wait_until_arm_settles()

    def back_off(self, name: str, outcome: TrajectoryOutcome) -> None:
        """Retrace the end of `outcome` until the load that it added is relieved, for at most 10 mm."""
        threshold_n = compute_contact_threshold(self._limits)
        max_force_n = max(threshold_n * _RELIEF_FRACTION, outcome.initial_load.force_magnitude_n)
        max_torque_nm = max(
            self._limits.unexpected_torque_nm * _RELIEF_FRACTION, outcome.initial_load.torque_magnitude_nm
        )

        def is_relieved() -> bool:
            load = self._load_estimator.get_load()
            return load.force_magnitude_n <= max_force_n and load.torque_magnitude_nm <= max_torque_nm

        if is_relieved():
            return
        joints = [self._sensor_reader.get_robot_state()[0].q]
        remaining_m = _MAX_BACK_OFF_M
        for q in outcome.executed_joints[-2::-1]:
            if remaining_m > 0 and (step_m := self._compute_gripper_travel(joints[-1], q)) > _MIN_BACK_OFF_M:
                joints.append(joints[-1] + (q - joints[-1]) * min(1.0, remaining_m / step_m))
                remaining_m -= step_m
        # Even a trajectory of no length relieves a rigid contact: it commands the measured position.
        speed_m_s = compute_impact_speed(self._limits, threshold_n)
        guard = None
        attached_object = self._context.proposal_service.world_model.attached_object
        if attached_object and attached_object.is_supported:
            # A gripped part that is fixed resists in both directions, so the load can reverse unrelieved.
            speed_m_s *= GRIPPED_SPEED_FRACTION
            guard = self._build_reversal_guard(normalize_vector(self._load_estimator.get_load().force_n))
        self._run_correction(name, np.array(joints), speed_m_s, guard, is_relieved)

    def _build_reversal_guard(self, load_direction: Array) -> ForceGuard:
        return ForceGuard(compute_contact_threshold(self._limits) * _REVERSAL_FRACTION, load_direction)

    def _compute_gripper_travel(self, q_a: Array, q_b: Array) -> float:
        """Return the largest displacement of a link or an open finger, which includes wrist rotation."""
        offsets_m = (
            self._robot.compute_link_poses(q_a)[:, :3, 3] - self._robot.compute_link_poses(q_b)[:, :3, 3]
        )
        return float(np.linalg.norm(offsets_m, axis=1).max())

    def _parameterize_segment(
        self, segment: PathSegment, limits: ForceLimits
    ) -> tuple[JointTrajectory, Array]:
        """Time `segment` so that the payload's inertia stays well below the contact threshold."""
        speed = self._constraints.speed
        max_speed_m_s = self._constraints.max_tcp_speed_m_s
        trajectory, waypoint_times_s = parameterize_segment(self._robot, segment, speed, max_speed_m_s)
        mass_kg = self._load_estimator.payload_mass_kg
        max_inertial_force_n = limits.contact_force_n * _INERTIAL_FORCE_FRACTION
        attached_object = self._context.proposal_service.world_model.attached_object
        if mass_kg and attached_object and attached_object.max_acceleration_m_s2:
            max_inertial_force_n = min(max_inertial_force_n, mass_kg * attached_object.max_acceleration_m_s2)
        if mass_kg * _MAX_TCP_ACCELERATION_M_S2 * speed > max_inertial_force_n:
            inertial_force_n = mass_kg * compute_peak_acceleration(self._robot, trajectory)
            if inertial_force_n > max_inertial_force_n:
                speed *= max_inertial_force_n / inertial_force_n
                return parameterize_segment(self._robot, segment, speed, max_speed_m_s)
        return trajectory, waypoint_times_s

    def _monitor_trajectory(
        self,
        monitors: Sequence[HazardMonitor],
        waypoint_times_s: Array,
        first_waypoint_index: int,
        is_finished: Callable[[], bool],
    ) -> Generator[None, None, tuple[ArmState, Refusal | None]]:
        """Pass samples to `monitors` until the arm is at rest. Return its state and any hazard or stop."""
        permit = self._constraints.permit
        device_monitor = self._context.device_monitor
        last_fetch_time_s = self._clock.get_time()
        hazard_refusal: Refusal | None = None
        is_braking = False
        while True:
            arm_state, gripper_state = self._sensor_reader.get_robot_state()
            frame_batch = None
            if device_monitor.frames_fetched_at_s > last_fetch_time_s:
                last_fetch_time_s = device_monitor.frames_fetched_at_s
                frame_batch = FrameBatch(
                    device_monitor.get_latest_frames(self._robot.name), last_fetch_time_s
                )
            passed_count = int(np.searchsorted(waypoint_times_s, arm_state.progress_s, "right"))
            sample = MotionSample(
                self._clock.get_time(),
                arm_state,
                gripper_state,
                waypoint_index=max(first_waypoint_index + max(passed_count - 1, 0), 0),
                frame_batch=frame_batch,
                is_stop_requested=bool(permit.revocation_reason or hazard_refusal or is_braking),
            )
            if not sample.is_moving:
                break
            hazard_refusal = self._handle_hazards(monitors, sample) or hazard_refusal
            if not is_braking and (is_braking := is_finished()):
                self._command_gate.brake_arm()
            yield
        if not permit.revocation_reason:
            hazard_refusal = self._handle_hazards(monitors, sample) or hazard_refusal
        return arm_state, permit.revocation_reason or hazard_refusal

    def _handle_hazards(self, monitors: Sequence[HazardMonitor], sample: MotionSample) -> Refusal | None:
        """Respond to the first hazard that a monitor reports, and return its refusal."""
        for monitor in monitors:
            if hazard := monitor.check_sample(sample):
                self._respond_to_hazard(hazard, sample)
                return hazard.refusal
        return None

    def _respond_to_hazard(self, hazard: Hazard, sample: MotionSample) -> None:
        if hazard.response is not HazardResponse.BRAKE:
            self._interlock.latch_stop(hazard.refusal, is_safety_stop=True)
        elif sample.is_moving:
            self._command_gate.brake_arm()
        if hazard.response is HazardResponse.ABORT:
            raise RefusedError(hazard.refusal)
