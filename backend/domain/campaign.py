"""Campaigns: repeated trials of one task with one playbook, stored so that they can be resumed."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from backend.common.confidence_interval import compute_wilson_interval
from backend.common.errors import InputError
from backend.common.files import get_data_directory, read_json, write_atomically
from backend.config.base import StrictModel
from backend.domain.model_verdict import ModelVerdict
from backend.domain.outcome import EpisodeOutcome
from backend.robot.identity import RobotIdentity

MAX_TRIALS = 1000
_CAMPAIGN_FILE_NAME = "campaign.json"


class CampaignTrial(StrictModel):
    """Result of one trial of a campaign."""

    episode: str  # path of the episode file
    outcome: EpisodeOutcome
    assisted: bool
    success: bool | None  # None until the operator enters the result
    judged_by: Literal["simulator", "operator", "outcome", "model"]
    model_verdict: ModelVerdict | None = None  # kept after the operator's verdict replaces it
    corrected_from: Literal["simulator", "outcome", "model"] | None = None  # what the operator overruled
    void_reason: str = ""  # if set, the trial is in no success rate

    @property
    def accepts_operator_result(self) -> bool:
        """Whether the result is the operator's to give, or to take over from a model."""
        return self.judged_by in ("operator", "model")

    def apply_operator_result(self, is_success: bool) -> CampaignTrial:
        """Return this trial with the operator's result."""
        corrected_from = self.corrected_from if self.judged_by == "operator" else self.judged_by
        changes = {"success": is_success, "judged_by": "operator", "corrected_from": corrected_from}
        return self.model_copy(update=changes)

    def withdraw_operator_result(self) -> CampaignTrial:
        """Return this trial with the result that the operator overruled, if there was one."""
        if self.corrected_from is None:
            return self
        outcome = self.model_verdict.outcome if self.model_verdict else self.outcome
        changes = {"success": outcome == "success", "judged_by": self.corrected_from, "corrected_from": None}
        return self.model_copy(update=changes)


class Campaign(StrictModel):
    """Settings and completed trials of a campaign."""

    version: Literal[1, 2] = 2  # 2 adds the robot
    id: str = Field(pattern=r"^[\w-]+$")
    cell: str
    robot: RobotIdentity | None = None  # None in version 1
    task: str | None
    instruction: str
    agent: str
    first_seed: int = Field(ge=0)
    planned: int = Field(ge=1, le=MAX_TRIALS)
    playbook_sha256: str
    trials: tuple[CampaignTrial, ...] = ()
    starts: int = 0  # includes trials that a crash interrupted, which are repeated
    rubric: str = ""  # if set, a model labels each trial that no simulator judges

    @property
    def directory(self) -> Path:
        """Directory that contains the campaign file and its reference images."""
        return get_campaigns_directory() / self.id

    @property
    def title(self) -> str:
        """Task name, or the instruction if the campaign has no task."""
        return self.task or self.instruction

    @property
    def is_awaiting_result(self) -> bool:
        """Whether the operator must still enter the result of the last trial."""
        return bool(self.trials) and self.trials[-1].success is None and not self.trials[-1].void_reason

    @property
    def is_complete(self) -> bool:
        """Whether all planned trials have run and have a result."""
        return len(self.trials) >= self.planned and not self.is_awaiting_result

    def get_reference_image_path(self, camera: str) -> Path:
        """Return the path of the image that `camera` captured at the start of the first trial."""
        return self.directory / f"first-{camera}.png"

    def format_success_rates(self) -> list[str]:
        """Format the unassisted and assisted success rates, one line each.

        Every trial with a result counts, including stopped and failed trials, unless it is void.
        """
        evaluated_trials = [
            trial for trial in self.trials if trial.success is not None and not trial.void_reason
        ]
        void_count = sum(bool(trial.void_reason) for trial in self.trials)
        void_lines = [f"Void trials, not counted: {void_count}"] if void_count else []
        unassisted_count = sum(trial.success is True and not trial.assisted for trial in evaluated_trials)
        assisted_count = sum(trial.success is True and trial.assisted for trial in evaluated_trials)
        trial_count = len(evaluated_trials)
        if trial_count == 0:
            return void_lines
        lines = []
        for label, success_count in (("Unassisted", unassisted_count), ("Assisted", assisted_count)):
            lower_bound, upper_bound = compute_wilson_interval(success_count, trial_count)
            rate_text = (
                f"{success_count / trial_count:.0%}, 95% interval {lower_bound:.0%} to {upper_bound:.0%}"
            )
            lines.append(f"{label} successes: {success_count} of {trial_count} ({rate_text})")
        if model_count := sum(trial.judged_by == "model" for trial in evaluated_trials):
            lines.append(f"Model-labelled results: {model_count} of {trial_count}")
        return lines + void_lines

    def save_to_disk(self) -> None:
        """Write the campaign file atomically."""
        write_atomically(self.directory / _CAMPAIGN_FILE_NAME, self.model_dump_json(indent=2).encode())


def get_campaigns_directory() -> Path:
    """Return the directory that contains all campaigns."""
    return get_data_directory() / "campaigns"


def load_campaign(campaign_id: str) -> Campaign:
    """Load a campaign. Raise `InputError` if its file is missing or invalid."""
    return read_json(get_campaigns_directory() / campaign_id / _CAMPAIGN_FILE_NAME, Campaign)


def load_saved_campaigns(cell_name: str | None = None) -> tuple[list[Campaign], list[str]]:
    """Return the campaigns of a cell or of all, newest first, and an error for each unreadable file."""
    campaigns = []
    error_messages = []
    for path in sorted(get_campaigns_directory().glob(f"*/{_CAMPAIGN_FILE_NAME}"), reverse=True):
        try:
            campaigns.append(load_campaign(path.parent.name))
        except InputError as error:
            error_messages.append(str(error))
    return [campaign for campaign in campaigns if cell_name in (None, campaign.cell)], error_messages
