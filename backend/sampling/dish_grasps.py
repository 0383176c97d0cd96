"""Samples grasps on the rim of a plate or a shallow dish from its fitted wall."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from backend.common.errors import make_refused_error
from backend.common.geometry import invert_transform, make_gripper_rotation, make_transform, transform_points
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.perception.objects.dish import Dish
from backend.robot.model import RobotModel
from backend.sampling.antipodal.records import GRASP_DTYPE, FingerGeometry
from backend.sampling.antipodal.search import get_finger_geometry
from backend.sampling.grasp_ranking import GraspSet
from backend.sampling.grasp_rotations import matches_approach
from backend.sampling.grasp_target import SENSOR_ERROR_M, GraspTarget
from backend.sampling.options import GraspOptions
from backend.sampling.poses import UP
from backend.sampling.rim_pinch import MAX_PIVOT_RAD, RimPinch, find_rim_pinch

_BEARINGS_RAD = np.radians(np.arange(0, 360, 30))
_TILT_STEP_RAD = math.radians(3)
_FINGER_CLEARANCES_M = (0.005, 0.008, 0.012)  # from the dish; a wider opening reduces the overlap
_CLEARANCE_COST_PER_M = 60.0
_DISH_HEIGHTS_M = (0.016, 0.021)
_FINGERTIP_HEIGHTS_M = (0.0015, 0.0035)  # above the support, at each of `_DISH_HEIGHTS_M`
_PALM_CLEARANCE_M = 0.011  # from the support; leaves travel for the contact search of a placement
_MIN_OVERLAP_M = 0.002
_USUAL_OVERLAP_FRACTION = 0.7  # of the pad; only a dish that proved heavy is worth the longer roll for more
_MAX_SAMPLED_PIVOT_RAD = MAX_PIVOT_RAD - math.radians(3)
_PIVOT_COST_M_PER_RAD = 0.012
_EVIDENCE_RADIUS_M = 0.015
_MIN_EVIDENCE_POINT_COUNT = 3
_UNOBSERVED_RIM_COST = 0.3
_TOWARD_BASE_COST = 0.6  # the leveled gripper is nearly horizontal, which the arm reaches best from its side
_FROM_BASE_COST = 0.1


def sample_dish_grasps(robot: RobotModel, target: GraspTarget, dish: Dish, options: GraspOptions) -> GraspSet:
    """Return grasps around the rim of `dish`, each tilted toward its wall.

    The path check selects among them for obstacles. Raise `RefusedError` if there is none.
    """
    selection = target.selection
    fingers = get_finger_geometry(robot)
    radial_axis = robot.compute_radial_directions(dish.center_m)
    is_lifted = options.lift_distance_m != 0
    full_overlap_m = fingers.pad_length_m * (1.0 if selection.weighing else _USUAL_OVERLAP_FRACTION)
    rows = []
    for rim_m, outward_axis in _iter_rim_points(target, dish, fingers):
        is_near_rim = np.linalg.norm(selection.points - rim_m, axis=1) < _EVIDENCE_RADIUS_M
        outward_cosine = float(outward_axis[:2] @ radial_axis)
        bearing_cost = max(_TOWARD_BASE_COST * outward_cosine, -_FROM_BASE_COST * outward_cosine)
        bearing_cost += _UNOBSERVED_RIM_COST * (int(is_near_rim.sum()) < _MIN_EVIDENCE_POINT_COUNT)
        for clearance_m in _FINGER_CLEARANCES_M:
            poses = [
                (T_base_tcp, width_m, pinch)
                for T_base_tcp, width_m in _iter_poses(robot, target, dish, rim_m, outward_axis, clearance_m)
                if matches_approach(T_base_tcp[:3, 2], options.approach)
                and (pinch := find_rim_pinch(selection, fingers, T_base_tcp))
                and pinch.aligned_overlap_m >= _MIN_OVERLAP_M
                and pinch.pivot_rad <= _MAX_SAMPLED_PIVOT_RAD
            ]
            if not poses:
                continue
            T_base_tcp, width_m, pinch = max(poses, key=lambda pose: _score_pinch(pose[2], full_overlap_m))
            grasp = np.zeros((), GRASP_DTYPE)
            grasp["overlap_m"] = pinch.overlap_m
            grasp["contact_width_m"] = pinch.contact_width_m
            grasp["gripper_width_m"] = width_m
            holding_force_n = pinch.compute_holding_force(selection, fingers) * is_lifted
            cost = bearing_cost + _CLEARANCE_COST_PER_M * (clearance_m - _FINGER_CLEARANCES_M[0])
            offset_m = T_base_tcp[:3, 3] - target.center_m
            rows.append((grasp, offset_m, T_base_tcp[:3, :3], holding_force_n, cost))
    if not rows:
        raise make_refused_error(
            RefusalCode.NO_GRASP,
            f"The object is a dish whose rim is {(dish.rim_z_m - target.support_z_m) * 1000:.0f} mm above "
            f"its support and slopes by {math.degrees(math.atan(dish.slope)):.0f}°. No grasp of that rim "
            "with the requested approach and point keeps the fingers and the palm above the support.",
            "Ask for any approach on the whole object, or push the dish instead.",
        )
    return GraspSet(*map(np.array, zip(*rows, strict=True)))


def _score_pinch(pinch: RimPinch, full_overlap_m: float) -> float:
    """Weigh the lever that resists the weight against the pivot. A lower tilt increases both."""
    return min(pinch.aligned_overlap_m, full_overlap_m) - _PIVOT_COST_M_PER_RAD * pinch.pivot_rad


def _iter_rim_points(
    target: GraspTarget, dish: Dish, fingers: FingerGeometry
) -> Iterator[tuple[Array, Array]]:
    """Yield points of the rim with their outward normals: all around it, or only at a required click."""
    if target.must_enclose_center:
        rim_m, outward_axis = dish.compute_rim_point(target.center_m)
        if math.dist(rim_m, target.center_m) < fingers.pad_length_m + SENSOR_ERROR_M:
            yield rim_m, outward_axis
        return
    distance_m = dish.radius_m + float(np.linalg.norm(dish.core_half_size_m))
    for bearing_rad in _BEARINGS_RAD:
        direction = dish.axes @ (math.cos(bearing_rad), math.sin(bearing_rad))
        yield dish.compute_rim_point(dish.center_m + direction * distance_m)


def _iter_poses(
    robot: RobotModel, target: GraspTarget, dish: Dish, rim_m: Array, outward_axis: Array, clearance_m: float
) -> Iterator[tuple[Array, float]]:
    """Yield the TCP poses and gripper widths at `rim_m` whose palm clears the support."""
    fingers = get_finger_geometry(robot)
    palm_points = _compute_palm_points(robot)
    for tilt_rad in np.arange(math.pi / 2 - math.atan(dish.slope), 0, -_TILT_STEP_RAD):
        closing_axis = outward_axis * math.cos(tilt_rad) - UP * math.sin(tilt_rad)
        approach_axis = -outward_axis * math.sin(tilt_rad) - UP * math.cos(tilt_rad)
        overlap_m, inner_m = _fit_fingers(fingers, target, dish, tilt_rad, clearance_m)
        position_m = rim_m + closing_axis * (clearance_m + inner_m) / 2
        position_m += approach_axis * (overlap_m - fingers.tip_offset_m)
        width_m = clearance_m - inner_m
        palm_z_m = position_m[2] + (palm_points @ (closing_axis[2], approach_axis[2])).min()
        if palm_z_m - target.support_z_m >= _PALM_CLEARANCE_M and width_m <= fingers.max_width_m:
            yield make_transform(position_m, make_gripper_rotation(approach_axis, closing_axis)), width_m


def _fit_fingers(
    fingers: FingerGeometry, target: GraspTarget, dish: Dish, tilt_rad: float, clearance_m: float
) -> tuple[float, float]:
    """Return the deepest overlap past the rim, and the inner pad's signed outward distance from the rim."""
    sin, cos = math.sin(tilt_rad), math.cos(tilt_rad)
    min_z_m = target.support_z_m + float(np.interp(target.height_m, _DISH_HEIGHTS_M, _FINGERTIP_HEIGHTS_M))
    overlap_m = (dish.rim_z_m - (clearance_m + fingers.thickness_m) * sin - min_z_m) / cos
    overlap_m = min(overlap_m, fingers.pad_length_m)
    # The inner fingertip is above the wall and the floor up to these distances.
    wall_m = (dish.rim_z_m - dish.wall_z_m - overlap_m * (cos - dish.slope * sin)) / (sin + dish.slope * cos)
    floor_m = (dish.rim_z_m - dish.floor_z_m - overlap_m * cos) / sin
    return overlap_m, min(wall_m, floor_m, 0.0) - clearance_m


@functools.lru_cache(maxsize=4)
def _compute_palm_points(robot: RobotModel) -> Array:
    """Return the (N, 2) TCP-frame y and z of the vertices of the hand and its accessories, in both flips."""
    vertices = [part.vertices for part in robot.parts if part.link_index == robot.hand_link_index]
    points = transform_points(
        invert_transform(robot.T_hand_tcp), np.concatenate(vertices + robot.list_knuckle_vertices())
    )[:, 1:]
    return np.concatenate([points, points * (-1, 1)])
