"""Compile and load the kernels of the joint-space search, so that no query waits for them."""

import contextlib

import numpy as np

from backend.collision.obstacle_map import ObstacleMap
from backend.common.errors import RefusedError
from backend.domain.proposal import MotionRequest, StartState
from backend.planning.collision_context import CollisionContext
from backend.planning.joint_space_planner import QUICK_STAGES, JointSpacePlanner
from backend.planning.planner import MotionPlanner
from backend.planning.search.smoothing import compute_path_length

_SWING_RAD = 0.8


def warm_up_search(planner: MotionPlanner) -> None:
    """Plan around a point at the home pose, and into it."""
    robot = planner.robot
    home_q = robot.arm.home_q
    width_m = robot.gripper.max_width_m
    obstacle_map = ObstacleMap(robot)
    obstacle_map.add_points(robot.compute_hand_pose(home_q)[None, :3, 3])
    snapshot = obstacle_map.snapshot
    planner.prepare_scene(snapshot)
    start_q, goal_q = home_q + np.outer((-_SWING_RAD, _SWING_RAD), np.eye(len(home_q))[0])
    # The cell may forbid those poses, but a search from a configuration to itself always runs every kernel.
    checker = CollisionContext(robot, snapshot, None, None).initial_checker
    joint_planner = JointSpacePlanner(checker, width_m, start_q, start_q[None], [0.0], None)
    next(joint_planner.iter_paths(QUICK_STAGES, lambda: False), None)
    compute_path_length(np.array([start_q, goal_q]))
    T_base_goal = robot.compute_tcp_pose(goal_q)
    planner.check_linear_move(start_q, width_m, T_base_goal, snapshot)
    for request in (MotionRequest("move", T_base_goal), MotionRequest("joints", T_base_goal, q=home_q)):
        with contextlib.suppress(RefusedError):
            planner.find_segments([request], StartState(start_q, width_m), snapshot, None)
