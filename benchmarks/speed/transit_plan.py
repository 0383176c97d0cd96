"""Benchmark planning from home into a cluttered shelf: search, smoothing and Posedeck's exact check."""

import functools
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
from scipy.spatial.transform import Rotation

from app.commands.plan import plan_move, prepare_point_cloud
from backend.collision.checker import interpolate_joint_path
from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.common.geometry import make_transform
from backend.config.end_effector import EndEffectorConfig
from backend.planning.collision_context import CollisionContext
from backend.planning.goal_configurations import find_ik_solutions
from backend.planning.moves_file import PlannedMoveSpec
from backend.planning.planner import MotionPlanner
from backend.primitives.registry import PRIMITIVES
from benchmarks.planning_problems import Problem, sample_problem_cloud
from benchmarks.speed._roboplan_baseline import RoboplanPlanner, write_robot_urdf
from benchmarks.timing import BenchmarkResult, compare_with_baseline
from tests.support.box_scenes import build_robot

_PROBLEM_COUNT = 20
_MIN_GOAL_CLEARANCE_M = 0.01
_BASELINE_NAME = "RoboPlan RRT-Connect on exact boxes"
_R_FORWARD = np.array([[0.0, 0, 1], [0, -1, 0], [1, 0, 0]])


def run_benchmarks() -> list[BenchmarkResult]:
    """Return the medians over generated problems of each planner's time, excluding scene construction."""
    workspace = {"min_m": (-1.2, -1.2, -0.9), "max_m": (1.2, 1.2, 1.4)}
    robot = build_robot(table_z_m=-1.0, workspace=workspace, tool=EndEffectorConfig(boxes=()))
    planner = MotionPlanner(robot, PRIMITIVES)
    results = []
    lengths_rad = []
    with tempfile.TemporaryDirectory() as directory:
        urdf = write_robot_urdf(robot, Path(directory))
        for _, (problem, snapshot) in zip(range(_PROBLEM_COUNT), _iter_problems(planner), strict=False):
            move = PlannedMoveSpec(start_q=problem["start_q"], goal_q=problem["goal_q"])
            run_posedeck = functools.partial(plan_move, planner, snapshot, move, False)
            run_baseline = functools.partial(
                RoboplanPlanner(robot, urdf, problem).plan_path, np.array(move.start_q), np.array(move.goal_q)
            )
            result, vertices = run_posedeck(), run_baseline()
            if not result["ok"]:
                raise click.ClickException(f"transit_plan: {result['cause']}")
            if vertices is None:
                click.echo("transit_plan: RoboPlan does not solve one problem, which is left out.")
                continue
            lengths_rad.append(
                (result["length_rad"], np.linalg.norm(np.diff(vertices, axis=0), axis=1).sum())
            )
            results.append(compare_with_baseline("", run_posedeck, "", run_baseline, round_count=1))
    posedeck_rad, baseline_rad = np.mean(lengths_rad, axis=0)
    click.echo(f"transit_plan: mean length {posedeck_rad:.2f} rad, and {baseline_rad:.2f} rad for RoboPlan.")
    posedeck_ms = statistics.median(result.ours_ms for result in results)
    baseline_ms = statistics.median(result.baseline_ms for result in results)
    return [BenchmarkResult("transit_plan", posedeck_ms, _BASELINE_NAME, baseline_ms)]


def _iter_problems(planner: MotionPlanner) -> Iterator[tuple[Problem, ObstacleMapSnapshot]]:
    """Yield seeded problems with a valid goal in a shelf and a blocked direct path, with their clouds."""
    robot = planner.robot
    home_q = robot.arm.home_q
    width_m = robot.gripper.max_width_m
    rng = np.random.default_rng(0)
    while True:
        yaw_rotation = Rotation.from_euler("z", rng.uniform(-1.5, 1.5))
        front_m, floor_m = rng.uniform((0.5, 0.1), (0.62, 0.4))
        boxes = [((front_m + 0.2, 0, floor_m + 0.32 * level), (0.4, 0.9, 0.03)) for level in (-1, 0, 1)]
        boxes += [((front_m + 0.2, y, floor_m), (0.4, 0.03, 0.67)) for y in (-0.45, 0.45)]
        for depth_m, y in rng.uniform((0.05, -0.38), (0.3, 0.38), (4, 2)):
            boxes.append(((front_m + depth_m, y, floor_m + 0.085), (0.05, 0.05, 0.14)))
        obstacles = [
            {
                "type": "box",
                "dimensions_m": extents_m,
                "position_m": yaw_rotation.apply(center_m),
                "quaternion_xyzw": yaw_rotation.as_quat(),
            }
            for center_m, extents_m in boxes
        ]
        problem: Problem = {"start_q": home_q.tolist(), "obstacles": obstacles}
        snapshot = prepare_point_cloud(planner, sample_problem_cloud(problem))
        checker = CollisionContext(robot, snapshot, None, None).initial_checker
        # The fingers reach around the last small box.
        T_base_goal = make_transform(obstacles[-1]["position_m"], yaw_rotation.as_matrix() @ _R_FORWARD)
        for q, _ in find_ik_solutions(checker.collision_model, home_q, T_base_goal, is_near_only=True):
            endpoint_results = [
                checker.check_joint_path(end_q[None], width_m, "free") for end_q in (home_q, q)
            ]
            if all(
                result.violation is None and result.clearance_m >= _MIN_GOAL_CLEARANCE_M
                for result in endpoint_results
            ):
                if checker.check_joint_path(
                    interpolate_joint_path(np.array([home_q, q])), width_m, "free"
                ).violation:
                    yield problem | {"goal_q": q.tolist()}, snapshot
                break
