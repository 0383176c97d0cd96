from dataclasses import replace

import numpy as np
import pytest

from backend.common.geometry import R_DOWN, make_axis_rotation, make_transform, transform_points
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import MotionRequest, PlannedPath
from backend.primitives.place import PlacePrimitive
from tests.support.box_scenes import build_box_selection, build_cube_bounds, build_top_down_pose
from tests.support.mesh_oracle import MeshOracle
from tests.support.planning_scenes import (
    BLOCK,
    CUBE,
    GRASP_REQUEST,
    PLANNER,
    ROBOT,
    assert_continuous,
    build_carrying_state,
    build_snapshot,
    get_segment_names,
    plan_motion,
)

PLACE_REQUEST = MotionRequest("place", build_top_down_pose(0.5, 0.2, 0.02))


@pytest.fixture(scope="module", params=[(BLOCK, 0.07), (None, 0.02)], ids=["on_block", "on_table"])
def placement(request):
    """A planned path and its goal height. The map still holds the cube's points at its old pose."""
    destination, goal_z_m = request.param
    place_request = MotionRequest("place", build_top_down_pose(0.5, 0.2, goal_z_m))
    obstacles = [CUBE, destination] if destination else [CUBE]
    return plan_motion(place_request, build_carrying_state(), obstacles, destination), goal_z_m


def test_place_has_three_continuous_segments(placement):
    path, _ = placement
    assert get_segment_names(path) == ["transit", "place", "retreat"]
    assert_continuous(path, build_carrying_state())


def test_place_searches_for_support_past_the_goal_then_releases(placement):
    path, goal_z_m = placement
    segment = path.segments[1]
    assert (segment.guard.direction.tolist(), segment.seeks_support) == ([0, 0, -1], True)
    assert (segment.gripper_action, segment.final_width_m) == ("release", 0.07)
    assert segment.tcp_positions_m[segment.goal_index, 2] == pytest.approx(goal_z_m)
    assert segment.tcp_positions_m[-1, 2] == pytest.approx(goal_z_m - 0.015)


def test_place_retreat_reverses_the_descent_with_an_empty_gripper(placement):
    path, goal_z_m = placement
    _, descent, retreat = path.segments
    assert (retreat.retraces_previous, retreat.has_attached_object) == (True, False)
    assert retreat.tcp_positions_m[-1, 2] == pytest.approx(goal_z_m + 0.2)
    np.testing.assert_array_equal(
        retreat.joint_waypoints[: len(descent.joint_waypoints)], descent.joint_waypoints[::-1]
    )


def test_place_contact_search_covers_the_same_waypoints_in_descent_and_retreat(placement):
    _, descent, retreat = placement[0].segments
    (_, approach_mode), (descent_joints, descent_mode) = descent.iter_contact_ranges()
    (retreat_joints, retreat_mode), _ = retreat.iter_contact_ranges()
    assert (approach_mode, descent_mode, retreat_mode) == ("near_target", "contact_search", "contact_search")
    np.testing.assert_array_equal(retreat_joints, descent_joints[::-1])


def test_place_at_the_original_pose_is_valid():
    request = MotionRequest("place", GRASP_REQUEST.T_base_tcp)
    assert isinstance(plan_motion(request, build_carrying_state(), [CUBE]), PlannedPath)


def test_place_with_empty_gripper_is_refused():
    assert plan_motion(PLACE_REQUEST).code == RefusalCode.HAND_EMPTY


def test_place_without_clearance_for_the_contact_search_is_refused():
    obstacle_under_palm = ((0.48, 0.27, 0), (0.52, 0.29, 0.0555))
    refusal = plan_motion(PLACE_REQUEST, build_carrying_state(), [obstacle_under_palm])
    assert (refusal.segment_name, refusal.part_name) == ("place", "hand")


def test_place_beside_wall_opens_less():
    low_wall = ((0.45, 0.246, 0), (0.55, 0.25, 0.02))
    assert (
        0.04 < plan_motion(PLACE_REQUEST, build_carrying_state(), [low_wall]).segments[1].final_width_m < 0.06
    )


def build_cup_walls(inner_width_m, height_m):
    """Build the two walls of a cup around `PLACE_REQUEST` that face the opening fingers."""
    return [
        ((0.46, y_m - 0.001, 0), (0.54, y_m + 0.001, height_m))
        for y_m in (0.2 - inner_width_m / 2, 0.2 + inner_width_m / 2)
    ]


def plan_place_in(boxes, request=PLACE_REQUEST, start_state=None):
    """Plan `request` with all `boxes` selected as one destination."""
    snapshot = build_snapshot(*boxes)
    destination = replace(build_box_selection(boxes[0]), points=snapshot.points)
    return PLANNER.plan_motion(request, start_state or build_carrying_state(), snapshot, destination)


def test_place_in_cup_keeps_fingers_off_its_walls_at_any_release_height():
    walls = build_cup_walls(0.08, 0.059)  # reached by the fingers only past the goal
    path = plan_place_in(walls, MotionRequest("place", build_top_down_pose(0.5, 0.2, 0.07)))
    retreat = path.segments[-1]
    clearance_m, _ = MeshOracle(ROBOT).compute_clearances_m(
        retreat.joint_waypoints[:12], retreat.width_m, build_snapshot(*walls).points
    )
    assert retreat.width_m > 0.04
    assert clearance_m > 0.001


def test_place_with_requested_width_that_wedges_in_cup_is_refused():
    refusal = plan_place_in(build_cup_walls(0.09, 0.022), replace(PLACE_REQUEST, width_m=0.08))
    assert (refusal.code, refusal.segment_name) == (RefusalCode.COLLISION, "release")


def build_state_carrying_parts(*boxes):
    """Build the state after `CUBE` was grasped, with `boxes` as further parts of it."""
    start_state = build_carrying_state()
    selection = replace(start_state.attached_object.selection, points=build_snapshot(CUBE, *boxes).points)
    return replace(start_state, attached_object=replace(start_state.attached_object, selection=selection))


def test_place_opens_less_beside_far_wall_of_released_object():
    far_wall = ((0.48, -0.158, 0), (0.52, -0.155, 0.03))
    path = plan_motion(PLACE_REQUEST, build_state_carrying_parts(far_wall))
    assert 0.04 < path.segments[1].final_width_m < 0.06


def test_place_whose_retreat_hooks_released_object_is_refused():
    flange_above_hand = ((0.48, -0.14, 0.13), (0.52, -0.11, 0.135))
    refusal = plan_motion(PLACE_REQUEST, build_state_carrying_parts(flange_above_hand))
    assert (refusal.code, refusal.segment_name) == (RefusalCode.COLLISION, "retreat")


DROP_REQUEST = MotionRequest(
    "place", build_top_down_pose(0.5, 0.2, 0.09), allows_drop=True, drop_height_m=0.02
)


@pytest.mark.parametrize(("rise_m", "expected_drop_m"), [(0.015, 0.035), (-0.03, 0.0)])
def test_move_goal_of_drop_shifts_drop_height(rise_m, expected_drop_m):
    request = PlacePrimitive().move_goal(DROP_REQUEST, build_top_down_pose(0.5, 0.2, 0.09 + rise_m))
    assert request.drop_height_m == pytest.approx(expected_drop_m)


def test_drop_onto_block_within_allowance_is_valid():
    assert isinstance(plan_motion(DROP_REQUEST, build_carrying_state(), [BLOCK], BLOCK), PlannedPath)


def test_drop_moved_past_edge_of_block_is_refused():
    request = PlacePrimitive().move_goal(DROP_REQUEST, build_top_down_pose(0.56, 0.2, 0.09))
    assert plan_motion(request, build_carrying_state(), [BLOCK], BLOCK).code == RefusalCode.DROP_TOO_HIGH


def test_place_under_low_ceiling_inserts_and_withdraws_horizontally():
    T_base_grasp = make_transform((0.55, -0.2, 0.3), make_axis_rotation((0, 1, 0), -1.2) @ R_DOWN)
    start_state = build_carrying_state(build_cube_bounds(0.55, -0.2, z=0.28), T_base_grasp)
    request = MotionRequest("place", make_transform((0.12, 0.2, 0)) @ T_base_grasp)
    shelf = ((0.655, -0.1, 0.27), (0.75, 0.1, 0.28))
    ceiling = ((0.655, -0.1, 0.35), (0.75, 0.1, 0.36))
    path = plan_motion(request, start_state, [shelf, ceiling], shelf)
    assert get_segment_names(path) == ["transit", "insert", "place", "retreat", "withdraw"]
    assert_continuous(path, start_state)
    assert np.ptp(path.segments[-1].tcp_positions_m, axis=0) == pytest.approx([0.15, 0, 0], abs=1e-3)


def test_place_with_finger_under_the_object_retreats_along_the_gripper_axis():
    T_base_grasp = make_transform((0.5, -0.2, 0.1), make_axis_rotation((1, 0, 0), 0.6) @ R_DOWN)
    state = build_carrying_state(((0.48, -0.2, 0.08), (0.52, -0.19, 0.12)), T_base_grasp, 0.01)
    selection = state.attached_object.selection
    wall_points = np.mgrid[-0.02:0.02:11j, -0.005:0.005:3j, -0.03:0.05:21j].reshape(3, -1).T
    selection = replace(selection, points=transform_points(T_base_grasp, wall_points).astype(np.float32))
    state = replace(state, attached_object=replace(state.attached_object, selection=selection))
    request = MotionRequest("place", make_transform((0, 0.3, 0)) @ T_base_grasp, 0.016, allows_drop=True)
    path = plan_motion(request, state)
    assert get_segment_names(path) == ["transit", "place", "retreat", "retreat"]
    offset_m = np.subtract(*path.segments[2].tcp_positions_m[[0, -1]])
    assert offset_m == pytest.approx(0.06 * T_base_grasp[:3, 2], abs=1e-3)


@pytest.mark.parametrize(("tilt_rad", "is_axial"), [(0.6, False), (1.2, True)])
def test_place_from_side_grasp_leaves_along_the_gripper_axis_before_it_rises(tilt_rad, is_axial):
    T_base_grasp = make_transform((0.55, -0.2, 0.3), make_axis_rotation((0, 1, 0), -tilt_rad) @ R_DOWN)
    state = build_carrying_state(build_cube_bounds(0.55, -0.2, z=0.28), T_base_grasp)
    request = MotionRequest("place", make_transform((0.1, 0.2, 0)) @ T_base_grasp, allows_drop=True)
    offset_m = np.subtract(*plan_motion(request, state).segments[2].tcp_positions_m[[0, -1]])
    expected_axis = T_base_grasp[:3, 2] if is_axial else (0, 0, -1)
    assert offset_m / np.linalg.norm(offset_m) == pytest.approx(expected_axis, abs=0.01)


def test_place_of_object_with_uncertain_pose_is_slow_from_the_standoff():
    state = build_carrying_state()
    state = replace(state, attached_object=replace(state.attached_object, is_pose_uncertain=True))
    assert (plan_motion(PLACE_REQUEST, state).segments[1].speed_limits_m_s[1:] < 0.02).all()


def test_place_that_turns_the_object_over_is_slow_from_the_standoff():
    T_base_tcp = make_transform((0.5, 0.2, 0.25), make_axis_rotation((1, 0, 0), 0.9) @ R_DOWN)
    path = plan_motion(MotionRequest("place", T_base_tcp, max_drop_m=1.0), build_carrying_state())
    assert (path.segments[1].speed_limits_m_s[1:] < 0.02).all()
