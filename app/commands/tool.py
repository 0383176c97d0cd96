"""The `posedeck tool` command: calls one tool on a running tool server, or lists the tools."""

import json
from pathlib import Path
from typing import Any

import click

from agents.external.client import Robot
from app.cli_options import DIRECTORY_PATH_TYPE, json_option, print_json
from backend.common.refusal_codes import RefusalCode

_USAGE_ERROR_CODES = (RefusalCode.UNKNOWN_TOOL, RefusalCode.BAD_ARGUMENTS, RefusalCode.BAD_REQUEST)


@click.command("tool")
@click.argument("name", required=False)
@click.argument("arguments", metavar="[JSON]", default="{}")
@click.option("--out", "output_directory", type=DIRECTORY_PATH_TYPE, help="The directory for its images.")
@click.option(
    "--timeout",
    "timeout_s",
    type=click.IntRange(1, 86_400),
    metavar="SECONDS",
    help="Cancel the call after this timeout.",
)
@json_option
@click.pass_context
def tool_command(
    ctx: click.Context,
    name: str | None,
    arguments: str,
    output_directory: Path | None,
    timeout_s: int | None,
    as_json: bool,
) -> None:
    """Call one tool of a serving Posedeck. Prints JSON, or with no name, the list of tools."""
    if name is None:
        _print_tool_list(as_json)
        return
    try:
        parsed_arguments = json.loads(arguments)
    except (ValueError, RecursionError) as error:
        raise click.UsageError(
            f'The arguments must be a JSON object, such as \'{{"ref": "p1"}}\': {error}.'
        ) from error
    with Robot(output_directory, timeout_s, one_shot=True) as client:
        result = client.save_images(client.exchange({"tool": name, "arguments": parsed_arguments}))
    print_json(result)
    if "refused" in result:
        ctx.exit(2 if result["refused"]["code"] in _USAGE_ERROR_CODES else 1)


def _print_tool_list(as_json: bool) -> None:
    from agents.external.workspace import fetch_served_robot
    from agents.tools.registry import EXTERNAL_TOOLS, build_tool_schemas

    robot = fetch_served_robot()
    tools: list[dict[str, Any]] = [
        schema | {"read_only": EXTERNAL_TOOLS[schema["name"]].is_read_only}
        for schema in build_tool_schemas(EXTERNAL_TOOLS, robot.cell.manipulator_names if robot else ())
    ]
    if as_json:
        print_json({"tools": tools})
        return
    for tool in tools:
        click.echo(f"{tool['name']}{'' if tool['read_only'] else ' (acts)'}: {tool['description']}")
        for parameter_name, parameter_schema in tool["input_schema"]["properties"].items():
            type_text = (
                "|".join(parameter_schema["enum"])
                if "enum" in parameter_schema
                else parameter_schema.get("type", "")
            )
            required_or_default = (
                "required"
                if parameter_name in tool["input_schema"].get("required", ())
                else parameter_schema.get("default")
            )
            details_text = "; ".join(
                str(detail)
                for detail in (type_text, required_or_default, parameter_schema.get("description"))
                if detail
            )
            click.echo(f"    {parameter_name}: {details_text}")
