"""The part of a depth image around one object, kept as evidence of the free space in and around it."""

from dataclasses import replace

import numpy as np

from backend.common.geometry import invert_transform, transform_points
from backend.common.serialization import Array, value_type
from backend.devices.sensor_data import DEFAULT_DEPTH_NOISE_M, CameraIntrinsics, RgbdFrame

_BORDER_M = 0.03  # around the object's points; covers the gap between an overhang and its support
_MAX_SIDE_PX = 160


@value_type
class DepthCrop:
    """Window of a depth image with its own intrinsics. Space in front of its depth values is free."""

    depth: Array  # (H, W) uint16; 0 marks missing depth
    camera_parameters: Array  # fx, fy, cx, cy, depth_unit_m and, except in older files, depth_noise_m
    T_base_camera: Array

    def transform(self, T_new_old: Array) -> DepthCrop:
        """Return the crop of the same object after its points were moved by `T_new_old`."""
        return replace(self, T_base_camera=T_new_old @ self.T_base_camera)

    def compute_noise(self, position_m: Array) -> float:
        """Return the depth noise in meters at the (3,) base-frame `position_m`."""
        range_m = (position_m - self.T_base_camera[:3, 3]) @ self.T_base_camera[:3, 2]
        return float(max(self.camera_parameters[5:], default=DEFAULT_DEPTH_NOISE_M) * range_m**2)

    def compute_points(self) -> Array:
        """Return the (N, 3) base-frame points of the pixels that have a depth."""
        v, u = np.nonzero(self.depth)
        depths_m = self.depth[v, u] * self.camera_parameters[4]
        camera_points = CameraIntrinsics(*self.camera_parameters[:4]).deproject_pixels(u, v, depths_m)
        return transform_points(self.T_base_camera, camera_points)


def crop_depth(frame: RgbdFrame, points: Array) -> DepthCrop:
    """Crop the calibrated `frame` around (N, 3) base-frame `points`, subsampling a large window."""
    assert frame.T_base_camera is not None
    intrinsics = frame.intrinsics
    camera_points = transform_points(invert_transform(frame.T_base_camera), points[:: len(points) // 500 + 1])
    camera_points = camera_points[camera_points[:, 2] > _BORDER_M]
    min_px = max_px = np.zeros(2, int)
    if len(camera_points):
        pixels = intrinsics.project_points(camera_points).T.copy()
        border_px = _BORDER_M * intrinsics.fx / camera_points[:, 2].mean()
        image_size_px = frame.depth.shape[::-1]
        min_px = np.clip(pixels.min(axis=1) - border_px, 0, image_size_px).astype(int)
        max_px = np.clip(pixels.max(axis=1) + border_px + 1, 0, image_size_px).astype(int)
    stride = int((max_px - min_px).max()) // _MAX_SIDE_PX + 1
    crop_intrinsics = np.array([intrinsics.fx, intrinsics.fy, *((intrinsics.cx, intrinsics.cy) - min_px)])
    camera_parameters = np.array([*crop_intrinsics / stride, frame.depth_unit_m, frame.depth_noise_m])
    depth = np.array(frame.depth[min_px[1] : max_px[1] : stride, min_px[0] : max_px[0] : stride], np.uint16)
    return DepthCrop(depth, camera_parameters, np.array(frame.T_base_camera, float))
