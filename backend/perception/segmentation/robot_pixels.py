"""Finds the pixels of a frame that show a robot or its attached object."""

import dataclasses

import cv2
import numpy as np

from backend.collision.self_filter import AttachedObjects, compute_robot_mask
from backend.common.serialization import Array
from backend.devices.sensor_data import CameraIntrinsics, RgbdFrame
from backend.perception.segmentation.surface_grid import compute_cell_size
from backend.robot.model import RobotModel


def compute_robot_pixel_mask(robot: RobotModel, frame: RgbdFrame, attached_objects: AttachedObjects) -> Array:
    """Return the robot mask, computed at half resolution or less and dilated to cover flying pixels."""
    height, width = frame.depth.shape
    if frame.q is None:
        return np.zeros((height, width), bool) if frame.robot_mask is None else frame.robot_mask
    stride_px = max(2, compute_cell_size(frame))
    scaled_intrinsics = CameraIntrinsics(
        *(parameter / stride_px for parameter in dataclasses.astuple(frame.intrinsics))
    )
    downsampled_frame = dataclasses.replace(
        frame, depth=frame.depth[::stride_px, ::stride_px], intrinsics=scaled_intrinsics
    )
    downsampled_mask = compute_robot_mask(robot, downsampled_frame, attached_objects).view(np.uint8)
    upsampled_mask = cv2.resize(
        downsampled_mask, None, fx=stride_px, fy=stride_px, interpolation=cv2.INTER_NEAREST
    )
    dilation_kernel = np.ones((2 * stride_px - 1, 2 * stride_px - 1))
    return cv2.dilate(upsampled_mask[:height, :width], dilation_kernel).view(bool)
