"""Measure the real-time factor of a recorded headless episode after warm-up."""

import statistics
import tempfile
import time
from pathlib import Path

import click

from app.core.application_core import open_core
from backend.config.cell import load_cell
from backend.episodes.analysis.summary import load_summary_dict
from backend.events.commands import RunEpisodeCommand
from hardware.sim.tasks.definitions import list_suite_tasks


@click.command()
@click.option("--suite", "suite_name", default="basic", show_default=True)
@click.option("--seeds", "seed_count", default=3, show_default=True)
def main(suite_name: str, seed_count: int) -> None:
    """Wall time is from the reset to the closed file. CPU time adds up all threads."""
    task_names = list_suite_tasks(suite_name)
    with tempfile.TemporaryDirectory() as directory, open_core(load_cell()) as core:
        core.run_episode(RunEpisodeCommand(task_names[0], seed_count, agent="builtin"), Path(directory))
        for task_name in task_names:
            measurements = []
            for seed in range(seed_count):
                wall_s = time.perf_counter()
                cpu_s = time.process_time()
                ended_event = core.run_episode(
                    RunEpisodeCommand(task_name, seed, agent="builtin"), Path(directory)
                )
                wall_s = time.perf_counter() - wall_s
                cpu_s = time.process_time() - cpu_s
                robot_s = load_summary_dict(str(ended_event.path))["robot_s"]
                measurements.append((robot_s, robot_s / wall_s, robot_s / cpu_s))
            robot_s, wall_speedup, cpu_speedup = map(statistics.median, zip(*measurements, strict=True))
            click.echo(
                f"{task_name}: robot {robot_s:.1f} s, {wall_speedup:.1f}× by wall time, "
                f"{cpu_speedup:.1f}× by CPU time"
            )


if __name__ == "__main__":
    main()
