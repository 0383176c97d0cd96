"""Computes the built-in agent's next turn: a pure function of the request text that ignores images."""

from dataclasses import replace

from agents.builtin.contact_skills import execute_contact_subgoal, parse_contact_subgoal
from agents.builtin.pointed_steps import execute_pointed_subgoal, parse_pointed_subgoal
from agents.builtin.script import PerceivedScene, Script, ScriptedToolCall, Subgoal
from agents.builtin.skills import execute_subgoal
from agents.builtin.task_planner import TaskPlanner
from agents.messages import MessagePart, ModelRequest, TextPart, ToolCallPart, filter_parts, iterate_payloads
from agents.tools.result import OPERATOR_MESSAGE_PREFIX, JsonObject
from agents.tools.view_deltas import ViewDeltaCodec
from backend.common.refusal_codes import RefusalCode

_MESSAGES_UNSUPPORTED_REPLY = "I am rule-based and cannot act on messages. Continuing with the instruction."


def compute_next_turn(request: ModelRequest) -> tuple[MessagePart, ...]:
    """Replay the role's script with the results in `request`, and return its first new call."""
    view_codec = ViewDeltaCodec()
    initial_message = view_codec.expand_view(next(iterate_payloads(request.messages[0]))[1])
    scene = PerceivedScene(initial_message)
    tool_names = {schema["name"] for schema in request.tool_schemas}
    script = _create_script(initial_message, scene, tool_names)
    call = next(script)
    recorded_call = ToolCallPart("", "", {})
    has_operator_message = False
    for message in request.messages[1:]:
        has_operator_message &= message.speaker == "user"
        recorded_call = next(iter(filter_parts(message.parts, ToolCallPart)), recorded_call)
        for is_tool_result, sent_payload in iterate_payloads(message):
            payload = view_codec.expand_view(sent_payload)
            scene.update_from_result(payload)
            has_operator_message |= any(
                notification.startswith(OPERATOR_MESSAGE_PREFIX)
                for notification in payload.get("meanwhile", [])
            )
            # A call that the operator preempted is repeated.
            if not is_tool_result or payload.get("refused", {}).get("code") == RefusalCode.NOT_RUN:
                continue
            if _is_same_step(call, recorded_call):
                call = script.send(payload)
            else:  # An earlier version of the rules made this call. Resume as in a new context.
                progress = {"todo": recorded_call.arguments.get("todo", []), "last_results": [payload]}
                script = _create_script(initial_message | {"so_far": progress}, scene, tool_names)
                call = next(script)
    commentary = (
        f"{_MESSAGES_UNSUPPORTED_REPLY} {call.commentary}".strip()
        if has_operator_message
        else call.commentary
    )
    call_part = ToolCallPart(f"call_{len(request.messages)}", call.name, call.arguments)
    return (TextPart(commentary), call_part) if commentary else (call_part,)


def _create_script(initial_message: JsonObject, scene: PerceivedScene, tool_names: set[str]) -> Script[None]:
    if initial_message["role"] == "main":
        return TaskPlanner(initial_message, scene, tool_names).run_task()
    return _run_subagent(initial_message, scene)


def _is_same_step(call: ScriptedToolCall, recorded_call: ToolCallPart) -> bool:
    """Return whether the result of `recorded_call` has the form that `call` expects."""
    return (call.name, call.arguments.get("role")) == (
        recorded_call.name,
        recorded_call.arguments.get("role"),
    )


def _run_subagent(initial_message: JsonObject, scene: PerceivedScene) -> Script[None]:
    goal = Subgoal.from_text(initial_message["role"], initial_message["goal"])
    if "then_place" in initial_message:
        goal = replace(goal, next_goal=Subgoal.from_text("place", initial_message["then_place"]))
    if contact_goal := parse_contact_subgoal(initial_message["goal"]):
        outcome = yield from execute_contact_subgoal(contact_goal, scene)
    elif pointed_goal := parse_pointed_subgoal(initial_message["goal"]):
        outcome = yield from execute_pointed_subgoal(pointed_goal)
    else:
        outcome = yield from execute_subgoal(goal, scene)
    while True:
        yield ScriptedToolCall("report", outcome.report_arguments)
