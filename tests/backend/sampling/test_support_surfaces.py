"""Placements on the part of a destination that lies under the clicked pixel."""

import math
from dataclasses import replace

import numpy as np
import pytest

from backend.common.errors import RefusedError
from backend.sampling.support_surfaces import find_compartment
from tests.support.box_scenes import build_box_selection, sample_box_points
from tests.support.perception_scenes import observe_scene
from tests.support.placement_scenes import (
    CUBE,
    DESTINATION,
    compute_best_placement,
    compute_center_xy,
    select_point,
)

BALL = CUBE | {"shape": "sphere", "size_m": (0.05, 0.05, 0.05)}


def build_part(size_m, offset_m):
    return {"size_m": size_m, "offset_m": offset_m, "colour": "blue"}


def build_ramp(tilt_deg, *parts):
    return DESTINATION | {
        "size_m": (0.16, 0.16, 0.06),
        "tilt_deg": (0, tilt_deg),
        "fixed": True,
        "parts": list(parts),
    }


@pytest.mark.parametrize("divider_height_m", [0.018, 0.035])
@pytest.mark.parametrize(("click_y_m", "center_y_m"), [(0.02, 0.02), (0.12, 0.14)])
def test_placement_in_divided_tray_uses_clicked_compartment(divider_height_m, click_y_m, center_y_m):
    divider = build_part((0.15, 0.006, divider_height_m), (0, -0.04, 0.005))
    tray = {"shape": "bin", "size_m": (0.16, 0.25, 0.04), "parts": [divider]}
    scene = observe_scene(source=CUBE, tray=DESTINATION | tray)
    _, vertices = compute_best_placement(scene, select_point(scene, (0.46, click_y_m, 0.005)))
    assert compute_center_xy(vertices) == pytest.approx((0.5, center_y_m), abs=0.012)
    assert vertices[:, 2].min() == pytest.approx(0.005, abs=0.005)


def test_placement_with_click_on_wall_above_a_low_divider_uses_that_compartment():
    divider = build_part((0.15, 0.006, 0.05), (0, -0.04, 0.005))
    tray = {"shape": "bin", "size_m": (0.16, 0.25, 0.09), "parts": [divider]}
    scene = observe_scene(source=CUBE, tray=DESTINATION | tray)
    _, vertices = compute_best_placement(scene, select_point(scene, (0.425, 0.02, 0.075)), relation="in")
    assert compute_center_xy(vertices)[1] < 0.06


def test_find_compartment_with_black_lining_uses_rims_and_bridges_hidden_end_of_divider():
    rims = [
        *(((x_m, -0.066, 0.1), (x_m + 0.005, 0.066, 0.105)) for x_m in (0.435, 0.56)),
        *(((0.435, y_m, 0.1), (0.565, y_m + 0.005, 0.105)) for y_m in (-0.066, 0.061)),
        ((0.498, -0.066, 0.07), (0.503, 0.04, 0.075)),
    ]
    floor = build_box_selection(((0.445, -0.056, 0.0), (0.555, 0.056, 0.01)))
    lining = replace(
        floor,
        points=floor.points[::37],
        point_m=np.array([0.46, -0.03, 0.01]),
        measurements=replace(floor.measurements, missing_depth_fraction=0.95),
    )
    compartment = find_compartment(lining, np.vstack([sample_box_points(*rim) for rim in rims]), False)
    assert compartment.center_m == pytest.approx((0.469, 0.0), abs=0.008)
    assert compartment.radius_m == pytest.approx(0.029, abs=0.004)


def test_placement_in_dark_container_far_from_its_measured_opening_is_refused():
    tray = {"shape": "bin", "size_m": (0.12, 0.3, 0.06)}
    scene = observe_scene(source=CUBE, tray=DESTINATION | tray)
    destination = select_point(scene, (0.445, 0.24, 0.045))
    assert compute_best_placement(scene, destination, relation="in")
    measurements = replace(destination.measurements, missing_depth_fraction=0.45)
    with pytest.raises(RefusedError, match="no compartment"):
        compute_best_placement(scene, replace(destination, measurements=measurements), relation="in")


def test_placement_of_object_wider_than_its_compartment_rests_on_the_low_divider():
    divider = build_part((0.008, 0.14, 0.04), (-0.03, 0, 0.005))
    caddy = {"shape": "bin", "size_m": (0.18, 0.16, 0.09), "wall_m": 0.006, "parts": [divider]}
    can = {"shape": "cylinder", "size_m": (0.066, 0.066, 0.11)}
    scene = observe_scene(source=CUBE | can, caddy=DESTINATION | caddy)
    center_m = scene.ground_truth.get_object_pose("caddy")[:3, 3]
    destination = select_point(scene, center_m + np.array([-0.084, 0, 0.07]))
    _, vertices = compute_best_placement(scene, destination, relation="in", max_drop_m=0.2)
    assert vertices[:, 2].min() < 0.07
    assert -0.052 < compute_center_xy(vertices)[0] - center_m[0] < -0.025


def test_placement_in_rack_uses_hole_whose_inner_wall_was_clicked():
    dividers = [build_part((0.04, 0.02, 0.04), (0, y_m, 0.01)) for y_m in (-0.03, 0.03)]
    rack = {"shape": "bin", "size_m": (0.06, 0.18, 0.05), "wall_m": 0.01, "parts": dividers}
    vial = {"shape": "cylinder", "size_m": (0.028, 0.028, 0.09)}
    scene = observe_scene(source=CUBE | vial, rack=DESTINATION | rack)
    _, vertices = compute_best_placement(scene, select_point(scene, (0.48, 0.16, 0.038)), relation="in")
    assert compute_center_xy(vertices) == pytest.approx((0.5, 0.16), abs=0.004)
    assert vertices[:, 2].min() < 0.035


def test_placement_in_drawer_selected_with_its_cabinet_uses_drawer_floor():
    cabinet = build_part((0.1, 0.22, 0.16), (-0.13, 0, 0))
    drawer = {"shape": "bin", "size_m": (0.16, 0.2, 0.04), "parts": [cabinet], "fixed": True}
    scene = observe_scene(source=CUBE, drawer=DESTINATION | drawer)
    clicks = [scene.click_point((0.48, 0.1, 0.005)), scene.click_point((0.37, 0.1, 0.16))]
    request, vertices = compute_best_placement(
        scene, scene.selector.select_by_clicks("s2", clicks), relation="in"
    )
    assert not request.allows_drop
    assert (np.abs(vertices[:, :2] - (0.5, 0.1)) < (0.075, 0.095)).all()
    assert vertices[:, 2].min() == pytest.approx(0.005, abs=0.005)


@pytest.mark.parametrize("relation", [None, "on", "in"])
def test_placement_near_edge_of_shelf_board_is_fully_supported(relation):
    boards = [build_part((0.14, 0.3, 0.015), (0.0775, 0, z_m)) for z_m in (0.1, 0.4)]
    shelf = {"size_m": (0.015, 0.3, 0.415), "position_m": (0.45, 0.25), "parts": boards, "fixed": True}
    scene = observe_scene(source=CUBE, shelf=DESTINATION | shelf)
    _, vertices = compute_best_placement(scene, select_point(scene, (0.588, 0.25, 0.115)), relation=relation)
    assert vertices[:, 0].max() < 0.605
    assert vertices[:, 2].min() == pytest.approx(0.115, abs=0.004)


@pytest.mark.parametrize("tilt_deg", [6, 18])
def test_placement_on_slope_is_flush_with_it(tilt_deg):
    scene = observe_scene(source=CUBE, ramp=build_ramp(tilt_deg))
    request, vertices = compute_best_placement(scene, scene.select_object("ramp"))
    normal = np.array([math.sin(math.radians(tilt_deg)), 0, math.cos(math.radians(tilt_deg))])
    gaps_m = vertices @ normal - (scene.ground_truth.get_object_vertices("ramp") @ normal).max()
    assert gaps_m[gaps_m < 0.02] == pytest.approx(0, abs=0.004)
    assert request.direction == pytest.approx(-normal, abs=0.02)
    assert request.drop_height_m is None


@pytest.mark.parametrize(
    ("source", "tilt_deg"),
    [
        (BALL, 5),
        (CUBE | {"shape": "cylinder", "size_m": (0.04, 0.04, 0.1), "tilt_deg": (0, 90)}, 8),
        (CUBE | {"size_m": (0.025, 0.025, 0.13)}, 15),
        (CUBE, 33),
    ],
    ids=["ball", "lying_cylinder", "tall_box", "steep_slope"],
)
def test_placement_that_will_not_stay_on_slope_declares_fall(source, tilt_deg):
    scene = observe_scene(source=source, ramp=build_ramp(tilt_deg))
    request, _ = compute_best_placement(scene, scene.select_object("ramp"))
    assert "unstable" in request.label
    assert request.drop_height_m > 0.03


def test_placement_of_bottle_laid_on_slope_has_its_base_downhill():
    bottle = CUBE | {"shape": "cylinder", "size_m": (0.04, 0.04, 0.12)}
    scene = observe_scene(source=bottle, ramp=build_ramp(20))
    request, vertices = compute_best_placement(
        scene, scene.select_object("ramp"), {"approach": "side"}, reorientation="lying"
    )
    is_base = scene.ground_truth.get_object_vertices("source")[:, 2] < 0.06
    axis = (vertices[is_base].mean(axis=0) - vertices[~is_base].mean(axis=0)) / 0.12
    assert axis == pytest.approx((math.cos(math.radians(20)), 0, -math.sin(math.radians(20))), abs=0.05)
    assert request.T_base_tcp[:3, 2] @ request.direction > 0.9


def test_placement_of_ball_on_slope_with_lip_declares_no_fall():
    scene = observe_scene(source=BALL, ramp=build_ramp(8, build_part((0.01, 0.16, 0.025), (0.075, 0, 0.06))))
    request, _ = compute_best_placement(scene, scene.select_object("ramp"))
    assert request.direction[0] < -0.1
    assert request.drop_height_m is None


def test_placement_of_ball_on_level_box_declares_no_fall():
    scene = observe_scene(source=BALL, ramp=build_ramp(0))
    request, _ = compute_best_placement(scene, scene.select_object("ramp"))
    assert request.direction == pytest.approx((0, 0, -1))
    assert request.drop_height_m is None
