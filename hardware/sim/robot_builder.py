"""Builds the robot's MuJoCo bodies from the same geometry that the collision checker uses."""

import functools
import itertools
from typing import NamedTuple

import mujoco
import numpy as np

from backend.common.serialization import Array
from backend.robot.model import RobotModel, RobotPart
from hardware.sim.gripper_builder import (
    add_gripper_bodies,
    count_gripper_joints,
    get_finger_joint_offset,
    list_gripper_body_names,
)
from hardware.sim.shapes import COLLISION_ONLY_GROUP, STIFF_CONTACT_ATTRIBUTES, GeomType, to_pose_attributes

ROBOT_PREFIX = "robot/"

PAD_FRICTION = 1.0
FINGER_STIFFNESS_N_M = 20_000.0
_FINGER_MASS_KG = 0.015  # also of a knuckle
_HULLS_PER_LINK = 3  # A single convex hull would fill the concavities of a link.
_MIN_HULL_THICKNESS_M = 0.0005
_SUPPORT_DIRECTIONS = np.array(
    [step for step in itertools.product(range(-2, 3), repeat=3) if 2 in np.abs(step)]
)
_MANIPULATOR_CONTACT_BITS = (1 << 29, 1 << 30)  # high, since an imported scene may use the low ones


class RobotIndices(NamedTuple):
    """Where one manipulator's values lie in MuJoCo's arrays."""

    arm_joints: slice  # of positions and of velocities
    finger_joints: slice  # the two driven ones
    arm_actuators: slice
    finger_actuators: slice


def format_name_prefix(robot: RobotModel) -> str:
    """Return the start of the names of all bodies, joints, sites and meshes of `robot`."""
    return f"{ROBOT_PREFIX}{robot.name}/" if robot.name else ROBOT_PREFIX


def format_tcp_site_name(robot: RobotModel) -> str:
    """Return the name of the site at the TCP of `robot`."""
    return f"{format_name_prefix(robot)}tcp"


def list_link_body_names(robot: RobotModel) -> list[str]:
    """Return the body name of each link index."""
    prefix = format_name_prefix(robot)
    arm_names = [f"{prefix}link{index}" for index in range(robot.hand_link_index)]
    return [*arm_names, *list_gripper_body_names(robot.gripper, prefix)]


def compute_robot_indices(robot: RobotModel) -> RobotIndices:
    """Return the indices of `robot` in a model that starts with the manipulators of its cell, in order."""
    earlier_robots = list(robot.cell_robots.values())[: _get_manipulator_index(robot)]
    first_joint = sum(other.arm.joint_count + count_gripper_joints(other.gripper) for other in earlier_robots)
    first_actuator = sum(other.arm.joint_count + 2 for other in earlier_robots)
    joint_count = robot.arm.joint_count
    finger_joint = first_joint + joint_count + get_finger_joint_offset(robot.gripper)
    finger_actuator = first_actuator + joint_count
    return RobotIndices(
        slice(first_joint, first_joint + joint_count),
        slice(finger_joint, finger_joint + 2),
        slice(first_actuator, finger_actuator),
        slice(finger_actuator, finger_actuator + 2),
    )


def _get_manipulator_index(robot: RobotModel) -> int:
    return robot.cell.manipulator_names.index(robot.name)


def _build_contact_attributes(robot: RobotModel) -> dict[str, object]:
    """Return attributes with which `robot` collides with the scene and with other manipulators.

    Self-collision is disabled, because the collision checker already prevents it.
    """
    bits = _MANIPULATOR_CONTACT_BITS[: len(robot.cell_robots)] if robot.other_robots else (0,)
    own_bit = bits[_get_manipulator_index(robot)]
    return {
        "contype": 1 | own_bit,
        "conaffinity": sum(bits) - own_bit,
        "group": COLLISION_ONLY_GROUP,
        "priority": 1,
        **STIFF_CONTACT_ATTRIBUTES,
    }


def add_robot(spec: mujoco.MjSpec, robot: RobotModel) -> None:
    """Add the links, joints, actuators and collision geoms of `robot` to `spec`."""
    hand_link_index = robot.hand_link_index
    body_names = list_link_body_names(robot)
    prefix = format_name_prefix(robot)
    contact_attributes = _build_contact_attributes(robot)
    servos = robot.arm.servos
    bodies = [spec.worldbody.add_body(name=body_names[0])]
    for index, T_parent_joint in enumerate(robot.arm.T_parent_joint):
        bodies.append(bodies[-1].add_body(name=body_names[index + 1], **to_pose_attributes(T_parent_joint)))
        bodies[-1].add_joint(
            name=bodies[-1].name, axis=(0, 0, 1), armature=servos.rotor_inertias_kg_m2[index]
        )
        _add_servo(
            spec,
            bodies[-1].name,
            servos.stiffness_nm_rad[index],
            servos.damping_nms_rad[index],
            robot.arm.torque_limits_nm[index],
        )
    hand = bodies[-1].add_body(name=body_names[hand_link_index], **to_pose_attributes(robot.T_last_link_hand))
    hand.add_site(name=format_tcp_site_name(robot), **to_pose_attributes(robot.T_hand_tcp))
    if robot.end_effector.load_kg:
        payload_attributes = {
            "pos": robot.end_effector.load_centre_m,
            "mass": robot.end_effector.load_kg,
            "group": COLLISION_ONLY_GROUP,
        }
        hand.add_geom(size=(0.03, 0, 0), contype=0, conaffinity=0, **payload_attributes)
    bodies += [hand, *add_gripper_bodies(spec, hand, robot.gripper, prefix)]
    for link_index in (robot.left_finger_link_index, robot.right_finger_link_index):
        _add_servo(spec, body_names[link_index], FINGER_STIFFNESS_N_M, 0.0, 1.0)
    masses_kg = [
        1.0,
        *robot.arm.link_masses_kg,
        robot.gripper.mass_kg,
        *[_FINGER_MASS_KG] * (robot.link_count - hand_link_index - 1),
    ]
    mesh_counts = np.bincount([part.link_index for part in robot.parts if not part.is_box])
    for part, hulls in zip(robot.parts, _get_part_hulls(robot), strict=True):
        if part.is_box:
            _add_box(bodies[part.link_index], part, contact_attributes)
            continue
        for index, hull in enumerate(hulls):
            mesh_name = f"{prefix}{part.name}/{index}"
            spec.add_mesh(name=mesh_name, uservert=hull.ravel())
            geom_attributes = {
                "type": GeomType.mjGEOM_MESH,
                "meshname": mesh_name,
                "mass": masses_kg[part.link_index] / (len(hulls) * mesh_counts[part.link_index]),
            }
            bodies[part.link_index].add_geom(
                friction=(0.5, 0.005, 0), **geom_attributes, **contact_attributes
            )


def _add_servo(
    spec: mujoco.MjSpec, joint_name: str, stiffness: float, damping: float, force_limit: float
) -> None:
    servo = spec.add_actuator(name=joint_name, target=joint_name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    servo.set_to_position(kp=stiffness, kv=damping)
    servo.forcerange = (-force_limit, force_limit)


def _add_box(body: mujoco.MjsBody, part: RobotPart, contact_attributes: dict[str, object]) -> None:
    lower_corner = part.vertices.min(axis=0)
    upper_corner = part.vertices.max(axis=0)
    geom_attributes = {
        "type": GeomType.mjGEOM_BOX,
        "pos": (lower_corner + upper_corner) / 2,
        "size": (upper_corner - lower_corner) / 2,
        "mass": 0,
    }
    body.add_geom(condim=4, friction=(PAD_FRICTION, 0.004, 0), **geom_attributes, **contact_attributes)


@functools.lru_cache(maxsize=8)
def _get_part_hulls(robot: RobotModel) -> list[list[Array]]:
    return [[] if part.is_box else _compute_convex_hulls(part, robot.hand_link_index) for part in robot.parts]


def _compute_convex_hulls(part: RobotPart, hand_link_index: int) -> list[Array]:
    """Approximate `part` by convex pieces with a few dozen vertices each."""
    if part.link_index - hand_link_index in (1, 2):
        # Clip the finger behind the pad surface, so that only the pad grips.
        point_sets = [np.maximum(part.vertices, (-1, 0.002, -1))]
    elif part.link_index >= hand_link_index:
        point_sets = [part.vertices]
    else:
        face_vertices = part.vertices[part.faces]
        axial_positions = face_vertices.mean(axis=1)[:, np.ptp(part.vertices, axis=0).argmax()]
        slab_indices = np.digitize(
            axial_positions,
            np.linspace(axial_positions.min(), axial_positions.max(), _HULLS_PER_LINK + 1)[1:-1],
        )
        point_sets = [
            face_vertices[slab_indices == slab_index].reshape(-1, 3) for slab_index in range(_HULLS_PER_LINK)
        ]
    return [_select_hull_vertices(points) for points in point_sets if len(points)]


def _select_hull_vertices(points: Array) -> Array:
    """Return the extreme `points`. MuJoCo needs a volume, so a flat set, such as an end cap, is thickened."""
    points = points[np.unique((_SUPPORT_DIRECTIONS @ points.T).argmax(axis=1))]
    if np.linalg.matrix_rank(points - points[0], _MIN_HULL_THICKNESS_M) < 3:
        return np.concatenate([points, *(points + np.eye(3)[:, None] * _MIN_HULL_THICKNESS_M)])
    return points
