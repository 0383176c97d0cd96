"""Measurement of a lifted object."""

from dataclasses import replace

import numpy as np
import pytest

from backend.common.geometry import compute_pose_error
from backend.perception.objects.exposed_support import replace_bottom
from backend.perception.objects.in_hand import InHandMeasurement, measure_hidden_length, measure_in_hand
from tests.support.box_scenes import (
    build_box_selection,
    build_cube_bounds,
    build_top_down_pose,
    get_default_robot,
    sample_box_points,
)
from tests.support.lift_scenes import build_snapshot, render_views, translate_box, translate_pose

LIFT_M = (0, 0, 0.12)
CUBE = build_cube_bounds(0.5, 0)
SHAFT = ((0.52, -0.005, 0.004), (0.68, 0.005, 0.014))
VIAL = build_cube_bounds(0.5, 0, 0.03, z=0.04)
T_BASE_GRASP = build_top_down_pose(0.5, 0, 0.02)


def measure_lift(boxes_before, boxes_after, selection=None, T_base_grasp=T_BASE_GRASP):
    return measure_in_hand(
        get_default_robot(),
        selection or build_box_selection(boxes_before[0]),
        T_base_grasp,
        translate_pose(T_base_grasp, LIFT_M),
        render_views(*boxes_after),
        build_snapshot(*boxes_before),
    )


def lift_box(box):
    return translate_box(box, LIFT_M)


def select_with_payload(box, payload_box):
    payload_points = sample_box_points(*payload_box).astype(np.float32)
    return replace(build_box_selection(box), payload_points=payload_points)


@pytest.mark.parametrize("shift_m", [0.0, 0.005])
def test_measure_in_hand_within_sensor_error_changes_nothing(shift_m):
    selection = build_box_selection(CUBE)
    measurement = measure_lift([CUBE], [translate_box(lift_box(CUBE), (0, shift_m, 0))], selection)
    assert measurement.selection is selection
    assert measurement.T_base_grasp is T_BASE_GRASP
    assert not measurement.is_inconsistent


def measure_lift_with_blind_cameras(boxes_after):
    """Measure the lift of `CUBE` beside `SHAFT`, with no depth where a lifted shaft would be."""
    frames = render_views(*boxes_after)
    for frame, shaft_frame in zip(frames, render_views(*boxes_after, lift_box(SHAFT)), strict=True):
        frame.depth[frame.depth != shaft_frame.depth] = 0
    T_base_tcp = translate_pose(T_BASE_GRASP, LIFT_M)
    snapshot = build_snapshot(CUBE, SHAFT)
    return measure_in_hand(
        get_default_robot(), build_box_selection(CUBE), T_BASE_GRASP, T_base_tcp, frames, snapshot
    )


def test_measure_in_hand_part_that_left_its_position_unseen_becomes_payload():
    measurement = measure_lift_with_blind_cameras([lift_box(CUBE)])
    assert measurement.selection.payload_points[:, 0].max() == pytest.approx(0.68, abs=0.01)


@pytest.mark.parametrize(
    ("half_width_m", "top_z_m", "is_payload"),
    [(0.004, 0.016, True), (0.02, 0.016, False), (0.004, 0.04, False)],
)
def test_measure_in_hand_part_that_cameras_see_past_is_payload_only_if_thin(
    half_width_m, top_z_m, is_payload
):
    far_end = ((0.55, -half_width_m, 0.004), (0.62, half_width_m, top_z_m))
    measurement = measure_lift([CUBE, far_end], [lift_box(CUBE)])
    assert (measurement.selection.payload_points is not None) == is_payload


def test_measure_in_hand_stray_rod_that_points_past_the_object_is_no_payload():
    stray_rod = ((0.53, 0.05, 0.008), (0.59, 0.058, 0.016))
    assert measure_lift([CUBE, stray_rod], [lift_box(CUBE)]).selection.payload_points is None


def test_measure_in_hand_neighbor_that_stayed_is_no_payload_even_unseen():
    assert measure_lift_with_blind_cameras([lift_box(CUBE), SHAFT]).selection.payload_points is None


def test_measure_in_hand_neighbor_that_only_one_camera_sees_past_is_no_payload():
    wall = ((0.56, -0.004, 0.0), (0.64, 0.004, 0.03))
    frames = [render_views(lift_box(CUBE))[0], render_views(lift_box(CUBE), wall)[1]]
    T_base_tcp = translate_pose(T_BASE_GRASP, LIFT_M)
    snapshot = build_snapshot(CUBE, wall)
    measurement = measure_in_hand(
        get_default_robot(), build_box_selection(CUBE), T_BASE_GRASP, T_base_tcp, frames, snapshot
    )
    assert measurement.selection.payload_points is None


def test_measure_in_hand_sparse_model_that_the_fingers_shifted_is_not_rotated():
    post = ((0.48, -0.02, 0.0), (0.52, 0.02, 0.15))
    selection = build_box_selection(post)
    is_face = selection.points[:, 0] > 0.519
    face = replace(selection, points=selection.points[is_face], normals=selection.normals[is_face])
    T_base_grasp = build_top_down_pose(0.5, 0, 0.135)
    measurement = measure_lift([post], [translate_box(lift_box(post), (0, 0.014, 0))], face, T_base_grasp)
    assert compute_pose_error(T_base_grasp, measurement.T_base_grasp) == pytest.approx((0.014, 0), abs=0.005)


def test_measure_in_hand_part_beyond_a_gap_in_depth_becomes_payload():
    far_section = lift_box(((0.565, -0.005, 0.0), (0.68, 0.005, 0.008)))  # too low to have been mapped
    measurement = measure_lift([CUBE], [lift_box(CUBE), far_section])
    assert measurement.selection.payload_points[:, 0].max() == pytest.approx(0.68, abs=0.01)


def test_measure_in_hand_part_that_moved_becomes_payload():
    measurement = measure_lift([CUBE, SHAFT], [lift_box(CUBE), lift_box(SHAFT)])
    assert measurement.selection.payload_points[:, 0].max() == pytest.approx(0.68, abs=0.01)
    assert measurement.added_reach_m == pytest.approx(0.16, abs=0.015)


def test_measure_in_hand_adds_no_part_that_would_have_been_under_the_table():
    rod = ((0.6, -0.005, 0.04), (0.61, 0.005, 0.125))  # It adjoins the lifted shaft from below.
    measurement = measure_lift([CUBE, SHAFT], [lift_box(CUBE), lift_box(SHAFT), rod])
    assert measurement.selection.payload_points[:, 2].min() > -0.05


def test_measure_in_hand_touching_neighbor_that_stayed_is_no_payload():
    assert measure_lift([CUBE, SHAFT], [lift_box(CUBE), SHAFT]).selection.payload_points is None


@pytest.mark.parametrize("is_verified", [False, True])
def test_measure_in_hand_depth_that_bridges_to_a_wall_is_payload_only_before_verification(is_verified):
    wall = ((0.42, 0.06, 0.0), (0.58, 0.067, 0.14))
    bridge = ((0.49, 0.02, 0.125), (0.51, 0.06, 0.135))
    measurement = measure_in_hand(
        get_default_robot(),
        build_box_selection(CUBE),
        T_BASE_GRASP,
        translate_pose(T_BASE_GRASP, LIFT_M),
        render_views(lift_box(CUBE), wall, bridge),
        build_snapshot(CUBE, wall),
        is_verified,
    )
    is_unchanged = measurement.selection.payload_points is None and not measurement.is_inconsistent
    assert is_unchanged == is_verified


@pytest.mark.parametrize(
    ("width_m", "is_visible", "expected_length_m"),
    [(0.04, True, 0), (0.017, True, 0.046), (0.04, False, 0.06)],
)
def test_hidden_length_is_bounded_by_free_space_and_the_table(width_m, is_visible, expected_length_m):
    box = build_cube_bounds(0.5, 0, width_m, z=0.06)
    selection = build_box_selection(box)
    selection = replace(selection, measurements=replace_bottom(selection.measurements, 0.06))
    measurement = InHandMeasurement(selection, T_BASE_GRASP)
    T_base_tcp = translate_pose(T_BASE_GRASP, LIFT_M)
    screens = [] if is_visible else [((0.42, -0.08, 0), (0.58, 0.08, lift_box(box)[0][2]))]
    frames = render_views(lift_box(box), *screens)
    length_m = measure_hidden_length(get_default_robot(), measurement, T_base_tcp, frames)
    assert length_m == pytest.approx(expected_length_m)


def test_measure_in_hand_foreign_object_at_the_gripper_is_inconsistent():
    human_hand = ((0.47, 0.025, 0.17), (0.55, 0.15, 0.2))
    measurement = measure_lift([CUBE], [lift_box(CUBE), human_hand])
    assert (measurement.is_inconsistent, measurement.selection.payload_points) == (True, None)


def test_measure_in_hand_hidden_lower_part_lowers_the_bottom():
    rack = ((0.46, -0.04, 0), (0.54, 0.04, 0.06))
    tube = ((0.49, -0.01, 0.005), (0.51, 0.01, 0.12))
    selection = build_box_selection(((0.49, -0.01, 0.06), tube[1]))
    measurement = measure_lift(
        [tube, rack], [lift_box(tube), rack], selection, build_top_down_pose(0.5, 0, 0.1)
    )
    assert measurement.selection.measurements.support_z_m == pytest.approx(0.005, abs=0.006)


def test_measure_in_hand_payload_that_moved_is_kept():
    selection = select_with_payload(CUBE, VIAL)
    assert measure_lift([CUBE, VIAL], [lift_box(CUBE), lift_box(VIAL)], selection).selection is selection


@pytest.mark.parametrize(("remaining_boxes", "is_lost"), [([VIAL], False), ([], True)])
def test_measure_in_hand_absent_payload_is_removed(remaining_boxes, is_lost):
    selection = select_with_payload(CUBE, VIAL)
    measurement = measure_lift([CUBE, VIAL], [lift_box(CUBE), *remaining_boxes], selection)
    assert measurement.selection.payload_points is None
    assert (measurement.has_lost_payload, measurement.has_left_payload) == (is_lost, not is_lost)


def test_measure_in_hand_bar_that_swung_down_gets_rotated_pose():
    bar = ((0.485, -0.015, 0.005), (0.6, 0.015, 0.035))
    hanging_bar = ((0.485, -0.015, 0.04), (0.515, 0.015, 0.155))
    measurement = measure_lift([bar], [hanging_bar])
    _, swing_rad = compute_pose_error(measurement.T_base_grasp, T_BASE_GRASP)
    assert np.degrees(swing_rad) == pytest.approx(90, abs=6)
    assert not measurement.is_inconsistent


def test_measure_in_hand_object_missing_from_the_gripper_is_inconsistent():
    assert measure_lift([CUBE], [CUBE]).is_inconsistent


STAND = build_cube_bounds(0.5, 0, 0.05)
STACKED_CUBE = build_cube_bounds(0.5, 0, z=0.05)


def measure_lift_from_stand(*stand_boxes):
    """Measure the lift of `STACKED_CUBE`, whose bottom was first measured 5 mm too high."""
    selection = build_box_selection(STACKED_CUBE)
    selection = replace(selection, measurements=replace_bottom(selection.measurements, 0.055))
    boxes_after = [lift_box(STACKED_CUBE), *stand_boxes]
    return measure_lift(
        [STACKED_CUBE, *stand_boxes], boxes_after, selection, build_top_down_pose(0.5, 0, 0.07)
    )


def test_exposed_support_corrects_the_bottom():
    measurement = measure_lift_from_stand(STAND)
    assert measurement.is_support_exposed
    assert measurement.selection.measurements.extent_m[2] == pytest.approx(0.04, abs=0.001)


def test_holder_with_a_slot_is_no_exposed_support():
    walls = [((0.47, y_m, 0), (0.53, y_m + 0.02, 0.05)) for y_m in (-0.03, 0.01)]
    measurement = measure_lift_from_stand(*walls)
    assert not measurement.is_support_exposed
    assert measurement.selection.measurements.support_z_m == 0.055


def test_measure_in_hand_slab_that_turned_toward_the_cameras_has_its_tilt():
    slab = (0.49, -0.08, 0.0), (0.66, 0.08, 0.02)
    slope = np.tan(np.radians(21))
    steps = [
        translate_box(((x_m, -0.08, 0.0), (x_m + 0.01, 0.08, 0.02)), (0, 0, (x_m - 0.495) * slope))
        for x_m in np.arange(0.49, 0.645, 0.01)
    ]
    measurement = measure_lift([slab], list(map(lift_box, steps)))
    assert np.degrees(compute_pose_error(measurement.T_base_grasp, T_BASE_GRASP)[1]) == pytest.approx(
        21, abs=5
    )
