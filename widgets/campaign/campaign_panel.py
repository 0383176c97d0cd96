"""Panel for creating, resuming and monitoring a campaign."""

import re
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import (
    QApplication,
    QLineEdit,
    QListWidget,
    QProgressBar,
    QSizePolicy,
    QSlider,
    QSpinBox,
    QWidget,
)

from backend.domain.campaign import MAX_TRIALS, Campaign, CampaignTrial, load_saved_campaigns
from backend.domain.model_verdict import MAX_RUBRIC_CHARS
from backend.events.campaign import (
    CreateCampaignCommand,
    OpenCampaignCommand,
    SetTrialResultCommand,
    StartTrialCommand,
)
from backend.events.commands import RunEpisodeCommand
from widgets.actions.registry import ActionRegistry, ActionSpec
from widgets.campaign.reference_overlay import ReferenceOverlayView
from widgets.common.components import (
    ElidedLabel,
    Panel,
    create_button,
    create_column_layout,
    create_combo_box,
    create_label,
    create_row_layout,
)
from widgets.common.theme import set_style_properties
from widgets.state.console_state import ConsoleState
from widgets.state.topics import StateTopic

_DEFAULT_TRIAL_COUNT = 25


def create_campaign_actions(state: ConsoleState) -> list[ActionSpec]:
    """Create the actions that start a trial and record the operator's verdict."""

    def count_completed_trials() -> int:
        assert state.episode.idle_campaign is not None
        return len(state.episode.idle_campaign.trials)

    def can_record_verdict() -> bool:
        campaign = state.episode.idle_campaign
        return (
            campaign is not None
            and count_completed_trials() > 0
            and campaign.trials[-1].accepts_operator_result
        )

    return [
        ActionSpec(
            "start_trial",
            "Episode",
            "Start the next trial",
            lambda: state.send_command(StartTrialCommand(count_completed_trials() + 1)),
            "Ctrl+Shift+K",
            lambda: state.episode.is_awaiting_trial_start,
        ),
        ActionSpec(
            "succeeded",
            "Episode",
            "The trial succeeded",
            lambda: state.send_command(SetTrialResultCommand(count_completed_trials(), True)),
            "Ctrl+Shift+Y",
            can_record_verdict,
        ),
        ActionSpec(
            "failed",
            "Episode",
            "The trial failed",
            lambda: state.send_command(SetTrialResultCommand(count_completed_trials(), False)),
            "Ctrl+Shift+N",
            can_record_verdict,
        ),
    ]


class CampaignPanel(Panel):
    """Panel with a setup page and a progress page for campaigns.

    `get_run_command` returns the task, seed, instruction and agent that are selected in the console.
    """

    replay_requested = Signal(Path)
    reset_view_toggled = Signal(bool)  # The reference overlay needs extra space while it is visible.

    def __init__(
        self,
        state: ConsoleState,
        action_registry: ActionRegistry,
        get_run_command: Callable[[], RunEpisodeCommand],
    ) -> None:
        super().__init__(state)
        self._action_registry = action_registry
        self._rendered_state: object = self
        self._setup_widget, self._progress_widget = (
            self._create_setup_page(get_run_command),
            self._create_progress_page(),
        )
        self.setLayout(create_column_layout(self._setup_widget, self._progress_widget))
        self.subscribe(StateTopic.EPISODE, self._update_view)

    @property
    def _current_campaign(self) -> Campaign:
        assert self.state.episode.campaign_event is not None
        assert self.state.episode.campaign_event.campaign is not None
        return self.state.episode.campaign_event.campaign

    def _create_setup_page(self, get_run_command: Callable[[], RunEpisodeCommand]) -> QWidget:
        self.trial_count_spinbox = QSpinBox(
            minimum=1, maximum=MAX_TRIALS, value=_DEFAULT_TRIAL_COUNT, suffix=" trials"
        )
        self.trial_count_spinbox.setAccessibleName("Trials")
        self.rubric_field = QLineEdit(
            placeholderText="Optional rubric, for a model's verdict", maxLength=MAX_RUBRIC_CHARS
        )
        self.rubric_field.setAccessibleName("Rubric")
        self.rubric_field.setToolTip(
            "What the images must show for a success. A model then labels each trial that no simulator "
            "judges, and your verdict replaces its label."
        )
        self.create_button = create_button(
            "New campaign",
            lambda: self.state.send_command(
                CreateCampaignCommand(
                    get_run_command(), self.trial_count_spinbox.value(), self.rubric_field.text()
                )
            ),
            "accent",
        )
        self.trial_count_spinbox.lineEdit().returnPressed.connect(self.create_button.click)
        self.saved_campaign_list = _create_compact_list("Saved campaigns")
        self._saved_campaign_ids: list[str] = []
        self.saved_campaign_list.itemActivated.connect(lambda _: self._open_selected_campaign())
        self._saved_title_label = create_label()
        self.open_button = create_button("Open", self._open_selected_campaign, variant="flat")
        hint = "Repeats the chosen task or instruction with the chosen agent, and freezes the playbook."
        page = QWidget()
        page.setLayout(
            create_column_layout(
                create_label(hint, "muted", word_wrap=True),
                self.rubric_field,
                create_row_layout(self.trial_count_spinbox, self.create_button, None),
                create_row_layout(self._saved_title_label, None, self.open_button),
                self.saved_campaign_list,
                margin=10,
            )
        )
        return page

    def _create_progress_page(self) -> QWidget:
        self.description_label = ElidedLabel()
        self.prompt_label = create_label(word_wrap=True)
        self.statistics_label = create_label(variant="small", word_wrap=True)
        self.progress_bar = QProgressBar(textVisible=False)
        self.progress_bar.setFixedHeight(6)
        self.trial_list = _create_compact_list("Trials")
        self.trial_list.setToolTip("Double-click a trial to replay it")
        self.trial_list.itemActivated.connect(lambda _: self._replay_selected_trial())
        self.overlay_view = ReferenceOverlayView(self.state)
        self.camera_combo = create_combo_box(
            {},
            lambda camera_name: self.overlay_view.load_reference_image(self._current_campaign, camera_name),
            "Camera",
        )
        opacity_slider = QSlider(Qt.Orientation.Horizontal)
        opacity_slider.setRange(0, 100)
        opacity_slider.setValue(50)
        opacity_slider.setAccessibleName("How much of the first trial's image shows")
        opacity_slider.valueChanged.connect(self.overlay_view.set_opacity)
        self.reset_widget = QWidget()
        self.reset_widget.setLayout(
            create_column_layout(
                self.overlay_view,
                create_row_layout(
                    self.camera_combo, create_label("Now"), opacity_slider, create_label("First trial")
                ),
            )
        )
        self.start_button = self._action_registry.create_action_button("start_trial", severity="accent")
        self.success_button = self._action_registry.create_action_button("succeeded", "✓ Success")
        self.failure_button = self._action_registry.create_action_button("failed", "✗ Failure")
        self.leave_button = create_button(
            "Leave", lambda: self.state.send_command(OpenCampaignCommand(None)), variant="flat"
        )
        self.leave_button.setToolTip("It is saved, and goes on from this trial when you open it again.")
        self._copy_button = create_button("Copy", self._copy_statistics, variant="flat")
        self._copy_button.setToolTip("Copy the rates")
        create_action_button = self._action_registry.create_action_button
        self.void_button = create_action_button("void_trial", "Void…", variant="flat")
        self.export_button = create_action_button("export_campaign", "Export…", variant="flat")
        self.title_bar_widgets += [self.void_button, self.export_button, self._copy_button, self.leave_button]
        page = QWidget()
        button_row = create_row_layout(self.success_button, self.failure_button, self.start_button, None)
        page_items = (
            self.description_label,
            self.progress_bar,
            self.prompt_label,
            self.reset_widget,
            button_row,
            self.statistics_label,
            self.trial_list,
        )
        page.setLayout(create_column_layout(*page_items, margin=10))
        self.reset_widget.hide()
        return page

    def _open_selected_campaign(self) -> None:
        if self.saved_campaign_list.currentRow() >= 0:
            self.state.send_command(
                OpenCampaignCommand(self._saved_campaign_ids[self.saved_campaign_list.currentRow()])
            )

    def get_selected_trial_number(self) -> int:
        """Return the number of the selected trial, or of the last one if none is selected."""
        return len(self._current_campaign.trials) - max(0, self.trial_list.currentRow())

    def _replay_selected_trial(self) -> None:
        trial = self._current_campaign.trials[self.get_selected_trial_number() - 1]
        self.replay_requested.emit(Path(trial.episode))

    def _copy_statistics(self) -> None:
        QApplication.clipboard().setText(f"{self.description_label.text()}\n{self.statistics_label.text()}")

    def showEvent(self, event: QShowEvent) -> None:
        self._update_view()

    def _update_view(self) -> None:
        campaign_event = self.state.episode.campaign_event
        view_state = (campaign_event, self.state.cell_status.opened_event)
        if view_state == self._rendered_state or not self.isVisible():
            return
        self._rendered_state = view_state
        campaign = campaign_event.campaign if campaign_event else None
        if self.isAncestorOf(QApplication.focusWidget() or self.window()):
            self.window().setFocus()  # Otherwise a text field takes focus and consumes the nudge keys.
        for widget in (self._setup_widget, self._progress_widget, *self.title_bar_widgets):
            widget.hide()
        if campaign_event and campaign:
            self._show_progress(campaign, campaign_event.is_running, campaign_event.note)
        elif self.state.cell_status.cell:
            self._show_saved_campaigns(self.state.cell_status.cell.name)
        for widget in (self._progress_widget, *self.title_bar_widgets) if campaign else (self._setup_widget,):
            widget.show()

    def _show_saved_campaigns(self, cell_name: str) -> None:
        campaigns, load_errors = load_saved_campaigns(cell_name)
        self._saved_campaign_ids = [campaign.id for campaign in campaigns]
        self.saved_campaign_list.clear()
        self.saved_campaign_list.addItems(
            [
                f"{len(saved_campaign.trials)} of {saved_campaign.planned} · {saved_campaign.title} · "
                f"{_format_start_time(saved_campaign)}"
                for saved_campaign in campaigns
            ]
        )
        self.saved_campaign_list.setCurrentRow(0)
        self._saved_title_label.setText(
            "Saved campaigns" if campaigns else "None is saved for this cell yet."
        )
        set_style_properties(
            self._saved_title_label, look="title" if campaigns else "", tone="" if campaigns else "muted"
        )
        self.open_button.setVisible(bool(campaigns))
        if load_errors:
            self.state.notices.show_notice("warning", load_errors[0])

    def _show_progress(self, campaign: Campaign, is_running: bool, status_message: str) -> None:
        cell = self.state.cell_status.cell
        cell_event = self.state.cell_status.opened_event
        assert cell is not None
        assert cell_event is not None
        completed_count = len(campaign.trials)
        agent_label = cell_event.agents.get(campaign.agent, campaign.agent)
        self.description_label.set_message(
            f"{campaign.title} · {agent_label} · playbook {campaign.playbook_sha256[:8]}, frozen", "muted"
        )
        self.progress_bar.setRange(0, campaign.planned)
        self.progress_bar.setValue(completed_count)
        self.prompt_label.setText(
            f"{status_message} {_format_prompt(campaign, is_running, cell.is_real)}".strip()
        )
        set_style_properties(self.prompt_label, tone="text" if is_running or campaign.is_complete else "warn")
        self.start_button.setText(
            f"{'Arm and start' if cell.is_real else 'Start trial'} {completed_count + 1}"
        )
        self.start_button.setVisible(self.state.episode.is_awaiting_trial_start)
        for verdict_button in (self.success_button, self.failure_button):
            verdict_button.setVisible(self._action_registry.actions["succeeded"].is_enabled())
        self.leave_button.setEnabled(not is_running)
        if not self.camera_combo.count():
            for camera_name in sorted(cell.cameras, key=lambda camera_name: cell.cameras[camera_name].mount):
                self.camera_combo.addItem(camera_name, camera_name)
        self.overlay_view.load_reference_image(campaign, self.camera_combo.currentData() or "")
        aborted_count = campaign.starts - completed_count - (is_running and not campaign.is_awaiting_result)
        self.statistics_label.setText(
            "\n".join(
                campaign.format_success_rates()
                + [f"Cut short by a crash and run again: {aborted_count}"] * (aborted_count > 0)
            )
        )
        self.trial_list.clear()
        trial_rows = [_format_trial_row(number, trial) for number, trial in enumerate(campaign.trials, 1)]
        self.trial_list.addItems(trial_rows[::-1])
        needs_scene_reset = (
            self.state.episode.is_awaiting_trial_start and campaign.task is None and completed_count > 0
        )
        if needs_scene_reset == self.reset_widget.isHidden():
            self.trial_list.setVisible(not needs_scene_reset)
            self.reset_widget.setVisible(needs_scene_reset)
            self.reset_view_toggled.emit(needs_scene_reset)


def _create_compact_list(accessible_name: str) -> QListWidget:
    """Create a list that fills the remaining space without shrinking the conversation panel."""
    list_widget = QListWidget()
    list_widget.setAccessibleName(accessible_name)
    size_policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
    size_policy.setVerticalStretch(1)
    list_widget.setSizePolicy(size_policy)
    list_widget.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    list_widget.setMinimumHeight(24)
    return list_widget


def _format_start_time(campaign: Campaign) -> str:
    return re.sub(r"^(\d{4})(\d\d)(\d\d)-(\d\d)(\d\d).*", r"\1-\2-\3 \4:\5", campaign.id)


def _format_prompt(campaign: Campaign, is_running: bool, is_real_cell: bool) -> str:
    completed_count = len(campaign.trials)
    if is_running:
        is_assessing = campaign.is_awaiting_result  # The status message says so.
        return "" if is_assessing else f"Trial {completed_count + 1} of {campaign.planned} is running."
    if campaign.is_awaiting_result:
        return f"Did trial {completed_count} succeed?"
    if campaign.is_complete:
        return f"All {campaign.planned} trials are done." if campaign.planned > 1 else "The trial is done."
    if campaign.task:
        return f"Trial {completed_count + 1} of {campaign.planned} waits for your Start."
    instruction = "Put the scene back until the two images agree." if completed_count else "Set the scene up."
    return f"The arm is disarmed. {instruction}" if is_real_cell else instruction


def _format_trial_row(trial_number: int, trial: CampaignTrial) -> str:
    if trial.void_reason:
        return f"–  {trial_number}  void: {trial.void_reason}"
    if trial.success is None:
        return f"?  {trial_number}  waiting for your verdict"
    outcome_text = (
        ("success" if trial.success else "failure") if trial.accepts_operator_result else trial.outcome
    )
    tags = ["assisted"] * trial.assisted + ["your verdict"] * (trial.judged_by == "operator")
    tags += ["model-labelled"] * (trial.judged_by == "model")
    return " · ".join([f"{'✓' if trial.success else '✗'}  {trial_number}  {outcome_text}", *tags])
