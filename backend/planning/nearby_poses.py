"""Candidate poses near a refused goal pose."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from backend.common.geometry import flip_grasp, make_axis_rotation, make_transform
from backend.common.serialization import Array
from backend.robot.model import RobotModel

_OFFSETS_M = (0.002, 0.005, 0.01, 0.02, 0.04, 0.08)
_TILTS_DEG = (5, 10, 20, 30, 45)
_METERS_PER_DEGREE = 0.001  # cost of a rotation relative to a translation
_WORKSPACE_INSET_M = 0.001


def iter_nearby_poses(
    robot: RobotModel, T_base_tcp: Array, can_flip: bool, can_tilt: bool
) -> Iterator[Array]:
    """Yield poses near `T_base_tcp` in order of increasing change."""
    workspace = np.array([robot.cell.tcp_bounds.min_m, robot.cell.tcp_bounds.max_m])
    R = T_base_tcp[:3, :3]
    position_m = T_base_tcp[:3, 3]
    inside_position_m = np.clip(
        position_m, workspace[0] + _WORKSPACE_INSET_M, workspace[1] - _WORKSPACE_INSET_M
    )
    if np.abs(inside_position_m - position_m).max() > _WORKSPACE_INSET_M:
        position_m = inside_position_m
        yield make_transform(position_m, R)
    if can_flip:
        yield flip_grasp(make_transform(position_m, R))
    radial_direction = np.append(robot.compute_radial_directions(position_m), 0)
    axes = [np.array([0.0, 0, 1]), -R[:, 2], R[:, 1], -R[:, 1], R[:, 0], -R[:, 0], -radial_direction]
    distinct_axes = [
        axis
        for index, axis in enumerate(axes)
        if all(axis @ earlier_axis < 0.99 for earlier_axis in axes[:index])
    ]
    candidates = [
        (offset_m, make_transform(position_m + axis * offset_m, R))
        for offset_m, axis in itertools.product(_OFFSETS_M, distinct_axes)
    ]
    if can_tilt:
        tangential_direction = np.array([-radial_direction[1], radial_direction[0], 1e-9])
        tilt_axes = [R[:, 1], R[:, 0], R[:, 2], tangential_direction]
        for tilt_deg, tilt_axis, sign in itertools.product(_TILTS_DEG, tilt_axes, (-1, 1)):
            tilted_rotation = make_axis_rotation(tilt_axis, math.radians(sign * tilt_deg)) @ R
            candidates.append((tilt_deg * _METERS_PER_DEGREE, make_transform(position_m, tilted_rotation)))
    for _, T_base_candidate in sorted(candidates, key=lambda candidate: candidate[0]):
        yield T_base_candidate
