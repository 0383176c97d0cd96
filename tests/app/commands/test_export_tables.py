"""Tests of `posedeck export --format csv` and `--format lerobot`."""

import csv
import json
import os
import signal
import subprocess
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq
import pytest

from app.core.application_core import open_core
from backend.common.errors import InputError
from backend.common.geometry import Nudge
from backend.episodes.export import lerobot
from backend.episodes.notes import add_note
from backend.events.commands import RunEpisodeCommand
from backend.events.robot import ProposalShown
from tests.support.command_line import invoke_command, invoke_json_command
from tests.support.episode_builder import (
    EpisodeBuilder,
    build_episode_proposal,
    build_robot_sample,
    compute_frame_brightness,
    record_pick_and_place,
)
from tests.support.sample_data import apply_nudge
from tests.support.supervisor_harness import get_low_resolution_cell

pytestmark = pytest.mark.xdist_group("export_tables")

VERSION_1_PATH = Path(__file__).parents[2] / "formats/version_1/episodes/forkable.mcap"
READER_SCRIPT_PATH = Path(__file__).parents[2] / "support/lerobot_reader.py"
FRONT_KEY = "observation.images.front"


def record_corrected_episode(directory):
    """Record a motion of the agent, a pause of 3 s, and a motion that the operator nudged. It fails."""
    builder = EpisodeBuilder(directory, "corrected", instruction="=Stack “it”.")
    builder.record_motion(build_episode_proposal("p2"))
    resting_sample = build_robot_sample(builder.time_s)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("tests.support.episode_builder.build_robot_sample", lambda _: resting_sample)
        builder.advance_time(3)
    proposal = build_episode_proposal("p1")
    revision = apply_nudge(proposal, Nudge(5))
    builder.record_approval_request(proposal)
    builder.emit(ProposalShown(revision, "operator"))
    builder.record_execution(revision)
    return builder.end_episode("failure")


@pytest.fixture(scope="module")
def episode_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("episodes")
    return record_pick_and_place(directory), record_corrected_episode(directory)


def export_dataset(directory, *arguments):
    return invoke_json_command("export", *arguments, "--format", "lerobot", "--out", directory)


def read_columns(directory, relative_path="data/chunk-000/file-000.parquet"):
    return {
        name: np.array(values)
        for name, values in pq.read_table(directory / relative_path).to_pydict().items()
    }


def read_episode_rows(directory):
    return pq.read_table(directory / "meta/episodes/chunk-000/file-000.parquet").to_pylist()


@pytest.fixture(scope="module")
def dataset_directory(episode_paths, tmp_path_factory):
    directory = tmp_path_factory.mktemp("datasets") / "set"
    export_dataset(directory, episode_paths[0].parent, episode_paths[0])
    return directory


def test_dataset_of_directory_indexes_each_episode_once(dataset_directory):
    first_row, second_row = read_episode_rows(dataset_directory)
    info = json.loads((dataset_directory / "meta/info.json").read_text())
    second_columns = read_columns(dataset_directory, "data/chunk-000/file-001.parquet")
    assert (first_row["success"], second_row["success"], second_row["tasks"]) == (
        True,
        False,
        ["=Stack “it”."],
    )
    assert second_columns["index"].tolist() == list(range(first_row["length"], info["total_frames"]))
    assert (info["fps"], info["total_episodes"], info["total_tasks"]) == (10, 2, 2)


def test_dataset_action_is_next_state(dataset_directory):
    columns = read_columns(dataset_directory)
    expected_q = [build_robot_sample(0.05 + time_s).arm.q for time_s in columns["timestamp"]]
    assert columns["observation.state"][:, :7] == pytest.approx(np.array(expected_q), abs=1e-5)
    assert columns["action"][:-1] == pytest.approx(columns["observation.state"][1:])


def test_dataset_success_marks_only_last_frame(dataset_directory):
    columns = read_columns(dataset_directory)
    assert np.flatnonzero(columns["next.success"]).tolist() == [len(columns["index"]) - 1]


def test_dataset_intervention_marks_only_nudged_motion(dataset_directory):
    flags = read_columns(dataset_directory, "data/chunk-000/file-001.parquet")["intervention"]
    assert not read_columns(dataset_directory)["intervention"].any()
    assert not flags[:12].any()
    assert flags[-10:].all()


def test_dataset_with_keep_pauses_has_frames_of_pause(episode_paths, dataset_directory, tmp_path):
    frame_count = export_dataset(tmp_path / "set", episode_paths[1], "--keep-pauses")["frames"]
    assert frame_count == 50
    assert frame_count - read_episode_rows(dataset_directory)[1]["length"] == pytest.approx(25, abs=1)


def test_dataset_video_has_image_of_each_frame_time(episode_paths, tmp_path):
    result = export_dataset(tmp_path, episode_paths[0], "--fps", 20)
    with av.open(tmp_path / f"videos/{FRONT_KEY}/chunk-000/file-000.mp4") as container:
        levels = [frame.to_ndarray(format="rgb24").mean() for frame in container.decode(video=0)]
    assert len(levels) == result["frames"]
    expected_levels = [compute_frame_brightness(tenths / 10) for tenths in range(1, 21)]
    assert levels[1::2] == pytest.approx(expected_levels, abs=3.4)
    assert len(result["warnings"]) == 1  # the video has only 10 frames a second


def test_dataset_with_operator_verdict_overrides_outcome(tmp_path):
    path = record_pick_and_place(tmp_path)
    add_note(path, verdict="failure")
    export_dataset(tmp_path / "set", path)
    assert not read_columns(tmp_path / "set")["next.success"].any()


def test_dataset_with_other_cameras_is_refused_without_output(episode_paths, tmp_path):
    other_path = record_pick_and_place(tmp_path, shape=(120, 200))
    with pytest.raises(InputError, match="200×120"):
        export_dataset(tmp_path / "set", episode_paths[0], other_path)
    assert list(tmp_path.iterdir()) == [other_path]


def test_dataset_with_episode_without_video_skips_it(episode_paths, tmp_path):
    empty_path = EpisodeBuilder(tmp_path).end_episode()
    result = export_dataset(tmp_path / "set", empty_path, episode_paths[0])
    assert result["episodes"] == [str(episode_paths[0])]
    assert str(empty_path) in result["warnings"][0]


@pytest.mark.parametrize("user_file_name", ["notes.txt", "meta/modality.json"])
def test_dataset_with_overwrite_keeps_directory_with_other_files(episode_paths, tmp_path, user_file_name):
    export_dataset(tmp_path, episode_paths[0])
    with pytest.raises(InputError, match="--overwrite"):
        export_dataset(tmp_path, episode_paths[1])
    export_dataset(tmp_path, episode_paths[1], "--overwrite")
    (tmp_path / user_file_name).write_text("user data")
    with pytest.raises(InputError):
        export_dataset(tmp_path, episode_paths[0], "--overwrite")
    assert read_episode_rows(tmp_path)[0]["episode_id"] == "corrected"


def test_dataset_in_working_directory_is_refused(episode_paths, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="working directory"):
        export_dataset(".", episode_paths[0])
    assert Path.cwd() == tmp_path


def test_dataset_export_on_sigterm_keeps_previous_dataset(episode_paths, tmp_path, monkeypatch):
    export_dataset(tmp_path / "set", episode_paths[0])
    monkeypatch.setattr(lerobot, "_compute_statistics", lambda _: signal.raise_signal(signal.SIGTERM))
    result = invoke_command(
        "export", episode_paths[1], "--format", "lerobot", "--out", tmp_path / "set", "--overwrite"
    )
    assert result.exit_code != 0
    assert [path.name for path in tmp_path.iterdir()] == ["set"]
    assert read_episode_rows(tmp_path / "set")[0]["episode_id"] == "scripted"


def test_dataset_of_version_1_episode_commands_grip(tmp_path):
    export_dataset(tmp_path, VERSION_1_PATH)
    columns = read_columns(tmp_path)
    is_gripping = columns["action"][:, -1] == 0
    assert np.count_nonzero(np.diff(is_gripping)) == 2
    assert np.median(columns["observation.state"][is_gripping, -1]) == pytest.approx(0.04, abs=0.006)


@pytest.mark.slow
def test_dataset_of_episode_recorded_for_training_has_its_rate(tmp_path):
    cell = get_low_resolution_cell()
    cell = cell.model_copy(update={"cameras": {"front": cell.cameras["front"]}}).with_video_fps(15)
    with open_core(cell) as core:
        ended_event = core.run_episode(RunEpisodeCommand("stack-cube", 0, agent="builtin"), tmp_path)
    result = export_dataset(tmp_path / "set", ended_event.path)
    assert (result["fps"], result["warnings"]) == (15, [])


@pytest.mark.skipif("POSEDECK_LEROBOT_PYTHON" not in os.environ, reason="needs an environment with lerobot")
def test_dataset_opens_in_lerobot(dataset_directory):
    command = [os.environ["POSEDECK_LEROBOT_PYTHON"], READER_SCRIPT_PATH, dataset_directory]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])
    assert result["frames"] == sum(row["length"] for row in read_episode_rows(dataset_directory))
    assert result["tasks"] == ["=Stack “it”.", "Put the cube in the bowl."]


def read_csv_rows(episode_path, directory):
    invoke_command("export", episode_path, "--out", directory / "signals.csv")
    with (directory / "signals.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_csv_has_one_row_for_each_sample(episode_paths, tmp_path):
    rows = read_csv_rows(episode_paths[1], tmp_path)
    assert [row["intervention"] for row in rows] == ["0"] * 80 + ["1"] * 20
    row = rows[9]
    assert (row["time_s"], row["force_z_n"], row["proposal"], row["segment"]) == (
        "0.5",
        "0.5",
        "p2",
        "transit",
    )
    assert float(row["q1_rad"]) == pytest.approx(0.5 * np.sin(0.5), abs=1e-6)


def test_csv_of_version_1_episode_leaves_unrecorded_signals_empty(tmp_path):
    row = read_csv_rows(VERSION_1_PATH, tmp_path)[0]
    assert (row["torque_x_nm"], row["joint_torque1_nm"], row["unix_time_s"]) == ("", "", "")
    assert float(row["tcp_qx"]) == pytest.approx(1, abs=0.01)
