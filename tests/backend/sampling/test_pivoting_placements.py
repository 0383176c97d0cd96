import math

import pytest

from backend.common.geometry import invert_transform, make_axis_rotation, make_transform, transform_points
from backend.domain.proposal import AttachedObject
from backend.sampling.options import PlacementOptions
from backend.sampling.pivoting_placements import sample_pivoting_requests
from tests.support.box_scenes import (
    build_box_selection,
    build_top_down_pose,
    get_default_robot,
    sample_box_points,
)

SLAB = (0.4, -0.22, 0.0), (0.56, -0.18, 0.02)
BLOCK = (0.4, 0.1, 0.0), (0.65, 0.35, 0.03)
T_BASE_GRIP = build_top_down_pose(0.41, -0.2, 0.012)


def sample_requests(swing_deg):
    """Return the slab, gripped at one end and hanging by `swing_deg`, and its pivoting requests."""
    R_swing = make_axis_rotation((0, 1, 0), -math.radians(swing_deg))
    T_base_swung = make_transform(T_BASE_GRIP[:3, 3], R_swing @ T_BASE_GRIP[:3, :3])
    attached_object = AttachedObject(build_box_selection(SLAB), T_base_swung, 0.04)
    return attached_object, sample_pivoting_requests(
        get_default_robot(),
        attached_object,
        T_BASE_GRIP,
        build_box_selection(BLOCK),
        sample_box_points(*BLOCK),
        PlacementOptions(),
    )


def test_pivoting_placement_searches_from_touchdown_to_level_pose():
    attached_object, (request, *_) = sample_requests(30)
    T_placed_measured = request.T_base_tcp @ invert_transform(attached_object.T_base_tcp)
    lowest_z_m = transform_points(T_placed_measured, attached_object.selection.points)[:, 2].min()
    assert lowest_z_m == pytest.approx(0.03, abs=0.005)
    assert request.T_base_tcp[2, 3] > 0.1
    assert request.T_base_tcp[2, 3] - request.distance_m < 0.042


def test_pivoting_placement_without_swing_is_not_offered():
    assert sample_requests(0)[1] == []
