"""Benchmark one straight move of 100 waypoints: IK, self-collision and collision with an indexed cloud."""

from backend.collision.obstacle_map import ObstacleMap
from backend.planning.planner import MotionPlanner
from backend.primitives.registry import PRIMITIVES
from benchmarks.speed._path_baseline import compare_with_frankik_baseline, generate_benchmark_input
from benchmarks.timing import BenchmarkResult
from tests.support.random_clutter import build_robot_without_tool_boxes


def run_benchmarks() -> list[BenchmarkResult]:
    """Time one path check, excluding index construction."""
    robot = build_robot_without_tool_boxes()
    points, moves = generate_benchmark_input(robot)
    planner = MotionPlanner(robot, PRIMITIVES)
    obstacle_map = ObstacleMap(robot)
    obstacle_map.add_points(points)
    snapshot = obstacle_map.snapshot

    def run_posedeck() -> None:
        for move in moves:
            planner.check_linear_move(move.start_q, move.gripper_width_m, move.T_base_goal, snapshot)

    return [compare_with_frankik_baseline("path_check", robot, run_posedeck, items_per_call=len(moves))]
