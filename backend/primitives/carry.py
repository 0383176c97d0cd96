"""Two-handed carry: both arms grip one object, then lift, carry and set it down in step."""

import itertools
import math
from dataclasses import replace
from typing import TYPE_CHECKING, override

import numpy as np

from backend.common.errors import RefusedError, make_refused_error
from backend.common.geometry import invert_transform, make_axis_rotation, make_transform, transform_points
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.force_limits import MAX_WEIGHT_FRACTION
from backend.devices.protocols import ForceGuard
from backend.domain.proposal import AttachedObject, ContactMode, MotionRequest, PathSegment, PlannedPath
from backend.planning.contact_limits import compute_contact_threshold, compute_impact_speed
from backend.planning.pose_paths import solve_pose_path
from backend.planning.primitive import CardValue
from backend.planning.request_validation import validate_drop_height
from backend.planning.segments import build_segment, check_segment
from backend.planning.stages import build_grip_request
from backend.primitives.coordinated import CoordinatedPrimitive, add_release_stage

if TYPE_CHECKING:
    from backend.planning.context import PlanningContext
    from backend.planning.stage_planner import StagePlanner

_LIFT_SEGMENT_NAME = "lift"

# The heights of the first lift, in which a fixed object loads the arms. Its end is high enough to weigh it.
_LIFT_HEIGHTS_M = np.array([0, 0.0005, 0.001, 0.002, 0.004, 0.0065, 0.009, 0.012, 0.015])
_BREAKAWAY_HEIGHT_M = 0.001
_LIFT_SPEED_M_S = 0.01  # both arms are stiff here, so a lag of 50 ms must stay under a millimeter
_SEARCH_HEIGHTS_M = np.linspace(0.015, -0.0125, 12)  # of the contact search, above the destination
_STEP_M = 0.0029
_STEP_RAD = 0.024
_MIN_CROSSING_M = 0.002
_MIN_LEVEL_COSINE = math.cos(math.radians(3))
_UP_AXIS = np.array([0.0, 0.0, 1.0])


class CarryPrimitive(CoordinatedPrimitive):
    """Move an object with both arms, so that the request's manipulator ends at the goal pose."""

    name = "carry"
    can_complete_task = True
    can_tilt_goal = False

    @property
    @override
    def display_name(self) -> str:
        return "Two-handed carry"

    @override
    def plan_stages(self, request: MotionRequest, planner: StagePlanner) -> None:
        assert request.partner is not None
        if request.carry is None:
            raise make_refused_error(RefusalCode.BAD_NUMBER, "A carry needs the pose of its grip.")
        names = request.manipulator, request.partner.manipulator
        _validate_attached_objects(planner)
        for name in names:
            if planner.states[name].attached_object is None:
                planner.add_motion(build_grip_request(request, name))
        attached_object = planner.states[request.manipulator].attached_object
        assert attached_object is not None
        if attached_object.is_supported or attached_object.mass_kg is None:
            _add_synchronized_stage(planner, request, _LIFT_SEGMENT_NAME, _build_rises(_LIFT_HEIGHTS_M))
        tcp_poses = [planner.robots[name].compute_tcp_pose(planner.states[name].q) for name in names]
        start_clearance_m = (
            request.carry.clearance_m - _LIFT_HEIGHTS_M[-1] if attached_object.is_supported else 0
        )
        motions = _compute_carry_motions(request, tcp_poses[0], tcp_poses[1][:3, 3], start_clearance_m)
        if len(motions) > 1:
            _add_synchronized_stage(planner, request, "carry", motions)
        elif not request.carry.sets_down and not planner.has_stages:
            raise make_refused_error(RefusalCode.BAD_NUMBER, "The object is at that destination already.")
        if request.carry.sets_down:
            _validate_support(planner.build_context(request, is_synchronized=True))
            _add_synchronized_stage(
                planner, request, "place", _build_rises(_SEARCH_HEIGHTS_M - _SEARCH_HEIGHTS_M[0]), True
            )
            for name in names:
                add_release_stage(planner, name)

    @override
    def move_goal(self, request: MotionRequest, T_base_tcp: Array) -> MotionRequest:
        _validate_level(T_base_tcp @ invert_transform(request.T_base_tcp))
        return super().move_goal(request, T_base_tcp)

    @override
    def get_displayed_width(
        self, request: MotionRequest, attached_object: AttachedObject | None
    ) -> float | None:
        return attached_object.width_m if attached_object else request.contact_width_m

    @override
    def build_card_values(self, request: MotionRequest, path: PlannedPath | None) -> list[CardValue]:
        ending = "set down" if request.carry and request.carry.sets_down else "hold"
        return [*super().build_card_values(request, path), ("then", ending)]


def _compute_carry_motions(
    request: MotionRequest, T_base_start: Array, partner_position_m: Array, start_clearance_m: float
) -> Array:
    """Return the (N, 4, 4) rigid motions of the object: up, across while it turns, and down.

    The TCPs start at `T_base_start` and `partner_position_m`. A set-down ends above the goal pose.
    """
    assert request.carry is not None
    T_goal_start = request.T_base_tcp @ invert_transform(T_base_start)
    _validate_level(T_goal_start)
    yaw = math.atan2(T_goal_start[1, 0], T_goal_start[0, 0])
    pivot_m = (T_base_start[:3, 3] + partner_position_m) / 2
    radius_m = math.dist(pivot_m, partner_position_m)
    x, y, _ = transform_points(T_goal_start, pivot_m) - pivot_m
    z = request.T_base_tcp[2, 3] - T_base_start[2, 3]
    end_z = z + _SEARCH_HEIGHTS_M[0] * request.carry.sets_down
    crossing_z = max(start_clearance_m, z + request.carry.clearance_m * request.carry.sets_down, end_z)
    corners = [(0, 0, 0, 0), (0, 0, crossing_z, 0), (x, y, crossing_z, yaw), (x, y, end_z, yaw)]
    if math.hypot(x, y) + abs(yaw) * radius_m < _MIN_CROSSING_M:
        corners[1:] = [(0, 0, end_z, 0)]
    samples = [np.zeros(4)]
    for start, end in itertools.pairwise(np.array(corners, float)):
        angle_rad = abs(end[3] - start[3])
        length_m = math.dist(start[:3], end[:3]) + angle_rad * radius_m
        step_count = math.ceil(max(length_m / _STEP_M, angle_rad / _STEP_RAD) - 1e-3)
        samples += list(np.linspace(start, end, step_count + 1)[1:])
    return np.array(
        [
            make_transform(pivot_m + sample[:3], make_axis_rotation(_UP_AXIS, sample[3]))
            @ make_transform(-pivot_m)
            for sample in samples
        ]
    )


def _build_rises(heights_m: Array) -> Array:
    return np.array([make_transform(_UP_AXIS * height_m) for height_m in heights_m])


def _validate_level(T_motion: Array) -> None:
    if T_motion[2, 2] < _MIN_LEVEL_COSINE:
        cause = "A two-handed carry keeps the object level, and this pose would tilt it."
        raise make_refused_error(RefusalCode.NO_POSE, cause, "Shift the pose, or turn it about the vertical.")


def _validate_attached_objects(planner: StagePlanner) -> None:
    """Refuse unless each gripper is empty or holds the object, and only both hold it off its support."""
    attached_objects = [state.attached_object for state in planner.states.values() if state.attached_object]
    selections = [attached_object.selection for attached_object in attached_objects]
    object_ids = {selection and selection.id for selection in selections}
    if len(attached_objects) == 2 and len(object_ids) == 1 and None not in object_ids:
        return
    if planner.target is None:
        raise make_refused_error(RefusalCode.NO_TARGET, "No object is selected.", "Point at the object.")
    if object_ids - {planner.target.id} or not all(attached.is_supported for attached in attached_objects):
        raise make_refused_error(
            RefusalCode.HAND_FULL, "A gripper already holds an object.", "Place it first."
        )


def _validate_support(context: PlanningContext) -> None:
    from backend.primitives.tipping import measure_tipping_fall  # Deferred: it imports numba.

    try:
        validate_drop_height(context.robot, context.request, measure_tipping_fall(context))
    except RefusedError as error:
        cause = f"The object would tip off its support. {error.refusal.cause}"
        raise make_refused_error(
            error.refusal.code, cause, "Set it down with its center on the support."
        ) from None


def _add_synchronized_stage(
    planner: StagePlanner, request: MotionRequest, segment_name: str, motions: Array, is_search: bool = False
) -> None:
    """Add a stage in which both grippers follow the (N, 4, 4) rigid `motions` of the object."""
    assert request.partner is not None
    arm_parts = []
    for name in (request.manipulator, request.partner.manipulator):
        context = planner.build_context(replace(request, manipulator=name), is_synchronized=True)
        try:
            joints = solve_pose_path(
                context.collision_model, segment_name, context.start_q, motions @ context.T_base_start
            )
            mode: ContactMode = "contact_search" if is_search else "carrying"
            segment = build_segment(context, segment_name, joints, context.start_width_m, mode)
            arm_parts.append(
                (
                    context,
                    [
                        check_segment(
                            context, _describe_contact(context, segment, name != request.manipulator)
                        )
                    ],
                )
            )
        except RefusedError as error:
            raise RefusedError(planner.attribute_refusal(name, error.refusal)) from None
    planner.add_segments(*arm_parts)


def _describe_contact(context: PlanningContext, segment: PathSegment, is_partner: bool) -> PathSegment:
    """Return `segment` with the speed limits of a first lift, a compliance, or the guard of a search."""
    limits = context.robot.cell.limits
    if segment.name == _LIFT_SEGMENT_NAME:
        breakaway_speed_m_s = compute_impact_speed(limits, limits.unexpected_force_n * MAX_WEIGHT_FRACTION)
        # The stage halves these, as it does every contact speed.
        speeds_m_s = 2 * np.where(_LIFT_HEIGHTS_M < _BREAKAWAY_HEIGHT_M, breakaway_speed_m_s, _LIFT_SPEED_M_S)
        return replace(segment, speed_limits_m_s=np.minimum(speeds_m_s, limits.contact_speed_m_s))
    if segment.contact_spans[0].mode != "contact_search":
        return replace(segment, is_compliant=is_partner)
    force_n = min(context.request.contact_force_n, compute_contact_threshold(limits))
    return replace(
        segment,
        guard=ForceGuard(force_n, -_UP_AXIS),
        goal_index=int(np.abs(_SEARCH_HEIGHTS_M).argmin()),
        seeks_support=True,
    )
