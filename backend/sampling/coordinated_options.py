"""Options of the handover and carry samplers. This module does not import numba."""

from dataclasses import dataclass

from backend.common.serialization import Array


@dataclass(frozen=True, kw_only=True)
class HandoverOptions:
    """Constraints on sampled handovers."""

    position_m: Array | None = None  # where the grippers meet; None: between the arms
    grip_point_m: Array | None = None  # on the held object where it is now; None: wherever it holds best
    grip_force_n: float | None = None  # of the receiver; None: as gravity requires


@dataclass(frozen=True, kw_only=True)
class CarryOptions:
    """Constraints on sampled two-handed carries."""

    # The point of a support on which the object's center will stand. None: lift it, and keep holding it.
    goal_m: Array | None = None
    # With a goal, the height of the crossing, and None tries several. Otherwise the height of the lift.
    lift_m: float | None = None
    yaw: float = 0.0  # rotation about the vertical axis, in radians
    handle_ids: tuple[str, ...] = ()  # selections to grip; default: those on the object, or the object itself
    grip_force_n: float | None = None
