"""Interleaved timing of a Posedeck implementation and a baseline."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class BenchmarkResult:
    """Median times of Posedeck and a baseline. The field names are keys of `scripts/bench --json`."""

    name: str
    ours_ms: float
    baseline: str
    baseline_ms: float


def compare_with_baseline(
    name: str,
    run_posedeck: Callable[[], object],
    baseline_name: str,
    run_baseline: Callable[[], object],
    round_count: int = 15,
    items_per_call: int = 1,
) -> BenchmarkResult:
    """Return the median milliseconds per item of both callables, alternating them after one warm-up."""
    return compare_timed_workloads(
        name,
        lambda: measure_duration_s(run_posedeck),
        baseline_name,
        lambda: measure_duration_s(run_baseline),
        round_count,
        items_per_call,
    )


def compare_timed_workloads(
    name: str,
    measure_posedeck_s: Callable[[], float],
    baseline_name: str,
    measure_baseline_s: Callable[[], float],
    round_count: int = 15,
    items_per_call: int = 1,
) -> BenchmarkResult:
    """Like `compare_with_baseline`, for callables that return their own duration in seconds."""
    rounds = [(measure_posedeck_s(), measure_baseline_s()) for _ in range(round_count + 1)]
    posedeck_ms, baseline_ms = (
        statistics.median(durations_s) * 1000 / items_per_call
        for durations_s in zip(*rounds[1:], strict=True)
    )
    return BenchmarkResult(name, posedeck_ms, baseline_name, baseline_ms)


def measure_duration_s(run_workload: Callable[[], object]) -> float:
    """Call `run_workload` and return the elapsed wall time."""
    start_s = time.perf_counter()
    run_workload()
    return time.perf_counter() - start_s
