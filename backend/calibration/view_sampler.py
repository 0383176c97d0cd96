"""Collects the views of the board that one camera takes with one arm."""

import math
from collections.abc import Iterable

import numpy as np

from backend.calibration.board import BoardDetection, build_attached_board, detect_board
from backend.calibration.hand_eye import CalibrationSample
from backend.calibration.result import build_calibration_sample
from backend.calibration.simulated_board import SimulatedBoard
from backend.calibration.store import MAX_CALIBRATION_POSES, load_calibration
from backend.common.errors import make_refused_error
from backend.common.geometry import compute_pose_error, invert_transform
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.domain.proposal import MotionRequest
from backend.proposals.service import ProposalService

SETTLE_TIME_S = 0.5

_STATIONARY_TOLERANCE_RAD = 0.001
_MIN_POSE_DIFFERENCE_M = 0.05
_MIN_POSE_DIFFERENCE_RAD = math.radians(8)
_BOARD_INSTRUCTIONS = {
    "wrist": "Tape the board flat on the table, and move the arm until the camera sees it.",
    "fixed": "Clamp the board in the hand, and move the arm until the camera sees it.",
}


class ViewSampler:
    """The samples of the camera `camera_name` with the arm of `service`, and the poses still to visit.

    On a simulated cell, `set_up_simulation` makes it render the board into the frames.
    """

    def __init__(self, service: ProposalService, camera_name: str) -> None:
        assert service.world_model.sensor_reader is not None
        self.service = service
        self.sensor_reader = service.world_model.sensor_reader
        self.robot = robot = service.robot
        self.camera_name = camera_name
        self.mount = robot.cell.cameras[camera_name].mount
        self.board_instruction = _BOARD_INSTRUCTIONS[self.mount]
        self.samples: list[CalibrationSample] = []
        self.pending_requests: dict[int, MotionRequest] = {}  # by pose number
        self.total_pose_count = 0
        self.requires_approval = robot.cell.is_real
        self.simulated_board: SimulatedBoard | None = None
        self.previous_calibration = load_calibration(robot.cell).find_camera_calibration(robot, camera_name)
        # The best known pose of the camera.
        self.T_mount_camera = (
            np.array(self.previous_calibration.T_mount_camera) if self.previous_calibration else None
        )
        self._sampled_poses: list[Array] = []  # includes undone samples, to avoid retaking them
        self._resting_q: Array = np.array(np.inf)  # differs from any joint configuration
        self._resting_since_s = 0.0
        self._is_board_attached = False

    def set_up_simulation(self, is_board_shared: bool = False, max_pose_count: int | None = None) -> None:
        """Create the simulated board, and queue the poses to view it from."""
        frame = self.service.world_model.capture_observation().get_frame(self.camera_name)
        q = frame.select_manipulator(self.robot.name).q
        assert q is not None
        assert frame.T_base_camera is not None
        T_base_mount = self.robot.compute_hand_pose(q) if self.mount == "wrist" else np.eye(4)
        self.T_mount_camera = invert_transform(T_base_mount) @ frame.T_base_camera
        self.simulated_board = SimulatedBoard(self.robot, self.mount, self.T_mount_camera, is_board_shared)
        poses = self.simulated_board.generate_poses(self.simulated_board.pose_count)[:max_pose_count]
        self._queue_requests(MotionRequest("move", T, manipulator=self.robot.name) for T in poses)

    def queue_joint_poses(self, poses_q: Iterable[Iterable[float]]) -> None:
        """Queue a move to each of `poses_q`. Raise `RefusedError` if there is none."""
        joints = np.array(poses_q)
        if not len(joints):
            cause = f"{self.camera_name} has no earlier poses of this arm and gripper to repeat."
            raise make_refused_error(RefusalCode.FIRST_CALIBRATION, cause, "Guide or jog the arm this time.")
        self._queue_requests(
            MotionRequest("joints", self.robot.compute_tcp_pose(q), q=q, manipulator=self.robot.name)
            for q in joints
        )

    def _queue_requests(self, requests: Iterable[MotionRequest]) -> None:
        self.pending_requests |= dict(enumerate(requests, self.total_pose_count + 1))
        self.total_pose_count = len(self.pending_requests)

    def capture_detection(self) -> tuple[RgbdFrame | None, BoardDetection | None]:
        """Return a fresh frame that has joint angles, and the board in it unless another arm holds that."""
        frames = self.sensor_reader.wait_for_fresh_frames()
        frame = next(
            (each for each in frames if each.camera == self.camera_name and each.q is not None), None
        )
        if frame and self.simulated_board:
            frame = self.simulated_board.render_into_frame(frame)
        detection = detect_board(frame) if frame else None
        return frame, None if frame and detection and self._is_held_by_other(frame, detection) else detection

    def _is_held_by_other(self, frame: RgbdFrame, detection: BoardDetection) -> bool:
        if (
            self.mount == "wrist"
            or self.T_mount_camera is None
            or not (self.robot.other_robots and frame.manipulators)
        ):
            return False
        board_m = (self.T_mount_camera @ detection.T_camera_board)[:3, 3]
        distances_m = {
            name: math.dist(robot.compute_tcp_pose(frame.manipulators[name].q)[:3, 3], board_m)
            for name, robot in self.robot.cell_robots.items()
        }
        return distances_m[self.robot.name] > min(distances_m.values())

    def is_arm_stationary(self, frame: RgbdFrame | None) -> bool:
        """Return whether the arm has rested long enough for a view."""
        if frame is None or frame.q is None:
            return True
        if np.abs(frame.q - self._resting_q).max() > _STATIONARY_TOLERANCE_RAD:
            self._resting_q = frame.q
            self._resting_since_s = frame.time_s
        return frame.time_s - self._resting_since_s >= SETTLE_TIME_S

    def add_sample(self, frame: RgbdFrame, detection: BoardDetection) -> bool:
        """Store the sample if its pose is new, and return whether it was."""
        sample = build_calibration_sample(self.robot, frame, detection)
        T_base_hand = (
            sample.T_carrier_mount if self.mount == "wrist" else invert_transform(sample.T_carrier_mount)
        )
        pose_errors = [compute_pose_error(T_base_hand, T) for T in self._sampled_poses]
        is_new = len(self.samples) < MAX_CALIBRATION_POSES and all(
            distance_m > _MIN_POSE_DIFFERENCE_M or angle_rad > _MIN_POSE_DIFFERENCE_RAD
            for distance_m, angle_rad in pose_errors
        )
        if is_new:
            self.samples.append(sample)
            self._sampled_poses.append(T_base_hand)
        return is_new

    @property
    def needs_attached_board(self) -> bool:
        """Whether a tour must wait for `attach_board`."""
        return self.mount == "fixed" and not (self._is_board_attached or self.simulated_board)

    def attach_board(self, frame: RgbdFrame, detection: BoardDetection) -> None:
        """Include the board in collision checks, until the gripper opens."""
        assert frame.q is not None
        assert self.T_mount_camera is not None
        T_base_board = self.T_mount_camera @ detection.T_camera_board
        T_tcp_board = invert_transform(self.robot.compute_tcp_pose(frame.q)) @ T_base_board
        self.service.world_model.set_attached_object(build_attached_board(T_tcp_board, frame.width_m))
        self._is_board_attached = True
