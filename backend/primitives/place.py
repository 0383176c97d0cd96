"""Place: transit to a standoff, search for support, release and retreat."""

import functools
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, override

import numpy as np

from backend.common.errors import RefusedError, make_refused_error
from backend.common.geometry import invert_transform, make_transform, normalize_vector, transform_points
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.proposal import (
    MotionRequest,
    PathSegment,
    StartState,
)
from backend.planning.primitive import GripperSweep, MotionPrimitive
from backend.planning.request_validation import validate_drop_height
from backend.planning.segments import (
    CheckedSegment,
    build_linear_segment,
    build_segment,
    check_segment,
    plan_first_feasible,
    plan_longest_offset,
    require_valid_path,
)
from backend.primitives.maneuvers import (
    CONTACT_SEARCH_DISTANCE_M,
    STANDOFFS_M,
    build_contact_search,
    build_contact_search_sweeps,
    build_retreat,
    plan_horizontal_retreat,
    plan_via_standoff,
)
from backend.primitives.release import MIN_RELEASE_MARGIN_M, build_release_checker, is_slope_direction
from backend.primitives.rolling import build_rolling_search, compute_roll_start

if TYPE_CHECKING:
    from backend.collision.release_check import ReleaseChecker
    from backend.planning.context import PlanningContext

_RETREAT_DISTANCE_M = 0.2  # from the placed object, so that the gripper does not occlude it
_AXIAL_RETREAT_M = 0.06
_MAX_TILT_COSINE = 0.996  # 5° between the gripper's axis and the direction of the place
# Fingers that rose from such a side grasp would pass the whole object, and lift it where it is wider.
_MAX_SIDE_COSINE = 0.5
_RELEASE_GAPS_M = (0.03, 0.016, 0.01, 0.006)  # tried in order
_SLOPE_RELEASE_GAPS_M = _RELEASE_GAPS_M[2:]  # a wider opening would reach the lip that holds the object
_ROLLED_RELEASE_GAPS_M = (0.012, 0.008)  # a wider opening would lower one finger onto the support
_MARGIN_PER_GAP = 1 / 6  # a wider opening is optional, so it needs more clearance
_TARGET_CLEARANCE_M = 0.045  # of the TCP above a tall target, such as a peg
_RIM_CLEARANCE_M = 0.015  # of the object's bottom above such a target
_MAX_STANDOFF_M = 0.25
_INSERT_STANDOFFS_M = (0.03, 0.015)  # tried in order
_INSERT_DISTANCE_M = 0.15
_MIN_INSERT_COMPONENT = 0.3  # horizontal component of the gripper's approach axis
_DOWN_AXIS = np.array([0.0, 0.0, -1.0])


class _Opening(NamedTuple):
    width_m: float
    margin_m: float  # of the fingers to the destination and its neighbors


class PlacePrimitive(MotionPrimitive):
    """Lower the attached object along `direction` (default: down) until contact, or drop it at the pose."""

    name = "place"
    playbook_section = "place"
    releases_object = True
    can_complete_task = True
    has_editable_width = True
    is_teachable = True
    force_field = "contact_force_n"
    alignment_mode = "above"
    can_tilt_goal = False  # tilting would change the object's resting pose

    @override
    def validate_start_state(self, request: MotionRequest, start_state: StartState) -> None:
        if start_state.attached_object is None:
            raise make_refused_error(
                RefusalCode.HAND_EMPTY, "The gripper is empty.", "Grasp an object first."
            )

    @override
    def compute_approach_direction(self, request: MotionRequest) -> Array:
        return _DOWN_AXIS if request.direction is None else normalize_vector(request.direction)

    @override
    def move_goal(self, request: MotionRequest, T_base_tcp: Array) -> MotionRequest:
        moved_request = super().move_goal(request, T_base_tcp)
        if request.drop_height_m is None or not request.allows_drop:
            return moved_request
        rise_m = float(T_base_tcp[2, 3] - request.T_base_tcp[2, 3])
        return replace(moved_request, drop_height_m=max(request.drop_height_m + rise_m, 0.0))

    @override
    def build_gripper_sweeps(self, context: PlanningContext) -> list[GripperSweep]:
        if context.request.allows_drop:
            return super().build_gripper_sweeps(context)
        approach_sweep, search_sweep = build_contact_search_sweeps(context, "place", "near_target")
        if _is_rolled(context):
            return [search_sweep]
        if _find_insert_offset(context) is not None:
            tcp_poses = context.compute_offset_poses(-_INSERT_STANDOFFS_M[-1], -CONTACT_SEARCH_DISTANCE_M)
            approach_sweep = approach_sweep._replace(tcp_poses=tcp_poses)
        return [approach_sweep, search_sweep]

    @override
    def plan_segments(self, context: PlanningContext) -> list[CheckedSegment]:
        if _is_rolled(context):
            return _plan_rolling_place(context)
        _validate_measured_drop(context)
        try:
            return plan_via_standoff(context, lambda q: _plan_lower_and_release(context, q))
        except RefusedError as standoff_error:
            insert_offset_m = _find_insert_offset(context)
            try:
                if insert_offset_m is None:
                    return _plan_from_above_target(context, standoff_error)
                return plan_first_feasible(
                    lambda standoff_m: _plan_via_insert(context, standoff_m, insert_offset_m),
                    _INSERT_STANDOFFS_M,
                )
            except RefusedError:
                raise standoff_error from None


def _is_rolled(context: PlanningContext) -> bool:
    """Return whether the attached object is a dish that pivots into its resting grasp at the goal pose."""
    attached_object = context.attached_object
    is_pivoting = attached_object is not None and attached_object.pivots_when_placed(context.T_base_goal)
    return is_pivoting and not context.request.allows_drop


def _plan_rolling_place(context: PlanningContext) -> list[CheckedSegment]:
    attached_object = context.attached_object
    assert attached_object is not None
    resting_context = context.replace_attached_object(attached_object.resting_object)
    _validate_measured_drop(resting_context)

    def plan_from_roll_start(q: Array) -> list[CheckedSegment]:
        segment = build_rolling_search(resting_context, attached_object, q)
        return plan_first_feasible(
            lambda gap_m: _plan_release_and_axial_retreat(
                resting_context, segment, _Opening(segment.width_m + gap_m, MIN_RELEASE_MARGIN_M)
            ),
            _ROLLED_RELEASE_GAPS_M,
        )

    return context.goal_planner.plan_to_pose(
        "transit", compute_roll_start(resting_context, attached_object), plan_from_roll_start
    )


def _validate_measured_drop(context: PlanningContext) -> None:
    """Refuse a drop or a tipping fall that exceeds its allowance, as after an edit past the support's edge.

    A drop with neither a predicted height nor an allowance was requested at exactly this pose.
    """
    from backend.collision.drop_height import measure_drop_height
    from backend.primitives.tipping import measure_tipping_fall

    request = context.request
    is_taught_for_object = request.taught_pose_id is not None and not request.adaptation
    if request.allows_drop and (request.drop_height_m is not None or request.max_drop_m is not None):
        drop_height_m = measure_drop_height(context.initial_checker, context.T_base_goal)
        validate_drop_height(context.robot, request, drop_height_m)
    elif not (request.allows_drop or request.allows_overhang or is_taught_for_object):
        # Unlike a drop, a fall off an open support ends anywhere, so the cell's allowance does not apply.
        is_container = context.selection is not None and context.selection.measurements.cavity_depth_m > 0
        requested_m = request.max_drop_m if is_container else request.max_drop_m or 0.0
        fall_m = measure_tipping_fall(context)
        if fall_m > context.robot.cell.limits.resolve_max_drop(requested_m):
            cause = (
                "The object's center would be at or past the edge of its support, "
                f"so it would fall {fall_m * 1000:.0f} mm."
            )
            advice = "Move the pose until the center is well inside the support."
            raise make_refused_error(RefusalCode.DROP_TOO_HIGH, cause, advice)


def _find_insert_offset(context: PlanningContext) -> Array | None:
    """Return the horizontal translation that carries the object under an overhang, or None from above."""
    horizontal_axis = context.T_base_goal[:3, 2] * (1, 1, 0)
    if np.linalg.norm(horizontal_axis) < _MIN_INSERT_COMPONENT:
        return None
    return normalize_vector(horizontal_axis) * _INSERT_DISTANCE_M


def _plan_from_above_target(context: PlanningContext, standoff_error: RefusedError) -> list[CheckedSegment]:
    """Plan from a standoff above a target that is taller than the usual ones, or raise `standoff_error`."""
    top_z_m = context.selection.measurements.top_z_m if context.selection else -np.inf
    standoff_m = top_z_m + _TARGET_CLEARANCE_M - context.T_base_goal[2, 3]
    attached_object, geometry = context.attached_object, context.attached_geometry
    if attached_object and geometry:  # A narrow opening leaves the object less than a transit's margin.
        T_base_solid = (
            context.T_base_goal @ invert_transform(attached_object.T_base_tcp) @ geometry.solid.T_base_solid
        )
        bottom_z_m = float(transform_points(T_base_solid, geometry.solid.surface_points_m)[:, 2].min())
        standoff_m = max(standoff_m, min(top_z_m + _RIM_CLEARANCE_M - bottom_z_m, _MAX_STANDOFF_M))
    if not STANDOFFS_M[0] < standoff_m <= _MAX_STANDOFF_M:
        raise standoff_error
    return context.goal_planner.plan_to_pose(
        "transit", context.compute_offset_pose(-standoff_m), lambda q: _plan_lower_and_release(context, q)
    )


def _plan_via_insert(context: PlanningContext, standoff_m: float, offset_m: Array) -> list[CheckedSegment]:
    """Plan a transit to `offset_m` before the standoff, and enter and leave along that straight line."""
    T_base_standoff = context.compute_offset_pose(-standoff_m)

    def plan_from_entry(q: Array) -> list[CheckedSegment]:
        insert = check_segment(
            context,
            build_linear_segment(
                context, "insert", q, T_base_standoff, context.travel_width_m, "near_target"
            ),
        )
        return [insert, *_plan_lower_and_release(context, insert.end_q, insert.segment)]

    return context.goal_planner.plan_to_pose(
        "transit", make_transform(-offset_m) @ T_base_standoff, plan_from_entry
    )


def _plan_lower_and_release(
    context: PlanningContext, q: Array, insert_segment: PathSegment | None = None
) -> list[CheckedSegment]:
    width_m = context.travel_width_m
    if context.request.allows_drop:
        segment = build_linear_segment(context, "place", q, context.T_base_goal, width_m, "near_target")
    else:
        segment = replace(build_contact_search(context, "place", q, "near_target"), seeks_support=True)
    requested_width_m = context.request.width_m
    if requested_width_m is not None and requested_width_m > width_m:
        openings = [_Opening(requested_width_m, MIN_RELEASE_MARGIN_M)]
    else:
        gaps_m = _SLOPE_RELEASE_GAPS_M if is_slope_direction(context.approach_direction) else _RELEASE_GAPS_M
        openings = [
            _Opening(min(width_m + gap_m, context.robot.gripper.max_width_m), gap_m * _MARGIN_PER_GAP)
            for gap_m in gaps_m
        ]
    planners = [
        functools.partial(_plan_release_and_retreat, context, segment, opening, insert_segment)
        for opening in openings
    ]
    tilt_cosine = context.T_base_goal[:3, 2] @ context.approach_direction
    if insert_segment is None and tilt_cosine < _MAX_TILT_COSINE:
        axial_planners = [
            functools.partial(_plan_release_and_axial_retreat, context, segment, opening)
            for opening in openings
        ]
        planners = axial_planners + planners if tilt_cosine < _MAX_SIDE_COSINE else planners + axial_planners
    return plan_first_feasible(lambda plan: plan(), planners)


def _plan_release(
    context: PlanningContext, segment: PathSegment, opening: _Opening
) -> tuple[CheckedSegment, ReleaseChecker]:
    release_segment = replace(segment, gripper_action="release", final_width_m=opening.width_m)
    release_checker = build_release_checker(context, release_segment, opening.margin_m)
    release_checker.validate_opening(opening.width_m)
    return check_segment(context, release_segment), release_checker


def _plan_release_and_axial_retreat(
    context: PlanningContext, segment: PathSegment, opening: _Opening
) -> list[CheckedSegment]:
    """Plan to leave along the gripper's axis, and then to rise if that clears the released object."""
    release, _ = _plan_release(context, segment, opening)
    q = segment.joint_waypoints[segment.goal_index]
    T_base_end = context.collision_model.compute_tcp_pose(q) @ make_transform((0, 0, -_AXIAL_RETREAT_M))
    check_result = context.get_checker(False).check_linear_move(q, T_base_end, opening.width_m, "gripping")
    joints = require_valid_path("retreat", check_result)
    stationary_segment = build_segment(context, segment.name, q[None], segment.width_m)
    release_checker = build_release_checker(context, stationary_segment, opening.margin_m)
    release_checker.validate_retreat("retreat", joints, opening.width_m)
    retreat_segment = build_segment(context, "retreat", joints, opening.width_m, "gripping")
    retreat = check_segment(context, replace(retreat_segment, has_attached_object=False))
    offset_m = -context.approach_direction * (_RETREAT_DISTANCE_M - _AXIAL_RETREAT_M)
    rises = plan_longest_offset(context, "retreat", retreat.end_q, offset_m, opening.width_m)
    try:
        for rise in rises:
            release_checker.validate_retreat("retreat", rise.segment.joint_waypoints, opening.width_m)
    except RefusedError:
        return [release, retreat]
    return [release, retreat, *rises]


def _plan_release_and_retreat(
    context: PlanningContext, segment: PathSegment, opening: _Opening, insert_segment: PathSegment | None
) -> list[CheckedSegment]:
    release, release_checker = _plan_release(context, segment, opening)
    if insert_segment is None:
        retreats = _plan_retreat(context, segment, opening.width_m)
    else:
        retreats = [
            check_segment(
                context,
                replace(
                    build_retreat(context, reversed_segment, opening.width_m, []),
                    name=name,
                    has_attached_object=False,
                ),
            )
            for name, reversed_segment in (("retreat", segment), ("withdraw", insert_segment))
        ]
    for retreat in retreats:
        release_checker.validate_retreat(
            retreat.segment.name, retreat.segment.joint_waypoints, opening.width_m
        )
    return [release, *retreats]


def _plan_retreat(context: PlanningContext, segment: PathSegment, width_m: float) -> list[CheckedSegment]:
    standoff_m = float(np.linalg.norm(segment.tcp_positions_m[0] - context.T_base_goal[:3, 3]))
    extension_m = _RETREAT_DISTANCE_M - standoff_m
    # The extension is collinear with the reversed approach, so both form one segment.
    extensions = plan_longest_offset(
        context, "retreat", segment.joint_waypoints[0], -context.approach_direction * extension_m, width_m
    )
    extension_joints = [extension.segment.joint_waypoints[1:] for extension in extensions]
    retreat_segment = build_retreat(context, segment, width_m, extension_joints)
    retreats = [check_segment(context, replace(retreat_segment, has_attached_object=False))]
    if sum(extension.length_m for extension in extensions) < extension_m - 0.01:
        retreats += [
            retreat._replace(is_optional=True)
            for retreat in plan_horizontal_retreat(context, retreats[0].end_q, width_m)
        ]
    return retreats
