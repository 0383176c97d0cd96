"""The buttons that show the status of each manipulator, and select the one that the operator controls."""

from functools import partial

from PySide6.QtWidgets import QPushButton

from widgets.common.components import Panel, create_button, create_row_layout, escape_tooltip
from widgets.common.theme import set_style_properties
from widgets.state.console_state import ConsoleState
from widgets.state.status_text import format_manipulator_status
from widgets.state.topics import StateTopic

_MIN_BUTTON_WIDTH_PX = 56
_MAX_BUTTON_WIDTH_PX = 150
_PURPOSE = "Jog, Go home, named poses, Retract and the gripper's commands apply to the selected arm."


class ManipulatorSelector(Panel):
    """One button for each manipulator. It has none in a cell with only one."""

    def __init__(self, state: ConsoleState) -> None:
        super().__init__(state)
        self.buttons: dict[str, QPushButton] = {}
        self._layout = create_row_layout(spacing=3)
        self.setLayout(self._layout)
        self.subscribe(StateTopic.STATUS | StateTopic.MANIPULATOR, self._refresh_view)

    def _refresh_view(self) -> None:
        cell_status = self.state.cell_status
        names = list(cell_status.robots) if cell_status.has_several_manipulators else []
        if names != list(self.buttons):  # also after a restart of the core with an edited cell file
            while self.buttons:
                self.buttons.popitem()[1].deleteLater()
            for name in names:
                button = self.buttons[name] = create_button(name, partial(self._select_manipulator, name))
                button.setCheckable(True)
                button.setAccessibleName(f"Select {name}")
                button.setMinimumWidth(_MIN_BUTTON_WIDTH_PX)  # so that a long text cannot displace Stop
                button.setMaximumWidth(_MAX_BUTTON_WIDTH_PX)
                self._layout.addWidget(button)
        for name, button in self.buttons.items():
            text, severity = format_manipulator_status(self.state, name)
            button.setText(text)
            button.setToolTip(escape_tooltip(f"{text}\n{_PURPOSE}"))
            button.setChecked(name == cell_status.selected_manipulator)
            set_style_properties(button, tone="bad" if severity == "bad" else "")

    def _select_manipulator(self, name: str) -> None:
        self.state.cell_status.select_manipulator(name)
        self._refresh_view()  # A click on the selected button would otherwise uncheck it.
