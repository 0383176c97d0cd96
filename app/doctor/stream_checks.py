"""Health check of all cameras while they stream together, which shows a lack of USB bandwidth or CPU."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from backend.config.cameras import CameraConfig
from backend.config.cell import CellConfig
from backend.devices.health_check import HealthCheckResult, HealthStatus
from backend.devices.sensor_data import RgbdFrame
from backend.devices.sensor_reader import FRAME_TIMEOUT_S, MIN_VALID_DEPTH_FRACTION
from hardware.ipc.camera_process import SharedMemoryCamera
from hardware.ipc.state_history import CellStateHistory, RobotStateHistory
from hardware.real_devices import start_camera_process
from hardware.registry import CAMERA_DRIVERS

STREAM_DURATION_S = 2.0
_FIRST_FRAME_TIMEOUT_S = 30.0  # covers two starts without a frame and the reset that follows
_SETTLING_TIME_S = 1.0  # for auto exposure, and for the fit of the camera's clock
_SAMPLE_PERIOD_S = 0.1
_MIN_RATE_FRACTION = 0.5
_WARNING_RATE_FRACTION = 0.85
_WARNING_VALID_FRACTION = 0.7

_RATE_FIX = "Give each camera its own USB 3 controller, or lower its width, height or fps."
_ROS_RATE_FIX = "Set fps to the rate of its topics, or lower their resolution."
_DEPTH_FIX = "Remove any cover, keep the scene beyond the camera's minimum range, and avoid shiny surfaces."
_TIMESTAMP_FIX = (
    "Frames are timed by their arrival, so a moving arm is posed less exactly. Enable UVC metadata with "
    "librealsense's kernel module (librealsense2-dkms)."
)


class StreamMeasurement(NamedTuple):
    """What one camera delivered. `frames` is a sample of them."""

    frame_rate: float
    frames: list[RgbdFrame]


@contextlib.contextmanager
def open_camera_streams(cell: CellConfig) -> Iterator[dict[str, SharedMemoryCamera]]:
    """Start the cameras of `cell` as the console does, wait for their frames, and yield them by name."""
    with contextlib.ExitStack() as stack:
        state_history = RobotStateHistory()
        stack.callback(state_history.sample_buffer.unlink_memory)
        cameras: dict[str, SharedMemoryCamera] = {}
        for camera_name, camera_config in cell.cameras.items():
            manager = start_camera_process(
                cell,
                camera_name,
                CAMERA_DRIVERS[camera_config.kind],
                CellStateHistory({cell.manipulator: state_history}),
            )
            stack.callback(manager.close)
            cameras |= manager.cameras
        deadline_s = time.monotonic() + _FIRST_FRAME_TIMEOUT_S
        while time.monotonic() < deadline_s and not all(camera.frame_count for camera in cameras.values()):
            time.sleep(_SAMPLE_PERIOD_S)
        if cameras:
            time.sleep(_SETTLING_TIME_S)
        yield cameras


def check_streams(cell: CellConfig, cameras: Mapping[str, SharedMemoryCamera]) -> list[HealthCheckResult]:
    """Watch all `cameras` for `STREAM_DURATION_S`, and return a finding for each."""
    start_s = time.monotonic()
    initial_counts = {name: camera.frame_count for name, camera in cameras.items()}
    sampled_frames: dict[str, list[RgbdFrame]] = {name: [] for name in cameras}
    while cameras and time.monotonic() - start_s < STREAM_DURATION_S:
        time.sleep(_SAMPLE_PERIOD_S)
        for name, camera in cameras.items():
            if (frame := camera.get_latest_frame()) and frame.time_s > start_s - FRAME_TIMEOUT_S:
                sampled_frames[name].append(frame)
    duration_s = time.monotonic() - start_s
    frame_rates = {
        name: (cameras[name].frame_count - count) / duration_s for name, count in initial_counts.items()
    }
    return [
        check_stream(
            name,
            cell.cameras[name],
            StreamMeasurement(frame_rates[name], sampled_frames[name]),
            camera.get_warnings(),
        )
        for name, camera in cameras.items()
    ]


def check_stream(
    camera_name: str, config: CameraConfig, measurement: StreamMeasurement, driver_warnings: list[str]
) -> HealthCheckResult:
    """Grade the frame rate, the fraction of valid depth and the timestamps of one camera."""
    check_name = f"stream {camera_name}"
    frame_rate, frames = measurement
    if not (frame_rate and frames):
        fix = (
            " ".join(dict.fromkeys(driver_warnings)) or "Close any other program that uses it, or replug it."
        )
        return HealthCheckResult(check_name, "failed", "It delivered no frames.", fix)
    valid_fraction = float(np.mean([np.mean(frame.depth[::4, ::4] > 0) for frame in frames]))
    settings = [frame.settings for frame in frames if frame.settings]
    domains = ", ".join(sorted({frame_settings.timestamp_domain for frame_settings in settings}))
    detail = f"{frame_rate:.0f} of {config.fps} frames a second, depth in {valid_fraction:.0%} of the pixels"
    is_ros = config.kind == "ros2"  # its topics' checks cover the stamps
    detail += "." if is_ros else f", timestamps in {domains or 'an unknown domain'}."
    problems = {
        _ROS_RATE_FIX if is_ros else _RATE_FIX: frame_rate < _WARNING_RATE_FRACTION * config.fps,
        _DEPTH_FIX: valid_fraction < _WARNING_VALID_FRACTION,
        _TIMESTAMP_FIX: any(frame_settings.time_source == "arrival" for frame_settings in settings),
    }
    fix = " ".join(advice for advice, is_present in problems.items() if is_present)
    # A wrist camera's view depends on where the arm happens to be.
    lacks_depth = valid_fraction < MIN_VALID_DEPTH_FRACTION and config.mount == "fixed"
    has_failed = lacks_depth or frame_rate < _MIN_RATE_FRACTION * config.fps
    health: HealthStatus = "failed" if has_failed else "warning" if fix else "ok"
    return HealthCheckResult(check_name, health, detail, fix)
