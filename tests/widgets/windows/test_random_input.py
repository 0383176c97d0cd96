"""Seeded random keys and clicks on the real window and core."""

import random

import pytest
from PySide6.QtCore import QPoint, QPointF
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QDialog

from backend.events.commands import ApproveProposalCommand, SetApprovalModeCommand, SetSpeedCommand
from backend.events.robot import MotionStarted

STEP_COUNT = 80
# Jog mode and the open list of a selector are deliberate ways to move without an approval, so Ctrl+J is
# absent, and an open list or dialog is closed after each step.
KEYS = (
    *("Down", "Up", "End", "Tab", "Shift+Tab", "Return", "Space", "Ctrl+Return", "Ctrl+Backspace", "Esc"),
    *(
        "F9",
        "F9",
        "F4",
        "F5",
        "F6",
        "F7",
        "F8",
        "F1",
        "Shift+F5",
        "Ctrl+L",
        "Ctrl+Z",
        "H",
        "W",
        "J",
        "]",
        "/",
    ),
)


def send_random_input(console, rng):
    window = console.window
    position = QPoint(rng.randrange(window.width()), rng.randrange(window.top_bar.y(), window.height()))
    match rng.choices(("key", "click", "wheel", "object", "approve"), (12, 3, 2, 2, 3))[0]:
        case "key":
            console.press_keys(rng.choice(KEYS))
        case "click":
            console.click_widget(window, position)
        case "wheel":
            position.setY(window.top_bar.geometry().center().y())
            QTest.wheelEvent(window.windowHandle(), QPointF(position), QPoint(0, -120))
        case "object" if window.cameras_panel.camera_views["front"].isVisible():
            console.click_pixel("front", console.cube_pixel)
        case "approve":
            if rng.random() < 0.3:
                window.docks["card"].close()
            proposals = console.state.proposals
            if not (proposals.open and proposals.open.is_valid and proposals.is_awaiting_decision):
                console.press_keys("F6", "F9", "H")  # Otherwise few approvals would find a valid proposal.
                QApplication.processEvents()
            console.wait_until(
                lambda: window.approval_controller.can_reject() or not proposals.is_awaiting_decision
            )
            console.press_keys("F6", "Ctrl+Return")
    if popup := QApplication.activePopupWidget():
        popup.close()
    for dialog in window.findChildren(QDialog):
        dialog.close()
    console.activate_window(window)
    console.wait_until(lambda: QApplication.focusWindow() is window.windowHandle())


@pytest.mark.parametrize("seed", [0, 1])
def test_random_input_moves_arm_only_for_shown_and_approved_proposals(sim_console, seed):
    state = sim_console.state
    card_view = sim_console.window.pose_card_panel.card_view
    shown_and_approved_ids = set()
    moved_ids = set()
    send_command = state.send_command

    def record_approval(command):
        if isinstance(command, ApproveProposalCommand):
            is_card_shown = not card_view.visibleRegion().isEmpty() and card_view.card is not None
            is_shown = is_card_shown and state.proposals.open and state.proposals.open.path
            if is_shown and card_view.card.proposal_id == state.proposals.open.id == command.proposal_id:
                shown_and_approved_ids.add(command.proposal_id)
        send_command(command)

    def record_motion(entry):
        if isinstance(entry.event, MotionStarted):
            moved_ids.add((entry.event.proposal_id, entry.event.proposal_id in shown_and_approved_ids))

    state.send_command = record_approval
    sim_console.core.event_bus.subscribe(record_motion)
    sim_console.cube_pixel = sim_console.ground_truth.find_object_pixel("red cube", "front")
    sim_console.press_keys("H")  # One approved motion shows that the listeners detect motions.
    sim_console.wait_for_approval_request("joints")
    sim_console.press_keys("Ctrl+Return")
    sim_console.wait_until(lambda: moved_ids)
    rng = random.Random(seed)
    for _ in range(STEP_COUNT):
        send_random_input(sim_console, rng)

    assert [proposal_id for proposal_id, is_approved in tuple(moved_ids) if not is_approved] == []
    setting_types = (SetApprovalModeCommand, SetSpeedCommand)
    assert [command for command in sim_console.sent_commands if isinstance(command, setting_types)] == []
