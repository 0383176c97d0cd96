"""Grasps and placements of a wide square ring with a tab."""

import math

import numpy as np
import pytest

from backend.domain.proposal import AttachedObject
from backend.sampling.grasps import sample_grasp_requests
from backend.sampling.placements import sample_place_requests
from tests.support.perception_scenes import ROBOT, observe_scene

NUT_YAW_DEG = 25
TAB = {"size_m": (0.036, 0.032, 0.02), "offset_m": (0.095, 0, 0)}
BARS = [
    {"size_m": (0.021, 0.088, 0.02), "offset_m": (0.067, 0, 0)},
    *({"size_m": (0.088, 0.021, 0.02), "offset_m": (0.0335, side * 0.0335, 0)} for side in (-1, 1)),
]
NUT = {
    "size_m": (0.021, 0.088, 0.02),
    "colour": "red",
    "parts": [part | {"colour": "red"} for part in (*BARS, TAB)],
    "position_m": (0.45, -0.15),
    "yaw_deg": NUT_YAW_DEG,
}
PEG = {"size_m": (0.032, 0.032, 0.06), "colour": "blue", "position_m": (0.55, 0.12), "fixed": True}


@pytest.fixture(scope="module")
def scene():
    return observe_scene(nut=NUT, peg=PEG)


def test_grasps_of_wide_ring_with_tab_include_tab_and_span_no_corner(scene):
    requests = sample_grasp_requests(ROBOT, scene.select_object("nut"), scene.obstacle_points)
    yaw_rad = math.radians(NUT_YAW_DEG)
    tab_m = NUT["position_m"] + TAB["offset_m"][0] * np.array([math.cos(yaw_rad), math.sin(yaw_rad)])
    assert math.dist(requests[0].T_base_tcp[:2, 3], tab_m) < 0.02
    assert max(request.contact_width_m for request in requests) < 0.045


def test_placements_over_square_peg_align_hole_with_its_faces(scene):
    nut = scene.select_object("nut")
    grasp = sample_grasp_requests(ROBOT, nut, scene.obstacle_points)[0]
    attached_object = AttachedObject(nut, grasp.T_base_tcp, grasp.contact_width_m)
    requests = sample_place_requests(
        ROBOT, attached_object, scene.select_object("peg"), scene.obstacle_points
    )
    assert requests
    for request in requests:
        R_turn = request.T_base_tcp[:3, :3] @ grasp.T_base_tcp[:3, :3].T
        final_yaw_deg = NUT_YAW_DEG + math.degrees(math.atan2(R_turn[1, 0], R_turn[0, 0]))
        assert math.remainder(final_yaw_deg, 90) == pytest.approx(0, abs=12)
