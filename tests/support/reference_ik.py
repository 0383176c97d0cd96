"""Reference inverse kinematics: damped least squares on the first six joints.

It shares no code with `backend.robot.kinematics`, and uses only the forward kinematics of `RobotModel`.
"""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from backend.common.serialization import Array
from backend.robot.model import RobotModel

MAX_WAYPOINT_STEP_RAD = 0.2  # a larger change of one joint between two waypoints is a discontinuity

_POSE_TOLERANCE = 1e-7  # norm of the pose error, in meters and radians
_MAX_ITERATION_COUNT = 30
_MAX_ITERATION_STEP_RAD = 0.5


def solve_reference_ik(robot: RobotModel, T_base_tcp: Array, seed_q: Array) -> Array | None:
    """Return a (J,) configuration that reaches `T_base_tcp` and keeps any joint 7 of `seed_q`.

    Return None if the iteration from `seed_q` does not converge, or converges outside the joint limits.
    """
    q = np.array(seed_q, dtype=float)
    for _ in range(_MAX_ITERATION_COUNT):
        link_poses = robot.compute_link_poses(q)
        T_base_current = link_poses[robot.hand_link_index] @ robot.T_hand_tcp
        R_error = T_base_tcp[:3, :3] @ T_base_current[:3, :3].T
        pose_error = np.concatenate(
            [
                T_base_tcp[:3, 3] - T_base_current[:3, 3],
                Rotation.from_matrix(R_error, assume_valid=True).as_rotvec(),
            ]
        )
        squared_error = pose_error @ pose_error
        if squared_error < _POSE_TOLERANCE**2:
            is_within_limits = ((q > robot.joint_limits.lower) & (q < robot.joint_limits.upper)).all()
            return q if is_within_limits else None
        joint_axes = link_poses[1:7, :3, 2]
        lever_arms_m = T_base_current[:3, 3] - link_poses[1:7, :3, 3]
        jacobian = np.hstack([np.cross(joint_axes, lever_arms_m), joint_axes]).T
        # Damping that vanishes with the error keeps the convergence quadratic near the solution.
        damping = 0.01 * squared_error + 1e-12
        step_rad = np.linalg.solve(jacobian.T @ jacobian + damping * np.eye(6), jacobian.T @ pose_error)
        q[:6] += step_rad / max(1.0, np.abs(step_rad).max() / _MAX_ITERATION_STEP_RAD)
    return None


def solve_reference_path(robot: RobotModel, tcp_poses: Array, start_q: Array) -> Array | None:
    """Return the (N, J) joint path from `start_q` along (N, 4, 4) `tcp_poses`, with any joint 7 fixed.

    Return None on IK failure or a joint discontinuity.
    """
    joint_waypoints = [start_q]
    for T_base_tcp in tcp_poses[1:]:
        q = solve_reference_ik(robot, T_base_tcp, joint_waypoints[-1])
        if q is None or np.abs(q - joint_waypoints[-1]).max() > MAX_WAYPOINT_STEP_RAD:
            return None
        joint_waypoints.append(q)
    return np.array(joint_waypoints)


def build_seed_configuration(robot: RobotModel, T_base_tcp: Array, last_joint_rad: float) -> Array:
    """Return an elbow-up configuration that faces `T_base_tcp`, as a seed for `solve_reference_ik`."""
    is_franka = robot.arm.name in ("panda", "fr3")
    seed_q = np.array([0.0, 0.2, 0.0, -2.0, 0.0, 2.2, 0.0] if is_franka else robot.arm.home_q)
    seed_q[0] += math.atan2(T_base_tcp[1, 3], T_base_tcp[0, 3]) * robot.arm.T_parent_joint[0, 2, 2]
    seed_q[-1] = last_joint_rad
    return seed_q
