import base64

import numpy as np
import pytest

from backend.episodes.export.model_requests import build_model_request, find_last_prompt_index
from backend.episodes.reader import EpisodeReader
from backend.events.conversation import (
    ContextOpened,
    MessageAdded,
    ModelImageAttached,
)
from tests.support.episode_builder import (
    EpisodeBuilder,
)

IMAGE_BYTES = np.random.default_rng(0).bytes(50_000)


@pytest.fixture
def episode_path(tmp_path):
    builder = EpisodeBuilder(tmp_path)
    image_reference = {"type": "image", "id": "i1"}
    builder.emit(
        ContextOpened("c1", "main", None, "", "model", {"system": "Rules."}),
        ModelImageAttached("i1", "image/png", IMAGE_BYTES, "front"),
        MessageAdded("c1", "user", [image_reference]),
        MessageAdded("c2", "user", [image_reference]),
        MessageAdded("c1", "user", [{"type": "tool_result", "content": [image_reference]}]),
    )
    return builder.end_episode()


def test_build_model_request_inlines_images_in_messages_of_one_context(episode_path):
    with EpisodeReader(episode_path) as episode:
        request = build_model_request(episode, find_last_prompt_index(episode, len(episode)))
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(IMAGE_BYTES).decode()}
    image_block = {"type": "image", "source": source}
    expected_contents = [[image_block], [{"type": "tool_result", "content": [image_block]}]]
    assert request["system"] == "Rules."
    assert [message["content"] for message in request["messages"]] == expected_contents


def test_episode_with_repeated_image_stores_it_once(episode_path):
    assert episode_path.stat().st_size < 2 * len(IMAGE_BYTES)
