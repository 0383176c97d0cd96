"""Moves the fingers under the force limits."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from backend.common.errors import Refusal, RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.force_limits import LoadMonitor
from backend.devices.sensor_data import ArmState, GripperState, Wrench
from backend.domain.proposal import DEFAULT_GRIP_FORCE_N, PathSegment
from backend.perception.objects.dish import has_rim
from backend.planning.contact_limits import (
    compute_contact_threshold,
    compute_reaction_overshoot,
)
from backend.primitives.release import is_slope_direction
from backend.sampling.object_footprint import can_roll
from backend.supervisor.contact_refusals import build_contact_refusal, build_limit_refusal
from backend.supervisor.execution_context import ExecutionConstraints, ExecutionContext
from backend.supervisor.finger_clearance import find_fast_travel_end
from backend.supervisor.grasp_state import GraspStateEstimator
from backend.supervisor.load_estimator import SEPARATION_M
from backend.supervisor.result_builder import ExecutionResultBuilder
from backend.supervisor.trajectory_runner import TrajectoryRunner

MIN_FAST_TRAVEL_M = 0.004  # for less, a separate command saves no time
WEDGE_FACTOR = 1.6  # of the contact threshold: the pads press a sloping object against its support

_MAX_SIDE_LOAD_N = 5.0
_LOAD_GROWTH_FRACTION = 0.2  # of the contact threshold: how far a load that already exists may grow
_FINGER_IMPACT_N_PER_M_S = 2800.0  # force overshoot on a rigid part, per unit of finger speed
_MAX_PEAK_FRACTION = 0.72  # of the force limit: above a first impact, so the fingers are jamming
_JAMMING_FACTOR = 1.5  # friction multiplies a load on a finger that starts to slide
_MIN_SPEED_FRACTION = 0.25  # of the contact speed
_FINGER_BACK_OFF_M = 0.002  # of width
_CLOSING_TOLERANCE_M = 0.005
_OPENING_TOLERANCE_M = 0.0015
_STROKE_TOLERANCE_M = 0.002  # a homed gripper's stroke may be this much shorter than its model's
_LOOSENING_M = 0.002  # of width
_ROLLING_PAUSE_S = 0.5  # an object that rolls after a loosened finger comes to rest against it
_MIN_RELEASE_GAP_M = 0.001
_MIN_WIDTH_CHANGE_M = 0.0002


class FingerExecutor:
    """Executes the gripper action of one segment. A method raises `RefusedError` to end the motion."""

    def __init__(
        self,
        context: ExecutionContext,
        constraints: ExecutionConstraints,
        segment: PathSegment,
        runner: TrajectoryRunner,
        result_builder: ExecutionResultBuilder,
        grasp_estimator: GraspStateEstimator,
    ) -> None:
        self._context = context
        self._constraints = constraints
        self._segment = segment
        self._runner = runner
        self._result_builder = result_builder
        self._grasp_estimator = grasp_estimator
        self._world_model = context.proposal_service.world_model
        self._robot = self._world_model.robot
        self._limits = self._robot.cell.limits
        self._threshold_n = compute_contact_threshold(self._limits)
        self._max_side_load_n = min(_MAX_SIDE_LOAD_N, self._threshold_n / 2)
        self._contact_speed_m_s = (self._limits.unexpected_force_n - self._threshold_n) / (
            _FINGER_IMPACT_N_PER_M_S + compute_reaction_overshoot(self._limits)
        )
        arm_state, gripper_state = context.sensor_reader.get_robot_state()
        self._T_base_start = self._robot.compute_tcp_pose(arm_state.q)
        self._closing_axis = self._T_base_start[:3, 1]
        self._side_axis = self._closing_axis  # along which a load means that the grip is off center
        self._start_width_m = gripper_state.width_m
        # A contact search stops before its last waypoint, which lies behind the surface.
        waypoint_index = np.linalg.norm(segment.joint_waypoints - arm_state.q, axis=1).argmin()
        self._is_in_unobserved_space = bool(segment.unobserved_mask[waypoint_index])
        self._is_releasing = (
            segment.gripper_action != "grip" and self._world_model.attached_object is not None
        )
        self._force_limits = context.load_estimator.build_force_limits(is_releasing=self._is_releasing)
        self._is_gripping = self._was_pressing = False

    def execute_width_change(self) -> None:
        """Move the fingers to the segment's final width, and detach the object that they release."""
        goal_width_m = self._segment.final_width_m
        if not self._is_releasing and abs(goal_width_m - self._start_width_m) > _MIN_WIDTH_CHANGE_M:
            self._unload_fingers()
        try:
            contact_load = self._loosen_grip(goal_width_m) or self._move_to_goal_width(goal_width_m)
        finally:
            width_m = self._get_width()
            min_gap_m = min(_MIN_RELEASE_GAP_M, (goal_width_m - self._start_width_m) / 2)
            if self._is_releasing and width_m - self._start_width_m >= min_gap_m:
                self._result_builder.record_reached_pose(self._get_tcp_pose())
                self._grasp_estimator.record_release(width_m)
        if goal_width_m > self._start_width_m:
            stroke_m = self._robot.gripper.max_width_m - _STROKE_TOLERANCE_M
            is_blocked = width_m < min(goal_width_m, stroke_m) - _OPENING_TOLERANCE_M
        else:
            is_blocked = width_m > goal_width_m + _CLOSING_TOLERANCE_M
        load = self._get_load()
        is_loaded = self._is_releasing and (
            abs(load.force_n @ self._closing_axis) >= self._max_side_load_n
            or load.force_magnitude_n >= self._threshold_n
        )
        if not (contact_load or is_blocked or is_loaded):
            return
        # The remaining segments were checked with free fingers at the requested width.
        summary = f"The fingers stopped at {width_m * 1000:.0f} mm, not {goal_width_m * 1000:.0f} mm"
        if not (contact_load or is_blocked):
            summary = f"The fingers are still loaded after they opened to {width_m * 1000:.0f} mm"
        advice = "Look for what obstructs them."
        if contact_load or is_loaded:
            refusal = self._record_contact(RefusalCode.FINGERS_BLOCKED, summary, advice, contact_load or load)
        else:
            refusal = Refusal(
                RefusalCode.FINGERS_BLOCKED, f"{summary}.", advice, segment_name=self._segment.name
            )
        if self._world_model.attached_object:  # the fingers could not open, so they restore the grip
            self._grip(min(DEFAULT_GRIP_FORCE_N, self._limits.grip_force_n), math.inf)
        else:
            self._back_off_fingers()
        raise RefusedError(refusal)

    def _loosen_grip(self, goal_width_m: float) -> Wrench | None:
        """Open slowly at first if the object may roll, or its wall may fall against a finger.

        Return a load that stopped the fingers.
        """
        attached_object = self._world_model.attached_object
        if not (self._is_releasing and attached_object and attached_object.selection):
            return None
        R_current_measured = self._T_base_start[:3, :3] @ attached_object.T_base_tcp[:3, :3].T
        may_roll = can_roll(attached_object.selection, R_current_measured)
        if not (may_roll or has_rim(attached_object.selection)):
            return None
        width_m = min(self._start_width_m + _LOOSENING_M, goal_width_m)
        stop_load = self._set_width(width_m, self._contact_speed_m_s / 2, self._threshold_n)
        if may_roll and stop_load is None:
            self._context.wait_for_duration(_ROLLING_PAUSE_S)
        return stop_load

    def _unload_fingers(self) -> None:
        """Leave an earlier contact, because even a grazing one jams fingers that slide on it.

        A load that remains, such as a spring's, lowers their speed.
        """
        load_estimator = self._context.load_estimator
        load_n = load_estimator.find_contact_load(self._max_side_load_n / 2)
        if load_n is None:
            return
        self._was_pressing = True
        if not load_estimator.is_clear:  # otherwise the load is the sensor's bias
            self._runner.leave_contact(self._segment.name, load_n, SEPARATION_M)
        load_fraction = self._get_load().force_magnitude_n / self._limits.unexpected_force_n
        self._contact_speed_m_s *= max(1 - _JAMMING_FACTOR * load_fraction, _MIN_SPEED_FRACTION)

    def _move_to_goal_width(self, goal_width_m: float) -> Wrench | None:
        """Move at full speed while no measured point is near, then slowly. Return a load that stopped it."""
        start_width_m = self._start_width_m
        contact_width_m: float | None = start_width_m
        # On a slope, the object rests against a lip that it hides from the cameras.
        is_on_slope = self._segment.guard is not None and is_slope_direction(self._segment.guard.direction)
        if not (self._was_pressing or self._is_in_unobserved_space or is_on_slope):
            contact_width_m = find_fast_travel_end(
                self._robot,
                self._world_model.obstacle_snapshot,
                self._T_base_start,
                (start_width_m, goal_width_m),
                self._is_releasing,
            )
        direction = math.copysign(1.0, goal_width_m - start_width_m)
        if contact_width_m is None or direction * (contact_width_m - goal_width_m) >= 0:
            return self._set_width(goal_width_m, math.inf, self._threshold_n)
        is_worth_splitting = direction * (contact_width_m - start_width_m) >= MIN_FAST_TRAVEL_M
        if is_worth_splitting and (load := self._set_width(contact_width_m, math.inf, self._threshold_n)):
            return load
        return self._set_width(goal_width_m, self._contact_speed_m_s, self._threshold_n)

    def _record_contact(self, code: RefusalCode, summary: str, advice: str, load: Wrench) -> Refusal:
        position_m = self._get_tcp_pose()[:3, 3]
        self._result_builder.record_contact(load.force_n, position_m)
        return build_contact_refusal(code, summary, advice, self._segment.name, load.force_n, position_m)

    def _back_off_fingers(self) -> None:
        """Move the fingers slightly toward their start width, so that they neither press nor wedge."""
        width_m = self._get_width()
        max_change_m = _FINGER_BACK_OFF_M
        if self._is_releasing:  # they must not close on the released object again
            max_change_m = min(max_change_m, abs(width_m - self._start_width_m) / 2)
        change_m = float(np.clip(self._start_width_m - width_m, -max_change_m, max_change_m))
        self._set_width(width_m + change_m, self._contact_speed_m_s, self._threshold_n)

    def _set_width(self, width_m: float, speed_m_s: float, max_side_load_n: float) -> Wrench | None:
        def send_command() -> None:
            self._context.command_gate.set_gripper_width(self._constraints.permit, width_m, speed_m_s)
            self._is_gripping = False

        return self._run_command(send_command, max_side_load_n, _MAX_PEAK_FRACTION)

    def _grip(
        self,
        force_n: float,
        speed_m_s: float,
        max_side_load_n: float | None = None,
        max_peak_fraction: float = _MAX_PEAK_FRACTION,
    ) -> Wrench | None:
        def send_command() -> None:
            self._context.command_gate.start_grasp(self._constraints.permit, force_n, speed_m_s)
            self._is_gripping = True

        return self._run_command(send_command, max_side_load_n, max_peak_fraction)

    def _run_command(
        self, send_command: Callable[[], None], max_side_load_n: float | None, max_peak_fraction: float
    ) -> Wrench | None:
        """Run one finger command until the fingers rest, and return the load that stopped them, if any.

        They are never stopped if `max_side_load_n` is None. A load over the cell's limits latches a stop.
        """
        command_gate = self._context.command_gate
        initial_wrench = self._context.sensor_reader.get_robot_state()[0].wrench
        initial_load = initial_wrench - self._force_limits.baseline
        growth_n = self._threshold_n * _LOAD_GROWTH_FRACTION
        stop_limits = replace(
            self._force_limits, contact_force_n=self._threshold_n * WEDGE_FACTOR, max_weight_n=0.0
        )
        load_monitor = LoadMonitor(stop_limits, initial_wrench)
        initial_side_load_n = abs(float(initial_load.force_n @ self._side_axis))
        max_peak_n = max(
            self._limits.unexpected_force_n * max_peak_fraction,
            initial_load.force_magnitude_n + 2 * growth_n,
        )
        stop_load: Wrench | None = None
        cancellation: Refusal | None = None

        def check_load(arm_state: ArmState, gripper_state: GripperState) -> None:
            nonlocal stop_load, cancellation
            if stop_load or max_side_load_n is None or not gripper_state.is_moving:
                return
            # An interrupted release would leave the object neither gripped nor free.
            cancellation = None if self._is_releasing else self._constraints.check_cancellation()
            load = arm_state.wrench - stop_limits.baseline
            side_load_n = abs(float(load.force_n @ self._side_axis))
            if (
                side_load_n >= max(max_side_load_n, initial_side_load_n + growth_n)
                or arm_state.peak_force_n >= max_peak_n
                or load_monitor.check_wrench(arm_state.wrench)
                or cancellation
            ):
                stop_load = load
                self._is_gripping = False
                command_gate.stop_fingers()

        command_gate.start_peak_measurement(stop_limits)
        send_command()
        self._result_builder.record_segment_start(self._segment.name)
        self._context.wait_for_gripper(
            check_load, self._robot.gripper.max_width_m / 2 / self._contact_speed_m_s
        )
        arm_state, _ = self._context.sensor_reader.get_robot_state()
        self._result_builder.record_peak_load(arm_state)
        if load_monitor.is_over_limit(arm_state.peak_force_n, arm_state.peak_torque_nm):
            refusal = build_limit_refusal(self._limits, arm_state, self._segment.name)
            refusal = replace(refusal, position_m=self._get_tcp_pose()[:3, 3])
            self._context.interlock.latch_stop(refusal, is_safety_stop=True)
            raise RefusedError(refusal)
        if cancellation:
            raise RefusedError(cancellation)
        return stop_load

    def _get_load(self) -> Wrench:
        return self._context.sensor_reader.get_robot_state()[0].wrench - self._force_limits.baseline

    def _get_width(self) -> float:
        return self._context.sensor_reader.get_robot_state()[1].width_m

    def _get_tcp_pose(self) -> Array:
        return self._robot.compute_tcp_pose(self._context.sensor_reader.get_robot_state()[0].q)
