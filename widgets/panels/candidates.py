"""The list of ranked candidates with their refusal reasons, or of objects if there are no candidates."""

from dataclasses import dataclass

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QRectF, QSize, Qt
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import (
    QListWidget,
    QListWidgetItem,
    QSizePolicy,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
)

from backend.common.identifiers import get_root_id
from backend.domain.proposal import MAX_CLEARANCE_M, Proposal
from backend.domain.selection import Selection
from backend.events.commands import ChooseCandidateCommand
from widgets.actions.key_filter import is_text_field_focused
from widgets.common.components import (
    ElidedLabel,
    Panel,
    Throttle,
    create_column_layout,
    create_label,
    escape_tooltip,
    wrap_text,
)
from widgets.common.theme import get_color, get_font, set_style_properties
from widgets.state.console_state import ConsoleState
from widgets.state.topics import StateTopic

_SYMBOL_WIDTH_PX = 26
_LINE_HEIGHT_PX = 15
_EMPTY_HINT = "Click an object in a camera image to get grasps, or run a task."


@dataclass(frozen=True)
class _CandidateRow:
    symbol: str
    severity: str
    title: str
    detail: str
    subject: Proposal | Selection


class CandidatesPanel(Panel):
    """Panel in which the operator selects a candidate or a listed object."""

    def __init__(self, state: ConsoleState) -> None:
        super().__init__(state)
        self.setMinimumSize(170, 80)
        self.rows: list[_CandidateRow] = []
        self._listed_items: tuple[object, ...] = ()
        self._rejected_ids: frozenset[str] = frozenset()
        # The candidates that were current when the operator requested the object list.
        self._suppressed_candidates: tuple[Proposal, ...] | None = None
        self.list_widget = QListWidget()
        self.list_widget.setAccessibleName("Candidates")
        self.list_widget.setItemDelegate(_CandidateRowDelegate(self))
        self.list_widget.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.list_widget.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list_widget.setResizeMode(QListWidget.ResizeMode.Adjust)
        self.list_widget.setVerticalScrollMode(QListWidget.ScrollMode.ScrollPerPixel)
        self.list_widget.itemClicked.connect(self._on_item_chosen)
        self.list_widget.itemActivated.connect(self._on_item_chosen)
        self.hint_label = create_label(severity="muted", word_wrap=True)
        self.hint_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.hint_label.setMargin(10)
        self.hint_label.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self.measurements_label = ElidedLabel()
        self.measurements_label.setContentsMargins(6, 0, 4, 0)
        set_style_properties(self.measurements_label, look="small")
        self.setLayout(
            create_column_layout(
                self.measurements_label, self.list_widget, self.hint_label, margin=4, spacing=3
            )
        )
        self.subscribe(StateTopic.SCENE, self._refresh_view)
        self.subscribe_after_card(Throttle(self, 60, self._refresh_view).request_run)

    def prefer_object_list(self) -> None:
        """Show the next object list instead of the current candidates, and give it keyboard focus."""
        self._suppressed_candidates = self.state.proposals.candidates

    def _refresh_view(self) -> None:
        state = self.state
        if self._suppressed_candidates is not state.proposals.candidates:
            self._suppressed_candidates = None
        is_choosing_object = self._suppressed_candidates is not None and bool(state.scene.objects)
        listed_items = (
            state.scene.objects
            if is_choosing_object
            else self._get_listed_proposals()
            or (() if state.proposals.candidates_refusal else state.scene.objects)
        )
        rejected_ids = state.proposals.rejected_root_ids
        has_changed = (listed_items, rejected_ids) != (self._listed_items, self._rejected_ids)
        if has_changed:
            self._listed_items = listed_items
            self._rejected_ids = rejected_ids
            self.list_widget.clear()  # Clear first, because Qt queries the sizes of the old rows.
            self.rows = [
                _build_candidate_row(item, rejected_ids)
                if isinstance(item, Proposal)
                else _build_object_row(item)
                for item in listed_items
            ]
            for candidate_row in self.rows:
                item = QListWidgetItem(
                    f"{candidate_row.symbol} {candidate_row.title}: {candidate_row.detail}", self.list_widget
                )
                item.setToolTip(escape_tooltip(f"{candidate_row.title}\n{candidate_row.detail}"))
        self.list_widget.setVisible(bool(listed_items))
        if not is_choosing_object:
            self.list_widget.setCurrentRow(state.proposals.candidate_index)
        elif has_changed:
            self.list_widget.setCurrentRow(0)
            if not is_text_field_focused():  # Taking focus would turn the next keystrokes into nudges.
                self.list_widget.setFocus()
        self.hint_label.setVisible(not listed_items)
        idle_hint = (
            _EMPTY_HINT
            if state.is_live and not state.episode.is_agent_running
            else "No candidates at this moment."
        )
        self.hint_label.setText(str(state.proposals.candidates_refusal or idle_hint))
        set_style_properties(self.hint_label, tone="bad" if state.proposals.candidates_refusal else "muted")
        self.measurements_label.set_message(
            format_object_summary(state.scene.selection) if state.scene.selection else "", "muted"
        )
        self.measurements_label.setVisible(state.scene.selection is not None)

    def _get_listed_proposals(self) -> tuple[Proposal, ...]:
        """Return the candidates with the open proposal's latest revision, so its full refusal is listed."""
        state = self.state
        open_proposal = self.state.proposals.open
        if open_proposal and not state.proposals.candidates:
            return (open_proposal,) if open_proposal.refusal else ()
        current_index = state.proposals.candidate_index
        return tuple(
            open_proposal if open_proposal and index == current_index else candidate
            for index, candidate in enumerate(state.proposals.candidates)
        )

    def _on_item_chosen(self, item: QListWidgetItem) -> None:
        state = self.state
        subject = self.rows[self.list_widget.row(item)].subject
        self._suppressed_candidates = None
        if state.is_live and state.cell_status.phase != "moving" and not state.proposals.preview_event:
            if isinstance(subject, Proposal):
                state.send_command(ChooseCandidateCommand(subject.id))
            elif subject.clicks:
                state.send_command(state.controls.build_point_command(subject.clicks[0]))
        self._refresh_view()  # Restore the previous selection until the core confirms the change.


def format_object_summary(selection: Selection) -> str:
    """Return the id, color and size of `selection`, or its height if it is a surface."""
    if selection.is_surface:
        return f"{selection.id} · surface at z {selection.point_m[2] * 1000:.0f} mm"
    return f"{_format_object_name(selection)} · {_format_object_size(selection)}"


def _format_object_name(selection: Selection) -> str:
    return f"{selection.id} · {selection.measurements.color_name}"


def _format_object_size(selection: Selection) -> str:
    measurements = selection.measurements
    size_text = " × ".join(f"{length_m * 1000:.0f}" for length_m in measurements.extent_m)
    missing_depth_text = (
        f" · {measurements.missing_depth_fraction:.0%} without depth"
        if measurements.missing_depth_fraction >= 0.1
        else ""
    )
    return f"{size_text} mm{missing_depth_text}"


def _build_candidate_row(proposal: Proposal, rejected_root_ids: frozenset[str]) -> _CandidateRow:
    request = proposal.request
    strategy, _, qualifiers = (request.label or request.primitive_name).partition(", ")
    name_prefix = request.manipulator and f"{' + '.join(request.moving_manipulators)}: "
    title = f"{proposal.id}  {name_prefix}{'★ ' * bool(request.taught_pose_id)}{strategy}"
    if proposal.refusal:
        return _CandidateRow("✗", "bad", title, proposal.refusal.cause, proposal)
    if get_root_id(proposal.id) in rejected_root_ids:
        return _CandidateRow("⊘", "warn", title, "You rejected it.", proposal)
    clearance_text = "reach not checked"
    if path := proposal.path:
        clearance_text = (
            f"{path.clearance_m * 1000:.0f}{'+' * (path.clearance_m >= MAX_CLEARANCE_M)} mm clear"
            + ", partly unseen" * path.enters_unobserved_space
        )
    return _CandidateRow("✓", "good", title, " · ".join(filter(None, (clearance_text, qualifiers))), proposal)


def _build_object_row(selection: Selection) -> _CandidateRow:
    position_text = "at\u00a0x\u00a0{:.0f},\u00a0y\u00a0{:.0f} mm".format(
        *selection.measurements.center_m * 1000
    )
    detail = f"{_format_object_size(selection)} {position_text}"
    return _CandidateRow("•", "muted", _format_object_name(selection), detail, selection)


class _CandidateRowDelegate(QStyledItemDelegate):
    def __init__(self, panel: CandidatesPanel) -> None:
        super().__init__(panel)
        self._panel = panel

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex) -> QSize:
        return QSize(100, len(self._layout_lines(self._panel.rows[index.row()])) * _LINE_HEIGHT_PX + 8)

    def _layout_lines(self, candidate_row: _CandidateRow) -> list[tuple[str, int, str]]:
        """Return (text, size_px, color token) for each line.

        The scroll bar's width is always reserved, so that showing it does not rewrap the text.
        """
        width_px = self._panel.list_widget.width() - _SYMBOL_WIDTH_PX - 11
        detail_color_token = "bad" if candidate_row.severity == "bad" else "muted"
        return [
            (text, size_px, color_token)
            for paragraph, size_px, color_token, max_line_count in (
                (candidate_row.title, 12, "text", 2),
                (candidate_row.detail, 11, detail_color_token, 7),
            )
            for text in wrap_text(paragraph, size_px, width_px, max_line_count)
        ]

    def paint(
        self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex
    ) -> None:
        candidate_row = self._panel.rows[index.row()]
        bounds = QRectF(option.rect)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if option.state & QStyle.StateFlag.State_Selected:
            painter.setPen(get_color("accent"))
            painter.setBrush(get_color("accent", 0.12))
            painter.drawRoundedRect(bounds.adjusted(0.5, 0.5, -0.5, -1.5), 5, 5)
        painter.setPen(get_color(candidate_row.severity))
        painter.setFont(get_font(14, bold=True))
        painter.drawText(
            QRectF(bounds.left(), bounds.top(), _SYMBOL_WIDTH_PX, 22),
            Qt.AlignmentFlag.AlignCenter,
            candidate_row.symbol,
        )
        for line_index, (text, size_px, color_token) in enumerate(self._layout_lines(candidate_row)):
            painter.setPen(get_color(color_token))
            painter.setFont(get_font(size_px))
            painter.drawText(bounds.adjusted(_SYMBOL_WIDTH_PX, 3 + line_index * _LINE_HEIGHT_PX, 0, 0), text)
