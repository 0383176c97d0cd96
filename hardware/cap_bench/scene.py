"""Exports the layout of a CaP-Bench task as an MJCF scene in the cell's frame."""

import math
from xml.etree import ElementTree

import numpy as np

from backend.common.errors import InputError
from backend.common.serialization import Array
from backend.config.cell import CellConfig
from hardware.cap_bench.environment import load_environment
from hardware.robosuite.environment import ROBOSUITE_LOCK, RobosuiteEnvironment
from hardware.robosuite.scene_export import add_robot_stands, export_scene, format_vector, write_scene
from hardware.sim.tasks.schema import CAP_BENCH_SUITE, TaskConfig

_PARKED_DISTANCE_M = 5.0  # robosuite moves an object that a task does not use beyond this
_BASE_POSE_TOLERANCE = 0.01  # of a position in meters, and of the direction in which an arm faces


def build_task_with_scene(task: TaskConfig, seed: int, cell: CellConfig) -> TaskConfig:
    """Return a copy of `task` with the scene of `seed`. Raise `InputError` if it does not suit `cell`."""
    assert task.cap_bench is not None
    with ROBOSUITE_LOCK:
        environment = load_environment(task.cap_bench, seed)
        cell_origin_m = environment.compute_cell_origin(cell.table_z_m)
        _validate_base_poses(task.cap_bench, environment, cell, cell_origin_m)
        environment.restore_layout()
        root = export_scene(environment, cell_origin_m)
        world_body = root.findall("worldbody")[0]
        for body in world_body.findall("body"):
            if np.linalg.norm(environment.data.body(body.attrib["name"]).xpos) > _PARKED_DISTANCE_M:
                world_body.remove(body)
        _detach_markers(world_body, environment, cell_origin_m)
        add_robot_stands(root, environment, cell_origin_m)
    return task.model_copy(update={"scene": write_scene(root, CAP_BENCH_SUITE, f"{task.cap_bench}-{seed}")})


def _validate_base_poses(
    task_name: str, environment: RobosuiteEnvironment, cell: CellConfig, cell_origin_m: Array
) -> None:
    def compute_planar_pose(T: Array, origin_m: Array) -> Array:
        return np.concatenate([(T[:3, 3] - origin_m)[:2], T[:2, 0]])

    expected_poses = [
        compute_planar_pose(environment.get_robot_pose(index), cell_origin_m)
        for index in range(len(environment.problem.robots))
    ]
    poses = [
        compute_planar_pose(view.base.T_world_base, np.zeros(3)) for view in cell.list_manipulator_cells()
    ]
    if len(poses) == len(expected_poses) and np.allclose(poses, expected_poses, 0, _BASE_POSE_TOLERANCE):
        return
    bases_text = " and ".join(
        f"one at ({round(x_m * 1000)}, {round(y_m * 1000)}) mm with a yaw of "
        f"{round(math.degrees(math.atan2(sine, cosine)))}°"
        for x_m, y_m, cosine, sine in expected_poses
    )
    raise InputError(
        f"The cell {cell.name!r} does not have the arms of {task_name}, which are {bases_text}. "
        "Start the command with this task and without --cell."
    )


def _detach_markers(
    world_body: ElementTree.Element, environment: RobosuiteEnvironment, cell_origin_m: Array
) -> None:
    """Make each marker of a spill a mocap body, which can be moved out of view once it is wiped."""
    table_body = world_body.findall("body[@name='table']")[0]
    for body in table_body.findall("body"):
        table_body.remove(body)
        body.set("mocap", "true")
        body.set("pos", format_vector(environment.data.body(body.attrib["name"]).xpos - cell_origin_m))
        world_body.append(body)
