import numpy as np
import pytest

from backend.common.errors import RefusedError
from backend.common.geometry import (
    invert_transform,
    transform_points,
)
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import AttachedObject
from backend.sampling.object_orientations import compensate_swing
from backend.sampling.options import PlacementOptions
from backend.sampling.placements import sample_place_requests
from backend.sampling.poses import compute_pose_at_point
from tests.support.box_scenes import sample_box_points
from tests.support.perception_scenes import ROBOT, observe_scene
from tests.support.placement_scenes import (
    CUBE,
    DESTINATION,
    compute_best_placement,
    compute_center_xy,
    grasp_source,
    select_point,
)


def test_compensate_swing_for_bowl_rotates_grasp_once_after_lift():
    bowl = observe_scene(
        bowl={"shape": "bowl", "size_m": (0.13, 0.13, 0.055), "wall_m": 0.006}
    ).select_object("bowl")
    attached_object = AttachedObject(bowl, compute_pose_at_point((0.444, 0, 0.042), closing=(1, 0, 0)), 0.012)
    assert compensate_swing(ROBOT, attached_object, attached_object.T_base_tcp, 0.012) is attached_object
    T_base_lifted = compute_pose_at_point((0.444, 0, 0.16), closing=(1, 0, 0))
    compensated_object = compensate_swing(ROBOT, attached_object, T_base_lifted, 0.006)
    assert compensated_object.T_base_tcp[:3, 2] == pytest.approx((0.41, 0, -0.91), abs=0.1)
    assert compensate_swing(ROBOT, compensated_object, T_base_lifted, 0.006) is compensated_object


def test_placement_with_off_center_grasp_centers_object():
    scene = observe_scene(source=CUBE, block=DESTINATION | {"size_m": (0.06, 0.06, 0.05)})
    selection = scene.select_object("source")
    attached_object = AttachedObject(selection, compute_pose_at_point((0.512, -0.15, 0.03)), 0.04)
    best_request = sample_place_requests(
        ROBOT, attached_object, scene.select_object("block"), scene.obstacle_points
    )[0]
    vertices = transform_points(
        best_request.T_base_tcp @ invert_transform(attached_object.T_base_tcp),
        scene.ground_truth.get_object_vertices("source"),
    )
    assert compute_center_xy(vertices) == pytest.approx((0.5, 0.1), abs=0.005)
    assert vertices[:, 2].min() == pytest.approx(0.05, abs=0.005)


def test_placement_in_occupied_bin_uses_free_floor():
    bin_config = DESTINATION | {"shape": "bin", "size_m": (0.24, 0.24, 0.04)}
    scene = observe_scene(
        source=CUBE, bin=bin_config, first={"on": "bin", "position_m": (0, 0), "height_m": 0.006}
    )
    _, vertices = compute_best_placement(scene, scene.select_object("bin"), relation="in")
    assert np.abs(compute_center_xy(vertices) - (0.5, 0.1)).max() > 0.04
    assert np.abs(vertices[:, :2] - (0.5, 0.1)).max() < 0.115
    assert vertices[:, 2].min() < 0.015


@pytest.fixture(scope="module")
def occupied_bin_scene():
    bin_config = DESTINATION | {"shape": "bin", "size_m": (0.24, 0.24, 0.07)}
    content = {"on": "bin", "position_m": (0, 0), "height_m": 0.006, "size_m": (0.05, 0.05, 0.045)}
    return observe_scene(source=CUBE | {"size_m": (0.035, 0.035, 0.1)}, bin=bin_config, content=content)


def test_placement_in_occupied_bin_keeps_clear_of_its_content(occupied_bin_scene):
    _, vertices = compute_best_placement(
        occupied_bin_scene, occupied_bin_scene.select_object("bin"), relation="in"
    )
    assert np.abs(vertices[:, :2] - (0.5, 0.1)).max(axis=1).min() > 0.025 + 0.012


@pytest.mark.parametrize(("offset_m", "expected_fall_m"), [(0.001, None), (0.035, 0.045)])
def test_placement_on_edge_of_bin_content_predicts_its_fall(occupied_bin_scene, offset_m, expected_fall_m):
    request, _ = compute_best_placement(
        occupied_bin_scene, occupied_bin_scene.select_object("bin"), relation="in", offset_m=(0, offset_m, 0)
    )
    assert not request.allows_drop
    assert request.drop_height_m == pytest.approx(expected_fall_m, abs=0.008)


def test_placement_below_overhang_uses_destination_height():
    scene = observe_scene(source=CUBE, block=DESTINATION | {"size_m": (0.08, 0.08, 0.02)})
    selection = scene.select_object("source")
    attached_object = AttachedObject(selection, compute_pose_at_point((0.5, -0.15, 0.02)), 0.04)
    roof = sample_box_points((0.3, -0.1, 0.25), (0.7, 0.3, 0.26))
    requests = sample_place_requests(
        ROBOT, attached_object, scene.select_object("block"), np.concatenate([scene.obstacle_points, roof])
    )
    assert requests[0].T_base_tcp[2, 3] == pytest.approx(0.04, abs=0.005)


def test_placement_of_tall_object_extends_contact_search():
    scene = observe_scene(source=CUBE | {"size_m": (0.04, 0.04, 0.08)}, block=DESTINATION)
    attached_object = AttachedObject(
        scene.select_object("source"), compute_pose_at_point((0.5, -0.15, 0.065)), 0.04
    )
    assert (
        sample_place_requests(ROBOT, attached_object, scene.select_object("block"), scene.obstacle_points)[
            0
        ].distance_m
        >= 0.05
    )


def test_placement_in_narrow_bin_with_ledge_is_drop():
    scene = observe_scene(source=CUBE, bin=DESTINATION | {"shape": "bin", "size_m": (0.13, 0.13, 0.1)})
    attached_object = AttachedObject(
        scene.select_object("source"), compute_pose_at_point((0.5, -0.15, 0.02)), 0.04
    )
    ledge_points = sample_box_points((0.44, 0.04, 0.055), (0.56, 0.16, 0.06))
    best_request = sample_place_requests(
        ROBOT,
        attached_object,
        scene.select_object("bin"),
        np.concatenate([scene.obstacle_points, ledge_points]),
        PlacementOptions(relation="in"),
    )[0]
    assert best_request.allows_drop
    assert 0.08 < best_request.T_base_tcp[2, 3] < 0.095


def test_placement_on_stepped_object_uses_clicked_level():
    post = {"size_m": (0.04, 0.1, 0.06), "offset_m": (-0.06, 0, 0.02), "colour": "blue"}
    scene = observe_scene(source=CUBE, step=DESTINATION | {"size_m": (0.16, 0.1, 0.02), "parts": [post]})
    step = scene.selector.select_by_clicks(
        "s2", [scene.click_point((0.53, 0.1, 0.02)), scene.click_point((0.44, 0.1, 0.08))]
    )
    _, vertices = compute_best_placement(scene, step, relation="on")
    assert (*compute_center_xy(vertices), vertices[:, 2].min()) == pytest.approx((0.53, 0.1, 0.02), abs=0.006)


def test_placement_of_peg_in_hole_is_insertion():
    block = DESTINATION | {"shape": "bin", "size_m": (0.09, 0.09, 0.06), "wall_m": 0.026, "yaw_deg": 20}
    scene = observe_scene(source=CUBE | {"shape": "cylinder", "size_m": (0.03, 0.03, 0.09)}, block=block)
    best_request, vertices = compute_best_placement(scene, scene.select_object("block"), relation="in")
    assert best_request.label.startswith("insert")
    assert compute_center_xy(vertices) == pytest.approx((0.5, 0.1), abs=0.004)
    assert vertices[:, 2].min() < 0.04


@pytest.mark.parametrize(
    ("relation", "direction"), [("left", (0, 1)), ("front", (1, 0)), ("behind", (-1, 0))]
)
def test_placement_with_side_relation_leaves_gap_on_that_side(relation, direction):
    scene = observe_scene(source=CUBE, block=DESTINATION)
    _, vertices = compute_best_placement(scene, scene.select_object("block"), relation=relation)
    assert 0.03 < ((vertices[:, :2] - (0.5, 0.1)) @ direction).min() < 0.1
    assert vertices[:, 2].min() == pytest.approx(0, abs=0.003)


def test_placement_beside_destination_is_adjacent():
    scene = observe_scene(source=CUBE, block=DESTINATION)
    _, vertices = compute_best_placement(scene, scene.select_object("block"), relation="beside")
    assert 0.06 < np.linalg.norm(compute_center_xy(vertices) - (0.5, 0.1)) < 0.13


def test_placement_with_lying_reorientation_lays_box_down():
    scene = observe_scene(source=CUBE | {"size_m": (0.04, 0.04, 0.14)})
    table = scene.selector.select_by_clicks("s2", [scene.click_point((0.5, 0.15, 0))])
    _, vertices = compute_best_placement(scene, table, {"approach": "tilted"}, reorientation="lying")
    assert (vertices[:, 2].min(), vertices[:, 2].max()) == pytest.approx((0, 0.04), abs=0.006)


def test_placement_in_solid_object_is_refused():
    scene = observe_scene(source=CUBE, block=DESTINATION)
    with pytest.raises(RefusedError) as error_info:
        compute_best_placement(scene, scene.select_object("block"), relation="in")
    assert error_info.value.refusal.code == RefusalCode.NOT_HOLLOW


def test_placement_with_upright_reorientation_stands_bottle_on_wide_end():
    neck = {"shape": "cylinder", "size_m": (0.02, 0.02, 0.04), "offset_m": (0, 0, 0.12), "colour": "red"}
    bottle = {"shape": "cylinder", "size_m": (0.05, 0.05, 0.12), "tilt_deg": (0, 90), "parts": [neck]}
    scene = observe_scene(source=CUBE | bottle | {"yaw_deg": 70})
    table = scene.selector.select_by_clicks("s2", [scene.click_point((0.5, 0.15, 0))])
    _, vertices = compute_best_placement(scene, table, {"reorientation": "upright"}, reorientation="upright")
    assert (vertices[:, 2].min(), vertices[:, 2].max()) == pytest.approx((0, 0.16), abs=0.008)
    assert np.ptp(vertices[vertices[:, 2] < 0.02, 0]) > 0.045


def test_placement_in_deep_bin_declares_drop_to_floor():
    scene = observe_scene(source=CUBE, bin=DESTINATION | {"shape": "bin", "size_m": (0.15, 0.13, 0.2)})
    request, vertices = compute_best_placement(scene, scene.select_object("bin"), max_drop_m=0.2)
    assert request.allows_drop
    assert request.max_drop_m == 0.2
    assert request.drop_height_m == pytest.approx(vertices[:, 2].min(), abs=0.01)
    assert request.T_base_tcp[2, 3] < 0.19  # the fingers are inside the bin


def test_placement_ranks_guarded_moves_before_drops():
    scene = observe_scene(source=CUBE, bin=DESTINATION | {"shape": "bin", "size_m": (0.17, 0.26, 0.075)})
    requests = sample_place_requests(
        ROBOT, grasp_source(scene), scene.select_object("bin"), scene.obstacle_points
    )
    drop_flags = [request.allows_drop for request in requests]
    assert drop_flags == sorted(drop_flags)
    assert set(drop_flags) == {False, True}
    assert [request.drop_height_m is not None for request in requests] == drop_flags


@pytest.mark.parametrize("handle_yaw_deg", [0, 130])
def test_placement_of_mug_centers_body(handle_yaw_deg):
    handle = {"size_m": (0.04, 0.012, 0.01), "offset_m": (0.054, 0, 0.05), "colour": "red", "mass_kg": 0.003}
    mug = {"shape": "bowl", "size_m": (0.075, 0.075, 0.07), "wall_m": 0.004, "parts": [handle]}
    scene = observe_scene(
        source=CUBE | mug | {"yaw_deg": handle_yaw_deg}, block=DESTINATION | {"size_m": (0.09, 0.09, 0.02)}
    )
    _, vertices = compute_best_placement(scene, scene.select_object("block"))
    assert compute_center_xy(vertices[vertices[:, 2] < 0.03]) == pytest.approx((0.5, 0.1), abs=0.005)


@pytest.mark.parametrize("has_base", [False, True])
def test_placement_of_ring_on_peg_passes_peg_through_hole(has_base):
    bars = [
        {"size_m": size_m, "offset_m": offset_m, "colour": "red"}
        for size_m, offset_m in [
            ((0.012, 0.066, 0.02), (0.054, 0, 0)),
            ((0.066, 0.012, 0.02), (0.027, 0.027, 0)),
            ((0.066, 0.012, 0.02), (0.027, -0.027, 0)),
        ]
    ]
    base = {"size_m": (0.1, 0.1, 0.015), "colour": "blue"}
    peg = {"shape": "cylinder", "size_m": (0.018, 0.018, 0.045), "parts": [base] * has_base, "fixed": True}
    scene = observe_scene(
        source=CUBE | {"size_m": (0.012, 0.066, 0.02), "parts": bars, "yaw_deg": 25}, peg=DESTINATION | peg
    )
    # A finger in the hole would leave no space for the peg.
    peg_selection = select_point(scene, (0.5, 0.1, 0.045))
    _, vertices = compute_best_placement(scene, peg_selection, min_width_m=0.05, relation="on")
    assert compute_center_xy(vertices) == pytest.approx((0.5, 0.1), abs=0.005)
    assert vertices[:, 2].min() == pytest.approx(0.015 * has_base, abs=0.005)


@pytest.mark.parametrize("dish_height_m", [0.005, 0.007])
def test_placement_with_side_relation_avoids_low_dish(dish_height_m):
    dish = {"shape": "cylinder", "size_m": (0.08, 0.08, dish_height_m), "position_m": (0.59, 0.1)}
    scene = observe_scene(source=CUBE, block=DESTINATION, dish=dish | {"colour": "white"})
    _, vertices = compute_best_placement(scene, scene.select_object("block"), relation="front")
    assert np.linalg.norm(compute_center_xy(vertices) - (0.59, 0.1)) > 0.06
    assert vertices[:, 2].min() == pytest.approx(0, abs=0.003)


def test_placement_with_side_relation_on_large_mat_uses_mat():
    mat = {"size_m": (0.24, 0.3, 0.006), "position_m": (0.5, 0.15), "colour": "white"}
    scene = observe_scene(source=CUBE, mat=mat, block=DESTINATION | {"on": "mat", "position_m": (0, -0.05)})
    _, vertices = compute_best_placement(scene, scene.select_object("block"), relation="left")
    assert compute_center_xy(vertices)[1] < 0.22
    assert vertices[:, 2].min() == pytest.approx(0.006, abs=0.004)


def test_placement_with_side_relation_past_edge_of_support_is_refused():
    stand = {"size_m": (0.08, 0.08, 0.1), "position_m": (0.5, 0.1), "colour": "white"}
    scene = observe_scene(source=CUBE, stand=stand, block=DESTINATION | {"on": "stand", "position_m": (0, 0)})
    with pytest.raises(RefusedError) as error_info:
        compute_best_placement(scene, scene.select_object("block"), relation="left")
    assert error_info.value.refusal.code == RefusalCode.NO_PLACEMENT


def test_placement_at_point_next_to_dish_shifts_to_free_table():
    dish = {"shape": "cylinder", "size_m": (0.09, 0.09, 0.007), "colour": "white"}
    scene = observe_scene(source=CUBE, dish=DESTINATION | dish)
    _, vertices = compute_best_placement(scene, select_point(scene, (0.558, 0.1, 0)), relation="at")
    assert 0.063 < np.linalg.norm(compute_center_xy(vertices) - (0.5, 0.1)) < 0.09
    assert vertices[:, 2].min() == pytest.approx(0, abs=0.003)


def test_placement_in_crowded_bin_stays_below_rim():
    bin_config = DESTINATION | {"shape": "bin", "size_m": (0.19, 0.12, 0.08), "colour": "blue"}
    contents = {"on": "bin", "position_m": (0.035, 0), "height_m": 0.006, "size_m": (0.07, 0.07, 0.075)}
    contents["colour"] = "yellow"
    scene = observe_scene(source=CUBE, bin=bin_config, contents=contents)
    best_request, vertices = compute_best_placement(scene, scene.select_object("bin"), relation="in")
    assert best_request.allows_drop
    assert compute_center_xy(vertices)[0] < 0.48
