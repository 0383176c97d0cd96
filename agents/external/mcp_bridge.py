"""A stdio MCP server that forwards tool calls to the tool socket."""

import contextlib
import importlib.metadata
import itertools
import json
from typing import Any

import anyio
import anyio.to_thread
from mcp import types
from mcp.server import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from agents.external.client import NotServingError, Robot
from agents.external.workspace import fetch_served_robot
from agents.tools.body_card import format_robot_description
from agents.tools.registry import EXTERNAL_TOOLS, select_cell_tools
from backend.robot.model import RobotModel

MAX_INSTRUCTION_BYTES = 2000  # Claude Code truncates a server's instructions at about 2 KB.
_PROGRESS_INTERVAL_S = 2.0
_INTRODUCTION = (
    "These tools operate a robot arm. Call `manual` before any other: it has the rules, the workflow and "
    "the robot's body card. Units are mm, degrees and newtons. A result with `refused` gives the cause and "
    "what to try next."
)


class McpBridge:
    """MCP request handlers that share one connection, so an envelope ends when the client exits."""

    def __init__(self) -> None:
        self._connection: Robot | None = None
        self._call_lock = anyio.Lock()
        self._arm_names: tuple[str, ...] = ()

    def create_server(self, robot: RobotModel | None) -> Server[Any]:
        """Create an MCP server with these handlers, whose instructions describe `robot`."""
        self._arm_names = robot.cell.manipulator_names if robot else ()
        return Server(
            "posedeck",
            version=importlib.metadata.version("posedeck"),
            instructions=build_instructions(robot),
            on_list_tools=self.list_tools,
            on_call_tool=self.call_tool,
        )

    def close(self) -> None:
        """Close the connection to the tool server, which cancels its call."""
        if self._connection:
            self._connection.close()
            self._connection = None

    async def list_tools(self, _context: object, _params: object) -> types.ListToolsResult:
        """Return the MCP definitions of the tools available to external agents."""
        tools = [
            types.Tool(
                name=name,
                description=tool_class.get_description(),
                input_schema=tool_class.build_input_schema(self._arm_names),
                annotations=types.ToolAnnotations(
                    read_only_hint=tool_class.is_read_only,
                    destructive_hint=not (tool_class.is_read_only or tool_class.is_passive),
                ),
            )
            for name, tool_class in select_cell_tools(EXTERNAL_TOOLS, self._arm_names).items()
        ]
        return types.ListToolsResult(tools=tools)

    async def call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        """Forward one call to the tool server and convert its response to MCP content."""
        async with anyio.create_task_group() as task_group:
            task_group.start_soon(_report_progress, context)
            try:
                async with self._call_lock:
                    response = await self._send_request(
                        {"tool": params.name, "arguments": params.arguments or {}}
                    )
            except NotServingError as error:
                return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
            finally:
                task_group.cancel_scope.cancel()
        text = json.dumps(response["result"], separators=(",", ":"), ensure_ascii=False)
        content: list[Any] = [types.TextContent(text=text)]
        for image in response["images"]:
            content.append(types.TextContent(text=image["caption"]))
            content.append(types.ImageContent(data=image["data"], mime_type=image["media_type"]))
        # Claude Code keeps only the first block of an error result. The text still says "refused".
        is_error = "refused" in response["result"] and not response["images"]
        return types.CallToolResult(content=content, is_error=is_error)

    async def _send_request(self, request: dict[str, Any]) -> dict[str, Any]:
        self._connection = connection = self._connection or Robot()
        try:
            return await anyio.to_thread.run_sync(connection.exchange, request, abandon_on_cancel=True)
        except BaseException:  # On cancellation or disconnection, closing the socket cancels the call.
            self.close()
            raise


def build_instructions(robot: RobotModel | None) -> str:
    """Return the server's instructions, with the body card of `robot` if all of it fits."""
    full_text = f"{_INTRODUCTION}\n\n{format_robot_description(robot)}" if robot else _INTRODUCTION
    return full_text if len(full_text.encode()) <= MAX_INSTRUCTION_BYTES else _INTRODUCTION


async def _report_progress(context: ServerRequestContext[Any]) -> None:
    """Notify the client until canceled, because clients abandon a call that stays silent."""
    for count in itertools.count(1):
        await anyio.sleep(_PROGRESS_INTERVAL_S)
        elapsed_s = count * _PROGRESS_INTERVAL_S
        message = f"Waiting for approval, or for the motion or plan to finish ({elapsed_s:g} s)."
        await context.session.report_progress(elapsed_s, message=message)


async def _run_server() -> None:
    with contextlib.closing(McpBridge()) as bridge:
        server = bridge.create_server(fetch_served_robot())
        async with stdio_server() as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())


def serve_mcp() -> None:
    """Serve MCP on stdin and stdout until the client disconnects."""
    anyio.run(_run_server)
