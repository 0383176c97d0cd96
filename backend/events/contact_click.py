"""The contact motion that a click on a camera image asks for."""

from typing import Literal

from backend.common.serialization import value_type

CoordinatedAction = Literal["handover", "lift_together", "carry"]  # need two arms
ContactAction = Literal[
    "push",
    "open_drawer",
    "close_drawer",
    "turn_knob",
    "turn_lever",
    "open_door",
    "close_door",
    "insert",
    "wipe",
    "pour",
    "path",
    CoordinatedAction,
]


@value_type
class ContactClick:
    """A contact motion with the operator's settings. None selects the motion's default."""

    action: ContactAction
    angle_rad: float | None = None
    distance_m: float | None = None  # travel of a drawer, depth of an insertion, or a height
    force_n: float | None = None
    uses_hinge_mark: bool = False  # the last marked point is on the hinge
