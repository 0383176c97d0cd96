"""Version 1 episodes open with equal values, and fork."""

import base64
import hashlib
import json

import pytest
from mcap.reader import make_reader

from agents.runtime.harness import AgentSnapshot
from app.core.application_core import open_core
from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.common.serialization import from_json
from backend.episodes.analysis.summary import load_summary_dict, summarize_episode
from backend.episodes.export.model_requests import build_model_request, find_last_prompt_index
from backend.episodes.export.pose_edits import PoseEditRecord
from backend.episodes.notes import read_notes
from backend.episodes.reader import EpisodeReader
from backend.episodes.recorder import EpisodeRecorder
from backend.events.bus import TimestampedEvent
from backend.events.commands import ForkEpisodeCommand
from backend.events.conversation import ModelCallCompleted
from backend.events.robot import MotionFinished, ProposalShown, SnapshotCaptured, VideoFrameCaptured
from backend.proposals.snapshot import ProposalServiceSnapshot
from hardware.sim.world import _SimulationSnapshot
from tests.formats.fixture_files import (
    FIXTURE_DIRECTORY,
    assert_matches_stored,
    load_fixture_json,
    select_stored_keys,
)

ALL_EVENTS_PATH = FIXTURE_DIRECTORY / "episodes" / "all_events.mcap"
FORKABLE_PATH = FIXTURE_DIRECTORY / "episodes" / "forkable.mcap"
MODEL_MESSAGES_PATH = FIXTURE_DIRECTORY / "episodes" / "model_messages.mcap"
SAMPLE_TOPIC = "/posedeck/RobotSampled"
VIDEO_FRAME_TOPIC = "/posedeck/Filmed/wrist"


def load_raw_messages(path):
    """Return the topic and parsed JSON of each event in sequence order, without Posedeck's reader."""
    with path.open("rb") as file:
        records = sorted(make_reader(file).iter_messages(), key=lambda record: record[2].sequence)
    return [
        (channel.topic, json.loads(message.data))
        for _, channel, message in records
        if channel.message_encoding == "json"
    ]


def load_schema_names(path):
    with path.open("rb") as file:
        return {channel.topic: schema.name for schema, channel, _ in make_reader(file).iter_messages()}


@pytest.fixture
def all_events_episode():
    with EpisodeReader(ALL_EVENTS_PATH) as episode:
        yield episode


@pytest.fixture
def snapshot_event(all_events_episode):
    return all_events_episode.find_last_event(SnapshotCaptured).event


@pytest.mark.parametrize(
    "path", [ALL_EVENTS_PATH, FORKABLE_PATH, MODEL_MESSAGES_PATH], ids=lambda path: path.stem
)
def test_episode_version_1_events_equal_stored_json(path):
    stored_events = [
        stored
        for topic, stored in load_raw_messages(path)
        if not topic.startswith((SAMPLE_TOPIC, "/posedeck/Filmed/"))
    ]
    with EpisodeReader(path) as episode:
        assert len(episode) == len(stored_events)
        for index, stored in enumerate(stored_events):
            assert_matches_stored(episode.get_event(index), stored)


def test_episode_version_1_robot_sample_equals_stored_json(all_events_episode):
    stored = dict(load_raw_messages(ALL_EVENTS_PATH))[SAMPLE_TOPIC]
    assert_matches_stored(all_events_episode.find_robot_sample(0), stored)


def test_episode_version_1_video_frame_equals_stored_json(all_events_episode):
    stored = dict(load_raw_messages(ALL_EVENTS_PATH))[VIDEO_FRAME_TOPIC]["frame"]
    del stored["color"]  # decoded from the video topic
    assert_matches_stored(all_events_episode.decode_video_frame("wrist", 0), stored)


def test_episode_version_1_segment_flags_keep_their_values(all_events_episode):
    segment = all_events_episode.find_last_event(ProposalShown).event.proposal.path.segments[0]
    assert (
        segment.allows_target_contact,
        segment.retraces_previous,
        segment.has_pre_grasp_pause,
        segment.has_attached_object,
    ) == (True,) * 4


def test_episode_version_1_execution_results_keep_their_values():
    with EpisodeReader(FORKABLE_PATH) as episode:
        results = [recorded.event.execution_result for recorded in episode.iter_events(MotionFinished)]
    assert [
        (result.primitive_name, result.grasp_state, result.attached_object is not None) for result in results
    ] == [
        ("grasp", "held", True),
        ("place", "released", False),
    ]


def test_recorder_all_event_types_get_version_1_topics_and_schema_names(all_events_episode, tmp_path):
    recorder = EpisodeRecorder(tmp_path, "copy")
    for index in range(len(all_events_episode)):
        recorder(TimestampedEvent(1.0, all_events_episode.load_event_with_images(index)))
    recorder(TimestampedEvent(1.0, all_events_episode.find_robot_sample(0)))
    recorder(TimestampedEvent(1.0, VideoFrameCaptured(all_events_episode.decode_video_frame("wrist", 0))))
    recorder.close()
    schema_names = load_schema_names(recorder.path)
    assert sum(name.startswith("posedeck.") for name in schema_names.values()) == 34
    added_topics = {"/robot_description", "/tf_links", "/wrench"}
    version_1_names = {
        topic: name
        for topic, name in schema_names.items()
        if topic not in added_topics and not topic.endswith("/points")
    }
    assert version_1_names == load_schema_names(ALL_EVENTS_PATH)


def test_agent_snapshot_version_1_equals_stored_json(snapshot_event):
    assert_matches_stored(
        from_json(AgentSnapshot, snapshot_event.agent_state), json.loads(snapshot_event.agent_state)
    )


def test_simulator_snapshot_version_1_equals_stored_json(snapshot_event):
    assert_matches_stored(
        from_json(_SimulationSnapshot, snapshot_event.simulator_state),
        json.loads(snapshot_event.simulator_state),
    )


def test_proposal_snapshot_version_1_equals_stored_json(snapshot_event):
    assert_matches_stored(
        from_json(ProposalServiceSnapshot, snapshot_event.proposal_service_state),
        json.loads(snapshot_event.proposal_service_state),
    )


def test_obstacle_map_snapshot_version_1_equals_stored_json(snapshot_event):
    stored_json = base64.urlsafe_b64decode(json.loads(snapshot_event.proposal_service_state)["scene"])
    assert_matches_stored(from_json(ObstacleMapSnapshot, stored_json), json.loads(stored_json))


def test_summary_json_output_equals_version_1_output():
    expected = load_fixture_json("all_events_summary.json") | {"episode": str(ALL_EVENTS_PATH.absolute())}
    assert select_stored_keys(load_summary_dict(ALL_EVENTS_PATH), expected) == expected


def test_summary_recomputed_from_events_equals_stored_summary():
    with FORKABLE_PATH.open("rb") as file:
        metadata = {record.name: record.metadata for record in make_reader(file).iter_metadata()}
    with EpisodeReader(FORKABLE_PATH) as episode:
        assert_matches_stored(summarize_episode(episode), json.loads(metadata["posedeck.summary"]["json"]))


def test_notes_version_1_equal_stored_json():
    stored_lines = ALL_EVENTS_PATH.with_suffix(".notes.jsonl").read_bytes().splitlines()
    notes = read_notes(ALL_EVENTS_PATH)
    assert [(note.verdict, note.index) for note in notes] == [("failure", 3), ("unjudged", None)]
    for note, line in zip(notes, stored_lines, strict=True):
        assert_matches_stored(note, json.loads(line))


def test_exported_edit_version_1_equals_stored_json():
    line = (FIXTURE_DIRECTORY / "edits.jsonl").read_bytes()
    edit = from_json(PoseEditRecord, line)
    assert (edit.nudge.dz_mm, edit.before.grip_force_n, edit.after.grip_force_n) == (4, 30, 25)
    assert_matches_stored(edit, json.loads(line))


def test_model_request_rebuilt_from_version_1_episode_equals_sent_request():
    with EpisodeReader(MODEL_MESSAGES_PATH) as episode:
        request = build_model_request(
            episode, find_last_prompt_index(episode, episode.find_last_event(ModelCallCompleted).index)
        )
    request_sha256 = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
    assert request_sha256 == "8cd92a4581dae207daa94b3e2ea299686310577f9db898eff532f95b93ebb856"


@pytest.mark.parametrize("decision", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_fork_of_version_1_episode_succeeds(decision, simulated_cell, tmp_path):
    with open_core(simulated_cell) as core:
        ended = core.run_episode(ForkEpisodeCommand(str(FORKABLE_PATH), decision), tmp_path)
    assert (ended.outcome, ended.error_code) == ("success", None)
