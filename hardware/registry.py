"""Registry of device drivers, by the `kind` in the cell file. Importing it loads no SDK.

To add a device, write a `driver` module, list its entry here, and allow its kind in `backend.config`.
"""

from collections.abc import Sequence

from backend.common.errors import DeviceError, InputError
from backend.config.cameras import CameraConfig
from backend.config.cell import CellConfig
from backend.devices.health_check import (
    GRIPPER_SKIPPED_RESULT,
    DetectedCamera,
    HealthCheckResult,
    RobotDiagnosis,
)
from backend.devices.protocols import CellDevices
from hardware.franka.driver import FRANKA_DRIVER, FRANKA_HAND_DRIVER
from hardware.real_devices import open_real_devices
from hardware.realsense.driver import REALSENSE_DRIVER
from hardware.robotiq.driver import ROBOTIQ_DRIVER
from hardware.ros2.driver import ROS2_ARM_DRIVER, ROS2_CAMERA_DRIVER, ROS2_GRIPPER_DRIVER
from hardware.sim.driver import MUJOCO_DRIVER

SIMULATOR_DRIVERS = {driver.kind: driver for driver in [MUJOCO_DRIVER]}
ARM_DRIVERS = {driver.kind: driver for driver in [FRANKA_DRIVER, ROS2_ARM_DRIVER]}
GRIPPER_DRIVERS = {
    driver.kind: driver for driver in [FRANKA_HAND_DRIVER, ROBOTIQ_DRIVER, ROS2_GRIPPER_DRIVER]
}
CAMERA_DRIVERS = {driver.kind: driver for driver in [REALSENSE_DRIVER, ROS2_CAMERA_DRIVER]}

_CAMERA_TIMEOUT_S = 10.0


def open_devices(cell: CellConfig, is_realtime: bool) -> CellDevices:
    """Open the real or simulated devices of `cell`.

    With `is_realtime`, a simulator runs at wall-clock speed, and the call does not wait for real cameras.
    """
    if not cell.is_real:
        return SIMULATOR_DRIVERS[cell.arm.kind].open(cell, is_realtime)
    camera_timeout_s = 0.0 if is_realtime else _CAMERA_TIMEOUT_S
    return open_real_devices(cell, ARM_DRIVERS, GRIPPER_DRIVERS, CAMERA_DRIVERS, camera_timeout_s)


def diagnose_robot(cell: CellConfig) -> RobotDiagnosis:
    """Check the arm and gripper of the real `cell` without moving them. Call it in a child process."""
    arm_diagnosis = ARM_DRIVERS[cell.arm.kind].diagnose(cell)
    gripper_result = GRIPPER_SKIPPED_RESULT if arm_diagnosis.is_in_use else _diagnose_gripper(cell)
    return RobotDiagnosis(arm_diagnosis.result, gripper_result, arm_diagnosis.model)


def _diagnose_gripper(cell: CellConfig) -> HealthCheckResult:
    driver = GRIPPER_DRIVERS[cell.gripper_kind]
    try:
        driver.sdk.validate_installed()
        return driver.diagnose(cell)
    except (DeviceError, InputError) as error:
        return HealthCheckResult("hand", "failed", str(error))


def diagnose_cameras(camera_configs: Sequence[CameraConfig]) -> list[DetectedCamera]:
    """List all connected cameras, also those not in `camera_configs`. Call it in a child process."""
    return [
        detected_camera
        for kind, driver in CAMERA_DRIVERS.items()
        for detected_camera in driver.diagnose([config for config in camera_configs if config.kind == kind])
    ]
