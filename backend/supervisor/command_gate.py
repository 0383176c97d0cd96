"""Command gate: the only code that starts a motion of an arm or a gripper."""

import math
import threading

from backend.common.errors import DeviceError
from backend.devices.protocols import CellDevices, ForceLimits, JointTrajectory
from backend.supervisor.interlock import Interlock, MotionPermit


class CommandGate:
    """Forwards commands to the manipulator that `devices` selects, if the cell's interlock permits them."""

    def __init__(self, devices: CellDevices, interlock: Interlock) -> None:
        self._devices = devices
        self._interlock = interlock
        self._lock = threading.Lock()
        self._is_opened_by_operator = False  # the latest finger command came from `open_gripper`

    def execute_trajectory(
        self, permit: MotionPermit, trajectory: JointTrajectory, limits: ForceLimits
    ) -> None:
        """Start `trajectory`. Raise `RefusedError` if motion is not permitted."""
        self._interlock.validate_permit(permit)
        capabilities = self._devices.capabilities
        if trajectory.compliance and not capabilities.has_compliance:  # the driver would run it rigidly
            raise DeviceError("The trajectory has a compliance, which the arm's driver does not support.")
        if limits.guard and not capabilities.senses_gripper_force:
            raise DeviceError("The trajectory has a force guard, and the arm has no force sensing.")
        self._devices.arm.execute_trajectory(trajectory, limits)
        if permit.revocation_reason:  # a stop may have reached the arm just before the trajectory
            self.brake_arm()

    def brake_arm(self) -> None:
        """Abort the running trajectory without latching."""
        self._devices.arm.stop_motion()

    def start_peak_measurement(self, limits: ForceLimits) -> None:
        """Restart the arm's peak force and torque, before a finger motion."""
        self._devices.arm.start_peak_measurement(limits)

    def stop_fingers(self) -> None:
        """Abort the running finger motion without latching, unless the operator has opened the gripper."""
        with self._lock:
            if not self._is_opened_by_operator:
                self._devices.gripper.stop_motion()

    def set_gripper_width(self, permit: MotionPermit, width_m: float, speed_m_s: float = math.inf) -> None:
        """Start moving the fingers to `width_m`. Raise `RefusedError` if motion is not permitted."""
        self._interlock.validate_permit(permit)
        self._is_opened_by_operator = False
        self._devices.gripper.move_to_width(width_m, speed_m_s)

    def start_grasp(self, permit: MotionPermit, force_n: float, speed_m_s: float = math.inf) -> None:
        """Start closing the fingers with `force_n`. Raise `RefusedError` if motion is not permitted."""
        self._interlock.validate_permit(permit)
        self._is_opened_by_operator = False
        self._devices.gripper.start_grasp(force_n, speed_m_s)

    def activate_gripper(self, permit: MotionPermit) -> None:
        """Start the gripper's calibration sweep. Raise `RefusedError` if motion is not permitted."""
        self._interlock.validate_permit(permit)
        self._is_opened_by_operator = False
        self._devices.gripper.start_activation()

    def open_gripper(self, width_m: float) -> None:
        """Open to `width_m` without a permit, so that the operator can always free a trapped object."""
        with self._lock:
            self._is_opened_by_operator = True
        self._devices.gripper.stop_motion()  # a slow command would delay the opening
        self._devices.gripper.move_to_width(width_m)
