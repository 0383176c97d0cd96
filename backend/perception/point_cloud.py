"""Point cloud utilities: voxel hashing, proximity tests, connected components and order statistics."""

import numpy as np

from backend.common.serialization import Array

_BITS_PER_AXIS = 20
_MAX_VOXELS_PER_AXIS = 64


def compute_voxel_keys(points: Array, voxel_size_m: float) -> Array:
    """Return an (N,) int64 key that identifies the voxel of each of the (N, 3) points."""
    voxel_indices = np.floor(points / voxel_size_m).astype(np.int64) + (1 << _BITS_PER_AXIS - 1)
    return (
        (voxel_indices[:, 0] << 2 * _BITS_PER_AXIS)
        + (voxel_indices[:, 1] << _BITS_PER_AXIS)
        + voxel_indices[:, 2]
    )


def voxel_downsample(points: Array, voxel_size_m: float) -> Array:
    """Return the index of one point in each occupied voxel."""
    return np.unique(compute_voxel_keys(points, voxel_size_m), return_index=True)[1]


def compute_proximity_mask(points: Array, reference_points: Array, voxel_size_m: float) -> Array:
    """Return an (N,) mask of the points in or adjacent to a voxel occupied by reference_points."""
    if not len(reference_points):
        return np.zeros(len(points), dtype=bool)
    occupied_keys = _deduplicate_keys(compute_voxel_keys(reference_points, voxel_size_m))
    for key_stride in (1, 1 << _BITS_PER_AXIS, 1 << 2 * _BITS_PER_AXIS):  # dilate along one axis at a time
        occupied_keys = _deduplicate_keys(
            np.concatenate([occupied_keys - key_stride, occupied_keys, occupied_keys + key_stride])
        )
    keys = compute_voxel_keys(points, voxel_size_m)
    return occupied_keys[np.minimum(np.searchsorted(occupied_keys, keys), len(occupied_keys) - 1)] == keys


def _deduplicate_keys(keys: Array) -> Array:
    """Return the sorted unique keys. Faster than `np.unique` for keys that consist of sorted runs."""
    keys = np.sort(keys, kind="stable")
    return keys.compress(np.concatenate([[True], keys[1:] != keys[:-1]]))


def compute_component_fractions(points: Array, gap_m: float) -> Array:
    """Return, for each point, the fraction of all points that are in its connected component.

    Points that are less than about gap_m apart are connected.
    """
    voxel_size_m = max(gap_m / 2.25, float(np.ptp(points, axis=0).max()) / _MAX_VOXELS_PER_AXIS)
    component_labels = label_components(points, voxel_size_m)
    return np.bincount(component_labels)[component_labels] / len(points)


def label_components(points: Array, voxel_size_m: float) -> Array:
    """Return an (N,) component label for each of N > 0 points. Points in adjacent voxels are connected."""
    from scipy import ndimage  # Deferred: the window imports this module before it opens.

    voxel_indices = tuple(((points - points.min(axis=0)) / voxel_size_m).astype(np.intp).T)
    occupancy = np.zeros([axis_indices.max() + 1 for axis_indices in voxel_indices], bool)
    occupancy[voxel_indices] = True
    return ndimage.label(occupancy, np.ones((3, 3, 3)))[0][voxel_indices]


def compute_connected_mask(points: Array, seed_mask: Array, voxel_size_m: float) -> Array:
    """Return an (N,) mask of the points whose connected component has a point in `seed_mask`."""
    if not seed_mask.any():
        return seed_mask
    component_labels = label_components(points, voxel_size_m)
    return (np.bincount(component_labels, seed_mask) > 0)[component_labels]


def compute_hull_mask(points: Array, hull: Array) -> Array:
    """Return an (N,) mask of the points whose x and y are in the counterclockwise convex (K, 2) `hull`."""
    edges = np.roll(hull, -1, axis=0) - hull
    inward_normals = np.column_stack([-edges[:, 1], edges[:, 0]])
    is_inside = points[:, :2] @ inward_normals.T >= np.sum(hull * inward_normals, axis=1)
    return is_inside.all(axis=1) & (len(hull) > 2)


def compute_box_mask(points: Array, min_corner: Array, max_corner: Array) -> Array:
    """Return an (N,) mask of the points in an axis-aligned box. 2D corners leave z unbounded."""
    is_inside = np.ones(len(points), dtype=bool)
    for axis in range(len(min_corner)):
        is_inside &= (points[:, axis] >= min_corner[axis]) & (points[:, axis] <= max_corner[axis])
    return is_inside


def transpose_points(points: Array, dtype: type = np.float32) -> Array:
    """Return (N, D) points as a contiguous (D, N) array, which NumPy reduces much faster per axis."""
    return np.array(points.T, dtype, order="C")


def compute_order_statistics(values: Array, *ranks: int) -> list[float]:
    """Return `np.sort(values)[ranks]` in single precision, which NumPy sorts with SIMD."""
    sorted_values = np.array(values, np.float32)
    sorted_values.sort()
    return [float(sorted_values[rank]) for rank in ranks]


def compute_median(values: Array) -> float:
    """Return the median of values in single precision, much faster than `np.median`."""
    return sum(compute_order_statistics(values, (len(values) - 1) // 2, len(values) // 2)) / 2


def compute_footprint_axes(yaw: float) -> Array:
    """Return a (2, 2) matrix whose columns are the long and short axes of a footprint at yaw."""
    return np.array([[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]])
