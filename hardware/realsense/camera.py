"""Stream frames from one RealSense camera, and recover after it is unplugged or stops delivering."""

import logging
import math
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace

import numpy as np
import pyrealsense2 as rs

from backend.common.errors import DeviceError
from backend.config.cell import CellConfig
from backend.devices.sensor_data import CameraSettings, RgbdFrame
from hardware.common.frame_poses import add_frame_poses
from hardware.ipc.state_history import CellStateLookup
from hardware.realsense import discovery
from hardware.realsense.depth_alignment import DepthAligner, warm_up_kernel
from hardware.realsense.sensor_options import apply_sensor_options
from hardware.realsense.timestamps import compute_exposure_time, find_metadata

RESET_DURATION_S = 3.0  # the camera leaves the USB bus during a reset
_FRAME_WAIT_MS = 250
_RETRY_INTERVAL_S = 0.5
# The stream restarts after either of these two timeouts.
_FIRST_FRAME_TIMEOUT_S = 5.0
_FRAME_TIMEOUT_S = 1.5
_MAX_FAILED_STARTS = 2
_MAX_FRAME_AGE_S = 0.5
_MAX_SKEW_S = 0.05
_MIN_RANGES_M = {"D405": 0.07, "D415": 0.31, "D435": 0.17}  # for depth widths up to 800 px; larger above
_DEFAULT_MIN_RANGE_M = 0.4  # minimum range of the D455
_DEPTH_NOISE_M = {"D405": 0.006, "D415": 0.0025, "D455": 0.0025}  # standard deviation at 1 m
_DEFAULT_DEPTH_NOISE_M = 0.004  # of the D435

logger = logging.getLogger(__name__)


def reset_device(device: rs.device, reason: str) -> None:
    """Start a hardware reset of `device`, which takes `RESET_DURATION_S`. Logs `reason` and any failure."""
    serial = discovery.get_device_info(device, "serial_number")
    logger.warning("Resetting the camera with serial %s, because %s.", serial, reason)
    try:
        device.hardware_reset()
    except RuntimeError as error:
        logger.warning("The reset of the camera with serial %s failed: %s. Replug it.", serial, error)


@dataclass
class RealSenseFrameSource:
    """Frame generator of one camera. Run it in a child process: librealsense can hang until killed."""

    cell: CellConfig
    camera_name: str
    get_robot_state: CellStateLookup
    list_devices: Callable[[], list[rs.device]] = discovery.list_connected_devices
    clock: Callable[[], float] = time.monotonic
    epoch_clock: Callable[[], float] = time.time  # time base of librealsense frame timestamps
    _failed_start_count: int = field(default=0, init=False)  # consecutive starts without a frame

    def __call__(self) -> Generator[RgbdFrame | None]:
        """Yield frames indefinitely, and None while no frame is available. Closing it stops the camera."""
        return add_frame_poses(
            self._stream_with_recovery(), self.cell, self.camera_name, self.get_robot_state
        )

    def _stream_with_recovery(self) -> Generator[RgbdFrame | None]:
        warm_up_kernel()
        serial = self.cell.cameras[self.camera_name].serial
        last_error_message = ""
        while True:
            device = None
            try:
                device = discovery.find_device_by_serial(self.list_devices(), serial)
                yield from self._stream_frames(device)
                last_error_message = ""
            except (RuntimeError, DeviceError) as error:  # librealsense raises only RuntimeError
                # A reset cannot correct the cell file, and would interrupt a program that uses the camera.
                if isinstance(error, DeviceError) or "busy" in str(error).lower():
                    self._failed_start_count = 0
                if str(error) != last_error_message:
                    logger.warning("Camera %s: %s", self.camera_name, last_error_message := str(error))
            retry_time_s = -math.inf
            if device is not None and self._failed_start_count >= _MAX_FAILED_STARTS:
                reset_device(device, f"it delivered no frame in {self._failed_start_count} starts")
                self._failed_start_count = 0
                retry_time_s = self.clock() + RESET_DURATION_S
            while True:
                yield None
                time.sleep(_RETRY_INTERVAL_S)
                if self.clock() >= retry_time_s:
                    break

    def _stream_frames(self, device: rs.device | None) -> Generator[RgbdFrame | None]:
        """Start the pipeline of `device` once, and yield until its frames time out."""
        config = self.cell.cameras[self.camera_name]
        pipeline_and_config = None if device is None else discovery.configure_pipeline(device, config)
        if device is None or pipeline_and_config is None:
            raise DeviceError(
                f"serial {config.serial} is not connected, or does not support {config.stream_mode_text}. "
                "Run `posedeck doctor`."
            )
        pipeline, stream_config = pipeline_and_config
        self._failed_start_count += 1
        profile = pipeline.start(stream_config)
        try:
            settings = apply_sensor_options(device, config)
            stream_types = rs.stream.depth, rs.stream.color
            aligner = DepthAligner(
                *(profile.get_stream(stream_type).as_video_stream_profile() for stream_type in stream_types)
            )
            deadline_s = self.clock() + _FIRST_FRAME_TIMEOUT_S
            while self.clock() < deadline_s:
                has_frames, frameset = pipeline.try_wait_for_frames(_FRAME_WAIT_MS)
                frame = self._convert_frameset(frameset, aligner, settings) if has_frames else None
                del frameset
                if frame:
                    self._failed_start_count = 0
                    deadline_s = self.clock() + _FRAME_TIMEOUT_S
                yield frame
        finally:
            pipeline.stop()

    def _convert_frameset(
        self, frameset: rs.composite_frame, aligner: DepthAligner, settings: CameraSettings
    ) -> RgbdFrame | None:
        depth_frame = frameset.get_depth_frame()
        color_frame = frameset.get_color_frame()
        if not depth_frame or not color_frame:
            return None
        config = self.cell.cameras[self.camera_name]
        now_s = self.clock()
        now_epoch_s = self.epoch_clock()
        depth_time = compute_exposure_time(depth_frame, now_epoch_s)
        age_s = now_epoch_s - depth_time.epoch_s
        # If one stream stalls, the pipeline keeps pairing its last frame with new frames of the other.
        skew_s = abs(depth_time.epoch_s - compute_exposure_time(color_frame, now_epoch_s).epoch_s)
        if age_s > _MAX_FRAME_AGE_S or skew_s > max(_MAX_SKEW_S, 1.5 / config.fps):
            return None
        exposure_us = find_metadata(depth_frame, "actual_exposure")
        depth_unit_m = round(depth_frame.get_units(), 9)
        min_range_m = _get_model_value(_MIN_RANGES_M, settings.model, _DEFAULT_MIN_RANGE_M)
        return RgbdFrame(
            self.camera_name,
            now_s - age_s,
            aligner.undistort_color(np.asarray(color_frame.get_data())),
            aligner.align_depth(np.asarray(depth_frame.get_data()), depth_unit_m),
            depth_unit_m,
            aligner.intrinsics,
            mount=config.mount,
            min_range_m=min_range_m * max(1, config.depth_size[0] / 800),
            depth_noise_m=get_depth_noise(settings.model),
            settings=replace(
                settings,
                exposure_ms=settings.exposure_ms if exposure_us is None else exposure_us / 1000,
                timestamp_domain=depth_frame.get_frame_timestamp_domain().name,
                time_source=depth_time.source,
            ),
        )


def get_depth_noise(device_name: str) -> float:
    """Return the standard deviation in meters of the depth at 1 m of the camera model `device_name`."""
    return _get_model_value(_DEPTH_NOISE_M, device_name, _DEFAULT_DEPTH_NOISE_M)


def _get_model_value(values_by_model: dict[str, float], device_name: str, default: float) -> float:
    return next((value for model, value in values_by_model.items() if model in device_name), default)
