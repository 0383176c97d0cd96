"""Runs the trials that have no final result in an evaluation's output directory."""

import contextlib
import os
import threading
from collections.abc import Generator, Sequence
from pathlib import Path

from agents.providers.service_errors import is_access_error
from app.evaluation.result_store import open_result_store
from app.evaluation.trial import EvaluationConfig, EvaluationTrial, EvaluationTrialResult
from app.evaluation.workers import run_trials_locally, run_trials_on_cluster
from backend.common.errors import InputError
from backend.episodes.storage import validate_disk_space

MAX_EVALUATION_TRIALS = 100_000


class ModelAccessError(InputError):
    """The model service refused the key, account or model name, so that every further trial would fail."""


def run_evaluation(
    evaluation_config: EvaluationConfig,
    tasks: Sequence[str],
    seeds: Sequence[int],
    output_directory: Path,
    job_count: int | None = None,
    cluster_address: str | None = None,
    cancel_event: threading.Event | None = None,
) -> Generator[EvaluationTrialResult]:
    """Yield the final results stored in `output_directory`, then each new result as its trial finishes.

    Setting `cancel_event` ends the evaluation early. Raises `ModelAccessError` after the first such result.
    """
    if evaluation_config.cell.is_real:
        raise InputError("`eval` runs in the simulator. On a real cell, run a campaign in the console.")
    if (trial_count := len(tasks) * len(seeds)) > MAX_EVALUATION_TRIALS:
        raise InputError(
            f"The tasks and --seeds give {trial_count:,} episodes; the maximum is {MAX_EVALUATION_TRIALS:,}."
        )
    cancel_event = cancel_event or threading.Event()
    with open_result_store(output_directory, evaluation_config, tasks) as result_store:
        trials = [EvaluationTrial(task, seed) for task in tasks for seed in seeds]
        stored_results = {trial: result_store.find_result(trial) for trial in trials}
        yield from (result for result in stored_results.values() if result and result.is_final)
        # Errors are repeated last, so that a trial that always ends the evaluation blocks no other.
        pending_trials = [trial for trial, result in stored_results.items() if result is None]
        pending_trials += [
            trial for trial, result in stored_results.items() if result and not result.is_final
        ]
        if not pending_trials:
            return
        validate_disk_space(output_directory)
        if cluster_address is None:
            trial_outputs = run_trials_locally(
                evaluation_config, pending_trials, job_count or len(os.sched_getaffinity(0)), cancel_event
            )
        else:
            trial_outputs = run_trials_on_cluster(
                evaluation_config, pending_trials, cluster_address, cancel_event
            )
        with contextlib.closing(trial_outputs):
            for trial_output in trial_outputs:
                result = result_store.save_result(trial_output)
                yield result
                if not result.is_final and is_access_error(result.error):
                    raise ModelAccessError(
                        f"{result.error} The evaluation stopped. Correct that, and run it again to resume."
                    )
                validate_disk_space(output_directory)
