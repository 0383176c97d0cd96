"""Gripper: set the width, grip or release, with the arm stationary."""

from dataclasses import replace
from typing import TYPE_CHECKING, override

from backend.common.errors import make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.proposal import (
    AttachedObject,
    ContactMode,
    MotionRequest,
    PlannedPath,
    StartState,
)
from backend.planning.primitive import CardValue, MotionPrimitive, build_grip_card_values
from backend.planning.request_validation import validate_grip_limit
from backend.planning.segments import (
    CheckedSegment,
    build_segment,
    check_segment,
)
from backend.primitives.pad_landing import validate_pad_landing
from backend.primitives.release import validate_release
from backend.robot.model import RobotModel

if TYPE_CHECKING:
    from backend.planning.context import PlanningContext


class GripperPrimitive(MotionPrimitive):
    """Move the fingers to `width_m`. A width of zero grips."""

    name = "gripper"
    has_editable_pose = False
    has_editable_width = True
    force_field = "grip_force_n"
    moves_arm = False

    @override
    def validate_start_state(self, request: MotionRequest, start_state: StartState) -> None:
        attached_object = start_state.attached_object
        if attached_object is None:
            return
        if request.width_m and not (attached_object.is_supported or request.allows_drop):
            cause = "Opening would drop the attached object: no support has been detected under it."
            raise make_refused_error(RefusalCode.UNSUPPORTED, cause, "Place it, or ask for a drop.")
        if request.width_m is None or 0 < request.width_m <= start_state.width_m:
            cause = f"The gripper holds an object {start_state.width_m * 1000:.0f} mm wide."
            raise make_refused_error(RefusalCode.HAND_FULL, cause, "Give a greater width to release it.")

    @property
    @override
    def display_name(self) -> str:
        return "Gripper move"

    @override
    def compute_goal_pose(self, robot: RobotModel, request: MotionRequest, start_state: StartState) -> Array:
        return robot.compute_tcp_pose(start_state.q)

    @override
    def needs_target(self, request: MotionRequest, attached_object: AttachedObject | None) -> bool:
        return request.width_m == 0 and attached_object is None

    @override
    def plan_segments(self, context: PlanningContext) -> list[CheckedSegment]:
        start_width_m = context.start_width_m
        width_m = start_width_m if context.request.width_m is None else context.request.width_m
        may_touch = width_m == 0 or context.attached_object is not None or context.target_solid is not None
        contact_mode: ContactMode = "touch_target" if may_touch else "free"
        segment = build_segment(context, "open", context.start_q[None], start_width_m, contact_mode)
        if width_m == 0:
            validate_grip_limit(context.robot)
            if context.attached_object is None:
                validate_pad_landing(context, context.T_base_start, start_width_m)
            grip_width_m = min(context.grip_width_m, start_width_m)
            segment = replace(segment, name="grip", gripper_action="grip", final_width_m=grip_width_m)
        elif context.attached_object is not None:
            segment = replace(segment, gripper_action="release", final_width_m=width_m)
            validate_release(context, segment)
        else:
            segment = replace(segment, gripper_action="set_width", final_width_m=width_m)
        return [check_segment(context, segment)]

    @override
    def move_goal(self, request: MotionRequest, T_base_tcp: Array) -> MotionRequest:
        cause = "Only the fingers move in this proposal."
        raise make_refused_error(RefusalCode.NO_POSE, cause, "Change its gripper width instead.")

    @override
    def get_displayed_width(
        self, request: MotionRequest, attached_object: AttachedObject | None
    ) -> float | None:
        return request.width_m

    @override
    def build_card_values(self, request: MotionRequest, path: PlannedPath | None) -> list[CardValue]:
        card_values = build_grip_card_values(request) if request.width_m == 0 else []
        return [*card_values, ("release", "drop")] if request.allows_drop else card_values
