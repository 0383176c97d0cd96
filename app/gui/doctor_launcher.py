"""Opens the doctor dialog from the console."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QWidget

from app.ipc.launch_options import LaunchOptions
from backend.common.errors import InputError
from backend.devices.health_check import HealthCheckResult, check_arm_health, check_gripper_health
from widgets.setup.doctor_dialog import DoctorDialog
from widgets.state.console_state import ConsoleState

if TYPE_CHECKING:
    from hardware.ipc.camera_process import SharedMemoryCamera


def open_doctor_dialog(
    window: QWidget,
    state: ConsoleState,
    launch_options: LaunchOptions,
    get_cameras: Callable[[], Mapping[str, SharedMemoryCamera]],
) -> QDialog:
    """Show the doctor dialog. If the console has no open cell, load the one in `launch_options`."""

    def collect_findings() -> Sequence[HealthCheckResult]:
        from app.doctor.health_checks import ConnectedDevices, run_health_checks

        try:
            cell = state.cell_status.cell or launch_options.load_cell()
        except InputError as error:
            return [HealthCheckResult("cell file", "failed", str(error))]
        robots, states = state.cell_status.robots, state.cell_status.manipulator_states
        if state.cell_status.has_robot and robots and robots.keys() <= states.keys():
            robot_findings = [
                replace(finding, name=f"{finding.name} {name}".strip())
                for name, robot in robots.items()
                for finding in (
                    check_arm_health(robot.model, robot.cell.arm.host or "", states[name].arm),
                    check_gripper_health(states[name].gripper),
                )
            ]
            return run_health_checks(cell, ConnectedDevices(robot_findings, get_cameras())).findings
        if state.cell_status.has_robot and cell.is_real:
            return [HealthCheckResult("robot", "warning", "The console is still starting.", "Check again.")]
        return run_health_checks(cell).findings

    dialog = window.findChild(DoctorDialog) or DoctorDialog(window, collect_findings)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.show()
    dialog.raise_()
    return dialog
