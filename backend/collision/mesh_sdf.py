"""Compute the SDF and surface samples of a mesh. The slow results are cached on disk."""

import math

import numpy as np

from backend.collision.sdf import SdfGrid, SdfSet, build_grid_sdf
from backend.common.array_cache import load_or_compute_arrays
from backend.common.serialization import Array

_CACHE_VERSION = 1  # increment it when a change alters the grids or the samples
_FINE_PADDING_M = 0.02
_COARSE_VOXEL_M = 0.01
_COARSE_PADDING_M = 0.13
_MAX_VOXEL_COUNT = 2_000_000  # the grids of a larger part have larger voxels
_MAX_SUBDIVISION_COUNT = 128  # a longer face is sampled in rows, since most are slivers


def build_mesh_sdf(vertices: Array, faces: Array, voxel_size_m: float) -> SdfSet:
    """Build a two-level SDF of a mesh, with fine resolution `voxel_size_m`."""
    min_m = vertices.min(axis=0).astype(float)
    max_m = vertices.max(axis=0).astype(float)
    fine_grid = _load_or_compute_grid(vertices, faces, voxel_size_m, _FINE_PADDING_M)
    return build_grid_sdf(
        fine_grid, _load_or_compute_grid(vertices, faces, _COARSE_VOXEL_M, _COARSE_PADDING_M), min_m, max_m
    )


def sample_mesh_surface(vertices: Array, faces: Array, spacing_m: float) -> Array:
    """Return all vertices, plus face samples about `spacing_m` apart."""
    triangles = vertices[faces]
    longest_edges = np.linalg.norm(triangles - np.roll(triangles, 1, axis=1), axis=2).max(axis=1)
    subdivision_counts = np.ceil(longest_edges / spacing_m * 1.5).astype(int)
    is_long = subdivision_counts > _MAX_SUBDIVISION_COUNT
    samples = [vertices, *(_sample_face_rows(triangle, spacing_m / 1.5) for triangle in triangles[is_long])]
    for subdivision_count in np.unique(subdivision_counts[(subdivision_counts > 1) & ~is_long]):
        a, b = np.triu_indices(subdivision_count + 1)
        barycentric_weights = (
            np.column_stack([a, b - a, subdivision_count - b]).astype(np.float32) / subdivision_count
        )
        samples.append(
            (barycentric_weights @ triangles[subdivision_counts == subdivision_count]).reshape(-1, 3)
        )
    points = np.concatenate(samples)
    voxel_keys = np.floor((points - points.min(axis=0)) / spacing_m).astype(np.int64) @ [1, 1 << 20, 1 << 40]
    unique_indices = np.unique(voxel_keys, return_index=True)[1]
    return np.concatenate([vertices, points[unique_indices[unique_indices >= len(vertices)]]])


def load_surface_samples(vertices: Array, faces: Array, spacing_m: float) -> Array:
    """Return the result of `sample_mesh_surface` from the disk cache, for a mesh that every start needs."""
    cache_key = vertices.tobytes() + faces.tobytes() + repr(float(spacing_m)).encode()
    arrays = load_or_compute_arrays(
        "samples",
        _CACHE_VERSION,
        cache_key,
        lambda: {"points_m": sample_mesh_surface(vertices, faces, spacing_m)},
    )
    return arrays["points_m"]


def _sample_face_rows(triangle: Array, spacing_m: float) -> Array:
    """Sample the (3, 3) `triangle` along lines from its shortest edge to the opposite corner."""
    edge_lengths_m = np.linalg.norm(np.roll(triangle, 1, axis=0) - np.roll(triangle, 2, axis=0), axis=1)
    apex, first_corner, second_corner = triangle[edge_lengths_m.argsort()]
    edge_points = np.linspace(first_corner, second_corner, math.ceil(edge_lengths_m.min() / spacing_m) + 1)
    return np.linspace(apex, edge_points, math.ceil(edge_lengths_m.max() / spacing_m) + 1).reshape(-1, 3)


def _load_or_compute_grid(vertices: Array, faces: Array, voxel_size_m: float, padding_m: float) -> SdfGrid:
    origin_m = vertices.min(axis=0).astype(float) - padding_m
    volume_m3 = float((np.ptp(vertices, axis=0) + 2 * padding_m).prod())
    voxel_size_m = max(voxel_size_m, round(math.cbrt(volume_m3 / _MAX_VOXEL_COUNT), 4))

    def compute_distances() -> dict[str, Array]:
        grid_shape = np.ceil((vertices.max(axis=0) + padding_m - origin_m) / voxel_size_m).astype(int) + 1
        samples = np.moveaxis(np.indices(grid_shape), 0, -1) * voxel_size_m + origin_m
        distances_m = _compute_signed_distances(vertices, faces, samples.astype(np.float32, order="C"))
        # Subtract the maximum interpolation error near a corner.
        distances_m -= voxel_size_m**2 / 4 / np.maximum(distances_m, voxel_size_m)
        return {"distances_m": distances_m}

    cache_key = vertices.tobytes() + faces.tobytes() + repr((voxel_size_m, padding_m)).encode()
    arrays = load_or_compute_arrays("fields", _CACHE_VERSION, cache_key, compute_distances)
    return SdfGrid(origin_m, voxel_size_m, arrays["distances_m"])


def _compute_signed_distances(vertices: Array, faces: Array, samples: Array) -> Array:
    import open3d

    raycasting_scene = open3d.t.geometry.RaycastingScene()
    to_tensor = open3d.core.Tensor.from_numpy
    raycasting_scene.add_triangles(to_tensor(vertices), to_tensor(faces.astype(np.uint32)))
    distances_m = raycasting_scene.compute_distance(to_tensor(samples)).numpy()
    # The meshes are not watertight, so a sample is inside if at most one of six rays escapes.
    in_bounds_mask = ((samples > vertices.min(axis=0)) & (samples < vertices.max(axis=0))).all(axis=-1)
    origins = samples[in_bounds_mask]
    occluded_ray_counts = np.zeros(len(origins), int)
    for direction in np.concatenate([np.eye(3), -np.eye(3)], dtype=np.float32):
        rays = np.hstack([origins, np.broadcast_to(direction, origins.shape)])
        occluded_ray_counts += raycasting_scene.test_occlusions(to_tensor(rays)).numpy()
    distances_m[in_bounds_mask] *= np.where(occluded_ray_counts >= 5, -1, 1)
    return distances_m
