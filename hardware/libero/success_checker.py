"""Evaluate LIBERO's success predicates on the object poses of Posedeck's simulation."""

import numpy as np

from backend.devices.protocols import TaskResult
from hardware.libero.goals import LiberoGoalState
from hardware.libero.indicators import IndicatorSwitch
from hardware.libero.scene import load_environment
from hardware.libero.steps import StepSelector
from hardware.robosuite.environment import ROBOSUITE_LOCK
from hardware.sim.physics import MujocoPhysics
from hardware.sim.task_step import AttemptCounts, TaskStep

_CHECK_SPACING_M = 0.02  # a region is at least three times as high


class LiberoSuccessChecker:
    """Success checker that delegates to the LIBERO environment of a task."""

    def __init__(self, physics: MujocoPhysics, task_name: str, table_z_m: float) -> None:
        self._physics = physics
        self._task_name = task_name
        self._table_z_m = table_z_m
        self.peak_travel_m: dict[str, float] = {}
        self.has_passed = False  # LIBERO's own check, at some earlier time
        with ROBOSUITE_LOCK:
            self._indicator_switch = IndicatorSwitch(physics, load_environment(task_name).indicators)
            state = self._read_goal_state()
            self._content_body_ids = [
                physics.get_body_id(state.get_body_name(goal.subject))
                for goal in state.goals
                if goal.predicate == "in"
            ]
        self._checked_heights_m = physics.data.xpos[self._content_body_ids, 2]

    def update_after_tick(self) -> None:
        """Show or hide the glow of each burner, and run LIBERO's check as an object rises or descends."""
        self._indicator_switch.update_positions()
        if self.has_passed or not self._content_body_ids:
            return
        heights_m = self._physics.data.xpos[self._content_body_ids, 2]
        if np.abs(heights_m - self._checked_heights_m).max() > _CHECK_SPACING_M:
            self._checked_heights_m = heights_m
            with ROBOSUITE_LOCK:
                self.has_passed = self._read_goal_state().passes_libero_check()

    def check_success(self) -> TaskResult:
        """Succeed if the goals hold now, and LIBERO's own check passes now or has passed before."""
        with ROBOSUITE_LOCK:
            state = self._read_goal_state()
            unmet_goals = state.list_unmet_goals()
            has_passed = self.has_passed or state.passes_libero_check()
        if not unmet_goals and has_passed:
            return TaskResult(True, "LIBERO's goals are met.")
        if not unmet_goals:
            return TaskResult(False, "LIBERO's check has never passed: an object is just below its region.")
        unmet_goals_text = "; ".join(" ".join(goal.arguments) for goal in unmet_goals)
        return TaskResult(False, f"LIBERO's check fails on: {unmet_goals_text}.")

    def find_next_step(self, attempt_counts: AttemptCounts) -> TaskStep | None:
        """Return the next step toward the unmet goals, or None if there is none."""
        with ROBOSUITE_LOCK:
            selector = StepSelector(self._physics, self._read_goal_state(), self._table_z_m, attempt_counts)
            return selector.select_step(self._task_name)

    def find_task_body_ids(self) -> set[int]:
        """Return the IDs of the bodies that the task still asks to move."""
        with ROBOSUITE_LOCK:
            state = self._read_goal_state()
            return {
                self._physics.get_body_id(state.get_body_name(goal.subject))
                for goal in state.list_unmet_goals()
                if goal.reference
            }

    def _read_goal_state(self) -> LiberoGoalState:
        return LiberoGoalState(self._physics, self._task_name, self._table_z_m)
