"""Minimum durations of the steps between waypoints. Importing this loads no compiled code."""

import math
from collections.abc import Iterable

import numpy as np

from backend.common.serialization import Array
from backend.config.limits import SafetyLimits
from backend.domain.proposal import PathSegment
from backend.robot.model import RobotModel

_FULL_JOINT_SPEED_M_S = 0.5  # TCP speed limit from which the joints may reach their own limits


def estimate_duration(robot: RobotModel, segments: Iterable[PathSegment], speed: float) -> float:
    """Return a lower bound in seconds on the arm's time for `segments`, which ignores acceleration.

    A contact search counts up to its goal, and the retreat from it does not count.
    """
    duration_s = 0.0
    for segment in segments:
        if len(segment.joint_waypoints) > 1 and not segment.retraces_previous:
            durations_s = estimate_step_durations(robot, segment, speed)
            duration_s += float(durations_s[: segment.goal_index % len(segment.joint_waypoints)].sum())
    return duration_s


def estimate_step_durations(robot: RobotModel, segment: PathSegment, speed: float) -> Array:
    """Return the (N - 1,) lower bounds in seconds on the steps of `segment`, which ignore acceleration."""
    velocity_limits = robot.arm.compute_trajectory_limits(speed).velocity
    limits_m_s = compute_waypoint_limits(robot.cell.limits, segment, None)
    return np.maximum(
        (np.abs(np.diff(segment.joint_waypoints, axis=0)) / velocity_limits).max(axis=1),
        compute_step_lengths(robot, segment.joint_waypoints, segment.tcp_positions_m)
        / np.minimum(limits_m_s[1:], limits_m_s[:-1]),
    )


def compute_step_lengths(robot: RobotModel, joints: Array, tcp_positions_m: Array) -> Array:
    """Return the (N - 1,) lengths in meters that a TCP speed limit turns into minimum step durations.

    The elbow or wrist can move fast while the TCP barely moves, so joint motion counts as a length too.
    """
    full_speed_durations_s = (np.abs(np.diff(joints, axis=0)) / robot.joint_limits.velocity).max(axis=1)
    tcp_steps_m = np.linalg.norm(np.diff(tcp_positions_m, axis=0), axis=1)
    return np.maximum(tcp_steps_m, full_speed_durations_s * _FULL_JOINT_SPEED_M_S)


def compute_waypoint_limits(
    limits: SafetyLimits, segment: PathSegment, max_tcp_speed_m_s: float | None
) -> Array:
    """Return the (N,) TCP speed limits in m/s."""
    tcp_limit_m_s = min(limits.tcp_speed_m_s, max_tcp_speed_m_s or math.inf)
    limits_m_s = np.where(segment.unobserved_mask, min(tcp_limit_m_s, limits.slow_speed_m_s), tcp_limit_m_s)
    if segment.speed_limits_m_s is None:  # where a guarded segment may make contact is unknown
        return limits_m_s if segment.guard is None else np.minimum(limits_m_s, limits.contact_speed_m_s)
    return np.minimum(limits_m_s, segment.speed_limits_m_s)
