"""Calibrations of other tools: their formats, and their verification in a simulated frame."""

import contextlib
import json
import math
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from app.terminal import calibration_import
from backend.calibration.drift import check_camera_drift
from backend.calibration.foreign_formats import load_foreign_calibration
from backend.calibration.store import load_calibration
from backend.calibration.verification import verify_camera_pose
from backend.common.errors import InputError
from backend.common.geometry import (
    compute_rpy,
    convert_rotation_to_quaternion,
    make_axis_rotation,
    make_look_at_transform,
    make_transform,
)
from backend.perception.pose_conventions import T_LINK_OPTICAL
from tests.support.command_line import invoke_command, invoke_json_command
from tests.support.perception_scenes import ROBOT, observe_scene
from tests.support.real_cell_harness import open_real_cell_harness
from tests.support.urdf_samples import get_shipped_robot

CASE_PATH = Path(__file__).parents[2] / "support" / "cases" / "front_eye_on_base.yaml"
T_PARENT_CAMERA = make_look_at_transform((1.1, -0.2, 0.6), (0.5, 0, 0))
OPTICAL_FRAME = "camera_color_optical_frame"


def list_components(T):
    numbers = [*T[:3, 3].tolist(), *convert_rotation_to_quaternion(T[:3, :3]).tolist()]
    return dict(zip(("x", "y", "z", "qx", "qy", "qz", "qw"), numbers, strict=True))


def format_easy_handeye(T, parent="panda_link0", child=OPTICAL_FRAME, is_on_hand=False):
    frames = {"robot_base_frame": parent, "robot_effector_frame": parent, "tracking_base_frame": child}
    return yaml.dump(
        {"parameters": {"eye_on_hand": is_on_hand, **frames}, "transformation": list_components(T)}
    )


COMPONENTS = list_components(T_PARENT_CAMERA)
FLAGS = ["--frame-id", "panda_link0", "--child-frame-id", OPTICAL_FRAME]
FLAGS += [word for key, number in COMPONENTS.items() for word in (f"--{key}", f"{number:g}")]
YAW_PITCH_ROLL = compute_rpy(T_PARENT_CAMERA[:3, :3])[::-1]
LAUNCH_XML = """<launch>
  <!-- xyz="9 9 9" rpy="0 0 0" args="9" -->
  <node pkg="tf2_ros" type="static_transform_publisher" name="camera_link_broadcaster"
      args="{}" />
</launch>"""
FILE_TEXTS = {
    "handeye.yaml": format_easy_handeye(T_PARENT_CAMERA),
    "color_frame.yaml": format_easy_handeye(T_PARENT_CAMERA @ T_LINK_OPTICAL.T, child="camera_color_frame"),
    "handeye2.calib": yaml.dump(
        {
            "parameters": {"calibration_type": "eye_on_base", "tracking_base_frame": OPTICAL_FRAME},
            "transform": {
                "translation": {axis: COMPONENTS[axis] for axis in "xyz"},
                "rotation": {axis: COMPONENTS[f"q{axis}"] for axis in "xyzw"},
            },
        }
    ),
    "moveit.launch": LAUNCH_XML.format(" ".join(FLAGS[5::2]) + f" world {OPTICAL_FRAME}"),
    "angles.launch": LAUNCH_XML.format("1.1 -0.2 0.6 {} {} {} base_link optical 100".format(*YAW_PITCH_ROLL)),
    "moveit2.launch.xml": LAUNCH_XML.format("\n".join(["", *FLAGS, ""])),
    "moveit2.launch.py": 'Node("static_transform_publisher", arguments=[\n{},\n# "--roll",\n])'.format(
        ",\n".join(map(json.dumps, FLAGS))
    ),
    "moveit2.launch.yaml": "launch:\n- node:\n    exec: static_transform_publisher\n    args:\n      "
    + json.dumps(" ".join(FLAGS)),
    "matrix.txt": str(T_PARENT_CAMERA.round(5)),
    "matrix.json": json.dumps({"T_base_camera": T_PARENT_CAMERA.ravel().tolist()}),
}


@pytest.mark.parametrize("file_name", FILE_TEXTS)
def test_load_foreign_calibration_saved_on_windows_gives_optical_pose(tmp_path, file_name):
    (tmp_path / file_name).write_text(FILE_TEXTS[file_name], "utf-8-sig", newline="\r\n")
    assert load_foreign_calibration(tmp_path / file_name, ROBOT, "front") == pytest.approx(
        T_PARENT_CAMERA, abs=2e-5
    )


@pytest.mark.parametrize(
    ("parent_name", "T_hand_parent"),
    [
        ("panda_hand", np.eye(4)),
        ("fr3_link8", make_transform(rotation=make_axis_rotation((0, 0, 1), math.pi / 4))),
        ("panda_hand_tcp", make_transform((0, 0, 0.1034))),
    ],
)
def test_load_foreign_calibration_of_wrist_camera_converts_to_hand_frame(
    tmp_path, parent_name, T_hand_parent
):
    (tmp_path / "a.yaml").write_text(format_easy_handeye(T_PARENT_CAMERA, parent_name, is_on_hand=True))
    T_hand_camera = load_foreign_calibration(tmp_path / "a.yaml", ROBOT, "wrist")
    assert T_hand_camera == pytest.approx(T_hand_parent @ T_PARENT_CAMERA, abs=1e-6)


@pytest.mark.parametrize(
    ("file_name", "text", "camera_name", "expected_detail"),
    [
        ("a.yaml", format_easy_handeye(T_PARENT_CAMERA, child="camera_link"), "front", "camera_link"),
        ("a.yaml", FILE_TEXTS["handeye.yaml"], "wrist", "mount"),
        ("a.launch", FILE_TEXTS["moveit.launch"].replace("world", "panda_hand"), "front", "mount"),
        ("a.txt", FILE_TEXTS["matrix.txt"], "wrist", "--parent-frame"),
        ("a.yaml", FILE_TEXTS["handeye.yaml"].replace("x: 1.1", "x: 1100"), "front", "millimeters"),
        ("a.yaml", FILE_TEXTS["handeye.yaml"].replace("qw", "w"), "front", "qw"),
        ("a.launch", LAUNCH_XML.format("1 0 1 90 0 -120 world optical"), "front", "degrees"),
        ("a.launch", FILE_TEXTS["moveit.launch"] * 2, "front", "one static_transform_publisher"),
        ("a.csv", "1,0,0,(0.5)\n0,1,0,0\n0,0,1,0\n0,0,0,1", "front", "line 1"),
        ("a.yaml", "- " * 100_000, "front", "nested"),
    ],
    ids=range(10),
)
def test_load_foreign_calibration_invalid_names_cause(
    tmp_path, file_name, text, camera_name, expected_detail
):
    (tmp_path / file_name).write_text(text)
    with pytest.raises(InputError, match=expected_detail):
        load_foreign_calibration(tmp_path / file_name, ROBOT, camera_name)


@pytest.fixture(scope="module")
def observation():
    return observe_scene(cube={}).selector.observation


def get_true_pose(frame):
    T_base_mount = ROBOT.compute_hand_pose(frame.q) if frame.mount == "wrist" else np.eye(4)
    return np.linalg.inv(T_base_mount) @ frame.T_base_camera


@pytest.mark.parametrize("camera_name", ["front", "side", "wrist"])
def test_verify_camera_pose_accepts_true_pose_as_drift_baseline(observation, camera_name):
    frame = observation.get_frame(camera_name)
    result = verify_camera_pose(ROBOT, frame, get_true_pose(frame))
    assert result.error_mm < 4  # The simulated calibration itself has an error.
    assert check_camera_drift(ROBOT, frame, result.calibration) == ""


@pytest.mark.parametrize("camera_name", ["front", "side", "wrist"])
def test_verify_camera_pose_refuses_displaced_poses(observation, camera_name):
    frame = observation.get_frame(camera_name)
    errors = [make_transform(distance_m * axis) for axis in np.eye(3) for distance_m in (0.015, -0.03, 0.2)]
    errors += [
        make_transform(rotation=make_axis_rotation(axis, angle))
        for axis in np.eye(3)
        for angle in (0.06, -0.8)
    ]
    results = [verify_camera_pose(ROBOT, frame, T_error @ get_true_pose(frame)) for T_error in errors]
    assert [index for index, result in enumerate(results) if result.calibration] == []


def test_verify_camera_pose_inverted_names_cause(observation):
    frame = observation.get_frame("front")
    assert "inverted" in verify_camera_pose(ROBOT, frame, np.linalg.inv(frame.T_base_camera)).cause


def test_verify_camera_pose_error_matches_true_displacement(observation):
    T_file = load_foreign_calibration(CASE_PATH, ROBOT, "front")
    assert T_file[:3, :3] == pytest.approx(Rotation.from_quat([0.7094, 0.5018, -0.2858, -0.4041]).as_matrix())
    camera = ROBOT.cell.cameras["front"]
    T_true = make_look_at_transform(camera.position_m, camera.look_at_m)
    point_m = np.array([0.5, 0, 0, 1])
    displacement_mm = np.linalg.norm(T_file @ np.linalg.inv(T_true) @ point_m - point_m) * 1000
    result = verify_camera_pose(ROBOT, observation.get_frame("front"), T_file)
    assert displacement_mm - 1 < result.error_mm < displacement_mm + 3


def test_calibrate_import_on_simulated_cell_reports_error_and_saves_nothing():
    result = invoke_json_command("calibrate", "--camera", "front", "--import", CASE_PATH)["cameras"]["front"]
    assert result["accepted"]
    assert 5 < result["error_mm"] < 10  # The file's pitch is 0.45° off, at a range of 0.9 m.
    assert load_calibration(ROBOT.cell).cameras == {}


@pytest.mark.parametrize(
    ("pose_name", "answer", "is_saved"),
    [("true", "", True), ("pitched", "", False), ("pitched", "y", True), ("shifted", "y", False)],
)
def test_import_calibration_on_real_cell_saves_only_verified_pose(tmp_path, pose_name, answer, is_saved):
    camera = ROBOT.cell.cameras["front"]
    texts = {
        "true": format_easy_handeye(make_look_at_transform(camera.position_m, camera.look_at_m)),
        "pitched": CASE_PATH.read_text(),
        "shifted": CASE_PATH.read_text().replace("1.15", "1.18"),
    }
    (tmp_path / "a.yaml").write_text(texts[pose_name])
    with (
        open_real_cell_harness() as harness,
        mock.patch.object(
            calibration_import, "open_terminal_core", return_value=contextlib.nullcontext(harness.core)
        ),
        mock.patch("click.termui.visible_prompt_func", return_value=answer),
    ):
        cell = harness.core.proposal_service.robot.cell
        result = calibration_import.import_calibration(cell, "front", tmp_path / "a.yaml", None)
    assert result["accepted"] == ("front" in load_calibration(cell).cameras) == is_saved


def test_calibrate_board_replaces_no_other_file(tmp_path):
    for _ in range(2):
        assert invoke_command("calibrate", "--board", tmp_path / "board.svg").exit_code == 0
    (tmp_path / "board.svg").write_text("my drawing")
    with pytest.raises(InputError, match=r"board\.svg"):
        invoke_command("calibrate", "--board", tmp_path / "board.svg")
    assert (tmp_path / "board.svg").read_text() == "my drawing"


def test_load_foreign_calibration_against_tool0_of_ur5_subtracts_the_coupling(tmp_path):
    (tmp_path / "a.yaml").write_text(format_easy_handeye(T_PARENT_CAMERA, "tool0", is_on_hand=True))
    robot = get_shipped_robot("ur5")
    T_hand_camera = load_foreign_calibration(tmp_path / "a.yaml", robot, "wrist")
    assert robot.gripper.T_flange_hand @ T_hand_camera == pytest.approx(T_PARENT_CAMERA, abs=1e-6)


@pytest.mark.parametrize(
    ("parent_name", "camera_name"),
    [("flange", "wrist"), ("robotiq_85_base_link", "wrist"), ("base", "front")],
)
def test_load_foreign_calibration_against_frame_with_other_axes_is_ambiguous(
    tmp_path, parent_name, camera_name
):
    text = format_easy_handeye(T_PARENT_CAMERA, parent_name, is_on_hand=camera_name == "wrist")
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match="--parent-frame"):
        load_foreign_calibration(tmp_path / "a.yaml", get_shipped_robot("ur5"), camera_name)
