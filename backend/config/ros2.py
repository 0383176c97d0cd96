"""The `[ros2]` table of a cell file, and the keys that ROS 2 adds to its devices."""

import os
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StringConstraints

from backend.config.base import StrictModel

DEFAULT_REACTION_TIME_S = 0.04
MIN_REACTION_TIME_S = 0.015
# A joint's speed is limited to what it can lose in this time, so that a short horizon can end at rest.
PLANNED_BRAKING_S = 0.15

_NAME_PATTERN = re.compile(r"/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", re.ASCII)


def _validate_ros_name(name: str) -> str:
    if not _NAME_PATTERN.fullmatch(name) or "__" in name:
        raise ValueError(f'must be a ROS 2 name such as "/camera/color/image_raw", got {name[:80]!r}')
    return name


def _normalize_namespace(namespace: str) -> str:
    return f"/{_validate_ros_name(name)}" if (name := namespace.strip("/")) else "/"


_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
_PathText = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^\x00]+$", max_length=1000)]
RosName = Annotated[_Text, AfterValidator(_validate_ros_name)]  # of a topic or an action
RosNamespace = Annotated[str, Field(max_length=200), AfterValidator(_normalize_namespace)]


class RosConfig(StrictModel):
    """The `[ros2]` table of a cell file: how every ROS 2 node of the cell starts."""

    setup_file: _PathText | None = None  # sourced by bash; None: Posedeck's own environment
    python: _PathText | None = None  # None: $POSEDECK_ROS_PYTHON, or the system's
    domain_id: int | None = Field(default=None, ge=0, le=232)  # None: $ROS_DOMAIN_ID
    # Prefix of the names that do not start with "/".
    namespace: RosNamespace = "/"


class RosArmKeys(StrictModel):
    """The keys of `[arm]` for kind = "ros2". The defaults are ros2_control's usual names."""

    trajectory_action: RosName = "joint_trajectory_controller/follow_joint_trajectory"
    joint_states_topic: RosName = "joint_states"
    description_topic: RosName = "robot_description"
    speed_scaling_topic: RosName = "speed_scaling_state_broadcaster/speed_scaling"  # need not exist
    joint_names: Annotated[tuple[_Text, ...], Field(min_length=6, max_length=7)] | None = (
        None  # None: inferred
    )
    force_sensing: Literal["wrist", "joints", "none"] = "wrist"  # what measures the wrench
    wrench_topic: RosName = "force_torque_sensor_broadcaster/wrench"
    wrench_frame: _Text | None = None  # None: the frame of each message
    wrench_acts_on: Literal["robot", "environment"] = "robot"


class RosGripperKeys(StrictModel):
    """The keys of `[gripper]` for kind = "ros2"."""

    action: RosName = "gripper_controller/gripper_cmd"
    joint_states_topic: RosName = "joint_states"
    joint_name: _Text | None = None  # None: that of the model


class RosCameraKeys(StrictModel):
    """The keys of a camera for kind = "ros2"."""

    color_topic: RosName | None = None
    depth_topic: RosName | None = None
    camera_info_topic: RosName | None = None  # None: "camera_info" beside `color_topic`
    rectified: bool | None = None  # as written; use `has_rectified_topics`
    min_range_m: float = Field(default=0.4, ge=0.02, le=2)  # nearer surfaces give no depth

    @property
    def has_rectified_topics(self) -> bool:
        """Whether the images are free of distortion. By convention, such a topic has "rect" in its name."""
        if self.rectified is not None:
            return self.rectified
        return "rect" in re.split("[/_]", self.color_topic or "")


def prefix_ros_names[Table: StrictModel](table: Table, namespace: str | None) -> Table:
    """Return `table` with its relative topic and action names in `namespace`, unless that is None."""
    if namespace is None:
        return table
    names = {key: name for key, name in table if key.endswith(("_topic", "action"))}
    return table.model_copy(update={key: os.path.join(namespace, name) for key, name in names.items()})


def validate_ros_keys(table: StrictModel, keys_type: type[StrictModel], kind: str, prefix: str = "") -> None:
    """Raise `ValueError` if `table` changes a key of `keys_type`, and its device's `kind` is not "ros2"."""
    for key, field in keys_type.model_fields.items():
        if kind != "ros2" and getattr(table, key) != field.default:
            raise ValueError(f'{prefix}{key} requires kind = "ros2", got "{kind}"')
