"""Tools that move the robot. Every motion goes through the supervisor."""

from typing import TYPE_CHECKING, override

import numpy as np
from pydantic import Field

from agents.tools.base import (
    MAX_DROP_ARGUMENT_MM,
    MAX_WIDTH_ARGUMENT_MM,
    MOTION_ROLES,
    SUBAGENT_ROLES,
    ArmTool,
    Newtons,
    OffsetX,
    OffsetY,
    OffsetZ,
)
from agents.tools.context import ToolContext
from agents.tools.result import ToolResult
from backend.common.errors import make_refused_error
from backend.common.geometry import make_transform, normalize_vector
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import DEFAULT_CONTACT_FORCE_N, Envelope, MotionRequest, Proposal

if TYPE_CHECKING:
    from backend.proposals.service import ProposalService


class MotionTool(ArmTool):
    """Base class of tools that create a proposal and submit it for approval and execution."""

    is_read_only = False

    def run_with_arm(self, context: ToolContext) -> ToolResult:
        """Submit the proposal to the supervisor and return the outcome."""
        return context.execute_proposal(self.build_proposal(context), self.result_cameras)

    def build_proposal(self, context: ToolContext) -> Proposal:
        """Return the checked proposal that this call executes."""
        raise NotImplementedError


class ExecuteTool(MotionTool):
    """Run a proposal once it is approved. Returns the receipt and a new view."""

    name = "execute"
    roles = MOTION_ROLES
    can_complete_subgoal = True
    lists_arm = False
    ref: str = Field(description="proposal")

    @override
    def choose_arm(self, context: ToolContext) -> ProposalService:
        return context.arms.get_proposal_arm(self.ref, self.arm)

    def build_proposal(self, context: ToolContext) -> Proposal:
        """Return the existing proposal `ref`."""
        return context.proposal_service.get_proposal(self.ref)


class GoToTool(MotionTool):
    """Move to a named pose, and get a view from every camera."""

    name = "go_to"
    roles = SUBAGENT_ROLES | {"main"}
    result_cameras = "all"
    pose: str = Field(default="home", description="home clears the cameras' view")

    @override
    def choose_arm(self, context: ToolContext) -> ProposalService:
        from backend.proposals.arm_choice import (
            choose_arm_for_pose,
        )  # Deferred: listing tools needs no numba.

        return choose_arm_for_pose(context.proposal_service, self.arm, self.pose)

    def build_proposal(self, context: ToolContext) -> Proposal:
        """Propose a motion to the named pose."""
        return context.proposal_service.propose_named_pose(self.pose, context.author)


class RetractTool(MotionTool):
    """Move back along the last motion's path."""

    name = "retract"
    roles = SUBAGENT_ROLES | {"main"}
    distance_mm: float | None = Field(default=None, gt=0, le=500, description="default: until clear")

    @override
    def choose_arm(self, context: ToolContext) -> ProposalService:
        return context.proposal_service.select_manipulator(self.arm)

    def build_proposal(self, context: ToolContext) -> Proposal:
        """Propose a motion back along the executed path, by `distance_mm` if it is given."""
        distance_m = None if self.distance_mm is None else self.distance_mm / 1000
        arm_name = self.arm or context.arms.moved_arm_name  # the operator may have jogged the other arm since
        return context.supervisor.propose_retract(context.author, distance_m, arm_name)


class GripperTool(MotionTool):
    """Open or close the fingers."""

    name = "gripper"
    roles = frozenset({"grasp", "place", "move"})
    width_mm: float = Field(ge=0, le=MAX_WIDTH_ARGUMENT_MM, description="opening; 0 grips")
    drop: bool = Field(default=False, description="allow releasing an unsupported object")

    def build_proposal(self, context: ToolContext) -> Proposal:
        """Propose a gripper motion to `width_mm` at the current TCP pose."""
        request = MotionRequest(
            "gripper",
            context.get_tcp_pose(),
            self.width_mm / 1000,
            allows_drop=self.drop,
            max_drop_m=MAX_DROP_ARGUMENT_MM / 1000 if self.drop else None,
        )
        return context.proposal_service.create_proposal(request, context.author)


class StepTool(MotionTool):
    """Move the TCP in a straight line, in base axes. It is refused if it would meet a measured obstacle
    other than `touching`. Returns the receipt and the robot state, without images."""

    name = "step"
    roles = frozenset({"move", "press"})
    result_cameras = None
    dx_mm: OffsetX = 0
    dy_mm: OffsetY = 0
    dz_mm: OffsetZ = 0
    until_force_n: Newtons | None = Field(
        default=None,
        description="stop at this force, counted from the unloaded state; "
        f"default with touching: {DEFAULT_CONTACT_FORCE_N:g}",
    )
    touching: str | None = Field(default=None, description="selection that may be touched")

    def build_proposal(self, context: ToolContext) -> Proposal:
        """Propose a straight translation, as a guarded move if `until_force_n` is set."""
        translation_m = np.array([self.dx_mm, self.dy_mm, self.dz_mm]) / 1000
        if np.linalg.norm(translation_m) < 1e-5:
            raise make_refused_error(
                RefusalCode.BAD_ARGUMENTS, "The step has zero length.", "Give dx_mm, dy_mm or dz_mm."
            )
        T_base_tcp = make_transform(translation_m) @ context.get_tcp_pose()
        request = MotionRequest(
            "move" if self.until_force_n is None else "pull",
            T_base_tcp,
            target_id=self.touching,
            direction=normalize_vector(translation_m),
            is_straight=True,
            contact_force_n=self.until_force_n or DEFAULT_CONTACT_FORCE_N,
            label="step",
        )
        return context.proposal_service.create_proposal(request, context.author)


class EnvelopeTool(MotionTool):
    """Request one approval for later steps inside a box, for a feedback loop. Each step is still checked.
    The envelope ends after duration_s, or at a stop."""

    name = "envelope"
    roles = frozenset({"move", "press"})
    result_cameras = None
    corner: str = Field(description="of the TCP's box, an expression such as tcp + [10, 10, 5]")
    opposite: str = Field(description="the opposite corner")
    speed_mm_s: float = Field(default=20, gt=0, le=250, description="maximum speed")
    force_n: Newtons = Field(default=DEFAULT_CONTACT_FORCE_N, description="maximum contact force")
    duration_s: float = Field(default=60, gt=0, le=600, description="validity, at most 600")
    touching: str | None = Field(default=None, description="selection that steps may touch")

    def build_proposal(self, context: ToolContext) -> Proposal:
        """Propose an envelope that spans `corner` and `opposite`."""
        corners_m = np.array([context.evaluate_point_m(self.corner), context.evaluate_point_m(self.opposite)])
        envelope = Envelope(
            corners_m.min(axis=0), corners_m.max(axis=0), self.speed_mm_s / 1000, self.duration_s
        )
        request = MotionRequest(
            "envelope",
            context.get_tcp_pose(),
            target_id=self.touching,
            contact_force_n=self.force_n,
            envelope=envelope,
        )
        return context.proposal_service.create_proposal(request, context.author)
