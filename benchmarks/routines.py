"""Measure whether one demonstration in the window teaches each routine task.

`python -m benchmarks.routines DIR` needs a display. It stores all data in DIR and resumes from it.
A task without a window script is demonstrated by an episode of the built-in agent.
"""

import itertools
import json
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click

from app.cli_options import parse_seeds

DEMONSTRATION_SEED = 100


class TrialResult(NamedTuple):
    """The simulator's verdict on one run, and the agent's."""

    is_success: bool
    is_claimed: bool
    summary: str


def demonstrate_task(task_name: str) -> str:
    """Record and save the task's routine in the real window, and return the episode's outcome."""
    from pytestqt.qt_compat import qt_api
    from pytestqt.qtbot import QtBot

    from backend.config.cell import load_cell
    from tests.support.routine_demonstrations import DEMONSTRATIONS, record_routine
    from tests.support.window_driver import open_stepped_console
    from widgets.common.theme import get_application

    qt_api.set_qt_api("pyside6")
    get_application()
    with open_stepped_console(QtBot(None), task_name, DEMONSTRATION_SEED, cell=load_cell()) as driver:
        record_routine(driver, task_name, DEMONSTRATIONS[task_name])
        ended_event = driver.state.episode.ended_event
        return ended_event.outcome if ended_event else "not achieved"


def import_agent_episode(task_name: str, output_directory: Path) -> str:
    """Save an episode of the built-in agent as the task's routine, and return the episode's outcome."""
    from agents.playbook.store import PlaybookStore
    from app.core.application_core import open_core
    from backend.config.cell import load_cell
    from backend.events.commands import RunEpisodeCommand
    from backend.routines.routine_file import load_episode_routine

    with open_core(load_cell()) as core:
        command = RunEpisodeCommand(task_name, DEMONSTRATION_SEED, agent="builtin")
        ended_event = core.run_episode(command, output_directory)
    routine = replace(load_episode_routine(Path(ended_event.path)), name=task_name)
    PlaybookStore().change_active_playbook(lambda playbook: playbook.add_routine(routine), task_name)
    return ended_event.outcome


def run_trial(task_name: str, seed: int, is_taught: bool) -> TrialResult:
    """Run the built-in agent. No episode file is written, which would take a quarter of the time."""
    from agents.playbook.store import PlaybookStore
    from agents.runtime.harness import AgentHarness
    from agents.settings import AgentSettings
    from app.core.application_core import open_core
    from backend.config.cell import load_cell
    from backend.events.robot import StopLatched

    routines = PlaybookStore().get_active_playbook().routines if is_taught else ()
    with open_core(load_cell()) as core:
        instruction = core.episode_manager.reset_task(task_name, seed)
        harness = AgentHarness(
            core.proposal_service, core.supervisor, "builtin", AgentSettings(), {}, routines=routines
        )
        core.event_bus.subscribe(
            lambda entry: harness.cancel_episode() if isinstance(entry.event, StopLatched) else None
        )
        run_result = harness.run_episode(instruction)
        if stop_refusal := core.supervisor.stop_reason:
            return TrialResult(False, False, stop_refusal.cause)
        task_result = core.episode_manager.wait_for_task_result()
        summary = run_result.claim.summary if run_result.claim else run_result.error
        is_claimed = bool(run_result.claim and run_result.claim.success)
        return TrialResult(task_result.success, is_claimed, f"{summary} {task_result.detail}")


@click.command()
@click.argument("data_directory", metavar="DIRECTORY", type=click.Path(file_okay=False, path_type=Path))
@click.option("--seeds", default="500-524", callback=parse_seeds, show_default=True)
@click.option("--untaught-seeds", default="500-507", callback=parse_seeds, show_default=True)
@click.option(
    "--untaught/--no-untaught", "runs_untaught", default=True, help="Also run without the routines."
)
@click.option("--task", "task_names", multiple=True, help="[default: the routine suite]")
def main(
    data_directory: Path,
    seeds: range,
    untaught_seeds: range,
    runs_untaught: bool,
    task_names: tuple[str, ...],
) -> None:
    """Demonstrate each task once, then run the built-in agent with and without the routines."""
    for variable_name in ("XDG_DATA_HOME", "XDG_CONFIG_HOME"):
        os.environ[variable_name] = str(data_directory.resolve())
    from agents.playbook.store import PlaybookStore
    from hardware.sim.tasks.definitions import list_suite_tasks

    task_names = task_names or tuple(list_suite_tasks("routine"))
    taught_names = [routine.name for routine in PlaybookStore().get_active_playbook().routines]
    for task_name in (name for name in task_names if name not in taught_names):
        if task_name in list_suite_tasks("routine"):
            outcome = demonstrate_task(task_name)
        else:
            outcome = import_agent_episode(task_name, data_directory)
        click.echo(f"{task_name}, seed {DEMONSTRATION_SEED}, demonstration: {outcome}")
    results_path = data_directory / "results.json"
    results = json.loads(results_path.read_text()) if results_path.exists() else {}
    for label, trial_seeds in [("taught", seeds), ("untaught", untaught_seeds)][: 1 + runs_untaught]:
        for seed, task_name in itertools.product(trial_seeds, task_names):
            if (key := f"{task_name} {label} {seed}") not in results:
                results[key] = run_trial(task_name, seed, label == "taught")
                results_path.write_text(json.dumps(results, indent=1))
                click.echo(f"{key}: {results[key]}")
        for task_name in task_names:
            counts = Counter(tuple(results[f"{task_name} {label} {seed}"][:2]) for seed in trial_seeds)
            click.echo(
                f"{task_name:<22}{label:<10}{counts[True, True]}/{len(trial_seeds)} achieved and claimed, "
                f"{counts[True, False]} achieved but not claimed, {counts[False, True]} falsely claimed"
            )


if __name__ == "__main__":
    main()
