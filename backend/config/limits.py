"""The `[limits]` table of a cell file."""

from typing import ClassVar

from pydantic import Field

from backend.config.base import StrictModel


class SafetyLimits(StrictModel):
    """Speed, force and clearance limits of a cell."""

    speed: float = Field(default=0.25, gt=0, le=1)  # initial fraction of the joint limits
    max_speed: float = Field(default=0.5, gt=0, le=1)
    tcp_speed_m_s: float = Field(default=0.5, gt=0, le=1.7)
    slow_speed_m_s: float = Field(default=0.1, gt=0, le=0.25)  # in unobserved space
    contact_speed_m_s: float = Field(default=0.03, gt=0, le=0.1)  # guarded moves and jogging
    grip_force_n: float = Field(default=70, ge=5)  # at most the maximum of the gripper model
    contact_force_n: float = Field(default=25, ge=1, le=100)
    unexpected_force_n: float = Field(default=30, ge=5, le=100)
    unexpected_torque_nm: float = Field(default=6, ge=1, le=12)  # about the TCP
    # From a force to the start of braking, for a driver that checks forces outside the robot's control loop.
    reaction_time_s: float = Field(default=0.0, ge=0, le=0.1)
    max_drop_mm: float = Field(default=30, ge=0, le=1000)  # unless a request allows more
    margin_m: float = Field(default=0.005, ge=0.001, le=0.05)  # obstacle padding for sensor error

    version_1_keys: ClassVar = (
        "speed",
        "max_speed",
        "tcp_speed_m_s",
        "slow_speed_m_s",
        "contact_speed_m_s",
        "grip_force_n",
        "contact_force_n",
        "unexpected_force_n",
        "margin_m",
    )

    def resolve_max_drop(self, requested_m: float | None) -> float:
        """Return the allowed drop in meters: `requested_m`, or by default `max_drop_mm`."""
        return self.max_drop_mm / 1000 if requested_m is None else requested_m
