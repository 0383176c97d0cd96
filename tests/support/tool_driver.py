"""Calls the external tools of a simulated core in this process, without recording an episode."""

from typing import Any

from agents.tools.base import RobotTool
from agents.tools.context import ToolContext
from agents.tools.registry import EXTERNAL_TOOLS, parse_tool_call
from agents.tools.result import JsonObject, ToolResult
from app.core.application_core import ApplicationCore
from backend.common.errors import RefusedError
from backend.events.conversation import ToolCalled, ToolResultReturned
from hardware.sim.ground_truth import GroundTruth


class ToolDriver:
    """An external agent that knows from ground truth where to point. It emits each call and result."""

    def __init__(self, core: ApplicationCore) -> None:
        self.core = core
        self.ground_truth = GroundTruth(core.devices)
        # As "outside", the first motion after a released stop would wait for the operator.
        self._context = ToolContext(core.proposal_service, core.supervisor, "agent")

    def call_tool(self, tool_name: str, /, **arguments: Any) -> JsonObject:
        """Run a tool with the `arguments` that are not None, and return its data or refusal."""
        arguments = {name: argument for name, argument in arguments.items() if argument is not None}
        self.core.event_bus.emit(ToolCalled("", "", tool_name, arguments))
        tool = parse_tool_call(EXTERNAL_TOOLS, tool_name, arguments)
        assert isinstance(tool, RobotTool)
        try:
            result = tool.run_call(self._context)
        except RefusedError as error:
            result = ToolResult.from_refusal(error.refusal)
        self.core.event_bus.emit(ToolResultReturned("", "", result.json_text, (), result.refusal_code))
        return result.data

    def execute_plan(self, plan_result: JsonObject) -> JsonObject:
        """Execute the first passing candidate of `plan_result`, or return `plan_result` without one."""
        ref = find_passing_ref(plan_result)
        return plan_result if ref is None else self.call_tool("execute", ref=ref)

    def select_object(self, object_name: str) -> str | None:
        """Look, and return the ref of a new selection of `object_name`, or None if it is not visible."""
        self.call_tool("look")
        for camera in self.core.devices.cameras:
            if pixel := self.ground_truth.find_object_pixel(object_name, camera):
                selection_result = self.call_tool("select", camera=camera, u=pixel[0], v=pixel[1])
                if "selected" in selection_result:
                    return str(selection_result["selected"]["ref"])
        return None


def find_passing_ref(plan_result: JsonObject) -> str | None:
    """Return the ref of the first passing candidate in the result of a planning tool, or None."""
    return next(
        (candidate["ref"] for candidate in plan_result.get("candidates", ()) if candidate["ok"]), None
    )
