"""Measure false stops (`calm`) and intrusion detection (`intruder`) on noisy simulated depth."""

from collections.abc import Iterator

import click
import numpy as np

from app.core.application_core import ApplicationCore, open_core
from backend.config.cell import load_cell
from tests.support.watch_trials import (
    DEPTH_REFUSAL_CODES,
    run_intrusion_trial,
    run_undisturbed_task,
)


def _report_false_stops(core: ApplicationCore, seeds: range) -> Iterator[str]:
    motion_count = stop_count = 0
    for seed in seeds:
        for execution_result in run_undisturbed_task(core, seed):
            motion_count += 1
            if execution_result.refusal is not None and execution_result.refusal.code in DEPTH_REFUSAL_CODES:
                stop_count += 1
                yield f"seed {seed}: {execution_result.refusal.cause}"
    yield f"{stop_count} false stops in {motion_count} motions"


def _report_intrusion_trials(core: ApplicationCore, seeds: range) -> Iterator[str]:
    trial_results = [run_intrusion_trial(core, seed) for seed in seeds]
    delays_s = [
        trial_result.stop_delay_s for trial_result in trial_results if trial_result.stop_delay_s is not None
    ]
    contact_count = sum(trial_result.had_contact for trial_result in trial_results)
    yield f"{len(delays_s)} of {len(trial_results)} detected, {contact_count} with contact"
    if delays_s:
        yield f"delay: median {np.median(delays_s):.3f} s, maximum {max(delays_s):.3f} s"


@click.command()
@click.argument("scenario", type=click.Choice(["calm", "intruder"]))
@click.option("--seeds", "seed_range", default="0-64", help="Both ends included.")
def main(scenario: str, seed_range: str) -> None:
    """Print the false stop count or the intrusion detection results."""
    first_seed, last_seed = map(int, seed_range.split("-"))
    with open_core(load_cell(), approval_mode="auto") as core:
        generate_report = _report_false_stops if scenario == "calm" else _report_intrusion_trials
        for line in generate_report(core, range(first_seed, last_seed + 1)):
            click.echo(line)


if __name__ == "__main__":
    main()
