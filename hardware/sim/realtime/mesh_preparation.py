"""Fills the cache of convex decompositions before the physics process loads a task.

That process can neither report progress nor publish the arm's state while it builds a scene.
"""

from backend.common.progress import track_operation
from backend.common.worker_process import WorkerProcess
from backend.config.cell import CellConfig
from backend.robot.model import RobotModel
from hardware.sim.tasks.definitions import load_task
from hardware.sim.tasks.schema import TaskConfig


def prepare_task_meshes(worker: WorkerProcess, cell: CellConfig, task: str, seed: int) -> None:
    """Decompose the mesh files of `task` in `worker`. Raises `RefusedError` if the operator cancels."""
    task_config = load_task(task)
    parts = (part for object_config in task_config.objects.values() for part in object_config.all_parts)
    if task_config.scene or any(part.mesh for part in parts):
        with track_operation("Loading the task's meshes…") as operation:
            worker.call_function(operation, _build_scene_model, cell, task_config, seed)
    else:
        worker.close()  # It holds about 250 MB.


def _build_scene_model(cell: CellConfig, task_config: TaskConfig, seed: int) -> None:
    from hardware.sim.model_builder import build_model

    build_model(RobotModel(cell), task_config, seed)
