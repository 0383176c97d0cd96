"""Benchmark indexing a new cloud of 100,000 points and checking 64 paths against it."""

from backend.collision.obstacle_map import ObstacleMap
from backend.planning.planner import MotionPlanner
from backend.primitives.registry import PRIMITIVES
from benchmarks.speed._path_baseline import compare_with_frankik_baseline, generate_benchmark_input
from benchmarks.timing import BenchmarkResult
from tests.support.random_clutter import build_robot_without_tool_boxes


def run_benchmarks() -> list[BenchmarkResult]:
    """Time the index construction and the 64 path checks together."""
    robot = build_robot_without_tool_boxes()
    points, moves = generate_benchmark_input(robot)
    planner = MotionPlanner(robot, PRIMITIVES)

    def run_posedeck() -> None:
        obstacle_map = ObstacleMap(robot)
        obstacle_map.add_points(points)
        snapshot = obstacle_map.snapshot
        for move in moves:
            planner.check_linear_move(move.start_q, move.gripper_width_m, move.T_base_goal, snapshot)

    return [compare_with_frankik_baseline("fresh_scene_64", robot, run_posedeck)]
