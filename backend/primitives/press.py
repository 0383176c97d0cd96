"""Press: set the width, transit to a standoff, advance until contact and retreat."""

from typing import TYPE_CHECKING, override

from backend.common.serialization import Array
from backend.domain.proposal import (
    AttachedObject,
    MotionRequest,
)
from backend.planning.primitive import GripperSweep, MotionPrimitive
from backend.planning.segments import (
    CheckedSegment,
    check_segment,
)
from backend.primitives.maneuvers import (
    CONTACT_SEARCH_DISTANCE_M,
    build_contact_search,
    build_contact_search_sweeps,
    build_retreat,
    plan_via_standoff,
    plan_width_change,
)

if TYPE_CHECKING:
    from backend.planning.context import PlanningContext


class PressPrimitive(MotionPrimitive):
    """Advance along `direction` (default: the approach axis) to at most `distance_m` past the goal pose."""

    name = "press"
    playbook_section = "press"
    can_complete_task = True
    has_editable_width = True
    force_field = "contact_force_n"
    alignment_mode = "fingertips"
    default_width_fraction = 0.0
    checks_gripper_first = True

    @override
    def needs_target(self, request: MotionRequest, attached_object: AttachedObject | None) -> bool:
        return True

    @override
    def is_on_target(self, context: PlanningContext) -> bool:
        assert context.target_solid is not None
        T_base_goal = context.T_base_goal
        tip_offset_m = context.robot.compute_fingertip_offset(context.travel_width_m)
        fingertip_m = T_base_goal[:3, 3] + T_base_goal[:3, 2] * tip_offset_m
        return bool(context.target_solid.contains_points(fingertip_m[None], CONTACT_SEARCH_DISTANCE_M)[0])

    @override
    def build_gripper_sweeps(self, context: PlanningContext) -> list[GripperSweep]:
        return build_contact_search_sweeps(context, "press", "touch_target")

    @override
    def plan_segments(self, context: PlanningContext) -> list[CheckedSegment]:
        def plan_press_and_retreat(q: Array) -> list[CheckedSegment]:
            press_segment = build_contact_search(context, "press", q, "touch_target")
            retreat_segment = build_retreat(context, press_segment, context.travel_width_m, [])
            return [check_segment(context, press_segment), check_segment(context, retreat_segment)]

        return plan_width_change(context) + plan_via_standoff(context, plan_press_and_retreat)
