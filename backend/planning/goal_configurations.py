"""The IK solutions of a goal pose on all branches, with the costs that rank them."""

import functools
from typing import NamedTuple

import numpy as np

from backend.collision.robot_model import RobotCollisionModel
from backend.common.serialization import Array
from backend.domain.proposal import MAX_CLEARANCE_M
from backend.robot.pose_ik import EXACT_ITERATION_COUNT, solve_pose_ik
from backend.robot.singularity import MIN_SINGULAR_VALUE, compute_min_singular_values, is_redundant

_NEAR_SEED_COUNT = 24
_GLOBAL_SEED_COUNT = 300
_NEAR_SEED_SPREAD_RAD = 0.6
_WRIST_JOINT_COUNT = 3
_MAX_NEAR_ARM_TRAVEL_RAD = 2.0  # of any joint before the wrist; more reconfigures the arm
_DUPLICATE_SOLUTION_RAD = 0.25
_LIMIT_RANGE_RAD = 0.3

# Each cost is the extra path length that is worth avoiding the worst case.
_LIMIT_COST_RAD = 1.0  # for each joint at its limit
_SINGULARITY_COST_RAD = 1.0
_CLEARANCE_COST_RAD = 1.0


class IkSolution(NamedTuple):
    """A configuration at the goal pose."""

    q: Array
    cost_rad: float  # for nearness to joint limits and singularities


def find_ik_solutions(
    collision_model: RobotCollisionModel, start_q: Array, T_base_tcp: Array, *, is_near_only: bool
) -> list[IkSolution]:
    """Return distinct solutions of `T_base_tcp`, sorted by their cost plus their distance from `start_q`.

    With six joints there are up to eight branches, and none is returned near a singularity. A joint whose
    range exceeds a turn stays near `start_q`. `is_near_only` omits solutions that reconfigure the shoulder
    or the elbow.
    """
    lower, upper = collision_model.joint_limits
    fractions = _get_seed_fractions(len(start_q))
    seeds = lower + (upper - lower) * fractions
    arm_joints = slice(0, -_WRIST_JOINT_COUNT)
    near_offsets = (2 * fractions[:_NEAR_SEED_COUNT, arm_joints] - 1) * _NEAR_SEED_SPREAD_RAD
    seeds[:_NEAR_SEED_COUNT, arm_joints] = start_q[arm_joints] + near_offsets
    seeds[:2] = start_q, collision_model.robot.arm.home_q
    if is_near_only:
        seeds = seeds[:_NEAR_SEED_COUNT]
    solutions, manipulabilities = solve_pose_ik(
        collision_model.kinematic_chain,
        collision_model.joint_limits,
        seeds,
        np.tile(T_base_tcp.astype(float), (len(seeds), 1, 1)),
        EXACT_ITERATION_COUNT,
        collision_model.joint_indices,
    )
    solutions = collision_model.robot.joint_limits.wrap_toward(solutions, start_q)
    is_usable = manipulabilities > 0
    if not is_redundant(len(start_q)):
        jacobians = collision_model.compute_kinematics(solutions, 0.0).jacobians
        is_usable[is_usable] = compute_min_singular_values(jacobians[is_usable]) >= MIN_SINGULAR_VALUE
    if is_near_only:
        is_usable &= (np.abs(solutions - start_q)[:, arm_joints] <= _MAX_NEAR_ARM_TRAVEL_RAD).all(axis=1)
    if not is_usable.any():
        return []
    solutions, manipulabilities = solutions[is_usable], manipulabilities[is_usable]
    limit_proximities = np.maximum(1 - np.minimum(solutions - lower, upper - solutions) / _LIMIT_RANGE_RAD, 0)
    costs_rad = _LIMIT_COST_RAD * (limit_proximities**2).sum(axis=1)
    costs_rad += _SINGULARITY_COST_RAD * (1 - manipulabilities / manipulabilities.max()) ** 2
    is_similar = np.abs(solutions[:, None] - solutions).max(axis=2) <= _DUPLICATE_SOLUTION_RAD
    is_duplicate = np.zeros(len(solutions), bool)
    distinct_solutions = []
    for index in np.argsort(costs_rad + np.linalg.norm(solutions - start_q, axis=1), kind="stable"):
        if not is_duplicate[index]:
            distinct_solutions.append(IkSolution(solutions[index], float(costs_rad[index])))
            is_duplicate |= is_similar[index]
    return distinct_solutions


def compute_clearance_cost(clearance_m: float) -> float:
    """Return the cost in radians of a goal configuration that is `clearance_m` from the nearest obstacle."""
    return _CLEARANCE_COST_RAD * (1 - clearance_m / MAX_CLEARANCE_M) ** 2


@functools.cache
def _get_seed_fractions(joint_count: int) -> Array:
    return np.random.default_rng(0).random((_NEAR_SEED_COUNT + _GLOBAL_SEED_COUNT, joint_count))
