"""The action registry behind menus, shortcuts, buttons, tooltips and the help overlay."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QMenu, QMenuBar, QPushButton, QWidget

from widgets.common.components import create_button
from widgets.state.control_settings import Setting

MENU_NAMES = ("File", "Episode", "Proposal", "Scene", "Robot", "View", "Help")


@dataclass(frozen=True)
class ActionSpec:
    """Declaration of an operator action: its menu entry, shortcuts, callback and state predicates."""

    id: str
    menu_path: str  # "Proposal", or "Proposal/Nudge" for a submenu
    text: str
    callback: Callable[[], object]
    shortcuts: str = ""  # Such as "Ctrl+Z"; separate alternatives with "; ".
    is_enabled: Callable[[], bool] = lambda: True
    is_checked: Callable[[], bool] | None = None
    tooltip: str = ""
    auto_repeat: bool = False  # Whether holding the shortcut repeats the action.
    starts_group: bool = False
    is_shortcut_display_only: bool = False  # `GlobalKeyFilter` handles the shortcut.

    @property
    def primary_shortcut(self) -> str:
        """The first shortcut, as display text."""
        return self.shortcuts.partition("; ")[0].replace("Return", "Enter")


def create_option_action[T](
    id_prefix: str, setting: Setting[T], option: T, menu_path: str, text: str, shortcuts: str = ""
) -> ActionSpec:
    """Create a checkable action with the id `<id_prefix>.<option>` that sets `setting` to `option`."""
    return ActionSpec(
        f"{id_prefix}.{option}",
        menu_path,
        text,
        lambda: setting.set_value(option),
        shortcuts,
        is_checked=lambda: setting.value == option,
    )


def create_toggle_action(
    action_id: str, setting: Setting[bool], menu_path: str, text: str, shortcuts: str = ""
) -> ActionSpec:
    """Create a checkable action that toggles `setting`."""
    return ActionSpec(
        action_id,
        menu_path,
        text,
        lambda: setting.set_value(not setting.value),
        shortcuts,
        is_checked=lambda: setting.value,
    )


class ActionRegistry:
    """The actions of one window, with their `QAction`s, menus and buttons."""

    def __init__(self, window: QWidget, menu_bar: QMenuBar) -> None:
        self._window = window
        self._menu_bar = menu_bar
        self.actions: dict[str, ActionSpec] = {}
        self._qt_actions: dict[str, QAction] = {}
        self._buttons: list[tuple[str, QPushButton]] = []
        self._menus: dict[str, QMenu] = {}
        for name in MENU_NAMES:
            self.get_menu(name).menuAction().setVisible(False)

    def __getitem__(self, action_id: str) -> QAction:
        return self._qt_actions[action_id]

    def get_menu(self, menu_path: str) -> QMenu:
        """Return the menu at `menu_path`, such as "Proposal/Nudge", and create it if necessary."""
        if menu_path not in self._menus:
            parent_path, _, menu_name = menu_path.rpartition("/")
            parent_menu = self.get_menu(parent_path) if parent_path else self._menu_bar
            self._menus[menu_path] = parent_menu.addMenu(menu_name if parent_path else f"&{menu_name}")
        return self._menus[menu_path]

    def register_actions(self, actions: Iterable[ActionSpec]) -> None:
        """Create a `QAction` and a menu entry for each of `actions`."""
        for action in actions:
            qt_action = QAction(action.text, self._window)
            if action.is_shortcut_display_only:
                qt_action.setText(f"{action.text}\t{action.primary_shortcut}")
            elif action.shortcuts:
                qt_action.setShortcuts(QKeySequence.listFromString(action.shortcuts))
            qt_action.setAutoRepeat(action.auto_repeat)
            qt_action.setCheckable(action.is_checked is not None)
            qt_action.setToolTip(
                (action.tooltip or action.text)
                + (f"  ({action.primary_shortcut})" if action.shortcuts else "")
            )
            qt_action.triggered.connect(lambda _=False, action_id=action.id: self.trigger_action(action_id))
            if action.starts_group:
                self.get_menu(action.menu_path).addSeparator()
            self.get_menu(action.menu_path).addAction(qt_action)
            self.get_menu(action.menu_path.partition("/")[0]).menuAction().setVisible(True)
            self.actions[action.id] = action
            self._qt_actions[action.id] = qt_action
        self.refresh_states()

    def trigger_action(self, action_id: str) -> None:
        """Run the callback of `action_id` if the action is enabled, then refresh all action states."""
        action = self.actions[action_id]
        if action.is_enabled():
            action.callback()
        self.refresh_states()

    def create_action_button(
        self, action_id: str, text: str = "", severity: str = "", variant: str = ""
    ) -> QPushButton:
        """Create a button that triggers `action_id` and mirrors its enabled and checked states."""
        action = self.actions[action_id]
        action_button = create_button(
            text or action.text, lambda: self.trigger_action(action_id), severity, variant
        )
        action_button.setObjectName(action_id)
        action_button.setToolTip(self._qt_actions[action_id].toolTip())
        action_button.setAccessibleName(action.text)
        action_button.setCheckable(action.is_checked is not None)
        self._buttons.append((action_id, action_button))
        self._sync_button_state(action_id, action_button)
        return action_button

    def refresh_states(self) -> None:
        """Re-evaluate the enabled and checked states of every action and button."""
        for action in self.actions.values():
            self._qt_actions[action.id].setEnabled(action.is_enabled())
            if action.is_checked:
                self._qt_actions[action.id].setChecked(action.is_checked())
        for action_id, action_button in self._buttons:
            self._sync_button_state(action_id, action_button)

    def _sync_button_state(self, action_id: str, action_button: QPushButton) -> None:
        action_button.setEnabled(self._qt_actions[action_id].isEnabled())
        action_button.setChecked(self._qt_actions[action_id].isChecked())
