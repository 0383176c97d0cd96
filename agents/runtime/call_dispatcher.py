"""Answers the tool calls of an episode's agents, and transfers control between those agents."""

import json
import math
from collections.abc import Callable

from agents.messages import ToolCallPart
from agents.runtime.agent_stack import AgentStack
from agents.runtime.delegation import return_from_subagent, start_subagent
from agents.runtime.model_client import ModelClient
from agents.runtime.steering import AgentTurn, SteeringController
from agents.runtime.subgoal_checks import find_completion_evidence
from agents.tools import coordination
from agents.tools.base import AgentTool, RobotTool
from agents.tools.context import ToolContext
from agents.tools.perception import LookTool
from agents.tools.registry import parse_tool_call
from agents.tools.result import REQUESTED_DROP_CONSTRAINT, ToolResult
from backend.common.errors import Refusal, RefusedError, make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.devices.protocols import TaskResult
from backend.events.conversation import AgentResultReported, ToolCalled

# After these refusals the same call may succeed, so repeating it is allowed.
_TRANSIENT_REFUSAL_CODES = (
    RefusalCode.REPEATED_CALL,
    RefusalCode.NOT_ALONE,
    RefusalCode.NOT_RUN,
    RefusalCode.UNCHECKED,
)


class ToolCallDispatcher:
    """Runs each call for the current agent of `agent_stack`, until the main agent makes its `claim`."""

    def __init__(
        self,
        tool_context: ToolContext,
        agent_stack: AgentStack,
        model_client: ModelClient,
        steering: SteeringController,
        round_count: int,
        get_task_result: Callable[[], TaskResult] | None,
    ) -> None:
        """After a failure, the main agent starts again until it has had `round_count` rounds."""
        self._tool_context = tool_context
        self._event_bus = tool_context.proposal_service.event_bus
        self._agent_stack = agent_stack
        self._model_client = model_client
        self._steering = steering
        self._round_count = round_count
        self._get_task_result = get_task_result
        # True if the main agent has received every camera's image since the scene changed.
        self._has_seen_current_scene = True
        self.claim: AgentResultReported | None = None
        self.is_task_understood = True

    def handle_tool_call(self, call: ToolCallPart, turn: AgentTurn, is_only_call: bool) -> str | None:
        """Answer `call` or transfer control. Return the refusal code, or None if not refused."""
        agent_frame = self._agent_stack.current_frame
        self._event_bus.emit(
            ToolCalled(self._agent_stack.current_context.id, call.id, call.name, call.arguments)
        )
        call_key = json.dumps([call.name, call.arguments], sort_keys=True)
        try:
            if call_key in agent_frame.refused_calls:
                previous_cause = agent_frame.refused_calls[call_key]
                cause = f"The same call was refused, and nothing has changed since: {previous_cause}"
                raise make_refused_error(
                    RefusalCode.REPEATED_CALL, cause, "Change its arguments, try another way, or give up."
                )
            tool = parse_tool_call(
                self._agent_stack.available_tools, call.name, call.arguments, self._tool_context.arm_names
            )
            if tool.takes_control and not is_only_call:
                raise make_refused_error(
                    RefusalCode.NOT_ALONE, f"{tool.name} must be a turn's only call.", "Call it by itself."
                )
            if tool.takes_control and not self._steering.wait_for_permission(turn):
                raise make_refused_error(
                    RefusalCode.NOT_RUN,
                    "The operator intervened before the call ran.",
                    "Read what follows, and decide again.",
                )
            result = self._dispatch_tool(tool, call)
        except RefusedError as error:
            if self._agent_stack.frames[-1] is not agent_frame or self._agent_stack.is_answered(call):
                raise  # The cameras failed while control passed between agents.
            result = ToolResult.from_refusal(error.refusal)
            self._agent_stack.add_tool_result(call, result)
        if result is None:
            return None
        refusal_code = result.refusal_code
        if refusal_code and refusal_code not in _TRANSIENT_REFUSAL_CODES and not _has_robot_state(result):
            agent_frame.refused_calls[call_key] = result.data["refused"]["cause"]
        return refusal_code

    def _dispatch_tool(self, tool: AgentTool, call: ToolCallPart) -> ToolResult | None:
        """Run `tool` and queue its result. Return None if control was transferred to another context."""
        result: ToolResult | None = None
        match tool:
            case RobotTool() if tool.takes_control:
                return self.answer_motion_call(call, type(tool), lambda: tool.run_call(self._tool_context))
            case LookTool():
                self._agent_stack.current_frame.refused_calls.clear()
                self._has_seen_current_scene |= self._agent_stack.current_frame.role == "main"
                result = tool.run_call(self._tool_context)
            case RobotTool():
                result = tool.run_call(self._tool_context)
            case coordination.RecallTool():
                result = self._agent_stack.history.recall_reference(tool.ref)
            case coordination.AskTool():
                result = self._ask_operator(tool.question)
            case coordination.CheckSuccessTool() if self._get_task_result:
                result = ToolResult({"success": self._get_task_result().success})
            case coordination.DelegateTool():
                start_subagent(self._agent_stack, tool)
            case coordination.ReportTool():
                self.return_from_subagent(tool, call)
            case coordination.FinishTool():
                result = self._handle_finish(tool, call)
        if result is not None:
            self._agent_stack.add_tool_result(call, result, can_abbreviate=not isinstance(tool, LookTool))
        return result

    def answer_motion_call(
        self, call: ToolCallPart, tool_class: type[RobotTool], execute_motion: Callable[[], ToolResult]
    ) -> ToolResult:
        """Run a motion and queue its result. A subagent returns if that result completes its subgoal."""
        agent_frame = self._agent_stack.current_frame
        earlier_objects = self._tool_context.world_model.scene.attachments.objects
        previous_motion_time_s = self._tool_context.motion_time_s
        result = execute_motion()
        self._model_client.usage.elapsed_s += self._tool_context.motion_time_s - previous_motion_time_s
        if "operator" in result.data:
            agent_frame.operator_edits.append(result.data["operator"])
        if "receipt" in result.data:
            self.record_scene_change()
            self._has_seen_current_scene = agent_frame.role == "main" and tool_class.result_cameras == "all"
        self._agent_stack.add_tool_result(call, result)
        was_holding = self._tool_context.proposal_service.robot.name in earlier_objects
        evidence = find_completion_evidence(agent_frame.role, result.data, was_holding)
        if tool_class.can_complete_subgoal and evidence is not None:
            drop_mm = result.data["receipt"].get("drop_mm", 0)
            is_high_drop = drop_mm > self._tool_context.proposal_service.robot.cell.limits.max_drop_mm
            constraint = REQUESTED_DROP_CONSTRAINT.format(math.ceil(drop_mm)) if is_high_drop else ""
            self.return_from_subagent(
                coordination.ReportTool(outcome="done", cause=evidence, open_constraints=constraint)
            )
        return result

    def record_scene_change(self) -> None:
        """Allow refused calls again, and require a new view before a claim of success."""
        self._has_seen_current_scene = False
        for agent_frame in self._agent_stack.frames:
            agent_frame.refused_calls.clear()

    def _ask_operator(self, question: str) -> ToolResult:
        if not self._tool_context.has_operator:
            raise make_refused_error(
                RefusalCode.NO_OPERATOR, "No operator is available to answer.", "Decide yourself, or give up."
            )
        answer = self._steering.ask_operator(question)
        if answer is None:
            raise make_refused_error(
                RefusalCode.NOT_RUN, "The operator intervened without answering.", "Read what follows."
            )
        self._agent_stack.operator_messages.append(
            exchange := f"Asked {question!r}, the operator said: {answer}"
        )
        for agent_frame in self._agent_stack.frames[:-1]:
            agent_frame.pending_notifications.append(exchange)
        return ToolResult({"answer": answer})

    def return_from_subagent(self, report: coordination.ReportTool, call: ToolCallPart | None = None) -> None:
        """End the current subagent with `report`. `call` is None if it did not report by itself."""
        self._has_seen_current_scene |= return_from_subagent(
            self._agent_stack, self._tool_context, report, call
        )

    def _handle_finish(self, finish_tool: coordination.FinishTool, call: ToolCallPart) -> ToolResult | None:
        if finish_tool.outcome == "success" and not self._has_seen_current_scene:
            self._has_seen_current_scene = True
            cause = "You have not seen every camera since the scene last changed."
            refusal = Refusal(RefusalCode.UNCHECKED, cause, "Check the result in these images, then finish.")
            return ToolResult.from_refusal(refusal).merge_with(self._tool_context.build_scene_view())
        self._agent_stack.add_tool_result(call, ToolResult({"finished": True}))
        brief = self._agent_stack.pop_agent(finish_tool.outcome, finish_tool.summary).brief
        lessons = [*brief.get("lessons_of_earlier_rounds", []), finish_tool.lesson or finish_tool.summary]
        if finish_tool.outcome == "failure" and len(lessons) < self._round_count:
            self._agent_stack.push_agent(
                "main", {"task": brief["task"], "lessons_of_earlier_rounds": lessons}
            )
            self._has_seen_current_scene = True
            return None
        self.claim = AgentResultReported(finish_tool.outcome == "success", finish_tool.summary)
        self.is_task_understood = finish_tool.outcome != "not_understood"
        self._event_bus.emit(self.claim)
        return None


def _has_robot_state(result: ToolResult) -> bool:
    """Return whether `result` follows an approval decision or a motion, so a retry is allowed."""
    return "robot" in result.data
