"""Base class of motion primitives. Importing it, or a primitive, loads no compiled code."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from backend.common.errors import make_refused_error
from backend.common.geometry import normalize_vector
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.proposal import (
    MAX_CLEARANCE_M,
    AttachedObject,
    ContactMode,
    MotionRequest,
    PlannedPath,
    PrimitiveName,
    StartState,
)
from backend.planning.execution_trace import ExecutionTrace, PrimitiveResult
from backend.planning.segments import CheckedSegment
from backend.robot.model import RobotModel

if TYPE_CHECKING:
    from backend.planning.context import PlanningContext
    from backend.planning.stage_planner import StagePlanner

CardValue = tuple[str, str]  # label and formatted value


class GripperSweep(NamedTuple):
    """Motion of the gripper alone, which is checked before, or without, planning for the arm."""

    segment_name: str
    tcp_poses: Array  # (N, 4, 4)
    contact_mode: ContactMode
    end_width_m: float | None = None  # None: the width does not change
    T_base_target_grip: Array | None = None  # as in `PathSegment`, if the target moves with the gripper


class MotionPreview(NamedTuple):
    """The working part of a motion, which the pose card draws even if the motion is refused."""

    tcp_poses: Array  # (N, 4, 4)
    T_base_target_grip: Array | None = None  # if set, the target moves with the TCP from this pose on


class MotionPrimitive(ABC):
    """One kind of motion. Other code reads these attributes and methods, and never compares `name`."""

    name: ClassVar[PrimitiveName]
    playbook_section: ClassVar[str] = "move"

    # Effect on the scene
    acquires_object: ClassVar[bool] = False
    releases_object: ClassVar[bool] = False
    can_complete_task: ClassVar[bool] = False

    # Display and editing
    has_goal_pose: ClassVar[bool] = True
    has_editable_pose: ClassVar[bool] = True  # the request's TCP pose defines the goal
    has_editable_width: ClassVar[bool] = False
    is_teachable: ClassVar[bool] = False
    force_field: ClassVar[Literal["grip_force_n", "contact_force_n"] | None] = None
    alignment_mode: ClassVar[Literal["grasp", "fingertips", "above"] | None] = None
    default_width_fraction: ClassVar[float | None] = None  # of the stroke; None keeps the current width

    # Planning
    can_flip_goal: ClassVar[bool] = True
    can_tilt_goal: ClassVar[bool] = True
    checks_gripper_first: ClassVar[bool] = False
    moves_arm: ClassVar[bool] = True

    @property
    def display_name(self) -> str:
        """Name of the motion for the operator, such as "Grasp"."""
        return self.name.capitalize()

    @property
    def final_segment_name(self) -> str:
        """Name of the segment that ends at the goal pose."""
        return self.name

    @abstractmethod
    def plan_segments(self, context: PlanningContext) -> list[CheckedSegment]:
        """Plan and check the segments of `context.request`. Raise `RefusedError` on failure."""

    def plan_stages(self, request: MotionRequest, planner: StagePlanner) -> None:
        """Add the stages of a `request` that has a partner to `planner`. Raise `RefusedError` on failure."""
        raise make_refused_error(RefusalCode.UNKNOWN_ARM, f"A {self.name} uses only one arm.")

    def validate_start_state(self, request: MotionRequest, start_state: StartState) -> None:  # noqa: B027
        """Raise `RefusedError` if the gripper's contents rule out `request`. The default accepts all."""

    def compute_approach_direction(self, request: MotionRequest) -> Array:
        """Return the (3,) unit direction of the last stretch to the goal pose, in base axes."""
        return request.T_base_tcp[:3, 2] if request.direction is None else normalize_vector(request.direction)

    def needs_target(self, request: MotionRequest, attached_object: AttachedObject | None) -> bool:
        """Return whether, without a selection, whatever lies between the fingers counts as the target."""
        return False

    def is_on_target(self, context: PlanningContext) -> bool:
        """Return whether the goal pose still acts on the selected target."""
        return True

    def build_gripper_sweeps(self, context: PlanningContext) -> list[GripperSweep]:
        """Return the gripper's motions near the goal pose, which do not depend on the arm."""
        contact_mode: ContactMode = "free" if context.target_solid is None else "touch_target"
        return [GripperSweep(self.final_segment_name, context.T_base_goal[None], contact_mode)]

    def move_goal(self, request: MotionRequest, T_base_tcp: Array) -> MotionRequest:
        """Return `request` with its goal moved to `T_base_tcp`, or raise `RefusedError`."""
        return replace(request, T_base_tcp=T_base_tcp)

    def format_title(self, request: MotionRequest) -> str:
        """Return a short title of `request`, such as "Grasp"."""
        return self.display_name

    def get_displayed_width(
        self, request: MotionRequest, attached_object: AttachedObject | None
    ) -> float | None:
        """Return the gripper width in meters to draw at the goal pose, or None for the current width."""
        return attached_object.width_m if attached_object else request.width_m

    def build_card_values(self, request: MotionRequest, path: PlannedPath | None) -> list[CardValue]:
        """Return the values that the pose card shows between the gripper width and the speed."""
        card_values = []
        if path is not None:
            is_measured = path.clearance_m < MAX_CLEARANCE_M
            clearance_text = f"{path.clearance_m * 1000:.0f}{'' if is_measured else '+'} mm"
            card_values.append(("clearance", clearance_text))
        if self.force_field == "grip_force_n":
            card_values += build_grip_card_values(request)
        elif request.allows_drop:
            card_values.append(("release", "drop"))
        elif self.force_field == "contact_force_n":
            card_values.append(("contact", f"{request.contact_force_n:g} N"))
        return card_values

    def build_preview(self, request: MotionRequest) -> MotionPreview | None:
        """Return the motion that follows the goal pose, or None if the goal pose says it all."""
        return None

    def evaluate_trace(self, request: MotionRequest, trace: ExecutionTrace) -> PrimitiveResult | None:
        """Return what an execution achieved, or None if the common fields of its result say it all."""
        return None

    def compute_goal_pose(self, robot: RobotModel, request: MotionRequest, start_state: StartState) -> Array:
        """Return the (4, 4) TCP pose at which the motion acts."""
        return request.T_base_tcp


def build_grip_card_values(request: MotionRequest) -> list[CardValue]:
    """Return the grip force that will be applied, and the requested one if that was too low."""
    card_values = [("grip", f"{request.grip_force_n:g} N")]
    if request.raised_from_grip_force_n is not None:
        card_values.append(("raised from", f"{request.raised_from_grip_force_n:g} N"))
    return card_values
