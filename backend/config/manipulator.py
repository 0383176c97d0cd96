"""The `[manipulators.<name>]` tables of a cell file: an arm with its gripper and its base pose."""

import itertools
import math
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_validator

from backend.common.geometry import make_rpy_rotation, make_transform, transform_points
from backend.common.serialization import Array
from backend.config.arm import ArmConfig
from backend.config.base import SIMULATED_KINDS, AxisAlignedBox, StrictModel, Vector3
from backend.config.end_effector import EndEffectorConfig
from backend.config.gripper import STOCK_GRIPPERS, GripperConfig
from backend.config.limits import SafetyLimits
from backend.config.ros2 import (
    DEFAULT_REACTION_TIME_S,
    MIN_REACTION_TIME_S,
    RosGripperKeys,
    prefix_ros_names,
    validate_ros_keys,
)

MAX_MANIPULATOR_COUNT = 2
DEFAULT_WORKSPACE = AxisAlignedBox.model_construct(
    name="workspace", min_m=(0.2, -0.45, 0.0), max_m=(0.8, 0.45, 0.7)
)

_MAX_TILT_DEG = 3.0
_MAX_BASE_DISTANCE_M = 1.5  # keeps the reach within the range of the obstacle map


class BasePose(StrictModel):
    """Pose of an arm's base in the cell's frame. The rotation is Rz(yaw) · Ry(pitch) · Rx(roll)."""

    position_m: Vector3 = (0.0, 0.0, 0.0)
    yaw_deg: float = Field(default=0.0, ge=-360, le=360)
    pitch_deg: float = 0.0
    roll_deg: float = 0.0

    @property
    def T_world_base(self) -> Array:
        """(4, 4) transform from the arm's base to the cell's frame."""
        angles_rad = map(math.radians, (self.roll_deg, self.pitch_deg, self.yaw_deg))
        return make_transform(self.position_m, make_rpy_rotation(*angles_rad))

    @property
    def is_identity(self) -> bool:
        """Whether the arm's base is the cell's frame."""
        return not any((*self.position_m, self.yaw_deg, self.pitch_deg, self.roll_deg))

    def transform_footprint(self, box: AxisAlignedBox) -> AxisAlignedBox:
        """Return the bounds in the cell's frame of `box`, which is given relative to the upright base."""
        if self.is_identity:
            return box
        T = make_transform(self.position_m, make_rpy_rotation(0, 0, math.radians(self.yaw_deg)))
        corners_m = transform_points(
            T, np.array([*itertools.product(*zip(box.min_m, box.max_m, strict=True))])
        )
        min_m, max_m = (tuple(bound.round(6).tolist()) for bound in (corners_m.min(0), corners_m.max(0)))
        return box.model_copy(update={"min_m": min_m, "max_m": max_m})

    @field_validator("pitch_deg", "roll_deg")
    @classmethod
    def _validate_upright(cls, angle_deg: float) -> float:
        if abs(angle_deg) > _MAX_TILT_DEG:
            raise ValueError(
                f"must be within ±{_MAX_TILT_DEG:g}, got {angle_deg:g}. Only upright arms are supported"
            )
        return angle_deg

    @field_validator("position_m")
    @classmethod
    def _validate_distance(cls, position_m: Vector3) -> Vector3:
        if math.hypot(*position_m) > _MAX_BASE_DISTANCE_M:
            raise ValueError(
                f"must be within {_MAX_BASE_DISTANCE_M:g} m of the cell's origin, got {list(position_m)}"
            )
        return position_m


class ManipulatorRules(StrictModel):
    """Defaults and validation that span the tables of one manipulator.

    A subclass declares the tables as fields, because their order is part of its digest.
    """

    if TYPE_CHECKING:
        arm: ArmConfig
        gripper: GripperConfig
        tool: EndEffectorConfig
        limits: SafetyLimits

    @property
    def is_real(self) -> bool:
        """Whether the arm is physical. True unless its kind is a known simulator."""
        return self.arm.kind not in SIMULATED_KINDS

    @property
    def gripper_kind(self) -> str:
        """Kind of the gripper's driver."""
        return self.gripper.resolve_kind(self.arm.kind)

    @field_validator("arm", check_fields=False)
    @classmethod
    def _prefix_arm_names(cls, arm: ArmConfig) -> ArmConfig:
        return prefix_ros_names(arm, arm.namespace)

    @field_validator("gripper", check_fields=False)
    @classmethod
    def _prefix_gripper_names(cls, gripper: GripperConfig, info: ValidationInfo) -> GripperConfig:
        arm = info.data.get("arm")
        return (
            prefix_ros_names(gripper, arm.namespace)
            if arm and gripper.resolve_kind(arm.kind) == "ros2"
            else gripper
        )

    @field_validator("tool", check_fields=False)
    @classmethod
    def _apply_stock_fingers(cls, tool: EndEffectorConfig, info: ValidationInfo) -> EndEffectorConfig:
        if "gripper" not in info.data:  # it is invalid, and has its own error
            return tool
        stock = STOCK_GRIPPERS[info.data["gripper"].model]
        unset_keys = set(stock._fields) & (set(EndEffectorConfig.model_fields) - tool.model_fields_set)
        defaults = {
            key: getattr(stock, key) for key in unset_keys if getattr(stock, key) != getattr(tool, key)
        }
        return tool.model_copy(update=defaults)

    @field_validator("limits", check_fields=False)
    @classmethod
    def _apply_reaction_time(cls, limits: SafetyLimits, info: ValidationInfo) -> SafetyLimits:
        if "arm" not in info.data or info.data["arm"].kind != "ros2":
            return limits
        if "reaction_time_s" not in limits.model_fields_set:
            return limits.model_copy(update={"reaction_time_s": DEFAULT_REACTION_TIME_S})
        if limits.reaction_time_s < MIN_REACTION_TIME_S:
            raise ValueError(
                f'reaction_time_s must be at least {MIN_REACTION_TIME_S} for arm.kind = "ros2", '
                f"got {limits.reaction_time_s:g}"
            )
        return limits

    @model_validator(mode="after")
    def _validate_gripper(self) -> Self:
        kind = self.gripper_kind
        model_text = f'gripper.model = "{self.gripper.model}"'
        stock = STOCK_GRIPPERS[self.gripper.model]
        if self.is_real == (kind in SIMULATED_KINDS):
            raise ValueError(
                f"gripper.kind must be {'real' if self.is_real else 'simulated'}, like "
                f'arm.kind = "{self.arm.kind}", got "{kind}"'
            )
        if kind == "franka" and self.arm.kind != kind:
            raise ValueError(f'gripper.kind = "{kind}" requires arm.kind = "{kind}", got "{self.arm.kind}"')
        validate_ros_keys(self.gripper, RosGripperKeys, kind, "gripper.")
        has_address = bool(self.gripper.serial_port or self.gripper.host)
        if kind == "robotiq" and not has_address:
            raise ValueError(
                "gripper.serial_port or gripper.host is required for a Robotiq gripper. Add its adapter as "
                'serial_port = "/dev/ttyUSB0"'
            )
        if kind != "robotiq" and has_address:
            raise ValueError(
                f'gripper.serial_port and gripper.host require gripper.kind = "robotiq", got "{kind}"'
            )
        if self.tool.finger_length_m < stock.finger_length_m:
            raise ValueError(
                f"tool.finger_length_m must be at least {stock.finger_length_m:g} for {model_text}, "
                f"got {self.tool.finger_length_m:g}"
            )
        if self.limits.grip_force_n > stock.max_grip_force_n:
            raise ValueError(
                f"limits.grip_force_n must be at most {stock.max_grip_force_n:g} for {model_text}, "
                f"got {self.limits.grip_force_n:g}"
            )
        return self


class ManipulatorConfig(ManipulatorRules):
    """One `[manipulators.<name>]` table of a cell file."""

    base: BasePose = BasePose()
    arm: ArmConfig
    gripper: GripperConfig = Field(default=GripperConfig(), validate_default=True)
    tool: EndEffectorConfig = Field(default=EndEffectorConfig(), validate_default=True)
    limits: SafetyLimits = Field(default=SafetyLimits(), validate_default=True)
    workspace: AxisAlignedBox = DEFAULT_WORKSPACE  # as written; use `CellConfig.tcp_bounds`
