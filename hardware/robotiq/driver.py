"""Registry entry of the Robotiq 2F-85. Importing it does not load pymodbus."""

import contextlib

from backend.config.cell import CellConfig
from backend.devices.health_check import HealthCheckResult, check_gripper_health
from hardware.common.clock import MonotonicClock
from hardware.driver_types import GripperDriver, HostedArm, HostedGripper, SdkRequirement

_SERIAL_SDK = SdkRequirement("serial", "pyserial")


def _connect_gripper(cell: CellConfig) -> HostedGripper:
    if cell.gripper.serial_port:
        _SERIAL_SDK.validate_installed()
    from hardware.robotiq.gripper import RobotiqGripper

    return RobotiqGripper(cell.gripper, MonotonicClock())


def _open_gripper(cell: CellConfig, _arm: HostedArm) -> HostedGripper:
    return _connect_gripper(cell)


def _diagnose_gripper(cell: CellConfig) -> HealthCheckResult:
    with contextlib.closing(_connect_gripper(cell)) as gripper:
        return check_gripper_health(gripper.get_state())


ROBOTIQ_DRIVER = GripperDriver(
    "robotiq", SdkRequirement("pymodbus", "pymodbus[serial]"), open=_open_gripper, diagnose=_diagnose_gripper
)
