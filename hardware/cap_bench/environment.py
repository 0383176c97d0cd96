"""Creates the robosuite environment of a CaP-Bench task, laid out for a seed."""

import contextlib
import functools
import logging
import math
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any
from unittest import mock

import mujoco
import numpy as np

from backend.common.errors import InputError
from backend.common.geometry import make_axis_rotation
from hardware.cap_bench.tasks import CapBenchTask, get_task
from hardware.robosuite.environment import RobosuiteEnvironment

_SUPPORTED_VERSION = "1.4."
_STACK_TABLE_CENTER_M = (0.0, 0.0, 0.8)
_DROP_HEIGHT_M = 0.01  # of a cube above its support
_STACKED_OFFSET_X_M = -0.01


class CapBenchEnvironment(RobosuiteEnvironment):
    """The environment of a task, laid out for one seed."""

    def __init__(self, problem: Any, task: CapBenchTask) -> None:
        super().__init__(problem, float(problem.table_offset[2]))
        if task.starts_stacked:
            _stack_cubes(self)
        if hasattr(problem, "hammer"):
            _align_hammer(self)
        self._initial_qpos = self.data.qpos.copy()

    def restore_layout(self) -> None:
        """Undo the poses that success checks have copied into the environment."""
        self.data.qpos = self._initial_qpos
        mujoco.mj_kinematics(self.model, self.data)


@functools.lru_cache(maxsize=1)
def load_environment(task_name: str, seed: int) -> CapBenchEnvironment:
    """Return the environment of a task. Sizes depend on `seed` too. Hold `ROBOSUITE_LOCK`."""
    task = get_task(task_name)
    environment_class = _import_robosuite().environments.REGISTERED_ENVS[task.environment_name]
    np.random.seed(seed % 2**32)
    with _patch_for_construction(sys.modules[environment_class.__module__], task):
        problem = environment_class(
            robots=["Panda"] * task.robot_count,
            has_offscreen_renderer=False,
            use_camera_obs=False,
            hard_reset=False,
            **_build_layout_arguments(task),
        )
        problem.reset()
    return CapBenchEnvironment(problem, task)


def _import_robosuite() -> Any:
    # Its import warns about a file of settings for its own renderer, which Posedeck does not use.
    logging.getLogger("robosuite_logs").disabled = True
    try:
        import robosuite
    except ImportError as error:
        raise InputError(f"robosuite is installed, but cannot be imported: {error}") from error
    if not robosuite.__version__.startswith(_SUPPORTED_VERSION):
        raise InputError(f"CaP-Bench needs robosuite {_SUPPORTED_VERSION}x, got {robosuite.__version__}.")
    return robosuite


def _patch_for_construction(environment_module: ModuleType, task: CapBenchTask) -> contextlib.ExitStack:
    """Adapt robosuite until the returned context ends, so that LIBERO finds it unchanged."""
    from robosuite.robots import single_arm
    from robosuite.utils.binding_utils import MjModel

    def override_arguments(class_name: str) -> Callable[..., Any]:
        object_class = getattr(environment_module, class_name)
        return lambda **arguments: object_class(**arguments | dict(task.object_arguments[class_name]))

    patches = contextlib.ExitStack()
    # Its controllers call a function that MuJoCo has changed since, and its robots never move here.
    controller = mock.Mock(control_limits=np.zeros((2, 0)))
    patches.enter_context(mock.patch.object(single_arm, "controller_factory", return_value=controller))
    # It compares joint types with MuJoCo's enumeration, which a NumPy integer no longer equals.
    joint_types = property(lambda model: model._model.jnt_type.tolist())
    patches.enter_context(mock.patch.object(MjModel, "jnt_type", joint_types))
    for class_name in task.object_arguments:  # An environment has no option for the sizes of its objects.
        patches.enter_context(
            mock.patch.object(environment_module, class_name, override_arguments(class_name))
        )
    return patches


def _build_layout_arguments(task: CapBenchTask) -> dict[str, Any]:
    from robosuite.utils.placement_samplers import UniformRandomSampler

    if task.robot_count > 1:
        return {"env_configuration": "single-arm-opposed"}
    if task.placement_ranges_m is None:
        return {}
    x_range_m, y_range_m = task.placement_ranges_m
    sampler = UniformRandomSampler(
        "ObjectSampler",
        x_range=x_range_m,
        y_range=y_range_m,
        ensure_object_boundary_in_range=False,
        reference_pos=_STACK_TABLE_CENTER_M,
        z_offset=_DROP_HEIGHT_M,
    )
    return {"placement_initializer": sampler}


def _stack_cubes(environment: RobosuiteEnvironment) -> None:
    """Move the green cube above the red one. It keeps its random yaw."""
    cubes = red_cube, green_cube = environment.problem.cubeA, environment.problem.cubeB
    red_joint, green_joint = (environment.data.joint(cube.joints[0]) for cube in cubes)
    height_m = red_cube.top_offset[2] - green_cube.bottom_offset[2] + _DROP_HEIGHT_M
    green_joint.qpos[:3] = red_joint.qpos[:3] + np.array([_STACKED_OFFSET_X_M, 0, height_m])


def _align_hammer(environment: RobosuiteEnvironment) -> None:
    """Lay the hammer flat, with its head toward the first robot and its face to a random side."""
    hammer = environment.problem.hammer
    R_world_hammer = make_axis_rotation((1, 0, 0), math.pi / 2) @ make_axis_rotation(
        (0, 0, 1), math.pi * np.random.randint(2)
    )
    qpos = environment.data.joint(hammer.joints[0]).qpos
    qpos[2] = environment.work_surface_z_m + hammer.head_halfsize
    mujoco.mju_mat2Quat(qpos[3:], R_world_hammer.ravel())
