"""Builds the moving bodies of the gripper. Each finger has a driven slide joint, and all others follow."""

from collections.abc import Sequence

import mujoco
import numpy as np

from backend.common.serialization import Array
from backend.robot.gripper import GripperModel
from hardware.sim.shapes import STIFF_CONTACT_ATTRIBUTES, to_pose_attributes

_FINGER_ARMATURE_KG = 5.0  # Spindle inertia reflected to the finger.
# A constraint is only as stiff as its joints are heavy.
_ADVANCE_ARMATURE_KG = 1.0
_KNUCKLE_ARMATURE_KG_M2 = 0.001
_COUPLING_DEGREE = 4  # the highest that MuJoCo supports
_COUPLING_SAMPLE_COUNT = 32
_SLIDE = mujoco.mjtJoint.mjJNT_SLIDE


def list_gripper_body_names(gripper: GripperModel, prefix: str) -> list[str]:
    """Return the body name of each gripper link, which starts with `prefix`."""
    knuckle_names = [f"knuckle{index}" for index in range(2 * len(gripper.knuckles))]
    return [prefix + name for name in ("hand", "left", "right", *knuckle_names)]


def count_gripper_joints(gripper: GripperModel) -> int:
    """Return the number of joints that `add_gripper_bodies` adds."""
    return 2 * (1 + get_finger_joint_offset(gripper) + len(gripper.knuckles))


def get_finger_joint_offset(gripper: GripperModel) -> int:
    """Return the number of the gripper's joints that precede the two driven ones, which are adjacent."""
    return 0 if gripper.linkage is None else 1


def add_gripper_bodies(
    spec: mujoco.MjSpec, hand: mujoco.MjsBody, gripper: GripperModel, prefix: str
) -> list[mujoco.MjsBody]:
    """Add the fingers and the knuckles to `hand`. A finger's driven joint has the name of its body.

    That joint's position is half the width. Every other joint is at zero when the gripper is open.
    """
    T_hand_links = gripper.compute_link_poses(gripper.max_width_m)[1:]
    T_hand_links[:2, 1, 3] = 0
    bodies = [
        hand.add_body(name=name, **to_pose_attributes(T_hand_link))
        for name, T_hand_link in zip(list_gripper_body_names(gripper, prefix)[1:], T_hand_links, strict=True)
    ]
    left, right, *knuckles = bodies
    widths_m = np.linspace(0, gripper.max_width_m, _COUPLING_SAMPLE_COUNT)

    def add_follower(body: mujoco.MjsBody, positions: Array, **joint_attributes: object) -> None:
        joint = body.add_joint(name=f"{body.name}/follower", **joint_attributes)
        coefficients = np.polynomial.polynomial.polyfit(widths_m / 2, positions, _COUPLING_DEGREE)
        _couple_joints(spec, joint.name, left.name, coefficients)

    def add_advance(finger: mujoco.MjsBody) -> None:
        if gripper.linkage is not None:
            offsets_m = np.array([gripper.compute_tcp_offset(width_m) for width_m in widths_m])
            advances_m = offsets_m - offsets_m[-1]
            add_follower(finger, advances_m, type=_SLIDE, axis=(0, 0, 1), armature=_ADVANCE_ARMATURE_KG)

    add_advance(left)
    for finger in (left, right):
        finger.add_joint(
            name=finger.name,
            type=_SLIDE,
            axis=(0, 1, 0),
            range=(0, gripper.max_width_m / 2),
            armature=_FINGER_ARMATURE_KG,
            solref_limit=STIFF_CONTACT_ATTRIBUTES["solref"],
        )
    _couple_joints(spec, left.name, right.name, (0, 1, 0, 0, 0))
    add_advance(right)
    angles_rad = np.array([gripper.compute_joint_position(width_m) for width_m in widths_m])
    for knuckle in knuckles:
        add_follower(knuckle, angles_rad, axis=(1, 0, 0), armature=_KNUCKLE_ARMATURE_KG_M2)
    return bodies


def _couple_joints(
    spec: mujoco.MjSpec, joint_name: str, leader_name: str, coefficients: Sequence[float] | Array
) -> None:
    """Constrain a joint's position to a polynomial of its leader's, with the constant term first."""
    coupling = spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1=joint_name, name2=leader_name)
    coupling.data[:5] = coefficients
    coupling.solref = STIFF_CONTACT_ATTRIBUTES["solref"]
