"""Gives a thickness to surfaces in clear boxes, whose unobserved underside would otherwise count as free."""

from collections.abc import Sequence

import numpy as np

from backend.collision.clear_boxes import compute_clear_mask
from backend.collision.depth_projection import FREE_SPACE
from backend.collision.self_filter import (
    AttachedObjects,
    classify_frame_points,
    compute_robot_point_mask,
)
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.robot.model import RobotModel

UNOBSERVED_THICKNESS_M = 0.02

_ROBOT_PADDING_M = 0.012


def infer_underside_points(
    robot: RobotModel, points: Array, frames: Sequence[RgbdFrame], attached_objects: AttachedObjects
) -> Array:
    """Return a point below each of the (N, 3) `points` in a clear box, unless a frame shows it as free."""
    points = points - np.array([0, 0, UNOBSERVED_THICKNESS_M], np.float32)
    is_clear = compute_clear_mask(robot.cell, points)
    points = points[is_clear & (points[:, 2] > robot.cell.table_z_m + UNOBSERVED_THICKNESS_M)]
    for frame in frames:
        if not len(points):
            break
        visibility = classify_frame_points(frame, points, 0)
        paddings_m = np.full(len(points), _ROBOT_PADDING_M, np.float32)
        is_on_robot = compute_robot_point_mask(robot, frame, attached_objects, points, paddings_m)
        points = points[(visibility != FREE_SPACE) & ~is_on_robot]
    return points
