"""Health checks of one real manipulator: its ROS 2 interfaces, its connection and its link."""

from collections.abc import Sequence
from dataclasses import replace

from app.doctor import probes
from app.doctor.probes import SubprocessProbe
from backend.common.errors import DeviceError, InputError
from backend.config.arm import ArmModel
from backend.config.cell import CellConfig
from backend.devices.health_check import GRIPPER_SKIPPED_RESULT, HealthCheckResult
from hardware.franka.link_quality import measure_link_quality
from hardware.franka.network import is_simulator_address, resolve_address
from hardware.registry import diagnose_robot
from hardware.ros2.bridge import RclpyGraph
from hardware.ros2.health_checks import ROBOT_CHECK_NAMES, check_ros_interfaces

_UNREACHABLE_ROBOT_FINDINGS = (
    HealthCheckResult("robot", "skipped", "Not connected until its topics and actions pass."),
    GRIPPER_SKIPPED_RESULT,
)


class RobotChecks:
    """The checks of the manipulator that `cell` selects. Connecting starts on construction.

    `connected_findings` come from a console that has the cell open. The first manipulator's ROS 2 checks
    include the cameras.
    """

    def __init__(self, cell: CellConfig, connected_findings: Sequence[HealthCheckResult] | None) -> None:
        self._cell = cell = cell.remove_base_pose()
        is_first = cell.manipulator == cell.manipulator_names[0]
        ros_cameras = {
            name: camera for name, camera in cell.cameras.items() if is_first or camera.kind != "ros2"
        }
        self.ros_findings = _check_ros(cell.model_copy(update={"cameras": ros_cameras}))
        failed_names = {
            finding.name
            for finding in self.ros_findings
            if finding.health == "failed" and cell.arm.kind == "ros2"
        }
        self._has_description = not failed_names & {"ROS 2", "robot description"}
        can_connect = not (connected_findings or failed_names & {"ROS 2", *ROBOT_CHECK_NAMES})
        self._probe = SubprocessProbe(diagnose_robot, cell) if can_connect else None
        self._realtime_finding = _check_realtime(cell)
        self._robot_findings: Sequence[HealthCheckResult] = [
            replace(finding, name=name)
            for name in ("robot", "hand")
            for finding in connected_findings or ()
            if finding.name == self._format_name(name)
        ] or _UNREACHABLE_ROBOT_FINDINGS
        self.arm_model: ArmModel | None = None

    @property
    def allows_streaming(self) -> bool:
        """Whether the arm's description is known, and no other console has it open."""
        return self._robot_findings[0].health != "warning" and self._has_description

    def wait_for_connection(self) -> None:
        """Wait for the results of the arm and the gripper."""
        try:
            if self._probe:
                arm_result, gripper_result, self.arm_model = self._probe.wait_for_result()
                self._robot_findings = arm_result, gripper_result
        except DeviceError as error:
            self._robot_findings = HealthCheckResult("robot", "failed", str(error)), GRIPPER_SKIPPED_RESULT

    def complete_findings(self) -> list[HealthCheckResult]:
        """Measure the link, and return all findings, under the manipulator's name if it has one."""
        is_robot_available = self.arm_model is not None and self._robot_findings[0].health == "ok"
        findings = (
            self._realtime_finding,
            *self.ros_findings,
            *self._robot_findings,
            _check_link(self._cell, is_robot_available),
        )
        return [replace(finding, name=self._format_name(finding.name)) for finding in findings]

    def _format_name(self, name: str) -> str:
        return name if name.startswith("camera") else f"{name} {self._cell.manipulator}".rstrip()


def _check_ros(cell: CellConfig) -> list[HealthCheckResult]:
    if "ros2" not in (cell.arm.kind, cell.gripper_kind, *(config.kind for config in cell.cameras.values())):
        return []
    try:
        return check_ros_interfaces(cell, RclpyGraph(cell.ros2))
    except (DeviceError, InputError) as error:
        return [HealthCheckResult("ROS 2", "failed", str(error))]


def _check_link(cell: CellConfig, is_robot_available: bool) -> HealthCheckResult:
    if cell.arm.kind == "ros2":
        return HealthCheckResult("link", "skipped", "The check of the arm's action measures it.")
    if not is_robot_available:
        return HealthCheckResult(
            "link", "skipped", "Measured only on a ready robot that no console has open."
        )
    try:
        return SubprocessProbe(measure_link_quality, cell).wait_for_result()
    except DeviceError as error:
        return HealthCheckResult("link", "failed", str(error))


def _check_realtime(cell: CellConfig) -> HealthCheckResult:
    if cell.arm.kind == "ros2":
        return HealthCheckResult(
            "real time", "skipped", "Not needed: the robot's driver runs its control loop."
        )
    try:
        if is_simulator_address(resolve_address(cell.arm.host or "")):
            return HealthCheckResult(
                "real time", "skipped", "Not needed: only a simulator answers on loopback."
            )
        return SubprocessProbe(probes.probe_realtime_support, cell.arm).wait_for_result()
    except DeviceError:
        return HealthCheckResult("real time", "skipped", "Not checked without the robot's address.")
