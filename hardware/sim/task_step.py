"""One step of a simulated task, with the ground truth from which the pointer selects its pixels."""

from collections.abc import Mapping
from dataclasses import dataclass

from backend.common.serialization import Array
from backend.domain.pointer import PointedStep

type AttemptCounts = Mapping[tuple[str, ...], int]  # by `TaskStep.key`


@dataclass(frozen=True, eq=False)
class PixelTarget:
    """A body to point at, or a position on it."""

    body_name: str | None  # None: whatever is at `position_m`
    position_m: Array | None = None  # (3,) in the base frame; None: any interior pixel
    opening_m: Array | None = None  # (3,) above `position_m`; pointed at if a compartment returns no depth


@dataclass(frozen=True, eq=False)
class TaskStep:
    """An action with its targets."""

    description: PointedStep
    object: PixelTarget
    destination: PixelTarget | None = None
    key: tuple[str, ...] = ()  # the same for every attempt at this step
