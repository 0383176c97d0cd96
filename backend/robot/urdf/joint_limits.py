"""Combines a URDF's joint limits with those of the cell file, and estimates the ones that both lack."""

import math
from typing import NamedTuple

import numpy as np

from backend.common.physical_constants import GRAVITY_M_S2
from backend.common.serialization import Array
from backend.config.arm import JointLimitsConfig
from backend.robot.description import (
    ROTOR_INERTIA_KG_M2_PER_NM,
    JointLimits,
    JointServos,
    compute_chain_poses,
)
from backend.robot.urdf.arm_geometry import ArmGeometry
from backend.robot.urdf.document import UrdfError, UrdfJoint

MAX_ANGLE_RAD = math.tau  # also of a continuous joint, so that cables wind at most one turn

_MIN_RANGE_RAD = 0.1
_MIN_DEGREE_LIKE_JOINT_COUNT = 4
_DEFAULT_VELOCITY_RAD_S = 1.0
_MAX_VELOCITY_RAD_S = 12.0
_ACCELERATION_RANGE_RAD_S2 = (2.0, 10.0)
_DEFAULT_JERK_RAD_S3 = 1000.0
_TOOL_MASS_KG = 1.0
_TOOL_OFFSET_M = 0.07
_SAMPLE_COUNT = 200
_ESTIMATED_TORQUE_FACTOR = 2.0  # of the largest gravity torque
_MIN_ESTIMATED_TORQUE_NM = 12.0
_MIN_ROTOR_INERTIA_KG_M2 = 0.15
_SERVO_FREQUENCY_RAD_S = 50.0
_SERVO_DAMPING_RATIO = 0.8
_MIN_SERVO_STIFFNESS_NM_RAD = 2500.0


class JointDynamics(NamedTuple):
    """The fields of the same names in `ArmDescription`."""

    joint_limits: JointLimits
    jerk_limits_rad_s3: Array
    torque_limits_nm: Array
    servos: JointServos


def parse_position_limits(joints: list[UrdfJoint]) -> tuple[Array, Array]:
    """Return the (J,) lower and upper limits in radians. Raise `UrdfError` if a joint cannot move."""
    bounds_rad = np.array([_parse_position_limit(joint) for joint in joints])
    is_degree_like = ((np.abs(bounds_rad) > 2 * math.tau) & (np.abs(bounds_rad) <= 720)).any(axis=1)
    if is_degree_like.sum() >= _MIN_DEGREE_LIKE_JOINT_COUNT:
        index = int(is_degree_like.argmax())
        raise UrdfError(
            f"the limits of joint {joints[index].name!r} are {bounds_rad[index].tolist()}, which look like "
            "degrees. Give radians"
        )
    for joint, (lower_rad, upper_rad) in zip(joints, bounds_rad, strict=True):
        if min(upper_rad, MAX_ANGLE_RAD) - max(lower_rad, -MAX_ANGLE_RAD) < _MIN_RANGE_RAD:
            raise UrdfError(
                f"joint {joint.name!r} needs a <limit> whose upper exceeds its lower by {_MIN_RANGE_RAD} rad "
                f'within ±2π, got {lower_rad:g} to {upper_rad:g}. A joint without limits is "continuous"'
            )
    return bounds_rad[:, 0].clip(-MAX_ANGLE_RAD), bounds_rad[:, 1].clip(max=MAX_ANGLE_RAD)


def build_joint_dynamics(
    joints: list[UrdfJoint], geometry: ArmGeometry, config: JointLimitsConfig
) -> JointDynamics:
    """Return the limits of `joints`, where `config` takes precedence, and servos that suit their loads."""
    try:
        load_bounds_rad = parse_position_limits(joints)
    except UrdfError:
        if config.lower_rad is None or config.upper_rad is None:
            raise
        load_bounds_rad = np.array(config.lower_rad), np.array(config.upper_rad)
    lower_rad = np.array(config.lower_rad or load_bounds_rad[0])
    upper_rad = np.array(config.upper_rad or load_bounds_rad[1])
    for joint, start_rad, end_rad in zip(joints, lower_rad, upper_rad, strict=True):
        if start_rad >= end_rad:
            raise UrdfError(
                f"with arm.limits, joint {joint.name!r} ranges from {start_rad:g} down to {end_rad:g}"
            )
    gravity_torques_nm, link_inertias_kg_m2 = _compute_max_loads(geometry, *load_bounds_rad)
    velocities_rad_s = np.array([joint.parse_limit("limit", "velocity", 0) for joint in joints])
    velocities_rad_s = np.where(velocities_rad_s > 0, velocities_rad_s, _DEFAULT_VELOCITY_RAD_S)
    efforts_nm = np.array([joint.parse_limit("limit", "effort", 0) for joint in joints])
    # Many files have an effort of 0 or 1, with which the arm could not hold itself.
    estimated_torques_nm = np.ceil(
        _ESTIMATED_TORQUE_FACTOR * np.maximum.accumulate(gravity_torques_nm[::-1])[::-1]
    )
    torques_nm = np.where(
        efforts_nm > np.maximum(gravity_torques_nm, 1),
        efforts_nm,
        estimated_torques_nm.clip(_MIN_ESTIMATED_TORQUE_NM),
    )
    torques_nm = np.array(config.torque_nm or torques_nm)
    rotor_inertias_kg_m2 = (ROTOR_INERTIA_KG_M2_PER_NM * torques_nm).clip(_MIN_ROTOR_INERTIA_KG_M2)
    inertias_kg_m2 = link_inertias_kg_m2 + rotor_inertias_kg_m2
    accelerations_rad_s2 = ((torques_nm - gravity_torques_nm) / inertias_kg_m2).clip(
        *_ACCELERATION_RANGE_RAD_S2
    )
    stiffness_nm_rad = (_SERVO_FREQUENCY_RAD_S**2 * inertias_kg_m2).clip(_MIN_SERVO_STIFFNESS_NM_RAD)
    damping_nms_rad = 2 * _SERVO_DAMPING_RATIO * np.sqrt(stiffness_nm_rad * inertias_kg_m2)
    return JointDynamics(
        JointLimits(
            lower_rad,
            upper_rad,
            np.array(config.velocity_rad_s or velocities_rad_s.clip(max=_MAX_VELOCITY_RAD_S)),
            np.array(config.acceleration_rad_s2 or accelerations_rad_s2.round(1)),
        ),
        np.array(config.jerk_rad_s3 or [_DEFAULT_JERK_RAD_S3] * len(joints)),
        torques_nm,
        JointServos(rotor_inertias_kg_m2, stiffness_nm_rad.round(), damping_nms_rad.round()),
    )


def _parse_position_limit(joint: UrdfJoint) -> tuple[float, float]:
    if joint.joint_type == "continuous":
        return -MAX_ANGLE_RAD, MAX_ANGLE_RAD
    lower_rad, upper_rad = (joint.parse_limit("limit", attribute, 0) for attribute in ("lower", "upper"))
    return (
        max(lower_rad, joint.parse_limit("safety_controller", "soft_lower_limit", lower_rad)),
        min(upper_rad, joint.parse_limit("safety_controller", "soft_upper_limit", upper_rad)),
    )


def _compute_max_loads(geometry: ArmGeometry, lower_rad: Array, upper_rad: Array) -> tuple[Array, Array]:
    """Return each joint's largest gravity torque and inertia, with a tool, over sampled configurations."""
    joint_count = len(lower_rad)
    joints = np.random.default_rng(0).uniform(lower_rad, upper_rad, (_SAMPLE_COUNT, joint_count))
    frames = compute_chain_poses(geometry.T_parent_joint, joints)[:, 1:, :3]
    local_centers_m = np.array(
        [
            *(
                (*(mesh.vertices.min(axis=0) + mesh.vertices.max(axis=0)) / 2, 1)
                for mesh in geometry.link_meshes[1:]
            ),
            geometry.T_last_link_flange @ (0, 0, _TOOL_OFFSET_M, 1),
        ]
    )
    body_links = np.minimum(np.arange(joint_count + 1), joint_count - 1)
    centers_m = np.einsum("nbij,bj->nbi", frames[:, body_links], local_centers_m)
    # Indexed by sample, joint, body and axis.
    levers_m = np.cross(frames[:, :, None, :, 2], centers_m[:, None] - frames[:, :, None, :, 3])
    moved_masses_kg = np.append(geometry.link_masses_kg, _TOOL_MASS_KG) * (
        body_links >= np.arange(joint_count)[:, None]
    )
    torques_nm = GRAVITY_M_S2 * (moved_masses_kg * levers_m[..., 2]).sum(axis=2)
    return np.abs(torques_nm).max(axis=0), (moved_masses_kg * (levers_m**2).sum(axis=3)).sum(axis=2).max(
        axis=0
    )
