"""Chooses the home configuration of an arm whose cell file has none."""

import numpy as np

from backend.common.geometry import R_DOWN, make_axis_rotation, make_transform
from backend.common.serialization import Array
from backend.robot.description import JointLimits, compute_chain_poses
from backend.robot.singularity import compute_jacobians, compute_min_singular_values
from backend.robot.urdf.arm_geometry import ArmGeometry
from backend.robot.urdf.document import UrdfError

# (x, z) of the flange, in order of preference. Those for large and for small arms follow the first ones.
_FLANGE_POSITIONS_M = (
    *((0.35, 0.6), (0.4, 0.5), (0.35, 0.42), (0.5, 0.6), (0.7, 0.6), (0.28, 0.35), (0.22, 0.28)),
    *((1.0, 0.7), (1.4, 0.8), (1.8, 1.0)),
)
_SEED_COUNT = 400
_MIN_LIMIT_DISTANCE_RAD = 0.3
_MIN_SINGULAR_VALUE = 0.08
_POSTURE_WEIGHT_PER_M = 10.0  # prefers the links high, and the wrist toward the base
_FIRST_JOINT_WEIGHT = 3.0  # prefers the shoulder facing forward


def find_home_configuration(geometry: ArmGeometry, limits: JointLimits) -> Array:
    """Return a configuration with the elbow up, and the flange pointing down in front of the base."""

    from backend.robot.pose_ik import EXACT_ITERATION_COUNT, solve_pose_ik  # deferred: it imports numba

    joint_count = len(limits.lower)
    bounds_rad = np.array([limits.lower, limits.upper])
    middle_q = bounds_rad.mean(axis=0)
    seeds = np.random.default_rng(0).uniform(limits.lower, limits.upper, (_SEED_COUNT, joint_count))
    seeds[::2, 0] = middle_q[0]
    if joint_count == 7:  # seeds with the elbow in the arm's vertical plane
        seeds[::2, ::2] = middle_q[::2]
    chain = np.array([*geometry.T_parent_joint, geometry.T_last_link_flange, np.eye(4)])
    rotations = [R_DOWN @ make_axis_rotation((0, 0, 1), index * np.pi / 2) for index in range(4)]
    for x_m, z_m in _FLANGE_POSITIONS_M:
        poses = np.array([make_transform((x_m, 0, z_m), R) for R in rotations]).repeat(
            _SEED_COUNT // 4, axis=0
        )
        joints, manipulabilities = solve_pose_ik(
            chain, bounds_rad, seeds, poses, EXACT_ITERATION_COUNT, tuple(range(joint_count))
        )
        joints = limits.wrap_toward(joints[manipulabilities > 0], middle_q)
        link_poses = compute_chain_poses(geometry.T_parent_joint, joints)
        jacobians = compute_jacobians(link_poses[:, 1:], poses[: len(joints), :3, 3])
        is_usable = compute_min_singular_values(jacobians) > _MIN_SINGULAR_VALUE
        is_usable &= (np.minimum(joints - limits.lower, limits.upper - joints) > _MIN_LIMIT_DISTANCE_RAD).all(
            axis=1
        )
        centers_m = np.array(
            [
                link_poses[:, link, :3] @ (*(mesh.vertices.min(axis=0) + mesh.vertices.max(axis=0)) / 2, 1)
                for link, mesh in enumerate(geometry.link_meshes[2:], 2)
            ]
        )
        if is_usable.any():
            offsets_rad = np.abs(joints - middle_q)
            costs = offsets_rad.sum(axis=1) + _FIRST_JOINT_WEIGHT * offsets_rad[:, 0]
            costs += _POSTURE_WEIGHT_PER_M * (
                centers_m[-4:, :, 0].sum(axis=0) - centers_m[..., 2].sum(axis=0)
            )
            return joints[is_usable][costs[is_usable].argmin()].round(4) + 0.0
    raise UrdfError(
        "the arm cannot point its flange down in front of its base, so it needs arm.home_q in the cell file"
    )
