"""Proposes the move back along the path that an arm has executed."""

from contextlib import suppress
from dataclasses import replace

from backend.common.errors import RefusedError
from backend.domain.proposal import Author, MotionRequest, Proposal
from backend.supervisor.execution_context import ExecutionContext


def create_retract_proposal(context: ExecutionContext, author: Author, distance_m: float | None) -> Proposal:
    """Propose a move back by `distance_m`, or to the last clear position. May raise `RefusedError`."""
    service = context.proposal_service
    joints = context.path_history.compute_retract_joints(
        context.sensor_reader.get_robot_state()[0].q, distance_m
    )
    request = MotionRequest(
        "retract", service.robot.compute_tcp_pose(joints[-1]), label="retract", retract_joints=joints
    )
    with suppress(RefusedError):  # a target that has since moved is an ordinary obstacle
        target_id = context.path_history.target_id
        return service.create_proposal(replace(request, target_id=target_id), author)
    return service.create_proposal(request, author)
