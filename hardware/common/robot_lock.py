"""Keeps two Posedeck processes on this machine from commanding one robot."""

import socket

from backend.common.errors import DeviceError
from backend.devices.health_check import ArmDiagnosis, HealthCheckResult


class RobotInUseError(DeviceError):
    """Another Posedeck process on this machine holds the lock on the robot."""


def acquire_robot_lock(address: str) -> socket.socket:
    """Lock the robot for all users of this machine until the socket closes or the process exits."""
    lock_socket = socket.socket(socket.AF_UNIX)
    try:
        lock_socket.bind(f"\0posedeck-robot-{address}")
    except OSError as error:
        lock_socket.close()
        raise RobotInUseError(
            f"Another Posedeck process has locked the robot at {address}. Close it first."
        ) from error
    return lock_socket


def build_in_use_diagnosis(error: RobotInUseError) -> ArmDiagnosis:
    """Return the doctor's result for an arm that another console has open."""
    result = HealthCheckResult("robot", "warning", str(error), "Or use Robot > Doctor in its window.")
    return ArmDiagnosis(result, None, is_in_use=True)
