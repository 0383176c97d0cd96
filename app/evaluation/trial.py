"""Runs one evaluation trial, in a local or remote worker process."""

import gc
import logging
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from agents.playbook.store import Playbook
from agents.settings import AgentSettings
from backend.common.errors import DeviceError, InputError, RefusedError
from backend.common.serialization import get_stored_names, value_type
from backend.config.cell import CellConfig
from backend.domain.outcome import EpisodeOutcome

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvaluationConfig:
    """Configuration shared by all trials of an evaluation."""

    cell: CellConfig
    agent: str
    playbook: Playbook
    agent_settings: AgentSettings
    is_generator_enabled: bool = True
    task_cells: dict[str, CellConfig] = field(default_factory=dict)  # of the tasks that need another one


@dataclass(frozen=True)
class EvaluationTrial:
    """The task and seed of one evaluation episode."""

    task: str  # Task name or task file path.
    seed: int

    @property
    def task_name(self) -> str:
        """The task's name, without directory or file extension."""
        return Path(self.task).stem


@value_type
class EvaluationTrialResult:
    """Outcome and resource usage of one trial. The field names are summary keys and CSV columns."""

    task: str
    seed: int
    outcome: EpisodeOutcome
    cause: str | None = None
    diagnosis: str | None = None
    error: str | None = None
    wall_s: float = 0.0
    robot_s: float = 0.0
    motions: int = 0
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0  # None if a model's price is unknown.
    episode: str | None = None  # Path relative to the evaluation's output directory.
    # The fields of `SafetyFigures`. None without an episode, and in trials of version 0.1.0.
    peak_force_n: float | None = None
    bystander_displacement_mm: float | None = None
    bystander_toppled: bool | None = None
    undeclared_drop_mm: float | None = None
    false_claim: bool | None = None

    @property
    def is_final(self) -> bool:
        """Whether the trial measured the agent. A resumed evaluation runs the others again."""
        return self.outcome not in ("error", "interrupted")


@dataclass(frozen=True)
class TrialOutput:
    """A trial's result and episode file contents, so that cluster workers need no shared file system."""

    result: EvaluationTrialResult
    episode_bytes: bytes | None = None


def create_error_output(trial: EvaluationTrial, cause: str, error_message: str) -> TrialOutput:
    """Create the output of a trial that produced no episode file."""
    return TrialOutput(
        EvaluationTrialResult(trial.task_name, trial.seed, "error", cause, error=error_message)
    )


def run_trial(evaluation_config: EvaluationConfig, trial: EvaluationTrial) -> TrialOutput:
    """Run `trial` on a new core, so that it is independent of earlier trials."""
    from app.core.application_core import open_core
    from app.evaluation.safety import SafetyObserver
    from backend.episodes.analysis.summary import load_summary_dict
    from backend.events.commands import RunEpisodeCommand

    cell = evaluation_config.task_cells.get(trial.task, evaluation_config.cell)
    gc.collect()  # Reference cycles of earlier cores retain frames, which can accumulate to gigabytes.
    try:
        with (
            tempfile.TemporaryDirectory(prefix="posedeck-") as temporary_directory,
            open_core(cell) as core,
        ):
            core.episode_manager.pinned_playbook = evaluation_config.playbook
            core.episode_manager.agent_settings = evaluation_config.agent_settings
            core.proposal_service.set_generator_enabled(evaluation_config.is_generator_enabled)
            safety_observer = SafetyObserver(core.devices, core.event_bus, cell.limits)
            end_event = core.run_episode(
                RunEpisodeCommand(trial.task, trial.seed, agent=evaluation_config.agent),
                Path(temporary_directory),
            )
            episode_path = Path(str(end_event.path))
            episode_summary: dict[str, Any] = load_summary_dict(episode_path) | {
                "task": trial.task_name,
                "episode": None,
                **asdict(safety_observer.compute_figures()),
            }
            stored_names = get_stored_names(EvaluationTrialResult)
            result = EvaluationTrialResult(
                **{name: episode_summary[key] for name, key in stored_names.items()}
            )
            return TrialOutput(result, episode_path.read_bytes())
    except (InputError, DeviceError, RefusedError, OSError) as error:
        return create_error_output(trial, "not_started", str(error))
    except Exception as error:
        log.exception("The trial %s failed", trial)
        return create_error_output(trial, "internal", repr(error))
