"""Finds the files that a task's scene and meshes consist of."""

import html
import itertools
import os
import re
from pathlib import Path

from backend.common.files import read_bytes, resolve_relative_path
from hardware.sim.tasks.schema import TaskConfig

MAX_SCENE_BYTES = 20_000_000
SCENE_SUFFIXES = (".xml", ".mjcf", ".urdf")

# MuJoCo accepts XML that ElementTree rejects, so attributes are matched in the text.
_PATH_ATTRIBUTE_PATTERN = re.compile(
    rb"""\b(file\w{0,5}|(?:mesh|texture|asset)dir)\s*=\s*(["'])([^<\n]*?)\2"""
)


def list_asset_files(task: TaskConfig) -> list[Path]:
    """Return the mesh files of the objects of `task`, its scene and every file that the scene refers to."""
    paths = [
        part.mesh for task_object in task.objects.values() for part in task_object.all_parts if part.mesh
    ]
    return [*paths, *(list_scene_files(task.scene) if task.scene else ())]


def list_scene_files(scene_path: Path) -> list[Path]:
    """Return `scene_path` and the existing files that it refers to, also through includes.

    Raises `InputError` if one of its XML files exceeds `MAX_SCENE_BYTES`.
    """
    xml_paths = [scene_path]
    file_names: dict[str, None] = {}
    directory_names = {"": None}
    for xml_path in xml_paths:  # grows with each include
        for key, _, raw_name in _PATH_ATTRIBUTE_PATTERN.findall(read_bytes(xml_path, MAX_SCENE_BYTES)):
            name = html.unescape(os.fsdecode(raw_name))
            if key.endswith(b"dir"):
                directory_names[name] = None
            elif name.lower().endswith(SCENE_SUFFIXES):
                included_paths = _find_files([scene_path.parent, xml_path.parent], name)
                xml_paths += [path for path in included_paths if path not in xml_paths]
            else:
                file_names[name] = None
    directories = dict.fromkeys(
        resolve_relative_path(xml_path.parent, name)
        for xml_path, name in itertools.product(xml_paths, directory_names)
    )
    return [*xml_paths, *(path for name in file_names for path in _find_files(list(directories), name))]


def _find_files(directories: list[Path], name: str) -> list[Path]:
    paths = (resolve_relative_path(directory, name) for directory in directories)
    return list(dict.fromkeys(path.resolve() for path in paths if os.path.isfile(path)))
