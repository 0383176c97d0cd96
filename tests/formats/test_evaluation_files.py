"""A version 1 evaluation resumes, and its reports keep their keys and columns."""

import json
import shutil

import pytest

from agents.playbook.store import PlaybookStore
from agents.settings import AgentSettings
from app.evaluation import report
from app.evaluation.result_store import load_manifest
from app.evaluation.runner import run_evaluation
from app.evaluation.trial import EvaluationConfig
from tests.formats.fixture_files import (
    FIXTURE_DIRECTORY,
    UNTAUGHT_PLAYBOOK_SHA256,
    assert_matches_stored,
    load_fixture_json,
    select_stored_keys,
)

TASK_PATHS = [str(FIXTURE_DIRECTORY / "stack.toml")]


@pytest.fixture
def evaluation_directory(tmp_path):
    return shutil.copytree(FIXTURE_DIRECTORY / "evaluation", tmp_path / "evaluation")


@pytest.fixture
def evaluation_setup(installed_fixtures, simulated_cell):
    return EvaluationConfig(
        simulated_cell, "builtin", PlaybookStore().get_playbook(UNTAUGHT_PLAYBOOK_SHA256), AgentSettings()
    )


@pytest.fixture
def stored_results(evaluation_setup, evaluation_directory):
    return list(run_evaluation(evaluation_setup, TASK_PATHS, [0], evaluation_directory))


def test_evaluation_parameters_version_1_equal_stored_json(evaluation_directory):
    assert_matches_stored(load_manifest(evaluation_directory), load_fixture_json("evaluation/eval.json"))


@pytest.mark.slow
def test_evaluation_version_1_resumed_runs_only_the_missing_trial(evaluation_setup, evaluation_directory):
    stored_result, new_result = run_evaluation(evaluation_setup, TASK_PATHS, [0, 1], evaluation_directory, 1)
    assert_matches_stored(stored_result, load_fixture_json("evaluation/trials/stack-0.json"))
    assert (new_result.seed, new_result.outcome) == (1, "success")
    assert [path.name for path in (evaluation_directory / "episodes").iterdir()] == ["stack-1.mcap"]


def test_json_report_of_version_1_trial_equals_released_report(evaluation_setup, stored_results):
    expected = load_fixture_json("evaluation_reports/results.json")
    actual = json.loads(json.dumps(report.build_json_report(evaluation_setup, stored_results)))
    assert select_stored_keys(actual, expected) == expected


@pytest.mark.parametrize(
    ("file_name", "format_report"),
    [("results.csv", report.format_tasks_csv), ("episodes.csv", report.format_episodes_csv)],
)
def test_csv_of_version_1_trial_starts_with_released_columns(
    evaluation_setup, stored_results, file_name, format_report
):
    expected_lines = (FIXTURE_DIRECTORY / "evaluation_reports" / file_name).read_text().splitlines()
    actual_lines = format_report(evaluation_setup, stored_results).splitlines()
    for actual_line, expected_line in zip(actual_lines, expected_lines, strict=True):
        assert actual_line.startswith(f"{expected_line},")


def test_json_report_of_version_1_trial_has_null_safety_figures(evaluation_setup, stored_results):
    json_report = report.build_json_report(evaluation_setup, stored_results)
    names = ("peak_force_n", "bystander_displacement_mm", "undeclared_drops", "false_claims")
    assert [json_report[name] for name in names] == [None] * 4
