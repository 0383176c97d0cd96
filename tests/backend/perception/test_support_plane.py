import numpy as np
import pytest

from backend.perception.support_plane import fit_plane


def test_fit_plane_on_tilted_plane_returns_normal_and_centroid():
    x, y = np.random.default_rng(0).random((2, 200))
    points = np.column_stack([x, y, 2 + 0.75 * x])
    normal, centroid = fit_plane(points)
    assert abs(normal @ (-0.6, 0, 0.8)) == pytest.approx(1)
    assert centroid == pytest.approx(points.mean(axis=0))
