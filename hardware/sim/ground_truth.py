"""Simulator ground truth and fault injection for tests, benchmarks and the pointer agent."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike

from backend.common.geometry import make_axis_rotation, make_transform, transform_points
from backend.common.serialization import Array
from backend.devices.protocols import CellDevices
from backend.domain.pointer import PointedStep
from hardware.sim.devices import SteppedCamera
from hardware.sim.grip_history import find_contacting_bodies
from hardware.sim.meshes import compute_body_vertices, get_body_pose
from hardware.sim.model_builder import INTRUDER_BODY_NAME, INTRUDER_PARKED_POSITION_M
from hardware.sim.safety_meter import SafetyMetrics
from hardware.sim.shapes import to_pose_attributes
from hardware.sim.success_checker import SuccessChecker
from hardware.sim.task_step import AttemptCounts, PixelTarget, TaskStep
from hardware.sim.tasks.schema import TaskConfig
from hardware.sim.world import SimulatedWorld


def compute_edge_distances_px(mask: Array) -> Array:
    """Return the (H, W) distance of each pixel of `mask` from its boundary, or 0 outside it."""
    return cv2.distanceTransform(np.pad(mask, 1).astype(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]


class GroundTruth:
    """Privileged access to a stepped simulation.

    A method that acts on an arm or a gripper acts on the manipulator that `devices` selects.
    A change appears in frames after the camera latency of up to 63 ms.
    """

    def __init__(self, devices: CellDevices) -> None:
        assert isinstance(devices.simulator, SimulatedWorld), "ground truth requires a stepped simulation"
        self._world = devices.simulator
        self._manipulator = devices.manipulator
        self._frame_renderers = {
            name: camera.frame_renderer
            for name, camera in devices.cameras.items()
            if isinstance(camera, SteppedCamera)
        }

    @property
    def task(self) -> TaskConfig:
        """The loaded task."""
        return self._world.layout.task

    def reset_task(self, task: TaskConfig, seed: int) -> None:
        """Rebuild the scene from `task` and `seed`."""
        self._world.build_task_scene(task, seed)

    def get_object_pose(self, object_name: str) -> Array:
        """Return the (4, 4) pose of an object. A simple shape's origin is the center of its underside."""
        return get_body_pose(self._world.physics.data, self._get_body_id(object_name))

    def get_object_vertices(self, object_name: str) -> Array:
        """Return the (N, 3) vertices of `object_name` in the base frame."""
        return transform_points(
            self.get_object_pose(object_name),
            compute_body_vertices(self._world.physics.model, self._get_body_id(object_name)),
        )

    def get_contacting_bodies(self, object_name: str) -> set[str]:
        """Return the names of the bodies touching `object_name`. Robot bodies start with "robot/"."""
        physics = self._world.physics
        return {
            physics.model.body(body_id).name
            for body_id in find_contacting_bodies(physics, self._get_body_id(object_name))
        }

    def render_object_mask(self, object_name: str, camera_name: str) -> Array:
        """Return the (H, W) mask of `object_name` and its child bodies in the camera's latest frame."""
        return self._render_tree_mask([self._get_body_id(object_name)], camera_name)

    def render_robot_mask(self, camera_name: str) -> Array:
        """Return the (H, W) mask of all manipulators in the camera's latest frame."""
        return self._render_tree_mask(self._world.physics.robot_body_ids, camera_name)

    def _render_tree_mask(self, body_ids: Sequence[int], camera_name: str) -> Array:
        frame_renderer = self._frame_renderers[camera_name]
        with frame_renderer.lock:
            camera_rig, scene_sample = frame_renderer.get_rig_and_sample()
            body_id_image = camera_rig.renderer.render_body_ids(
                camera_rig.prepare_viewpoint(camera_name, scene_sample.scene_positions)
            )
        descendant_ids = np.flatnonzero(np.isin(self._world.physics.model.body_rootid, body_ids))
        return np.isin(body_id_image, [*body_ids, *descendant_ids])

    def find_object_pixel(self, object_name: str, camera_name: str) -> tuple[int, int] | None:
        """Return the (u, v) farthest inside the mask of `object_name`, or None if it is not visible."""
        edge_distances_px = compute_edge_distances_px(self.render_object_mask(object_name, camera_name))
        v, u = np.unravel_index(edge_distances_px.argmax(), edge_distances_px.shape)
        return (int(u), int(v)) if edge_distances_px.any() else None

    def find_next_step(self, attempt_counts: AttemptCounts) -> TaskStep | None:
        """Return the next step of the task, or None if all its conditions are met."""
        with self._world.lock:
            checker = self._world.success_checker
            if not isinstance(checker, SuccessChecker):
                return checker.find_next_step(attempt_counts)
            goal = checker.find_next_goal()
            return goal and TaskStep(PointedStep("put"), PixelTarget(goal[0]), PixelTarget(goal[1]))

    def get_safety_metrics(self) -> SafetyMetrics:
        """Return the peak force, bystander displacements and drops since the scene was built."""
        with self._world.lock:
            return self._world.safety_meter.get_metrics()

    def reset_force_peak(self) -> None:
        """Forget the peak force in the safety metrics."""
        with self._world.lock:
            self._world.safety_meter.reset_force_peak()

    def displace_object(self, object_name: str, translation_m: ArrayLike, yaw_rad: float = 0.0) -> None:
        """Translate a free object by `translation_m` and rotate it by `yaw_rad` about the vertical."""
        T_base_object = self.get_object_pose(object_name)
        T_base_object = make_transform(
            T_base_object[:3, 3] + translation_m,
            make_axis_rotation((0, 0, 1), yaw_rad) @ T_base_object[:3, :3],
        )
        with self._world.lock:
            physics = self._world.physics
            joint = physics.data.joint(physics.model.body_jntadr[self._get_body_id(object_name)])
            joint.qpos = np.concatenate(list(to_pose_attributes(T_base_object).values()))
            joint.qvel = 0
            self._world.notify_state_changed()
            self._world.safety_meter.reset_reference(self._get_body_id(object_name))

    def set_joint_positions(self, q: Array) -> None:
        """Set the arm's joint positions and setpoint to `q` instantly."""
        with self._world.lock:
            physics = self._world.physics.manipulators[self._manipulator]
            self._world.arm_controllers[self._manipulator].setpoint_q = np.array(q, dtype=float)
            physics.data.qpos[physics.arm_joints] = q
            self._world.notify_state_changed()

    def set_intruder_position(self, position_m: ArrayLike | None) -> None:
        """Place a hand-sized obstacle (90 × 180 × 40 mm) at `position_m`, or remove it if None."""
        with self._world.lock:
            physics = self._world.physics
            mocap_id = physics.model.body_mocapid[self._get_body_id(INTRUDER_BODY_NAME)]
            physics.data.mocap_pos[mocap_id] = (
                INTRUDER_PARKED_POSITION_M if position_m is None else position_m
            )
            self._world.notify_state_changed()

    def apply_gripper_force(self, force_n: ArrayLike) -> None:
        """Apply the base-frame force `force_n` to the gripper until the next call."""
        with self._world.lock:
            physics = self._world.physics.manipulators[self._manipulator]
            hand_body_id = physics.link_body_ids.start + physics.robot.hand_link_index
            physics.data.xfrc_applied[hand_body_id, :3] = force_n
            self._world.notify_state_changed()

    def set_finger_friction(self, friction: float = 0.001) -> None:
        """Set the friction coefficient of the fingers until the next reset or restore."""
        with self._world.lock:
            physics = self._world.physics.manipulators[self._manipulator]
            is_finger_geom = np.isin(physics.model.geom_bodyid, physics.finger_body_ids)
            physics.model.geom_friction[is_finger_geom, :2] = friction, friction * 0.004
            self._world.notify_state_changed()

    def displace_camera(self, camera_name: str, T_camera_displaced: Array) -> None:
        """Move a camera without updating its calibration, until the next reset or restore."""
        mount_transforms = self._frame_renderers[camera_name].get_rig_and_sample()[0].T_mount_camera
        mount_transforms[camera_name] = mount_transforms[camera_name] @ T_camera_displaced

    def disconnect_camera(self, camera_name: str, is_disconnected: bool = True) -> None:
        """Disconnect or reconnect a camera. While disconnected, it keeps returning its last frame."""
        disconnected_cameras = self._frame_renderers[camera_name].disconnected_cameras
        (disconnected_cameras.add if is_disconnected else disconnected_cameras.discard)(camera_name)

    def _get_body_id(self, object_name: str) -> int:
        body_id = self._world.physics.get_body_id(object_name)
        if body_id < 0:
            raise KeyError(f"The scene has no object named {object_name!r}.")
        return body_id
