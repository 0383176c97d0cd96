"""The `posedeck serve` command: runs the tool server for external agents, headless."""

import threading
from contextlib import ExitStack, closing
from pathlib import Path

import click

from app.cli_options import (
    approve_option,
    cell_option,
    json_option,
    output_directory_option,
    print_json,
    seed_option,
    task_option,
)


@click.command("serve")
@cell_option
@task_option
@seed_option
@approve_option
@output_directory_option
@click.option("--ros2", "serves_ros", is_flag=True, help="Also serve ROS 2 topics and actions on localhost.")
@click.option("--ros2-namespace", "ros_namespace", metavar="NAME", help="Their prefix. [default: /posedeck]")
@click.option(
    "--ros2-network",
    "uses_ros_network",
    is_flag=True,
    help="Let other computers discover them and send goals.",
)
@click.option(
    "--real-time-factor",
    type=float,
    metavar="X",
    help="With --ros2, the simulator runs at most X times as fast as the wall clock. [default: 1]",
)
@json_option
@click.pass_context
def serve_command(
    ctx: click.Context,
    cell: Path | None,
    task: str | None,
    seed: int,
    approval_mode: str | None,
    output_directory: Path | None,
    serves_ros: bool,
    ros_namespace: str | None,
    uses_ros_network: bool,
    real_time_factor: float | None,
    as_json: bool,
) -> None:
    """Serve the tools to external agents, with no window. Ends at `finish`, or at Ctrl-C."""
    from app.ros2.frontend import RosFrontend
    from app.terminal.operator_io import print_message
    from app.terminal.session import attach_terminal, open_terminal_core, print_episode_summary, warm_up_core
    from backend.common.errors import InputError
    from backend.events.bus import TimestampedEvent
    from backend.events.conversation import ToolCalled
    from backend.events.robot import EpisodeEnded, ProposalShown
    from hardware.sim.tasks.benchmarks import load_task_cell

    cell_config = load_task_cell(cell, task)
    finished_event = threading.Event()
    if cell_config.is_real and task:
        raise InputError("A real cell has no simulated tasks. Omit --task.")
    if not serves_ros and (ros_namespace is not None or uses_ros_network or real_time_factor is not None):
        raise InputError("--ros2-namespace, --ros2-network and --real-time-factor require --ros2.")
    end_events: list[EpisodeEnded] = []
    has_tool_calls = False

    def collect_end_event(entry: TimestampedEvent) -> None:
        """Collect only episodes with tool calls or goals: an armed real cell also records others."""
        nonlocal has_tool_calls
        has_tool_calls |= isinstance(entry.event, ToolCalled)
        has_tool_calls |= isinstance(entry.event, ProposalShown) and entry.event.author == "ros2"
        if isinstance(entry.event, EpisodeEnded) and has_tool_calls:
            end_events.append(entry.event)
            has_tool_calls = False

    with ExitStack() as stack:
        frontend = None
        if serves_ros:  # first, so that a missing ROS installation is reported before the devices open
            frontend = RosFrontend(cell_config, ros_namespace, uses_ros_network, real_time_factor)
            stack.enter_context(closing(frontend))
        core = stack.enter_context(open_terminal_core(cell_config, approval_mode, is_serving=True))
        core.episode_manager.output_directory = output_directory
        core.event_bus.subscribe(collect_end_event)
        if not cell_config.is_real:
            core.episode_manager.reset_task(task or "pick-place", seed)
            warm_up_core(core)  # Avoids JIT latency in the agent's first observation and plan.
        core.external_agent_service.on_finish = finished_event.set
        with attach_terminal(core, finished_event.set), ExitStack() as frontend_stack:
            core.external_agent_service.set_serving(True)
            print_message("Serving tools. Use `posedeck tool`, `posedeck mcp` or `posedeck workspace`.")
            if frontend:
                frontend_stack.enter_context(frontend.serve_core(core))
                print_message(frontend.format_status())
            finished_event.wait()
    if end_events:
        ctx.exit(print_episode_summary(end_events[-1], as_json))
    print_message("No tool was called.")
    if as_json:
        print_json({"episode": None})
