import json
import threading

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from mcap.reader import make_reader

from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import PoseCard
from backend.episodes import codecs, recorder, storage
from backend.episodes.reader import EpisodeReader
from backend.events.conversation import (
    AgentMessageSent,
    TextStreamed,
)
from backend.events.robot import (
    ApprovalDecided,
    NoticePosted,
    ObservationCaptured,
    PoseCardRendered,
    StopLatched,
    VideoFrameCaptured,
)
from tests.support.episode_builder import (
    EpisodeBuilder,
    build_episode_proposal,
    build_timed_frame,
    compute_frame_brightness,
    record_pick_and_place,
)


def decode_with_embedded_schema(schema, channel, message):
    if channel.message_encoding == "json":
        return json.loads(message.data)
    pool = descriptor_pool.DescriptorPool()
    for file_descriptor in descriptor_pb2.FileDescriptorSet.FromString(schema.data).file:
        pool.Add(file_descriptor)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(schema.name)).FromString(message.data)


def test_finished_episode_decodes_with_standard_mcap_reader(tmp_path):
    with record_pick_and_place(tmp_path).open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        assert next(reader.iter_metadata()).metadata == {"format_version": "4", "clock_offset_ns": "0"}
        last_messages = {
            schema.name: decode_with_embedded_schema(schema, channel, message)
            for schema, channel, message in reader.iter_messages()
            if channel.message_encoding != "cdr"  # decoded in test_viewer_topics.py
        }
    assert last_messages["posedeck.EpisodeEnded"]["outcome"] == "success"
    assert last_messages["foxglove.CompressedVideo"].format == "h264"
    assert last_messages["foxglove.CompressedImage"].data.startswith(b"\x89PNG")
    assert last_messages["foxglove.CameraCalibration"].K[0] == 160
    assert last_messages["foxglove.PoseInFrame"].pose.position.y == 0.2
    assert last_messages["foxglove.FrameTransform"].parent_frame_id == "base"
    assert len(last_messages["foxglove.JointStates"].joints) == 9


@pytest.fixture(scope="module")
def recorded_events(tmp_path_factory):
    """Return the events up to the second decision of an episode with two cameras of odd image size."""
    path = record_pick_and_place(
        tmp_path_factory.mktemp("events"), cameras=("front", "side"), shape=(121, 161)
    )
    with EpisodeReader(path) as episode:
        return [entry.event for entry in episode.load_events_until_decision(2)]


def test_recorded_events_keep_emission_order(recorded_events):
    decision_names = ["Observed", "Proposed", "ApprovalAsked", "Snapshotted"]
    motion_names = ["Decided", "MotionStarted", "Executed"]
    expected_names = ["EpisodeStarted", *decision_names, *motion_names, *decision_names]
    assert [event.stored_name for event in recorded_events] == expected_names


def test_recorded_snapshot_keeps_binary_state(recorded_events):
    assert recorded_events[-1].simulator_state == b"world"


def test_recorded_observation_keeps_exact_depth_and_approximate_color(recorded_events):
    expected_frame = build_timed_frame(1.0, "side", (121, 161))
    frame = recorded_events[-4].observation.get_frame("side")
    np.testing.assert_array_equal(frame.depth, expected_frame.depth)
    np.testing.assert_array_equal(frame.T_base_camera, expected_frame.T_base_camera)
    np.testing.assert_allclose(frame.color, expected_frame.color, atol=2)


def test_recorder_with_unrecorded_event_type_skips_it(tmp_path):
    builder = EpisodeBuilder(tmp_path)
    builder.emit(TextStreamed("c1", "Partial output"))
    with EpisodeReader(builder.end_episode()) as episode:
        assert episode.get_event_indices(TextStreamed) == []


@pytest.fixture
def video_episode(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_FRAMES_BEHIND", 1000)  # drop no frame under CPU load
    builder = EpisodeBuilder(tmp_path)
    builder.advance_time(5)
    with EpisodeReader(builder.end_episode()) as episode:
        yield episode


SEEK_TIMES_S = [tenths / 10 for tenths in (*np.random.default_rng(0).integers(1, 51, 30), 7, 7, 8, 9)]


def test_video_seek_in_any_order_returns_preceding_frame(video_episode):
    for time_s in SEEK_TIMES_S:
        brightness = int(video_episode.decode_video_frame("front", time_s + 0.03).color[60, 80, 0])
        assert brightness == pytest.approx(compute_frame_brightness(time_s), abs=3)


def test_robot_sample_seek_in_any_order_returns_preceding_sample(video_episode):
    for time_s in SEEK_TIMES_S:
        assert video_episode.find_robot_sample(time_s + 0.03).arm.time_s == time_s


def test_video_seek_before_start_returns_first_frame(video_episode):
    assert video_episode.decode_video_frame("front", 0).time_s == 0.1


def test_video_seek_with_unknown_camera_returns_none(video_episode):
    assert video_episode.decode_video_frame("missing", 1) is None


def test_recorded_safety_stop_keeps_exact_depth_frames(tmp_path):
    builder = EpisodeBuilder(tmp_path)
    builder.advance_time(2)
    expected_frames = tuple(build_timed_frame(tenths / 10) for tenths in range(21))
    builder.emit(StopLatched(Refusal(RefusalCode.UNEXPECTED_FORCE, "41 N."), True, expected_frames))
    with EpisodeReader(builder.end_episode("stopped")) as episode:
        stop_index = episode.find_last_event(StopLatched).index
        frames = episode.load_event_with_images(stop_index).frames
        for frame, expected_frame in zip(frames, expected_frames, strict=True):
            np.testing.assert_array_equal(frame.depth, expected_frame.depth)
        np.testing.assert_array_equal(
            episode.load_frames_at(stop_index, 1.25)[0].depth, expected_frames[12].depth
        )


def test_recorded_pose_card_keeps_image(tmp_path):
    builder = EpisodeBuilder(tmp_path)
    image = np.full((42, 100, 3), 90, np.uint8)
    builder.emit(PoseCardRendered(PoseCard("p1", image, (), ("Passes.",))))
    with EpisodeReader(builder.end_episode()) as episode:
        card = episode.load_event_with_images(episode.find_last_event(PoseCardRendered).index).card
    np.testing.assert_allclose(card.image.astype(int), image, atol=2)


@pytest.fixture
def stalled_recording(tmp_path, monkeypatch):
    """Yield a builder whose encoder is blocked behind a full queue, and the event that unblocks it."""
    unblock_event = threading.Event()
    encode_depth = codecs.encode_depth
    monkeypatch.setattr(codecs, "encode_depth", lambda depth: unblock_event.wait(60) and encode_depth(depth))
    builder = EpisodeBuilder(tmp_path)
    builder.record_observation()
    for _ in range(3 * recorder.MAX_QUEUED_FRAMES):
        builder.tick_count += 1
        builder.emit(VideoFrameCaptured(build_timed_frame(builder.time_s)))
    builder.record_approval_request(build_episode_proposal("p1"))
    builder.emit(ApprovalDecided("p1", "approved", "operator"))
    builder.recorder.sync_to_disk()
    yield builder, unblock_event
    unblock_event.set()
    builder.recorder.close()


def load_last_observation(episode):
    return episode.load_event_with_images(episode.find_last_event(ObservationCaptured).index).observation


def test_sync_with_stalled_encoder_writes_approval_before_images(stalled_recording):
    builder, _ = stalled_recording
    with EpisodeReader(builder.path) as episode:
        assert episode.find_last_event(ApprovalDecided).event.answer == "approved"
        assert load_last_observation(episode).frames == ()


def test_recorder_after_encoder_stall_keeps_observation_and_drops_excess_video(stalled_recording):
    builder, unblock_event = stalled_recording
    unblock_event.set()
    with EpisodeReader(builder.end_episode()) as episode:
        assert len(load_last_observation(episode).frames) == 1
        assert episode.decode_video_frame("front", 99).time_s == recorder.MAX_QUEUED_FRAMES / 20


def test_recorder_after_write_error_raises_from_sync_and_close(tmp_path, monkeypatch):
    def raise_disk_full():
        raise OSError(28, "No space left on device")

    builder = EpisodeBuilder(tmp_path)
    builder.recorder.sync_to_disk()
    monkeypatch.setattr(builder.recorder._mcap_writer, "flush", raise_disk_full)
    builder.emit(ApprovalDecided("p1", "approved", "operator"))
    for action in (builder.recorder.sync_to_disk, builder.recorder.close):
        with pytest.raises(OSError, match="No space left"):
            action()
    with EpisodeReader(builder.path) as episode:
        assert episode.ended_event is None


def test_recorder_with_invalid_unicode_replaces_only_that_event_with_notice(tmp_path):
    builder = EpisodeBuilder(tmp_path)
    builder.emit(AgentMessageSent("c1", "lone surrogate: \ud800"), AgentMessageSent("c1", "valid"))
    with EpisodeReader(builder.end_episode()) as episode:
        notice = episode.find_last_event(NoticePosted).event
        assert [record.event.text for record in episode.iter_events(AgentMessageSent)] == ["valid"]
    assert notice.level == "error"
    assert AgentMessageSent.stored_name in notice.text


def test_recorder_with_low_disk_space_stops_video_but_keeps_observations(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "get_free_bytes", lambda directory: 120_000_000)
    with EpisodeReader(record_pick_and_place(tmp_path)) as episode:
        assert episode.video_cameras == []
        assert episode.find_last_event(NoticePosted).event.level == "warning"
        assert load_last_observation(episode).frames
