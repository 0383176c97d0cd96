"""Formats an episode summary as text for the terminal, the GUI and the HTML report."""

from collections.abc import Iterator
from typing import Any

from backend.episodes.analysis.causes import CAUSE_TITLES


def build_summary_rows(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the non-empty (label, text) rows of `summary`, a result of `load_summary_dict`."""
    return [(label, text) for label, text in _iter_summary_rows(summary) if text]


def format_summary(summary: dict[str, Any]) -> str:
    """Format `summary` as aligned lines of labels and values."""
    return "\n".join(f"{label:<12} {sanitize_text(text)}" for label, text in build_summary_rows(summary))


def sanitize_text(text: str) -> str:
    """Return `text` on one line without control characters, which a terminal could interpret."""
    return " ".join("".join(character if character.isprintable() else " " for character in text).split())


def _iter_summary_rows(summary: dict[str, Any]) -> Iterator[tuple[str, str | None]]:
    yield "Outcome", summary["outcome"] + (", assisted by the operator" if summary["assisted"] else "")
    if summary["cause"]:
        decision_suffix = f", at decision {summary['cause_decision']}" if summary["cause_decision"] else ""
        cause_title = CAUSE_TITLES.get(summary["cause"], summary["cause"])
        yield "Cause", f"{cause_title}{decision_suffix}. {summary['diagnosis']}"
    yield "Verdict", summary["verdict"]
    if summary["claimed_success"] is not None:
        yield "Agent claims", f"{'done' if summary['claimed_success'] else 'not done'}: {summary['claim']}"
    yield "Error", None if summary["error"] == summary["diagnosis"] else summary["error"]
    yield "Task", summary["task"] and f"{summary['task']}, seed {summary['seed']}"
    yield "Instruction", summary["instruction"]
    yield "Agent", summary["agent_label"]
    yield "Cell", f"{summary['cell']} ({'real' if summary['real'] else 'simulated'})"
    yield "Robot", summary["robot"]
    yield (
        "Forked from",
        summary["parent_id"] and f"{summary['parent_id']}, at decision {summary['parent_decision']}",
    )
    duration_text = f"moving for {summary['robot_s']:.1f} s; {summary['wall_s']:.1f} s of wall time"
    yield "Motions", f"{summary['motions']}, {duration_text}"
    if summary["model_calls"]:
        cost_text = "cost unknown" if summary["cost_usd"] is None else f"${summary['cost_usd']:.2f}"
        tokens_text = f"{summary['input_tokens']:,} tokens in, {summary['output_tokens']:,} out"
        yield "Model calls", f"{summary['model_calls']}; {tokens_text}; {cost_text}"
    yield "Playbook", summary["playbook_sha256"] and summary["playbook_sha256"][:12]
    yield "Started", f"{summary['started_at']}, on Posedeck {summary['version']}"
    yield "Your verdict", summary["operator_verdict"]
    for note in summary["notes"]:
        yield "Note", note
    yield "Episode", summary["episode"]
