"""Adapts planned segments to the measured state of the arm and to its payload."""

from dataclasses import replace

import numpy as np

from backend.collision.robot_model import get_collision_model
from backend.common.errors import DeviceError
from backend.common.geometry import compute_pose_error, make_transform
from backend.common.serialization import Array
from backend.devices.force_limits import MAX_WEIGHT_FRACTION
from backend.devices.protocols import MAX_TRACKING_ERROR_M, ForceGuard, JointTrajectory
from backend.domain.proposal import PathSegment
from backend.planning.contact_limits import (
    compute_contact_threshold,
    compute_departure_mask,
    compute_guarded_speeds,
    compute_impact_speed,
)
from backend.planning.effective_mass import compute_effective_masses
from backend.planning.step_durations import compute_step_lengths
from backend.robot.model import RobotModel

_JACOBIAN_DAMPING = 1e-4
_MAX_SHIFT_STEP_M = 0.005
# Along the closing axis, a gripped part cannot slip between the pads, so its load rises faster.
_CLOSING_AXIS_SPEED_FRACTION = 0.25
_MAX_TANGENTIAL_OFFSET_M = 0.0003
_MAX_AXIAL_OFFSET_M = 0.0015
_MAX_AXIAL_ROTATION_RAD = 0.03
_BREAKAWAY_STAGE_ENDS_M = (0.0003, 0.0008)  # the speed doubles at each


def align_segment_start(robot: RobotModel, segment: PathSegment, q: Array) -> PathSegment:
    """Return `segment` adjusted to start at `q`. Raise `DeviceError` if `q` is not near its start."""
    waypoints = segment.joint_waypoints
    if not (start_error_m := robot.compute_max_link_displacement(q, waypoints[0])) <= MAX_TRACKING_ERROR_M:
        raise DeviceError(f"The arm is {start_error_m * 1000:.0f} mm from the start of the {segment.name}.")
    # Blend out the residual servo error so that the trajectory starts without a discontinuity.
    weights = np.linspace(1, 0, len(waypoints))[:, None] ** 2
    # The TCP positions set the duration of each step, so a step that becomes longer must not become faster.
    tcp_offset_m = robot.compute_tcp_pose(q)[:3, 3] - segment.tcp_positions_m[0]
    return replace(
        segment,
        joint_waypoints=waypoints + weights * (q - waypoints[0]),
        tcp_positions_m=segment.tcp_positions_m + weights * tcp_offset_m,
    )


def limit_departure_speed(robot: RobotModel, segment: PathSegment, is_gripping: bool) -> PathSegment:
    """Return `segment` at no more than the impact speed over its first millimeters."""
    speed_m_s = compute_impact_speed(robot.cell.limits, compute_contact_threshold(robot.cell.limits))
    departure_mask = compute_departure_mask(segment)
    offsets_m = segment.tcp_positions_m[: departure_mask.sum() + 1] - segment.tcp_positions_m[0]
    closing_axis = robot.compute_tcp_pose(segment.joint_waypoints[0])[:3, 1]
    if is_gripping and np.abs(offsets_m @ closing_axis).max() > _MAX_TANGENTIAL_OFFSET_M:
        speed_m_s *= _CLOSING_AXIS_SPEED_FRACTION
    return apply_speed_limits(segment, np.where(departure_mask, speed_m_s, np.inf))


def limit_withdrawal_speed(robot: RobotModel, segment: PathSegment, T_base_departure: Array) -> PathSegment:
    """Return `segment` at the impact speed within one finger length of a release or a contact.

    The obstacle map may lack what the gripper hides or has displaced there. A withdrawal along the fingers'
    axis stays fast.
    """
    local_positions_m = (segment.tcp_positions_m - T_base_departure[:3, 3]) @ T_base_departure[:3, :3]
    is_enclosing = np.linalg.norm(local_positions_m, axis=1) < robot.end_effector.finger_length_m
    is_enclosing = np.logical_and.accumulate(is_enclosing)
    is_enclosing[0] = True
    T_base_last = robot.compute_tcp_pose(segment.joint_waypoints[is_enclosing][-1])
    is_axial = (
        np.abs(local_positions_m[is_enclosing, :2]).max() < _MAX_AXIAL_OFFSET_M
        and compute_pose_error(T_base_departure, T_base_last)[1] < _MAX_AXIAL_ROTATION_RAD
    )
    if is_axial:
        return segment
    speed_m_s = compute_impact_speed(robot.cell.limits, compute_contact_threshold(robot.cell.limits))
    return apply_speed_limits(segment, np.where(is_enclosing, speed_m_s, np.inf))


def limit_loaded_speed(robot: RobotModel, segment: PathSegment, guard: ForceGuard) -> PathSegment:
    """Return `segment` at no more than the contact speed for `guard`, whose load is already building."""
    path_kinematics = get_collision_model(robot).compute_kinematics(segment.joint_waypoints, segment.width_m)
    directions = np.tile(guard.direction, (len(segment.joint_waypoints), 1))
    masses_kg = compute_effective_masses(
        robot, path_kinematics.link_frames, path_kinematics.tcp_m, directions
    )
    return apply_speed_limits(segment, compute_guarded_speeds(robot.cell.limits, guard.force_n, masses_kg))


def apply_speed_limits(segment: PathSegment, speed_limits_m_s: Array) -> PathSegment:
    """Return `segment` at no more than the (N,) `speed_limits_m_s` and its own limits."""
    if segment.speed_limits_m_s is not None:
        speed_limits_m_s = np.minimum(speed_limits_m_s, segment.speed_limits_m_s)
    return replace(segment, speed_limits_m_s=speed_limits_m_s)


def limit_breakaway_speed(robot: RobotModel, segment: PathSegment) -> PathSegment:
    """Return `segment` with added waypoints, so that its speed rises in stages over its first millimeter.

    A gripped part that is fixed loads the arm within that distance, and only the allowance for its weight
    ends the motion. That leaves little force for the overshoot.
    """
    limits = robot.cell.limits
    step_lengths_m = compute_step_lengths(robot, segment.joint_waypoints, segment.tcp_positions_m)
    distances_m = np.concatenate([[0], np.cumsum(step_lengths_m)])
    old_indices = np.arange(len(distances_m))
    stage_end_indices = np.interp(_BREAKAWAY_STAGE_ENDS_M, distances_m, old_indices)
    indices = np.union1d(old_indices, stage_end_indices)
    previous_indices, next_indices = np.floor(indices).astype(int), np.ceil(indices).astype(int)

    def interpolate_rows(rows: Array) -> Array:
        return rows[previous_indices] + (indices % 1)[:, None] * (rows[next_indices] - rows[previous_indices])

    speed_m_s = compute_impact_speed(limits, limits.unexpected_force_n * MAX_WEIGHT_FRACTION)
    stages = np.searchsorted(stage_end_indices, indices, "right")
    speed_limits_m_s = np.where(stages < len(stage_end_indices), speed_m_s * 2.0**stages, np.inf)
    if (old_limits_m_s := segment.speed_limits_m_s) is not None:
        speed_limits_m_s = np.minimum.reduce(
            [speed_limits_m_s, old_limits_m_s[previous_indices], old_limits_m_s[next_indices]]
        )
    return replace(
        segment,
        joint_waypoints=interpolate_rows(segment.joint_waypoints),
        tcp_positions_m=interpolate_rows(segment.tcp_positions_m),
        unobserved_mask=segment.unobserved_mask[previous_indices] | segment.unobserved_mask[next_indices],
        speed_limits_m_s=speed_limits_m_s,
    )


def shift_joints(robot: RobotModel, q: Array, offset_m: Array) -> Array:
    """Return the configuration near `q` whose TCP is translated by the small `offset_m`, without rotation."""
    step_count = max(int(np.ceil(np.linalg.norm(offset_m) / _MAX_SHIFT_STEP_M)), 1)
    twist = np.concatenate([offset_m / step_count, np.zeros(3)])
    for _ in range(step_count):
        link_poses = robot.compute_link_poses(q)
        tcp_position_m = (link_poses[robot.hand_link_index] @ robot.T_hand_tcp)[:3, 3]
        joint_poses = link_poses[1 : robot.arm.joint_count + 1]
        axes = joint_poses[:, :3, 2]
        J = np.hstack([np.cross(axes, tcp_position_m - joint_poses[:, :3, 3]), axes]).T
        q = q + J.T @ np.linalg.solve(J @ J.T + _JACOBIAN_DAMPING * np.eye(6), twist)
    return q


def shift_segment(robot: RobotModel, segment: PathSegment, offset_m: Array) -> PathSegment:
    """Return `segment` translated by the small `offset_m`, including the pose of its grip."""
    T_base_grip = segment.T_base_target_grip
    return replace(
        segment,
        joint_waypoints=np.array([shift_joints(robot, q, offset_m) for q in segment.joint_waypoints]),
        tcp_positions_m=segment.tcp_positions_m + offset_m,
        T_base_target_grip=None if T_base_grip is None else make_transform(offset_m) @ T_base_grip,
    )


def compute_tcp_positions(robot: RobotModel, joints: Array) -> Array:
    """Return the (N, 3) TCP positions at the (N, J) `joints`."""
    return np.array([robot.compute_tcp_pose(q)[:3, 3] for q in joints])


def compute_peak_acceleration(robot: RobotModel, trajectory: JointTrajectory) -> float:
    """Return the largest TCP acceleration between the knots of `trajectory`, in m/s²."""
    if len(trajectory.times_s) < 3:
        return 0.0
    durations_s = np.diff(trajectory.times_s)[:, None]
    velocities_m_s = np.diff(compute_tcp_positions(robot, trajectory.q), axis=0) / durations_s
    accelerations = 2 * np.diff(velocities_m_s, axis=0) / (durations_s[1:] + durations_s[:-1])
    return float(np.linalg.norm(accelerations, axis=1).max())
