"""Playback, the replay window and the episode browser."""

import json

import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QFileDialog, QLineEdit

from app.gui.console import open_console_window
from app.gui.episode_windows import EpisodeWindowManager
from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.episodes.codecs import encode_jpeg
from backend.episodes.notes import read_notes
from backend.episodes.reader import EpisodeReader
from backend.episodes.storage import get_episodes_directory
from backend.events.conversation import AgentMessageSent, ContextOpened, MessageAdded, ModelImageAttached
from backend.events.robot import (
    ProposalShown,
    StopLatched,
)
from tests.support.episode_builder import (
    EpisodeBuilder,
    build_episode_proposal,
    build_robot_sample,
    build_timed_frame,
    compute_frame_brightness,
    record_pick_and_place,
)
from widgets.episodes.browser import EpisodeBrowser
from widgets.episodes.comparison_window import EpisodeComparisonWindow
from widgets.episodes.export_dialog import ExportProgressDialog
from widgets.panels.pose_card import PoseCardWidget
from widgets.replay.episode_player import EpisodePlayer
from widgets.replay.replay_window import ReplayWindow

TIMEOUT_MS = 120_000
MARKUP = "<b>bold</b><img src=x>"


def record_failed_episode(directory):
    """Record a successful grasp, then a placement that is refused, edited, and ends in a collision."""
    builder = EpisodeBuilder(directory, "failed", task="stack-cube")
    builder.emit(ContextOpened("c1", "main", None, "", "a model", {"system": "The rules."}))
    builder.emit(ModelImageAttached("i1", "image/jpeg", encode_jpeg(build_timed_frame(0).color), "front"))
    builder.emit(
        MessageAdded("c1", "user", [{"type": "text", "text": MARKUP}, {"type": "image", "id": "i1"}])
    )
    builder.record_motion(build_episode_proposal("p1"))
    builder.emit(AgentMessageSent("c1", "Now the placement."))
    builder.record_observation("o2")
    builder.emit(
        ProposalShown(
            build_episode_proposal(
                "p2", "move", refusal=Refusal(RefusalCode.WORKSPACE, "Too far.", segment_name="transit")
            ),
            "agent",
        )
    )
    builder.record_motion(build_episode_proposal("p3", "move"))
    builder.record_approval_request(build_episode_proposal("p4", "place"))
    builder.emit(
        ProposalShown(
            edited := build_episode_proposal("p4.1", "place", (0.5, 0.01, 0.02), parent_id="p4"), "operator"
        )
    )
    builder.record_execution(edited)
    builder.advance_time(2)
    buffered_frames = tuple(build_timed_frame(builder.time_s - tenths / 10) for tenths in range(20, -1, -1))
    builder.emit(StopLatched(Refusal(RefusalCode.UNEXPECTED_FORCE, f"41 N. {MARKUP}"), True, buffered_frames))
    return builder.end_episode("stopped")


@pytest.fixture(scope="module")
def episode_bytes(tmp_path_factory):
    return record_failed_episode(tmp_path_factory.mktemp("failure")).read_bytes()


@pytest.fixture
def failed_path(episode_bytes):
    get_episodes_directory().mkdir(parents=True)
    (path := get_episodes_directory() / "failed.mcap").write_bytes(episode_bytes)
    return path


@pytest.fixture
def window_manager(qtbot):
    window_manager = EpisodeWindowManager(open_console_window)
    yield window_manager
    window_manager.close_windows()
    qtbot.waitUntil(lambda: not window_manager.windows, timeout=TIMEOUT_MS)


def wait_for_window(qtbot, window_manager, window_type):
    qtbot.waitUntil(
        lambda: any(isinstance(window, window_type) for window in window_manager.windows), timeout=TIMEOUT_MS
    )
    window = next(window for window in window_manager.windows if isinstance(window, window_type))
    window.activateWindow()
    qtbot.waitUntil(window.isActiveWindow, timeout=TIMEOUT_MS)
    return window


def summarize_state(state):
    proposal = state.proposals.displayed
    frame = state.scene.frames["front"]
    return (
        proposal and proposal.id,
        state.scene.observation.id,
        frame.time_s,
        state.cell_status.arm_state.time_s,
        bool(state.episode.ended_event),
    )


@pytest.fixture
def window(qtbot, window_manager, failed_path):
    window_manager.open_replay(failed_path)
    return wait_for_window(qtbot, window_manager, ReplayWindow)


@pytest.fixture
def browser(qtbot, window_manager, failed_path):
    record_pick_and_place(get_episodes_directory(), "good")
    (get_episodes_directory() / "junk.mcap").write_text("junk")
    window_manager.open_browser()
    browser = wait_for_window(qtbot, window_manager, EpisodeBrowser)
    qtbot.waitUntil(lambda: not browser.is_loading, timeout=TIMEOUT_MS)
    return browser


def test_player_state_is_independent_of_seek_direction(failed_path):
    with EpisodeReader(failed_path) as episode:
        player = EpisodePlayer(episode)
        positions_s = [player.timeline.duration_s * step_index / 40 for step_index in range(3, 41)]
        forward_states = [
            player.seek_to_position(position_s) or summarize_state(player.state) for position_s in positions_s
        ]
        backward_states = [
            player.seek_to_position(position_s) or summarize_state(player.state)
            for position_s in positions_s[::-1]
        ]
        assert forward_states == backward_states[::-1]
        assert [*dict.fromkeys(proposal_id for proposal_id, *_ in forward_states)] == [
            "p1",
            "p3",
            "p4",
            "p4.1",
        ]


def test_timeline_position_of_each_event_maps_back_to_its_index(failed_path):
    with EpisodeReader(failed_path) as episode:
        player = EpisodePlayer(episode)
        for index in range(len(episode)):
            assert (
                player.timeline.get_moment_at(player.timeline.get_event_position(index)).event_index == index
            )


def test_player_before_safety_stop_shows_buffered_depth(failed_path):
    with EpisodeReader(failed_path) as episode:
        player = EpisodePlayer(episode)
        player.seek_to_position(player.timeline.get_position_at(4.42))
        assert (player.state.scene.depth_frames[0].depth == build_timed_frame(4.4).depth).all()


def test_replay_of_failure_opens_at_its_cause(window):
    player = window.player
    assert (window.diagnosis_bar.cause_label.text(), player.playback_cursor.time_s) == ("Collision", 5.0)
    assert MARKUP in window.diagnosis_bar.evidence_label.text()


def test_marker_shortcuts_seek_to_decision_refusal_edit_and_failure(qtbot, window):
    state = window.state
    player = window.player
    qtbot.keyClick(window, Qt.Key.Key_Home)
    qtbot.keyClick(window, Qt.Key.Key_Down)
    assert (state.proposals.displayed.id, state.proposals.approval_request.decision_number) == ("p1", 1)
    qtbot.keyClick(window, Qt.Key.Key_R)
    assert state.proposals.displayed.refusal.code == RefusalCode.WORKSPACE
    qtbot.keyClick(window, Qt.Key.Key_E)
    assert (state.proposals.displayed.id, player.what_if_decision.number) == ("p4.1", 3)
    qtbot.keyClick(window, Qt.Key.Key_F)
    assert player.playback_cursor.event_index == player.diagnosis.primary_finding.event_index


def test_clicks_on_timeline_steps_path_and_card_seek(qtbot, window):
    state = window.state
    player = window.player
    position = QPoint(
        round(window.timeline_panel.map_time_to_x(player.timeline.get_position_at(1.55))),
        window.timeline_panel.height() // 2,
    )
    qtbot.mouseClick(window.timeline_panel, Qt.MouseButton.LeftButton, pos=position)
    assert state.proposals.displayed.id == "p3"
    assert state.cell_status.arm_state.time_s == pytest.approx(1.55, abs=0.06)
    assert int(state.scene.frames["front"].color[60, 80, 0]) == pytest.approx(
        compute_frame_brightness(1.5), abs=3
    )

    steps = window.review_panel.step_list
    qtbot.mouseClick(
        steps.viewport(), Qt.MouseButton.LeftButton, pos=steps.visualItemRect(steps.topLevelItem(0)).center()
    )
    assert state.proposals.displayed.id == "p1"

    view = window.cameras_panel.camera_views["front"]
    tcp_m = state.cell_status.robot.compute_tcp_pose(build_robot_sample(0.6).arm.q)[:3, 3]
    qtbot.mouseClick(
        view,
        Qt.MouseButton.LeftButton,
        pos=QPoint(*map(round, view.build_view_camera().project_points(tcp_m))),
    )
    assert state.cell_status.arm_state.time_s == pytest.approx(0.6, abs=0.06)
    qtbot.mouseClick(window.pose_card_panel.findChild(PoseCardWidget), Qt.MouseButton.LeftButton)
    assert (state.proposals.approval_request.decision_number, player.playback_cursor.time_s) == (1, 0)


def test_prompt_panel_shows_model_input(qtbot, window):
    qtbot.keyClick(window, Qt.Key.Key_Home)
    qtbot.keyClick(window, Qt.Key.Key_Down)
    qtbot.keyClick(window, Qt.Key.Key_S)
    qtbot.waitUntil(lambda: MARKUP in window.prompt_panel.text_view.toPlainText(), timeout=TIMEOUT_MS)
    assert "160 × 120 px" in window.prompt_panel.text_view.toPlainText()
    qtbot.mouseClick(window.prompt_panel.full_request_button, Qt.MouseButton.LeftButton)
    assert "The rules." in window.prompt_panel.text_view.toPlainText()


def test_playback_reaches_end_and_loads_plot_samples(qtbot, window):
    state = window.state
    qtbot.keyClick(window, Qt.Key.Key_Home)
    for key in (Qt.Key.Key_BracketRight,) * 3 + (Qt.Key.Key_Space,):
        qtbot.keyClick(window, key)
    qtbot.waitUntil(
        lambda: state.episode.ended_event is not None and not window.playback_bar.is_playing,
        timeout=TIMEOUT_MS,
    )
    qtbot.waitUntil(lambda: len(state.episode.history.get_signals()) == 100, timeout=TIMEOUT_MS)


def test_replay_window_offers_no_robot_action(window):
    state = window.state
    assert not state.proposals.is_editable
    assert not {"approve", "run", "resume", "arm"} & window.action_registry.actions.keys()


def test_note_is_saved_at_current_event(qtbot, window, failed_path):
    player = window.player
    qtbot.keyClick(window, Qt.Key.Key_End)
    qtbot.keyClick(window, Qt.Key.Key_M)
    qtbot.keyClicks(window.review_panel.notes_editor.note_field, "we refer to fixture 2")
    qtbot.keyClick(window.review_panel.notes_editor.note_field, Qt.Key.Key_Return)
    assert [(note.text, note.index) for note in read_notes(failed_path)] == [
        ("we refer to fixture 2", len(player.episode) - 1)
    ]


def test_browser_lists_readable_episodes_and_counts_unreadable(browser):
    assert [entry.path.stem for entry in browser.table_model.visible_entries] == ["good", "failed"]
    assert "1 cannot be read" in browser.count_label.text()


def test_browser_omits_episode_that_is_being_recorded(qtbot, tmp_path):
    builder = EpisodeBuilder(tmp_path, "running")
    builder.recorder.sync_to_disk()
    qtbot.addWidget(browser := EpisodeBrowser(tmp_path))
    qtbot.waitUntil(lambda: not browser.is_loading, timeout=TIMEOUT_MS)
    entries_while_running = list(browser.table_model.all_entries)
    builder.end_episode()
    browser.reload_directory()
    qtbot.waitUntil(lambda: not browser.is_loading, timeout=TIMEOUT_MS)
    assert entries_while_running == []
    assert [entry.outcome for entry in browser.table_model.all_entries] == ["success"]


def test_comparison_shows_first_difference(qtbot, window_manager, browser):
    browser.table_view.selectAll()
    qtbot.mouseClick(browser.compare_button, Qt.MouseButton.LeftButton)
    comparison = wait_for_window(qtbot, window_manager, EpisodeComparisonWindow)
    assert "First difference, at decision 2: only in the left episode" in comparison.summary_label.text()
    assert [pane.camera_views["front"].image is None for pane in comparison.panes] == [False, True]


def test_cause_filter_selects_episode_and_verdict_updates_it(qtbot, browser, failed_path):
    qtbot.keyClick(browser.filter_combos["cause"], Qt.Key.Key_Down)
    assert [catalog_entry.path for catalog_entry in browser.selected_entries] == [failed_path]
    qtbot.mouseClick(browser.notes_editor.verdict_buttons["failure"], Qt.MouseButton.LeftButton)
    assert browser.table_model.visible_entries[0].outcome == "failure"


def test_export_writes_edits_of_selected_episode(qtbot, browser, tmp_path):
    browser.table_view.selectRow(1)
    qtbot.mouseClick(browser.export_button, Qt.MouseButton.LeftButton)
    dialog = browser.findChild(QFileDialog)
    dialog.findChild(QLineEdit).setText(str(tmp_path / "edits.jsonl"))
    dialog.accept()
    status_label = browser.findChild(ExportProgressDialog).status_label
    qtbot.waitUntil(lambda: status_label.text() != "Exporting…", timeout=TIMEOUT_MS)
    assert status_label.text().startswith("Wrote")
    assert json.loads((tmp_path / "edits.jsonl").read_text())["nudge"]["dy_mm"] == 10


@pytest.mark.slow
def test_export_of_several_episodes_writes_dataset_with_progress(qtbot, browser, tmp_path):
    browser.table_view.selectAll()
    qtbot.mouseClick(browser.export_button, Qt.MouseButton.LeftButton)
    dialog = browser.findChild(QFileDialog)
    dialog.findChild(QLineEdit).setText(str(tmp_path / "set"))
    dialog.accept()
    progress_dialog = browser.findChild(ExportProgressDialog)
    qtbot.waitUntil(lambda: progress_dialog.dismiss_button.text() == "Close", timeout=TIMEOUT_MS)
    assert progress_dialog.progress_bar.value() == 100
    assert json.loads((tmp_path / "set/meta/info.json").read_text())["total_episodes"] == 2


def test_export_dialog_cancel_lets_subprocess_clean_up(qtbot, tmp_path):
    script = "trap 'touch \"$0\"; exit 130' TERM; echo 5% >&2; while :; do sleep 0.05; done"
    dialog = ExportProgressDialog(None, ["sh", "-c", script, str(tmp_path / "cleaned")])
    dialog.show()
    qtbot.waitUntil(lambda: dialog.progress_bar.value() == 5, timeout=TIMEOUT_MS)
    with qtbot.waitSignal(dialog.rejected, timeout=TIMEOUT_MS):
        dialog.dismiss_button.click()
    assert (tmp_path / "cleaned").exists()
