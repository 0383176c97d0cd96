"""A client of `posedeck serve --ros2` that needs only rclpy and NumPy. ROS2.md describes the interfaces.

Poses are 4×4 matrices in the frame "world", in meters. Run this file to print the robot's state.
"""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rclpy
from action_msgs.msg import GoalStatus
from control_msgs.action import FollowJointTrajectory, GripperCommand
from rclpy.action import ActionClient
from rclpy.duration import Duration
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import CameraInfo, Image, JointState
from std_msgs.msg import String
from tf2_msgs.msg import TFMessage
from trajectory_msgs.msg import JointTrajectoryPoint

NAMESPACE = os.environ.get("POSEDECK_ROS_NAMESPACE", "/posedeck")
LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
MESSAGE_TIMEOUT_S = 60.0


class GoalFailedError(Exception):
    """A goal was refused, rejected or interrupted. The message starts with the refusal code."""


def make_rotation(rotation_vector: Any) -> np.ndarray:
    """Return the 4×4 rotation about `rotation_vector`, whose length is the angle."""
    angle = np.linalg.norm(rotation_vector)
    K = np.cross(np.eye(3), np.divide(rotation_vector, angle or 1))
    T = np.eye(4)
    T[:3, :3] += math.sin(angle) * K + (1 - math.cos(angle)) * K @ K
    return T


def compute_rotation_vector(T_start: np.ndarray, T_end: np.ndarray) -> np.ndarray:
    """Return the rotation of less than 180° from `T_start` to `T_end`, in world axes."""
    R = T_end[:3, :3] @ T_start[:3, :3].T
    sines = np.array([R[2, 1] - R[1, 2], R[0, 2] - R[2, 0], R[1, 0] - R[0, 1]]) / 2
    sine = np.linalg.norm(sines)
    return sines * math.atan2(sine, (np.trace(R) - 1) / 2) / (sine or 1)


class Kinematics:
    """The chain from "world" to "tcp" of a URDF, and the gripper's driven joint."""

    def __init__(self, urdf_text: str) -> None:
        joints: list[Any] = ElementTree.fromstring(urdf_text).findall("joint")
        joints_by_child = {joint.find("child").get("link"): joint for joint in joints}
        # With two arms, the frames start with the arm's name, as in "left/tcp".
        chain = [next(joint for name, joint in joints_by_child.items() if name.split("/")[-1] == "tcp")]
        while (link_name := chain[0].find("parent").get("link")) in joints_by_child:
            chain.insert(0, joints_by_child[link_name])
        movable_joints = [joint for joint in joints if joint.find("limit") is not None]
        arm_joints = [joint for joint in chain if joint in movable_joints]
        self.joint_names = [joint.get("name") for joint in arm_joints]
        self.lower, self.upper = np.array([self._get_limits(joint) for joint in arm_joints]).T
        self._steps = [
            (self._get_origin(joint), self._get_vector(joint.find("axis"), "xyz")) for joint in chain
        ]
        finger_joint = next(joint for joint in movable_joints if joint not in chain)
        self.finger_joint_name = finger_joint.get("name")
        # A sliding finger opens as its position grows, and a knuckle closes.
        self.finger_range = self._get_limits(finger_joint)[
            :: 1 if finger_joint.get("type") == "prismatic" else -1
        ]

    @staticmethod
    def _get_vector(element: Any, key: str) -> Any:
        return None if element is None else np.array(element.get(key).split(), float)

    @staticmethod
    def _get_limits(joint: Any) -> list[float]:
        return [float(joint.find("limit").get(key)) for key in ("lower", "upper")]

    def _get_origin(self, joint: Any) -> np.ndarray:
        roll, pitch, yaw = map(make_rotation, np.diag(self._get_vector(joint.find("origin"), "rpy")))
        T = yaw @ pitch @ roll
        T[:3, 3] = self._get_vector(joint.find("origin"), "xyz")
        return T

    def compute_tcp_pose(self, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the TCP's pose at the joint angles `q`, and its (6, J) Jacobian."""
        T = np.eye(4)
        axes: list[np.ndarray] = []
        origins = []
        for T_origin, axis in self._steps:
            T = T @ T_origin
            if axis is not None:
                T = T @ make_rotation(axis * q[len(axes)])
                axes.append(T[:3, :3] @ axis)
                origins.append(T[:3, 3])
        return T, np.hstack([np.cross(axes, T[:3, 3] - origins), axes]).T

    def solve_line(self, q: np.ndarray, T_goal: np.ndarray) -> list[np.ndarray]:
        """Return joint angles along the straight line from the TCP at `q` to `T_goal`, 10 mm apart."""
        T_start = self.compute_tcp_pose(q)[0]
        translation = (T_goal - T_start)[:3, 3]
        rotation = compute_rotation_vector(T_start, T_goal)
        step_count = math.ceil(max(np.linalg.norm(translation) / 0.01, np.linalg.norm(rotation) / 0.05, 1))
        waypoints = []
        for fraction in np.linspace(0, 1, step_count + 1)[1:]:
            T_step = make_rotation(rotation * fraction) @ T_start
            T_step[:3, 3] = T_start[:3, 3] + translation * fraction
            for _ in range(50):
                T, J = self.compute_tcp_pose(q)
                error = np.append((T_step - T)[:3, 3], compute_rotation_vector(T, T_step))
                if np.abs(error).max() < 2e-5:
                    break
                q = np.clip(
                    q + J.T @ np.linalg.solve(J @ J.T + 1e-5 * np.eye(6), error), self.lower, self.upper
                )
            else:
                raise GoalFailedError(f"no_ik: The line is out of reach at {T_step[:3, 3].round(3)}.")
            waypoints.append(q)
        return waypoints


class Robot:
    """A node with blocking calls. As a context manager, it ends a running goal by leaving the graph."""

    def __init__(self) -> None:
        rclpy.init()
        self.node = rclpy.create_node(f"client_{os.getpid()}", namespace=NAMESPACE)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self.arm_client = ActionClient(
            self.node, FollowJointTrajectory, "joint_trajectory_controller/follow_joint_trajectory"
        )
        self.gripper_client = ActionClient(self.node, GripperCommand, "gripper_controller/gripper_cmd")
        self._reports: list[str] = []
        self._joint_states: list[Any] = []
        self.node.create_subscription(
            String, "goal_report", lambda text: self._reports.append(text.data), LATCHED_QOS
        )
        self.node.create_subscription(JointState, "joint_states", self._store_joint_state, 1)
        self.kinematics = Kinematics(
            self.receive_messages({"robot_description": String}, LATCHED_QOS)[0].data
        )

    def __enter__(self) -> Robot:
        return self

    def __exit__(self, *_: object) -> None:
        self.arm_client.destroy()
        self.gripper_client.destroy()
        self.node.destroy_node()
        rclpy.try_shutdown()

    def _store_joint_state(self, message: Any) -> None:
        self._joint_states = [message]

    def spin_until(
        self, condition: Callable[[], Any], subject: str, timeout_s: float = MESSAGE_TIMEOUT_S
    ) -> Any:
        """Handle messages until `condition` returns a true value, and return that."""
        deadline_s = time.monotonic() + timeout_s
        while not (result := condition()):
            if time.monotonic() > deadline_s:
                raise TimeoutError(f"No {subject} in {NAMESPACE}. Is `posedeck serve --ros2` running?")
            self._executor.spin_once(timeout_sec=0.1)
        return result

    def receive_messages(self, types_by_topic: dict[str, Any], qos: Any = 1) -> list[Any]:
        """Return the next message of each topic. A topic costs Posedeck time only while it is subscribed."""
        messages: dict[str, Any] = {}
        subscriptions = [
            self.node.create_subscription(
                message_type, topic, lambda message, topic=topic: messages.setdefault(topic, message), qos
            )
            for topic, message_type in types_by_topic.items()
        ]
        self.spin_until(lambda: len(messages) == len(types_by_topic), ", ".join(types_by_topic))
        for subscription in subscriptions:
            self.node.destroy_subscription(subscription)
        return [messages[topic] for topic in types_by_topic]

    def read_joint_positions(self) -> dict[str, float]:
        """Return the position of each joint, as measured after this call."""
        now = self.node.get_clock().now().seconds_nanoseconds()
        (message,) = self.spin_until(
            lambda: [
                state
                for state in self._joint_states
                if (state.header.stamp.sec, state.header.stamp.nanosec) > now
            ],
            "joint_states",
        )
        return dict(zip(message.name, message.position, strict=True))

    def read_q(self) -> np.ndarray:
        """Return the arm's joint angles."""
        positions = self.read_joint_positions()
        return np.array([positions[name] for name in self.kinematics.joint_names])

    def read_tcp_pose(self) -> np.ndarray:
        """Return the TCP's pose. Its z axis is the approach, and the fingers close along y."""
        return self.kinematics.compute_tcp_pose(self.read_q())[0]

    def read_point_cloud(self) -> np.ndarray:
        """Return the (N, 3) points of all calibrated cameras, with the robot. The arm must be at rest."""

        def find_cameras() -> list[str]:
            topics = [topic for topic, _ in self.node.get_topic_names_and_types()]
            suffix = "/depth/image_rect"
            root = f"{NAMESPACE.rstrip('/')}/cameras/"
            return [
                topic.removesuffix("/image_rect")
                for topic in topics
                if topic.startswith(root) and topic.endswith(suffix)
            ]

        self.spin_until(self.arm_client.server_is_ready, "trajectory action")  # the last to be advertised
        prefixes = self.spin_until(find_cameras, "depth topic")
        topics = {
            f"{prefix}/{name}": kind
            for prefix in prefixes
            for name, kind in (("image_rect", Image), ("camera_info", CameraInfo))
        }
        *messages, moving_tf = self.receive_messages({**topics, "tf": TFMessage})
        (static_tf,) = self.receive_messages({"tf_static": TFMessage}, LATCHED_QOS)
        transforms = {
            stamped.child_frame_id: stamped for stamped in (*static_tf.transforms, *moving_tf.transforms)
        }
        clouds = []
        for image, info in zip(messages[::2], messages[1::2], strict=True):
            if image.header.frame_id in transforms:
                depth_m = np.frombuffer(image.data, "<u2").reshape(image.height, image.width) / 1000
                v, u = np.nonzero(depth_m)
                rays = np.column_stack([u, v, np.ones(len(u))]) @ np.linalg.inv(np.reshape(info.k, (3, 3))).T
                T = look_up_pose(transforms, image.header.frame_id)
                clouds.append(rays * depth_m[v, u, None] @ T[:3, :3].T + T[:3, 3])
        return np.concatenate(clouds)

    def move_line(self, T_goal: np.ndarray, speed_m_s: float = 0.25) -> str:
        """Move the TCP straight to `T_goal`, and return what Posedeck measured, such as a contact."""
        goal = FollowJointTrajectory.Goal()
        goal.trajectory.joint_names = self.kinematics.joint_names
        for number, q in enumerate(self.kinematics.solve_line(self.read_q(), T_goal), 1):
            time_from_start = Duration(seconds=number * 0.01 / speed_m_s).to_msg()
            goal.trajectory.points.append(
                JointTrajectoryPoint(positions=q.tolist(), time_from_start=time_from_start)
            )
        return self.run_goal(self.arm_client, goal).error_string

    def read_opening(self) -> float:
        """Return the position of the fingers, from 0 (closed) to 1 (open)."""
        closed_position, open_position = self.kinematics.finger_range
        position = self.read_joint_positions()[self.kinematics.finger_joint_name]
        return (position - closed_position) / (open_position - closed_position)

    def move_fingers(self, opening: float, force_n: float = 0.0) -> bool:
        """Move the fingers to `opening`, from 0 to 1, and return whether they hold an object."""
        goal = GripperCommand.Goal()
        goal.command.position = float(np.interp(opening, (0, 1), self.kinematics.finger_range))
        goal.command.max_effort = float(force_n)
        return self.run_goal(self.gripper_client, goal).stalled

    def run_goal(self, client: Any, goal: Any) -> Any:
        """Send `goal`, wait for its approval and its end, and return its result. Raise `GoalFailedError`."""
        self.spin_until(client.server_is_ready, "action server")
        handle = self.spin_until(client.send_goal_async(goal).result, "goal response")
        result_future = handle.get_result_async()
        # The operator may take any time to approve it.
        self.spin_until(lambda: result_future.done() or not client.server_is_ready(), "result", math.inf)
        response = self.spin_until(result_future.result, "result", 1.0)
        if response.status != GoalStatus.STATUS_SUCCEEDED:
            goal_id = bytes(handle.goal_id.uuid).hex()
            (report,) = self.spin_until(
                lambda: [text for text in self._reports if goal_id in text], "goal_report"
            )
            raise GoalFailedError(json.loads(report)["text"])
        return response.result


def look_up_pose(transforms: dict[str, Any], frame: str) -> np.ndarray:
    """Return the pose of `frame` from `TransformStamped` messages by child frame, as tf2_ros would."""
    if frame not in transforms:
        return np.eye(4)
    rotation, translation = transforms[frame].transform.rotation, transforms[frame].transform.translation
    axis = np.array([rotation.x, rotation.y, rotation.z])
    sine = np.linalg.norm(axis)
    T = make_rotation(axis * 2 * math.atan2(sine, rotation.w) / (sine or 1))
    T[:3, 3] = translation.x, translation.y, translation.z
    return look_up_pose(transforms, transforms[frame].header.frame_id) @ T


if __name__ == "__main__":
    with Robot() as robot:
        print("Joints:", robot.read_joint_positions())
        print("TCP:", robot.read_tcp_pose().round(4), sep="\n")
        print("Points:", len(robot.read_point_cloud()))
