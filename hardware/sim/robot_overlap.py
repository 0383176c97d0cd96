"""Refuses a scene that intersects the robot at the start, which would produce enormous contact forces."""

import mujoco
import numpy as np

from backend.common.errors import InputError
from hardware.sim.manipulator_physics import ManipulatorPhysics
from hardware.sim.robot_builder import ROBOT_PREFIX
from hardware.sim.scene_import import SCENE_PREFIX
from hardware.sim.tasks.schema import TABLE_BODY_NAME, TaskConfig

_MAX_OVERLAP_M = 0.002
_MAX_BASE_OVERLAP_M = 0.02  # The base may be sunk into a fixed mount, which exerts no force on it.


def validate_no_robot_overlap(manipulator: ManipulatorPhysics, task: TaskConfig) -> None:
    """Raise `InputError` if the table, the scene, an object or another arm penetrates a link."""
    model = manipulator.model
    data = manipulator.data
    link_body_ids = manipulator.link_body_ids
    robot = manipulator.robot
    table_z_m = robot.cell.table_z_m - robot.T_world_base[2, 3]  # above the base
    is_colliding = (model.geom_contype | model.geom_conaffinity) > 0
    is_link = (model.geom_bodyid >= link_body_ids.start) & (model.geom_bodyid < link_body_ids.stop)
    is_static = model.body_weldid[model.geom_bodyid] == 0
    link_geom_ids = np.flatnonzero(is_link & is_colliding)
    other_geom_ids = np.flatnonzero(~is_link & is_colliding)
    # The bounding radius of a plane is 0.
    radii_m = np.where(model.geom_rbound > 0, model.geom_rbound, np.inf)
    distances_m = np.linalg.norm(data.geom_xpos[link_geom_ids, None] - data.geom_xpos[other_geom_ids], axis=2)
    for row, column in np.argwhere(distances_m < radii_m[link_geom_ids, None] + radii_m[other_geom_ids]):
        link_geom_id = link_geom_ids[row]
        geom_id = other_geom_ids[column]
        depth_m = -mujoco.mj_geomDistance(model, data, link_geom_id, geom_id, 0.0, None)
        is_base_mount = is_static[link_geom_id] and is_static[geom_id]
        if depth_m > (_MAX_BASE_OVERLAP_M + max(table_z_m, 0) if is_base_mount else _MAX_OVERLAP_M):
            link_name = model.body(model.geom_bodyid[link_geom_id]).name.rpartition("/")[2]
            owner_name = f"{robot.name} arm" if robot.name else "robot"
            overlap_text = f"overlaps the {owner_name}'s {link_name} by {depth_m * 1000:.0f} mm at the start"
            if (body_name := model.body(model.geom_bodyid[geom_id]).name) in task.objects:
                raise InputError(f"objects.{body_name} {overlap_text}. Check its position_m and its size.")
            if body_name.startswith(ROBOT_PREFIX):
                raise InputError(
                    f"The other arm {overlap_text}. Check each base and arm.home_q in the cell file."
                )
            if body_name == TABLE_BODY_NAME and model.geom_bodyid[link_geom_id] > link_body_ids.start + 1:
                raise InputError(
                    f"The table {overlap_text}. Check table_z_m and arm.home_q in the cell file."
                )
            if task.scene is not None and (body_name.startswith(SCENE_PREFIX) or body_name == "world"):
                name = (model.geom(geom_id).name or body_name).removeprefix(SCENE_PREFIX)
                raise InputError(
                    f"{task.scene}: {name!r} {overlap_text}. Remove the scene's own robot if it has one, "
                    "check that its meshes are in meters, or move it with scene_position_m in the task file."
                )
