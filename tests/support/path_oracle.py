"""Comparison of the collision checker with the mesh oracle, on seeded straight moves through clutter."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from backend.collision.checker import solve_linear_move
from backend.collision.obstacle_map import ObstacleMap
from backend.collision.robot_model import get_collision_model
from backend.common.geometry import compute_pose_error
from backend.planning.planner import MotionPlanner
from backend.primitives.registry import PRIMITIVES
from backend.robot.model import RobotModel
from tests.support.mesh_oracle import CONTACT_THRESHOLD_M, MeshOracle
from tests.support.random_clutter import (
    StraightMove,
    interpolate_line_poses,
    sample_clutter_points,
    sample_straight_move,
)
from tests.support.reference_ik import solve_reference_path

MOVES_PER_SCENE = 50
SAFE_CLEARANCE_M = 0.01

_POINT_COUNT = 20_000


@dataclass
class OracleComparisonStatistics:
    """Agreement between the checker and the oracle. A safe move has `SAFE_CLEARANCE_M` throughout."""

    move_count: int = 0
    accepted_count: int = 0
    colliding_accepted_count: int = 0
    safe_count: int = 0
    safe_refused_count: int = 0
    min_accepted_clearance_mm: float = np.inf
    # of the reported clearance, where the oracle's is below SAFE_CLEARANCE_M
    max_overestimate_mm: float = 0.0
    max_underestimate_mm: float = 0.0
    max_goal_error_mm: float = 0.0
    refusal_counts: Counter[str] = field(default_factory=Counter)


def compare_with_oracle(
    robot: RobotModel,
    seeds: range,
    moves_per_scene: int = MOVES_PER_SCENE,
    includes_near_links: bool = False,
    checks_refusals: bool = True,
) -> OracleComparisonStatistics:
    """Check random moves in one scene per seed, and compare each result with the oracle.

    Every move starts with at least 6 mm of clearance, because separate rules apply to a start in contact.
    """
    planner = MotionPlanner(robot, PRIMITIVES)
    oracle = MeshOracle(robot)
    if includes_near_links:
        oracle.include_near_links()
    statistics = OracleComparisonStatistics()
    for seed in seeds:
        rng = np.random.default_rng(seed)
        points = sample_clutter_points(rng, _POINT_COUNT)
        obstacle_map = ObstacleMap(robot)
        obstacle_map.add_points(points)
        for _ in range(moves_per_scene):
            move = sample_straight_move(robot, rng)
            while not oracle.is_start_collision_free(move.start_q, move.gripper_width_m, points, 0.006):
                move = sample_straight_move(robot, rng)
            check_result = planner.check_linear_move(
                move.start_q, move.gripper_width_m, move.T_base_goal, obstacle_map.snapshot
            )
            statistics.move_count += 1
            if check_result.violation is not None:
                statistics.refusal_counts[check_result.violation.build_refusal("move").code] += 1
                is_safe = checks_refusals and _has_safe_solution(robot, oracle, move, points)
                statistics.safe_count += is_safe
                statistics.safe_refused_count += is_safe
                continue
            environment_clearance_m, self_clearance_m = oracle.compute_clearances_m(
                check_result.path_kinematics.joints, move.gripper_width_m, points
            )
            statistics.accepted_count += 1
            statistics.colliding_accepted_count += (
                min(environment_clearance_m, self_clearance_m) < CONTACT_THRESHOLD_M
            )
            statistics.safe_count += min(environment_clearance_m, self_clearance_m) >= SAFE_CLEARANCE_M
            statistics.min_accepted_clearance_mm = min(
                statistics.min_accepted_clearance_mm, environment_clearance_m * 1000, self_clearance_m * 1000
            )
            if environment_clearance_m < SAFE_CLEARANCE_M:
                error_mm = (check_result.clearance_m - environment_clearance_m) * 1000
                statistics.max_overestimate_mm = max(statistics.max_overestimate_mm, error_mm)
                statistics.max_underestimate_mm = max(statistics.max_underestimate_mm, -error_mm)
            goal_error_m = compute_pose_error(
                robot.compute_tcp_pose(check_result.path_kinematics.joints[-1]), move.T_base_goal
            )[0]
            statistics.max_goal_error_mm = max(statistics.max_goal_error_mm, goal_error_m * 1000)
    return statistics


def _has_safe_solution(robot: RobotModel, oracle: MeshOracle, move: StraightMove, points: np.ndarray) -> bool:
    """Return whether the reference IK path or the unchecked Posedeck path keeps `SAFE_CLEARANCE_M`."""
    tcp_poses = interpolate_line_poses(robot.compute_tcp_pose(move.start_q), move.T_base_goal)
    planner_joints, violation = solve_linear_move(get_collision_model(robot), move.start_q, move.T_base_goal)
    joint_paths = [
        solve_reference_path(robot, tcp_poses, move.start_q),
        None if violation else planner_joints,
    ]
    return any(
        min(oracle.compute_clearances_m(joints, move.gripper_width_m, points)) >= SAFE_CLEARANCE_M
        for joints in joint_paths
        if joints is not None
    )
