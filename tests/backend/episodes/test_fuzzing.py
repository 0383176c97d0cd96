"""Seeded fuzzing of episode files whose checksums are valid. `POSEDECK_FUZZ_RUNS` lengthens the run."""

import contextlib
import io
import json
import os
import random
import traceback

import pytest
from mcap.records import Channel, Message, Metadata
from mcap.stream_reader import StreamReader
from mcap.writer import Writer

from backend.common.errors import InputError
from backend.episodes.analysis.summary import load_summary_dict
from backend.episodes.catalog import load_catalog_entry
from backend.episodes.export.pose_edits import build_pose_edit_records
from backend.episodes.export.summary_text import format_summary
from backend.episodes.playback_timeline import PlaybackTimeline
from backend.episodes.reader import EpisodeReader
from tests.formats.fixture_files import FIXTURE_DIRECTORY

RUN_COUNT = int(os.environ.get("POSEDECK_FUZZ_RUNS", 60))
REPLACEMENTS = (
    *(None, True, 0, -1, 10**30, 1e308, "NaN", "Infinity", "", "x" * 300, {}, [], [0.0], [[0.0] * 3] * 2),
    {"dtype": "<f8", "shape": [0], "zlib": "eJwDAAAAAAE="},
    {"dtype": "<U1", "shape": [-1], "zlib": "eJwDAAAAAAE="},
)


@pytest.fixture(scope="module")
def records():
    return list(
        StreamReader(io.BytesIO((FIXTURE_DIRECTORY / "episodes/all_events.mcap").read_bytes())).records
    )


def mutate_json(node, rng):
    if not isinstance(node, dict | list) or not node or rng.random() < 0.15:
        return rng.choice(REPLACEMENTS)
    key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if rng.random() < 0.1:
        del node[key]
    else:
        node[key] = mutate_json(node[key], rng)
    return node


def write_mutated_episode(path, records, rng):
    """Copy the episode without its summary, and drop, retime or edit about two messages."""
    messages = [record for record in records if isinstance(record, Message)]
    channels = {record.id: record for record in records if isinstance(record, Channel)}
    header = next(record for record in records if isinstance(record, Metadata))
    mutated_channel_ids = rng.sample(sorted(channels), 2)
    with path.open("wb") as file:
        writer = Writer(file)
        writer.start()
        writer.add_metadata(header.name, header.metadata)
        channel_ids = {
            key: writer.register_channel(channel.topic, "", 0) for key, channel in channels.items()
        }
        for message in messages:
            content = message.data
            time_ns = message.log_time
            if message.channel_id in mutated_channel_ids and (choice := rng.random()) < 0.8:
                if choice < 0.1:
                    continue
                if choice < 0.2:
                    time_ns = rng.choice([0, 2**63])
                elif channels[message.channel_id].message_encoding == "json":
                    content = json.dumps(mutate_json(json.loads(content), rng)).encode()
                else:
                    content = content[: rng.randrange(len(content))]
            writer.add_message(channel_ids[message.channel_id], time_ns, content, 0, message.sequence)
        writer.finish()


def read_all_content(path):
    with EpisodeReader(path) as episode:
        for index in range(len(episode)):
            episode.load_event_with_images(index)
        list(episode.iter_robot_samples())
        for camera in episode.video_cameras:
            episode.decode_video_frame(camera, episode.end_s)
        PlaybackTimeline(episode)
        list(build_pose_edit_records(episode))


def print_summary(path):
    summary = load_summary_dict(path)
    return format_summary(summary), json.dumps(summary, allow_nan=False)


def test_mutated_episode_is_read_or_raises_input_error(records, tmp_path):
    path = tmp_path / "mutated.mcap"
    success_count = 0
    crashes = {}
    for seed in range(RUN_COUNT):
        write_mutated_episode(path, records, random.Random(seed))
        for read_episode in (read_all_content, print_summary, load_catalog_entry):
            try:
                with contextlib.suppress(InputError):
                    read_episode(path)
                    success_count += 1
            except Exception:  # noqa: BLE001 - every crash is reported with its seed
                crashes[seed] = traceback.format_exc(limit=-3)
    assert not crashes, "\n".join(
        f"Seed {seed}: {text}" for text, seed in {text: seed for seed, text in crashes.items()}.items()
    )
    assert RUN_COUNT < success_count < 3 * RUN_COUNT
