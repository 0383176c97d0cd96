"""The outcome and first cause of a replayed episode, with the buttons that examine it."""

import textwrap

from backend.episodes.playback_timeline import format_playback_position
from widgets.actions.registry import ActionRegistry
from widgets.common.components import Panel, create_label, create_row_layout
from widgets.common.theme import set_style_properties
from widgets.episodes.formatting import OUTCOME_STYLES
from widgets.replay.episode_player import EpisodePlayer
from widgets.state.topics import StateTopic

_MAX_EVIDENCE_LENGTH = 280


class DiagnosisBar(Panel):
    """Bar with the diagnosis of `player`, and the What if and Fork buttons."""

    def __init__(self, player: EpisodePlayer, action_registry: ActionRegistry) -> None:
        super().__init__(player.state)
        self._player = player
        self._action_registry = action_registry
        self._what_if_target: tuple[bool, int | None] | None = None  # (is at a refusal, decision number)
        self.outcome_label = create_label(variant="badge")
        self.cause_label = create_label(variant="heading")
        self.evidence_label = create_label(word_wrap=True)
        self.what_if_button = action_registry.create_action_button("what_if")
        self.go_to_cause_button = action_registry.create_action_button("cause", "Show me")
        bar_layout = create_row_layout(
            self.outcome_label,
            self.cause_label,
            self.evidence_label,
            self.go_to_cause_button,
            self.what_if_button,
            action_registry.create_action_button("fork"),
            spacing=8,
        )
        bar_layout.setStretch(2, 1)
        bar_layout.setContentsMargins(8, 3, 8, 6)
        self.setLayout(bar_layout)
        set_style_properties(self, look="header")
        self.show_diagnosis()
        self.subscribe(StateTopic.HISTORY, self._update_what_if_button)

    def show_diagnosis(self) -> None:
        """Display the player's current outcome and primary finding."""
        player = self._player
        end_event = self._player.episode.ended_event
        first_finding = player.diagnosis.primary_finding
        outcome_text, severity = OUTCOME_STYLES[
            player.operator_verdict or (end_event.outcome if end_event else "interrupted")
        ]
        self.outcome_label.setText(outcome_text + ", your verdict" * bool(player.operator_verdict))
        set_style_properties(self.outcome_label, tone=severity)
        self.cause_label.setText(first_finding.title if first_finding else "")
        self.cause_label.setVisible(first_finding is not None)
        self.go_to_cause_button.setVisible(first_finding is not None)
        set_style_properties(self.cause_label, tone="bad")
        if first_finding:
            position_s = player.timeline.get_event_position(first_finding.event_index)
            evidence = f"At {format_playback_position(position_s)}. {first_finding.evidence}"
        else:
            evidence = (
                end_event.task_result.detail
                if end_event and end_event.task_result
                else "No measurement shows a fault."
            )
        self.evidence_label.setText(textwrap.shorten(evidence[:2000], _MAX_EVIDENCE_LENGTH, placeholder=" …"))
        set_style_properties(self.evidence_label, tone="" if first_finding else "muted")
        if player.episode.is_damaged:
            self.state.notices.show_notice("warning", "Parts of this file are damaged, and are left out.")

    def _update_what_if_button(self) -> None:
        player = self._player
        decision = player.what_if_decision
        what_if_target = (player.is_at_refusal, decision.number if decision else None)
        if what_if_target == self._what_if_target:
            return
        self._what_if_target = what_if_target
        if player.is_at_refusal:
            self.what_if_button.setText("What if, at this refusal…")
        else:
            self.what_if_button.setText(
                f"What if, at decision {decision.number}…" if decision else "What if…"
            )
        self._action_registry.refresh_states()
