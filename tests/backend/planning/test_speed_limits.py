from dataclasses import replace

import numpy as np
import pytest

from backend.collision.obstacle_map import ObstacleMap
from backend.common.geometry import make_axis_rotation, make_transform
from backend.domain.proposal import AttachedObject, MotionRequest, StartState
from backend.planning.planner import MotionPlanner
from backend.planning.time_parameterization import parameterize_segment
from backend.primitives.registry import PRIMITIVES
from tests.support.box_scenes import (
    build_box_selection,
    build_obstacle_map,
    build_robot,
    build_top_down_pose,
    render_depth_frame,
)
from tests.support.planning_scenes import (
    CUBE,
    GRASP_REQUEST,
    PLANNER,
    build_carrying_state,
    build_start_state,
    plan_motion,
)

ROBOT = build_robot(clear=[{"name": "all", "min_m": [-2, -2, -1], "max_m": [2, 2, 2]}])
MAX_CONTACT_SPEED_M_S = 0.015
BLOCK = ((0.46, -0.04, 0), (0.54, 0.04, 0.06))
BLOCK_CONTACT_Z_M = 0.06 + ROBOT.fingertip_offset_m


def plan_segments(request, start_state, obstacles=(), target=None):
    """Plan in a cell without unobserved space, and return the segments by name."""
    snapshot = build_obstacle_map(ROBOT, *obstacles).snapshot
    selection = target and build_box_selection(target)
    path = MotionPlanner(ROBOT, PRIMITIVES).plan_motion(request, start_state, snapshot, selection)
    return {segment.name: segment for segment in path.segments}


def build_step(x, y, z, primitive_name="move"):
    return MotionRequest(primitive_name, build_top_down_pose(x, y, z), is_straight=True)


def compute_step_speeds(segment):
    """Return the mean TCP speed of each step of the trajectory."""
    durations_s = np.diff(parameterize_segment(ROBOT, segment, 0.25)[1])
    return np.linalg.norm(np.diff(segment.tcp_positions_m, axis=0), axis=1) / durations_s


def test_speed_limits_in_open_space_are_infinite():
    segment = plan_segments(build_step(0.5, 0, 0.1), build_start_state(0.4, 0, 0.3), [BLOCK])["move"]
    assert np.isinf(segment.speed_limits_m_s).all()


@pytest.mark.parametrize(
    ("obstacles", "contact_z_m"), [([BLOCK], BLOCK_CONTACT_Z_M), ([], ROBOT.fingertip_offset_m)]
)
def test_move_toward_a_surface_is_slow_for_its_last_10_mm(obstacles, contact_z_m):
    start_state = build_start_state(0.5, 0, 0.2, 0.0)
    segment = plan_segments(build_step(0.5, 0, contact_z_m + 0.006), start_state, obstacles)["move"]
    is_near = segment.tcp_positions_m[1:, 2] < contact_z_m + 0.0085
    speeds_m_s = compute_step_speeds(segment)
    assert speeds_m_s[is_near].max() < MAX_CONTACT_SPEED_M_S < 0.1 < speeds_m_s.max()


def test_move_along_the_table_is_slow_throughout():
    segment = plan_segments(build_step(0.55, 0, 0.015), build_start_state(0.5, 0, 0.015))["move"]
    assert compute_step_speeds(segment).max() < MAX_CONTACT_SPEED_M_S


def test_move_away_from_a_surface_is_slow_only_at_its_start():
    start_state = build_start_state(0.5, 0, BLOCK_CONTACT_Z_M + 0.001, 0.0)
    segment = plan_segments(build_step(0.5, 0, 0.2), start_state, [BLOCK])["move"]
    assert np.flatnonzero(np.isfinite(segment.speed_limits_m_s)).tolist() == [0]


def test_rotation_near_the_table_limits_the_speed_of_the_fingers():
    T_base_goal = build_top_down_pose(0.5, 0, 0.015) @ make_transform(
        rotation=make_axis_rotation((0, 0, 1), 0.5)
    )
    request = MotionRequest("move", T_base_goal, is_straight=True)
    segment = plan_segments(request, build_start_state(0.5, 0, 0.015))["move"]
    duration_s = parameterize_segment(ROBOT, segment, 0.25)[1][-1]
    assert 0.5 * 0.045 / duration_s < 0.007


def test_lift_is_slow_only_at_its_start():
    segment = plan_segments(GRASP_REQUEST, build_start_state(0.5, -0.2, 0.2), [CUBE], CUBE)["lift"]
    assert np.flatnonzero(np.isfinite(segment.speed_limits_m_s)).tolist() == [0]


def test_press_is_fast_until_its_contact_search():
    request = MotionRequest("press", build_top_down_pose(0.5, 0, BLOCK_CONTACT_Z_M), 0.0)
    segment = plan_segments(request, build_start_state(0.5, 0, 0.3, 0.0), [BLOCK], BLOCK)["press"]
    speeds_m_s = compute_step_speeds(segment)
    assert speeds_m_s[segment.contact_spans[-1].first_index :].max() < MAX_CONTACT_SPEED_M_S
    assert speeds_m_s.max() > 0.1


def test_pull_is_slow_throughout():
    segment = plan_segments(build_step(0.45, 0, 0.2, "pull"), build_start_state(0.5, 0, 0.2))["step"]
    assert compute_step_speeds(segment).max() < MAX_CONTACT_SPEED_M_S


def test_sideways_move_of_an_object_that_was_not_lifted_is_slow_throughout():
    attached_object = AttachedObject(None, build_top_down_pose(0.5, 0, 0.2), 0.02, is_supported=True)
    start_state = StartState(build_start_state(0.5, 0, 0.2).q, 0.02, attached_object)
    segment = plan_segments(build_step(0.45, 0, 0.2), start_state)["move"]
    assert compute_step_speeds(segment).max() < MAX_CONTACT_SPEED_M_S


def test_contact_search_is_faster_with_a_light_object_than_with_an_unweighed_one():
    start_state = build_carrying_state()
    request = MotionRequest("place", build_top_down_pose(0.5, 0, 0.02))
    speeds_m_s = []
    for mass_kg in (0.05, None):
        state = replace(start_state, attached_object=replace(start_state.attached_object, mass_kg=mass_kg))
        segment = plan_segments(request, state)["place"]
        speeds_m_s.append(segment.speed_limits_m_s[segment.goal_index - 1])
    assert MAX_CONTACT_SPEED_M_S > speeds_m_s[0] > 2 * speeds_m_s[1]


def test_move_through_unobserved_space_is_slow():
    (segment,) = plan_motion(build_step(0.5, 0, 0.1), build_start_state(0.5, 0, 0.3)).segments
    assert segment.unobserved_mask[-1]
    assert segment.speed_limits_m_s[segment.unobserved_mask].max() < MAX_CONTACT_SPEED_M_S


def test_transit_without_a_calibrated_camera_is_slow_outside_clear_boxes():
    request = MotionRequest("move", build_top_down_pose(0.5, 0, 0.1))
    (segment,) = plan_motion(request, build_start_state(0.5, 0, 0.3)).segments
    assert segment.unobserved_mask[-1]
    assert segment.speed_limits_m_s[-1] < MAX_CONTACT_SPEED_M_S


def test_sideways_move_of_an_unweighed_object_at_its_grip_height_is_slow_throughout():
    T_base_grip = build_top_down_pose(0.5, 0, 0.2)
    selection = build_box_selection(((0.49, -0.01, 0.15), (0.51, 0.01, 0.21)))
    start_state = StartState(
        build_start_state(0.5, 0, 0.2).q, 0.02, AttachedObject(selection, T_base_grip, 0.02)
    )
    segment = plan_segments(build_step(0.45, 0, 0.2), start_state)["move"]
    assert compute_step_speeds(segment).max() < MAX_CONTACT_SPEED_M_S


def test_path_names_its_nearest_obstacle_and_the_target_clearance():
    path = plan_motion(GRASP_REQUEST, build_start_state(0.5, -0.2, 0.2), [CUBE], CUBE)
    assert path.nearest_obstacle == "the table"
    assert path.target_clearance_m == pytest.approx(0.015, abs=0.002)


def test_fingertips_behind_a_low_wall_count_as_unobserved():
    obstacle_map = ObstacleMap(PLANNER.robot)
    obstacle_map.integrate_frames([render_depth_frame(((0.52, -0.1, 0), (0.56, 0.1, 0.05)))])
    request = build_step(0.502, 0, 0.022)
    path = PLANNER.plan_motion(request, build_start_state(0.502, 0, 0.2, 0.0), obstacle_map.snapshot, None)
    assert path.segments[0].unobserved_mask[-1]


@pytest.mark.parametrize("is_shape_unknown", [False, True])
def test_carried_object_passes_60_mm_over_obstacle_slowly_only_with_unknown_shape(is_shape_unknown):
    T_base_tcp = build_top_down_pose(0.35, 0, 0.14)
    cube = build_box_selection(((0.33, -0.02, 0.12), (0.37, 0.02, 0.16)))
    attached_object = AttachedObject(cube, T_base_tcp, 0.04, mass_kg=0.1, is_shape_unknown=is_shape_unknown)
    start_state = StartState(build_start_state(0.35, 0, 0.14).q, 0.04, attached_object)
    (segment,) = plan_segments(build_step(0.5, 0, 0.14), start_state, [BLOCK]).values()
    assert (np.median(segment.speed_limits_m_s) < 0.03) == is_shape_unknown


@pytest.mark.parametrize(("hidden_length_m", "is_slow"), [(0.03, False), (0.065, True), (0.11, True)])
def test_carried_object_is_slow_where_its_hidden_part_may_hit_an_obstacle(hidden_length_m, is_slow):
    cube = build_box_selection(((0.33, -0.02, 0.12), (0.37, 0.02, 0.16)))
    attached_object = AttachedObject(
        cube, build_top_down_pose(0.35, 0, 0.14), 0.04, mass_kg=0.1, hidden_length_m=hidden_length_m
    )
    start_state = StartState(build_start_state(0.35, 0, 0.14).q, 0.04, attached_object)
    (segment,) = plan_segments(build_step(0.5, 0, 0.14), start_state, [BLOCK]).values()
    contact_index = np.searchsorted(segment.tcp_positions_m[:, 0], BLOCK[0][0] - 0.02)
    assert (segment.speed_limits_m_s[contact_index - 1] < MAX_CONTACT_SPEED_M_S) == is_slow
