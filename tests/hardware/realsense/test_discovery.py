"""Stream mode checks, against librealsense's own pipeline and software devices."""

from dataclasses import astuple

import pyrealsense2 as rs
import pytest

from backend.config.cameras import CameraConfig
from hardware.realsense import discovery
from tests.support.realsense_software_camera import SoftwareRealSenseCamera


def test_configure_pipeline_with_supported_mode_returns_pipeline_that_starts_on_device():
    camera = SoftwareRealSenseCamera("7")
    config = CameraConfig(kind="realsense", serial="7")
    pipeline, stream_config = discovery.configure_pipeline(camera.device, config)
    profile = pipeline.start(stream_config)
    try:
        assert discovery.get_device_info(profile.get_device(), "serial_number") == "7"
        assert {stream.stream_type() for stream in profile.get_streams()} == {
            rs.stream.depth,
            rs.stream.color,
        }
    finally:
        pipeline.stop()


@pytest.mark.parametrize("mode", [{"fps": 60}, {"width": 1280, "height": 720}])
def test_configure_pipeline_with_unsupported_mode_returns_none(mode):
    camera = SoftwareRealSenseCamera("7")
    config = CameraConfig(kind="realsense", serial="7", **mode)
    assert discovery.configure_pipeline(camera.device, config) is None


def test_describe_devices_tests_configured_mode_or_default_mode():
    cameras = [SoftwareRealSenseCamera("01", "D435", usb="2.1"), SoftwareRealSenseCamera("2", "D405")]
    configs = [CameraConfig(kind="realsense", serial="1", fps=60)]
    detected_cameras = discovery.describe_devices([camera.device for camera in cameras], configs)
    assert list(map(astuple, detected_cameras)) == [
        ("D435", "01", "2.1", False, (), ()),
        ("D405", "2", "3.2", True, ((640, 480),), ((640, 480),)),
    ]
