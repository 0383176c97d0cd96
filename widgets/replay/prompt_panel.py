"""Panel that shows the exact text and images of the latest model request."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QImage, QResizeEvent, QShowEvent, QTextCharFormat, QTextDocument, QTextImageFormat
from PySide6.QtWidgets import QTextEdit

from backend.common.files import write_atomically
from backend.episodes.export.model_requests import build_model_request, find_last_prompt_index
from backend.events.conversation import ContextOpened, MessageAdded
from widgets.common.components import (
    ElidedLabel,
    Panel,
    create_button,
    create_column_layout,
    create_row_layout,
)
from widgets.common.dialogs import show_path_dialog
from widgets.common.theme import get_color, get_font
from widgets.replay.episode_player import EpisodePlayer
from widgets.state.topics import StateTopic


class PromptPanel(Panel):
    """Read-only view of the model request at the playback position."""

    def __init__(self, player: EpisodePlayer) -> None:
        super().__init__(player.state)
        self._player = player
        self._rendered_state: tuple[int | None, bool] | None = None
        self.heading_label = ElidedLabel()
        self.full_request_button = create_button("Whole request", self._update_view, variant="flat")
        self.full_request_button.setCheckable(True)
        self.full_request_button.setToolTip(
            "The system prompt, the tools and every message so far, not only the newest."
        )
        self.save_button = create_button("Save…", self._prompt_for_output_path, variant="flat")
        self.save_button.setToolTip("Save the request as JSON, as the model's service received it.")
        self.text_view = QTextEdit(readOnly=True)
        self.text_view.setAccessibleName("What the model saw")
        header_row = create_row_layout(
            self.heading_label, self.full_request_button, self.save_button, spacing=0
        )
        header_row.setStretch(0, 1)
        self.setLayout(create_column_layout(header_row, self.text_view, margin=7))
        self.subscribe(StateTopic.HISTORY, self._update_view)

    def showEvent(self, event: QShowEvent) -> None:
        self._update_view()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._rendered_state = None
        self._update_view()

    def _update_view(self) -> None:
        episode = self._player.episode
        prompt_index = find_last_prompt_index(episode, self._player.playback_cursor.event_index)
        if (
            not self.isVisible()
            or (prompt_index, self.full_request_button.isChecked()) == self._rendered_state
        ):
            return
        self._rendered_state = prompt_index, self.full_request_button.isChecked()
        self.text_view.clear()
        self.save_button.setEnabled(prompt_index is not None)
        if prompt_index is None:
            self.heading_label.set_message("Nothing has been sent to a model yet.", "muted")
            return
        prompt = episode.get_event(prompt_index)
        assert isinstance(prompt, MessageAdded)
        context_events = (entry.event for entry in episode.iter_events_before(ContextOpened, prompt_index))
        context_event = next(
            (
                candidate_event
                for candidate_event in context_events
                if candidate_event.context_id == prompt.context_id
            ),
            None,
        )
        self.heading_label.set_message(
            f"To the {context_event.role} agent: {context_event.model_label}" if context_event else "",
            "muted",
        )
        messages = [prompt]
        if self.full_request_button.isChecked() and context_event:
            for field_name, field_value in context_event.request_parameters.items():
                self._append_text(field_name, is_heading=True)
                self._append_blocks(field_value)
            previous_messages = [
                entry.event for entry in episode.iter_events_before(MessageAdded, prompt_index)
            ]
            messages = [
                message for message in reversed(previous_messages) if message.context_id == prompt.context_id
            ]
        for message in messages:
            self._append_text(message.speaker, is_heading=True)
            self._append_blocks(message.content)
        self.text_view.verticalScrollBar().setValue(0)

    def _append_blocks(self, content: Any) -> None:
        for block in _flatten_blocks(content):
            block_type = block.get("type") if isinstance(block, dict) else None
            recorded_image = (
                self.state.episode.transcript.images.get(str(block.get("id")))
                if block_type == "image"
                else None
            )
            if recorded_image:
                self._append_image(recorded_image.id, QImage.fromData(recorded_image.data))
            elif block_type == "text" or isinstance(block, str):
                self._append_text(str(block.get("text")) if block_type else block)
            else:
                self._append_text(json.dumps(block, ensure_ascii=False))

    def _append_text(self, text: str, is_heading: bool = False) -> None:
        char_format = QTextCharFormat()
        char_format.setFont(get_font(bold=is_heading))
        char_format.setForeground(get_color("accent" if is_heading else "text"))
        cursor = self.text_view.textCursor()
        cursor.insertText(text + "\n", char_format)

    def _append_image(self, image_id: str, image: QImage) -> None:
        if image.isNull():
            return
        # Scale in advance, because QTextEdit scales without filtering.
        pixel_ratio = self.devicePixelRatioF()
        width_px = min(image.width(), round((self.width() - 56) * pixel_ratio))
        scaled_image = image.scaledToWidth(max(width_px, 1), Qt.TransformationMode.SmoothTransformation)
        url = QUrl(f"shown:{abs(hash(image_id))}")
        self.text_view.document().addResource(QTextDocument.ResourceType.ImageResource, url, scaled_image)
        image_format = QTextImageFormat()
        image_format.setName(url.toString())
        image_format.setWidth(scaled_image.width() / pixel_ratio)
        self.text_view.textCursor().insertImage(image_format)
        self._append_text(f"\n{image.width()} × {image.height()} px")

    def _prompt_for_output_path(self) -> None:
        assert self._rendered_state is not None
        prompt_index = self._rendered_state[0]
        assert prompt_index is not None
        default_path = Path.home() / "request.json"
        show_path_dialog(
            self,
            "Save the request",
            "new file",
            default_path,
            lambda output_path: self._save_request(prompt_index, output_path),
            "JSON (*.json)",
        )

    def _save_request(self, prompt_index: int, output_path: Path) -> None:
        try:
            request = build_model_request(self._player.episode, prompt_index)
            write_atomically(output_path, json.dumps(request, indent=1).encode())
        except OSError as error:
            self.state.notices.show_notice("error", f"{output_path}: {error.strerror}.")
        else:
            self.state.notices.show_notice("info", f"Saved {output_path}.")


def _flatten_blocks(content: Any) -> Iterator[Any]:
    if isinstance(content, list):
        for block in content:
            yield from _flatten_blocks(block)
    elif isinstance(content, dict) and content.get("type") == "tool_result":
        yield from _flatten_blocks(content.get("content", []))
    else:
        yield content
