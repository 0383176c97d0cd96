import itertools
import math
import re
from dataclasses import replace

import numpy as np
import pytest

from app.core.application_core import open_core
from backend.common.errors import RefusedError
from backend.common.geometry import (
    compute_pose_error,
    flip_grasp,
    make_transform,
)
from backend.common.refusal_codes import RefusalCode
from backend.domain.selection import DrawnShape
from backend.perception.objects.shape_completion import complete_shape
from backend.robot.model import RobotModel
from backend.sampling.grasps import sample_grasp_requests
from backend.sampling.options import GraspOptions
from tests.support import grasp_trials
from tests.support.grasp_scenes import offer_valid_grasps, select_at_point
from tests.support.perception_scenes import ROBOT, observe_scene


def sample_grasps(scene, object_name, **option_fields):
    return sample_grasp_requests(
        ROBOT, scene.select_object(object_name), scene.obstacle_points, GraspOptions(**option_fields)
    )


def compute_lowest_fingertip_z(request):
    half_width_m = ROBOT.end_effector.finger_width_m / 2
    outer_y_m = request.width_m / 2 + ROBOT.end_effector.finger_thickness_m
    corners = itertools.product(
        (-half_width_m, half_width_m), (-outer_y_m, outer_y_m), [ROBOT.fingertip_offset_m], [1]
    )
    return (np.array(list(corners)) @ request.T_base_tcp[2]).min()


def remove_points(selection, removal_mask):
    return replace(
        selection, points=selection.points[~removal_mask], normals=selection.normals[~removal_mask]
    )


def test_best_grasp_of_bar_closes_across_its_center():
    scene = observe_scene(bar={"size_m": (0.14, 0.035, 0.04), "yaw_deg": 30})
    requests = sample_grasps(scene, "bar")
    T_base_tcp = requests[0].T_base_tcp
    assert T_base_tcp[:2, 3] == pytest.approx((0.5, 0), abs=0.006)
    assert abs(T_base_tcp[:3, 1] @ scene.ground_truth.get_object_pose("bar")[:3, 1]) > math.cos(
        math.radians(8)
    )
    assert requests[0].contact_width_m == pytest.approx(0.035, abs=0.005)


@pytest.mark.parametrize("yaw_deg", range(0, 180, 30))
def test_best_grasp_of_low_bar_under_depth_noise_is_vertical_and_within_pad_of_center(yaw_deg):
    scene = observe_scene(bar={"size_m": (0.11, 0.035, 0.025), "yaw_deg": yaw_deg})
    T_base_tcp = sample_grasps(scene, "bar", destination_id="s2")[0].T_base_tcp
    assert T_base_tcp[2, 2] == pytest.approx(-1)
    axial_offset_m = (T_base_tcp[:3, 3] - (0.5, 0, 0)) @ scene.ground_truth.get_object_pose("bar")[:3, 0]
    assert abs(axial_offset_m) < ROBOT.end_effector.finger_width_m / 2


def test_grasps_across_ends_of_short_bar_score_far_below_best():
    requests = sample_grasps(observe_scene(bar={"size_m": (0.058, 0.026, 0.024)}), "bar")
    end_scores = [request.score for request in requests if abs(request.T_base_tcp[0, 1]) > 0.9]
    assert max(end_scores) < 0.7 * requests[0].score


def test_best_grasp_of_cube_ignores_depth_outlier_above_top():
    selection = observe_scene(cube={}).select_object("cube")
    outlier_points = np.array([[0.5, 0, selection.measurements.top_z_m + 0.007]])
    expected_request = sample_grasp_requests(ROBOT, selection, outlier_points[:0])[0]
    request = sample_grasp_requests(ROBOT, selection, outlier_points)[0]
    assert request.T_base_tcp == pytest.approx(expected_request.T_base_tcp)
    assert request.score == pytest.approx(expected_request.score)


def test_grasps_of_bar_are_sorted_by_score():
    requests = sample_grasps(observe_scene(bar={"size_m": (0.14, 0.035, 0.04), "yaw_deg": 30}), "bar")
    assert [request.score for request in requests] == sorted(
        (request.score for request in requests), reverse=True
    )


def test_grasps_of_bar_have_distinct_poses():
    requests = sample_grasps(observe_scene(bar={"size_m": (0.14, 0.035, 0.04), "yaw_deg": 30}), "bar")
    for a, b in itertools.combinations((request.T_base_tcp for request in requests[:6]), 2):
        distance_m, angle = min(
            compute_pose_error(a, b), compute_pose_error(a, flip_grasp(b)), key=lambda error: error[1]
        )
        assert distance_m > 0.02 or angle > math.radians(20)


def test_grasps_of_bar_have_distinct_labels():
    labels = [
        request.label
        for request in sample_grasps(observe_scene(bar={"size_m": (0.14, 0.035, 0.04)}), "bar")[:4]
    ]
    assert len(set(labels)) == 4


def test_grasps_with_force_and_lift_options_carry_them():
    requests = sample_grasps(observe_scene(cube={}), "cube", grip_force_n=12.0, lift_distance_m=0.03)
    assert {(request.grip_force_n, request.distance_m) for request in requests} == {(12.0, 0.03)}


@pytest.mark.parametrize(
    ("approach", "min_tilt_deg", "max_tilt_deg"),
    [("top", 0, 1), ("tilted", 15, 65), ("side", 80, 91), ((1, 0, -1), 44, 46)],
)
def test_grasps_with_requested_approach_have_matching_tilt(approach, min_tilt_deg, max_tilt_deg):
    scene = observe_scene(can={"shape": "cylinder", "size_m": (0.05, 0.05, 0.2)})
    tilts = [
        math.degrees(math.acos(-request.T_base_tcp[2, 2]))
        for request in sample_grasps(scene, "can", approach=approach)
    ]
    assert min_tilt_deg <= min(tilts) <= max(tilts) <= max_tilt_deg


def test_best_grasp_of_wide_bin_is_on_rim():
    best_request = sample_grasps(observe_scene(bin={"shape": "bin", "size_m": (0.15, 0.15, 0.06)}), "bin")[0]
    assert "rim" in best_request.label
    assert best_request.contact_width_m < 0.014
    assert np.abs(best_request.T_base_tcp[:2, 3] - (0.5, 0)).max() == pytest.approx(0.0725, abs=0.005)


def test_best_grasp_of_partly_observed_bowl_follows_completed_wall():
    scene = observe_scene(bowl={"shape": "bowl", "size_m": (0.13, 0.13, 0.055), "wall_m": 0.006})
    bowl = scene.select_object("bowl")
    bowl = remove_points(bowl, (bowl.points[:, 0] > 0.53) & (bowl.points[:, 2] < 0.05))
    walls = complete_shape(bowl, np.empty((0, 3))).points
    wall_points = walls[(walls[:, 0] > 0.535) & (np.abs(walls[:, 2] - 0.03) < 0.003)]
    assert np.median(np.linalg.norm(wall_points[:, :2] - (0.5, 0), axis=1)) == pytest.approx(0.05, abs=0.005)
    approach_axis = sample_grasp_requests(ROBOT, bowl, bowl.points)[0].T_base_tcp[:3, 2]
    assert 20 < math.degrees(math.acos(-approach_axis[2])) < 30


def test_shape_completion_with_gap_in_top_adds_no_interior_wall():
    box = observe_scene(box={"size_m": (0.06, 0.06, 0.06)}).select_object("box")
    box = remove_points(box, (np.abs(box.points[:, 0] - 0.5) < 0.006) | (box.points[:, 2] < 0.055))
    points = complete_shape(box, np.empty((0, 3))).points
    assert points[(np.abs(points[:, :2] - (0.5, 0)) < 0.018).all(axis=1), 2].min() > 0.05


def test_best_grasp_with_side_from_earlier_view_spans_whole_object():
    scene = observe_scene(bar={"size_m": (0.04, 0.12, 0.04)})
    bar = scene.select_object("bar")
    bar = remove_points(bar, bar.points[:, 0] < 0.49)
    best_request = sample_grasp_requests(ROBOT, bar, scene.obstacle_points)[0]
    assert best_request.T_base_tcp[0, 3] == pytest.approx(0.5, abs=0.003)
    assert best_request.contact_width_m == pytest.approx(0.04, abs=0.005)


def test_best_grasp_between_neighbors_closes_along_free_axis():
    walls = {
        f"wall {y}": {"size_m": (0.04, 0.03, 0.05), "position_m": (0.5, y), "colour": "blue"}
        for y in (-0.042, 0.042)
    }
    assert abs(sample_grasps(observe_scene(cube={}, **walls), "cube")[0].T_base_tcp[0, 1]) > 0.95


def test_grasp_of_wide_box_is_refused_with_its_width():
    with pytest.raises(RefusedError) as error_info:
        sample_grasps(observe_scene(box={"size_m": (0.12, 0.1, 0.1)}), "box")
    assert error_info.value.refusal.code == RefusalCode.TOO_WIDE
    assert re.search(r"\b(9|10)\d mm", error_info.value.refusal.cause)


def test_grasp_of_sheet_is_refused_as_too_flat():
    box = observe_scene(box={"size_m": (0.06, 0.06, 0.005)}).select_object("box")
    measurements = replace(box.measurements, extent_m=np.array([0.06, 0.06, 0.002]), top_z_m=0.002)
    with pytest.raises(RefusedError) as error_info:
        sample_grasp_requests(ROBOT, replace(box, measurements=measurements), np.empty((0, 3)))
    assert error_info.value.refusal.code == RefusalCode.TOO_FLAT


@pytest.mark.parametrize("height_m", [0.004, 0.008])
def test_best_grasp_of_flat_box_overlaps_its_sides_above_table(height_m):
    scene = observe_scene(card={"size_m": (0.09, 0.04, height_m), "yaw_deg": 25})
    request = sample_grasps(scene, "card")[0]
    assert 0.001 < compute_lowest_fingertip_z(request) < height_m - 0.0015
    assert request.contact_width_m == pytest.approx(0.04, abs=0.006)


def test_grasps_of_pen_on_mat_keep_fingertips_above_mat():
    scene = observe_scene(
        mat={"size_m": (0.3, 0.3, 0.006), "colour": "green", "fixed": True},
        pen={"size_m": (0.12, 0.014, 0.014), "on": "mat", "position_m": (0, 0)},
    )
    assert min(map(compute_lowest_fingertip_z, sample_grasps(scene, "pen"))) > 0.007


def test_grasps_of_plate_are_tilted_on_rim_above_table():
    scene = observe_scene(plate={"shape": "bowl", "size_m": (0.18, 0.18, 0.025), "wall_m": 0.005})
    requests = sample_grasps(scene, "plate")
    assert min(map(compute_lowest_fingertip_z, requests)) > 0.003
    assert np.linalg.norm(requests[0].T_base_tcp[:2, 3] - (0.5, 0)) > 0.07
    assert abs(requests[0].T_base_tcp[2, 1]) > math.sin(math.radians(15))


def test_best_grasp_in_open_space_keeps_fingers_over_10_mm_from_surfaces():
    request = sample_grasps(observe_scene(cube={}), "cube")[0]
    assert (request.width_m - 0.04) / 2 > 0.012
    assert compute_lowest_fingertip_z(request) > 0.01


def test_best_grasp_label_states_pad_overlap():
    label = sample_grasps(observe_scene(card={"size_m": (0.09, 0.04, 0.008)}), "card")[0].label
    assert int(re.search(r"(\d+) mm pad overlap", label)[1]) == pytest.approx(6, abs=1)


def test_grasps_of_tube_include_high_top_grasp_and_side_grasps():
    scene = observe_scene(tube={"shape": "cylinder", "size_m": (0.028, 0.028, 0.12)})
    poses = np.array([request.T_base_tcp for request in sample_grasps(scene, "tube")])
    assert poses[poses[:, 2, 2] < -0.99, 2, 3].max() > 0.12 - 0.016
    side_approach_axes = poses[poses[:, 2, 2] > -0.3, :2, 2]
    assert side_approach_axes[:, 1].min() < -0.8
    assert side_approach_axes[:, 1].max() > 0.8


def test_best_grasp_among_tall_neighbors_approaches_through_their_gap():
    tubes = {
        f"tube {index}": {
            "shape": "cylinder",
            "size_m": (0.016, 0.016, 0.15),
            "position_m": position_m,
            "colour": "blue",
        }
        for index, position_m in enumerate([(0.5, 0.06), (0.568, 0), (0.432, 0)])
    }
    request = sample_grasps(observe_scene(cube={}, **tubes), "cube")[0]
    assert request.T_base_tcp[1, 2] > 0.5


def build_face_selection(size_m):
    """Return a box at (0.5, 0) of which only the +x face was observed."""
    box = observe_scene(box={"size_m": size_m}).select_object("box")
    measurements = replace(
        box.measurements, unobserved_direction=np.array([-1.0, 0, 0]), unobserved_extent_m=0.12
    )
    return replace(
        remove_points(box, box.points[:, 0] < 0.5 + size_m[0] / 2 - 0.003), measurements=measurements
    )


def test_grasp_of_wide_face_with_unobserved_thickness_is_refused():
    with pytest.raises(RefusedError) as error_info:
        sample_grasp_requests(ROBOT, build_face_selection((0.06, 0.16, 0.2)), np.empty((0, 3)))
    assert error_info.value.refusal.code == RefusalCode.NO_GRASP


@pytest.mark.parametrize(
    ("position_m", "is_valid"), [((0, 0, 0), True), ((0.012, 0, 0), False)], ids=["offered", "backed off"]
)
def test_wide_grasp_of_face_with_unobserved_thickness_passes_only_with_finger_at_face(position_m, is_valid):
    scene = observe_scene(box={"size_m": (0.06, 0.16, 0.2)})
    service, _ = select_at_point(scene, (0.53, 0, 0.1), is_only_camera=True)
    face = service.world_model.import_selection(build_face_selection((0.06, 0.16, 0.2)), "operator")
    request = offer_valid_grasps(service, face)[0].request
    assert request.width_m == ROBOT.gripper.max_width_m
    assert request.T_base_tcp[0, 3] == pytest.approx(0.5, abs=0.006)
    moved_request = replace(request, T_base_tcp=make_transform(position_m) @ request.T_base_tcp)
    assert service.create_proposal(moved_request, "operator").is_valid == is_valid


@pytest.mark.parametrize("seed", range(3))
def test_completed_ball_from_one_camera_is_centered_on_it(seed):
    scene = observe_scene(seed, ball={"shape": "sphere", "size_m": (0.06, 0.06, 0.06)})
    selection = select_at_point(scene, (0.5, 0, 0.04), is_only_camera=True)[1]
    assert complete_shape(selection, selection.points[:0]).center_m[:2] == pytest.approx((0.5, 0), abs=0.006)


def test_best_grasp_of_turned_tray_closes_perpendicular_to_its_wall():
    scene = observe_scene(tray={"shape": "bin", "size_m": (0.2, 0.14, 0.04), "yaw_deg": 10})
    closing_axis = sample_grasps(scene, "tray")[0].T_base_tcp[:3, 1]
    wall_cosines = np.abs(closing_axis @ scene.ground_truth.get_object_pose("tray")[:3, :2])
    assert wall_cosines.min() < math.sin(math.radians(4))


def test_grasps_of_narrow_face_with_unobserved_thickness_close_across_face():
    requests = sample_grasp_requests(ROBOT, build_face_selection((0.1, 0.05, 0.2)), np.empty((0, 3)))
    assert max(abs(request.T_base_tcp[0, 1]) for request in requests) < 0.3
    assert min(request.width_m for request in requests) > 0.05
    assert min(request.T_base_tcp[0, 3] for request in requests) > 0.535


def test_grasps_of_two_sides_with_unobserved_top_span_whole_body():
    box = observe_scene(box={"size_m": (0.05, 0.14, 0.2)}).select_object("box")
    is_on_sides = (box.points[:, 0] > 0.52) | (np.abs(box.points[:, 1]) > 0.066)
    box = remove_points(box, ~is_on_sides | (box.normals[:, 2] > 0.7))
    requests = sample_grasp_requests(ROBOT, box, np.empty((0, 3)))
    assert min(request.contact_width_m for request in requests) > 0.035


def test_best_grasp_with_overhanging_payload_moves_toward_it():
    bar = observe_scene(bar={"size_m": (0.12, 0.03, 0.03)}).select_object("bar")
    loaded_bar = replace(bar, payload_points=bar.points[bar.points[:, 0] > 0.5] + np.float32((0.06, 0, 0)))
    request = sample_grasp_requests(ROBOT, loaded_bar, np.empty((0, 3)))[0]
    assert request.T_base_tcp[0, 3] == pytest.approx(0.53, abs=0.008)


def test_grasps_of_block_under_vial_close_on_block():
    scene = observe_scene(
        block={"size_m": (0.05, 0.05, 0.05)},
        vial={
            "shape": "cylinder",
            "size_m": (0.025, 0.025, 0.07),
            "colour": "white",
            "on": "block",
            "position_m": (0, 0),
        },
    )
    assert min(request.contact_width_m for request in sample_grasps(scene, "block")) > 0.04


def test_best_grasp_of_drawn_shape_uses_drawn_width():
    glass = DrawnShape("glass", "box", "target", np.array([0.5, 0, 0.04]), np.array([0.05, 0.1, 0.08]))
    scene = observe_scene(shapes=[glass])
    selection = scene.selector.select_by_clicks("s1", [scene.click_point((0.5, 0, 0.08))])
    assert sample_grasp_requests(ROBOT, selection, scene.obstacle_points)[0].contact_width_m == pytest.approx(
        0.05, abs=0.002
    )


def test_grasp_of_floating_depth_outlier_is_refused():
    scene = observe_scene(slab={"size_m": (0.16, 0.16, 0.03)})
    slab = scene.select_object("slab")
    outlier = observe_scene(outlier={"size_m": (0.02, 0.02, 0.02)}).select_object("outlier")
    noisy_slab = replace(
        slab,
        points=np.vstack([slab.points, outlier.points + np.float32((0, 0, 0.1))]),
        normals=np.vstack([slab.normals, outlier.normals]),
        colors=np.vstack([slab.colors, outlier.colors]),
    )
    with pytest.raises(RefusedError) as error_info:
        sample_grasp_requests(ROBOT, noisy_slab, scene.obstacle_points)
    assert error_info.value.refusal.code == RefusalCode.TOO_WIDE


@pytest.mark.slow
def test_best_grasp_in_simulation_lifts_object():
    with open_core(ROBOT.cell) as core:
        for seed, clutter in ((1000, False), (1001, True)):
            grasp_trials.reset_grasp_scene(core, seed, clutter)
            assert grasp_trials.run_grasp_trial(core) == grasp_trials.SUCCESS_OUTCOME


@pytest.mark.parametrize("x_m", [0.42, 0.5, 0.585])
def test_grasps_at_click_on_bar_enclose_clicked_point(x_m):
    service, bar = select_at_point(observe_scene(bar={"size_m": (0.2, 0.03, 0.03)}), (x_m, 0, 0.03))
    positions_m = [
        grasp.request.T_base_tcp[:3, 3] for grasp in offer_valid_grasps(service, bar, at_click=True)
    ]
    assert np.linalg.norm(positions_m - bar.point_m, axis=1).max() < 0.03


def test_grasp_at_click_on_floor_of_tray_is_refused():
    scene = observe_scene(tray={"shape": "bin", "size_m": (0.2, 0.2, 0.04), "wall_m": 0.008})
    _, tray = select_at_point(scene, (0.404, 0, 0.04))
    tray = replace(tray, point_m=np.array([0.5, 0, 0.008]))
    with pytest.raises(RefusedError) as error_info:
        sample_grasp_requests(ROBOT, tray, scene.obstacle_points, GraspOptions(at_click=True))
    assert error_info.value.refusal.code == RefusalCode.NO_GRASP


def test_grasp_of_card_on_book_passes_above_book():
    scene = observe_scene(
        book={"size_m": (0.22, 0.16, 0.03), "colour": "blue"},
        card={"size_m": (0.085, 0.054, 0.01), "on": "book", "position_m": (0, 0)},
    )
    request = offer_valid_grasps(*select_at_point(scene, (0.5, 0, 0.04)))[0].request
    assert 0.03 < compute_lowest_fingertip_z(request) < 0.037


def test_grasp_of_large_bowl_raises_grip_force_unless_it_is_given():
    scene = observe_scene(bowl={"shape": "bowl", "size_m": (0.26, 0.26, 0.08), "wall_m": 0.005})
    assert sample_grasps(scene, "bowl")[0].grip_force_n > 30
    weak_request = sample_grasps(scene, "bowl", grip_force_n=10.0)[0]
    assert (weak_request.grip_force_n, weak_request.label.startswith("may slip")) == (10, True)


def test_grasp_that_needs_more_than_force_limit_is_refused():
    scene = observe_scene(bowl={"shape": "bowl", "size_m": (0.26, 0.26, 0.08), "wall_m": 0.005})
    limits = ROBOT.cell.limits.model_copy(update={"grip_force_n": 10})
    robot = RobotModel(ROBOT.cell.model_copy(update={"limits": limits}))
    with pytest.raises(RefusedError) as error_info:
        sample_grasp_requests(robot, scene.select_object("bowl"), scene.obstacle_points)
    assert error_info.value.refusal.code == RefusalCode.NO_GRASP


@pytest.mark.parametrize("yaw_deg", [10, 25])
def test_grasp_between_three_tall_tubes_passes(yaw_deg):
    tube = {"shape": "cylinder", "size_m": (0.016, 0.016, 0.15), "colour": "blue"}
    positions_m = [(0.5, -0.085), (0.565, -0.16), (0.44, -0.2)]
    tubes = {
        f"tube {index}": tube | {"position_m": position_m} for index, position_m in enumerate(positions_m)
    }
    scene = observe_scene(cube={"position_m": (0.5, -0.15), "yaw_deg": yaw_deg}, **tubes)
    assert offer_valid_grasps(*select_at_point(scene, (0.5, -0.15, 0.04)))


@pytest.mark.parametrize("seed", range(2))
def test_best_grasp_of_ball_from_one_camera_spans_its_center(seed):
    scene = observe_scene(seed, ball={"shape": "sphere", "size_m": (0.06, 0.06, 0.06)})
    service, ball = select_at_point(scene, (0.52, -0.008, 0.05), is_only_camera=True)
    request = offer_valid_grasps(service, ball)[0].request
    assert request.T_base_tcp[:2, 3] == pytest.approx((0.5, 0), abs=0.008)
    assert request.width_m > 0.075


def test_grasps_of_wide_box_with_ridge_of_flying_pixels_are_refused():
    scene = observe_scene(box={"size_m": (0.12, 0.12, 0.06)})
    _, box = select_at_point(scene, (0.5, 0, 0.06), is_only_camera=True)
    camera_m = scene.selector.observation.get_frame("front").T_base_camera[:3, 3]
    corner_points = box.points[(box.points[:, 1] > 0.052) & (box.points[:, 0] < 0.46)]
    rays = (corner_points - camera_m) / np.linalg.norm(corner_points - camera_m, axis=1, keepdims=True)
    tail_points = np.concatenate(
        [corner_points + rays * length_m for length_m in np.arange(0.003, 0.04, 0.003)]
    )
    tail_normals = np.resize([(0.3, 0.95, 0), (-0.3, -0.95, 0)], tail_points.shape)
    box = replace(
        box,
        points=np.vstack([box.points, tail_points], dtype=np.float32),
        normals=np.vstack([box.normals, tail_normals], dtype=np.float32),
    )
    with pytest.raises(RefusedError) as error_info:
        sample_grasp_requests(ROBOT, box, np.empty((0, 3)))
    assert error_info.value.refusal.code == RefusalCode.TOO_WIDE


def test_best_grasp_of_small_ring_spans_its_body_at_its_middle():
    scene = observe_scene(ring={"shape": "bin", "size_m": (0.06, 0.06, 0.025), "wall_m": 0.008})
    request = sample_grasps(scene, "ring")[0]
    assert request.contact_width_m == pytest.approx(0.06, abs=0.006)
    assert request.T_base_tcp[:2, 3] == pytest.approx((0.5, 0), abs=0.012)


def test_grasp_at_click_on_plate_beyond_reach_of_pads_is_refused():
    scene = observe_scene(plate={"shape": "bowl", "size_m": (0.18, 0.18, 0.025), "wall_m": 0.005})
    plate = scene.select_object("plate")

    def sample_at_point(point_m):
        selection = replace(plate, point_m=np.array(point_m))
        return sample_grasp_requests(ROBOT, selection, scene.obstacle_points, GraspOptions(at_click=True))

    assert sample_at_point((0.42, 0, 0.02))[0].T_base_tcp[:2, 3] == pytest.approx((0.41, 0), abs=0.02)
    with pytest.raises(RefusedError) as error_info:
        sample_at_point((0.44, 0, 0.015))
    assert error_info.value.refusal.code == RefusalCode.NO_GRASP
