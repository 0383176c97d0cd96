"""Measure the time from a planning tool's call to the pose card, for each contact primitive.

The built-in agent runs each task of the `contact` suite until its first contact motion has a card. Frames are
rendered before each call is timed, because a real camera has no rendering cost.
"""

import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import click

from app.cli_options import parse_seeds
from app.core.application_core import ApplicationCore, open_core
from app.core.jit_warmup import warm_up_kernels
from backend.config.cell import load_cell
from backend.events.bus import TimestampedEvent
from backend.events.commands import RunEpisodeCommand
from backend.events.conversation import ToolCalled
from backend.events.robot import PoseCardRendered
from hardware.sim.tasks.definitions import TASK_SUITES

_TOOL_NAMES = [f"plan_{name}" for name in ("push", "slide", "rotate", "insert", "wipe", "pour", "path")]


def measure_first_card(
    core: ApplicationCore, task_name: str, seed: int, directory: Path
) -> tuple[str, float, float] | None:
    """Return the first contact tool of an episode, and the wall and thread CPU milliseconds to its card."""
    calls: list[tuple[str, float, float]] = []
    results = []

    def handle_entry(entry: TimestampedEvent) -> None:
        if isinstance(entry.event, ToolCalled) and entry.event.name in _TOOL_NAMES:
            for camera in core.devices.cameras.values():
                camera.get_latest_frame()
            calls.append((entry.event.name, time.perf_counter(), time.thread_time()))
        elif isinstance(entry.event, ToolCalled):
            calls.clear()
        elif isinstance(entry.event, PoseCardRendered) and calls and not results:
            tool_name, start_s, start_cpu_s = calls[-1]
            results.append(
                (tool_name, (time.perf_counter() - start_s) * 1000, (time.thread_time() - start_cpu_s) * 1000)
            )
            core.episode_manager.cancel_episode()

    unsubscribe = core.event_bus.subscribe(handle_entry)
    core.run_episode(RunEpisodeCommand(task_name, seed, agent="builtin"), directory)
    unsubscribe()
    return next(iter(results), None)


@click.command(help=__doc__)
@click.option("--seeds", default="0-2", callback=parse_seeds, show_default=True)
def main(seeds: range) -> None:
    """Print each measurement, and then the median and maximum of each tool."""
    timings_ms = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory, open_core(load_cell()) as core:
        warm_up_kernels(core.proposal_service)
        for seed in seeds:
            for task_name in TASK_SUITES["contact"]:
                result = measure_first_card(core, task_name, seed, Path(directory))
                click.echo(
                    f"{task_name}, seed {seed}: "
                    + ("{} {:.0f} ms, CPU {:.0f} ms".format(*result) if result else "no card")
                )
                if result:
                    timings_ms[result[0]].append(result[1:])
    click.echo(f"{'':<14}{'median':>8}{'worst':>8}{'CPU median':>12}{'CPU worst':>11}")
    for tool_name, tool_timings_ms in timings_ms.items():
        wall_ms, cpu_ms = zip(*tool_timings_ms, strict=True)
        click.echo(
            f"{tool_name:<14}{statistics.median(wall_ms):>8.0f}{max(wall_ms):>8.0f}"
            f"{statistics.median(cpu_ms):>12.0f}{max(cpu_ms):>11.0f}"
        )


if __name__ == "__main__":
    main()
