"""Drafts playbook edits from past episodes and corrections, for the operator to review."""

import contextlib
import json
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Annotated, get_args

from pydantic import Field, StringConstraints, ValidationError

from agents.messages import Message, TextPart, ToolCallPart, ToolResultPart, filter_parts
from agents.providers.registry import get_agent_entry
from agents.runtime.model_client import ModelClient
from agents.runtime.steering import EpisodeEndedError
from agents.settings import SubagentRole, load_settings
from agents.tools.manual import load_prompt
from backend.common.errors import InputError
from backend.common.validation_messages import format_validation_error
from backend.config.base import StrictModel
from backend.episodes.reader import EpisodeReader
from backend.episodes.storage import get_episodes_directory, list_episode_files, resolve_episode_path
from backend.events.bus import EventBus
from backend.events.conversation import (
    AgentMessageSent,
    AgentResultReported,
    ContextOpened,
    OperatorMessageSent,
    ToolCalled,
    ToolResultReturned,
)
from backend.primitives.registry import get_primitive
from backend.teaching.corrections import Correction, CorrectionStore
from backend.teaching.playbook import Playbook, PlaybookDraft, SectionName

MAX_EPISODES = 20
MAX_LESSONS = 5
_RECENT_EPISODE_COUNT = 8
_MAX_ATTEMPTS = 2
_MAX_TURN_CHARS = 700
_MAX_EPISODE_CHARS = 8000
_EDIT_TOOL_NAME = "propose_edit"


class PlaybookLesson(StrictModel):
    """One playbook line, with the evidence that supports it."""

    section: SectionName
    text: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=300)]
    evidence: list[str] = Field(min_length=1, max_length=4, description="Ids of episodes or corrections.")
    replaces: str = Field("", description="A whole line of the playbook, exactly, that this one supersedes.")


class ProposedPlaybookEdit(StrictModel):
    """The lessons to add to the playbook."""

    lessons: list[PlaybookLesson] = Field(min_length=1, max_length=MAX_LESSONS)


def create_draft(base_playbook: Playbook, episode_names: Sequence[str] = ()) -> PlaybookDraft:
    """Draft an edit of `base_playbook` from episodes and the most recent corrections.

    If `episode_names` is empty, the most recent agent episodes are used.
    """
    if len(episode_names) > MAX_EPISODES:
        raise InputError(f"The refiner reads at most {MAX_EPISODES} episodes at a time.")
    episode_paths = [resolve_episode_path(name) for name in episode_names]
    corrections = CorrectionStore().load_recent_corrections()
    settings = load_settings()
    agent_entry = get_agent_entry("model")
    try:
        agent_entry.validate_credentials(settings, ["refiner"])
    except InputError as error:
        return draft_from_corrections(base_playbook, corrections, str(error))
    episode_summaries = (
        dict(map(_load_episode_summary, episode_paths)) if episode_paths else _load_recent_summaries()
    )
    with contextlib.closing(ModelClient(agent_entry, settings, EventBus(time.monotonic))) as model_client:
        try:
            return draft_with_model(base_playbook, episode_summaries, corrections, model_client)
        except EpisodeEndedError as error:
            raise InputError(f"No edit was drafted. {error}") from error


def _load_episode_summary(path: Path) -> tuple[str, str]:
    with EpisodeReader(path) as episode:
        return episode.started_event.episode_id, summarize_episode(episode)


def _load_recent_summaries() -> dict[str, str]:
    episode_summaries: dict[str, str] = {}
    for path in list_episode_files(get_episodes_directory())[: 5 * _RECENT_EPISODE_COUNT]:
        with contextlib.suppress(InputError), EpisodeReader(path) as episode:  # Skip corrupt files.
            if episode.ended_event and episode.find_last_event(ContextOpened):
                episode_summaries[episode.started_event.episode_id] = summarize_episode(episode)
        if len(episode_summaries) == _RECENT_EPISODE_COUNT:
            break
    return episode_summaries


def summarize_episode(episode: EpisodeReader) -> str:
    """Summarize the outcome and the main agent's turns. Subagents appear only as their reports."""
    end_event = episode.ended_event
    lines = [
        f"Instruction: {episode.started_event.instruction}",
        f"Outcome: {end_event.outcome if end_event else 'interrupted'}",
    ]
    if end_event:
        lines += filter(
            None, (end_event.task_result.detail if end_event.task_result else None, end_event.error)
        )
        lines += ["The operator assisted."] if end_event.is_assisted else []
    transcript = "\n".join(
        " ".join(turn.split())[:_MAX_TURN_CHARS] for turn in _iter_main_agent_turns(episode)
    )
    if len(transcript) > _MAX_EPISODE_CHARS:
        half_length = _MAX_EPISODE_CHARS // 2
        transcript = f"{transcript[:half_length]}\n[turns left out]\n{transcript[-half_length:]}"
    return "\n".join([*lines, transcript]).strip()


def _iter_main_agent_turns(episode: EpisodeReader) -> Iterator[str]:
    main_context_ids = {
        entry.event.context_id
        for entry in episode.iter_events(ContextOpened)
        if entry.event.role not in get_args(SubagentRole)
    }
    for index in episode.get_event_indices(
        AgentMessageSent, ToolCalled, ToolResultReturned, OperatorMessageSent, AgentResultReported
    ):
        match episode.get_event(index):
            case AgentMessageSent(context_id, text) if context_id in main_context_ids:
                yield f"Agent: {text}"
            case ToolCalled(context_id, _, tool_name, arguments) if context_id in main_context_ids:
                yield f"Call: {tool_name} {json.dumps(arguments, ensure_ascii=False)}"
            case ToolResultReturned(context_id, _, text) if context_id in main_context_ids:
                yield f"Result: {text}"
            case OperatorMessageSent(text):
                yield f"Operator: {text}"
            case AgentResultReported(success, summary):
                yield f"The agent claimed {'success' if success else 'failure'}: {summary}"


def draft_with_model(
    base_playbook: Playbook,
    episode_summaries: dict[str, str],
    corrections: Sequence[Correction],
    model_client: ModelClient,
) -> PlaybookDraft:
    """Ask the refiner's model for lessons. `episode_summaries` maps episode IDs to summaries.

    Raises `EpisodeEndedError` if the model call fails.
    """
    if not episode_summaries and not corrections:
        return PlaybookDraft(
            base_playbook.sha256,
            base_playbook.text,
            "There are no episodes or corrections to learn from yet.",
        )
    evidence = {
        "playbook": base_playbook.text,
        "episodes": episode_summaries,
        "corrections": [
            {
                "id": _get_source_id(correction),
                "change": str(correction),
                "reason": correction.reason,
                "outcome": correction.outcome,
            }
            for correction in corrections
        ],
    }
    valid_source_ids = {*episode_summaries, *map(_get_source_id, corrections)}
    tool_schema = {
        "name": _EDIT_TOOL_NAME,
        "description": "Propose lessons.",
        "input_schema": ProposedPlaybookEdit.model_json_schema(),
    }
    messages = [Message("user", (TextPart(json.dumps(evidence, ensure_ascii=False, indent=1)),))]
    request = model_client.build_request("refiner", load_prompt("refiner"), [tool_schema])
    model_label = model_client.get_endpoint("refiner").model
    for _ in range(_MAX_ATTEMPTS):
        reply = model_client.request_reply(
            "refiner", "refiner", replace(request, messages=tuple(messages)), Future()
        )
        assert reply is not None
        tool_calls = filter_parts(reply.parts, ToolCallPart)
        if not tool_calls:
            reply_text = " ".join(part.text for part in filter_parts(reply.parts, TextPart))
            return PlaybookDraft(
                base_playbook.sha256,
                base_playbook.text,
                f"{model_label} proposes no change. {reply_text[:600]}".strip(),
            )
        try:
            lessons = [
                lesson
                for call in tool_calls
                for lesson in ProposedPlaybookEdit.model_validate(call.arguments).lessons
            ]
            edited_playbook = _apply_lessons(base_playbook, lessons, valid_source_ids)
            return PlaybookDraft(
                base_playbook.sha256,
                edited_playbook.text,
                f"Proposed by {model_label} from {len(episode_summaries)} episodes "
                f"and {len(corrections)} corrections.",
            )
        except ValidationError as error:
            error_message = format_validation_error(error)
        except InputError as error:
            error_message = str(error)
        error_results = tuple(
            ToolResultPart(call.id, (TextPart(error_message),), True) for call in tool_calls
        )
        messages += [Message("assistant", reply.parts), Message("user", error_results)]
    return PlaybookDraft(
        base_playbook.sha256,
        base_playbook.text,
        f"{model_label} proposed an edit that could not be used: {error_message}",
    )


def draft_from_corrections(
    base_playbook: Playbook, corrections: Sequence[Correction], cause: str
) -> PlaybookDraft:
    """Draft lessons without a model, from the newest corrections that the playbook does not cite."""
    uncited_corrections = [
        candidate
        for candidate in corrections
        if f"(from {_get_source_id(candidate)})" not in base_playbook.text
    ][:MAX_LESSONS]
    playbook = base_playbook
    for correction in reversed(uncited_corrections):
        reason = f"{correction.reason[:200].rstrip('. ')}. " if correction.reason.strip() else ""
        lesson_text = f"{reason}The operator corrected a {correction.format_relative_to_object()}."
        section = get_primitive(correction.primitive_name).playbook_section
        playbook = playbook.add_lesson(section, _append_citation(lesson_text, [_get_source_id(correction)]))
    status_message = (
        "These draft lessons are made from your corrections: reword them before you adopt them."
        if uncited_corrections
        else "There are no new corrections to offer as lessons."
    )
    return PlaybookDraft(
        base_playbook.sha256,
        playbook.text,
        f"No episode was read, because no model can run: {cause} {status_message}",
    )


def _apply_lessons(
    base_playbook: Playbook, lessons: list[PlaybookLesson], valid_source_ids: set[str]
) -> Playbook:
    if len(lessons) > MAX_LESSONS:
        raise InputError(f"Propose at most {MAX_LESSONS} lessons.")
    playbook = base_playbook
    for lesson in lessons:
        if unknown_ids := [source_id for source_id in lesson.evidence if source_id not in valid_source_ids]:
            raise InputError(
                f"{unknown_ids[0][:80]!r} is not among the episodes and corrections that were given."
            )
        if replaced_line := lesson.replaces.strip().removeprefix("- "):
            lines = playbook.text.splitlines()
            remaining_lines = [
                line
                for line in lines
                if line.strip().removeprefix("- ") != replaced_line or line.startswith("#")
            ]
            if len(remaining_lines) == len(lines):
                raise InputError(f"The playbook has no line {replaced_line[:80]!r} to replace.")
            playbook = base_playbook.with_changes("\n".join(remaining_lines))
        playbook = playbook.add_lesson(lesson.section, _append_citation(lesson.text, lesson.evidence))
    return playbook


def _get_source_id(correction: Correction) -> str:
    return correction.episode_id or correction.id


def _append_citation(lesson_text: str, source_ids: Sequence[str]) -> str:
    return f"{lesson_text} (from {', '.join(source_ids)})"
