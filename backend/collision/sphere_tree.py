"""Bounding-sphere hierarchy over points, for fast nearest-distance queries."""

from collections.abc import Sequence

import numpy as np

from backend.collision.morton_cells import MAX_CELL_POINTS, compute_bounding_box, sort_into_cells
from backend.common import simd
from backend.common.inlining import inline_kernel
from backend.common.jit import compile_kernel
from backend.common.serialization import Array, value_type
from backend.common.simd import Index, Vector

_MAX_SMALL_LEAF_POINTS = 16  # a larger leaf is halved if its parent has a spare lane


@value_type
class SphereTree:
    """One or more bounding-sphere trees. A point is a sphere with radius 0 and no children."""

    spheres: Array  # (M, 4) float32: center and radius
    children: Array  # (M, 2) int32: half-open range of child indices
    roots: tuple[int, ...]  # empty if there are no points

    def get_points(self, root: int) -> Array:
        """Return the (N, 4) spheres of the points under `root`, which directly precede it."""
        first = root
        while first >= root:
            first = self.children[first, 0]
        return self.spheres[first:root]


def build_sphere_tree(points: Array, unit_m: float = 1.0) -> SphereTree:
    """Build a sphere tree over (N, 3) `points`, which are multiples of `unit_m`."""
    # A read-only array would compile the kernels again.
    points = np.require(points, np.int16 if points.dtype == np.int16 else np.float32, ["C", "W"])
    if not len(points):
        return SphereTree(np.empty((0, 4), np.float32), np.empty((0, 2), np.int32), ())
    spheres, cell_keys, cell_starts = sort_into_cells(points, unit_m)
    children = np.zeros((len(spheres), 2), np.int32)  # the pages of the points are never touched
    size = _split_nodes(cell_keys, cell_starts, children)
    _fit_spheres(spheres[:size], children, len(points))
    return SphereTree(spheres[:size], children[:size], (len(points),))


def concatenate_sphere_trees(trees: Sequence[SphereTree]) -> SphereTree:
    """Merge non-empty single-root `trees` into one structure with a root for each."""
    offsets = np.cumsum([0, *(len(tree.spheres) for tree in trees[:-1])]).tolist()
    return SphereTree(
        np.concatenate([tree.spheres for tree in trees]),
        np.concatenate([tree.children + offset for tree, offset in zip(trees, offsets, strict=True)]),
        tuple(tree.roots[0] + offset for tree, offset in zip(trees, offsets, strict=True)),
    )


@compile_kernel
def _split_nodes(cell_keys: Array, cell_starts: Array, children: Array) -> Index:
    """Write the `children` of a tree over sorted cells, breadth first. Return the number of its spheres.

    A node's largest child is halved until the children fill the lanes of a vector.
    """
    point_count = cell_starts[-1]
    children[point_count, 1] = len(cell_keys)  # until a node is split, it holds its range of cells
    boundaries = np.empty(simd.LANE_COUNT + 1, np.int64)
    node = np.int64(point_count)
    node_count = node + 1
    while node < node_count:
        boundaries[0], boundaries[1] = children[node, 0], children[node, 1]
        child_count = 1
        while child_count < simd.LANE_COUNT:
            max_size = MAX_CELL_POINTS if child_count == 1 else _MAX_SMALL_LEAF_POINTS
            largest_child = -1
            for child in range(child_count):
                first, last = boundaries[child], boundaries[child + 1]
                size = (cell_starts[np.uintp(last)] - cell_starts[np.uintp(first)]) * (last - first > 1)
                if size > max_size:
                    max_size, largest_child = size, child
            if largest_child < 0:
                break
            for child in range(child_count, largest_child, -1):
                boundaries[child + 1] = boundaries[child]
            boundaries[largest_child + 1] = _find_split(
                cell_keys, boundaries[largest_child], boundaries[largest_child + 1]
            )
            child_count += 1
        if child_count == 1:
            children[node, 0], children[node, 1] = cell_starts[boundaries[0]], cell_starts[boundaries[1]]
        else:
            children[node, 0], children[node, 1] = node_count, node_count + child_count
            for child in range(child_count):
                children[node_count, 0], children[node_count, 1] = boundaries[child], boundaries[child + 1]
                node_count += 1
        node += 1
    return node_count


@inline_kernel
def _find_split(keys: Array, first: int, last: int) -> int:
    """Return the first index at which the highest bit that varies in `keys[first:last]` is set."""
    max_key = keys[first] | ((1 << (63 - simd.count_leading_zeros(keys[first] ^ keys[last - 1]))) - 1)
    length = last - first
    while length > 1:
        half_length = length >> 1
        first += half_length * (keys[np.uintp(first + half_length)] <= max_key)
        length -= half_length
    return first + 1


@compile_kernel
def _fit_spheres(spheres: Array, children: Array, point_count: int) -> None:
    """Center each node on the bounding box of its points, from the leaves up.

    The radius covers the grandchildren, which is nearly as tight as covering the points, and much faster.
    """
    corners = np.empty((2 * (len(spheres) - point_count), 4), np.float32)
    for node in range(len(spheres) - 1, point_count - 1, -1):
        first, last = np.int64(children[node, 0]), np.int64(children[node, 1])
        is_leaf = first < point_count
        if is_leaf:
            x0, y0, z0, x1, y1, z1 = compute_bounding_box(spheres, first, last)
        else:
            x0, y0, z0, x1, y1, z1 = compute_bounding_box(
                corners, 2 * (first - point_count), 2 * (last - point_count)
            )
        row = np.uintp(2 * (node - point_count))
        corners[row, 0], corners[row, 1], corners[row, 2] = x0, y0, z0
        corners[row + 1, 0], corners[row + 1, 1], corners[row + 1, 2] = x1, y1, z1
        half = np.float32(0.5)
        center = (x0 + x1) * half, (y0 + y1) * half, (z0 + z1) * half
        if is_leaf:
            radii = _compute_covering_radii(spheres, center, first, last)
        elif max(children[first, 0], children[last - 1, 0]) < point_count:
            # All its points lie between those of its first and its last leaf, and one loop is faster.
            first, last = np.int64(children[first, 0]), np.int64(children[last - 1, 1])
            radii = _compute_covering_radii(spheres, center, first, last)
        else:
            radii = simd.broadcast(0)
            for child in range(first, last):
                radii = simd.maximum(
                    radii,
                    _compute_covering_radii(
                        spheres, center, np.int64(children[child, 0]), np.int64(children[child, 1])
                    ),
                )
        spheres[node, 0], spheres[node, 1], spheres[node, 2] = center
        spheres[node, 3] = simd.reduce_max(radii)


@inline_kernel
def _compute_covering_radii(
    spheres: Array, center: tuple[np.float32, ...], first: Index, last: Index
) -> Vector:
    """Return lanes whose maximum is the radius about `center` that covers `spheres[first:last]`."""
    max_radii = simd.broadcast(0)
    for index in range(first, last, simd.LANE_COUNT):
        x, y, z, radii = simd.load_columns(spheres, index, last, 4)
        x, y, z = x - center[0], y - center[1], z - center[2]
        max_radii = simd.maximum(max_radii, simd.sqrt(x * x + y * y + z * z) + radii)
    return max_radii
