"""The `posedeck check` command: validates straight moves or a joint trajectory, offline."""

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
    from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
    from backend.planning.moves_file import LinearMoveSpec
    from backend.planning.planner import MotionPlanner
    from backend.planning.trajectory_file import JointTrajectoryFile
    from backend.robot.model import RobotModel


@click.command("check")
@click.argument("input_path", metavar="MOVES.json|TRAJECTORY.csv", type=PATH_TYPE)
@obstacles_option
@cell_option
@moving_arm_option
@other_joints_option
@json_option
def check_command(
    input_path: Path,
    cloud_path: Path | None,
    cell: Path | None,
    manipulator: str,
    other_joints_text: str,
    as_json: bool,
) -> None:
    """Check straight moves, or a joint trajectory, against a point cloud. Moves nothing.

    Without --cell, the built-in cell is used, with no camera on the gripper. The exit status is 0 even if
    a move is refused.
    """
    from backend.perception.cloud_file import load_point_cloud
    from backend.planning.moves_file import load_moves_file
    from backend.planning.trajectory_file import TRAJECTORY_SUFFIXES, load_trajectory_file

    robot = load_offline_robot(cell, manipulator)
    resting_arms = build_resting_arms(robot, other_joints_text)
    trajectory = None
    if input_path.suffix.lower() in TRAJECTORY_SUFFIXES:
        trajectory = load_trajectory_file(input_path, robot)
        cloud = load_point_cloud(cloud_path)
        start_configurations = [(trajectory.joints[0].tolist(), trajectory.widths_m[0])]
    else:
        moves, cloud = load_moves_file(input_path, robot, cloud_path)
        start_configurations = [(move.start_q, move.width_m) for move in moves]

    from backend.collision.obstacle_map import ObstacleMap
    from backend.domain.proposal import MAX_CLEARANCE_M
    from backend.perception.cloud_self_filter import remove_robot_points
    from backend.planning.planner import MotionPlanner
    from backend.primitives.registry import PRIMITIVES

    points = remove_robot_points(robot, cloud, start_configurations)
    robot_point_count = len(cloud) - len(points)
    obstacle_map = ObstacleMap(robot)
    obstacle_map.add_points(points)
    snapshot = obstacle_map.snapshot.select_manipulator(robot.name, resting_arms)
    if trajectory:
        results = [_check_trajectory(robot, snapshot, trajectory)]
    else:
        planner = MotionPlanner(robot, PRIMITIVES)
        results = [_check_move(planner, snapshot, move, as_json) for move in moves]
    passed_count = sum(result["ok"] for result in results)
    if as_json:
        print_json(
            {
                "results": results,
                "passed": passed_count,
                "points": len(points),
                "robot_points": robot_point_count,
            }
        )
        return
    for index, result in enumerate(results):
        lower_bound_suffix = " or more" if result["clearance_mm"] == convert_to_mm(MAX_CLEARANCE_M) else ""
        result_text = (
            f"clear by {result['clearance_mm']:g} mm{lower_bound_suffix}" if result["ok"] else result["cause"]
        )
        click.echo(f"{index:>4}  {result['code']:<15}{result_text}")
    point_count_text = format_point_count(len(points), robot_point_count)
    click.echo(f"{passed_count} of {len(results)} moves pass, among {point_count_text}.")


def _check_trajectory(
    robot: RobotModel, snapshot: ObstacleMapSnapshot, trajectory: JointTrajectoryFile
) -> dict[str, Any]:
    from backend.planning.trajectory_check import check_trajectory

    check_result = check_trajectory(robot, snapshot, trajectory.joints, trajectory.widths_m)
    clearance_mm = None if check_result.clearance_m is None else convert_to_mm(check_result.clearance_m)
    fields = {"clearance_mm": clearance_mm, "waypoints": len(trajectory.joints)}
    if check_result.refusal is None:
        return {"ok": True, "code": "ok", **fields}
    line_number = trajectory.line_numbers[check_result.waypoint_index]
    cause = f"Line {line_number}: {check_result.refusal.cause}"
    return describe_refusal(check_result.refusal) | fields | {"line": line_number, "cause": cause}


def _check_move(
    planner: MotionPlanner, snapshot: ObstacleMapSnapshot, move: LinearMoveSpec, include_joints: bool
) -> dict[str, Any]:
    import numpy as np

    from backend.common.geometry import convert_quaternion_to_rotation, make_transform
    from backend.planning.request_validation import check_joint_configuration

    q = np.array(move.start_q)
    T_base_tcp = make_transform(move.position_m, convert_quaternion_to_rotation(move.quaternion_xyzw))
    refusal = check_joint_configuration(planner.robot, q) or planner.check_workspace(q, T_base_tcp, "move")
    clearance_m = None
    if refusal is None:
        check_result = planner.check_linear_move(q, move.width_m, T_base_tcp, snapshot)
        if check_result.violation is None:
            joints = check_result.path_kinematics.joints.round(8).tolist() if include_joints else None
            return {
                "ok": True,
                "code": "ok",
                "clearance_mm": convert_to_mm(check_result.clearance_m),
                "joints": joints,
            }
        refusal = check_result.violation.build_refusal("move")
        clearance_m = check_result.violation.compute_min_distance()
    return describe_refusal(refusal) | {
        "clearance_mm": None if clearance_m is None else convert_to_mm(clearance_m)
    }
