"""Derives the pointer's next step from the true state of a CaP-Bench scene."""

from dataclasses import replace
from typing import Any

import numpy as np

from backend.common.geometry import transform_points
from backend.common.serialization import Array
from backend.domain.pointer import PointedStep
from hardware.cap_bench.spill import Spill
from hardware.cap_bench.tasks import SPONGE_NAME
from hardware.sim.meshes import get_body_pose
from hardware.sim.physics import MujocoPhysics
from hardware.sim.scene_import import SCENE_PREFIX
from hardware.sim.task_step import AttemptCounts, PixelTarget, TaskStep

_MIN_STACKED_HEIGHT_M = 0.02  # of one cube's center above the other's
_CLEARING_DISTANCE_M = 0.13  # from the lower cube, toward the middle of the table
_GRIP_FROM_HEAD_M = 0.025
_MARKERS_PER_ATTEMPT_KEY = 10  # a wipe that removes this many has not failed


class CapBenchStepSelector:
    """Selects one step toward a goal that is not met. All positions are in the cell's frame."""

    def __init__(self, physics: MujocoPhysics, problem: Any, table_z_m: float, spill: Spill | None) -> None:
        self._physics = physics
        self._problem = problem
        self._table_z_m = table_z_m
        self._spill = spill

    def select_step(self, environment_name: str, attempt_counts: AttemptCounts) -> TaskStep:
        """Return the step for the robosuite environment `environment_name`, with its earlier attempts."""
        step = {
            "Lift": self._select_lift_step,
            "Stack": self._select_stack_step,
            "NutAssemblySquare": self._select_nut_step,
            "Wipe": self._select_wipe_step,
            "TwoArmLift": self._select_pot_step,
            "TwoArmHandover": self._select_handover_step,
        }[environment_name]()
        description = replace(step.description, failure_count=attempt_counts.get(step.key, 0))
        return replace(step, description=description)

    def _select_lift_step(self) -> TaskStep:
        return TaskStep(PointedStep("lift"), PixelTarget(self._problem.cube.root_body))

    def _select_stack_step(self) -> TaskStep:
        red_cube, green_cube = (
            PixelTarget(cube.root_body) for cube in (self._problem.cubeA, self._problem.cubeB)
        )
        red_m, green_m = map(
            self._get_position, (self._problem.cubeA.root_body, self._problem.cubeB.root_body)
        )
        if green_m[2] - red_m[2] < _MIN_STACKED_HEIGHT_M:
            return TaskStep(PointedStep("put"), red_cube, green_cube, ("stack",))
        free_m = np.array([red_m[0], red_m[1] - np.copysign(_CLEARING_DISTANCE_M, red_m[1]), self._table_z_m])
        return TaskStep(PointedStep("put", "at"), green_cube, PixelTarget(None, free_m), ("clear",))

    def _select_nut_step(self) -> TaskStep:
        return TaskStep(PointedStep("put"), PixelTarget(self._problem.nuts[0].root_body), PixelTarget("peg1"))

    def _select_wipe_step(self) -> TaskStep:
        assert self._spill is not None
        positions_m = self._spill.remaining_positions_m
        marker = PixelTarget(None, positions_m[len(positions_m) // 2])
        key = (str(len(positions_m) // _MARKERS_PER_ATTEMPT_KEY),)
        return TaskStep(PointedStep("wipe"), PixelTarget(SPONGE_NAME), marker, key)

    def _select_pot_step(self) -> TaskStep:
        return TaskStep(PointedStep("lift_together"), PixelTarget(self._problem.pot.root_body))

    def _select_handover_step(self) -> TaskStep:
        """The giver takes the handle next to the head, which leaves the rest of it to the receiver."""
        hammer = self._problem.hammer
        offset_m = np.array([0, 0, hammer.handle_length / 2 - _GRIP_FROM_HEAD_M])
        T_base_hammer = get_body_pose(self._physics.data, self._physics.get_body_id(hammer.root_body))
        grip_m = transform_points(T_base_hammer, offset_m) + np.array([0, 0, hammer.handle_radius])
        return TaskStep(PointedStep("hand_over"), PixelTarget(hammer.root_body, grip_m))

    def _get_position(self, body_name: str) -> Array:
        return self._physics.data.body(SCENE_PREFIX + body_name).xpos
