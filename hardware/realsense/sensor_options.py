"""Set the preset, emitter and exposure of a camera, which otherwise keeps those of the previous program."""

import pyrealsense2 as rs

from backend.common.errors import DeviceError
from backend.config.cameras import CameraConfig
from backend.devices.sensor_data import CameraSettings
from hardware.realsense.discovery import get_device_info

# Units of `rs.option.exposure` per millisecond. The color sensor counts in UVC's unit of 100 µs.
_DEPTH_EXPOSURE_SCALE = 1000
_COLOR_EXPOSURE_SCALE = 10


def apply_sensor_options(device: rs.device, config: CameraConfig) -> CameraSettings:
    """Apply `config` to `device`, and return the settings that it then reports.

    Call it while `device` streams, because a preset depends on the resolution. Raises `DeviceError` for a
    configured value that the model does not support.
    """
    sensors = device.query_sensors()
    depth_sensor = _find_sensor(sensors, rs.stream.depth)
    color_sensor = _find_sensor(sensors, rs.stream.color)
    preset = _apply_preset(depth_sensor, config)  # first, because it overwrites the other options
    _set_supported_option(depth_sensor, rs.option.emitter_enabled, config.emitter)
    _apply_exposure(depth_sensor, "exposure_ms", config.exposure_ms, _DEPTH_EXPOSURE_SCALE)
    if color_sensor is not depth_sensor:
        # With this priority on, the frame rate drops in dim light.
        _set_supported_option(color_sensor, rs.option.auto_exposure_priority, False)
        _apply_exposure(color_sensor, "color_exposure_ms", config.color_exposure_ms, _COLOR_EXPOSURE_SCALE)
    elif config.color_exposure_ms is not None:
        raise DeviceError(
            f"color_exposure_ms = {config.color_exposure_ms:g} is not supported, because this model takes "
            "color and depth from one sensor. Set exposure_ms instead."
        )
    for sensor in (depth_sensor, color_sensor):
        _set_supported_option(sensor, rs.option.global_time_enabled, True)
    exposure_ms = _find_manual_exposure(depth_sensor, _DEPTH_EXPOSURE_SCALE)
    return CameraSettings(
        model=get_device_info(device, "name"),
        firmware=get_device_info(device, "firmware_version"),
        preset=preset,
        is_emitter_on=bool(_find_option(depth_sensor, rs.option.emitter_enabled)),
        is_auto_exposure=exposure_ms is None,
        exposure_ms=exposure_ms,
        color_exposure_ms=(
            exposure_ms
            if color_sensor is depth_sensor
            else _find_manual_exposure(color_sensor, _COLOR_EXPOSURE_SCALE)
        ),
    )


def _find_sensor(sensors: list[rs.sensor], stream_type: rs.stream) -> rs.sensor:
    return next(
        sensor
        for sensor in sensors
        if any(profile.stream_type() == stream_type for profile in sensor.get_stream_profiles())
    )


def _find_option(sensor: rs.sensor, option: rs.option) -> float | None:
    return sensor.get_option(option) if sensor.supports(option) else None


def _set_supported_option(sensor: rs.sensor, option: rs.option, is_enabled: bool) -> None:
    if sensor.supports(option):
        sensor.set_option(option, float(is_enabled))


def _apply_preset(depth_sensor: rs.sensor, config: CameraConfig) -> str:
    """Apply `config.preset`, and return the name of the preset in effect."""
    if depth_sensor.supports(rs.option.visual_preset):  # only in the camera's advanced mode
        depth_sensor.set_option(rs.option.visual_preset, int(getattr(rs.rs400_visual_preset, config.preset)))
        return config.preset
    if config.preset not in ("default", "custom"):
        raise DeviceError(
            f'preset = "{config.preset}" needs advanced mode, which is off. Turn it on in realsense-viewer.'
        )
    return "custom"


def _apply_exposure(sensor: rs.sensor, key: str, exposure_ms: float | None, scale: int) -> None:
    """Set a manual exposure, or auto exposure if `exposure_ms` is None. `key` names it in errors."""
    _set_supported_option(sensor, rs.option.enable_auto_exposure, exposure_ms is None)
    if exposure_ms is None:
        return
    option_range = sensor.get_option_range(rs.option.exposure)
    if not option_range.min <= (exposure := round(exposure_ms * scale)) <= option_range.max:
        raise DeviceError(
            f"{key} must be from {option_range.min / scale:g} to {option_range.max / scale:g} on this model, "
            f"got {exposure_ms:g}."
        )
    sensor.set_option(rs.option.exposure, exposure)


def _find_manual_exposure(sensor: rs.sensor, scale: int) -> float | None:
    """Return the exposure in milliseconds, or None with auto exposure."""
    if _find_option(sensor, rs.option.enable_auto_exposure) != 0:
        return None
    return sensor.get_option(rs.option.exposure) / scale
