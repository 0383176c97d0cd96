"""Moves the arm along one segment, and decides what each kind of contact means."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NoReturn

import numpy as np

from backend.common.errors import RefusedError
from backend.common.geometry import normalize_vector
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.force_limits import MAX_GUARDED_LOAD_FRACTION, LoadMonitor
from backend.devices.protocols import ForceGuard
from backend.domain.proposal import PathSegment
from backend.planning.contact_limits import (
    compute_contact_threshold,
    compute_impact_speed,
    list_guard_stage_forces,
)
from backend.planning.segments import slice_segment
from backend.planning.speed_limits import PROXIMITY_RANGE_M
from backend.supervisor.contact_refusals import CONTACT_ADVICE, build_contact_refusal
from backend.supervisor.execution_context import ExecutionContext
from backend.supervisor.finger_clearance import find_opening_contact_width
from backend.supervisor.grasp_state import GraspStateEstimator
from backend.supervisor.load_estimator import MIN_LIFT_OFF_M
from backend.supervisor.monitors.protocol import HazardMonitor
from backend.supervisor.result_builder import ExecutionResultBuilder
from backend.supervisor.segment_adjustment import (
    align_segment_start,
    limit_breakaway_speed,
    limit_departure_speed,
    limit_loaded_speed,
    limit_withdrawal_speed,
)
from backend.supervisor.trajectory_runner import TrajectoryOutcome, TrajectoryRunner

MAX_EARLY_CONTACT_M = 0.012

_FIXED_PART_ADVICE = "The gripped part is fixed, blocked or too heavy. Open the gripper, then retract."
_FREE_CONTACT_MODES = ("free", "transit", "carrying")
_NEAR_LIMIT_FRACTION = 0.9  # from this fraction of the force limit on, a motion must reduce the load
_MAX_SLIDING_LOAD_FRACTION = 0.6  # the same without a guard, since sliding peaks at 1.5 times the load
_MIN_RELIEF_COSINE = 0.3
_MIN_DEPARTURE_COSINE = 0.7  # a motion at a larger angle to a load slides on its contact
_MIN_DIRECTION_TRAVEL_M = 0.0005
_YIELD_STEP_M = 0.002
_MAX_YIELD_COUNT = 16
_MAX_CONSTRAINT_SLOPE = 0.1  # a guide that deviates more from the pull is treated as an obstacle
_MAX_CONSTRAINT_OFFSET_M = 0.01
_RELIEVED_LOAD_FRACTION = 0.7  # of the contact threshold
_UNLOADED_FRACTION = 0.25  # of the contact threshold


class ArmExecutor:
    """Executes the waypoints of one segment."""

    def __init__(
        self,
        context: ExecutionContext,
        segment: PathSegment,
        guard: ForceGuard | None,
        *,
        runner: TrajectoryRunner,
        result_builder: ExecutionResultBuilder,
        grasp_estimator: GraspStateEstimator,
        build_monitors: Callable[[], Sequence[HazardMonitor]],
        shift_path: Callable[[Array], PathSegment],
    ) -> None:
        """`shift_path` translates the rest of the path by a (3,) offset, and returns this segment."""
        self._context = context
        self._segment = segment
        self._guard = guard
        self._runner = runner
        self._result_builder = result_builder
        self._grasp_estimator = grasp_estimator
        self._build_monitors = build_monitors
        self._shift_path = shift_path
        self._load_estimator = context.load_estimator
        self._robot = context.proposal_service.robot
        self._yield_count = 0
        self._stage_guards: list[ForceGuard] = []  # rising forces, each stage slower than the one before
        self._stage_index = 0
        if guard:
            forces_n = list_guard_stage_forces(self._robot.cell.limits, guard.force_n)
            self._stage_guards = [replace(guard, force_n=force_n) for force_n in forces_n]

    def execute_segment(self) -> bool:
        """Move along the segment, and return whether its guard triggered. Raise `RefusedError` to abort."""
        segment = self._segment
        guard = self._guard
        first_index = self._find_nearest_waypoint() if segment.retraces_previous else 0
        if first_index == len(segment.joint_waypoints) - 1:
            return False
        if guard and not segment.gripper_action and self._is_guard_triggered(guard):
            self._result_builder.record_load(self._load_estimator.get_load())
            self._update_support(has_guard_contact=True)
            return True
        self._validate_existing_load(slice_segment(segment, slice(first_index, None)))
        try:
            self._leave_sliding_contact()
            outcome = self._run_waypoints(first_index)
        except RefusedError:
            self._update_support(has_guard_contact=False)
            raise
        self._evaluate_outcome(outcome)
        return outcome.arm_state.end_reason == "guard"

    def _leave_sliding_contact(self) -> None:
        """Leave an earlier contact before a free motion would slide on it and drag the touched object."""
        segment = self._segment
        attached_object = self._context.proposal_service.world_model.attached_object
        if self._guard or segment.allows_target_contact or self._load_estimator.is_clear:
            return
        if attached_object and (attached_object.is_supported or attached_object.mass_kg is None):
            return  # the load may be that of its support, or its weight
        min_load_n = compute_contact_threshold(self._robot.cell.limits) * _UNLOADED_FRACTION
        load_n = self._load_estimator.find_contact_load(min_load_n)
        if (
            load_n is not None
            and normalize_vector(load_n) @ _compute_initial_direction(segment) < _MIN_DEPARTURE_COSINE
        ):
            self._runner.leave_contact(segment.name, load_n, _YIELD_STEP_M)

    def _is_guard_triggered(self, guard: ForceGuard) -> bool:
        """Return whether the current load already triggers `guard`."""
        wrench = self._context.sensor_reader.get_robot_state()[0].wrench
        return (
            LoadMonitor(self._load_estimator.build_force_limits(guard), wrench).check_wrench(wrench)
            == "guard"
        )

    def _raise_guard(self, outcome: TrajectoryOutcome) -> bool:
        """Go to the next guard stage if the current one ended `outcome`. Return whether it did."""
        if self._is_last_stage or outcome.refusal or outcome.arm_state.end_reason != "guard":
            return False
        max_peak_n = self._robot.cell.limits.unexpected_force_n * MAX_GUARDED_LOAD_FRACTION
        if outcome.arm_state.peak_force_n >= max_peak_n or self._is_guard_triggered(self._stage_guards[-1]):
            return False
        self._stage_index += 1
        return True

    @property
    def _is_last_stage(self) -> bool:
        return self._stage_index >= len(self._stage_guards) - 1

    def _evaluate_outcome(self, outcome: TrajectoryOutcome) -> None:
        segment = self._segment
        end_reason = outcome.arm_state.end_reason
        shortfall_m = 0.0
        if self._guard and end_reason == "guard" and segment.gripper_action:
            offset_m = segment.tcp_positions_m[segment.goal_index] - self._get_tcp_position()
            shortfall_m = float(offset_m @ self._guard.direction)
        if end_reason == "guard" and not segment.gripper_action:
            self._context.path_history.T_base_departure = self._robot.compute_tcp_pose(outcome.arm_state.q)
        is_early = shortfall_m > MAX_EARLY_CONTACT_M
        self._update_support(has_guard_contact=end_reason == "guard" and not is_early)
        if outcome.refusal:
            if end_reason == "force":
                self._grasp_estimator.record_unplanned_contact()
                if outcome.trigger_load_n is not None:
                    self._result_builder.record_contact(outcome.trigger_load_n, self._get_tcp_position())
            if outcome.refusal.code == RefusalCode.SLIPPED:  # the object may still be on its way out
                self._grasp_estimator.detect_slip(self._context.wait_until_fingers_settle())
            raise RefusedError(outcome.refusal)
        if end_reason == "contact":
            summary = f"Unplanned contact ended the {segment.name}"
            if (
                outcome.arm_state.peak_torque_nm
                >= self._load_estimator.build_force_limits().contact_torque_nm
            ):
                summary += f" at a torque of {outcome.arm_state.peak_torque_nm:.1f} Nm"
            self._abort_on_contact(RefusalCode.CONTACT, summary, outcome)
        if is_early:
            summary = (
                f"The {segment.name} met contact {shortfall_m * 1000:.0f} mm short of its pose, "
                "so the fingers did not move"
            )
            self._abort_on_contact(RefusalCode.EARLY_CONTACT, summary, outcome)
        is_free_at_end = segment.retraces_previous or segment.contact_spans[-1].mode in _FREE_CONTACT_MODES
        if end_reason == "arrived" and is_free_at_end:
            self._load_estimator.record_arrival_in_free_space()

    def _update_support(self, has_guard_contact: bool) -> None:
        """Update the support of the attached object. One that has not moved since its grip still rests."""
        attached_object = self._context.proposal_service.world_model.attached_object
        if not (
            attached_object and attached_object.is_supported and self._load_estimator.is_at_grip_position
        ):
            self._grasp_estimator.update_support(self._segment, has_guard_contact)

    def _run_waypoints(self, first_index: int) -> TrajectoryOutcome:
        """Move from waypoint `first_index` on, pausing at lift-off or to follow a constraint if necessary."""
        shifted_segment = self._segment
        lift_off_index = self._find_lift_off_index(self._segment) if first_index == 0 else 0
        outcome = self._run_range(self._segment, first_index, lift_off_index + 1 if lift_off_index else None)
        if lift_off_index and not outcome.refusal and outcome.arm_state.end_reason == "arrived":
            outcome = self._run_range(self._segment, lift_off_index)
        while (has_yielded := self._yield_to_constraint(outcome)) or self._raise_guard(outcome):
            index = min(self._find_nearest_waypoint(), len(shifted_segment.joint_waypoints) - 2)
            if has_yielded:
                shifted_segment = self._shift_path(self._compute_lateral_offset(shifted_segment))
            outcome = self._run_range(shifted_segment, index)
        return outcome

    def _run_range(
        self, segment: PathSegment, start_index: int, stop_index: int | None = None
    ) -> TrajectoryOutcome:
        waypoints = slice_segment(segment, slice(start_index, stop_index))
        while not self._is_last_stage and self._is_guard_triggered(self._stage_guards[self._stage_index]):
            self._stage_index += 1
        guard = self._guard and self._stage_guards[self._stage_index]
        if guard and self._stage_index:
            waypoints = limit_loaded_speed(self._robot, waypoints, guard)
        waypoints = self._limit_speed_after_contact(waypoints)
        is_gripping = self._load_estimator.is_at_grip_position
        if is_gripping or (segment.retraces_previous and self._may_be_snagged()):
            waypoints = limit_departure_speed(self._robot, waypoints, is_gripping)
        if is_gripping:
            waypoint_count = len(waypoints.joint_waypoints)
            waypoints = limit_breakaway_speed(self._robot, waypoints)
            start_index -= len(waypoints.joint_waypoints) - waypoint_count
        aligned_segment = align_segment_start(self._robot, waypoints, self._get_q())
        return self._runner.run_segment(aligned_segment, guard, self._build_monitors, start_index)

    def _limit_speed_after_contact(self, segment: PathSegment) -> PathSegment:
        path_history = self._context.path_history
        T_base_departure = path_history.T_base_departure
        if T_base_departure is None:
            return segment
        distance_m = np.linalg.norm(self._get_tcp_position() - T_base_departure[:3, 3])
        if distance_m < self._robot.end_effector.finger_length_m:
            return limit_withdrawal_speed(self._robot, segment, T_base_departure)
        path_history.T_base_departure = None
        return segment

    def _may_be_snagged(self) -> bool:
        """Return whether the gripper holds an object, is loaded, or has its fingers near a wall."""
        world_model = self._context.proposal_service.world_model
        max_load_n = compute_contact_threshold(self._robot.cell.limits) * _UNLOADED_FRACTION
        if world_model.attached_object or self._load_estimator.get_load().force_magnitude_n > max_load_n:
            return True
        arm_state, gripper_state = self._context.sensor_reader.get_robot_state()
        # Fingers that are wedged between two walls carry no net load.
        contact_width_m = find_opening_contact_width(
            self._robot,
            world_model.obstacle_snapshot.points,
            self._robot.compute_tcp_pose(arm_state.q),
            gripper_state.width_m,
        )
        return contact_width_m is not None and contact_width_m < gripper_state.width_m + 2 * PROXIMITY_RANGE_M

    def _yield_to_constraint(self, outcome: TrajectoryOutcome) -> bool:
        """Relieve the side load of a gripped part that slides on a guide. Return whether the pull may resume.

        The direction of a pull is never exact, and a stiff arm turns an error of 1° into a large load.
        """
        attached_object = self._context.proposal_service.world_model.attached_object
        is_dragging = (
            self._segment.moves_target and attached_object is not None and attached_object.is_supported
        )
        load_n = outcome.trigger_load_n
        if not is_dragging or outcome.refusal or outcome.arm_state.end_reason != "contact":
            return False
        if self._guard is None or load_n is None or self._yield_count == _MAX_YIELD_COUNT:
            return False
        self._yield_count += 1
        limits = self._robot.cell.limits
        threshold_n = compute_contact_threshold(limits)
        travel_m = float(np.linalg.norm(self._get_tcp_position() - self._segment.tcp_positions_m[0]))
        max_offset_m = min(_YIELD_STEP_M + travel_m * _MAX_CONSTRAINT_SLOPE, _MAX_CONSTRAINT_OFFSET_M)
        side_load_n = _remove_component(load_n, self._guard.direction)
        offset_m = np.linalg.norm(self._compute_lateral_offset(self._segment))
        if np.linalg.norm(side_load_n) < threshold_n / 2 or offset_m > max_offset_m:
            return False
        speed_m_s = compute_impact_speed(limits, threshold_n) / 2
        self._runner.yield_along(self._segment.name, normalize_vector(side_load_n), _YIELD_STEP_M, speed_m_s)
        remaining_load_n = _remove_component(self._load_estimator.get_load().force_n, self._guard.direction)
        return bool(np.linalg.norm(remaining_load_n) < threshold_n * _RELIEVED_LOAD_FRACTION)

    def _compute_lateral_offset(self, segment: PathSegment) -> Array:
        """Return the (3,) offset of the TCP from the line of the guarded `segment`."""
        assert self._guard is not None
        return _remove_component(self._get_tcp_position() - segment.tcp_positions_m[0], self._guard.direction)

    def _find_lift_off_index(self, segment: PathSegment) -> int:
        """Return the waypoint at which to estimate the payload's weight, or 0 if no pause is needed.

        The allowance for an unknown weight would delay the detection of an obstacle overhead.
        """
        force_limits = self._load_estimator.build_force_limits()
        if force_limits.max_weight_n <= force_limits.contact_force_n or segment.speed_limits_m_s is None:
            return 0
        heights_m = segment.tcp_positions_m[:, 2] - segment.tcp_positions_m[0, 2]
        lift_off_index = int(np.argmax(heights_m > 1.2 * MIN_LIFT_OFF_M))
        is_near_obstacle = (
            segment.speed_limits_m_s[lift_off_index + 1 :] <= self._robot.cell.limits.contact_speed_m_s
        )
        return lift_off_index if is_near_obstacle.any() else 0

    def _validate_existing_load(self, segment: PathSegment) -> None:
        """Raise `RefusedError` if `segment` would push further into a load that is already high."""
        force_limits = self._load_estimator.build_force_limits()
        load = self._load_estimator.get_load()
        load_n = load.force_n.copy()
        load_n[2] += np.clip(-load_n[2], 0.0, force_limits.max_weight_n)
        relieving_load_n = float(load_n @ _compute_initial_direction(segment))
        magnitude_n = float(np.linalg.norm(load_n))
        max_load_fraction = _NEAR_LIMIT_FRACTION if self._guard else _MAX_SLIDING_LOAD_FRACTION
        is_near_limit = magnitude_n >= force_limits.max_force_n * max_load_fraction
        if (self._guard is None and -relieving_load_n >= force_limits.contact_force_n) or (
            is_near_limit and relieving_load_n < magnitude_n * _MIN_RELIEF_COSINE
        ):
            position_m = self._get_tcp_position()
            self._result_builder.record_load(load)
            self._result_builder.record_contact(load.force_n, position_m)
            summary = f"The {segment.name} did not start, because it does not reduce an existing load"
            advice = "Retract, or step in the direction of that force."
            raise RefusedError(
                build_contact_refusal(
                    RefusalCode.CONTACT, summary, advice, segment.name, load.force_n, position_m
                )
            )

    def _abort_on_contact(self, code: RefusalCode, summary: str, outcome: TrajectoryOutcome) -> NoReturn:
        """Record the contact that ended `outcome`, relieve its load, and raise `RefusedError`."""
        name = self._segment.name
        force_n = outcome.trigger_load_n
        if force_n is None:
            force_n = self._load_estimator.get_load().force_n
        position_m = self._get_tcp_position()
        self._result_builder.record_contact(force_n, position_m)
        self._grasp_estimator.record_unplanned_contact()
        self._runner.back_off(name, outcome)
        advice = _FIXED_PART_ADVICE if self._load_estimator.is_at_grip_position else CONTACT_ADVICE
        # A heavy object that falls changes the load before the fingers have closed.
        width_m = self._context.sensor_reader.get_robot_state()[1].width_m
        raise RefusedError(
            self._grasp_estimator.detect_slip(width_m)
            or build_contact_refusal(code, summary, advice, name, force_n, position_m)
        )

    def _find_nearest_waypoint(self) -> int:
        return int(np.linalg.norm(self._segment.joint_waypoints - self._get_q(), axis=1).argmin())

    def _get_q(self) -> Array:
        return self._context.sensor_reader.get_robot_state()[0].q

    def _get_tcp_position(self) -> Array:
        return self._robot.compute_tcp_pose(self._get_q())[:3, 3]


def _compute_initial_direction(segment: PathSegment) -> Array:
    """Return the (3,) direction in which the TCP starts. It is shorter than 1 for a rotation in place."""
    offsets_m = segment.tcp_positions_m - segment.tcp_positions_m[0]
    distances_m = np.linalg.norm(offsets_m, axis=1)
    index = int(np.argmax(distances_m >= min(_MIN_DIRECTION_TRAVEL_M, distances_m.max())))
    return offsets_m[index] / max(distances_m[index], _MIN_DIRECTION_TRAVEL_M / 10)


def _remove_component(vector: Array, axis: Array) -> Array:
    return vector - axis * (vector @ axis)
