"""The playback controls of a replay, and the actions that seek in it."""

import time
from collections.abc import Callable

from PySide6.QtCore import Qt, QTimer

from backend.episodes.playback_timeline import format_playback_position
from widgets.actions.registry import ActionRegistry, ActionSpec
from widgets.common.components import ElidedLabel, Panel, create_combo_box, create_label, create_row_layout
from widgets.common.theme import set_style_properties
from widgets.episodes.formatting import format_episode_title
from widgets.replay.episode_player import EpisodePlayer, MarkerType
from widgets.state.topics import StateTopic

PLAYBACK_SPEEDS = (0.25, 0.5, 1.0, 2.0, 4.0, 16.0)
_FRAME_INTERVAL_MS = 33
_FRAME_STEP_S = 0.1
_MARKER_SHORTCUTS: tuple[tuple[MarkerType, str], ...] = (("refusal", "R"), ("edit", "E"), ("failure", "F"))


class PlaybackBar(Panel):
    """Bar that plays, pauses and seeks `player`."""

    def __init__(self, player: EpisodePlayer) -> None:
        super().__init__(player.state)
        self._player = player
        self._last_tick_s = 0.0
        self._playback_timer = QTimer(self, interval=_FRAME_INTERVAL_MS)
        self._playback_timer.timeout.connect(self._advance_playback)
        set_style_properties(self, look="header")

    @property
    def is_playing(self) -> bool:
        """Whether playback is running."""
        return self._playback_timer.isActive()

    def create_actions(self) -> list[ActionSpec]:
        """Return the actions that play and seek."""
        player = self._player

        def create_seek_action(
            action_name: str,
            text: str,
            shortcut: str,
            get_target_s: Callable[[], float],
            starts_group: bool = False,
        ) -> ActionSpec:
            return ActionSpec(
                action_name,
                "Episode",
                text,
                lambda: self.pause_and_seek(get_target_s()),
                shortcut,
                auto_repeat=True,
                starts_group=starts_group,
            )

        def create_marker_action(marker_type: MarkerType, is_forward: bool, shortcut: str) -> ActionSpec:
            direction = "next" if is_forward else "previous"
            return ActionSpec(
                f"{direction}_{marker_type}",
                "Episode" if marker_type == "decision" else "Episode/Jump to",
                f"{direction.capitalize()} {marker_type}",
                lambda: self._jump_to_marker(marker_type, is_forward),
                shortcut,
                is_enabled=lambda: bool(player.marker_positions[marker_type]),
                auto_repeat=True,
            )

        return [
            ActionSpec("play", "Episode", "Play or pause", self._toggle_playback, "Space"),
            ActionSpec("faster", "Episode", "Faster", lambda: self._change_speed(1), "]"),
            ActionSpec("slower", "Episode", "Slower", lambda: self._change_speed(-1), "["),
            create_seek_action(
                "back", "Back a frame", "Left", lambda: player.position_s - _FRAME_STEP_S, starts_group=True
            ),
            create_seek_action(
                "forward", "Forward a frame", "Right", lambda: player.position_s + _FRAME_STEP_S
            ),
            create_seek_action("far_back", "Back a second", "Shift+Left", lambda: player.position_s - 1),
            create_seek_action(
                "far_forward", "Forward a second", "Shift+Right", lambda: player.position_s + 1
            ),
            create_seek_action("to_start", "To the start", "Home", lambda: 0.0),
            create_seek_action("to_end", "To the end", "End", lambda: player.timeline.duration_s),
            create_marker_action("decision", False, "Up; PgUp"),
            create_marker_action("decision", True, "Down; PgDown"),
            *(
                create_marker_action(marker_type, is_forward, "Shift+" * (not is_forward) + key)
                for marker_type, key in _MARKER_SHORTCUTS
                for is_forward in (True, False)
            ),
            ActionSpec(
                "cause",
                "Episode",
                "Go to the cause",
                self._seek_to_cause,
                "C",
                lambda: player.diagnosis.primary_finding is not None,
            ),
        ]

    def add_controls(self, action_registry: ActionRegistry) -> None:
        """Add the buttons. `action_registry` must contain this bar's actions and the window's."""
        start_event = self._player.episode.started_event
        badge = create_label("REPLAY", "muted", "badge")
        badge.setToolTip("A recording. Nothing in this window can move a robot.")
        title_label = ElidedLabel()
        robot_text = f"{'real' if start_event.cell.is_real else 'simulated'} {start_event.robot_name}"
        start_time_text = start_event.started_at[:16].replace("T", " ")
        title_label.set_message(f"{format_episode_title(start_event)}  ·  {robot_text}  ·  {start_time_text}")
        self.play_button = action_registry.create_action_button("play", "▶ Play", "accent")
        self.play_button.setFixedWidth(84)
        self.speed_combo = create_combo_box(
            {speed: f"{speed:g}×" for speed in PLAYBACK_SPEEDS}, lambda _: None, "Playing speed"
        )
        self.speed_combo.setCurrentIndex(PLAYBACK_SPEEDS.index(1.0))
        self.time_label = create_label()
        self.time_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.time_label.setMinimumWidth(self.time_label.fontMetrics().horizontalAdvance("00:00.0 / 00:00.0"))
        bar_layout = create_row_layout(
            badge,
            title_label,
            action_registry.create_action_button("previous_decision", "◀◆"),
            self.play_button,
            action_registry.create_action_button("next_decision", "◆▶"),
            self.speed_combo,
            self.time_label,
            create_label("Next", "muted"),
            *(
                action_registry.create_action_button(f"next_{marker_type}", marker_type)
                for marker_type, _ in _MARKER_SHORTCUTS
            ),
            *(
                action_registry.create_action_button(action_name)
                for action_name in ("compare", "export", "browse")
            ),
        )
        bar_layout.setStretch(1, 1)
        bar_layout.insertSpacing(bar_layout.count() - 3, 24)
        bar_layout.setContentsMargins(8, 6, 8, 3)
        self.setLayout(bar_layout)
        self.subscribe(StateTopic.HISTORY, self._show_position)

    def _show_position(self) -> None:
        player = self._player
        duration_text = format_playback_position(player.timeline.duration_s)
        self.time_label.setText(f"{format_playback_position(player.position_s)} / {duration_text}")

    def pause_and_seek(self, position_s: float) -> None:
        """Pause, and show the episode at `position_s`."""
        self.pause_playback()
        self._player.seek_to_position(position_s)

    def _jump_to_marker(self, marker_type: MarkerType, is_forward: bool) -> None:
        position_s = self._player.find_adjacent_marker(marker_type, is_forward)
        if position_s is None:
            self.state.notices.show_notice(
                "info", f"There is no {'later' if is_forward else 'earlier'} {marker_type}."
            )
        else:
            self.pause_and_seek(position_s)

    def _seek_to_cause(self) -> None:
        assert self._player.diagnosis.primary_finding is not None
        self.pause_playback()
        self._player.seek_to_event(self._player.diagnosis.primary_finding.event_index)

    def _toggle_playback(self) -> None:
        if self.is_playing:
            self.pause_playback()
            return
        if self._player.position_s >= self._player.timeline.duration_s:
            self._player.seek_to_position(0.0)
        self._last_tick_s = time.monotonic()
        self._playback_timer.start()
        self.play_button.setText("❚❚ Pause")

    def pause_playback(self) -> None:
        """Stop at the current position."""
        self._playback_timer.stop()
        self.play_button.setText("▶ Play")

    def _advance_playback(self) -> None:
        previous_tick_s = self._last_tick_s
        self._last_tick_s = time.monotonic()
        self._player.seek_to_position(
            self._player.position_s + (self._last_tick_s - previous_tick_s) * self.speed_combo.currentData()
        )
        if self._player.position_s >= self._player.timeline.duration_s:
            self.pause_playback()

    def _change_speed(self, index_delta: int) -> None:
        self.speed_combo.setCurrentIndex(
            min(max(self.speed_combo.currentIndex() + index_delta, 0), len(PLAYBACK_SPEEDS) - 1)
        )
