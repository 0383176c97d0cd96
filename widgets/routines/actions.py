"""The actions of the routine editor."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QWidget

from backend.episodes.storage import get_episodes_directory
from backend.events import routine as commands
from widgets.actions.registry import ActionSpec
from widgets.common.dialogs import show_confirmation_dialog, show_path_dialog
from widgets.routines.preview_player import RoutinePreviewPlayer
from widgets.state.console_state import ConsoleState

ROUTINE_MENU = "Episode/Routine"
INSERT_MENU = f"{ROUTINE_MENU}/Insert after the selected step"
FILE_MENU = f"{ROUTINE_MENU}/File"
_STEP_SOURCES: dict[commands.StepSource, str] = {
    "card": "The proposal on the card",
    "tcp": "A waypoint where the arm is",
    "open": "Open the gripper",
    "close": "Close the gripper",
    "copy": "A copy of the step",
}
_ROUTINE_FILTER = "Routines (*.json)"


def confirm_discard(parent: QWidget, state: ConsoleState, on_confirmed: Callable[[], object]) -> None:
    """Call `on_confirmed`, after asking if that would discard unsaved changes of the routine."""
    editor = state.routines.editor
    if editor.is_modified:
        text = f"Discard the unsaved changes of {editor.name or 'this routine'}?"
        show_confirmation_dialog(parent, "Unsaved routine", text, "Discard", on_confirmed)
    else:
        on_confirmed()


def build_step_actions(
    state: ConsoleState, player: RoutinePreviewPlayer, show_panel: Callable[[], None]
) -> list[ActionSpec]:
    """Return the actions that record, edit, preview and run steps. `show_panel` reveals the editor."""
    routines = state.routines
    send = state.send_command

    def has_step() -> bool:
        return routines.is_editable and routines.selected_index >= 0

    def can_plan() -> bool:
        return has_step() and state.cell_status.has_robot and not state.episode.is_agent_running

    def can_run() -> bool:
        return has_step() and state.cell_status.can_start_motion and not state.episode.is_agent_active

    def is_recording() -> bool:
        return routines.editor.recorded_motion_count is not None

    def toggle_recording() -> None:
        show_panel()
        send(commands.RecordRoutineCommand(None if is_recording() else routines.selected_index + 1))

    def run_routine(first_index: int, is_single_step: bool = False) -> None:
        show_panel()
        send(commands.RunRoutineCommand(first_index, routines.arguments, is_single_step))

    def toggle_card() -> None:
        index = routines.selected_index
        is_shown = routines.editor.card_index == index
        send(commands.ShowStepCommand(None if is_shown else index, routines.arguments))

    def move_step(offset: int) -> None:
        send(commands.MoveStepCommand(routines.selected_index, routines.selected_index + offset))

    def insert_step(source: commands.StepSource) -> None:
        send(
            commands.InsertStepCommand(
                routines.selected_index + 1, source, state.cell_status.selected_manipulator
            )
        )

    def can_insert(source: commands.StepSource) -> bool:
        if source == "copy":
            return has_step()
        has_proposal = state.proposals.displayed is not None and routines.editor.card_index is None
        return routines.is_editable and state.cell_status.has_robot and (has_proposal or source != "card")

    return [
        ActionSpec(
            "routine.record",
            ROUTINE_MENU,
            "Record steps",
            toggle_recording,
            "Ctrl+Shift+M",
            lambda: state.cell_status.has_robot and routines.editor.running_index is None,
            is_recording,
            "Record motions, and insert them after the selected step",
            starts_group=True,
        ),
        *(
            ActionSpec(
                f"routine.insert.{source}",
                INSERT_MENU,
                text,
                partial(insert_step, source),
                "",
                partial(can_insert, source),
            )
            for source, text in _STEP_SOURCES.items()
        ),
        ActionSpec(
            "routine.edit_pose",
            ROUTINE_MENU,
            "Edit the step's pose on the card",
            toggle_card,
            "",
            can_plan,
            lambda: routines.editor.card_index is not None,
        ),
        ActionSpec(
            "routine.up",
            ROUTINE_MENU,
            "Move the step up",
            lambda: move_step(-1),
            "",
            lambda: has_step() and routines.selected_index > 0,
        ),
        ActionSpec(
            "routine.down",
            ROUTINE_MENU,
            "Move the step down",
            lambda: move_step(1),
            "",
            lambda: has_step() and routines.selected_index < len(routines.editor.steps) - 1,
        ),
        ActionSpec(
            "routine.remove",
            ROUTINE_MENU,
            "Delete the step",
            lambda: send(commands.MoveStepCommand(routines.selected_index, None)),
            "",
            has_step,
        ),
        ActionSpec(
            "routine.undo",
            ROUTINE_MENU,
            "Undo the routine's last change",
            lambda: send(commands.UndoRoutineEditCommand()),
            "",
            lambda: routines.is_editable and routines.editor.can_undo,
        ),
        ActionSpec(
            "routine.preview",
            ROUTINE_MENU,
            "Preview all steps",
            player.toggle_playback,
            "",
            can_plan,
            lambda: player.is_playing,
            starts_group=True,
        ),
        ActionSpec("routine.run", ROUTINE_MENU, "Run the routine", lambda: run_routine(0), "", can_run),
        ActionSpec(
            "routine.step",
            ROUTINE_MENU,
            "Run the selected step",
            lambda: run_routine(routines.selected_index, True),
            "",
            can_run,
        ),
        ActionSpec(
            "routine.continue",
            ROUTINE_MENU,
            "Run from the selected step on",
            lambda: run_routine(routines.selected_index),
            "",
            can_run,
        ),
    ]


def build_file_actions(
    window: QWidget, state: ConsoleState, show_panel: Callable[[], None]
) -> list[ActionSpec]:
    """Return the actions that create, save, import, export and delete routines."""
    routines = state.routines
    send = state.send_command

    def is_editable() -> bool:
        return state.cell_status.has_robot and routines.is_editable

    def has_steps() -> bool:
        return is_editable() and bool(routines.editor.steps)

    def replace_draft(on_confirmed: Callable[[], object]) -> None:
        show_panel()
        confirm_discard(window, state, on_confirmed)

    def choose_source(is_episode: bool) -> None:
        show_path_dialog(
            window,
            "Take a routine from an episode" if is_episode else "Import a routine",
            "file",
            get_episodes_directory() if is_episode else Path.home(),
            lambda path: send(commands.ImportRoutineCommand(str(path), is_episode)),
            "Episodes (*.mcap)" if is_episode else _ROUTINE_FILTER,
        )

    def choose_destination() -> None:
        show_path_dialog(
            window,
            "Export the routine",
            "new file",
            Path.home() / "routine.json",
            lambda path: send(commands.ExportRoutineCommand(str(path))),
            _ROUTINE_FILTER,
        )

    def confirm_deletion() -> None:
        text = f"Delete {routines.editor.saved_name}? Earlier playbook versions keep it."
        show_confirmation_dialog(
            window, "Delete the routine", text, "Delete", lambda: send(commands.DeleteRoutineCommand())
        )

    return [
        ActionSpec(
            "routine.save",
            ROUTINE_MENU,
            "Save in the playbook",
            lambda: send(commands.SaveRoutineCommand()),
            "",
            lambda: has_steps() and routines.editor.is_modified,
            starts_group=True,
        ),
        ActionSpec(
            "routine.new",
            FILE_MENU,
            "New",
            lambda: replace_draft(lambda: send(commands.OpenRoutineCommand(None))),
            "",
            is_editable,
        ),
        ActionSpec(
            "routine.from_episode",
            FILE_MENU,
            "From an episode…",
            lambda: replace_draft(lambda: choose_source(True)),
            "",
            is_editable,
        ),
        ActionSpec(
            "routine.import",
            FILE_MENU,
            "Import…",
            lambda: replace_draft(lambda: choose_source(False)),
            "",
            is_editable,
        ),
        ActionSpec("routine.export", FILE_MENU, "Export…", choose_destination, "", has_steps),
        ActionSpec(
            "routine.delete",
            FILE_MENU,
            "Delete…",
            confirm_deletion,
            "",
            lambda: is_editable() and routines.editor.saved_name is not None,
        ),
    ]
