"""The supervisor, which approves, rechecks and executes every motion, regardless of its author."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from backend.common.errors import Refusal, RefusedError, make_refused_error
from backend.common.geometry import Nudge
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.protocols import CellDevices
from backend.devices.sensor_data import ArmState, GripperState, Wrench
from backend.domain.proposal import Author, Proposal
from backend.events.commands import JointJog
from backend.events.robot import (
    EXECUTING_PHASES,
    ApprovalDecided,
    ApprovalMode,
    ApprovalRequested,
    GripperOpened,
    NoticePosted,
    StatusChanged,
    SupervisorPhase,
)
from backend.planning.request_validation import validate_range
from backend.proposals.arm_choice import choose_arm, is_holding
from backend.proposals.service import ProposalService
from backend.supervisor.approval import ApprovalManager
from backend.supervisor.command_gate import CommandGate
from backend.supervisor.device_monitor import SAMPLE_PERIOD_S, DeviceMonitor, FrameHistory
from backend.supervisor.envelope import EnvelopeManager
from backend.supervisor.execution_context import ExecutionConstraints, ExecutionContext
from backend.supervisor.executor import MotionExecutor
from backend.supervisor.gripper_activation import NOT_ACTIVATED_REFUSAL, run_gripper_activation
from backend.supervisor.interlock import DISARMED_REFUSAL, RESUME_ADVICE, Interlock, MotionPermit
from backend.supervisor.jog import JOG_SPEED, create_jog_proposal
from backend.supervisor.load_estimator import LoadEstimator
from backend.supervisor.path_history import PathHistory
from backend.supervisor.recheck import check_path_description
from backend.supervisor.retraction import create_retract_proposal
from backend.supervisor.stall_monitor import format_stall_warning
from backend.supervisor.workflow import ExecutionWorkflow, ProposalOutcome, invalidate_proposal

_KEY_RELEASED_REFUSAL = Refusal(RefusalCode.LET_GO, "The operator released the jog key.")
_BUSY_REFUSAL = Refusal(RefusalCode.BUSY, "Another motion is waiting or running.", "Wait for it to end.")


@dataclass(frozen=True, kw_only=True)
class SupervisorCallbacks:
    """Safety callbacks that the application must supply. None of them has a default."""

    flush_recording: Callable[[], None]  # writes the approval to disk before a motion; OSError prevents it
    on_stop: Callable[[], None]  # runs after each stop on the stopping thread, with no lock held
    publish_approval_request: Callable[[ApprovalRequested], None]  # must emit the event


class Supervisor:
    """Single entry point for robot motion and for the operator's safety commands."""

    def __init__(
        self,
        proposal_service: ProposalService,
        devices: CellDevices,
        approval_mode: ApprovalMode,
        callbacks: SupervisorCallbacks,
    ) -> None:
        assert proposal_service.world_model.sensor_reader is not None
        self._proposal_service = proposal_service
        self._sensor_reader = proposal_service.world_model.sensor_reader
        self._event_bus = proposal_service.event_bus
        self._cell = proposal_service.robot.cell
        self._is_stepped = devices.is_stepped
        frame_history = FrameHistory()
        self._interlock = Interlock(
            devices,
            self._event_bus,
            is_armed=not self._cell.is_real,
            approval_mode=approval_mode,
            speed=proposal_service.speed,
            on_stop=callbacks.on_stop,
            get_recent_frames=frame_history.get_frames,
        )
        self._monitor = DeviceMonitor(
            self._sensor_reader, self._event_bus, self._interlock, frame_history, proposal_service.robot
        )
        self._contexts = {
            name: self._build_context(service, devices.select_manipulator(name), callbacks)
            for name, service in proposal_service.cell_services.items()
        }
        self.last_manipulator = ""  # that of the latest motion
        self._envelopes = EnvelopeManager(self._sensor_reader, self._interlock)
        self._callbacks = callbacks
        self.approvals = ApprovalManager(
            proposal_service, self._interlock, lambda: self.is_busy, self._publish_approval_request
        )
        self._motion_lock = threading.Lock()
        self.send_heartbeat = self._interlock.send_heartbeat
        self.release_stop = self._interlock.release_stop
        self.recover_from_fault = self._interlock.recover_from_fault
        self.revoke_envelope = self._envelopes.revoke_envelope
        self.infer_grasp_state()

    @property
    def status(self) -> StatusChanged:
        """Latest status event, for display. Decisions read the properties below."""
        return self._interlock.status

    @property
    def is_armed(self) -> bool:
        """Whether motion commands are allowed. Only a known simulator starts armed."""
        return self._interlock.is_armed

    @property
    def is_shut_down(self) -> bool:
        """Whether the cell is permanently disarmed."""
        return self._interlock.is_shut_down

    @property
    def approval_mode(self) -> ApprovalMode:
        """Approval mode that applies to the next proposal."""
        return self._interlock.approval_mode

    @property
    def phase(self) -> SupervisorPhase:
        """Phase of the current proposal, or "stopped" while a stop is latched."""
        return self._interlock.phase

    @property
    def envelope_id(self) -> str | None:
        """Id of the proposal whose envelope is active, or None."""
        grant = self._envelopes.get_active_grant()
        return grant.proposal.id if grant else None

    @property
    def stop_reason(self) -> Refusal | None:
        """Reason for the latched stop, or None if the robot is not stopped."""
        return self._interlock.permit.revocation_reason

    @property
    def is_busy(self) -> bool:
        """Whether a proposal is awaiting approval or executing."""
        return self._motion_lock.locked()

    @property
    def is_executing(self) -> bool:
        """Whether a motion is in progress, including its pre-grasp pause."""
        return self.phase in EXECUTING_PHASES

    def _publish_approval_request(self, event: ApprovalRequested) -> None:
        if stall_s := self._interlock.stall_monitor.longest_stall_s:
            self._event_bus.emit(NoticePosted("warning", format_stall_warning(stall_s)))
        self._callbacks.publish_approval_request(event)

    def _build_context(
        self, service: ProposalService, devices: CellDevices, callbacks: SupervisorCallbacks
    ) -> ExecutionContext:
        world_model = service.world_model
        assert world_model.sensor_reader is not None
        load_estimator = LoadEstimator(
            service.robot,
            devices.arm.get_state,
            lambda: world_model.attached_object,
            is_real=devices.simulator is None,
        )
        return ExecutionContext(
            service,
            world_model.sensor_reader,
            self._interlock,
            CommandGate(devices, self._interlock),
            self._monitor,
            PathHistory(service.robot),
            load_estimator,
            self.wait_sample_period,
            callbacks.flush_recording,
        )

    def _get_context(self, manipulator: str) -> ExecutionContext:
        """Return the context of `manipulator`, or the first for "". Raise `RefusedError` if unknown."""
        return self._contexts[self._proposal_service.select_manipulator(manipulator).robot.name]

    def _choose_context(
        self, manipulator: str, is_eligible: Callable[[ProposalService], bool] = lambda _: True
    ) -> ExecutionContext:
        """Return the context for a command, which must name its manipulator if several are eligible."""
        return self._contexts[choose_arm(self._proposal_service, manipulator, is_eligible).robot.name]

    def get_robot_state(self, manipulator: str = "") -> tuple[ArmState, GripperState]:
        """Return the latest arm state and gripper state of `manipulator`, by default the first."""
        return self._get_context(manipulator).sensor_reader.get_robot_state()

    def get_external_force(self, manipulator: str = "") -> Array:
        """Return the (3,) force on `manipulator` in newtons, without the sensor's bias."""
        return self._get_context(manipulator).load_estimator.get_external_force()

    def get_load(self, manipulator: str = "") -> Wrench:
        """Return the current force and torque on `manipulator`, relative to its unloaded state."""
        return self._get_context(manipulator).load_estimator.get_load()

    def wait_sample_period(self) -> None:
        """Sleep for one sample period. On a stepped clock, also poll the devices."""
        self._sensor_reader.clock.sleep(SAMPLE_PERIOD_S)
        if self._is_stepped:
            self.poll_devices()

    def poll_devices(self) -> None:
        """Sample the devices and expire envelopes. A real-time cell calls this from a dedicated thread."""
        self._monitor.poll_devices()
        self._envelopes.get_active_grant()

    def report_attached_object(self) -> None:
        """Update the status with the attached objects."""
        for context in self._contexts.values():
            context.report_attached_object()

    def infer_grasp_state(self) -> None:
        """Assume an unknown attached object in each partly closed gripper, as after a restart."""
        for context in self._contexts.values():
            context.infer_attached_object()
        self.reset_contact_state()

    def reset_contact_state(self) -> None:
        """Discard the executed paths and unloaded wrenches, after the simulator was reset or restored."""
        for context in self._contexts.values():
            context.reset_contact_state()
        self._interlock.stall_monitor.ignore_earlier_stalls(self._sensor_reader.clock.get_time())

    # Operator-only methods.

    def latch_stop(self, cause: str, code: RefusalCode = RefusalCode.STOPPED) -> None:
        """Stop all arms and latch. Any `code` other than "stopped" marks a safety stop."""
        self._interlock.latch_stop(
            Refusal(code, cause, RESUME_ADVICE), is_safety_stop=code != RefusalCode.STOPPED
        )

    def shut_down(self) -> None:
        """Disarm the cell permanently and stop any pending or running motion."""
        self._interlock.shut_down()
        if self.is_busy:
            self.latch_stop("Posedeck was closed before the motion had run.")

    def set_armed(self, is_armed: bool) -> None:
        """Arm or disarm the cell, and revoke any envelope. Disarming stops a running motion."""
        if not is_armed and self.is_executing:
            self.latch_stop("The cell was disarmed in mid-motion.")
        self.revoke_envelope()
        self._interlock.set_armed(is_armed)

    def set_approval_mode(self, mode: ApprovalMode, is_confirmed: bool = False) -> None:
        """Set the approval mode for later proposals. A pending proposal still waits for the operator."""
        if mode == "auto" and self._cell.is_real and not is_confirmed:
            raise make_refused_error(
                RefusalCode.UNCONFIRMED, "Auto mode on a real cell needs a confirmation."
            )
        if mode != self.approval_mode:
            self.revoke_envelope()  # the previous mode may have granted it
        self._interlock.set_approval_mode(mode)

    def set_speed(self, speed: float) -> None:
        """Set the speed fraction for later motions. No proposal exceeds the speed on its pose card."""
        validate_range("The speed", speed, 0.01, 1)
        self._proposal_service.set_speed(speed)
        self._interlock.update_status(speed=self._proposal_service.speed)
        self.approvals.reissue_waiting_proposal()

    def open_gripper(self, manipulator: str = "") -> None:
        """Stop any motion and open a gripper, by default the loaded one, even while stopped or disarmed."""
        if self.is_executing:
            self.latch_stop("The operator opened the gripper in mid-motion.")
        is_any_holding = any(map(is_holding, self._proposal_service.cell_services.values()))
        context = self._choose_context(manipulator, lambda service: is_holding(service) or not is_any_holding)
        robot = context.proposal_service.robot
        context.command_gate.open_gripper(robot.gripper.max_width_m)
        self._event_bus.emit(GripperOpened(robot.name))
        self._event_bus.emit(NoticePosted("info", f"The operator opened {robot.format_name('gripper')}."))
        context.wait_for_gripper()
        self._sensor_reader.invalidate_frames()
        context.proposal_service.world_model.set_attached_object(None)
        context.report_attached_object()

    def activate_gripper(self, manipulator: str = "") -> None:
        """Activate a gripper if needed, which closes and opens it. Raise `RefusedError` on failure."""
        context = self._choose_context(
            manipulator, lambda service: self._needs_activation(service.robot.name)
        )
        with self._acquire_motion_lock() as permit:
            if self._needs_activation(context.proposal_service.robot.name):
                run_gripper_activation(context, permit)
                context.infer_attached_object()
                context.reset_contact_state()
            self._event_bus.emit(NoticePosted("info", "The gripper is activated."))

    def _needs_activation(self, manipulator: str) -> bool:
        return self.get_robot_state(manipulator)[1].needs_activation

    def jog_arm(
        self, step: Nudge | JointJog, is_key_pressed: Callable[[], bool], manipulator: str = ""
    ) -> None:
        """Move `manipulator` slowly along `step` while `is_key_pressed` returns True."""
        context = self._choose_context(manipulator)
        robot = context.proposal_service.robot
        with self._acquire_motion_lock() as permit:
            self.last_manipulator = robot.name
            while is_key_pressed():
                if not self.is_armed:
                    raise RefusedError(DISARMED_REFUSAL)
                proposal, is_scene_checked = create_jog_proposal(context.proposal_service, step)
                constraints = ExecutionConstraints(
                    permit=permit,
                    speed=min(JOG_SPEED, proposal.speed),
                    run_pre_grasp_pause=None,
                    max_tcp_speed_m_s=robot.cell.limits.contact_speed_m_s,
                    is_scene_checked=is_scene_checked,
                    is_jog=True,
                    check_cancellation=lambda: None if is_key_pressed() else _KEY_RELEASED_REFUSAL,
                )
                self._interlock.update_status(scene_checked=is_scene_checked)
                reason = "jog" if is_scene_checked else "jog, scene not checked"
                self._event_bus.emit(ApprovalDecided(proposal.id, "approved", "operator", reason))
                execution_result = MotionExecutor(context, proposal, constraints).execute_path()
                if execution_result.refusal and execution_result.refusal.code != _KEY_RELEASED_REFUSAL.code:
                    raise RefusedError(execution_result.refusal)

    # Methods available to both agents and the operator.

    def propose_retract(
        self, author: Author, distance_m: float | None = None, manipulator: str = ""
    ) -> Proposal:
        """Propose a move back along the executed path, by `distance_m` or to the last clear position.

        `manipulator` defaults to the one that moved last. Raise `RefusedError` if `distance_m` is out of
        range or no executed path ends at the arm.
        """
        validate_range("The retract distance", distance_m, 0.001, 2, " m")
        context = self._get_context(manipulator or self.last_manipulator)
        return create_retract_proposal(context, author, distance_m)

    def execute_proposal(
        self,
        proposal: Proposal,
        cancel_event: threading.Event | None = None,
        requires_operator: bool = False,
        on_segment_end: Callable[[], None] | None = None,
    ) -> ProposalOutcome:
        """Obtain approval for `proposal`, recheck it and execute it.

        If `requires_operator` is set, the operator decides in every approval mode. The arm waits after each
        segment until `on_segment_end` returns, and the rest of the path is then rechecked.
        """
        try:
            with self._acquire_motion_lock() as permit:
                if self._proposal_service.get_proposal(
                    proposal.id
                ) is not proposal or self._proposal_service.is_consumed(proposal.id):
                    raise make_refused_error(
                        RefusalCode.STALE_PROPOSAL,
                        f"{proposal.id} has been used or replaced.",
                        "Propose the motion again.",
                    )
                # The fingers of a resting arm are an obstacle, so their position must be known too.
                if any(map(self._needs_activation, self._contexts)):
                    raise RefusedError(NOT_ACTIVATED_REFUSAL)
                if proposal.refusal and not requires_operator:
                    raise RefusedError(proposal.refusal)
                if proposal.path and (refusal := check_path_description(proposal)):
                    raise RefusedError(refusal)
                workflow = ExecutionWorkflow(
                    self._get_context,
                    self.approvals,
                    self._envelopes,
                    permit,
                    cancel_event or threading.Event(),
                    on_segment_end,
                )
                outcome = workflow.process_proposal(proposal, requires_operator)
                if workflow.moved_manipulator is not None:
                    self.last_manipulator = workflow.moved_manipulator
                return outcome
        except RefusedError as error:
            return invalidate_proposal(
                self._get_context(proposal.request.manipulator), proposal, error.refusal
            )

    @contextmanager
    def _acquire_motion_lock(self) -> Iterator[MotionPermit]:
        if not self._motion_lock.acquire(blocking=False):
            raise RefusedError(_BUSY_REFUSAL)
        try:
            permit = self._interlock.permit
            if permit.revocation_reason:
                raise RefusedError(replace(permit.revocation_reason, advice=RESUME_ADVICE))
            yield permit
        except BaseException as error:
            if not isinstance(error, RefusedError):
                self.latch_stop(f"An unexpected error stopped the arm: {error!r}", RefusalCode.INTERNAL)
            raise
        finally:
            self._interlock.set_phase("idle", scene_checked=True)
            self._motion_lock.release()
