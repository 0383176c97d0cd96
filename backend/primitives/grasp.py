"""Grasp: set the width, transit to a standoff, pause, approach, grip and lift."""

from typing import TYPE_CHECKING, override

import numpy as np

from backend.common.errors import Refusal, RefusedError, make_refused_error
from backend.common.geometry import make_axis_rotation, make_transform, normalize_vector
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.proposal import (
    AttachedObject,
    MotionRequest,
    PlannedPath,
    StartState,
)
from backend.planning.primitive import CardValue, GripperSweep, MotionPrimitive
from backend.planning.request_validation import validate_grip_limit
from backend.planning.segments import (
    CheckedSegment,
    get_valid_prefix,
    plan_longest_offset,
)
from backend.primitives.maneuvers import (
    STANDOFFS_M,
    build_approach_sweeps,
    plan_approach,
    plan_horizontal_retreat,
    plan_via_standoff,
    plan_width_change,
)
from backend.primitives.pad_landing import validate_pad_landing
from backend.primitives.rolling import MIN_ROLL_RAD, plan_rolling_lift

if TYPE_CHECKING:
    from backend.planning.context import PlanningContext
    from backend.sampling.grasp_assessment import GraspAssessment

# The force sensor's bias was measured at the standoff, so the object is weighed most accurately there.
_LIFT_DISTANCE_M = STANDOFFS_M[0]
_MIN_LIFT_M = 0.005
_LOW_LIFT_M = 0.02
_OVERHEAD_CLEARANCE_M = 0.04
_LIFT_SLOPES = (0.1, 0.25)  # from vertical, away from a neighbor whose points are within the margin
_OUTLINE_ERROR_M = 0.005
_MIN_UPWARD_COSINE = 0.99
_UP_AXIS = np.array([0.0, 0.0, 1.0])


class GraspPrimitive(MotionPrimitive):
    """Grip at the goal pose, then lift by `distance_m` along `direction` (default: up)."""

    name = "grasp"
    playbook_section = "grasp"
    acquires_object = True
    has_editable_width = True
    is_teachable = True
    force_field = "grip_force_n"
    alignment_mode = "grasp"
    default_width_fraction = 1.0
    checks_gripper_first = True

    @property
    @override
    def final_segment_name(self) -> str:
        return "approach"

    @override
    def validate_start_state(self, request: MotionRequest, start_state: StartState) -> None:
        if attached_object := start_state.attached_object:
            cause = f"The gripper already holds an object {attached_object.width_m * 1000:.0f} mm wide."
            raise make_refused_error(RefusalCode.HAND_FULL, cause, "Place it first.")

    @override
    def compute_approach_direction(self, request: MotionRequest) -> Array:
        return request.T_base_tcp[:3, 2]

    @override
    def needs_target(self, request: MotionRequest, attached_object: AttachedObject | None) -> bool:
        return True

    @override
    def is_on_target(self, context: PlanningContext) -> bool:
        if not len(context.compute_enclosed_coordinates()):
            return False
        assessment = _assess_goal(context)
        return assessment is None or (assessment.overlap_m > 0 and assessment.defect is None)

    @override
    def build_gripper_sweeps(self, context: PlanningContext) -> list[GripperSweep]:
        return build_approach_sweeps(context, min(context.grip_width_m, context.travel_width_m))

    @override
    def plan_segments(self, context: PlanningContext) -> list[CheckedSegment]:
        validate_grip_limit(context.robot)
        validate_pad_landing(context, context.T_base_goal, context.travel_width_m)
        assessment = _assess_goal(context)
        if assessment and (defect := assessment.defect):
            advice = "Center the pads on the widest section, and move them farther onto the object."
            raise RefusedError(Refusal(RefusalCode.UNSTABLE_GRASP, defect, advice, segment_name="grip"))
        return plan_width_change(context) + plan_via_standoff(
            context, lambda q: _plan_approach_and_lift(context, q, assessment)
        )

    @override
    def get_displayed_width(
        self, request: MotionRequest, attached_object: AttachedObject | None
    ) -> float | None:
        return request.width_m

    @override
    def build_card_values(self, request: MotionRequest, path: PlannedPath | None) -> list[CardValue]:
        card_values = super().build_card_values(request, path)
        if request.contact_width_m is not None:
            card_values.insert(0, ("object", f"{request.contact_width_m * 1000:.0f} mm"))
        return card_values


def _assess_goal(context: PlanningContext) -> GraspAssessment | None:
    """Return how the pads hold the selected object at the goal pose, or None without one."""
    from backend.sampling.grasp_assessment import assess_grasp  # Deferred: the registry does not need numba.

    if context.selection is None or context.selection.is_surface:
        return None
    return assess_grasp(context.robot, context.selection, context.T_base_goal, context.travel_width_m)


def _plan_approach_and_lift(
    context: PlanningContext, q: Array, assessment: GraspAssessment | None
) -> list[CheckedSegment]:
    T_base_goal = context.T_base_goal
    grip_width_m = min(context.grip_width_m, context.travel_width_m)
    segments = [plan_approach(context, q, grip_width_m)]
    requested_lift_m = context.request.distance_m
    if requested_lift_m == 0:
        return segments
    direction = _UP_AXIS if context.request.direction is None else normalize_vector(context.request.direction)
    grip_q = segments[-1].end_q
    lift_m, obstacle_m = (
        (requested_lift_m, None)
        if requested_lift_m
        else _limit_lift(context, grip_q, direction, grip_width_m)
    )
    pinch = assessment.rim_pinch if assessment else None
    if pinch and pinch.pivot_rad >= MIN_ROLL_RAD and direction[2] > _MIN_UPWARD_COSINE:
        return [*segments, plan_rolling_lift(context, grip_q, pinch, lift_m, grip_width_m)]
    if obstacle_m is not None and context.request.direction is None:
        for inclined_direction in _list_inclined_directions(context, obstacle_m):
            if _limit_lift(context, grip_q, inclined_direction, grip_width_m)[1] is None:
                direction, lift_m = inclined_direction, _LIFT_DISTANCE_M
                break
    segments += plan_longest_offset(
        context,
        "lift",
        grip_q,
        direction * lift_m,
        grip_width_m,
        min_distance_m=requested_lift_m or _MIN_LIFT_M,
        T_base_target_grip=T_base_goal,
    )
    is_blocked_overhead = requested_lift_m is None and segments[-1].length_m < _LIFT_DISTANCE_M - 0.01
    if is_blocked_overhead:
        segments += plan_horizontal_retreat(context, segments[-1].end_q, grip_width_m, T_base_goal)
    return segments


def _list_inclined_directions(context: PlanningContext, obstacle_m: Array) -> list[Array]:
    """Return lift directions away from a higher neighbor at `obstacle_m`, or none if that is overhead."""
    if context.selection is None:
        return []
    measurements = context.selection.measurements
    axes = make_axis_rotation(_UP_AXIS, measurements.yaw).T[:2]
    offsets_m = axes @ (obstacle_m - measurements.center_m)
    gaps_m = np.abs(offsets_m) - measurements.extent_m[:2] / 2
    index = int(gaps_m.argmax())
    if gaps_m[index] < -_OUTLINE_ERROR_M:
        return []
    return [
        normalize_vector(_UP_AXIS - slope * np.sign(offsets_m[index]) * axes[index]) for slope in _LIFT_SLOPES
    ]


def _limit_lift(
    context: PlanningContext, q: Array, direction: Array, width_m: float
) -> tuple[float, Array | None]:
    """Return a lift distance in meters, and the position of the obstacle that limits it, if any.

    The distance leaves extra clearance overhead, which is rarely observed.
    """
    T_base_tcp = context.collision_model.compute_tcp_pose(q)
    top_position_m = T_base_tcp[:3, 3] + direction * (_LIFT_DISTANCE_M + _OVERHEAD_CLEARANCE_M)
    check_result = context.get_checker(True, context.T_base_goal).check_linear_move(
        q, make_transform(top_position_m, T_base_tcp[:3, :3]), width_m, "carrying"
    )
    refusal = check_result.violation.build_refusal("lift") if check_result.violation else None
    if refusal is None or refusal.code != RefusalCode.COLLISION:
        return _LIFT_DISTANCE_M, None
    last_free_position_m = check_result.path_kinematics.tcp_m[len(get_valid_prefix(check_result)) - 1]
    free_distance_m = float(np.linalg.norm(last_free_position_m - T_base_tcp[:3, 3]))
    return max(free_distance_m - _OVERHEAD_CLEARANCE_M, _LOW_LIFT_M), refusal.position_m
