"""Reads the obstacle points of `posedeck check` and `plan` from a `.npy`, PLY or PCD file."""

import io
import re
from pathlib import Path

import numpy as np

from backend.common.errors import InputError
from backend.common.files import read_bytes
from backend.common.number_files import open_npy_array
from backend.common.ply_header import count_ply_elements, simplify_ply_header
from backend.common.serialization import Array

MAX_POINTS = 5_000_000
MAX_CLOUD_BYTES = 500_000_000
MAX_COORDINATE_M = 1000.0

_MAX_MEDIAN_DISTANCE_M = 10.0  # a larger median indicates that the points are not in meters
_COLUMN_COUNTS = (3, 4, 6, 7, 9, 10)  # x, y, z; then intensity, color with or without alpha, or normals
_SURFACE_SPACING_M = 0.004
_PIXEL_GRID_SAMPLE_COUNT = 50_000
_MIN_PIXEL_GRID_POINTS = 2000


def load_point_cloud(path: Path | None) -> Array:
    """Return the (N, 3) finite base-frame points in `path`, or none for None. Raises `InputError`."""
    if path is None:
        return np.empty((0, 3))
    read_points = {".ply": _read_ply, ".pcd": _read_pcd}.get(path.suffix.lower(), _read_npy)
    all_points = np.asarray(read_points(path), float)
    points = all_points[np.isfinite(all_points).all(axis=1)]  # Sensors mark a hole as NaN or infinity.
    if not len(points):
        if len(all_points):
            raise InputError(f"{path}: all {len(all_points):,} points are NaN or infinite.")
        return points
    distances_m = np.abs(points).max(axis=1)
    # Others mark it as the origin, which must not decide the unit.
    if distances_m.any() and np.median(distances_m[distances_m > 0]) > _MAX_MEDIAN_DISTANCE_M:
        raise InputError(
            f"{path}: most points are over {_MAX_MEDIAN_DISTANCE_M:g} m away, so they look like millimeters. "
            "Give them in meters."
        )
    if distances_m.max() > MAX_COORDINATE_M:
        raise InputError(
            f"{path}: the point {points[distances_m.argmax()].tolist()} is too far away. Remove it."
        )
    if _lies_on_pixel_grid(points[distances_m > 0]):
        raise InputError(
            f"{path}: the points lie on the pixel rays of a camera at the origin, so they are in the "
            "camera's frame. Transform them to the robot's base frame."
        )
    return points


def _lies_on_pixel_grid(points: Array) -> bool:
    """Return whether x/z and y/z take few values, as they do for the columns and rows of a depth image."""
    points = points[:_PIXEL_GRID_SAMPLE_COUNT]
    if len(points) < _MIN_PIXEL_GRID_POINTS or not (points[:, 2] * points[0, 2] > 0).all():
        return False

    def count_distinct(numbers: Array) -> int:
        return int(np.count_nonzero(np.diff(np.sort(numbers)) > 1e-6)) + 1

    return all(3 * count_distinct(column / points[:, 2]) < count_distinct(column) for column in points.T[:2])


def _validate_point_count(path: Path, point_count: int) -> None:
    if point_count > MAX_POINTS:
        raise InputError(f"{path}: {point_count:,} points are more than the limit of {MAX_POINTS:,}.")


def _read_npy(path: Path) -> Array:
    try:
        array = open_npy_array(path)
    except InputError as error:
        if path.suffix.lower() == ".npy" or not path.is_file():
            raise
        raise InputError(f"{path}: a point cloud must be a .npy, PLY or PCD file. Convert it.") from error
    if {"x", "y", "z"} <= set(array.dtype.names or ()):  # the layout of a ROS PointCloud2
        _validate_point_count(path, array.size)
        array = np.stack([array[axis] for axis in "xyz"], axis=-1).reshape(-1, 3)
    if array.shape == (0,):
        return np.empty((0, 3))
    if array.ndim > 1 and array.shape[0] == 3 and array.shape[-1] > _COLUMN_COUNTS[-1]:
        array = np.moveaxis(array, 0, -1)
    if array.ndim not in (2, 3) or array.shape[-1] not in _COLUMN_COUNTS or array.dtype.kind not in "fiu":
        raise InputError(
            f"{path}: holds {array.dtype} of shape {array.shape}. It must hold N×3 or H×W×3 numbers, "
            "where color or normals may follow x, y and z."
        )
    _validate_point_count(path, array[..., 0].size)
    return np.array(array[..., :3]).reshape(-1, 3)


def _read_ply(path: Path) -> Array:
    content = read_bytes(path, MAX_CLOUD_BYTES).removeprefix(b"\xef\xbb\xbf")
    counts = count_ply_elements(path, content)
    _validate_point_count(path, max(counts.get("vertex", 0), counts.get("face", 0) // 2))
    if counts.get("vertex") == 0:
        return np.empty((0, 3))

    import trimesh

    try:
        geometry = trimesh.load(
            io.BytesIO(simplify_ply_header(content)), "ply", process=False, skip_materials=True
        )
        assert isinstance(geometry, trimesh.Trimesh | trimesh.PointCloud)
        vertices = np.array(geometry.vertices, float)
        triangles = np.array(getattr(geometry, "triangles", np.empty((0, 3, 3))))
    except Exception as error:  # trimesh has no error type for a malformed file
        raise InputError(f"{path}: damaged or truncated, or a PLY file without x, y and z.") from error
    return np.concatenate([vertices, *_sample_triangles(path, triangles)])


def _sample_triangles(path: Path, triangles: Array) -> list[Array]:
    """Cover the (F, 3, 3) `triangles` with points, so that no path passes between a mesh's vertices."""
    edge_lengths_m = np.linalg.norm(triangles - np.roll(triangles, 1, axis=1), axis=2)
    division_counts = np.ceil(np.nan_to_num(edge_lengths_m.max(axis=1, initial=0)) / _SURFACE_SPACING_M)
    if (division_counts[division_counts > 1] ** 2).sum() / 2 > MAX_POINTS:
        raise InputError(f"{path}: its faces need over {MAX_POINTS:,} points. Is the mesh in millimeters?")
    samples = []
    for count in np.unique(division_counts[division_counts > 1]).astype(int):
        rows, columns = np.triu_indices(count + 1)
        weights = np.column_stack([rows, columns - rows, count - columns]) / count
        samples.append((weights @ triangles[division_counts == count]).reshape(-1, 3))
    return samples


def _read_pcd(path: Path) -> Array:
    content = read_bytes(path, MAX_CLOUD_BYTES)
    header_match = re.search(rb"^POINTS +(\d{1,18})\s+DATA +(\w+)", content[:10_000], re.MULTILINE)
    if not header_match:
        raise InputError(f"{path}: not a PCD file, whose header ends with POINTS and DATA.")
    point_count = int(header_match[1])
    _validate_point_count(path, point_count)
    if not point_count:
        return np.empty((0, 3))
    damage_error = InputError(f"{path}: damaged or truncated, or a PCD file without x, y and z.")
    if header_match[2] == b"ascii":  # Open3D would fill missing lines with arbitrary numbers.
        try:
            field_names, counts = (
                content[: header_match.start()].partition(key)[2].partition(b"\n")[0].split()
                for key in (b"FIELDS", b"COUNT")
            )
            first_columns = np.cumsum([0, *map(int, counts)]) if counts else range(len(field_names))
            columns = [first_columns[field_names.index(axis)] for axis in (b"x", b"y", b"z")]
            points = np.loadtxt(io.BytesIO(content[header_match.end() :]), usecols=columns, ndmin=2)
        except (ValueError, IndexError) as error:
            raise damage_error from error
    else:
        import open3d

        with open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error):
            try:
                attributes = open3d.t.io.read_point_cloud(path, format="pcd").point
            except RuntimeError as error:
                raise damage_error from error
        points = attributes.positions.numpy() if "positions" in attributes else np.empty((0, 3))
    if len(points) != point_count:
        raise damage_error
    return points
