"""Handover: the giver presents its object, the receiver grips it, and the giver releases and retreats."""

from typing import TYPE_CHECKING, override

from backend.common.errors import Refusal, RefusedError, make_refused_error
from backend.common.geometry import invert_transform
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.proposal import AttachedObject, MotionRequest, PlannedPath
from backend.planning.primitive import CardValue
from backend.planning.stages import build_grip_request
from backend.primitives.coordinated import CoordinatedPrimitive, add_release_stage
from backend.robot.model import RobotModel

if TYPE_CHECKING:
    from backend.planning.stage_planner import StagePlanner

_ADVICE = "Move the receiver's pads onto the object, near its center."


class HandoverPrimitive(CoordinatedPrimitive):
    """The request's manipulator receives the object at the goal pose. Its partner gives it."""

    name = "handover"
    acquires_object = True
    can_complete_task = True

    @override
    def plan_stages(self, request: MotionRequest, planner: StagePlanner) -> None:
        giver = request.partner
        assert giver is not None
        attached_object = get_given_object(
            giver.manipulator, planner.states[giver.manipulator].attached_object
        )
        T_base_grasp = attached_object.T_base_tcp @ invert_transform(giver.T_base_tcp) @ request.T_base_tcp
        _validate_grasp(planner.robots[request.manipulator], request, attached_object, T_base_grasp)
        planner.add_motion(MotionRequest("move", giver.T_base_tcp, manipulator=giver.manipulator), "present")
        planner.add_motion(build_grip_request(request, request.manipulator))
        add_release_stage(planner, giver.manipulator)

    @override
    def format_title(self, request: MotionRequest) -> str:
        return f"Handover from {request.partner.manipulator}" if request.partner else self.display_name

    @override
    def build_card_values(self, request: MotionRequest, path: PlannedPath | None) -> list[CardValue]:
        card_values = super().build_card_values(request, path)
        return [*card_values, ("from", request.partner.manipulator)] if request.partner else card_values


def get_given_object(giver_name: str, attached_object: AttachedObject | None) -> AttachedObject:
    """Return `attached_object`, or raise `RefusedError` if the giver cannot hand it over."""
    if attached_object is None or attached_object.selection is None or attached_object.is_shape_unknown:
        cause = f"The {giver_name} arm holds no measured object to hand over."
        raise make_refused_error(RefusalCode.HAND_EMPTY, cause, "Select the object and grasp it first.")
    return attached_object


def _validate_grasp(
    robot: RobotModel, request: MotionRequest, attached_object: AttachedObject, T_base_grasp: Array
) -> None:
    """Refuse a grasp that cannot hold the object alone. `T_base_grasp` is relative to its selection."""
    # Deferred: the registry does not need numba.
    from backend.sampling.grasp_assessment import assess_grasp
    from backend.sampling.handovers import get_weighed_selection

    width_m = robot.gripper.max_width_m if request.width_m is None else request.width_m
    assessment = assess_grasp(robot, get_weighed_selection(attached_object), T_base_grasp, width_m)
    cause = assessment.defect if assessment.overlap_m else "The receiver's pads would not touch the object."
    if cause is None and assessment.holding_force_n > request.grip_force_n:
        cause = (
            f"The receiver needs a grip of {assessment.holding_force_n:.0f} N there, "
            f"and has {request.grip_force_n:g} N."
        )
    if cause:
        raise RefusedError(Refusal(RefusalCode.UNSTABLE_GRASP, cause, _ADVICE, segment_name="grip"))
