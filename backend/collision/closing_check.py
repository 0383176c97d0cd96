"""Check the remainder of a grip's closing motion, which the fingers make if they miss their object."""

import functools

import numpy as np

from backend.collision.checker import CollisionChecker, PathCheckResult
from backend.collision.obstacles import ObstacleSet, StaticObstacles
from backend.collision.resting_arms import ArmObstacles
from backend.collision.robot_model import RobotCollisionModel, get_collision_model
from backend.collision.sphere_tree import build_sphere_tree
from backend.common.serialization import Array
from backend.domain.proposal import MAX_CLEARANCE_M
from backend.robot.model import RobotModel


def check_full_closure(
    checker: CollisionChecker, T_base_tcp: Array, grip_width_m: float
) -> PathCheckResult | None:
    """Check pads that advance as they close from `grip_width_m` to zero, against the static obstacles.

    Return None if the pads do not advance. Measured points are omitted, since the target hides this space.
    """
    robot = checker.collision_model.robot
    if robot.gripper.linkage is None:
        return None
    return check_static_closure(
        robot, checker.obstacles.static_obstacles, T_base_tcp, grip_width_m, checker.obstacles.arm_obstacles
    )


def check_static_closure(
    robot: RobotModel,
    static_obstacles: StaticObstacles | None,
    T_base_tcp: Array,
    width_m: float,
    arm_obstacles: ArmObstacles | None,
) -> PathCheckResult:
    """Check the gripper at `T_base_tcp` as it closes from `width_m` to zero."""
    static_checker = _get_static_checker(get_collision_model(robot), static_obstacles, arm_obstacles)
    result = static_checker.check_gripper_path(np.array([T_base_tcp] * 2), width_m, "gripping", 0.0)
    return result._replace(clearance_m=MAX_CLEARANCE_M)  # the clearance of a path is that of its plan


@functools.lru_cache(maxsize=4)
def _get_static_checker(
    collision_model: RobotCollisionModel,
    static_obstacles: StaticObstacles | None,
    arm_obstacles: ArmObstacles | None,
) -> CollisionChecker:
    obstacles = ObstacleSet(
        build_sphere_tree(np.empty((0, 3), np.float32)), None, static_obstacles, None, arm_obstacles
    )
    return CollisionChecker(collision_model, obstacles, None, is_recheck=False)
