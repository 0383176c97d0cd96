import numpy as np
import pytest

from hardware.libero.table_layout import compute_clearances, find_free_position, plan_push_route

PLATE = np.array([(0.39, -0.13, 0), (0.53, 0.01, 0.02)])
PLATE_RADIUS_M = 0.07
STOVE = np.array([(0.31, 0.11, 0), (0.5, 0.3, 0.03)])
TOUCHING_RACK = np.array([(0.26, -0.38, 0), (0.53, -0.128, 0.35)])


def compute_min_clearance(route_m, box):
    return compute_clearances(np.linspace(route_m[:-1], route_m[1:], 200), [box]).min()


@pytest.mark.parametrize(
    ("position_m", "expected_m"), [((0.53, 0.07), 0.05), ((0.4, 0.1), 0.01), ((0.49, 0.2), -0.01)]
)
def test_compute_clearances_is_the_signed_distance(position_m, expected_m):
    assert compute_clearances(np.array(position_m), [STOVE]) == pytest.approx(expected_m)


def test_plan_push_route_with_free_path_has_its_waypoint_at_the_goal():
    route_m = plan_push_route(PLATE, np.array([0.65, -0.02]), [STOVE, TOUCHING_RACK])
    assert route_m[1] == pytest.approx((0.65, -0.02))


def test_plan_push_route_passes_the_corner_of_a_fixture():
    route_m = plan_push_route(PLATE, np.array([0.61, 0.21]), [STOVE, TOUCHING_RACK])
    assert compute_min_clearance(route_m[::2], STOVE) < PLATE_RADIUS_M
    assert compute_min_clearance(route_m, STOVE) > PLATE_RADIUS_M + 0.01


def test_find_free_position_for_a_push_has_a_free_straight_path():
    position_m = find_free_position(PLATE, [STOVE, TOUCHING_RACK], PLATE, is_push=True)
    assert compute_clearances(position_m, [PLATE]) > PLATE_RADIUS_M
    assert compute_min_clearance(np.array([(0.46, -0.06), position_m]), STOVE) > PLATE_RADIUS_M
