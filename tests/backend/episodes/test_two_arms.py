"""An episode of two different arms: its samples, viewers' topics, exports, diagnosis and fork."""

import csv
import json
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from mcap.reader import make_reader

from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.config.cell import load_cell
from backend.episodes.analysis.diagnosis import diagnose_episode
from backend.episodes.export.lerobot import write_dataset
from backend.episodes.export.signals import format_signals_csv
from backend.episodes.fork_requirements import check_fork_cell
from backend.episodes.reader import EpisodeReader
from backend.episodes.robot_description import list_link_names
from backend.events.robot import MotionStarted, StopLatched
from backend.robot.model import RobotModel
from tests.support.two_arm_episode import (
    FORCES_N,
    MIXED_CELL,
    RIGHT_SPEED_RAD_S,
    MixedEpisodeBuilder,
    build_manipulator_proposal,
    record_right_arm_move,
)


@pytest.fixture(scope="module")
def episode(tmp_path_factory):
    with EpisodeReader(record_right_arm_move(tmp_path_factory.mktemp("episodes"))) as reader:
        yield reader


def test_episode_restores_both_robots(episode):
    assert episode.robot.cell_robots == RobotModel(MIXED_CELL).cell_robots


def test_episode_without_second_arm_is_invalid(episode):
    with pytest.raises(ValueError, match="right"):
        replace(episode.started_event, other_arms={}).build_robot()


def test_samples_are_found_by_manipulator(episode):
    samples = episode.find_robot_samples(0.5)
    assert {name: sample.arm.force_n[2] for name, sample in samples.items()} == FORCES_N
    assert [len(sample.arm.q) for _, sample in episode.iter_robot_samples(manipulator="right")] == [6] * 20


def test_viewer_topics_and_frames_are_distinct(episode):
    with episode.path.open("rb") as file:
        topics = {channel.topic for channel in make_reader(file).get_summary().channels.values()}
    streams = ("joint_states", "wrench", "robot_description")
    assert {f"/manipulators/{name}/{stream}" for name in FORCES_N for stream in streams} <= topics
    for name, robot in episode.robot.cell_robots.items():
        assert all(link_name.startswith(f"{name}/") for link_name in list_link_names(robot))


def test_csv_has_rows_of_each_manipulator_in_the_cell_frame(episode):
    rows = list(csv.DictReader(format_signals_csv(episode, lambda _: None).splitlines()))
    left_row, right_row = rows[18:20]
    right_q = episode.find_robot_sample(float(right_row["time_s"]), "right").arm.q
    expected_m = episode.robot.cell_robots["right"].compute_tcp_pose(right_q)[:3, 3]
    assert [row["manipulator"] for row in rows] == ["left", "right"] * 20
    assert (left_row["proposal"], right_row["proposal"], right_row["q7_rad"]) == ("", "p1", "")
    assert [float(right_row[f"tcp_{axis}_m"]) for axis in "xyz"] == pytest.approx(expected_m, abs=1e-5)


def test_lerobot_export_concatenates_arms_and_keeps_motion_of_second(episode, tmp_path):
    summary = write_dataset([episode.path], tmp_path, 10, False, lambda _: None)
    names = json.loads((tmp_path / "meta" / "info.json").read_bytes())["features"]["action"]["names"]
    table = pq.read_table(tmp_path / "data" / "chunk-000" / "file-000.parquet").to_pydict()
    steps = dict(zip(names, np.subtract(table["action"][2], table["observation.state"][2]), strict=True))
    assert (summary.frame_count, len(names)) == (10, 15)
    assert {name: step for name, step in steps.items() if step} == pytest.approx(
        {"right_joint1.pos": RIGHT_SPEED_RAD_S / 10}, abs=1e-6
    )


@pytest.mark.parametrize(("peak_forces_n", "cause"), [((0.0, 90.0), "collision"), ((90.0, 0.0), "intrusion")])
def test_diagnosis_reads_force_of_moving_arm_only(tmp_path, peak_forces_n, cause):
    builder = MixedEpisodeBuilder(tmp_path)
    builder.peak_forces_n = peak_forces_n
    builder.record_approval_request(build_manipulator_proposal(builder.right_robot))
    builder.emit(MotionStarted("p1", "transit"))
    builder.advance_time(0.05)
    builder.emit(StopLatched(Refusal(RefusalCode.INTRUSION, "In the path.", segment_name="transit"), True))
    with EpisodeReader(builder.end_episode("stopped")) as stopped_episode:
        assert diagnose_episode(stopped_episode).primary_finding.cause == cause


def test_fork_needs_same_second_manipulator(episode):
    left, right = MIXED_CELL.manipulators.values()
    moved_right = right.model_copy(update={"base": right.base.model_copy(update={"yaw_deg": 0.0})})
    moved_cell = MIXED_CELL.model_copy(update={"manipulators": {"left": left, "right": moved_right}})
    causes = [
        check_fork_cell(episode.robot, RobotModel(cell)) for cell in (MIXED_CELL, moved_cell, load_cell())
    ]
    assert [bool(cause) for cause in causes] == [False, True, True]
