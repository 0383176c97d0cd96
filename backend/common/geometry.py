"""Rigid transforms as 4×4 float64 arrays named `T_to_from`, in meters and radians."""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from backend.common.serialization import Array, value_type

ReferenceAxes = Literal["base", "gripper"]

# Gripper orientation pointing straight down, with the fingers closing along the base y axis.
R_DOWN = np.diag([1.0, -1.0, -1.0])


def make_transform(position_m: ArrayLike = (0, 0, 0), rotation: ArrayLike | None = None) -> Array:
    """Build a 4×4 transform from a position and a 3×3 rotation (identity if None)."""
    T = np.eye(4)
    T[:3, 3] = position_m
    if rotation is not None:
        T[:3, :3] = rotation
    return T


def invert_transform(T: Array) -> Array:
    """Return the inverse of a rigid transform."""
    return make_transform(-T[:3, :3].T @ T[:3, 3], T[:3, :3].T)


def transform_points(T: Array, points: Array) -> Array:
    """Apply `T` to points of shape (..., 3), preserving float32 precision."""
    T = T.astype(np.result_type(points, np.float32), copy=False)
    return points @ T[:3, :3].T + T[:3, 3]


def normalize_vector(vector: ArrayLike) -> Array:
    """Scale `vector` to unit length."""
    array = np.asarray(vector, dtype=float)
    return array / np.linalg.norm(array)


def make_axis_rotation(axis: ArrayLike, angle: float) -> Array:
    """Build the 3×3 rotation by `angle` radians about `axis`."""
    x, y, z = normalize_vector(axis)
    skew_matrix = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.eye(3) + math.sin(angle) * skew_matrix + (1 - math.cos(angle)) * skew_matrix @ skew_matrix


def make_rpy_rotation(roll: float, pitch: float, yaw: float) -> Array:
    """Build the 3×3 rotation Rz(yaw) · Ry(pitch) · Rx(roll)."""
    return (
        make_axis_rotation((0, 0, 1), yaw)
        @ make_axis_rotation((0, 1, 0), pitch)
        @ make_axis_rotation((1, 0, 0), roll)
    )


def compute_rpy(R: Array) -> tuple[float, float, float]:
    """Return the roll, pitch and yaw of `R`. At gimbal lock (pitch ±90°), roll is 0."""
    cos_pitch = math.hypot(R[0, 0], R[1, 0])
    pitch = math.atan2(-R[2, 0], cos_pitch)
    if cos_pitch < 1e-9:
        return 0.0, pitch, math.atan2(-R[0, 1], R[1, 1])
    return math.atan2(R[2, 1], R[2, 2]), pitch, math.atan2(R[1, 0], R[0, 0])


def make_gripper_rotation(approach_axis: ArrayLike, closing_axis: ArrayLike) -> Array:
    """Build the rotation with +z along `approach_axis` and y closest to `closing_axis`."""
    z = normalize_vector(approach_axis)
    x = normalize_vector(np.cross(np.asarray(closing_axis, dtype=float), z))
    return np.column_stack([x, np.cross(z, x), z])


def flip_grasp(T_base_tcp: Array) -> Array:
    """Return the equivalent grasp pose rotated by 180° about the approach axis."""
    return T_base_tcp @ np.diag([-1.0, -1.0, 1.0, 1.0])


def make_look_at_transform(position_m: ArrayLike, target_m: ArrayLike, up: ArrayLike = (0, 0, 1)) -> Array:
    """Build the pose of a camera (+z forward, +y down) at `position_m` that faces `target_m`."""
    forward = np.subtract(target_m, position_m, dtype=float)
    return make_transform(position_m, make_gripper_rotation(forward, -np.asarray(up, dtype=float)))


def convert_quaternion_to_rotation(quaternion_xyzw: ArrayLike) -> Array:
    """Convert a scalar-last quaternion to a 3×3 rotation."""
    from scipy.spatial.transform import Rotation  # takes 0.5 s to import; unused by the GUI

    return Rotation.from_quat(quaternion_xyzw).as_matrix()


def convert_rotation_to_quaternion(R: Array) -> Array:
    """Convert (..., 3, 3) rotations to (..., 4) scalar-last (x, y, z, w) quaternions."""
    from scipy.spatial.transform import Rotation

    return Rotation.from_matrix(R).as_quat()


def compute_pose_error(T_a: Array, T_b: Array) -> tuple[float, float]:
    """Return the distance in meters and the angle in radians between two poses."""
    chord = np.linalg.norm(T_a[:3, :3] - T_b[:3, :3]) / math.sqrt(8)
    return float(np.linalg.norm(T_a[:3, 3] - T_b[:3, 3])), 2 * math.asin(min(1.0, float(chord)))


@value_type
class Nudge:
    """Relative pose edit in millimeters and degrees. Rotations are about the TCP."""

    dx_mm: float = 0.0
    dy_mm: float = 0.0
    dz_mm: float = 0.0
    roll_deg: float = 0.0
    pitch_deg: float = 0.0
    yaw_deg: float = 0.0
    move_axes: ReferenceAxes = "base"
    turn_axes: ReferenceAxes = "gripper"

    @property
    def components(self) -> tuple[float, float, float, float, float, float]:
        """Translation in millimeters, followed by roll, pitch and yaw in degrees."""
        return self.dx_mm, self.dy_mm, self.dz_mm, self.roll_deg, self.pitch_deg, self.yaw_deg

    def apply_to_pose(self, T_base_tcp: Array) -> Array:
        """Return `T_base_tcp` offset by this nudge."""
        R = T_base_tcp[:3, :3]
        translation_m = np.array(self.components[:3]) / 1000
        rotation = make_rpy_rotation(*np.radians(self.components[3:]))
        return make_transform(
            T_base_tcp[:3, 3] + (translation_m if self.move_axes == "base" else R @ translation_m),
            R @ rotation if self.turn_axes == "gripper" else rotation @ R,
        )

    @staticmethod
    def from_poses(
        T_from: Array, T_to: Array, move_axes: ReferenceAxes = "base", turn_axes: ReferenceAxes = "gripper"
    ) -> Nudge:
        """Compute the nudge that takes `T_from` to `T_to`."""
        R_from = T_from[:3, :3]
        R_to = T_to[:3, :3]
        translation_mm = (T_to[:3, 3] - T_from[:3, 3]) * 1000
        dx, dy, dz = (translation_mm if move_axes == "base" else R_from.T @ translation_mm).tolist()
        roll, pitch, yaw = map(
            math.degrees, compute_rpy(R_from.T @ R_to if turn_axes == "gripper" else R_to @ R_from.T)
        )
        return Nudge(dx, dy, dz, roll, pitch, yaw, move_axes, turn_axes)

    def round_components(self) -> Nudge:
        """Return a copy rounded to 0.1 mm and 0.1°."""
        dx, dy, dz, roll, pitch, yaw = (round(component, 1) for component in self.components)
        return Nudge(dx, dy, dz, roll, pitch, yaw, self.move_axes, self.turn_axes)

    def __str__(self) -> str:
        names = ("x", "y", "z", "roll", "pitch", "yaw")
        units = (" mm",) * 3 + ("°",) * 3
        parts = [
            f"{name} {round(component, 2):+g}{unit_suffix}"
            for name, component, unit_suffix in zip(names, self.components, units, strict=True)
            if abs(component) >= 0.005
        ]
        return ", ".join(parts) or "no change"
