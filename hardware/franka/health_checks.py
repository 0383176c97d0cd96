"""Health checks of the Franka arm and gripper for `posedeck doctor`."""

from backend.common.errors import DeviceError
from backend.config.cell import CellConfig
from backend.devices.health_check import (
    ArmDiagnosis,
    HealthCheckResult,
    check_arm_health,
    check_gripper_health,
)
from backend.devices.sensor_data import GripperState
from hardware.common.clock import MonotonicClock
from hardware.franka.arm import FrankaArm
from hardware.franka.gripper import connect_gripper
from hardware.franka.network import PortUnreachableError


def diagnose_arm(cell: CellConfig, address: str) -> ArmDiagnosis:
    """Connect to the arm, and return the check result and its model (None if the connection fails).

    Raises `PortUnreachableError`, after which no other check of the robot is useful.
    """
    try:
        arm = FrankaArm(cell, address, MonotonicClock())
    except PortUnreachableError:
        raise
    except DeviceError as error:
        return ArmDiagnosis(HealthCheckResult("robot", "failed", str(error)), None)
    state = arm.get_state()
    arm.close()
    return ArmDiagnosis(check_arm_health(arm.model, address, state), arm.model)


def diagnose_gripper(address: str) -> HealthCheckResult:
    """Connect to the gripper and return the check result. Raises `DeviceError` if it cannot."""
    return check_gripper_health(GripperState(connect_gripper(address).state.width))
