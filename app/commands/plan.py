"""The `posedeck plan` command: plans around the obstacles of a point cloud, offline."""

import gc
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from app.cli_options import PATH_TYPE, cell_option, json_option, print_json
from app.moves_commands import (
    build_resting_arms,
    convert_to_mm,
    describe_refusal,
    format_point_count,
    load_offline_robot,
    moving_arm_option,
    obstacles_option,
    other_joints_option,
)

if TYPE_CHECKING:
    from backend.collision.obstacle_map import ObstacleMapSnapshot
    from backend.collision.resting_arms import RestingArm
    from backend.common.serialization import Array
    from backend.planning.moves_file import PlannedMoveSpec
    from backend.planning.planner import MotionPlanner


@click.command("plan")
@click.argument("moves_file", metavar="MOVES.json", type=PATH_TYPE)
@obstacles_option
@cell_option
@moving_arm_option
@other_joints_option
@json_option
def plan_command(
    moves_file: Path,
    cloud_path: Path | None,
    cell: Path | None,
    manipulator: str,
    other_joints_text: str,
    as_json: bool,
) -> None:
    """Plan moves around the obstacles of a point cloud. Moves nothing.

    Without --cell, the built-in cell is used, with no camera on the gripper. The exit status is 0 even if
    a move is refused.
    """
    from backend.planning.moves_file import load_planned_moves_file

    robot = load_offline_robot(cell, manipulator)
    resting_arms = build_resting_arms(robot, other_joints_text)
    moves, cloud = load_planned_moves_file(moves_file, robot, cloud_path)

    from app.core.kernel_compiler import compile_missing_kernels
    from backend.perception.cloud_self_filter import remove_robot_points
    from backend.planning.planner import MotionPlanner
    from backend.planning.warm_up import warm_up_search
    from backend.primitives.registry import PRIMITIVES

    compile_missing_kernels(("backend.collision", "backend.planning", "backend.robot"))
    planner = MotionPlanner(robot, PRIMITIVES)
    warm_up_search(planner)
    start_configurations = [(move.start_q, move.width_m) for move in moves]
    remove_robot_points(robot, cloud[:1], start_configurations[:1])  # loads its kernels
    gc.freeze()  # a full collection of numba's objects would take longer than a hundred queries
    start_s = time.perf_counter()
    points = remove_robot_points(robot, cloud, start_configurations)
    snapshot = prepare_point_cloud(planner, points, resting_arms)
    scene_ms = _compute_elapsed_ms(start_s)
    results = [plan_move(planner, snapshot, move, as_json) for move in moves]
    passed_count = sum(result["ok"] for result in results)
    if as_json:
        counts = {"passed": passed_count, "points": len(points), "robot_points": len(cloud) - len(points)}
        print_json({"scene_ms": scene_ms, "results": results, **counts})
        return
    for index, result in enumerate(results):
        result_text = f"{result['length_rad']:.2f} rad long" if result["ok"] else result["cause"]
        click.echo(f"{index:>4}  {result['code']:<15}{result['planning_ms']:>8.1f} ms  {result_text}")
    click.echo(
        f"{passed_count} of {len(results)} moves are planned, among "
        f"{format_point_count(len(points), len(cloud) - len(points))} that took {scene_ms:.1f} ms to index."
    )


def prepare_point_cloud(
    planner: MotionPlanner, points: Array, resting_arms: tuple[RestingArm, ...] = ()
) -> ObstacleMapSnapshot:
    """Index those of the (N, 3) `points` that can affect a path of the robot with an empty gripper."""
    from backend.collision.obstacle_map import ObstacleMap
    from backend.collision.robot_model import get_collision_model
    from backend.domain.proposal import MAX_CLEARANCE_M

    robot = planner.robot
    obstacle_map = ObstacleMap(robot)
    range_m = max(MAX_CLEARANCE_M, robot.cell.limits.margin_m)
    obstacle_map.add_points(points, get_collision_model(robot).max_reach_m + range_m)
    snapshot = obstacle_map.snapshot.select_manipulator(robot.name, resting_arms)
    planner.prepare_scene(snapshot)
    return snapshot


def plan_move(
    planner: MotionPlanner, snapshot: ObstacleMapSnapshot, move: PlannedMoveSpec, include_joints: bool
) -> dict[str, Any]:
    """Plan `move`, and return its entry of `results`."""
    import numpy as np

    from backend.common.errors import RefusedError
    from backend.common.geometry import convert_quaternion_to_rotation, flip_grasp, make_transform
    from backend.domain.proposal import MotionRequest, StartState
    from backend.planning.search.smoothing import compute_path_length
    from backend.planning.search_refusals import find_search_failure

    start_s = time.perf_counter()
    goals = []  # index of the goal in the move, whether it is flipped, and its request
    for goal_index, goal in enumerate((move, *move.alternatives)):
        if goal.position_m is None or goal.quaternion_xyzw is None:
            goals.append((goal_index, False, MotionRequest("joints", np.eye(4), q=np.array(goal.goal_q))))
            continue
        T_base_tcp = make_transform(goal.position_m, convert_quaternion_to_rotation(goal.quaternion_xyzw))
        goals.append((goal_index, False, MotionRequest("move", T_base_tcp)))
        if move.allow_flip:
            goals.append((goal_index, True, MotionRequest("move", flip_grasp(T_base_tcp))))
    start_state = StartState(np.array(move.start_q), move.width_m)
    try:
        index, _, (checked_segment,) = planner.find_segments(
            [request for _, _, request in goals], start_state, snapshot, None
        )
    except RefusedError as error:
        # A refusal without a search failure concerns the goal's range, joint limits or workspace.
        return {
            "planning_ms": _compute_elapsed_ms(start_s),
            "failure": find_search_failure(error) or "goal",
        } | (describe_refusal(error.refusal))
    planning_ms = _compute_elapsed_ms(start_s)
    joints = checked_segment.segment.joint_waypoints
    return {
        "ok": True,
        "code": "ok",
        "planning_ms": planning_ms,
        "goal_index": goals[index][0],
        "flipped": goals[index][1],
        "length_rad": round(compute_path_length(joints), 4),
        "clearance_mm": convert_to_mm(checked_segment.clearance_m),
        "joints": joints.round(8).tolist() if include_joints else None,
    }


def _compute_elapsed_ms(start_s: float) -> float:
    return round((time.perf_counter() - start_s) * 1000, 3)
