"""Replay window: the console's panels on a recorded episode, with playback controls and the diagnosis."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QCloseEvent
from PySide6.QtWidgets import QWidget

from backend.episodes.analysis.decisions import EpisodeDecision
from backend.episodes.reader import EpisodeReader
from widgets.actions.registry import ActionSpec
from widgets.replay.click_to_seek import ClickToSeekFilter
from widgets.replay.diagnosis_bar import DiagnosisBar
from widgets.replay.episode_player import EpisodePlayer
from widgets.replay.playback_bar import PlaybackBar
from widgets.replay.prompt_panel import PromptPanel
from widgets.replay.review_panel import ReviewPanel
from widgets.windows.main_window import MainWindow

_PLOT_TIME_BUDGET_S = 0.012


@dataclass(frozen=True)
class ReplayCallbacks:
    """Callbacks that open other windows from a replay. None of them commands the recorded robot."""

    open_browser: Callable[[], object]
    open_what_if: Callable[[EpisodeReader, EpisodeDecision], object]
    open_what_if_at_refusal: Callable[[EpisodeReader, int], object]  # Takes the refusal's event index.
    fork_episode: Callable[[EpisodeReader, EpisodeDecision], object]
    open_comparison: Callable[[EpisodeReader], object]
    export_episode: Callable[[Path], object]


def seek_to_start(player: EpisodePlayer, event_index: int | None = None) -> EpisodePlayer:
    """Seek to `event_index`, or else to the first failure or decision, and return `player`."""
    if event_index is None and (first_finding := player.diagnosis.primary_finding):
        event_index = first_finding.event_index
    if event_index is None:
        player.seek_to_position(next(iter(player.marker_positions["decision"]), 0.0))
    else:
        player.seek_to_event(event_index)
    return player


class ReplayWindow(MainWindow):
    """Replay window. It owns the player's episode and closes it.

    Call `add_review_controls` before showing it. Both at once would stall the GUI thread for too long.
    """

    def __init__(
        self, player: EpisodePlayer, callbacks: ReplayCallbacks, parent: QWidget | None = None
    ) -> None:
        super().__init__(player.state, "replay", parent)
        self.player = player
        self._callbacks = callbacks
        self.setWindowTitle(f"Replay of {player.episode.started_event.episode_id} · Posedeck")

    def add_review_controls(self) -> None:
        """Add the panels, bars and actions that only a replay has."""
        player = self.player
        self._plot_load_timer = QTimer(self, interval=0)
        self._plot_load_timer.timeout.connect(self._load_plot_samples)
        self._plot_load_timer.start()

        self.review_panel = ReviewPanel(player)
        self.prompt_panel = PromptPanel(player)
        self.review_panel.notes_editor.notes_changed.connect(self._handle_notes_changed)
        # The review panel reuses the dock name and size of the live console's nudge panel.
        self.splitDockWidget(
            self.docks["card"], self.add_dock("nudge", "Review", self.review_panel), Qt.Orientation.Horizontal
        )
        self.tabifyDockWidget(
            self.docks["conversation"], self.add_dock("prompt", "What the model saw", self.prompt_panel)
        )
        self.docks["conversation"].raise_()
        self.playback_bar = PlaybackBar(player)
        self.action_registry.register_actions(
            self.playback_bar.create_actions() + self._create_episode_actions()
        )
        self.playback_bar.add_controls(self.action_registry)
        self.diagnosis_bar = DiagnosisBar(player, self.action_registry)
        self.add_bar(self.playback_bar)
        self.add_bar(self.diagnosis_bar)
        self.state.seek_callback = self.playback_bar.pause_and_seek
        self._click_filter = ClickToSeekFilter(self, player, self.playback_bar.pause_and_seek)

    def closeEvent(self, event: QCloseEvent) -> None:
        self.playback_bar.pause_playback()
        self._plot_load_timer.stop()
        super().closeEvent(event)
        self.player.episode.close()

    def _create_episode_actions(self) -> list[ActionSpec]:
        player = self.player
        callbacks = self._callbacks
        episode = self.player.episode

        def call_with_decision(callback: Callable[[EpisodeReader, EpisodeDecision], object]) -> None:
            assert player.what_if_decision is not None
            self.playback_bar.pause_playback()
            callback(episode, player.what_if_decision)

        def open_what_if() -> None:
            self.playback_bar.pause_playback()
            if player.is_at_refusal:
                callbacks.open_what_if_at_refusal(episode, player.playback_cursor.event_index)
            else:
                call_with_decision(callbacks.open_what_if)

        return [
            ActionSpec(
                "what_if",
                "Episode",
                "What if…",
                open_what_if,
                "W",
                lambda: bool(player.decisions) or player.is_at_refusal,
                starts_group=True,
                tooltip="Select again or nudge at this decision, on the recorded depth. Nothing moves.",
            ),
            ActionSpec(
                "fork",
                "Episode",
                "Fork",
                lambda: call_with_decision(callbacks.fork_episode),
                "Shift+W",
                lambda: not episode.started_event.cell.is_real and bool(player.decisions),
                tooltip="Restore this decision in the simulator, and go on live as a new episode.",
            ),
            ActionSpec("note", "Episode", "Add a note", self._focus_note_field, "M", starts_group=True),
            ActionSpec("prompt", "Episode", "What the model saw", self._toggle_prompt_panel, "S"),
            ActionSpec("browse", "File", "Episodes…", callbacks.open_browser, "Ctrl+O"),
            ActionSpec(
                "compare",
                "File",
                "Compare…",
                lambda: callbacks.open_comparison(episode),
                "Ctrl+D",
                tooltip="Compare with another episode; a fork, with its parent.",
            ),
            ActionSpec("export", "File", "Export…", lambda: callbacks.export_episode(episode.path), "Ctrl+E"),
            ActionSpec("close", "File", "Close the replay", self.close, "Ctrl+W; Ctrl+Q", starts_group=True),
        ]

    def _load_plot_samples(self) -> None:
        if self.player.load_plot_samples(_PLOT_TIME_BUDGET_S):
            self._plot_load_timer.stop()

    def _handle_notes_changed(self) -> None:
        self.player.update_diagnosis()
        self.review_panel.populate_steps()
        self.diagnosis_bar.show_diagnosis()
        self.action_registry.refresh_states()

    def _focus_note_field(self) -> None:
        self.playback_bar.pause_playback()
        self.docks["nudge"].show()
        self.review_panel.tab_widget.setCurrentWidget(self.review_panel.notes_editor)
        self.review_panel.notes_editor.note_field.setFocus()

    def _toggle_prompt_panel(self) -> None:
        dock = self.docks["conversation" if self.is_dock_in_view("prompt") else "prompt"]
        dock.show()
        dock.raise_()
