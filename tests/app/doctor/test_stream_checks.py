"""The check of all cameras while they stream."""

import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from app.doctor import stream_checks
from backend.config.cameras import CameraConfig
from backend.config.cell import CellConfig
from backend.devices.sensor_data import CameraIntrinsics, CameraSettings, RgbdFrame


def open_software_camera(cell, camera_name, state_history):
    """Run in the camera process. The camera `arrival` has no UVC metadata."""
    import pyrealsense2 as rs

    from hardware.realsense.camera import RealSenseFrameSource
    from tests.support.realsense_software_camera import SoftwareRealSenseCamera

    device = SoftwareRealSenseCamera(cell.cameras[camera_name].serial, size=(160, 120))
    if camera_name == "arrival":
        device.timestamp_domain = rs.timestamp_domain.system_time
    depth = np.full((120, 160), 500, np.uint16)
    depth[:24] = 0

    def publish_continuously():
        while True:
            device.publish_frames(np.zeros((120, 160, 3), np.uint8), depth, time.time() - 0.03, 0.03)
            time.sleep(1 / 30)

    threading.Thread(target=publish_continuously, daemon=True).start()
    return RealSenseFrameSource(cell, camera_name, state_history.interpolate_state, device.list_devices)()


def test_check_streams_on_camera_processes_reports_valid_depth_and_timestamp_domain(monkeypatch):
    driver = replace(stream_checks.CAMERA_DRIVERS["realsense"], open=open_software_camera)
    monkeypatch.setitem(stream_checks.CAMERA_DRIVERS, "realsense", driver)
    monkeypatch.setattr(stream_checks, "_FIRST_FRAME_TIMEOUT_S", 200)
    camera_tables = {
        name: {"kind": "realsense", "serial": serial, "width": 160, "height": 120}
        for serial, name in enumerate(("exposure", "arrival"), 1)
    }
    cell = CellConfig(name="bench", arm={"kind": "franka", "host": "127.0.0.7"}, cameras=camera_tables)
    with stream_checks.open_camera_streams(cell) as cameras:
        exposure_finding, arrival_finding = stream_checks.check_streams(cell, cameras)
    assert "80% of the pixels, timestamps in global_time" in exposure_finding.detail
    assert "system_time" in arrival_finding.detail
    assert "metadata" in arrival_finding.fix


@pytest.mark.parametrize(
    ("frame_rate", "valid_fraction", "time_source", "mount", "expected_health"),
    [
        (29, 0.9, "exposure", "fixed", "ok"),
        (20, 0.9, "exposure", "fixed", "warning"),
        (10, 0.9, "exposure", "fixed", "failed"),
        (29, 0.3, "exposure", "fixed", "failed"),
        (29, 0.3, "exposure", "wrist", "warning"),
        (29, 0.9, "arrival", "fixed", "warning"),
    ],
)
def test_check_stream_grades_rate_depth_and_timestamps(
    frame_rate, valid_fraction, time_source, mount, expected_health
):
    depth = np.zeros((40, 40), np.uint16)
    depth[: round(40 * valid_fraction)] = 500
    settings = CameraSettings("D435", "", "default", True, True, None, None, time_source=time_source)
    frame = RgbdFrame("front", 0, depth, depth, 0.001, CameraIntrinsics(1, 1, 0, 0), settings=settings)
    config = CameraConfig(kind="realsense", serial="1", mount=mount)
    measurement = stream_checks.StreamMeasurement(frame_rate, [frame])
    assert stream_checks.check_stream("front", config, measurement, []).health == expected_health


def test_check_stream_without_frames_fails_with_driver_warning():
    config = CameraConfig(kind="realsense", serial="1")
    finding = stream_checks.check_stream(
        "front", config, stream_checks.StreamMeasurement(0, []), ["Busy."] * 2
    )
    assert (finding.health, finding.fix) == ("failed", "Busy.")
