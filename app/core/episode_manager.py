"""Starts and ends the recording of each episode, and holds the simulated task that judges it."""

import importlib.metadata
import threading
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from agents.playbook.store import Playbook, PlaybookStore
from agents.playbook.taught_pose_finder import TaughtPoseFinder
from agents.runtime.harness import AgentHarness
from agents.settings import AgentSettings, load_settings
from app.core.active_episode import ActiveEpisode
from app.core.episode_recording import EpisodeRecording, create_episode_id
from backend.calibration.store import read_calibration_text
from backend.common.errors import InputError
from backend.devices.protocols import CellDevices, TaskResult
from backend.episodes.storage import get_episodes_directory, validate_disk_space
from backend.events.robot import EpisodeEnded, EpisodeStarted, RecordedArm, SceneReset
from backend.proposals.service import ProposalService
from backend.robot.identity import compute_robot_identity
from backend.robot.stored_arm import format_stored_arm
from backend.supervisor.supervisor import Supervisor

_SETTLE_TIMEOUT_S = 1.0
_MANUAL_AGENT_LABELS = {"operator": "operator, by hand", "outside": "outside agent"}


class LoadedTask(NamedTuple):
    """The simulated task whose success checker judges episodes."""

    name: str
    seed: int
    instruction: str


class EpisodeManager:
    """Records one episode at a time.

    `transition_lock` serializes the start and end of recordings, because commands, jogs and external tool
    calls can each start an episode. It is acquired before the proposal service's locks.
    """

    def __init__(
        self,
        proposal_service: ProposalService,
        supervisor: Supervisor,
        devices: CellDevices,
        active_episode: ActiveEpisode,
        taught_pose_finder: TaughtPoseFinder,
    ) -> None:
        self._proposal_service = proposal_service
        self._world_model = proposal_service.world_model
        self._supervisor = supervisor
        self._devices = devices
        self._active_episode = active_episode
        self._event_bus = proposal_service.event_bus
        self._cell = proposal_service.robot.cell
        self.loaded_task: LoadedTask | None = None
        self._is_procedure_running = False
        self._was_task_complete = False  # at the start of the manual episode
        self.transition_lock = threading.RLock()
        self._taught_pose_finder = taught_pose_finder
        self.pinned_playbook: Playbook | None = None  # None selects the active version.
        self.agent_settings: AgentSettings | None = None  # None reloads the settings file for each episode.
        self.output_directory: Path | None = None  # None selects the user's episodes directory.

    @property
    def is_attended(self) -> bool:
        """Whether an operator is present to answer questions and to resume after a stop."""
        return self._active_episode.is_attended

    @property
    def recording(self) -> EpisodeRecording | None:
        """Recording of the current episode, or None between episodes."""
        return self._active_episode.recording

    @property
    def harness(self) -> AgentHarness | None:
        """Harness of the running agent, or None during a manual episode and between episodes."""
        return self._active_episode.harness

    def reset_task(self, task: str, seed: int) -> str:
        """Reset the simulator to `task` with `seed`, and return the task's instruction."""
        if self._devices.simulator is None:
            raise InputError(f"Task {task!r} needs the simulator. On a real cell, give an instruction.")
        self.end_manual_episode()
        self._supervisor.revoke_envelope()
        self.loaded_task = LoadedTask(task, seed, self._devices.simulator.reset_task(task, seed))
        self._proposal_service.reset_scene()
        self._event_bus.emit(SceneReset())
        self._supervisor.infer_grasp_state()
        return self.loaded_task.instruction

    def begin_agent_recording(
        self,
        harness: AgentHarness,
        agent: str,
        agent_label: str,
        instruction: str,
        playbook: Playbook,
        settings: AgentSettings,
        fork_origin: tuple[str, int] | None,
    ) -> None:
        """End any manual episode, and start recording the episode that `harness` will run."""
        with self.transition_lock:
            self.end_manual_episode()
            self._start_recording(
                agent, agent_label, self.loaded_task, instruction, playbook, settings, fork_origin
            )
            self._active_episode.harness = harness

    def end_agent_recording(
        self,
        task_result: TaskResult | None,
        is_stopped: bool,
        error_message: str | None,
        error_code: str | None,
    ) -> EpisodeEnded:
        """End the episode that `begin_agent_recording` started, and return its end event."""
        with self.transition_lock:
            recording = self.recording
            assert recording is not None
            self._active_episode.recording = None
            self._active_episode.harness = None
            self._taught_pose_finder.pinned_playbook = None
            return recording.end_recording(task_result, is_stopped, error_message, error_code)

    def begin_procedure_episode(self, procedure_name: str, instruction: str) -> None:
        """Start an operator's episode with no task, which only `end_procedure_episode` ends."""
        with self.transition_lock:
            if self._world_model.attached_object is None:
                self.validate_disk_space()
            self.end_manual_episode()
            self._start_recording(
                "operator", f"operator, {procedure_name}", None, instruction, self.get_playbook()
            )
            self._is_procedure_running = True

    def end_procedure_episode(self) -> None:
        """End the episode that `begin_procedure_episode` started."""
        with self.transition_lock:
            self._is_procedure_running = False
            self.end_manual_episode()

    def begin_manual_episode(self, agent: str = "operator") -> EpisodeStarted:
        """Start recording an operator's or external agent's episode, unless one is being recorded.

        Returns the start event of the current episode.
        """
        with self.transition_lock:
            active_recording = self.recording
            if (
                agent == "outside"
                and active_recording
                and active_recording.start_event.agent == "operator"
                and not active_recording.has_proposal
            ):
                self.end_manual_episode()  # That episode only recorded the arming of the cell.
            if self.recording is None:
                # Low disk space must not block placing an attached object.
                if self._world_model.attached_object is None:
                    self.validate_disk_space()
                self.start_manual_recording(agent)
            assert self.recording is not None
            return self.recording.start_event

    def start_manual_recording(self, agent: str, fork_origin: tuple[str, int] | None = None) -> None:
        """Start a manual episode. The caller holds `transition_lock`, and no episode is open."""
        task = self.loaded_task
        task_result = self.get_task_result()
        self._was_task_complete = task_result is not None and task_result.success
        instruction = task.instruction if task else ""
        self._start_recording(
            agent,
            _MANUAL_AGENT_LABELS[agent],
            task,
            instruction,
            self.get_playbook(),
            fork_origin=fork_origin,
        )

    def end_manual_episode(self) -> EpisodeEnded | None:
        """End the manual episode and return its end event, or None if no manual episode is open."""
        with self.transition_lock:
            if self.recording is None or self.harness is not None or self._is_procedure_running:
                return None
            self._supervisor.revoke_envelope()
            recording = self.recording
            self._active_episode.recording = None
            # An operator who only looked at the scene made no attempt, and a task is completed only once.
            is_attempt = (
                recording.start_event.task is not None
                and (recording.has_motion or recording.start_event.agent != "operator")
                and not self._was_task_complete
            )
            return recording.end_recording(
                self.get_task_result() if is_attempt else None,
                is_stopped=self._supervisor.stop_reason is not None,
            )

    def get_task_result(self) -> TaskResult | None:
        """Return the simulator's task result, or None if no simulated task is loaded."""
        return (
            self._devices.simulator.check_success() if self._devices.simulator and self.loaded_task else None
        )

    def wait_for_task_result(self) -> TaskResult | None:
        """Poll the task result until success or timeout, so that a released object can settle."""
        deadline_s = self._devices.clock.get_time() + _SETTLE_TIMEOUT_S
        while (
            (task_result := self.get_task_result())
            and not task_result.success
            and self._devices.clock.get_time() < deadline_s
        ):
            self._devices.clock.sleep(_SETTLE_TIMEOUT_S / 5)
        return task_result

    def cancel_episode(self) -> None:
        """Cancel the agent episode that is running or being prepared. Does not block."""
        self._active_episode.cancel_episode()

    def get_playbook(self) -> Playbook:
        """Return the playbook for the next episode."""
        return self.pinned_playbook or PlaybookStore().get_active_playbook()

    def get_agent_settings(self) -> AgentSettings:
        """Return the agent settings for the next episode."""
        return self.agent_settings or load_settings()

    def validate_disk_space(self) -> None:
        """Raise `InputError` if the output directory has no space for an episode."""
        validate_disk_space(self._get_output_directory())

    def _get_output_directory(self) -> Path:
        return self.output_directory or get_episodes_directory()

    def _start_recording(
        self,
        agent: str,
        agent_label: str,
        loaded_task: LoadedTask | None,
        instruction: str,
        playbook: Playbook,
        settings: AgentSettings | None = None,
        fork_origin: tuple[str, int] | None = None,
    ) -> None:
        proposal_service = self._proposal_service
        task = loaded_task.name if loaded_task else None
        seed = loaded_task.seed if loaded_task else None
        options = {
            "approve": self._supervisor.approval_mode,
            "generator": proposal_service.is_generator_enabled,
        }
        start_event = EpisodeStarted(
            episode_id=create_episode_id(task, seed),
            started_at=datetime.now().astimezone().isoformat(timespec="seconds"),
            task=task,
            seed=seed,
            instruction=instruction,
            agent=agent,
            agent_label=agent_label,
            cell=self._cell,
            arm_model=proposal_service.robot.model,
            version=importlib.metadata.version("posedeck"),
            playbook_sha256=playbook.sha256,
            playbook_text=playbook.text,
            calibration_text=read_calibration_text(self._cell),
            options=(settings.get_recorded_options() if settings else {}) | options,
            parent_id=fork_origin[0] if fork_origin else None,
            parent_decision=fork_origin[1] if fork_origin else None,
            robot=compute_robot_identity(proposal_service.robot),
            arm_json=format_stored_arm(proposal_service.robot.unmounted_arm),
            other_arms={
                robot.name: RecordedArm.from_robot(robot) for robot in proposal_service.robot.other_robots
            },
        )
        self._taught_pose_finder.pinned_playbook = playbook if settings or self.pinned_playbook else None
        self._supervisor.approvals.reset_decision_count()

        def open_recording() -> None:
            directory = self._get_output_directory()
            self._active_episode.recording = EpisodeRecording(
                self._event_bus, directory, start_event, self._devices
            )

        proposal_service.clear_references(on_cleared=open_recording)
        self._event_bus.emit(self._supervisor.status)
        self._world_model.set_shapes(self._world_model.drawn_shapes)  # Records the existing shapes.
