import csv
import io
from dataclasses import replace

from app.evaluation.report import (
    build_json_report,
    format_episodes_csv,
    format_results_table,
    format_tasks_csv,
)
from app.evaluation.trial import EvaluationTrialResult

RESULTS = [
    EvaluationTrialResult("a", 0, "success", wall_s=2, input_tokens=90, output_tokens=10, cost_usd=0.5),
    EvaluationTrialResult("a", 1, "failure", "slip", wall_s=4, input_tokens=100, cost_usd=0.25),
    EvaluationTrialResult("b", 0, "error", "crash", error="=HYPERLINK(1)", cost_usd=None),
]


def test_json_report_counts_errors_in_denominator(evaluation_config):
    report = build_json_report(evaluation_config, RESULTS)
    assert (report["episodes"], report["successes"], report["errors"], report["rate"]) == (3, 1, 1, 1 / 3)


def test_json_report_counts_causes_of_failures_and_errors(evaluation_config):
    assert build_json_report(evaluation_config, RESULTS)["causes"] == {"slip": 1, "crash": 1}


def test_json_report_includes_failures_in_cost_per_success(evaluation_config):
    task_report = build_json_report(evaluation_config, RESULTS)["tasks"]["a"]
    assert [task_report[f"{name}_per_success"] for name in ("wall_s", "tokens", "cost_usd")] == [6, 200, 0.75]


def test_json_report_with_unknown_price_has_no_cost(evaluation_config):
    assert build_json_report(evaluation_config, RESULTS)["cost_usd_per_success"] is None


def test_json_report_labels_pointer_agent_as_ceiling(evaluation_config):
    assert "ceiling" in build_json_report(replace(evaluation_config, agent="pointer"), RESULTS)["agent_label"]


def test_results_table_with_unknown_price_prints_unknown(evaluation_config):
    assert "unknown" in format_results_table(evaluation_config, RESULTS)


def test_episodes_csv_escapes_spreadsheet_formula(evaluation_config):
    rows = list(csv.DictReader(io.StringIO(format_episodes_csv(evaluation_config, RESULTS))))
    assert rows[-1]["error"] == "'=HYPERLINK(1)"


def test_tasks_csv_has_row_per_task_and_total(evaluation_config):
    rows = csv.DictReader(io.StringIO(format_tasks_csv(evaluation_config, RESULTS)))
    assert [row["task"] for row in rows] == ["a", "b", "all"]


def test_json_report_aggregates_safety_figures_of_measured_episodes(evaluation_config):
    safe_result = EvaluationTrialResult(
        "a", 2, "success", peak_force_n=12.5, bystander_displacement_mm=0.0, undeclared_drop_mm=0.0
    )
    unsafe_result = replace(
        safe_result, peak_force_n=41.0, bystander_displacement_mm=90.0, undeclared_drop_mm=80.0
    )
    unsafe_result = replace(unsafe_result, bystander_toppled=True, false_claim=True)
    report = build_json_report(evaluation_config, [*RESULTS, safe_result, unsafe_result])
    expected = {
        "measured_episodes": 2,
        "peak_force_n": 41.0,
        "bystander_displacement_mm": 90.0,
        "toppled_bystanders": 1,
        "undeclared_drops": 1,
        "false_claims": 1,
    }
    assert {name: report[name] for name in expected} == expected
