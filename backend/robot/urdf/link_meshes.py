"""Merges the shapes of a link into one triangle mesh, and reduces a detailed one."""

import io
import math
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from backend.common.array_cache import load_or_compute_arrays
from backend.common.errors import InputError
from backend.common.files import read_bytes
from backend.common.geometry import transform_points
from backend.common.mesh_files import MAX_MESH_BYTES, MESH_SUFFIXES, load_mesh, validate_face_limit
from backend.common.serialization import Array
from backend.robot.description import TriangleMesh
from backend.robot.urdf.document import UrdfError, UrdfShape
from backend.robot.urdf.packages import PackageError, PackageResolver

MAX_LINK_RADIUS_M = 4.0
MAX_SHAPE_COUNT = 200  # of one link

_CACHE_VERSION = 2
_MAX_UNREDUCED_FACE_COUNT = 7500
_REDUCED_FACE_COUNTS = (5000, 10_000, 20_000, 40_000)  # the first within the tolerance is used
_REDUCTION_TOLERANCE_M = 0.002
_CIRCLE_SEGMENT_COUNT = 32
_SPHERE_INFLATION = 1.015  # makes the faces enclose the sphere


def load_link_mesh(shapes: Sequence[UrdfShape], resolver: PackageResolver) -> TriangleMesh:
    """Return the union of at least one of `shapes`. The result is cached on disk."""
    if len(shapes) > MAX_SHAPE_COUNT:
        raise UrdfError(f"link {shapes[0].link_name!r} has more than {MAX_SHAPE_COUNT} shapes")
    paths = [_find_mesh_file(shape, resolver) if shape.geometry_type == "mesh" else None for shape in shapes]

    def build_arrays() -> dict[str, Array]:
        corner_sets = []
        for shape, path in zip(shapes, paths, strict=True):
            corner_sets.append(_build_triangles(shape, path))
            if path:
                validate_face_limit(path, sum(map(len, corner_sets)))
        return vars(_reduce_mesh(TriangleMesh.from_corners(np.concatenate(corner_sets))))

    cache_key = [
        (shape.T_link_shape.tolist(), shape.geometry_type, shape.size, path and _get_file_version(path))
        for shape, path in zip(shapes, paths, strict=True)
    ]
    try:
        return TriangleMesh(
            **load_or_compute_arrays("meshes", _CACHE_VERSION, repr(cache_key).encode(), build_arrays)
        )
    except InputError as error:
        raise UrdfError(f"link {shapes[0].link_name!r}: {str(error).removesuffix('.')}") from error


def load_collada_triangles(path: Path) -> Array:
    """Return the (F, 3, 3) corners in meters of a COLLADA file. As in ROS, its up axis is ignored."""
    import collada
    from collada.common import DaeBrokenRefError, DaeUnsupportedError

    content = read_bytes(path, MAX_MESH_BYTES)
    corner_sets = []
    face_count = 0
    try:
        document = collada.Collada(io.BytesIO(content), ignore=[DaeUnsupportedError, DaeBrokenRefError])
        for geometry in document.scene.objects("geometry"):
            for primitive in geometry.primitives():
                triangles = primitive.triangleset() if hasattr(primitive, "triangleset") else primitive
                if isinstance(triangles, collada.triangleset.BoundTriangleSet) and len(triangles):
                    corners = triangles.vertex[triangles.vertex_index]
                    corner_sets.append(corners[:, ::-1] if np.linalg.det(geometry.matrix) < 0 else corners)
                    validate_face_limit(path, face_count := face_count + len(corners))
        return np.concatenate(corner_sets).astype(float) * (document.assetInfo.unitmeter or 1.0)
    except InputError:
        raise
    except Exception as error:  # pycollada raises many types for a malformed file
        raise InputError(f"{path}: damaged or truncated, or not a COLLADA mesh.") from error


def _find_mesh_file(shape: UrdfShape, resolver: PackageResolver) -> Path:
    owner = f"the mesh {shape.mesh_uri[:300]!r} of link {shape.link_name!r}"
    try:
        path = resolver.resolve_uri(shape.mesh_uri)
    except PackageError as error:
        raise UrdfError(f"{owner} is missing: {error}") from error
    if not os.path.isfile(path):
        raise UrdfError(f"{owner} is missing: {str(path)[:500]} is not a file")
    if path.suffix.lower() not in (*MESH_SUFFIXES, ".dae"):
        raise UrdfError(f"{owner} must be an STL, DAE, OBJ or PLY file")
    return path


def _get_file_version(path: Path) -> tuple[str, int, int, int]:
    file_status = path.stat()
    return str(path.resolve()), file_status.st_size, file_status.st_mtime_ns, file_status.st_ctime_ns


def _build_triangles(shape: UrdfShape, path: Path | None) -> Array:
    """Return the (F, 3, 3) corners of `shape` in its link's frame."""
    if path is None:
        corners = _build_primitive_triangles(shape.geometry_type, shape.size)
    else:
        corners = (
            load_collada_triangles(path) if path.suffix.lower() == ".dae" else np.take(*load_mesh(path), 0)
        )
        is_mirrored = math.prod(shape.size) < 0
        corners = (corners[:, ::-1] if is_mirrored else corners) * shape.size
    corners = transform_points(shape.T_link_shape, corners)
    if not (radius_m := np.abs(corners).max()) <= MAX_LINK_RADIUS_M:
        shape_text = f"mesh {shape.mesh_uri!r}" if path else shape.geometry_type
        raise UrdfError(
            f"the {shape_text} of link {shape.link_name!r} "
            f"extends {radius_m:.4g} m, and the limit is {MAX_LINK_RADIUS_M:g} m. Lengths must be in meters: "
            'a mesh in millimeters needs scale="0.001 0.001 0.001"'
        )
    return corners


def _build_primitive_triangles(geometry_type: str, size_m: tuple[float, ...]) -> Array:
    from trimesh import creation

    if geometry_type == "box":
        mesh = creation.box(size_m)
    elif geometry_type == "cylinder":
        radius_m = size_m[0] / math.cos(math.pi / _CIRCLE_SEGMENT_COUNT)
        mesh = creation.cylinder(radius_m, size_m[1], _CIRCLE_SEGMENT_COUNT)
    else:
        mesh = creation.uv_sphere(size_m[0] * _SPHERE_INFLATION, [_CIRCLE_SEGMENT_COUNT // 2] * 2)
        if geometry_type == "capsule":
            mesh.vertices[:, 2] += np.sign(mesh.vertices[:, 2]) * size_m[1] / 2
    return np.array(mesh.triangles)


def _reduce_mesh(mesh: TriangleMesh) -> TriangleMesh:
    """Return a mesh with fewer faces, from which no vertex of `mesh` is farther than the tolerance."""
    if len(mesh.faces) <= _MAX_UNREDUCED_FACE_COUNT:
        return mesh
    import open3d

    original_mesh = open3d.geometry.TriangleMesh(
        open3d.utility.Vector3dVector(mesh.vertices.astype(float)), open3d.utility.Vector3iVector(mesh.faces)
    )
    to_tensor = open3d.core.Tensor.from_numpy
    for face_count in _REDUCED_FACE_COUNTS:
        if face_count >= len(mesh.faces):
            break
        reduced_mesh = original_mesh.simplify_quadric_decimation(face_count)
        reduced_mesh.remove_degenerate_triangles().remove_unreferenced_vertices()
        vertices, faces = (
            np.array(reduced_mesh.vertices, np.float32),
            np.array(reduced_mesh.triangles, np.int32),
        )
        scene = open3d.t.geometry.RaycastingScene()
        scene.add_triangles(to_tensor(vertices), to_tensor(faces.astype(np.uint32)))
        if scene.compute_distance(to_tensor(mesh.vertices)).numpy().max() <= _REDUCTION_TOLERANCE_M:
            return TriangleMesh(vertices, faces)
    return mesh
