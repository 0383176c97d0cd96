"""Registry entry of RealSense cameras. Importing it does not load pyrealsense2."""

import time
from collections.abc import Generator, Sequence

from backend.config.cameras import CameraConfig
from backend.config.cell import CellConfig
from backend.devices.health_check import DetectedCamera
from backend.devices.sensor_data import RgbdFrame
from hardware.driver_types import CameraDriver, SdkRequirement
from hardware.ipc.state_history import CellStateHistory

_SDK = SdkRequirement("pyrealsense2", "pyrealsense2")


def _open_camera(
    cell: CellConfig, camera_name: str, state_history: CellStateHistory
) -> Generator[RgbdFrame | None]:
    from hardware.realsense.camera import RealSenseFrameSource

    return RealSenseFrameSource(cell, camera_name, state_history.interpolate_state)()


def _diagnose_cameras(camera_configs: Sequence[CameraConfig]) -> list[DetectedCamera]:
    _SDK.validate_installed()
    from hardware.realsense import discovery

    return discovery.describe_devices(discovery.list_connected_devices(), camera_configs)


def _reset_camera(camera_config: CameraConfig) -> None:
    from hardware.realsense import camera, discovery

    device = discovery.find_device_by_serial(discovery.list_connected_devices(), camera_config.serial)
    if device is not None:
        camera.reset_device(device, "its process crashed or hung")
        time.sleep(camera.RESET_DURATION_S)


REALSENSE_DRIVER = CameraDriver(
    "realsense", _SDK, open=_open_camera, diagnose=_diagnose_cameras, reset=_reset_camera
)
