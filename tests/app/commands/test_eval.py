import csv
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from backend.common.errors import InputError
from backend.episodes.analysis.summary import load_summary_dict
from tests.support.command_line import invoke_command
from tests.support.user_directories import isolate_user_directories
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("eval_command")

MAIN_PATH = Path(__file__).parents[3] / "main.py"


@pytest.fixture(scope="module")
def resumed_evaluation(tmp_path_factory):
    """Kill an evaluation of two trials after the first, then run the same command to completion."""
    output_directory = tmp_path_factory.mktemp("evaluation")
    command = [sys.executable, MAIN_PATH, "eval", "--suite", "core", "--task", "press-button"]
    command += ["--seeds", "0-1", "--jobs", "1", "--out", output_directory, "--json"]
    first_result_path = output_directory / "trials" / "press-button-0.json"
    with isolate_user_directories():
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            wait_until(first_result_path.exists, timeout_s=250)
            workers = psutil.Process(process.pid).children()
            process.kill()
        first_result_mtime_ns = first_result_path.stat().st_mtime_ns
        _, remaining_workers = psutil.wait_procs(workers, timeout=30)
        running_workers = [worker for worker in remaining_workers if worker.status() != psutil.STATUS_ZOMBIE]
        completed_process = subprocess.run(command, capture_output=True, text=True, check=True)
    return SimpleNamespace(
        output_directory=output_directory,
        running_workers=running_workers,
        was_first_result_rewritten=first_result_path.stat().st_mtime_ns != first_result_mtime_ns,
        report=json.loads(completed_process.stdout),
        stderr=completed_process.stderr,
    )


@pytest.mark.slow
def test_eval_killed_leaves_no_worker(resumed_evaluation):
    assert resumed_evaluation.running_workers == []


@pytest.mark.slow
def test_eval_resumed_does_not_repeat_finished_trial(resumed_evaluation):
    assert not resumed_evaluation.was_first_result_rewritten


@pytest.mark.slow
def test_eval_resumed_reports_all_trials(resumed_evaluation):
    report = resumed_evaluation.report
    assert (report["episodes"], report["successes"], report["errors"]) == (2, 2, 0)
    assert report["tasks"]["press-button"]["successes"] == 2
    assert "2/2" in resumed_evaluation.stderr


@pytest.mark.slow
def test_eval_results_file_equals_json_output(resumed_evaluation):
    results_path = resumed_evaluation.output_directory / "results.json"
    assert json.loads(results_path.read_text()) == resumed_evaluation.report


@pytest.mark.slow
def test_eval_episodes_csv_references_episode_files(resumed_evaluation):
    output_directory = resumed_evaluation.output_directory
    rows = csv.DictReader((output_directory / "episodes.csv").read_text().splitlines())
    assert [load_summary_dict(output_directory / row["episode"])["seed"] for row in rows] == [0, 1]


@pytest.mark.parametrize("seeds", ["3-1", "-1", "a", "0-99999999999"])
def test_eval_malformed_seeds_exits_without_output(tmp_path, seeds):
    result = invoke_command("eval", "--suite", "core", "--seeds", seeds, "--out", tmp_path / "out")
    assert result.exit_code == 2
    assert not (tmp_path / "out").exists()


def test_eval_too_many_seeds_raises_without_output(tmp_path):
    with pytest.raises(InputError, match="--seeds"):
        invoke_command("eval", "--suite", "core", "--seeds", "0-999999", "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("file_name", ["results.csv", "results.json", "episodes.csv"])
def test_eval_output_directory_with_user_report_is_refused_and_unchanged(tmp_path, file_name):
    (tmp_path / file_name).write_text("user data")
    with pytest.raises(InputError, match=file_name):
        invoke_command("eval", "--task", "press-button", "--seeds", "0", "--out", tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {file_name: "user data"}
