"""Actions that make a click ask for a contact motion, or for a motion of two arms."""

from collections import Counter
from dataclasses import replace

from PySide6.QtWidgets import QWidget

from backend.events.contact_click import ContactAction, CoordinatedAction
from backend.events.handover import HandOverCommand
from widgets.actions.contact_dialog import ContactSettingsDialog
from widgets.actions.registry import ActionSpec, create_option_action
from widgets.state.console_state import ConsoleState

CONTACT_MODE_LABELS: dict[ContactAction, str] = {
    "push": "Push to a point",
    "open_drawer": "Open a drawer",
    "close_drawer": "Close a drawer",
    "turn_knob": "Turn a knob",
    "turn_lever": "Turn a lever",
    "open_door": "Open a door",
    "close_door": "Close a door",
    "insert": "Insert",
    "wipe": "Wipe",
    "pour": "Pour",
    "path": "Build a path",
}
COORDINATED_MODE_LABELS: dict[CoordinatedAction, str] = {
    "handover": "Hand over there",
    "lift_together": "Lift with both arms",
    "carry": "Carry with both arms",
}
_MENU_PATH = "Scene/Contact"


def _build_coordinated_actions(state: ConsoleState) -> list[ActionSpec]:
    """Return the handover, and one action for each click mode that needs two arms."""
    cell_status = state.cell_status

    def can_hand_over() -> bool:
        statuses = cell_status.status.manipulators.values() if cell_status.status else ()
        holding_counts = Counter(status.holding is not None for status in statuses)
        return cell_status.can_start_motion and holding_counts == {True: 1, False: 1}

    return [
        ActionSpec(
            "hand_over",
            "Scene/Two arms",
            "Hand over",
            lambda: state.send_command(HandOverCommand()),
            "Shift+E",
            can_hand_over,
            tooltip="Propose to hand the held object to the other arm",
        ),
        *(
            replace(
                create_option_action(
                    "click", state.controls.click_mode, action, "Scene/Two arms", f"Click: {label.lower()}"
                ),
                is_enabled=lambda: cell_status.has_several_manipulators,
            )
            for action, label in COORDINATED_MODE_LABELS.items()
        ),
    ]


def build_contact_actions(window: QWidget, state: ConsoleState) -> list[ActionSpec]:
    """Return one action for each contact click mode, the one for their settings, and those for two arms."""

    def show_settings_dialog() -> None:
        (window.findChild(ContactSettingsDialog) or ContactSettingsDialog(window, state.controls)).show()

    return [
        *(
            create_option_action(
                "click", state.controls.click_mode, action, _MENU_PATH, f"Click: {label.lower()}"
            )
            for action, label in CONTACT_MODE_LABELS.items()
        ),
        ActionSpec(
            "contact_settings", _MENU_PATH, "Settings…", show_settings_dialog, "Shift+K", starts_group=True
        ),
        *_build_coordinated_actions(state),
    ]
