"""Simulated calibration: renders the board into camera frames and generates poses to view it from."""

import math
from dataclasses import replace

import cv2
import numpy as np

from backend.calibration.board import BOARD_SIZE_M, CELLS_PER_SQUARE, SQUARE_SIZE_M, generate_pattern
from backend.common.geometry import (
    R_DOWN,
    invert_transform,
    make_axis_rotation,
    make_gripper_rotation,
    make_rpy_rotation,
    make_transform,
    normalize_vector,
    transform_points,
)
from backend.common.serialization import Array
from backend.config.cameras import CameraMount
from backend.devices.sensor_data import RgbdFrame
from backend.robot.model import RobotModel

_MARGIN_CELLS = 2
_SUPERSAMPLING = 4
_BLACK_LEVEL = 35
_WHITE_LEVEL = 225
_FRONT_POINT_M = np.array([0.5, 0.0, 0.0])  # relative to an arm's base
_TABLE_BOARD_HEIGHT_M = 0.004
_ATTACHED_BOARD_HEIGHT_M = 0.25
_WRIST_CAMERA_DISTANCE_M = 0.38
_FIXED_CAMERA_DISTANCE_M = 0.55
# The gripper holds the board at the midpoint of a long edge.
_T_TCP_BOARD = make_transform(
    (0, 0, BOARD_SIZE_M[1] / 2 + 0.02), np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
)


class SimulatedBoard:
    """Virtual calibration board for a simulated camera at `T_mount_camera`.

    With `is_shared`, it lies or is held where all arms of the cell reach it.
    """

    def __init__(
        self, robot: RobotModel, mount: CameraMount, T_mount_camera: Array, is_shared: bool = False
    ) -> None:
        self._robot = robot
        self._T_mount_camera = T_mount_camera
        self._is_wrist_camera = mount == "wrist"
        self._is_shared = is_shared
        # A shared board is farther from a fixed camera and from the bases, so fewer poses give a view.
        self.pose_count = 48 if is_shared and mount == "fixed" else 24
        robots = list(robot.cell_robots.values()) if is_shared else [robot]
        front_xy_m = np.mean(
            [transform_points(each.T_world_base, _FRONT_POINT_M)[:2] for each in robots], axis=0
        )
        self._attached_position_m = np.append(front_xy_m, robot.T_world_base[2, 3] + _ATTACHED_BOARD_HEIGHT_M)
        # A shared board is turned for the first arm. Each arm views it as if it were turned for itself.
        T_base_board, self._T_base_viewed = (
            make_transform(
                np.append(front_xy_m, robot.cell.table_z_m + _TABLE_BOARD_HEIGHT_M),
                R_DOWN @ make_rpy_rotation(0, 0, math.radians(90 - viewer.cell.base.yaw_deg)),
            )
            for viewer in (robots[0], robot)
        )
        # Face the camera with the side of the gripper that needs the smaller rotation.
        is_camera_left = (invert_transform(robot.T_world_base) @ T_mount_camera)[1, 3] > 0
        R_flip = make_axis_rotation((0, 0, 1), math.pi * is_camera_left)
        self.T_carrier_board = (
            T_base_board
            if self._is_wrist_camera
            else robot.T_hand_tcp @ make_transform(rotation=R_flip) @ _T_TCP_BOARD
        )

    def generate_poses(self, pose_count: int, seed: int = 0) -> list[Array]:
        """Return `pose_count` TCP poses whose tilt axes are evenly spaced on a circle."""
        rng = np.random.default_rng(seed)
        tcp_poses = []
        T_camera_nominal = self._compute_frontal_pose()
        T_carrier_viewed = self._T_base_viewed if self._is_wrist_camera else self.T_carrier_board
        for angle in np.linspace(0, math.tau, pose_count, endpoint=False):
            R_tilt = make_axis_rotation((math.cos(angle), math.sin(angle), 0), rng.uniform(0.3, 0.45))
            R_spin = make_axis_rotation((0, 0, 1), rng.uniform(-0.4, 0.4))
            offset_m = rng.uniform(-1, 1, 3) * (0.12, 0.04, 0.1)
            T_camera_board = make_transform(
                T_camera_nominal[:3, 3] + offset_m, R_tilt @ R_spin @ T_camera_nominal[:3, :3]
            )
            T_carrier_mount = T_carrier_viewed @ invert_transform(self._T_mount_camera @ T_camera_board)
            tcp_poses.append(
                (T_carrier_mount if self._is_wrist_camera else invert_transform(T_carrier_mount))
                @ self._robot.T_hand_tcp
            )
        return tcp_poses

    def _compute_frontal_pose(self) -> Array:
        """Return the `T_camera_board` at which the board faces the camera."""
        if self._is_wrist_camera:
            return make_transform((0, -0.03, _WRIST_CAMERA_DISTANCE_M))
        T_camera_base = invert_transform(self._T_mount_camera)
        position_m = transform_points(T_camera_base, self._attached_position_m)
        view_direction = normalize_vector(position_m)
        board_normal = normalize_vector(T_camera_base[:3, :3].T @ view_direction * (1, 1, 0.3))
        down_axis = np.cross(board_normal, np.cross((0, 0, -1), board_normal))
        return make_transform(
            position_m if self._is_shared else view_direction * _FIXED_CAMERA_DISTANCE_M,
            T_camera_base[:3, :3] @ make_gripper_rotation(board_normal, down_axis),
        )

    def render_into_frame(self, frame: RgbdFrame, scale: float = 1.0) -> RgbdFrame:
        """Return `frame` with the board rendered into color and depth, except where it is occluded."""
        assert frame.q is not None
        T_base_hand = self._robot.compute_hand_pose(frame.q)
        T_mount_carrier = invert_transform(T_base_hand) if self._is_wrist_camera else T_base_hand
        T_camera_board = invert_transform(self._T_mount_camera) @ T_mount_carrier @ self.T_carrier_board
        if (
            T_camera_board[:3, 2] @ T_camera_board[:3, 3] <= 0 or T_camera_board[2, 3] < BOARD_SIZE_M[0]
        ):  # back-facing, or too close to fit
            return frame
        cells = np.where(
            np.pad(generate_pattern(), _MARGIN_CELLS, constant_values=255), _WHITE_LEVEL, _BLACK_LEVEL
        )
        cell_size_m = SQUARE_SIZE_M * scale / CELLS_PER_SQUARE
        row_count, column_count = cells.shape
        intrinsics = frame.intrinsics
        height, width = frame.depth.shape
        supersampling = _SUPERSAMPLING
        H_board_pattern = np.array(
            [
                [cell_size_m, 0, (1 - column_count) / 2 * cell_size_m],
                [0, cell_size_m, (1 - row_count) / 2 * cell_size_m],
                [0, 0, 1],
            ]
        )
        H_image_board = (
            np.array([[intrinsics.fx, 0, intrinsics.cx], [0, intrinsics.fy, intrinsics.cy], [0, 0, 1]])
            @ T_camera_board[:3, [0, 1, 3]]
        )
        H_supersampled_image = np.array(
            [
                [supersampling, 0, (supersampling - 1) / 2],
                [0, supersampling, (supersampling - 1) / 2],
                [0, 0, 1],
            ]
        )
        supersampled_size = width * supersampling, height * supersampling
        warped_pattern = cv2.warpPerspective(
            cells.astype(np.uint8),
            H_supersampled_image @ H_image_board @ H_board_pattern,
            supersampled_size,
            flags=cv2.INTER_NEAREST,
        )
        gray_image = cv2.GaussianBlur(
            cv2.resize(warped_pattern, (width, height), interpolation=cv2.INTER_AREA), (0, 0), 0.7
        )
        v, u = np.nonzero(
            warped_pattern[supersampling // 2 :: supersampling, supersampling // 2 :: supersampling]
        )
        board_depth_m = 1 / (np.linalg.inv(H_image_board)[2] @ [u, v, np.ones_like(u)])
        scene_depth_m = frame.depth_m[v, u]
        is_visible = (scene_depth_m == 0) | (board_depth_m < scene_depth_m + 0.02)
        color = frame.color.copy()
        depth = frame.depth.copy()
        v = v[is_visible]
        u = u[is_visible]
        color[v, u] = gray_image[v, u, None]
        depth[v, u] = np.rint(board_depth_m[is_visible] / frame.depth_unit_m)
        return replace(frame, color=color, depth=depth)
