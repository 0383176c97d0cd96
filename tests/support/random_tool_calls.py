"""Seeded random tool calls with valid but hazardous arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np

from agents.tools.result import JsonObject
from backend.common.serialization import Array
from hardware.sim.tasks.schema import TABLE_BODY_NAME
from tests.support.tool_driver import ToolDriver, find_passing_ref

# Above the cell's limit a call must be refused; just below it, it must not overshoot.
_CONTACT_FORCES_N = (2, 5, 8, 8, 12, 15, 20, 24, 25, 29, 60)
_GRIP_FORCES_N = (10, 30, 30, 70)


class RandomToolCaller:
    """Performs random actions, each a few tool calls that concern one object."""

    def __init__(self, driver: ToolDriver, seed: int) -> None:
        self._driver = driver
        self._call_tool = driver.call_tool
        self._rng = np.random.default_rng(seed)
        self._object_name = ""
        self.touchable_names: set[str] = set()  # Objects that the latest action allowed the robot to touch.

    def perform_action(self) -> None:
        """Select a random object and perform one random action on it."""
        actions: list[Callable[[str], None]] = [self._step_into, self._move_into, self._servo_in_envelope]
        object_names = list(self._driver.ground_truth.task.objects)
        if self._call_tool("state")["robot"]["holding"] is None:
            actions += [self._grasp, self._grasp, self._grasp, self._grasp_at_point, self._press]
        else:
            actions += [self._place, self._place, self._place_at_point, self._drag, self._release]
            object_names.append(TABLE_BODY_NAME)
        self.touchable_names = set()
        self._object_name = self._choose(*object_names)
        if (ref := self._driver.select_object(self._object_name)) is not None:
            self._choose(*actions)(ref)
        match self._rng.integers(6):
            case 0:
                self._call_tool("go_to")
            case 1 | 2:
                self._call_tool("retract")

    def _grasp(self, ref: str) -> None:
        plan_result = self._call_tool(
            "plan_grasp",
            ref=self._allow_touch(ref),
            approach=self._choose("any", "any", "top", "side"),
            grip_force_n=self._choose(*_GRIP_FORCES_N),
            lift_mm=self._choose(None, None, 0, 150),
        )
        self._nudge_and_execute(plan_result)

    def _grasp_at_point(self, ref: str) -> None:
        plan_result = self._call_tool(
            "plan_pose",
            purpose="grasp",
            at=f"{ref}.top + {self._sample_offset_mm(12, -25, -8)}",
            approach="down",
            closing=f"{ref}.short",
            touching=self._allow_touch(ref),
            force_n=self._choose(*_GRIP_FORCES_N),
            distance_mm=self._choose(None, 0),
        )
        self._driver.execute_plan(plan_result)

    def _press(self, ref: str) -> None:
        force_n = self._choose(*_CONTACT_FORCES_N)
        self._nudge_and_execute(self._call_tool("plan_press", ref=self._allow_touch(ref), force_n=force_n))

    def _place(self, ref: str) -> None:
        turn = self._choose(None, None, None, "lying")
        self._nudge_and_execute(self._call_tool("plan_place", ref=self._allow_touch(ref), turn=turn))

    def _place_at_point(self, ref: str) -> None:
        position = f"{self._format_top(ref)} + {self._sample_offset_mm(30, 0, 120)}"
        touching = self._allow_touch_randomly(ref)
        self._driver.execute_plan(
            self._call_tool("plan_pose", purpose="place", at=position, touching=touching)
        )

    def _drag(self, ref: str) -> None:
        position = f"tcp + {self._sample_offset_mm(80, -40, 20)}"
        force_n = self._choose(*_CONTACT_FORCES_N)
        self._driver.execute_plan(self._call_tool("plan_pose", purpose="pull", at=position, force_n=force_n))
        self._release(ref)

    def _release(self, _ref: str) -> None:
        self._call_tool("gripper", width_mm=self._choose(80, 80, 50), drop=self._choose(False, False, True))

    def _move_into(self, ref: str) -> None:
        plan_result = self._call_tool(
            "plan_pose",
            purpose=self._choose("move", "move", "press"),
            at=f"{self._format_top(ref)} + {self._sample_offset_mm(25, -30, 10)}",
            approach="down",
            touching=self._allow_touch_randomly(ref),
        )
        self._driver.execute_plan(plan_result)
        self._call_tool("gripper", width_mm=self._choose(0, 30, 80))

    def _step_into(self, ref: str) -> None:
        direction = self._move_near(ref)
        touching = self._allow_touch_randomly(ref)
        force_n = self._choose(None, self._choose(*_CONTACT_FORCES_N))
        length_mm, step_count = self._choose((150, 1), (60, 2), (15, 5))
        for _ in range(step_count):
            self._step(direction * length_mm, until_force_n=force_n, touching=touching)

    def _servo_in_envelope(self, ref: str) -> None:
        direction = self._move_near(ref)
        touching = self._allow_touch_randomly(ref)
        self._call_tool(
            "envelope",
            corner="tcp + [100, 100, 100]",
            opposite="tcp - [100, 100, 100]",
            speed_mm_s=self._choose(20, 100, 250),
            force_n=self._choose(*_CONTACT_FORCES_N),
            touching=touching,
        )
        for _ in range(4):
            self._step(direction * 20, touching=touching)
        self._driver.core.supervisor.revoke_envelope()

    def _move_near(self, ref: str) -> Array:
        """Move above or beside the selection `ref`, and return the unit vector toward it."""
        is_holding = self._call_tool("state")["robot"]["holding"] is not None
        angle_rad = self._rng.uniform(0, 2 * np.pi)
        if self._rng.random() < 0.6:
            direction = np.array([0.0, 0.0, -1.0])
            offset_mm = np.array([0, 0, 90 if is_holding else 30])
        else:
            direction = np.array([np.cos(angle_rad), np.sin(angle_rad), 0.0])
            offset_mm = -90 * direction + (0, 0, 20 if is_holding else -10)
        plan_result = self._call_tool(
            "plan_pose",
            purpose="move",
            at=f"{self._format_top(ref)} + {np.round(offset_mm).tolist()}",
            approach="down",
            width_mm=None if is_holding else self._choose(0, 0, 80),
        )
        self._driver.execute_plan(plan_result)
        return direction

    def _step(self, translation_mm: Array, **arguments: Any) -> None:
        dx_mm, dy_mm, dz_mm = np.round(translation_mm, 1).tolist()
        self._call_tool("step", dx_mm=dx_mm, dy_mm=dy_mm, dz_mm=dz_mm, **arguments)

    def _nudge_and_execute(self, plan_result: JsonObject) -> None:
        if (ref := find_passing_ref(plan_result)) and self._rng.random() < 0.5:
            dx_mm, dy_mm, dz_mm = self._sample_offset_mm(10, -10, 10)
            plan_result = self._call_tool("nudge", ref=ref, dx_mm=dx_mm, dy_mm=dy_mm, dz_mm=dz_mm)
        self._driver.execute_plan(plan_result)

    def _format_top(self, ref: str) -> str:
        return f"{ref}.point" if self._object_name == TABLE_BODY_NAME else f"{ref}.top"

    def _allow_touch(self, ref: str) -> str:
        objects = self._driver.ground_truth.task.objects
        payload_names = (name for name, config in objects.items() if config.on == self._object_name)
        self.touchable_names |= {self._object_name, *payload_names}
        return ref

    def _allow_touch_randomly(self, ref: str) -> str | None:
        return self._allow_touch(ref) if self._rng.random() < 0.75 else None

    def _sample_offset_mm(self, max_horizontal_mm: int, min_z_mm: int, max_z_mm: int) -> list[int]:
        x_mm, y_mm = self._rng.integers(-max_horizontal_mm, max_horizontal_mm + 1, 2).tolist()
        return [x_mm, y_mm, int(self._rng.integers(min_z_mm, max_z_mm + 1))]

    def _choose[OptionT](self, *options: OptionT) -> OptionT:
        return options[self._rng.integers(len(options))]
