"""Splits a mesh into convex pieces, because MuJoCo collides only the convex hull of each geom."""

import contextlib
import hashlib
import io
import zipfile

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import ConvexHull

from backend.common.files import get_cache_directory, write_atomically
from backend.common.progress import track_operation
from backend.common.serialization import Array
from backend.common.worker_process import WorkerProcess
from hardware.sim.box_decomposition import decompose_into_boxes

_CACHE_VERSION = 1  # Increment it with each change of the result.
_MAX_CONCAVITY_M = 0.0015  # A shallower dent is filled.
_MIN_THICKNESS_M = 0.0005
_MAX_BODY_COUNT = 64  # A mesh with more connected components is decomposed as a whole.
_MAX_PIECE_COUNT = 64  # of one concave body
_MAX_HULL_INPUT_POINTS = 5000
_HULL_GRID_CELLS = 200
_CONCAVITY_SAMPLE_COUNT = 1000
_VOXEL_SIZE_M = 0.003
_VOXEL_COUNT_RANGE = (100_000, 1_000_000)


def decompose_mesh(vertices: Array, faces: Array, name: str = "a mesh") -> list[Array]:
    """Return the (N, 3) hull vertices of each convex piece. The result is cached on disk.

    `name` appears in the progress text. Raises `RefusedError` if the operator cancels.
    """
    vertices = np.asarray(vertices, float)
    faces = np.asarray(faces, np.int64)
    digest = hashlib.sha256(vertices.tobytes() + faces.tobytes()).hexdigest()[:24]
    cache_path = get_cache_directory() / "convex" / f"{digest}-{_CACHE_VERSION}.npz"
    with (
        contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile),
        np.load(cache_path) as arrays,
    ):
        return list(arrays.values())
    pieces = _compute_pieces(vertices, faces, name)
    buffer = io.BytesIO()
    np.savez(buffer, *pieces)
    with contextlib.suppress(OSError):
        write_atomically(cache_path, buffer.getvalue())
    return pieces


def _compute_pieces(vertices: Array, faces: Array, name: str) -> list[Array]:
    hulls_by_body = []
    concave_bodies = []
    for body_faces in _split_bodies(vertices, faces):
        hull = _build_hull(vertices[np.unique(body_faces)])
        if _measure_concavity(hull, vertices[body_faces]) <= _MAX_CONCAVITY_M:
            hulls_by_body.append([hull])
        else:
            hulls_by_body.append(
                [_build_hull(points) for points in decompose_into_boxes(vertices[body_faces]) or ()]
            )
            if not hulls_by_body[-1]:
                concave_bodies.append((hulls_by_body[-1], body_faces))
    if concave_bodies:
        text = f"Decomposing {name} into convex pieces, once…"
        with track_operation(text) as operation, contextlib.closing(WorkerProcess()) as worker:
            for index, (body_hulls, body_faces) in enumerate(concave_bodies):
                operation.report(text, index / len(concave_bodies) or None)
                point_sets = worker.call_function(operation, _decompose_concave_body, vertices, body_faces)
                body_hulls += map(_build_hull, point_sets)
    return [hull.points[hull.vertices] for body_hulls in hulls_by_body for hull in body_hulls]


def _split_bodies(vertices: Array, faces: Array) -> list[Array]:
    """Return the faces of each connected component."""
    edges = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
    graph = coo_array((np.ones(faces.size, bool), edges), shape=(len(vertices),) * 2)
    face_labels = connected_components(graph, directed=False)[1][faces[:, 0]]
    labels = np.unique(face_labels)
    return [faces] if len(labels) > _MAX_BODY_COUNT else [faces[face_labels == label] for label in labels]


def _build_hull(points: Array) -> ConvexHull:
    """Build the hull of `points`. A sheet is given `_MIN_THICKNESS_M`, since a geom needs a volume."""
    if len(points) > _MAX_HULL_INPUT_POINTS:
        cells = np.rint((points - points.min(axis=0)) / np.ptp(points, axis=0).max() * _HULL_GRID_CELLS)
        points = points[np.unique(cells @ (1, 2**10, 2**20), return_index=True)[1]]
    centered_points = points - points.mean(axis=0)
    for axis in np.linalg.eigh(centered_points.T @ centered_points)[1].T:
        if np.ptp(points @ axis) < _MIN_THICKNESS_M / 2:
            points = np.concatenate([points + sign * _MIN_THICKNESS_M / 2 * axis for sign in (-1, 1)])
    return ConvexHull(points, qhull_options="Qt Q12")


def _measure_concavity(hull: ConvexHull, triangles: Array) -> float:
    """Return the largest depth in meters of the (F, 3, 3) `triangles` below the surface of `hull`."""
    areas = np.linalg.norm(np.cross(*(triangles[:, 1:] - triangles[:, :1]).swapaxes(0, 1)), axis=1)
    sample_indices = np.searchsorted(np.cumsum(areas), np.linspace(0, areas.sum(), _CONCAVITY_SAMPLE_COUNT))
    centers = triangles[np.unique(sample_indices.clip(max=len(areas) - 1))].mean(axis=1)
    depth_m = max(-(hull.equations @ (*center, 1)).max() for center in centers)
    # An open surface, such as a cup with no wall thickness, lies on its hull but covers only part of it.
    return (
        np.inf if areas.sum() < 0.95 * hull.area and hull.volume > _MAX_CONCAVITY_M * hull.area else depth_m
    )


def _decompose_concave_body(vertices: Array, faces: Array) -> list[Array]:
    import vhacdx

    vertex_indices, local_faces = np.unique(faces, return_inverse=True)
    points = vertices[vertex_indices]
    voxel_count = np.clip((np.ptp(points, axis=0).max() / _VOXEL_SIZE_M) ** 3, *_VOXEL_COUNT_RANGE)
    hulls = vhacdx.compute_vhacd(
        points,
        np.column_stack([np.full(len(faces), 3), local_faces]).ravel(),
        maxConvexHulls=_MAX_PIECE_COUNT,
        resolution=int(voxel_count),
        maxRecursionDepth=7,
        asyncACD=False,  # keeps the result repeatable
    )
    return [hull_vertices for hull_vertices, _ in hulls if len(hull_vertices)] or [points]
