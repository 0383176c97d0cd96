import pytest

from backend.common.errors import InputError
from backend.episodes import storage
from tests.support.episode_builder import (
    record_pick_and_place,
)


@pytest.fixture
def episode_path():
    return record_pick_and_place(storage.get_episodes_directory() / "campaign", "named")


@pytest.mark.parametrize("reference", ["{path}", "{path.parent}", "named", "last"])
def test_resolve_episode_path_accepts_path_directory_id_and_last(episode_path, reference):
    assert storage.resolve_episode_path(reference.format(path=episode_path)) == episode_path


def test_resolve_episode_path_with_unknown_id_names_it(episode_path):
    with pytest.raises(InputError, match="unknown-id"):
        storage.resolve_episode_path("unknown-id")


def test_resolve_last_without_episodes_names_directory():
    with pytest.raises(InputError) as error_info:
        storage.resolve_episode_path("last")
    assert str(storage.get_episodes_directory()) in str(error_info.value)


def test_validate_disk_space_with_missing_directory_creates_nothing(tmp_path):
    storage.validate_disk_space(tmp_path / "missing" / "nested")
    assert not (tmp_path / "missing").exists()


def test_validate_disk_space_below_minimum_names_free_space(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "get_free_bytes", lambda directory: 120_000_000)
    with pytest.raises(InputError, match="120 MB"):
        storage.validate_disk_space(tmp_path)


def test_create_episode_file_with_existing_name_adds_suffix(tmp_path):
    first_path = record_pick_and_place(tmp_path, "same")
    original_bytes = first_path.read_bytes()
    assert record_pick_and_place(tmp_path, "same").name == "same-2.mcap"
    assert first_path.read_bytes() == original_bytes
