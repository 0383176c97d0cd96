"""The arm that an episode carries: exact round trips, and malformed or oversized text."""

import base64
import json
import zlib

import numpy as np
import pytest

from backend.robot.stored_arm import MAX_ARM_BYTES, format_stored_arm, parse_stored_arm
from tests.support.urdf_samples import format_arm_urdf, get_shipped_robot, load_sample_arm, replace_robot


def encode_array(array):
    return {
        "dtype": array.dtype.str,
        "shape": array.shape,
        "zlib": base64.b64encode(zlib.compress(array.tobytes())).decode(),
    }


@pytest.mark.parametrize("cell_name", ["panda", "fr3", "ur5", "gen3"])
def test_stored_arm_of_shipped_cell_round_trips_exactly(cell_name):
    arm = get_shipped_robot(cell_name).arm
    text = format_stored_arm(arm)
    assert bool(text) == (cell_name in ("ur5", "gen3"))
    assert parse_stored_arm(text, "panda" if text else cell_name).digest == arm.digest


def test_stored_arm_of_panda_with_other_limits_keeps_them():
    arm_table = {"kind": "mujoco", "limits": {"velocity_rad_s": [1.0] * 7}}
    arm = replace_robot(get_shipped_robot("panda"), arm=arm_table).arm
    assert parse_stored_arm(format_stored_arm(arm), "panda").joint_limits.velocity.tolist() == [1.0] * 7


def test_stored_arm_with_disabled_gripper_pair_round_trips():
    arm_table = {"kind": "mujoco", "disabled_collision_pairs": [["panda_link5", "gripper"]]}
    arm = replace_robot(get_shipped_robot("panda"), arm=arm_table).arm
    assert parse_stored_arm(format_stored_arm(arm), "panda").disabled_collision_pairs == ((5, 8),)


@pytest.mark.parametrize(
    ("key_path", "content", "expected_detail"),
    [
        ("version", 2, "version"),
        ("arm.home_q", [0.0] * 5, "home_q"),
        ("arm.home_q", 1.0, "shape"),
        ("arm.home_q", ["NaN"] * 6, "home_q"),
        ("arm.jerk_limits_rad_s3", [1.0] * 2, "jerk_limits"),
        ("arm.joint_limits.velocity", [0.0] * 6, "positive"),
        ("arm.T_last_link_flange", (2 * np.eye(4)).tolist(), "rigid"),
        ("arm.disabled_collision_pairs", [[0, 8]], "link indices"),
        ("arm.label", "x" * 2000, "label"),
        ("arm.link_meshes.0.faces", encode_array(np.full((1, 3), 10**6, np.int32)), "indices"),
        ("arm.link_meshes.0.faces", encode_array(np.full((1, 3), -1, np.int32)), "indices"),
        ("arm.link_meshes.0.faces", [[0, 1, 2]], "int32"),
        ("arm.link_meshes.0.vertices", encode_array(np.full((999, 3), 1e4, np.float32)), "within"),
        ("arm.link_meshes.0.vertices", {"zlib": "AAAA"}, "unpacked"),
        ("arm.link_meshes.0.vertices", encode_array(np.zeros(MAX_ARM_BYTES, np.uint8)), "limit"),
    ],
    ids=range(15),
)
def test_parse_stored_arm_with_invalid_field_names_cause(tmp_path, key_path, content, expected_detail):
    table = document = json.loads(format_stored_arm(load_sample_arm(tmp_path, format_arm_urdf())))
    *parent_keys, last_key = key_path.split(".")
    for key in parent_keys:
        table = table[int(key) if key.isdecimal() else key]
    table[last_key] = content
    with pytest.raises(ValueError, match=expected_detail):
        parse_stored_arm(json.dumps(document), "panda")
