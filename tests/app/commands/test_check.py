import json

import numpy as np
import pytest

from backend.common.errors import InputError
from backend.common.geometry import compute_pose_error
from backend.common.refusal_codes import RefusalCode
from tests.support.box_scenes import (
    build_cube_bounds,
    build_top_down_pose,
    get_default_robot,
    sample_box_points,
)
from tests.support.command_line import invoke_command, invoke_json_command

CUBE_POINTS = sample_box_points(*build_cube_bounds(0.5, 0, 0.1))
POINTS_IN_WRIST_CAMERA_PATH = np.array([[0.375, 0, 0.36]])
DISTANT_POINTS = [[1, 1, 1]]


def build_move(position_m):
    start_q = get_default_robot().arm.home_q.tolist()
    return {"start_q": start_q, "position_m": position_m, "quaternion_xyzw": [1, 0, 0, 0]}


@pytest.fixture
def write_moves_file(tmp_path):
    def write_file(moves, points):
        np.save(tmp_path / "points é.npy", points)
        moves_path = tmp_path / "moves.json"
        moves_path.write_text(json.dumps({"obstacles": "points é.npy", "moves": moves}), "utf-8-sig")
        return moves_path

    return write_file


def test_check_clear_move_reports_clearance_and_joint_path(write_moves_file):
    moves_path = write_moves_file([build_move([0.5, 0, 0.13])], CUBE_POINTS)
    (result,) = invoke_json_command("check", moves_path)["results"]
    assert (result["ok"], result["code"]) == (True, "ok")
    assert 19.5 < result["clearance_mm"] <= 21.1  # the true gap, which the distance field never exceeds
    T_base_end = get_default_robot().compute_tcp_pose(np.array(result["joints"][-1]))
    assert max(compute_pose_error(T_base_end, build_top_down_pose(0.5, 0, 0.13))) < 1e-6


@pytest.mark.parametrize(
    ("position_m", "overrides", "expected_code", "expected_clearance_mm"),
    [
        ([0.5, 0, 0.08], {}, RefusalCode.COLLISION, 0),
        ([0.5, 900, 0.2], {}, RefusalCode.WORKSPACE, None),
        ([0.79, 0.44, 0.6], {}, RefusalCode.NO_IK, None),
        ([0.5, 0, 0.3], {"start_q": [0] * 7}, RefusalCode.JOINT_LIMIT, None),
    ],
)
def test_check_refused_move_reports_code_without_joint_path(
    write_moves_file, position_m, overrides, expected_code, expected_clearance_mm
):
    moves_path = write_moves_file([build_move(position_m) | overrides], CUBE_POINTS)
    (result,) = invoke_json_command("check", moves_path)["results"]
    assert (result["ok"], result["code"], result["clearance_mm"]) == (
        False,
        expected_code,
        expected_clearance_mm,
    )
    assert "joints" not in result


def test_check_several_moves_reports_results_in_order(write_moves_file):
    moves_path = write_moves_file([build_move([0.5, 0, 0.08]), build_move([0.5, 0, 0.13])], CUBE_POINTS)
    assert [result["ok"] for result in invoke_json_command("check", moves_path)["results"]] == [False, True]


def test_check_without_json_prints_pass_count(write_moves_file):
    moves_path = write_moves_file([build_move([0.5, 0, 0.08]), build_move([0.5, 0, 0.13])], CUBE_POINTS)
    assert "1 of 2" in invoke_command("check", moves_path).stdout


def test_check_without_cell_omits_wrist_camera(write_moves_file):
    moves_path = write_moves_file([build_move([0.307, 0, 0.3])], POINTS_IN_WRIST_CAMERA_PATH)
    assert invoke_json_command("check", moves_path)["results"][0]["ok"]


def test_check_with_cell_includes_wrist_camera(write_moves_file, tmp_path):
    cell_path = tmp_path / "cell.toml"
    cell_path.write_text(
        'name = "a"\n[arm]\nkind = "mujoco"\n[cameras.w]\nkind = "mujoco"\nmount = "wrist"\n'
    )
    moves_path = write_moves_file([build_move([0.307, 0, 0.3])], POINTS_IN_WRIST_CAMERA_PATH)
    assert (
        invoke_json_command("check", moves_path, "--cell", cell_path)["results"][0]["part"] == "wrist camera"
    )


@pytest.mark.parametrize(
    ("overrides", "points", "expected_name"),
    [
        ({"position_m": [0.5, float("nan"), 0.3]}, DISTANT_POINTS, "moves.0.position_m.1"),
        ({"position_m": [0.5, 1e300, 0.3]}, DISTANT_POINTS, "moves.0.position_m.1"),
        ({"quaternion_xyzw": [0, 0, 0, 0]}, DISTANT_POINTS, "quaternion_xyzw"),
        ({"start_q": [0] * 6}, DISTANT_POINTS, "start_q"),
        ({"width_m": 80}, DISTANT_POINTS, "width_m"),
        ({"start_q": [0, -45, 0, -135, 0, 90, 45]}, DISTANT_POINTS, "start_q.*degrees"),
        ({"start_q": [0] * 7 + [0.03]}, DISTANT_POINTS, "start_q.*width_m"),
        ({"start_q": [0] * 7 + [0.01, 0.01], "width_m": 0.08}, DISTANT_POINTS, "start_q.*width_m"),
        ({"start_q": [0] * 7 + [40, 40]}, DISTANT_POINTS, "start_q.*finger"),
        ({"position_m": [500, 0, 300]}, DISTANT_POINTS, "position_m.*millimeters"),
        ({}, [[0, np.nan, 0]], "NaN"),
        ({}, [[500, 0, 100]], "points é.npy"),
        ({}, np.zeros((3, 5)), "points é.npy"),
        ({}, np.array([{}]), "points é.npy"),
    ],
)
def test_check_invalid_input_names_key_or_file(write_moves_file, overrides, points, expected_name):
    moves_path = write_moves_file([build_move([0.5, 0, 0.3]) | overrides], points)
    with pytest.raises(InputError, match=expected_name):
        invoke_command("check", moves_path)


@pytest.mark.parametrize(
    ("finger_positions_m", "expected_code"),
    [([0.04, 0.04], "ok"), ([0.08], "ok"), ([0.005, 0.005], "collision"), ([0], "collision")],
)
def test_check_start_with_finger_positions_sets_width(write_moves_file, finger_positions_m, expected_code):
    move = build_move([0.307, 0, 0.3])
    moves_path = write_moves_file(
        [move | {"start_q": move["start_q"] + finger_positions_m}], [[0.307, 0, 0.3]]
    )
    assert invoke_json_command("check", moves_path)["results"][0]["code"] == expected_code
