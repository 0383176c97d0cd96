"""Saving and loading the calibration file."""

import numpy as np
import pytest

from backend.calibration.store import (
    CameraCalibration,
    CellCalibration,
    get_calibration_path,
    load_calibration,
    save_calibration,
)
from backend.common.errors import InputError
from backend.config.cell import load_cell
from tests.support.urdf_samples import get_shipped_robot, replace_robot

CELL = load_cell()
CALIBRATION = CellCalibration(
    cameras={
        "wrist": CameraCalibration(
            serial=None,
            mount="wrist",
            T_mount_camera=np.eye(4).tolist(),
            held_out_mm=0.5,
            measured_at="2026-01-01T00:00:00+00:00",
        )
    }
)


def test_save_calibration_first_time_makes_no_backup():
    assert save_calibration(CELL, CALIBRATION) is None
    assert load_calibration(CELL) == CALIBRATION


def test_save_calibration_over_existing_file_backs_it_up():
    save_calibration(CELL, CALIBRATION)
    previous_text = get_calibration_path(CELL).read_text()
    assert save_calibration(CELL, CellCalibration()).read_text() == previous_text


def test_load_calibration_with_nonrigid_transform_names_file_and_key():
    save_calibration(CELL, CALIBRATION)
    path = get_calibration_path(CELL)
    path.write_text(path.read_text().replace("1.0\n", "2.0\n"))
    with pytest.raises(InputError, match=r"built-in\.json: cameras\.wrist\.T_mount_camera"):
        load_calibration(CELL)


@pytest.mark.parametrize(
    ("cell_name", "gripper_model", "expected_pose_counts"),
    [
        ("fr3", "franka_hand", {"front": 1, "wrist": 1}),
        ("panda", "robotiq_2f85", {"front": 0}),
        ("gen3", "franka_hand", {}),
    ],
)
def test_find_camera_calibration_of_version_1_keeps_what_the_robot_shares(
    cell_name, gripper_model, expected_pose_counts
):
    robot = replace_robot(get_shipped_robot(cell_name), gripper={"model": gripper_model})
    wrist = CALIBRATION.cameras["wrist"].model_copy(update={"poses_q": ((0.0,) * 7,)})
    calibration = CellCalibration(
        cameras={"wrist": wrist, "front": wrist.model_copy(update={"mount": "fixed"})}
    )
    cameras = {name: calibration.find_camera_calibration(robot, name) for name in calibration.cameras}
    assert {name: len(camera.poses_q) for name, camera in cameras.items() if camera} == expected_pose_counts
