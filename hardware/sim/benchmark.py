"""What the simulator requires of an external benchmark's adapter."""

from typing import Protocol, cast

from backend.common.errors import InputError
from backend.config.cell import CellConfig
from backend.devices.protocols import TaskResult
from hardware.sim.physics import MujocoPhysics, SceneLayout
from hardware.sim.task_step import AttemptCounts, TaskStep
from hardware.sim.tasks.benchmarks import BenchmarkCatalog, find_benchmark
from hardware.sim.tasks.schema import TaskConfig


class BenchmarkChecker(Protocol):
    """The success check of a benchmark's task, and the source of the pointer's steps."""

    peak_travel_m: dict[str, float]  # this and the next are saved in snapshots
    has_passed: bool

    def update_after_tick(self) -> None:
        """Record the progress that the final state does not show."""

    def check_success(self) -> TaskResult:
        """Return the benchmark's result for the present state."""

    def find_next_step(self, attempt_counts: AttemptCounts) -> TaskStep | None:
        """Return the next step toward the goal, or None if there is none."""

    def find_task_body_ids(self) -> set[int]:
        """Return the IDs of the bodies that the task still asks to move."""


class Benchmark(BenchmarkCatalog, Protocol):
    """The adapter of one benchmark."""

    def build_task_with_scene(self, task: TaskConfig, seed: int, cell: CellConfig) -> TaskConfig:
        """Return a copy of `task` with the scene of `seed`, placed for `cell`."""

    def create_checker(
        self, physics: MujocoPhysics, layout: SceneLayout, table_z_m: float
    ) -> BenchmarkChecker:
        """Return the success checker of a task whose scene is in `physics`."""


def get_benchmark(task_name: str) -> Benchmark:
    """Return the benchmark of `task_name`. Raise `InputError` if there is none."""
    if (benchmark := find_benchmark(task_name)) is None:
        raise InputError(f"No benchmark has a task {task_name!r}.")
    return cast(Benchmark, benchmark)
