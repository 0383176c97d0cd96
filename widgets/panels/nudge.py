"""Numeric pose editing, with the Approve and Reject buttons."""

import functools
from collections.abc import Callable

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeyEvent, QWheelEvent
from PySide6.QtWidgets import (
    QComboBox,
    QDoubleSpinBox,
    QGridLayout,
    QLabel,
    QLineEdit,
    QSizePolicy,
    QStackedWidget,
    QWidget,
)

from backend.common.geometry import Nudge, ReferenceAxes
from backend.domain.proposal import Proposal
from widgets.actions.approval import ApprovalController
from widgets.actions.key_filter import ACCEPTS_WHEEL_PROPERTY
from widgets.actions.pose_editing import (
    AXIS_NAMES,
    NUDGE_STEP_SIZES,
    build_axis_nudge,
    compute_typed_nudge,
    send_proposal_edit,
)
from widgets.actions.registry import ActionRegistry
from widgets.common.components import (
    ClippedLabel,
    Panel,
    create_column_layout,
    create_combo_box,
    create_label,
    create_row_layout,
    fit_spin_box_width,
)
from widgets.common.theme import set_style_properties
from widgets.state.console_state import ConsoleState
from widgets.state.control_settings import Setting
from widgets.state.status_text import format_proposal_details
from widgets.state.topics import StateTopic

_MAX_OFFSET_MM = 1000


class ReportedValueSpinBox(QDoubleSpinBox):
    """Spin box that shows the value the core reports. Typing or stepping only requests a change."""

    typing_changed = Signal(bool)

    def __init__(
        self,
        accessible_name: str,
        unit_suffix: str,
        on_value_entered: Callable[[float], None],
        on_stepped: Callable[[int], None],
    ) -> None:
        super().__init__(suffix=unit_suffix, decimals=1)
        self.setKeyboardTracking(False)
        self._on_stepped = on_stepped
        self._is_typing = False
        self.setAccessibleName(accessible_name)
        self.setAlignment(Qt.AlignmentFlag.AlignRight)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        fit_spin_box_width(self, "-888.8 mm")
        self.setProperty(ACCEPTS_WHEEL_PROPERTY, True)
        self.valueChanged.connect(on_value_entered)
        self.lineEdit().textEdited.connect(lambda _: self._set_typing(True))
        self.editingFinished.connect(lambda: self._set_typing(False))

    def _set_typing(self, is_typing: bool) -> None:
        self._is_typing = is_typing
        self.typing_changed.emit(is_typing)

    def set_reported_value(self, reported_value: float, minimum: float, maximum: float) -> None:
        """Set the value and range without emitting signals, unless the operator is typing."""
        if self._is_typing:
            return
        self.blockSignals(True)
        self.setRange(minimum, maximum)
        self.setValue(round(reported_value, 1) + 0.0)
        self.blockSignals(False)

    def stepBy(self, steps: int) -> None:
        self._on_stepped(steps)

    def wheelEvent(self, event: QWheelEvent) -> None:
        if self.hasFocus():  # Scrolling over an unfocused field must not change the pose.
            super().wheelEvent(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        super().keyPressEvent(event)
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.clearFocus()


class NudgePanel(Panel):
    """Panel for the pose offsets, gripper width and force of a proposal, and for the decision on it."""

    def __init__(
        self, state: ConsoleState, action_registry: ActionRegistry, approval_controller: ApprovalController
    ) -> None:
        super().__init__(state)
        self._reason_reset_count = state.proposals.reason_reset_count
        self.step_combo_box = create_combo_box(
            {step: f"step {step:g}" for step in NUDGE_STEP_SIZES},
            state.controls.step_size.set_value,
            "Step, in mm or °",
            "flat",
        )
        self.translation_frame_combo_box = _create_frame_combo_box(
            state.controls.move_axes, "move", "The axes of x, y and z"
        )
        self.rotation_frame_combo_box = _create_frame_combo_box(
            state.controls.turn_axes, "turn", "The axes of roll, pitch and yaw"
        )
        self.title_bar_widgets += [
            self.step_combo_box,
            self.translation_frame_combo_box,
            self.rotation_frame_combo_box,
        ]

        self.offset_fields = [
            ReportedValueSpinBox(
                name,
                "°" if axis_index > 2 else " mm",
                *(
                    functools.partial(handler, axis_index)
                    for handler in (self._on_offset_entered, self._on_offset_stepped)
                ),
            )
            for axis_index, name in enumerate(AXIS_NAMES)
        ]
        self.gripper_width_field = ReportedValueSpinBox(
            "gripper width", " mm", self._set_gripper_width, self._step_gripper_width
        )
        self.force_field = ReportedValueSpinBox(
            "force",
            " N",
            self._set_force,
            lambda step_count: self._set_force(self.force_field.value() + step_count),
        )
        for field in (*self.offset_fields, self.gripper_width_field, self.force_field):
            field.typing_changed.connect(approval_controller.set_typing)
        self.force_label = create_label("grip", "muted")
        self.force_label.setMinimumWidth(self.force_label.fontMetrics().horizontalAdvance("touch") + 2)
        grid = QGridLayout()
        grid.setSpacing(4)
        axis_labels: list[QLabel] = [create_label(name, "muted") for name in (*AXIS_NAMES, "width")]
        for index, label_and_field in enumerate(
            zip(
                [*axis_labels, self.force_label],
                [*self.offset_fields, self.gripper_width_field, self.force_field],
                strict=True,
            )
        ):
            label_and_field[0].setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
            for offset, widget in enumerate(label_and_field):
                grid.addWidget(widget, index // 3, index % 3 * 2 + offset)
            grid.setColumnStretch(index % 3 * 2 + 1, 1)
        for axis_index, field in enumerate(self.offset_fields):
            shortcuts = (
                action_registry.actions[f"nudge{sign}{AXIS_NAMES[axis_index]}"].primary_shortcut
                for sign in "+-"
            )
            field.setToolTip("From the first proposal.  ({} and {})".format(*shortcuts))
        grid.addLayout(
            create_row_layout(
                action_registry.create_action_button("undo", "↶"),
                action_registry.create_action_button("redo", "↷"),
                spacing=3,
            ),
            2,
            4,
            1,
            2,
        )

        self.nearest_valid_button = action_registry.create_action_button(
            "snap.passing", "Nudge to the nearest pose that passes", "accent"
        )
        self.snap_button_bar = QWidget()
        snap_labels = {
            "snap.centre": "Center",
            "snap.square": "Square",
            "snap.down": "Down",
            "snap.original": "Original",
        }
        snap_buttons = [
            action_registry.create_action_button(name, text, variant="flat")
            for name, text in snap_labels.items()
        ]
        self.snap_button_bar.setLayout(
            create_row_layout(
                *snap_buttons,
                None,
                action_registry.create_action_button("remember", "★ Remember", variant="flat"),
                spacing=0,
            )
        )

        self.detail_label = ClippedLabel()
        set_style_properties(self.detail_label, look="small")
        self._snap_stack = QStackedWidget()  # A shared height keeps a refusal from moving the panels.
        self._snap_stack.addWidget(self.snap_button_bar)
        self._snap_stack.addWidget(self.nearest_valid_button)
        self._snap_stack.setFixedHeight(22)
        self.reason_field = QLineEdit(maxLength=2000)
        self.reason_field.setAccessibleName("Reason")
        self.reason_field.textChanged.connect(approval_controller.set_reason)
        self.reason_field.returnPressed.connect(self.reason_field.clearFocus)
        self.approve_button = action_registry.create_action_button("approve", severity="good")
        self.reject_button = action_registry.create_action_button("reject", "Reject")
        for decision_button in (self.approve_button, self.reject_button):
            decision_button.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # Space must never approve or reject.
            decision_button.setMinimumHeight(32)
        self.approve_button.setText(f"Approve   {action_registry.actions['approve'].primary_shortcut}")
        decision_row = create_row_layout(self.approve_button, self.reject_button)
        decision_row.setStretch(0, 1)
        self.setLayout(
            create_column_layout(
                grid,
                self._snap_stack,
                self.detail_label,
                self.reason_field,
                decision_row,
                margin=7,
                spacing=5,
            )
        )
        self.subscribe(
            StateTopic.PROPOSAL | StateTopic.STATUS | StateTopic.CONTROLS | StateTopic.NOTICE,
            self._refresh_view,
        )

    def _refresh_view(self) -> None:
        state = self.state
        proposal = self.state.proposals.displayed
        controls = self.state.controls
        for combo_box, current_value in (
            (self.step_combo_box, controls.step_size.value),
            (self.translation_frame_combo_box, controls.move_axes.value),
            (self.rotation_frame_combo_box, controls.turn_axes.value),
        ):
            combo_box.setCurrentIndex(combo_box.findData(current_value))
        offsets = self._compute_offsets(proposal) if proposal else Nudge()
        for axis_index, (field, offset) in enumerate(
            zip(self.offset_fields, offsets.components, strict=True)
        ):
            limit = 180 if axis_index > 2 else _MAX_OFFSET_MM
            field.set_reported_value(offset, -limit, limit)
            field.setEnabled(state.proposals.is_pose_editable)
            set_style_properties(field, tone="accent" if abs(offset) >= 0.05 else "")
        primitive = state.proposals.primitive
        is_editable = state.proposals.is_editable
        segments = proposal.path.segments if proposal and proposal.path else ()
        width_m = next(
            (segment.final_width_m for segment in segments if segment.gripper_action == "release"),
            state.proposals.arrival_gripper_width_m,
        )
        self.gripper_width_field.set_reported_value(
            width_m * 1000, 0, state.preview.max_gripper_width_m * 1000
        )
        self.gripper_width_field.setEnabled(
            is_editable and primitive is not None and primitive.has_editable_width
        )
        self.force_field.setEnabled(
            is_editable and primitive is not None and primitive.force_field is not None
        )
        if proposal and (robot := state.preview.robot):
            cell = robot.cell
            if self._uses_grip_force():
                # Lower values can be typed, so that the card says when one is raised.
                self.force_field.set_reported_value(
                    proposal.request.grip_force_n,
                    1,
                    robot.gripper.compute_grip_force(cell.limits.grip_force_n),
                )
                self.force_label.setText("grip")
            else:
                self.force_field.set_reported_value(
                    proposal.request.contact_force_n, 1, cell.limits.contact_force_n
                )
                self.force_label.setText("touch")
        self.detail_label.set_message(*format_proposal_details(state))
        for decision_button in (self.approve_button, self.reject_button):
            decision_button.setVisible(not state.cell_status.is_offline)
        self.reason_field.setPlaceholderText(
            "Why?" if state.cell_status.is_offline else "Why? Told to the agent with your answer"
        )
        has_valid_alternative = (
            is_editable and proposal is not None and proposal.T_base_nearest_valid is not None
        )
        self._snap_stack.setCurrentWidget(
            self.nearest_valid_button if has_valid_alternative else self.snap_button_bar
        )
        if state.proposals.reason_reset_count != self._reason_reset_count:
            self._reason_reset_count = state.proposals.reason_reset_count
            self.reason_field.clear()

    def _compute_offsets(self, proposal: Proposal) -> Nudge:
        T_base_current = proposal.request.T_base_tcp
        controls = self.state.controls
        return Nudge.from_poses(
            proposal.T_base_initial, T_base_current, controls.move_axes.value, controls.turn_axes.value
        )

    def _uses_grip_force(self) -> bool:
        primitive = self.state.proposals.primitive
        return primitive is not None and primitive.force_field == "grip_force_n"

    def _on_offset_entered(self, axis_index: int, entered_offset: float) -> None:
        """Send the entered offset as a relative nudge, so that it composes with pending nudges."""
        if proposal := self.state.proposals.displayed:
            poses = proposal.T_base_initial, proposal.request.T_base_tcp
            nudge = compute_typed_nudge(*poses, axis_index, entered_offset, self.state.controls)
            send_proposal_edit(self.state, nudge=nudge)

    def _on_offset_stepped(self, axis_index: int, step_count: int) -> None:
        send_proposal_edit(
            self.state,
            nudge=build_axis_nudge(
                axis_index, step_count * self.state.controls.step_size.value, self.state.controls
            ),
        )

    def _set_gripper_width(self, width_mm: float) -> None:
        max_width_m = self.state.preview.max_gripper_width_m
        send_proposal_edit(self.state, width_m=min(max_width_m, max(0.0, width_mm / 1000)))

    def _step_gripper_width(self, step_count: int) -> None:
        self._set_gripper_width(
            self.gripper_width_field.value() + step_count * self.state.controls.step_size.value
        )

    def _set_force(self, force_n: float) -> None:
        if self._uses_grip_force():
            send_proposal_edit(self.state, grip_force_n=force_n)
        else:
            send_proposal_edit(self.state, contact_force_n=force_n)


def _create_frame_combo_box(setting: Setting[ReferenceAxes], label_prefix: str, tooltip: str) -> QComboBox:
    options: dict[ReferenceAxes, str] = {
        "base": f"{label_prefix}: base",
        "gripper": f"{label_prefix}: gripper",
    }
    return create_combo_box(options, setting.set_value, tooltip, "flat")
