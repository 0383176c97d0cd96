"""The combo boxes that choose what a click on a camera image does."""

from collections.abc import Callable

from PySide6.QtWidgets import QWidget

from widgets.actions.contact_actions import CONTACT_MODE_LABELS, COORDINATED_MODE_LABELS
from widgets.actions.proposal_actions import APPROACH_LABELS, CLICK_MODES, RELATION_LABELS
from widgets.common.components import create_combo_box
from widgets.state.console_state import ConsoleState


class ClickSettingControls:
    """Creates the combo boxes, and passes each to `add_title_bar_widget` with the name of its dock."""

    def __init__(self, state: ConsoleState, add_title_bar_widget: Callable[[str, QWidget], None]) -> None:
        self._state = state
        controls = state.controls
        self._relation_combo_box = create_combo_box(
            RELATION_LABELS, controls.relation.set_value, "Where to place what the gripper holds", "flat"
        )
        self._approach_combo_box = create_combo_box(
            APPROACH_LABELS, controls.approach.set_value, "Which grasps to offer", "flat"
        )
        click_mode_labels = {click_mode: text for click_mode, (text, _) in CLICK_MODES.items()}
        click_mode_labels.update(CONTACT_MODE_LABELS.items())
        self._click_mode_combo_box = create_combo_box(
            click_mode_labels, controls.click_mode.set_value, "What a click on an image does", "flat"
        )
        for combo_box in (self._relation_combo_box, self._approach_combo_box, self._click_mode_combo_box):
            add_title_bar_widget("cameras", combo_box)
        self.manipulator_combo_box = create_combo_box(
            {"": "Either arm"}, controls.click_manipulator.set_value, "Which arm a click moves", "flat"
        )
        add_title_bar_widget("candidates", self.manipulator_combo_box)
        self._manipulator_names: list[str] = []

    def refresh_values(self) -> None:
        """Show the current settings, and only those that apply to the next click."""
        controls = self._state.controls
        cell_status = self._state.cell_status
        self.manipulator_combo_box.setVisible(cell_status.has_several_manipulators)
        names = list(cell_status.robots) if cell_status.has_several_manipulators else []
        if names != self._manipulator_names:  # also after a restart of the core with an edited cell file
            self._replace_manipulator_items(names)
        for combo_box, current_value in (
            (self.manipulator_combo_box, controls.click_manipulator.value),
            (self._relation_combo_box, controls.relation.value),
            (self._approach_combo_box, controls.approach.value),
            (self._click_mode_combo_box, controls.click_mode.value),
        ):
            combo_box.setCurrentIndex(combo_box.findData(current_value))
        status = cell_status.status
        clicked_status = status and status.manipulators.get(controls.click_manipulator.value, status)
        has_attached_object = clicked_status is not None and clicked_status.holding is not None
        # Hide before showing: three visible combo boxes would widen the panel permanently.
        (self._approach_combo_box if has_attached_object else self._relation_combo_box).hide()
        active_combo_box = self._relation_combo_box if has_attached_object else self._approach_combo_box
        active_combo_box.setVisible(controls.click_mode.value in ("auto", "grip"))

    def _replace_manipulator_items(self, names: list[str]) -> None:
        """List the arms `names` and their coordinated modes, and reset a setting that is no longer listed."""
        self._manipulator_names = names
        for combo_box, item_count, labels in (
            (self.manipulator_combo_box, 1, {name: name for name in names}),
            (
                self._click_mode_combo_box,
                len(CLICK_MODES) + len(CONTACT_MODE_LABELS),
                COORDINATED_MODE_LABELS if names else {},
            ),
        ):
            combo_box.model().removeRows(item_count, combo_box.count() - item_count)
            for key, label in labels.items():
                combo_box.addItem(label, key)
        controls = self._state.controls
        if controls.click_manipulator.value not in names:
            controls.click_manipulator.set_value("")
        if not names and controls.click_mode.value in COORDINATED_MODE_LABELS:
            controls.click_mode.set_value("auto")
