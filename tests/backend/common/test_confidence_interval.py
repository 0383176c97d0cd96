import pytest
from scipy.stats import binomtest

from backend.common.confidence_interval import compute_wilson_interval


@pytest.mark.parametrize(("success_count", "trial_count"), [(0, 1), (0, 25), (17, 25), (25, 25), (301, 325)])
def test_wilson_interval_with_trials_matches_scipy(success_count, trial_count):
    expected = binomtest(success_count, trial_count).proportion_ci(method="wilson")
    assert compute_wilson_interval(success_count, trial_count) == pytest.approx(tuple(expected), abs=1e-9)


def test_wilson_interval_without_trials_is_unit_interval():
    assert compute_wilson_interval(0, 0) == pytest.approx((0, 1))
