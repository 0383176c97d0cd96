"""The interface through which the `pointer` agent receives steps and pixels from the simulator."""

from dataclasses import dataclass
from typing import Literal, Protocol

from backend.devices.sensor_data import Observation
from backend.domain.selection import ImageClick

PointerTarget = Literal["object", "destination"]
StepAction = Literal[
    "put",
    "put_by_handle",
    "push",
    "open_drawer",
    "close_drawer",
    "open_door",
    "close_door",
    "turn_on",
    "turn_off",
    "lift",
    "wipe",
    "lift_together",
    "hand_over",
]


@dataclass(frozen=True)
class PointedStep:
    """All that the agent learns of a step, besides its pixels. It contains no geometry."""

    action: StepAction
    relation: Literal["on", "in", "at"] = "on"  # this and the next two apply to "put"
    requires_lying: bool = False
    allows_drop: bool = False  # the object may slide or roll into its position
    failure_count: int = 0  # of earlier attempts at this step


class Pointer(Protocol):
    """Substitute for an operator who decides what to do next, and clicks on it."""

    @property
    def has_steps(self) -> bool:
        """Whether `select_step` is available. Otherwise the agent takes the steps from the instruction."""

    def select_step(self) -> PointedStep | None:
        """Select the step to which later pixels refer. Return None if the task is achieved."""

    def select_pixel(self, target: PointerTarget, observation: Observation) -> ImageClick | None:
        """Return a pixel on `target`, or None if it is occluded or no goal remains."""
