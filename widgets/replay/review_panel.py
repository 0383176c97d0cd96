"""Panel that lists an episode's decisions and findings chronologically, with a tab for notes."""

import bisect

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QHeaderView, QTabWidget, QTreeWidget, QTreeWidgetItem

from backend.episodes.playback_timeline import format_playback_position
from widgets.common.components import Panel, create_column_layout, escape_tooltip
from widgets.common.theme import get_color, get_font
from widgets.episodes.notes_editor import NotesEditor
from widgets.replay.episode_player import EpisodePlayer
from widgets.state.topics import StateTopic


class ReviewPanel(Panel):
    """Clickable list of an episode's steps, and its notes editor."""

    def __init__(self, player: EpisodePlayer) -> None:
        super().__init__(player.state)
        self._player = player
        self._event_indices: list[int] = []
        self.step_list = QTreeWidget()
        self.step_list.setColumnCount(2)
        self.step_list.setHeaderHidden(True)
        self.step_list.setRootIsDecorated(False)
        self.step_list.setUniformRowHeights(True)
        self.step_list.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.step_list.header().setSectionResizeMode(0, QHeaderView.ResizeMode.ResizeToContents)
        self.step_list.itemClicked.connect(
            lambda item: player.seek_to_event(self._event_indices[self.step_list.indexOfTopLevelItem(item)])
        )
        self.notes_editor = NotesEditor(lambda: player.playback_cursor.event_index)
        self.notes_editor.setContentsMargins(0, 6, 0, 0)
        self.notes_editor.show_notes(player.episode.path)
        self.notes_editor.note_activated.connect(player.seek_to_event)
        self.tab_widget = QTabWidget()
        self.tab_widget.addTab(self.step_list, "Steps")
        self.tab_widget.addTab(self.notes_editor, "Notes and verdict")
        self.setLayout(create_column_layout(self.tab_widget, margin=6))
        self.populate_steps()
        self.subscribe(StateTopic.HISTORY, self._select_current_step)

    def populate_steps(self) -> None:
        """Rebuild the list from the decisions, the diagnosis findings and the end event."""
        player = self._player
        steps = []
        for decision in player.decisions:
            edited_suffix = ", edited" * (decision.proposal_id != decision.initial_proposal_id)
            text = f"◆ {decision.title}{edited_suffix}: {decision.result}"
            steps.append((decision.card_index, text, "text", decision.request.label))
        for finding in player.diagnosis.findings:
            text = f"✗ {finding.title}" + ", recovered" * finding.is_recovered
            steps.append(
                (finding.event_index, text, "warn" if finding.is_recovered else "bad", finding.evidence)
            )
        if end_event := player.episode.ended_event:
            severity = "good" if end_event.outcome == "success" else "muted"
            steps.append(
                (len(player.episode) - 1, f"■ Ended: {end_event.outcome}", severity, end_event.error or "")
            )
        steps.sort(key=lambda step: step[0])
        self._event_indices = [step[0] for step in steps]
        self.step_list.clear()
        first_finding = player.diagnosis.primary_finding
        for event_index, text, severity, tooltip in steps:
            item = QTreeWidgetItem(
                self.step_list,
                [format_playback_position(player.timeline.get_event_position(event_index)), text],
            )
            item.setForeground(0, get_color("muted"))
            if severity != "text":
                item.setForeground(1, get_color(severity))
            item.setFont(
                1,
                get_font(
                    bold=severity == "bad"
                    and first_finding is not None
                    and event_index == first_finding.event_index
                ),
            )
            item.setToolTip(1, escape_tooltip(tooltip))
        self._select_current_step()

    def _select_current_step(self) -> None:
        item = self.step_list.topLevelItem(
            bisect.bisect_right(self._event_indices, self._player.playback_cursor.event_index) - 1
        )
        if item is not self.step_list.currentItem():
            self.step_list.setCurrentItem(item)  # type: ignore[arg-type]
