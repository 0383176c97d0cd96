"""LIBERO's entry in the registry of benchmarks."""

from typing import TYPE_CHECKING

from backend.config.base import AxisAlignedBox
from backend.config.cell import CellConfig, load_cell
from hardware.libero import suites
from hardware.sim.tasks.schema import TaskConfig

if TYPE_CHECKING:
    from hardware.sim.benchmark import Benchmark, BenchmarkChecker
    from hardware.sim.physics import MujocoPhysics, SceneLayout

# A microwave may open toward the table's edge, 0.65 m to the side of the base.
_WORKSPACE = AxisAlignedBox(name="workspace", min_m=(0.15, -0.7, 0.0), max_m=(0.85, 0.7, 0.7))
# LIBERO's contacts are so stiff that a light object does not soften the impact of the arm that holds it.
_CONTACT_SPEED_M_S = 0.006


class LiberoBenchmark:
    """The `Benchmark` of LIBERO and LIBERO-PRO. Only a scene imports MuJoCo."""

    list_task_names = staticmethod(suites.list_task_names)
    load_task_definition = staticmethod(suites.load_task_definition)

    def load_default_cell(self, name: str) -> CellConfig:
        """Return the built-in cell, adapted to LIBERO's scenes."""
        cell = load_cell()
        limits = cell.limits.model_copy(update={"contact_speed_m_s": _CONTACT_SPEED_M_S})
        return cell.model_copy(update={"workspace": _WORKSPACE, "limits": limits})

    def build_task_with_scene(self, task: TaskConfig, seed: int, cell: CellConfig) -> TaskConfig:
        """Return a copy of `task` with the scene of the initial state at index `seed`."""
        from hardware.libero.scene import build_task_with_scene

        return build_task_with_scene(task, seed, cell.table_z_m)

    def create_checker(
        self, physics: MujocoPhysics, layout: SceneLayout, table_z_m: float
    ) -> BenchmarkChecker:
        """Return the checker of LIBERO's goals."""
        from hardware.libero.success_checker import LiberoSuccessChecker

        assert layout.task.libero is not None
        return LiberoSuccessChecker(physics, layout.task.libero, table_z_m)


BENCHMARK: Benchmark = LiberoBenchmark()
