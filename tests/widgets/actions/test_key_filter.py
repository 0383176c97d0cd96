"""Esc, text entry and jog keys, regardless of keyboard focus."""

import string

from PySide6.QtCore import QEvent, Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QDialog

from backend.events.commands import (
    EditProposalCommand,
    SendMessageCommand,
    StopMotionCommand,
)
from tests.support.scripted_window import (
    build_move_proposal,
)


def test_key_filter_on_unflagged_auto_repeat_blocks_shortcuts(console):
    console.request_approval_and_wait(build_move_proposal())
    control = Qt.KeyboardModifier.ControlModifier

    def reaches_shortcuts(released_ms, pressed_ms):
        for event_type, time_ms in (
            (QEvent.Type.KeyRelease, released_ms),
            (QEvent.Type.ShortcutOverride, pressed_ms),
        ):
            event = QKeyEvent(event_type, Qt.Key.Key_Return, control)
            event.setTimestamp(time_ms)
            event.ignore()
            QApplication.sendEvent(console.window, event)
        return not event.isAccepted()

    assert not reaches_shortcuts(5000, 5000)
    assert reaches_shortcuts(6000, 6080)


def test_typing_in_message_field_triggers_no_shortcut(console):
    console.start_episode()
    console.request_approval_and_wait(build_move_proposal())
    typed_text = string.ascii_letters + string.digits + "[]/=?"
    console.press_keys("M")
    console.type_text(typed_text)
    console.press_keys("Ctrl+Return", "Ctrl+Backspace")
    console.type_text("was")
    assert console.pop_sent_commands() == [SendMessageCommand(typed_text)]


def test_f6_in_message_field_restores_shortcuts(console):
    console.start_episode()
    console.request_approval_and_wait(build_move_proposal())
    console.press_keys("M")
    console.press_keys("F6", "W")
    assert [type(command) for command in console.sent_commands] == [EditProposalCommand]


def test_escape_in_field_menu_popup_or_modal_dialog_sends_stop(console, qtbot):
    window = console.window
    dialog = QDialog(console.window)

    def open_dialog():
        dialog.open()
        console.activate_window(dialog)

    menu = window.action_registry.get_menu("Robot")
    for move_focus in (
        window.message_composer.message_field.setFocus,
        lambda: menu.popup(window.pos()),
        window.top_bar.mode_combo_box.showPopup,
        open_dialog,
    ):
        move_focus()
        qtbot.wait(60)
        console.press_keys("Esc")
        assert console.pop_sent_commands() == [StopMotionCommand()]
    assert not dialog.isVisible()


def test_nudge_key_without_proposal_or_jog_mode_sends_nothing(console):
    console.press_keys("R")
    assert console.pop_sent_commands() == []


def test_jog_on_key_release_or_focus_change_ends(console):
    window = console.window
    handle = window.windowHandle()
    console.press_keys("Ctrl+J")
    for end_jog in (
        lambda: QTest.keyRelease(handle, Qt.Key.Key_R),
        window.message_composer.message_field.setFocus,
    ):
        window.setFocus()
        QTest.keyPress(handle, Qt.Key.Key_R)
        console.send_auto_repeat(Qt.Key.Key_R)
        console.wait_until(lambda: len(console.sent_commands) >= 3)
        end_jog()
        console.wait_until(lambda: console.sent_commands[-1].step is None)
        *jog_steps, last_step = (command.step for command in console.sent_commands)
        console.sent_commands.clear()
        assert {step.components for step in jog_steps} == {(0, 0, 1, 0, 0, 0)}
        assert last_step is None
    QTest.keyRelease(handle, Qt.Key.Key_R)


def test_warning_banner_on_unchecked_jog_shows_warning(console):
    window = console.window
    console.press_keys("Ctrl+J")
    console.update_status(scene_checked=False)
    assert "SCENE NOT CHECKED" in window.warning_banner.text_label.text()


def test_jog_mode_on_stop_is_disabled(console):
    console.press_keys("Ctrl+J")
    assert console.state.controls.is_jogging.value
    console.update_status(phase="stopped")
    assert not console.state.controls.is_jogging.value
