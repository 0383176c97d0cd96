"""Identifies the arm and the gripper for which a pose, a calibration or a trial was stored."""

import functools
import math
from typing import Annotated

import numpy as np
from pydantic import Field, StringConstraints

from backend.common.errors import Refusal
from backend.common.geometry import transform_points
from backend.common.refusal_codes import RefusalCode
from backend.config.base import StrictModel, Vector3
from backend.robot.description import compute_chain_poses
from backend.robot.model import RobotModel

_MAX_NAME_LENGTH = 80
_ARM_TOLERANCE_M = 0.005  # covers the factory calibration of one arm model
_MOUNT_TOLERANCE_M = 0.0005
# These two are part of the stored format. The point lies off the last axis, so that every joint moves it.
_PROBE_POINT_M = np.array([0.1, 0.05, 0.1])
_PROBE_Q = np.array(
    [
        [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
        [0.9, -0.7, 0.5, -1.3, 1.1, 0.6, -0.8],
        [-0.4, 1.0, -1.2, -0.6, -0.9, 1.4, 1.5],
    ]
)

_DeviceName = Annotated[str, StringConstraints(max_length=_MAX_NAME_LENGTH, pattern=r"^[^\p{C}]*$")]


class RobotIdentity(StrictModel):
    """Names and kinematic signature of a robot.

    Arms are compared by geometry, so a renamed URDF is the same arm, and an edited chain is another one.
    """

    arm: _DeviceName
    joint_count: int = Field(ge=1, le=_PROBE_Q.shape[1])
    flange_points_m: tuple[Vector3, Vector3, Vector3]  # a point of the flange at three configurations
    gripper: _DeviceName
    hand_point_m: Vector3  # a point of the hand, in the flange frame

    def has_same_arm(self, other: RobotIdentity) -> bool:
        """Return whether joint angles put the flanges of both arms in the same pose."""
        distances_m = map(math.dist, self.flange_points_m, other.flange_points_m, strict=True)
        return self.joint_count == other.joint_count and max(distances_m) <= _ARM_TOLERANCE_M

    def has_same_gripper(self, other: RobotIdentity) -> bool:
        """Return whether both robots have the same gripper model, mounted in the same way."""
        distance_m = math.dist(self.hand_point_m, other.hand_point_m)
        return self.gripper == other.gripper and distance_m <= _MOUNT_TOLERANCE_M

    def list_changes(self, stored: RobotIdentity | None) -> tuple[str, ...]:
        """Return which of "arm" and "gripper" differ from `stored`. None is the robot of version 1 files."""
        stored = stored or VERSION_1_ROBOT
        return ("arm",) * (not self.has_same_arm(stored)) + ("gripper",) * (not self.has_same_gripper(stored))

    def format_mismatch(self, stored: RobotIdentity | None) -> str:
        """Return a phrase such as "another arm (ur5, not gen3)", or "" if `stored` is this robot."""
        stored = stored or VERSION_1_ROBOT
        phrases = []
        for key in self.list_changes(stored):
            stored_name, name = getattr(stored, key), getattr(self, key)
            detail = f"{name} with other geometry" if stored_name == name else f"{stored_name}, not {name}"
            phrases.append(f"another {key} ({detail})")
        return " and ".join(phrases)

    def __str__(self) -> str:
        return f"{self.arm} with {self.gripper}"


# Version 1 of every format was written for a Panda or an FR3, which have one chain, with the Franka Hand.
VERSION_1_ROBOT = RobotIdentity.model_construct(
    arm="panda or fr3",
    joint_count=7,
    flange_points_m=((0.188, -0.05, 0.826), (-0.3817, 0.196, 0.7757), (0.3205, -0.5076, 0.7844)),
    gripper="franka_hand",
    hand_point_m=(0.1061, -0.0354, 0.1),
)


@functools.lru_cache(maxsize=4)
def compute_robot_identity(robot: RobotModel) -> RobotIdentity:
    """Return the identity that is stored with data of `robot`."""
    arm = robot.unmounted_arm
    flange_poses = [
        compute_chain_poses(arm.T_parent_joint, q)[-1] @ arm.T_last_link_flange
        for q in _PROBE_Q[:, : arm.joint_count]
    ]
    *flange_points_m, hand_point_m = (
        (transform_points(T, _PROBE_POINT_M).round(4) + 0.0).tolist()
        for T in (*flange_poses, robot.gripper.T_flange_hand)
    )
    return RobotIdentity.model_validate(
        {
            "arm": "".join(filter(str.isprintable, arm.name))[:_MAX_NAME_LENGTH],
            "joint_count": arm.joint_count,
            "flange_points_m": flange_points_m,
            "gripper": robot.gripper.name,
            "hand_point_m": hand_point_m,
        }
    )


def check_stored_joints(
    robot: RobotModel, stored: RobotIdentity | None, subject: str, advice: str
) -> Refusal | None:
    """Refuse the joint angles of `subject` unless they were stored for the arm and the gripper of `robot`."""
    if mismatch := compute_robot_identity(robot).format_mismatch(stored):
        cause = f"{subject} has joint angles for {mismatch}, which would put this TCP somewhere else."
        return Refusal(RefusalCode.OTHER_ROBOT, cause, advice)
    return None
