"""The robot description that a ROS 2 driver publishes: its joint names, kinematics and sensor frames."""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

import numpy as np

from backend.common.errors import DeviceError
from backend.common.files import translate_os_errors, write_atomically
from backend.common.geometry import invert_transform, make_axis_rotation, make_transform
from backend.common.serialization import Array
from backend.config.cell import CellConfig
from backend.devices.sensor_data import Wrench
from backend.robot.model import RobotModel
from backend.robot.urdf.chain import find_arm_chain
from backend.robot.urdf.document import MAX_URDF_BYTES, UrdfDocument, UrdfError, UrdfJoint, parse_xml

MAX_KINEMATIC_ERROR_M = 0.003

_TEST_CONFIGURATION_COUNT = 16
_TEST_POINTS_M = np.vstack([np.eye(3, 4) * 0.1, np.ones(4)])  # columns, in the TCP frame


def load_published_robot(cell: CellConfig, description: Mapping[str, Any]) -> PublishedRobot:
    """Return the arm of `cell` in a `description` message. Raise `DeviceError` or `InputError` without one.

    If the cell file names no arm, the description is saved as its URDF, which all other processes load.
    """
    text = description["text"]
    try:
        if len(text) > MAX_URDF_BYTES:
            raise UrdfError(f"larger than the limit of {MAX_URDF_BYTES:,} bytes")
        document = UrdfDocument(parse_xml(text))
        if cell.arm.urdf == str(path := cell.published_urdf_path):
            with translate_os_errors(path):
                write_atomically(path, _resolve_packages(text, description["package_directories"]).encode())
        return PublishedRobot(RobotModel(cell), document)
    except UrdfError as error:
        raise DeviceError(f"{cell.arm.description_topic}: {error}.") from error


def _resolve_packages(text: str, package_directories: Mapping[str, str]) -> str:
    def resolve_uri(match: re.Match[str]) -> str:
        directory = package_directories.get(match[1])
        return f"file://{quote(directory)}/" if directory else match[0]

    return re.sub(r"package://(\w+)/", resolve_uri, text)


class PublishedRobot:
    """The arm of `robot` in the published `document`. Raises `UrdfError` if their kinematics differ."""

    def __init__(self, robot: RobotModel, document: UrdfDocument) -> None:
        self.robot = robot
        self._config = robot.cell.arm
        joints = self._select_joints(document)
        self.joint_names = [joint.name for joint in joints]
        self.continuous_mask = [joint.joint_type == "continuous" for joint in joints]
        root_name = joints[0].parent_name
        while (parent_joint := document.parent_joints.get(root_name)) and parent_joint.is_fixed:
            root_name = parent_joint.parent_name
        chain = document.list_joints_above(joints[-1].child_name)[
            len(document.list_joints_above(root_name)) :
        ]
        if [joint.name for joint in chain if not joint.is_fixed] != self.joint_names:
            raise UrdfError("arm.joint_names must list the joints of one serial arm, from its base on")
        root_poses = document.compute_fixed_poses(root_name)
        T_base_root, self.kinematic_error_m = self._find_base(chain, list(root_poses.values()))
        if not self.kinematic_error_m <= MAX_KINEMATIC_ERROR_M:
            raise UrdfError(
                f"its kinematics differ by {self.kinematic_error_m * 1000:.0f} mm at the TCP from the "
                f"{robot.arm.label}'s, and the limit is {MAX_KINEMATIC_ERROR_M * 1000:g} mm. Remove "
                "arm.model and arm.urdf from the cell file, to use the published description"
            )
        zero_q = np.zeros(len(joints))
        T_tcp_last = (
            invert_transform(robot.compute_tcp_pose(zero_q)) @ T_base_root @ _compute_pose(chain, zero_q)
        )
        self._base_poses = {name: T_base_root @ T for name, T in root_poses.items()}
        self._tcp_poses = {
            name: T_tcp_last @ T for name, T in document.compute_fixed_poses(joints[-1].child_name).items()
        }

    def _select_joints(self, document: UrdfDocument) -> list[UrdfJoint]:
        joints_by_name = {joint.name: joint for joint in document.parent_joints.values()}
        names = self._config.joint_names or self.robot.arm.joint_names
        if missing_names := [name for name in names if name not in joints_by_name]:
            if self._config.joint_names:
                raise UrdfError(f"has no joint {missing_names[0]!r}, which arm.joint_names lists")
            try:  # the driver may add a prefix, or use names of its own
                names = tuple(joint.name for joint in find_arm_chain(document, None, None).joints)
            except UrdfError as error:
                raise UrdfError(f"has no joint {missing_names[0]!r}. Set arm.joint_names") from error
        if len(names) != self.robot.arm.joint_count:
            raise UrdfError(
                f"its arm has {len(names)} joints, and the cell's has {self.robot.arm.joint_count}"
            )
        return [joints_by_name[name] for name in names]

    def _find_base(self, chain: Sequence[UrdfJoint], candidate_poses: Sequence[Array]) -> tuple[Array, float]:
        """Return `T_base_root` for the link that best fits the robot's base, and the TCP's error in meters.

        It compares displacements from the zero configuration, which do not depend on the links' own frames.
        """
        zero_q = np.zeros(self.robot.arm.joint_count)
        test_q = np.random.default_rng(0).uniform(-2, 2, (_TEST_CONFIGURATION_COUNT, len(zero_q)))
        T_zero_root = invert_transform(_compute_pose(chain, zero_q))
        displacements = np.array([_compute_pose(chain, q) @ T_zero_root for q in test_q])
        start_points_m = self.robot.compute_tcp_pose(zero_q) @ _TEST_POINTS_M
        expected_points_m = np.array([self.robot.compute_tcp_pose(q) for q in test_q]) @ _TEST_POINTS_M
        fits = []
        for T_root_base in candidate_poses:
            T_base_root = invert_transform(T_root_base)
            errors_m = T_base_root @ displacements @ T_root_base @ start_points_m - expected_points_m
            fits.append((T_base_root, float(np.linalg.norm(errors_m, axis=1).max())))
        return min(fits, key=lambda fit: fit[1])

    def convert_wrench(self, message: Mapping[str, Any], T_base_tcp: Array) -> Wrench:
        """Return a wrench message in base axes and about the TCP. Raise `DeviceError` for a bad frame."""
        frame = self._config.wrench_frame or message["frame"].lstrip("/")
        if frame in self._tcp_poses:
            T_base_sensor = T_base_tcp @ self._tcp_poses[frame]
        elif frame in self._base_poses:
            T_base_sensor = self._base_poses[frame]
        else:
            link_names = ", ".join(list(self._tcp_poses)[:8])
            raise DeviceError(
                f"The wrench's frame {frame[:80]!r} is not a link on the arm's flange or base. Set "
                f"arm.wrench_frame to the link in which it is measured: {link_names}."
            )
        sign = 1 if self._config.wrench_acts_on == "robot" else -1
        force_n, torque_nm = sign * np.array([message["force"], message["torque"]]) @ T_base_sensor[:3, :3].T
        return Wrench(force_n, torque_nm + np.cross(T_base_sensor[:3, 3] - T_base_tcp[:3, 3], force_n))


def _compute_pose(chain: Sequence[UrdfJoint], q: Array) -> Array:
    """Return the pose of the last link of `chain` in the frame of its first parent."""
    T = np.eye(4)
    angles_rad = iter(q)
    for joint in chain:
        T = T @ joint.T_parent_child
        if not joint.is_fixed:
            T = T @ make_transform(rotation=make_axis_rotation(joint.parse_axis(), next(angles_rad)))
    return T
