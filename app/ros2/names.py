"""The names of the front end's topics, actions and frames."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import ValidationError

from backend.common.errors import InputError
from backend.config.cell import CellConfig
from backend.config.ros2 import RosConfig

DEFAULT_NAMESPACE = "/posedeck"
WORLD_FRAME = "world"  # Posedeck's base frame. Some descriptions have a link "base" that is turned by 180°.

_FIXED_NAMES = {
    "joint_states": "joint_states",
    "description": "robot_description",
    "wrench": "wrench",
    "goal_report": "goal_report",
    "trajectory": "joint_trajectory_controller/follow_joint_trajectory",
    "gripper": "gripper_controller/gripper_cmd",
    "parallel_gripper": "parallel_gripper_controller/gripper_cmd",
}


@dataclass(frozen=True)
class FrontendNames:
    """Absolute names. The fields of a node's configuration have the same keys."""

    namespace: str
    fixed_names: dict[str, str]  # by role
    tf_topics: list[str]  # each has a twin that ends in "_static"
    camera_prefixes: dict[str, str]  # by the camera's name in the cell

    def get_camera_frame(self, camera_name: str) -> str:
        """Return the name of the optical frame of the camera's color and depth images."""
        return f"{self.camera_prefixes[camera_name].rpartition('/')[2]}_optical_frame"


def build_frontend_names(cell: CellConfig, namespace: str | None) -> FrontendNames:
    """Name the interfaces of the manipulator that `cell` selects.

    A named manipulator has its own namespace within `namespace`, with the fixed cameras and its wrist's.
    Raise `InputError` if one of the cell's own ROS 2 drivers uses such a name.
    """
    try:
        namespace = RosConfig(namespace=DEFAULT_NAMESPACE if namespace is None else namespace).namespace
    except ValidationError:
        raise InputError(
            f"--ros2-namespace must be a ROS 2 name such as /lab/arm, got {namespace!r}."
        ) from None
    driver_names = _list_driver_names(cell)
    arm_namespace = namespace
    if cell.manipulator:
        arm_namespace = _resolve_name(namespace, _build_tokens(cell.manipulators, "arm")[cell.manipulator])
    tf_topics = {_resolve_name(arm_namespace, "tf")}
    if not driver_names:  # otherwise the driver publishes the same frames there
        tf_topics.add("/tf")
    names = FrontendNames(
        arm_namespace,
        {role: _resolve_name(arm_namespace, name) for role, name in _FIXED_NAMES.items()},
        sorted(tf_topics),
        {
            camera_name: _resolve_name(arm_namespace, f"cameras/{token}")
            for camera_name, token in _build_tokens(cell.cameras, "camera").items()
            if cell.cameras[camera_name].mount == "fixed" or camera_name in cell.wrist_camera_names
        },
    )
    prefixes = tuple(f"{prefix}/" for prefix in names.camera_prefixes.values())
    for key, name in driver_names.items():
        if namespace == "/" or name in names.fixed_names.values() or name.startswith(prefixes):
            raise InputError(
                f"The ROS 2 front end in {namespace} would mix with the cell's own driver ({key} is {name}). "
                "Choose another --ros2-namespace."
            )
    return names


def _build_tokens(names: Iterable[str], fallback_prefix: str) -> dict[str, str]:
    """Return a distinct token of a ROS 2 name for each of `names`."""
    tokens: dict[str, str] = {}
    for number, name in enumerate(names, 1):
        token = "_".join(re.findall("[A-Za-z0-9]+", name))
        is_usable = token[:1].isalpha() and token not in tokens.values()
        tokens[name] = token if is_usable else f"{fallback_prefix}{number}_{token}".rstrip("_")
    return tokens


def _list_driver_names(cell: CellConfig) -> dict[str, str]:
    """Return the absolute topics and actions of the cell's ROS 2 drivers, by their key in the cell file."""
    tables: list[tuple[str, object, str, CellConfig]] = []
    for view in cell.list_manipulator_cells():
        tables.append((f"{view.key_prefix}arm", view.arm, view.arm.kind, view))
        tables.append((f"{view.key_prefix}gripper", view.gripper, view.gripper_kind, view))
    tables += [(f"cameras.{name}", camera, camera.kind, cell) for name, camera in cell.cameras.items()]
    return {
        f"{table_name}.{key}": _resolve_name(view.ros2.namespace, name)
        for table_name, table, kind, view in tables
        for key, name in vars(table).items()
        if kind == "ros2" and key.endswith(("topic", "action")) and name
    }


def _resolve_name(namespace: str, name: str) -> str:
    return name if name.startswith("/") else f"{namespace.rstrip('/')}/{name}"
