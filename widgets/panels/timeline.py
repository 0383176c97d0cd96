"""The timeline of an episode's decisions, edits, refusals and motions."""

import math

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QToolTip

from widgets.common.components import Panel, Throttle, draw_placeholder_text, escape_tooltip
from widgets.common.theme import create_pen, get_color, get_font
from widgets.state.console_state import ConsoleState
from widgets.state.timeline_history import TimelineHistory, TimelineMarker
from widgets.state.topics import StateTopic

_MARKER_STYLES = {
    "decision": ("◆", "warn"),
    "approved": ("✓", "good"),
    "rejected": ("⊘", "warn"),
    "edit": ("▲", "accent"),
    "refusal": ("✗", "bad"),
    "stop": ("■", "bad"),
    "success": ("★", "good"),
    "failure": ("▼", "bad"),
}
_MARGIN_PX = 14
_HIT_RADIUS_PX = 7
_MIN_LIVE_SPAN_S = 20.0
_TICK_INTERVALS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600)
REFRESH_INTERVAL_MS = 200


def compute_time_range(history: TimelineHistory, is_live: bool) -> tuple[float, float]:
    """Return the start and end of the displayed time range, in seconds."""
    start_s = history.start_s or 0.0
    return start_s, start_s + max(history.end_s - start_s, _MIN_LIVE_SPAN_S if is_live else 1.0)


class TimelinePanel(Panel):
    """Panel with event markers and motion spans. In a replay, clicking it seeks."""

    def __init__(self, state: ConsoleState) -> None:
        super().__init__(state)
        self.setMinimumSize(200, 58)
        self.setMouseTracking(True)
        self.setAccessibleName("Timeline")
        self.subscribe(
            StateTopic.HISTORY,
            Throttle(self, REFRESH_INTERVAL_MS if state.is_live else 0, self.update).request_run,
        )

    def map_time_to_x(self, time_s: float) -> float:
        """Return the widget x coordinate of `time_s`."""
        start_s, end_s = compute_time_range(self.state.episode.history, self.state.is_live)
        return _MARGIN_PX + (time_s - start_s) / (end_s - start_s) * (self.width() - 2 * _MARGIN_PX)

    def paintEvent(self, event: QPaintEvent) -> None:
        history = self.state.episode.history
        with QPainter(self) as painter:
            if not history.markers and not history.spans:
                draw_placeholder_text(
                    painter, QRectF(self.rect()), "Decisions, edits, refusals and motions appear here."
                )
                return
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            track_rect = QRectF(_MARGIN_PX, self.height() / 2 - 8, self.width() - 2 * _MARGIN_PX, 18)
            self._paint_ticks(painter, track_rect)
            painter.fillRect(track_rect, get_color("raised"))
            for span in history.spans:
                left = self.map_time_to_x(span.start_s)
                right = self.map_time_to_x(min(span.end_s, history.end_s))
                span_rect = QRectF(left, track_rect.top(), max(1.0, right - left - 1), track_rect.height())
                painter.fillRect(
                    span_rect,
                    get_color("accent", 0.45) if span.span_type == "motion" else get_color("warn", 0.25),
                )
                if painter.fontMetrics().horizontalAdvance(span.text) + 4 < span_rect.width():
                    painter.setPen(get_color("text"))
                    painter.drawText(span_rect, Qt.AlignmentFlag.AlignCenter, span.text)
            painter.setFont(get_font(13))
            for x, marker_type in dict.fromkeys(
                (round(self.map_time_to_x(marker.time_s) / 3) * 3, marker.marker_type)
                for marker in history.markers
            ):
                symbol, color_token = _MARKER_STYLES[marker_type]
                painter.setPen(get_color(color_token))
                painter.drawText(
                    QRectF(x - 10, track_rect.top() - 20, 20, 20), Qt.AlignmentFlag.AlignCenter, symbol
                )
            cursor_x = self.map_time_to_x(history.end_s if self.state.is_live else self.state.time_s)
            painter.setPen(create_pen(get_color("text"), 1.5))
            painter.drawLine(
                QPointF(cursor_x, track_rect.top() - 3), QPointF(cursor_x, track_rect.bottom() + 3)
            )

    def _paint_ticks(self, painter: QPainter, track_rect: QRectF) -> None:
        start_s, end_s = compute_time_range(self.state.episode.history, self.state.is_live)
        min_interval_s = (end_s - start_s) * 60 / track_rect.width()
        tick_interval_s = next(
            (interval_s for interval_s in _TICK_INTERVALS_S if interval_s >= min_interval_s),
            math.ceil(min_interval_s),
        )
        painter.setFont(get_font(10))
        painter.setPen(get_color("muted"))
        for elapsed_s in range(0, int(end_s - start_s) + 1, tick_interval_s):
            label_rect = QRectF(self.map_time_to_x(start_s + elapsed_s) - 25, track_rect.bottom() + 2, 50, 16)
            painter.drawText(
                label_rect, Qt.AlignmentFlag.AlignCenter, f"{elapsed_s // 60}:{elapsed_s % 60:02}"
            )

    def _find_markers_near(self, x: float) -> list[TimelineMarker]:
        return [
            marker
            for marker in self.state.episode.history.markers
            if abs(self.map_time_to_x(marker.time_s) - x) < _HIT_RADIUS_PX
        ]

    def mousePressEvent(self, event: QMouseEvent) -> None:
        x = event.position().x()
        nearby_markers = self._find_markers_near(x) if event.position().y() < self.height() / 2 - 8 else []
        if nearby_markers and self.state.seek_callback:
            self.state.seek_callback(
                min(nearby_markers, key=lambda marker: abs(self.map_time_to_x(marker.time_s) - x)).time_s
            )
        else:
            self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        x = event.position().x()
        if event.buttons() and self.state.seek_callback:
            start_s, end_s = compute_time_range(self.state.episode.history, self.state.is_live)
            fraction = min(1.0, max(0.0, (x - _MARGIN_PX) / (self.width() - 2 * _MARGIN_PX)))
            self.state.seek_callback(start_s + fraction * (end_s - start_s))
        else:
            tooltip = "\n".join(
                f"{_MARKER_STYLES[marker.marker_type][0]} {marker.text}"
                for marker in self._find_markers_near(x)[:8]
            )
            QToolTip.showText(event.globalPosition().toPoint(), escape_tooltip(tooltip), self)
