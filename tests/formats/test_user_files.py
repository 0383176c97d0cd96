"""Version 1 configuration and data files open with equal values."""

import json
import tomllib

import numpy as np
import pytest

from agents.playbook.store import PlaybookStore
from agents.settings import load_settings
from backend.calibration.store import load_calibration
from backend.domain.campaign import load_campaign
from backend.perception.capture import load_capture, save_capture
from backend.planning.moves_file import load_moves_file
from backend.robot.model import RobotModel
from backend.robot.named_poses import load_named_joints
from backend.teaching.corrections import CorrectionStore
from backend.teaching.taught_pose import compute_hardware_fingerprint
from hardware.sim.tasks.definitions import load_task
from tests.formats.fixture_files import (
    FIXTURE_DIRECTORY,
    TAUGHT_PLAYBOOK_SHA256,
    UNTAUGHT_PLAYBOOK_SHA256,
    assert_matches_stored,
    load_fixture_json,
)

pytestmark = pytest.mark.usefixtures("installed_fixtures")


def load_fixture_toml(relative_path):
    return tomllib.loads((FIXTURE_DIRECTORY / relative_path).read_text("utf-8"))


def test_cell_version_1_equals_stored_toml(real_cell):
    assert_matches_stored(real_cell, load_fixture_toml("real_cell.toml"))


def test_agent_settings_version_1_equal_stored_toml():
    assert_matches_stored(load_settings(), load_fixture_toml("config/agents.toml"))


def test_task_version_1_equals_stored_toml():
    expected = load_fixture_toml("stack.toml")
    expected["objects"]["red cube"]["colour"] = [205, 45, 45]
    expected["objects"]["green cube"]["colour"] = [50, 165, 75]
    assert_matches_stored(load_task(FIXTURE_DIRECTORY / "stack.toml"), expected)


def test_moves_version_1_equal_stored_json(simulated_cell):
    (move,), obstacle_points = load_moves_file(FIXTURE_DIRECTORY / "moves.json", RobotModel(simulated_cell))
    assert_matches_stored(move, load_fixture_json("moves.json")["moves"][0])
    assert obstacle_points.tolist() == [[0.6, 0.2, 0.1], [0.6, 0.25, 0.1]]


def test_capture_version_1_saved_again_only_adds_robot_to_camera_file(tmp_path, simulated_cell):
    save_capture(load_capture(FIXTURE_DIRECTORY / "capture"), tmp_path, RobotModel(simulated_cell))
    camera_file = json.loads((tmp_path / "camera.json").read_bytes())
    assert camera_file.pop("robot")["arm"] == "panda"
    assert camera_file == load_fixture_json("capture/camera.json")


def test_calibration_version_1_equals_stored_json(real_cell):
    assert_matches_stored(load_calibration(real_cell), load_fixture_json("config/calibration/bench.json"))


def test_campaign_version_1_equals_stored_json():
    stored = load_fixture_json("data/campaigns/20261201-stack/campaign.json")
    assert_matches_stored(load_campaign("20261201-stack"), stored)


def test_named_poses_version_1_equal_stored_json(real_cell):
    expected_q = load_fixture_json("data/poses/bench.json")["poses"]["above bin"]
    np.testing.assert_array_equal(load_named_joints(RobotModel(real_cell), "above bin"), expected_q)


def test_correction_version_1_equals_stored_json():
    (correction,) = CorrectionStore().load_recent_corrections()
    assert_matches_stored(correction, load_fixture_json("data/corrections/20261201-100000-p1.json"))
    np.testing.assert_allclose(correction.translation_m, (0, 0, 0.004), atol=1e-9)


def test_playbook_version_1_equals_stored_json():
    playbook = PlaybookStore().get_playbook(TAUGHT_PLAYBOOK_SHA256)
    assert_matches_stored(
        playbook, load_fixture_json(f"data/playbooks/versions/{TAUGHT_PLAYBOOK_SHA256}.json")
    )
    assert [(pose.primitive_name, pose.allows_drop) for pose in playbook.taught_poses] == [
        ("grasp", False),
        ("place", True),
    ]


def test_playbook_activation_version_1_keeps_history_and_frozen_flag():
    playbooks = PlaybookStore()
    assert playbooks.get_active_playbook().sha256 == TAUGHT_PLAYBOOK_SHA256
    assert playbooks.get_playbook("previous").sha256 == UNTAUGHT_PLAYBOOK_SHA256
    assert playbooks.is_frozen


def test_playbook_note_version_1_equals_stored_json():
    (version,) = (
        version for version in PlaybookStore().list_versions() if version.sha256 == TAUGHT_PLAYBOOK_SHA256
    )
    assert_matches_stored(version, load_fixture_json(f"data/playbooks/notes/{TAUGHT_PLAYBOOK_SHA256}.json"))


def test_taught_pose_version_1_with_same_tool_reports_no_change(simulated_cell):
    fingerprint = compute_hardware_fingerprint(RobotModel(simulated_cell), "")
    assert [
        fingerprint.list_changes(pose.fingerprint)
        for pose in PlaybookStore().get_active_playbook().taught_poses
    ] == [(), ()]


def test_taught_pose_version_1_with_other_tool_reports_tool_change(real_cell):
    assert compute_hardware_fingerprint(RobotModel(real_cell), "").list_changes(
        PlaybookStore().get_active_playbook().taught_poses[0].fingerprint
    ) == ("tool",)
