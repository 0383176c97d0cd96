"""Dense TCP pose sequences along lines and arcs, and their joint waypoints."""

import math
from typing import TYPE_CHECKING

import numpy as np

from backend.common.errors import RefusedError
from backend.common.geometry import make_axis_rotation, make_transform
from backend.common.serialization import Array

if TYPE_CHECKING:
    from backend.collision.robot_model import RobotCollisionModel

_STEP_M = 0.0029  # both are just under the steps of the line solver, so each pose is one waypoint
_STEP_RAD = 0.024


def make_hinge_transform(point_m: Array, axis: Array, angle_rad: float) -> Array:
    """Build the (4, 4) rotation by `angle_rad` about the line through `point_m` along `axis`."""
    R = make_axis_rotation(axis, angle_rad)
    return make_transform(point_m - R @ point_m, R)


def compute_hinge_radius(position_m: Array, point_m: Array, axis: Array) -> float:
    """Return the distance in meters of `position_m` from the line through `point_m` along the unit `axis`."""
    return float(np.linalg.norm(np.cross(position_m - point_m, axis)))


def compute_arc_poses(T_base_start: Array, point_m: Array, axis: Array, angle_rad: float) -> Array:
    """Return (N, 4, 4) poses from `T_base_start` that turn rigidly about a line."""
    length_m = abs(angle_rad) * compute_hinge_radius(T_base_start[:3, 3], point_m, axis)
    step_count = max(math.ceil(max(length_m / _STEP_M, abs(angle_rad) / _STEP_RAD)), 1)
    return compute_hinged_poses(T_base_start, point_m, axis, np.linspace(0, angle_rad, step_count + 1))


def compute_hinged_poses(T_base_start: Array, point_m: Array, axis: Array, angles_rad: Array) -> Array:
    """Return the (N, 4, 4) poses of `T_base_start`, turned about a line by each of the (N,) `angles_rad`."""
    # A pose on the arc is a + b·cos(angle) + c·sin(angle), so three poses determine all.
    quarter_pose, half_pose = (
        make_hinge_transform(point_m, axis, angle) @ T_base_start for angle in (math.pi / 2, math.pi)
    )
    mean_pose = (T_base_start + half_pose) / 2
    angles_rad = angles_rad[:, None, None]
    return (
        T_base_start
        + (np.cos(angles_rad) - 1) * (T_base_start - mean_pose)
        + np.sin(angles_rad) * (quarter_pose - mean_pose)
    )


def compute_offset_poses(T_base_start: Array, offsets_m: Array) -> Array:
    """Return (N, 4, 4) poses on the polyline from `T_base_start` through its (M, 3) `offsets_m`."""
    corners_m = np.vstack([np.zeros(3), offsets_m])
    step_counts = np.ceil(np.linalg.norm(np.diff(corners_m, axis=0), axis=1) / _STEP_M)
    corner_indices = np.append(0, np.cumsum(step_counts))
    pose_indices = np.arange(corner_indices[-1] + 1)
    dense_offsets_m = np.column_stack(
        [np.interp(pose_indices, corner_indices, column) for column in corners_m.T]
    )
    poses = np.tile(T_base_start, (len(dense_offsets_m), 1, 1))
    poses[:, :3, 3] += dense_offsets_m
    return poses


def compute_tcp_poses(collision_model: RobotCollisionModel, joints: Array) -> Array:
    """Return the (N, 4, 4) TCP poses at the (N, J) `joints`."""
    link_frames = collision_model.compute_kinematics(joints, 0.0).link_frames
    poses = np.tile(np.eye(4), (len(joints), 1, 1))
    poses[:, :3] = link_frames[:, collision_model.hand_link_index]
    return poses @ collision_model.robot.T_hand_tcp


def solve_pose_path(collision_model: RobotCollisionModel, segment_name: str, q: Array, poses: Array) -> Array:
    """Return one configuration for each of `poses`, starting with `q`. Raise `RefusedError` if none."""
    from backend.collision.checker import solve_linear_move  # deferred: it imports numba

    joints = [q]
    for T_base_tcp in poses[1:]:
        line_joints, violation = solve_linear_move(collision_model, joints[-1], T_base_tcp)
        if violation is not None:
            raise RefusedError(violation.build_refusal(segment_name))
        joints.append(line_joints[-1])
    return np.array(joints)
