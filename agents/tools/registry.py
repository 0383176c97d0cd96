"""The tool registry, from which model tool schemas, external tools and the reference are derived."""

from collections.abc import Mapping, Sequence

from pydantic import ValidationError

from agents.tools import contact, coordinated, coordination, manual, motion, perception, planning, routines
from agents.tools.base import AgentTool
from agents.tools.result import JsonObject
from backend.common.errors import make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.common.validation_messages import format_validation_error

# Models receive the tools in this order. To add a tool, subclass `RobotTool` and list it here.
TOOLS: dict[str, type[AgentTool]] = {
    tool_class.name: tool_class
    for tool_class in (
        manual.ManualTool,
        perception.LookTool,
        perception.ZoomTool,
        perception.SelectTool,
        perception.FindTool,
        perception.MarkTool,
        perception.ProjectTool,
        perception.CalculateTool,
        perception.StateTool,
        perception.CaptureTool,
        perception.PointTool,
        perception.NextStepTool,
        planning.PlanGraspTool,
        planning.PlanPlaceTool,
        planning.PlanPressTool,
        planning.PlanPoseTool,
        contact.PlanPushTool,
        contact.PlanSlideTool,
        contact.PlanRotateTool,
        contact.PlanInsertTool,
        contact.PlanWipeTool,
        contact.PlanPourTool,
        contact.PlanPathTool,
        coordinated.PlanHandoverTool,
        coordinated.PlanCarryTool,
        planning.NudgeTool,
        motion.ExecuteTool,
        motion.GoToTool,
        motion.RetractTool,
        motion.GripperTool,
        motion.StepTool,
        motion.EnvelopeTool,
        routines.RunRoutineTool,
        coordination.DelegateTool,
        coordination.ReportTool,
        coordination.RecallTool,
        coordination.AskTool,
        coordination.CheckSuccessTool,
        coordination.FinishTool,
    )
}

EXTERNAL_TOOLS = {name: tool_class for name, tool_class in TOOLS.items() if tool_class.is_external}


def get_tools_for_roles(*roles: str) -> dict[str, type[AgentTool]]:
    """Return the tool classes available to any of `roles`, by tool name."""
    return {name: tool_class for name, tool_class in TOOLS.items() if tool_class.roles.intersection(roles)}


def select_cell_tools(
    tools: Mapping[str, type[AgentTool]], arm_names: Sequence[str]
) -> dict[str, type[AgentTool]]:
    """Return those of `tools` that a cell with the manipulators `arm_names` has."""
    return {name: tool for name, tool in tools.items() if len(arm_names) > 1 or not tool.needs_two_arms}


def build_tool_schemas(
    tools: Mapping[str, type[AgentTool]], arm_names: Sequence[str] = ()
) -> list[JsonObject]:
    """Build the name, description and input schema of `tools`, for a cell that has `arm_names`."""
    return [
        {
            "name": name,
            "description": tool_class.get_description(),
            "input_schema": tool_class.build_input_schema(arm_names),
        }
        for name, tool_class in select_cell_tools(tools, arm_names).items()
    ]


def parse_tool_call(
    tools: Mapping[str, type[AgentTool]], tool_name: str, arguments: object, arm_names: Sequence[str] = ()
) -> AgentTool:
    """Validate `arguments` and return the tool instance. Raises `RefusedError` if invalid."""
    tools = select_cell_tools(tools, arm_names)
    if tool_name not in tools:
        raise make_refused_error(
            RefusalCode.UNKNOWN_TOOL,
            f"Unknown tool {tool_name[:40]!r}.",
            f"Available tools: {', '.join(tools)}.",
        )
    try:
        return tools[tool_name].model_validate(arguments)
    except ValidationError as error:
        argument_names = tools[tool_name].build_input_schema(arm_names)["properties"]
        advice = f"{tool_name} takes: {', '.join(argument_names) or 'no arguments'}."
        raise make_refused_error(RefusalCode.BAD_ARGUMENTS, format_validation_error(error), advice) from error
