"""Inverse kinematics of single poses from many seed configurations, for any number of joints."""

import math

import numpy as np

from backend.common.jit import compile_kernel
from backend.common.serialization import Array
from backend.robot.kinematics import (
    GOAL_FRAME_OFFSET,
    IK_DAMPING,
    LIMIT_MARGIN_RAD,
    TCP_FRAME_OFFSET,
    apply_ik_step,
    compute_limit_repulsion,
    compute_tcp_frame,
)

EXACT_ITERATION_COUNT = 32

_COARSE_ITERATION_COUNT = 24  # these are strongly damped, and move away from the joint limits
_COARSE_DAMPING = 1e-3
_MAX_STEP_RAD = 0.4
_LIMIT_REPULSION_RAD = 0.15
_TOLERANCE = 1e-10


@compile_kernel
def solve_pose_ik(
    chain: Array,
    joint_limits: Array,
    seeds: Array,
    poses: Array,
    iteration_count: int,
    joint_indices: tuple[int, ...],
) -> tuple[Array, Array]:
    """Solve each of the (N, 4, 4) TCP `poses` by damped least squares from its row of `seeds`.

    Returns the (N, J) solutions within `joint_limits`, and their (N,) manipulabilities: 0 where it failed.
    An `iteration_count` below `EXACT_ITERATION_COUNT` gives approximate solutions.
    """
    joint_count = len(joint_indices)
    tcp_frame = joint_count + 1 + TCP_FRAME_OFFSET
    goal_frame = joint_count + 1 + GOAL_FRAME_OFFSET
    frames = np.zeros((goal_frame + 1, 3, 4))
    frames[0, 0, 0] = frames[0, 1, 1] = frames[0, 2, 2] = 1.0
    J = np.empty((6, joint_count))
    L = np.empty((6, 6))
    null_space_step = np.zeros(joint_count)
    error = np.empty(6)
    solutions = np.empty((len(seeds), joint_count))
    manipulabilities = np.zeros(len(seeds))
    for index in range(len(seeds)):
        q = solutions[index]
        for joint in range(joint_count):
            q[joint] = seeds[index, joint]
        for row in range(3):
            for column in range(4):
                frames[goal_frame, row, column] = poses[index, row, column]
        for iteration in range(iteration_count):
            is_coarse = iteration < _COARSE_ITERATION_COUNT
            for joint in range(joint_count if is_coarse else 0):
                repulsion = compute_limit_repulsion(joint_limits, joint, q[joint])
                null_space_step[joint] = _LIMIT_REPULSION_RAD * repulsion
            compute_tcp_frame(chain, q, frames, joint_count, TCP_FRAME_OFFSET)
            damping = _COARSE_DAMPING if is_coarse else IK_DAMPING
            residual = apply_ik_step(
                frames, q, null_space_step, J, L, error, joint_count, damping, _MAX_STEP_RAD
            )
            for joint in range(joint_count):
                lower = joint_limits[0, joint] + LIMIT_MARGIN_RAD
                upper = joint_limits[1, joint] - LIMIT_MARGIN_RAD
                if not lower <= q[joint] <= upper:  # take the nearest equivalent angle within the limits
                    turn_count = np.rint((q[joint] - (lower + upper) / 2) / math.tau)
                    q[joint] = min(max(q[joint] - turn_count * math.tau, lower), upper)
                    residual = np.inf
            if residual < _TOLERANCE:
                trace = 0.0
                determinant = 1.0
                for row in range(3):
                    determinant /= L[row, row] * L[3 + row, 3 + row]
                    for column in range(3):
                        trace += frames[tcp_frame, row, column] * frames[goal_frame, row, column]
                if trace > 0:  # the rotation error also vanishes at 180°
                    manipulabilities[index] = determinant
                break
    return solutions, manipulabilities
