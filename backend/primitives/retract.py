"""Retract: move back along an executed path, starting in contact."""

from dataclasses import replace
from typing import TYPE_CHECKING, override

import numpy as np

from backend.common.errors import RefusedError, make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.proposal import ContactMode, ContactSpan, MotionRequest, PathSegment, StartState
from backend.planning.contact_limits import compute_segment_impact_speed
from backend.planning.primitive import MotionPrimitive
from backend.planning.request_validation import check_joint_configuration
from backend.planning.segments import CheckedSegment, build_segment, check_segment, plan_first_feasible
from backend.planning.start_state import START_TOLERANCE_RAD
from backend.robot.model import RobotModel

if TYPE_CHECKING:
    from backend.planning.context import PlanningContext

# Tried in order. The path was executed, so it may keep the margins of the contact that ended it.
_CONTACT_MODES: tuple[ContactMode, ...] = ("free", "dragging", "contact_search", "withdrawing")
_JOINT_STEP_RAD = 0.008
_SLOW_DISTANCE_M = 0.1
_MAX_AXIAL_OFFSET_M = 0.005


class RetractPrimitive(MotionPrimitive):
    """Follow `retract_joints`, whose first row is the arm's configuration. The gripper width is unchanged."""

    name = "retract"
    has_editable_pose = False

    @override
    def validate_start_state(self, request: MotionRequest, start_state: StartState) -> None:
        joints = request.retract_joints
        if joints is None or np.ndim(joints) != 2 or len(joints) < 2:
            raise make_refused_error(RefusalCode.NOTHING_TO_RETRACT, "There is no path to move back along.")

    @override
    def compute_goal_pose(self, robot: RobotModel, request: MotionRequest, start_state: StartState) -> Array:
        joints = request.retract_joints
        assert joints is not None
        for extreme_q in (joints.min(axis=0), joints.max(axis=0)):
            if refusal := check_joint_configuration(robot, extreme_q):
                raise RefusedError(refusal)
        if np.abs(joints[0] - start_state.q).max() > START_TOLERANCE_RAD:
            cause = "The arm is no longer at the start of the path back."
            raise make_refused_error(RefusalCode.ARM_MOVED, cause, "Propose the retraction again.")
        return robot.compute_tcp_pose(joints[-1])

    @override
    def plan_segments(self, context: PlanningContext) -> list[CheckedSegment]:
        from backend.collision.checker import interpolate_joint_path  # deferred: it imports numba

        assert context.request.retract_joints is not None
        via_points = np.vstack([context.start_q, context.request.retract_joints[1:]])
        joints = interpolate_joint_path(via_points, _JOINT_STEP_RAD)

        def plan_with_mode(contact_mode: ContactMode) -> list[CheckedSegment]:
            segment = build_segment(context, "retract", joints, context.start_width_m, contact_mode)
            segment = _limit_sideways_speed(context, segment)
            if contact_mode == "withdrawing":
                segment = _restrict_withdrawal(context, segment)
            return [check_segment(context, segment)]

        return plan_first_feasible(plan_with_mode, _CONTACT_MODES)

    @override
    def move_goal(self, request: MotionRequest, T_base_tcp: Array) -> MotionRequest:
        cause = "A retraction follows the executed path, so its pose cannot be edited."
        raise make_refused_error(RefusalCode.NO_POSE, cause, "Retract by another distance instead.")


def _limit_sideways_speed(context: PlanningContext, segment: PathSegment) -> PathSegment:
    """Return `segment` with its start at the impact speed, unless that follows the fingers' axis.

    The gripper may have grazed or displaced something on its way, which the obstacle map then lacks.
    """
    offsets_m = (segment.tcp_positions_m - segment.tcp_positions_m[0]) @ context.T_base_start[:3, :3]
    is_near = np.maximum.accumulate(np.linalg.norm(offsets_m, axis=1)) < _SLOW_DISTANCE_M
    if np.abs(offsets_m[is_near, :2]).max() < _MAX_AXIAL_OFFSET_M:
        return segment
    speed_m_s = compute_segment_impact_speed(context.robot.cell.limits, segment)
    return replace(segment, speed_limits_m_s=np.where(is_near, speed_m_s, np.inf))


def _restrict_withdrawal(context: PlanningContext, segment: PathSegment) -> PathSegment:
    """Return `segment` with finger contact allowed only within one finger length, and at the impact speed."""
    robot = context.robot
    distances_m = np.linalg.norm(segment.tcp_positions_m - segment.tcp_positions_m[0], axis=1)
    is_withdrawing = np.maximum.accumulate(distances_m) < robot.end_effector.finger_length_m
    speed_m_s = compute_segment_impact_speed(robot.cell.limits, segment)
    speed_limits_m_s = np.inf if segment.speed_limits_m_s is None else segment.speed_limits_m_s
    return replace(
        segment,
        contact_spans=(*segment.contact_spans, ContactSpan(int(is_withdrawing.sum()) - 1, "contact_search")),
        speed_limits_m_s=np.where(is_withdrawing, speed_m_s, speed_limits_m_s),
    )
