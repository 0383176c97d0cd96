"""The transform between two bases: its solution, its storage, and the refusal of a cell without it."""

import math
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from app.doctor.health_checks import _check_calibration
from backend.calibration.base_transform import compute_base_calibration
from backend.calibration.board import BOARD_SIZE_M, BoardDetection
from backend.calibration.result import build_calibration_sample
from backend.calibration.store import (
    CalibrationCache,
    CameraCalibration,
    CellCalibration,
    apply_base_calibration,
    compute_base_transform,
    save_calibration,
)
from backend.calibration.targets import BasesTarget, select_base_cameras
from backend.common.errors import RefusedError
from backend.common.geometry import (
    compute_pose_error,
    invert_transform,
    make_look_at_transform,
    make_rpy_rotation,
    make_transform,
    transform_points,
)
from backend.common.refusal_codes import RefusalCode
from backend.config.cell import parse_cell
from backend.robot.identity import compute_robot_identity
from backend.robot.model import RobotModel
from tests.support.calibration import displace_second_base, solve_arm_calibrations
from tests.support.scripted_window import build_uniform_frame

WRITTEN_CELL = parse_cell(
    """
name = "pair"
[manipulators.left]
base = { position_m = [0, 0.4, 0], yaw_deg = -20 }
arm = { kind = "franka", host = "127.0.0.7" }
[manipulators.right]
base = { position_m = [0, -0.4, 0], yaw_deg = 30 }
arm = { kind = "franka", host = "127.0.0.8" }
[cameras]
front = { kind = "realsense", serial = "1" }
wrist_left = { kind = "realsense", serial = "2", mount = "wrist", manipulator = "left" }
wrist_right = { kind = "realsense", serial = "3", mount = "wrist", manipulator = "right" }
""",
    Path("pair.toml"),
)
TRUE_CELL = displace_second_base(
    WRITTEN_CELL, make_transform((0.02, -0.03, 0.004), make_rpy_rotation(0.005, -0.008, 0.03))
)
T_BASE_CAMERA = make_look_at_transform((1.3, 0, 0.6), (0.3, 0, 0.4))
T_HAND_CAMERA = make_transform((0.05, 0, 0.04))
T_BASE_BOARD = make_look_at_transform((0.4, 0, -0.3), (0.4, 0, -1), up=(1, 0, 0))
T_HAND_BOARD = make_transform((0, 0, 0.2), make_rpy_rotation(0, 1.0, 0))


def build_views(name, mount, view_count=12, T_base_board=T_BASE_BOARD):
    """Project the board's corners as the true robot sees them, with 0.1 px of noise."""
    robot = RobotModel(TRUE_CELL.select_manipulator(name))
    rng = np.random.default_rng(len(name))
    points_m = np.mgrid[-0.4:0.4:4j, -0.4:0.4:3j, 0:0:1j].reshape(3, -1).T * (*BOARD_SIZE_M, 0)
    frame = replace(
        build_uniform_frame(f"wrist_{name}" if mount == "wrist" else "front", 0, (960, 1280)), mount=mount
    )
    views = []
    for q in robot.arm.home_q + rng.uniform(-0.3, 0.3, (view_count, 7)):
        T_base_hand = robot.compute_hand_pose(q)
        T_camera_board = (
            invert_transform(T_base_hand @ T_HAND_CAMERA) @ T_base_board
            if mount == "wrist"
            else invert_transform(T_BASE_CAMERA) @ T_base_hand @ T_HAND_BOARD
        )
        pixels = frame.intrinsics.project_points(transform_points(T_camera_board, points_m))
        detection = BoardDetection(points_m, pixels + rng.normal(0, 0.1, pixels.shape), T_camera_board)
        views.append(SimpleNamespace(frame=replace(frame, q=q), detection=detection))
    return views


def calibrate_bases(mount):
    views = [build_views(name, mount) for name in WRITTEN_CELL.manipulators]
    return compute_base_calibration(*solve_arm_calibrations(WRITTEN_CELL, views))


@pytest.fixture(scope="module")
def calibration():
    """The bases, and the fixed camera as the right arm has measured it with its written base."""
    right_robot = RobotModel(WRITTEN_CELL.select_manipulator("right"))
    T_written_true = right_robot.T_world_base @ invert_transform(
        TRUE_CELL.manipulators["right"].base.T_world_base
    )
    camera = CameraCalibration(
        serial="1",
        mount="fixed",
        T_mount_camera=(T_written_true @ T_BASE_CAMERA).tolist(),
        held_out_mm=1,
        measured_at="",
        robot=compute_robot_identity(right_robot),
        manipulator="right",
        base=right_robot.cell.base,
    )
    return CellCalibration(cameras={"front": camera}, bases=calibrate_bases("fixed"))


def assert_same_pose(T, T_expected):
    distance_m, angle_rad = compute_pose_error(np.array(T), T_expected)
    assert distance_m < 0.003
    assert angle_rad < math.radians(0.2)


def test_fixed_camera_finds_true_base(calibration):
    assert_same_pose(calibration.bases.T_reference_base, compute_base_transform(TRUE_CELL))


def test_camera_has_no_pose_until_measured_base_is_applied(calibration):
    save_calibration(WRITTEN_CELL, calibration.model_copy(update={"bases": None}))
    assert CalibrationCache(RobotModel(WRITTEN_CELL), "front").get_calibration() is None
    save_calibration(WRITTEN_CELL, calibration)
    assert CalibrationCache(RobotModel(WRITTEN_CELL), "front").get_calibration() is None
    applied_robot = RobotModel(apply_base_calibration(WRITTEN_CELL))
    assert_same_pose(CalibrationCache(applied_robot, "front").get_calibration().T_mount_camera, T_BASE_CAMERA)


def test_base_changed_in_cell_file_invalidates_calibration(calibration):
    save_calibration(WRITTEN_CELL, calibration)
    moved_cell = displace_second_base(WRITTEN_CELL, make_transform((0.001, 0, 0)))
    assert apply_base_calibration(moved_cell) == moved_cell
    assert calibration.check_bases(RobotModel(moved_cell)).code == RefusalCode.NOT_CALIBRATED


def test_doctor_reports_bases_until_they_are_calibrated(calibration):
    def get_health():
        findings = _check_calibration(apply_base_calibration(WRITTEN_CELL))
        return next(finding.health for finding in findings if finding.name == "calibration of the bases")

    assert get_health() == "failed"
    save_calibration(WRITTEN_CELL, calibration)
    assert get_health() == "ok"


def test_wrist_calibration_of_other_arm_is_invalid(calibration):
    camera = calibration.cameras["front"].model_copy(update={"serial": "2", "mount": "wrist"})
    assert camera.list_invalidating_changes(RobotModel(WRITTEN_CELL), "wrist_left") == ["mount"]


def test_wrist_cameras_find_true_base_unless_board_has_moved():
    def select_manipulator(name):
        robot = RobotModel(WRITTEN_CELL.select_manipulator(name))
        return SimpleNamespace(robot=robot, world_model=SimpleNamespace(sensor_reader=object()))

    service = SimpleNamespace(robot=RobotModel(WRITTEN_CELL), select_manipulator=select_manipulator)
    target = BasesTarget(service, "", replay_poses=False)

    def compute_result(views):
        sampler = target.sampler
        sampler.samples = [
            build_calibration_sample(sampler.robot, view.frame, view.detection) for view in views
        ]
        return target.compute_result()

    assert [compute_result(build_views(name, "wrist")) for name in ("left", "right")] == [None, None]
    with pytest.raises(RefusedError) as error:
        compute_result(build_views("left", "wrist", 1, make_transform((0.008, 0, 0)) @ T_BASE_BOARD))
    assert error.value.refusal.code == RefusalCode.HELD_OUT_ERROR
    result = compute_result(build_views("left", "wrist", 1))
    assert_same_pose(result.bases.T_reference_base, compute_base_transform(TRUE_CELL))
    assert_same_pose(result.cameras["wrist_right"].T_mount_camera, T_HAND_CAMERA)


@pytest.mark.parametrize("camera_name", ["", "wrist_left", "rear"])
def test_bases_without_suitable_camera_are_refused(camera_name):
    cameras = {name: WRITTEN_CELL.cameras[name] for name in ("front", "wrist_left")}
    with pytest.raises(RefusedError) as error:
        select_base_cameras(WRITTEN_CELL.model_copy(update={"cameras": cameras}), camera_name)
    assert error.value.refusal.code == RefusalCode.NO_CAMERA
