"""Operators who reach every control with one input device, as a user would."""

from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QDialogButtonBox, QFileDialog, QLineEdit, QMenuBar

_MAX_KEY_COUNT = 80


class Operator:
    """Base class. `console` is a `WindowDriver`."""

    def __init__(self, console):
        self.console = console
        self.window = console.window

    def wait_for_dialog(self, dialog_type):
        """Wait for a visible dialog of `dialog_type`, and activate it as a window manager would."""

        def find_dialog():
            return next(
                (dialog for dialog in self.window.findChildren(dialog_type) if dialog.isVisible()), None
            )

        self.console.wait_until(find_dialog)
        self.activate_window(dialog := find_dialog())
        return dialog

    def activate_window(self, window):
        """Give `window` the keyboard."""
        self.console.activate_window(window)
        self.console.wait_until(lambda: QApplication.focusWindow() is window.windowHandle())

    def enter_text(self, field, text):
        """Replace the content of `field` with `text`."""
        self.focus_widget(field)
        self.console.press_keys("Ctrl+A")
        self.console.type_text(text)

    def save_as(self, path):
        """Type `path` into the file dialog, and accept it."""
        dialog = self.wait_for_dialog(QFileDialog)
        parent = dialog.parentWidget()
        self.enter_text(dialog.findChild(QLineEdit, "fileNameEdit"), str(path))
        self.press_button(dialog.findChild(QDialogButtonBox).button(QDialogButtonBox.StandardButton.Save))
        self.activate_window(parent)

    def _wait_for_menu_action(self, action_id):
        action_registry = self.window.action_registry
        self.console.wait_until(action_registry[action_id].isEnabled)
        return action_registry.get_menu(action_registry.actions[action_id].menu_path), action_registry[
            action_id
        ]


class MouseOperator(Operator):
    """Uses the keyboard only for the text of a field."""

    def focus_widget(self, widget):
        """Click `widget`, which must be wholly visible."""
        self.console.wait_until(lambda: widget.isVisible() and widget.isEnabled())
        assert widget.visibleRegion().boundingRect().size() == widget.size()
        self.console.click_widget(widget)

    def press_button(self, button):
        """Click `button`."""
        self.focus_widget(button)

    def select_tab(self, tab_widget, index):
        """Click a tab."""
        self.console.click_widget(tab_widget.tabBar(), tab_widget.tabBar().tabRect(index).center())

    def trigger_action(self, action_id, button=None):
        """Click `button`, or else the action's menu entry."""
        if button:
            self.press_button(button)
            return
        menu, action = self._wait_for_menu_action(action_id)
        menu_bar = self.window.findChild(QMenuBar)
        self.console.click_widget(menu_bar, menu_bar.actionGeometry(menu.menuAction()).center())
        assert QTest.qWaitForWindowExposed(menu)
        QTest.mouseClick(menu, Qt.MouseButton.LeftButton, pos=menu.actionGeometry(action).center())

    def select_object(self, object_name):
        """Click a simulated object in a camera image."""
        self.console.click_object(object_name)


class KeyboardOperator(Operator):
    """Never uses the mouse, and never sets the focus directly."""

    def _press_until(self, key, condition):
        for _ in range(_MAX_KEY_COUNT):
            if condition():
                return
            self.console.press_keys(key)
        raise AssertionError(f"{key} did not reach the control; the focus is on {QApplication.focusWidget()}")

    def focus_widget(self, widget):
        """Press Tab until `widget` has the focus."""
        self.console.wait_until(lambda: widget.isVisible() and widget.isEnabled())
        self._press_until("Tab", widget.hasFocus)

    def press_button(self, button):
        """Reach `button` with Tab, and press Space."""
        self.focus_widget(button)
        self.console.press_keys("Space")

    def select_tab(self, tab_widget, index):
        """Reach a later tab with the arrow key."""
        self.focus_widget(tab_widget.tabBar())
        self._press_until("Right", lambda: tab_widget.currentIndex() == index)

    def trigger_action(self, action_id, button=None):
        """Press the action's shortcut, or else reach its menu entry with Alt and the arrow keys."""
        menu, action = self._wait_for_menu_action(action_id)
        if shortcuts := self.window.action_registry.actions[action_id].shortcuts:
            self.console.press_keys(shortcuts.partition("; ")[0])
            return
        self.console.press_keys(f"Alt+{menu.title()[1]}")
        self._press_until("Down", lambda: menu.activeAction() is action)
        self.console.press_keys("Return")

    def select_object(self, object_name):
        """Choose the object from the list, by its color."""
        panel = self.window.candidates_panel
        self.trigger_action("list")
        self.console.wait_until(panel.list_widget.hasFocus)
        color_name = object_name.split()[0]
        self._press_until("Down", lambda: color_name in panel.list_widget.currentItem().text())
        self.console.press_keys("Return")
