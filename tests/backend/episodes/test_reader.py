import contextlib
import io
import json
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import Writer

from backend.common.errors import InputError
from backend.episodes import file_format
from backend.episodes.analysis.summary import load_summary_dict
from backend.episodes.catalog import load_catalog_entry
from backend.episodes.reader import EpisodeReader
from backend.events.conversation import (
    AgentMessageSent,
)
from backend.events.robot import (
    ObservationCaptured,
)
from tests.support import kills
from tests.support.episode_builder import (
    EpisodeBuilder,
    build_episode_proposal,
    record_pick_and_place,
)


@pytest.fixture(scope="module")
def episode_bytes(tmp_path_factory):
    builder = EpisodeBuilder(tmp_path_factory.mktemp("complete"))
    for index in range(6):
        builder.record_motion(build_episode_proposal(f"p{index}"))
        builder.emit(AgentMessageSent("c1", f"sent at {builder.time_s}"))
    return builder.end_episode().read_bytes()


@pytest.fixture(scope="module")
def started_json(episode_bytes):
    _, _, message = next(make_reader(io.BytesIO(episode_bytes)).iter_messages(["/posedeck/EpisodeStarted"]))
    return message.data


def read_entire_episode(path):
    with EpisodeReader(path) as episode:
        events = [episode.load_event_with_images(index) for index in range(len(episode))]
        sample_times_s = [time_s for time_s, _ in episode.iter_robot_samples()]
        for time_s in sample_times_s[::9]:
            episode.decode_video_frame("front", time_s)
        return SimpleNamespace(
            message_count=sum(isinstance(event, AgentMessageSent) for event in events),
            sample_times_s=sample_times_s,
            end_s=max(sample_times_s, default=0),
            is_damaged=episode.is_damaged,
        )


@pytest.fixture(scope="module")
def truncated_episodes(episode_bytes, tmp_path_factory):
    """Return what was read from the episode at each of 60 increasing truncation sizes."""
    path = tmp_path_factory.mktemp("truncated") / "truncated.mcap"
    results = []
    chunk_indexes = make_reader(io.BytesIO(episode_bytes)).get_summary().chunk_indexes
    start_event_end = chunk_indexes[0].chunk_start_offset + chunk_indexes[0].chunk_length
    for size in sorted(np.random.default_rng(0).integers(start_event_end, len(episode_bytes), 60)):
        path.write_bytes(episode_bytes[:size])
        result = read_entire_episode(path)
        result.size = size
        result.outcomes = {load_summary_dict(path)["outcome"], load_catalog_entry(path).outcome}
        results.append(result)
    return results


@pytest.mark.xdist_group("truncated_episodes")
class TestTruncatedEpisode:
    def test_reader_after_truncation_returns_contiguous_prefix(self, truncated_episodes):
        for result in truncated_episodes:
            assert not result.is_damaged
            assert result.sample_times_s == [tick / 20 for tick in range(1, len(result.sample_times_s) + 1)]
            assert result.message_count >= int(result.end_s - 0.01)

    def test_reader_with_longer_prefix_never_returns_less(self, truncated_episodes):
        end_times_s = [result.end_s for result in truncated_episodes]
        assert end_times_s == sorted(end_times_s)

    def test_reader_after_truncation_loses_at_most_one_second(self, truncated_episodes, episode_bytes):
        chunks = make_reader(io.BytesIO(episode_bytes)).get_summary().chunk_indexes
        for result in truncated_episodes:
            written_ns = max(
                chunk.message_end_time for chunk in chunks if chunk.chunk_start_offset < result.size
            )
            assert written_ns / 1e9 - result.end_s <= 1.0

    def test_outcome_after_truncation_is_interrupted(self, truncated_episodes):
        outcomes = {
            outcome for result in truncated_episodes if result.end_s < 6 for outcome in result.outcomes
        }
        assert outcomes == {"interrupted"}


def test_reader_with_truncated_summary_section_keeps_outcome(episode_bytes, tmp_path):
    path = tmp_path / "truncated.mcap"
    path.write_bytes(episode_bytes[:-100])
    assert load_catalog_entry(path).outcome == "success"


def test_reader_with_corrupted_bytes_reports_damage_or_raises_input_error(episode_bytes, tmp_path):
    path = tmp_path / "corrupted.mcap"
    rng = np.random.default_rng(1)
    detected_count = 0
    for _ in range(60):
        corrupted_bytes = np.frombuffer(episode_bytes, np.uint8).copy()
        corrupted_bytes[rng.integers(0, len(episode_bytes), 4)] ^= 0xFF
        path.write_bytes(corrupted_bytes.tobytes())
        with contextlib.suppress(InputError):
            detected_count += read_entire_episode(path).is_damaged
            load_summary_dict(path)
            load_catalog_entry(path)
    assert detected_count > 30


@pytest.mark.parametrize("seed", range(2))
def test_reader_after_recorder_is_killed_finds_every_approval(tmp_path, seed):
    loss = kills.measure_loss_after_kill(tmp_path, seed, max_delay_s=0.5)
    assert (loss.outcome, loss.approval_count) == ("interrupted", 0)


def write_mcap(path, version, messages=()):
    with path.open("wb") as file:
        writer = Writer(file)
        writer.start()
        if version:
            writer.add_metadata(file_format.HEADER_METADATA_NAME, {"format_version": version})
        for sequence_number, (topic, data) in enumerate(messages):
            writer.add_message(writer.register_channel(topic, "json", 0), 0, data, 0, sequence_number)
        writer.finish()
    return path


@pytest.mark.parametrize("load", [load_summary_dict, load_catalog_entry])
@pytest.mark.parametrize(
    ("create_file", "expected_detail"),
    [
        pytest.param(lambda path: path.write_text("hello"), "not an MCAP", id="text"),
        pytest.param(lambda path: None, "no such", id="missing"),
        pytest.param(lambda path: write_mcap(path, None), "not a Posedeck", id="foreign"),
        pytest.param(lambda path: write_mcap(path, "99"), "format 99", id="newer"),
        pytest.param(lambda path: write_mcap(path, "1"), "before the episode", id="empty"),
    ],
)
def test_load_with_unsupported_file_names_path_and_cause(tmp_path, load, create_file, expected_detail):
    create_file(tmp_path / "input.mcap")
    with pytest.raises(InputError, match=rf"input\.mcap.*{expected_detail}"):
        load(tmp_path / "input.mcap")


def test_reader_with_unknown_events_and_fields_ignores_them(tmp_path, started_json):
    extended_json = json.dumps(json.loads(started_json) | {"added_later": 1}).encode()
    messages = [("/posedeck/EpisodeStarted", extended_json), ("/posedeck/AddedLater", b"{}")]
    assert load_summary_dict(write_mcap(tmp_path / "later.mcap", "1", messages))["seed"] == 3


def read_observation_payload(directory, started_json, payload):
    messages = [("/posedeck/EpisodeStarted", started_json), ("/posedeck/Observed", payload)]
    with EpisodeReader(write_mcap(directory / "input.mcap", "1", messages)) as episode:
        return episode.find_last_event(ObservationCaptured)


def test_reader_with_pickled_event_executes_no_code(tmp_path, started_json):
    marker_path = tmp_path / "executed"

    class MarkerFileCreator:
        def __reduce__(self):
            return marker_path.touch, ()

    with pytest.raises(InputError, match="malformed"):
        read_observation_payload(tmp_path, started_json, pickle.dumps(MarkerFileCreator()))
    assert not marker_path.exists()


def test_reader_with_object_array_raises_input_error(tmp_path, started_json):
    object_array = {"dtype": "|O", "shape": [1], "zlib": "eAFjYEAFAAAIAAE="}
    arm_state = {"time_s": 0, "q": object_array, "dq": [], "force_n": []}
    payload = json.dumps({"observation": {"id": "o1", "time_s": 0, "frames": [], "arm": arm_state}}).encode()
    with pytest.raises(InputError, match="malformed"):
        read_observation_payload(tmp_path, started_json, payload)


def test_load_events_until_unknown_decision_names_valid_range(tmp_path):
    with (
        EpisodeReader(record_pick_and_place(tmp_path)) as episode,
        pytest.raises(InputError, match=r"decision 3.*1 to 2"),
    ):
        episode.load_events_until_decision(3)
