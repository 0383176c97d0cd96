import numpy as np
import pytest

from backend.collision.checker import solve_linear_move
from backend.collision.obstacle_map import ObstacleMap
from backend.common.refusal_codes import RefusalCode
from backend.planning.collision_context import CollisionContext
from tests.support.box_scenes import (
    build_box_selection,
    build_cube_bounds,
    build_obstacle_map,
    build_robot,
    build_top_down_pose,
    sample_box_points,
)
from tests.support.planning_scenes import CUBE, ROBOT, build_carrying_state, build_snapshot, build_start_state

BLOCK = build_cube_bounds(0.5, 0, 0.1)
FINGERTIP_OFFSET_M = ROBOT.fingertip_offset_m


def check_move(start_state, goal_m, snapshot, target=None, contact_mode="free", robot=ROBOT):
    selection = target and build_box_selection(target)
    context = CollisionContext(robot, snapshot, selection, start_state.attached_object)
    joints = solve_linear_move(context.collision_model, start_state.q, build_top_down_pose(*goal_m))[0]
    return context.initial_checker.check_joint_path(joints, start_state.width_m, contact_mode)


def test_nearest_obstacle_above_bare_table_is_the_table():
    result = check_move(build_start_state(0.5, 0, 0.1), (0.5, 0, 0.03), build_snapshot())
    assert (result.nearest_obstacle, result.target_clearance_m) == ("the table", None)


def test_nearest_obstacle_in_open_space_is_none():
    assert (
        check_move(build_start_state(0.5, 0, 0.3), (0.5, 0, 0.25), build_snapshot()).nearest_obstacle is None
    )


def test_nearest_obstacle_among_static_obstacles_is_the_nearer_one():
    robot = build_robot(keep_out=[{"name": "scale", "min_m": (0.4, -0.1, 0), "max_m": (0.6, 0.1, 0.02)}])
    snapshot = ObstacleMap(robot).snapshot
    result = check_move(build_start_state(0.5, 0, 0.1), (0.5, 0, 0.04), snapshot, robot=robot)
    assert result.nearest_obstacle == "the keep-out box 'scale'"


def test_nearest_obstacle_passed_in_mid_path_has_its_position():
    obstacle_map = ObstacleMap(ROBOT)
    obstacle_map.add_points(np.array([[0.5, 0.0, 0.18]]))
    result = check_move(build_start_state(0.5, -0.2, 0.2), (0.5, 0.2, 0.2), obstacle_map.snapshot)
    assert result.nearest_obstacle == "an obstacle at (500, 0, 180) mm"


@pytest.mark.parametrize("contact_mode", ["free", "touch_target"])
def test_target_clearance_is_separate_from_obstacle_clearance(contact_mode):
    goal_m = 0.5, 0, 0.11 + FINGERTIP_OFFSET_M
    result = check_move(build_start_state(0.5, 0, 0.2), goal_m, build_snapshot(BLOCK), BLOCK, contact_mode)
    assert (result.clearance_m, result.target_clearance_m) == pytest.approx((0.05, 0.01), abs=0.001)


def test_target_clearance_of_permitted_contact_in_mid_path_is_zero():
    start_state = build_start_state(0.5, -0.15, 0.1, width_m=0.0)
    result = check_move(start_state, (0.5, 0.15, 0.1), build_snapshot(BLOCK), BLOCK, "touch_target")
    assert (result.violation, result.target_clearance_m) == (None, 0.0)


def test_clearance_includes_attached_object():
    post = ((0.49, -0.01, 0), (0.51, 0.01, 0.14))
    result = check_move(build_carrying_state(), (0.5, 0.2, 0.17), build_snapshot(post))
    assert result.clearance_m == pytest.approx(0.01, abs=0.001)


def test_clearance_excludes_support_from_which_attached_object_is_lifted():
    start_state = build_carrying_state()
    resting_state = type(start_state)(build_start_state(0.5, -0.2, 0.02).q, 0.04, start_state.attached_object)
    result = check_move(resting_state, (0.5, -0.2, 0.1), build_snapshot(CUBE))
    assert result.clearance_m == pytest.approx(0.02 - FINGERTIP_OFFSET_M, abs=0.001)


def test_points_inside_base_are_a_collision():
    snapshot = build_snapshot(((-0.06, -0.02, 0.03), (-0.02, 0.02, 0.07)))
    refusal = check_move(build_start_state(0.5, 0, 0.3), (0.5, 0, 0.25), snapshot).violation.build_refusal(
        "move"
    )
    assert (refusal.code, refusal.part_name) == (RefusalCode.COLLISION, ROBOT.parts[0].name)


def test_table_points_under_base_are_no_collision():
    obstacle_map = build_obstacle_map(ROBOT)
    obstacle_map.add_points(sample_box_points((-0.3, -0.3, -0.006), (0.3, 0.3, 0.006), 0.01))
    assert check_move(build_start_state(0.5, 0, 0.3), (0.5, 0, 0.25), obstacle_map.snapshot).violation is None


def test_post_beside_shoulder_blocks_rotation_of_lower_links():
    snapshot = build_snapshot(((0.085, 0.06, 0), (0.105, 0.08, 0.36)))
    context = CollisionContext(ROBOT, snapshot, None, None)
    joints = np.tile(ROBOT.arm.home_q, (60, 1))
    joints[:, 0] = np.linspace(0, -0.85, 60)
    violation = context.initial_checker.check_joint_path(joints, 0.08, "free").violation
    assert violation.part_link_index in (1, 2)
    assert violation.waypoint > 0
