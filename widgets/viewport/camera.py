"""The pinhole projection shared by the camera views and the 3D viewport, and the orbit camera."""

import math
from dataclasses import dataclass, replace

import numpy as np
from PySide6.QtCore import QPointF

from backend.common.geometry import (
    invert_transform,
    make_look_at_transform,
    normalize_vector,
    transform_points,
)
from backend.common.serialization import Array
from backend.devices.sensor_data import CameraIntrinsics

NEAR_PLANE_M = 0.03
FAR_PLANE_M = 8.0
_FIELD_OF_VIEW_RAD = math.radians(36)


class ViewCamera:
    """Pinhole projection between the base frame and widget pixels."""

    def __init__(self, T_base_camera: Array, intrinsics: CameraIntrinsics) -> None:
        self.T_base_camera = T_base_camera
        self.T_camera_base = invert_transform(T_base_camera)
        self.intrinsics = intrinsics
        self.position_m = T_base_camera[:3, 3]

    def project_points(self, points_m: Array) -> Array:
        """Project (..., 3) base-frame points to (..., 2) pixels; NaN for points behind the near plane."""
        camera_points_m = transform_points(self.T_camera_base, np.asarray(points_m, dtype=float))
        return self.intrinsics.project_points(
            np.where(camera_points_m[..., 2:] > NEAR_PLANE_M, camera_points_m, -1.0)
        )

    def compute_meters_per_px(self, point_m: Array) -> float:
        """Return the size of one pixel in meters at the depth of `point_m`."""
        return max(NEAR_PLANE_M, float(transform_points(self.T_camera_base, point_m)[2])) / self.intrinsics.fy

    def compute_ray_direction(self, x: float, y: float) -> Array:
        """Return the base-frame unit direction of the ray through pixel (`x`, `y`)."""
        return normalize_vector(self.T_base_camera[:3, :3] @ self.intrinsics.deproject_pixels(x, y, 1.0))

    def intersect_plane(self, x: float, y: float, point_m: Array, normal: Array) -> Array | None:
        """Intersect the ray of pixel (`x`, `y`) with a plane; None if it misses or exceeds `FAR_PLANE_M`."""
        direction = self.compute_ray_direction(x, y)
        normal_component = float(direction @ normal)
        distance_m = (
            float((point_m - self.position_m) @ normal) / normal_component if normal_component else math.inf
        )
        return self.position_m + distance_m * direction if 0 < distance_m < FAR_PLANE_M else None

    def intersect_drag(self, start: QPointF, end: QPointF, point_m: Array, normal: Array) -> Array | None:
        """Return the (2, 3) points of a plane under `start` and `end`, or None if either ray misses it."""
        points_m = [
            self.intersect_plane(position.x(), position.y(), point_m, normal) for position in (start, end)
        ]
        return None if any(point is None for point in points_m) else np.array(points_m)


@dataclass(frozen=True)
class OrbitCamera:
    """Viewport camera that orbits `center_m` with the base z axis up. Angles are in radians."""

    center_m: tuple[float, float, float] = (0.38, 0.0, 0.29)
    distance_m: float = 1.7
    azimuth: float = math.radians(-42)
    elevation: float = math.radians(24)

    def build_view_camera(self, width: float, height: float) -> ViewCamera:
        """Return the projection for a widget of `width` by `height` pixels."""
        cos_elevation = math.cos(self.elevation)
        eye_direction = np.array(
            [
                cos_elevation * math.cos(self.azimuth),
                cos_elevation * math.sin(self.azimuth),
                math.sin(self.elevation),
            ]
        )
        focal_length_px = min(height, width / 1.15) / 2 / math.tan(_FIELD_OF_VIEW_RAD / 2)
        T_base_camera = make_look_at_transform(self.center_m + self.distance_m * eye_direction, self.center_m)
        return ViewCamera(
            T_base_camera, CameraIntrinsics(focal_length_px, focal_length_px, width / 2, height / 2)
        )

    def rotate_by_pixels(self, dx_px: float, dy_px: float) -> OrbitCamera:
        """Return this camera rotated by a mouse drag of (`dx_px`, `dy_px`)."""
        elevation = min(1.55, max(-0.2, self.elevation + dy_px * 0.007))
        return replace(self, azimuth=self.azimuth - dx_px * 0.007, elevation=elevation)

    def with_center(self, center_m: Array, distance_m: float) -> OrbitCamera:
        """Return a copy at the given `center_m` and `distance_m`, with the distance clamped."""
        x, y, z = center_m.tolist()
        return replace(self, center_m=(x, y, z), distance_m=min(4.0, max(0.12, distance_m)))

    def fit_to_points(self, points_m: Array) -> OrbitCamera:
        """Return a camera with the same orientation that has all (N, 3) `points_m` in view."""
        lower_m = points_m.min(axis=0)
        upper_m = points_m.max(axis=0)
        radius_m = float(np.linalg.norm(upper_m - lower_m)) / 2 + 0.05
        return self.with_center((lower_m + upper_m) / 2, radius_m / math.tan(_FIELD_OF_VIEW_RAD / 2))

    def interpolate_to(self, target: OrbitCamera, fraction: float) -> OrbitCamera:
        """Interpolate the center and distance toward `target` by `fraction`, from 0 to 1."""
        center_m = self.center_m + np.subtract(target.center_m, self.center_m) * fraction
        return self.with_center(center_m, self.distance_m + (target.distance_m - self.distance_m) * fraction)

    def pan_by_pixels(self, view_camera: ViewCamera, dx_px: float, dy_px: float) -> OrbitCamera:
        """Return this camera panned by a mouse drag of (`dx_px`, `dy_px`)."""
        offset_m = (
            view_camera.T_base_camera[:3, :2] @ (dx_px, dy_px) * self.distance_m / view_camera.intrinsics.fy
        )
        return self.with_center(np.subtract(self.center_m, offset_m), self.distance_m)

    def zoom_at_point(self, factor: float, anchor_m: Array) -> OrbitCamera:
        """Scale the distance by `factor`, and keep `anchor_m` at the same screen position."""
        factor = self.with_center(anchor_m, self.distance_m * factor).distance_m / self.distance_m
        return self.with_center(anchor_m + (self.center_m - anchor_m) * factor, self.distance_m * factor)
