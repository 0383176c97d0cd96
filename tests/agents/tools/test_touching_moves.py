"""A move that may touch its target runs under a force guard."""

import pytest

from agents.tools.context import ToolContext
from agents.tools.registry import TOOLS, parse_tool_call
from tests.support.supervisor_harness import open_supervisor_harness

FIXED_BLOCK_TASK = """
instruction = "Press on the red block."
[objects."red block"]
size_m = [0.08, 0.08, 0.06]
colour = "red"
fixed = true
position_m = [0.5, 0]
[objects."green cube"]
colour = "green"
position_m = [0.5, 0.3]
[[success]]
object = "green cube"
relation = "on"
of = "red block"
"""


@pytest.mark.parametrize("tool_name", ["step", "plan_pose"])
def test_touching_move_into_fixed_block_stops_below_force_limit(tmp_path, tool_name):
    task_path = tmp_path / "fixed-block.toml"
    task_path.write_text(FIXED_BLOCK_TASK)
    with open_supervisor_harness("auto", str(task_path)) as harness:
        context = ToolContext(harness.proposal_service, harness.supervisor)

        def call_tool(name, **arguments):
            return parse_tool_call(TOOLS, name, arguments).run_call(context).data

        def move_to(at, **arguments):
            plan_result = call_tool("plan_pose", purpose="move", at=at, width_mm=0, **arguments)
            return call_tool("execute", ref=plan_result["candidates"][0]["ref"])

        block_id = harness.select_object("red block").id
        move_to("[500, 0, 200]")
        if tool_name == "step":
            result = call_tool("step", dz_mm=-150, touching=block_id)
        else:
            result = move_to(f"{block_id}.top + 20 * down", touching=block_id)
        assert "refused" not in result
        assert (
            8
            <= result["receipt"]["peak_force_n"]
            < harness.proposal_service.robot.cell.limits.unexpected_force_n
        )
