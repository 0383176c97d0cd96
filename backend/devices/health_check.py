"""Results of the health checks that `posedeck doctor` reports."""

from typing import Literal, NamedTuple

from backend.common.serialization import value_type
from backend.config.arm import ArmModel
from backend.devices.sensor_data import ArmState, GripperState

HealthStatus = Literal["ok", "warning", "failed", "skipped"]
STATUS_SYMBOLS: dict[HealthStatus, str] = {"ok": "✓", "warning": "!", "failed": "✗", "skipped": "–"}


@value_type
class HealthCheckResult:
    """Result of one health check."""

    name: str
    health: HealthStatus
    detail: str
    fix: str = ""  # empty if `detail` includes the fix

    def format_line(self) -> str:
        """Return the status symbol, the name, the detail and the fix as one line."""
        return f"{STATUS_SYMBOLS[self.health]} {self.name}: {self.detail} {self.fix}".strip()


GRIPPER_SKIPPED_RESULT = HealthCheckResult("hand", "skipped", "Not checked without the robot.")


class ArmDiagnosis(NamedTuple):
    """Health check result of an arm."""

    result: HealthCheckResult
    model: ArmModel | None  # None if the connection failed
    is_in_use: bool = False  # another console has the cell open, so the gripper must not be probed


class RobotDiagnosis(NamedTuple):
    """Health check results of an arm and its gripper."""

    arm_result: HealthCheckResult
    gripper_result: HealthCheckResult
    arm_model: ArmModel | None  # None if the connection failed


@value_type
class DetectedCamera:
    """A camera detected on the USB bus."""

    model: str
    serial: str
    usb_version: str  # for example, "3.2"
    supports_stream_mode: bool
    color_sizes: tuple[tuple[int, int], ...] = ()  # each (width, height) at the configured frame rate
    depth_sizes: tuple[tuple[int, int], ...] = ()


def check_arm_health(model: ArmModel, host: str, state: ArmState) -> HealthCheckResult:
    """Report whether a connected arm is ready. `host` is empty for an arm behind ROS 2."""
    arm_description = f"{'A Panda' if model == 'panda' else 'An FR3'} at {host}" if host else "The arm"
    if state.mode in ("ready", "moving"):
        match_text = ". Protocol, kinematics and tool all match" if host else " is ready"
        return HealthCheckResult("robot", "ok", f"{arm_description}{match_text}.")
    return HealthCheckResult(
        "robot", "failed", f"{arm_description} is not ready: {state.mode.replace('_', ' ')}.", state.detail
    )


def check_gripper_health(state: GripperState) -> HealthCheckResult:
    """Report whether the gripper is free of faults."""
    if state.fault:
        return HealthCheckResult("hand", "failed", state.fault, "Check its cable, then clear the fault.")
    if state.needs_activation:
        fix = "Empty it, leave space around its fingers, and use Robot > Activate gripper."
        return HealthCheckResult("hand", "warning", "Connected, but not activated.", fix)
    return HealthCheckResult("hand", "ok", f"Homed, and open by {state.width_m * 1000:.0f} mm.")
