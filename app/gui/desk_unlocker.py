"""The console's action that unlocks the brakes and activates FCI through Desk."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QWidget

from app.ipc.launch_options import LaunchOptions
from backend.common.errors import DeviceError, InputError
from backend.events.commands import RecoverRobotCommand
from widgets.actions.registry import ActionSpec
from widgets.common.background_tasks import run_in_background
from widgets.common.dialogs import show_confirmation_dialog
from widgets.state.console_state import ConsoleState
from widgets.state.topics import StateTopic

if TYPE_CHECKING:
    from hardware.franka.desk import DeskSession

_DIALOG_TITLE = "Unlock the robot"


class DeskUnlocker:
    """Owner of the window's Desk sessions. It is not in the core, which cannot start while FCI is off."""

    def __init__(
        self,
        window: QWidget,
        state: ConsoleState,
        launch_options: LaunchOptions,
        restart_core: Callable[[], None],
    ) -> None:
        self._window = window
        self._state = state
        self._restart_core = restart_core
        self._hosts = _list_robot_hosts(launch_options)
        self._sessions: dict[str, DeskSession] = {}  # by host
        self._is_unlocking = False
        self.action = ActionSpec(
            "unlock",
            "Robot",
            "Unlock and activate FCI…",
            self._confirm_unlock,
            is_enabled=self._can_unlock,
            tooltip="Opens the brakes through Desk, after a confirmation",
        )
        state.cell_status.has_desk = bool(self._hosts)

    def close(self) -> None:
        """Release control in Desk. Call it after the core has ended, because FCI ends with it."""
        self._hosts = []
        for session in self._sessions.values():
            session.close()

    def _can_unlock(self) -> bool:
        cell_status = self._state.cell_status
        status = cell_status.status
        is_idle = status is not None and (not status.armed or status.phase == "stopped")
        return bool(self._hosts) and not self._is_unlocking and (cell_status.has_core_exited or is_idle)

    def _confirm_unlock(self) -> None:
        from hardware.franka.desk import format_unlock_warning

        warning = format_unlock_warning(" and ".join(self._hosts))
        show_confirmation_dialog(self._window, _DIALOG_TITLE, warning, "Unlock", self._start_unlock)

    def _start_unlock(self) -> None:
        from hardware.franka.desk import DeskSession

        if not self._can_unlock():  # The dialog is not modal.
            self._state.notices.show_notice(
                "warning", "Not unlocked: the cell is armed, or already unlocking."
            )
            return
        self._sessions = sessions = self._sessions or {host: DeskSession(host) for host in self._hosts}

        def unlock_robot() -> str:
            try:
                for session in sessions.values():
                    session.unlock_robot()
            except (InputError, DeviceError) as error:
                return str(error)
            return ""

        self._is_unlocking = True
        self._state.notices.show_notice("info", "Unlocking the brakes…")
        self._state.publish_changes(StateTopic.STATUS)
        run_in_background(self._window, unlock_robot, self._finish_unlock)

    def _finish_unlock(self, error_message: str) -> None:
        self._is_unlocking = False
        if not self._hosts:  # The window has closed.
            return
        if error_message:
            self._state.notices.show_notice("error", error_message)
            show_confirmation_dialog(self._window, _DIALOG_TITLE, error_message)
        else:
            self._state.notices.show_notice("info", "The brakes are unlocked, and FCI is active.")
            if self._state.cell_status.has_core_exited:
                self._restart_core()
            else:
                self._state.send_command(RecoverRobotCommand())
        self._state.publish_changes(StateTopic.STATUS)


def _list_robot_hosts(launch_options: LaunchOptions) -> list[str]:
    """Return the address of each real Franka that `launch_options` opens."""
    if launch_options.cell is None or launch_options.is_offline:
        return []
    try:
        cell = launch_options.load_cell()
    except InputError:  # The core reports it.
        return []
    return [
        view.arm.host for view in cell.list_manipulator_cells() if view.arm.kind == "franka" and view.arm.host
    ]
