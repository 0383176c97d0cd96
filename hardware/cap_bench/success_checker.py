"""Runs robosuite's success check on the object poses and finger contacts of Posedeck's simulation."""

from typing import Any

import numpy as np

from backend.devices.protocols import TaskResult
from hardware.cap_bench.environment import load_environment
from hardware.cap_bench.spill import Spill
from hardware.cap_bench.steps import CapBenchStepSelector
from hardware.cap_bench.tasks import SPONGE_NAME, get_task
from hardware.robosuite.environment import ROBOSUITE_LOCK
from hardware.sim.contact_meter import find_free_body_ids
from hardware.sim.physics import MujocoPhysics, SceneLayout
from hardware.sim.scene_import import SCENE_PREFIX
from hardware.sim.task_step import AttemptCounts, TaskStep

# CaP-Bench's own condition for a restack: not both cubes are this high. It is 40 mm above its robot's base.
_MAX_STACK_HEIGHT_M = 0.152


class CapBenchSuccessChecker:
    """The `BenchmarkChecker` of a CaP-Bench task. Only the present state counts."""

    has_passed = False

    def __init__(self, physics: MujocoPhysics, layout: SceneLayout, table_z_m: float) -> None:
        assert layout.task.cap_bench is not None
        self.peak_travel_m: dict[str, float] = {}
        self._physics = physics
        self._task = get_task(layout.task.cap_bench)
        self._table_z_m = table_z_m
        with ROBOSUITE_LOCK:
            self._environment = load_environment(layout.task.cap_bench, layout.seed)
            self._cell_origin_m = self._environment.compute_cell_origin(table_z_m)
        self._problem = self._environment.problem
        has_spill = SPONGE_NAME in self._task.added_objects
        self._spill = Spill(physics, self._environment, self._cell_origin_m) if has_spill else None
        self._step_selector = CapBenchStepSelector(physics, self._problem, table_z_m, self._spill)

    def update_after_tick(self) -> None:
        """Remove the markers that the sponge has wiped."""
        if self._spill:
            self._spill.update_after_tick()

    def check_success(self) -> TaskResult:
        """Return the result of robosuite's check."""
        with ROBOSUITE_LOCK:
            self._copy_state()
            has_succeeded = bool(self._problem._check_success())
        if has_succeeded and self._task.starts_stacked:
            heights_m = self._physics.data.xpos[find_free_body_ids(self._physics.model), 2] - self._table_z_m
            if heights_m.min() > _MAX_STACK_HEIGHT_M:
                return TaskResult(False, "Both cubes are in the air.")
        if has_succeeded:
            return TaskResult(True, f"robosuite's check passes: {self._task.goal_text}.")
        remainder_text = f" {len(self._spill.remaining_positions_m)} remain." if self._spill else ""
        return TaskResult(False, f"robosuite's check requires that {self._task.goal_text}.{remainder_text}")

    def find_next_step(self, attempt_counts: AttemptCounts) -> TaskStep | None:
        """Return the next step toward the goal, or None if it is met."""
        if self.check_success().success:
            return None
        return self._step_selector.select_step(self._task.environment_name, attempt_counts)

    def find_task_body_ids(self) -> set[int]:
        """Return the IDs of the free bodies, except the green cube of a stack that need not move."""
        body_ids = {int(body_id) for body_id in find_free_body_ids(self._physics.model)}
        if hasattr(self._problem, "cubeB") and not self._task.starts_stacked:
            body_ids.remove(self._physics.get_body_id(self._problem.cubeB.root_body))
        return body_ids

    def _copy_state(self) -> None:
        """Give robosuite all that its checks read. Its own robots stay where they are."""
        self._environment.copy_joint_positions(self._physics, self._cell_origin_m)
        for robot, manipulator in zip(self._problem.robots, self._physics.manipulators.values(), strict=True):
            tcp_m = self._physics.data.site_xpos[manipulator.tcp_site_id] + self._cell_origin_m
            self._environment.data.site_xpos[robot.eef_site_id] = tcp_m
        self._problem._check_grasp = self._check_grasp
        if self._spill:
            self._spill.copy_wiped_markers()

    def _check_grasp(self, gripper: Any, object_geoms: Any) -> bool:
        """Return whether both fingers that stand for robosuite's `gripper` touch one of `object_geoms`."""
        model, contacts = self._physics.model, self._physics.data.contact
        robot_index = [robot.gripper for robot in self._problem.robots].index(gripper)
        geom_names = getattr(object_geoms, "contact_geoms", object_geoms)
        is_object = np.isin(contacts.geom, [model.geom(SCENE_PREFIX + name).id for name in geom_names])
        touching_body_ids = model.geom_bodyid[contacts.geom[is_object[:, ::-1]]]
        finger_body_ids = list(self._physics.manipulators.values())[robot_index].finger_body_ids
        return bool(np.isin(finger_body_ids, touching_body_ids).all())
