"""Joint trajectories in CSV files, and `posedeck check` of them."""

import numpy as np
import pytest

from backend.common.errors import InputError
from backend.planning.trajectory_file import load_trajectory_file
from tests.support.box_scenes import get_default_robot
from tests.support.command_line import invoke_json_command

JOINTS = np.array([[turn, -0.785, 0, -2.356, 0, 1.571, 0.785] for turn in (-0.5, -0.25, 0.5)])
NAMES = [f"q{number}" for number in range(1, 8)]
TIMES_S = [0, 0.5, 1]


def format_table(header, *columns, delimiter=","):
    return "".join(
        delimiter.join(map(str, row)) + "\n" for row in [header, *np.column_stack(columns)] if len(row)
    )


CLEAN_TEXT = format_table(NAMES, JOINTS)
VARIANTS = {
    "no header": format_table([], JOINTS),
    "no header, time": format_table([], TIMES_S, JOINTS),
    "no header, fingers": format_table([], JOINTS, np.full((3, 2), 0.04)),
    "numpy.savetxt": "# " + format_table(NAMES, JOINTS, delimiter=" "),
    "Windows": "\ufeff" + CLEAN_TEXT.replace("\n", "\r\n"),
    "decimal commas": format_table(NAMES, JOINTS, delimiter=";").replace(".", ","),
    "tabs": format_table(NAMES, JOINTS, delimiter="\t"),
    "title and empty rows": "Run 4, left arm\n,,,,,,\n" + CLEAN_TEXT + ",,,,,,\n\n",
    "reversed columns": format_table(NAMES[::-1], JOINTS[:, ::-1]),
    "zero-based": format_table(["Time", *(f"Joint_{index}" for index in range(7))], TIMES_S, JOINTS),
    "degrees": format_table([f"J{number} (deg)" for number in range(1, 8)], np.degrees(JOINTS)),
    "ROS names": format_table(
        [
            "panda_finger_joint1",
            *(f"panda_joint{number}{end}" for end in ("_velocity", "") for number in range(1, 8)),
        ],
        [0.04] * 3,
        JOINTS * 0,
        JOINTS,
    ),
    "pandas": format_table(range(7), JOINTS),
    "pandas with index": format_table(["", *range(7)], range(3), JOINTS),
    "reversed thetas": format_table([f"theta{number}" for number in range(7, 0, -1)], JOINTS[:, ::-1]),
    "torques": format_table([*NAMES, *(f"tau_J_{number}" for number in range(1, 8))], JOINTS, JOINTS * 9),
    "MuJoCo": format_table([f"qpos_{index}" for index in range(9)], JOINTS, np.full((3, 2), 0.04)),
    "finger width": format_table([*NAMES, "finger_width"], JOINTS, [0.08] * 3),
    "JointState in another order": format_table(
        ["%time", *(f"field.{field}{index}" for field in ("name", "position") for index in range(7))],
        TIMES_S,
        [[f"panda_joint{number}" for number in range(7, 0, -1)]] * 3,
        JOINTS[:, ::-1],
    ),
    "width in millimeters": format_table([*NAMES, "width_mm"], JOINTS, [80] * 3),
}


@pytest.mark.parametrize("variant_name", VARIANTS)
def test_load_trajectory_file_variant_equals_clean_file(tmp_path, variant_name):
    (tmp_path / "a.csv").write_bytes(VARIANTS[variant_name].encode())
    trajectory = load_trajectory_file(tmp_path / "a.csv", get_default_robot())
    assert trajectory.joints == pytest.approx(JOINTS)
    assert trajectory.widths_m == pytest.approx([0.08] * 3)


@pytest.mark.parametrize(
    ("text", "expected_detail"),
    [
        ("", "no row"),
        (format_table(NAMES, np.degrees(JOINTS)), "line 2.*degrees"),
        (CLEAN_TEXT.replace("-0.25", ""), "line 3.*column 1"),
        (CLEAN_TEXT.replace("-0.25", "#DIV/0!"), "line 3.*DIV"),
        (CLEAN_TEXT.replace("-0.25", "nan"), "line 3.*'nan'"),
        (CLEAN_TEXT.replace("-0.25", "-0,25"), "line 3 has 8 values"),
        (CLEAN_TEXT[:-13], "line 4.*column 6"),
        (CLEAN_TEXT.replace("q4", "elbow"), "joints 1 to 7"),
        (format_table([], JOINTS, [0.08] * 3), "8 columns.*header"),
        (format_table([*NAMES, "target_q1"], JOINTS, TIMES_S), "'q1' and 'target_q1'"),
        ("0\n" * 101_000, "100,000"),
        (format_table(["t", "x", "y", "z", "qx", "qy", "qz", "qw"], TIMES_S, JOINTS), "Cartesian"),
        (format_table([f"d{name}" for name in NAMES], JOINTS), "velocities"),
        (format_table(NAMES, np.vstack([JOINTS[0] * np.nan, JOINTS])), "line 2.*'nan'"),
    ],
    ids=range(14),
)
def test_load_trajectory_file_invalid_names_cause(tmp_path, text, expected_detail):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=expected_detail):
        load_trajectory_file(tmp_path / "a.csv", get_default_robot())


@pytest.mark.parametrize(
    ("text", "height_offset_m", "expected_code", "expected_line"),
    [
        (CLEAN_TEXT, -0.1, "ok", None),
        (format_table(NAMES, JOINTS[:1]), 0.05, "ok", None),
        (CLEAN_TEXT.replace("-0.25", "-0.45"), 0.05, "collision", 4),  # between two waypoints
        (
            format_table([*NAMES, "width_m"], JOINTS, [0.08, 0.02, 0.02]).replace("-0.25", "-0.45"),
            0.05,
            "collision",
            4,
        ),
        (CLEAN_TEXT.replace("-0.25", "-3.1"), -0.1, "joint_limit", 3),
    ],
    ids=range(5),
)
def test_check_trajectory_reports_first_violation(
    tmp_path, text, height_offset_m, expected_code, expected_line
):
    robot = get_default_robot()
    np.save(tmp_path / "a.npy", [robot.compute_tcp_pose(robot.arm.home_q)[:3, 3] + (0, 0, height_offset_m)])
    (tmp_path / "a.CSV").write_text(text)
    (result,) = invoke_json_command("check", tmp_path / "a.CSV", "--obstacles", tmp_path / "a.npy")["results"]
    assert (result["code"], result.get("line")) == (expected_code, expected_line)
