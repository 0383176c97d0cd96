"""Export the present state of a robosuite environment, without its robots, as an MJCF scene."""

import hashlib
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from numpy.typing import ArrayLike

from backend.common.files import get_cache_directory, write_atomically
from backend.common.geometry import transform_points
from backend.common.serialization import Array
from hardware.robosuite.environment import COLLISION_GROUP, ROBOT_PREFIXES, RobosuiteEnvironment
from hardware.sim.shapes import COLLISION_ONLY_GROUP

_EXPORTED_SECTIONS = ("compiler", "default", "asset", "worldbody")
_MIN_STAND_HEIGHT_M = 0.01
_STAND_HALF_WIDTH_M = 0.13
_STAND_CENTER_X_M = -0.04  # in the robot's frame


def format_vector(values: ArrayLike) -> str:
    """Return `values` as an MJCF attribute."""
    return " ".join(map(str, np.asarray(values)))


def parse_position(element: ElementTree.Element) -> Array:
    """Return the (3,) `pos` attribute of an MJCF element."""
    return np.array(element.get("pos", "0 0 0").split(), dtype=float)


def export_scene(environment: RobosuiteEnvironment, cell_origin_m: Array) -> ElementTree.Element:
    """Return the scene's root element. Positions count from `cell_origin_m` in robosuite's world frame."""
    root = ElementTree.fromstring(environment.problem.model.get_xml())
    root[:] = [section for section in root if section.tag in _EXPORTED_SECTIONS]
    for parent in list(root.iter()):
        parent[:] = [
            child
            for child in parent
            if child.tag not in ("light", "camera", "site")
            and not child.get("name", "").startswith(ROBOT_PREFIXES)
        ]
    for geom in root.iter("geom"):
        if int(geom.get("group", COLLISION_GROUP)) == COLLISION_GROUP:
            geom.set("group", str(COLLISION_ONLY_GROUP))
    for compiler in root.iter("compiler"):
        compiler.set("inertiagrouprange", f"{COLLISION_ONLY_GROUP} {COLLISION_ONLY_GROUP}")
    for child in root.findall("worldbody/body") + root.findall("worldbody/geom"):
        position_m = parse_position(child)
        if child.tag == "body":
            body = environment.data.body(child.attrib["name"])
            position_m = body.xpos
            child.attrib.pop("euler", None)
            child.set("quat", format_vector(body.xquat))
        child.set("pos", format_vector(position_m - cell_origin_m))
    return root


def add_robot_stands(
    root: ElementTree.Element, environment: RobosuiteEnvironment, cell_origin_m: Array
) -> None:
    """Replace the mount of each robot with a box that is as high as the work surface."""
    half_height_m = environment.work_surface_z_m / 2
    if 2 * half_height_m <= _MIN_STAND_HEIGHT_M:
        return
    for robot_index in range(len(environment.problem.robots)):
        center_m = transform_points(
            environment.get_robot_pose(robot_index), np.array([_STAND_CENTER_X_M, 0, 0])
        )
        ElementTree.SubElement(
            root.findall("worldbody")[0],
            "geom",
            type="box",
            size=format_vector((_STAND_HALF_WIDTH_M, _STAND_HALF_WIDTH_M, half_height_m)),
            rgba="0.25 0.26 0.28 1",
            pos=format_vector(np.append(center_m[:2], half_height_m) - cell_origin_m),
        )


def write_scene(root: ElementTree.Element, directory_name: str, file_prefix: str) -> Path:
    """Write the scene to a directory of the cache, under a name that has its digest. Return the path."""
    scene_xml = ElementTree.tostring(root)
    digest = hashlib.sha256(scene_xml).hexdigest()[:12]
    scene_path = get_cache_directory() / directory_name / f"{file_prefix}-{digest}.xml"
    if not scene_path.exists():
        write_atomically(scene_path, scene_xml)
    return scene_path
