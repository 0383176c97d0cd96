"""Teaching poses, and editing and reviewing the playbook."""

import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QFileDialog, QInputDialog, QMessageBox, QWidget

from agents.playbook.store import PlaybookStore
from app.gui.playbook_launcher import open_playbook_window
from backend.common.geometry import Nudge
from backend.events.commands import RunEpisodeCommand
from backend.events.robot import ApprovalDecided
from backend.teaching.corrections import CorrectionStore, build_correction
from backend.teaching.edit_tracker import PoseEdit
from backend.teaching.pose_usage import record_pose_use
from tests.support.sample_data import apply_nudge, build_approach_proposal, build_downward_pose
from tests.support.supervisor_harness import open_supervisor_harness
from tests.support.teaching_corrections import run_episode_with_correction
from tests.support.teaching_samples import ROBOT, build_bar_selection, build_taught_grasp
from tests.support.window_driver import open_stepped_console
from widgets.state.console_state import ConsoleState


def build_bar_correction(reason, calibration=""):
    """Build a correction that moves a grasp 40 mm along a bar."""
    target = build_bar_selection()
    T_base_tcp = build_downward_pose(target.measurements.center_m)
    original_proposal = build_approach_proposal("grasp", T_base_tcp, target_id="s1")
    edited_proposal = apply_nudge(original_proposal, Nudge(40))
    decision = ApprovalDecided(edited_proposal.id, "approved", "operator", reason)
    edit = PoseEdit(0, original_proposal, edited_proposal, target, None, decision)
    return build_correction(edit, ROBOT, calibration, "c0", "2027-01-01T10:00:00+00:00", "live", "e0")


@pytest.fixture
def wait_until(qtbot):
    return lambda condition: qtbot.waitUntil(lambda: bool(condition()), timeout=180_000)


@pytest.fixture
def window(qtbot, wait_until):
    parent = QWidget()
    state = ConsoleState(lambda command: None)
    qtbot.addWidget(parent)
    state.cell_status.robot = ROBOT
    playbook_window = open_playbook_window(parent, state)
    wait_until(lambda: playbook_window.displayed_playbook)
    yield playbook_window
    playbook_window.discard_button.click()
    playbook_window.close()


def click(button):
    assert button.isEnabled()
    QTest.mouseClick(button, Qt.MouseButton.LeftButton)


def append_text(editor, text):
    QTest.keyClick(editor.text_field, Qt.Key.Key_End, Qt.KeyboardModifier.ControlModifier)
    QTest.keyClicks(editor.text_field, text)


@pytest.mark.slow
def test_pose_taught_in_console_succeeds_on_new_seed(qtbot):
    with open_stepped_console(qtbot, "teach-place", 100) as console:
        assert run_episode_with_correction(console, "teach-place").outcome == "success"
    (saved_correction,) = CorrectionStore().load_recent_corrections()
    assert (saved_correction.primitive_name, saved_correction.reason) == (
        "place",
        "the weight is under the mark",
    )
    with open_supervisor_harness(task="teach-place") as harness:
        ended_event = harness.core.run_episode(RunEpisodeCommand("teach-place", 1, agent="builtin"))
    assert (ended_event.outcome, ended_event.is_assisted) == ("success", False)


def test_edit_with_unknown_section_cannot_be_saved(window):
    append_text(window.editor, "## Grab")
    assert not window.save_button.isEnabled()


def test_close_with_unsaved_edit_keeps_window_open(window):
    append_text(window.editor, "- <b>Twice</b>.")
    window.close()
    assert window.isVisible()
    window.findChild(QMessageBox).close()


def test_adopted_edit_keeps_concurrently_taught_pose_and_can_be_rolled_back(window, wait_until):
    initial_playbook = window.displayed_playbook
    append_text(window.editor, "- <b>Twice</b>.")
    PlaybookStore().add_taught_pose(build_taught_grasp())  # as the console would, during the edit
    wait_until(lambda: window.version_list.count() == 2)
    click(window.save_button)
    review = window.review_dialog
    append_text(review.editor, "- Gently.")
    assert review.diff_view.toPlainText().splitlines()[-2:] == ["+  - <b>Twice</b>.", "+  - Gently."]
    assert "Twice" not in PlaybookStore().get_active_playbook().text
    click(review.adopt_button)
    wait_until(lambda: "Gently" in window.displayed_playbook.text and not window.editor.is_modified)
    assert len(PlaybookStore().get_active_playbook().taught_poses) == window.taught_pose_list.count() == 1

    click(window.roll_back_button)
    wait_until(lambda: window.displayed_playbook.text == initial_playbook.text)


def test_taught_pose_with_old_calibration_is_flagged(window, wait_until):
    CorrectionStore().save_correction(build_bar_correction(calibration="an older one", reason="heavy"))
    wait_until(window.corrections_page.correction_list.count)
    window.corrections_page.correction_list.setCurrentRow(0)
    click(window.corrections_page.remember_button)
    wait_until(window.taught_pose_list.count)
    assert "calibration changed since" in window.taught_pose_list.item(0).text()


def test_taught_pose_list_shows_new_name_and_each_use(window, wait_until):
    taught_pose = build_taught_grasp()
    PlaybookStore().add_taught_pose(taught_pose)
    wait_until(window.taught_pose_list.count)
    window.taught_pose_list.setCurrentRow(0)
    click(window.rename_button)
    dialog = window.findChild(QInputDialog)
    dialog.setTextValue("<b>bar</b>")
    dialog.accept()
    for expected_text in ("<b>bar</b> · 1 of 1 use", "<b>bar</b> · 2 of 2 uses"):
        record_pose_use(PlaybookStore().directory, taught_pose.id, is_success=True, is_adapted=False)
        wait_until(lambda text=expected_text: window.taught_pose_list.item(0).text().startswith(text))


def test_forget_on_frozen_playbook_is_refused_until_unfrozen(window, wait_until):
    PlaybookStore().add_taught_pose(build_taught_grasp())
    wait_until(window.taught_pose_list.count)
    click(window.freeze_button)
    wait_until(lambda: PlaybookStore().is_frozen)

    def forget_pose():
        window.taught_pose_list.setCurrentRow(0)
        click(window.forget_button)
        (message_box,) = (box for box in window.findChildren(QMessageBox) if box.isVisible())
        click(next(button for button in message_box.buttons() if button.text() == "Forget"))

    forget_pose()
    wait_until(lambda: "frozen" in window.message_label.text())
    assert len(PlaybookStore().get_active_playbook().taught_poses) == 1
    PlaybookStore().set_frozen(False)
    forget_pose()
    wait_until(lambda: window.taught_pose_list.count() == 0)


def test_dropped_draft_adds_no_version(window, wait_until):
    CorrectionStore().save_correction(build_bar_correction(reason="Heavy there"))
    click(window.exchange_bar.refine_button)
    wait_until(lambda: window.review_dialog)
    assert "+  - Heavy there." in window.review_dialog.diff_view.toPlainText()
    click(window.review_dialog.drop_button)
    assert (window.review_dialog, len(PlaybookStore().list_versions())) == (None, 1)


def test_imported_playbook_is_stored_without_activation(window, wait_until, tmp_path):
    (tmp_path / "theirs.md").write_text("## Press\n- Twice.\n")
    click(window.exchange_bar.import_button)
    dialog = window.findChild(QFileDialog)
    dialog.fileSelected.emit(str(tmp_path / "theirs.md"))
    dialog.close()
    wait_until(lambda: window.review_dialog)
    click(window.review_dialog.keep_button)
    wait_until(lambda: window.review_dialog is None and window.version_list.count() == 2)
    assert "Twice" not in PlaybookStore().get_active_playbook().text


def test_imported_backup_repairs_damaged_active_version(qtbot, wait_until, tmp_path):
    store = PlaybookStore()
    base_playbook = store.get_active_playbook()
    playbook = store.adopt_edit(base_playbook.add_lesson("press", "Twice."), base_playbook, "")
    store.export_file("active", tmp_path / "backup.json")
    (store.directory / "versions" / f"{playbook.sha256}.json").write_text("")
    parent = QWidget()
    qtbot.addWidget(parent)
    state = ConsoleState(lambda command: None)
    state.cell_status.robot = ROBOT
    window = open_playbook_window(parent, state)
    click(window.exchange_bar.import_button)
    dialog = window.findChild(QFileDialog)
    dialog.fileSelected.emit(str(tmp_path / "backup.json"))
    dialog.close()
    wait_until(lambda: window.displayed_playbook)
    assert window.displayed_playbook.sha256 == playbook.sha256
    window.close()


@pytest.mark.slow
def test_regression_check_shows_results_without_adopting(window, wait_until):
    initial_playbook = window.displayed_playbook
    append_text(window.editor, "- Twice.")
    click(window.save_button)
    review = window.review_dialog
    review.scope_combo_box.setCurrentText("press-button")
    review.seed_count_field.setValue(1)
    click(review.check_button)
    wait_until(lambda: review.check_button.text() != "Cancel")
    assert "only the taught poses and routines were tested" in review.message_label.text()
    assert [review.results_table.item(0, column_index).text() for column_index in range(3)] == [
        "press-button",
        "1/1",
        "1/1",
    ]
    assert PlaybookStore().get_active_playbook().sha256 == initial_playbook.sha256
    append_text(review.editor, "!")
    assert not review.results_table.isVisible()
