"""Saves RGB-D frames as captures, and prepares a loaded one for planning."""

import dataclasses
import json
from pathlib import Path

import numpy as np

from backend.common.errors import InputError
from backend.common.files import write_atomically
from backend.common.geometry import make_transform, normalize_vector
from backend.common.serialization import Array, to_stored_dict
from backend.config.cell import load_cell
from backend.devices.sensor_data import D435_DEPTH_NOISE_M, ArmState, GripperState, Observation, RgbdFrame
from backend.perception.capture_formats.layout import find_frames
from backend.perception.capture_formats.loader import load_frame
from backend.perception.capture_formats.options import CaptureOptions
from backend.perception.robot_pixels import find_robot_pixels
from backend.perception.support_plane import estimate_support_plane
from backend.robot.identity import compute_robot_identity
from backend.robot.model import RobotModel

_DEFAULT_VIEW_CENTER_M = (0.5, 0.0, 0.0)  # base-frame view center of a frame without a pose


def load_capture(directory: Path) -> RgbdFrame:
    """Load the only frame in `directory`, for the built-in cell. Raise `InputError` if it is invalid."""
    frames = find_frames(directory)
    if len(frames) != 1:
        raise InputError(f"{directory}: expected one capture with a depth.png, got {len(frames)}.")
    return load_frame(frames[0], CaptureOptions(), load_cell()).frame


def save_capture(frame: RgbdFrame, directory: Path, robot: RobotModel) -> None:
    """Write `frame`, which was taken with `robot`, to `directory` as a capture."""
    metadata = {"version": 1, **to_stored_dict(frame.intrinsics), "depth_unit_m": frame.depth_unit_m}
    if frame.depth_noise_m != D435_DEPTH_NOISE_M:
        metadata["depth_noise_m"] = frame.depth_noise_m
    if frame.T_base_camera is not None:
        metadata["T_base_camera"] = frame.T_base_camera.tolist()
        if frame.q is not None:
            identity = compute_robot_identity(robot)
            metadata |= {
                "version": 2 if identity.list_changes(None) else 1,  # a reader of 1 assumes a Franka
                "joints": frame.q.tolist(),
                "width_m": min(max(frame.width_m, 0.0), robot.gripper.max_width_m),
                "robot": identity.model_dump(),
            }
    write_png(directory / "color.png", frame.color)
    write_png(directory / "depth.png", frame.depth)
    write_atomically(directory / "camera.json", json.dumps(metadata, indent=2, default=float).encode())


def write_png(path: Path, image: Array) -> None:
    """Write an RGB or single-channel image atomically."""
    write_atomically(path, encode_png(image))


def encode_png(image: Array) -> bytes:
    """Encode an RGB or single-channel image."""
    import cv2

    return cv2.imencode(".png", image[..., ::-1] if image.ndim == 3 else image)[1].tobytes()


def ensure_camera_pose(frame: RgbdFrame) -> RgbdFrame:
    """Return `frame`, with a pose estimated from its support plane if it has none.

    In the estimated base frame the support plane is z = 0 and +x points away from the camera.
    """
    if frame.T_base_camera is not None:
        return frame
    up_axis, camera_height_m, plane_center = estimate_support_plane(frame)
    forward_axis = np.array([0.0, -1.0, 0.0] if abs(up_axis[2]) > abs(up_axis[1]) else [0.0, 0.0, 1.0])
    left_axis = normalize_vector(np.cross(up_axis, forward_axis))
    R = np.array([np.cross(left_axis, up_axis), left_axis, up_axis])
    x, y, _ = _DEFAULT_VIEW_CENTER_M - R @ plane_center
    return dataclasses.replace(frame, T_base_camera=make_transform((x, y, camera_height_m), R))


def build_capture_observation(frame: RgbdFrame, robot: RobotModel) -> Observation:
    """Build an observation for planning on a captured frame.

    If the frame has a pose, the arm is at its saved or home configuration, so reachability is checked.
    It is not checked if the frame shows the robot without joint positions, since the start is then unknown.
    """
    if frame.T_base_camera is None:
        return Observation("o1", 0.0, (ensure_camera_pose(frame),))
    if frame.q is None and (robot_mask := find_robot_pixels(robot, frame)) is not None:
        return Observation("o1", 0.0, (dataclasses.replace(frame, robot_mask=robot_mask),))
    arm = robot.arm
    arm_state = ArmState(
        0.0, arm.home_q if frame.q is None else frame.q, np.zeros(arm.joint_count), np.zeros(3)
    )
    return Observation("o1", 0.0, (frame,), arm_state, GripperState(frame.width_m))
