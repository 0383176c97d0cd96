"""Parses the links and joints of a URDF document, and validates that they form a tree."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from backend.common.geometry import make_rpy_rotation, make_transform
from backend.common.serialization import Array

MAX_URDF_BYTES = 5_000_000
MAX_LINK_COUNT = 1000

_MAX_NAME_LENGTH = 200
_JOINT_TYPES = ("revolute", "continuous", "prismatic", "fixed", "floating", "planar")
_SIZE_ATTRIBUTES = {
    "box": {"size": 3},
    "cylinder": {"radius": 1, "length": 1},
    "capsule": {"radius": 1, "length": 1},
    "sphere": {"radius": 1},
}


class UrdfError(Exception):
    """An invalid or unsupported description. The message continues the name of its file."""


class UrdfShape(NamedTuple):
    """One `collision` or `visual` element."""

    link_name: str
    T_link_shape: Array
    geometry_type: str  # "mesh", or a key of `_SIZE_ATTRIBUTES`
    size: tuple[float, ...]  # the scale of a mesh, or the values of `_SIZE_ATTRIBUTES` in meters
    mesh_uri: str = ""


@dataclass(frozen=True)
class UrdfJoint:
    """One joint. Its limits are parsed on demand, since most joints of a document need none."""

    name: str
    joint_type: str
    parent_name: str
    child_name: str
    T_parent_child: Array  # at a position of zero
    element: Element

    @property
    def is_fixed(self) -> bool:
        """Whether the joint has no degree of freedom."""
        return self.joint_type == "fixed"

    def parse_axis(self) -> Array:
        """Return the unit axis in the frame of the child link."""
        axis = np.array(_parse_numbers(self.element.find("axis"), "xyz", f"joint {self.name!r}", (1, 0, 0)))
        if not 1e-6 < np.abs(axis).max() < 1e6:
            raise UrdfError(f"joint {self.name!r} must have a unit axis, got {axis.tolist()}")
        return axis / np.linalg.norm(axis)

    def parse_limit(self, tag: str, attribute: str, default: float) -> float:
        """Return the number `attribute` of the child element `tag`."""
        return _parse_numbers(self.element.find(tag), attribute, f"joint {self.name!r}", (default,))[0]


class UrdfDocument:
    """The tree of links under the XML element `root`. Raises `UrdfError` if it is not one."""

    def __init__(self, root: Element) -> None:
        if root.tag != "robot":
            raise UrdfError(f"not a URDF: its root element is <{root.tag[:80]}>, and must be <robot>")
        self.name = "".join(filter(str.isprintable, root.get("name", ""))).strip()[:80] or "arm"
        self._links = _index_by_name(root, "link")
        if not self._links:
            raise UrdfError(
                "has no links. If it only defines a xacro macro, use the file that calls the macro"
            )
        self.parent_joints: dict[str, UrdfJoint] = {}  # by the name of the child link
        self.child_joints: dict[str, list[UrdfJoint]] = {name: [] for name in self._links}
        for name, element in _index_by_name(root, "joint").items():
            joint = self._parse_joint(name, element)
            if other_joint := self.parent_joints.get(joint.child_name):
                raise UrdfError(
                    f"link {joint.child_name!r} is the child of both {other_joint.name!r} and {name!r}"
                )
            self.parent_joints[joint.child_name] = joint
            self.child_joints[joint.parent_name].append(joint)
        root_names = [name for name in self._links if name not in self.parent_joints]
        if len(root_names) > 1:
            raise UrdfError(f"no joint connects the links {root_names[0]!r} and {root_names[1]!r}")
        connected_names = {name for root_name in root_names for name in self.list_subtree(root_name)}
        if loop_names := self._links.keys() - connected_names:
            raise UrdfError(f"the joints above link {min(loop_names)!r} form a loop")
        self.root_name = root_names[0]

    def list_subtree(self, link_name: str) -> list[str]:
        """Return `link_name` and the links below it, nearest first."""
        link_names = [link_name]
        for name in link_names:  # grows with each level
            link_names += [joint.child_name for joint in self.child_joints[name]]
        return link_names

    def list_joints_above(self, link_name: str) -> list[UrdfJoint]:
        """Return the joints from the root down to `link_name`."""
        joints = []
        while joint := self.parent_joints.get(link_name):
            joints.append(joint)
            link_name = joint.parent_name
        return joints[::-1]

    def compute_fixed_poses(self, link_name: str) -> dict[str, Array]:
        """Return the poses, in the frame of `link_name`, of it and of the links that are fixed below it."""
        poses = {link_name: np.eye(4)}
        for name in self.list_subtree(link_name)[1:]:
            joint = self.parent_joints[name]
            if joint.is_fixed and joint.parent_name in poses:
                poses[name] = poses[joint.parent_name] @ joint.T_parent_child
        return poses

    def parse_mass(self, link_name: str) -> float:
        """Return the mass of a link in kilograms, or 0 if it has none."""
        element = self._links[link_name].find("inertial/mass")
        return max(_parse_numbers(element, "value", f"link {link_name!r}", (0,))[0], 0.0)

    def parse_shapes(self, link_name: str, tag: str) -> list[UrdfShape]:
        """Return a link's shapes of the kind `tag`: "collision" or "visual"."""
        owner = f"link {link_name!r}"
        shapes = []
        for element in self._links[link_name].iterfind(tag):
            geometry = element.find("geometry/*")
            if geometry is None or geometry.tag not in (*_SIZE_ATTRIBUTES, "mesh"):
                raise UrdfError(f"a <{tag}> of {owner} must have a box, cylinder, capsule, sphere or mesh")
            if geometry.tag == "mesh":
                size = _parse_numbers(geometry, "scale", owner, (1, 1, 1))
            else:
                size = tuple(
                    number
                    for attribute, count in _SIZE_ATTRIBUTES[geometry.tag].items()
                    for number in _parse_numbers(geometry, attribute, owner, (math.nan,) * count)
                )
            if not all(abs(number) > 0 if geometry.tag == "mesh" else number >= 0 for number in size):
                raise UrdfError(f"the <{geometry.tag}> of {owner} has a missing or invalid size or scale")
            if min(map(abs, size[:1] if geometry.tag == "capsule" else size)) > 0:
                mesh_uri = geometry.get("filename", "").strip()
                shapes.append(
                    UrdfShape(link_name, _parse_origin(element, owner), geometry.tag, size, mesh_uri)
                )
        return shapes

    def _parse_joint(self, name: str, element: Element) -> UrdfJoint:
        joint_type = element.get("type", "").strip()
        if joint_type not in _JOINT_TYPES:
            raise UrdfError(f"joint {name!r} has the unknown type {joint_type[:80]!r}")
        link_names = []
        for tag in ("parent", "child"):
            link_names.append(next((child.get("link", "").strip() for child in element.iterfind(tag)), ""))
            if link_names[-1] not in self._links:
                raise UrdfError(
                    f"the {tag} of joint {name!r} is {link_names[-1][:80]!r}, which is not a link"
                )
        T_parent_child = _parse_origin(element, f"joint {name!r}")
        return UrdfJoint(name, joint_type, link_names[0], link_names[1], T_parent_child, element)


def parse_xml(text: str) -> Element:
    """Return the root element of `text`. As in ROS, namespace prefixes need no declaration."""

    def refuse_entity(name: str, *_: object) -> None:
        raise UrdfError(f"declares the XML entity {name[:80]!r}, and entities are not supported")

    if not text.strip():
        raise UrdfError("the file is empty")
    builder = TreeBuilder()
    parser = expat.ParserCreate()
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(text.lstrip(), True)
    except expat.ExpatError as error:
        line_number = error.lineno + text.count("\n", 0, len(text) - len(text.lstrip()))
        raise UrdfError(f"not valid XML: {expat.ErrorString(error.code)} in line {line_number}") from error
    return builder.close()


def has_xacro_syntax(root: Element) -> bool:
    """Return whether a document needs xacro. Its file name does not tell."""
    return any(
        element.tag.startswith("xacro:")
        or any(re.search(r"\$[{(]", text) for text in element.attrib.values())
        for element in root.iter()
    )


def _index_by_name(root: Element, tag: str) -> dict[str, Element]:
    elements: dict[str, Element] = {}
    for element in root.iterfind(tag):
        name = element.get("name", "").strip()
        if not (0 < len(name) <= _MAX_NAME_LENGTH and name.isprintable()):
            raise UrdfError(
                f"{tag} {len(elements) + 1} needs a name of 1 to {_MAX_NAME_LENGTH} printable characters"
            )
        if name in elements:
            raise UrdfError(f"two {tag}s are named {name!r}")
        if len(elements) == MAX_LINK_COUNT:
            raise UrdfError(f"has more than {MAX_LINK_COUNT} {tag}s")
        elements[name] = element
    return elements


def _parse_origin(element: Element, owner: str) -> Array:
    origin = element.find("origin")
    if origin is not None and (unknown_names := origin.attrib.keys() - {"xyz", "rpy"}):
        raise UrdfError(f"the <origin> of {owner} may only have xyz and rpy, got {min(unknown_names)[:80]}")
    return make_transform(
        _parse_numbers(origin, "xyz", owner, (0, 0, 0)),
        make_rpy_rotation(*_parse_numbers(origin, "rpy", owner, (0, 0, 0))),
    )


def _parse_numbers(
    element: Element | None, attribute: str, owner: str, defaults: tuple[float, ...]
) -> tuple[float, ...]:
    if element is None or (text := element.get(attribute)) is None:
        return defaults
    try:
        numbers = tuple(map(float, text.split()))
    except ValueError:
        numbers = ()
    if len(numbers) != len(defaults) or not all(map(math.isfinite, numbers)):
        expected_text = "a finite number" if len(defaults) == 1 else f"{len(defaults)} numbers between spaces"
        raise UrdfError(f"<{element.tag} {attribute}> of {owner} must be {expected_text}, got {text[:80]!r}")
    return numbers
