"""Treats the first lift of an object as a trial, and reverses it if the grip cannot hold the object."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from backend.common.errors import Refusal, RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.protocols import ForceGuard
from backend.domain.proposal import DEFAULT_CONTACT_FORCE_N, AttachedObject, ContactSpan, PathSegment
from backend.planning.contact_limits import compute_contact_threshold
from backend.planning.segments import slice_segment
from backend.supervisor.active_path import ActivePath
from backend.supervisor.execution_context import ExecutionContext
from backend.supervisor.finger_executor import FingerExecutor
from backend.supervisor.grasp_state import GraspStateEstimator
from backend.supervisor.monitors.grip_load import GripLoadMonitor
from backend.supervisor.monitors.pinch_overlap import PinchOverlapMonitor
from backend.supervisor.monitors.protocol import HazardMonitor
from backend.supervisor.segment_adjustment import (
    apply_speed_limits,
    compute_tcp_positions,
    limit_departure_speed,
    limit_loaded_speed,
)
from backend.supervisor.segment_rebase import rebase_segments
from backend.supervisor.trajectory_runner import TrajectoryOutcome, TrajectoryRunner

_REVERSED_CODES = (RefusalCode.UNSTABLE_GRASP, RefusalCode.SLIPPED)
_MAX_REMAINING_HEIGHT_M = 0.008  # an object that has slipped in the pads touches down this much earlier
_MIN_GUARD_FORCE_N = 4.0
_DOWN_AXIS = np.array([0.0, 0.0, -1.0])


def find_trial_object(context: ExecutionContext, segment: PathSegment) -> AttachedObject | None:
    """Return the attached object if `segment` may lift it from where it was gripped, otherwise None."""
    attached_object = context.proposal_service.world_model.attached_object
    if segment.guard or not (attached_object and attached_object.selection and attached_object.grip_force_n):
        return None
    return attached_object if context.load_estimator.is_at_grip_position else None


class TrialLift:
    """Provides the `monitors` of one lift, and responds to its outcome."""

    def __init__(
        self,
        context: ExecutionContext,
        path: ActivePath,
        lift_index: int,
        attached_object: AttachedObject,
        *,
        runner: TrajectoryRunner,
        grasp_estimator: GraspStateEstimator,
        build_monitors: Callable[[], Sequence[HazardMonitor]],
        create_finger_executor: Callable[[PathSegment], FingerExecutor],
    ) -> None:
        """`attached_object` is the result of `find_trial_object` for the segment at `lift_index`.

        `build_monitors` returns the monitors of a segment that replaces the lift in `path`.
        """
        self._context = context
        self._robot = robot = context.proposal_service.robot
        self._path = path
        self._lift_index = lift_index
        self._lift = lift = path.segments[lift_index]
        self._build_monitors = build_monitors
        self._create_finger_executor = create_finger_executor
        self._runner = runner
        self._grasp_estimator = grasp_estimator
        get_load = context.load_estimator.get_load
        self._load_monitor = GripLoadMonitor(robot, attached_object, get_load)
        self.monitors: list[HazardMonitor] = [self._load_monitor]
        if lift.T_grasp_pivoted is not None:
            self.monitors.append(PinchOverlapMonitor(robot, attached_object, lift.T_grasp_pivoted, get_load))

    def record_arrival(self) -> None:
        """Limit later accelerations to what the grip can add to the measured load."""
        self._grasp_estimator.record_grip_load(self._load_monitor.max_acceleration_m_s2, None)

    def recover(self, refusal: Refusal) -> Refusal:
        """Set the object down if `refusal` says that it would fall. Return `refusal` with the outcome.

        If this motion has gripped it too, also release it and leave along the approach.
        """
        attached_object = self._context.proposal_service.world_model.attached_object
        if attached_object is None or refusal.code not in _REVERSED_CODES:
            return refusal
        self._grasp_estimator.record_grip_load(None, self._load_monitor.weighing)
        segment = self._build_set_down_segment(attached_object.width_m)
        self._path.end_with_segment(self._lift_index, segment)
        try:
            q = self._run_segment(segment).arm_state.q
        except RefusedError as error:
            return _prepend_cause(error.refusal, f"{refusal.cause} It is still gripped.")
        height_m = self._robot.compute_tcp_pose(q)[2, 3] - segment.tcp_positions_m[-1, 2]
        if height_m > _MAX_REMAINING_HEIGHT_M:
            return _append_cause(refusal, "It met contact on the way down, and is still gripped.")
        self._grasp_estimator.update_support(segment, has_guard_contact=True)
        if (approach := self._find_approach()) is None:
            return _append_cause(refusal, "It was set down again, and is still gripped.")
        release = replace(segment, gripper_action="release", final_width_m=approach.width_m)
        try:
            self._create_finger_executor(release).execute_width_change()
            self._retreat(approach)
        except RefusedError as error:
            return _prepend_cause(error.refusal, f"{refusal.cause} It was set down again.")
        return _append_cause(refusal, "It was set down again and released.")

    def _find_approach(self) -> PathSegment | None:
        """Return the segment before the lift if it approached and gripped the object, otherwise None."""
        segment = self._path.segments[max(self._lift_index - 1, 0)]
        return (
            segment if self._lift_index and segment.gripper_action == "grip" and segment.is_linear else None
        )

    def _build_set_down_segment(self, width_m: float) -> PathSegment:
        """Return the guarded reverse of the executed part of the lift, at contact speed."""
        q = self._get_q()
        passed_count = max(int(np.linalg.norm(self._lift.joint_waypoints - q, axis=1).argmin()), 1)
        joints = np.concatenate([q[None], self._lift.joint_waypoints[:passed_count][::-1]])
        # The guard counts from the empty gripper, so the support carries the object's weight in addition.
        weight_n = max(-float(self._context.load_estimator.get_load().force_n[2]), 0.0)
        force_n = max(DEFAULT_CONTACT_FORCE_N - weight_n / 2, _MIN_GUARD_FORCE_N)
        force_n = min(force_n, compute_contact_threshold(self._robot.cell.limits))
        guard = ForceGuard(force_n, _DOWN_AXIS)
        segment = PathSegment(
            "set down",
            joints,
            compute_tcp_positions(self._robot, joints),
            np.zeros(len(joints), bool),
            width_m,
            guard=guard,
            allows_target_contact=True,
            has_attached_object=self._lift.has_attached_object,
            contact_spans=(ContactSpan(0, self._lift.contact_spans[0].mode),),
            T_base_target_grip=self._lift.T_base_target_grip,
            seeks_support=True,
        )
        return limit_loaded_speed(self._robot, segment, guard)

    def _retreat(self, approach: PathSegment) -> None:
        """Reverse `approach` slowly, so that the cameras see the object and the next path starts clear."""
        contact_speed_m_s = self._robot.cell.limits.contact_speed_m_s
        segment = replace(
            slice_segment(approach, slice(None, None, -1)),
            name="retreat",
            guard=None,
            gripper_action=None,
            has_pre_grasp_pause=False,
        )
        segment = self._path.adopt_segments(
            self._lift_index, rebase_segments(self._robot, [segment], self._get_q())
        )
        segment = apply_speed_limits(segment, np.full(len(segment.joint_waypoints), contact_speed_m_s))
        outcome = self._run_segment(limit_departure_speed(self._robot, segment, False))
        if outcome.arm_state.end_reason == "arrived":
            self._context.load_estimator.record_arrival_in_free_space()
        else:
            self._runner.back_off(segment.name, outcome)

    def _run_segment(self, segment: PathSegment) -> TrajectoryOutcome:
        outcome = self._runner.run_segment(segment, segment.guard, self._build_monitors)
        if outcome.refusal:
            raise RefusedError(outcome.refusal)
        return outcome

    def _get_q(self) -> Array:
        return self._context.sensor_reader.get_robot_state()[0].q


def _prepend_cause(refusal: Refusal, text: str) -> Refusal:
    return replace(refusal, cause=f"{text} {refusal.cause}")


def _append_cause(refusal: Refusal, sentence: str) -> Refusal:
    return replace(refusal, cause=f"{refusal.cause} {sentence}")
