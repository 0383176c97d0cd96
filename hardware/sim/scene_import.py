"""Adds a task's MJCF scene to the model, and explains MuJoCo's errors about it."""

import hashlib
import math
import re
from pathlib import Path

import mujoco
import numpy as np

from backend.common.errors import InputError
from backend.common.files import get_cache_directory, read_bytes, resolve_relative_path, write_atomically
from backend.common.geometry import make_axis_rotation, make_transform
from backend.common.mesh_files import MAX_MESH_BYTES, MESH_SUFFIXES, find_binary_stl_face_count, load_mesh
from backend.common.obj_text import normalize_obj
from hardware.sim.meshes import build_local_mesh
from hardware.sim.shapes import COLLISION_ONLY_GROUP, GeomType, add_convex_mesh, to_pose_attributes
from hardware.sim.tasks.asset_files import MAX_SCENE_BYTES
from hardware.sim.tasks.schema import TaskConfig

SCENE_PREFIX = "scene/"  # Prepended to every name in a task's MJCF file.

_MAX_NATIVE_STL_FACES = 200_000  # MuJoCo's own limit
_CONTACT_ATTRIBUTE_NAMES = (
    *("contype", "conaffinity", "condim", "priority", "friction"),
    *("solref", "solimp", "margin", "gap"),
)
# (pattern, explanation) pairs for MuJoCo's messages. The first match is used.
_ERROR_EXPLANATIONS = (
    (r"(?:opening file|resource not found[^:]*:) '([^']*)'", "it refers to {0}, which cannot be opened"),
    (
        r"XML parse error|XML_ERROR|[Ee]mpty file",
        "it is not well-formed XML. Look for an unclosed tag or quote",
    ),
    (r"[Uu]nrecognized XML model type|could not decode", "it is not an MJCF file with a <mujoco> element"),
    (r"unrecognized attribute: '([^']*)'", "MJCF has no attribute {0!r} there"),
    (r"unrecognized element", "MJCF has no such element there"),
    (
        r"mass and inertia of moving bodies",
        "a body with a joint has no mass. Give it a geom or an <inertial>",
    ),
    (r"repeated name '([^']*)'", "the name {0!r} is used twice"),
    (r"mesh volume is too small|qhull|coplanar|at least 4 vertices", "a mesh is flat. Give it a thickness"),
    (r"plugin", "it needs a MuJoCo plugin that is not installed"),
)


def attach_scene(spec: mujoco.MjSpec, task: TaskConfig) -> None:
    """Attach the scene of `task` to `spec`, at its position in the base frame."""
    assert task.scene is not None
    read_bytes(task.scene, MAX_SCENE_BYTES)
    scene_spec = mujoco.MjSpec.from_file(str(task.scene))
    for mesh in scene_spec.meshes:
        path = resolve_relative_path(task.scene.parent / scene_spec.meshdir, mesh.file)
        if path.suffix.lower() in MESH_SUFFIXES and path.is_file():
            _convert_mesh_file(mesh, path)
    rotation = make_axis_rotation((0, 0, 1), math.radians(task.scene_yaw_deg))
    frame = spec.worldbody.add_frame(**to_pose_attributes(make_transform(task.scene_position_m, rotation)))
    spec.attach(scene_spec, prefix=SCENE_PREFIX, frame=frame)


def _convert_mesh_file(mesh: mujoco.MjsMesh, path: Path) -> None:
    """Make MuJoCo read all of `path`. It reads only small binary STL files, and the first body of an OBJ."""
    content = read_bytes(path, MAX_MESH_BYTES)
    mesh.name = mesh.name or path.stem
    if path.suffix.lower() == ".obj":
        # Edited as text, which keeps its texture coordinates.
        if (merged_content := normalize_obj(content)) != content:
            merged_path = get_cache_directory() / "meshes" / f"{hashlib.sha256(content).hexdigest()[:24]}.obj"
            write_atomically(merged_path, merged_content)
            mesh.file = str(merged_path)
    elif not 0 < (find_binary_stl_face_count(content) or 0) <= _MAX_NATIVE_STL_FACES:
        vertices, faces = load_mesh(path)
        mesh.file = mesh.content_type = ""
        mesh.uservert = vertices.ravel()
        mesh.userface = faces.ravel()


def decompose_scene_meshes(spec: mujoco.MjSpec, model: mujoco.MjModel) -> None:
    """Replace the collision shape of each concave mesh of the scene. `model` is the compiled `spec`."""
    from hardware.sim.convex_decomposition import decompose_mesh

    mesh_geoms = [
        (geom, geom.id)
        for geom in spec.geoms
        if geom.type == GeomType.mjGEOM_MESH
        and geom.meshname.startswith(SCENE_PREFIX)
        and (geom.contype or geom.conaffinity)
    ]
    for geom, geom_id in mesh_geoms:
        mesh_name = geom.meshname.removeprefix(SCENE_PREFIX)
        if len(pieces := decompose_mesh(*build_local_mesh(model, geom_id), mesh_name)) == 1:
            continue
        attributes = {name: np.copy(getattr(geom, name))[()] for name in _CONTACT_ATTRIBUTE_NAMES}
        attributes |= {"pos": model.geom_pos[geom_id], "quat": model.geom_quat[geom_id]}
        for piece in pieces:
            add_convex_mesh(spec, geom.parent, piece, mass=0, group=COLLISION_ONLY_GROUP, **attributes)
        geom.contype = geom.conaffinity = 0  # It still gives the body its appearance and inertia.


def explain_compile_error(task: TaskConfig, error: Exception) -> InputError:
    """Convert MuJoCo's `error` to a message that names the file, the element and the cause."""
    message = str(error).replace(SCENE_PREFIX, "") if task.scene else str(error)
    explanation = re.sub(r"^(?:XML )?Error:\s*", "", message.partition("\n")[0]).rstrip(". ")
    for pattern, template in _ERROR_EXPLANATIONS:
        if match := re.search(pattern, str(error)):
            explanation = template.format(*(name.removeprefix(SCENE_PREFIX) for name in match.groups()))
            break
    element_match = re.search(r"Element (?:name )?'([^']+)'", message)
    line_match = re.search(r"[Ll]ine(?: number=| )([1-9]\d*)", message)
    location = [
        str(task.scene or "The task's objects"),
        *([f"line {line_match[1]}"] if line_match else ()),
        *([f"element {element_match[1]!r}"] if element_match else ()),
    ]
    return InputError(f"{', '.join(location)}: {explanation}.")
