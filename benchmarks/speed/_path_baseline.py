"""The input of the path check benchmarks, and the client of their baseline's child process."""

import functools
import math
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np

from backend.common.geometry import invert_transform, make_axis_rotation, make_transform, transform_points
from backend.common.serialization import Array
from backend.robot.model import RobotModel
from benchmarks.timing import BenchmarkResult, compare_timed_workloads, measure_duration_s
from tests.support.mesh_oracle import MeshOracle
from tests.support.random_clutter import (
    StraightMove,
    interpolate_line_poses,
    sample_clutter_points,
    sample_straight_move,
)
from tests.support.reference_ik import solve_reference_path

_BASELINE_NAME = "frankik + MuJoCo + cKDTree"
_BASELINE_PYTHON_PATH = Path(__file__).parents[2] / ".venv-baseline" / "bin" / "python"
_BASELINE_SCRIPT_PATH = Path(__file__).with_name("_frankik_baseline.py")


@functools.cache
def generate_benchmark_input(robot: RobotModel) -> tuple[Array, list[StraightMove]]:
    """Return 100,000 points, and 64 solvable moves of 100 waypoints that start collision-free."""
    rng = np.random.default_rng(0)
    points = sample_clutter_points(rng, 100_000, table_fraction=0.5)
    oracle = MeshOracle(robot)
    moves: list[StraightMove] = []
    while len(moves) < 64:
        move = sample_straight_move(robot, rng, length_m=0.297)
        tcp_poses = interpolate_line_poses(robot.compute_tcp_pose(move.start_q), move.T_base_goal)
        if (
            len(tcp_poses) == 100
            and oracle.is_start_collision_free(move.start_q, move.gripper_width_m, points, 0.006)
            and solve_reference_path(robot, tcp_poses, move.start_q) is not None
        ):
            moves.append(move)
    return points, moves


def compare_with_frankik_baseline(
    name: str, robot: RobotModel, run_posedeck: Callable[[], object], items_per_call: int = 1
) -> BenchmarkResult:
    """Alternate `run_posedeck` with the baseline's workload `name`, both on `generate_benchmark_input`.

    The baseline times itself, so its durations exclude interprocess communication.
    """
    if not _BASELINE_PYTHON_PATH.exists():
        raise click.ClickException(f"{_BASELINE_PYTHON_PATH} does not exist. Run scripts/setup-baseline.")
    with tempfile.NamedTemporaryFile(suffix=".npz") as input_file:
        np.savez(input_file.name, allow_pickle=False, **_build_baseline_arrays(robot))
        command = [str(_BASELINE_PYTHON_PATH), "-I", str(_BASELINE_SCRIPT_PATH), input_file.name]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

            def measure_baseline_s() -> float:
                assert process.stdin is not None
                assert process.stdout is not None
                print(name, file=process.stdin, flush=True)
                if not (duration_text := process.stdout.readline()):
                    raise click.ClickException(f"The {name} baseline exited with status {process.wait()}.")
                return float(duration_text)

            return compare_timed_workloads(
                name,
                lambda: measure_duration_s(run_posedeck),
                _BASELINE_NAME,
                measure_baseline_s,
                items_per_call=items_per_call,
            )


def _build_baseline_arrays(robot: RobotModel) -> dict[str, Array]:
    """Return the benchmark input and the robot's geometry. Gripper meshes are fixed to the last arm link."""
    points, moves = generate_benchmark_input(robot)
    last_link_index = robot.arm.joint_count
    link_poses = robot.compute_link_poses(np.zeros(robot.arm.joint_count))
    parts = [part for part in robot.parts if not part.is_box]
    link_indices = [min(part.link_index, last_link_index) for part in parts]
    # 60 spheres in total: none for the base, 6 per arm link, 12 for the hand and 3 per finger.
    sphere_counts = [0, *[6] * robot.arm.joint_count, 12, 3, 3]
    T_hand_flange = make_transform(rotation=make_axis_rotation((0, 0, 1), math.pi / 4))
    arrays = {
        "points": points,
        "start_configurations": np.array([move.start_q for move in moves]),
        "goal_poses": np.array([move.T_base_goal for move in moves]),
        "T_tcp_flange": invert_transform(robot.T_hand_tcp) @ T_hand_flange,
        "T_parent_joint": robot.arm.T_parent_joint,
        "part_link_indices": np.array(link_indices),
        "part_sphere_counts": np.array([sphere_counts[part.link_index] for part in parts]),
    }
    for part_index, (part, link_index) in enumerate(zip(parts, link_indices, strict=True)):
        T_link_part = invert_transform(link_poses[link_index]) @ link_poses[part.link_index]
        arrays[f"part_{part_index}_vertices"] = transform_points(T_link_part, part.vertices.astype(float))
    return arrays
