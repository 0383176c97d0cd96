"""Sends the robot's state and the camera frames to the front end's node, while they have subscribers."""

import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import SubElement, fromstring, tostring

import numpy as np

from app.ros2.names import WORLD_FRAME, FrontendNames
from backend.common.geometry import compute_rpy, convert_rotation_to_quaternion, invert_transform
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.episodes.robot_description import (
    add_origin,
    compute_link_transforms,
    format_urdf,
    get_tcp_frame,
    list_finger_joints,
    list_link_names,
)
from backend.robot.model import RobotModel

if TYPE_CHECKING:
    from app.core.application_core import ApplicationCore

Transform = tuple[str, str, Array]  # the parent's frame, the child's frame and `T_parent_child`

_STEPPED_FRAME_PERIOD_S = 0.1  # each new frame is rendered on demand
_CAMERA_POSE_PERIOD_S = 1.0
_CAMERA_POSE_TOLERANCE = 1e-3  # in meters and radians; a larger change is a new calibration


def list_fixed_transforms(robot: RobotModel) -> list[Transform]:
    """Return the transforms of the arm's first link and of the TCP."""
    link_names = list_link_names(robot)
    return [
        (WORLD_FRAME, link_names[0], robot.arm.T_link_urdf[0]),
        (link_names[robot.hand_link_index], get_tcp_frame(robot), robot.T_hand_tcp),
    ]


def format_description(robot: RobotModel) -> str:
    """Format the URDF of `robot` from the world frame to the TCP, which needs no mesh files."""
    root = fromstring(format_urdf(robot))
    for link_name in {WORLD_FRAME, get_tcp_frame(robot)} - set(list_link_names(robot)):
        SubElement(root, "link", name=link_name)
    for parent, child, T in list_fixed_transforms(robot):
        if parent != child:
            joint = SubElement(root, "joint", name=f"{parent}_to_{child}", type="fixed")
            SubElement(joint, "parent", link=parent)
            SubElement(joint, "child", link=child)
            add_origin(joint, T[:3, 3], compute_rpy(T[:3, :3]))
    return tostring(root, "unicode")


def _encode_transforms(transforms: list[Transform]) -> list[Any]:
    transforms = [transform for transform in transforms if transform[0] != transform[1]]
    quaternions = convert_rotation_to_quaternion(np.array([T[:3, :3] for _, _, T in transforms]))
    return [
        (parent, child, T[:3, 3], quaternion)
        for (parent, child, T), quaternion in zip(transforms, quaternions, strict=True)
    ]


class CellPublisher:
    """Publisher of one manipulator. One thread may call `publish_state`, and another `publish_frames`.

    `subscribed_keys` are the node's keys of the topics that have subscribers. `send_message` takes a kind, a
    payload and fields for the node.
    """

    def __init__(
        self, core: ApplicationCore, names: FrontendNames, send_message: Callable[..., None], manipulator: str
    ) -> None:
        self._devices = core.devices
        self._supervisor = core.supervisor
        self._robot = core.proposal_service.robot.cell_robots[manipulator]
        self._names = names
        self._send_message = send_message
        self.subscribed_keys: frozenset[str] = frozenset()
        self._last_state: tuple[float, float] | None = None  # time and position of the gripper's joint
        self._finger_velocity = 0.0
        self._camera_transforms: dict[str, Transform] = {}
        self._camera_poses_checked_s = -math.inf
        self._frame_times_s: dict[str, float] = {}
        self._frame_stamps_s: dict[str, float] = {}
        self._unacknowledged_cameras: set[str] = set()

    def publish_state(self) -> None:
        """Send the joint states, the link transforms and the wrench."""
        keys = self.subscribed_keys & {"joint_states", "tf", "wrench"}
        if not keys:
            return
        robot = self._robot
        arm_state, gripper_state = self._supervisor.get_robot_state(robot.name)
        finger_position = robot.gripper.compute_joint_position(gripper_state.width_m)
        last_time_s, last_position = self._last_state or (-math.inf, finger_position)
        self._last_state = arm_state.time_s, finger_position
        is_new = arm_state.time_s > last_time_s
        if arm_state.mode == "lost" or not (is_new or self._devices.is_stepped):
            return
        if is_new:
            self._finger_velocity = (finger_position - last_position) / (arm_state.time_s - last_time_s)
        fields: dict[str, Any] = {}
        if "joint_states" in keys:
            is_measured = not (gripper_state.fault or gripper_state.needs_activation)
            finger_names = list_finger_joints(robot) if is_measured else []
            torques_nm = arm_state.joint_torques_nm
            fields["joint_states"] = {
                "name": [*robot.arm.joint_names, *finger_names],
                "position": [*arm_state.q, *[finger_position] * len(finger_names)],
                "velocity": [
                    *arm_state.dq,
                    *[self._finger_velocity * gripper_state.is_moving] * len(finger_names),
                ],
                "effort": [] if torques_nm is None else [*torques_nm, *[math.nan] * len(finger_names)],
            }
        if "tf" in keys:
            fields["tf"] = _encode_transforms(
                compute_link_transforms(robot, arm_state.q, gripper_state.width_m)[1:]
            )
        if "wrench" in keys:
            load = self._supervisor.get_load(robot.name)
            R_base_tcp = robot.compute_tcp_pose(arm_state.q)[:3, :3]
            fields["wrench"] = [load.force_n @ R_base_tcp, load.torque_nm @ R_base_tcp]
        self._send_message("state", stamp_s=self._compute_stamp(arm_state.time_s), **fields)

    def publish_static_transforms(self) -> None:
        """Send the fixed transforms, with those of the calibrated cameras that have delivered a frame."""
        transforms = [*list_fixed_transforms(self._robot), *self._camera_transforms.values()]
        self._send_message("static_tf", stamp_s=time.time(), tf=_encode_transforms(transforms))

    def publish_frames(self) -> None:
        """Send each subscribed camera's new frame, unless the node has not yet published the previous one."""
        is_pose_due = time.monotonic() > self._camera_poses_checked_s + _CAMERA_POSE_PERIOD_S
        if is_pose_due:
            self._camera_poses_checked_s = time.monotonic()
        for camera_name, camera in self._devices.cameras.items():
            if camera_name not in self._names.camera_prefixes:
                continue
            streams = [
                name for name in ("color", "depth", "info") if f"{name}/{camera_name}" in self.subscribed_keys
            ]
            if streams and self._is_frame_due(camera_name) and (frame := camera.get_latest_frame()):
                self._update_camera_transform(frame)
                self._publish_frame(frame, streams)
            elif (
                is_pose_due
                and camera_name not in self._camera_transforms
                and (frame := camera.get_latest_frame())
            ):
                self._update_camera_transform(frame)

    def acknowledge_frame(self, camera_name: str) -> None:
        """Note that the node has published the camera's last frame."""
        self._unacknowledged_cameras.discard(camera_name)

    def _is_frame_due(self, camera_name: str) -> bool:
        age_s = time.time() - self._frame_stamps_s.get(camera_name, -math.inf)
        is_early = self._devices.is_stepped and 0 <= age_s < _STEPPED_FRAME_PERIOD_S
        return not (is_early or camera_name in self._unacknowledged_cameras)

    def _publish_frame(self, frame: RgbdFrame, streams: list[str]) -> None:
        # A stepped simulation stands still between motions, so its last frame remains current.
        if frame.time_s == self._frame_times_s.get(frame.camera) and not self._devices.is_stepped:
            return
        self._frame_times_s[frame.camera] = frame.time_s
        self._frame_stamps_s[frame.camera] = time.time()
        payload = frame.color.tobytes() if "color" in streams else b""
        if "depth" in streams:
            depth_mm = np.rint(frame.depth * np.float32(frame.depth_unit_m * 1000))
            payload += np.where(depth_mm < 2**16, depth_mm, 0).astype("<u2").tobytes()
        intrinsics = frame.intrinsics
        self._unacknowledged_cameras.add(frame.camera)
        self._send_message(
            "frame",
            payload,
            camera=frame.camera,
            streams=streams,
            frame_id=self._names.get_camera_frame(frame.camera),
            stamp_s=self._compute_stamp(frame.time_s),
            shape=frame.depth.shape,
            intrinsics=[intrinsics.fx, intrinsics.fy, intrinsics.cx, intrinsics.cy],
        )

    def _update_camera_transform(self, frame: RgbdFrame) -> None:
        if (T := frame.T_base_camera) is None:
            return
        parent = WORLD_FRAME
        if frame.mount == "wrist":
            if (q := frame.select_manipulator(self._robot.name).q) is None:
                return
            parent = list_link_names(self._robot)[self._robot.hand_link_index]
            T = invert_transform(self._robot.compute_hand_pose(q)) @ T
        last_transform = self._camera_transforms.get(frame.camera)
        if last_transform is None or not np.allclose(last_transform[2], T, atol=_CAMERA_POSE_TOLERANCE):
            self._camera_transforms[frame.camera] = parent, self._names.get_camera_frame(frame.camera), T
            self.publish_static_transforms()

    def _compute_stamp(self, time_s: float) -> float:
        """Convert a time of the cell's clock to the system clock, which is that of ROS."""
        return time.time() - (self._devices.clock.get_time() - time_s)
