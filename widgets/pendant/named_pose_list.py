"""The list of a manipulator's named poses."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QListWidget

from backend.events.commands import GoToPoseCommand
from backend.robot.model import RobotModel
from backend.robot.named_poses import (
    NamedPose,
    delete_named_pose,
    load_named_poses,
    rename_named_pose,
    save_named_pose,
)
from widgets.common.background_tasks import run_file_task
from widgets.common.components import (
    Panel,
    create_button,
    create_column_layout,
    create_row_layout,
    escape_tooltip,
)
from widgets.common.dialogs import show_confirmation_dialog, show_text_dialog
from widgets.common.theme import get_color
from widgets.state.console_state import ConsoleState


class NamedPoseList(Panel):
    """List in which the operator views, proposes, saves, renames and deletes named poses."""

    pose_selected = Signal(object)  # Carries the joint configuration.

    def __init__(self, state: ConsoleState, robot: RobotModel) -> None:
        super().__init__(state)
        self._robot = robot
        self._poses: dict[str, NamedPose] = {}
        self.list_widget = QListWidget()
        self.list_widget.setAccessibleName("Named poses")
        self.list_widget.setMinimumHeight(48)
        self.list_widget.currentTextChanged.connect(self._on_selection_changed)
        self.list_widget.itemActivated.connect(lambda _: self._propose_pose())
        self.go_button = create_button("Propose", self._propose_pose)
        self.save_button = create_button("Save…", self._prompt_save)
        self.rename_button = create_button("Rename…", self._prompt_rename)
        self.delete_button = create_button("Delete…", self._prompt_delete)
        buttons = (self.go_button, self.save_button, self.rename_button, self.delete_button)
        self.setLayout(create_column_layout(self.list_widget, create_row_layout(*buttons, spacing=3)))
        self._on_selection_changed("")

    def showEvent(self, event: QShowEvent) -> None:
        self._change_poses(lambda: None)

    @property
    def _selected_name(self) -> str:
        return self.list_widget.currentItem().text()

    def _change_poses(self, change: Callable[[], None]) -> None:
        def change_and_load() -> dict[str, NamedPose]:
            change()
            return load_named_poses(self._robot)

        run_file_task(
            self, change_and_load, self._show_poses, partial(self.state.notices.show_notice, "warning")
        )

    def _show_poses(self, poses: dict[str, NamedPose]) -> None:
        has_new_names = list(poses) != list(self._poses)
        self._poses = poses
        if has_new_names:
            self.list_widget.clear()
            self.list_widget.addItems(list(poses))
        for row_index, pose in enumerate(poses.values()):
            item = self.list_widget.item(row_index)
            item.setData(Qt.ItemDataRole.ForegroundRole, pose.refusal and get_color("warn"))
            item.setToolTip(escape_tooltip(pose.refusal.cause) if pose.refusal else "")

    def _on_selection_changed(self, name: str) -> None:
        for button in (self.go_button, self.rename_button, self.delete_button):
            button.setEnabled(name in self._poses)
        if name not in self._poses:
            return
        q, refusal = self._poses[name]
        if refusal:
            self.go_button.setEnabled(False)
            self.state.notices.show_notice("warning", str(refusal))
        if len(q) == self._robot.arm.joint_count:  # As typed targets, they can be previewed and saved again.
            self.pose_selected.emit(q)

    def _propose_pose(self) -> None:
        self.state.send_command(GoToPoseCommand(self._selected_name, manipulator=self._robot.name))

    def _prompt_save(self) -> None:
        def save_pose(name: str) -> None:
            if measured := self.state.cell_status.manipulator_states.get(self._robot.name):
                self._change_poses(partial(save_named_pose, self._robot, name, measured.arm.q))

        show_text_dialog(self, "Save this pose", "Name", save_pose)

    def _prompt_rename(self) -> None:
        rename_pose = partial(rename_named_pose, self._robot, self._selected_name)
        show_text_dialog(
            self, "Rename a pose", "New name", lambda name: self._change_poses(partial(rename_pose, name))
        )

    def _prompt_delete(self) -> None:
        delete_pose = partial(delete_named_pose, self._robot, self._selected_name)
        text = f"Delete the pose {self._selected_name!r}?"
        show_confirmation_dialog(
            self, "Delete a pose", text, "Delete", lambda: self._change_poses(delete_pose)
        )
