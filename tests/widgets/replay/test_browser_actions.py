"""Order, campaign filter, deletion and comparison in the episode browser."""

import pytest
from PySide6.QtCore import QItemSelectionModel, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QMessageBox

from backend.domain.campaign import Campaign, CampaignTrial
from backend.episodes.notes import add_note
from tests.support.episode_builder import EpisodeBuilder
from widgets.episodes.browser import EpisodeBrowser


@pytest.fixture
def browser(qtbot, tmp_path):
    """A browser of two episodes. The older one has the newer file, a note and a campaign."""
    for name, day in (("new", 5), ("old", 2)):
        EpisodeBuilder(tmp_path, name, started_at=f"2027-01-0{day}T10:00:00+00:00").end_episode()
    add_note(tmp_path / "old.mcap", "A note.")
    trial = CampaignTrial(
        episode=str(tmp_path / "old.mcap"),
        outcome="success",
        assisted=False,
        success=True,
        judged_by="simulator",
    )
    settings = {"cell": "c", "task": "t", "instruction": "", "agent": "builtin", "playbook_sha256": "0"}
    Campaign(id="a", first_seed=0, planned=1, trials=(trial,), **settings).save_to_disk()
    qtbot.addWidget(browser := EpisodeBrowser(tmp_path))
    qtbot.waitUntil(lambda: not browser.is_loading, timeout=60_000)
    return browser


def select_row(browser, row_index):
    """Select one row. `selectRow` would apply the modifiers of an earlier test's last key press."""
    flags = QItemSelectionModel.SelectionFlag
    index = browser.table_model.index(row_index, 0)
    browser.table_view.selectionModel().select(index, flags.ClearAndSelect | flags.Rows)


def list_names(browser):
    return [entry.path.stem for entry in browser.table_model.visible_entries]


def test_browser_sorts_by_start_time_not_by_file_time(browser):
    assert list_names(browser) == ["new", "old"]


def test_browser_after_shortcut_with_modifiers_selects_first_row(qtbot, browser):
    browser.show()
    QTest.keyClick(
        browser.windowHandle(),
        Qt.Key.Key_F11,
        Qt.KeyboardModifier.ControlModifier | Qt.KeyboardModifier.ShiftModifier,
    )
    browser.reload_directory()
    qtbot.waitUntil(lambda: not browser.is_loading, timeout=60_000)
    assert [entry.path.stem for entry in browser.selected_entries] == ["new"]


def test_campaign_filter_shows_only_its_trials(qtbot, browser):
    combo_box = browser.filter_combos["campaign"]
    combo_box.setCurrentIndex(1)
    combo_box.activated.emit(1)
    assert list_names(browser) == ["old"]


def test_delete_removes_episode_and_notes_only_after_confirmation(qtbot, browser, tmp_path):
    select_row(browser, 1)
    browser.delete_button.click()
    assert (tmp_path / "old.mcap").exists()
    message_box = browser.findChild(QMessageBox)
    next(button for button in message_box.buttons() if button.text() == "Delete").click()
    qtbot.waitUntil(lambda: list_names(browser) == ["new"] and not browser.is_loading, timeout=60_000)
    assert [path.name for path in tmp_path.iterdir()] == ["new.mcap"]


def test_compare_with_base_episode_needs_one_selection(qtbot, browser, tmp_path):
    browser.set_comparison_base(tmp_path / "old.mcap")
    select_row(browser, 0)
    with qtbot.waitSignal(browser.comparison_requested) as signal:
        browser.compare_button.click()
    assert [path.stem for path in signal.args] == ["old", "new"]
