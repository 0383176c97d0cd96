"""Open a Franka arm under an exclusive lock, and its Franka Hand."""

from contextlib import ExitStack
from typing import override

from backend.config.cell import CellConfig
from backend.devices.protocols import Arm
from backend.robot.gripper import load_gripper_model
from hardware.common.clock import DriverClock
from hardware.common.robot_lock import acquire_robot_lock
from hardware.franka.arm import FrankaArm
from hardware.franka.gripper import FrankaGripper
from hardware.franka.network import resolve_address


class LockedFrankaArm(FrankaArm):
    """Connected arm that holds the lock on its robot until it is closed."""

    def __init__(self, cell: CellConfig, clock: DriverClock) -> None:
        assert cell.arm.host is not None
        self.address = resolve_address(cell.arm.host)
        with ExitStack() as stack:
            stack.enter_context(acquire_robot_lock(self.address))
            super().__init__(cell, self.address, clock)
            self._lock_stack = stack.pop_all()

    @override
    def close(self) -> None:
        with self._lock_stack:
            super().close()


def open_franka_hand(cell: CellConfig, arm: Arm, clock: DriverClock) -> FrankaGripper:
    """Connect to the Franka Hand of `arm`."""
    assert isinstance(arm, LockedFrankaArm)
    return FrankaGripper(load_gripper_model(cell.gripper), arm.address, clock, arm.reconnection_event)
