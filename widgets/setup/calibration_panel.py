"""Guided calibration panel: shows the detected board, the next instruction and the result."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from PySide6.QtWidgets import QProgressBar

from backend.config.cell import CellConfig
from backend.events.calibration import CalibrateCameraCommand
from widgets.common.background_tasks import run_file_task
from widgets.common.components import (
    Panel,
    convert_to_qimage,
    create_button,
    create_column_layout,
    create_combo_box,
    create_label,
    create_row_layout,
)
from widgets.common.dialogs import show_path_dialog
from widgets.common.image_view import ScaledImageView
from widgets.state.console_state import ConsoleState
from widgets.state.topics import StateTopic

_INITIAL_INSTRUCTIONS = (
    "Print the board, choose a camera, and begin. The first time, guide or jog the arm: a view is taken "
    "whenever it rests in a new pose. After that, Repeat proposes the same poses as one path."
)
_SIMULATION_NOTICE = (
    "This cell is simulated, so this is a rehearsal: the board is drawn in, and nothing is saved."
)


def _list_targets(cell: CellConfig) -> dict[str, CalibrateCameraCommand]:
    """Return a command for each camera and each way to calibrate the bases, by its label."""
    views = cell.list_manipulator_cells()
    targets = {}
    if len(views) > 1:
        if all(view.wrist_camera_names for view in views):
            targets["Bases, by the wrist cameras"] = CalibrateCameraCommand("guide", calibrates_bases=True)
        for name, camera in cell.cameras.items():
            if camera.mount == "fixed":
                targets[f"Bases, by {name}"] = CalibrateCameraCommand("guide", name, calibrates_bases=True)
    for name, camera in cell.cameras.items():
        if camera.mount == "wrist" or len(views) == 1:
            targets[f"{name} ({camera.mount})"] = CalibrateCameraCommand("guide", name)
        else:
            for arm_name in cell.manipulator_names:
                targets[f"{name} (fixed), with {arm_name}"] = CalibrateCameraCommand("guide", name, arm_name)
    return targets


class CalibrationPanel(Panel):
    """Calibration controls. Docked, because the planned path must be approved on the pose card."""

    def __init__(self, state: ConsoleState) -> None:
        super().__init__(state)
        self.camera_combo = create_combo_box({}, lambda _: None, "What to calibrate")
        self._target_commands: list[CalibrateCameraCommand] = []  # one for each item of `camera_combo`
        self.hand_guiding_button = create_button("By hand", lambda: self._send_calibration_command("guide"))
        self.jogging_button = create_button("By jogging", self._start_jogged_calibration)
        self.planned_poses_button = create_button("", lambda: self._send_calibration_command("tour"))
        self.planned_poses_button.setToolTip("Propose one path through all poses")
        self.undo_button = create_button("Drop a view", lambda: self._send_calibration_command("undo"))
        self.cancel_button = create_button("Cancel", lambda: self._send_calibration_command("cancel"))
        self.save_button = create_button("", lambda: self._send_calibration_command("save"), "good")
        self.image_view = ScaledImageView()
        self.progress_bar = QProgressBar(textVisible=False)
        self.view_count_label = create_label()
        self.advice_label = create_label(word_wrap=True)
        self.result_label = create_label(severity="good", word_wrap=True)
        self.progress_bar.setFixedHeight(6)
        self.title_bar_widgets.append(
            create_button("Board to print…", self._prompt_for_board_path, variant="flat")
        )
        layout = create_column_layout(
            self.camera_combo,
            create_row_layout(
                self.hand_guiding_button,
                self.jogging_button,
                self.planned_poses_button,
                None,
            ),
            self.image_view,
            create_row_layout(self.view_count_label, self.progress_bar),
            self.advice_label,
            self.result_label,
            create_row_layout(self.undo_button, None, self.cancel_button, self.save_button),
            margin=10,
        )
        layout.setStretchFactor(self.image_view, 1)
        self.setLayout(layout)
        self.subscribe(StateTopic.CELL, self._update_cell_controls)
        self.subscribe(StateTopic.CALIBRATION | StateTopic.STATUS, self._update_view)

    def cancel_calibration(self) -> None:
        """Cancel the calibration if one is in progress."""
        if self.is_calibrating:
            self._send_calibration_command("cancel")

    @property
    def _is_real_cell(self) -> bool:
        return self.state.cell_status.cell is not None and self.state.cell_status.cell.is_real

    @property
    def is_calibrating(self) -> bool:
        """Whether a calibration is in progress."""
        return self.state.cell_status.is_calibrating

    def _start_jogged_calibration(self) -> None:
        self._send_calibration_command("jog")
        self.state.controls.is_jogging.set_value(True)

    def _send_calibration_command(
        self, action: Literal["guide", "jog", "tour", "undo", "save", "cancel"]
    ) -> None:
        target_command = self._target_commands[self.camera_combo.currentIndex()]
        self.state.send_command(replace(target_command, action=action))
        self.window().setFocus()  # Clear the button's focus, so that Space does not activate it.

    def _update_cell_controls(self) -> None:
        cell = self.state.cell_status.cell
        commands_by_label = _list_targets(cell) if cell else {}
        if list(commands_by_label.values()) != self._target_commands:
            self._target_commands = list(commands_by_label.values())
            self.camera_combo.clear()
            self.camera_combo.addItems(list(commands_by_label))
        self.hand_guiding_button.setVisible(self._is_real_cell)
        self.jogging_button.setVisible(self._is_real_cell)
        self.planned_poses_button.setText("Repeat" if self._is_real_cell else "Rehearse")
        self.save_button.setText("Save" if self._is_real_cell else "Finish")

    def _update_view(self) -> None:
        calibration_event = self.state.cell_status.calibration_event
        is_calibrating = self.is_calibrating
        for start_control in (
            self.camera_combo,
            self.hand_guiding_button,
            self.jogging_button,
            self.planned_poses_button,
        ):
            start_control.setEnabled(
                self.state.cell_status.has_robot and not is_calibrating and self.camera_combo.count() > 0
            )
        view_count, required_view_count = (
            (calibration_event.sample_count, calibration_event.required_sample_count)
            if calibration_event and is_calibrating
            else (0, 1)
        )
        self.cancel_button.setEnabled(is_calibrating)
        self.undo_button.setEnabled(view_count > 0)
        self.save_button.setEnabled(
            bool(calibration_event and is_calibrating and calibration_event.result_lines)
        )
        self.progress_bar.setRange(0, required_view_count)
        self.progress_bar.setValue(min(view_count, required_view_count))
        self.progress_bar.setVisible(is_calibrating)
        self.view_count_label.setText(
            f"Views: {view_count} of at least {required_view_count}" if is_calibrating else ""
        )
        self.result_label.setText(
            "\n".join(calibration_event.result_lines)
            if calibration_event and calibration_event.state != "cancelled"
            else ""
        )
        if is_calibrating and self.state.cell_status.phase == "waiting":
            self.advice_label.setText("Preview the path through the poses (Q), and approve it once.")
        elif calibration_event and is_calibrating:
            self.advice_label.setText(calibration_event.advice)
        elif calibration_event and calibration_event.state == "saved" and self._is_real_cell:
            self.advice_label.setText(
                "The bases are calibrated. Restart Posedeck to use them."
                if calibration_event.calibrates_bases
                else f"{calibration_event.camera} is calibrated. Choose the next camera, or close this."
            )
        else:
            self.advice_label.setText(_INITIAL_INSTRUCTIONS if self._is_real_cell else _SIMULATION_NOTICE)
        if calibration_event and calibration_event.image is not None:
            self.image_view.show_image(convert_to_qimage(calibration_event.image))
        elif not is_calibrating:
            self.image_view.show_image(
                None, "The camera's view appears here, with a ring on each corner found."
            )

    def _prompt_for_board_path(self) -> None:
        default_path = Path.home() / "posedeck-board.svg"
        show_path_dialog(self, "Save the board", "new file", default_path, self._save_board, "SVG (*.svg)")

    def _save_board(self, output_path: Path) -> None:
        def write_board_file() -> str:
            from backend.calibration.board import PRINT_INSTRUCTIONS, write_board_svg

            write_board_svg(output_path)
            return f"Wrote {output_path}. {PRINT_INSTRUCTIONS}"

        show_notice = self.state.notices.show_notice
        run_file_task(
            self,
            write_board_file,
            partial(show_notice, "info"),
            lambda error_message: show_notice("error", f"The board was not saved: {error_message}"),
        )
