"""Candidates that slide a drawer, or turn a knob, a lever or a door."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from backend.common.errors import make_refused_error
from backend.common.geometry import (
    make_axis_rotation,
    make_transform,
    normalize_vector,
)
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.contact_motion import AxisRotation
from backend.domain.proposal import MotionRequest
from backend.domain.selection import Selection
from backend.perception.objects.mechanism import (
    Panel,
    find_mounting_plane,
    find_mounting_point,
    measure_blade_angle,
)
from backend.robot.model import RobotModel
from backend.sampling.contact_options import RotateOptions, SlideOptions, resolve_stop_force
from backend.sampling.part_contacts import (
    FINGER_GAPS_M,
    GRIP_DEPTH_M,
    fit_rectangle,
    iter_front_pushes,
    iter_grips,
    iter_handle_drags,
    iter_handle_grips,
    iter_hooks,
)
from backend.sampling.poses import UP

_OPENING_DISTANCES_M = (0.2, 0.15, 0.11, 0.08, 0.05)
_CLOSING_STEP_M = 0.015  # between the travels; the longest exceeds the visible length by this
_MIN_SLIDE_M = 0.015
_KNOB_ANGLE_RAD = math.pi / 2
_MIN_BLADE_ASPECT_RATIO = 1.5
_BLADE_LEAD_RAD = math.radians(7)  # exceeds the error of a measured direction
_OPENING_ANGLES_RAD = np.radians([90, 75, 60, 45, 30])
_CLOSING_ANGLES_RAD = np.radians(np.arange(120, 0, -5))  # the fingers must stop short of the frame
_MIN_PUSH_RADIUS_M = 0.06
_MIN_PIVOT_FRACTION = 0.2  # of a lever's length, from its middle
_HINGE_DEPTH_M = 0.005  # behind the front
_SIDE_HINGE_PREFERENCE = 1.6  # most upright doors are hinged at a side, wherever the handle's height is


def sample_slide_requests(
    robot: RobotModel, panel: Panel, options: SlideOptions, present_grip: MotionRequest | None
) -> list[MotionRequest]:
    """Return requests that open or close the drawer `panel`, the longest travel first."""
    direction = options.direction
    if direction is None:
        direction = panel.front.normal * (-1 if options.is_closing else 1)
    is_inward = direction @ panel.front.normal < 0
    grips = [present_grip] if present_grip else list(iter_handle_grips(robot, panel))
    contacts = (
        {"push": list(iter_front_pushes(robot, panel)), "grip": grips}
        if is_inward
        else {
            "grip": grips,
            "hook": list(iter_hooks(robot, panel)),
            "drag": list(iter_handle_drags(robot, panel)),
        }
    )
    method = "grip" if present_grip else options.method
    starts = [start for name, requests in contacts.items() if method in (None, name) for start in requests]
    if not starts:
        cause = f"Depth shows nothing to {method or 'grip or hook'} for a slide in that direction."
        raise make_refused_error(
            RefusalCode.NO_CANDIDATES, cause, "Point at the handle, or choose another method."
        )
    distances_m: Sequence[float] = _OPENING_DISTANCES_M
    if options.distance_m is not None:
        distances_m = [options.distance_m]
    elif is_inward:
        visible_length_m = -np.percentile(panel.front.compute_heights(panel.body.points), 1)
        # The drawer's segment may include a part of its cabinet, so much shorter travels follow.
        distances_m = np.arange(
            max(visible_length_m + _CLOSING_STEP_M, _MIN_SLIDE_M), _MIN_SLIDE_M / 2, -_CLOSING_STEP_M
        ).tolist()
    requests = [
        replace(
            start,
            primitive_name="slide",
            target_id=panel.body.id,
            direction=direction,
            distance_m=float(distance_m),
            contact_force_n=resolve_stop_force(robot.cell.limits, options.force_n),
            label=f"{start.label}, up to {distance_m * 1000:.0f} mm",
        )
        for distance_m in distances_m
        for start in starts
    ]
    return sorted(requests, key=lambda request: request.presses_top)  # Friction transmits the least force.


def sample_door_requests(
    robot: RobotModel, panel: Panel, options: RotateOptions, present_grip: MotionRequest | None
) -> list[MotionRequest]:
    """Return requests that swing the door or hinged lid `panel`, the largest angle first.

    It is moved by its handle. An upright door is also pushed shut, at its clicked point if it has no handle.
    """
    grips = [present_grip] if present_grip else list(iter_handle_grips(robot, panel))
    handle_m = grips[0].T_base_tcp[:3, 3] if grips else panel.body.point_m
    point_m, axis = _estimate_door_hinge(panel, handle_m, options.hinge_point_m)
    axis = axis * (np.sign(np.cross(axis, handle_m - point_m) @ panel.front.normal) or 1)
    turn_axis = (axis if options.axis is None else options.axis) * (-1 if options.is_reversed else 1)
    tangent_m = np.cross(turn_axis, handle_m - point_m) * math.copysign(1, options.angle_rad or 1)
    if not present_grip and tangent_m @ panel.front.normal < -_MIN_PUSH_RADIUS_M and _is_upright(panel):
        pushes = iter_front_pushes(robot, panel, handle_m)
        grips += [replace(push, direction=-panel.front.normal) for push in pushes]
    if not grips:
        cause = "Depth shows no handle that the fingers can grip on this door."
        advice = "Point at its handle. To push it shut, point at it near its free edge."
        raise make_refused_error(RefusalCode.NO_GRASP, cause, advice)
    default_angles_rad = _CLOSING_ANGLES_RAD if options.is_reversed else _OPENING_ANGLES_RAD
    angles_rad = default_angles_rad if options.angle_rad is None else [options.angle_rad]
    return [
        _build_rotate_request(robot, grip, panel.body.id, (point_m, axis), angle_rad, options)
        for angle_rad in angles_rad
        for grip in grips
    ]


def sample_knob_requests(
    robot: RobotModel,
    part: Selection,
    objects: Sequence[Selection],
    options: RotateOptions,
    present_grip: MotionRequest | None,
) -> list[MotionRequest]:
    """Return requests that turn `part` about its center, or a lever about one end.

    That end is the one at which another of `objects` holds it, or else the one far from the click.
    """
    points = part.points.astype(float)
    mount = find_mounting_plane(part, objects, robot.cell.table_z_m)
    axis = mount.normal
    if options.axis is not None:
        axis = options.axis * (np.sign(options.axis @ mount.normal) or 1)
    point_m, side_axes, lengths_m = fit_rectangle(points, axis)
    grip_m = point_m
    if options.part == "lever":
        free_side_m = (part.point_m - point_m) @ side_axes[0]
        pivot_m = (
            find_mounting_point(part, objects) if options.hinge_point_m is None else options.hinge_point_m
        )
        if (
            pivot_m is not None
            and abs((point_m - pivot_m) @ side_axes[0]) > _MIN_PIVOT_FRACTION * lengths_m[0]
        ):
            free_side_m = (point_m - pivot_m) @ side_axes[0]
        arm_m = side_axes[0] * math.copysign((lengths_m[0] - lengths_m[1]) / 2, free_side_m)
        point_m, grip_m = point_m - arm_m, point_m + arm_m * 0.85
    if options.hinge_point_m is not None:
        point_m = options.hinge_point_m
    angle_rad = _KNOB_ANGLE_RAD if options.angle_rad is None else options.angle_rad
    if options.part == "knob":  # A blade on a round base determines the direction of the grip.
        heights_m = points @ axis
        points = points[heights_m > np.percentile(heights_m, 97) - 2 * GRIP_DEPTH_M]
    grips = (
        [present_grip]
        if present_grip
        else list(iter_grips(robot, points, -axis, mount, grip_m, "along its axis"))
    )
    grip_angle_rad = 0.0
    if options.part == "knob" and not present_grip and _is_thick_blade(robot, points, axis):
        turn_axis = (axis if options.axis is None else options.axis) * (-1 if options.is_reversed else 1)
        grips = _advance_grips(grips, points, axis, turn_axis * math.copysign(1, angle_rad))
        # The closing fingers rotate the blade by 0 if friction locks the pads, and by the lead angle if they
        # align it. No sensor distinguishes the two, so the mean minimizes the maximum error.
        grip_angle_rad = min(_BLADE_LEAD_RAD, abs(angle_rad)) / 2
    if not grips:
        cause = f"{part.id} is {lengths_m[1] * 1000:.0f} mm wide, which the fingers cannot span."
        raise make_refused_error(
            RefusalCode.TOO_WIDE, cause, "Point at the knob alone, or treat it as a door."
        )
    return [
        _build_rotate_request(robot, grip, part.id, (point_m, axis), angle_rad, options, grip_angle_rad)
        for grip in grips
    ]


def build_present_grip(robot: RobotModel, T_base_tcp: Array, width_m: float) -> MotionRequest:
    """Return the start of a motion whose part the gripper already holds."""
    open_width_m = min(width_m + FINGER_GAPS_M[-1], robot.gripper.max_width_m)
    return MotionRequest("grasp", T_base_tcp, open_width_m, contact_width_m=width_m, label="present grip")


def _is_thick_blade(robot: RobotModel, points: Array, axis: Array) -> bool:
    length_m, width_m = fit_rectangle(points, axis)[2]
    return bool(length_m > _MIN_BLADE_ASPECT_RATIO * width_m and width_m >= robot.end_effector.finger_width_m)


def _advance_grips(
    grips: Sequence[MotionRequest], points: Array, axis: Array, turn_axis: Array
) -> list[MotionRequest]:
    """Return `grips` of a thick blade turned about `turn_axis`, so that the leading edges of the pads touch.

    Friction can lock the pads on such a blade before they lie flat. On their trailing edges they would slip
    abruptly under the torque, with force peaks over the limit. The grips approach against `axis`.
    """
    length_axis = fit_rectangle(points, -axis)[1][0]
    R_alignment = make_axis_rotation(axis, measure_blade_angle(points, length_axis, axis))
    R = make_axis_rotation(turn_axis, _BLADE_LEAD_RAD) @ R_alignment
    return [
        replace(grip, T_base_tcp=make_transform(grip.T_base_tcp[:3, 3], R @ grip.T_base_tcp[:3, :3]))
        for grip in grips
    ]


def _build_rotate_request(
    robot: RobotModel,
    grip: MotionRequest,
    target_id: str,
    hinge: tuple[Array, Array],
    angle_rad: float,
    options: RotateOptions,
    grip_angle_rad: float = 0.0,
) -> MotionRequest:
    point_m, axis = hinge
    angle_rad = float(-angle_rad if options.is_reversed else angle_rad)
    rotation = AxisRotation(
        point_m - grip.T_base_tcp[:3, 3],
        axis if options.axis is None else options.axis,
        angle_rad,
        options.torque_nm,
        math.copysign(grip_angle_rad, angle_rad),
    )
    return replace(
        grip,
        primitive_name="rotate",
        target_id=target_id,
        rotation=rotation,
        contact_force_n=resolve_stop_force(robot.cell.limits, options.force_n),
        label=f"{grip.label}, up to {math.degrees(angle_rad):.0f}°",
    )


def _is_upright(panel: Panel) -> bool:
    return bool(abs(panel.front.normal[2]) < 0.7)


def _estimate_door_hinge(panel: Panel, handle_m: Array, hinge_m: Array | None) -> tuple[Array, Array]:
    """Return a point and the direction of the edge opposite the one that the handle is nearest to.

    An edge through a given `hinge_m` has the direction that leaves the handle the longer lever, relative
    to the size of the panel.
    """
    normal = panel.front.normal
    is_upright = _is_upright(panel)
    if is_upright:
        side_axis = normalize_vector(np.cross(UP, normal))
        side_axes = np.array([side_axis, np.cross(normal, side_axis)])
    else:
        side_axes = fit_rectangle(panel.front_points, normal)[1]
    bounds_m = np.percentile((panel.front_points - panel.front.point_m) @ side_axes.T, [0.5, 99.5], axis=0)
    if hinge_m is None:
        offsets_m = side_axes @ (handle_m - panel.front.point_m) - bounds_m.mean(axis=0)
    else:
        offsets_m = side_axes @ (handle_m - hinge_m)
    eccentricities = (
        np.abs(offsets_m) / np.ptp(bounds_m, axis=0) * (_SIDE_HINGE_PREFERENCE if is_upright else 1, 1)
    )
    index = int(eccentricities.argmax())
    if hinge_m is not None:  # The plane of a closed door may continue into its cabinet.
        return hinge_m, side_axes[1 - index]
    edge_m = bounds_m[int(offsets_m[index] < 0), index]
    return panel.front.point_m + side_axes[index] * edge_m - normal * _HINGE_DEPTH_M, side_axes[1 - index]
