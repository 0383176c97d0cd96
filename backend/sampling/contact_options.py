"""Options of the samplers of contact motions. This module does not import numba."""

from dataclasses import dataclass
from typing import Literal

from backend.common.serialization import Array
from backend.config.limits import SafetyLimits

SlideMethod = Literal["grip", "hook", "drag", "push"]
PushContact = Literal["side", "inside", "top"]
RotatingPart = Literal["knob", "lever", "door"]

PUSH_GAP_M = 0.01  # between pushing fingers and the part, at the start of the stroke

_DEFAULT_STOP_FORCE_N = 10.0
_DEFAULT_STOP_FORCE_FRACTION = 0.4  # of the force limit, in a cell where that is less


def resolve_stop_force(limits: SafetyLimits, force_n: float | None) -> float:
    """Return `force_n`, or the cell's default if it is None."""
    return force_n or min(_DEFAULT_STOP_FORCE_N, limits.unexpected_force_n * _DEFAULT_STOP_FORCE_FRACTION)


@dataclass(frozen=True, kw_only=True)
class PushOptions:
    """Goal of a push."""

    goal_m: Array  # (3,) of the object's center; its height is ignored
    contact: PushContact | None = None  # None: any
    force_n: float | None = None


@dataclass(frozen=True, kw_only=True)
class SlideOptions:
    """Goal of a slide."""

    is_closing: bool = False
    method: SlideMethod | None = None  # None: any
    direction: Array | None = None  # (3,) unit vector; None: normal to the measured front
    distance_m: float | None = None  # None: as far as the check allows
    force_n: float | None = None


@dataclass(frozen=True, kw_only=True)
class RotateOptions:
    """Goal of a rotation."""

    part: RotatingPart = "knob"
    # Positive is counterclockwise as one faces a knob or a lever, and opens a door. With `axis`, it is
    # right-handed. None: a quarter turn, or as far as the check allows for a door.
    angle_rad: float | None = None
    is_reversed: bool = False  # negates the angle
    hinge_point_m: Array | None = None  # (3,) this and the next replace the estimate from depth
    axis: Array | None = None
    force_n: float | None = None
    torque_nm: float | None = None


@dataclass(frozen=True, kw_only=True)
class InsertOptions:
    """Goal of an insertion of the attached object."""

    direction: Array | None = None  # (3,) unit vector; None: down, or into the clicked side
    mouth_m: Array | None = None  # (3,) center of the opening; None: measured
    depth_m: float | None = None  # None: to the bottom, as far as the fingers allow
    releases: bool = True
    force_n: float | None = None


@dataclass(frozen=True, kw_only=True)
class WipeOptions:
    """Region and normal force of a wipe."""

    corners_m: Array | None = None  # (2, 3) opposite corners along the base axes; None: the target's top
    force_n: float | None = None


@dataclass(frozen=True, kw_only=True)
class PourOptions:
    """Tilt of a pour."""

    angle_rad: float | None = None


@dataclass(frozen=True)
class Waypoint:
    """TCP pose of a path, and the gripper width to set there: 0 grips, and None leaves the fingers."""

    T_base_tcp: Array
    width_m: float | None = None
