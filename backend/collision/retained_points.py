"""Decides which points of the obstacle map remain valid after new frames."""

from collections.abc import Sequence

import numpy as np

from backend.collision.depth_projection import FREE_SPACE, ON_SURFACE
from backend.collision.edge_artifacts import MAX_RANGE_RATIO, compute_neighbor_mask, compute_ranges
from backend.collision.object_geometry import build_attached_geometry
from backend.collision.robot_model import get_collision_model
from backend.collision.self_filter import (
    AttachedObjects,
    classify_frame_points,
    compute_robot_point_mask,
    iter_link_frames,
)
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.robot.model import RobotModel

_NEAR_ROBOT_M = 0.012
_REMNANT_PADDING_M = 0.02
_MISSED_CORNER_M = 0.02  # a distant camera sees past this much of a corner


def compute_retained_mask(
    robot: RobotModel,
    frames: Sequence[RgbdFrame],
    attached_objects: AttachedObjects,
    points: Array,
    ranges_m: Array,
    new_points: Array,
) -> Array:
    """Return the mask of the mapped `points` that remain beside the `new_points` of `frames`.

    `ranges_m` are the distances from which the points were measured. A much more distant camera removes a
    point only if no new point is near it, because that camera would otherwise erode the object's corners.
    """
    is_retained = np.ones(len(points), bool)
    is_doubtful = np.zeros(len(points), bool)
    for frame in frames:
        indices = np.flatnonzero(is_retained)
        is_superseded, is_covered = _classify_mapped_points(robot, frame, attached_objects, points[indices])
        is_retained[indices[is_covered]] = False
        indices = indices[is_superseded]
        is_doubtful[indices] = True
        is_retained[indices] &= ranges_m[indices] < MAX_RANGE_RATIO * compute_ranges(frame, points[indices])
    is_doubtful &= is_retained
    is_corner = compute_neighbor_mask(points, is_doubtful, new_points, max_distance_m=_MISSED_CORNER_M)
    return is_retained & ~is_doubtful | is_corner


def _classify_mapped_points(
    robot: RobotModel, frame: RgbdFrame, attached_objects: AttachedObjects, points: Array
) -> tuple[Array, Array]:
    """Return the masks of the `points` that `frame` supersedes, and of those that a robot covers."""
    visibility = classify_frame_points(frame, points, 1)
    # The self filter drops new points near the robot, so keep the existing points there.
    is_near_robot = compute_robot_point_mask(
        robot, frame, attached_objects, points, np.full(len(points), _NEAR_ROBOT_M, np.float32)
    )
    is_covered = np.zeros(len(points), bool)
    for cell_robot, link_frames in iter_link_frames(robot, frame):
        is_covered[is_near_robot] |= get_collision_model(cell_robot).contains_points(
            link_frames, points[is_near_robot], 0
        )
        if attached_object := attached_objects.get(cell_robot.name):
            # No camera sees stray points of an object's former pose while its present pose covers them.
            geometry = build_attached_geometry(cell_robot, attached_object)
            T_base_solid = link_frames[cell_robot.hand_link_index] @ geometry.T_hand_solid
            is_inside = geometry.solid.contains_points(points, 0, T_base_solid)
            is_covered |= is_inside & geometry.solid.contains_points(points, _REMNANT_PADDING_M)
    return (visibility == FREE_SPACE) | ((visibility == ON_SURFACE) & ~is_near_robot), is_covered
