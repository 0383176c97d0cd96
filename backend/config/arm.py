"""The `[arm]` table of a cell file."""

import os
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self, get_args

from pydantic import Field, StringConstraints, model_validator

from backend.common.files import resolve_relative_path
from backend.config.base import JointPositions, StrictModel
from backend.config.ros2 import RosArmKeys, RosNamespace, validate_ros_keys

FrankaModel = Literal["panda", "fr3"]
ArmModel = Literal[FrankaModel, "ur5", "gen3"]

_Text = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^\x00]+$", max_length=1000)]
_JointMagnitudes = Annotated[
    tuple[Annotated[float, Field(gt=0, le=1e5)], ...], Field(min_length=6, max_length=7)
]
_JointSpeeds = Annotated[tuple[Annotated[float, Field(gt=0, le=12)], ...], Field(min_length=6, max_length=7)]


class JointLimitsConfig(StrictModel):
    """The `[arm.limits]` table of a cell file. A key replaces the description's values for all joints."""

    lower_rad: JointPositions | None = None
    upper_rad: JointPositions | None = None
    velocity_rad_s: _JointSpeeds | None = None
    acceleration_rad_s2: _JointMagnitudes | None = None
    jerk_rad_s3: _JointMagnitudes | None = None
    torque_nm: _JointMagnitudes | None = None


class ArmSettings(StrictModel):
    """The keys that select an arm in a URDF, and complete it. A link or home that is None is inferred."""

    urdf: _Text | None = None  # a path or a package:// URI of a URDF or xacro file
    base_link: _Text | None = None
    flange_link: _Text | None = None
    home_q: JointPositions | None = None
    geometry: Literal["collision", "visual"] = "collision"
    xacro_arguments: dict[str, str | bool] = Field(default_factory=dict, max_length=100)
    package_paths: tuple[_Text, ...] = Field(default=(), max_length=32)
    disabled_collision_pairs: tuple[tuple[_Text, _Text], ...] = Field(default=(), max_length=32)
    limits: JointLimitsConfig = JointLimitsConfig()

    def resolve_paths(self, directory: Path) -> Self:
        """Return a copy whose paths are absolute, for a cell file in `directory`."""

        def resolve_path(text: str) -> str:
            if "://" in text:
                return text
            return os.path.abspath(resolve_relative_path(directory, os.path.expanduser(text)))

        if self.urdf is None and not self.package_paths:
            return self
        return self.model_copy(
            update={
                "urdf": self.urdf and resolve_path(self.urdf),
                "package_paths": tuple(map(resolve_path, self.package_paths)),
            }
        )


class ArmConfig(RosArmKeys, ArmSettings):
    """The `[arm]` table of a cell file."""

    kind: Literal["mujoco", "franka", "ros2"]
    host: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] | None = None
    model: ArmModel = "panda"  # unused with `urdf`; overridden by the model that a real arm reports
    realtime: Literal["enforce", "ignore"] = "enforce"  # whether /sys/kernel/realtime must read 1
    namespace: RosNamespace | None = None  # replaces `ros2.namespace` for this arm and its gripper

    version_1_keys: ClassVar = ("host", "model")

    @model_validator(mode="after")
    def _validate_ros_keys(self) -> Self:
        validate_ros_keys(self, RosArmKeys, self.kind)
        if self.kind != "ros2" and self.namespace is not None:
            raise ValueError(f'namespace requires kind = "ros2", got "{self.kind}"')
        if self.kind == "ros2" and self.host is not None:
            raise ValueError(f'host is not allowed for kind = "{self.kind}", whose driver runs in ROS')
        return self

    @model_validator(mode="after")
    def _validate_franka_keys(self) -> Self:
        if self.kind != "franka":
            return self
        if self.host is None:
            raise ValueError(f'host is required for kind = "{self.kind}". Add its address as host = "…"')
        if self.model not in get_args(FrankaModel):
            raise ValueError(f'model must be "panda" or "fr3" for kind = "{self.kind}", got "{self.model}"')
        for key in ("urdf", "base_link", "flange_link"):
            if getattr(self, key) is not None:
                raise ValueError(
                    f'{key} is not allowed for kind = "{self.kind}", whose arm reports its model'
                )
        return self
