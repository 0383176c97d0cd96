"""Base class of the primitives that move a part which stays on its support, rail or hinge."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, override

import numpy as np

from backend.common.errors import make_refused_error
from backend.common.geometry import compute_pose_error, make_transform, normalize_vector
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.contact_motion import ContactStroke
from backend.domain.proposal import AttachedObject, MotionRequest, StartState
from backend.planning.primitive import GripperSweep, MotionPreview, MotionPrimitive
from backend.planning.segments import (
    CheckedSegment,
    check_segment,
    plan_first_feasible,
    require_valid_path,
)
from backend.planning.start_state import START_TOLERANCE_M, START_TOLERANCE_RAD
from backend.primitives.maneuvers import (
    STANDOFFS_M,
    build_approach_sweeps,
    plan_approach,
    plan_via_standoff,
    plan_width_change,
)
from backend.primitives.strokes import (
    RETREAT_DISTANCES_M,
    build_release_segment,
    build_stroke_segment,
    plan_relative_retreat,
    require_parameter,
)
from backend.sampling.contact_options import PUSH_GAP_M

if TYPE_CHECKING:
    from backend.planning.context import PlanningContext

_BACK_OFF_M = 0.004  # frees pushing fingers before they retreat


class PartMotionPrimitive(MotionPrimitive):
    """Approach the goal pose, move the target compliantly, and retreat.

    A request with a `contact_width_m` grips the target first, and releases it afterwards. Otherwise the
    fingers push it along `direction`. If the gripper already holds the part, there is no approach.
    """

    can_complete_task = True
    has_editable_width = True
    force_field = "contact_force_n"
    checks_gripper_first = True
    deviation_limits_m: ClassVar[tuple[float, ...]]  # across the motion; tried in order

    @abstractmethod
    def compute_stroke_poses(self, request: MotionRequest) -> Array:
        """Return the (N, 4, 4) TCP poses of the compliant segment, starting at the goal pose."""

    @abstractmethod
    def build_stroke(self, request: MotionRequest, deviation_m: float) -> ContactStroke:
        """Return the control of the compliant segment, which may yield sideways by `deviation_m`."""

    @property
    @override
    def final_segment_name(self) -> str:
        return "approach"

    @override
    def validate_start_state(self, request: MotionRequest, start_state: StartState) -> None:
        require_parameter(request.target_id, "target_id")
        attached_object = start_state.attached_object
        if attached_object and not (attached_object.is_supported and _is_gripping(request)):
            cause = f"The gripper holds an object {attached_object.width_m * 1000:.0f} mm wide."
            raise make_refused_error(RefusalCode.HAND_FULL, cause, "Place or release it first.")

    @override
    def compute_approach_direction(self, request: MotionRequest) -> Array:
        return request.T_base_tcp[:3, 2]

    @override
    def is_on_target(self, context: PlanningContext) -> bool:
        return _is_gripping(context.request) and len(context.compute_enclosed_coordinates()) > 0

    @override
    def build_gripper_sweeps(self, context: PlanningContext) -> list[GripperSweep]:
        poses = self.compute_stroke_poses(context.request)
        return [
            *build_approach_sweeps(context, _get_grip_width(context)),
            GripperSweep(self.name, poses, "compliant", None, compute_contact_pose(context.request)),
        ]

    @override
    def plan_segments(self, context: PlanningContext) -> list[CheckedSegment]:
        if context.attached_object is not None:
            _validate_existing_grip(context)
            return self.plan_from_contact(context, context.start_q)

        def plan_from_standoff(q: Array) -> list[CheckedSegment]:
            approach = plan_approach(context, q, _get_grip_width(context))
            return [approach, *self.plan_from_contact(context, approach.end_q)]

        return plan_width_change(context) + plan_via_standoff(context, plan_from_standoff)

    @override
    def get_displayed_width(
        self, request: MotionRequest, attached_object: AttachedObject | None
    ) -> float | None:
        return request.width_m

    @override
    def build_preview(self, request: MotionRequest) -> MotionPreview:
        return MotionPreview(self.compute_stroke_poses(request), compute_contact_pose(request))

    def plan_from_contact(self, context: PlanningContext, q: Array) -> list[CheckedSegment]:
        """Plan the segments that follow the arrival at the goal pose, at the joint configuration `q`."""
        return self.plan_stroke_and_retreat(
            context, context.request, q, compute_contact_pose(context.request)
        )

    def plan_stroke_and_retreat(
        self,
        context: PlanningContext,
        request: MotionRequest,
        q: Array,
        T_base_target_grip: Array,
        retreat_distances_m: Sequence[float] = RETREAT_DISTANCES_M,
    ) -> list[CheckedSegment]:
        """Plan the stroke of `request` from `q`, any release, and the retreat."""
        poses = self.compute_stroke_poses(request)
        width_m = _get_grip_width(context) or context.travel_width_m
        strokes = [self.build_stroke(request, deviation_m) for deviation_m in self.deviation_limits_m]
        segment = replace(
            build_stroke_segment(context, self.name, q, poses, width_m, strokes[0]),
            has_attached_object=True,
            T_base_target_grip=T_base_target_grip,
            moves_target=True,
            is_relative=request.presses_top,  # It starts where the contact search ends.
        )
        segments = [
            plan_first_feasible(
                lambda stroke: check_segment(context, replace(segment, stroke=stroke)), strokes
            )
        ]
        end_q = segments[0].end_q
        back_off_m = None
        if _is_gripping(request):
            open_width_m = request.width_m or context.robot.gripper.max_width_m
            segments.append(
                check_segment(context, build_release_segment(context, end_q, width_m, open_width_m))
            )
            width_m = open_width_m
        elif not request.presses_top:
            back_off_m = poses[-1, :3, :3] @ poses[0, :3, :3].T @ get_direction(request) * -_BACK_OFF_M
        retreat = plan_relative_retreat(
            context, end_q, -poses[-1, :3, 2], width_m, back_off_m=back_off_m, distances_m=retreat_distances_m
        )
        return [*segments, retreat]


def get_direction(request: MotionRequest) -> Array:
    """Return the unit `direction` of `request`. Raise `RefusedError` if it has none."""
    return normalize_vector(require_parameter(request.direction, "direction"))


def get_free_travel(request: MotionRequest) -> float:
    """Return the distance in meters that the fingers are expected to cover before they move the target."""
    return 0.0 if _is_gripping(request) or request.presses_top else PUSH_GAP_M


def _is_gripping(request: MotionRequest) -> bool:
    return request.contact_width_m is not None


def _get_grip_width(context: PlanningContext) -> float | None:
    """Return the width in meters at which the fingers close on the target, or None if they do not close."""
    if _is_gripping(context.request) and context.attached_object is None:
        return min(context.grip_width_m, context.travel_width_m)
    return None


def compute_contact_pose(request: MotionRequest) -> Array:
    """Return the TCP pose from which the target moves with the TCP."""
    if free_travel_m := get_free_travel(request):
        return make_transform(get_direction(request) * free_travel_m) @ request.T_base_tcp
    return request.T_base_tcp


def _validate_existing_grip(context: PlanningContext) -> None:
    """Raise `RefusedError` unless the goal pose is the present grip, which the open fingers can leave."""
    errors = compute_pose_error(context.T_base_start, context.T_base_goal)
    if np.greater(errors, (START_TOLERANCE_M, START_TOLERANCE_RAD)).any():
        cause = "The gripper already holds the part, so the motion starts at its present pose."
        raise make_refused_error(RefusalCode.HAND_FULL, cause, "Undo the nudge, or release the part first.")
    poses = context.compute_offset_poses(-STANDOFFS_M[-1], 0)
    width_m = context.request.width_m or context.robot.gripper.max_width_m
    require_valid_path(
        "retreat", context.get_checker(False).check_gripper_path(poses, width_m, "near_target")
    )
