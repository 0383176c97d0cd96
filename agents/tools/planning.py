"""Tools that create and edit proposals. They move the robot only if a call sets `run`."""

import math
from typing import TYPE_CHECKING, ClassVar, Literal, Self, override

from pydantic import Field, model_validator

from agents.tools.base import (
    MAX_DROP_ARGUMENT_MM,
    MAX_WIDTH_ARGUMENT_MM,
    MOTION_ROLES,
    ArmTool,
    CameraName,
    Degrees,
    ImageColumn,
    ImageRow,
    Newtons,
    OffsetX,
    OffsetY,
    OffsetZ,
)
from agents.tools.context import ToolContext
from agents.tools.formatting import find_inspection_reason
from agents.tools.result import ToolResult
from backend.common.errors import RefusedError
from backend.common.geometry import Nudge, compute_pose_error, flip_grasp
from backend.common.serialization import Array
from backend.domain.proposal import DEFAULT_CONTACT_FORCE_N, DEFAULT_GRIP_FORCE_N, MotionRequest
from backend.events.commands import EditProposalCommand, PlacementRelation
from backend.events.robot import CandidatesGenerated
from backend.primitives.registry import get_primitive
from backend.robot.gripper import GripperModel
from backend.sampling.options import GraspOptions, PlacementOptions, PressOptions, Reorientation

if TYPE_CHECKING:
    from backend.proposals.service import ProposalService

_APPROACH_TYPES = ("any", "top", "tilted", "side")


class PlanningTool(ArmTool):
    """Base class of tools that create proposals, and on request submit the best one for approval."""

    is_read_only = False
    can_complete_subgoal = True
    run: bool = Field(default=False, description="also execute the best, if it passes with margin")

    @property
    def takes_control(self) -> bool:
        """Whether this call can move the robot."""
        return self.run

    def run_with_arm(self, context: ToolContext) -> ToolResult:
        """Return the proposals, or the outcome of the best one if it is to run and needs no inspection."""
        result = self.create_proposals(context)
        if not self.run or result.refusal_code:
            return result
        best_candidate = next(candidate for candidate in result.data["candidates"] if candidate["ok"])
        if reason := result.data.get("closing_flipped") or find_inspection_reason(best_candidate):
            return ToolResult({"not_run": f"{reason} Check the card, then execute."}).merge_with(result)
        plan_data = {key: entry for key, entry in result.data.items() if key != "card"}
        proposal = context.proposal_service.get_proposal(best_candidate["ref"])
        return context.execute_proposal(proposal, plan_data=plan_data)

    def create_proposals(self, context: ToolContext) -> ToolResult:
        """Create checked proposals, and return a result of `context.build_card_result`."""
        raise NotImplementedError


class TargetedPlanningTool(PlanningTool):
    """Base class of tools that select a target by pixel or reference and generate candidates.

    Without `arm`, they use the arm that holds the object, or else compare the arms that hold none.
    """

    uses_attached_object: ClassVar[bool] = False
    camera: CameraName | None = None
    u: ImageColumn | None = None
    v: ImageRow | None = None
    ref: str | None = Field(default=None, description="a selection, instead of camera, u and v")

    @model_validator(mode="after")
    def _validate_target(self) -> Self:
        is_field_set = [pixel_field is not None for pixel_field in (self.camera, self.u, self.v)]
        if any(is_field_set) if self.ref else not all(is_field_set):
            raise ValueError("give either camera, u and v, or ref")
        return self

    @override
    def choose_arm(self, context: ToolContext) -> ProposalService:
        return self._list_arms(context)[0]

    def needs_attached_object(self, context: ToolContext) -> bool:
        """Return whether this call concerns an object that a gripper holds."""
        return self.uses_attached_object

    def _list_arms(self, context: ToolContext) -> list[ProposalService]:
        from backend.proposals import arm_choice  # Deferred: listing tools does not need numba.

        if self.needs_attached_object(context):
            return [arm_choice.choose_arm(context.proposal_service, self.arm, arm_choice.is_holding)]
        return arm_choice.list_eligible_arms(context.proposal_service, self.arm, arm_choice.is_empty_handed)

    def create_proposals(self, context: ToolContext) -> ToolResult:
        """Select the target and return its measurements and candidates."""
        from backend.proposals.arm_choice import offer_from_better_arm

        if self.camera is None or self.u is None or self.v is None:
            selection = context.world_model.get_selection(self.ref or "")
        else:
            selection = context.world_model.select_object(
                (context.create_click(self.camera, self.u, self.v),), context.author
            )

        def offer_candidates(service: ProposalService) -> CandidatesGenerated:
            with context.use_arm(service):
                return self.generate_candidates(context, selection.id)

        try:
            candidates_event = offer_from_better_arm(
                self._list_arms(context), context.author, offer_candidates, selection.point_m
            )
        except RefusedError as error:
            candidates_event = CandidatesGenerated((), error.refusal)
        return context.build_selection_result(selection).merge_with(
            context.build_candidates_result(candidates_event)
        )

    def generate_candidates(self, context: ToolContext, selection_id: str) -> CandidatesGenerated:
        """Generate ranked, checked proposals for `selection_id`."""
        raise NotImplementedError


class PlanGraspTool(TargetedPlanningTool):
    """Get ranked, checked grasps of an object, with its outline and the best grasp's card."""

    name = "plan_grasp"
    roles = frozenset({"grasp", "move"})
    approach: str = Field(default="any", description="any, top, tilted, side, or a direction")
    grip_force_n: Newtons | None = Field(default=None, description="default: 30, or more for its weight")
    at_pixel: bool = Field(default=False, description="grip at the pixel, as on a handle")
    to_stand_up: bool = Field(default=False, description="it lies, and will be placed upright")
    lift_mm: float | None = Field(default=None, ge=0, le=500, description="0 for a drawer or lid")
    destination: str | None = Field(default=None, description="selection where it will be placed")
    relation: PlacementRelation | None = Field(default=None, description="to the destination")

    def generate_candidates(self, context: ToolContext, selection_id: str) -> CandidatesGenerated:
        """Generate grasp proposals for `selection_id`."""
        is_named_approach = self.approach in _APPROACH_TYPES
        reorientation: Reorientation | None = "upright" if self.to_stand_up else None
        options = GraspOptions(
            approach=self.approach if is_named_approach else context.evaluate_direction(self.approach),
            at_click=self.at_pixel,
            reorientation=reorientation,
            grip_force_n=self.grip_force_n,
            lift_distance_m=None if self.lift_mm is None else self.lift_mm / 1000,
            destination_id=self.destination,
            placement=PlacementOptions(relation=self.relation, reorientation=reorientation),
        )
        return context.proposal_service.offer_grasps(selection_id, context.author, options)


class PlanPlaceTool(TargetedPlanningTool):
    """Get ranked, checked placements of the held object at a target, and the best one's card. Each lowers
    it until contact (or drops it by drop_mm), releases it and retreats. dx_mm and dy_mm shift it."""

    name = "plan_place"
    roles = frozenset({"place"})
    uses_attached_object = True
    relation: PlacementRelation | None = Field(
        default=None, description="default: in if hollow, at if a surface, else on"
    )
    dx_mm: OffsetX = 0
    dy_mm: OffsetY = 0
    turn: Literal["upright", "lying"] | None = Field(default=None, description="final orientation")
    yaw_deg: Degrees | None = Field(default=None, description="rotation about the vertical; default: any")
    max_drop_mm: float | None = Field(default=None, ge=0, le=MAX_DROP_ARGUMENT_MM, description="allowed fall")

    def generate_candidates(self, context: ToolContext, selection_id: str) -> CandidatesGenerated:
        """Generate proposals that place the attached object relative to `selection_id`."""
        options = PlacementOptions(
            relation=self.relation,
            offset_m=(self.dx_mm / 1000, self.dy_mm / 1000, 0.0),
            reorientation=self.turn,
            yaw=None if self.yaw_deg is None else math.radians(self.yaw_deg),
            max_drop_m=None if self.max_drop_mm is None else self.max_drop_mm / 1000,
        )
        return context.proposal_service.offer_placements(selection_id, context.author, options)


class PlanPressTool(TargetedPlanningTool):
    """Get ranked, checked presses on a part with closed fingers, and the best one's card."""

    name = "plan_press"
    roles = frozenset({"press"})
    force_n: Newtons = Field(default=DEFAULT_CONTACT_FORCE_N, description="force that ends the press")

    def generate_candidates(self, context: ToolContext, selection_id: str) -> CandidatesGenerated:
        """Generate press proposals for `selection_id`."""
        options = PressOptions(contact_force_n=self.force_n)
        return context.proposal_service.offer_presses(selection_id, context.author, options)


class PlanPoseTool(PlanningTool):
    """Get a checked proposal for a TCP pose, and its card."""

    name = "plan_pose"
    roles = MOTION_ROLES
    purpose: Literal["move", "grasp", "place", "press", "pull"] = Field(
        description="grasp grips and lifts; place lowers to contact and releases; "
        "press advances along the approach; pull drags in a straight line"
    )
    at: str = Field(description="position expression")
    approach: str | None = Field(default=None, description="direction; default: current")
    closing: str | None = Field(default=None, description="direction; default: current")
    touching: str | None = Field(default=None, description="selection that may be touched")
    width_mm: float | None = Field(default=None, ge=0, le=MAX_WIDTH_ARGUMENT_MM, description="finger opening")
    force_n: Newtons | None = Field(
        default=None,
        description=f"grasp: grip force, default {DEFAULT_GRIP_FORCE_N:g}; "
        f"else the contact force that ends it, default {DEFAULT_CONTACT_FORCE_N:g}",
    )
    distance_mm: float | None = Field(
        default=None, ge=0, le=500, description="grasp: lift; press, place: most travel past the pose"
    )

    @override
    def choose_arm(self, context: ToolContext) -> ProposalService:
        from backend.proposals import arm_choice

        if get_primitive(self.purpose).releases_object:
            return arm_choice.choose_arm(context.proposal_service, self.arm, arm_choice.is_holding)
        return super().choose_arm(context)

    def create_proposals(self, context: ToolContext) -> ToolResult:
        """Create a proposal at the position `at` and return its pose card."""
        # Deferred: it imports numba, which listing the tools does not need.
        from backend.sampling.poses import compute_pose_at_point

        T_base_current = context.get_tcp_pose()
        approach = context.evaluate_direction(self.approach) if self.approach else T_base_current[:3, 2]
        default_closing = T_base_current[:3, 1] if abs(approach @ T_base_current[:3, 1]) < 0.9 else None
        T_base_target = compute_pose_at_point(
            context.evaluate_point_m(self.at),
            approach,
            context.evaluate_direction(self.closing) if self.closing else default_closing,
        )
        service = context.proposal_service
        gripper = service.robot.gripper
        if not self.closing:  # Either direction is acceptable, so use the one with less wrist rotation.
            T_base_target = min(
                (T_base_target, flip_grasp(T_base_target)),
                key=lambda T_base_candidate: compute_pose_error(T_base_current, T_base_candidate)[1],
            )
        proposal = service.create_proposal(self._build_request(T_base_target, gripper), context.author)
        if proposal.refusal is None or not self.closing or context.world_model.attached_object:
            return context.build_card_result(proposal)
        flipped_proposal = service.create_proposal(
            self._build_request(flip_grasp(T_base_target), gripper), context.author
        )
        if flipped_proposal.refusal:
            return context.build_card_result(service.show_proposal(proposal, context.author))
        notice = f"closing is reversed, because the direction as given is refused: {proposal.refusal.cause}"
        return ToolResult({"closing_flipped": notice}).merge_with(context.build_card_result(flipped_proposal))

    def _build_request(self, T_base_tcp: Array, gripper: GripperModel) -> MotionRequest:
        primitive = get_primitive(self.purpose)
        width_fraction = primitive.default_width_fraction
        default_width_m = None if width_fraction is None else width_fraction * gripper.max_width_m
        is_grip_force = primitive.force_field == "grip_force_n"
        return MotionRequest(
            self.purpose,
            T_base_tcp,
            width_m=default_width_m if self.width_mm is None else self.width_mm / 1000,
            target_id=self.touching,
            distance_m=None if self.distance_mm is None else self.distance_mm / 1000,
            grip_force_n=self.force_n if is_grip_force and self.force_n else DEFAULT_GRIP_FORCE_N,
            contact_force_n=self.force_n if self.force_n and not is_grip_force else DEFAULT_CONTACT_FORCE_N,
        )


class NudgeTool(PlanningTool):
    """Revise a proposal, and get its card. Shifts are in base axes, rotations in TCP axes."""

    name = "nudge"
    roles = MOTION_ROLES
    lists_arm = False
    ref: str = Field(description="proposal")
    dx_mm: OffsetX = 0
    dy_mm: OffsetY = 0
    dz_mm: OffsetZ = 0
    roll_deg: Degrees = Field(default=0, description="about x")
    pitch_deg: Degrees = Field(default=0, description="about y")
    yaw_deg: Degrees = Field(default=0, description="about z")
    width_mm: float | None = Field(default=None, ge=0, le=MAX_WIDTH_ARGUMENT_MM, description="finger opening")
    snap: Literal["passing", "centre", "square", "down"] | None = Field(
        default=None,
        description="applied first: the nearest pose that passes, is centered on the target, "
        "is square to its face, or points down",
    )

    @override
    def choose_arm(self, context: ToolContext) -> ProposalService:
        return context.arms.get_proposal_arm(self.ref, self.arm)

    def create_proposals(self, context: ToolContext) -> ToolResult:
        """Apply the snap and then the offsets to the proposal `ref`, and return its pose card."""
        proposal = context.proposal_service.get_proposal(self.ref)
        nudge = Nudge(self.dx_mm, self.dy_mm, self.dz_mm, self.roll_deg, self.pitch_deg, self.yaw_deg)
        if self.snap:
            proposal = context.proposal_service.revise_proposal(
                EditProposalCommand(proposal.id, snap=self.snap), context.author
            )
        if any(nudge.components) or self.width_mm is not None:
            width_m = None if self.width_mm is None else self.width_mm / 1000
            proposal = context.proposal_service.revise_proposal(
                EditProposalCommand(proposal.id, nudge, width_m=width_m), context.author
            )
        return context.build_card_result(proposal)
