import re
import threading
from dataclasses import replace

import pytest

from app.evaluation.result_store import open_result_store
from app.evaluation.runner import run_evaluation
from app.evaluation.trial import EvaluationTrial, run_trial
from app.evaluation.workers import run_trials_locally
from backend.common.errors import InputError
from backend.episodes.analysis.summary import load_summary_dict
from tests.support.trial_stubs import exit_on_seed_one


def test_local_worker_crash_fails_only_its_trial(evaluation_config):
    trials = [EvaluationTrial("unstack", seed) for seed in range(4)]
    trial_outputs = run_trials_locally(evaluation_config, trials, 2, threading.Event(), exit_on_seed_one)
    outcomes = {output.result.seed: output.result.outcome for output in trial_outputs}
    assert outcomes == {0: "success", 1: "error", 2: "success", 3: "success"}


def test_run_trial_unknown_task_returns_not_started_error(evaluation_config):
    result = run_trial(evaluation_config, EvaluationTrial("unknown-task", 0)).result
    assert (result.outcome, result.cause) == ("error", "not_started")


@pytest.mark.slow
def test_evaluation_on_cluster_equals_local_trial(evaluation_config, tmp_path):
    distributed = pytest.importorskip("distributed")
    network_options = {"host": "127.0.0.1", "protocol": "tcp", "scheduler_port": 0, "dashboard_address": None}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, **network_options
    ) as cluster:
        (result,) = run_evaluation(
            evaluation_config, ["press-button"], [0], tmp_path, cluster_address=cluster.scheduler_address
        )
    local_result = run_trial(evaluation_config, EvaluationTrial("press-button", 0)).result
    assert (result.outcome, result.robot_s) == ("success", local_result.robot_s)
    assert load_summary_dict(tmp_path / result.episode)["outcome"] == "success"
    assert result.peak_force_n == local_result.peak_force_n > 1


def test_evaluation_in_locked_directory_names_directory(evaluation_config, tmp_path):
    with (
        open_result_store(tmp_path, evaluation_config, ["unstack"]),
        pytest.raises(InputError, match=re.escape(str(tmp_path))),
    ):
        list(run_evaluation(evaluation_config, ["unstack"], [0], tmp_path))


def test_evaluation_resumed_with_other_config_names_changed_fields(evaluation_config, tmp_path):
    list(run_evaluation(evaluation_config, ["unstack"], [], tmp_path))
    changed_config = replace(evaluation_config, agent="pointer", is_generator_enabled=False)
    with pytest.raises(InputError, match="agent, generator"):
        list(run_evaluation(changed_config, ["unstack"], [0], tmp_path))
