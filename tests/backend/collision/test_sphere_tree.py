import numpy as np
import pytest

from backend.collision.morton_cells import MAX_CELL_POINTS
from backend.collision.sphere_tree import build_sphere_tree


def collect_covered_points(tree, node):
    """Return the points below `node`, asserting that each sphere on the way covers its own."""
    first, last = tree.children[node]
    if first == last:
        return tree.spheres[node : node + 1, :3]
    points = np.concatenate([collect_covered_points(tree, child) for child in range(first, last)])
    assert np.linalg.norm(points - tree.spheres[node, :3], axis=1).max() <= tree.spheres[node, 3] + 1e-6
    return points


@pytest.mark.parametrize(("point_count", "repeat_count"), [(1, 1), (7, 1), (1, 40), (30, 9), (1500, 1)])
def test_build_sphere_tree_covers_every_point_once(point_count, repeat_count):
    points = np.random.default_rng(0).normal(size=(point_count, 3)).astype(np.float32) * (1, 0.3, 0.01)
    points = np.repeat(points, repeat_count, axis=0).astype(np.float32)
    tree = build_sphere_tree(points)
    assert sorted(collect_covered_points(tree, tree.roots[0]).tolist()) == sorted(points.tolist())


def test_build_sphere_tree_of_dense_cluster_and_outlier_bounds_the_child_count():
    points = np.vstack([np.random.default_rng(0).uniform(0, 0.002, (5000, 3)), (3, 3, 3)]).astype(np.float32)
    tree = build_sphere_tree(points)
    assert np.diff(tree.children).max() <= MAX_CELL_POINTS
    assert sorted(collect_covered_points(tree, tree.roots[0]).tolist()) == sorted(points.tolist())


@pytest.mark.parametrize("point_count", [1, 8, 9, 3000])
def test_build_sphere_tree_of_quantized_points_scales_them(point_count):
    quantized_points = np.random.default_rng(0).integers(-32_000, 32_000, (point_count, 3), np.int16)
    tree = build_sphere_tree(quantized_points, 1e-4)
    expected_points = quantized_points * np.float32(1e-4)
    assert sorted(collect_covered_points(tree, tree.roots[0]).tolist()) == sorted(expected_points.tolist())
