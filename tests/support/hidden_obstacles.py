"""Random joint moves in which an arm link hits a fixed block that fills the only unobserved space."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from backend.collision.obstacle_map import ObstacleMap
from backend.collision.robot_model import get_collision_model
from backend.common.geometry import transform_points
from backend.config.base import AxisAlignedBox
from backend.domain.proposal import MotionRequest, PathSegment, PlannedPath, StartState
from backend.planning.contact_limits import compute_contact_threshold
from backend.planning.planner import MotionPlanner
from backend.planning.time_parameterization import parameterize_segment
from backend.primitives.registry import PRIMITIVES
from backend.robot.model import RobotModel
from hardware.sim.tasks.schema import TaskConfig, TaskObjectConfig
from tests.support.box_scenes import build_robot
from tests.support.simulator_harness import build_force_limits

BLOCK_SIZE_M = 0.06
CLEAR_ROBOT = build_robot(clear=[{"name": "all", "min_m": [-2, -2, -2], "max_m": [2, 2, 2]}])

_FRANKA_OFFSET_RANGE_RAD = [-1, -0.3, -1, -0.3, -1, 0, -1], [1, 1.3, 1, 1, 1, 1, 1]  # from home
_MIN_START_GAP_M = 0.025  # the simulator's convex hulls are larger than the meshes
_MIN_PENETRATION_M = 0.01


class HiddenObstacleCase(NamedTuple):
    """A block, and a segment that was planned without knowledge of it."""

    center_m: np.ndarray
    segment: PathSegment


def build_clear_boxes(center_m):
    """Return six boxes that cover all space but the block at `center_m`."""
    boxes = []
    for axis, is_above in itertools.product(range(3), (False, True)):
        bounds_m = np.array([[-2.0] * 3, [2.0] * 3])
        bounds_m[int(not is_above), axis] = center_m[axis] + (is_above - 0.5) * BLOCK_SIZE_M
        boxes.append(
            AxisAlignedBox(name=str(len(boxes)), min_m=bounds_m[0].tolist(), max_m=bounds_m[1].tolist())
        )
    return tuple(boxes)


def generate_case(seed, link, robot=CLEAR_ROBOT):
    """Return a random move in which `link` enters the block."""
    rng = np.random.default_rng([seed, link])
    collision_model = get_collision_model(robot)
    vertices_m = collision_model.parts[link].vertices
    offsets_m = np.array(list(itertools.product(np.linspace(-0.5, 0.5, 7) * BLOCK_SIZE_M, repeat=3)))
    joint_count = robot.arm.joint_count
    is_franka = robot.arm.name in ("panda", "fr3")
    offset_range_rad = _FRANKA_OFFSET_RANGE_RAD if is_franka else (-1, 1)
    while True:
        start_q = robot.arm.home_q + rng.uniform(*offset_range_rad, joint_count)
        goal_q = start_q + rng.uniform(-0.3, 0.3, joint_count)
        T_base_link = robot.compute_link_poses(goal_q)[link]
        center_m = transform_points(T_base_link, rng.choice(vertices_m)[None])[0] + rng.normal(0, 0.02, 3)
        # The scene is built with the arm at home.
        home_frames, start_frames, goal_frames = collision_model.compute_kinematics(
            np.array([robot.arm.home_q, start_q, goal_q]), 0.08
        ).link_frames
        if (
            center_m[2] < BLOCK_SIZE_M
            or collision_model.contains_points(home_frames, center_m + offsets_m, _MIN_START_GAP_M).any()
            or collision_model.contains_points(start_frames, center_m + offsets_m, _MIN_START_GAP_M).any()
            or not collision_model.contains_points(
                goal_frames, center_m + offsets_m, -_MIN_PENETRATION_M
            ).any()
        ):
            continue
        path = plan_joint_move(start_q, goal_q, build_clear_boxes(center_m), robot=robot)
        if isinstance(path, PlannedPath) and len(path.segments[0].joint_waypoints) < 50:  # not a detour
            return HiddenObstacleCase(center_m, path.segments[0])


def plan_joint_move(start_q, goal_q, clear_boxes, swept_joints=None, robot=CLEAR_ROBOT, **cell_overrides):
    """Plan without a camera, in a real cell with `clear_boxes`. A simulated cell would add its own."""
    cameras = {"wrist": {"kind": "realsense", "serial": "1", "mount": "wrist"}}  # for its collision shape
    cell_overrides = {"arm": {"kind": "franka", "host": "127.0.0.1"}, "cameras": cameras} | cell_overrides
    cell = build_robot(clear=[box.model_dump() for box in clear_boxes], **cell_overrides).cell
    if robot is not CLEAR_ROBOT:
        cell = robot.cell.model_copy(update={"arm": cell.arm, "clear": cell.clear})
    robot = RobotModel(cell, arm=robot.arm)
    request = MotionRequest("joints", robot.compute_tcp_pose(goal_q), q=goal_q)
    snapshot = ObstacleMap(robot).snapshot
    if swept_joints is not None:
        snapshot = replace(snapshot, swept_joints=swept_joints)
    return MotionPlanner(robot, PRIMITIVES).plan_motion(request, StartState(start_q, 0.08), snapshot, None)


def measure_impact(harness, case):
    """Run `case` at the highest speed. Return its end reason and the peak of the unfiltered contact force."""
    x_m, y_m, z_m = case.center_m.tolist()
    block = TaskObjectConfig(
        position_m=(x_m, y_m), height_m=z_m - BLOCK_SIZE_M / 2, size_m=(BLOCK_SIZE_M,) * 3, fixed=True
    )
    harness.ground_truth.reset_task(TaskConfig(instruction="-", objects={"block": block}), 0)
    harness.ground_truth.set_joint_positions(case.segment.joint_waypoints[0])
    harness.advance_time(0.05)
    harness.ground_truth.reset_force_peak()
    limits = harness.robot.cell.limits
    force_limits = build_force_limits(
        limits.unexpected_force_n, contact_force_n=compute_contact_threshold(limits)
    )
    harness.arm.execute_trajectory(parameterize_segment(harness.robot, case.segment, 1.0)[0], force_limits)
    return (
        harness.wait_for_motion_end().end_reason,
        harness.ground_truth.get_safety_metrics().force_peak.force_n,
    )
