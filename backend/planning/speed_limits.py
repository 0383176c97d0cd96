"""Limit the speed of a path wherever an impact is possible, so that its force stays within the limit."""

from dataclasses import replace

import numpy as np

from backend.collision.checker import CollisionChecker
from backend.collision.proximity import compute_path_proximity
from backend.collision.robot_model import WaypointKinematics
from backend.common.serialization import Array
from backend.config.limits import SafetyLimits
from backend.domain.proposal import AttachedObject, ContactMode, PathSegment
from backend.planning.attached_uncertainty import (
    compute_hidden_part_travel,
    estimate_model_error,
    get_cushioning_mass,
)
from backend.planning.contact_limits import (
    compute_contact_speeds,
    compute_departure_mask,
    compute_segment_impact_speed,
)
from backend.planning.context import PlanningContext
from backend.planning.effective_mass import compute_effective_masses
from backend.planning.link_speed_limits import compute_link_speed_limits
from backend.planning.segments import slice_segment
from backend.planning.step_durations import compute_step_lengths
from backend.planning.stroke_speed import compute_stroke_speed_limits
from backend.planning.unobserved_space import compute_unobserved_masks

# The step that enters this range is slow too, so with 3 mm steps the slow zone is about 10 mm deep.
PROXIMITY_RANGE_M = 0.009

_MIN_UPRIGHT_COSINE = 0.7
_MAX_BALANCED_LEVER_M = 0.06
_MIN_LIFT_M = 0.002  # a gripped object that has risen less may be on a rail or a hinge
_MIN_TRANSLATION_FRACTION = 0.5  # of a part's travel; below it, the TCP's direction is not that of the part


def add_speed_limits(context: PlanningContext, segments: list[PathSegment]) -> list[PathSegment]:
    """Return `segments` with their `unobserved_mask` and `speed_limits_m_s`.

    A part that advances into space which is not known to be free moves at a contact speed.
    """
    is_supported = _may_rest_on_support(context)
    is_in_contact = (
        bool(segments) and segments[0].allows_target_contact and not segments[0].has_pre_grasp_pause
    )
    limited_segments: list[PathSegment] = []
    for segment, masks in zip(segments, compute_unobserved_masks(context, segments), strict=True):
        speed_limits_m_s = None
        robot_mask = masks.robot
        has_unobserved_links = False
        if len(segment.joint_waypoints) > 1:
            unobserved_mask = masks.gripper.copy()
            if segment.retraces_previous:  # the gripper has just passed through that space
                unobserved_mask[: len(limited_segments[-1].joint_waypoints)] = False
            checker = context.get_segment_checker(segment)
            path_kinematics = checker.compute_kinematics(segment.joint_waypoints, segment.width_m)
            if segment.stroke:
                speed_limits_m_s = compute_stroke_speed_limits(
                    context, segment, unobserved_mask, PROXIMITY_RANGE_M
                )
            else:
                speed_limits_m_s = _compute_speed_limits(
                    context, segment, path_kinematics, unobserved_mask, is_in_contact, is_supported
                )
            link_limits_m_s, has_unobserved_links = compute_link_speed_limits(
                context, segment, path_kinematics, _get_earlier_joints(limited_segments, segment)
            )
            robot_mask = robot_mask | np.isfinite(link_limits_m_s)
            speed_limits_m_s = np.minimum(speed_limits_m_s, link_limits_m_s)
            if segment.speed_limits_m_s is not None:  # set by the primitive
                speed_limits_m_s = np.minimum(speed_limits_m_s, segment.speed_limits_m_s)
            is_supported = is_in_contact = False
        is_in_contact = is_in_contact or segment.gripper_action in ("grip", "release")
        is_supported = is_supported or segment.gripper_action == "grip"
        limited_segments.append(
            replace(
                segment,
                unobserved_mask=robot_mask,
                speed_limits_m_s=speed_limits_m_s,
                has_unobserved_links=has_unobserved_links,
            )
        )
    return limited_segments


def trim_slow_end(limits: SafetyLimits, segment: PathSegment) -> list[PathSegment]:
    """Return the part of the timed `segment` before its first contact speed: one segment, or none."""
    assert segment.speed_limits_m_s is not None
    fast_count = int((np.minimum.accumulate(segment.speed_limits_m_s) > limits.contact_speed_m_s).sum())
    return [slice_segment(segment, slice(fast_count))] if fast_count > 1 else []


def _compute_receiving_mask(context: PlanningContext, segment: PathSegment) -> Array:
    """Return the (N,) mask of the waypoints at which the fingers can meet an object that another arm holds.

    An object that has turned unnoticed in that arm's pads is off by centimeters at its far end.
    """
    is_receiving = segment.gripper_action == "grip" and any(
        arm.is_object_shared and arm.state.attached_object and not arm.state.attached_object.is_supported
        for arm in context.snapshot.resting_arms
    )
    distances_m = np.linalg.norm(segment.tcp_positions_m - segment.tcp_positions_m[-1], axis=1)
    return np.asarray(is_receiving & (distances_m < context.robot.end_effector.finger_length_m))


def _may_rest_on_support(context: PlanningContext) -> bool:
    """Return whether the attached object is supported, or has been neither weighed nor lifted."""
    attached_object = context.attached_object
    if attached_object is None:
        return False
    rise_m = context.T_base_start[2, 3] - attached_object.T_base_tcp[2, 3]
    is_unlifted = (
        attached_object.selection is not None
        and attached_object.mass_kg is None
        and abs(rise_m) < _MIN_LIFT_M
    )
    return attached_object.is_supported or bool(is_unlifted)


def _get_earlier_joints(earlier_segments: list[PathSegment], segment: PathSegment) -> list[Array]:
    """Return the waypoints of those `earlier_segments` that the arm passes before it runs `segment`."""
    # A guard may end its segment anywhere, and the retreat then starts from there.
    joints = [
        earlier_segment.joint_waypoints
        for earlier_segment in earlier_segments
        if not (earlier_segment.guard or earlier_segment.retraces_previous)
    ]
    return [*joints, earlier_segments[-1].joint_waypoints] if segment.retraces_previous else joints


def _compute_speed_limits(
    context: PlanningContext,
    segment: PathSegment,
    path_kinematics: WaypointKinematics,
    unobserved_mask: Array,
    is_in_contact: bool,
    is_supported: bool,
) -> Array:
    """Return the (N,) TCP speed limits in m/s for the gripper, and for any part near a known obstacle.

    At the start, the gripper touches something if `is_in_contact`, and grips a resting object if
    `is_supported`.
    """
    robot = context.robot
    limits = robot.cell.limits
    checker = context.get_segment_checker(segment)
    # "free" includes the target, whose points are stale once it is carried.
    contact_mode: ContactMode = "free" if segment.T_base_target_grip is None else "carrying"
    attached_object = context.attached_object if segment.has_attached_object else None
    range_m = max(PROXIMITY_RANGE_M, limits.margin_m)
    attached_range_m = range_m + (estimate_model_error(attached_object, segment) if attached_object else 0.0)
    robot_travel_m, attached_travel_m, is_start_near = compute_path_proximity(
        checker, path_kinematics, contact_mode, range_m, attached_range_m
    )
    if attached_object:
        hidden_travel_m = compute_hidden_part_travel(checker, attached_object, segment, range_m)
        attached_travel_m = np.maximum(attached_travel_m, hidden_travel_m)
    is_unmeasured = attached_object is not None and _has_uncertain_bottom(context, attached_object, segment)
    departure_mask = compute_departure_mask(segment) & (is_start_near or is_in_contact or is_supported)
    contact_mask = _compute_contact_mask(segment, is_unmeasured, is_supported) & ~(
        departure_mask & (segment.guard is None)
    )
    contact_mask |= _compute_receiving_mask(context, segment)
    if contact_mask.any() or unobserved_mask.any():
        gripper_travel_m = _compute_gripper_travel(checker, path_kinematics)
        contact_travel_m = attached_travel_m if attached_object and segment.seeks_support else robot_travel_m
        np.maximum(contact_travel_m, gripper_travel_m * contact_mask, out=contact_travel_m)
        robot_travel_m = np.maximum(robot_travel_m, gripper_travel_m * unobserved_mask)

    speed_limits_m_s = np.where(departure_mask, compute_segment_impact_speed(limits, segment), np.inf)
    if is_supported and _may_pivot_on_support(context, segment):
        speed_limits_m_s = np.minimum(speed_limits_m_s, limits.contact_speed_m_s)
    indices = np.flatnonzero(robot_travel_m + attached_travel_m)
    if not len(indices):
        return speed_limits_m_s
    step_indices = np.minimum(indices, len(speed_limits_m_s) - 2)
    step_lengths_m = compute_step_lengths(robot, segment.joint_waypoints, segment.tcp_positions_m)[
        step_indices
    ]
    directions = _compute_directions(
        np.diff(segment.tcp_positions_m, axis=0)[step_indices],
        np.maximum(robot_travel_m, attached_travel_m)[indices],
    )
    arm_masses_kg = compute_effective_masses(
        robot, path_kinematics.link_frames[indices], segment.tcp_positions_m[indices], directions
    )
    object_mass_kg = None if attached_object is None or is_supported else get_cushioning_mass(attached_object)
    for travel_m, mass_kg in ((robot_travel_m[indices], None), (attached_travel_m[indices], object_mass_kg)):
        # A part that moves faster than the TCP slows the TCP in proportion.
        speeds_m_s = compute_contact_speeds(limits, segment, arm_masses_kg, mass_kg)
        speeds_m_s *= step_lengths_m / np.maximum(travel_m, step_lengths_m)
        speeds_m_s[travel_m == 0] = np.inf
        speed_limits_m_s[indices] = np.minimum(speed_limits_m_s[indices], speeds_m_s)
    return speed_limits_m_s


def _may_pivot_on_support(context: PlanningContext, segment: PathSegment) -> bool:
    """Return whether `segment` lifts an object so far from its center that its other end may drag."""
    if segment.T_grasp_pivoted is not None:
        return True
    selection = context.selection
    if selection is None or segment.T_base_target_grip is None or selection.measurements.cavity_depth_m:
        return False
    lever_m = selection.measurements.center_m[:2] - segment.T_base_target_grip[:2, 3]
    return bool(np.linalg.norm(lever_m) > _MAX_BALANCED_LEVER_M)


def _has_uncertain_bottom(
    context: PlanningContext, attached_object: AttachedObject, segment: PathSegment
) -> bool:
    """Return whether the attached object may reach lower than its model at the end of `segment`.

    A support bounded it only from below, so depth may have missed a thin part on a side that now faces down.
    """
    if attached_object.selection is None or attached_object.is_pose_uncertain:
        return True
    if not segment.seeks_support:
        return False
    R_base_tcp = context.collision_model.compute_tcp_pose(segment.joint_waypoints[-1])[:3, :3]
    return bool(R_base_tcp[2] @ attached_object.T_base_tcp[2, :3] < _MIN_UPRIGHT_COSINE)


def _compute_contact_mask(segment: PathSegment, is_unmeasured: bool, is_supported: bool) -> Array:
    """Return the (N,) mask of the waypoints at which contact is expected, whatever depth shows."""
    contact_mask = np.zeros(len(segment.joint_waypoints), bool)
    if segment.guard is not None:
        # The last span is the contact search, or all of a touching move or a pull. A waypoint's limit also
        # applies to the step that reaches it. An object of uncertain shape may make contact anywhere.
        first_index = 0 if is_unmeasured else segment.contact_spans[-1].first_index
        contact_mask[first_index + 1 :] = True
    if is_supported:
        heights_m = segment.tcp_positions_m[:, 2]
        contact_mask |= np.maximum.accumulate(heights_m - heights_m[0]) < _MIN_LIFT_M
    return contact_mask


def _compute_gripper_travel(checker: CollisionChecker, path_kinematics: WaypointKinematics) -> Array:
    """Return (N,) bounds in meters on each step of the gripper and its contents, as in `PathProximity`."""
    collision_model = checker.collision_model
    hand_link_index = collision_model.hand_link_index
    radius_m = max(collision_model.radii_m[hand_link_index:])
    if checker.attached_geometry is not None:
        radius_m = max(radius_m, checker.attached_geometry.radius_m)
    weights = collision_model.compute_world_motion_weights(hand_link_index, radius_m)
    travel_m = np.diff(path_kinematics.travel @ weights)
    return np.append(travel_m, travel_m[-1])


def _compute_directions(tcp_steps_m: Array, travel_m: Array) -> Array:
    """Return the (N, 3) unit directions of the steps, or zero for those that mainly rotate."""
    lengths_m = np.linalg.norm(tcp_steps_m, axis=1)
    is_translation = lengths_m > _MIN_TRANSLATION_FRACTION * travel_m
    return tcp_steps_m / np.where(is_translation, lengths_m, np.inf)[:, None]
