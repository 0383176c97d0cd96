"""Find the waypoints of a path at which a part of the robot may hit a nearby obstacle."""

from typing import NamedTuple

import numpy as np

from backend.collision.approach_sweep import mark_approaches
from backend.collision.checker import CollisionChecker
from backend.collision.robot_model import WaypointKinematics
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.proposal import ContactMode

# Rates of change of a distance, as fractions of the motion. A point is approached if its distance falls
# faster than the first. The table and drawn shapes have no points ahead of a part that moves along them,
# so they count as approached unless the distance grows faster than the second.
_POINT_APPROACH_RATE = -0.2
_SURFACE_APPROACH_RATE = 0.3
_WORLD_LINK = 0


class PathProximity(NamedTuple):
    """How far the fastest part that approaches a nearby obstacle moves at each waypoint, or 0 if none does.

    A distance is that of the step that leaves the waypoint, or that reaches the last one.
    """

    robot_travel_m: Array  # (N,)
    attached_travel_m: Array  # (N,)
    is_start_near: bool  # in any direction of motion


def compute_path_proximity(
    checker: CollisionChecker,
    path_kinematics: WaypointKinematics,
    contact_mode: ContactMode,
    range_m: float,
    attached_range_m: float,
) -> PathProximity:
    """Find where two or more waypoints approach an obstacle of `contact_mode`.

    An obstacle counts within `range_m` of the robot, or within `attached_range_m` of the attached object.
    """
    robot_travel_m, attached_travel_m = np.zeros((2, len(path_kinematics.joints)))
    is_start_near = False
    for group in checker.get_pair_groups(contact_mode):
        first_pair = group.pairs[0]
        if first_pair.refusal_code == RefusalCode.SELF_COLLISION:
            continue
        rows, values, spheres, children, pairs, _, weights = group.kernel_arguments
        is_start_near |= mark_approaches(
            rows,
            values,
            spheres,
            children,
            pairs,
            weights,
            path_kinematics.link_frames,
            path_kinematics.travel,
            attached_range_m if first_pair.is_attached_object else range_m,
            _SURFACE_APPROACH_RATE if first_pair.sdf_link == _WORLD_LINK else _POINT_APPROACH_RATE,
            attached_travel_m if first_pair.is_attached_object else robot_travel_m,
        )
    return PathProximity(robot_travel_m, attached_travel_m, is_start_near)
