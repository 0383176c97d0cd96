"""Keys, held keys and the wheel that the operator did not aim at a control."""

import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from backend.events.commands import EditProposalCommand, SetSpeedCommand
from tests.support.scripted_window import build_move_proposal


def count_edits(console):
    return sum(isinstance(command, EditProposalCommand) for command in console.sent_commands)


def test_safety_selectors_on_navigation_keys_send_nothing(console):
    for combo_box in (console.window.top_bar.mode_combo_box, console.window.top_bar.speed_combo_box):
        combo_box.setFocus()
        console.press_keys("Down", "Down", "Return", "End", "PgDown", "Up")
    assert console.pop_sent_commands() == []


def test_speed_selector_from_open_list_sends_speed(console):
    console.select_next_options(console.window.top_bar.speed_combo_box, 1)
    assert console.pop_sent_commands() == [SetSpeedCommand(0.5)]


def test_top_bar_on_wheel_sends_nothing(console):
    window = console.window
    bar = window.top_bar
    for control in (bar.mode_combo_box, bar.speed_combo_box, bar.task_combo_box, bar.seed_field):
        control.setFocus()
        for angle in (-120, 120):
            position = QPointF(control.mapTo(window, control.rect().center()))
            QTest.wheelEvent(window.windowHandle(), position, QPoint(0, angle))
    assert console.pop_sent_commands() == []


@pytest.mark.parametrize(("change", "expected_text"), [({"mode": "auto"}, "AUTO"), ({"speed": 0.5}, "50%")])
def test_status_with_looser_setting_is_announced(console, change, expected_text):
    console.update_status(**change)
    assert console.window.status_display.toast_label.isVisible()
    assert expected_text in console.window.status_display.toast_label.text()


def test_focus_when_its_widget_is_hidden_returns_to_window(console):
    console.window.candidates_panel.list_widget.show()
    console.window.candidates_panel.list_widget.setFocus()
    console.window.candidates_panel.list_widget.hide()
    assert QApplication.focusWidget() is console.window


def test_jog_key_held_through_stop_sends_no_edit(console):
    console.request_approval(build_move_proposal())
    console.press_keys("Ctrl+J")
    QTest.keyPress(console.window.windowHandle(), Qt.Key.Key_R)
    console.update_status(phase="stopped")
    for _ in range(3):
        console.send_auto_repeat(Qt.Key.Key_R)
    QTest.keyRelease(console.window.windowHandle(), Qt.Key.Key_R)
    assert console.state.proposals.is_pose_editable
    assert count_edits(console) == 0


def test_held_nudge_key_repeats_only_for_its_own_proposal(console):
    console.request_approval(build_move_proposal("p1"))
    QTest.keyPress(console.window.windowHandle(), Qt.Key.Key_R)
    console.send_auto_repeat(Qt.Key.Key_R)
    console.request_approval(build_move_proposal("p2"))
    console.send_auto_repeat(Qt.Key.Key_R)
    QTest.keyRelease(console.window.windowHandle(), Qt.Key.Key_R)
    assert [command.proposal_id for command in console.sent_commands] == ["p1", "p1"]
