"""Executes a coordinated proposal stage by stage, each against the measured state of the other arm."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NoReturn, override

from backend.common.errors import Refusal, RefusedError, make_refused_error
from backend.common.geometry import compute_pose_error, invert_transform
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.contact_motion import ContactMeasurements
from backend.domain.proposal import ContactSpan, GraspState, PathSegment, Proposal
from backend.events.robot import MotionStarted
from backend.planning.segments import slice_segment
from backend.planning.stage_planner import CellPrediction
from backend.planning.stages import ObjectHolder, Stage, build_grip_request, has_grip, list_stages
from backend.supervisor.carry_executor import CarryExecutor, compute_object_motions, follow_object_motions
from backend.supervisor.execution_context import ExecutionConstraints, ExecutionContext
from backend.supervisor.executor import MotionExecutor
from backend.supervisor.grasp_transfer import GraspTransfer
from backend.supervisor.trajectory_runner import TrajectoryRunner

_MAX_OBJECT_SHIFT_M = 0.006  # in the giver's gripper, at the receiver's grasp
_MAX_RESIDUAL_LOAD_N = 1.0
_RELIEF_DISTANCE_M = 0.0001


class CoordinatedExecutor(MotionExecutor):
    """Executes one handover or carry. A gripper opens only if a support or the other gripper is measured."""

    def __init__(
        self, contexts: Mapping[str, ExecutionContext], proposal: Proposal, constraints: ExecutionConstraints
    ) -> None:
        """`contexts` are those of the two manipulators of `proposal`."""
        constraints = replace(
            constraints, on_segment_end=None, is_target_heavy=proposal.request.carry is not None
        )
        super().__init__(contexts[proposal.request.manipulator], proposal, constraints)
        self._contexts = contexts
        self._proposal = proposal
        self._internal_forces_n: list[float] = []
        self._T_base_release: Array | None = None  # of the request's own TCP, when the first gripper opens

    @override
    def _execute_segments(self) -> None:
        try:
            with self._world_model.share_attached_objects():
                previous_stage: Stage = {}
                for stage in list_stages(self._proposal):
                    self._execute_stage(stage, previous_stage)
                    previous_stage = stage
        finally:
            for context in self._contexts.values():
                context.report_attached_object()
            if self._internal_forces_n:
                force_n = max(self._internal_forces_n)
                self._result_builder.record_measurements(
                    ContactMeasurements(internal_force_n=force_n),
                    f"The internal force peaked at {force_n:.1f} N.",
                )

    @override
    def _get_grasp_state(self) -> GraspState:
        if self._world_model.attached_object:
            return "held"
        return "released" if self._T_base_release is not None and self._request.carry else "none"

    def _execute_stage(self, stage: Stage, previous_stage: Stage) -> None:
        if len(stage) > 1:
            if len(previous_stage) == 1:  # the obstacle map still has the object where it rests
                self._sensor_reader.invalidate_frames()
                self._world_model.capture_observation()
            self._move_both_arms(stage)
            return
        ((name, segments),) = stage.items()
        if has_grip(segments):
            self._grip_object(name, segments)
        elif segments[0].gripper_action == "release":
            self._release_object(name, segments, previous_stage)
        else:
            self._move_arm_alone(name, segments)

    def _grip_object(self, name: str, segments: Sequence[PathSegment]) -> None:
        other_name = self._get_other_name(name)
        self._validate_object_pose(other_name)
        self._recheck_stage({name: segments})
        try:
            self._move_arm_alone(name, segments)
        except RefusedError as error:
            if error.refusal.code == RefusalCode.EMPTY_GRASP:
                self._withdraw_gripper(name, segments[-1], error.refusal)
            raise
        finally:
            self._share_object(other_name, name)
        if self._request.carry:
            self._relieve_grip_load(name, segments[-1].name)

    def _relieve_grip_load(self, name: str, segment_name: str) -> None:
        """Remove the side load that a grip leaves. With the next grip's, it would slide the object."""
        context = self._contexts[name]
        load = context.load_estimator.get_load()
        if load.force_magnitude_n > _MAX_RESIDUAL_LOAD_N:
            # The arm is deflected by the load, so a trajectory from its measured position relieves it.
            runner = TrajectoryRunner(context, self._constraints, self._result_builder)
            runner.leave_contact(segment_name, load.force_n, _RELIEF_DISTANCE_M)

    def _validate_object_pose(self, holder_name: str) -> None:
        """Raise `RefusedError` if the object has moved in the gripper that has held it since the plan."""
        planned_state = self._proposal.other_start_states.get(holder_name)
        if planned_state is None or (planned_object := planned_state.attached_object) is None:
            return
        holder = self._get_holder(holder_name)
        T_base_goal = self._request.T_base_tcp
        shift_m = float("inf")
        if holder.state.attached_object and not holder.state.attached_object.is_shape_unknown:
            planned_holder = holder._replace(state=replace(holder.state, attached_object=planned_object))
            T_actual_planned = holder.compute_object_motion() @ invert_transform(
                planned_holder.compute_object_motion()
            )
            shift_m, _ = compute_pose_error(T_actual_planned @ T_base_goal, T_base_goal)
        if shift_m > _MAX_OBJECT_SHIFT_M:
            cause = f"The object has moved in {holder.robot.format_name('gripper')} since the plan."
            raise make_refused_error(RefusalCode.ATTACHED_CHANGED, cause, "Plan the motion again.")

    def _share_object(self, holder_name: str, name: str) -> None:
        """Give the gripper `name`, if it has closed on something, the model of the holder's object."""
        holder, taker = self._get_holder(holder_name), self._get_holder(name)
        if holder.state.attached_object and (gripped_object := taker.state.attached_object):
            shared_object = holder.share_object(
                taker.robot.compute_tcp_pose(taker.state.q), taker.state.width_m
            )
            reference = self._contexts[holder_name].proposal_service.world_model.grasp_reference
            self._contexts[name].proposal_service.world_model.set_attached_object(
                replace(shared_object, grip_force_n=gripped_object.grip_force_n),
                reference and replace(reference, T_base_grip=None),
            )

    def _release_object(self, name: str, segments: Sequence[PathSegment], previous_stage: Stage) -> None:
        attached_object = self._get_holder(name).state.attached_object
        transfer = None
        if attached_object and not attached_object.is_supported:
            receiver_name = self._get_other_name(name)
            transfer = GraspTransfer(
                self._contexts[name], self._contexts[receiver_name], self._constraints, self._result_builder
            )
            start_time_s = self._clock.get_time()
            refusal = transfer.check_grasp(self._request)
            self._result_builder.add_duration(self._clock.get_time() - start_time_s)
            if refusal:
                self._withdraw_gripper(receiver_name, previous_stage[receiver_name][-1], refusal)
        if self._T_base_release is None:
            self._T_base_release = self._get_tcp_pose()
        try:
            self._move_arm_alone(name, segments)
        finally:
            self._result_builder.record_reached_pose(self._T_base_release)
            # Even after a stop, the receiver must not take the object's weight for contact.
            if transfer and self._get_holder(name).state.attached_object is None:
                self._contexts[self._get_other_name(name)].load_estimator.record_handover()
        if transfer:
            transfer.validate_receiver()

    def _withdraw_gripper(self, name: str, approach: PathSegment, refusal: Refusal) -> NoReturn:
        """Open the gripper `name`, leave along `approach`, and raise `refusal`."""
        state = self._get_holder(name).state
        retreat = replace(
            slice_segment(approach, slice(None, None, -1)),
            name="retreat",
            gripper_action=None,
            has_pre_grasp_pause=False,
            contact_spans=(ContactSpan(0, "gripping"),),
        )
        opening = replace(
            slice_segment(retreat, slice(1)),
            name="release",
            width_m=state.width_m,
            gripper_action="release" if state.attached_object else "set_width",
            final_width_m=approach.width_m,
            has_attached_object=state.attached_object is not None,
            is_relative=True,
        )
        try:
            self._move_arm_alone(name, [opening, retreat])
        except RefusedError as error:
            raise RefusedError(
                replace(error.refusal, cause=f"{refusal.cause} {error.refusal.cause}")
            ) from None
        raise RefusedError(refusal)

    def _move_arm_alone(self, name: str, segments: Sequence[PathSegment]) -> None:
        self._result_builder.record_stage_start(name)
        context = self._contexts[name]
        stage_proposal = self._build_stage_proposal(name, segments)
        MotionExecutor(context, stage_proposal, self._constraints, self._result_builder).execute_stage()

    def _move_both_arms(self, stage: Stage) -> None:
        if refusal := self._constraints.permit.revocation_reason or self._constraints.check_cancellation():
            raise RefusedError(refusal)
        # Each grip has re-centered its TCP, so the arms follow the object's motion and not their own plans.
        (lead_segment,) = stage[self._robot.name]
        motions = compute_object_motions(self._context, lead_segment.joint_waypoints)
        stage = {
            name: [follow_object_motions(self._contexts[name], segment, motions)]
            for name, (segment,) in stage.items()
        }
        self._recheck_stage(stage)
        proposals = [self._build_stage_proposal(name, segments) for name, segments in stage.items()]
        self._result_builder.record_stage_start(self._robot.name)
        self._interlock.begin_segment(lead_segment.name)
        self._event_bus.emit(MotionStarted(self._proposal.id, lead_segment.name))
        start_time_s = self._clock.get_time()
        executor = CarryExecutor(self._contexts, proposals, self._constraints, self._result_builder)
        try:
            executor.execute_stage()
        finally:
            self._internal_forces_n.append(executor.internal_force_monitor.peak_force_n)
            self._result_builder.add_duration(self._clock.get_time() - start_time_s)
        self._result_builder.record_reached_pose(self._get_tcp_pose())

    def _recheck_stage(self, stage: Stage) -> None:
        assert self._proposal.path is not None
        world_model = self._world_model
        CellPrediction(
            self._robot, world_model.get_start_states(), world_model.obstacle_snapshot, self._target
        ).recheck_stage(stage, self._proposal.path.target_placeholder)

    def _build_stage_proposal(self, name: str, segments: Sequence[PathSegment]) -> Proposal:
        """Return the single-arm proposal of `segments`, from the current state of the manipulator `name`."""
        path = self._proposal.path
        assert path is not None
        request = build_grip_request(self._request, name)
        if not has_grip(segments):
            request = replace(request, primitive_name="move", target_id=None)
            path = replace(path, target_placeholder=None)
        return replace(
            self._proposal,
            request=request,
            start_state=self._get_holder(name).state,
            path=replace(path, segments=tuple(segments), partner_segments=()),
        )

    def _get_holder(self, name: str) -> ObjectHolder:
        return ObjectHolder(self._robot.cell_robots[name], self._world_model.get_start_states()[name])

    def _get_other_name(self, name: str) -> str:
        return next(other_name for other_name in self._contexts if other_name != name)
