"""Lists the requests that can carry out a step: the demonstrated one first, then its alternatives."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from backend.common.errors import RefusedError
from backend.common.geometry import (
    compute_pose_error,
    invert_transform,
    make_transform,
    transform_points,
)
from backend.common.serialization import Array
from backend.domain.proposal import AttachedObject, MotionRequest
from backend.domain.selection import Selection
from backend.perception.point_cloud import compute_proximity_mask
from backend.primitives.registry import get_primitive
from backend.routines.observed_scene import ObservedScene
from backend.routines.request_frames import (
    make_yaw_transform,
    offset_request,
    transform_request,
)
from backend.routines.step_frames import StepFrame
from backend.sampling.contact_options import PourOptions, PushOptions
from backend.sampling.grasps import sample_grasp_requests
from backend.sampling.held_object_motions import sample_pour_requests
from backend.sampling.object_outline import MIN_ROUNDNESS
from backend.sampling.options import GraspOptions
from backend.sampling.pushes import sample_push_requests
from backend.teaching.routine import RoutineStep
from backend.world.model import WorldModel

_MAX_ALTERNATIVE_COUNT = 16
_DUPLICATE_ERRORS = (0.004, 0.12)  # meters and radians
_END_STOP_RESERVE_M = 0.015
_SIMILAR_GRASP_DISTANCE_M = 0.015
_SIMILAR_WIDTH_M = 0.008
_SIMILAR_APPROACH_COSINE = 0.94
_MAX_AXIS_OFFSET_M = 0.01
_GRASP_TURNS_DEG = (90, 60, -60, 30, -30)  # the farthest from the refused yaw first
_OCCUPIED_VOXEL_M = 0.004
_SMALL_ADJUSTMENT_M = 0.002
_LARGE_ADJUSTMENT_M = 0.005
_ADJUSTMENT_AXES = np.array([(0, 0, 1), (1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0)])
_SHIFTS_M = [
    radius_m * np.array([math.cos(angle), math.sin(angle), 0.0])
    for radius_m in (0.04, 0.08, 0.12)
    for angle in np.linspace(0, 2 * math.pi, 8, endpoint=False)
]


def iter_request_tiers(
    step: RoutineStep,
    frames: Sequence[StepFrame],
    target: Selection | None,
    scene: ObservedScene,
    world_model: WorldModel,
    has_other_shape: bool,
) -> Iterator[list[MotionRequest]]:
    """Yield lists of equivalent requests. A later list is for when the earlier ones are refused.

    `has_other_shape` says that only the bounding box of `target` corresponds to the demonstrated object.
    """
    robot = world_model.robot
    start_state = world_model.get_start_state()
    assert start_state is not None
    attached_object = start_state.attached_object
    requests = _drop_duplicates([frame.map_to_base(step.request) for frame in frames])
    first_request = requests[0]
    primitive = get_primitive(first_request.primitive_name)
    if step.starts_at_tcp:
        T_goal_tcp = invert_transform(first_request.T_base_tcp) @ robot.compute_tcp_pose(start_state.q)
        yield [first_request if first_request.q is not None else offset_request(first_request, T_goal_tcp)]
    elif target and step.push_goal_m is not None:
        goal_m = transform_points(frames[0].T_base_reference, step.push_goal_m * frames[0].scale)
        yield sample_push_requests(
            robot, target, PushOptions(goal_m=goal_m, force_n=first_request.contact_force_n)
        )
    elif target and primitive.acquires_object and has_other_shape:
        yield _sample_grasps(first_request, target, world_model)
    elif primitive.releases_object and target is None and attached_object:
        yield [request for request in requests if _is_unoccupied(request, attached_object, scene)]
        if step.reference_index is None:
            shifted_requests = (_shift_request(first_request, shift_m) for shift_m in _SHIFTS_M)
            yield [request for request in shifted_requests if _is_unoccupied(request, attached_object, scene)]
    else:
        yield requests
        if step.outcome.has_end_stop and step.outcome.travel_m is not None:  # the rest is only a reserve
            distance_m = min(
                step.outcome.travel_m + _END_STOP_RESERVE_M, first_request.distance_m or math.inf
            )
            yield [replace(request, distance_m=distance_m) for request in requests]
        if first_request.is_straight and first_request.primitive_name == "move" and target is None:
            yield [replace(request, is_straight=False, label="detour") for request in requests]
        # Depth noise can take a pose that passed narrowly in the demonstration over the margin.
        if target:
            yield _list_adjusted_requests(requests, _SMALL_ADJUSTMENT_M)
        if target and primitive.acquires_object:
            yield from _iter_similar_grasp_tiers(first_request, target, world_model)
        if target:
            yield _list_adjusted_requests(requests, _LARGE_ADJUSTMENT_M)
        if target and attached_object and first_request.rotation and first_request.primitive_name == "pour":
            with contextlib.suppress(RefusedError):  # any side of the target serves, if the arm can reach it
                pours = sample_pour_requests(
                    attached_object, target, PourOptions(angle_rad=first_request.rotation.angle_rad)
                )
                yield [replace(pour, label="resampled") for pour in pours]


def _iter_similar_grasp_tiers(
    request: MotionRequest, target: Selection, world_model: WorldModel
) -> Iterator[list[MotionRequest]]:
    """Yield grasps that hold the same part of `target` as `request`, at the demonstrated opening first.

    Near an obstacle the sampler narrows the opening, so that a finger may land on a poorly measured object.
    """
    grasps = []
    with contextlib.suppress(RefusedError):  # the refusal of the demonstrated grasp says more
        grasps = [
            grasp
            for grasp in _sample_grasps(request, target, world_model)
            if _is_similar_grasp(grasp, request)
        ]
    width_m = request.width_m or world_model.robot.gripper.max_width_m
    wide_grasps = [replace(grasp, width_m=max(grasp.width_m or 0, width_m)) for grasp in grasps]
    yield wide_grasps + _list_turned_grasps(next(iter(wide_grasps), request), target)
    yield [grasp for grasp in grasps if (grasp.width_m or 0) < width_m]


def _list_turned_grasps(request: MotionRequest, target: Selection) -> list[MotionRequest]:
    """Return `request` at other yaws if it grips a round `target` from above and across its axis."""
    T_base_tcp = request.T_base_tcp
    position_m = T_base_tcp[:3, 3]
    if (
        target.measurements.roundness < MIN_ROUNDNESS
        or -T_base_tcp[2, 2] < _SIMILAR_APPROACH_COSINE
        or math.dist(position_m[:2], target.measurements.center_m[:2]) > _MAX_AXIS_OFFSET_M
    ):
        return []
    return [
        replace(
            transform_request(request, make_yaw_transform(math.radians(yaw_deg), position_m, position_m)),
            label=", ".join(filter(None, (request.label, f"turned {yaw_deg}°"))),
        )
        for yaw_deg in _GRASP_TURNS_DEG
    ]


def _sample_grasps(request: MotionRequest, target: Selection, world_model: WorldModel) -> list[MotionRequest]:
    """Sample grasps with the lift and the force of `request`, those with a similar approach first."""
    options = GraspOptions(lift_distance_m=request.distance_m)
    grasps = sample_grasp_requests(world_model.robot, target, world_model.obstacle_snapshot.points, options)
    grasps.sort(key=lambda grasp: round(-2 * grasp.T_base_tcp[:3, 2] @ request.T_base_tcp[:3, 2]))
    return [
        replace(grasp, grip_force_n=request.grip_force_n, score=0.0, label="resampled") for grasp in grasps
    ]


def _is_similar_grasp(grasp: MotionRequest, request: MotionRequest) -> bool:
    """Return whether `grasp` holds the same part of the object from the same side, in any yaw."""
    return bool(
        compute_pose_error(grasp.T_base_tcp, request.T_base_tcp)[0] < _SIMILAR_GRASP_DISTANCE_M
        and grasp.T_base_tcp[:3, 2] @ request.T_base_tcp[:3, 2] > _SIMILAR_APPROACH_COSINE
        and abs((grasp.contact_width_m or 0) - (request.contact_width_m or 0)) < _SIMILAR_WIDTH_M
    )


def _list_adjusted_requests(requests: Sequence[MotionRequest], distance_m: float) -> list[MotionRequest]:
    return [
        _shift_request(request, axis * distance_m) for axis in _ADJUSTMENT_AXES for request in requests[:2]
    ]


def _shift_request(request: MotionRequest, shift_m: Array) -> MotionRequest:
    label = ", ".join(filter(None, (request.label, f"shifted {np.linalg.norm(shift_m) * 1000:.0f} mm")))
    return replace(transform_request(request, make_transform(shift_m)), label=label)


def _drop_duplicates(requests: list[MotionRequest]) -> list[MotionRequest]:
    distinct_requests: list[MotionRequest] = []
    for request in itertools.takewhile(lambda _: len(distinct_requests) < _MAX_ALTERNATIVE_COUNT, requests):
        pose_errors = (
            compute_pose_error(request.T_base_tcp, other.T_base_tcp) for other in distinct_requests
        )
        if not any(np.less(errors, _DUPLICATE_ERRORS).all() for errors in pose_errors):
            distinct_requests.append(request)
    return distinct_requests


def _is_unoccupied(request: MotionRequest, attached_object: AttachedObject, scene: ObservedScene) -> bool:
    """Return whether a placement on a bare surface would not land on an object, however flat that is."""
    if attached_object.selection is None:
        return True
    T_carry = request.T_base_tcp @ invert_transform(attached_object.T_base_tcp)
    points = transform_points(T_carry, attached_object.selection.points)
    return not compute_proximity_mask(scene.points, points, _OCCUPIED_VOXEL_M).any()
