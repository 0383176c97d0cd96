"""Direction of a knob's blade."""

import numpy as np
import pytest

from backend.common.geometry import make_axis_rotation
from backend.perception.objects.mechanism import measure_blade_angle
from tests.support.box_scenes import sample_box_points

X_AXIS, _, Z_AXIS = np.eye(3)


@pytest.mark.parametrize("angle_deg", [-9, 0, 5])
def test_measure_blade_angle_ignores_outliers_at_opposite_corners(angle_deg):
    outliers = [(0.028, 0.018, 0.01), (-0.028, -0.018, 0.01)]
    points = np.concatenate([sample_box_points((-0.03, -0.012, 0), (0.03, 0.012, 0.02)), outliers])
    points = points @ make_axis_rotation(Z_AXIS, np.radians(angle_deg)).T + (0.5, -0.2, 0)
    assert np.degrees(measure_blade_angle(points, X_AXIS, Z_AXIS)) == pytest.approx(angle_deg, abs=1)


def test_measure_blade_angle_with_too_few_points_returns_zero():
    assert measure_blade_angle(np.linspace((0, 0, 0), (0.06, 0.01, 0), 6), X_AXIS, Z_AXIS) == 0
