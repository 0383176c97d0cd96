"""Reads STL, OBJ and PLY meshes, and enforces their size limits."""

import functools
import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from backend.common.errors import InputError
from backend.common.files import read_bytes, translate_os_errors
from backend.common.obj_text import normalize_obj
from backend.common.ply_header import count_ply_elements, simplify_ply_header
from backend.common.serialization import Array

MAX_MESH_BYTES = 200_000_000
MAX_FACE_COUNT = 2_000_000
MESH_SUFFIXES = (".stl", ".obj", ".ply")

_STL_HEADER_BYTES = 84
_STL_FACE_BYTES = 50


def validate_face_count(paths: Iterable[Path]) -> None:
    """Raise `InputError` if the mesh files among `paths` exceed a limit. Does not parse them."""
    face_count = 0
    for path in paths:
        if path.suffix.lower() in MESH_SUFFIXES:
            face_count += _count_faces(path)
            validate_face_limit(path, face_count)


def find_binary_stl_face_count(content: bytes) -> int | None:
    """Return the number of faces, or None unless `content` is a complete binary STL file."""
    face_count = int.from_bytes(content[_STL_HEADER_BYTES - 4 : _STL_HEADER_BYTES], "little")
    return face_count if len(content) == _STL_HEADER_BYTES + face_count * _STL_FACE_BYTES else None


def load_mesh(path: Path) -> tuple[Array, Array]:
    """Return the (N, 3) vertices and (F, 3) faces of all bodies in `path`. Raise `InputError` if invalid."""
    with translate_os_errors(path):
        file_status = path.stat()
    return _load_mesh_version(path, file_status.st_mtime_ns, file_status.st_size)


@functools.lru_cache(maxsize=16)
def _load_mesh_version(path: Path, *_file_version: int) -> tuple[Array, Array]:
    import trimesh

    file_type = path.suffix.lower()[1:]
    if path.suffix.lower() not in MESH_SUFFIXES:
        raise InputError(f"{path}: a mesh must be an STL, OBJ or PLY file. Convert it to one of those.")
    content = read_bytes(path, MAX_MESH_BYTES).removeprefix(b"\xef\xbb\xbf")
    face_count = _count_faces(path)
    validate_face_limit(path, face_count)
    if file_type != "stl":
        content = normalize_obj(content) if file_type == "obj" else simplify_ply_header(content)
    try:
        mesh = trimesh.load_mesh(io.BytesIO(content), file_type, process=False, skip_materials=True)
        if file_type == "stl" and len(mesh.faces) < face_count:  # trimesh skips a solid without an end.
            raise ValueError("the last solid is incomplete")
        if len(mesh.faces) and not (mesh.vertices.shape[1] == 3 and np.isfinite(mesh.triangles).all()):
            raise ValueError("a vertex does not have three finite coordinates")
    except Exception as error:  # trimesh has no error type for a malformed file
        raise InputError(f"{path}: damaged or truncated, or not an {file_type.upper()} mesh.") from error
    validate_face_limit(path, len(mesh.faces))  # A polygon becomes several faces.
    if not mesh.area > 0:
        raise InputError(
            f"{path}: has no faces. It is damaged or truncated, or a point cloud instead of a mesh."
        )
    mesh = trimesh.Trimesh(mesh.vertices, mesh.faces)  # merges duplicate vertices, and drops unused ones
    with np.errstate(all="ignore"):
        if mesh.volume < 0 and mesh.is_watertight:  # Cameras do not see the back of a face.
            mesh.invert()
    return np.array(mesh.vertices), np.array(mesh.faces)


def _count_faces(path: Path) -> int:
    content = read_bytes(path, MAX_MESH_BYTES)
    if path.suffix.lower() == ".stl":
        return find_binary_stl_face_count(content) or content.lower().count(b"endfacet")
    if path.suffix.lower() == ".obj":
        return content.count(b"\nf ")
    return count_ply_elements(path, content).get("face", 0)


def validate_face_limit(path: Path, face_count: int) -> None:
    """Raise `InputError` if `face_count`, which includes the faces of `path`, exceeds the limit."""
    if face_count > MAX_FACE_COUNT:
        raise InputError(
            f"{path}: with it the model has {face_count:,} faces, and the limit is {MAX_FACE_COUNT:,}. "
            "Simplify the mesh."
        )
