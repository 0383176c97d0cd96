"""The tool reference as Markdown. `python -m agents.tools.reference` prints it for docs/tools.md."""

import json
from collections.abc import Mapping

from agents.tools.base import SUBAGENT_ROLES, AgentTool
from agents.tools.registry import EXTERNAL_TOOLS, TOOLS
from agents.tools.result import JsonObject


def format_tool_reference(tools: Mapping[str, type[AgentTool]] = TOOLS) -> str:
    """Format `tools` as Markdown, with one section for each tool."""
    return "\n\n".join(_format_tool(name, tool_class) for name, tool_class in tools.items())


def _format_tool(name: str, tool_class: type[AgentTool]) -> str:
    roles = (
        {"subagents", *(tool_class.roles - SUBAGENT_ROLES)}
        if tool_class.roles >= SUBAGENT_ROLES
        else tool_class.roles
    )
    caller_roles = sorted(roles) + (["outside"] if name in EXTERNAL_TOOLS else [])
    access_text = f"Callers: {', '.join(caller_roles)}." + (
        " It is read-only." if tool_class.is_read_only else ""
    )
    lines = [f"### {name}", "", tool_class.get_description(), access_text]
    schema = tool_class.build_input_schema()
    if schema["properties"]:
        lines += ["", "| Argument | Description |", "|---|---|"]
    lines += [
        _format_argument(argument_name, field_schema, argument_name in schema.get("required", ()))
        for argument_name, field_schema in schema["properties"].items()
    ]
    return "\n".join(lines)


def _format_argument(name: str, field_schema: JsonObject, is_required: bool) -> str:
    notes = [field_schema.get("description", "")]
    if "enum" in field_schema:
        notes.append("one of " + ", ".join(f"`{value}`" for value in field_schema["enum"]))
    if "default" in field_schema:
        notes.append(f"default: `{json.dumps(field_schema['default'])}`")
    return f"| `{name}`{' (required)' if is_required else ''} | {'; '.join(filter(None, notes))} |"


if __name__ == "__main__":
    print(format_tool_reference())
