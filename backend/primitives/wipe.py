"""Wipe: move the attached object over a flat region while it presses on it with a set force."""

from dataclasses import replace
from typing import TYPE_CHECKING, override

import numpy as np

from backend.common.geometry import invert_transform
from backend.common.serialization import Array
from backend.domain.contact_motion import ContactMeasurements, ContactStroke
from backend.domain.proposal import AttachedObject, MotionRequest, StartState
from backend.planning.contact_limits import compute_max_contact_force
from backend.planning.execution_trace import ExecutionTrace, PrimitiveResult
from backend.planning.pose_paths import compute_offset_poses
from backend.planning.primitive import GripperSweep, MotionPreview, MotionPrimitive
from backend.planning.request_validation import validate_range
from backend.planning.segments import CheckedSegment, check_segment
from backend.primitives.maneuvers import build_contact_search, build_contact_search_sweeps, plan_via_standoff
from backend.primitives.strokes import (
    DEFAULT_STOP_TORQUE_NM,
    PRESSING_SPRING,
    SOFT_ROTATION,
    STIFF_ROTATION,
    STIFF_TRANSLATION,
    build_blocked_refusal,
    build_compliance,
    build_stroke_segment,
    plan_relative_retreat,
    require_parameter,
    validate_object_held,
)

if TYPE_CHECKING:
    from backend.planning.context import PlanningContext

_STOP_FORCE_FACTOR = 2.4  # of the normal force: friction adds up to as much again, and sticks and slips
_MIN_PRESSING_FRACTION = 0.4  # of the normal force, from which a sample counts as wiped
_CELL_SIZE_M = 0.002
_MAX_SAMPLE_COUNT = 600
_BLOCKED_ADVICE = "Check that the region is flat and clear, or wipe with less force."


class WipePrimitive(MotionPrimitive):
    """Touch down at the goal pose along `direction`, and follow `steps` with a force of `contact_force_n`."""

    name = "wipe"
    can_complete_task = True
    force_field = "contact_force_n"
    can_tilt_goal = False

    @override
    def validate_start_state(self, request: MotionRequest, start_state: StartState) -> None:
        validate_object_held(start_state, "a sponge or a cloth")
        require_parameter(request.steps or None, "steps")

    @override
    def is_on_target(self, context: PlanningContext) -> bool:
        return False  # Another pose would wipe another region.

    @override
    def build_gripper_sweeps(self, context: PlanningContext) -> list[GripperSweep]:
        return build_contact_search_sweeps(context, "approach", "near_target")

    @override
    def plan_segments(self, context: PlanningContext) -> list[CheckedSegment]:
        request = context.request
        direction = context.approach_direction
        width_m = context.travel_width_m
        max_force_n = compute_max_contact_force(context.robot.cell.limits) / _STOP_FORCE_FACTOR
        validate_range("The normal force of a wipe", request.contact_force_n, 1, round(max_force_n, 1), " N")

        def plan_from_standoff(q: Array) -> list[CheckedSegment]:
            approach_segment = build_contact_search(context, "approach", q, "near_target")
            contact_q = approach_segment.joint_waypoints[approach_segment.goal_index]
            T_base_contact = context.collision_model.compute_tcp_pose(contact_q)
            springs = (
                STIFF_TRANSLATION,
                STIFF_TRANSLATION,
                PRESSING_SPRING,
                SOFT_ROTATION,
                SOFT_ROTATION,
                STIFF_ROTATION,
            )
            compliance = build_compliance(
                T_base_contact, direction, None, *springs, force_n=direction * request.contact_force_n
            )
            stroke = ContactStroke(
                compliance, request.contact_force_n * _STOP_FORCE_FACTOR, DEFAULT_STOP_TORQUE_NM
            )
            poses = _compute_wipe_poses(request, T_base_contact)
            segment = build_stroke_segment(context, "wipe", contact_q, poses, width_m, stroke)
            wipe = check_segment(context, replace(segment, is_relative=True))
            retreat = plan_relative_retreat(
                context, wipe.end_q, -direction, width_m, has_attached_object=True
            )
            return [check_segment(context, approach_segment), wipe, retreat]

        return plan_via_standoff(context, plan_from_standoff)

    @override
    def build_preview(self, request: MotionRequest) -> MotionPreview:
        return MotionPreview(_compute_wipe_poses(request, request.T_base_tcp))

    @override
    def evaluate_trace(self, request: MotionRequest, trace: ExecutionTrace) -> PrimitiveResult | None:
        if not trace.strokes or trace.initial_object is None:
            return None
        stroke_trace = trace.strokes[0]
        normal_forces_n = -stroke_trace.forces_n @ self.compute_approach_direction(request)
        is_pressing = normal_forces_n >= _MIN_PRESSING_FRACTION * request.contact_force_n
        area_m2 = _compute_swept_area(trace.initial_object, stroke_trace.tcp_poses[is_pressing])
        planned_area_m2 = _compute_swept_area(trace.initial_object, self.build_preview(request).tcp_poses)
        coverage = min(area_m2 / planned_area_m2, 1.0)
        refusal = None
        if stroke_trace.end in ("load", "deviation"):
            refusal = build_blocked_refusal(stroke_trace, f"{coverage:.0%} of the region", _BLOCKED_ADVICE)
        evidence = (
            f"It wiped {area_m2 * 1e4:.0f} cm², {coverage:.0%} of the planned area, "
            f"at a median force of {np.median(normal_forces_n):.1f} N."
        )
        return PrimitiveResult(ContactMeasurements(area_m2=area_m2, coverage=coverage), evidence, refusal)


def _compute_wipe_poses(request: MotionRequest, T_base_start: Array) -> Array:
    return compute_offset_poses(T_base_start, np.array([step.offset_m for step in request.steps]))


def _compute_swept_area(attached_object: AttachedObject, tcp_poses: Array) -> float:
    """Return the horizontal area in m² that the object's footprint covers at the (N, 4, 4) `tcp_poses`."""
    import cv2

    from backend.sampling.object_outline import compute_footprint_outline

    assert attached_object.selection is not None
    if not len(tcp_poses):
        return 0.0
    outline_m = compute_footprint_outline(attached_object.selection.measurements)
    transforms = tcp_poses[:: 1 + len(tcp_poses) // _MAX_SAMPLE_COUNT] @ invert_transform(
        attached_object.T_base_tcp
    )
    outlines_m = (outline_m @ transforms[:, :3, :3].mT + transforms[:, None, :3, 3])[..., :2]
    cells = np.rint((outlines_m - outlines_m.min(axis=(0, 1))) / _CELL_SIZE_M).astype(np.int32)
    mask = np.zeros(cells.max(axis=(0, 1))[::-1] + 1, np.uint8)
    for polygon in cells:
        cv2.fillConvexPoly(mask, cv2.convexHull(polygon), (1,))
    # A filled polygon includes its boundary cells, which lie half outside it.
    inner_mask = cv2.erode(mask, np.ones((2, 2), np.uint8), borderValue=(0,))
    return float(np.count_nonzero(inner_mask) * _CELL_SIZE_M**2)
