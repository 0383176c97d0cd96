import numpy as np
import pytest
from scipy import ndimage

from backend.collision.distance_transform import compute_voxel_distances


@pytest.mark.parametrize(("shape", "density"), [((9, 17, 30), 0.002), ((40, 3, 11), 0.9), ((1, 1, 5), 0.3)])
def test_compute_voxel_distances_equals_scipy(shape, density):
    source_mask = np.random.default_rng(0).random(shape) < density
    source_mask[0, 0, 1] = True
    assert np.array_equal(compute_voxel_distances(source_mask), ndimage.distance_transform_edt(~source_mask))
