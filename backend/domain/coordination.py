"""Parameters of the motions that use two manipulators."""

from backend.common.serialization import Array, value_type


@value_type
class PartnerGoal:
    """The part of the second manipulator in a coordinated request."""

    manipulator: str
    T_base_tcp: Array  # handover: where it presents the object; carry: where it grips it
    width_m: float | None = None  # on approach
    contact_width_m: float | None = None


@value_type
class CarryGoal:
    """A two-handed carry. The request's pose is that of its own manipulator at the destination."""

    T_base_grip: Array  # where that manipulator grips the object
    clearance_m: float  # height of the crossing above a resting start or destination
    sets_down: bool  # False: the object stays in both grippers
