"""The width down to which fingers may close at full speed."""

import pytest

from backend.collision.obstacle_map import ObstacleMap
from backend.supervisor.finger_clearance import (
    extend_to_observed_space,
    find_closing_contact_width,
    find_fast_grip_end,
    limit_to_observed_space,
)
from tests.support.box_scenes import (
    build_top_down_pose,
    get_default_robot,
    render_depth_frame,
    sample_box_points,
)

POST = ((0.47, -0.02, 0), (0.53, 0.02, 0.12))
SCREEN = ((0.6, -0.1, 0), (0.62, 0.1, 0.3))
T_BASE_TCP = build_top_down_pose(0.5, 0, 0.06)


def build_snapshot(camera_y_m):
    obstacle_map = ObstacleMap(get_default_robot())
    obstacle_map.integrate_frames(
        render_depth_frame(POST, position_m=(0.5, y_m, 0.5), camera_name=str(y_m)) for y_m in camera_y_m
    )
    return obstacle_map.snapshot


@pytest.mark.parametrize(("camera_y_m", "expected_width_m"), [((0.7,), 0.08), ((0.7, -0.7), 0.05)])
def test_closing_fingers_are_slow_in_the_shadow_of_their_target(camera_y_m, expected_width_m):
    snapshot = build_snapshot(camera_y_m)
    width_m = extend_to_observed_space(get_default_robot(), snapshot, T_BASE_TCP, 0.05, 0.08)
    assert width_m == pytest.approx(expected_width_m, abs=0.003)


@pytest.mark.parametrize(("camera_y_m", "is_shadowed"), [((0.7,), True), ((0.7, -0.7), False)])
def test_opening_fingers_are_slow_in_a_shadow(camera_y_m, is_shadowed):
    snapshot = build_snapshot(camera_y_m)
    width_m = limit_to_observed_space(get_default_robot(), snapshot, T_BASE_TCP, 0.04, 0.07)
    assert width_m <= 0.04 if is_shadowed else width_m == 0.07


@pytest.mark.parametrize(("gap_m", "is_touchable"), [(0.002, True), (0.006, False)])
def test_closing_fingers_may_touch_a_top_just_beyond_their_tips(gap_m, is_touchable):
    robot = get_default_robot()
    T_base_tcp = build_top_down_pose(0.5, 0, POST[1][2] + robot.fingertip_offset_m + gap_m)
    width_m = find_closing_contact_width(robot, sample_box_points(*POST), T_base_tcp, 0.08, None)
    assert (width_m is not None) == is_touchable


def test_closing_fingers_are_slow_within_the_depth_error_behind_a_visible_face():
    obstacle_map = ObstacleMap(get_default_robot())
    thin_post = ((0.47, 0, 0), (0.53, 0.006, 0.12))
    obstacle_map.integrate_frames([render_depth_frame(thin_post, position_m=(0.5, 1.2, 0.3))])
    snapshot = obstacle_map.snapshot
    assert extend_to_observed_space(get_default_robot(), snapshot, T_BASE_TCP, 0.0, 0.002) >= 0.002


@pytest.mark.parametrize(("boxes", "expected_width_m"), [((), 0.008), ((SCREEN,), None)])
def test_grip_without_target_is_fast_only_through_observed_space(boxes, expected_width_m):
    obstacle_map = ObstacleMap(get_default_robot())
    obstacle_map.integrate_frames([render_depth_frame(*boxes)])
    width_m = find_fast_grip_end(get_default_robot(), obstacle_map.snapshot, T_BASE_TCP, 0.08, None, None)
    assert width_m == pytest.approx(expected_width_m)
