"""Header bar that identifies a what-if window and offers to fork from it."""

from collections.abc import Callable

from PySide6.QtWidgets import QFrame

from widgets.actions.registry import ActionSpec
from widgets.common.components import ElidedLabel, create_label, create_row_layout
from widgets.common.theme import set_style_properties
from widgets.windows.main_window import MainWindow


def add_what_if_bar(window: MainWindow, title: str, on_fork: Callable[[], object] | None) -> None:
    """Add the what-if bar to `window`. The fork button is omitted if `on_fork` is None."""
    state = window.state
    hint_label = ElidedLabel()
    hint_label.set_message(
        "Click another object or nudge the pose: it is checked on the depth that was recorded then.", "muted"
    )
    bar_layout = create_row_layout(
        create_label(title[:90], variant="title"), hint_label, margin=6, spacing=12
    )
    bar_layout.setStretch(1, 1)
    if on_fork:
        fork_action = ActionSpec(
            "fork",
            "Episode",
            "Fork with this pose",
            on_fork,
            "Ctrl+Shift+F",
            lambda: (
                state.proposals.displayed is not None
                and state.proposals.displayed.is_valid
                and not state.proposals.pending_edit_count
            ),
            tooltip="Restore this decision in the simulator, and go on live with the pose on the card.",
        )
        window.action_registry.register_actions([fork_action])
        bar_layout.addWidget(window.action_registry.create_action_button("fork", severity="accent"))
    bar = QFrame()
    bar.setLayout(bar_layout)
    set_style_properties(bar, look="header")
    window.add_bar(bar)
