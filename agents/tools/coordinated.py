"""Tools that plan motions of both arms. They move the robot only with `run`."""

import math
from typing import TYPE_CHECKING, Self, override

from pydantic import Field, model_validator

from agents.tools.base import CameraName, Degrees, ImageColumn, ImageRow, Newtons
from agents.tools.context import ToolContext
from agents.tools.planning import PlanningTool
from agents.tools.result import ToolResult
from backend.sampling.coordinated_options import CarryOptions, HandoverOptions

if TYPE_CHECKING:
    from backend.proposals.coordinated_offers import CoordinatedOffers
    from backend.proposals.service import ProposalService


class CoordinatedTool(PlanningTool):
    """Base class of tools that use both arms. In expressions, `tcp` and `held` refer to a holding arm."""

    roles = frozenset({"move"})
    needs_two_arms = True
    lists_arm = False

    @override
    def choose_arm(self, context: ToolContext) -> ProposalService:
        from backend.proposals import arm_choice  # Deferred: listing tools does not need numba.

        return arm_choice.list_eligible_arms(context.proposal_service, self.arm, arm_choice.is_holding)[0]


class PlanHandoverTool(CoordinatedTool):
    """Get checked handovers of the held object to the other arm. The giver opens only after the receiver's
    grip has passed a pull test."""

    name = "plan_handover"
    at: str | None = Field(default=None, description="where the grippers meet; default: between the arms")
    grip_at: str | None = Field(default=None, description="point on the held object for the receiver")
    grip_force_n: Newtons | None = Field(default=None, description="of the receiver")

    def create_proposals(self, context: ToolContext) -> ToolResult:
        """Return the candidates and the best one's card."""
        options = HandoverOptions(
            position_m=context.evaluate_point_m(self.at) if self.at else None,
            grip_point_m=context.evaluate_point_m(self.grip_at) if self.grip_at else None,
            grip_force_n=self.grip_force_n,
        )
        return context.build_candidates_result(_create_offers(context).offer_handovers(options))


class PlanCarryTool(CoordinatedTool):
    """Point at a heavy or long object: returns checked motions in which both arms grip and lift it. With
    to, they also set it down and release it. While both hold it, omit the object."""

    name = "plan_carry"
    camera: CameraName | None = None
    u: ImageColumn | None = None
    v: ImageRow | None = None
    ref: str | None = Field(default=None, description="a selection, instead of camera, u and v")
    to: str | None = Field(default=None, description="point of a surface under its center, an expression")
    lift_mm: float | None = Field(default=None, ge=15, le=600, description="default: 100, or 50 with to")
    yaw_deg: Degrees = Field(default=0, description="rotation about the vertical")
    handles: list[str] = Field(default_factory=list, max_length=2, description="selections to grip")
    grip_force_n: Newtons | None = None

    @model_validator(mode="after")
    def _validate_target(self) -> Self:
        is_field_set = [pixel_field is not None for pixel_field in (self.camera, self.u, self.v)]
        if any(is_field_set) and (self.ref or not all(is_field_set)):
            raise ValueError("give either camera, u and v, or ref, or neither for a held object")
        return self

    def create_proposals(self, context: ToolContext) -> ToolResult:
        """Return the candidates and the best one's card."""
        selection_id = self.ref
        if self.camera and self.u is not None and self.v is not None:
            click = context.create_click(self.camera, self.u, self.v)
            selection_id = context.world_model.select_object((click,), context.author).id
        options = CarryOptions(
            goal_m=context.evaluate_point_m(self.to) if self.to else None,
            lift_m=None if self.lift_mm is None else self.lift_mm / 1000,
            yaw=math.radians(self.yaw_deg),
            handle_ids=tuple(self.handles),
            grip_force_n=self.grip_force_n,
        )
        return context.build_candidates_result(_create_offers(context).offer_carries(selection_id, options))


def _create_offers(context: ToolContext) -> CoordinatedOffers:
    # Deferred: it imports numba, which listing the tools does not need.
    from backend.proposals.coordinated_offers import CoordinatedOffers

    return CoordinatedOffers(context.proposal_service, context.author)
