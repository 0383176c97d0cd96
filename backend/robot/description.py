"""The description of an arm as an immutable value. `arm_loader.py` builds it from a URDF."""

import functools
import hashlib
import math
from collections.abc import Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from backend.common.geometry import transform_points
from backend.common.serialization import Array, value_type

# Reflected rotor inertia of a geared joint, for each newton meter of its torque limit.
ROTOR_INERTIA_KG_M2_PER_NM = 0.0046

_WRAP_INSET_RANGE_RAD = (0.01, 1.0)  # a joint with spare range keeps some of it for the next motion
_ENVELOPE_FRACTION = 0.8  # of the position-dependent velocity limit
_MIN_APPROACH_SPEED_RAD_S = 0.005  # keeps the duration of a path to a joint limit finite


@value_type
class JointLimits:
    """Joint limits, each of shape (J,) for J joints, in radians and seconds."""

    lower: Array
    upper: Array
    velocity: Array
    acceleration: Array

    def wrap_toward(self, joints: Array, reference_q: Array) -> Array:
        """Return the (N, J) `joints`, shifted by whole turns toward `reference_q` within the limits."""
        half_ranges_rad = (self.upper - self.lower) / 2
        insets_rad = (half_ranges_rad - math.pi - 1).clip(*_WRAP_INSET_RANGE_RAD)
        turn_counts = np.clip(
            np.rint((reference_q - joints) / math.tau),
            np.ceil((self.lower + insets_rad - joints) / math.tau),
            np.floor((self.upper - insets_rad - joints) / math.tau),
        )
        return joints + math.tau * turn_counts * (half_ranges_rad - insets_rad > math.pi)


class TrajectoryLimits(NamedTuple):
    """Limits of a planned trajectory, each of shape (J,), in radians and seconds."""

    velocity: Array
    acceleration: Array
    jerk: Array


@value_type
class VelocityEnvelope:
    """Position-dependent velocity limit, from which a joint can brake before its end stop. Shapes (J,)."""

    lower_rad: Array
    upper_rad: Array
    deceleration_rad_s2: Array
    offset_rad_s: Array

    def compute_max_speeds(self, q: Array, direction: Array) -> Array:
        """Return the largest joint speeds at the (..., J) `q` toward the sign of `direction`, in rad/s."""
        distances_rad = np.where(direction > 0, self.upper_rad - q, q - self.lower_rad).clip(min=0)
        return (np.sqrt(2 * self.deceleration_rad_s2 * distances_rad) - self.offset_rad_s).clip(min=0)


@value_type
class TriangleMesh:
    """Surface of a link, in its frame."""

    vertices: Array  # (V, 3) float32
    faces: Array  # (F, 3) int32, counterclockwise seen from outside

    @staticmethod
    def from_corners(corners: Array) -> TriangleMesh:
        """Index the (F, 3, 3) `corners` of triangles."""
        vertices, indices = np.unique(corners.astype(np.float32).reshape(-1, 3), axis=0, return_inverse=True)
        return TriangleMesh(vertices, indices.reshape(-1, 3).astype(np.int32))


@value_type
class JointServos:
    """Drives of the simulated arm, each of shape (J,). Torque = stiffness × error - damping × velocity."""

    rotor_inertias_kg_m2: Array
    stiffness_nm_rad: Array
    damping_nms_rad: Array


@value_type
class ArmDescription:
    """Serial arm with J revolute joints. Link 0 is the base. Joint i rotates link i + 1 about its z axis."""

    name: str  # a shipped model, or the name in the URDF
    label: str  # for display
    joint_names: tuple[str, ...]  # as in the URDF
    link_names: tuple[str, ...]  # links 0 to J, as in the URDF
    is_continuous: tuple[bool, ...]  # such a joint is planned within ±2π
    T_link_urdf: Array  # (J + 1, 4, 4) the URDF's frame of each link; a moving link's differs by a rotation
    T_parent_joint: Array  # (J, 4, 4) each joint frame in its parent link frame, at a joint angle of zero
    T_last_link_flange: Array  # (4, 4)
    joint_limits: JointLimits
    jerk_limits_rad_s3: Array  # (J,)
    velocity_envelope: VelocityEnvelope | None  # None: the velocity limits are constant
    trajectory_limits: TrajectoryLimits  # what the driver can follow, at any speed setting
    torque_limits_nm: Array  # (J,)
    link_masses_kg: Array  # (J,) links 1 to J
    home_q: Array  # (J,)
    link_meshes: tuple[TriangleMesh, ...]  # links 0 to J
    servos: JointServos
    disabled_collision_pairs: tuple[
        tuple[int, int], ...
    ]  # link indices, the lower first; J + 1 is the gripper

    def __post_init__(self) -> None:
        per_joint_fields = {
            "joint_names": self.joint_names,
            "is_continuous": self.is_continuous,
            "home_q": self.home_q,
            "torque_limits_nm": self.torque_limits_nm,
            "link_masses_kg": self.link_masses_kg,
            **{f"joint_limits.{name}": values for name, values in vars(self.joint_limits).items()},
            **{f"servos.{name}": values for name, values in vars(self.servos).items()},
        }
        expected_lengths = dict.fromkeys(per_joint_fields, self.joint_count) | dict.fromkeys(
            ("link_names", "T_link_urdf", "link_meshes"), self.joint_count + 1
        )
        for name, values in (vars(self) | per_joint_fields).items():
            if name in expected_lengths and len(values) != expected_lengths[name]:
                raise ValueError(
                    f"{name} of arm {self.name!r} must have {expected_lengths[name]} entries, "
                    f"got {len(values)}"
                )

    @property
    def joint_count(self) -> int:
        """Number of joints."""
        return len(self.T_parent_joint)

    @property
    def digest(self) -> str:
        """Hash of all fields."""
        return _compute_digest(self)

    def mount_at(self, T_world_base: Array) -> ArmDescription:
        """Return this arm with its base at `T_world_base`, in which link 0 has the cell's frame."""
        T_link_urdf = self.T_link_urdf.copy()
        T_link_urdf[0] = T_world_base @ T_link_urdf[0]
        T_parent_joint = self.T_parent_joint.copy()
        T_parent_joint[0] = T_world_base @ T_parent_joint[0]
        base_mesh, *moving_meshes = self.link_meshes
        base_mesh = TriangleMesh(transform_points(T_world_base, base_mesh.vertices), base_mesh.faces)
        return replace(
            self,
            T_link_urdf=T_link_urdf,
            T_parent_joint=T_parent_joint,
            link_meshes=(base_mesh, *moving_meshes),
        )

    def compute_trajectory_limits(self, speed: float) -> TrajectoryLimits:
        """Return the limits for planning at the fraction `speed` of the joint limits."""
        return TrajectoryLimits(
            np.minimum(self.joint_limits.velocity * speed, self.trajectory_limits.velocity),
            np.minimum(self.joint_limits.acceleration * speed, self.trajectory_limits.acceleration),
            self.trajectory_limits.jerk,
        )

    def compute_approach_speeds(self, q: Array, direction: Array) -> Array:
        """Return the positive joint speeds, in rad/s, that a trajectory may have at the (..., J) `q`.

        Each applies toward the sign of `direction`, and leaves a margin to the velocity envelope.
        """
        if self.velocity_envelope is None:
            return np.broadcast_to(self.joint_limits.velocity, q.shape)
        speeds_rad_s = self.velocity_envelope.compute_max_speeds(q, direction) * _ENVELOPE_FRACTION
        return speeds_rad_s.clip(_MIN_APPROACH_SPEED_RAD_S, self.joint_limits.velocity)


def compute_chain_poses(T_parent_joint: Array, q: Array) -> Array:
    """Return the (..., J + 1, 4, 4) base-frame poses of the links at the (..., J) `q`."""
    joint_rotations = np.zeros((*np.shape(q), 4, 4))
    joint_rotations[..., 0, 0] = joint_rotations[..., 1, 1] = np.cos(q)
    joint_rotations[..., 1, 0] = np.sin(q)
    joint_rotations[..., 0, 1] = -joint_rotations[..., 1, 0]
    joint_rotations[..., 2, 2] = joint_rotations[..., 3, 3] = 1
    T_parent_link = T_parent_joint @ joint_rotations
    link_poses = np.empty((*np.shape(q)[:-1], len(T_parent_joint) + 1, 4, 4))
    link_poses[..., 0, :, :] = np.eye(4)
    for joint in range(len(T_parent_joint)):
        np.matmul(
            link_poses[..., joint, :, :], T_parent_link[..., joint, :, :], link_poses[..., joint + 1, :, :]
        )
    return link_poses


@functools.lru_cache(maxsize=16)
def _compute_digest(arm: ArmDescription) -> str:
    return hashlib.sha256(b"\0".join(_iter_field_bytes(arm))).hexdigest()


def _iter_field_bytes(item: Any) -> Iterator[bytes]:
    if is_dataclass(item):
        item = tuple(getattr(item, field.name) for field in fields(item))
    if isinstance(item, tuple):
        yield b"%d" % len(item)
        for element in item:
            yield from _iter_field_bytes(element)
    else:
        yield item.tobytes() if isinstance(item, np.ndarray) else repr(item).encode()
