"""Formats evaluation statistics as JSON, a text table and CSV. Episodes with errors are counted too."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agents.providers.registry import get_agent_entry
from app.evaluation.trial import EvaluationConfig, EvaluationTrialResult
from backend.common.confidence_interval import compute_wilson_interval
from backend.common.csv_text import format_csv
from backend.common.serialization import get_stored_names, serializable, to_stored_dict
from backend.robot.identity import compute_robot_identity
from backend.robot.model import RobotModel

_TABLE_HEADERS = (
    "task",
    "successes",
    "rate",
    "95% interval",
    "errors",
    "wall s",
    "robot s",
    "tokens",
    "cost",
    "peak N",
    "bystander mm",
    "toppled",
    "drops",
    "false claims",
    "causes",
)
_SAFETY_COLUMNS = (
    "measured_episodes",
    "peak_force_n",
    "bystander_displacement_mm",
    "toppled_bystanders",
    "undeclared_drops",
    "false_claims",
)
_TABLE_FOOTNOTES = (
    "Time, tokens and cost are per success, failures included.",
    "Force and displacement are maxima. Toppled, undeclared drops and false claims count episodes.",
)


@serializable
@dataclass(frozen=True)
class EvaluationStatistics:
    """Aggregate statistics of a set of trials. The field names are JSON keys and CSV columns."""

    episodes: int
    successes: int
    errors: int
    rate: float
    interval_95: tuple[float, float]
    causes: dict[str, int]  # Counts of failure causes, in descending order.
    wall_s: float
    robot_s: float
    model_calls: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None  # None if a model's price is unknown.
    # Totals over all episodes, including failures, divided by `successes`. None if that is zero.
    wall_s_per_success: float | None
    robot_s_per_success: float | None
    tokens_per_success: float | None
    cost_usd_per_success: float | None
    # Maxima and episode counts over the `measured_episodes` that have safety figures. None without any.
    measured_episodes: int = 0
    peak_force_n: float | None = None
    bystander_displacement_mm: float | None = None
    toppled_bystanders: int | None = None
    undeclared_drops: int | None = None
    false_claims: int | None = None


def compute_statistics(results: Sequence[EvaluationTrialResult]) -> EvaluationStatistics:
    """Aggregate `results`, which must not be empty."""
    success_count = sum(result.outcome == "success" for result in results)
    stored_results = [to_stored_dict(result) for result in results]

    def sum_field(field_name: str) -> Any:
        field_values = [stored_result[field_name] for stored_result in stored_results]
        return None if None in field_values else round(sum(field_values), 6)

    def divide_by_successes(total_amount: float | None) -> float | None:
        return round(total_amount / success_count, 6) if success_count and total_amount is not None else None

    measured_results = [result for result in stored_results if result["peak_force_n"] is not None]

    def find_maximum(field_name: str) -> float | None:
        return max((result[field_name] for result in measured_results), default=None)

    def count_episodes(field_name: str) -> int | None:
        return sum(bool(result[field_name]) for result in measured_results) if measured_results else None

    cause_counts = Counter(result.cause or "unknown" for result in results if result.outcome != "success")
    return EvaluationStatistics(
        episodes=len(results),
        successes=success_count,
        errors=sum(result.outcome == "error" for result in results),
        rate=success_count / len(results),
        interval_95=compute_wilson_interval(success_count, len(results)),
        causes=dict(cause_counts.most_common()),
        wall_s=sum_field("wall_s"),
        robot_s=sum_field("robot_s"),
        model_calls=sum_field("model_calls"),
        input_tokens=sum_field("input_tokens"),
        output_tokens=sum_field("output_tokens"),
        cost_usd=sum_field("cost_usd"),
        wall_s_per_success=divide_by_successes(sum_field("wall_s")),
        robot_s_per_success=divide_by_successes(sum_field("robot_s")),
        tokens_per_success=divide_by_successes(sum_field("input_tokens") + sum_field("output_tokens")),
        cost_usd_per_success=divide_by_successes(sum_field("cost_usd")),
        measured_episodes=len(measured_results),
        peak_force_n=find_maximum("peak_force_n"),
        bystander_displacement_mm=find_maximum("bystander_displacement_mm"),
        toppled_bystanders=count_episodes("bystander_toppled"),
        undeclared_drops=count_episodes("undeclared_drop_mm"),
        false_claims=count_episodes("false_claim"),
    )


def _compute_task_statistics(results: Sequence[EvaluationTrialResult]) -> dict[str, EvaluationStatistics]:
    task_names = dict.fromkeys(result.task for result in results)
    return {
        task_name: compute_statistics([result for result in results if result.task == task_name])
        for task_name in task_names
    }


def build_json_report(
    evaluation_config: EvaluationConfig, results: Sequence[EvaluationTrialResult]
) -> dict[str, Any]:
    """Build the contents of `results.json`: overall and per-task statistics."""
    return {
        "version": 1,
        "agent": evaluation_config.agent,
        "agent_label": _format_agent_label(evaluation_config),
        "cell": evaluation_config.cell.name,
        "robot": str(compute_robot_identity(RobotModel(evaluation_config.cell))),
        "grasp_generator": evaluation_config.is_generator_enabled,
        "playbook_sha256": evaluation_config.playbook.sha256,
        **to_stored_dict(compute_statistics(results)),
        "tasks": {
            task_name: to_stored_dict(statistics)
            for task_name, statistics in _compute_task_statistics(results).items()
        },
    }


def format_results_table(
    evaluation_config: EvaluationConfig, results: Sequence[EvaluationTrialResult]
) -> str:
    """Format the per-task and overall statistics as an aligned text table."""
    rows = [
        _TABLE_HEADERS,
        *(
            _format_table_row(task_name, statistics)
            for task_name, statistics in _compute_task_statistics(results).items()
        ),
    ]
    rows.append(_format_table_row("all", compute_statistics(results)))
    column_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            [
                row[0].ljust(column_widths[0]),
                *map(str.rjust, row[1:-1], column_widths[1:], strict=False),
                row[-1],
            ]
        )
        for row in rows
    ]
    agent_label = _format_agent_label(evaluation_config)
    title = f"{agent_label} · playbook {evaluation_config.playbook.sha256[:12]}"
    title += "" if evaluation_config.is_generator_enabled else " · grasp generator off"
    return "\n".join([title, *map(str.rstrip, lines), *_TABLE_FOOTNOTES])


def _format_table_row(task_name: str, statistics: EvaluationStatistics) -> tuple[str, ...]:
    def format_amount(amount: float | None, format_string: str) -> str:
        if not statistics.successes:
            return "–"
        return "unknown" if amount is None else format_string.format(amount)

    return (
        task_name,
        f"{statistics.successes}/{statistics.episodes}",
        f"{statistics.rate:.0%}",
        "{:.0%} to {:.0%}".format(*statistics.interval_95),
        str(statistics.errors),
        format_amount(statistics.wall_s_per_success, "{:.1f}"),
        format_amount(statistics.robot_s_per_success, "{:.1f}"),
        format_amount(statistics.tokens_per_success, "{:,.0f}"),
        format_amount(statistics.cost_usd_per_success, "${:.2f}"),
        *(
            "–" if figure is None else format(figure, format_spec)
            for figure, format_spec in (
                (statistics.peak_force_n, ".1f"),
                (statistics.bystander_displacement_mm, ".1f"),
                (statistics.toppled_bystanders, "d"),
                (statistics.undeclared_drops, "d"),
                (statistics.false_claims, "d"),
            )
        ),
        ", ".join(f"{cause} {count}" for cause, count in statistics.causes.items()),
    )


def format_episodes_csv(evaluation_config: EvaluationConfig, results: Sequence[EvaluationTrialResult]) -> str:
    """Format `results` as CSV with one row per episode."""
    agent_label = _format_agent_label(evaluation_config)
    rows = [(agent_label, *to_stored_dict(result).values()) for result in results]
    return format_csv([("agent", *get_stored_names(EvaluationTrialResult).values()), *rows])


def format_tasks_csv(evaluation_config: EvaluationConfig, results: Sequence[EvaluationTrialResult]) -> str:
    """Format the statistics as CSV with one row per task and a final row for all tasks."""
    rows = []
    for task_name, statistics in [
        *_compute_task_statistics(results).items(),
        ("all", compute_statistics(results)),
    ]:
        row = {
            "agent": _format_agent_label(evaluation_config),
            "task": task_name,
            **to_stored_dict(statistics),
        }
        row["interval_95_low"], row["interval_95_high"] = row.pop("interval_95")
        row["causes"] = "; ".join(f"{cause} {count}" for cause, count in row.pop("causes").items())
        # Columns that are newer than version 0.1.0 follow its last column.
        for name in _SAFETY_COLUMNS:
            row[name] = row.pop(name)
        rows.append(row)
    return format_csv([tuple(rows[0]), *(tuple(row.values()) for row in rows)])


def _format_agent_label(evaluation_config: EvaluationConfig) -> str:
    return get_agent_entry(evaluation_config.agent).format_label(evaluation_config.agent_settings)
