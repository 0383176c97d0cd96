"""Episodes through each provider's SDK: success, pixel conventions, roles and context overflow."""

import json

import pytest

from agents.settings import AgentSettings
from agents.tools.context import ToolContext
from agents.tools.pixels import ImageConvention
from agents.tools.registry import TOOLS, parse_tool_call
from app.core.application_core import open_core
from backend.config.cell import CellConfig, load_cell
from backend.events.commands import ForkEpisodeCommand, LoadTaskCommand, RunEpisodeCommand
from backend.events.conversation import ContextClosed, ContextOpened
from backend.events.robot import ObjectSelected, ObjectsListed
from tests.support.agent_harness import build_delegate_call, build_failure_call, build_tool_call
from tests.support.messages_server import count_tokens
from tests.support.model_services import (
    build_endpoint_settings,
    create_call_responder,
    open_model_service,
    write_settings,
)


@pytest.mark.slow
def test_episode_with_other_provider_for_each_role_clicks_listed_pixels(harness, tmp_path):
    with open_model_service("openai") as main_server, open_model_service("gemini") as grasp_server:
        roles = {
            "grasp": build_endpoint_settings(grasp_server),
            "place": build_endpoint_settings(harness.server),
        }
        write_settings(build_endpoint_settings(main_server) | {"roles": roles})
        ended_event = harness.core.run_episode(RunEpisodeCommand("pick-place", 0, agent="model"), tmp_path)
    assert ended_event.outcome == "success"
    assert [event.provider_name for event in harness.get_events(ContextOpened)] == [
        "openai-responses",
        "openai-chat",
        "anthropic",
    ]
    listed_pixels = [
        (click.camera, click.u, click.v)
        for event in harness.get_events(ObjectsListed)
        for selection in event.selections
        for click in selection.clicks
    ]
    clicks = [event.selection.clicks[0] for event in harness.get_events(ObjectSelected)]
    assert len(clicks) == 2
    assert all((click.camera, click.u, click.v) in listed_pixels for click in clicks)
    assert "0 to 1000" in grasp_server.requests[0]["messages"][0]["content"]


@pytest.mark.slow
def test_fork_with_other_provider_continues_in_new_contexts(harness, tmp_path):
    write_settings(build_endpoint_settings(harness.server) | {"api_key_env": "ANTHROPIC_API_KEY"})
    parent = harness.core.run_episode(RunEpisodeCommand("pick-place", 1, agent="model"), tmp_path)
    with open_model_service("openrouter") as server:
        write_settings(build_endpoint_settings(server))
        assert harness.core.run_episode(ForkEpisodeCommand(parent.path, 2), tmp_path).outcome == "success"
    assert "so_far" in json.loads(server.requests[0]["messages"][1]["content"][0]["text"])


def test_harness_context_overflow_continues_in_new_context(harness):
    def look_and_limit_context(request):
        harness.server.context_limit = count_tokens(request) + 1000
        return build_tool_call("look")

    run_result = harness.run_agent(look_and_limit_context, build_failure_call())
    assert run_result.error_code is None
    assert [event.outcome for event in harness.get_events(ContextClosed)] == ["continued", "failure"]


def test_harness_overflow_of_first_message_ends_episode(harness):
    harness.server.context_limit = 100
    assert harness.run_agent(build_failure_call()).error_code == "model_fault"
    assert len(harness.server.requests) == 1


def test_role_with_own_effort_and_model_applies_to_that_role_only(harness):
    roles = {"locate": {"model": "claude-sonnet-5-6", "effort": "low"}}
    report = create_call_responder("report", outcome="done", cause="Seen.")
    harness.run_agent(build_delegate_call("locate"), report, build_failure_call(), roles=roles)
    assert [
        (request["model"], request["output_config"]["effort"]) for request in harness.server.requests[:2]
    ] == [
        (AgentSettings().model, "medium"),
        ("claude-sonnet-5-6", "low"),
    ]


@pytest.fixture(scope="module")
def full_hd_core():
    cell_data = load_cell().model_dump()
    cell_data["cameras"] = {"front": cell_data["cameras"]["front"] | {"width": 1920, "height": 1080}}
    with open_core(CellConfig.model_validate(cell_data)) as core:
        core.handle_command(LoadTaskCommand("pick-place", 0))
        yield core


def test_mark_at_same_image_position_gives_same_point_in_every_convention(full_hd_core):
    context = ToolContext(full_hd_core.proposal_service, full_hd_core.supervisor)
    points_mm = []
    for convention in (
        ImageConvention(),
        ImageConvention(max_long_side_px=1568, max_pixel_count=1_150_000),
        ImageConvention(max_short_side_px=768, is_normalized=True),
    ):
        context.image_convention = convention
        (image,) = context.build_scene_view().images
        width, height = (1000, 1000) if convention.is_normalized else (image.width, image.height)
        pixel = {"camera": "front", "u": round(0.4 * width), "v": round(0.7 * height)}
        points_mm.append(parse_tool_call(TOOLS, "mark", pixel).run_call(context).data["point_mm"])
        projection = parse_tool_call(TOOLS, "project", {"point": str(points_mm[-1])}).run_call(context).data
        assert [projection["pixels"]["front"][axis] for axis in "uv"] == pytest.approx(
            [pixel["u"], pixel["v"]], abs=1
        )
    assert points_mm[1:] == [pytest.approx(points_mm[0], abs=3)] * 2
