"""Selects the arm in a URDF tree: its base, its revolute joints and its flange."""

import difflib
import re
from typing import NamedTuple

import numpy as np

from backend.common.serialization import Array
from backend.robot.urdf.document import UrdfDocument, UrdfError, UrdfJoint

JOINT_COUNTS = (6, 7)

_BASE_NAME_PATTERN = re.compile(r"(base_link|link_?0|link_base)$")
_FLANGE_NAME_ENDINGS = ("tool0", "link8", "end_effector_link", "link_eef", "flange", "ee_link")  # best first
_GRIPPER_JOINT_PATTERN = re.compile(r"finger|gripper|jaw|knuckle", re.IGNORECASE)
_SELECTION_ADVICE = "Set arm.base_link and arm.flange_link to the ends of the arm"
_MIN_UPRIGHT_COSINE = 0.9999
_MAX_FLANGE_OFFSET_M = 0.01  # from the last joint's axis


class ArmChain(NamedTuple):
    """The part of a URDF tree that is the arm."""

    joints: list[UrdfJoint]  # the J revolute ones
    link_names: list[str]  # the base, then the child of each joint
    # For each of those, the poses in its frame of the links that are a rigid part of it, including itself.
    fixed_poses: list[dict[str, Array]]
    flange_name: str | None  # None: the end of the last link


def find_arm_chain(document: UrdfDocument, base_name: str | None, flange_name: str | None) -> ArmChain:
    """Return the arm between two links, each inferred if it is None. Raise `UrdfError` if there is none."""
    for key, name in (("base_link", base_name), ("flange_link", flange_name)):
        if name is not None and name not in document.child_joints:
            close_names = difflib.get_close_matches(name, document.child_joints, 1)
            hint = f" (did you mean {close_names[0]!r}?)" if close_names else ""
            raise UrdfError(f"has no link {name!r}, which arm.{key} names{hint}")
    T_root_base = document.compute_fixed_poses(document.root_name).get(base_name or "", np.eye(4))
    if T_root_base[2, 2] < _MIN_UPRIGHT_COSINE:
        tilt_deg = np.degrees(np.arccos(T_root_base[2, 2].clip(-1, 1)))
        raise UrdfError(
            f"the z axis of arm.base_link {base_name!r} is {tilt_deg:.1f}° from "
            f"that of the root {document.root_name!r}, and must point up. Name an upright link before it"
        )
    if flange_name is None:
        joints = _follow_movable_joints(document, base_name or document.root_name)
    else:
        joints = _list_movable_joints(document, base_name or document.root_name, flange_name)
    _validate_joints(joints)
    link_names = [base_name or _infer_base(document, joints[0]), *(joint.child_name for joint in joints)]
    fixed_poses = [document.compute_fixed_poses(name) for name in link_names]
    # A branch on the base, such as a second arm, is not a part of this arm.
    for poses, arm_joint in zip(fixed_poses[1:-1], joints[1:], strict=True):
        for joint in _list_outgoing_joints(document, poses):
            if joint is not arm_joint:
                raise UrdfError(
                    f"the arm branches at link {joint.parent_name!r} into {arm_joint.name!r} and "
                    f"{joint.name!r}. Only a serial arm is supported"
                )
    flange_name = flange_name or _infer_flange(document, joints[-1], fixed_poses[-1])
    fixed_poses[-1] = _remove_gripper_links(document, fixed_poses[-1], flange_name)
    return ArmChain(joints, link_names, fixed_poses, flange_name)


def _list_outgoing_joints(document: UrdfDocument, fixed_poses: dict[str, Array]) -> list[UrdfJoint]:
    return [joint for name in fixed_poses for joint in document.child_joints[name] if not joint.is_fixed]


def _list_movable_joints(document: UrdfDocument, base_name: str, flange_name: str) -> list[UrdfJoint]:
    if flange_name not in document.list_subtree(base_name):
        raise UrdfError(f"arm.flange_link {flange_name!r} is not below arm.base_link {base_name!r}")
    joints = document.list_joints_above(flange_name)[len(document.list_joints_above(base_name)) :]
    return [joint for joint in joints if not joint.is_fixed]


def _follow_movable_joints(document: UrdfDocument, link_name: str) -> list[UrdfJoint]:
    """Return the serial joints from `link_name` to the end of the tree, or to a gripper."""
    joints: list[UrdfJoint] = []
    while next_joints := _list_outgoing_joints(document, document.compute_fixed_poses(link_name)):
        # A prefix may put such a word in the name of every joint.
        is_gripper = bool(joints) and all(
            _GRIPPER_JOINT_PATTERN.search(joint.name) and not _GRIPPER_JOINT_PATTERN.search(joints[0].name)
            for joint in next_joints
        )
        if is_gripper:
            break
        if len(next_joints) > 1:
            is_unfinished = len(joints) < min(JOINT_COUNTS) or (
                len(joints) < max(JOINT_COUNTS)
                and any(_is_wrist_joint(document, joint) for joint in next_joints)
            )
            if not is_unfinished:
                break
            raise UrdfError(
                f"the tree branches after link {link_name!r} into {next_joints[0].name!r} and "
                f"{next_joints[1].name!r}, and an arm must be one serial chain. {_SELECTION_ADVICE}"
            )
        joints.append(next_joints[0])
        link_name = joints[-1].child_name
    return joints


def _is_wrist_joint(document: UrdfDocument, joint: UrdfJoint) -> bool:
    """Return whether a link that is named like a flange is fixed to the child of `joint`."""
    return any(name.endswith(_FLANGE_NAME_ENDINGS) for name in document.compute_fixed_poses(joint.child_name))


def _validate_joints(joints: list[UrdfJoint]) -> None:
    for joint in joints:
        if joint.joint_type not in ("revolute", "continuous"):
            raise UrdfError(
                f"joint {joint.name!r} is {joint.joint_type}, and an arm may only have revolute, continuous "
                f"and fixed joints. {_SELECTION_ADVICE}, if that joint is not a part of it"
            )
        if joint.element.find("mimic") is not None:
            raise UrdfError(f"joint {joint.name!r} mimics another, and an arm's joints must be independent")
    if len(joints) not in JOINT_COUNTS:
        range_text = f", from {joints[0].name!r} to {joints[-1].name!r}" if joints else ""
        advice = f". {_SELECTION_ADVICE}" if len(joints) > max(JOINT_COUNTS) else ""
        raise UrdfError(f"the arm must have 6 or 7 joints, got {len(joints)}{range_text}{advice}")


def _infer_base(document: UrdfDocument, first_joint: UrdfJoint) -> str:
    """Return the last upright link before `first_joint` that is named like a base, or else the root."""
    poses = document.compute_fixed_poses(document.root_name)
    link_names = [joint.parent_name for joint in document.list_joints_above(first_joint.child_name)]
    return next(
        (
            name
            for name in reversed(link_names)
            if _BASE_NAME_PATTERN.search(name) and poses[name][2, 2] >= _MIN_UPRIGHT_COSINE
        ),
        document.root_name,
    )


def _infer_flange(document: UrdfDocument, last_joint: UrdfJoint, poses: dict[str, Array]) -> str | None:
    """Return a link with a flange's name, or else the first one on the axis of `last_joint`."""
    for ending in _FLANGE_NAME_ENDINGS:
        if flange_name := next((name for name in poses if name.endswith(ending)), None):
            return flange_name
    axis = last_joint.parse_axis()
    axial_names = [
        joint.child_name
        for joint in document.child_joints[last_joint.child_name]
        if joint.is_fixed
        and np.linalg.norm(np.cross(axis, joint.T_parent_child[:3, 3])) < _MAX_FLANGE_OFFSET_M
    ]
    return min(axial_names, key=lambda name: abs(axis @ poses[name][:3, 3]), default=None)


def _remove_gripper_links(
    document: UrdfDocument, poses: dict[str, Array], flange_name: str | None
) -> dict[str, Array]:
    """Return `poses` without the links beyond the flange that carry fingers."""
    arm_names = {next(iter(poses)), flange_name}
    arm_names |= {joint.parent_name for joint in document.list_joints_above(flange_name or "")}
    carrier_names = {
        joint.parent_name
        for finger_joint in _list_outgoing_joints(document, poses)
        for joint in document.list_joints_above(finger_joint.child_name)
    }
    return {name: T for name, T in poses.items() if name in arm_names or name not in carrier_names}
