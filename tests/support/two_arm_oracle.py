"""Comparison of planned paths with the mesh oracle, on seeded moves of one arm toward another.

The oracle works in each arm's own base frame, so it shares neither the mounting nor the obstacles with the
planner.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from backend.collision.obstacle_map import ObstacleMap
from backend.collision.resting_arms import RestingArm
from backend.collision.robot_model import get_collision_model
from backend.common.errors import RefusedError
from backend.common.geometry import R_DOWN, make_transform, transform_points
from backend.common.refusal_codes import RefusalCode
from backend.config.base import AxisAlignedBox
from backend.config.cell import CellConfig, load_cell
from backend.config.manipulator import BasePose
from backend.devices.sensor_data import Observation
from backend.domain.proposal import AttachedObject, MotionRequest, StartState
from backend.domain.selection import DrawnShape
from backend.perception.objects.drawn_shapes import create_shape_selection
from backend.planning.goal_configurations import find_ik_solutions
from backend.planning.planner import MotionPlanner
from backend.planning.search_options import SearchOptions
from backend.primitives.registry import PRIMITIVES
from backend.robot.model import RobotModel
from tests.support.mesh_oracle import MeshOracle

_POINT_SPACING_M = 0.006
_COLLISION_DISTANCE_M = 0.01  # covers the spacing of the points, and that of the oracle's poses
_MAX_DISTANCE_M = 0.022
_ROD_SIZE_M = np.array([0.3, 0.03, 0.03])  # in TCP axes
_ROD_CENTER_M = np.array([0.08, 0.0, 0.01])


def build_layouts() -> dict[str, CellConfig]:
    """Return cells whose arms are side by side, opposed, and of different kinds at an angle."""

    def build_cell(first_tables, second_tables):
        manipulators = {"first": first_tables, "second": second_tables}
        workspace = {"min_m": (-0.4, -0.9, 0), "max_m": (1.2, 0.9, 1)}
        return CellConfig.model_validate(
            {"name": "pair", "workspace": workspace, "manipulators": manipulators}
        )

    panda = {"arm": {"kind": "mujoco"}}
    ur5 = {"arm": {"kind": "mujoco", "model": "ur5"}, "gripper": {"model": "robotiq_2f85"}}
    angled_base = {"position_m": (0.6, -0.7, 0.1), "yaw_deg": 110, "roll_deg": 2, "pitch_deg": -1}
    return {
        "dual-panda": load_cell(Path("dual-panda")),
        "opposed": build_cell(panda, panda | {"base": {"position_m": (1.0, 0, 0), "yaw_deg": 180}}),
        "angled": build_cell(panda, ur5 | {"base": angled_base}),
    }


@dataclass
class ArmToArmStatistics:
    """Results of planned moves. Distances are between the moving arm and the resting one."""

    move_count: int = 0
    accepted_count: int = 0
    colliding_accepted_count: int = 0
    near_accepted_count: int = 0  # within `_MAX_DISTANCE_M`
    min_accepted_distance_mm: float = np.inf
    refusal_counts: Counter[str] = field(default_factory=Counter)


class _OracleArm:
    """The meshes of one arm in its own base frame, with or without a rod in its gripper."""

    def __init__(self, robot: RobotModel, has_rod: bool):
        base = robot.cell.base
        rotation = Rotation.from_euler("ZYX", [base.yaw_deg, base.pitch_deg, base.roll_deg], degrees=True)
        self.T_world_base = make_transform(base.position_m, rotation.as_matrix())
        center_m = robot.T_hand_tcp[:3, 3] + _ROD_CENTER_M
        rod = AxisAlignedBox(min_m=tuple(center_m - _ROD_SIZE_M / 2), max_m=tuple(center_m + _ROD_SIZE_M / 2))
        tool = robot.cell.tool.model_copy(update={"boxes": (*robot.end_effector_boxes, *[rod] * has_rod)})
        self._robot = RobotModel(
            robot.cell.model_copy(update={"base": BasePose(), "tool": tool, "table_z_m": -9})
        )
        self._oracle = MeshOracle(self._robot, _MAX_DISTANCE_M, checks_self_collision=False)
        self._part_points = [_sample_triangles(part.vertices[part.faces]) for part in self._robot.parts]

    def compute_surface_points(self, state: StartState):
        link_poses = self.T_world_base @ self._robot.compute_link_poses(state.q, state.width_m)
        parts = zip(self._robot.parts, self._part_points, strict=True)
        return np.concatenate(
            [transform_points(link_poses[part.link_index], points) for part, points in parts]
        )

    def compute_distance_m(self, joints, width_m, points):
        local_points = transform_points(np.linalg.inv(self.T_world_base), points)
        return self._oracle.compute_clearances_m(joints, width_m, local_points)[0]


def compare_arms_with_oracle(
    cell: CellConfig, seeds: range, accepted_per_seed: int, ignores_resting_arm: bool = False
) -> ArmToArmStatistics:
    """For each seed, pose one arm and plan moves of the other until `accepted_per_seed` have a path.

    A move continues from the end of the previous one. `ignores_resting_arm` is the negative control.
    """
    robots = list(RobotModel(cell).cell_robots.values())
    arms = {
        (robot.name, has_rod): _OracleArm(robot, has_rod) for robot in robots for has_rod in (False, True)
    }
    center_m = np.mean([robot.T_world_base @ (0.45, 0, 0.3, 1) for robot in robots], axis=0)[:3]
    statistics = ArmToArmStatistics()
    for seed in seeds:
        rng = np.random.default_rng(seed)
        robot, other_robot = robots[:: 1 if seed % 2 else -1]
        has_rod, other_has_rod = (rng.random(2) < 0.4).tolist()
        arm = arms[robot.name, has_rod]
        state = _build_state(robot, robot.arm.home_q, has_rod, rng)
        while True:
            other_q = _sample_joints(other_robot, center_m + rng.uniform(-0.15, 0.15, 3), rng)
            if other_q is not None:
                other_state = _build_state(other_robot, other_q, other_has_rod, rng)
                points = arms[other_robot.name, other_has_rod].compute_surface_points(other_state)
                if arm.compute_distance_m(state.q[None], state.width_m, points) >= _MAX_DISTANCE_M:
                    break
        resting_arms = () if ignores_resting_arm else (RestingArm(other_robot.name, other_state),)
        snapshot = ObstacleMap(robot).snapshot.select_manipulator(robot.name, resting_arms)
        link_positions_m = other_robot.compute_link_poses(other_q)[3:, :3, 3]
        planner = MotionPlanner(robot, PRIMITIVES)
        final_count = statistics.accepted_count + accepted_per_seed
        final_move_count = statistics.move_count + 500 * accepted_per_seed
        shortened_request = None
        while statistics.accepted_count < final_count and statistics.move_count < final_move_count:
            goal_m = rng.choice(link_positions_m) + rng.normal(0, 0.15, 3)
            request = shortened_request or _sample_request(robot, state, goal_m, rng)
            shortened_request = None
            if request is None:
                continue
            statistics.move_count += 1
            try:
                options = SearchOptions(is_thorough=rng.random() < 0.1)
                checked_segments = planner.find_segments([request], state, snapshot, None, options)[2]
            except RefusedError as error:
                statistics.refusal_counts[error.refusal.code.value] += 1
                if error.refusal.code == RefusalCode.OTHER_ARM and request.is_straight:
                    shortened_request = _shorten_line(robot, state, request)
                continue
            joints = np.concatenate([checked.segment.joint_waypoints for checked in checked_segments])
            distance_m = arm.compute_distance_m(joints, state.width_m, points)
            statistics.accepted_count += 1
            statistics.colliding_accepted_count += distance_m < _COLLISION_DISTANCE_M
            statistics.near_accepted_count += distance_m < _MAX_DISTANCE_M
            statistics.min_accepted_distance_mm = min(statistics.min_accepted_distance_mm, distance_m * 1000)
            if distance_m >= _COLLISION_DISTANCE_M:
                state = replace(state, q=joints[-1])
    return statistics


def _sample_triangles(corners):
    """Return points on the (F, 3, 3) triangles, one in each voxel that is half of `_POINT_SPACING_M` wide."""
    step_counts = np.ceil(np.linalg.norm(corners - np.roll(corners, 1, 1), axis=2).max(1) / _POINT_SPACING_M)
    point_sets = []
    for count in np.unique(step_counts).astype(int).clip(1).tolist():
        weights = [(i, j, count - i - j) for i in range(count + 1) for j in range(count + 1 - i)]
        point_sets.append((np.array(weights) / count @ corners[step_counts == count]).reshape(-1, 3))
    points = np.concatenate(point_sets).astype(np.float32)
    voxel_keys = np.floor(points / (_POINT_SPACING_M / 2)).astype(np.int64) @ [1, 1 << 20, 1 << 40]
    return points[np.unique(voxel_keys, return_index=True)[1]]


def _build_state(robot, q, has_rod, rng):
    if not has_rod:
        return StartState(q, rng.uniform(0, robot.gripper.max_width_m))
    T_base_tcp = make_transform((0.5, 0, 0.02), R_DOWN)
    shape = DrawnShape(robot.name, "box", "target", transform_points(T_base_tcp, _ROD_CENTER_M), _ROD_SIZE_M)
    selection = create_shape_selection(robot.name, shape, Observation("o1", 0.0, ()))
    return StartState(q, _ROD_SIZE_M[1], AttachedObject(selection, T_base_tcp, _ROD_SIZE_M[1]))


def _sample_pose(position_m, rng):
    rotation = Rotation.from_euler("xyz", [*rng.normal(0, 0.5, 2), rng.uniform(-np.pi, np.pi)])
    return make_transform(position_m, rotation.as_matrix() @ R_DOWN)


def _sample_joints(robot, position_m, rng):
    T_base_tcp = _sample_pose(position_m, rng)
    solutions = find_ik_solutions(
        get_collision_model(robot), robot.arm.home_q, T_base_tcp, is_near_only=False
    )
    return solutions[rng.integers(min(len(solutions), 3))].q if solutions else None


def _shorten_line(robot, state, request):
    """Return `request` 15 mm shorter, so that repeated refusals find the limit of what is accepted."""
    offset_m = (request.T_base_tcp - robot.compute_tcp_pose(state.q))[:3, 3]
    if (length_m := np.linalg.norm(offset_m)) < 0.03:
        return None
    return replace(request, T_base_tcp=make_transform(-0.015 * offset_m / length_m) @ request.T_base_tcp)


def _sample_request(robot, state, position_m, rng):
    """Return a straight, a planned or a joint-space move to `position_m`, or None if it is out of reach."""
    bounds = robot.cell.tcp_bounds
    position_m = np.clip(
        position_m, np.add(bounds.min_m, (0.01, 0.01, 0.08)), np.subtract(bounds.max_m, 0.01)
    )
    if (kind := rng.integers(3)) == 0:
        T_base_tcp = make_transform(position_m, robot.compute_tcp_pose(state.q)[:3, :3])
        return MotionRequest("move", T_base_tcp, is_straight=True)
    if kind == 1:
        return MotionRequest("move", _sample_pose(position_m, rng))
    q = _sample_joints(robot, position_m, rng)
    return None if q is None else MotionRequest("joints", robot.compute_tcp_pose(q), q=q)
