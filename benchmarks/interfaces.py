"""Measure the latency of each CLI command, and of each tool through MCP and `posedeck tool`."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from subprocess import PIPE
from typing import Any

import anyio
import click
import numpy as np
import psutil
from mcp import Client, StdioServerParameters

import resources
from agents.playbook.store import PlaybookStore
from backend.robot.arm_loader import load_shipped_arm
from benchmarks.large_inputs import build_crowded_task_toml, build_large_cell_toml

POSEDECK_COMMAND = (sys.executable, str(Path(__file__).parents[1] / "main.py"))


@contextlib.contextmanager
def report_elapsed_time(label: str) -> Iterator[None]:
    """Print the wall time of the enclosed block and the CPU time of all child processes."""

    def get_children_cpu_s() -> float:
        child_processes = psutil.Process().children()
        return sum(os.times()[2:4]) + sum(sum(child.cpu_times()[:4]) for child in child_processes)

    start_wall_s = time.perf_counter()
    start_cpu_s = get_children_cpu_s()
    yield
    click.echo(
        f"{label:<28}{time.perf_counter() - start_wall_s:>8.3f}{get_children_cpu_s() - start_cpu_s:>8.2f}"
    )


def run_cli_command(command: str, *arguments: object, expected_exit_codes: tuple = (0,)) -> str:
    """Run and time a `posedeck` command, and return its stdout. Raise on an unexpected exit code."""
    with report_elapsed_time(command):
        completed_process = subprocess.run(
            [*POSEDECK_COMMAND, *command.split(), *map(str, arguments)], capture_output=True, text=True
        )
    if completed_process.returncode not in expected_exit_codes:
        raise click.ClickException(
            f"{command} exited {completed_process.returncode}: "
            f"{completed_process.stdout}{completed_process.stderr}"
        )
    return completed_process.stdout


def write_input_files(use_large_inputs: bool) -> None:
    """Write the cell, task, obstacle and move files, and create playbook versions."""
    cell_toml, task_toml = (
        (resources.ROOT / file_name).read_text() for file_name in ("cell.toml", "tasks/pick-place.toml")
    )
    if use_large_inputs:
        cell_toml = build_large_cell_toml()
        task_toml = build_crowded_task_toml()
    Path("cell.toml").write_text(cell_toml)
    Path("task.toml").write_text(task_toml)
    rng = np.random.default_rng(0)
    size_factor = 10 if use_large_inputs else 1
    np.save("points.npy", rng.uniform((0.2, -0.45, 0), (0.8, 0.45, 0.1), (100_000 * size_factor, 3)))
    moves = [
        {
            "start_q": load_shipped_arm("panda").home_q.tolist(),
            "position_m": goal_m,
            "quaternion_xyzw": [1, 0, 0, 0],
        }
        for goal_m in rng.uniform((0.3, -0.3, 0.05), (0.7, 0.3, 0.5), (100 * size_factor, 3)).tolist()
    ]
    Path("moves.json").write_text(json.dumps({"obstacles": "points.npy", "moves": moves}))
    playbooks = PlaybookStore()
    for lesson_index in range(20 * size_factor):
        base_playbook = playbooks.get_active_playbook()
        playbooks.adopt_edit(base_playbook.add_lesson("grasp", f"Lesson {lesson_index}."), base_playbook, "")


async def call_all_tools(step_count: int) -> tuple[str, str]:
    """Run a pick and place with every tool except `find`. Return a capture path and a pixel in it."""
    server_parameters = StdioServerParameters(
        command=POSEDECK_COMMAND[0], args=[POSEDECK_COMMAND[1], "mcp"], env=dict(os.environ)
    )
    async with contextlib.AsyncExitStack() as exit_stack:
        with report_elapsed_time("mcp: connect, list tools"):
            client = await exit_stack.enter_async_context(Client(server_parameters))
            await client.list_tools()

        async def call_timed_tool(
            tool_name: str, label_suffix: str | None = "", **arguments: object
        ) -> dict[str, Any]:
            with (
                contextlib.nullcontext()
                if label_suffix is None
                else report_elapsed_time(f"mcp: {tool_name} {label_suffix}")
            ):
                result = await client.call_tool(tool_name, arguments)
            if result.is_error:
                raise click.ClickException(f"{tool_name}: {result.content[0].text[:500]}")
            return json.loads(result.content[0].text)

        await call_timed_tool("look", "(first)")
        run_cli_command("tool state")
        run_cli_command("tool look")
        pixels_by_color = {
            listed_object["colour"]: listed_object["pixel"]
            for listed_object in (await call_timed_tool("look", "(again)"))["objects"]
        }
        cube_pixel, bowl_pixel = (
            dict(zip(("camera", "u", "v"), pixels_by_color[color_name], strict=True))
            for color_name in ("red", "blue")
        )
        await call_timed_tool("state")
        await call_timed_tool("manual")
        await call_timed_tool("zoom", **cube_pixel)
        await call_timed_tool("mark", **cube_pixel)
        await call_timed_tool("project", point="m1")
        await call_timed_tool("calculate", expression="distance(m1, tcp)")
        capture_paths = (await call_timed_tool("capture"))["captures"]
        destination_ref = (await call_timed_tool("select", **bowl_pixel))["selected"]["ref"]
        await call_timed_tool("plan_press", "(first plan)", **cube_pixel)
        await call_timed_tool("plan_pose", purpose="move", at="tcp + 50*up")
        grasp_ref = (await call_timed_tool("plan_grasp", **cube_pixel))["candidates"][0]["ref"]
        grasp_ref = (await call_timed_tool("nudge", ref=grasp_ref, dz_mm=1))["candidates"][0]["ref"]
        await call_timed_tool("execute", "(grasp)", ref=grasp_ref)
        place_ref = (await call_timed_tool("plan_place", ref=destination_ref))["candidates"][0]["ref"]
        await call_timed_tool("execute", "(place)", ref=place_ref)
        await call_timed_tool("go_to")
        await call_timed_tool("gripper", width_mm=40)
        await call_timed_tool(
            "envelope", corner="tcp + [20, 20, 20]", opposite="tcp - [20, 20, 20]", duration_s=600
        )
        with report_elapsed_time(f"mcp: {step_count} steps of 10 mm"):
            for step_index in range(step_count):
                await call_timed_tool("step", None, dz_mm=10 if step_index % 2 else -10)
        run_cli_command("workspace", "workspace")
        await call_timed_tool("finish", outcome="success", summary="The cube is in the bowl.")
    return capture_paths[cube_pixel["camera"]], f"{cube_pixel['u']},{cube_pixel['v']}"


def measure_all_interfaces(use_large_inputs: bool) -> None:
    """Run each command and tool once, and print its wall and CPU time."""
    write_input_files(use_large_inputs)
    scene_arguments = ("--cell", "cell.toml", "--task", "task.toml")
    click.echo(f"{'':<28}{'wall s':>8}{'CPU s':>8}")
    for command in ("--help", "tool", "doctor", "playbook list", "playbook show", "playbook diff"):
        run_cli_command(command)
    run_cli_command("playbook use previous")
    run_cli_command("playbook refine")
    run_cli_command("stop", expected_exit_codes=(1,))
    run_cli_command("check", "moves.json", "--json")
    run_cli_command("run", *scene_arguments)
    with subprocess.Popen([*POSEDECK_COMMAND, "serve", *scene_arguments], stdout=PIPE, stderr=PIPE) as server:
        try:
            with report_elapsed_time("serve: until ready"):
                next(line for line in server.stderr if b"Serving" in line)
            capture_path, pixel = anyio.run(call_all_tools, 40 if use_large_inputs else 4)
        except BaseException:
            server.terminate()
            raise
        server.communicate()
    run_cli_command("inspect", capture_path, "--pixel", pixel, "--out", "inspected")
    robot_s = json.loads(run_cli_command("show", "last", "--json"))["robot_s"]
    for export_format in ("jsonl", "mp4", "html"):
        run_cli_command(f"export --format {export_format}", "last", "--out", ".")
    click.echo(f"In the episode that was shown and exported, the robot moved for {robot_s:.0f} s.")
    if not use_large_inputs:
        run_cli_command("eval", *scene_arguments, "--seeds", "0-1", "--out", "trials")
        run_cli_command("calibrate --camera wrist")


@click.command()
@click.option(
    "--large",
    "use_large_inputs",
    is_flag=True,
    help="Four 1280×720 cameras, 30 objects, ten times the other inputs.",
)
def main(use_large_inputs: bool) -> None:
    """One run of each, with no model, in user folders of its own."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        os.environ.pop("ANTHROPIC_API_KEY", None)
        for variable_suffix in ("DATA_HOME", "CONFIG_HOME", "STATE_HOME", "RUNTIME_DIR"):
            os.environ[f"XDG_{variable_suffix}"] = directory
        measure_all_interfaces(use_large_inputs)


if __name__ == "__main__":
    main()
