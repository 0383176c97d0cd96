"""Surface points of the gripper as it releases an object, in the TCP frame."""

import functools

import numpy as np

from backend.collision.mesh_sdf import sample_mesh_surface
from backend.common.serialization import Array
from backend.robot.model import RobotModel, build_box_mesh
from backend.sampling.gripper_boxes import compute_gripper_boxes

_RELEASE_TRAVEL_M = 0.008  # per finger
_MIN_RELEASE_TRAVEL_M = 0.005  # per finger, including its margin
_FINGERTIP_LENGTH_M = 0.03  # the rest of a finger is thicker
_FINGER_BASE_THICKNESS_M = 0.011  # added to that of the fingertip


@functools.lru_cache(maxsize=64)
def sample_gripper_points(robot: RobotModel, width_m: float) -> Array:
    """Return coarse points of the whole gripper, opened from `width_m` by the usual travel."""
    return np.concatenate([_sample_fingers(robot, width_m, _RELEASE_TRAVEL_M, 0.012), _sample_hand(robot)])


@functools.lru_cache(maxsize=64)
def sample_finger_points(robot: RobotModel, width_m: float) -> Array:
    """Return dense points of the fingers, opened from `width_m` by the minimum travel."""
    return _sample_fingers(robot, width_m, _MIN_RELEASE_TRAVEL_M, 0.006)


@functools.lru_cache(maxsize=4)
def _sample_hand(robot: RobotModel) -> Array:
    return np.concatenate(
        [sample_mesh_surface(*build_box_mesh(*box), 0.012) for box in compute_gripper_boxes(robot)]
    )


def _sample_fingers(robot: RobotModel, width_m: float, travel_m: float, spacing_m: float) -> Array:
    end_effector = robot.end_effector
    half_gap_m = width_m / 2 + travel_m
    tip_offset_m = robot.compute_fingertip_offset(width_m)
    half_width_m = end_effector.finger_width_m / 2
    boxes = [
        (
            (-half_width_m, side * half_gap_m, tip_offset_m - end_effector.finger_length_m),
            (half_width_m, side * (half_gap_m + robot.finger_thickness_m + extra_thickness_m), end_m),
        )
        for side in (1, -1)
        for extra_thickness_m, end_m in (
            (0.0, tip_offset_m),
            (_FINGER_BASE_THICKNESS_M, tip_offset_m - _FINGERTIP_LENGTH_M),
        )
    ]
    return np.concatenate([sample_mesh_surface(*build_box_mesh(*box), spacing_m) for box in boxes])
