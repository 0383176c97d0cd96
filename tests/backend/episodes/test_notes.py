import pytest

from backend.common.errors import InputError
from backend.episodes.notes import MAX_NOTE_CHARACTERS, add_note, get_notes_path, read_notes
from tests.support.episode_builder import (
    record_pick_and_place,
)


def test_add_note_leaves_episode_file_unchanged(tmp_path):
    path = record_pick_and_place(tmp_path)
    original_bytes = path.read_bytes()
    add_note(path, verdict="failure")
    add_note(path, verdict="unjudged")
    assert path.read_bytes() == original_bytes


def test_read_notes_with_truncated_line_returns_other_notes(tmp_path):
    path = tmp_path / "v1.2 épisode.mcap"
    multiline_text = "one\ntwo \u2028 lines"
    add_note(path, multiline_text)
    with get_notes_path(path).open("ab") as file:
        file.write(b'{"written_at": "20')
    add_note(path, "three", event_index=4)
    assert [(note.text, note.index) for note in read_notes(path)] == [(multiline_text, None), ("three", 4)]


def test_add_note_over_length_limit_raises_and_stores_nothing(tmp_path):
    path = tmp_path / "episode.mcap"
    with pytest.raises(InputError, match="10,000"):
        add_note(path, "x" * (MAX_NOTE_CHARACTERS + 1))
    assert read_notes(path) == []
