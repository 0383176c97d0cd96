"""The conversation as displayable entries, with the token usage and cost of each model role."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import ExecutionResult
from backend.events import conversation as conversation_events
from backend.events import robot as events
from backend.events.bus import TimestampedEvent
from backend.primitives.registry import get_primitive

Severity = Literal["text", "muted", "accent", "good", "warn", "bad"]
TranscriptEntryType = Literal["task", "said", "call", "subagent", "operator", "note", "result"]


_OUTCOME_SEVERITIES: dict[str, Severity] = {"success": "good", "failure": "bad", "error": "bad"}


@dataclass(frozen=True)
class TranscriptEntry:
    """One displayed item of the conversation, such as a message, a tool call or a result."""

    entry_type: TranscriptEntryType
    title: str
    text: str = ""
    detail: str = ""  # A tool call's result, or a subagent's report.
    severity: Severity = "text"
    image_ids: tuple[str, ...] = ()
    parent_contexts: tuple[str, ...] = ()  # Enclosing subagents, outermost first.
    key: str = ""  # A subagent's context, or a tool call's context and id.
    is_complete: bool = True
    time_s: float = 0.0


@dataclass(frozen=True)
class ModelUsageTotals:
    """Accumulated model calls, tokens and cost."""

    call_count: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0  # None: the price is unknown

    def __add__(self, other: ModelUsageTotals) -> ModelUsageTotals:
        cost_usd = None if self.cost_usd is None or other.cost_usd is None else self.cost_usd + other.cost_usd
        token_counts = self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens
        return ModelUsageTotals(self.call_count + other.call_count, *token_counts, cost_usd)

    @property
    def cost_text(self) -> str:
        """The cost in US dollars as display text."""
        return "cost unknown" if self.cost_usd is None else f"${self.cost_usd:.2f}"


class TranscriptModel:
    """The conversation of one episode, derived from its events."""

    def __init__(self) -> None:
        self.entries: list[TranscriptEntry] = []
        self.images: dict[str, conversation_events.ModelImageAttached] = {}
        self.usage_by_role: dict[str, ModelUsageTotals] = {}
        self.agent_status = conversation_events.AgentStateChanged("idle")
        self.claim: conversation_events.AgentResultReported | None = None
        self._context_paths: dict[str, tuple[str, ...]] = {}  # Context -> enclosing subagents and itself.
        self._roles_by_context: dict[str, str] = {}
        self._incomplete_indices: dict[tuple[str, str], int] = {}  # Entries that a later event completes.
        self._active_subagents: tuple[str, ...] = ()
        self._time_s = 0.0

    @property
    def total_usage(self) -> ModelUsageTotals:
        """The usage summed over all model roles."""
        return sum(self.usage_by_role.values(), ModelUsageTotals())

    def add_entry(self, entry: TimestampedEvent) -> bool:
        """Apply the event in `entry`, and return whether the transcript changed."""
        self._time_s = entry.time_s
        return self._apply_agent_event(entry.event) or self._apply_cell_event(entry.event)

    def _apply_agent_event(self, event: object) -> bool:
        match event:
            case conversation_events.ContextOpened():
                self._open_context(event)
            case conversation_events.ContextClosed():
                severity: Severity = "good" if event.outcome in ("done", "success") else "warn"
                report = f"{event.outcome}: {event.report}"
                self._complete_entry(
                    "subagent",
                    event.context_id,
                    lambda entry: replace(entry, detail=report, severity=severity),
                )
                self._active_subagents = self._context_paths.get(event.context_id, ())[:-1]
            case conversation_events.ModelImageAttached():
                self.images[event.id] = event
            case conversation_events.MessageAdded(context, "user", content):
                image_ids = tuple(block["id"] for block in content if block.get("type") == "image")
                if not image_ids:
                    return False
                self._append_entry(
                    TranscriptEntry("call", "sees", severity="muted", image_ids=image_ids), context
                )
            case conversation_events.TextStreamed(context, text):
                if ("said", context) not in self._incomplete_indices:
                    self._append_entry(
                        TranscriptEntry(
                            "said", self._format_speaker(context), key=context, is_complete=False
                        ),
                        context,
                    )
                index = self._incomplete_indices["said", context]
                self.entries[index] = replace(self.entries[index], text=self.entries[index].text + text)
            case conversation_events.AgentMessageSent(context, text):
                if (
                    not self._complete_entry("said", context, lambda entry: replace(entry, text=text))
                    and text
                ):
                    self._append_entry(TranscriptEntry("said", self._format_speaker(context), text), context)
            case conversation_events.ToolCalled():
                self._complete_entry("said", event.context_id)
                arguments_text = " · ".join(
                    f"{name} {format_json_inline(argument_value)}"
                    for name, argument_value in event.arguments.items()
                )
                call_key = f"{event.context_id} {event.call_id}"  # Call ids are unique only within a context.
                call_entry = TranscriptEntry(
                    "call", event.name, arguments_text, severity="muted", key=call_key, is_complete=False
                )
                self._append_entry(call_entry, event.context_id)
            case conversation_events.ToolResultReturned():
                severity = "bad" if event.refusal_code else "muted"
                call_key = f"{event.context_id} {event.call_id}"
                self._complete_entry(
                    "call",
                    call_key,
                    lambda entry: replace(
                        entry, detail=event.text, image_ids=event.image_ids, severity=severity
                    ),
                )
            case conversation_events.ModelCallCompleted():
                call_usage = ModelUsageTotals(1, event.input_tokens, event.output_tokens, event.cost_usd)
                self.usage_by_role[event.role] = (
                    self.usage_by_role.get(event.role, ModelUsageTotals()) + call_usage
                )
            case conversation_events.AgentStateChanged():
                self.agent_status = event
                if event.question:
                    self._append_entry(
                        TranscriptEntry("result", "The agent asks", event.question, severity="warn")
                    )
            case conversation_events.OperatorMessageSent():
                self._append_entry(TranscriptEntry("operator", "You", event.text))
            case conversation_events.AgentResultReported():
                self.claim = event
                title = "Agent's claim: " + ("done" if event.success else "not done")
                self._append_entry(TranscriptEntry("result", title, event.summary, severity="muted"))
            case _:
                return False
        return True

    def _apply_cell_event(self, event: object) -> bool:
        match event:
            case events.EpisodeStarted():
                self._append_entry(TranscriptEntry("task", event.agent_label, event.instruction))
            case events.ApprovalDecided() if event.decided_by in ("operator", "supervisor"):
                decider = "You" if event.decided_by == "operator" else "The supervisor"
                is_approved = event.answer == "approved"
                title = f"{'✓' if is_approved else '✗'} {decider} {event.answer} {event.proposal_id}"
                self._append_note(title, event.reason, "accent" if is_approved else "warn")
            case events.MotionFinished(execution_result) if not is_canceled_before_start(execution_result):
                self._append_note(*format_execution_result(execution_result))
            case events.StopLatched():
                self._append_entry(TranscriptEntry("result", "■ Stopped", str(event.refusal), severity="bad"))
            case events.NoticePosted("error", text):
                self._append_entry(TranscriptEntry("result", "Error", text, severity="bad"))
            case events.EpisodeEnded():
                self.agent_status = conversation_events.AgentStateChanged("idle")
                for entry_type, key in tuple(self._incomplete_indices):
                    self._complete_entry(entry_type, key)
                self._active_subagents = ()
                self._append_entry(_build_episode_end_entry(event))
            case _:
                return False
        return True

    def _open_context(self, event: conversation_events.ContextOpened) -> None:
        self._roles_by_context[event.context_id] = event.role
        if event.parent_context_id is None:
            return
        self._append_entry(
            TranscriptEntry(
                "subagent", event.role, event.instruction, key=event.context_id, is_complete=False
            ),
            event.parent_context_id,
        )
        self._active_subagents = self._context_paths[event.context_id] = (
            *self._context_paths.get(event.parent_context_id, ()),
            event.context_id,
        )

    def _format_speaker(self, context: str) -> str:
        return f"{self._roles_by_context.get(context, 'main').capitalize()} agent"

    def _append_note(self, title: str, text: str, severity: Severity) -> None:
        self.entries.append(
            TranscriptEntry(
                "note",
                title,
                text,
                severity=severity,
                parent_contexts=self._active_subagents,
                time_s=self._time_s,
            )
        )

    def _append_entry(self, entry: TranscriptEntry, context: str = "") -> None:
        if not entry.is_complete:
            self._incomplete_indices[entry.entry_type, entry.key] = len(self.entries)
        self.entries.append(
            replace(entry, parent_contexts=self._context_paths.get(context, ()), time_s=self._time_s)
        )

    def _complete_entry(
        self,
        entry_type: str,
        key: str,
        update_entry: Callable[[TranscriptEntry], TranscriptEntry] = lambda entry: entry,
    ) -> bool:
        """Apply `update_entry` to an incomplete entry and complete it. Return False if there is none."""
        index = self._incomplete_indices.pop((entry_type, key), None)
        if index is not None:
            self.entries[index] = replace(update_entry(self.entries[index]), is_complete=True)
        return index is not None


def is_jog_end(execution_result: ExecutionResult) -> bool:
    """Return whether a jog ended because its key was released, which is not a failure."""
    return execution_result.refusal is not None and execution_result.refusal.code == RefusalCode.LET_GO


def is_canceled_before_start(execution_result: ExecutionResult) -> bool:
    """Return whether the proposal was canceled before any segment ran, which is not a failure."""
    return (
        not execution_result.executed_segments
        and execution_result.refusal is not None
        and execution_result.refusal.code == RefusalCode.WITHDRAWN
    )


def format_execution_result(execution_result: ExecutionResult) -> tuple[str, str, Severity]:
    """Return the title, measurement summary and severity of `execution_result`."""
    name_suffix = execution_result.manipulator and f" ({execution_result.manipulator})"
    if is_jog_end(execution_result):
        return (
            f"Jogged{name_suffix}",
            "The TCP is at x {:.0f}, y {:.0f}, z {:.0f} mm.".format(
                *execution_result.T_base_tcp[:3, 3] * 1000
            ),
            "muted",
        )
    if is_canceled_before_start(execution_result):
        return "Withdrawn", "Nothing moved.", "muted"
    has_succeeded = execution_result.is_completed and execution_result.grasp_state not in ("empty", "slipped")
    outcome_text = (
        "completed"
        if has_succeeded
        else "did not finish"
        if execution_result.executed_segments
        else "did not start"
    )
    primitive_name = execution_result.primitive_name
    motion_title = get_primitive(primitive_name).display_name
    title = f"{'✓' if has_succeeded else '✗'} {motion_title}{name_suffix} {outcome_text}"
    if execution_result.grasp_state != "none":
        title += f": {execution_result.grasp_state}"
    measurements = [
        f"Peak {execution_result.peak_force_n:.1f} N"
        + (f" and {execution_result.peak_torque_nm:.1f} N·m" if execution_result.peak_torque_nm else ""),
        f"gripper width {execution_result.width_m * 1000:.1f} mm",
    ]
    if execution_result.error_m is not None:
        measurements.append(f"{execution_result.error_m * 1000:.1f} mm from the pose")
    measurements_text = ", ".join(measurements) + "." if execution_result.executed_segments else ""
    sentences = (str(execution_result.refusal or ""), measurements_text, execution_result.evidence)
    return title, " ".join(filter(None, sentences)), "good" if has_succeeded else "bad"


def _build_episode_end_entry(event: events.EpisodeEnded) -> TranscriptEntry:
    assistance_text = "The operator assisted." if event.is_assisted else ""
    if event.task_result and event.outcome in ("success", "failure"):
        title = "Simulator's verdict: " + ("✓ success" if event.task_result.success else "✗ failure")
    else:
        title = f"Episode ended: {event.outcome}"
    sentences = (event.error, event.task_result.detail if event.task_result else "", assistance_text)
    text = "\n".join(filter(None, sentences))
    return TranscriptEntry("result", title, text, severity=_OUTCOME_SEVERITIES.get(event.outcome, "warn"))


def format_json_inline(json_value: object) -> str:
    """Return a JSON value as one line of text, without quotes or braces."""
    if isinstance(json_value, dict):
        return " · ".join(f"{key} {format_json_inline(element)}" for key, element in json_value.items())
    if isinstance(json_value, list):
        return f"[{', '.join(map(format_json_inline, json_value))}]"
    return json_value if isinstance(json_value, str) else json.dumps(json_value)
