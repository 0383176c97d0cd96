"""Reads one aligned frame of a recording by the RealSense SDK or Viewer."""

from pathlib import Path

import numpy as np
import pyrealsense2 as rs

from backend.common.errors import DeviceError, InputError
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from hardware.realsense.camera import get_depth_noise
from hardware.realsense.depth_alignment import DepthAligner
from hardware.realsense.discovery import get_device_info

_FRAME_TIMEOUT_MS = 2000


def read_recorded_frame(path: Path, frame_index: int) -> RgbdFrame:
    """Return the pair of depth and color at `frame_index`. Raise `InputError` if there is none."""
    pipeline = rs.pipeline()
    config = rs.config()
    try:
        config.enable_device_from_file(str(path), repeat_playback=False)
        device = config.resolve(rs.pipeline_wrapper(pipeline)).get_device()
        device.as_playback().set_real_time(False)  # before the start, so that no frame is dropped
        pipeline.start(config)
        try:
            return _convert_frameset(
                _seek_frameset(pipeline, path, frame_index), get_device_info(device, "name")
            )
        finally:
            pipeline.stop()
    except (RuntimeError, DeviceError) as error:  # librealsense raises only RuntimeError
        raise InputError(
            f"{path}: not a readable RealSense recording with depth and color: {error}"
        ) from error


def _seek_frameset(pipeline: rs.pipeline, path: Path, frame_index: int) -> rs.composite_frame:
    pair_count = 0
    while (result := pipeline.try_wait_for_frames(_FRAME_TIMEOUT_MS))[0]:
        frameset = result[1]
        if frameset.get_depth_frame() and frameset.get_color_frame():
            if pair_count == frame_index:
                return frameset
            pair_count += 1
    raise InputError(f"{path}: has {pair_count} frames with both depth and color, so no frame {frame_index}.")


def _convert_frameset(frameset: rs.composite_frame, device_name: str) -> RgbdFrame:
    depth_frame = frameset.get_depth_frame()
    color_frame = frameset.get_color_frame()
    aligner = DepthAligner(*(frame.profile.as_video_stream_profile() for frame in (depth_frame, color_frame)))
    depth_unit_m = round(depth_frame.get_units(), 9)
    return RgbdFrame(
        "capture",
        0.0,
        aligner.undistort_color(_convert_to_rgb(color_frame)),
        aligner.align_depth(np.asarray(depth_frame.get_data()), depth_unit_m),
        depth_unit_m,
        aligner.intrinsics,
        depth_noise_m=get_depth_noise(device_name),
    )


def _convert_to_rgb(color_frame: rs.video_frame) -> Array:
    import cv2

    pixels = np.asarray(color_frame.get_data())
    format_name = color_frame.profile.format().name
    if format_name == "yuyv":
        return cv2.cvtColor(pixels.view(np.uint8).reshape(len(pixels), -1, 2), cv2.COLOR_YUV2RGB_YUYV)
    if format_name not in ("rgb8", "rgba8", "bgr8", "bgra8"):
        raise DeviceError(f"the color format {format_name} is not supported")
    return np.ascontiguousarray(pixels[..., 2::-1] if format_name.startswith("bgr") else pixels[..., :3])
