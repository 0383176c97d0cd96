"""The turn loop of an episode's agents.

Delegation uses an explicit stack, so that a fork can resume at any approval decision.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from agents.messages import Message, OpaquePart, TextPart, ToolCallPart, filter_parts
from agents.providers.interface import ModelReply
from agents.providers.registry import get_agent_entry
from agents.runtime.agent_stack import AgentFrame, AgentStack
from agents.runtime.call_dispatcher import ToolCallDispatcher
from agents.runtime.model_client import BudgetUsage, ContextOverflowError, ModelClient
from agents.runtime.steering import AgentTurn, EpisodeEndedError, SteeringAction, SteeringController
from agents.settings import AgentSettings
from agents.tools import coordination
from agents.tools.base import RobotTool
from agents.tools.context import ToolContext
from agents.tools.result import OPERATOR_MESSAGE_PREFIX, JsonObject
from backend.common.errors import InputError, RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import StoredName, from_json, to_json, value_type
from backend.devices.protocols import TaskResult
from backend.domain.pointer import Pointer
from backend.domain.proposal import Proposal
from backend.events.bus import TimestampedEvent
from backend.events.conversation import AgentMessageSent, AgentResultReported
from backend.events.robot import ObjectsListed

if TYPE_CHECKING:
    from backend.proposals.service import ProposalService
    from backend.supervisor.supervisor import Supervisor
    from backend.teaching.routine import Routine

_MAX_FAILED_TURNS = 3
_UNUSABLE_CALL_CODES = (RefusalCode.REPEATED_CALL, RefusalCode.UNKNOWN_TOOL, RefusalCode.BAD_ARGUMENTS)


@value_type
class AgentRunResult:
    """The outcome of an agent run. If `claim` and `error` are both None, it was canceled."""

    claim: AgentResultReported | None = None
    error: str | None = None
    error_code: str | None = None


@value_type
class AgentSnapshot:
    """The serializable agent state from which a fork resumes."""

    frames: Annotated[list[AgentFrame], StoredName("stack")]
    operator_messages: Annotated[list[str], StoredName("said")]
    usage: Annotated[BudgetUsage, StoredName("spent")]
    version: Literal[1] = 1
    plan_data: JsonObject | None = None  # Of a pending call that plans a motion and runs it.


class AgentHarness:
    """The agent loop of one episode.

    `has_operator` is True if an operator is available to answer questions.
    """

    def __init__(
        self,
        proposal_service: ProposalService,
        supervisor: Supervisor,
        agent_name: str,
        settings: AgentSettings,
        playbook: Mapping[str, str],
        get_task_result: Callable[[], TaskResult] | None = None,
        pointer: Pointer | None = None,
        has_operator: bool = False,
        routines: Sequence[Routine] = (),
    ) -> None:
        agent_entry = get_agent_entry(agent_name)
        if agent_entry.uses_pointer and pointer is None:
            raise InputError(f"The agent `{agent_name}` needs a simulated task.")
        self._event_bus = proposal_service.event_bus
        self._tool_context = ToolContext(
            proposal_service,
            supervisor,
            pointer=pointer if agent_entry.uses_pointer else None,
            has_operator=has_operator,
            get_routines=lambda: routines,
        )
        self._model_client = ModelClient(agent_entry, settings, proposal_service.event_bus)
        self._agent_stack = AgentStack(
            self._tool_context, self._model_client, settings, playbook, get_task_result is not None
        )
        self._steering = SteeringController(proposal_service.event_bus, self._tool_context.cancel_event)
        self._tool_context.is_pause_requested = self._steering.is_pause_requested
        self._dispatcher = ToolCallDispatcher(
            self._tool_context,
            self._agent_stack,
            self._model_client,
            self._steering,
            settings.rounds,
            get_task_result,
        )

    def run_episode(self, instruction: str) -> AgentRunResult:
        """Run the main agent on `instruction` until the episode ends."""
        return self._run_loop(lambda: self._agent_stack.push_agent("main", {"task": instruction}))

    def create_snapshot(self) -> str:
        """Serialize the agent state as JSON.

        Valid only while a motion awaits approval, when every history ends with one unanswered call.
        """
        return to_json(
            AgentSnapshot(
                self._agent_stack.frames,
                self._agent_stack.operator_messages,
                self._model_client.usage,
                plan_data=self._tool_context.pending_plan_data,
            )
        ).decode()

    def resume_from_snapshot(
        self, snapshot_json: str, entries: Sequence[TimestampedEvent], proposal: Proposal
    ) -> AgentRunResult:
        """Resume a parent episode at an approval decision, and execute `proposal`.

        The conversation in `entries` is emitted again, so that this episode records it too.
        """

        def restore_and_execute() -> None:
            snapshot = from_json(AgentSnapshot, snapshot_json)
            self._agent_stack.history.inherit_from_parent(entries)
            self._agent_stack.frames = snapshot.frames
            self._agent_stack.operator_messages = snapshot.operator_messages
            self._model_client.usage = snapshot.usage
            object_lists = [entry.event for entry in entries if isinstance(entry.event, ObjectsListed)]
            if object_lists:
                self._tool_context.set_scene_baseline(object_lists[-1].selections)
            self._agent_stack.select_image_convention(self._agent_stack.current_frame.role)
            call = self._agent_stack.get_pending_call()
            tool_class = self._agent_stack.available_tools[call.name]
            assert issubclass(tool_class, RobotTool)
            self._dispatcher.answer_motion_call(
                call,
                tool_class,
                lambda: tool_class.resume_call(self._tool_context, proposal, snapshot.plan_data),
            )

        return self._run_loop(restore_and_execute)

    def cancel_episode(self) -> None:
        """End the episode without a claim or an error."""
        self._steering.cancel_episode()

    def interrupt_turn(self) -> None:
        """Abort the current model call and pause the agent after a Stop."""
        self._steering.interrupt_turn()

    def apply_steering_action(self, action: SteeringAction) -> None:
        """Pause, step or continue the agent, or transfer control to or from the operator."""
        self._steering.apply_action(action)

    def send_operator_message(self, text: str) -> None:
        """Queue a message from the operator for the next turn."""
        self._steering.send_operator_message(text)

    def notify_operator_action(self, description: str) -> None:
        """Queue a description of an operator action, which the agent receives with new images."""
        self._steering.notify_operator_action(description)

    def _run_loop(self, initialize: Callable[[], None]) -> AgentRunResult:
        try:
            self._steering.set_activity("acting")
            initialize()
            while (claim := self._dispatcher.claim) is None:
                self._run_turn()
            run_result = (
                AgentRunResult(claim)
                if self._dispatcher.is_task_understood
                else AgentRunResult(claim, claim.summary, "not_understood")
            )
        except EpisodeEndedError as end_error:
            run_result = AgentRunResult(None, str(end_error) or None, end_error.code)
        except RefusedError as error:  # Raised outside a tool: the cameras returned no frames.
            run_result = AgentRunResult(None, str(error.refusal), "device")
        finally:
            self._model_client.close()
            self._steering.set_activity("idle")
        while self._agent_stack.frames:
            self._agent_stack.pop_agent("ended", run_result.error or "The episode was ended.")
        return run_result

    def _run_turn(self) -> None:
        turn = self._steering.begin_turn()
        self._deliver_notifications(turn)
        agent_frame = self._agent_stack.current_frame
        context = self._agent_stack.current_context
        try:
            reply = self._model_client.request_reply(
                context.id, agent_frame.role, context.build_request(), turn.abort_signal
            )
        except ContextOverflowError:
            if not self._agent_stack.recover_from_overflow():
                raise
            return
        if reply is None:
            return
        self._record_reply(reply)
        self._steering.set_activity("acting")
        requested_calls = filter_parts(reply.parts, ToolCallPart)
        if not requested_calls:
            self._agent_stack.add_tool_call_reminder()
        refusal_codes = [
            self._dispatcher.handle_tool_call(call, turn, is_only_call=len(requested_calls) == 1)
            for call in requested_calls
        ]
        is_failed_turn = all(code in _UNUSABLE_CALL_CODES for code in refusal_codes)
        agent_frame.failed_turn_count = agent_frame.failed_turn_count + 1 if is_failed_turn else 0
        if agent_frame.failed_turn_count >= _MAX_FAILED_TURNS:
            cause = f"The {agent_frame.role} agent made no usable call in {_MAX_FAILED_TURNS} turns in a row."
            if agent_frame.role == "main":
                raise EpisodeEndedError(cause, "model_fault")
            self._dispatcher.return_from_subagent(coordination.ReportTool(outcome="failed", cause=cause))

    def _record_reply(self, reply: ModelReply) -> None:
        context = self._agent_stack.current_context
        self._agent_stack.current_frame.reported_token_count = self._model_client.last_token_count
        parts = reply.parts
        # A request with reasoning alone is invalid.
        if not all(isinstance(part, OpaquePart) for part in parts):
            self._agent_stack.history.add_message(context, Message("assistant", parts))
        texts = [reply.reasoning_text, *(part.text for part in filter_parts(parts, TextPart))]
        if reply_text := "\n".join(filter(None, texts)):
            self._event_bus.emit(AgentMessageSent(context.id, reply_text))

    def _deliver_notifications(self, turn: AgentTurn) -> None:
        for agent_frame in self._agent_stack.frames:
            agent_frame.pending_notifications += [
                *turn.operator_actions,
                *(OPERATOR_MESSAGE_PREFIX + text for text in turn.operator_messages),
            ]
        self._agent_stack.operator_messages += turn.operator_messages
        if turn.operator_actions:
            self._tool_context.invalidate_observation()
            self._dispatcher.record_scene_change()
        self._agent_stack.send_pending_message(include_scene_view=bool(turn.operator_actions))
