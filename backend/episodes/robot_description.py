"""The robot as a self-contained URDF, which viewers pose by the recorded link transforms.

A viewer on another computer cannot load mesh files, so each link is drawn as a few boxes and cylinders.
"""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from backend.common.geometry import compute_rpy, invert_transform, transform_points
from backend.common.serialization import Array
from backend.episodes.foxglove import BASE_FRAME
from backend.robot.model import RobotModel

_SLICES_PER_ARM_LINK = 4
_SURFACE_SAMPLE_COUNT = 4000
_CYLINDER_ANGLES_RAD = ((0, math.pi / 2, 0), (math.pi / 2, 0, 0), (0, 0, 0))  # that turn z to x, y and z
_ARM_RGBA = "0.9 0.9 0.9 1"
_BOX_RGBA = "0.3 0.3 0.3 1"
_LIMIT_KEYS = ("lower", "upper", "velocity", "effort")


class _Joint(NamedTuple):
    name: str  # "" names it after its link
    joint_type: str
    axis: Iterable[float] = ()
    bounds: tuple[float, ...] = ()  # in the order of `_LIMIT_KEYS`


def _get_frame_prefix(robot: RobotModel) -> str:
    return robot.name and f"{robot.name}/"


def get_tcp_frame(robot: RobotModel) -> str:
    """Return the frame name of the TCP."""
    return f"{_get_frame_prefix(robot)}tcp"


@functools.lru_cache(maxsize=2)
def list_link_names(robot: RobotModel) -> list[str]:
    """Return the frame name of each link index: that of the URDF, unless another frame has it.

    The frames of a named manipulator start with its name, as in "left/panda_link0".
    """
    used_names = {BASE_FRAME, get_tcp_frame(robot), *robot.cell.cameras}
    link_names = []
    for urdf_name in (*robot.arm.link_names, *robot.gripper.link_names):
        name = _get_frame_prefix(robot) + urdf_name
        while name in used_names:
            name += "_link"
        used_names.add(name)
        link_names.append(name)
    return link_names


def list_finger_joints(robot: RobotModel) -> list[str]:
    """Return the names of the gripper's joints that `compute_joint_position` gives."""
    name = robot.gripper.joint_name
    return [name] if robot.gripper.linkage else [name, f"{name.removesuffix('1')}2"]


def compute_link_transforms(robot: RobotModel, q: Array, width_m: float) -> list[tuple[str, str, Array]]:
    """Return the parent's name, the name and `T_parent_link` of every link, in the URDF's frames."""
    names = list_link_names(robot)
    T_base_links = robot.compute_link_poses(q, width_m)
    T_base_links[: robot.hand_link_index] @= robot.arm.T_link_urdf
    parent_indices = np.arange(len(names) - 1).clip(max=robot.hand_link_index)
    T_parent_links = np.linalg.solve(T_base_links[parent_indices], T_base_links[1:])
    return [
        (BASE_FRAME, names[0], T_base_links[0]),
        *zip((names[index] for index in parent_indices), names[1:], T_parent_links, strict=True),
    ]


@functools.lru_cache(maxsize=2)
def format_urdf(robot: RobotModel) -> str:
    """Format the links, joints and approximate shapes of `robot`."""
    root = Element("robot", name=robot.arm.name)
    links = [SubElement(root, "link", name=name) for name in list_link_names(robot)]
    for part in robot.parts:
        if part.link_index < robot.hand_link_index:
            T_urdf_link = invert_transform(robot.arm.T_link_urdf[part.link_index])
            for points in _slice_surface(transform_points(T_urdf_link, part.vertices)[part.faces]):
                _add_visual(links[part.link_index], points.astype(float), True, False)
        else:
            _add_visual(links[part.link_index], part.vertices.astype(float), False, part.is_box)
    transforms = compute_link_transforms(
        robot, np.zeros(robot.arm.joint_count), robot.gripper.compute_width(0)
    )
    for link_index, (parent, child, T) in enumerate(transforms[1:], 1):
        name, joint_type, axis, bounds = _describe_joint(robot, link_index)
        joint = SubElement(root, "joint", name=name or f"{child}_joint", type=joint_type)
        SubElement(joint, "parent", link=parent)
        SubElement(joint, "child", link=child)
        add_origin(joint, T[:3, 3], compute_rpy(T[:3, :3]))
        if bounds:
            SubElement(joint, "axis", xyz=_format_numbers(axis))
            limit_texts = _format_numbers(bounds).split()
            SubElement(joint, "limit", dict(zip(_LIMIT_KEYS, limit_texts, strict=True)))
    return tostring(root, "unicode")


def _describe_joint(robot: RobotModel, link_index: int) -> _Joint:
    """Return the joint that carries the link `link_index`."""
    arm = robot.arm
    gripper = robot.gripper
    if (index := link_index - 1) < arm.joint_count:
        limits = arm.joint_limits
        bounds = limits.lower[index], limits.upper[index], limits.velocity[index], arm.torque_limits_nm[index]
        return _Joint(arm.joint_names[index], "revolute", arm.T_link_urdf[link_index][2, :3], bounds)
    if link_index == robot.hand_link_index:
        return _Joint("", "fixed")
    if gripper.linkage is None:
        bounds = 0, gripper.max_width_m / 2, gripper.finger_speed_m_s, gripper.max_grip_force_n
        name = list_finger_joints(robot)[link_index - robot.left_finger_link_index]
        return _Joint(name, "prismatic", (0, 1, 0), bounds)
    if link_index == robot.right_finger_link_index + 1:  # the left crank
        length_m = gripper.linkage.crank_length_m
        closed_rad = gripper.compute_joint_position(0)
        bounds = 0, closed_rad, gripper.finger_speed_m_s / length_m, gripper.max_grip_force_n * length_m
        return _Joint(gripper.joint_name, "revolute", (1, 0, 0), bounds)
    return _Joint("", "floating")  # The recorded transforms pose it.


def _slice_surface(triangles: Array) -> list[Array]:
    """Sample (F, 3, 3) `triangles`, and divide the points into slices across their longest axis."""
    rng = np.random.default_rng(0)
    areas = np.linalg.norm(
        np.cross(*(triangles[:, 1:] - triangles[:, :1]).transpose(1, 0, 2)), axis=1
    ).astype(float)
    face_indices = rng.choice(len(triangles), _SURFACE_SAMPLE_COUNT, p=areas / areas.sum())
    points = (triangles[face_indices] * rng.dirichlet((1, 1, 1), _SURFACE_SAMPLE_COUNT)[..., None]).sum(
        axis=1
    )
    return np.array_split(points[points[:, np.ptp(points, axis=0).argmax()].argsort()], _SLICES_PER_ARM_LINK)


def _add_visual(link: Element, points: Array, may_be_cylinder: bool, is_dark: bool) -> None:
    """Add the smallest box or cylinder along the link's axes that encloses `points`."""
    size_m = np.ptp(points, axis=0)
    center_m = points.min(axis=0) + size_m / 2
    squared_offsets = np.square(points - center_m)
    squared_radii = (squared_offsets.sum(axis=1, keepdims=True) - squared_offsets).max(axis=0)
    axis = int((squared_radii * size_m).argmin())
    visual = SubElement(link, "visual")
    geometry = SubElement(visual, "geometry")
    if may_be_cylinder and math.pi * squared_radii[axis] * size_m[axis] < size_m.prod():
        add_origin(visual, center_m, _CYLINDER_ANGLES_RAD[axis])
        radius_m = math.sqrt(squared_radii[axis])
        SubElement(
            geometry, "cylinder", radius=_format_numbers([radius_m]), length=_format_numbers([size_m[axis]])
        )
    else:
        add_origin(visual, center_m, (0, 0, 0))
        SubElement(geometry, "box", size=_format_numbers(size_m))
    material = SubElement(visual, "material", name="dark" if is_dark else "light")
    SubElement(material, "color", rgba=_BOX_RGBA if is_dark else _ARM_RGBA)


def add_origin(element: Element, position_m: Iterable[float], rpy_rad: Iterable[float]) -> None:
    """Add the `origin` of a URDF joint or shape to `element`."""
    SubElement(element, "origin", xyz=_format_numbers(position_m), rpy=_format_numbers(rpy_rad))


def _format_numbers(numbers: Iterable[float]) -> str:
    return " ".join(f"{round(float(number), 6) + 0.0:.7g}" for number in numbers)
