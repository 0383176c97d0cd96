import numpy as np
import pytest

from backend.perception.point_cloud import compute_median, compute_order_statistics, compute_proximity_mask


def sample_values_with_ties(count):
    """Return float32 values that include duplicates and both signs of zero."""
    return np.random.default_rng(count).normal(size=count).round(1).astype(np.float32)


@pytest.mark.parametrize("count", [1, 2, 7, 1000])
def test_order_statistics_for_all_ranks_equal_sorted_values(count):
    values = sample_values_with_ties(count)
    assert compute_order_statistics(values, *range(count)) == np.sort(values).tolist()


@pytest.mark.parametrize("count", [1, 2, 7, 1000])
def test_median_matches_numpy(count):
    values = sample_values_with_ties(count)
    assert compute_median(values) == pytest.approx(np.median(values))


def test_order_statistics_leave_input_unchanged():
    values = sample_values_with_ties(1000)
    compute_order_statistics(values, 0, 999)
    compute_median(values)
    assert np.array_equal(values, sample_values_with_ties(1000))


def test_proximity_mask_selects_points_in_same_or_adjacent_voxel():
    points, reference_points = np.random.default_rng(0).normal(0, 0.03, (2, 300, 3))
    voxel_distances = np.abs(np.floor(points / 0.005)[:, None] - np.floor(reference_points / 0.005)).max(
        axis=2
    )
    assert np.array_equal(
        compute_proximity_mask(points, reference_points, 0.005), voxel_distances.min(axis=1) <= 1
    )


def test_proximity_mask_without_reference_points_is_empty():
    assert not compute_proximity_mask(np.zeros((5, 3)), np.empty((0, 3)), 0.005).any()
