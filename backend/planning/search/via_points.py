"""Via points that lift or retreat from the endpoints of a search. Most detours pass through them."""

import numpy as np

from backend.collision.robot_model import RobotCollisionModel
from backend.common.jit import compile_kernel
from backend.common.serialization import Array
from backend.robot.kinematics import TCP_FRAME_OFFSET, compute_tcp_frame
from backend.robot.pose_ik import solve_pose_ik

CHAIN_CONTINUATION = -1  # in place of an endpoint's index: the via point follows the one before it

_LIFT_OFFSETS_M = (0.08, 0.18, 0.3)
_RETREAT_OFFSETS_M = (0.06, 0.13, 0.22)
_MAX_RETREAT_AXIS_Z = -0.9  # a gripper that points further down retreats by lifting
_MAX_SEEDED_GOAL_COUNT = 4
_WORKSPACE_INSET_M = 0.02
_IK_ITERATION_COUNT = 4  # a via point need not be exact


def build_via_points(collision_model: RobotCollisionModel, endpoints: Array) -> tuple[Array, Array]:
    """Return chains of (V, J) configurations from the start and the best goals in `endpoints`.

    Also returns, for each via point, the index of the endpoint that it follows, or `CHAIN_CONTINUATION`.
    """
    chain = collision_model.kinematic_chain
    seeds, poses, via_endpoints = _compute_via_poses(
        chain, collision_model.workspace, endpoints[: 1 + _MAX_SEEDED_GOAL_COUNT]
    )
    # A pose out of reach leaves a configuration on the way to it, which serves as well.
    via_points, _ = solve_pose_ik(
        chain, collision_model.joint_limits, seeds, poses, _IK_ITERATION_COUNT, collision_model.joint_indices
    )
    return via_points, via_endpoints


@compile_kernel
def _compute_via_poses(chain: Array, workspace: Array, endpoints: Array) -> tuple[Array, Array, Array]:
    """Return the IK seeds, the TCP poses and the endpoint indices of the via points."""
    joint_count = endpoints.shape[1]
    capacity = len(endpoints) * (len(_LIFT_OFFSETS_M) + len(_RETREAT_OFFSETS_M))
    seeds = np.empty((capacity, joint_count))
    poses = np.zeros((capacity, 4, 4))
    via_endpoints = np.empty(capacity, np.int64)
    frames = np.zeros((joint_count + 2 + TCP_FRAME_OFFSET, 3, 4))
    frames[0, 0, 0] = frames[0, 1, 1] = frames[0, 2, 2] = 1.0
    T_base_tcp = frames[-1]
    count = 0
    for index in range(len(endpoints)):
        compute_tcp_frame(chain, endpoints[index], frames, joint_count, TCP_FRAME_OFFSET)
        for is_retreat in range(2 if T_base_tcp[2, 2] > _MAX_RETREAT_AXIS_Z else 1):
            for step, offset_m in enumerate(_RETREAT_OFFSETS_M if is_retreat else _LIFT_OFFSETS_M):
                via_endpoints[count] = CHAIN_CONTINUATION if step else index
                for joint in range(joint_count):
                    seeds[count, joint] = endpoints[index, joint]
                for row in range(3):
                    for column in range(3):
                        poses[count, row, column] = T_base_tcp[row, column]
                    direction = -T_base_tcp[row, 2] if is_retreat else 1.0 * (row == 2)
                    position_m = max(
                        T_base_tcp[row, 3] + direction * offset_m, workspace[0, row] + _WORKSPACE_INSET_M
                    )
                    poses[count, row, 3] = min(position_m, workspace[1, row] - _WORKSPACE_INSET_M)
                count += 1
    return seeds[:count], poses[:count], via_endpoints[:count]
