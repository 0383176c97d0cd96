"""The MCP server's results, instructions, progress and hints, through the real client in this process."""

import anyio
import pytest
from mcp import Client

from agents.external import mcp_bridge
from agents.tools.body_card import format_robot_description
from backend.config.base import AxisAlignedBox
from backend.config.cell import load_cell
from backend.events import commands
from backend.events.robot import ApprovalRequested
from backend.robot.model import RobotModel
from tests.support.supervisor_harness import open_supervisor_harness


@pytest.fixture
def harness():
    with open_supervisor_harness("ask") as harness:
        harness.core.handle_command(commands.SetToolServerCommand(True))
        yield harness


def run_with_client(use_client):
    async def run_client():
        bridge = mcp_bridge.McpBridge()
        try:
            async with Client(bridge.create_server(None)) as client:
                return await use_client(client)
        finally:
            bridge.close()

    return anyio.run(run_client)


@pytest.mark.parametrize(("position", "has_card"), [("[2000, 0, 300]", True), ("nowhere", False)])
def test_call_tool_refusal_is_an_error_only_without_images(harness, position, has_card):
    result = run_with_client(
        lambda client: client.call_tool("plan_pose", {"purpose": "move", "at": position})
    )
    assert "refused" in result.content[0].text
    assert (result.content[-1].type == "image", result.is_error) == (has_card, not has_card)


def test_call_tool_waiting_for_approval_reports_progress(harness, monkeypatch):
    monkeypatch.setattr(mcp_bridge, "_PROGRESS_INTERVAL_S", 0.05)

    async def reject_pending_proposal(progress, total, message):
        for event in harness.get_events(ApprovalRequested):
            harness.core.handle_command(commands.RejectProposalCommand(event.proposal_id))

    result = run_with_client(
        lambda client: client.call_tool("step", {"dz_mm": -5}, progress_callback=reject_pending_proposal)
    )
    assert '"rejected"' in result.content[0].text


def test_manual_tool_returns_whole_body_card(harness):
    result = run_with_client(lambda client: client.call_tool("manual", {}))
    assert format_robot_description(harness.proposal_service.robot).splitlines()[-1] in result.content[0].text


def test_list_tools_marks_only_observing_tools_as_read_only():
    tools = run_with_client(lambda client: client.list_tools()).tools
    read_only_names = {tool.name for tool in tools if tool.annotations.read_only_hint}
    assert read_only_names == {"manual", "look", "zoom", "project", "calculate", "state"}


@pytest.mark.parametrize(("box_count", "has_body_card"), [(1, True), (30, False)])
def test_build_instructions_never_truncates_body_card(box_count, has_body_card):
    box = AxisAlignedBox(name="post", min_m=(0.3, 0.3, 0), max_m=(0.35, 0.4, 0.5))
    robot = RobotModel(load_cell().model_copy(update={"keep_out": (box,) * box_count}))
    instructions = mcp_bridge.build_instructions(robot)
    assert len(instructions.encode()) <= 2048
    assert (format_robot_description(robot) in instructions) == ("# Body" in instructions) == has_body_card
