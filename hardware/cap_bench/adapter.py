"""CaP-Bench's entry in the registry of benchmarks."""

import importlib.util
from typing import TYPE_CHECKING

import resources
from backend.common.errors import InputError
from backend.common.install_command import format_install_command
from backend.config.cell import CellConfig, load_cell
from hardware.cap_bench.tasks import TASKS, CapBenchTask, get_task
from hardware.sim.tasks.schema import CAP_BENCH_SUITE, TaskConfig

if TYPE_CHECKING:
    from hardware.sim.benchmark import Benchmark, BenchmarkChecker
    from hardware.sim.physics import MujocoPhysics, SceneLayout

_RESOURCE_DIRECTORY = resources.ROOT / "cap_bench"


class CapBenchmark:
    """The `Benchmark` of CaP-Bench. Only a scene imports MuJoCo and robosuite."""

    def list_task_names(self, suite_name: str) -> list[str]:
        """Return the names of the seven tasks."""
        if suite_name != CAP_BENCH_SUITE:
            raise InputError(f"There is no suite {suite_name!r}. CaP-Bench is {CAP_BENCH_SUITE!r}.")
        return list(TASKS)

    def load_task_definition(self, task_name: str) -> TaskConfig:
        """Return the task without its scene. Raise `InputError` if robosuite is not installed."""
        task = get_task(task_name)
        if importlib.util.find_spec("robosuite") is None:
            command = format_install_command("--no-deps", "-r", str(_RESOURCE_DIRECTORY / "requirements.txt"))
            raise InputError(f"CaP-Bench needs robosuite. Run: {command}")
        return TaskConfig(
            instruction=task.instruction, table=False, cap_bench=task_name, objects=dict(task.added_objects)
        )

    def load_default_cell(self, name: str) -> CellConfig:
        """Return the cell whose bases are where the task has them. That of the suite has one arm."""
        return load_cell(_RESOURCE_DIRECTORY / TASKS.get(name, CapBenchTask).cell_file_name)

    def build_task_with_scene(self, task: TaskConfig, seed: int, cell: CellConfig) -> TaskConfig:
        """Return a copy of `task` with the layout that robosuite samples for `seed`."""
        from hardware.cap_bench.scene import build_task_with_scene

        return build_task_with_scene(task, seed, cell)

    def create_checker(
        self, physics: MujocoPhysics, layout: SceneLayout, table_z_m: float
    ) -> BenchmarkChecker:
        """Return the checker that runs robosuite's success check."""
        from hardware.cap_bench.success_checker import CapBenchSuccessChecker

        return CapBenchSuccessChecker(physics, layout, table_z_m)


BENCHMARK: Benchmark = CapBenchmark()
