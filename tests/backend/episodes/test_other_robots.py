"""An episode of an arm whose URDF has been deleted: its robot, exports, what-if and fork."""

import json
import shutil
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

from app.core.application_core import open_core
from app.core.fork_point import load_fork_point
from app.core.offline_core import open_offline_core
from app.ipc.launch_options import LaunchOptions
from backend.common.errors import InputError
from backend.common.geometry import make_axis_rotation, make_rpy_rotation, make_transform
from backend.config.cell import load_cell
from backend.episodes.analysis.summary import load_summary_dict
from backend.episodes.export.signals import format_signals_csv
from backend.episodes.fork_requirements import check_fork_cell, check_fork_files
from backend.episodes.reader import EpisodeReader
from backend.episodes.robot_description import compute_link_transforms, format_urdf
from backend.events.commands import ForkEpisodeCommand
from backend.events.robot import CellOpened, ProposalShown
from backend.robot.model import RobotModel
from backend.robot.named_poses import save_named_pose
from tests.support.command_line import invoke_command
from tests.support.episode_builder import EpisodeBuilder
from tests.support.urdf_samples import format_arm_urdf, get_shipped_robot, write_arm_cell
from tests.support.user_directories import isolate_user_directories
from widgets.replay.episode_player import EpisodePlayer
from widgets.state.timeline_history import JOINT_COLUMNS

CELL_TOML = """home_q = [0, 0.2, -1.2, 0, 1.7, 0]
[gripper]
model = "robotiq_2f85"
[cameras.front]
kind = "mujoco"
width = 160
height = 120
position_m = [1.15, -0.24, 0.60]
look_at_m = [0.47, 0.0, 0.18]
[[clear]]
min_m = [-1, -1, 0]
max_m = [1, 1, 2]
"""


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Record one joint move of the sample arm, and delete its URDF."""
    urdf_directory = tmp_path_factory.mktemp("arm")
    cell = load_cell(write_arm_cell(urdf_directory, format_arm_urdf(), CELL_TOML))
    with isolate_user_directories(), open_core(cell) as core:
        robot = core.proposal_service.robot
        core.episode_manager.output_directory = tmp_path_factory.mktemp("episodes")
        core.episode_manager.reset_task("press-button", 0)
        save_named_pose(robot, "left", robot.arm.home_q + 0.05)
        core.episode_manager.begin_manual_episode("outside")
        core.proposal_service.world_model.capture_observation()
        proposal = core.proposal_service.propose_named_pose("left", "outside")
        assert core.supervisor.execute_proposal(proposal, threading.Event()).execution_result.is_completed
        path = Path(core.episode_manager.end_manual_episode().path)
    shutil.rmtree(urdf_directory)
    with EpisodeReader(path) as episode:
        yield SimpleNamespace(path=path, robot=robot, episode=episode)


def test_episode_without_urdf_has_its_robot(recording):
    assert recording.episode.robot == recording.robot
    assert load_summary_dict(recording.path)["robot"] == "sample with robotiq_2f85"


def test_replay_plots_six_joints(recording):
    player = EpisodePlayer(recording.episode)
    player.load_plot_samples(60)
    player.seek_to_position(player.timeline.duration_s)
    assert player.state.cell_status.robot == recording.robot
    joints_deg = player.state.episode.history.get_signals()[-1, JOINT_COLUMNS]
    np.testing.assert_allclose(joints_deg, [*np.degrees(recording.robot.arm.home_q + 0.05), np.nan], atol=0.5)


def test_csv_has_six_joints_and_their_tcp(recording):
    header, *_, last_row = format_signals_csv(recording.episode, lambda _: None).splitlines()
    cells = dict(zip(header.split(","), last_row.split(","), strict=True))
    T_base_tcp = recording.robot.compute_tcp_pose(recording.robot.arm.home_q + 0.05)
    assert "q7_rad" not in cells
    assert [float(cells[f"tcp_{axis}_m"]) for axis in "xyz"] == pytest.approx(T_base_tcp[:3, 3], abs=0.003)


def test_lerobot_export_names_robot_and_six_joints(recording, tmp_path):
    invoke_command("export", recording.path, "--format", "lerobot", "--out", tmp_path / "set")
    info = json.loads((tmp_path / "set" / "meta" / "info.json").read_bytes())
    assert (info["robot_type"], info["features"]["action"]["shape"]) == ("sample_robotiq_2f85", [7])


def test_what_if_restores_a_valid_proposal(recording, monkeypatch):
    monkeypatch.setattr("app.core.offline_core.warm_up_kernels", lambda _: None)
    entries = []
    open_offline_core(LaunchOptions(recorded_decision=(recording.path, 1)), entries.append, lambda _: None)
    events = {type(entry.event): entry.event for entry in entries}
    assert events[CellOpened].build_robot() == recording.robot
    assert events[ProposalShown].proposal.is_valid


def test_fork_needs_the_urdf_at_any_path(recording, tmp_path):
    assert recording.robot.cell.arm.urdf in check_fork_files(recording.episode.robot)
    moved_robot = RobotModel(load_cell(write_arm_cell(tmp_path, format_arm_urdf(), CELL_TOML)))
    assert load_fork_point(ForkEpisodeCommand(str(recording.path), 1), moved_robot).simulator_state
    edited_text = format_arm_urdf().replace('xyz="0 0 0.4"', 'xyz="0 0 0.42"')
    edited_robot = RobotModel(load_cell(write_arm_cell(tmp_path, edited_text, CELL_TOML)))
    assert "another arm" in check_fork_cell(recording.episode.robot, edited_robot)


@pytest.mark.parametrize("changes", [{"arm_json": '{"version": 1}'}, {"arm_model": "ur5", "arm_json": ""}])
def test_reader_with_malformed_arm_raises_input_error(recording, tmp_path, monkeypatch, changes):
    started_event = replace(recording.episode.started_event, **changes)
    monkeypatch.setattr("tests.support.episode_builder.EpisodeStarted", lambda *_, **__: started_event)
    with monkeypatch.context() as patch:
        patch.setattr(type(started_event), "build_robot", lambda _: get_shipped_robot("panda"))
        path = EpisodeBuilder(tmp_path).end_episode()
    with pytest.raises(InputError, match="description of its arm"):
        EpisodeReader(path)


@pytest.mark.parametrize("cell_name", ["panda", "ur5", "gen3", "sample"])
def test_viewer_urdf_posed_by_joint_states_equals_recorded_transforms(recording, cell_name):
    robot = recording.robot if cell_name == "sample" else get_shipped_robot(cell_name)
    q = np.linspace(0.3, -1.1, robot.arm.joint_count)
    positions = dict(zip(robot.arm.joint_names, q, strict=True))
    positions[robot.gripper.joint_name] = robot.gripper.compute_joint_position(0.03)
    transforms = {child: T for _, child, T in compute_link_transforms(robot, q, 0.03)}
    joints = {joint.get("name"): joint for joint in ElementTree.fromstring(format_urdf(robot)).iter("joint")}

    def parse_vector(joint, tag, key):
        return np.array(joint.find(tag).get(key).split(), float)

    for name, position in positions.items():
        joint = joints[name]
        axis = parse_vector(joint, "axis", "xyz")
        T_motion = (
            make_transform(axis * position)
            if joint.get("type") == "prismatic"
            else make_transform(rotation=make_axis_rotation(axis, position))
        )
        rotation = make_rpy_rotation(*parse_vector(joint, "origin", "rpy"))
        T_parent_link = make_transform(parse_vector(joint, "origin", "xyz"), rotation) @ T_motion
        np.testing.assert_allclose(T_parent_link, transforms[joint.find("child").get("link")], atol=1e-4)
