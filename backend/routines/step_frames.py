"""Maps the stored request of a step onto the present poses of its reference and its held object."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from backend.common.geometry import (
    compute_pose_error,
    flip_grasp,
    invert_transform,
    make_transform,
)
from backend.common.serialization import Array
from backend.domain.proposal import AttachedObject, MotionRequest
from backend.primitives.registry import get_primitive
from backend.routines.request_frames import (
    compute_yaw,
    make_yaw_transform,
    offset_request,
    scale_request,
    transform_request,
)

_METERS_PER_RADIAN = 0.05  # weight of a rotation in the distance between two poses
_SAME_GRIP_ERRORS = (0.012, math.radians(15))


class StepFrame(NamedTuple):
    """One way to map a step onto the present layout, given the symmetries of its objects."""

    T_base_reference: Array
    scale: Array  # (3,) of the reference
    T_tcp_held: Array  # as demonstrated; this and the next are identity if no object is compensated
    T_held_tcp: Array  # as gripped now
    reference_symmetry: int
    held_symmetry: int | None

    def map_to_base(self, request: MotionRequest) -> MotionRequest:
        """Return a stored request in the base frame, with any held object in its demonstrated pose."""
        request = scale_request(offset_request(request, self.T_tcp_held), self.scale)
        return offset_request(transform_request(request, self.T_base_reference), self.T_held_tcp)

    def map_to_reference(self, request: MotionRequest) -> MotionRequest:
        """Invert `map_to_base`."""
        request = offset_request(request, invert_transform(self.T_held_tcp))
        request = transform_request(request, invert_transform(self.T_base_reference))
        return offset_request(scale_request(request, 1 / self.scale), invert_transform(self.T_tcp_held))


def find_nearest_frame(
    frames: Sequence[StepFrame], request: MotionRequest, tcp_poses: Sequence[Array]
) -> StepFrame:
    """Return the first of `frames` that maps the stored `request` nearest to any of `tcp_poses`."""

    def compute_distance(frame: StepFrame) -> float:
        errors = (compute_pose_error(frame.map_to_base(request).T_base_tcp, T) for T in tcp_poses)
        return round(min(distance_m + _METERS_PER_RADIAN * angle_rad for distance_m, angle_rad in errors), 3)

    return min(frames, key=compute_distance)


def restore_grip_height(attached_object: AttachedObject, T_base_grip: Array | None) -> AttachedObject:
    """Return `attached_object` as gripped at the height of the executed `T_base_grip`, unless it has swung.

    The fingers hide the top of a lifted object, so the in-hand fit can take a bottom that was occluded before
    the lift for a slip. That happens on some layouts only, and would change the height of every later step.
    """
    T_base_fitted = attached_object.T_base_tcp
    if T_base_grip is None or T_base_fitted[:3, 2] @ T_base_grip[:3, 2] < math.cos(_SAME_GRIP_ERRORS[1]):
        return attached_object
    T_rise = make_transform((0, 0, T_base_grip[2, 3] - T_base_fitted[2, 3]))
    return replace(attached_object, T_base_tcp=T_rise @ T_base_fitted)


def find_grip_pose(request: MotionRequest, T_base_reached: Array) -> Array | None:
    """Return `T_base_reached` if `request` is a grasp, which reports the pose of its grip. Otherwise None."""
    return T_base_reached if get_primitive(request.primitive_name).acquires_object else None


def seat_grip(T_held_tcp: Array, T_tcp_held_demonstrated: Array) -> Array:
    """Return the perceived grip `T_held_tcp` with the demonstrated centering and yaw, if it is that grip.

    The pads center and square an object in the same way each time, more precisely than depth measures it.
    """
    T_held_demonstrated = invert_transform(T_tcp_held_demonstrated)
    for T_held_seated in (T_held_demonstrated, flip_grasp(T_held_demonstrated)):
        if np.less(compute_pose_error(T_held_tcp, T_held_seated), _SAME_GRIP_ERRORS).all():
            T_seated_tcp = invert_transform(T_held_seated) @ T_held_tcp
            offset_m = T_seated_tcp[:3, 3]
            T_seating = make_yaw_transform(-compute_yaw(T_seated_tcp), offset_m, offset_m * (1, 0, 1))
            return T_held_seated @ T_seating @ T_seated_tcp
    return T_held_tcp
