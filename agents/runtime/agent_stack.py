"""The delegation stack: the main agent and the subagent that it is waiting for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated

from agents.messages import (
    Message,
    MessagePart,
    TextPart,
    ToolCallPart,
    ToolResultPart,
    encode_parts,
    encode_request_header,
    filter_parts,
    iterate_payloads,
)
from agents.runtime.history import ConversationContext, ConversationHistory, collect_image_ids
from agents.runtime.model_client import ModelClient
from agents.runtime.system_prompt import build_system_prompt
from agents.runtime.token_estimation import estimate_part_tokens
from agents.settings import AgentSettings
from agents.tools.base import SUBAGENT_ROLES, AgentTool
from agents.tools.context import ToolContext
from agents.tools.coordination import AskTool
from agents.tools.registry import TOOLS, build_tool_schemas, get_tools_for_roles
from agents.tools.result import JsonObject, ToolResult
from agents.tools.routines import RunRoutineTool, describe_routines
from backend.common.serialization import StoredName, serializable
from backend.events.conversation import ContextClosed, ToolResultReturned

_MAX_IMAGES_PER_CONTEXT = 90  # The Messages API accepts 100 images per request, and OpenAI's more.
_SUMMARY_STEP_COUNT = 12
_OVERFLOW_LIMIT_FRACTION = 0.75  # Of a context's size when the service rejected it.
_VERSION_1_PROVIDERS = ("anthropic", "builtin")
_SCENE_CHANGE_KEYS = ("displaced", "appeared")


@serializable
@dataclass
class AgentFrame:
    """The state of one agent, which persists across its conversation contexts."""

    role: str
    brief: JsonObject  # Included in the first message of each context.
    context_ids: Annotated[list[str], StoredName("contexts")] = field(default_factory=list)
    # Content of the next user message, in its stored form.
    pending_blocks: Annotated[list[JsonObject], StoredName("unsent")] = field(default_factory=list)
    # Operator messages and actions not yet sent.
    pending_notifications: Annotated[list[str], StoredName("news")] = field(default_factory=list)
    remaining_subgoals: Annotated[list[str], StoredName("todo")] = field(default_factory=list)
    # Operator edits to this agent's proposals.
    operator_edits: Annotated[list[str], StoredName("edits")] = field(default_factory=list)
    # Call key to cause; cleared on a scene change.
    refused_calls: Annotated[dict[str, str], StoredName("refused")] = field(default_factory=dict)
    # Consecutive turns without a usable tool call.
    failed_turn_count: Annotated[int, StoredName("strikes")] = 0
    # Context size last reported by the API.
    reported_token_count: Annotated[int, StoredName("counted_tokens")] = 0
    last_report: JsonObject | None = None  # Of this agent's most recent subagent.


class AgentStack:
    """The stack of active agents. Opens, extends and closes their conversation contexts."""

    def __init__(
        self,
        context: ToolContext,
        model_client: ModelClient,
        settings: AgentSettings,
        playbook: Mapping[str, str],
        can_check_success: bool,
    ) -> None:
        self.history = ConversationHistory(context.proposal_service.event_bus)
        self.frames: list[AgentFrame] = []
        self.operator_messages: list[str] = []  # Included in every new context.
        self._tool_context = context
        self._model_client = model_client
        self._token_limits_by_role: dict[str, float] = {}  # Learned from context overflows.
        self._settings = settings
        self._playbook = playbook
        self._can_check_success = can_check_success

    @property
    def current_frame(self) -> AgentFrame:
        """The agent at the top of the stack."""
        return self.frames[-1]

    @property
    def current_context(self) -> ConversationContext:
        """The open conversation context of the current agent."""
        return self.history.contexts[self.current_frame.context_ids[-1]]

    @property
    def available_tools(self) -> dict[str, type[AgentTool]]:
        """The tool classes of the current context, by tool name."""
        # A context without an operator does not list `ask`, but its fork may have one.
        names = [schema["name"] for schema in self.current_context.request_header.tool_schemas]
        return {name: TOOLS[name] for name in (*names, AskTool.name)}

    def get_pending_call(self) -> ToolCallPart:
        """Return the call with which the current context ends: a motion or a delegation."""
        return filter_parts(self.current_context.messages[-1].parts, ToolCallPart)[0]

    def is_answered(self, call: ToolCallPart) -> bool:
        """Return whether the current agent's next message has the result of `call`."""
        parts = self.history.decode_blocks(self.current_frame.pending_blocks)
        return any(result.call_id == call.id for result in filter_parts(parts, ToolResultPart))

    def push_agent(self, role: str, brief: JsonObject) -> None:
        """Push an agent and open its first context with `brief` and a view of the scene."""
        scene_view = self._build_opening_view(role)
        self.frames.append(AgentFrame(role, brief))
        self._open_context({}, scene_view)

    def pop_agent(self, outcome: str, report: str) -> AgentFrame:
        """Close the current context, then pop and return its agent frame."""
        self._close_context(outcome, report)
        return self.frames.pop()

    def select_image_convention(self, role: str) -> None:
        """Make the tools use the image size and coordinates of the model that serves `role`."""
        self._tool_context.image_convention = self._model_client.get_provider(role).image_convention

    def add_tool_result(self, call: ToolCallPart, result: ToolResult, can_abbreviate: bool = True) -> None:
        """Queue `result` as the answer to `call` in the current agent's next message."""
        result = self._prepare_result(result, can_abbreviate)
        parts = self.history.build_result_parts(result)
        self._queue_parts([ToolResultPart(call.id, parts, result.refusal_code is not None)])
        answered_event = ToolResultReturned(
            self.current_context.id, call.id, result.json_text, collect_image_ids(parts), result.refusal_code
        )
        self._tool_context.proposal_service.event_bus.emit(answered_event)

    def send_pending_message(self, include_scene_view: bool) -> None:
        """Append pending results and notifications as one message, in a new context if necessary."""
        agent_frame = self.current_frame
        notifications = ToolResult({"meanwhile": agent_frame.pending_notifications})
        notification_parts: tuple[MessagePart, ...] = ()
        if agent_frame.pending_notifications:
            scene_view = self._tool_context.build_scene_view() if include_scene_view else ToolResult({})
            notification_parts = self._build_parts(notifications.merge_with(scene_view))
        pending_parts = self.history.decode_blocks(agent_frame.pending_blocks) + notification_parts
        if self._is_context_full(pending_parts) or self._has_other_model():
            self._continue_in_new_context()
            notification_parts = self._build_parts(notifications) if notification_parts else ()
        self._queue_parts(notification_parts)
        agent_frame.pending_notifications = []
        self._flush_pending_blocks()

    def recover_from_overflow(self) -> bool:
        """Continue in a new context after the service rejected this one. Return False if it is new."""
        if len(self.current_context.messages) <= 2:
            return False
        limit = _OVERFLOW_LIMIT_FRACTION * self.current_context.token_count
        self._token_limits_by_role[self.current_frame.role] = limit
        self._continue_in_new_context()
        return True

    def add_tool_call_reminder(self) -> None:
        """Queue a reminder for an agent that replied without calling a tool."""
        self._queue_parts([TextPart("Nothing happens until you call a tool. Call one now.")])

    def _prepare_result(self, result: ToolResult, can_abbreviate: bool) -> ToolResult:
        result_data = self._tool_context.convert_pixels_to_model(result.data)
        if can_abbreviate:
            result_data = self.current_context.view_codec.compress_view(result_data)
        return replace(result, data=result_data)

    def _build_parts(self, result: ToolResult) -> tuple[MessagePart, ...]:
        return self.history.build_result_parts(self._prepare_result(result, can_abbreviate=False))

    def _queue_parts(self, parts: Iterable[MessagePart]) -> None:
        self.current_frame.pending_blocks += encode_parts(parts)

    def _is_context_full(self, pending_parts: tuple[MessagePart, ...]) -> bool:
        context = self.current_context
        agent_frame = self.current_frame
        token_count = max(context.token_count, agent_frame.reported_token_count)
        exceeds_limit = (
            token_count + estimate_part_tokens(pending_parts)
            > self._token_limits_by_role.get(agent_frame.role, self._settings.context_tokens)
            or context.image_count + len(collect_image_ids(pending_parts)) > _MAX_IMAGES_PER_CONTEXT
        )
        # Require one completed turn, or a long playbook would restart every new context.
        return exceeds_limit and len(context.messages) > 2

    def _has_other_model(self) -> bool:
        """Return whether a fork inherited the context from another model, whose reasoning is not portable."""
        opened_event = self.current_context.opened_event
        endpoint = self._model_client.get_endpoint(self.current_frame.role)
        is_same_provider = opened_event.provider_name == endpoint.provider or (
            opened_event.provider_name is None and endpoint.provider in _VERSION_1_PROVIDERS
        )
        return not is_same_provider or opened_event.model_label != endpoint.model

    def _continue_in_new_context(self) -> None:
        agent_frame = self.current_frame
        self._close_context("continued", "The context continues in a new one.")
        contexts = [self.history.contexts[context_id] for context_id in agent_frame.context_ids]
        last_messages = contexts[-1].messages[1:][-1:]
        step_summaries = [line for context in contexts for line in context.format_outline()]
        summary = {
            "contexts": list(agent_frame.context_ids),
            "last_steps": step_summaries[-_SUMMARY_STEP_COUNT:],
            "todo": agent_frame.remaining_subgoals,
            "last_report": agent_frame.last_report,
            "last_results": [
                _omit_keys(payload, ("robot", "objects", *_SCENE_CHANGE_KEYS))
                for message in last_messages
                for _, payload in iterate_payloads(message)
            ],
        }
        self._open_context({"so_far": summary}, self._build_opening_view(agent_frame.role))

    def _build_opening_view(self, role: str) -> ToolResult:
        self.select_image_convention(role)
        if role in ("main", "locate"):
            return self._tool_context.build_scene_view()
        scene_view = self._tool_context.build_scene_view("near")
        return replace(scene_view, data=_omit_keys(scene_view.data, _SCENE_CHANGE_KEYS))

    def _open_context(self, carried_summary: JsonObject, scene_view: ToolResult) -> None:
        agent_frame = self.current_frame
        tool_context = self._tool_context
        is_single_agent = self._settings.single_agent
        roles = ["single", *sorted(SUBAGENT_ROLES)] if is_single_agent else [agent_frame.role]
        tools = get_tools_for_roles(*roles, agent_frame.role, *(["pointer"] if tool_context.pointer else []))
        excluded_tools = {"delegate", "report"} if is_single_agent else set()
        if not (self._settings.success_query and self._can_check_success):
            excluded_tools.add("check_success")
        if not (tool_context.pointer and tool_context.pointer.has_steps):
            excluded_tools.add("next_step")
        if not tool_context.has_operator:
            excluded_tools.add(AskTool.name)
        routines = tool_context.get_routines() if RunRoutineTool.name in tools else ()
        if not routines:
            excluded_tools.add(RunRoutineTool.name)
        system_prompt = build_system_prompt(
            tool_context.proposal_service.robot,
            roles,
            {"single": self._playbook.get("main", ""), **self._playbook},
            tool_context.image_convention,
            tool_context.has_operator,
        )
        tool_schemas = build_tool_schemas(
            {name: tool for name, tool in tools.items() if name not in excluded_tools}, tool_context.arm_names
        )
        request = self._model_client.build_request(agent_frame.role, system_prompt, tool_schemas)
        endpoint = self._model_client.get_endpoint(agent_frame.role)
        context = self.history.open_context(
            agent_frame.role,
            self.frames[-2].context_ids[-1] if len(self.frames) > 1 else None,
            agent_frame.brief.get("goal") or agent_frame.brief["task"],
            endpoint.model,
            encode_request_header(request),
            endpoint.provider,
        )
        agent_frame.context_ids.append(context.id)
        agent_frame.reported_token_count = 0
        shared_data = {"marks": tool_context.describe_marks(), "operator_said": list(self.operator_messages)}
        opening_data = (
            {"role": agent_frame.role}
            | agent_frame.brief
            | describe_routines(routines)
            | {key: entries for key, entries in shared_data.items() if entries}
        )
        # The summary's pixels were converted when its results were first sent.
        opening_view = self._prepare_result(scene_view, can_abbreviate=False)
        self._queue_parts(
            self.history.build_result_parts(
                ToolResult(opening_data | carried_summary).merge_with(opening_view)
            )
        )

    def _close_context(self, outcome: str, report: str) -> None:
        self._flush_pending_blocks()
        self._tool_context.proposal_service.event_bus.emit(
            ContextClosed(self.current_context.id, outcome, report)
        )

    def _flush_pending_blocks(self) -> None:
        if blocks := self.current_frame.pending_blocks:
            self.history.add_message(
                self.current_context, Message("user", self.history.decode_blocks(blocks))
            )
            self.current_frame.pending_blocks = []


def _omit_keys(result_data: JsonObject, keys: tuple[str, ...]) -> JsonObject:
    return {key: field_value for key, field_value in result_data.items() if key not in keys}
