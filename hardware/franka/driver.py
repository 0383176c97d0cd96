"""Registry entries of a Franka arm and the Franka Hand. Importing them does not load franky."""

from backend.config.cell import CellConfig
from backend.devices.capabilities import FULL_CAPABILITIES, ArmCapabilities
from backend.devices.health_check import ArmDiagnosis, HealthCheckResult
from hardware.common.clock import MonotonicClock
from hardware.common.robot_lock import RobotInUseError, acquire_robot_lock, build_in_use_diagnosis
from hardware.driver_types import ArmDriver, GripperDriver, HostedArm, HostedGripper, SdkRequirement
from hardware.franka.network import resolve_address

_SDK = SdkRequirement("franky", "franky-control")


def _open_arm(cell: CellConfig) -> HostedArm:
    from hardware.franka.devices import LockedFrankaArm

    return LockedFrankaArm(cell, MonotonicClock())


def _get_capabilities(_cell: CellConfig) -> ArmCapabilities:
    return FULL_CAPABILITIES


def _open_hand(cell: CellConfig, arm: HostedArm) -> HostedGripper:
    from hardware.franka.devices import open_franka_hand

    return open_franka_hand(cell, arm, MonotonicClock())


def _diagnose_arm(cell: CellConfig) -> ArmDiagnosis:
    assert cell.arm.host is not None
    address = resolve_address(cell.arm.host)
    try:
        with acquire_robot_lock(address):
            _SDK.validate_installed()
            from hardware.franka.health_checks import diagnose_arm

            return diagnose_arm(cell, address)
    except RobotInUseError as error:
        return build_in_use_diagnosis(error)


def _diagnose_hand(cell: CellConfig) -> HealthCheckResult:
    from hardware.franka.health_checks import diagnose_gripper

    assert cell.arm.host is not None
    address = resolve_address(cell.arm.host)
    with acquire_robot_lock(address):
        return diagnose_gripper(address)


FRANKA_DRIVER = ArmDriver(
    "franka", _SDK, open=_open_arm, diagnose=_diagnose_arm, get_capabilities=_get_capabilities
)
FRANKA_HAND_DRIVER = GripperDriver("franka", _SDK, open=_open_hand, diagnose=_diagnose_hand)
