"""Tools that plan the contact motions. They move the robot only with `run`."""

import math
import re
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field, model_validator

from agents.tools.base import Degrees, Newtons
from agents.tools.context import ToolContext
from agents.tools.planning import PlanningTool, TargetedPlanningTool
from agents.tools.result import ToolResult
from backend.common.errors import make_refused_error
from backend.common.geometry import make_axis_rotation, make_gripper_rotation, make_transform
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.events.robot import CandidatesGenerated
from backend.sampling.contact_options import (
    InsertOptions,
    PourOptions,
    PushContact,
    PushOptions,
    RotateOptions,
    RotatingPart,
    SlideMethod,
    SlideOptions,
    Waypoint,
    WipeOptions,
)

if TYPE_CHECKING:
    from backend.proposals.contact_offers import ContactOffers

_ROLES = frozenset({"move"})
_STOP_FORCE_DESCRIPTION = "force that ends the motion; default: at most 10"
_MAX_STEP_COUNT = 32


class PlanPushTool(TargetedPlanningTool):
    """Point at an object: returns checked pushes that slide it to a point. The receipt says how
    far it moved."""

    name = "plan_push"
    roles = _ROLES
    to: str = Field(description="its center's goal, an expression")
    contact: PushContact | None = Field(default=None, description="where to push on; default: any")
    force_n: Newtons | None = Field(default=None, description=_STOP_FORCE_DESCRIPTION)

    def generate_candidates(self, context: ToolContext, selection_id: str) -> CandidatesGenerated:
        """Generate pushes of `selection_id`."""
        options = PushOptions(
            goal_m=context.evaluate_point_m(self.to), contact=self.contact, force_n=self.force_n
        )
        return _create_offers(context).offer_pushes(selection_id, options)


class MechanismTool(TargetedPlanningTool):
    """Base class of tools whose target may be omitted, because the gripper already holds it."""

    ref: str | None = Field(
        default=None, description="a selection, instead of camera, u and v; omit all for a gripped part"
    )

    @model_validator(mode="after")
    def _validate_target(self) -> Self:
        is_field_set = [pixel_field is not None for pixel_field in (self.camera, self.u, self.v)]
        if any(is_field_set) and (self.ref or not all(is_field_set)):
            raise ValueError("give either camera, u and v, or ref, or neither for a gripped part")
        return self

    def needs_attached_object(self, context: ToolContext) -> bool:
        """Return whether the call has no target, or one that a gripper holds."""
        held_ids = [selection.id for selection in context.world_model.scene.attachments.list_selections()]
        return not (self.ref or self.camera) or self.ref in held_ids

    def create_proposals(self, context: ToolContext) -> ToolResult:
        """Return the candidates for the gripped part, or else for the selected one."""
        if context.world_model.attached_object or not (self.ref or self.camera):
            context.capture_observation()
            return context.build_candidates_result(self.generate_candidates(context, None))
        return super().create_proposals(context)

    def generate_candidates(self, context: ToolContext, selection_id: str | None) -> CandidatesGenerated:
        """Generate proposals for `selection_id`, or for the gripped part if that is None."""
        raise NotImplementedError


class PlanSlideTool(MechanismTool):
    """Point at a drawer's handle or front: returns checked motions that open or close it, release it and
    retreat. The receipt gives the travel, and whether it met an end stop."""

    name = "plan_slide"
    roles = _ROLES
    close: bool = Field(default=False, description="close it; default: open it")
    method: SlideMethod | None = Field(
        default=None, description="grip, hook or drag to open, grip or push to close; default: any"
    )
    distance_mm: float | None = Field(
        default=None,
        gt=0,
        le=600,
        description="most travel; default: to its stop, but it opens by at most 200",
    )
    direction: str | None = Field(
        default=None, description="of travel, an expression; default: normal to its front"
    )
    force_n: Newtons | None = Field(default=None, description=_STOP_FORCE_DESCRIPTION)

    def generate_candidates(self, context: ToolContext, selection_id: str | None) -> CandidatesGenerated:
        """Generate slides."""
        options = SlideOptions(
            is_closing=self.close,
            method=self.method,
            direction=_evaluate_direction(context, self.direction),
            distance_m=self.distance_mm and self.distance_mm / 1000,
            force_n=self.force_n,
        )
        return _create_offers(context).offer_slides(selection_id, options)


class PlanRotateTool(MechanismTool):
    """Point at a knob or screw lid, a lever's free end, or the handle of a door or hinged lid: returns
    checked motions that grip it, turn it about its measured axis, release it and retreat. An upright door
    can also be pushed shut; without a handle, point near its free edge. The receipt gives the angle and
    torque."""

    name = "plan_rotate"
    roles = _ROLES
    part: RotatingPart = Field(default="knob", description="what turns")
    angle_deg: Degrees | None = Field(
        default=None,
        description="positive: counterclockwise, or opens a door; right-handed about a given axis; "
        "default: 90, or for a door the most that passes",
    )
    reverse: bool = Field(default=False, description="clockwise, or close")
    hinge: str | None = Field(default=None, description="a point on the axis; default: measured")
    axis: str | None = Field(default=None, description="its direction; default: measured")
    force_n: Newtons | None = Field(default=None, description=_STOP_FORCE_DESCRIPTION)
    torque_nm: float | None = Field(
        default=None,
        gt=0,
        le=12,
        description="torque that ends the motion; for a knob, default and at most 0.8",
    )

    def generate_candidates(self, context: ToolContext, selection_id: str | None) -> CandidatesGenerated:
        """Generate rotations."""
        options = RotateOptions(
            part=self.part,
            angle_rad=None if self.angle_deg is None else math.radians(self.angle_deg),
            is_reversed=self.reverse,
            hinge_point_m=_evaluate_point(context, self.hinge),
            axis=_evaluate_direction(context, self.axis),
            force_n=self.force_n,
            torque_nm=self.torque_nm,
        )
        return _create_offers(context).offer_rotations(selection_id, options)


class PlanInsertTool(TargetedPlanningTool):
    """Point beside a hole: returns checked insertions of the held object, down or sideways, which search
    around its center by contact. The receipt gives the depth."""

    name = "plan_insert"
    roles = _ROLES
    uses_attached_object = True
    at: str | None = Field(default=None, description="the center of its mouth; default: measured")
    direction: str | None = Field(default=None, description="into the hole; default: measured")
    depth_mm: float | None = Field(
        default=None,
        ge=5,
        le=500,
        description="most depth; default: to its bottom, as far as the fingers allow",
    )
    release: bool = Field(default=True, description="release it at the bottom, and retreat")
    force_n: Newtons | None = Field(default=None, description=_STOP_FORCE_DESCRIPTION)

    def generate_candidates(self, context: ToolContext, selection_id: str) -> CandidatesGenerated:
        """Generate insertions into `selection_id`."""
        options = InsertOptions(
            direction=_evaluate_direction(context, self.direction),
            mouth_m=_evaluate_point(context, self.at),
            depth_m=self.depth_mm and self.depth_mm / 1000,
            releases=self.release,
            force_n=self.force_n,
        )
        return _create_offers(context).offer_insertions(selection_id, options)


class PlanWipeTool(TargetedPlanningTool):
    """Point at a level surface: returns checked wipes with the held object, of the whole top or between
    two corners. The receipt gives the area."""

    name = "plan_wipe"
    roles = _ROLES
    uses_attached_object = True
    corner: str | None = Field(default=None, description="of the region, an expression")
    opposite: str | None = Field(default=None, description="the opposite corner")
    force_n: Newtons | None = Field(default=None, description="normal force; default: at most 5")

    @model_validator(mode="after")
    def _validate_corners(self) -> Self:
        if (self.corner is None) != (self.opposite is None):
            raise ValueError("give both corner and opposite, or neither")
        return self

    def generate_candidates(self, context: ToolContext, selection_id: str) -> CandidatesGenerated:
        """Generate wipes of `selection_id`."""
        corners_m = None
        if self.corner is not None and self.opposite is not None:
            corners_m = np.array(
                [context.evaluate_point_m(self.corner), context.evaluate_point_m(self.opposite)]
            )
        return _create_offers(context).offer_wipes(
            selection_id, WipeOptions(corners_m=corners_m, force_n=self.force_n)
        )


class PlanPourTool(TargetedPlanningTool):
    """Point at an open container: returns checked motions that tilt the held one over it about its lip,
    and back. Grasp that one from the side first."""

    name = "plan_pour"
    roles = _ROLES
    uses_attached_object = True
    angle_deg: float | None = Field(default=None, ge=10, le=170, description="tilt; default: 120")

    def generate_candidates(self, context: ToolContext, selection_id: str) -> CandidatesGenerated:
        """Generate pours into `selection_id`."""
        options = PourOptions(angle_rad=self.angle_deg and math.radians(self.angle_deg))
        return _create_offers(context).offer_pours(selection_id, options)


class PlanPathTool(PlanningTool):
    """Make one checked proposal from moves and gripper steps. The first move may detour, and later ones are
    straight. The receipt gives each waypoint."""

    name = "plan_path"
    roles = _ROLES
    steps: list[str] = Field(
        min_length=1,
        max_length=_MAX_STEP_COUNT,
        description="each a TCP position (an expression), or what to do there: grip (once), release "
        "(lowers a held object until contact), open MM (as release, if it holds one), "
        "turn DEG (about the vertical)",
    )
    approach: str | None = Field(default=None, description="direction; default: current")
    closing: str | None = Field(default=None, description="direction; default: current")
    touching: str | None = Field(default=None, description="the selection to grip; required for grip")

    def create_proposals(self, context: ToolContext) -> ToolResult:
        """Create the proposal, and return its pose card."""
        waypoints = self._build_waypoints(context)
        return context.build_card_result(_create_offers(context).propose_path(waypoints, self.touching))

    def _build_waypoints(self, context: ToolContext) -> list[Waypoint]:
        T_base_tcp = context.get_tcp_pose()
        approach = context.evaluate_direction(self.approach) if self.approach else T_base_tcp[:3, 2]
        closing = context.evaluate_direction(self.closing) if self.closing else T_base_tcp[:3, 1]
        if np.linalg.norm(np.cross(approach, closing)) < 0.1:
            cause = "The fingers cannot close along the approach direction."
            raise make_refused_error(RefusalCode.BAD_DIRECTION, cause, "Give closing.")
        R = make_gripper_rotation(approach, closing)
        position_m = T_base_tcp[:3, 3]
        max_width_m = context.proposal_service.robot.gripper.max_width_m
        waypoints: list[Waypoint] = []
        for step in map(str.strip, self.steps):
            width_m = {"grip": 0.0, "release": max_width_m}.get(step)
            if match := re.fullmatch(r"open (\d+\.?\d*)", step):
                width_m = max(float(match[1]) / 1000, 1e-6)  # Exactly 0 would grip.
            elif match := re.fullmatch(r"turn ([-+]?\d{1,3}\.?\d*)", step):
                R = make_axis_rotation((0, 0, 1), math.radians(float(match[1]))) @ R
            elif width_m is None:
                position_m = context.evaluate_point_m(step)
            if width_m is not None and waypoints and waypoints[-1].width_m is None:
                waypoints.pop()  # The gripper step happens at that waypoint.
            waypoints.append(Waypoint(make_transform(position_m, R), width_m))
        return waypoints


def _create_offers(context: ToolContext) -> ContactOffers:
    from backend.proposals.contact_offers import ContactOffers  # Deferred: listing tools needs no numba.

    return ContactOffers(context.proposal_service, context.author)


def _evaluate_point(context: ToolContext, expression: str | None) -> Array | None:
    return None if expression is None else context.evaluate_point_m(expression)


def _evaluate_direction(context: ToolContext, expression: str | None) -> Array | None:
    return None if expression is None else context.evaluate_direction(expression)
