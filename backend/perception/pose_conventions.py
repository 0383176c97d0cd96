"""Tests a camera pose against the depth image, and finds the convention that a wrong one follows."""

import enum
import math

import numpy as np

from backend.common.geometry import (
    convert_quaternion_to_rotation,
    convert_rotation_to_quaternion,
    invert_transform,
    make_transform,
)
from backend.common.serialization import Array
from backend.config.cell import CellConfig
from backend.devices.sensor_data import RgbdFrame
from backend.perception.support_levels import sample_point_grid

# The optical frame (+x right, +y down, +z forward) in other camera frames.
T_LINK_OPTICAL = make_transform(rotation=[[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
_T_OPENGL_OPTICAL = np.diag([1.0, -1.0, -1.0, 1.0])

_SAMPLE_COUNT = 1500  # sparse, so that the normals span several centimeters
_MIN_SAMPLE_COUNT = 100
_LEVEL_COSINE = math.cos(math.radians(12))
_MIN_LEVEL_FRACTION = 0.1
_MIN_TABLE_FRACTION = 0.05
_TABLE_TOLERANCE_M = 0.04
_WORKSPACE_PADDING_M = 0.1
_MIN_DOMINANT_FRACTION = 0.4
_MAX_WALL_TILT_DEG = 20


class SupportFit(enum.IntEnum):
    """How well a pose places the surfaces in view, from worst to best."""

    NONE = 0
    LEVEL = 1  # a large surface faces up
    AT_TABLE_HEIGHT = 2
    IN_WORKSPACE = 3


class PoseEvidence:
    """The surface points and normals of one frame, against which poses are rated."""

    def __init__(self, frame: RgbdFrame, cell: CellConfig) -> None:
        _, _, points, normals = sample_point_grid(frame, _SAMPLE_COUNT)
        is_valid = np.isfinite(normals + points).all(axis=2)
        self._points = points[is_valid]
        self._normals = normals[is_valid]
        self._cell = cell

    def rate_pose(self, T_base_camera: Array) -> tuple[SupportFit, float]:
        """Return the best fit that `T_base_camera` reaches, and the fraction of the view that supports it."""
        points = self._points @ T_base_camera[:3, :3].T + T_base_camera[:3, 3]
        bounds = self._cell.tcp_bounds
        is_level = self._normals @ T_base_camera[2, :3] > _LEVEL_COSINE
        is_table = is_level & (np.abs(points[:, 2] - self._cell.table_z_m) < _TABLE_TOLERANCE_M)
        excess_m = np.maximum(bounds.min_m[:2] - points[:, :2], points[:, :2] - bounds.max_m[:2]).max(axis=1)
        for fit, is_support, min_fraction in (
            (SupportFit.IN_WORKSPACE, is_table & (excess_m < _WORKSPACE_PADDING_M), _MIN_TABLE_FRACTION),
            (SupportFit.AT_TABLE_HEIGHT, is_table, _MIN_TABLE_FRACTION),
            (SupportFit.LEVEL, is_level, _MIN_LEVEL_FRACTION),
        ):
            if (fraction := is_support.sum() / max(len(points), _MIN_SAMPLE_COUNT)) >= min_fraction:
                return fit, float(fraction)
        return SupportFit.NONE, 0.0

    def find_contradiction(
        self, T_mount_camera: Array, expects_table: bool, T_base_mount: Array | None = None
    ) -> str | None:
        """Return the likely cause if the depth contradicts the pose. The default mount is the base.

        Unless the camera `expects_table`, only another convention that fits the cell is a contradiction.
        """
        T_base_mount = np.eye(4) if T_base_mount is None else T_base_mount
        fit, _ = self.rate_pose(T_base_mount @ T_mount_camera)
        ratings = {
            cause: self.rate_pose(T_base_mount @ T)
            for cause, T in _list_other_readings(T_mount_camera).items()
        }
        # Readings that differ only by a symmetry tie, and then the first, most common one is named.
        cause = max(ratings, key=lambda cause: (ratings[cause][0], round(ratings[cause][1], 1)))
        other_fit, _ = ratings[cause]
        lacks_table = expects_table and fit == SupportFit.NONE
        if other_fit > fit and (lacks_table or other_fit == SupportFit.IN_WORKSPACE):
            return f"it fits the table only as {cause}"
        if lacks_table and (tilt_deg := self._measure_dominant_tilt(T_base_mount @ T_mount_camera)):
            return (
                f"it tilts the largest surface by {tilt_deg:.0f}°. It may have been computed from degrees "
                "instead of radians, or be relative to the hand or another frame instead of the robot's base"
            )
        return None

    def _measure_dominant_tilt(self, T_base_camera: Array) -> float | None:
        """Return the tilt in degrees of the plane that fills most of the view, unless it is a wall."""
        if len(self._normals) < _MIN_SAMPLE_COUNT:
            return None
        is_parallel = self._normals[::10] @ self._normals.T > _LEVEL_COSINE
        is_inlier = is_parallel[is_parallel.sum(axis=1).argmax()]
        normal = self._normals[is_inlier].mean(axis=0)
        tilt_deg = math.degrees(
            math.acos(np.clip(T_base_camera[2, :3] @ normal / np.linalg.norm(normal), -1, 1))
        )
        is_wall = abs(tilt_deg - 90) < _MAX_WALL_TILT_DEG
        return tilt_deg if is_inlier.mean() >= _MIN_DOMINANT_FRACTION and not is_wall else None


def _list_other_readings(T: Array) -> dict[str, Array]:
    """Return the intended pose for each common mistake that could have given `T`."""
    T_inverse = invert_transform(T)
    link_text = "ROS camera_link axes (+x forward, +z up) instead of optical axes (+z forward, +y down)"
    opengl_text = "OpenGL axes (-z forward, +y up) instead of optical axes (+z forward, +y down)"
    quaternion_xyzw = convert_rotation_to_quaternion(T[:3, :3])
    return {
        "its inverse, so it looks inverted. It must map camera coordinates to the robot's": T_inverse,
        f"a pose with {link_text}": T @ T_LINK_OPTICAL,
        f"a pose with {opengl_text}": T @ _T_OPENGL_OPTICAL,
        f"an inverted pose with {link_text}": T_inverse @ T_LINK_OPTICAL,
        f"an inverted pose with {opengl_text}": T_inverse @ _T_OPENGL_OPTICAL,
        "a pose whose rotation is transposed": make_transform(T[:3, 3], T[:3, :3].T),
        **{
            f"a pose whose quaternion was {order}": make_transform(
                T[:3, 3], convert_quaternion_to_rotation(np.roll(quaternion_xyzw, shift))
            )
            for order, shift in (
                ("w, x, y, z, but read as x, y, z, w", -1),
                ("x, y, z, w, but read as w, x, y, z", 1),
            )
        },
    }
