"""Simulated cameras with true poses, calibration errors and noisy RGB-D frames."""

import math

import cv2
import mujoco
import numpy as np

from backend.common.errors import InputError
from backend.common.geometry import (
    make_axis_rotation,
    make_look_at_transform,
    make_transform,
    normalize_vector,
)
from backend.common.serialization import Array
from backend.config.cameras import CameraConfig
from backend.devices.sensor_data import DEFAULT_DEPTH_NOISE_M, CameraIntrinsics, ManipulatorPose, RgbdFrame
from backend.robot.model import RobotModel
from hardware.sim.physics import SceneSample
from hardware.sim.rendering.depth_noise import simulate_depth
from hardware.sim.rendering.renderer import CameraViewpoint, SimulationRenderer
from hardware.sim.rendering.stereo_sensor import (
    DEPTH_UNIT_M,
    MIN_RANGE_M,
    SENSOR_MODELS,
    StereoSensor,
    quantize_depth,
)
from hardware.sim.robot_builder import compute_robot_indices

CALIBRATION_ERROR_M = 0.002
CALIBRATION_ERROR_RAD = math.radians(0.2)

_FOCAL_LENGTH_RATIO = 0.75  # Relative to the image width; a 67° horizontal field of view.
_WRIST_POSITION_M = (0.06, 0.0, 0.01)
_WRIST_LOOK_AT_M = (0.0, 0.0, 0.44)
_FIXED_POSITION_M = (1.1, 0.0, 0.6)
_FIXED_LOOK_AT_M = (0.5, 0.0, 0.05)


class SimulatedCameraRig:
    """All simulated cameras of a cell, sharing one renderer. Not thread-safe."""

    def __init__(self, robot: RobotModel, model: mujoco.MjModel, seed: int) -> None:
        self.renderer = SimulationRenderer(robot, model)
        self._robot = robot
        self._robot_indices = {
            name: compute_robot_indices(owner) for name, owner in robot.cell_robots.items()
        }
        self._camera_configs = robot.cell.cameras
        self._seeds = {
            camera_name: (seed, index + 1) for index, camera_name in enumerate(self._camera_configs)
        }
        self._sensors: dict[str, StereoSensor] = {}
        self.T_mount_camera = {
            camera_name: _compute_mount_transform(camera_name, config)
            for camera_name, config in self._camera_configs.items()
        }
        self._T_mount_calibrated = {
            camera_name: T @ _sample_calibration_error(np.random.default_rng(self._seeds[camera_name]))
            if self._camera_configs[camera_name].noise
            else T
            for camera_name, T in self.T_mount_camera.items()
        }

    def prepare_viewpoint(self, camera_name: str, scene_positions: Array) -> CameraViewpoint:
        """Set the renderer to `scene_positions` and return the true viewpoint of `camera_name`."""
        config = self._camera_configs[camera_name]
        self.renderer.set_scene_positions(scene_positions)
        focal_length_px = _FOCAL_LENGTH_RATIO * config.width
        intrinsics = CameraIntrinsics(
            focal_length_px, focal_length_px, (config.width - 1) / 2, (config.height - 1) / 2
        )
        return CameraViewpoint(
            self._get_mount_pose(camera_name) @ self.T_mount_camera[camera_name],
            intrinsics,
            (config.height, config.width),
        )

    def render_frame(self, camera_name: str, scene_sample: SceneSample) -> RgbdFrame:
        """Render the RGB-D frame of `camera_name` for `scene_sample`, with the configured noise."""
        config = self._camera_configs[camera_name]
        viewpoint = self.prepare_viewpoint(camera_name, scene_sample.scene_positions)
        color, inverse_depth, shiny_mask = self.renderer.render_rgbd(camera_name, viewpoint)
        rng = np.random.default_rng((*self._seeds[camera_name], scene_sample.sequence_number + 1))
        depth_noise_m = DEFAULT_DEPTH_NOISE_M
        if not config.noise:
            depth = quantize_depth(inverse_depth)
        elif config.sensor == "basic":
            depth = simulate_depth(inverse_depth, viewpoint.intrinsics.fx, rng)
        else:
            sensor = self._get_sensor(camera_name, viewpoint)
            brightness = cv2.cvtColor(color, cv2.COLOR_RGB2GRAY)
            depth = sensor.simulate_depth(inverse_depth, brightness, shiny_mask, rng)
            depth_noise_m = sensor.model.noise_at_1_m
        poses = {
            name: ManipulatorPose(
                scene_sample.scene_positions[indices.arm_joints].copy(),
                max(float(scene_sample.scene_positions[indices.finger_joints].sum()), 0.0),
            )
            for name, indices in self._robot_indices.items()
        }
        first_pose, *other_poses = poses.values()
        return RgbdFrame(
            camera_name,
            scene_sample.time_s,
            color,
            depth,
            DEPTH_UNIT_M,
            viewpoint.intrinsics,
            self._get_mount_pose(camera_name) @ self._T_mount_calibrated[camera_name],
            config.mount,
            first_pose.q,
            first_pose.width_m,
            MIN_RANGE_M,
            depth_noise_m=depth_noise_m,
            manipulators=poses if other_poses else {},
        )

    def _get_sensor(self, camera_name: str, viewpoint: CameraViewpoint) -> StereoSensor:
        if camera_name not in self._sensors:
            self._sensors[camera_name] = StereoSensor(
                SENSOR_MODELS[self._camera_configs[camera_name].sensor],
                viewpoint.intrinsics,
                viewpoint.image_shape,
                np.random.default_rng((*self._seeds[camera_name], 0, 1)),
            )
        return self._sensors[camera_name]

    def _get_mount_pose(self, camera_name: str) -> Array:
        if self._camera_configs[camera_name].mount != "wrist":
            return np.eye(4)
        robot = self._robot
        return self.renderer.get_hand_pose(robot.cell_robots[robot.cell.get_camera_manipulator(camera_name)])


def _compute_mount_transform(camera_name: str, config: CameraConfig) -> Array:
    is_wrist_camera = config.mount == "wrist"
    position_m = config.position_m or (_WRIST_POSITION_M if is_wrist_camera else _FIXED_POSITION_M)
    look_at_m = config.look_at_m or (_WRIST_LOOK_AT_M if is_wrist_camera else _FIXED_LOOK_AT_M)
    if position_m == look_at_m:
        raise InputError(
            f"cameras.{camera_name}.position_m and look_at_m must differ, got {list(position_m)} for both."
        )
    is_vertical = position_m[:2] == look_at_m[:2]
    return make_look_at_transform(
        position_m, look_at_m, up=(1, 0, 0) if is_wrist_camera or is_vertical else (0, 0, 1)
    )


def _sample_calibration_error(rng: np.random.Generator) -> Array:
    translation_direction, rotation_axis = rng.standard_normal((2, 3))
    return make_transform(
        normalize_vector(translation_direction) * CALIBRATION_ERROR_M,
        make_axis_rotation(rotation_axis, CALIBRATION_ERROR_RAD),
    )
