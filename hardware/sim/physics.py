"""A compiled MuJoCo scene and its state."""

from collections.abc import Callable
from typing import Annotated

import mujoco
import numpy as np

from backend.common.errors import InputError
from backend.common.serialization import Array, StoredName, value_type
from backend.devices.sensor_data import Wrench
from backend.robot.model import RobotModel
from hardware.sim.manipulator_physics import ManipulatorPhysics
from hardware.sim.model_builder import PHYSICS_STEP_S, build_model
from hardware.sim.robot_overlap import validate_no_robot_overlap
from hardware.sim.scene_import import SCENE_PREFIX, explain_compile_error
from hardware.sim.tasks.schema import TaskConfig

TICK_S = 2 * PHYSICS_STEP_S  # Control period.

_STATE_SPEC = mujoco.mjtState.mjSTATE_INTEGRATION
_STATIONARY_SPEED_M_S = 2e-4


@value_type
class SceneLayout:
    """The task and seed that fully determine a scene."""

    task: TaskConfig
    seed: int


@value_type
class SceneSample:
    """The scene at one instant. `sequence_number` counts from the reset and seeds the noise."""

    sequence_number: Annotated[int, StoredName("number")]
    time_s: float
    scene_positions: Annotated[Array, StoredName("posture")]


class MujocoPhysics:
    """A MuJoCo model and its data. Position- and velocity-derived values are valid between ticks."""

    def __init__(self, robot: RobotModel, task: TaskConfig, seed: int) -> None:
        self.model = build_model(robot, task, seed)
        self.data = mujoco.MjData(self.model)
        self.manipulators = {
            name: ManipulatorPhysics(cell_robot, self.model, self.data)
            for name, cell_robot in robot.cell_robots.items()
        }
        first, *_ = manipulators = list(self.manipulators.values())
        self.robot_body_ids = range(first.link_body_ids.start, manipulators[-1].link_body_ids.stop)  # of all
        self.on_step: Callable[[], None] = lambda: None  # Called while a step's contact forces are valid.
        for manipulator in manipulators:
            self.data.qpos[manipulator.arm_joints] = manipulator.robot.arm.home_q
            self.data.qpos[manipulator.finger_joints] = manipulator.robot.gripper.max_width_m / 2
        for joint_name, position in task.joints.items():
            joint_id = self.get_joint_id(joint_name)
            if joint_id < 0 or len(self.data.joint(joint_id).qpos) != 1:
                raise InputError(f"joints: the scene has no hinge or slide joint named {joint_name!r}.")
            self.data.joint(joint_id).qpos = position
        try:
            self.update_derived_state()
        except mujoco.FatalError as error:
            raise explain_compile_error(task, error) from error
        if not task.benchmark_task:
            for manipulator in manipulators:
                validate_no_robot_overlap(manipulator, task)

    def get_body_id(self, name: str) -> int:
        """Return the ID of the task object or scene body `name`, or -1 if there is none."""
        candidate_ids = (
            mujoco.mj_name2id(self.model, mujoco.mjtObj.mjOBJ_BODY, candidate_name)
            for candidate_name in (name, SCENE_PREFIX + name)
        )
        return next((body_id for body_id in candidate_ids if body_id >= 0), -1)

    def get_joint_id(self, name: str) -> int:
        """Return the ID of the scene joint `name`, or -1 if there is none."""
        return int(mujoco.mj_name2id(self.model, mujoco.mjtObj.mjOBJ_JOINT, SCENE_PREFIX + name))

    def update_derived_state(self) -> None:
        """Recompute the values that depend on positions and velocities."""
        mujoco.mj_step1(self.model, self.data)

    def advance_tick(self) -> None:
        """Advance the physics by `TICK_S` and update the wrenches of each manipulator."""
        mujoco.mj_step2(self.model, self.data)
        first_wrenches = self._finish_step()
        mujoco.mj_step(self.model, self.data)
        for manipulator, *wrenches in zip(
            self.manipulators.values(), first_wrenches, self._finish_step(), strict=True
        ):
            manipulator.record_tick(*wrenches)
        mujoco.mj_step1(self.model, self.data)

    def _finish_step(self) -> list[Wrench]:
        """Return the external wrench on each manipulator in the step that has just been integrated."""
        self.on_step()
        mujoco.mj_rnePostConstraint(self.model, self.data)
        return [manipulator.measure_wrench() for manipulator in self.manipulators.values()]

    def is_stationary(self) -> bool:
        """Return whether every degree of freedom is below the stationary speed threshold."""
        return bool(np.abs(self.data.qvel * self.model.dof_length).max() < _STATIONARY_SPEED_M_S)

    def get_scene_positions(self) -> Array:
        """Return the joint and mocap positions that determine a rendered frame, as one vector."""
        return np.concatenate([self.data.qpos, self.data.mocap_pos.ravel()])

    def get_state(self) -> Array:
        """Return the external forces, MuJoCo's integration state and the external torques as one vector."""
        state = np.empty(mujoco.mj_stateSize(self.model, _STATE_SPEC))
        mujoco.mj_getState(self.model, self.data, state, _STATE_SPEC)
        wrenches = [manipulator.external_wrench for manipulator in self.manipulators.values()]
        return np.concatenate(
            [*(wrench.force_n for wrench in wrenches), state, *(wrench.torque_nm for wrench in wrenches)]
        )

    def set_state(self, state: Array) -> None:
        """Restore a vector from `get_state`. Raises `ValueError` if its size does not match."""
        expected_shape = self.get_state().shape
        if state.shape == (expected_shape[0] - 3,):  # Release 0.1.0 stored no torque.
            state = np.concatenate([state, np.zeros(3)])
        if state.shape != expected_shape:
            raise ValueError(
                f"the state must have shape {expected_shape}, got {state.shape}. "
                "It is from another scene or another version of MuJoCo."
            )
        size = 3 * len(self.manipulators)
        forces_n, state, torques_nm = np.split(state.astype(float), [size, -size])
        for index, manipulator in enumerate(self.manipulators.values()):
            manipulator.external_wrench = Wrench(forces_n[3 * index :][:3], torques_nm[3 * index :][:3])
        mujoco.mj_setState(self.model, self.data, state, _STATE_SPEC)
        self.update_derived_state()
