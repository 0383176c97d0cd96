"""The `[tool]` table of a cell file."""

from typing import ClassVar

from pydantic import Field

from backend.config.base import AxisAlignedBox, StrictModel, Vector3


class EndEffectorConfig(StrictModel):
    """Geometry and payload of the end effector.

    Positions are in the hand frame, which `[gripper]` places on the flange. `CellConfig` replaces the
    default size of the fingers with that of its gripper model.
    """

    tcp_m: Vector3 | None = None  # None: the standard offset behind the fingertips
    finger_length_m: float = Field(default=0.0539, gt=0, le=0.25)
    finger_width_m: float = Field(default=0.018, ge=0.002, le=0.08)
    finger_thickness_m: float = Field(default=0.0144, ge=0.001, le=0.05)
    load_kg: float = Field(default=0.0, ge=0, le=2.2)  # in addition to the standard gripper
    load_centre_m: Vector3 = (0.0, 0.0, 0.03)
    boxes: tuple[AxisAlignedBox, ...] | None = Field(default=None, max_length=8)  # None: a wrist camera box

    version_1_keys: ClassVar = (
        "tcp_m",
        "finger_length_m",
        "finger_width_m",
        "finger_thickness_m",
        "load_kg",
        "load_centre_m",
        "boxes",
    )
