"""Discover RealSense devices and check that they support the configured stream mode."""

import functools
from collections.abc import Sequence

import pyrealsense2 as rs

from backend.config.cameras import CameraConfig, is_same_serial
from backend.devices.health_check import DetectedCamera


@functools.cache
def get_context() -> rs.context:
    """Return the librealsense context of this process."""
    return rs.context('{"dds": false}')  # disable network camera discovery


def list_connected_devices() -> list[rs.device]:
    """Return all connected RealSense devices."""
    return list(get_context().query_devices())


def get_device_info(device: rs.device, field_name: str) -> str:
    """Return the `rs.camera_info` field `field_name` of `device`, or "" if it is unsupported."""
    info_field = getattr(rs.camera_info, field_name)
    return device.get_info(info_field) if device.supports(info_field) else ""


def find_device_by_serial(devices: list[rs.device], serial: str | None) -> rs.device | None:
    """Return the device whose serial number matches `serial`, or None."""
    return next(
        (device for device in devices if is_same_serial(get_device_info(device, "serial_number"), serial)),
        None,
    )


def configure_pipeline(device: rs.device, config: CameraConfig) -> tuple[rs.pipeline, rs.config] | None:
    """Return an unstarted pipeline and its configuration, or None if the mode is unsupported.

    Starting an unsupported mode would hold the GIL for 15 s.
    """
    pipeline = rs.pipeline(get_context())
    stream_config = rs.config()
    pipeline.set_device(device)
    stream_config.enable_device(get_device_info(device, "serial_number"))
    stream_config.enable_stream(rs.stream.depth, *config.depth_size, rs.format.z16, config.fps)
    stream_config.enable_stream(rs.stream.color, config.width, config.height, rs.format.rgb8, config.fps)
    can_resolve = stream_config.can_resolve(rs.pipeline_wrapper(pipeline))
    return (pipeline, stream_config) if can_resolve else None


def describe_devices(
    devices: Sequence[rs.device], camera_configs: Sequence[CameraConfig]
) -> list[DetectedCamera]:
    """Describe each device that has a serial number, and test its configured or default stream mode."""
    detected_cameras = []
    for device in devices:
        if serial := get_device_info(device, "serial_number"):
            matching_configs = (config for config in camera_configs if is_same_serial(config.serial, serial))
            config = next(matching_configs, CameraConfig(kind="realsense", serial=serial))
            detected_cameras.append(
                DetectedCamera(
                    model=get_device_info(device, "name"),
                    serial=serial,
                    usb_version=get_device_info(device, "usb_type_descriptor"),
                    supports_stream_mode=configure_pipeline(device, config) is not None,
                    color_sizes=_list_image_sizes(device, rs.stream.color, config.fps),
                    depth_sizes=_list_image_sizes(device, rs.stream.depth, config.fps),
                )
            )
    return detected_cameras


def _list_image_sizes(device: rs.device, stream_type: rs.stream, fps: int) -> tuple[tuple[int, int], ...]:
    video_profiles = (
        profile.as_video_stream_profile()
        for sensor in device.query_sensors()
        for profile in sensor.get_stream_profiles()
        if profile.stream_type() == stream_type and profile.fps() == fps
    )
    return tuple(sorted({(profile.width(), profile.height()) for profile in video_profiles}))
