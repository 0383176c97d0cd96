"""Composes the services of one cell and dispatches operator commands to them."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from agents.playbook.store import PlaybookStore
from agents.playbook.taught_pose_finder import TaughtPoseFinder
from agents.playbook.teacher import TeachingService
from app.core.active_episode import ActiveEpisode
from app.core.agent_episodes import AgentEpisodeRunner
from app.core.campaign_runner import CampaignRunner
from app.core.episode_forker import EpisodeForker
from app.core.episode_manager import EpisodeManager
from app.core.external_agents import ExternalAgentService
from app.core.fork_point import load_fork_point
from app.core.job_runner import JobRunner
from app.core.manual_control import ManualController
from app.core.proposal_commands import ProposalCommandHandler, can_change_pose_card
from app.core.routine_commands import RoutineCommandHandler
from backend.calibration.store import apply_base_calibration, read_calibration_text
from backend.common.errors import InputError, make_refused_error
from backend.common.progress import cancel_operations
from backend.common.refusal_codes import RefusalCode
from backend.config.cell import CellConfig
from backend.devices.protocols import CellDevices
from backend.devices.sensor_reader import SensorReader
from backend.events import commands
from backend.events.bus import EventBus
from backend.events.calibration import CalibrateCameraCommand
from backend.events.campaign import CampaignCommand, ReloadVerdictsCommand
from backend.events.robot import ApprovalMode, EpisodeEnded, NoticePosted
from backend.proposals.arm_choice import choose_arm
from backend.proposals.service import ProposalService
from backend.robot.named_poses import save_named_pose
from backend.supervisor.supervisor import Supervisor, SupervisorCallbacks
from backend.world.model import WorldModel
from backend.world.shape_store import load_shapes, store_shape
from hardware.ipc.scheduling import WINDOW_PRIORITY, raise_scheduling_priority, request_realtime_priority
from hardware.registry import open_devices

if TYPE_CHECKING:
    from agents.runtime.harness import AgentHarness
    from backend.calibration.procedure import CalibrationProcedure

_MONITOR_INTERVAL_S = 1 / 30


class ApplicationCore:
    """The services of one cell. Commands that move the robot or block run as background jobs."""

    def __init__(
        self, cell: CellConfig, devices: CellDevices, approval_mode: ApprovalMode, is_attended: bool
    ) -> None:
        self.devices = devices
        self.event_bus = EventBus(devices.clock.get_time)
        world_model = WorldModel(devices.build_robot(cell), self.event_bus, SensorReader(devices))
        pose_finder = TaughtPoseFinder(
            world_model.robot, self.event_bus, PlaybookStore(), lambda: read_calibration_text(cell)
        )
        self.proposal_service = proposal_service = ProposalService(
            world_model, pose_finder.find_taught_requests
        )
        self._teacher = TeachingService(proposal_service, pose_finder)
        active_episode = ActiveEpisode(proposal_service, devices, is_attended)
        safety_callbacks = SupervisorCallbacks(
            flush_recording=active_episode.flush_recording,
            on_stop=active_episode.handle_stop,
            publish_approval_request=active_episode.publish_approval_request,
        )
        self.supervisor = supervisor = Supervisor(proposal_service, devices, approval_mode, safety_callbacks)
        self.job_runner = JobRunner(
            self.event_bus, lambda cause: supervisor.latch_stop(cause, RefusalCode.INTERNAL)
        )
        self.episode_manager = episode_manager = EpisodeManager(
            proposal_service, supervisor, devices, active_episode, pose_finder
        )
        self.agent_runner = AgentEpisodeRunner(
            proposal_service, supervisor, devices, active_episode, episode_manager
        )
        self._forker = EpisodeForker(
            proposal_service, supervisor, devices, episode_manager, self.agent_runner
        )
        self.external_agent_service = ExternalAgentService(
            proposal_service,
            supervisor,
            episode_manager,
            self._end_episode,
            lambda: self._manual_controller.is_sequence_running,
        )
        self.campaign_runner = CampaignRunner(
            proposal_service, supervisor, episode_manager, self.agent_runner
        )
        self._proposal_handler = ProposalCommandHandler(proposal_service, self._teacher)
        self._manual_controller = ManualController(
            proposal_service, supervisor, episode_manager, self.job_runner
        )
        self._routine_handler = RoutineCommandHandler(
            proposal_service, supervisor, episode_manager, self._manual_controller, self._ensure_idle
        )
        self._calibration_procedure: CalibrationProcedure | None = None
        self._shutdown_event = threading.Event()
        self._stores_shapes = False

    def enable_shape_storage(self) -> None:
        """Restore the cell's drawn shapes and store later changes. Raise `InputError` for an invalid file."""
        self._stores_shapes = True
        if shapes := load_shapes(self.proposal_service.robot.cell.name):
            for shape in shapes:
                self.proposal_service.world_model.add_shape(shape)
            names = ", ".join(shape.name for shape in shapes)
            self.event_bus.emit(NoticePosted("info", f"Restored the drawn shapes: {names}."))

    def run_episode(
        self,
        command: commands.RunEpisodeCommand | commands.ForkEpisodeCommand,
        output_directory: Path | None = None,
    ) -> EpisodeEnded:
        """Run an episode to completion on the calling thread. Raise if it cannot start."""
        self.episode_manager.output_directory = output_directory
        if isinstance(command, commands.RunEpisodeCommand):
            return self.agent_runner.prepare_episode(command)()
        return self._forker.prepare_agent_fork(load_fork_point(command, self.proposal_service.robot))()

    def start_monitoring(self, send_heartbeat: bool) -> None:
        """Start the job that samples a real-time cell. Set `send_heartbeat` if no window supplies one."""

        def run_monitor_loop() -> None:
            if send_heartbeat:
                request_realtime_priority(WINDOW_PRIORITY)
            while not self._shutdown_event.wait(_MONITOR_INTERVAL_S):
                with self.job_runner.report_errors():
                    if send_heartbeat:
                        self.supervisor.send_heartbeat()
                    self.supervisor.poll_devices()

        self.job_runner.start_job("monitor", run_monitor_loop)

    def request_shutdown(self) -> None:
        """Stop all motion and refuse any further motion. Does not block."""
        self.supervisor.shut_down()
        self._shutdown_event.set()
        cancel_operations()
        self._manual_controller.request_cancel()
        self.episode_manager.cancel_episode()
        if self._calibration_procedure:
            self._calibration_procedure.request_action("cancel")

    def close(self) -> None:
        """Shut down, wait for all jobs and close the open episode and campaign."""
        self.request_shutdown()
        self.campaign_runner.cancel_model_verdict()
        self.external_agent_service.set_serving(False)
        self.job_runner.join_all_jobs()
        self.episode_manager.end_manual_episode()
        self._teacher.close()
        self.campaign_runner.close()

    def handle_command(self, command: commands.OperatorCommand) -> None:
        """Dispatch `command`. Errors are emitted as events instead of being raised."""
        with self.job_runner.report_errors():
            if not (
                self._handle_robot_command(command)
                or self._handle_episode_command(command)
                or self._routine_handler.handle_command(command)
            ):
                self._handle_proposal_command(command)

    def _handle_robot_command(self, command: commands.OperatorCommand) -> bool:
        """Execute `command` if it concerns the robot, and return whether it did."""
        supervisor = self.supervisor
        match command:
            case commands.SendHeartbeatCommand():
                supervisor.send_heartbeat(command.sent_at_s)
            case commands.StopMotionCommand():
                supervisor.latch_stop(command.reason)
                self.proposal_service.cancel_search()
                cancel_operations()
            case commands.ReleaseStopCommand():
                self._manual_controller.resume_after_stop()
            case commands.RecoverRobotCommand():
                supervisor.recover_from_fault()
            case commands.SetArmedCommand():
                self._set_armed(command.is_armed)
            case commands.SetApprovalModeCommand():
                supervisor.set_approval_mode(command.mode, command.is_confirmed)
            case commands.SetSpeedCommand():
                supervisor.set_speed(command.speed)
            case commands.OpenGripperCommand():
                self._manual_controller.open_gripper(command.manipulator)
            case commands.ActivateGripperCommand():
                self._manual_controller.activate_gripper(command.manipulator)
            case commands.JogArmCommand():
                self._manual_controller.update_jog(command.step, command.manipulator)
            case commands.ApproveProposalCommand():
                supervisor.approvals.approve_proposal(command.proposal_id, command.reason)
            case commands.RejectProposalCommand():
                supervisor.approvals.reject_proposal(command.proposal_id, command.reason)
            case commands.SavePoseCommand():
                self._save_named_pose(command.name.strip(), command.manipulator)
            case CalibrateCameraCommand():
                self._handle_calibration_command(command)
            case _:
                return False
        return True

    def _handle_episode_command(self, command: commands.OperatorCommand) -> bool:
        """Execute `command` if it concerns an episode, campaign or agent, and return whether it did."""
        harness = self.episode_manager.harness
        match command:
            case ReloadVerdictsCommand():
                self.campaign_runner.reload_verdicts()
            case CampaignCommand():
                self._ensure_idle()
                if run_trials := self.campaign_runner.handle_command(command):
                    self.job_runner.start_job("episode", run_trials)
            case commands.RunEpisodeCommand() | commands.ForkEpisodeCommand() if (
                self.campaign_runner.is_between_trials
            ):
                raise make_refused_error(
                    RefusalCode.IN_CAMPAIGN, "A campaign is open.", "Start its next trial, or leave it."
                )
            case commands.RunEpisodeCommand():
                self._ensure_idle()
                with self._ensure_recording():
                    run_episode = self.agent_runner.prepare_episode(command)
                self.job_runner.start_job("episode", self._ensure_recording()(run_episode))
            case commands.ForkEpisodeCommand():
                self._ensure_idle()
                self._start_fork(command)
            case commands.LoadTaskCommand():
                self._ensure_idle()
                self.episode_manager.reset_task(command.task, command.seed)
            case commands.EndEpisodeCommand():
                self._end_episode()
            case commands.ControlAgentCommand() if harness:
                self._steer_agent(harness, command)
            case commands.SendMessageCommand() if harness:
                harness.send_operator_message(command.text)
            case commands.ControlAgentCommand() | commands.SendMessageCommand():
                raise make_refused_error(
                    RefusalCode.NO_AGENT, "None of Posedeck's agents is running.", "Press Run to start one."
                )
            case commands.SetToolServerCommand():
                self.external_agent_service.set_serving(command.is_enabled)
            case _:
                return False
        return True

    def _steer_agent(self, harness: AgentHarness, command: commands.ControlAgentCommand) -> None:
        """Apply `command`. The agent stays paused during a stop, so that resuming starts no motion."""
        if command.action in ("hand_back", "continue", "step"):
            if self.supervisor.stop_reason:
                cause = "The agent cannot run while the stop is latched."
                raise make_refused_error(
                    RefusalCode.STOPPED, cause, "Reset the stop (F9) first, then resume the agent."
                )
            self._manual_controller.cancel_pending_proposal()
        harness.apply_steering_action(command.action)
        if self.supervisor.stop_reason:  # another thread may have latched a stop since the check
            harness.interrupt_turn()

    def _handle_proposal_command(self, command: commands.OperatorCommand) -> None:
        if isinstance(command, commands.PrepareClickCommand) and self.supervisor.is_executing:
            return  # It would delay the motion's own updates of the obstacle map.
        with ExitStack() as stack:
            if can_change_pose_card(command):
                resubmit_unchanged = isinstance(command, commands.ChooseCandidateCommand)
                stack.enter_context(self._manual_controller.edit_pose_card(resubmit_unchanged))
            elif not isinstance(command, commands.TeachPoseCommand | commands.PrepareClickCommand):
                # Teaching may refer to a proposal of the episode that just ended, and a press may be a drag.
                self.episode_manager.begin_manual_episode()
            if recording := self.episode_manager.recording:
                stack.enter_context(recording.deprioritize_recording())
            if isinstance(command, commands.RetractCommand):  # only the supervisor knows the executed path
                self.supervisor.propose_retract("operator", manipulator=command.manipulator)
            else:
                self._proposal_handler.handle_command(command)
        cell_name = self.proposal_service.robot.cell.name
        match command:
            case commands.DrawShapeCommand(shape) if self._stores_shapes:
                store_shape(cell_name, shape.name, shape)
            case commands.EraseShapeCommand(shape_name) if self._stores_shapes:
                store_shape(cell_name, shape_name, None)

    def _save_named_pose(self, name: str, manipulator: str) -> None:
        robot = choose_arm(self.proposal_service, manipulator).robot
        save_named_pose(robot, name, self.supervisor.get_robot_state(robot.name)[0].q)
        self.event_bus.emit(NoticePosted("info", f"Saved this pose as {name!r}."))

    def _start_fork(self, command: commands.ForkEpisodeCommand) -> None:
        fork_point = load_fork_point(command, self.proposal_service.robot)
        if fork_point.agent_state:
            self.job_runner.start_job("episode", self._forker.prepare_agent_fork(fork_point))
        else:
            self._manual_controller.submit_proposal(self._forker.begin_manual_fork(fork_point))

    @contextmanager
    def _ensure_recording(self) -> Iterator[None]:
        """On exit, start a manual episode if a real cell is armed. Disarm it if recording cannot start."""
        try:
            yield
        finally:
            if self.proposal_service.robot.cell.is_real and self.supervisor.is_armed:
                try:
                    self.episode_manager.begin_manual_episode()
                except InputError, OSError:
                    self.supervisor.set_armed(False)
                    raise

    def _set_armed(self, is_armed: bool) -> None:
        if is_armed and self.campaign_runner.is_between_trials:
            advice = "Starting the trial arms it. To move it manually, leave the campaign: it is saved."
            raise make_refused_error(
                RefusalCode.IN_RESET, "The arm stays disarmed while the scene is reset.", advice
            )
        if is_armed:
            self.episode_manager.begin_manual_episode()
        self.supervisor.set_armed(is_armed)
        if not is_armed and not self.supervisor.is_busy:
            self.episode_manager.end_manual_episode()

    def _handle_calibration_command(self, command: CalibrateCameraCommand) -> None:
        if command.action in ("guide", "jog", "tour"):
            from backend.calibration.procedure import CalibrationProcedure
            from backend.calibration.targets import create_calibration_target

            self._ensure_idle()
            target = create_calibration_target(self.proposal_service, command)
            procedure = CalibrationProcedure(target, self.supervisor, uses_jogging=command.action == "jog")
            self.episode_manager.begin_procedure_episode("calibration", f"Calibration of {target.subject}")
            self._calibration_procedure = procedure
            self.job_runner.start_job("calibration", lambda: self._run_calibration(procedure))
        elif self._calibration_procedure:
            self._calibration_procedure.request_action(command.action)

    def _run_calibration(self, procedure: CalibrationProcedure) -> None:
        with self._ensure_recording():
            try:
                procedure.run_calibration()
            finally:
                self._manual_controller.request_cancel()
                while self.supervisor.is_busy:  # A jog or a manual motion must end in this episode.
                    time.sleep(_MONITOR_INTERVAL_S)
                self.episode_manager.end_procedure_episode()

    def _end_episode(self) -> None:
        if self.episode_manager.harness:
            self._manual_controller.request_cancel()
            self.episode_manager.cancel_episode()
            return
        self._ensure_idle()
        with self._ensure_recording():
            self.episode_manager.end_manual_episode()

    def _ensure_idle(self) -> None:
        """Cancel the operator's pending proposal. Raise if an episode, calibration or motion is active."""
        if self.episode_manager.harness or self.campaign_runner.is_running:
            raise make_refused_error(RefusalCode.BUSY, "An episode is running.", "End it first.")
        if self.job_runner.is_running("calibration"):
            raise make_refused_error(RefusalCode.CALIBRATING, "A calibration is open.", "Save or cancel it.")
        self.job_runner.join_job("episode")  # At this point the job is only closing its file.
        self._manual_controller.cancel_pending_proposal()
        if self.supervisor.is_busy:
            raise make_refused_error(
                RefusalCode.BUSY, "A motion is waiting or running.", "Reject it, or press Stop."
            )


@contextmanager
def open_core(
    cell: CellConfig,
    approval_mode: ApprovalMode = "auto",
    is_attended: bool = False,
    is_realtime: bool = False,
) -> Iterator[ApplicationCore]:
    """Open the devices of `cell` and yield a headless core.

    Unless `is_realtime` is set, a simulated cell runs in this process on a stepped clock.
    """
    cell = apply_base_calibration(cell)
    with ExitStack() as stack:
        if cell.is_real or is_realtime:
            stack.enter_context(raise_scheduling_priority())
        devices = open_devices(cell, is_realtime)
        stack.callback(devices.close)
        core = ApplicationCore(cell, devices, approval_mode, is_attended)
        stack.callback(core.close)
        if cell.is_real:  # A headless simulation depends only on its task and seed.
            core.enable_shape_storage()
        if not devices.is_stepped:
            core.start_monitoring(send_heartbeat=True)
        yield core
