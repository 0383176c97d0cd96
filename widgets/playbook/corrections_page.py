"""The operator's recent corrections, from which a pose can be remembered."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from backend.teaching.corrections import Correction, check_systematic_offset
from backend.teaching.playbook import Playbook
from backend.teaching.taught_pose import TaughtPose
from widgets.common.components import (
    create_button,
    create_column_layout,
    create_label,
    create_row_layout,
)
from widgets.playbook.pose_list import PoseThumbnailList


class CorrectionsPage(QWidget):
    """List of corrections, with a warning if they share an offset."""

    remember_requested = Signal(object)  # Carries the `TaughtPose`.

    def __init__(self) -> None:
        super().__init__()
        self._corrections: list[Correction] = []
        self._calibration_warning_label = create_label(severity="warn", word_wrap=True)
        self.correction_list = PoseThumbnailList("Corrections")
        self.correction_list.currentRowChanged.connect(self._update_button)
        self.remember_button = create_button(
            "★ Remember", lambda: self.remember_requested.emit(self._find_selected_pose())
        )
        hint_label = create_label("Each pose that you edit is kept here: gray before, blue after.", "muted")
        layout = create_column_layout(
            self._calibration_warning_label,
            self.correction_list,
            create_row_layout(hint_label, None, self.remember_button),
        )
        layout.setContentsMargins(0, 8, 0, 0)
        self.setLayout(layout)
        self._update_button()

    def show_corrections(self, corrections: list[Correction], active_playbook: Playbook) -> None:
        """List `corrections`, and mark those whose pose is in `active_playbook`."""
        selected_row = self.correction_list.currentRow() if len(corrections) == len(self._corrections) else -1
        self._corrections = corrections
        taught_ids = {taught_pose.id for taught_pose in active_playbook.taught_poses}
        self.correction_list.clear()
        for correction in corrections:
            self.correction_list.add_correction(
                correction, bool(correction.taught_pose and correction.taught_pose.id in taught_ids)
            )
        self.correction_list.setCurrentRow(selected_row)
        calibration_warning = check_systematic_offset(corrections) or ""
        self._calibration_warning_label.setText(calibration_warning)
        self._calibration_warning_label.setVisible(bool(calibration_warning))

    def _find_selected_pose(self) -> TaughtPose | None:
        row_index = self.correction_list.currentRow()
        return self._corrections[row_index].taught_pose if 0 <= row_index < len(self._corrections) else None

    def _update_button(self) -> None:
        self.remember_button.setEnabled(self._find_selected_pose() is not None)
