"""A virtualized transcript view, which lays out only the entries in the viewport."""

import bisect
from collections.abc import Iterator

from PySide6.QtCore import QBuffer, QPoint, QRectF, Qt
from PySide6.QtGui import (
    QContextMenuEvent,
    QImage,
    QImageReader,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QPixmap,
    QResizeEvent,
)
from PySide6.QtWidgets import QAbstractScrollArea, QApplication, QDialog, QFrame, QLabel, QMenu

from widgets.common.components import create_column_layout, create_label, draw_placeholder_text
from widgets.common.theme import get_color
from widgets.conversation.entry_layout import (
    THUMBNAIL_HEIGHT_PX,
    TranscriptEntryLayout,
    compute_entry_layout,
    paint_entry,
)
from widgets.state.console_state import ConsoleState
from widgets.state.transcript import TranscriptEntry, TranscriptModel

_SCROLL_STEPS_PER_ENTRY = 60  # Independent of the entry's height.
_TOP_MARGIN_PX = 8
_THUMBNAIL_CACHE_SIZE = 48


class TranscriptView(QAbstractScrollArea):
    """Transcript view whose scroll bar counts entries, so that off-screen entries need no layout."""

    def __init__(self, state: ConsoleState, placeholder_text: str) -> None:
        super().__init__()
        self._state = state
        self._placeholder_text = placeholder_text
        self._transcript: TranscriptModel | None = None
        self.displayed_indices: list[int] = []  # Entries outside collapsed subagents.
        self._expansion_overrides: dict[int, bool] = {}  # Entry index -> expanded, as set by the operator.
        self._thumbnail_cache: dict[str, QImage] = {}
        self._cursor_index = -1  # In a replay, the entry at the playback position.
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setAccessibleName("Conversation")
        self.verticalScrollBar().setSingleStep(_SCROLL_STEPS_PER_ENTRY // 3)
        self.verticalScrollBar().setPageStep(_SCROLL_STEPS_PER_ENTRY * 5)

    @property
    def _entries(self) -> list[TranscriptEntry]:
        return self._state.episode.transcript.entries

    def refresh_entries(self) -> None:
        """Rebuild the displayed entries. A live view that was scrolled to the end stays at the end."""
        scroll_bar = self.verticalScrollBar()
        should_auto_scroll = self._state.is_live and scroll_bar.value() == scroll_bar.maximum()
        if self._transcript is not self._state.episode.transcript:
            self._transcript = self._state.episode.transcript
            self._expansion_overrides = {}
            self._thumbnail_cache = {}
            should_auto_scroll = self._state.is_live
        collapsed_contexts: set[str] = set()
        self.displayed_indices = []
        for index, entry in enumerate(self._entries):
            if collapsed_contexts.isdisjoint(entry.parent_contexts):
                self.displayed_indices.append(index)
                if entry.entry_type == "subagent" and not self._is_expanded(index):
                    collapsed_contexts.add(entry.key)
        scroll_bar.setMaximum(self._compute_scroll_value(len(self.displayed_indices) - 1))
        if should_auto_scroll:
            scroll_bar.setValue(scroll_bar.maximum())
        self.viewport().update()

    def scroll_to_playback_position(self) -> None:
        """Highlight the entry at the playback position, and scroll to it if it is not fully visible."""
        cursor_index = (
            bisect.bisect_right(self._entries, self._state.time_s, key=lambda entry: entry.time_s) - 1
        )
        if cursor_index != self._cursor_index:
            self._cursor_index = cursor_index
            self.refresh_entries()
            fully_visible_indices = [
                index
                for index, top, layout in self.iterate_visible_entries()
                if 0 <= top <= self.height() - layout.height
            ]
            if cursor_index in self.displayed_indices and cursor_index not in fully_visible_indices:
                row_index = min(
                    self.displayed_indices.index(cursor_index) + 1, len(self.displayed_indices) - 1
                )
                self.verticalScrollBar().setValue(self._compute_scroll_value(row_index))

    def toggle_subagents(self) -> None:
        """Collapse all subagents if all are expanded; otherwise expand them all."""
        subagent_indices = [
            index for index, entry in enumerate(self._entries) if entry.entry_type == "subagent"
        ]
        self._expansion_overrides.update(
            dict.fromkeys(subagent_indices, not all(map(self._is_expanded, subagent_indices)))
        )
        self.refresh_entries()

    def iterate_visible_entries(self) -> Iterator[tuple[int, int, TranscriptEntryLayout]]:
        """Yield (entry index, top in pixels, layout) for each entry in the viewport."""
        first_row, scroll_remainder = divmod(self.verticalScrollBar().value(), _SCROLL_STEPS_PER_ENTRY)
        top = _TOP_MARGIN_PX
        for row_index in range(first_row, len(self.displayed_indices)):
            layout = self._compute_layout(self.displayed_indices[row_index])
            top -= (
                round(layout.height * scroll_remainder / _SCROLL_STEPS_PER_ENTRY)
                if row_index == first_row
                else 0
            )
            if top > self.viewport().height():
                return
            yield self.displayed_indices[row_index], top, layout
            top += layout.height

    def _is_expanded(self, index: int) -> bool:
        entry = self._entries[index]
        if index in self._expansion_overrides or entry.entry_type != "subagent":
            return self._expansion_overrides.get(index, False)
        return not entry.is_complete or (
            0 <= self._cursor_index < len(self._entries)
            and entry.key in self._entries[self._cursor_index].parent_contexts
        )

    def _compute_layout(self, index: int) -> TranscriptEntryLayout:
        entry = self._entries[index]
        thumbnail_sizes = (self._get_thumbnail(image_id).size() for image_id in entry.image_ids)
        aspect_ratios = tuple(max(1, size.width()) / max(1, size.height()) for size in thumbnail_sizes)
        return compute_entry_layout(entry, self.width() - 6, self._is_expanded(index), aspect_ratios)

    def _compute_scroll_value(self, last_row: int) -> int:
        """Return the scroll bar value that aligns the bottom of `last_row` with the viewport's bottom."""
        remaining_height = self.viewport().height() - _TOP_MARGIN_PX
        for row_index in range(last_row, -1, -1):
            height = self._compute_layout(self.displayed_indices[row_index]).height
            if height >= remaining_height:
                return row_index * _SCROLL_STEPS_PER_ENTRY + -(
                    -(height - remaining_height) * _SCROLL_STEPS_PER_ENTRY // height
                )
            remaining_height -= height
        return 0

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self.viewport()) as painter:
            painter.setRenderHints(
                QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform
            )
            if not self.displayed_indices:
                draw_placeholder_text(painter, QRectF(self.viewport().rect()), self._placeholder_text)
            for index, top, layout in self.iterate_visible_entries():
                entry = self._entries[index]
                painter.save()
                painter.translate(0, top)
                if index == self._cursor_index:
                    painter.fillRect(0, -3, self.width(), layout.height, get_color("accent", 0.14))
                painter.setOpacity(1.0 if self._state.is_live or index <= self._cursor_index else 0.45)
                paint_entry(painter, entry, layout)
                for image_id, thumbnail_rect in zip(entry.image_ids, layout.thumbnail_rects, strict=True):
                    painter.drawImage(thumbnail_rect, self._get_thumbnail(image_id))
                painter.restore()

    def _get_thumbnail(self, image_id: str) -> QImage:
        if image_id not in self._thumbnail_cache:
            if len(self._thumbnail_cache) > _THUMBNAIL_CACHE_SIZE:
                del self._thumbnail_cache[next(iter(self._thumbnail_cache))]
            height = round(THUMBNAIL_HEIGHT_PX * self.devicePixelRatioF())
            self._thumbnail_cache[image_id] = self._decode_image(image_id, height)
        return self._thumbnail_cache[image_id]

    def _decode_image(self, image_id: str, height_px: int | None = None) -> QImage:
        """Return an image, or a null one if it is missing. A JPEG decodes faster at a small `height_px`."""
        image_event = self._state.episode.transcript.images.get(image_id)
        buffer = QBuffer()
        buffer.setData(image_event.data if image_event else b"")
        reader = QImageReader(buffer)
        if height_px and not reader.size().isEmpty():
            reader.setScaledSize(reader.size() * (height_px / reader.size().height()))
        return reader.read()

    def _find_entry_at(self, position: QPoint) -> tuple[int, str | None] | None:
        """Return (entry index, image id or None) at `position`, or None if no entry is there."""
        for index, top, layout in self.iterate_visible_entries():
            if position.y() < top + layout.height:
                images = zip(self._entries[index].image_ids, layout.thumbnail_rects, strict=True)
                return index, next(
                    (
                        image_id
                        for image_id, thumbnail_rect in images
                        if thumbnail_rect.contains(position - QPoint(0, top))
                    ),
                    None,
                )
        return None

    def mousePressEvent(self, event: QMouseEvent) -> None:
        hit = self._find_entry_at(event.position().toPoint())
        if hit is None or event.button() != Qt.MouseButton.LeftButton:
            return
        index, image_id = hit
        if image_id:
            self._open_image_dialog(image_id)
            return
        self._expansion_overrides[index] = not self._is_expanded(index)
        scroll_value = self.verticalScrollBar().value()
        self.refresh_entries()
        self.verticalScrollBar().setValue(scroll_value)
        if self._state.seek_callback:
            self._state.seek_callback(self._entries[index].time_s)

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        if hit := self._find_entry_at(event.pos()):
            entry = self._entries[hit[0]]
            menu = QMenu(self)
            text = "\n".join(filter(None, (entry.title, entry.text, entry.detail)))
            menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            menu.addAction("Copy", lambda: QApplication.clipboard().setText(text))
            menu.popup(event.globalPos())

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.refresh_entries()

    def _open_image_dialog(self, image_id: str) -> None:
        if image_event := self._state.episode.transcript.images.get(image_id):
            dialog = QDialog(self)
            image_label = QLabel()
            dialog.setWindowTitle("As the model saw it")
            dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            image_label.setPixmap(QPixmap.fromImage(self._decode_image(image_id)))
            dialog.setLayout(
                create_column_layout(
                    image_label, create_label(image_event.caption, "muted", word_wrap=True), margin=10
                )
            )
            dialog.show()
