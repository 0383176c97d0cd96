import math
from dataclasses import replace

import numpy as np
import pytest

from backend.collision.robot_model import get_collision_model
from backend.common.geometry import compute_pose_error, make_axis_rotation, make_transform
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import MotionRequest, PlannedPath, StartState
from backend.planning.goal_configurations import find_ik_solutions
from backend.planning.joint_space_planner import QUICK_STAGES
from backend.planning.planner import MotionPlanner
from backend.planning.search.smoothing import smooth_route
from backend.planning.search.space import create_search_space
from backend.planning.search_options import SearchOptions
from backend.planning.search_refusals import TransitRefusedError
from backend.planning.upright import TILT_TOLERANCE_RAD
from backend.primitives.registry import PRIMITIVES
from tests.support.box_scenes import (
    build_checker,
    build_obstacle_map,
    build_robot,
    build_top_down_pose,
    solve_joint_configuration,
)
from tests.support.planning_scenes import (
    HOME_STATE,
    PLANNER,
    ROBOT,
    assert_collision_free,
    assert_continuous,
    build_carrying_state,
    build_snapshot,
    build_start_state,
    plan_motion,
)
from tests.support.urdf_samples import get_shipped_robot

POLE = ((0.55, -0.02, 0), (0.6, 0.02, 1.1))
WALL = ((0.35, -0.02, 0), (0.7, 0.02, 0.3))
RIGHT_STATE = build_start_state(0.58, -0.25, 0.2)
LEFT_REQUEST = MotionRequest("move", build_top_down_pose(0.58, 0.25, 0.2))
DIVIDED_ROBOT = build_robot(keep_out=[{"min_m": (0.2, -0.01, 0), "max_m": (1.5, 0.01, 1.5)}])


def build_joint_request(q):
    return MotionRequest("joints", np.eye(4), q=np.array(q, float))


def build_container_state():
    state = build_carrying_state()
    selection = state.attached_object.selection
    container = replace(selection, measurements=replace(selection.measurements, cavity_depth_m=0.03))
    return replace(state, attached_object=replace(state.attached_object, selection=container))


def compute_max_tilt(path):
    approach_heights = [ROBOT.compute_tcp_pose(q)[2, 2] for q in path.segments[0].joint_waypoints[::4]]
    return math.acos(-max(approach_heights))


def compute_min_turn_cosine(waypoints):
    steps = np.diff(waypoints, axis=0)
    directions = steps / np.linalg.norm(steps, axis=1, keepdims=True)
    return (directions[1:] * directions[:-1]).sum(axis=1).min()


def test_smooth_route_with_edge_shorter_than_the_least_blend_has_no_corner():
    checker = build_checker(build_obstacle_map(ROBOT))
    space = create_search_space(checker, 0.08, 0, QUICK_STAGES[0].policy, 0.04, True, None)
    route = HOME_STATE.q + np.cumsum(np.diag([0, 0.3, 0.003, 0.3, 0, 0, 0])[:4], axis=0)
    assert compute_min_turn_cosine(smooth_route(space, route, np.empty((0, 12)), 0)) > 0.99


@pytest.mark.parametrize("seed", range(6))
def test_plan_motion_among_random_pillars_is_smooth_and_collision_free(seed):
    rng = np.random.default_rng(seed)
    corners_m = rng.uniform((0.38, -0.05), (0.7, 0.01), (3, 2))
    pillars = [((x, y, 0), (x + 0.04, y + 0.04, rng.uniform(0.3, 0.6))) for x, y in corners_m]
    path = plan_motion(LEFT_REQUEST, RIGHT_STATE, pillars)
    assert_continuous(path, RIGHT_STATE)
    assert_collision_free(path.segments[0], pillars)
    assert compute_min_turn_cosine(path.segments[0].joint_waypoints) > 0.99


def test_plan_motion_after_other_queries_gives_the_same_path():
    snapshot = build_snapshot(POLE)
    first_path = PLANNER.plan_motion(LEFT_REQUEST, RIGHT_STATE, snapshot, None)
    PLANNER.plan_motion(build_joint_request(RIGHT_STATE.q), build_start_state(0.5, 0.3, 0.3), snapshot, None)
    second_path = PLANNER.plan_motion(LEFT_REQUEST, RIGHT_STATE, snapshot, None)
    np.testing.assert_array_equal(
        first_path.segments[0].joint_waypoints, second_path.segments[0].joint_waypoints
    )


def test_plan_motion_into_a_slot_narrower_than_the_preferred_clearance_succeeds():
    slot_walls = [((x, 0.1, 0), (x + 0.01, 0.4, 0.125)) for x in (0.455, 0.536)]
    robot = build_robot(tool={"boxes": []})
    snapshot = build_obstacle_map(robot, WALL, *slot_walls).snapshot
    request = MotionRequest("move", build_top_down_pose(0.5, 0.25, 0.04))
    path = MotionPlanner(robot, PRIMITIVES).plan_motion(request, RIGHT_STATE, snapshot, None)
    assert 0.005 <= path.clearance_m < 0.015
    assert compute_min_turn_cosine(path.segments[0].joint_waypoints) > 0.99


def test_plan_motion_from_inside_a_margin_escapes_and_detours():
    block_under_fingers = ((0.55, -0.32, 0), (0.61, -0.18, 0.189))
    path = plan_motion(LEFT_REQUEST, RIGHT_STATE, [WALL, block_under_fingers])
    assert path.clearance_m < 0.005
    assert_collision_free(path.segments[0], [WALL])


def test_find_segments_across_a_dividing_box_blames_the_connection():
    request = build_joint_request(build_start_state(0.35, 0.35, 0.2).q)
    with pytest.raises(TransitRefusedError) as error_info:
        MotionPlanner(DIVIDED_ROBOT, PRIMITIVES).find_segments(
            [request], build_start_state(0.35, -0.35, 0.2), build_snapshot(), None
        )
    assert error_info.value.failure == "connection"


def test_find_segments_of_straight_move_from_a_collision_blames_the_start():
    request = MotionRequest("move", build_top_down_pose(0.5, 0, 0.22), is_straight=True)
    with pytest.raises(TransitRefusedError) as error_info:
        PLANNER.find_segments([request], build_start_state(0.5, 0, 0.2), build_snapshot(WALL), None)
    assert error_info.value.failure == "start"


def test_plan_motion_cancelled_during_the_search_ends_at_the_next_poll():
    poll_results = iter([False] * 8 + [True])
    refusal = MotionPlanner(DIVIDED_ROBOT, PRIMITIVES).plan_motion(
        build_joint_request(build_start_state(0.35, 0.35, 0.2).q),
        build_start_state(0.35, -0.35, 0.2),
        build_snapshot(),
        None,
        SearchOptions(is_cancelled=lambda: next(poll_results)),
    )
    assert refusal.code == RefusalCode.CANCELLED


def test_plan_any_motion_with_disconnected_first_goal_reaches_the_second():
    requests = [build_joint_request(build_start_state(0.35, y, 0.3).q) for y in (0.35, -0.3)]
    index, path = MotionPlanner(DIVIDED_ROBOT, PRIMITIVES).plan_any_motion(
        requests, build_start_state(0.35, -0.35, 0.2), build_snapshot(), None
    )
    assert index == 1
    np.testing.assert_allclose(path.segments[0].joint_waypoints[-1], requests[1].q)


def test_plan_motion_without_thorough_search_ends_after_the_quick_rounds():
    polls = []
    refusal = MotionPlanner(DIVIDED_ROBOT, PRIMITIVES).plan_motion(
        build_joint_request(build_start_state(0.35, 0.35, 0.2).q),
        build_start_state(0.35, -0.35, 0.2),
        build_snapshot(),
        None,
        SearchOptions(is_thorough=False, is_cancelled=lambda: polls.append(None)),
    )
    assert (refusal.code, len(polls)) == (
        RefusalCode.KEEP_OUT,
        sum(stage.round_count for stage in QUICK_STAGES),
    )


def test_find_ik_solutions_returns_exact_solutions_on_both_shoulder_branches():
    T_base_tcp = build_top_down_pose(0.5, 0.1, 0.3)
    solutions = find_ik_solutions(get_collision_model(ROBOT), HOME_STATE.q, T_base_tcp, is_near_only=False)
    assert all(max(compute_pose_error(ROBOT.compute_tcp_pose(q), T_base_tcp)) < 1e-6 for q, _ in solutions)
    assert abs(solutions[0].q[0]) < 1 < 2 < max(abs(q[0]) for q, _ in solutions)


def test_find_ik_solutions_charges_more_near_a_joint_limit():
    T_base_tcp = build_top_down_pose(0.5, 0.1, 0.3)
    solutions = find_ik_solutions(get_collision_model(ROBOT), HOME_STATE.q, T_base_tcp, is_near_only=False)
    lower, upper = ROBOT.joint_limits.lower, ROBOT.joint_limits.upper
    solutions.sort(key=lambda solution: np.minimum(solution.q - lower, upper - solution.q).min())
    assert solutions[0].cost_rad > solutions[-1].cost_rad + 0.2


def test_plan_motion_with_container_around_a_pole_keeps_it_upright():
    path = plan_motion(LEFT_REQUEST, build_container_state(), [POLE])
    assert compute_max_tilt(path) <= TILT_TOLERANCE_RAD + 1e-3


def test_plan_motion_with_container_avoids_a_free_joint_line_that_tilts_it():
    T_base_goal = build_top_down_pose(0.45, 0.2, 0.4)
    state = build_container_state()
    solutions = find_ik_solutions(get_collision_model(ROBOT), state.q, T_base_goal, is_near_only=False)
    request = build_joint_request(max((q for q, _ in solutions if abs(q[0]) < 2), key=lambda q: abs(q[2])))
    solid_tilt_rad = compute_max_tilt(plan_motion(request, build_carrying_state()))
    assert compute_max_tilt(plan_motion(request, state)) <= TILT_TOLERANCE_RAD + 1e-3 < solid_tilt_rad


def test_plan_motion_with_container_to_a_tilted_goal_is_valid():
    T_base_goal = build_top_down_pose(0.5, 0.1, 0.3) @ make_transform(
        rotation=make_axis_rotation((1, 0, 0), 0.6)
    )
    assert isinstance(plan_motion(MotionRequest("move", T_base_goal), build_container_state()), PlannedPath)


def test_plan_motion_with_six_joint_arm_detours_to_the_pose():
    robot = get_shipped_robot("ur5")
    start_q, goal_q = (
        solve_joint_configuration(robot, build_top_down_pose(0.52, y_m, 0.15)) for y_m in (-0.3, 0.3)
    )
    request = MotionRequest("move", robot.compute_tcp_pose(goal_q))
    _, _, (checked_segment,) = MotionPlanner(robot, PRIMITIVES).find_segments(
        [request], StartState(start_q, 0.08), build_obstacle_map(robot, WALL).snapshot, None
    )
    assert checked_segment.segment.tcp_positions_m[:, 2].max() > 0.3
    assert max(compute_pose_error(robot.compute_tcp_pose(checked_segment.end_q), request.T_base_tcp)) < 1e-6
