"""Executes an approved proposal segment by segment, under the hazard monitors."""

from dataclasses import replace
from functools import partial

import numpy as np

from backend.common.errors import DeviceError, Refusal, RefusedError, make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.protocols import ForceGuard
from backend.domain.proposal import ExecutionResult, GraspState, PathSegment, Proposal
from backend.domain.selection import Selection
from backend.events.robot import MotionFinished, MotionStarted
from backend.planning.execution_trace import ExecutionTrace, SegmentEnd, StrokeTrace
from backend.primitives.registry import get_primitive
from backend.proposals.capability_check import check_capabilities
from backend.supervisor.active_path import ActivePath
from backend.supervisor.arm_executor import ArmExecutor
from backend.supervisor.enclosed_object import find_enclosed_object, validate_enclosed_object
from backend.supervisor.execution_context import ExecutionConstraints, ExecutionContext
from backend.supervisor.finger_executor import FingerExecutor
from backend.supervisor.grasp_state import GraspStateEstimator
from backend.supervisor.grip_executor import GripExecutor
from backend.supervisor.interlock import RESUME_ADVICE
from backend.supervisor.monitors.cancellation import CancellationMonitor
from backend.supervisor.monitors.depth_loss import DepthLossMonitor
from backend.supervisor.monitors.intrusion import IntrusionMonitorAdapter
from backend.supervisor.monitors.protocol import HazardMonitor
from backend.supervisor.monitors.slip import SlipMonitor
from backend.supervisor.recheck import recheck_proposal
from backend.supervisor.result_builder import ExecutionResultBuilder
from backend.supervisor.segment_rebase import rebase_segments
from backend.supervisor.stroke_executor import StrokeExecutor
from backend.supervisor.trajectory_runner import TrajectoryRunner
from backend.supervisor.trial_lift import TrialLift, find_trial_object

_TOUCHING_DISTANCE_M = 0.003
_MIN_SHIFT_M = 0.0005  # a smaller offset after a grip is blended out like a servo error


class MotionExecutor:
    """Executes one proposal. It reads what each segment requires from the segment's own fields."""

    def __init__(
        self,
        context: ExecutionContext,
        proposal: Proposal,
        constraints: ExecutionConstraints,
        result_builder: ExecutionResultBuilder | None = None,
    ) -> None:
        """`proposal` must have passed its recheck against the current obstacle map.

        If it is one stage of a coordinated proposal, `result_builder` is that of the whole.
        """
        self._context = context
        self._request = proposal.request
        self._constraints = constraints
        self._interlock = context.interlock
        self._sensor_reader = context.sensor_reader
        self._clock = context.sensor_reader.clock
        self._event_bus = context.proposal_service.event_bus
        self._world_model = context.proposal_service.world_model
        self._robot = self._world_model.robot
        self._target = context.proposal_service.get_target(proposal.request)
        self._result_builder = result_builder or ExecutionResultBuilder(proposal)
        self._grasp_estimator = GraspStateEstimator(self._world_model, self._result_builder.add_evidence)
        self._path = ActivePath(context.proposal_service, proposal, self._target)
        self._load_estimator = context.load_estimator
        self._runner = TrajectoryRunner(context, constraints, self._result_builder)
        self._has_arm_moved = False
        self._stroke_traces: list[StrokeTrace] = []
        self._segment_ends: list[SegmentEnd] = []

    def execute_path(self) -> ExecutionResult:
        """Execute all segments until one fails, then emit and return the result."""
        path = self._path.proposal.path
        assert path is not None
        refusal = None
        self._context.device_monitor.begin_execution()
        try:
            if refusal := check_capabilities(
                path, self._sensor_reader.capabilities, self._constraints.is_jog
            ):
                raise RefusedError(refusal)
            self._persist_approval()
            self._execute_segments()
        except RefusedError as error:
            refusal = error.refusal
        except DeviceError as error:
            refusal = Refusal(RefusalCode.DEVICE, str(error), RESUME_ADVICE)
            self._interlock.latch_stop(refusal, is_safety_stop=True)
        finally:
            self._sensor_reader.invalidate_frames()
        return self._finish_execution(refusal)

    def execute_stage(self) -> None:
        """Execute all segments as one stage, without a result of their own. Raise `RefusedError`."""
        try:
            self._execute_segments()
        finally:
            change_refusal = self._grasp_estimator.measure_attached_object(False)
            self._context.report_attached_object()
        if change_refusal:
            raise RefusedError(change_refusal)

    def _execute_segments(self) -> None:
        segment_index = 0
        # A re-centered grip replaces the remaining segments, and a blocked stroke removes some.
        while segment_index < len(self._path.segments):
            self._execute_segment(segment_index, self._path.segments[segment_index])
            if self._constraints.on_segment_end:
                self._constraints.on_segment_end(segment_index)
            segment_index += 1

    def _get_grasp_state(self) -> GraspState:
        return self._grasp_estimator.grasp_state

    def _persist_approval(self) -> None:
        try:
            self._context.flush_recording()
        except OSError as error:
            cause = f"The approval could not be written to disk: {error}."
            raise make_refused_error(RefusalCode.NOT_RECORDED, cause, "Free some disk space.") from error

    def _finish_execution(self, refusal: Refusal | None) -> ExecutionResult:
        arm_state, gripper_state = self._sensor_reader.get_robot_state()
        T_base_tcp = self._robot.compute_tcp_pose(arm_state.q)
        change_refusal = self._grasp_estimator.measure_attached_object(False)
        self._context.report_attached_object()
        purpose_refusal = self._evaluate_trace()
        execution_result = self._result_builder.build_result(
            refusal or purpose_refusal or change_refusal,
            T_base_tcp=T_base_tcp,
            width_m=gripper_state.width_m,
            grasp_state=self._get_grasp_state(),
            attached_object=self._world_model.attached_object,
        )
        if self._may_have_pushed_target(execution_result):
            self._observe_objects()  # otherwise the next step would be refused because its target has moved
        self._event_bus.emit(MotionFinished(execution_result))
        return execution_result

    def _may_have_pushed_target(self, execution_result: ExecutionResult) -> bool:
        """Return whether the robot may have pushed its target, and no stroke has measured it."""
        if self._target is None or self._stroke_traces or execution_result.refusal:
            return False
        path = self._path.proposal.path
        assert path is not None
        is_near = path.target_clearance_m is not None and path.target_clearance_m < _TOUCHING_DISTANCE_M
        may_push = any(
            segment.moves_target and segment.T_base_target_grip is None for segment in path.segments
        )
        return is_near and may_push

    def _evaluate_trace(self) -> Refusal | None:
        """Record what the primitive measures from the execution, and return why it missed its purpose."""
        request = self._request
        start_state = self._path.proposal.start_state
        initial_object = None if start_state is None else start_state.attached_object
        trace = ExecutionTrace(
            self._stroke_traces, self._segment_ends, self._target, initial_object, self._observe_objects
        )
        if primitive_result := get_primitive(request.primitive_name).evaluate_trace(request, trace):
            self._result_builder.record_measurements(primitive_result.measurements, primitive_result.evidence)
        return None if primitive_result is None else primitive_result.refusal

    def _observe_objects(self) -> tuple[Selection, ...]:
        self._world_model.capture_observation()
        return self._world_model.list_objects() if self._world_model.has_depth else ()

    def _execute_segment(self, segment_index: int, segment: PathSegment) -> None:
        if refusal := self._grasp_estimator.measure_attached_object(True):
            raise RefusedError(refusal)
        if segment.seeks_support and self._path.adopt_pose_uncertainty():
            segment = self._path.retime_segments(segment_index)
        if segment.has_pre_grasp_pause and self._has_arm_moved:
            segment = self._pause_and_recheck(segment_index)
        if refusal := self._constraints.permit.revocation_reason or self._constraints.check_cancellation():
            raise RefusedError(refusal)
        if segment.is_relative:
            q = self._sensor_reader.get_robot_state()[0].q
            segments = rebase_segments(self._robot, self._path.segments[segment_index:], q)
            segment = self._path.adopt_segments(segment_index, segments)
        self._interlock.begin_segment(segment.name)
        self._event_bus.emit(MotionStarted(self._path.proposal.id, segment.name))
        start_time_s = self._clock.get_time()
        self._load_estimator.update_baseline()
        try:
            if segment.stroke:
                self._run_stroke(segment_index, segment)
            elif len(segment.joint_waypoints) > 1:
                self._move_arm(segment_index, segment)
            if segment.gripper_action:
                self._execute_gripper_action(segment_index, segment)
        finally:
            self._result_builder.add_duration(self._clock.get_time() - start_time_s)
            if segment.stroke or (segment.keeps_support and self._world_model.attached_object):
                self._world_model.scene.record_object_motion()
        if segment.empties_attached_object:
            self._grasp_estimator.record_emptying()
        width_m = self._sensor_reader.get_robot_state()[1].width_m
        self._segment_ends.append(SegmentEnd(segment.name, self._get_tcp_pose(), width_m))

    def _run_stroke(self, segment_index: int, segment: PathSegment) -> None:
        self._has_arm_moved = True
        self._context.path_history.target_id = self._request.target_id
        stroke_executor = StrokeExecutor(
            self._context,
            segment,
            runner=self._runner,
            build_monitors=lambda: self._build_monitors(segment_index, SlipMonitor(self._grasp_estimator)),
            replace_segment=lambda corrected_segment: self._path.adopt_segments(
                segment_index, [corrected_segment]
            ),
        )
        try:
            stroke_executor.execute_segment()
        finally:
            self._stroke_traces.append(stroke_executor.build_trace())
        self._path.replace_segments(segment_index, [stroke_executor.build_executed_segment()])
        if self._stroke_traces[-1].end in ("load", "deviation"):
            self._path.truncate_after_relative_segments(segment_index + 1)

    def _pause_and_recheck(self, segment_index: int) -> PathSegment:
        """Check and time the rest of the path against a new view, and return its first segment."""
        self._sensor_reader.invalidate_frames()
        if self._constraints.run_pre_grasp_pause:
            self._world_model.capture_observation()  # the wrist image that the operator inspects
            self._constraints.run_pre_grasp_pause()
        frames = self._world_model.capture_observation().frames
        if refusal := recheck_proposal(
            self._context.proposal_service, self._path.proposal, frames, segment_index
        ):
            self._result_builder.record_pause_refusal()
            raise RefusedError(refusal)
        return self._path.retime_segments(segment_index)

    def _move_arm(self, segment_index: int, segment: PathSegment) -> None:
        guards = [guard for guard in (segment.guard, self._constraints.guard) if guard]
        guard = min(guards, key=lambda candidate: candidate.force_n, default=None)
        self._has_arm_moved = True
        self._context.path_history.target_id = self._request.target_id
        trial = None
        if trial_object := find_trial_object(self._context, segment):
            trial = TrialLift(
                self._context,
                self._path,
                segment_index,
                trial_object,
                runner=self._runner,
                grasp_estimator=self._grasp_estimator,
                build_monitors=lambda: self._build_monitors(segment_index),
                create_finger_executor=partial(self._create_finger_executor, FingerExecutor),
            )
        arm_executor = ArmExecutor(
            self._context,
            segment,
            guard,
            runner=self._runner,
            result_builder=self._result_builder,
            grasp_estimator=self._grasp_estimator,
            build_monitors=lambda: self._build_monitors(
                segment_index, SlipMonitor(self._grasp_estimator), *(trial.monitors if trial else ())
            ),
            shift_path=lambda offset_m: self._path.shift_segments(segment_index, offset_m),
        )
        was_clear = self._load_estimator.is_clear
        try:
            has_contact = arm_executor.execute_segment()
        except RefusedError as error:
            if trial is None:
                raise
            raise RefusedError(trial.recover(error.refusal)) from None
        if trial:
            trial.record_arrival()
        if segment.T_grasp_pivoted is not None:
            width_m = self._sensor_reader.get_robot_state()[1].width_m
            self._grasp_estimator.record_pivot(segment.T_grasp_pivoted, width_m)
        is_retract = self._request.retract_joints is not None
        if self._load_estimator.is_clear and not (was_clear or is_retract):
            self._context.path_history.clear_path()  # retracing it would lead back into contact
        self._record_payload_mass()
        if guard:
            self._evaluate_guarded_move(segment, guard, has_contact)

    def _record_payload_mass(self) -> None:
        attached_object = self._world_model.attached_object
        mass_kg = self._load_estimator.measured_mass_kg
        if attached_object and attached_object.mass_kg is None and mass_kg is not None:
            self._world_model.set_attached_object(replace(attached_object, mass_kg=mass_kg))

    def _build_monitors(self, segment_index: int, *grip_monitors: HazardMonitor) -> list[HazardMonitor]:
        """Return the monitors of a trajectory that has just started, in order of precedence."""
        return [
            CancellationMonitor(self._constraints.check_cancellation),
            *grip_monitors,
            *self._build_scene_monitors(segment_index),
        ]

    def _build_scene_monitors(self, segment_index: int) -> list[HazardMonitor]:
        if not self._constraints.is_scene_checked:
            return []
        allows_target_contact = self._path.segments[segment_index].allows_target_contact
        return [
            DepthLossMonitor(self._clock.get_time(), allows_unusable_depth=allows_target_contact),
            IntrusionMonitorAdapter(self._path.intrusion_monitor, self._world_model, segment_index),
        ]

    def _evaluate_guarded_move(self, segment: PathSegment, guard: ForceGuard, has_contact: bool) -> None:
        """Record the contact. Raise `RefusedError` if a release would drop the attached object."""
        T_base_tcp = self._get_tcp_pose()
        travel_m = float(np.linalg.norm(T_base_tcp[:3, 3] - segment.tcp_positions_m[0]))
        self._result_builder.record_guarded_move(guard, T_base_tcp, travel_m, has_contact)
        if self._target and self._has_carried_target(segment):
            self._result_builder.add_evidence(f"{self._target.id} moved with the hand.")
        if segment.gripper_action == "release" and not (has_contact or self._request.allows_drop):
            cause = (
                f"No support contact occurred within {travel_m * 1000:.0f} mm, so the object is still held."
            )
            raise make_refused_error(
                RefusalCode.NO_SUPPORT, cause, "Place it lower or elsewhere, or ask for a drop."
            )

    def _has_carried_target(self, segment: PathSegment) -> bool:
        """Return whether the target was in the gripper during `segment`, rather than only pushed."""
        attached_object = self._world_model.attached_object
        if not (segment.moves_target and attached_object):
            return False
        selection = attached_object.selection
        is_target_attached = selection is not None and selection.id == self._request.target_id
        return is_target_attached or segment.T_base_target_grip is not None

    def _create_finger_executor[ExecutorT: FingerExecutor](
        self, executor_type: type[ExecutorT], segment: PathSegment
    ) -> ExecutorT:
        return executor_type(
            self._context,
            self._constraints,
            segment,
            self._runner,
            self._result_builder,
            self._grasp_estimator,
        )

    def _execute_gripper_action(self, segment_index: int, segment: PathSegment) -> None:
        was_holding = self._world_model.attached_object is not None
        if segment.gripper_action == "grip":
            target = self._target
            if not (target or self._world_model.attached_object or self._world_model.is_object_shared):
                target = find_enclosed_object(self._world_model, self._get_tcp_pose(), segment.width_m)
                if target and self._path.proposal.author != "operator":
                    validate_enclosed_object(self._robot, target, self._get_tcp_pose(), segment.width_m)
            self._create_finger_executor(GripExecutor, segment).execute_grip(self._request, target)
        else:
            self._create_finger_executor(FingerExecutor, segment).execute_width_change()
        remaining_segments = self._path.segments[segment_index + 1 :]
        if was_holding and not (remaining_segments or self._world_model.attached_object):
            self._context.path_history.T_base_departure = self._get_tcp_pose()
        # A grip re-centers the TCP, and a release happens wherever the contact search has stopped.
        if segment.gripper_action != "set_width" and remaining_segments:
            offset_m = self._get_tcp_pose()[:3, 3] - remaining_segments[0].tcp_positions_m[0]
            if not remaining_segments[0].retraces_previous and np.linalg.norm(offset_m) >= _MIN_SHIFT_M:
                self._path.shift_segments(segment_index + 1, offset_m)

    def _get_tcp_pose(self) -> Array:
        return self._robot.compute_tcp_pose(self._sensor_reader.get_robot_state()[0].q)
