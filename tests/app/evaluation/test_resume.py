"""What a second `posedeck eval` does with the files of the first. A stub replaces the worker processes."""

import json
from types import SimpleNamespace

import pytest

from app.evaluation import runner
from app.evaluation.trial import EvaluationTrialResult, TrialOutput, create_error_output, run_trial
from backend.common.errors import InputError
from tests.support.command_line import invoke_command
from tests.support.messages_server import FakeMessagesServer
from tests.support.model_services import API_KEY_ENV, build_endpoint_settings, write_settings
from tests.support.urdf_samples import format_arm_urdf, write_arm_cell

EPISODE_BYTES = b"\x89MCAP0\r\n records \x89MCAP0\r\n"
TASK_TOML = """
instruction = "Stand the part up."
scene = "scene.xml"
objects.part = { shape = "mesh", mesh = "part.obj" }
success = [{ object = "part", relation = "upright" }]
"""
ASSET_TEXTS = {
    "part.obj": "v 0 0 0",
    "scene.xml": '<mujoco><compiler meshdir="assets"/><include file="room/shelf.xml"/></mujoco>',
    "room/shelf.xml": "<mujoco><asset><mesh file='shelf.stl'/></asset></mujoco>",
    "assets/shelf.stl": "solid",
}


def succeed_trial(_config, trial):
    return TrialOutput(EvaluationTrialResult(trial.task_name, trial.seed, "success"), EPISODE_BYTES)


@pytest.fixture
def evaluation(tmp_path, monkeypatch):
    def run_trials(config, trials, *_):
        for trial in trials:
            state.run_seeds.append(trial.seed)
            yield state.trial_function(config, trial)

    def run_command(seeds, task="unstack", agent="builtin", cell="panda"):
        state.run_seeds = []
        options = ["--task", task, "--seeds", seeds, "--agent", agent, "--out", state.directory, "--json"]
        return json.loads(invoke_command("eval", *options, "--cell", cell).stdout)

    state = SimpleNamespace(directory=tmp_path / "out", trial_function=succeed_trial, run_command=run_command)
    monkeypatch.setattr(runner, "run_trials_locally", run_trials)
    return state


def test_eval_resumed_runs_errored_trial_after_new_ones(evaluation):
    evaluation.trial_function = lambda _, trial: create_error_output(trial, "crash", "Killed.")
    assert evaluation.run_command("0")["errors"] == 1
    evaluation.trial_function = succeed_trial
    report = evaluation.run_command("0-1")
    assert (evaluation.run_seeds, report["episodes"], report["errors"]) == ([1, 0], 2, 0)


def test_eval_resumed_keeps_failed_trial(evaluation):
    evaluation.trial_function = lambda _, trial: TrialOutput(EvaluationTrialResult("unstack", 0, "failure"))
    evaluation.run_command("0")
    assert (evaluation.run_command("0")["successes"], evaluation.run_seeds) == (0, [])


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("trials/unstack-1.json", b""),
        ("trials/unstack-1.json", b"\0\xff"),
        ("trials/unstack-1.json", b'{"task": "unstack", "seed": 0, "outcome": "success"}'),
        ("episodes/unstack-1.mcap", EPISODE_BYTES[:8]),
    ],
)
def test_eval_resumed_runs_damaged_trial_again(evaluation, file_name, content):
    evaluation.run_command("0-2")
    (evaluation.directory / file_name).write_bytes(content)
    assert (evaluation.run_command("0-2")["successes"], evaluation.run_seeds) == (3, [1])


def test_eval_resumed_with_fewer_seeds_and_other_task_keeps_totals(evaluation):
    evaluation.run_command("0-10")
    assert evaluation.run_command("3")["episodes"] == 11
    report = evaluation.run_command("0", "pick-place")
    assert {name: task["episodes"] for name, task in report["tasks"].items()} == {
        "unstack": 11,
        "pick-place": 1,
    }
    assert json.loads((evaluation.directory / "results.json").read_text()) == report


def test_eval_resumed_counts_damaged_trial_of_other_seed_as_error(evaluation):
    evaluation.run_command("0-1")
    (evaluation.directory / "trials/unstack-1.json").write_text("{")
    report = evaluation.run_command("0")
    assert (report["episodes"], report["causes"]) == (2, {"damaged": 1})


@pytest.mark.parametrize("changed_name", ASSET_TEXTS)
def test_eval_resumed_with_changed_asset_is_refused(evaluation, tmp_path, changed_name):
    for name, text in (ASSET_TEXTS | {"shelve.toml": TASK_TOML}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    evaluation.run_command("0", tmp_path / "shelve.toml")
    assert evaluation.run_command("0-1", tmp_path / "shelve.toml")["episodes"] == 2
    (tmp_path / changed_name).write_text(ASSET_TEXTS[changed_name] + " ")
    with pytest.raises(InputError, match="files of task shelve"):
        evaluation.run_command("0-2", tmp_path / "shelve.toml")


def test_eval_resumed_backs_up_only_edited_report(evaluation):
    evaluation.run_command("0")
    (evaluation.directory / "results.csv").write_text("my notes")
    evaluation.run_command("0-1")
    backups = {path.name: path.read_text() for path in evaluation.directory.glob("*backup*")}
    assert backups == {"results.backup.csv": "my notes"}


def test_eval_in_directory_with_foreign_trial_file_is_refused(evaluation):
    (evaluation.directory / "trials").mkdir(parents=True)
    (evaluation.directory / "trials/unstack-0.json").write_text("my notes")
    with pytest.raises(InputError, match=r"unstack-0\.json"):
        evaluation.run_command("0")


def test_eval_with_refused_key_stops_and_resumes_with_corrected_settings(evaluation, monkeypatch):
    monkeypatch.setenv(API_KEY_ENV, "sk-ant-revoked-key")
    evaluation.trial_function = run_trial
    with FakeMessagesServer() as server:
        write_settings(build_endpoint_settings(server))
        with pytest.raises(runner.ModelAccessError, match=API_KEY_ENV):
            evaluation.run_command("0-9", agent="model")
    assert evaluation.run_seeds == [0]
    write_settings(build_endpoint_settings(server) | {"model": "corrected-model"})
    evaluation.trial_function = succeed_trial
    assert evaluation.run_command("0-9", agent="model")["successes"] == 10


def test_eval_resumed_with_other_key_variable_keeps_results(evaluation):
    evaluation.run_command("0")
    write_settings({"api_key_env": API_KEY_ENV})
    assert (evaluation.run_command("0-1")["episodes"], evaluation.run_seeds) == (2, [1])


def test_resume_after_edit_of_urdf_is_refused(evaluation, tmp_path):
    cell_path = write_arm_cell(tmp_path, format_arm_urdf(), "home_q = [0, 0.2, -1.2, 0, 1.7, 0]")
    evaluation.run_command("0", cell=cell_path)
    (tmp_path / "arm.urdf").write_text(format_arm_urdf().replace('velocity="2"', 'velocity="1"'))
    with pytest.raises(InputError, match="differs in: arm"):
        evaluation.run_command("0", cell=cell_path)
