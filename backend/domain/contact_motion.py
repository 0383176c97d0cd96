"""Parameters, segment control and measured results of the motions that keep contact."""

from typing import Literal

from backend.common.serialization import Array, value_type
from backend.devices.compliance import Compliance

Guide = Literal["rail", "hinge"]


@value_type
class AxisRotation:
    """Right-handed rotation about a line."""

    offset_m: Array  # (3,) from the goal position to a point on the line, in base axes
    axis: Array  # (3,) unit vector, in base axes
    angle_rad: float
    max_torque_nm: float | None = None  # about the TCP; None: the primitive's default
    grip_angle_rad: float = 0.0  # the part of `angle_rad` that the closing fingers are expected to cause


@value_type
class PathStep:
    """Waypoint relative to the goal pose, so that a nudge moves all waypoints."""

    offset_m: Array  # (3,) from the goal position, in base axes
    R_goal_tcp: Array  # (3, 3)
    width_m: float | None = None  # set after arrival: 0 grips, and None leaves the fingers


@value_type
class ContactStroke:
    """Compliant control of one segment. Its loads count from the unloaded state."""

    compliance: Compliance
    stop_force_n: float  # this and the next end the segment, as at an end stop
    stop_torque_nm: float
    guide: Guide | None = None  # mechanism that constrains the target; the path may be corrected to follow it
    hinge_point_m: Array | None = None  # (3,) this and the next are the estimated line of a hinge
    hinge_axis: Array | None = None  # (3,)
    entry_offset_m: Array | None = None  # (3,) if set, it is a search, which ends once the TCP is this far in
    # (3,) TCP positions along a straight stroke. Unlike its waypoints, they do not move with its start.
    stop_position_m: Array | None = None  # it ends on passing this one
    min_position_m: Array | None = None  # it must meet a bottom, and not before this one


@value_type
class ContactMeasurements:
    """What a contact motion achieved. A field is None if it does not apply or could not be measured."""

    travel_m: float | None = None  # of the pushed object or the drawer
    angle_rad: float | None = None
    torque_nm: float | None = None  # largest about the hinge
    hinge_point_m: Array | None = None  # (3,) as measured from the motion
    depth_m: float | None = None  # of an insertion, past the mouth of the opening
    area_m2: float | None = None  # wiped while the normal force was measured
    coverage: float | None = None  # fraction of the requested region
    has_end_stop: bool | None = None
    step_positions_m: Array | None = None  # (N, 3) TCP position after each completed step of a path
    step_widths_m: Array | None = None  # (N,) gripper width after each of them
    internal_force_n: float | None = None  # largest with which two arms worked against each other
