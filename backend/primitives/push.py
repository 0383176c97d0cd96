"""Push: move a free object over its support in one or two legs, from its side, its inside or its top."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, override

import numpy as np

from backend.common.errors import make_refused_error
from backend.common.geometry import flip_grasp, make_axis_rotation, make_transform, normalize_vector
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.protocols import ForceGuard
from backend.domain.contact_motion import ContactMeasurements, ContactStroke
from backend.domain.proposal import MotionRequest, PlannedPath, PrimitiveName
from backend.domain.selection import Selection
from backend.planning.execution_trace import ExecutionTrace, PrimitiveResult
from backend.planning.pose_paths import compute_offset_poses
from backend.planning.primitive import CardValue, GripperSweep, MotionPreview
from backend.planning.segments import CheckedSegment, build_linear_segment, check_segment, plan_first_feasible
from backend.primitives.maneuvers import (
    build_contact_search,
    build_contact_search_sweeps,
    plan_via_standoff,
    plan_width_change,
)
from backend.primitives.part_motion import (
    PartMotionPrimitive,
    compute_contact_pose,
    get_direction,
    get_free_travel,
)
from backend.primitives.strokes import (
    DEFAULT_STOP_TORQUE_NM,
    PRESSING_SPRING,
    RETREAT_DISTANCES_M,
    STIFF_N_M,
    STIFF_ROTATION,
    STIFF_TRANSLATION,
    build_blocked_refusal,
    build_compliance,
    build_driving_spring,
    build_stroke_segment,
    require_parameter,
)

if TYPE_CHECKING:
    from backend.planning.context import PlanningContext

_MAX_SEARCH_DISTANCE_M = 0.08  # of the pushed object from its path
_MAX_COLOR_DISTANCE = 70
_MAX_HEIGHT_CHANGE_M = 0.015
# The fingers creep upward until this spring pulls with about half of the pushing force. A stiffer one would
# press the object onto its support, and so lock it by friction.
_VERTICAL_STIFFNESS_N_M = 1000.0
_TOUCHDOWN_FRACTION = 0.4  # of the stop force
_PRESSING_OVERSHOOT_M = 0.008  # of the contact search, past the measured top
_CROSSING_CLEARANCE_M = 0.025  # of the TCP above the object, between two legs
_MIN_APPROACH_COSINE = 0.1
_MIN_JOINT_RESERVE_RAD = 0.1
_BLOCKED_ADVICE = "Look for what holds the object, or push with a larger force."


class PushPrimitive(PartMotionPrimitive):
    """Push the target by `distance_m` along `direction`, until the load reaches `contact_force_n`.

    Two `steps` are the start and the end of a second leg, for which the gripper turns with the direction.
    With `presses_top`, a contact search finds the target, and the fingertips then press on it vertically.
    """

    name: ClassVar[PrimitiveName] = "push"
    deviation_limits_m: ClassVar[tuple[float, ...]] = (STIFF_TRANSLATION[1],)
    # Of the stop force. The pressing force also loads the support, whose friction adds up to as much again.
    pressing_fraction: ClassVar[float] = 0.4

    @override
    def compute_stroke_poses(self, request: MotionRequest) -> Array:
        distance_m = require_parameter(request.distance_m, "distance_m") + get_free_travel(request)
        return compute_offset_poses(request.T_base_tcp, get_direction(request)[None] * distance_m)

    @override
    def build_stroke(self, request: MotionRequest, deviation_m: float) -> ContactStroke:
        springs = (
            (STIFF_N_M, deviation_m),
            PRESSING_SPRING if request.presses_top else (_VERTICAL_STIFFNESS_N_M, deviation_m),
            build_driving_spring(request.contact_force_n),
        )
        compliance = build_compliance(
            request.T_base_tcp,
            get_direction(request),
            None,
            *springs,
            *[STIFF_ROTATION] * 3,
            force_n=(0, 0, -self.compute_pressing_force(request)),
        )
        return ContactStroke(compliance, request.contact_force_n, DEFAULT_STOP_TORQUE_NM)

    def compute_pressing_force(self, request: MotionRequest) -> float:
        """Return the downward force in newtons during the stroke, which is 0 unless `presses_top` is set."""
        return request.contact_force_n * self.pressing_fraction * request.presses_top

    @override
    def build_gripper_sweeps(self, context: PlanningContext) -> list[GripperSweep]:
        sweeps = super().build_gripper_sweeps(context)
        if context.request.presses_top:
            return [*build_contact_search_sweeps(context, "approach", "near_target"), sweeps[-1]]
        first_leg, *later_legs = _list_legs(context.request)
        for leg in later_legs:
            # The target's points stay where they were measured, so the gripper is checked against them there.
            T_base_start = make_transform(-_compute_target_offset(first_leg)) @ leg.T_base_tcp
            T_base_standoff = T_base_start @ make_transform((0, 0, -_compute_crossing_distance(context)))
            sweeps.append(GripperSweep("approach", np.array([T_base_standoff, T_base_start]), "near_target"))
        return sweeps

    @override
    def plan_segments(self, context: PlanningContext) -> list[CheckedSegment]:
        if not context.request.presses_top:
            return super().plan_segments(context)
        # Tilted fingers meet the top at a grazing angle, and friction adds to the load along their axis.
        guard = ForceGuard(context.request.contact_force_n * _TOUCHDOWN_FRACTION, np.array([0.0, 0.0, -1.0]))

        def plan_from_standoff(q: Array) -> list[CheckedSegment]:
            search = build_contact_search(context, "approach", q, "near_target", _PRESSING_OVERSHOOT_M)
            approach = check_segment(context, replace(search, guard=guard, has_pre_grasp_pause=True))
            return [approach, *self.plan_from_contact(context, search.joint_waypoints[search.goal_index])]

        return plan_width_change(context) + plan_via_standoff(context, plan_from_standoff)

    @override
    def plan_from_contact(self, context: PlanningContext, q: Array) -> list[CheckedSegment]:
        first_leg, *later_legs = _list_legs(context.request)
        if not later_legs:
            return super().plan_from_contact(context, q)
        segments = self.plan_stroke_and_retreat(
            context, first_leg, q, compute_contact_pose(first_leg), [_compute_crossing_distance(context)]
        )
        (second_leg,) = later_legs
        second_legs = [second_leg, replace(second_leg, T_base_tcp=flip_grasp(second_leg.T_base_tcp))]
        return segments + plan_first_feasible(
            lambda leg: self._plan_second_leg(context, first_leg, leg, segments[-1].end_q), second_legs
        )

    def _plan_second_leg(
        self, context: PlanningContext, first_leg: MotionRequest, second_leg: MotionRequest, q: Array
    ) -> list[CheckedSegment]:
        crossing_m = _compute_crossing_distance(context)
        width_m = context.travel_width_m
        T_base_standoff = second_leg.T_base_tcp @ make_transform((0, 0, -crossing_m))
        transit = build_linear_segment(context, "transit", q, T_base_standoff, width_m, "dragging")
        # The object's position is only predicted, so the descent beside it ends at the stop force.
        descent_axis = T_base_standoff[:3, 2]
        springs = (*[STIFF_TRANSLATION] * 2, build_driving_spring(second_leg.contact_force_n))
        descent = build_stroke_segment(
            context,
            "approach",
            transit.joint_waypoints[-1],
            compute_offset_poses(T_base_standoff, descent_axis[None] * crossing_m),
            width_m,
            ContactStroke(
                build_compliance(T_base_standoff, descent_axis, None, *springs, *[STIFF_ROTATION] * 3),
                second_leg.contact_force_n,
                DEFAULT_STOP_TORQUE_NM,
            ),
        )
        T_base_target_grip = _compute_grip_pose([first_leg, second_leg])
        segments = [
            check_segment(context, transit),
            check_segment(context, descent),
            *self.plan_stroke_and_retreat(
                context, second_leg, descent.joint_waypoints[-1], T_base_target_grip
            ),
        ]
        _validate_joint_reserve(context, np.vstack([checked.segment.joint_waypoints for checked in segments]))
        return segments

    @override
    def build_preview(self, request: MotionRequest) -> MotionPreview:
        legs = _list_legs(request)
        return MotionPreview(
            np.concatenate([*map(self.compute_stroke_poses, legs)]), _compute_grip_pose(legs)
        )

    @override
    def build_card_values(self, request: MotionRequest, path: PlannedPath | None) -> list[CardValue]:
        travel_text = " + ".join(f"{(leg.distance_m or 0) * 1000:.0f}" for leg in _list_legs(request))
        card_values = [("travel", f"{travel_text} mm"), *super().build_card_values(request, path)]
        if request.presses_top:
            card_values.append(("pressing", f"{self.compute_pressing_force(request):.1f} N"))
        return card_values

    @override
    def evaluate_trace(self, request: MotionRequest, trace: ExecutionTrace) -> PrimitiveResult | None:
        if not trace.strokes or trace.target is None:
            return None
        legs = _list_legs(request)
        push_traces = [stroke_trace for stroke_trace in trace.strokes if stroke_trace.segment.moves_target]
        expected_offset_m = np.zeros(3)
        for leg, push_trace in zip(legs, push_traces, strict=False):  # It may have ended after one leg.
            direction = get_direction(leg)
            finger_travel_m = (push_trace.tcp_positions_m[-1] - push_trace.tcp_positions_m[0]) @ direction
            expected_offset_m += direction * max(finger_travel_m - get_free_travel(leg), 0.0)
        travel_text = f"{np.linalg.norm(expected_offset_m) * 1000:.0f} mm"
        refusal = None
        if trace.strokes[-1].end in ("load", "deviation"):
            refusal = build_blocked_refusal(trace.strokes[-1], travel_text, _BLOCKED_ADVICE)
        offset_m = _measure_offset(trace, trace.target, expected_offset_m)
        if offset_m is None:
            evidence = f"After {travel_text} of pushing, depth does not show the object."
            return PrimitiveResult(ContactMeasurements(), evidence, refusal)
        travel_m = float(np.linalg.norm(offset_m))
        miss_m = np.linalg.norm(offset_m - sum(map(_compute_target_offset, legs)))
        evidence = f"In depth it moved {travel_m * 1000:.0f} mm, to {miss_m * 1000:.0f} mm from its goal."
        return PrimitiveResult(ContactMeasurements(travel_m=travel_m), evidence, refusal)


def _list_legs(request: MotionRequest) -> list[MotionRequest]:
    """Return a request without `steps` for each straight leg of `request`."""
    if len(request.steps) != 2:
        return [request]
    first_leg = replace(request, steps=())
    start_m, end_m = (step.offset_m for step in request.steps)
    direction = normalize_vector(end_m - start_m)
    first_direction = get_direction(request)
    yaw_rad = math.atan2(np.cross(first_direction, direction)[2], first_direction @ direction)
    T_base_start = make_transform(
        request.T_base_tcp[:3, 3] + start_m,
        make_axis_rotation((0, 0, 1), yaw_rad) @ request.T_base_tcp[:3, :3],
    )
    distance_m = math.dist(start_m, end_m) - get_free_travel(request)
    return [
        first_leg,
        replace(first_leg, T_base_tcp=T_base_start, direction=direction, distance_m=distance_m),
    ]


def _compute_target_offset(leg: MotionRequest) -> Array:
    return get_direction(leg) * (leg.distance_m or 0)


def _compute_grip_pose(legs: list[MotionRequest]) -> Array:
    """Return the TCP pose at which the last of `legs` would meet the target at its initial position."""
    *earlier_legs, last_leg = legs
    offset_m = sum(map(_compute_target_offset, earlier_legs), np.zeros(3))
    return make_transform(-offset_m) @ compute_contact_pose(last_leg)


def _validate_joint_reserve(context: PlanningContext, joints: Array) -> None:
    """Raise `RefusedError` unless (N, J) `joints` can still be moved to where the first leg really ends."""
    limits = context.robot.joint_limits
    reserves_rad = np.minimum(joints - limits.lower, limits.upper - joints).min(axis=0)
    if reserves_rad.min() < _MIN_JOINT_RESERVE_RAD:
        cause = f"In the second leg, joint {reserves_rad.argmin() + 1} would come too near its limit."
        raise make_refused_error(RefusalCode.JOINT_LIMIT, cause, "Push it in two separate motions.")


def _compute_crossing_distance(context: PlanningContext) -> float:
    """Return the retreat in meters along the approach axis after which the gripper is above the target."""
    top_z_m = require_parameter(context.selection, "target_id").measurements.top_z_m
    rise_m = top_z_m + _CROSSING_CLEARANCE_M - context.T_base_goal[2, 3]
    return max(rise_m / max(-context.T_base_goal[2, 2], _MIN_APPROACH_COSINE), RETREAT_DISTANCES_M[-1])


def _measure_offset(trace: ExecutionTrace, target: Selection, expected_offset_m: Array) -> Array | None:
    """Return the (3,) horizontal displacement of `target` in fresh depth, or None if it is not found."""
    before = target.measurements
    offsets_m = [
        (selection.measurements.center_m - before.center_m) * (1, 1, 0)
        for selection in trace.observe_objects()
        if np.linalg.norm(np.subtract(selection.measurements.rgb, before.rgb)) < _MAX_COLOR_DISTANCE
        and abs(selection.measurements.top_z_m - before.top_z_m) < _MAX_HEIGHT_CHANGE_M
        and selection.measurements.extent_m[0] > before.extent_m[0] / 2
    ]
    offset_m = min(
        offsets_m, key=lambda offset: float(np.linalg.norm(offset - expected_offset_m)), default=None
    )
    if offset_m is None:
        return None
    path_m = np.linspace(np.zeros(3), expected_offset_m, 16)
    return offset_m if np.linalg.norm(path_m - offset_m, axis=1).min() < _MAX_SEARCH_DISTANCE_M else None
