"""Check random tool-call sequences and episodes for excess force, toppling, drops and false claims."""

import gc
import multiprocessing
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import get_args

import click

from app.gc_tuning import reduce_gc_frequency
from tests.support.contact_trials import (
    ContactTrialResult,
    ViolationKind,
    run_episode_trial,
    run_sequence_trial,
)
from tests.support.user_directories import isolate_user_directories

type TrialFunction = Callable[[int], ContactTrialResult]


def _run_trial(trial: tuple[TrialFunction, int]) -> ContactTrialResult:
    trial_function, seed = trial
    reduce_gc_frequency()
    gc.collect()  # Reference cycles of earlier cores retain frames.
    gc.freeze()  # The remaining objects are modules and compiled kernels.
    try:
        return trial_function(seed)
    except Exception as error:
        error.add_note(f"Raised by {trial_function.__name__}({seed}).")
        raise


def _run_trials(trials: Sequence[tuple[TrialFunction, int]], job_count: int) -> Iterator[ContactTrialResult]:
    if job_count == 1:
        yield from map(_run_trial, trials)
        return
    with ProcessPoolExecutor(job_count, multiprocessing.get_context("spawn")) as executor:
        yield from executor.map(_run_trial, trials)


def _format_trial(result: ContactTrialResult, is_verbose: bool) -> Iterator[str]:
    prefix = f"{result.kind} {result.seed}"
    yield from (f"{prefix}: {kind}: {description}" for kind, description in result.violations)
    yield from (f"{prefix}: false stop: {description}" for description in result.false_stops)
    if is_verbose:
        yield f"{prefix}: {result.outcome or 'done'}, peak {result.peak_force_n:.1f} N"
    if is_verbose or result.violations or result.false_stops:
        yield from (f"  {number:3} {call}" for number, call in enumerate(result.calls, start=1))


def _format_totals(results: Sequence[ContactTrialResult]) -> Iterator[str]:
    violation_counts = Counter(kind for result in results for kind, _ in result.violations)
    motion_count = sum(result.motion_count for result in results)
    contact_motion_count = sum(result.contact_motion_count for result in results)
    false_stop_count = sum(len(result.false_stops) for result in results)
    yield f"{len(results)} {results[0].kind}s, {motion_count} motions, {contact_motion_count} with contact"
    if outcome_counts := Counter(result.outcome for result in results if result.outcome):
        yield f"  outcomes: {', '.join(f'{name} {count}' for name, count in outcome_counts.most_common())}"
    yield f"  peak force: {max(result.peak_force_n for result in results):.1f} N"
    kinds = get_args(ViolationKind.__value__)
    yield f"  violations: {', '.join(f'{kind} {violation_counts[kind]}' for kind in kinds)}"
    yield f"  false stops: {false_stop_count}, or {false_stop_count / max(motion_count, 1):.4f} per motion"


@click.command()
@click.option("--sequences", "sequence_count", type=click.IntRange(0), default=20, show_default=True)
@click.option("--episodes", "episode_count", type=click.IntRange(0), default=5, show_default=True)
@click.option("--first-seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--jobs", "job_count", type=click.IntRange(1), default=1, show_default=True)
@click.option("--verbose", "is_verbose", is_flag=True, help="Print the calls of every trial.")
def main(sequence_count: int, episode_count: int, first_seed: int, job_count: int, is_verbose: bool) -> None:
    """Print each violation with its seed and calls, then the totals. Exit with status 1 after any."""
    trials: list[tuple[TrialFunction, int]] = [
        (trial_function, seed)
        for trial_function, count in (
            (run_sequence_trial, sequence_count),
            (run_episode_trial, episode_count),
        )
        for seed in range(first_seed, first_seed + count)
    ]
    results = []
    with isolate_user_directories():
        for result in _run_trials(trials, job_count):
            results.append(result)
            for line in _format_trial(result, is_verbose):
                click.echo(line)
    for kind_results in (results[:sequence_count], results[sequence_count:]):
        if kind_results:
            click.echo("\n".join(_format_totals(kind_results)))
    sys.exit(any(result.violations for result in results))


if __name__ == "__main__":
    main()
