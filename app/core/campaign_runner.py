"""Runs the trials of a campaign.

The next trial starts automatically only after a simulated trial without a stop or a fault.
"""

import contextlib
import secrets
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from datetime import datetime
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from agents.playbook.store import PlaybookStore
from agents.providers.registry import get_agent_entry, get_default_agent
from agents.runtime.trial_verifier import record_model_verdict
from agents.settings import AgentSettings
from app.core.agent_episodes import AgentEpisodeRunner
from app.core.episode_manager import EpisodeManager
from backend.common.errors import InputError, make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.domain.campaign import MAX_TRIALS, Campaign, CampaignTrial, load_campaign
from backend.domain.model_verdict import parse_rubric
from backend.episodes.notes import add_note
from backend.episodes.trial_verdicts import apply_noted_verdict
from backend.events.bus import TimestampedEvent
from backend.events.campaign import (
    CampaignChanged,
    CampaignCommand,
    CreateCampaignCommand,
    OpenCampaignCommand,
    SetTrialResultCommand,
    StartTrialCommand,
    VoidTrialCommand,
)
from backend.events.commands import RunEpisodeCommand
from backend.events.robot import EpisodeEnded, StopLatched
from backend.perception.capture import write_png
from backend.proposals.service import ProposalService
from backend.robot.identity import compute_robot_identity
from backend.supervisor.supervisor import Supervisor

EpisodeRunner = Callable[[], EpisodeEnded]

_MAX_VOID_REASON_CHARS = 300


class CampaignRunner:
    """Creates, opens and runs campaigns, and holds a file lock on the open one."""

    def __init__(
        self,
        proposal_service: ProposalService,
        supervisor: Supervisor,
        episode_manager: EpisodeManager,
        agent_runner: AgentEpisodeRunner,
    ) -> None:
        self._proposal_service = proposal_service
        self._supervisor = supervisor
        self._episode_manager = episode_manager
        self._agent_runner = agent_runner
        self._cell = proposal_service.robot.cell
        self._robot_identity = compute_robot_identity(proposal_service.robot)
        self._file_lock: BaseFileLock | None = None
        self._was_stopped = False
        self._verdict_abort_signal: Future[None] = Future()
        self.is_running = False
        self.current_campaign: Campaign | None = None
        proposal_service.event_bus.subscribe(self._handle_event)

    @property
    def is_between_trials(self) -> bool:
        """Whether an unfinished campaign is open and no trial is running."""
        return (
            self.current_campaign is not None
            and not self.is_running
            and not self.current_campaign.is_complete
        )

    def handle_command(self, command: CampaignCommand) -> Callable[[], None] | None:
        """Handle a campaign command. Call only while no episode is running.

        Returns a function that runs the trials if `command` starts a trial, otherwise None.
        """
        match command:
            case CreateCampaignCommand():
                self._open_campaign(self._create_campaign(command))
            case OpenCampaignCommand():
                self._open_campaign(load_campaign(command.campaign_id) if command.campaign_id else None)
            case SetTrialResultCommand():
                self._record_operator_result(command)
            case VoidTrialCommand():
                self._void_trial(command)
            case StartTrialCommand():
                campaign = self.current_campaign
                is_next_trial = (
                    campaign and command.trial_number == len(campaign.trials) + 1 <= campaign.planned
                )
                if not (campaign and is_next_trial) or campaign.is_awaiting_result:
                    raise make_refused_error(
                        RefusalCode.NOT_NEXT,
                        f"Trial {command.trial_number} cannot start now.",
                    )
                run_episode = self._prepare_next_trial()
                return lambda: self._run_trials(run_episode)
        return None

    def reload_verdicts(self) -> None:
        """Apply the verdicts in the episodes' notes. A running campaign does so at the end of its trial."""
        campaign = self.current_campaign
        if campaign and not self.is_running and self._save_trials(campaign.trials) is not campaign:
            self._emit_campaign_state()

    def cancel_model_verdict(self) -> None:
        """Abort the request for a model's verdict on the current trial. Thread-safe."""
        with contextlib.suppress(InvalidStateError):
            self._verdict_abort_signal.set_result(None)

    def close(self) -> None:
        """Release the file lock of the open campaign."""
        if self._file_lock:
            self._file_lock.release()

    def _create_campaign(self, command: CreateCampaignCommand) -> Campaign:
        run_command = command.run_command
        trial_count = command.trial_count
        if rubric := parse_rubric(command.rubric):
            get_agent_entry("model").validate_credentials(self._get_agent_settings(), ["verifier"])
        if not 1 <= trial_count <= MAX_TRIALS:
            raise InputError(f"A campaign has 1 to {MAX_TRIALS} trials, got {trial_count}.")
        if not (run_command.task or run_command.instruction.strip()):
            raise InputError("Choose a task, or give an instruction.")
        campaign = Campaign(
            id=f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}",
            cell=self._cell.name,
            robot=self._robot_identity,
            task=run_command.task,
            instruction=run_command.instruction.strip(),
            agent=run_command.agent or get_default_agent(),
            first_seed=run_command.seed,
            planned=trial_count,
            playbook_sha256=PlaybookStore().get_active_playbook().sha256,
            rubric=rubric,
        )
        campaign.save_to_disk()
        return campaign

    def _open_campaign(self, campaign: Campaign | None) -> None:
        self.close()
        self.current_campaign = None
        try:
            if campaign and campaign.cell != self._cell.name:
                raise InputError(f"This campaign belongs to the cell {campaign.cell!r}.")
            if campaign:
                self._file_lock = FileLock(campaign.directory / ".lock", thread_local=False)
                self._file_lock.acquire(timeout=0)
                self.current_campaign = campaign
                self._save_trials(campaign.trials)
                self._disarm_real_cell()
        except Timeout:
            raise InputError("Another console has this campaign open.") from None
        finally:
            self._emit_campaign_state()

    def _prepare_next_trial(self) -> EpisodeRunner:
        campaign = self.current_campaign
        episode_manager = self._episode_manager
        assert campaign is not None
        if mismatch := self._robot_identity.format_mismatch(campaign.robot):
            raise make_refused_error(
                RefusalCode.OTHER_ROBOT,
                f"This campaign was started with {mismatch}, so its trials would not be comparable.",
                "Start a new campaign.",
            )
        run_command = RunEpisodeCommand(
            campaign.task, campaign.first_seed + len(campaign.trials), campaign.instruction, campaign.agent
        )
        self._was_stopped = False
        self._verdict_abort_signal = Future()
        playbook = PlaybookStore().get_playbook(campaign.playbook_sha256)
        if not campaign.trials:
            self._save_reference_images(campaign, run_command)
        self._save_campaign(campaign.model_copy(update={"starts": campaign.starts + 1}))
        episode_manager.pinned_playbook = playbook
        try:
            run_episode = self._agent_runner.prepare_episode(run_command)
        except BaseException:
            self._save_campaign(campaign)
            raise
        finally:
            episode_manager.pinned_playbook = None
        self.is_running = True
        self._emit_campaign_state()
        return run_episode

    def _save_reference_images(self, campaign: Campaign, run_command: RunEpisodeCommand) -> None:
        if run_command.task is None:  # A simulated task resets its own scene.
            for frame in self._proposal_service.world_model.capture_observation().frames:
                write_png(campaign.get_reference_image_path(frame.camera), frame.color)

    def _run_trials(self, run_episode: EpisodeRunner) -> None:
        status_message = ""
        try:
            while True:
                if self._cell.is_real:
                    self._supervisor.set_armed(True)
                end_event = run_episode()
                self._disarm_real_cell()
                campaign = self._record_trial(end_event)
                if self._was_stopped or end_event.error or end_event.outcome in ("stopped", "error"):
                    status_message = f"The last trial had a stop or a fault. {end_event.error or ''}".strip()
                elif campaign.rubric and campaign.is_awaiting_result:
                    status_message = self._label_last_trial(campaign)
                if (
                    status_message
                    or campaign.task is None
                    or campaign.is_complete
                    or self._supervisor.is_shut_down
                ):
                    return
                run_episode = self._prepare_next_trial()
        finally:
            self._disarm_real_cell()
            self.is_running = False
            self._emit_campaign_state(status_message)

    def _record_trial(self, end_event: EpisodeEnded) -> Campaign:
        assert self.current_campaign is not None
        needs_operator_result = end_event.outcome == "unjudged"
        trial = CampaignTrial(
            episode=str(end_event.path),
            outcome=end_event.outcome,
            assisted=end_event.is_assisted,
            success=None if needs_operator_result else end_event.outcome == "success",
            judged_by="operator"
            if needs_operator_result
            else "simulator"
            if end_event.task_result
            else "outcome",
        )
        return self._save_trials((*self.current_campaign.trials, trial))

    def _label_last_trial(self, campaign: Campaign) -> str:
        """Record a model's verdict on the last trial. Return it, or why there is none, for the operator."""
        self._emit_campaign_state("A model is assessing the trial.")
        trial = campaign.trials[-1]
        try:
            verdict = record_model_verdict(
                Path(trial.episode), campaign.rubric, self._get_agent_settings(), self._verdict_abort_signal
            )
        except InputError as error:
            return f"No model assessed the trial. {error}"
        changes: dict[str, object] = {"model_verdict": verdict}
        if verdict.outcome != "unclear":
            changes |= {"success": verdict.outcome == "success", "judged_by": "model"}
        self._save_trials((*campaign.trials[:-1], trial.model_copy(update=changes)))
        return verdict.format_text()

    def _get_agent_settings(self) -> AgentSettings:
        return self._episode_manager.get_agent_settings()

    def _record_operator_result(self, command: SetTrialResultCommand) -> None:
        """Record the operator's result for the last trial. It can be changed until the next trial starts."""
        trials = self.current_campaign.trials if self.current_campaign else ()
        if not trials or command.trial_number != len(trials) or not trials[-1].accepts_operator_result:
            raise make_refused_error(
                RefusalCode.NOT_OPEN,
                f"Trial {command.trial_number} does not accept an operator's result now.",
            )
        try:  # The note comes first, because saving applies the latest one.
            add_note(Path(trials[-1].episode), verdict="success" if command.success else "failure")
        finally:
            self._save_trials((*trials[:-1], trials[-1].apply_operator_result(command.success)))
            self._emit_campaign_state()

    def _void_trial(self, command: VoidTrialCommand) -> None:
        trials = list(self.current_campaign.trials if self.current_campaign else ())
        index = command.trial_number - 1
        if not 0 <= index < len(trials):
            raise InputError(f"The open campaign has no trial {command.trial_number}.")
        void_reason = command.reason.strip()[:_MAX_VOID_REASON_CHARS]
        trials[index] = trials[index].model_copy(update={"void_reason": void_reason})
        self._save_trials(tuple(trials))
        self._emit_campaign_state()

    def _save_trials(self, trials: tuple[CampaignTrial, ...]) -> Campaign:
        assert self.current_campaign is not None
        trials = tuple(map(apply_noted_verdict, trials))
        if trials == self.current_campaign.trials:
            return self.current_campaign
        return self._save_campaign(self.current_campaign.model_copy(update={"trials": trials}))

    def _save_campaign(self, campaign: Campaign) -> Campaign:
        campaign.save_to_disk()
        self.current_campaign = campaign
        return campaign

    def _disarm_real_cell(self) -> None:
        if self._cell.is_real:
            self._supervisor.set_armed(False)
            self._episode_manager.end_manual_episode()

    def _emit_campaign_state(self, status_message: str = "") -> None:
        self._proposal_service.event_bus.emit(
            CampaignChanged(self.current_campaign, self.is_running, status_message)
        )

    def _handle_event(self, entry: TimestampedEvent) -> None:
        if isinstance(entry.event, StopLatched):
            self._was_stopped = True
            self.cancel_model_verdict()
