"""A simulated cell with a rendered board, for measuring calibration accuracy and drift detection."""

import math
from dataclasses import replace

import numpy as np

from backend.calibration.base_transform import ArmCalibration
from backend.calibration.board import detect_board
from backend.calibration.drift import check_camera_drift
from backend.calibration.hand_eye import CalibrationSample, solve_hand_eye
from backend.calibration.result import build_calibration_sample
from backend.calibration.simulated_board import SimulatedBoard
from backend.calibration.store import CameraCalibration, convert_transform_to_base
from backend.collision.obstacle_map import ObstacleMap
from backend.common.geometry import (
    R_DOWN,
    make_axis_rotation,
    make_transform,
    normalize_vector,
)
from backend.common.serialization import Array
from backend.config.cell import CellConfig, load_cell
from backend.devices.sensor_data import RgbdFrame
from backend.domain.proposal import MotionRequest, PlannedPath, StartState
from backend.planning.planner import MotionPlanner
from backend.primitives.registry import PRIMITIVES
from backend.robot.model import RobotModel
from hardware.sim.driver import open_simulation
from hardware.sim.ground_truth import GroundTruth
from hardware.sim.tasks.definitions import list_suite_tasks

_COLOR_NOISE_STD = 3.0  # 8-bit intensity levels
_JOINT_NOISE_STD_RAD = 2e-4


class SimulatedCalibrationCell:
    """A simulated cell, by default the built-in one, with an arm that teleports to requested poses."""

    def __init__(self, depth_gain: float = 1.0, cell: CellConfig | None = None) -> None:
        self._depth_gain = depth_gain
        self.robot = RobotModel(cell or load_cell())
        self.devices = open_simulation(self.robot.cell, is_realtime=False)
        self.select_manipulator(self.robot.name)

    def select_manipulator(self, name: str) -> None:
        """Make `name` the arm that the other methods move."""
        self.robot = self.robot.cell_robots[name]
        self.ground_truth = GroundTruth(self.devices.select_manipulator(name))
        self._planner = MotionPlanner(self.robot, PRIMITIVES)

    def get_true_extrinsics(self, camera_name: str) -> Array:
        """Return the ground-truth `T_mount_camera` of a camera."""
        return (
            self.devices.cameras[camera_name]
            .frame_renderer.get_rig_and_sample()[0]
            .T_mount_camera[camera_name]
        )

    def teleport_arm(self, T_base_tcp: Array) -> bool:
        """Set the joints to reach `T_base_tcp`. Return False if no path to it exists."""
        path = self._planner.plan_motion(
            MotionRequest("move", T_base_tcp),
            StartState(self.robot.arm.home_q, self.robot.gripper.max_width_m),
            ObstacleMap(self.robot).snapshot,
            None,
        )
        if isinstance(path, PlannedPath):
            self.ground_truth.set_joint_positions(path.segments[-1].joint_waypoints[-1])
        return isinstance(path, PlannedPath)

    def capture_frame(self, camera_name: str) -> RgbdFrame:
        """Advance the clock past one frame period and return the camera's latest frame."""
        self.devices.clock.sleep(0.07)
        return self.devices.cameras[camera_name].get_latest_frame().select_manipulator(self.robot.name)

    def apply_depth_gain(self, frame: RgbdFrame) -> RgbdFrame:
        """Return `frame` with the systematic depth scale error applied."""
        return replace(frame, depth_unit_m=frame.depth_unit_m * self._depth_gain)

    def collect_views(
        self, camera_name: str, seed: int, board_scale: float = 1.0, is_shared: bool = False
    ) -> list[CalibrationSample]:
        """Collect board views, with noise added to the images and the reported joint positions."""
        rng = np.random.default_rng(seed)
        simulated_board = SimulatedBoard(
            self.robot,
            self.robot.cell.cameras[camera_name].mount,
            self.get_true_extrinsics(camera_name),
            is_shared,
        )
        views = []
        for T_base_tcp in simulated_board.generate_poses(
            simulated_board.pose_count, seed
        ):  # some are unreachable
            if self.teleport_arm(T_base_tcp):
                frame = self.apply_depth_gain(
                    simulated_board.render_into_frame(self.capture_frame(camera_name), board_scale)
                )
                noise = _COLOR_NOISE_STD * rng.standard_normal((*frame.depth.shape, 1), np.float32)
                color = (frame.color + noise).clip(0, 255).astype(np.uint8)
                q = frame.q + rng.normal(0, _JOINT_NOISE_STD_RAD, 7)
                frame = replace(frame, color=color, q=q, T_base_camera=None)
                if detection := detect_board(frame):
                    views.append(build_calibration_sample(self.robot, frame, detection))
        return views

    def collect_base_views(
        self, camera_name: str, seed: int, board_scale: float = 1.0
    ) -> list[list[CalibrationSample]]:
        """Collect each arm's views by a fixed camera, or by its wrist camera for "". Both end at home."""
        all_views = []
        for index, (name, robot) in enumerate(self.robot.cell_robots.items()):
            self.select_manipulator(name)
            arm_camera_name = camera_name or robot.cell.wrist_camera_names[0]
            all_views.append(self.collect_views(arm_camera_name, 2 * seed + index, board_scale, True))
            self.ground_truth.set_joint_positions(robot.arm.home_q)
        return all_views

    def reset_scene(self, seed: int) -> None:
        """Reset a core task, with the arm at home for even seeds and at a random pose for odd seeds."""
        tasks = list_suite_tasks("core")
        rng = np.random.default_rng(seed)
        self.devices.simulator.reset_task(tasks[seed % len(tasks)], seed)
        if seed % 2:
            position_m = rng.uniform((0.35, -0.2, 0.3), (0.6, 0.2, 0.45))
            self.teleport_arm(
                make_transform(position_m, make_axis_rotation((0, 0, 1), rng.uniform(-1, 1)) @ R_DOWN)
            )

    def detect_drift(
        self, camera_name: str, calibration: CameraCalibration, T_camera_displaced: Array
    ) -> str:
        """Displace a camera for one frame and return the drift evidence, or "" if none is detected."""
        self.ground_truth.displace_camera(camera_name, T_camera_displaced)
        frame = self.apply_depth_gain(self.capture_frame(camera_name))
        self.ground_truth.displace_camera(camera_name, np.linalg.inv(T_camera_displaced))
        return check_camera_drift(self.robot, calibration.apply_to_frame(self.robot, frame), calibration)


def displace_second_base(cell: CellConfig, T_base_displaced: Array) -> CellConfig:
    """Return `cell` with its second base moved by a transform in that base's own frame."""
    name, manipulator = list(cell.manipulators.items())[1]
    base = convert_transform_to_base(manipulator.base.T_world_base @ T_base_displaced)
    manipulators = cell.manipulators | {name: manipulator.model_copy(update={"base": base})}
    return cell.model_copy(update={"manipulators": manipulators})


def solve_arm_calibrations(
    cell: CellConfig, all_views: list[list[CalibrationSample]]
) -> list[ArmCalibration]:
    """Calibrate each arm from its views, with the base poses that `cell` claims."""
    arms = []
    for robot, views in zip(RobotModel(cell).cell_robots.values(), all_views, strict=True):
        samples = [build_calibration_sample(robot, view.frame, view.detection) for view in views]
        arms.append(ArmCalibration(robot, samples, *solve_hand_eye(samples)))
    return arms


def sample_camera_displacements(seed: int) -> dict[str, Array]:
    """Return the identity, a random 10 mm translation and a random 1° rotation, keyed by label."""
    direction, axis = np.random.default_rng(seed).standard_normal((2, 3))
    return {
        "clean": np.eye(4),
        "10 mm": make_transform(normalize_vector(direction) * 0.01),
        "1°": make_transform(rotation=make_axis_rotation(axis, math.radians(1))),
    }
