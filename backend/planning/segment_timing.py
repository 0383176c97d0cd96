"""Expected durations of a path's parts, for display. Importing this loads no compiled code."""

from dataclasses import replace

import numpy as np

from backend.common.serialization import Array
from backend.domain.proposal import PathSegment
from backend.planning.contact_limits import compute_departure_mask, compute_segment_impact_speed
from backend.planning.step_durations import compute_step_lengths, estimate_step_durations
from backend.robot.model import RobotModel

_TURNING_FRACTION = 0.7  # of a joint's acceleration, as in the executed speed profile
_EPSILON = 1e-9
# Typical values of simulated executions.
_ARM_SETTLING_S = 0.2  # jerk limiting, and coming to rest
_FINGER_SETTLING_S = {"set_width": 0.1, "release": 0.35, "grip": 1.2}  # includes the slow, last millimeters


def estimate_waypoint_times(robot: RobotModel, segment: PathSegment, speed: float, indices: slice) -> Array:
    """Return the time in seconds at each of the waypoints `indices`, for a motion from rest to rest.

    It includes the speed limits near contact and the joints' acceleration limits.
    """
    joints = segment.joint_waypoints[indices]
    if len(joints) == 1:
        return np.zeros(1)
    min_durations_s = estimate_step_durations(robot, segment, speed)[indices.start : indices.stop - 1]
    if segment.retraces_previous:  # it leaves the contact slowly, wherever that was
        positions_m = segment.tcp_positions_m[indices]
        departure_mask = compute_departure_mask(replace(segment, tcp_positions_m=positions_m))[:-1]
        departure_lengths_m = compute_step_lengths(robot, joints, positions_m) * departure_mask
        impact_speed_m_s = compute_segment_impact_speed(robot.cell.limits, segment)
        min_durations_s = np.maximum(min_durations_s, departure_lengths_m / impact_speed_m_s)
    acceleration_limits = robot.arm.compute_trajectory_limits(speed).acceleration
    durations_s = _add_acceleration(np.diff(joints, axis=0), min_durations_s, acceleration_limits)
    durations_s[-1] += _ARM_SETTLING_S
    return np.concatenate([[0], np.cumsum(durations_s)])


def estimate_finger_duration(robot: RobotModel, segment: PathSegment) -> float:
    """Return the duration in seconds of the gripper action that ends `segment`, or 0 if it has none."""
    if segment.gripper_action is None:
        return 0.0
    finger_travel_m = abs(segment.final_width_m - segment.width_m) / 2
    return finger_travel_m / robot.gripper.finger_speed_m_s + _FINGER_SETTLING_S[segment.gripper_action]


def _add_acceleration(steps: Array, min_durations_s: Array, acceleration_limits: Array) -> Array:
    """Return the durations of the (N, J) joint `steps` under a trapezoidal profile of the path speed."""
    lengths = np.linalg.norm(steps, axis=1) + _EPSILON
    directions = steps / lengths[:, None]
    max_speeds = lengths / (min_durations_s + _EPSILON)
    accelerations = 1 / (np.abs(directions / acceleration_limits).max(axis=1) + _EPSILON)
    turns = np.abs(np.diff(directions, axis=0) / acceleration_limits).max(axis=1) + _EPSILON
    corner_speeds = np.sqrt(_TURNING_FRACTION * (lengths[:-1] + lengths[1:]) / 2 / turns)
    waypoint_speeds = np.pad(np.minimum.reduce([max_speeds[:-1], max_speeds[1:], corner_speeds]), 1)
    # The squared speed changes by at most 2·a·s, so the forward and backward passes are running minima.
    gains = np.concatenate([[0], np.cumsum(2 * accelerations * lengths)])
    forward = gains + np.minimum.accumulate(waypoint_speeds**2 - gains)
    backward = np.minimum.accumulate((waypoint_speeds**2 + gains)[::-1])[::-1] - gains
    speeds = np.sqrt(np.minimum(forward, backward).clip(0))
    mean_squared_speeds = (speeds[:-1] ** 2 + speeds[1:] ** 2) / 2
    peak_speeds = np.minimum(max_speeds, np.sqrt(mean_squared_speeds + accelerations * lengths))
    ramp_losses = (peak_speeds - speeds[:-1]) ** 2 + (peak_speeds - speeds[1:]) ** 2
    return (lengths + ramp_losses / (2 * accelerations)) / peak_speeds
