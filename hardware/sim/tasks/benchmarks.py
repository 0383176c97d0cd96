"""The registry of external benchmarks, which supply a task's scene and its success check."""

import importlib
from pathlib import Path
from typing import Protocol

from backend.config.cell import CellConfig, load_cell
from hardware.sim.tasks.schema import CAP_BENCH_SUITE, LIBERO_PREFIX, TWO_ARM_SUITE, TaskConfig

# By the prefix of the names of suites and tasks. Each module defines `BENCHMARK`, and is imported on demand.
_ADAPTER_MODULES = {LIBERO_PREFIX: "hardware.libero.adapter", CAP_BENCH_SUITE: "hardware.cap_bench.adapter"}


class BenchmarkCatalog(Protocol):
    """The suites, tasks and cells of one benchmark. Its methods raise `InputError` for an unknown name."""

    def list_task_names(self, suite_name: str) -> list[str]:
        """Return the names of all tasks in the suite `suite_name`."""

    def load_task_definition(self, task_name: str) -> TaskConfig:
        """Load the task without its scene, which depends on the seed."""

    def load_default_cell(self, name: str) -> CellConfig:
        """Return the cell of the task or suite `name`, for a command that gives no cell."""


def find_benchmark(name: str) -> BenchmarkCatalog | None:
    """Return the benchmark that has the suite or task `name`, or None if it has no benchmark's prefix."""
    for prefix, module_name in _ADAPTER_MODULES.items():
        if name.startswith(prefix) and not Path(name).suffix:
            return importlib.import_module(module_name).BENCHMARK
    return None


def load_task_cell(path: Path | None, name: str | None) -> CellConfig:
    """Load the cell file at `path`, or else the default cell of the task or suite `name`."""
    if path is None and name and name.startswith(TWO_ARM_SUITE) and not Path(name).suffix:
        return load_cell(Path("dual-panda"))
    benchmark = find_benchmark(name) if name and path is None else None
    return benchmark.load_default_cell(name) if benchmark and name else load_cell(path)
