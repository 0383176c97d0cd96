"""Screens the poses of a learned grasp generator like sampled ones, and merges the two lists."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from backend.common.geometry import compute_pose_error, flip_grasp, make_gripper_rotation, make_transform
from backend.common.serialization import Array
from backend.domain.proposal import MotionRequest
from backend.domain.selection import Selection
from backend.robot.model import RobotModel
from backend.sampling.antipodal.search import compute_enclosure_mask, get_finger_geometry
from backend.sampling.generator_client import GeneratedGrasp
from backend.sampling.grasp_assessment import assess_grasp
from backend.sampling.grasp_evidence import compute_evidence_mask
from backend.sampling.grasp_requests import build_grasp_request, get_lift_distance
from backend.sampling.grasp_rotations import matches_approach
from backend.sampling.grasp_target import GraspTarget, build_grasp_target
from backend.sampling.grip_force import choose_grip_force
from backend.sampling.options import GraspOptions

_MAX_SCREENED_COUNT = 100
_MAX_REQUEST_COUNT = 12
_MIN_SEPARATION_M = 0.01
_MIN_SEPARATION_RAD = math.radians(15)


def build_generated_requests(
    robot: RobotModel,
    selection: Selection,
    obstacles: Array,
    options: GraspOptions,
    generated_grasps: Iterable[GeneratedGrasp],
) -> list[MotionRequest]:
    """Return requests, best first, for the distinct `generated_grasps` that hold `selection`."""
    target = build_grasp_target(selection, obstacles, robot.cell.table_z_m, options.at_click)
    requests: list[MotionRequest] = []
    for grasp in sorted(generated_grasps, key=lambda grasp: -grasp.score)[:_MAX_SCREENED_COUNT]:
        T = np.array(grasp.T_base_tcp)
        T_base_tcp = make_transform(T[:3, 3], make_gripper_rotation(T[:3, 2], T[:3, 1]))  # orthonormal
        if not matches_approach(T_base_tcp[:3, 2], options.approach) or _is_duplicate(T_base_tcp, requests):
            continue
        if request := _screen_grasp(robot, target, options, T_base_tcp, grasp):
            requests.append(request)
            if len(requests) == _MAX_REQUEST_COUNT:
                break
    return requests


def merge_requests(
    sampled_requests: Sequence[MotionRequest], generated_requests: Sequence[MotionRequest]
) -> list[MotionRequest]:
    """Alternate between both lists, since their scores have different scales. The higher score starts."""
    request_lists = sorted(
        filter(None, (sampled_requests, generated_requests)), key=lambda requests: -requests[0].score
    )
    return [request for pair in itertools.zip_longest(*request_lists) for request in pair if request]


def _is_duplicate(T_base_tcp: Array, requests: Iterable[MotionRequest]) -> bool:
    pose_errors = (
        compute_pose_error(T_base_tcp, T_base_other)
        for request in requests
        for T_base_other in (request.T_base_tcp, flip_grasp(request.T_base_tcp))
    )
    return any(
        distance_m < _MIN_SEPARATION_M and angle < _MIN_SEPARATION_RAD for distance_m, angle in pose_errors
    )


def _screen_grasp(
    robot: RobotModel, target: GraspTarget, options: GraspOptions, T_base_tcp: Array, grasp: GeneratedGrasp
) -> MotionRequest | None:
    """Return the request of `grasp`, or None if depth shows that it would not hold the target."""
    fingers = get_finger_geometry(robot)
    width_m = min(grasp.width_m or math.inf, fingers.max_width_m)
    assessment = assess_grasp(robot, target.selection, T_base_tcp, width_m)
    holding_force_n = 0.0 if get_lift_distance(target, options) == 0 else assessment.holding_force_n
    max_force_n = choose_grip_force(robot, options.grip_force_n, math.inf)
    if not assessment.overlap_m or assessment.defect or holding_force_n > max_force_n:
        return None
    records = assessment.grasp
    position_m, R = T_base_tcp[:3, 3], T_base_tcp[:3, :3]
    has_evidence = compute_evidence_mask(target.selection, records, position_m[None], R[None], fingers)[0]
    if not has_evidence and not target.handle:
        return None
    if target.must_enclose_center:
        records["x_m"], y_m, records["z_m"] = (position_m - target.center_m) @ R
        half_width_m = records["contact_width_m"] / 2
        center_y_m = y_m + records["y_m"]
        records["min_y_m"], records["max_y_m"] = center_y_m - half_width_m, center_y_m + half_width_m
        if not compute_enclosure_mask(records, fingers)[0]:
            return None
    return build_grasp_request(
        robot, target, options, T_base_tcp, records[0], holding_force_n, grasp.score, "generator: "
    )
