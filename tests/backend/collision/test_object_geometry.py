from dataclasses import replace

import numpy as np
import pytest

from backend.collision.object_geometry import build_selection_solid
from backend.common.refusal_codes import RefusalCode
from backend.domain.depth_crop import crop_depth
from backend.domain.proposal import MotionRequest
from tests.support.box_scenes import (
    build_box_selection,
    build_top_down_pose,
    render_depth_frame,
    sample_box_points,
)
from tests.support.planning_scenes import PLANNER, build_snapshot

STEM = ((0.49, -0.01, 0), (0.51, 0.01, 0.06))
CROSSBAR = ((0.49, -0.05, 0.06), (0.51, 0.05, 0.07))
UNDER_CROSSBAR_M = np.array([[0.5, 0.035, 0.04], [0.5, 0.035, 0.002]])


def build_selection(*boxes, is_observed=True):
    """Select `boxes` as one object, with the depth of the front camera if `is_observed`."""
    points = np.concatenate([sample_box_points(*box) for box in boxes])
    crops = (crop_depth(render_depth_frame(*boxes), points),) if is_observed else ()
    selection = build_box_selection((points.min(axis=0), points.max(axis=0)))
    return replace(selection, points=points, depth_crops=crops)


def contains_points(selection, points):
    return build_selection_solid(selection).contains_points(np.array(points), 0.002).tolist()


def test_solid_is_free_under_overhang_that_a_camera_saw_under():
    assert contains_points(build_selection(STEM, CROSSBAR), UNDER_CROSSBAR_M) == [False, False]


def test_solid_is_occupied_under_overhang_that_no_camera_saw_under():
    assert contains_points(build_selection(STEM, CROSSBAR, is_observed=False), UNDER_CROSSBAR_M) == [
        True,
        True,
    ]


def test_carved_solid_keeps_its_occluded_interior():
    assert contains_points(build_selection(STEM, CROSSBAR), [[0.5, 0, 0.03], [0.5, 0.035, 0.065]]) == [
        True,
        True,
    ]


def test_solid_of_ring_keeps_its_hole():
    sides = [((x, -0.03, 0), (x + 0.012, 0.03, 0.02)) for x in (0.47, 0.518)]
    sides += [((0.47, y, 0), (0.53, y + 0.012, 0.02)) for y in (-0.03, 0.018)]
    points = [[0.5, 0, 0.001], [0.51, 0.01, 0.01], [0.476, 0, 0.01]]
    assert contains_points(build_selection(*sides), points) == [False, False, True]


@pytest.mark.parametrize(("goal_x_m", "expected_code"), [(0.47, RefusalCode.COLLISION), (0.4, None)])
def test_fingers_behind_single_observed_face_are_refused_within_its_hidden_body(goal_x_m, expected_code):
    face = ((0.52, -0.06, 0), (0.521, 0.06, 0.06))
    selection = build_box_selection(face)
    measurements = replace(
        selection.measurements, unobserved_direction=np.array([-1.0, 0, 0]), unobserved_extent_m=0.08
    )
    request = MotionRequest("grasp", build_top_down_pose(goal_x_m, 0, 0.05), 0.07, contact_width_m=0.04)
    refusal = PLANNER.check_gripper(
        request, build_snapshot(face), replace(selection, measurements=measurements)
    )
    assert (refusal and refusal.code) == expected_code
