"""Plans the short straight moves that run while a jog key is pressed."""

import math
from dataclasses import replace

import numpy as np

from backend.common.errors import Refusal, RefusedError, make_refused_error
from backend.common.geometry import Nudge
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.proposal import MotionRequest, PlannedPath, Proposal
from backend.events.commands import JointJog
from backend.planning.request_validation import validate_range
from backend.proposals.service import ProposalService
from backend.robot.model import RobotModel

JOG_SPEED = 0.06
_MAX_JOG_OFFSET = np.array([100.0] * 3 + [30.0] * 3)  # mm and degrees
_OFFSET_FRACTIONS = (1, 0.5, 0.2, 0.08, 0.03)
_MAX_JOINT_OFFSET_RAD = math.radians(15)
_DETOUR_REFUSAL = Refusal(
    RefusalCode.COLLISION,
    "Turning only this joint would pass too near an obstacle.",
    "Jog along x, y or z away from it first.",
)


def create_jog_proposal(proposal_service: ProposalService, step: Nudge | JointJog) -> tuple[Proposal, bool]:
    """Propose the longest valid move along `step`. Raise `RefusedError` if there is none.

    Also return whether the path was checked against the obstacle map. Without usable depth it is not, but
    all other checks still apply.
    """
    world_model = proposal_service.world_model
    world_model.capture_observation()
    snapshot = world_model.get_planning_snapshot()
    start_state = snapshot.start_state
    assert start_state is not None
    is_scene_checked = snapshot.has_depth
    obstacles = snapshot.obstacles if is_scene_checked else None
    for fraction in _OFFSET_FRACTIONS:
        request = _build_jog_request(world_model.robot, start_state.q, step, fraction)
        plan_result = proposal_service.planner.plan_jog(
            start_state,
            request.T_base_tcp,
            obstacles,
            world_model.drawn_shapes,
            request.q,
            snapshot.obstacles.resting_arms,
        )
        if isinstance(plan_result, PlannedPath) and isinstance(step, JointJog):
            joints = np.concatenate([segment.joint_waypoints for segment in plan_result.segments])
            if np.abs(np.delete(joints - start_state.q, step.joint_index, axis=1)).max() > 1e-6:
                plan_result = _DETOUR_REFUSAL
        if isinstance(plan_result, PlannedPath):
            label = "jog" if is_scene_checked else "jog, scene not checked"
            proposal = Proposal(
                "",
                replace(request, label=label, manipulator=world_model.robot.name),
                "operator",
                snapshot.observation_id,
                start_state,
                plan_result,
                None,
                proposal_service.speed,
                other_start_states=snapshot.other_start_states,
            )
            return proposal_service.publish_proposal(proposal), is_scene_checked
        refusal = plan_result
    raise RefusedError(refusal)


def _build_jog_request(robot: RobotModel, q: Array, step: Nudge | JointJog, fraction: float) -> MotionRequest:
    """Return the move from `q` along `step` by `fraction` of the longest jog."""
    if isinstance(step, JointJog):
        validate_range("A joint index", step.joint_index, 0, len(q) - 1)
        goal_q = q.copy()
        goal_q[step.joint_index] += math.copysign(_MAX_JOINT_OFFSET_RAD * fraction, step.sign)
        return MotionRequest("joints", robot.compute_tcp_pose(goal_q), q=goal_q)
    validate_range("A jog", step.components, -2000, 2000)
    max_component = np.abs(step.components).max()
    if max_component == 0:
        raise make_refused_error(RefusalCode.BAD_NUMBER, "A jog needs a direction.")
    dx, dy, dz, roll, pitch, yaw = np.array(step.components) / max_component * _MAX_JOG_OFFSET * fraction
    nudge = Nudge(dx, dy, dz, roll, pitch, yaw, step.move_axes, step.turn_axes)
    return MotionRequest("move", nudge.apply_to_pose(robot.compute_tcp_pose(q)), is_straight=True)
