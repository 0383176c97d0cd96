"""Plans the poses of a calibration as one path, which the operator previews and approves once."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from backend.common.errors import Refusal
from backend.common.serialization import Array
from backend.domain.proposal import MotionRequest, PlannedPath, Proposal
from backend.planning.search_options import SearchOptions
from backend.proposals.request_checker import NO_DEPTH_REFUSAL
from backend.proposals.service import ProposalService


class CalibrationTour(NamedTuple):
    """A path through calibration poses. The keys of both mappings are pose numbers."""

    proposal: Proposal | None  # without an id; None if every pose was refused
    goals_q: dict[int, Array]  # in the order of the path
    refusals: dict[int, Refusal]


def format_segment_name(pose_number: int) -> str:
    """Return the name of the segments that lead to a pose."""
    return f"pose {pose_number}"


def plan_tour(
    proposal_service: ProposalService, requests: Mapping[int, MotionRequest], is_canceled: Callable[[], bool]
) -> CalibrationTour:
    """Plan `requests` in order, each from the goal of the previous one, and leave out those that fail."""
    snapshot = proposal_service.world_model.get_planning_snapshot()
    if not snapshot.has_depth:
        return CalibrationTour(None, {}, dict.fromkeys(requests, NO_DEPTH_REFUSAL))
    start_state = snapshot.start_state
    assert start_state is not None
    paths: dict[int, PlannedPath] = {}
    goals_q: dict[int, Array] = {}
    refusals: dict[int, Refusal] = {}
    for pose_number, request in requests.items():
        if is_canceled():
            break
        plan_result = proposal_service.planner.plan_motion(
            request, start_state, snapshot.obstacles, None, SearchOptions(True, is_canceled)
        )
        if isinstance(plan_result, Refusal):
            refusals[pose_number] = plan_result
            continue
        paths[pose_number] = plan_result
        goals_q[pose_number] = plan_result.segments[-1].joint_waypoints[-1]
        start_state = replace(start_state, q=goals_q[pose_number])
    if not paths:
        return CalibrationTour(None, {}, refusals)

    segments = tuple(
        replace(segment, name=format_segment_name(pose_number))
        for pose_number, path in paths.items()
        for segment in path.segments
    )
    final_request = MotionRequest(
        "joints",
        proposal_service.robot.compute_tcp_pose(start_state.q),
        q=start_state.q,
        label=f"{len(paths)} calibration pose{'s' * (len(paths) > 1)}",
        manipulator=proposal_service.robot.name,
    )
    proposal = Proposal(
        "",
        final_request,
        "operator",
        snapshot.observation_id,
        snapshot.start_state,
        replace(min(paths.values(), key=lambda path: path.clearance_m), segments=segments),
        None,
        proposal_service.speed,
        other_start_states=snapshot.other_start_states,
    )
    return CalibrationTour(proposal, goals_q, refusals)
