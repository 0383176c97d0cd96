"""Starts and stops the tool server for external agents."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from app.core.episode_manager import EpisodeManager
from backend.common.errors import make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.events.robot import EpisodeStarted, ToolServerStateChanged
from backend.proposals.service import ProposalService
from backend.supervisor.supervisor import Supervisor

if TYPE_CHECKING:
    from agents.external.dispatcher import ExternalCallDispatcher


class ExternalAgentService:
    """Owner of the tool server. Calls `end_episode` when an external agent finishes."""

    def __init__(
        self,
        proposal_service: ProposalService,
        supervisor: Supervisor,
        episode_manager: EpisodeManager,
        end_episode: Callable[[], None],
        is_routine_running: Callable[[], bool],
    ) -> None:
        self._proposal_service = proposal_service
        self._supervisor = supervisor
        self._episode_manager = episode_manager
        self._end_episode = end_episode
        self._is_routine_running = is_routine_running
        self._server_stack: ExitStack | None = None
        self.dispatcher: ExternalCallDispatcher | None = None  # set once serving has started
        self.on_finish: Callable[[], None] = lambda: None

    def set_serving(self, is_enabled: bool) -> None:
        """Start or stop the tool server, and emit the new state."""
        if is_enabled and self._server_stack is None:
            from agents.external.server import serve_tools

            self.dispatcher = dispatcher = self.create_dispatcher()
            stack = ExitStack()
            stack.enter_context(
                serve_tools(
                    dispatcher, lambda cause: self._supervisor.latch_stop(cause, RefusalCode.INTERNAL)
                )
            )
            self._server_stack = stack
        elif not is_enabled and self._server_stack:
            self._server_stack.close()
            self._server_stack = None
        self._proposal_service.event_bus.emit(ToolServerStateChanged(is_enabled))

    def create_dispatcher(self) -> ExternalCallDispatcher:
        """Create an entry point for tool calls, which records them in this core's episodes."""
        from agents.external.dispatcher import ExternalCallDispatcher

        return ExternalCallDispatcher(
            self._proposal_service,
            self._supervisor,
            self._begin_episode,
            self._finish_episode,
            self._episode_manager.is_attended,
            lambda: self._episode_manager.get_playbook().routines,
        )

    def _begin_episode(self) -> EpisodeStarted:
        if self._episode_manager.harness:
            raise make_refused_error(
                RefusalCode.AGENT_DRIVING, "Posedeck's own agent is driving.", "Wait until its episode ends."
            )
        if self._is_routine_running():
            raise make_refused_error(
                RefusalCode.OPERATOR_DRIVING, "The operator is running a routine.", "Wait, then look again."
            )
        return self._episode_manager.begin_manual_episode("outside")

    def _finish_episode(self) -> None:
        self._episode_manager.wait_for_task_result()
        self._proposal_service.world_model.capture_observation()
        self._end_episode()
        self.on_finish()
