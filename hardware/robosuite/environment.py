"""A robosuite environment that supplies layouts and success checks. It never steps."""

import threading
from typing import Any

import mujoco
import numpy as np

from backend.common.geometry import make_transform, transform_points
from backend.common.serialization import Array
from hardware.sim.physics import MujocoPhysics

# robosuite uses NumPy's global random generator, and its environments are shared between episodes.
ROBOSUITE_LOCK = threading.RLock()

ROBOT_PREFIXES = tuple(f"{part}{index}_" for part in ("robot", "gripper", "mount") for index in range(2))
COLLISION_GROUP = 0
VISUAL_GROUP = 1
HIDDEN_OFFSET_M = np.array([0.0, 0.0, -50.0])  # moves a mocap body out of every view

_RAY_OFFSETS_M = np.mgrid[0.35:0.85:7j, -0.35:0.35:7j, 0.2:0.2:1j].reshape(3, -1).T  # in a robot's frame


class RobosuiteEnvironment:
    """The MuJoCo model and data of `problem`, which is a robosuite `MujocoEnv` that has been reset."""

    def __init__(self, problem: Any, work_surface_z_m: float | None = None) -> None:
        """Without `work_surface_z_m`, the surface in front of the first robot is measured."""
        self.problem = problem
        self.model: mujoco.MjModel = problem.sim.model._model
        self.data: mujoco.MjData = problem.sim.data._data
        self.work_surface_z_m = work_surface_z_m or self.measure_work_surface(COLLISION_GROUP)[0]

    def get_robot_pose(self, robot_index: int = 0) -> Array:
        """Return the (4, 4) pose of a robot's base in robosuite's world frame."""
        base = self.data.body(f"robot{robot_index}_base")
        return make_transform(base.xpos, base.xmat.reshape(3, 3))

    def compute_cell_origin(self, table_z_m: float) -> Array:
        """Return the (3,) origin, in robosuite's world frame, of a cell: midway between the robots' bases."""
        bases_m = [self.get_robot_pose(index)[:2, 3] for index in range(len(self.problem.robots))]
        return np.append(np.mean(bases_m, axis=0), self.work_surface_z_m - table_z_m)

    def measure_work_surface(self, geom_group: int) -> tuple[float, int]:
        """Return the height of the work surface among planes and the geoms of `geom_group`, and its geom."""
        model = self.model
        geom_group_mask = np.arange(mujoco.mjNGROUP) == geom_group
        geom_group_mask[model.geom_group[model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE]] |= (
            geom_group == COLLISION_GROUP
        )
        direction = np.array([0.0, 0, -1])
        hit_geom_id = np.zeros(1, np.int32)
        hits = []
        for origin_m in transform_points(self.get_robot_pose(), _RAY_OFFSETS_M):
            distance_m = mujoco.mj_ray(
                model, self.data, origin_m, direction, geom_group_mask.astype(np.uint8), 1, -1, hit_geom_id
            )
            hits.append((origin_m[2] - distance_m, int(hit_geom_id[0])))
        return sorted(hits)[len(hits) // 4]  # Objects stand in the way of some rays.

    def list_scene_joints(self) -> list[str]:
        """Return the names of all joints that do not belong to a robot."""
        names = (self.model.joint(joint_id).name for joint_id in range(self.model.njnt))
        return [name for name in names if not name.startswith(ROBOT_PREFIXES)]

    def copy_joint_positions(self, physics: MujocoPhysics, cell_origin_m: Array) -> None:
        """Set the scene's joints to their positions in `physics`. `cell_origin_m` is its origin here."""
        for joint_name in self.list_scene_joints():
            if (joint_id := physics.get_joint_id(joint_name)) < 0:  # an object that the task does not use
                continue
            joint = self.data.joint(joint_name)
            joint.qpos = physics.data.joint(joint_id).qpos
            if self.model.joint(joint_name).type[0] == mujoco.mjtJoint.mjJNT_FREE:
                joint.qpos[:3] += cell_origin_m
        mujoco.mj_forward(self.model, self.data)
