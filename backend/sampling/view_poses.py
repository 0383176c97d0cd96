"""Poses from which the wrist camera sees an object from above and from a short distance."""

import math

import numpy as np

from backend.common.geometry import invert_transform, make_transform
from backend.common.serialization import Array
from backend.domain.proposal import MotionRequest
from backend.domain.selection import ObjectMeasurements
from backend.sampling.poses import UP, compute_pose_at_point

_VIEW_DISTANCES_M = (0.3, 0.24)  # a D435 measures nothing nearer than about 0.17 m
_VIEW_TILTS_DEG: tuple[int, ...] = (0, 30, -30)  # from vertical, along the unobserved direction


def sample_view_requests(
    measurements: ObjectMeasurements, T_base_tcp: Array, T_base_camera: Array
) -> list[MotionRequest]:
    """Return moves that aim the wrist camera at the top of the object and its unobserved body, best first.

    `T_base_tcp` and `T_base_camera` are simultaneous poses. The moves keep the yaw of the camera's image.
    """
    direction = measurements.unobserved_direction
    tilts_deg = _VIEW_TILTS_DEG
    if direction is None:
        direction, tilts_deg = np.zeros(3), (0,)
    T_camera_tcp = invert_transform(T_base_camera) @ T_base_tcp
    top_m = np.append(measurements.center_m[:2], measurements.top_z_m)
    top_m += direction * measurements.unobserved_extent_m / 3
    image_right_axis = T_base_camera[:3, 0] * (1, 1, 0)
    image_down_axis = np.cross(-UP, image_right_axis) if image_right_axis.any() else None
    requests = []
    for tilt in map(math.radians, tilts_deg):
        optical_axis = -UP * math.cos(tilt) - direction * math.sin(tilt)
        R_base_camera = compute_pose_at_point(top_m, optical_axis, image_down_axis)[:3, :3]
        requests += [
            MotionRequest(
                "move",
                make_transform(top_m - optical_axis * distance_m, R_base_camera) @ T_camera_tcp,
                label="second view with the wrist camera",
            )
            for distance_m in _VIEW_DISTANCES_M
        ]
    return requests
