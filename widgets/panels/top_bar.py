"""The top bar and banners: robot status that is legible from two meters, and the main controls."""

from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QSizePolicy, QSpinBox

from backend.events.commands import LoadTaskCommand, SetSpeedCommand
from widgets.actions.registry import ActionRegistry
from widgets.common.components import (
    ClippedLabel,
    ElidedLabel,
    Panel,
    create_button,
    create_combo_box,
    create_label,
    create_row_layout,
    escape_tooltip,
    fit_spin_box_width,
)
from widgets.common.deliberate_combo_box import DeliberateComboBox
from widgets.common.theme import set_style_properties
from widgets.conversation.panel import format_usage
from widgets.panels.manipulator_selector import ManipulatorSelector
from widgets.state.console_state import ConsoleState
from widgets.state.event_predicates import replaces_scene
from widgets.state.status_text import format_arm_status, format_camera_status, format_headline, format_warning
from widgets.state.topics import StateTopic

APPROVAL_MODE_LABELS = {"ask": "Ask", "safe": "Safe", "auto": "Auto"}
_SPEED_PRESETS = (0.05, 0.1, 0.25, 0.5, 0.75, 1.0)
_CONTROL_HEIGHT_PX = 30
_BANNER_HEIGHT_PX = 36  # two lines of text


class TopBar(Panel):
    """Status badges, approval mode, speed and task selectors, and the Run, Pause and Stop buttons."""

    def __init__(
        self, state: ConsoleState, action_registry: ActionRegistry, task: str | None, seed: int
    ) -> None:
        super().__init__(state)
        self._initial_task = task
        self.cell_badge = create_label(variant="badge")
        self.status_badge = create_label(variant="badge")
        self.status_badge.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.status_badge.setMinimumWidth(160)
        self.cell_badge.setMaximumWidth(190)
        self.arm_status_label = create_label()
        self.manipulator_selector = ManipulatorSelector(state)
        self.camera_status_label = ElidedLabel()
        self.cost_label = create_label(severity="muted")
        self.mode_combo_box = create_combo_box(
            {mode: f"Approval: {mode_label.lower()}" for mode, mode_label in APPROVAL_MODE_LABELS.items()},
            lambda mode: action_registry.trigger_action(f"mode.{mode}"),
            "Ask: every motion waits. Safe: slow moves through seen free space pass. Auto: nothing waits.",
            combo_box_type=DeliberateComboBox,
        )
        self.speed_combo_box = create_combo_box(
            {},
            lambda speed: state.send_command(SetSpeedCommand(speed)),
            "Speed, from the next motion on",
            combo_box_type=DeliberateComboBox,
        )
        self.speed_combo_box.setPlaceholderText("Speed")
        self.task_combo_box = create_combo_box({}, lambda _: self._load_selected_task(), "Task")
        self.task_combo_box.setMaximumWidth(150)
        self.seed_field = QSpinBox(prefix="seed ", maximum=2**31 - 1, value=seed)
        self.seed_field.setKeyboardTracking(False)
        self.seed_field.setToolTip("Chooses where the task's objects lie")
        self.seed_field.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self._synced_start_event = state.episode.started_event
        self.seed_field.valueChanged.connect(lambda _: self._load_selected_task())
        self._fit_seed_field()
        self.seed_field.lineEdit().returnPressed.connect(self.seed_field.clearFocus)
        self.arm_button = action_registry.create_action_button("arm")
        self.run_button = action_registry.create_action_button("run", "▶  Run", "accent")
        self.pause_button = action_registry.create_action_button("pause")
        self.pause_button.setFixedWidth(112)
        self.stop_button = action_registry.create_action_button("stop", "■  STOP   Esc", "bad")
        self.stop_button.setFixedWidth(140)
        self.stop_button.clicked.disconnect()
        # Stop on press, not on release.
        self.stop_button.pressed.connect(lambda: action_registry.trigger_action("stop"))
        leading_widgets = (
            self.cell_badge,
            self.status_badge,
            self.arm_status_label,
            self.manipulator_selector,
            self.camera_status_label,
            self.mode_combo_box,
            self.speed_combo_box,
            self.arm_button,
            self.task_combo_box,
        )
        widgets = (
            *leading_widgets,
            self.seed_field,
            self.run_button,
            self.pause_button,
            self.cost_label,
            self.stop_button,
        )
        for widget in widgets:
            widget.setFixedHeight(_CONTROL_HEIGHT_PX)
        bar_layout = create_row_layout(*widgets, margin=7, spacing=8)
        bar_layout.setStretchFactor(self.camera_status_label, 1)
        self.setLayout(bar_layout)
        self.subscribe(StateTopic.CELL, self._populate_task_list)
        self.subscribe(StateTopic.EPISODE, self._show_episode_task)
        self.subscribe(
            StateTopic.STATUS | StateTopic.EPISODE | StateTopic.CONVERSATION | StateTopic.CONTROLS,
            self._refresh_view,
        )

    def _populate_task_list(self) -> None:
        if self.state.cell_status.opened_event and not self.task_combo_box.count():
            tasks = dict(self.state.cell_status.opened_event.tasks)
            if tasks and self._initial_task:
                tasks.setdefault(self._initial_task, "")
            for task_name, instruction in tasks.items():
                self.task_combo_box.addItem(Path(task_name).stem, task_name)
                self.task_combo_box.setItemData(
                    self.task_combo_box.count() - 1, escape_tooltip(instruction), Qt.ItemDataRole.ToolTipRole
                )
            self.task_combo_box.setCurrentIndex(max(0, self.task_combo_box.findData(self._initial_task)))

    def open_task(self, task_name: str) -> None:
        """Select and load `task_name`, and add it to the task list if it is missing."""
        self._select_task(task_name)
        self._load_selected_task()

    def _select_task(self, task_name: str) -> None:
        if self.task_combo_box.findData(task_name) < 0:
            self.task_combo_box.addItem(Path(task_name).stem, task_name)
        self.task_combo_box.setCurrentIndex(self.task_combo_box.findData(task_name))

    def _show_episode_task(self) -> None:
        """Show the task and seed of a new agent episode, which a fork or a campaign chooses itself."""
        event = self.state.episode.started_event
        if event is self._synced_start_event:
            return
        self._synced_start_event = event
        if event and event.task and replaces_scene(event):
            self._select_task(event.task)
            self.seed_field.blockSignals(True)
            self.seed_field.setValue(event.seed or 0)
            self.seed_field.blockSignals(False)
            self._fit_seed_field()

    def _fit_seed_field(self) -> None:
        fit_spin_box_width(self.seed_field, f"seed {self.seed_field.value():03}")
        self.seed_field.setFixedWidth(self.seed_field.minimumWidth())

    def _load_selected_task(self) -> None:
        self._fit_seed_field()
        self.state.send_command(LoadTaskCommand(self.task_combo_box.currentData(), self.seed_field.value()))

    def _refresh_view(self) -> None:
        state = self.state
        cell = self.state.cell_status.cell
        status = self.state.cell_status.status
        is_offline = state.cell_status.is_offline
        is_real = cell is not None and cell.is_real and not is_offline
        cell_text = (
            "NO ROBOT"
            if is_offline
            else f"{'REAL' if is_real else 'SIM'} · {cell.name}"
            if cell
            else "Posedeck"
        )
        label_updates = (
            (self.cell_badge, (cell_text, "bad" if is_real else "muted")),
            (self.status_badge, format_headline(state)),
            (self.arm_status_label, format_arm_status(state)),
        )
        for status_label, (text, severity) in label_updates:
            status_label.setText(text)
            set_style_properties(status_label, tone=severity)
        self.arm_status_label.setVisible(not state.cell_status.has_several_manipulators)
        self.manipulator_selector.setVisible(state.cell_status.has_several_manipulators and not is_offline)
        self.camera_status_label.set_message(*format_camera_status(state))
        for control in (
            self.mode_combo_box,
            self.speed_combo_box,
            self.run_button,
            self.pause_button,
            self.stop_button,
            self.cost_label,
        ):
            control.setVisible(not is_offline)
        for selector in (self.task_combo_box, self.seed_field):
            selector.setVisible(self.task_combo_box.count() > 0)
            selector.setEnabled(not state.episode.is_agent_running and state.cell_status.phase != "moving")
        self.stop_button.setText(
            "■  STOP   " + ("Esc" if state.controls.receives_escape_key.value else "by click")
        )
        self.arm_button.setVisible(is_real)
        self.mode_combo_box.setEnabled(status is not None)
        self.speed_combo_box.setEnabled(status is not None)
        if status and cell:
            self.arm_button.setText("Disarm" if status.armed else "Arm…")
            self.mode_combo_box.setCurrentIndex(self.mode_combo_box.findData(status.mode))
            set_style_properties(self.mode_combo_box, tone="" if status.mode == "ask" else "warn")
            max_speed = min(view.limits.max_speed for view in cell.list_manipulator_cells())
            self._update_speed_options(status.speed, max_speed)
        is_paused = state.episode.transcript.agent_status.state == "paused"
        self.pause_button.setText("Resume agent" if is_paused else "Pause")
        set_style_properties(
            self.pause_button, tone="accent" if is_paused and state.cell_status.phase != "stopped" else ""
        )
        self.cost_label.setText(state.episode.transcript.total_usage.cost_text)
        self.cost_label.setToolTip(format_usage(state.episode.transcript.total_usage))

    def _update_speed_options(self, speed: float, max_speed: float) -> None:
        speed_options = sorted(
            {speed, max_speed, *(speed_option for speed_option in _SPEED_PRESETS if speed_option < max_speed)}
        )
        if speed_options != [
            self.speed_combo_box.itemData(index) for index in range(self.speed_combo_box.count())
        ]:
            self.speed_combo_box.clear()
            for speed_option in speed_options:
                self.speed_combo_box.addItem(f"Speed {speed_option:.0%}", speed_option)
        self.speed_combo_box.setCurrentIndex(speed_options.index(speed))


class WarningBanner(Panel):
    """Banner for a fault, a stop, jogging or an active envelope, with the buttons that resolve it.

    Its space is reserved while it is hidden, so that no view moves under the pointer.
    """

    def __init__(self, state: ConsoleState, action_registry: ActionRegistry) -> None:
        super().__init__(state)
        self.text_label = ClippedLabel()
        self.text_label.setAlignment(Qt.AlignmentFlag.AlignVCenter)
        size_policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        size_policy.setRetainSizeWhenHidden(True)
        self.setSizePolicy(size_policy)
        self.setFixedHeight(_BANNER_HEIGHT_PX)
        create_action_button = action_registry.create_action_button
        actions = action_registry.actions
        self.action_buttons = {
            "open_hand": create_action_button("open_hand", "Open gripper…"),
            "jog": create_action_button("jog", "End jogging"),
            # The application registers this action later, and only it sets `has_desk`.
            "unlock": create_button(
                "Unlock and activate FCI…", lambda: action_registry.trigger_action("unlock")
            ),
            "retract": create_action_button("retract"),
            "put_back": create_action_button("put_back", "Put back"),
            "retry": create_action_button("retry", f"Retry   {actions['retry'].primary_shortcut}"),
            "recover": create_action_button(
                "recover", f"Clear fault   {actions['recover'].primary_shortcut}", "accent"
            ),
            "resume": create_action_button(
                "resume", f"Reset stop   {actions['resume'].primary_shortcut}", "accent"
            ),
        }
        bar_layout = create_row_layout(self.text_label, *self.action_buttons.values())
        bar_layout.setContentsMargins(8, 0, 7, 0)
        bar_layout.setStretch(0, 1)
        self.setLayout(bar_layout)
        set_style_properties(self, look="banner")
        topics = StateTopic.STATUS | StateTopic.CONTROLS | StateTopic.NOTICE
        self.subscribe(
            topics | StateTopic.PROPOSAL | StateTopic.EPISODE | StateTopic.CONVERSATION, self._refresh_view
        )

    def _refresh_view(self) -> None:
        text, severity, action_ids = format_warning(self.state)
        self.text_label.set_message(text)
        set_style_properties(self, tone=severity)
        for action_id, action_button in self.action_buttons.items():
            action_button.setVisible(action_id in action_ids)
        if self.parent() or not text:
            self.setVisible(bool(text))


class RealRobotBanner(QFrame):
    """Banner that is visible in the console of a real cell."""

    def __init__(self) -> None:
        super().__init__()
        self.text_label = create_label(variant="heading")
        self.stop_hint_label = create_label(variant="title")
        self.setLayout(create_row_layout(self.text_label, None, self.stop_hint_label, margin=6))
        self.text_label.setIndent(6)
        set_style_properties(self, look="real")
        self.hide()

    def update_from_state(self, state: ConsoleState) -> None:
        """Show whether the arm is armed and whether this window receives Esc."""
        cell = state.cell_status.cell
        self.setVisible(cell is not None and cell.is_real and not state.cell_status.is_offline)
        is_armed = state.cell_status.status is not None and state.cell_status.status.armed
        self.text_label.setText(
            "REAL ROBOT · " + ("ARMED: it can move" if is_armed else "disarmed: nothing moves")
        )
        no_focus_warning = "⚠ Esc cannot reach this window: another program has the keyboard"
        self.stop_hint_label.setText(
            "Keep the hardware stop in reach"
            if state.controls.receives_escape_key.value
            else no_focus_warning
        )
