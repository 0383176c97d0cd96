"""Reads a camera pose from easy_handeye, easy_handeye2, a MoveIt launch file or a plain matrix."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from backend.common.errors import InputError
from backend.common.files import read_text
from backend.common.geometry import (
    convert_quaternion_to_rotation,
    convert_rotation_to_quaternion,
    make_rpy_rotation,
    make_transform,
)
from backend.common.number_files import convert_to_numbers, parse_number
from backend.common.pose_formats import build_quaternion_pose, read_pose_file, read_structured_file
from backend.common.serialization import Array
from backend.config.cameras import CameraMount
from backend.perception.pose_conventions import T_LINK_OPTICAL
from backend.robot.gripper import load_gripper_model
from backend.robot.identity import VERSION_1_ROBOT, compute_robot_identity
from backend.robot.model import RobotModel

_STOCK_TCP_OFFSET_M = 0.1034  # of hand_tcp in franka_description
_FLANGE_NAMES = ("tool0", "end_effector_link", "link_eef")  # with z out of the flange
_PUBLISHER_NAME = "static_transform_publisher"
_ARGUMENTS_PATTERN = re.compile(r"""\b(?:args|arguments)\s*[=:]\s*(?:"([^"]*)"|'([^']*)'|\[([^]]*)\])""")
_MOUNTS_BY_CALIBRATION_TYPE: dict[str, CameraMount] = {
    "true": "wrist",  # easy_handeye's eye_on_hand
    "false": "fixed",
    "eye_in_hand": "wrist",  # easy_handeye2's calibration_type
    "eye_on_base": "fixed",
}


@dataclass(frozen=True)
class _ForeignPose:
    """A transform between two frames, as a file names them. An empty name is unknown."""

    T_parent_child: Array
    parent_name: str = ""
    child_name: str = ""
    mount: CameraMount | None = None


def load_foreign_calibration(
    path: Path, robot: RobotModel, camera_name: str, parent_frame: str | None = None
) -> Array:
    """Return the (4, 4) `T_mount_camera` that `path` gives. Raise `InputError` if it cannot be converted.

    `parent_frame` is "base", "flange", "hand" or "tcp", and overrides the frame that the file names.
    """
    pose = _read_pose(path)
    mount = robot.cell.cameras[camera_name].mount
    file_mount, T_mount_parent = _resolve_parent_frame(robot, pose.parent_name, parent_frame)
    if mount != (file_mount or mount) or mount != (pose.mount or mount):
        raise InputError(
            f"{path}: calibrates a camera with the other mount, but cameras.{camera_name} has "
            f'mount = "{mount}". Check --camera.'
        )
    if T_mount_parent is None and (mount == "wrist" or file_mount):
        base_text = f"base if it has the axes of {robot.arm.link_names[0]}"
        choices_text = _format_frame_choices(robot) if mount == "wrist" else base_text
        raise InputError(
            f"{path}: its parent frame {pose.parent_name[:80] or 'has no name, so it'} is ambiguous. Pass "
            f"--parent-frame {choices_text}."
        )
    T = pose.T_parent_child @ _get_optical_offset(path, pose.child_name)
    T = T if T_mount_parent is None else T_mount_parent @ T
    # A matrix with few digits is not exactly rigid.
    return make_transform(T[:3, 3], convert_quaternion_to_rotation(convert_rotation_to_quaternion(T[:3, :3])))


def _resolve_parent_frame(
    robot: RobotModel, parent_name: str, parent_frame: str | None
) -> tuple[CameraMount | None, Array | None]:
    """Return the mount that the parent frame implies, and its pose in that mount. Each is None if unknown."""
    T_hand_flange = np.linalg.inv(robot.gripper.T_flange_hand)
    if parent_frame:
        hand_frames = {"hand": np.eye(4), "flange": T_hand_flange, "tcp": robot.T_hand_tcp}
        return "wrist" if parent_frame in hand_frames else "fixed", hand_frames.get(
            parent_frame, robot.T_world_base
        )
    name = parent_name.lower()
    for frame_name, T_hand_frame in _list_hand_frames(robot, T_hand_flange).items():
        if re.search(rf"(^|[_/]){re.escape(frame_name.lower())}$", name):
            return "wrist", T_hand_frame
    if name.endswith(robot.gripper.link_names[0]):  # The maker's frame of a gripper has other axes.
        return "wrist", None
    if name.endswith(robot.arm.link_names[0].lower()):
        return "fixed", robot.arm.T_link_urdf[0]
    if not re.search("link0|base|world", name):
        return None, None
    # Beside its base link, an industrial arm's URDF has a frame `base`, which a UR turns by 180°.
    if name.endswith("base") and not _is_franka(robot):
        return "fixed", None
    return "fixed", np.eye(4) if "world" in name else robot.T_world_base


def _is_franka(robot: RobotModel) -> bool:
    return compute_robot_identity(robot).has_same_arm(VERSION_1_ROBOT)


def _list_hand_frames(robot: RobotModel, T_hand_flange: Array) -> dict[str, Array]:
    """Return the pose in the hand frame of each frame that a wrist camera is commonly calibrated against."""
    T_hand_last_link = np.linalg.inv(robot.T_last_link_hand) @ robot.arm.T_link_urdf[-1]
    if not _is_franka(robot):  # A frame named `flange` has x forward there, and `tcp` is the controller's.
        flange_link = robot.cell.arm.flange_link
        flange_names = [name for name in _FLANGE_NAMES if flange_link is None or flange_link.endswith(name)]
        return dict.fromkeys(flange_names, T_hand_flange) | {robot.arm.link_names[-1]: T_hand_last_link}
    T_hand_franka = T_hand_flange @ load_gripper_model().T_flange_hand  # also with another gripper
    return {
        "hand": T_hand_franka,
        "flange": T_hand_flange,
        "link8": T_hand_flange,
        "link7": T_hand_last_link,
        "hand_tcp": T_hand_franka @ make_transform((0, 0, _STOCK_TCP_OFFSET_M)),
        "tcp": robot.T_hand_tcp,
    }


def _format_frame_choices(robot: RobotModel) -> str:
    T_flange_hand = robot.gripper.T_flange_hand
    angle_deg = np.degrees(np.arctan2(T_flange_hand[1, 0], T_flange_hand[0, 0]))
    offset_text = f", {T_flange_hand[2, 3] * 1000:g} mm further" if T_flange_hand[2, 3] else ""
    flange_text = "link8" if _is_franka(robot) else "with z out of it, as tool0"
    return f"flange ({flange_text}), hand (the flange turned {angle_deg:z.0f}°{offset_text}) or tcp"


def _get_optical_offset(path: Path, child_name: str) -> Array:
    """Return the pose of the color camera's optical frame in the frame `child_name`."""
    name = child_name.lower()
    if re.search(r"(color|rgb)_frame$", name):
        return T_LINK_OPTICAL
    if re.search("depth|infra", name) or (name.endswith("link") and "optical" not in name):
        raise InputError(
            f"{path}: gives the pose of {child_name[:80]}, and not of the color camera's optical frame. A "
            "camera_link has other axes, and on a RealSense lies 15 to 60 mm away. Look up the transform to "
            "camera_color_optical_frame with tf2_echo, and import that as a 4×4 matrix."
        )
    return np.eye(4)


def _read_pose(path: Path) -> _ForeignPose:
    if path.suffix.lower() != ".npy" and _PUBLISHER_NAME in (text := read_text(path)):
        return _parse_launch_file(path, text)
    content = read_structured_file(path)
    if isinstance(content, Mapping) and ("transformation" in content or "transform" in content):
        transform = content.get("transformation") or content.get("transform")
        if isinstance(transform, Mapping) and "data" not in transform:
            return _parse_handeye_document(path, content, transform)
    return _ForeignPose(read_pose_file(path))


def _parse_handeye_document(
    path: Path, document: Mapping[str, Any], transform: Mapping[str, Any]
) -> _ForeignPose:
    def read_numbers(table: object, keys: list[str]) -> Array:
        if not isinstance(table, Mapping) or not table.keys() >= set(keys):
            raise InputError(f"{path}: the transform must have the keys {', '.join(keys)}.")
        return np.concatenate([convert_to_numbers(path, key, [[table[key]]]) for key in keys])

    if "translation" in transform:
        position_m = read_numbers(transform["translation"], [*"xyz"])
        quaternion_xyzw = read_numbers(transform.get("rotation"), [*"xyzw"])
    else:
        position_m, quaternion_xyzw = np.split(
            read_numbers(transform, ["x", "y", "z", "qx", "qy", "qz", "qw"]), [3]
        )
    # Early versions of easy_handeye have the parameters at the top level.
    table = document["parameters"] if isinstance(document.get("parameters"), Mapping) else document
    parameters = {key: str(entry) for key, entry in table.items() if isinstance(entry, str | bool)}
    calibration_type = parameters.get("calibration_type") or parameters.get("eye_on_hand", "")
    if (mount := _MOUNTS_BY_CALIBRATION_TYPE.get(calibration_type.strip().lower())) is None:
        raise InputError(
            f"{path}: needs eye_on_hand: true or false, or calibration_type: eye_in_hand or eye_on_base."
        )
    return _ForeignPose(
        build_quaternion_pose(path, position_m, quaternion_xyzw),
        parameters.get("robot_effector_frame" if mount == "wrist" else "robot_base_frame", ""),
        parameters.get("tracking_base_frame", ""),
        mount,
    )


def _parse_launch_file(path: Path, text: str) -> _ForeignPose:
    """Read the arguments of one static transform publisher in XML, YAML or Python, which is never run."""
    text = re.sub(r"<!--(?:.*?-->|.*)|#[^\n]*", "", text, flags=re.DOTALL)
    matches = _ARGUMENTS_PATTERN.findall(text) if text.count(_PUBLISHER_NAME) == 1 else []
    if len(matches) != 1:
        raise InputError(f"{path}: must start one {_PUBLISHER_NAME} with its arguments, and no other node.")
    words = re.findall(r"""[^\s,"']+""", "".join(matches[0]))
    if words and words[0].startswith("--"):
        options = dict(zip(words[::2], words[1::2], strict=False))
        rotation_keys = ("qx", "qy", "qz", "qw") if "--qw" in options else ("yaw", "pitch", "roll")
        words = [options.get(f"--{key}", "0") for key in (*"xyz", *rotation_keys)]
        words += [options.get("--frame-id", ""), options.get("--child-frame-id", "")]
    number_count = next((index for index, word in enumerate(words) if parse_number(word) is None), 0)
    if number_count not in (6, 7) or len(words) < number_count + 2:
        raise InputError(
            f"{path}: its arguments must be x y z, a quaternion or yaw pitch roll, and two frames."
        )
    position_m, rotation = np.split(convert_to_numbers(path, "args", words[:number_count]), [3])
    if number_count == 6:
        if np.abs(rotation).max() > 2 * np.pi:
            raise InputError(f"{path}: yaw, pitch and roll look like degrees, but must be radians.")
        rotation = convert_rotation_to_quaternion(make_rpy_rotation(*rotation[::-1]))
    return _ForeignPose(
        build_quaternion_pose(path, position_m, rotation), words[number_count], words[number_count + 1]
    )
