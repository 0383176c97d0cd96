"""Time parameterization of a path segment, from rest to rest, within the speed, jerk and cell limits."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from backend.collision.robot_model import get_collision_model
from backend.common.jit import compile_kernel
from backend.common.serialization import Array
from backend.devices.protocols import JointTrajectory
from backend.domain.proposal import PathSegment
from backend.planning.effective_mass import compute_mass_matrices
from backend.planning.jerk_limiting import TrajectoryConstraints, compute_jerk_limited_trajectory
from backend.planning.step_durations import compute_step_lengths, compute_waypoint_limits
from backend.robot.model import RobotModel

MAX_PATH_DEVIATION_M = 0.0003  # of any link from the checked path

# Franka recommends under 1,000 N·m/s. The remainder covers a payload, gravity and the model's error.
_MAX_INERTIAL_TORQUE_RATE_NM_S = 600.0
# The deviation is measured at link origins and sample times. The remainder covers all other points.
_MAX_SAMPLED_DEVIATION_M = 0.8 * MAX_PATH_DEVIATION_M
# Smaller values cannot reach a limit, so a long slow motion needs almost no kinematics.
_NEGLIGIBLE_JERK_RAD_S3 = 5.0
_NEGLIGIBLE_DEVIATION_RAD = 2e-5
_STATIONARY_THRESHOLD_RAD = 1e-9


def parameterize_segment(
    robot: RobotModel, segment: PathSegment, speed: float, max_tcp_speed_m_s: float | None = None
) -> tuple[JointTrajectory, Array]:
    """Return the trajectory along `segment`, and the time at which it passes each waypoint in seconds.

    The acceleration is continuous, and zero at both ends. Corners are blended by `MAX_PATH_DEVIATION_M`.
    """
    return _parameterize_joints(
        segment.joint_waypoints,
        lambda moving_mask: _build_constraints(robot, segment, moving_mask, speed, max_tcp_speed_m_s),
    )


def parameterize_synchronized_segments(
    arm_segments: Sequence[tuple[RobotModel, PathSegment]], speed: float, max_tcp_speed_m_s: float | None
) -> tuple[list[JointTrajectory], Array]:
    """Return one trajectory for each robot, and the times at which all of them pass each waypoint."""
    split_indices = np.cumsum([robot.arm.joint_count for robot, _ in arm_segments[:-1]])

    def split_joints(joints: Array) -> list[Array]:
        return [np.ascontiguousarray(part) for part in np.hsplit(joints, split_indices)]

    def build_constraints(moving_mask: Array) -> TrajectoryConstraints:
        parts = [
            _build_constraints(robot, segment, moving_mask, speed, max_tcp_speed_m_s)
            for robot, segment in arm_segments
        ]

        def combine_ratios(
            functions: list[Callable[[Array, Array], float]],
        ) -> Callable[[Array, Array], float]:
            return lambda q, other: max(
                map(operator.call, functions, split_joints(q), split_joints(other), strict=True)
            )

        return TrajectoryConstraints(
            np.concatenate([part.acceleration_limits for part in parts]),
            lambda hold_s: np.max([part.compute_min_durations(hold_s) for part in parts], axis=0),
            combine_ratios([part.compute_jerk_ratio for part in parts]),
            combine_ratios([part.compute_deviation_ratio for part in parts]),
        )

    trajectory, waypoint_times_s = _parameterize_joints(
        np.hstack([segment.joint_waypoints for _, segment in arm_segments]), build_constraints
    )
    trajectories = [
        JointTrajectory(trajectory.times_s, q, dq)
        for q, dq in zip(split_joints(trajectory.q), split_joints(trajectory.dq), strict=True)
    ]
    return trajectories, waypoint_times_s


def _parameterize_joints(
    waypoints: Array, build_constraints: Callable[[Array], TrajectoryConstraints]
) -> tuple[JointTrajectory, Array]:
    """`build_constraints` receives the mask of the `waypoints` that differ from their predecessors."""
    moving_mask = np.concatenate(
        [[True], np.abs(np.diff(waypoints, axis=0)).max(axis=1) > _STATIONARY_THRESHOLD_RAD]
    )
    joints = waypoints[moving_mask]
    if len(joints) == 1:
        return JointTrajectory(np.zeros(1), joints, np.zeros_like(joints)), np.zeros(len(moving_mask))
    trajectory, waypoint_times_s = compute_jerk_limited_trajectory(joints, build_constraints(moving_mask))
    return trajectory, waypoint_times_s[np.cumsum(moving_mask) - 1]


def _build_constraints(
    robot: RobotModel, segment: PathSegment, moving_mask: Array, speed: float, max_tcp_speed_m_s: float | None
) -> TrajectoryConstraints:
    limits = robot.cell.limits
    speed = min(speed, limits.max_speed)
    joints = segment.joint_waypoints[moving_mask]
    waypoint_limits_m_s = np.minimum.reduceat(
        compute_waypoint_limits(limits, segment, max_tcp_speed_m_s), np.flatnonzero(moving_mask)
    )
    step_lengths_m = compute_step_lengths(robot, joints, segment.tcp_positions_m[moving_mask])
    joint_limits = robot.arm.compute_trajectory_limits(speed)
    joint_steps = np.diff(joints, axis=0)
    # The approach speed falls toward a joint limit, so it is lowest at the end of a step.
    max_velocities = np.minimum(
        joint_limits.velocity, robot.arm.compute_approach_speeds(joints[1:], joint_steps)
    )
    joint_durations_s = (np.abs(joint_steps) / max_velocities).max(axis=1)
    collision_model = get_collision_model(robot)

    def compute_link_frames(q: Array) -> Array:
        return collision_model.compute_kinematics(q, robot.gripper.max_width_m).link_frames

    def compute_min_durations(hold_s: float) -> Array:
        step_limits_m_s = _compute_step_limits(waypoint_limits_m_s, step_lengths_m, hold_s)
        return np.maximum(joint_durations_s, step_lengths_m / step_limits_m_s)

    def compute_jerk_ratio(q: Array, jerks: Array) -> float:
        indices = _find_significant_rows(jerks, _NEGLIGIBLE_JERK_RAD_S3)
        torque_rates_nm_s = (
            compute_mass_matrices(robot, compute_link_frames(q[indices])) @ jerks[indices, :, None]
        )
        return max(
            np.abs(torque_rates_nm_s).max() / _MAX_INERTIAL_TORQUE_RATE_NM_S,
            np.abs(jerks / joint_limits.jerk).max(),
        )

    def compute_deviation_ratio(q: Array, path_q: Array) -> float:
        indices = _find_significant_rows(q - path_q, _NEGLIGIBLE_DEVIATION_RAD)
        offsets_m = (compute_link_frames(q[indices]) - compute_link_frames(path_q[indices]))[..., 3]
        return float(np.linalg.norm(offsets_m, axis=-1).max()) / _MAX_SAMPLED_DEVIATION_M

    return TrajectoryConstraints(
        joint_limits.acceleration, compute_min_durations, compute_jerk_ratio, compute_deviation_ratio
    )


def _find_significant_rows(values: Array, threshold: float) -> Array:
    """Return the indices of the rows of `values` with a magnitude above `threshold`, or else the largest."""
    magnitudes = np.abs(values).max(axis=1)
    indices = np.flatnonzero(magnitudes > threshold)
    return indices if len(indices) else magnitudes.argmax(keepdims=True)


@compile_kernel
def _compute_step_limits(waypoint_limits_m_s: Array, step_lengths_m: Array, hold_s: float) -> Array:
    """Return the (N - 1,) speed limits of the steps. A waypoint's holds for `hold_s` before and after it."""
    step_limits_m_s = np.full(len(step_lengths_m), np.inf)
    for index, limit_m_s in enumerate(waypoint_limits_m_s):
        for first_step, direction in ((index, 1), (index - 1, -1)):
            step = first_step
            remaining_m = limit_m_s * hold_s
            while remaining_m > 0 and 0 <= step < len(step_lengths_m):
                step_limits_m_s[step] = min(step_limits_m_s[step], limit_m_s)
                remaining_m -= step_lengths_m[step]
                step += direction
    return step_limits_m_s
