"""Trial function stubs for evaluation worker processes."""

import os

from app.evaluation.trial import EvaluationTrialResult, TrialOutput


def exit_on_seed_one(_setup, trial):
    """Exit the worker process abruptly for seed 1, and report success for any other seed."""
    if trial.seed == 1:
        os._exit(9)
    return TrialOutput(EvaluationTrialResult(trial.task_name, trial.seed, "success"))
