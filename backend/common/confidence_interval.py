"""Confidence interval of a success rate."""

import math
from statistics import NormalDist

_Z_SCORE = NormalDist().inv_cdf(0.975)


def compute_wilson_interval(success_count: int, trial_count: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval, which is (0, 1) if `trial_count` is 0."""
    variance = success_count * (trial_count - success_count) / trial_count if trial_count else 0.0
    center = success_count + _Z_SCORE**2 / 2
    half_width = _Z_SCORE * math.sqrt(variance + _Z_SCORE**2 / 4)
    denominator = trial_count + _Z_SCORE**2
    return max(0.0, (center - half_width) / denominator), min(1.0, (center + half_width) / denominator)
