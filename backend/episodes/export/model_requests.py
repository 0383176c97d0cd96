"""Reconstructs model API requests from the messages and images that an episode stores once each."""

import base64
from collections.abc import Iterator, Mapping
from typing import Any

from backend.episodes.reader import EpisodeReader
from backend.events.conversation import ContextOpened, MessageAdded, ModelImageAttached


class RecordedImageMap(Mapping[str, ModelImageAttached]):
    """The images sent to models, by image id. Each image is read from the file on access."""

    def __init__(self, episode: EpisodeReader) -> None:
        self._episode = episode
        self._event_indices = {
            record.event.id: record.index for record in episode.iter_events(ModelImageAttached)
        }

    def __getitem__(self, image_id: str) -> ModelImageAttached:
        image = self._episode.load_event_with_images(self._event_indices[image_id])
        assert isinstance(image, ModelImageAttached)
        return image

    def __contains__(self, image_id: object) -> bool:
        return image_id in self._event_indices

    def __iter__(self) -> Iterator[str]:
        return iter(self._event_indices)

    def __len__(self) -> int:
        return len(self._event_indices)


def find_last_prompt_index(episode: EpisodeReader, event_index: int) -> int | None:
    """Return the index of the last user message at or before `event_index`, or None."""
    return next(
        (
            record.index
            for record in episode.iter_events_before(MessageAdded, event_index)
            if record.event.speaker == "user"
        ),
        None,
    )


def build_model_request(episode: EpisodeReader, prompt_index: int) -> dict[str, Any]:
    """Return the body of the model request whose last message is the event at `prompt_index`."""
    prompt = episode.get_event(prompt_index)
    assert isinstance(prompt, MessageAdded)
    context_record = next(
        (
            record
            for record in episode.iter_events_before(ContextOpened, prompt_index)
            if record.event.context_id == prompt.context_id
        ),
        None,
    )
    images = RecordedImageMap(episode)
    messages = [
        {"role": record.event.speaker, "content": inline_images(record.event.content, images)}
        for record in episode.iter_events_after(MessageAdded, context_record.index if context_record else -1)
        if record.index <= prompt_index and record.event.context_id == prompt.context_id
    ]
    return {**(context_record.event.request_parameters if context_record else {}), "messages": messages}


def inline_images(content: Any, images: Mapping[str, Any]) -> Any:
    """Replace the image ids in `content` blocks with base64 sources, as the model API expects.

    Each value of `images` needs `data` and `media_type` attributes. Used for live and replayed requests.
    """
    if isinstance(content, list):
        return [inline_images(block, images) for block in content]
    if not isinstance(content, dict):
        return content
    if content.get("type") == "image" and isinstance(content.get("id"), str) and content["id"] in images:
        image = images[content["id"]]
        base64_data = base64.b64encode(image.data).decode()
        return {
            "type": "image",
            "source": {"type": "base64", "media_type": image.media_type, "data": base64_data},
        }
    if content.get("type") == "tool_result" and "content" in content:
        return {**content, "content": inline_images(content["content"], images)}
    return content
