"""Runs the tool calls of external agents one at a time and records them in an episode."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from agents.runtime.history import ConversationHistory, collect_image_ids
from agents.tools.base import RobotTool
from agents.tools.context import ToolContext
from agents.tools.coordination import FinishTool
from agents.tools.perception import LookTool
from agents.tools.registry import EXTERNAL_TOOLS, parse_tool_call
from agents.tools.result import JsonObject, ToolResult
from agents.tools.routines import describe_routines
from backend.common.errors import DeviceError, InputError, RefusedError, make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.events.conversation import AgentResultReported, ToolCalled, ToolResultReturned
from backend.events.robot import EpisodeStarted
from backend.proposals.service import ProposalService
from backend.supervisor.supervisor import Supervisor
from backend.teaching.routine import Routine

# Another client may take control after this time without a motion or an envelope.
_CONTROL_IDLE_TIMEOUT_S = 10.0
_CALL_LOCK_TIMEOUT_S = 3.0


@dataclass(eq=False)
class ClientSession:
    """The connection state of one external client."""

    disconnected_event: threading.Event = field(default_factory=threading.Event)
    last_motion_time_s: float = 0.0


class ExternalCallDispatcher:
    """The entry point for external tool calls, which gives one client at a time motion control.

    `ensure_episode` returns the episode that records a call, or raises to refuse the call.
    `finish_episode` ends that episode.
    """

    def __init__(
        self,
        proposal_service: ProposalService,
        supervisor: Supervisor,
        ensure_episode: Callable[[], EpisodeStarted],
        finish_episode: Callable[[], None],
        has_operator: bool,
        get_routines: Callable[[], Sequence[Routine]],
    ) -> None:
        self._proposal_service = proposal_service
        self._supervisor = supervisor
        self._event_bus = proposal_service.event_bus
        self._ensure_episode = ensure_episode
        self._finish_episode = finish_episode
        self._has_operator = has_operator
        self._get_routines = get_routines
        self._call_lock = threading.Lock()
        self._call_counter = itertools.count(1)
        self._episode: EpisodeStarted | None = None
        self._controlling_session = ClientSession()
        self._controlling_session.disconnected_event.set()

    def describe_cell(self) -> JsonObject:
        """Return the cell configuration and the arm model as JSON."""
        robot = self._proposal_service.robot
        return {"cell": robot.cell.model_dump(mode="json"), "model": robot.model}

    def call_tool(self, session: ClientSession, tool_name: str, arguments: JsonObject) -> ToolResult:
        """Run and record one tool call. Refusals and device errors are returned as results."""
        try:
            with self.reserve_robot():
                return self._run_and_record(session, tool_name, arguments)
        except RefusedError as error:
            return ToolResult.from_refusal(error.refusal)

    @contextmanager
    def reserve_robot(self) -> Iterator[None]:
        """Exclude other calls, and record the block in an episode. Errors are raised as `RefusedError`."""
        if not self._call_lock.acquire(timeout=_CALL_LOCK_TIMEOUT_S):
            cause = "Another call is waiting or running."
            raise make_refused_error(RefusalCode.BUSY, cause, "Wait for it to end.")
        try:
            self._attach_to_episode(self._ensure_episode())
            yield
        except (InputError, DeviceError) as error:
            raise make_refused_error(RefusalCode.UNAVAILABLE, str(error), "Tell the operator.") from error
        finally:
            self._call_lock.release()

    def validate_operator_idle(self) -> None:
        """Raise `RefusedError` if a new pose card would replace the one that the operator is reviewing."""
        if self._supervisor.is_busy:
            raise make_refused_error(
                RefusalCode.OPERATOR_DRIVING, "The operator is moving the arm.", "Wait, then look again."
            )

    def _attach_to_episode(self, episode: EpisodeStarted) -> None:
        if episode is not self._episode:
            self._episode = episode
            self._tool_context = ToolContext(
                self._proposal_service,
                self._supervisor,
                "outside",
                has_operator=self._has_operator,
                get_routines=self._get_routines,
            )
            self._history = ConversationHistory(self._event_bus)
            self._context_id = self._history.open_context(
                "outside", None, episode.instruction, "outside agent", {}
            ).id

    def _run_and_record(self, session: ClientSession, tool_name: str, arguments: JsonObject) -> ToolResult:
        call_id = f"outside-{next(self._call_counter)}"
        self._event_bus.emit(ToolCalled(self._context_id, call_id, tool_name, arguments))
        try:
            result = self._run_tool(session, tool_name, arguments)
        except RefusedError as error:
            result = ToolResult.from_refusal(error.refusal)
        result_image_ids = collect_image_ids(self._history.build_result_parts(result))
        self._event_bus.emit(
            ToolResultReturned(
                self._context_id, call_id, result.json_text, result_image_ids, result.refusal_code
            )
        )
        if tool_name == FinishTool.name and result.refusal_code is None:
            self._finish_episode()
        return result

    def _run_tool(self, session: ClientSession, tool_name: str, arguments: JsonObject) -> ToolResult:
        tool = parse_tool_call(EXTERNAL_TOOLS, tool_name, arguments, self._tool_context.arm_names)
        self.validate_operator_idle()
        if tool.takes_control:
            self._acquire_control(session)
        if isinstance(tool, FinishTool):
            self._event_bus.emit(AgentResultReported(tool.outcome == "success", tool.summary))
            return ToolResult({"finished": True})
        assert isinstance(tool, RobotTool)
        assert self._episode is not None
        self._tool_context.cancel_event = session.disconnected_event
        try:
            result = tool.run_call(self._tool_context)
        finally:
            if tool.takes_control:
                session.last_motion_time_s = time.monotonic()
        if not isinstance(tool, LookTool):
            return result
        task_data = {"task": instruction} if (instruction := self._episode.instruction) else {}
        return ToolResult(task_data | describe_routines(self._get_routines())).merge_with(result)

    def _acquire_control(self, session: ClientSession) -> None:
        controlling_session = self._controlling_session
        is_other_client_connected = (
            controlling_session is not session and not controlling_session.disconnected_event.is_set()
        )
        if is_other_client_connected and (
            self._supervisor.envelope_id
            or time.monotonic() - controlling_session.last_motion_time_s < _CONTROL_IDLE_TIMEOUT_S
        ):
            advice = f"Wait until it disconnects, or has been idle for {_CONTROL_IDLE_TIMEOUT_S:g} s."
            raise make_refused_error(RefusalCode.OTHER_AGENT, "Another client controls the robot.", advice)
        self._controlling_session = session
