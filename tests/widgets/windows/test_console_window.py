"""Layout, help and notices of the console window."""

from collections import Counter

import pytest
from PySide6.QtCore import QRect, QSize, Qt
from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import (
    QAbstractButton,
    QApplication,
    QComboBox,
    QLabel,
    QLineEdit,
)

from backend.common.errors import Refusal
from backend.common.geometry import make_transform
from backend.common.refusal_codes import RefusalCode
from backend.events import conversation as conversation_events
from backend.events.calibration import CalibrateCameraCommand, CalibrationChanged
from backend.events.commands import (
    ApproveProposalCommand,
)
from backend.events.robot import (
    NoticePosted,
    ProposalShown,
)
from tests.support.scripted_window import (
    FRANKA_CELL,
    build_move_proposal,
    open_scripted_console,
)
from tests.support.widget_pixels import count_color_pixels
from widgets.common.theme import get_theme_name, load_settings
from widgets.episodes.browser import EpisodeBrowser


def get_dock_geometries(window):
    QApplication.processEvents()
    return {name: dock.geometry() for name, dock in window.docks.items() if dock.isVisible()}


def test_docks_during_supervision_keep_their_geometry(console):
    initial_geometries = get_dock_geometries(console.window)
    console.start_episode()
    refused_proposal = build_move_proposal(
        path=None,
        refusal=Refusal(RefusalCode.COLLISION, "It would hit. " * 20),
        T_base_nearest_valid=make_transform(),
    )
    for event in (ProposalShown(refused_proposal, "agent"), conversation_events.AgentStateChanged("paused")):
        console.inject_events(event)
        assert get_dock_geometries(console.window) == initial_geometries
    for holding in ("s1", None):
        console.update_status(holding=holding)
        assert get_dock_geometries(console.window) == initial_geometries


def test_docks_when_banner_appears_keep_their_geometry(console):
    initial_geometries = get_dock_geometries(console.window)
    console.update_status(phase="stopped", reason="A long cause. " * 30)
    assert console.window.warning_banner.isVisible()
    assert get_dock_geometries(console.window) == initial_geometries


def test_number_fields_on_small_screen_show_their_whole_text(console):
    console.request_approval(build_move_proposal(T_base_original=make_transform((1.2, 0.7, 0.9))))
    console.window.top_bar.seed_field.setValue(1234567)
    QApplication.processEvents()
    for field in (*console.window.nudge_panel.offset_fields, console.window.top_bar.seed_field):
        assert field.fontMetrics().horizontalAdvance(field.text()) <= field.findChild(QLineEdit).width() - 4


def test_episode_browser_over_console_leaves_stop_button_uncovered(console, qtbot, tmp_path):
    stop_button = console.window.top_bar.stop_button
    stop_rect = QRect(stop_button.mapToGlobal(stop_button.rect().topLeft()), stop_button.size())
    qtbot.addWidget(browser := EpisodeBrowser(tmp_path))
    browser.setGeometry(console.window.geometry())
    browser.show()
    console.wait_until(lambda: not browser.is_loading)
    assert browser.frameGeometry().top() > stop_rect.bottom()


def test_calibration_dock_leaves_approval_usable_and_cancels_on_close(console):
    window = console.window
    window.action_registry.trigger_action("calibrate")
    console.wait_until(window.calibration_panel.planned_poses_button.isVisible)
    console.click_widget(window.calibration_panel.planned_poses_button)
    console.inject_events(CalibrationChanged("front", "touring", 0, 12, "Going to pose 1."))
    console.request_approval(build_move_proposal())
    assert not get_dock_geometries(window)["calibration"].intersects(get_dock_geometries(window)["card"])
    assert window.height() == 740
    console.wait_until(window.nudge_panel.approve_button.isEnabled)
    console.press_keys("Ctrl+Return")
    window.docks["conversation"].raise_()
    window.hide()
    assert len(console.sent_commands) == 2
    window.show()
    window.docks["calibration"].raise_()
    window.docks["calibration"].close()
    tour_command, approve_command, cancel_command = console.sent_commands
    assert (type(tour_command), tour_command.action) == (CalibrateCameraCommand, "tour")
    assert (type(approve_command), approve_command.proposal_id) == (ApproveProposalCommand, "p1")
    assert (type(cancel_command), cancel_command.action) == (CalibrateCameraCommand, "cancel")


@pytest.mark.parametrize(
    "action_ids", [(), ("pendant", "campaign"), ("calibrate", "pendant"), ("campaign", "calibrate")]
)
def test_real_cell_window_with_optional_docks_fits_small_screen(real_cell_console, action_ids):
    window = real_cell_console.window
    real_cell_console.start_episode()
    real_cell_console.request_approval(build_move_proposal())
    for action_id in action_ids:
        window.action_registry.trigger_action(action_id)
        QApplication.processEvents()
    QApplication.processEvents()
    # A 1366×768 desktop, less a panel and the title bar.
    assert window.minimumSizeHint().expandedTo(QSize(1362, 700)) == QSize(1362, 700)


def test_warning_banner_during_startup_shows_notice_until_first_status(console):
    status = console.state.cell_status.status
    console.state.cell_status.status = None
    console.inject_events(NoticePosted("info", "Compiling."))
    assert (console.window.warning_banner.isVisible(), console.window.warning_banner.text_label.text()) == (
        True,
        "Compiling.",
    )
    console.inject_events(status)
    assert not console.window.warning_banner.isVisible()


def test_labels_with_markup_use_plain_text(console):
    markup = "<img src=x><b>bold</b>"
    console.request_approval(build_move_proposal(path=None, refusal=Refusal(RefusalCode.COLLISION, markup)))
    console.inject_events(NoticePosted("warning", markup))
    console.update_status(phase="stopped", reason=markup)
    labels = [label for label in console.window.findChildren(QLabel) if markup in label.text()]
    assert len(labels) >= 4
    assert {label.textFormat() for label in labels} == {Qt.TextFormat.PlainText}
    assert not any(markup in label.toolTip() for label in labels)


def test_shortcuts_are_unique(console):
    actions = console.window.action_registry.actions.values()
    keys = Counter(
        key.toString()
        for action in actions
        if action.shortcuts
        for key in QKeySequence.listFromString(action.shortcuts)
    )
    assert [key for key, use_count in keys.items() if use_count > 1 or not key] == []


def test_help_overlay_lists_every_shortcut(console):
    actions = console.window.action_registry.actions.values()
    console.press_keys("F1")
    listed_entries = set(console.window.help_overlay.accessibleDescription().splitlines())
    assert {
        f"{action.primary_shortcut} {action.text}" for action in actions if action.shortcuts
    } <= listed_entries
    console.wait_until(lambda: count_color_pixels(console.window.help_overlay, "text") > 2000)


@pytest.mark.parametrize("cell", [None, FRANKA_CELL], ids=["simulated", "real"])
def test_controls_on_small_screen_are_not_clipped(qtbot, cell):
    with open_scripted_console(qtbot, cell) as console:
        window = console.window
        window.reset_layout()
        console.start_episode()
        console.request_approval(build_move_proposal())
        console.inject_events(conversation_events.ModelCallCompleted("c1", "main", 1, 1, None, 1.0))
        console.update_status(phase="stopped", reason="The operator pressed Stop.")
        qtbot.wait(20)
        assert window.minimumSizeHint().width() <= 1300
        assert window.minimumSizeHint().height() <= 680
        for control in (*window.findChildren(QAbstractButton), *window.findChildren(QComboBox)):
            if control.isVisible():
                assert control.visibleRegion().boundingRect() == control.rect(), control.toolTip()


def test_layout_and_theme_after_reopening_are_restored(qtbot):
    with open_scripted_console(qtbot) as console:
        console.window.docks["plots"].close()
        console.press_keys("Ctrl+T")
    assert get_theme_name() == load_settings().value("theme") == "light"
    with open_scripted_console(qtbot) as console:
        assert not console.window.docks["plots"].isVisible()
        console.window.reset_layout()
        assert console.window.docks["plots"].isVisible()
