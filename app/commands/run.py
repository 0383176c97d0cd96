"""The `posedeck run` command: runs one episode headless."""

from pathlib import Path

import click

from app.cli_options import (
    agent_option,
    approve_option,
    cell_option,
    json_option,
    output_directory_option,
    seed_option,
    task_option,
    video_fps_option,
)


@click.command("run")
@cell_option
@task_option
@seed_option
@click.option("--instruction", default="", metavar="TEXT", help="What to do. [default: the task's own]")
@agent_option
@approve_option
@video_fps_option
@output_directory_option
@json_option
@click.pass_context
def run_command(
    ctx: click.Context,
    cell: Path | None,
    task: str | None,
    seed: int,
    instruction: str,
    agent: str | None,
    approval_mode: str | None,
    video_fps: int | None,
    output_directory: Path | None,
    as_json: bool,
) -> None:
    """Run one episode with no window."""
    from app.terminal.session import attach_terminal, open_terminal_core, print_episode_summary
    from backend.common.errors import InputError, RefusedError
    from backend.events.commands import RunEpisodeCommand
    from hardware.sim.tasks.benchmarks import load_task_cell
    from hardware.sim.tasks.definitions import list_task_files, load_task

    cell_config = load_task_cell(cell, task).with_video_fps(video_fps)
    if cell_config.is_real and (task or not instruction):
        raise InputError("A real cell has no simulated tasks. Omit --task and pass --instruction.")
    if not cell_config.is_real:
        if task is None:
            raise InputError(f"Choose a scene with --task: {', '.join(list_task_files())}, or a task file.")
        load_task(task)  # Validates the task before the slow imports.
    with open_terminal_core(cell_config, approval_mode) as core, attach_terminal(core):
        try:
            end_event = core.run_episode(RunEpisodeCommand(task, seed, instruction, agent), output_directory)
        except RefusedError as error:
            raise InputError(str(error.refusal)) from error
    ctx.exit(print_episode_summary(end_event, as_json))
