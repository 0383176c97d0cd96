"""An agent runtime on a simulated cell, using the real SDK against the loopback Messages API server."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from agents.runtime.harness import AgentHarness
from agents.settings import AgentSettings
from app.core.application_core import open_core
from backend.config.cell import load_cell
from backend.events.commands import LoadTaskCommand, ReleaseStopCommand
from backend.events.conversation import ToolResultReturned
from tests.support.messages_server import FAKE_API_KEY, FakeMessagesServer
from tests.support.model_server import play_builtin_planner
from tests.support.supervisor_harness import get_low_resolution_cell

PICK_PLACE_INSTRUCTION = "Put the red cube in the blue bowl."


def build_tool_call(name, **arguments):
    """Build a `tool_use` content block."""
    return {"type": "tool_use", "name": name, "input": arguments}


def build_failure_call(**extra_arguments):
    """Build a `finish` tool call that reports failure."""
    return build_tool_call("finish", outcome="failure", summary="Given up.", **extra_arguments)


def build_delegate_call(role, goal="Do it."):
    """Build a `delegate` tool call for `role`."""
    return build_tool_call("delegate", role=role, goal=goal, todo=["the rest"])


def create_scripted_responder(*turns):
    """Return a responder that plays `turns`: each is a block, a list, or a function of the request."""
    remaining_turns = iter(turns)
    id_counter = itertools.count()

    def build_response(request):
        turn = next(remaining_turns)
        turn = turn(request) if callable(turn) else turn
        blocks = turn if isinstance(turn, list) else [turn]
        return [
            block | {"id": f"t{next(id_counter)}"} if block["type"] == "tool_use" else block
            for block in blocks
        ]

    return build_response


def parse_initial_message(request):
    """Parse the JSON in the first message of a model request."""
    return json.loads(request["messages"][0]["content"][0]["text"])


class AgentTestHarness:
    """A core, a loopback model server, and a log of the emitted events."""

    def __init__(self, core, server):
        self.core = core
        self.server = server
        self.entries = []

    def get_events(self, event_type):
        """Return the recorded events of `event_type`, in order."""
        return [entry.event for entry in self.entries if isinstance(entry.event, event_type)]

    def get_tool_results(self):
        """Return the parsed JSON result of each tool call."""
        return [json.loads(event.text) for event in self.get_events(ToolResultReturned)]

    def get_refusal_codes(self):
        """Return the refusal code of each tool call."""
        return [event.refusal_code for event in self.get_events(ToolResultReturned)]

    def create_runtime(self, *turns, agent="claude", playbook=None, has_operator=False, **settings):
        """Create an agent runtime whose model plays `turns`, or is the built-in planner if there are none."""
        self.server.responder = create_scripted_responder(*turns) if turns else play_builtin_planner
        agent_settings = AgentSettings(retry_wait_s=0, **settings)
        core = self.core
        return AgentHarness(
            core.proposal_service,
            core.supervisor,
            agent,
            agent_settings,
            playbook or {},
            core.devices.simulator.check_success,
            None,
            has_operator,
        )

    def run_agent(self, *turns, **options):
        """Run the pick and place instruction to completion with the scripted `turns`."""
        return self.create_runtime(*turns, **options).run_episode(PICK_PLACE_INSTRUCTION)

    @contextmanager
    def run_in_background(self, runtime):
        """Run `runtime` on a worker thread and yield its future. Cancel it on exit."""
        with ThreadPoolExecutor(1) as executor:
            try:
                yield executor.submit(runtime.run_episode, PICK_PLACE_INSTRUCTION)
            finally:
                runtime.cancel_episode()


@pytest.fixture(scope="module")
def core():
    """Open a simulated core in auto mode, shared by the tests of a module."""
    with open_core(load_cell(), approval_mode="auto") as opened_core:
        yield opened_core


@pytest.fixture(scope="module")
def low_resolution_core():
    """Like `core`, with cameras that halve the time of an episode."""
    with open_core(get_low_resolution_cell(), approval_mode="auto") as opened_core:
        yield opened_core


@contextmanager
def open_agent_harness(core, monkeypatch):
    """Reset the pick and place task and yield a harness. Fail if the server rejected a request."""
    core.handle_command(ReleaseStopCommand())
    core.supervisor.set_approval_mode("auto")
    core.proposal_service.set_generator_enabled(True)
    core.handle_command(LoadTaskCommand("pick-place", 0))
    with FakeMessagesServer() as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", FAKE_API_KEY)
        test_harness = AgentTestHarness(core, server)
        unsubscribe = core.event_bus.subscribe(test_harness.entries.append)
        yield test_harness
        unsubscribe()
    assert server.rejections == []


@pytest.fixture
def harness(core, monkeypatch):
    """Yield a harness on the built-in cell."""
    with open_agent_harness(core, monkeypatch) as test_harness:
        yield test_harness


@pytest.fixture
def low_resolution_harness(low_resolution_core, monkeypatch):
    """Yield a harness for tests that depend on neither pixel coordinates nor image sizes."""
    with open_agent_harness(low_resolution_core, monkeypatch) as test_harness:
        yield test_harness
