"""Align depth and color to one undistorted pinhole camera at the color sensor.

`rs.align` is not used. On x86 it ignores the lens distortion of the D405 and D455, so its depth
matches neither their raw color nor, on other processors, their undistorted color. It also leaves
depth values in the frame of the depth sensor.
"""

import math

import cv2
import numpy as np
import pyrealsense2 as rs

from backend.common.errors import DeviceError
from backend.common.jit import compile_kernel
from backend.common.serialization import Array
from backend.devices.sensor_data import CameraIntrinsics

# For these models, librealsense's projection matches OpenCV's to within 0.02 px.
_SUPPORTED_DISTORTION_MODELS = ("none", "brown_conrady", "inverse_brown_conrady", "modified_brown_conrady")
_FOOTPRINT_SCALE = 1.15  # overlaps adjacent depth pixels, which prevents holes on slanted surfaces


class DepthAligner:
    """Undistorts color images and reprojects depth images into the color camera."""

    def __init__(
        self, depth_profile: rs.video_stream_profile, color_profile: rs.video_stream_profile
    ) -> None:
        depth_intrinsics = depth_profile.get_intrinsics()
        color_intrinsics = color_profile.get_intrinsics()
        self.intrinsics = CameraIntrinsics(
            color_intrinsics.fx, color_intrinsics.fy, color_intrinsics.ppx, color_intrinsics.ppy
        )
        self._image_shape = color_intrinsics.height, color_intrinsics.width
        camera_matrix, distortion_coefficients = _convert_intrinsics(color_intrinsics)
        self._undistortion_maps = (
            cv2.initUndistortRectifyMap(
                camera_matrix,
                distortion_coefficients,
                None,
                camera_matrix,
                self._image_shape[::-1],
                cv2.CV_16SC2,
            )
            if distortion_coefficients.any()
            else None
        )
        pixels = (
            np.mgrid[: depth_intrinsics.width, : depth_intrinsics.height]
            .T.reshape(-1, 1, 2)
            .astype(np.float32)
        )
        normalized_points = cv2.undistortPoints(pixels, *_convert_intrinsics(depth_intrinsics)).reshape(-1, 2)
        extrinsics = depth_profile.get_extrinsics_to(color_profile)
        R_color_depth = np.reshape(extrinsics.rotation, (3, 3)).T  # librealsense stores it column-major
        self._rays = (
            np.column_stack([normalized_points, np.ones(len(normalized_points))]) @ R_color_depth.T
        ).astype(np.float32)
        self._translation_m = np.array(extrinsics.translation)
        half_footprint_px = _FOOTPRINT_SCALE * color_intrinsics.fx / depth_intrinsics.fx / 2
        self._projection_parameters = np.array(
            [
                color_intrinsics.fx,
                color_intrinsics.fy,
                color_intrinsics.ppx,
                color_intrinsics.ppy,
                half_footprint_px,
            ],
            np.float32,
        )

    def undistort_color(self, raw_color: Array) -> Array:
        """Return an undistorted copy of `raw_color`. The stream stalls if 16 frames stay referenced."""
        return (
            cv2.remap(raw_color, *self._undistortion_maps, cv2.INTER_LINEAR)
            if self._undistortion_maps
            else raw_color.copy()
        )

    def align_depth(self, raw_depth: Array, depth_unit_m: float) -> Array:
        """Reproject `raw_depth` into the color camera, keeping its unit `depth_unit_m`."""
        aligned_depth = np.zeros(self._image_shape, np.uint16)
        _reproject_depth(
            raw_depth.flatten(),
            self._rays,
            (self._translation_m / depth_unit_m).astype(np.float32),
            self._projection_parameters,
            aligned_depth,
        )
        return aligned_depth


def warm_up_kernel() -> None:
    """Compile the kernel before streaming, so the delay of several seconds is not treated as a hang."""
    empty_image = np.zeros((0, 0), np.uint16)
    dummy_parameters = np.zeros(5, np.float32)
    _reproject_depth(
        empty_image.flatten(), np.zeros((0, 3), np.float32), dummy_parameters, dummy_parameters, empty_image
    )


def _convert_intrinsics(intrinsics: rs.intrinsics) -> tuple[Array, Array]:
    if intrinsics.model.name not in _SUPPORTED_DISTORTION_MODELS:
        raise DeviceError(f"The lens model {intrinsics.model.name} is not supported.")
    camera_matrix = np.array(
        [[intrinsics.fx, 0, intrinsics.ppx], [0, intrinsics.fy, intrinsics.ppy], [0, 0, 1]]
    )
    return camera_matrix, np.array(intrinsics.coeffs) * (intrinsics.model.name != "none")


@compile_kernel
def _reproject_depth(
    raw_depths: Array, rays: Array, translation: Array, projection_parameters: Array, aligned_depth: Array
) -> None:
    """Splat each depth value over its pixel footprint, keeping the nearest value per pixel."""
    fx, fy, cx, cy, half_footprint_px = projection_parameters
    height, width = aligned_depth.shape
    for index in range(len(raw_depths)):
        raw_depth = np.float32(raw_depths[index])
        z = raw_depth * rays[index, 2] + translation[2]
        if raw_depth == 0 or not 1 <= z < 65535:  # a depth of 0 marks an invalid pixel
            continue
        u = (raw_depth * rays[index, 0] + translation[0]) / z * fx + cx
        v = (raw_depth * rays[index, 1] + translation[1]) / z * fy + cy
        depth = np.uint16(z + 0.5)
        for row in range(
            max(math.ceil(v - half_footprint_px), 0), min(math.floor(v + half_footprint_px) + 1, height)
        ):
            for column in range(
                max(math.ceil(u - half_footprint_px), 0), min(math.floor(u + half_footprint_px) + 1, width)
            ):
                if aligned_depth[row, column] == 0 or depth < aligned_depth[row, column]:
                    aligned_depth[row, column] = depth
