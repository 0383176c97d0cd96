"""Actions that decide on or edit the current proposal, and actions that select the click mode."""

from functools import partial
from typing import get_args

from backend.common.geometry import ReferenceAxes
from backend.events.commands import (
    ChooseCandidateCommand,
    MarkPointCommand,
    PlacementRelation,
    RedoEditCommand,
    SnapMode,
    TeachPoseCommand,
    UndoEditCommand,
)
from backend.primitives.registry import get_primitive
from widgets.actions.approval import ApprovalController
from widgets.actions.pose_editing import (
    AXIS_NAMES,
    NUDGE_KEYS,
    NUDGE_STEP_SIZES,
    build_axis_nudge,
    send_proposal_edit,
)
from widgets.actions.registry import ActionSpec, create_option_action, create_toggle_action
from widgets.state.console_state import ConsoleState
from widgets.state.control_settings import ClickMode, GraspApproach, Setting

CLICK_MODES: dict[ClickMode, tuple[str, str]] = {
    "auto": ("Grasp or place", "G"),
    "grip": ("Grasp with no lift", "Shift+G"),
    "press": ("Press", "Shift+P"),
    "move": ("Move above", "Shift+M"),
    "mark": ("Measure", "X"),
    "draw": ("Draw a shape", "B"),
}
APPROACH_LABELS: dict[GraspApproach, str] = {
    "any": "Any side",
    "top": "Top",
    "tilted": "Tilted",
    "side": "Side",
}
RELATION_LABELS: dict[PlacementRelation | None, str] = {None: "Automatic"} | {
    name: name.capitalize() for name in get_args(PlacementRelation)
}


def build_proposal_actions(state: ConsoleState, approval_controller: ApprovalController) -> list[ActionSpec]:
    """Return the approve, reject, candidate, undo, redo, remember, nudge and snap actions."""
    proposals = state.proposals

    def select_adjacent_candidate(index_offset: int) -> None:
        candidate_index = (proposals.candidate_index + index_offset) % len(proposals.candidates)
        state.send_command(ChooseCandidateCommand(proposals.candidates[candidate_index].id))

    def can_select_candidate() -> bool:
        return len(state.proposals.candidates) > 1 and state.proposals.is_editable

    def can_remember_pose() -> bool:
        proposal = None if state.proposals.pending_edit_count else state.proposals.displayed
        return (
            proposal is not None
            and get_primitive(proposal.request.primitive_name).is_teachable
            and not proposal.refusal
        )

    def remember_pose() -> None:
        assert state.proposals.shown_event is not None
        state.send_command(
            TeachPoseCommand(state.proposals.shown_event.proposal.id, approval_controller.reason)
        )

    def can_undo() -> bool:
        return proposals.is_editable and proposals.shown_event is not None and proposals.shown_event.can_undo

    def can_redo() -> bool:
        return proposals.is_editable and proposals.shown_event is not None and proposals.shown_event.can_redo

    return [
        ActionSpec(
            "approve",
            "Proposal",
            "Approve",
            approval_controller.approve_proposal,
            "Ctrl+Return; Ctrl+Enter",
            approval_controller.can_approve,
        ),
        ActionSpec(
            "reject",
            "Proposal",
            "Reject",
            approval_controller.reject_proposal,
            "Ctrl+Backspace",
            approval_controller.can_reject,
        ),
        ActionSpec(
            "next",
            "Proposal",
            "Next candidate",
            partial(select_adjacent_candidate, 1),
            "]",
            can_select_candidate,
            starts_group=True,
        ),
        ActionSpec(
            "previous",
            "Proposal",
            "Previous candidate",
            partial(select_adjacent_candidate, -1),
            "[",
            can_select_candidate,
        ),
        ActionSpec(
            "undo",
            "Proposal",
            "Undo",
            lambda: state.send_command(UndoEditCommand()),
            "Ctrl+Z",
            can_undo,
            auto_repeat=True,
            starts_group=True,
        ),
        ActionSpec(
            "redo",
            "Proposal",
            "Redo",
            lambda: state.send_command(RedoEditCommand()),
            "Ctrl+Shift+Z; Ctrl+Y",
            can_redo,
            auto_repeat=True,
        ),
        ActionSpec(
            "remember",
            "Proposal",
            "Remember this pose",
            remember_pose,
            "Ctrl+D",
            can_remember_pose,
            tooltip="Offer this pose first whenever a like object turns up",
        ),
        *_build_nudge_actions(state),
        *_build_snap_actions(state),
    ]


def _build_nudge_actions(state: ConsoleState) -> list[ActionSpec]:
    def send_nudge(axis_index: int, sign: int) -> None:
        send_proposal_edit(
            state, nudge=build_axis_nudge(axis_index, sign * state.controls.step_size.value, state.controls)
        )

    def toggle_reference_frame(setting: Setting[ReferenceAxes]) -> None:
        setting.set_value("gripper" if setting.value == "base" else "base")

    menu_path = "Proposal/Nudge"
    return [
        *(
            ActionSpec(
                f"nudge{'+' if sign > 0 else '-'}{AXIS_NAMES[axis_index]}",
                menu_path,
                f"{AXIS_NAMES[axis_index]} {'+' if sign > 0 else '−'}",
                partial(send_nudge, axis_index, sign),
                shortcut,
                lambda: state.proposals.is_pose_editable,
                auto_repeat=True,
            )
            for shortcut, (axis_index, sign) in NUDGE_KEYS.items()
        ),
        *(
            create_option_action(
                "step",
                state.controls.step_size,
                step_size,
                menu_path,
                f"Step {step_size:g} mm or °",
                str(shortcut_digit),
            )
            for shortcut_digit, step_size in enumerate(NUDGE_STEP_SIZES, 1)
        ),
        ActionSpec(
            "move_axes",
            menu_path,
            "Move along the gripper's axes",
            partial(toggle_reference_frame, state.controls.move_axes),
            "T",
            is_checked=lambda: state.controls.move_axes.value == "gripper",
            starts_group=True,
        ),
        ActionSpec(
            "turn_axes",
            menu_path,
            "Turn about the base's axes",
            partial(toggle_reference_frame, state.controls.turn_axes),
            "Shift+T",
            is_checked=lambda: state.controls.turn_axes.value == "base",
        ),
    ]


def _build_snap_actions(state: ConsoleState) -> list[ActionSpec]:
    def can_snap(snap: SnapMode) -> bool:
        proposal = state.proposals.displayed
        if proposal is None or not state.proposals.is_pose_editable:
            return False
        prerequisites = {
            "passing": proposal.T_base_nearest_valid,
            "original": proposal.T_base_original,
            "guided": state.cell_status.arm_state,
        }
        return prerequisites.get(snap, proposal) is not None

    snap_definitions: tuple[tuple[SnapMode, str, str], ...] = (
        ("centre", "Center on the object", "C"),
        ("square", "Square to the surface", "Shift+C"),
        ("down", "Straight down", "Shift+Down"),
        ("passing", "Nearest pose that passes", "P"),
        ("original", "Back to the original", "0"),
        ("guided", "Current TCP pose", ""),
    )
    return [
        ActionSpec(
            f"snap.{snap}",
            "Proposal/Snap",
            text,
            partial(send_proposal_edit, state, snap=snap),
            shortcut,
            partial(can_snap, snap),
        )
        for snap, text, shortcut in snap_definitions
    ]


def build_click_actions(state: ConsoleState) -> list[ActionSpec]:
    """Return the actions that configure how a click in a camera image is interpreted."""
    return [
        *(
            create_option_action(
                "click", state.controls.click_mode, option, "Scene", f"Click: {text.lower()}", shortcuts
            )
            for option, (text, shortcuts) in CLICK_MODES.items()
        ),
        *(
            create_option_action("approach", state.controls.approach, option, "Scene/Grasp", text)
            for option, text in APPROACH_LABELS.items()
        ),
        *(
            create_option_action("relation", state.controls.relation, option, "Scene/Place", text)
            for option, text in RELATION_LABELS.items()
        ),
        create_toggle_action("at_click", state.controls.grasp_at_click, "Scene/Grasp", "Right at the click"),
        create_toggle_action("use_model", state.controls.use_model, "Scene", "Select with SAM 2.1"),
        ActionSpec(
            "clear_marks",
            "Scene",
            "Clear the marks",
            lambda: state.send_command(MarkPointCommand(None)),
            "Shift+X",
            lambda: bool(state.scene.marks),
        ),
    ]
