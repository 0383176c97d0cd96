"""Moves planned segments to where the previous segment has really ended."""

from collections.abc import Sequence
from dataclasses import replace

from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.collision.robot_model import get_collision_model
from backend.common.geometry import invert_transform
from backend.common.serialization import Array
from backend.domain.proposal import PathSegment, Proposal
from backend.domain.selection import Selection
from backend.planning.context import PlanningContext
from backend.planning.pose_paths import compute_tcp_poses, solve_pose_path
from backend.planning.speed_limits import add_speed_limits
from backend.robot.model import RobotModel


def rebase_segments(robot: RobotModel, segments: Sequence[PathSegment], q: Array) -> list[PathSegment]:
    """Return `segments` moved rigidly so that they start at `q`. Raise `RefusedError` if out of reach."""
    collision_model = get_collision_model(robot)
    T_base_planned = collision_model.compute_tcp_pose(segments[0].joint_waypoints[0])
    T_rebased_planned = collision_model.compute_tcp_pose(q) @ invert_transform(T_base_planned)
    rebased_segments = []
    for segment in segments:
        poses = T_rebased_planned @ compute_tcp_poses(collision_model, segment.joint_waypoints)
        joints = solve_pose_path(collision_model, segment.name, q, poses)
        rebased_segments.append(replace(segment, joint_waypoints=joints, tcp_positions_m=poses[:, :3, 3]))
        q = joints[-1]
    return rebased_segments


def update_speed_limits(
    robot: RobotModel,
    proposal: Proposal,
    snapshot: ObstacleMapSnapshot,
    target: Selection | None,
    segments: Sequence[PathSegment],
) -> list[PathSegment]:
    """Return changed `segments` of `proposal` with the speed limits that their new positions require."""
    start_state = proposal.start_state
    assert start_state is not None
    request = proposal.request
    # A part that was gripped at the start has moved by now, so it no longer slows the next segment.
    attached_object = start_state.attached_object and replace(start_state.attached_object, is_supported=False)
    context = PlanningContext(
        robot,
        request,
        replace(start_state, q=segments[0].joint_waypoints[0], width_m=segments[0].width_m),
        attached_object,
        snapshot,
        target,
        request.T_base_tcp[:3, 2],
        False,
    )
    if request.joint_path is None:  # otherwise the limits include the requested timing
        segments = [replace(segment, speed_limits_m_s=None) for segment in segments]
    return add_speed_limits(context, list(segments))
