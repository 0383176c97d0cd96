"""The `posedeck eval` command: runs simulated episodes in parallel and reports success rates."""

import contextlib
import json
import sys
from pathlib import Path

import click

from app.cli_options import (
    DIRECTORY_PATH_TYPE,
    agent_option,
    cell_option,
    jobs_option,
    json_option,
    parse_seeds,
    print_result,
    tasks_option,
    video_fps_option,
)


@click.command("eval")
@cell_option
@click.option(
    "--suite",
    metavar="NAME",
    help="core, basic, lab, contact, teach, cap-bench, a LIBERO suite, or a directory of task files.",
)
@tasks_option
@click.option("--seeds", metavar="A-B", required=True, callback=parse_seeds, help="Both ends are included.")
@agent_option
@click.option("--playbook", metavar="SHA", help="[default: the active version, when the evaluation began]")
@click.option(
    "--generator/--no-generator",
    "is_generator_enabled",
    default=True,
    help="Without it, poses are made from bare points.",
)
@video_fps_option
@jobs_option
@click.option(
    "--cluster",
    "cluster_address",
    metavar="ADDRESS",
    help="Run the episodes on this Dask scheduler's workers.",
)
@click.option(
    "--out",
    "output_directory",
    type=DIRECTORY_PATH_TYPE,
    required=True,
    help="The directory for episodes and results. Reuse it to resume.",
)
@json_option
@click.pass_context
def eval_command(
    ctx: click.Context,
    cell: Path | None,
    suite: str | None,
    task_names: tuple[str, ...],
    seeds: range,
    agent: str | None,
    playbook: str | None,
    is_generator_enabled: bool,
    video_fps: int | None,
    job_count: int | None,
    cluster_address: str | None,
    output_directory: Path,
    as_json: bool,
) -> None:
    """Run many simulated episodes, and report their success rates."""
    from agents.playbook.store import PlaybookStore
    from agents.providers.registry import get_agent_entry, get_default_agent
    from agents.settings import load_settings
    from app.core.kernel_compiler import compile_missing_kernels
    from app.evaluation import report
    from app.evaluation.result_store import load_manifest, open_result_store
    from app.evaluation.runner import ModelAccessError, run_evaluation
    from app.evaluation.trial import EvaluationConfig, EvaluationTrialResult
    from hardware.sim.tasks.benchmarks import load_task_cell
    from hardware.sim.tasks.definitions import select_tasks

    root_task = ctx.find_root().params.get("task")
    tasks = select_tasks(suite, task_names or ((root_task,) if root_task else ()))
    agent = agent or get_default_agent()
    get_agent_entry(agent).validate_credentials(load_settings())
    stored_manifest = load_manifest(output_directory)
    playbook = playbook or (stored_manifest.playbook if stored_manifest else None)
    pinned_playbook = (
        PlaybookStore().get_playbook(playbook) if playbook else PlaybookStore().get_active_playbook()
    )
    suite_cell = load_task_cell(cell, suite or tasks[0]).with_video_fps(video_fps)
    task_cells = {task: load_task_cell(cell, task).with_video_fps(video_fps) for task in tasks}
    evaluation_config = EvaluationConfig(
        suite_cell,
        agent,
        pinned_playbook,
        load_settings(),
        is_generator_enabled,
        {task: task_cell for task, task_cell in task_cells.items() if task_cell != suite_cell},
    )
    if cluster_address is None:
        compile_missing_kernels()
    results: list[EvaluationTrialResult] = []

    def format_progress(last_result: EvaluationTrialResult | None) -> str | None:
        success_count = sum(result.outcome == "success" for result in results)
        return (
            f"{success_count} succeeded; {last_result.task} {last_result.seed}: {last_result.outcome}"
            if last_result
            else None
        )

    access_error = None
    trial_count = len(tasks) * len(seeds)
    with (
        contextlib.closing(
            run_evaluation(evaluation_config, tasks, seeds, output_directory, job_count, cluster_address)
        ) as result_iterator,
        click.progressbar(
            length=trial_count,
            file=sys.stderr,
            hidden=not sys.stderr.isatty(),
            show_pos=True,
            item_show_func=format_progress,
        ) as progress_bar,
    ):
        try:
            for result in result_iterator:
                results.append(result)
                progress_bar.update(1, result)
                if progress_bar.hidden:
                    click.echo(f"{len(results)}/{trial_count}  {format_progress(result)}", err=True)
        except ModelAccessError as error:
            access_error = error
    with open_result_store(output_directory, evaluation_config, tasks) as result_store:
        all_results = result_store.list_results()
        json_report = report.build_json_report(evaluation_config, all_results)
        backup_paths = result_store.save_reports(
            json.dumps(json_report, indent=2),
            report.format_tasks_csv(evaluation_config, all_results),
            report.format_episodes_csv(evaluation_config, all_results),
        )
    for backup_path in backup_paths:
        click.echo(f"A report that may have been edited is kept as {backup_path}.", err=True)
    if access_error:
        raise access_error
    if other_count := len(all_results) - len(results):
        click.echo(f"The totals include {other_count} earlier trials of other seeds or tasks.", err=True)
    print_result(as_json, report.format_results_table(evaluation_config, all_results), **json_report)
    ctx.exit(1 if json_report["errors"] else 0)
