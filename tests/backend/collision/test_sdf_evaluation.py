import numpy as np
import pytest

from backend.collision.robot_model import get_collision_model
from backend.collision.sdf import build_shape_sdf
from backend.collision.sdf_evaluation import evaluate_sdf, evaluate_sdf_lanes
from backend.common import simd
from backend.common.jit import compile_kernel
from backend.domain.selection import DrawnShape
from tests.support.box_scenes import get_default_robot


@compile_kernel
def compute_max_difference(rows, values, row, points):
    max_difference_m = 0.0
    for first in range(0, len(points), simd.LANE_COUNT):
        x, y, z = simd.load_columns(points, first, len(points), 3)
        distances_m = evaluate_sdf_lanes(rows, values, row, x, y, z)
        for lane in range(simd.LANE_COUNT):
            point = points[first + lane]
            expected_m = evaluate_sdf(rows, values, row, point[0], point[1], point[2])
            max_difference_m = max(max_difference_m, abs(simd.get_lane(distances_m, lane) - expected_m))
    return max_difference_m


def sample_points(center_m):
    rng = np.random.default_rng(0)
    return (center_m + rng.normal(size=(4000, 3)) * rng.choice([0.03, 0.15, 2], (4000, 1))).astype(np.float32)


def test_evaluate_sdf_lanes_of_each_robot_part_matches_the_scalar_function():
    sdfs = get_collision_model(get_default_robot()).sdfs
    for row, center_m in enumerate(sdfs.centers_m):
        assert compute_max_difference(sdfs.rows, sdfs.values, row, sample_points(center_m)) < 5e-6


@pytest.mark.parametrize("geometry_type", ["box", "cylinder"])
def test_evaluate_sdf_lanes_of_rotated_shape_matches_the_scalar_function(geometry_type):
    center_m = np.array([0.5, 0.2, 0.1])
    sdf = build_shape_sdf(
        DrawnShape("shape", geometry_type, "obstacle", center_m, np.array([0.1, 0.2, 0.3]), yaw=0.5)
    )
    assert compute_max_difference(sdf.rows, sdf.values, 0, sample_points(center_m)) < 5e-6
