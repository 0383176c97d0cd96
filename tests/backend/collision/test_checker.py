import numpy as np
import pytest

from backend.collision.checker import interpolate_joint_path
from backend.collision.obstacle_map import ObstacleMap
from backend.common.refusal_codes import RefusalCode
from backend.domain.selection import DrawnShape
from tests.support.box_scenes import (
    build_checker,
    build_cube_bounds,
    build_obstacle_map,
    build_robot,
    build_top_down_pose,
    get_default_robot,
    solve_joint_configuration,
)
from tests.support.mesh_oracle import CONTACT_THRESHOLD_M, MeshOracle
from tests.support.path_oracle import compare_with_oracle
from tests.support.random_clutter import build_robot_without_tool_boxes, sample_clutter_points

ROBOT = get_default_robot()
POINT_IN_FINGER_PATH_M = (0.5, 0.047, 0.2)
POINT_BELOW_CAMERA_M = (0.565, 0.0, 0.25)
LARGE_CUBE = build_cube_bounds(0.5, 0, 0.15)
CONTACT_HEIGHT_M = 0.1589  # TCP height at which the fingertips touch LARGE_CUBE


def check_move(start_m, goal_m, obstacle_map, width_m=0.08):
    """Check a straight move between two top-down poses."""
    start_q = solve_joint_configuration(obstacle_map.robot, build_top_down_pose(*start_m))
    return build_checker(obstacle_map).check_linear_move(
        start_q, build_top_down_pose(*goal_m), width_m, "free"
    )


def measure_clearance(*move):
    result = check_move(*move)
    assert result.violation is None
    return result.clearance_m


def build_refusal(*move):
    return check_move(*move).violation.build_refusal("move")


def build_point_map(points, robot=ROBOT):
    obstacle_map = ObstacleMap(robot)
    obstacle_map.add_points(np.array(points, float))
    return obstacle_map


def build_shape_map(geometry_type):
    obstacle_map = ObstacleMap(ROBOT)
    obstacle_map.shapes = (
        DrawnShape("glass", geometry_type, "obstacle", np.array([0.5, 0, 0.1]), np.array([0.06, 0.06, 0.2])),
    )
    return obstacle_map


def solve_sparse_path(robot):
    """Return two waypoints on opposite sides of `POINT_IN_FINGER_PATH_M`."""
    return np.array([solve_joint_configuration(robot, build_top_down_pose(x, 0, 0.2)) for x in (0.48, 0.52)])


@pytest.mark.parametrize("finger_length_m", [0.0539, 0.0939])
def test_checker_in_random_clutter_agrees_with_mesh_oracle(finger_length_m):
    robot = build_robot_without_tool_boxes(finger_length_m=finger_length_m)
    comparison = compare_with_oracle(robot, range(1000, 1003), moves_per_scene=14)
    assert 8 < comparison.accepted_count < 36
    assert (comparison.colliding_accepted_count, comparison.safe_refused_count) == (0, 0)
    assert comparison.max_overestimate_mm < 1.5


def test_linear_move_with_horizontal_upper_arm_swivels_the_elbow_past_clutter():
    robot = build_robot_without_tool_boxes()
    points = sample_clutter_points(np.random.default_rng(44), 20_000)
    start_q = np.array([0.272, 1.703, -2.004, -1.629, 1.237, 1.0, -0.42])
    T_base_goal = robot.compute_tcp_pose(np.array([0.812, 0.761, -1.68, -1.831, 0.492, 1.273, 0.104]))
    result = build_checker(build_point_map(points, robot)).check_linear_move(
        start_q, T_base_goal, 0.08, "free"
    )
    assert result.violation is None
    assert min(MeshOracle(robot).compute_clearances_m(result.path_kinematics.joints, 0.08, points)) > 0.005


def test_mesh_oracle_with_point_between_waypoints_detects_only_contact():
    robot = build_robot_without_tool_boxes()
    oracle = MeshOracle(robot)
    joints = solve_sparse_path(robot)
    assert (
        oracle.compute_clearances_m(joints, 0.08, np.array([POINT_IN_FINGER_PATH_M]))[0] < CONTACT_THRESHOLD_M
    )
    assert oracle.compute_clearances_m(joints, 0.08, np.array([[0.5, 0.0, 0.2]]))[0] > 0.01


def test_self_collision_in_random_configurations_agrees_with_mesh_oracle():
    robot = build_robot(table_z_m=-5, workspace={"min_m": (-2, -2, -2), "max_m": (2, 2, 2)})
    checker = build_checker(ObstacleMap(robot))
    oracle = MeshOracle(robot)
    violation_count = 0
    joints = np.random.default_rng(0).uniform(robot.joint_limits.lower, robot.joint_limits.upper, (250, 7))
    joints[::2, 3] = np.linspace(-3.07, -2.5, 125)  # a folded elbow brings the gripper near the base
    for q in joints:
        violation = checker.check_joint_path(q[None], 0.08, "free", allow_escape=False).violation
        distance_m = oracle.compute_clearances_m(q[None], 0.08, np.empty((0, 3)))[1]
        assert distance_m > 0.002 if violation is None else distance_m < 0.008
        violation_count += violation is not None
    assert violation_count > 10


def test_checker_with_point_between_waypoints_reports_finger():
    checker = build_checker(build_point_map([POINT_IN_FINGER_PATH_M]))
    joints = solve_sparse_path(ROBOT)
    assert all(checker.check_joint_path(q[None], 0.08, "free").violation is None for q in joints)
    assert checker.check_joint_path(joints, 0.08, "free").violation.part_link_index in (
        ROBOT.left_finger_link_index,
        ROBOT.right_finger_link_index,
    )


def test_fingers_outside_margin_report_clearance():
    obstacle_map = build_obstacle_map(ROBOT, build_cube_bounds(0.5, 0, 0.05))
    assert measure_clearance((0.5, 0, 0.2), (0.5, 0, 0.04), obstacle_map, 0.062) == pytest.approx(
        0.006, abs=0.0005
    )


def test_fingers_inside_margin_report_distance_and_position():
    obstacle_map = build_obstacle_map(ROBOT, build_cube_bounds(0.5, 0, 0.05))
    refusal = build_refusal((0.5, 0, 0.2), (0.5, 0, 0.04), obstacle_map, 0.058)
    assert (refusal.code, refusal.segment_name) == (RefusalCode.COLLISION, "move")
    assert "finger" in refusal.part_name
    assert float(refusal.amount_text.split()[0]) == pytest.approx(4, abs=0.5)
    assert abs(refusal.position_m[1]) == pytest.approx(0.025, abs=0.001)


def test_fingertips_2_mm_above_table_pass():
    assert measure_clearance((0.5, 0, 0.2), (0.5, 0, 0.011), ObstacleMap(ROBOT)) == pytest.approx(
        0.0021, abs=2e-4
    )


def test_fingertips_inside_table_margin_are_refused():
    assert build_refusal((0.5, 0, 0.2), (0.5, 0, 0.009), ObstacleMap(ROBOT)).code == RefusalCode.TABLE


def test_long_fingers_report_table_penetration():
    robot = build_robot(tool={"finger_length_m": 0.0939, "tcp_m": (0, 0, 0.1034)})
    assert build_refusal((0.5, 0, 0.2), (0.5, 0, 0.045), ObstacleMap(robot)).amount_text == "3.9 mm"


def test_point_below_wrist_camera_is_refused():
    refusal = build_refusal((0.5, 0, 0.35), (0.5, 0, 0.15), build_point_map([POINT_BELOW_CAMERA_M]))
    assert refusal.part_name == "wrist camera"


def test_point_below_absent_wrist_camera_passes():
    obstacle_map = build_point_map([POINT_BELOW_CAMERA_M], build_robot_without_tool_boxes())
    assert measure_clearance((0.5, 0, 0.35), (0.5, 0, 0.15), obstacle_map) > 0.005


def test_move_through_keep_out_box_is_refused_with_its_name():
    robot = build_robot(keep_out=[{"name": "mug", "min_m": (0.45, -0.02, 0), "max_m": (0.55, 0.02, 0.25)}])
    refusal = build_refusal((0.5, -0.25, 0.2), (0.5, 0.25, 0.2), ObstacleMap(robot))
    assert refusal.code == RefusalCode.KEEP_OUT
    assert "'mug'" in refusal.cause


@pytest.mark.parametrize("geometry_type", ["box", "cylinder"])
def test_move_through_drawn_shape_is_refused_with_its_name(geometry_type):
    assert (
        "'glass'" in build_refusal((0.5, -0.25, 0.2), (0.5, 0.25, 0.2), build_shape_map(geometry_type)).cause
    )


@pytest.mark.parametrize("geometry_type", ["box", "cylinder"])
def test_move_above_drawn_shape_reports_clearance(geometry_type):
    clearance_m = measure_clearance((0.5, -0.25, 0.22), (0.5, 0.25, 0.22), build_shape_map(geometry_type))
    assert clearance_m == pytest.approx(0.011, abs=0.001)


def test_move_leaving_workspace_reports_excess():
    refusal = build_refusal((0.4, 0.3, 0.3), (0.4, 0.47, 0.3), ObstacleMap(ROBOT))
    assert (refusal.code, refusal.amount_text) == (RefusalCode.WORKSPACE, "20.0 mm")


def test_start_outside_workspace_may_move_inward():
    assert check_move((0.4, 0.5, 0.3), (0.4, 0.48, 0.3), ObstacleMap(ROBOT)).violation is None


def test_start_outside_workspace_may_not_move_outward():
    assert build_refusal((0.4, 0.5, 0.3), (0.4, 0.51, 0.3), ObstacleMap(ROBOT)).code == RefusalCode.WORKSPACE


@pytest.mark.parametrize("gap_m", [0.003, 0.0, -0.002])
def test_start_in_contact_may_retreat(gap_m):
    start_z_m = CONTACT_HEIGHT_M + gap_m
    obstacle_map = build_obstacle_map(ROBOT, LARGE_CUBE)
    for goal_z_m in (0.3, start_z_m + 0.001):
        assert check_move((0.5, 0, start_z_m), (0.5, 0, goal_z_m), obstacle_map).violation is None


@pytest.mark.parametrize("gap_m", [0.003, 0.0, -0.002])
def test_start_in_contact_may_not_advance(gap_m):
    start_z_m = CONTACT_HEIGHT_M + gap_m
    refusal = build_refusal(
        (0.5, 0, start_z_m), (0.5, 0, start_z_m - 0.0005), build_obstacle_map(ROBOT, LARGE_CUBE)
    )
    assert refusal.code == RefusalCode.COLLISION


def test_retreat_into_another_obstacle_is_refused():
    obstacle_map = build_obstacle_map(ROBOT, LARGE_CUBE, ((0.45, 0.17, 0), (0.55, 0.2, 0.3)))
    assert build_refusal((0.5, 0, 0.16), (0.5, 0.2, 0.25), obstacle_map).code == RefusalCode.COLLISION


def test_retreat_from_deep_penetration_is_refused():
    assert (
        build_refusal((0.5, 0, 0.13), (0.5, 0, 0.3), build_obstacle_map(ROBOT, LARGE_CUBE)).code
        == RefusalCode.COLLISION
    )


def test_second_contact_after_escape_is_refused():
    # The finger starts 1 mm deep on one point, and later passes the other at the same depth.
    points = [(0.492, 0.047, 0.192), (0.535, 0.047, 0.1915)]
    assert check_move((0.5, 0, 0.2), (0.54, 0, 0.2), build_point_map(points[:1])).violation is None
    assert build_refusal((0.5, 0, 0.2), (0.6, 0, 0.2), build_point_map(points)).code == RefusalCode.COLLISION


@pytest.mark.parametrize(
    "points",
    [np.empty((0, 3)), np.tile([0.7, 0.3, 0.1], (5000, 1)), [[500.0, 0, 0], [0.7, 0.3, 0.1]]],
    ids=["empty", "duplicates", "out_of_range"],
)
def test_degenerate_cloud_off_path_reports_maximum_clearance(points):
    assert measure_clearance((0.4, 0, 0.3), (0.5, 0, 0.3), build_point_map(points)) == 0.05


def test_duplicate_points_on_path_are_refused():
    obstacle_map = build_point_map(np.tile([0.5, 0.045, 0.3], (5000, 1)))
    assert build_refusal((0.4, 0, 0.3), (0.5, 0, 0.3), obstacle_map).code == RefusalCode.COLLISION


def test_interpolate_joint_path_keeps_via_points_within_step_limit():
    via_points = ROBOT.arm.home_q + np.array([[0], [0.05], [0.05], [-0.3]])
    joints = interpolate_joint_path(via_points, 0.02)
    assert np.abs(np.diff(joints, axis=0)).max() <= 0.02 + 1e-12
    assert all((joints == via_point).all(axis=1).any() for via_point in via_points)
