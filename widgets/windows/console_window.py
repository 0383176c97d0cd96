"""The live console: the main window plus the top bar, the nudge panel and the operator's actions."""

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QCloseEvent
from PySide6.QtWidgets import QApplication, QLineEdit, QWidget

from backend.domain.selection import DrawnShape
from backend.events.commands import DrawShapeCommand, FindObjectsCommand, RunEpisodeCommand
from widgets.actions.approval import ApprovalController
from widgets.actions.contact_actions import (
    build_contact_actions,
)
from widgets.actions.key_filter import GlobalKeyFilter
from widgets.actions.proposal_actions import (
    build_click_actions,
    build_proposal_actions,
)
from widgets.actions.registry import ActionSpec
from widgets.actions.robot_actions import build_episode_actions, build_robot_actions
from widgets.campaign.campaign_panel import CampaignPanel, create_campaign_actions
from widgets.campaign.report_actions import build_report_actions
from widgets.common.dialogs import show_text_dialog
from widgets.common.window_placement import move_below_widget
from widgets.conversation.panel import MessageComposer, TaskForm
from widgets.panels.nudge import NudgePanel
from widgets.panels.progress import ProgressIndicator
from widgets.panels.shape_dialog import ShapeDialog
from widgets.panels.top_bar import RealRobotBanner, TopBar, WarningBanner
from widgets.pendant.panel import PendantPanel
from widgets.routines.actions import ROUTINE_MENU, build_file_actions, build_step_actions
from widgets.routines.panel import RoutinePanel
from widgets.routines.preview_player import RoutinePreviewPlayer
from widgets.setup.calibration_panel import CalibrationPanel
from widgets.state.console_state import ConsoleState
from widgets.state.status_text import format_headline
from widgets.state.topics import StateTopic
from widgets.windows.click_settings import ClickSettingControls
from widgets.windows.main_window import MainWindow

_CAMPAIGN_HEIGHT_PX = 215
_ACTION_STATE_TOPICS = (
    StateTopic.STATUS
    | StateTopic.EPISODE
    | StateTopic.PROPOSAL
    | StateTopic.CARD
    | StateTopic.SCENE
    | StateTopic.CONVERSATION
    | StateTopic.CONTROLS
)


class ConsoleWindow(MainWindow):
    """Window in which the operator supervises a live core."""

    def __init__(
        self, state: ConsoleState, task: str | None = None, seed: int = 0, is_offline: bool = False
    ) -> None:
        """Set `is_offline` for a capture or a recorded observation, which has no episode panels."""
        super().__init__(state, "still" if is_offline else "console")
        self.approval_controller = ApprovalController(self, state, self.reveal_pose_card)
        self.key_filter = GlobalKeyFilter(self, state, self._on_escape_pressed)
        self.action_registry.register_actions(
            build_episode_actions(state, self._start_episode) + build_robot_actions(self, state)
        )
        self.action_registry.register_actions(
            build_proposal_actions(state, self.approval_controller)
            + build_click_actions(state)
            + build_contact_actions(self, state)
            + self._build_console_actions()
        )

        self.real_robot_banner = RealRobotBanner()
        self.top_bar = TopBar(state, self.action_registry, task, seed)
        self.warning_banner = WarningBanner(state, self.action_registry)
        self.add_menu_row_widget(self.warning_banner)
        for bar in (self.real_robot_banner, self.top_bar):
            self.add_bar(bar)
        self.progress_indicator = ProgressIndicator(state)
        self.statusBar().addPermanentWidget(self.progress_indicator)
        self.key_filter.window_shown.connect(self._keep_stop_button_visible)
        self.nudge_panel = NudgePanel(state, self.action_registry, self.approval_controller)
        self.splitDockWidget(
            self.docks["card"], self.add_dock("nudge", "Nudge", self.nudge_panel), Qt.Orientation.Horizontal
        )
        self.task_form = TaskForm(state)
        self.message_composer = MessageComposer(state, self.action_registry)
        self.task_form.instruction_field.returnPressed.connect(
            lambda: self.action_registry.trigger_action("run")
        )
        self.conversation_panel.add_header_and_footer(self.task_form, self.message_composer)
        self.add_title_bar_widget("conversation", self.task_form.agent_combo_box)
        self.cameras_panel.shape_drawn.connect(self._add_shape)
        self.click_settings = ClickSettingControls(state, self.add_title_bar_widget)
        self._add_optional_docks()
        for name in ("conversation", "timeline", "plots") if is_offline else ():
            self.docks[name].hide()
        self._is_awaiting_operator = False
        self._unsubscribe_callbacks.append(state.subscribe(_ACTION_STATE_TOPICS, self._refresh_view))
        self._refresh_view()

    def _add_optional_docks(self) -> None:
        """Add the campaign, calibration, pendant and routine docks, hidden until the operator opens them."""
        self.campaign_panel = CampaignPanel(self.state, self.action_registry, self._build_run_command)
        self.campaign_panel.reset_view_toggled.connect(self._resize_campaign_dock)
        self.calibration_panel = CalibrationPanel(self.state)
        conversation_dock = self.docks["conversation"]
        campaign_dock = self.add_dock("campaign", "Campaign", self.campaign_panel)
        self.splitDockWidget(conversation_dock, campaign_dock, Qt.Orientation.Vertical)
        calibration_dock = self.add_dock("calibration", "Calibration", self.calibration_panel)
        calibration_dock.visibilityChanged.connect(self._cancel_calibration_if_closed)
        self.pendant_panel = PendantPanel(self.state, self.action_registry, self.key_filter)
        for dock in (
            campaign_dock,
            calibration_dock,
            self.add_dock("pendant", "Pendant", self.pendant_panel),
            self.add_dock("routine", "Routine", self._create_routine_panel()),
        ):
            dock.hide()

    def _create_routine_panel(self) -> RoutinePanel:
        state = self.state
        player = RoutinePreviewPlayer(self, state)

        def show_dock() -> None:
            self._show_dock_over_conversation("routine")

        def toggle_dock() -> None:
            if self.is_dock_in_view("routine"):
                self.docks["routine"].hide()
            else:
                show_dock()
                self.routine_panel.step_list.setFocus(Qt.FocusReason.TabFocusReason)

        self.action_registry.register_actions(
            [
                ActionSpec(
                    "routine",
                    ROUTINE_MENU,
                    "Routine editor",
                    toggle_dock,
                    "Ctrl+M",
                    lambda: state.cell_status.has_robot,
                ),
                *build_step_actions(state, player, show_dock),
                *build_file_actions(self, state, show_dock),
            ]
        )
        self.routine_panel = RoutinePanel(state, self.action_registry, player)
        return self.routine_panel

    def _cancel_calibration_if_closed(self) -> None:
        if self.docks["calibration"].isHidden():  # False behind a tab or in a minimized window.
            self.calibration_panel.cancel_calibration()

    def _build_console_actions(self) -> list[ActionSpec]:
        state = self.state

        def prompt_object_search() -> None:
            show_text_dialog(
                self,
                "Find an object",
                "Its name, such as: mug",
                lambda text: state.send_command(FindObjectsCommand(text)),
            )

        def list_objects() -> None:
            self.candidates_panel.prefer_object_list()
            state.send_command(FindObjectsCommand())

        def focus_field(field: QLineEdit) -> None:
            field.setFocus()
            field.selectAll()

        return [
            ActionSpec(
                "campaign",
                "Episode",
                "Campaign…",
                self._show_campaign_dock,
                "Ctrl+K",
                lambda: state.cell_status.has_robot,
            ),
            *create_campaign_actions(state),
            *build_report_actions(self, state, lambda: self.campaign_panel.get_selected_trial_number()),
            ActionSpec(
                "calibrate",
                "Robot",
                "Calibrate cameras…",
                self._show_calibration_dock,
                "",
                lambda: state.cell_status.has_robot and state.cell_status.status is not None,
                starts_group=True,
            ),
            ActionSpec(
                "pendant",
                "Robot",
                "Pendant",
                self._toggle_pendant_dock,
                "Ctrl+P",
                lambda: state.cell_status.has_robot,
            ),
            ActionSpec("list", "Scene", "List all objects", list_objects, "Ctrl+L", starts_group=True),
            ActionSpec("find", "Scene", "Find by name…", prompt_object_search, "Ctrl+F"),
            ActionSpec(
                "shapes",
                "Scene",
                "Edit or erase drawn shapes…",
                lambda: self._open_shape_dialog(state.scene.shapes[-1]),
                "Shift+B",
                lambda: bool(state.scene.shapes),
            ),
            ActionSpec(
                "instruct",
                "Episode",
                "Type an instruction",
                lambda: focus_field(self.task_form.instruction_field),
                "Ctrl+I",
                starts_group=True,
            ),
            ActionSpec(
                "speak",
                "Episode",
                "Speak to the agent",
                lambda: focus_field(self.message_composer.message_field),
                "M",
            ),
            ActionSpec(
                "reason",
                "Proposal",
                "Type a reason",
                lambda: focus_field(self.nudge_panel.reason_field),
                "/",
                starts_group=True,
            ),
            ActionSpec(
                "numbers",
                "Proposal",
                "Type the offsets",
                lambda: self.nudge_panel.offset_fields[0].setFocus(Qt.FocusReason.TabFocusReason),
                "=",
                lambda: state.proposals.is_pose_editable,
            ),
            ActionSpec("leave_field", "Proposal", "Leave a text field", self.setFocus, "F6"),
        ]

    def _keep_stop_button_visible(self, window: QWidget) -> None:
        """Move a newly shown `window` off the Stop button. A replay may cover a console with no episode."""
        is_transient = window.windowType() not in (Qt.WindowType.Window, Qt.WindowType.Dialog)
        may_cover = isinstance(window, MainWindow) and not self.state.episode.is_running
        stop_button = self.top_bar.stop_button
        if window is self or is_transient or may_cover or not stop_button.isVisible():
            return
        timer = QTimer(self, singleShot=True)  # A dialog chooses its position after this event.
        window.destroyed.connect(timer.stop)
        timer.timeout.connect(lambda: move_below_widget(window, stop_button))
        timer.timeout.connect(timer.deleteLater)
        timer.start(0)

    def _on_escape_pressed(self) -> None:
        if self.state.cell_status.has_robot:
            self.action_registry.trigger_action("stop")
        if self.help_overlay:
            self.help_overlay.hide()

    def _build_run_command(self) -> RunEpisodeCommand:
        instruction = self.task_form.instruction_field.text().strip()
        agent_name = self.task_form.agent_combo_box.currentData()
        return RunEpisodeCommand(
            self.top_bar.task_combo_box.currentData(),
            self.top_bar.seed_field.value(),
            instruction,
            agent_name,
        )

    def _start_episode(self) -> None:
        run_command = self._build_run_command()
        if run_command.task is None and not run_command.instruction:
            self.state.notices.show_notice("warning", "Type an instruction first.")
            self.task_form.instruction_field.setFocus()
            return
        self.state.send_command(run_command)
        self.state.controls.is_jogging.set_value(False)
        self.setFocus()

    def _show_campaign_dock(self) -> None:
        if self.docks["campaign"].isHidden():
            # A small screen fits only one of these docks.
            self.docks["calibration"].setVisible(self.calibration_panel.is_calibrating)
            self.docks["pendant"].hide()
            self.docks["campaign"].show()
            self._resize_campaign_dock(self.campaign_panel.reset_widget.isVisible())
        if self.campaign_panel.trial_count_spinbox.isVisible():
            self.campaign_panel.trial_count_spinbox.setFocus(Qt.FocusReason.TabFocusReason)

    def _resize_campaign_dock(self, is_resetting: bool) -> None:
        docks = [self.docks["conversation"], self.docks["campaign"]]
        is_laid_out = docks[0].geometry().bottom() < docks[1].y()  # False right after the dock is shown.
        total_height = docks[0].height() + docks[1].height() * is_laid_out
        campaign_height = round(total_height * 0.75) if is_resetting else _CAMPAIGN_HEIGHT_PX
        self.resizeDocks(docks, [total_height - campaign_height, campaign_height], Qt.Orientation.Vertical)

    def _show_dock_over_conversation(self, dock_name: str) -> None:
        conversation_dock = self.docks["conversation"]
        dock = self.docks[dock_name]
        if dock.isHidden() and not (dock.isFloating() or conversation_dock.isFloating()):
            self.tabifyDockWidget(conversation_dock, dock)
        self.docks["campaign"].hide()
        dock.show()
        dock.raise_()

    def _toggle_pendant_dock(self) -> None:
        if not self.is_dock_in_view("pendant"):
            self._show_dock_over_conversation("pendant")
            self.pendant_panel.selected_pendant.tab_widget.setFocus(Qt.FocusReason.TabFocusReason)
        else:
            self.docks["pendant"].hide()

    def _show_calibration_dock(self) -> None:
        self._show_dock_over_conversation("calibration")
        self.calibration_panel.camera_combo.setFocus()

    def _add_shape(self, shape: DrawnShape) -> None:
        self.state.send_command(DrawShapeCommand(shape))
        self.state.controls.click_mode.set_value("auto")
        self._open_shape_dialog(shape)

    def _open_shape_dialog(self, shape: DrawnShape) -> None:
        ShapeDialog(self, self.state, shape).show()

    def _refresh_view(self) -> None:
        state = self.state
        controls = self.state.controls
        if controls.is_jogging.value and state.cell_status.phase == "stopped":
            state.controls.is_jogging.set_value(False)
        self.action_registry.refresh_states()
        self.real_robot_banner.update_from_state(state)
        self.click_settings.refresh_values()
        # Hiding the form while it has focus would turn further keystrokes into nudges.
        self.task_form.setVisible(
            not state.episode.is_agent_running or self.task_form.instruction_field.hasFocus()
        )
        text, severity = format_headline(state)
        capture = state.cell_status.capture_event
        subject = capture.name if capture else text.lstrip("■▶◆ ").capitalize()
        self.setWindowTitle(f"{subject} · {self.top_bar.cell_badge.text()} · Posedeck")
        was_awaiting_operator = self._is_awaiting_operator
        self._is_awaiting_operator = severity == "warn"
        if self._is_awaiting_operator and not was_awaiting_operator:
            QApplication.alert(self)

    def closeEvent(self, event: QCloseEvent) -> None:
        self.docks["calibration"].hide()  # Otherwise the saved layout would cover the conversation.
        self.docks["pendant"].hide()
        self.docks["routine"].hide()
        self.key_filter.close()
        super().closeEvent(event)
