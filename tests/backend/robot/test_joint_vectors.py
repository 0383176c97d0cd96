"""Moves, trajectories and captures on a six-joint arm with a Robotiq gripper."""

import json
from dataclasses import replace

import numpy as np
import pytest

from backend.common.errors import InputError
from backend.perception.capture import save_capture
from backend.perception.capture_formats.layout import find_frames
from backend.perception.capture_formats.loader import load_frame
from backend.perception.capture_formats.options import CaptureOptions
from backend.planning.moves_file import load_planned_moves_file
from backend.planning.trajectory_file import load_trajectory_file
from tests.formats.fixture_files import FIXTURE_DIRECTORY
from tests.support.urdf_samples import get_shipped_robot

Q = [0.1, -1.2, 1.3, -1.4, -1.5, 0.6]
ROS_ORDER = [2, 1, 0, 3, 4, 5]  # A UR publishes its joints alphabetically.


def load_move(directory, **fields):
    (directory / "moves.json").write_text(json.dumps({"moves": [{"start_q": Q, "goal_q": Q} | fields]}))
    return load_planned_moves_file(directory / "moves.json", get_shipped_robot("ur5"))[0][0]


def load_waypoints(directory, *rows):
    (directory / "a.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return load_trajectory_file(directory / "a.csv", get_shipped_robot("ur5"))


def load_saved_frame(directory, cell_name, **options):
    cell = get_shipped_robot(cell_name).cell
    return load_frame(find_frames(directory)[0], CaptureOptions(**options), cell).frame


@pytest.mark.parametrize("fields", [{}, {"width_m": 0.085}])
def test_move_has_the_stroke_of_the_cells_gripper(tmp_path, fields):
    assert load_move(tmp_path, **fields).width_m == 0.085


@pytest.mark.parametrize("fields", [{"start_q": [*Q, 0.0]}, {"goal_q": [*Q, 0.0]}, {"width_m": 0.09}])
def test_move_with_seven_angles_or_excess_width_names_key(tmp_path, fields):
    with pytest.raises(InputError, match=f"moves.0.{next(iter(fields))}"):
        load_move(tmp_path, **fields)


@pytest.mark.parametrize("suffix", ["", "/position"])
def test_trajectory_with_urdf_names_is_read_in_chain_order(tmp_path, suffix):
    robot = get_shipped_robot("ur5")
    names = [*(robot.arm.joint_names[index] for index in ROS_ORDER), robot.gripper.joint_name]
    row = [*(Q[index] for index in ROS_ORDER), robot.gripper.compute_joint_position(0.03)]
    trajectory = load_waypoints(tmp_path, [name + suffix for name in names], row)
    assert trajectory.joints.tolist() == [Q]
    assert trajectory.widths_m == pytest.approx([0.03])


@pytest.mark.parametrize("header", [[], [f"q{number}" for number in range(1, 8)]])
def test_trajectory_of_seven_joint_arm_is_refused(tmp_path, header):
    with pytest.raises(InputError):
        load_waypoints(tmp_path, header, [0.0, *Q], [0.1, *Q])


def test_capture_with_joints_opens_only_on_its_robot_or_without_pose(tmp_path):
    robot = get_shipped_robot("gen3")
    frame = load_saved_frame(FIXTURE_DIRECTORY / "capture", "panda")
    save_capture(replace(frame, q=robot.arm.home_q, width_m=0.085), tmp_path, robot)
    loaded_frame = load_saved_frame(tmp_path, "gen3")
    np.testing.assert_array_equal([*loaded_frame.q, loaded_frame.width_m], [*robot.arm.home_q, 0.085])
    assert load_saved_frame(tmp_path, "panda", ignores_pose=True).q is None
    with pytest.raises(InputError, match="gen3, not panda"):
        load_saved_frame(tmp_path, "panda")
