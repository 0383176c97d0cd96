"""Placements of an object that swung in the grasp, and pivots back as its lower edge touches down."""

import math
from dataclasses import replace

from backend.common.geometry import compute_pose_error, invert_transform, make_transform, transform_points
from backend.common.physical_constants import GRAVITY_M_S2
from backend.common.serialization import Array
from backend.domain.proposal import AttachedObject, MotionRequest
from backend.domain.selection import Selection
from backend.perception.objects.grip_centering import compute_centered_grasp
from backend.robot.model import RobotModel
from backend.sampling.grip_force import estimate_mass
from backend.sampling.options import PlacementOptions
from backend.sampling.placements import sample_place_requests
from backend.sampling.poses import UP

_MIN_SWING_RAD = math.radians(10)
_PRYING_LEVER_M = 0.015  # of the grip force about the rim, at most
_BASE_REACH_FRACTION = 0.8  # of the width of a dish: from its rim to the far edge of its base
_PRYING_FORCE_FACTOR = 1.5  # covers the friction of that edge, and the sensor's bias
_MAX_CONTACT_FORCE_FRACTION = 2 / 3  # of the force limit


def sample_rolling_requests(
    robot: RobotModel,
    attached_object: AttachedObject,
    destination: Selection,
    obstacles: Array,
    options: PlacementOptions,
) -> list[MotionRequest]:
    """Return guarded placements of a dish in its resting grasp, into which the place primitive rolls it.

    Their contact force exceeds the force with which the support pries the pads open on the way.
    """
    selection = attached_object.selection
    if selection is None or attached_object.resting_grasp is None or options.reorientation:
        return []
    width_m = float(selection.measurements.extent_m[1])
    weight_n = (attached_object.mass_kg or estimate_mass(selection)) * GRAVITY_M_S2
    moment_nm = weight_n * width_m / 2 + (attached_object.grip_force_n or 0.0) * _PRYING_LEVER_M
    force_n = min(
        math.ceil(_PRYING_FORCE_FACTOR * moment_nm / (_BASE_REACH_FRACTION * width_m)),
        _MAX_CONTACT_FORCE_FRACTION * robot.cell.limits.unexpected_force_n,
    )
    return [
        replace(
            request,
            contact_force_n=max(request.contact_force_n, float(force_n)),
            label=f"{request.label}, rolls down on its far edge",
        )
        for request in sample_place_requests(
            robot, attached_object.resting_object, destination, obstacles, options
        )
        if not request.allows_drop
    ]


def sample_pivoting_requests(
    robot: RobotModel,
    attached_object: AttachedObject,
    T_base_grip: Array,
    destination: Selection,
    obstacles: Array,
    options: PlacementOptions,
) -> list[MotionRequest]:
    """Return guarded placements in the orientation of `T_base_grip`, the TCP pose before the swing.

    Each pose is where the lower edge touches down. The contact search continues until the object is level.
    """
    selection = attached_object.selection
    swing_rad = compute_pose_error(T_base_grip, attached_object.T_base_tcp)[1]
    is_swung = swing_rad >= _MIN_SWING_RAD and attached_object.resting_grasp is None
    if selection is None or options.reorientation or not is_swung:
        return []
    T_base_grip = compute_centered_grasp(robot, selection, T_base_grip, attached_object.width_m)
    level_object = replace(attached_object, T_base_tcp=T_base_grip)
    requests = []
    shallow_requests = []
    for request in sample_place_requests(robot, level_object, destination, obstacles, options):
        if request.allows_drop:
            continue
        level_z_m, swung_z_m = (
            transform_points(request.T_base_tcp @ invert_transform(T_base_tcp), selection.points)[:, 2].min()
            for T_base_tcp in (T_base_grip, attached_object.T_base_tcp)
        )
        hang_m = max(float(level_z_m - swung_z_m), 0.0)
        requests.append(
            replace(
                request,
                T_base_tcp=make_transform(UP * hang_m) @ request.T_base_tcp,
                distance_m=(request.distance_m or 0.0) + hang_m,
                label=f"{request.label}, pivots {math.degrees(swing_rad):.0f}° on its lower edge",
            )
        )
        # The search normally passes the level pose, where an inclined finger may have no space to open.
        shallow_requests.append(replace(requests[-1], distance_m=hang_m))
    return requests + shallow_requests
