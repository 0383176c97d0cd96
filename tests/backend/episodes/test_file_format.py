"""Every release must read format-1.mcap, a simulated stack-cube with one nudge. Never regenerate it."""

import contextlib
from pathlib import Path

import pytest

from backend.episodes import file_format
from backend.episodes.analysis.decisions import extract_decisions, find_observation, find_pose_card
from backend.episodes.analysis.summary import load_summary_dict
from backend.episodes.catalog import load_catalog_entry
from backend.episodes.export.pose_edits import build_pose_edit_records
from backend.episodes.mcap_chunks import McapChunkReader
from backend.episodes.reader import EpisodeReader
from backend.events.robot import (
    MotionFinished,
)

EPISODE_PATH = Path(__file__).with_name("format-1.mcap")


@pytest.fixture
def episode():
    with EpisodeReader(EPISODE_PATH) as reader:
        yield reader


@pytest.fixture
def grasp_end_s(episode):
    return next(episode.iter_events(MotionFinished)).time_s


def test_version_1_episode_decodes_every_stored_event_type(episode):
    with contextlib.closing(McapChunkReader(EPISODE_PATH)) as chunk_reader:
        event_topics = [
            topic for topic in chunk_reader.topics if topic.startswith(file_format.EVENT_TOPIC_PREFIX)
        ]
    stored_names = {topic.split("/")[2] for topic in event_topics}
    decoded_names = {episode.load_event_with_images(index).stored_name for index in range(len(episode))}
    assert decoded_names == stored_names - {"Filmed", "RobotSampled"}


def test_version_1_episode_summary_has_recorded_values():
    summary = load_summary_dict(EPISODE_PATH)
    assert (summary["outcome"], summary["motions"]) == ("success", 2)
    assert load_catalog_entry(EPISODE_PATH).summary.task == "stack-cube"


def test_version_1_episode_decisions_have_titles_and_results(episode):
    decisions = [(decision.title, decision.result) for decision in extract_decisions(episode)]
    assert decisions == [("1. Grasp", "held"), ("2. Place", "released")]


def test_version_1_episode_exports_its_pose_edit(episode):
    (record,) = build_pose_edit_records(episode)
    assert (record.nudge.dz_mm, record.reason) == (2, "A little higher.")


def test_version_1_episode_decision_has_card_and_depth_images(episode):
    decision = extract_decisions(episode)[0]
    assert find_pose_card(episode, decision).image.ndim == 3
    assert find_observation(episode, decision.request_index).get_frame("front").depth.shape == (240, 320)


def test_version_1_episode_video_decodes(episode, grasp_end_s):
    assert episode.decode_video_frame("wrist", grasp_end_s).color.shape == (240, 320, 3)


def test_version_1_episode_robot_sample_has_grasp_width(episode, grasp_end_s):
    assert episode.find_robot_sample(grasp_end_s).gripper.width_m == pytest.approx(0.04, abs=0.001)
