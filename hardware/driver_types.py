"""Entry types of the driver registry.

Every callable of an entry is a module-level function, so that it can be pickled to a child process, and
imports its SDK only when it is called.
"""

import importlib.util
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Protocol

from backend.common.errors import InputError
from backend.common.install_command import format_install_command
from backend.config.base import SIMULATED_KINDS
from backend.config.cameras import CameraConfig
from backend.config.cell import CellConfig
from backend.devices.capabilities import ArmCapabilities
from backend.devices.health_check import ArmDiagnosis, DetectedCamera, HealthCheckResult
from backend.devices.protocols import Arm, CellDevices, Gripper
from backend.devices.sensor_data import RgbdFrame
from hardware.ipc.state_history import CellStateHistory


class HostedArm(Arm, Protocol):
    """Connected arm, in the process that owns it."""

    def close(self) -> None:
        """Stop the arm and disconnect."""


class HostedGripper(Gripper, Protocol):
    """Connected gripper, in the process that owns it."""

    def close(self) -> None:
        """Disconnect without releasing a gripped object."""


@dataclass(frozen=True)
class SdkRequirement:
    """Optional package that a driver needs."""

    module_name: str | None  # None: it needs none
    distribution_name: str

    def validate_installed(self) -> None:
        """Raise `InputError` with the install command if the module cannot be found."""
        if self.module_name and importlib.util.find_spec(self.module_name) is None:
            install_command = format_install_command(self.distribution_name)
            raise InputError(f"{self.module_name} is not installed. Run: {install_command}")


@dataclass(frozen=True)
class Driver:
    """Driver for the devices that have `kind` in the cell file."""

    kind: str

    @property
    def is_simulated(self) -> bool:
        """Whether `kind` is a known simulator. Any other kind is real hardware."""
        return self.kind in SIMULATED_KINDS


@dataclass(frozen=True)
class SimulatorDriver(Driver):
    """Simulator that provides the arm, the gripper and the cameras of a cell."""

    open: Callable[[CellConfig, bool], CellDevices]  # (cell, is_realtime)


@dataclass(frozen=True)
class ArmDriver(Driver):
    """Real arm. Call `open` and `diagnose` in a child process: an SDK can hang."""

    sdk: SdkRequirement
    open: Callable[[CellConfig], HostedArm]
    diagnose: Callable[[CellConfig], ArmDiagnosis]
    get_capabilities: Callable[[CellConfig], ArmCapabilities]


@dataclass(frozen=True)
class GripperDriver(Driver):
    """Real gripper. Call `open` and `diagnose` in a child process. Neither moves the fingers."""

    sdk: SdkRequirement
    open: Callable[[CellConfig, HostedArm], HostedGripper]  # it may share the link of an arm of its kind
    diagnose: Callable[[CellConfig], HealthCheckResult]  # may raise `DeviceError`


@dataclass(frozen=True)
class CameraDriver(Driver):
    """Real camera. Call `open` and `diagnose` in a child process: an SDK can hang."""

    sdk: SdkRequirement
    # (cell, camera name, robot states) -> frames, with None at least every few seconds if there is no frame
    open: Callable[[CellConfig, str, CellStateHistory], Generator[RgbdFrame | None]]
    # configured cameras of this kind -> all connected cameras of this kind
    diagnose: Callable[[Sequence[CameraConfig]], list[DetectedCamera]]
    reset: Callable[[CameraConfig], None]  # recovers a camera whose process was killed while it streamed
