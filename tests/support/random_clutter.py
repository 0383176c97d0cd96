"""Seeded clutter point clouds and straight moves, for collision checker tests and benchmarks."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from backend.common.geometry import (
    R_DOWN,
    compute_pose_error,
    make_axis_rotation,
    make_rpy_rotation,
    make_transform,
)
from backend.common.serialization import Array
from backend.config.cell import CellConfig, load_cell
from backend.robot.model import RobotModel
from tests.support.reference_ik import build_seed_configuration, solve_reference_ik

WORKSPACE_MIN_M = np.array([0.25, -0.42, 0.02])
WORKSPACE_MAX_M = np.array([0.75, 0.42, 0.55])


@dataclass(frozen=True)
class StraightMove:
    """A straight TCP move from a joint configuration to a goal pose."""

    start_q: Array
    T_base_goal: Array
    gripper_width_m: float


def build_robot_without_tool_boxes(
    cell_path: Path | None = None, **end_effector_fields: object
) -> RobotModel:
    """Build the robot of a cell, by default the built-in one, with no extra end effector collision boxes."""
    tool_table = {"boxes": ()} | end_effector_fields
    return RobotModel(CellConfig.model_validate(load_cell(cell_path).model_dump() | {"tool": tool_table}))


def sample_clutter_points(rng: np.random.Generator, point_count: int, table_fraction: float = 0.0) -> Array:
    """Sample a (point_count, 3) cloud of clutter with 0.5 mm of noise.

    Boxes, cylinders and a pole stand on the table; a plate, a wire and isolated points float above it.
    """
    sizes = [rng.uniform(0.03, (0.12, 0.12, 0.2)) for _ in range(10)]
    sizes += [(0.01, 0.01, rng.uniform(0.2, 0.6)), (0.2, 0.15, 0.002), (0.3, 0.001, 0.001)]
    areas = np.array([x * y + y * z + z * x + 0.001 for x, y, z in sizes])
    table_point_count = int(point_count * table_fraction)
    point_clouds = [
        rng.uniform((0.15, -0.6, 0), (1.0, 0.6, 0), (table_point_count, 3)),
        rng.uniform(WORKSPACE_MIN_M, WORKSPACE_MAX_M, (3, 3)),
    ]
    points_per_object = rng.multinomial(point_count - table_point_count - 3, areas / areas.sum())
    for index, (size, object_point_count) in enumerate(zip(np.array(sizes), points_per_object, strict=True)):
        points = rng.uniform(-0.5, 0.5, (object_point_count, 3))
        face_axes = rng.choice(3, object_point_count, p=(1 / size) / (1 / size).sum())
        points[np.arange(object_point_count), face_axes] = rng.choice((-0.5, 0.5), object_point_count)
        if index % 3 == 1:
            points[:, :2] *= 0.5 / np.maximum(np.linalg.norm(points[:, :2], axis=1, keepdims=True), 0.5)
        center = rng.uniform(WORKSPACE_MIN_M, WORKSPACE_MAX_M)
        center[2] = size[2] / 2 if index <= 10 else center[2]
        point_clouds.append(points * size @ make_axis_rotation((0, 0, 1), rng.uniform(0, math.pi)) + center)
    return np.concatenate(point_clouds) + rng.normal(0, 0.0005, (point_count, 3))


def sample_straight_move(
    robot: RobotModel, rng: np.random.Generator, length_m: float | None = None
) -> StraightMove:
    """Sample a move from a random configuration, tilted by up to about 60°, to a goal biased low."""
    max_width_m = robot.gripper.max_width_m
    while True:
        T_base_start, T_base_goal = (_sample_pose(rng) for _ in range(2))
        T_base_goal[:3, :3] = T_base_start[:3, :3] @ make_rpy_rotation(*rng.normal(0, (0.2, 0.2, 0.5)))
        goal_height_m = (T_base_goal[2, 3] - WORKSPACE_MIN_M[2]) * rng.uniform(0.1, 1)
        T_base_goal[2, 3] = WORKSPACE_MIN_M[2] + goal_height_m
        displacement_m = T_base_goal[:3, 3] - T_base_start[:3, 3]
        distance_m = float(np.linalg.norm(displacement_m))
        move_length_m = length_m or min(rng.uniform(0.02, 0.5), distance_m)
        T_base_goal[:3, 3] = T_base_start[:3, 3] + displacement_m * move_length_m / distance_m
        if (T_base_goal[:3, 3] < WORKSPACE_MIN_M).any() or (T_base_goal[:3, 3] > WORKSPACE_MAX_M).any():
            continue
        seed_q = build_seed_configuration(robot, T_base_start, last_joint_rad=rng.uniform(-2.6, 2.6))
        q = solve_reference_ik(robot, T_base_start, seed_q)
        if q is None:
            continue
        if (q > robot.joint_limits.lower + 0.05).all() and (q < robot.joint_limits.upper - 0.05).all():
            return StraightMove(q, T_base_goal, rng.choice((max_width_m, rng.uniform(0, max_width_m))))


def interpolate_line_poses(T_base_start: Array, T_base_goal: Array) -> Array:
    """Interpolate (N, 4, 4) poses along a straight line, at most 3 mm and 0.025 rad apart."""
    distance_m, angle_rad = compute_pose_error(T_base_start, T_base_goal)
    fractions = np.linspace(0, 1, math.ceil(max(distance_m / 0.003, angle_rad / 0.025, 1) - 1e-6) + 1)
    poses = np.tile(np.eye(4), (len(fractions), 1, 1))
    poses[:, :3, :3] = Slerp([0, 1], Rotation.from_matrix([T_base_start[:3, :3], T_base_goal[:3, :3]]))(
        fractions
    ).as_matrix()
    poses[:, :3, 3] = T_base_start[:3, 3] + fractions[:, None] * (T_base_goal[:3, 3] - T_base_start[:3, 3])
    return poses


def _sample_pose(rng: np.random.Generator) -> Array:
    rotation = make_rpy_rotation(*rng.normal(0, 0.35, 2), rng.uniform(-math.pi, math.pi))
    return make_transform(rng.uniform(WORKSPACE_MIN_M, WORKSPACE_MAX_M), R_DOWN @ rotation)
