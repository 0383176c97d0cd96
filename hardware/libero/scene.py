"""Export an initial state of a LIBERO task as an MJCF scene in the robot's base frame."""

import functools
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np

from backend.common.errors import InputError
from backend.common.serialization import Array
from hardware.libero.indicators import build_indicator_body, list_indicators
from hardware.libero.suites import guard_libero_call, resolve_task
from hardware.robosuite.environment import ROBOSUITE_LOCK, VISUAL_GROUP, RobosuiteEnvironment
from hardware.robosuite.scene_export import (
    add_robot_stands,
    export_scene,
    format_vector,
    parse_position,
    write_scene,
)
from hardware.sim.tasks.schema import TaskConfig

_MAX_OVERLAP_M = 0.002
_MAX_SIDEWAYS_NORMAL_Z = 0.7
_MAX_SEPARATION_COUNT = 8


class LiberoEnvironment(RobosuiteEnvironment):
    """The environment of a LIBERO task, with its initial states. `env` is LIBERO's `ControlEnv`."""

    def __init__(self, env: Any, initial_states: Array) -> None:
        super().__init__(env.env)
        self.env = env
        self.initial_states = initial_states
        self.indicators = list_indicators(self.problem)


@functools.lru_cache(maxsize=1)
def load_environment(task_name: str) -> LiberoEnvironment:
    """Load the LIBERO environment of `task_name`. The most recent one is cached."""
    suite, task_index = resolve_task(task_name)
    with guard_libero_call():
        # `OffScreenRenderEnv` only adds a renderer, which Posedeck's cameras replace.
        from libero.libero.envs.env_wrapper import ControlEnv

        bddl_path = suite.get_task_bddl_file_path(task_index)
        env = ControlEnv(
            bddl_file_name=bddl_path, use_camera_obs=False, has_offscreen_renderer=False, hard_reset=False
        )
        env.seed(0)  # fixes the fixture poses, which initial states do not include
        env.reset()
        return LiberoEnvironment(env, np.asarray(suite.get_task_init_states(task_index)))


def build_task_with_scene(task: TaskConfig, seed: int, table_z_m: float) -> TaskConfig:
    """Return a copy of `task` with the scene of the initial state at index `seed`."""
    assert task.libero is not None
    with ROBOSUITE_LOCK:
        environment = load_environment(task.libero)
        if seed >= len(environment.initial_states):
            raise InputError(
                f"{task.libero} has the initial states 0 to {len(environment.initial_states) - 1}, "
                f"got seed {seed}."
            )
        environment.env.set_state(environment.initial_states[seed])
        _separate_objects_from_fixtures(environment.model, environment.data)
        mujoco.mj_kinematics(environment.model, environment.data)
        cell_origin_m = environment.compute_cell_origin(table_z_m)
        root = export_scene(environment, cell_origin_m)
        _align_visible_work_surface(root, environment)
        _add_indicators(root, environment, cell_origin_m)
        add_robot_stands(root, environment, cell_origin_m)
        joint_positions = {
            joint_name: float(environment.data.joint(joint_name).qpos[0])
            for joint_name in environment.list_scene_joints()
            if len(environment.data.joint(joint_name).qpos) == 1
        }
    scene_path = write_scene(root, "libero", f"{task.libero}-{seed}")
    return task.model_copy(update={"scene": scene_path, "joints": joint_positions})


def _separate_objects_from_fixtures(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    """Shift each object sideways out of a fixture that it overlaps, or the first step would eject it.

    An initial state does not include the fixture poses, which LIBERO samples anew at each reset.
    """
    is_free = np.isin(model.body_rootid, model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE])
    for _ in range(_MAX_SEPARATION_COUNT):
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        body_pairs = model.geom_bodyid[data.contact.geom]
        normals = data.contact.frame[:, :3]
        is_sideways = (is_free[body_pairs].sum(axis=1) == 1) & (
            np.abs(normals[:, 2]) < _MAX_SIDEWAYS_NORMAL_Z
        )
        depths_m = -data.contact.dist * is_sideways
        if depths_m.max(initial=0) < _MAX_OVERLAP_M:
            return
        index = depths_m.argmax()
        side = int(is_free[body_pairs[index, 1]])  # the normal points from the first body to the second
        joint = data.joint(model.body_jntadr[model.body_rootid[body_pairs[index, side]]])
        joint.qpos[:2] += normals[index, :2] * (2 * side - 1) * (depths_m[index] + _MAX_OVERLAP_M)


def _align_visible_work_surface(root: ElementTree.Element, environment: LiberoEnvironment) -> None:
    """Move the table's visible geoms to the height at which it collides. Some are drawn 12 mm lower."""
    model, data = environment.model, environment.data
    visible_z_m, geom_id = environment.measure_work_surface(VISUAL_GROUP)
    body = model.body(model.geom_bodyid[geom_id])
    offset_m = data.body(body.id).xmat.reshape(3, 3)[2] * (environment.work_surface_z_m - visible_z_m)
    for geom in root.findall(f".//body[@name='{body.name}']/geom[@group='{VISUAL_GROUP}']"):
        geom.set("pos", format_vector(parse_position(geom) + offset_m))


def _add_indicators(root: ElementTree.Element, environment: LiberoEnvironment, cell_origin_m: Array) -> None:
    sites = {site.get("name"): site for site in environment.problem.model.root.iter("site")}
    root.findall("worldbody")[0].extend(
        build_indicator_body(indicator, sites[indicator.site_name], environment.data, cell_origin_m)
        for indicator in environment.indicators
    )
