"""Measure whether one correction in the GUI teaches each task without regressing the other tasks.

`python -m benchmarks.teaching DIR` needs a display. It stores all data in DIR and resumes from it.
"""

import os
from pathlib import Path

import click

from app.cli_options import parse_seeds

TEACHING_SEED = 100
TEACHING_TASK_NAMES = ("teach-grasp", "teach-place")


def teach_task_in_gui(task_name: str) -> str:
    """Correct one pose in the real window and return the episode outcome.

    The core runs on a stepped clock with 320×240 cameras; the evaluation trials use 640×480.
    """
    from pytestqt.qt_compat import qt_api
    from pytestqt.qtbot import QtBot

    from tests.support.teaching_corrections import run_episode_with_correction
    from tests.support.window_driver import open_stepped_console
    from widgets.common.theme import get_application

    qt_api.set_qt_api("pyside6")
    get_application()
    with open_stepped_console(QtBot(None), task_name, TEACHING_SEED) as driver:
        return run_episode_with_correction(driver, task_name).outcome


@click.command()
@click.argument("data_directory", metavar="DIRECTORY", type=click.Path(file_okay=False, path_type=Path))
@click.option("--seeds", default="0-24", callback=parse_seeds, show_default=True)
@click.option(
    "--others", "regression_suite", default="core", show_default=True, help="The suite that must do no worse."
)
@click.option("--other-seeds", "regression_seeds", default="0-4", callback=parse_seeds, show_default=True)
@click.option("--jobs", "job_count", type=int)
def main(
    data_directory: Path, seeds: range, regression_suite: str, regression_seeds: range, job_count: int | None
) -> None:
    """Teach each task once, then compare success rates before and after teaching."""
    for variable_name in ("XDG_DATA_HOME", "XDG_CONFIG_HOME"):
        os.environ[variable_name] = str(data_directory.resolve())
    os.environ.pop("ANTHROPIC_API_KEY", None)
    from agents.playbook.store import PlaybookStore
    from app.evaluation.playbook_comparison import evaluate_playbook_pair
    from hardware.sim.tasks.definitions import list_suite_tasks

    playbook_store = PlaybookStore()
    baseline_playbook = playbook_store.get_playbook(playbook_store.list_versions()[0].sha256)
    for task_name in TEACHING_TASK_NAMES[len(playbook_store.get_active_playbook().taught_poses) :]:
        click.echo(
            f"{task_name}, seed {TEACHING_SEED}, corrected in the window: {teach_task_in_gui(task_name)}"
        )
    for task_names, trial_seeds in (
        (TEACHING_TASK_NAMES, seeds),
        (list_suite_tasks(regression_suite), regression_seeds),
    ):
        comparison = evaluate_playbook_pair(
            baseline_playbook,
            playbook_store.get_active_playbook(),
            task_names,
            trial_seeds,
            "builtin",
            data_directory / "runs",
            lambda *_: None,
            job_count=job_count,
        )
        for task_name, baseline_result, taught_result, _, regressed_seeds in comparison.format_rows():
            click.echo(
                f"{task_name:<18}untaught {baseline_result:>7}   taught {taught_result:>7}   "
                f"seeds lost: {regressed_seeds}"
            )


if __name__ == "__main__":
    main()
