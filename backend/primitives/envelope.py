"""Envelope: one approval for later steps inside a box. It has no motion of its own."""

from dataclasses import replace
from typing import TYPE_CHECKING, override

from backend.common.errors import make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.proposal import (
    MotionRequest,
    PlannedPath,
    StartState,
)
from backend.planning.primitive import CardValue, MotionPrimitive
from backend.planning.segments import (
    CheckedSegment,
)
from backend.robot.model import RobotModel

if TYPE_CHECKING:
    from backend.planning.context import PlanningContext


class EnvelopePrimitive(MotionPrimitive):
    """Request the region, speed, force and duration in `envelope`."""

    name = "envelope"
    has_goal_pose = False
    has_editable_pose = False
    force_field = "contact_force_n"

    @override
    def compute_goal_pose(self, robot: RobotModel, request: MotionRequest, start_state: StartState) -> Array:
        return robot.compute_tcp_pose(start_state.q)

    @override
    def plan_segments(self, context: PlanningContext) -> list[CheckedSegment]:
        if context.request.envelope is None:
            raise make_refused_error(RefusalCode.BAD_NUMBER, "An envelope request needs a region.")
        return []

    @override
    def move_goal(self, request: MotionRequest, T_base_tcp: Array) -> MotionRequest:
        envelope = request.envelope
        if envelope is not None:
            offset_m = T_base_tcp[:3, 3] - request.T_base_tcp[:3, 3]
            envelope = replace(envelope, min_m=envelope.min_m + offset_m, max_m=envelope.max_m + offset_m)
        return replace(request, T_base_tcp=T_base_tcp, envelope=envelope)

    @override
    def build_card_values(self, request: MotionRequest, path: PlannedPath | None) -> list[CardValue]:
        envelope = request.envelope
        if envelope is None:
            return []
        size_text = "×".join(f"{length_m * 1000:.0f}" for length_m in envelope.max_m - envelope.min_m)
        return [
            ("region", f"{size_text} mm"),
            ("duration", f"{envelope.duration_s:g} s"),
            ("contact", f"{request.contact_force_n:g} N"),
            ("speed", f"{envelope.speed_m_s * 1000:.0f} mm/s"),
        ]
