"""Whole episodes with the built-in planner: alone, and answering the real SDK on loopback."""

from types import SimpleNamespace

import pytest

from agents.settings import POINTER_LABEL, AgentSettings
from backend.events.commands import ForkEpisodeCommand, RunEpisodeCommand
from backend.events.conversation import AgentResultReported, ContextOpened, ToolCalled, ToolResultReturned
from backend.events.robot import ApprovalRequested, MotionFinished
from tests.support.agent_harness import open_agent_harness
from tests.support.messages_server import FAKE_API_KEY
from tests.support.tokens import count_episode_tokens
from tests.support.user_directories import isolate_user_directories

BUILTIN_COMMAND = RunEpisodeCommand("press-button", 2, agent="builtin")


def test_episode_pick_and_place_stays_within_call_and_token_bounds(harness):
    token_usage = count_episode_tokens(harness.core, "pick-place", 0, AgentSettings())
    assert token_usage.is_success
    assert token_usage.is_append_only
    assert token_usage.call_count <= 5
    assert token_usage.input_token_count <= 20_000
    assert len(harness.get_events(ApprovalRequested)) == 2
    assert [event.role for event in harness.get_events(ContextOpened)] == ["main", "grasp", "place"]


@pytest.mark.slow
def test_episode_single_agent_without_generator_succeeds_in_small_context(harness):
    harness.core.proposal_service.set_generator_enabled(False)
    token_usage = count_episode_tokens(
        harness.core, "stack-cube", 1, AgentSettings(single_agent=True, context_tokens=9000)
    )
    assert token_usage.is_success
    assert token_usage.is_append_only
    assert token_usage.context_count > 1
    assert {event.role for event in harness.get_events(ContextOpened)} == {"main"}
    assert "plan_pose" in [event.name for event in harness.get_events(ToolCalled)]


@pytest.fixture(scope="module")
def run_builtin_episode(low_resolution_core, tmp_path_factory):
    """Return a function that runs a successful episode, and returns its path and tool result texts."""

    def run_episode(command):
        with (
            isolate_user_directories(),
            pytest.MonkeyPatch.context() as monkeypatch,
            open_agent_harness(low_resolution_core, monkeypatch) as harness,
        ):
            ended_event = harness.core.run_episode(command, tmp_path_factory.mktemp("builtin"))
        assert ended_event.outcome == "success"
        return ended_event.path, [event.text for event in harness.get_events(ToolResultReturned)]

    return run_episode


@pytest.fixture(scope="module")
def builtin_parent(run_builtin_episode):
    return run_builtin_episode(BUILTIN_COMMAND)


@pytest.mark.slow
@pytest.mark.parametrize("is_fork", [False, True])
def test_episode_rerun_or_fork_returns_identical_results(run_builtin_episode, builtin_parent, is_fork):
    parent_path, expected_texts = builtin_parent
    _, result_texts = run_builtin_episode(ForkEpisodeCommand(parent_path, 1) if is_fork else BUILTIN_COMMAND)
    assert result_texts == expected_texts


@pytest.fixture(scope="module")
def model_fork(low_resolution_core):
    """Run a model's episode and its successful fork. Collect the requests, events and written files."""
    with (
        isolate_user_directories() as root_directory,
        pytest.MonkeyPatch.context() as monkeypatch,
        open_agent_harness(low_resolution_core, monkeypatch) as harness,
    ):
        output_directory = root_directory / "episodes"
        parent = harness.core.run_episode(
            RunEpisodeCommand("press-button", 3, agent="claude"), output_directory
        )
        parent_request_count = len(harness.server.requests)
        fork = harness.core.run_episode(ForkEpisodeCommand(parent.path, 1), output_directory)
        assert fork.outcome == "success"
        return SimpleNamespace(
            parent_requests=harness.server.requests[:parent_request_count],
            fork_requests=harness.server.requests[parent_request_count:],
            events=[entry.event for entry in harness.entries],
            file_contents=[path.read_bytes() for path in root_directory.rglob("*") if path.is_file()],
        )


def test_fork_model_agent_resends_identical_requests(model_fork):
    assert model_fork.fork_requests == model_fork.parent_requests[3:]


def test_episode_and_fork_record_no_api_key(model_fork):
    assert len(model_fork.file_contents) >= 2
    assert not any(FAKE_API_KEY.encode() in content for content in model_fork.file_contents)
    assert FAKE_API_KEY not in repr(
        [event for event in model_fork.events if "conversation" in event.__module__]
    )


@pytest.mark.parametrize(
    ("instruction", "code", "expected_text"),
    [
        ("Fold the towel.", "not_understood", "fold the towel"),
        ("Put the green cube in the blue bowl.", None, "green cube"),
        ("Put the red cube in the yellow bin.", None, "yellow bin"),
    ],
)
def test_builtin_agent_impossible_instruction_reports_cause_without_motion(
    harness, instruction, code, expected_text
):
    assert harness.create_runtime(agent="builtin").run_episode(instruction).error_code == code
    assert expected_text in harness.get_events(AgentResultReported)[0].summary
    assert not harness.get_events(MotionFinished)


def test_pointer_agent_is_labeled_and_receives_only_a_pixel(low_resolution_harness, tmp_path):
    harness = low_resolution_harness
    run_command = RunEpisodeCommand("press-button", 1, "Press the doorbell.", "pointer")
    assert harness.core.run_episode(run_command, tmp_path).outcome == "success"
    assert all(event.model_label == POINTER_LABEL for event in harness.get_events(ContextOpened))
    assert harness.get_events(ToolCalled)[1].name == "point"
    assert list(harness.get_tool_results()[0]) == ["pixel"]
