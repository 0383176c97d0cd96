"""Predict whether a placed object would tip over the edge of its support."""

from typing import TYPE_CHECKING

import numpy as np

from backend.common.geometry import invert_transform, make_gripper_rotation, make_transform, transform_points
from backend.perception.visibility import compute_mapped_free_mask
from backend.sampling.object_footprint import can_roll
from backend.sampling.poses import UP

if TYPE_CHECKING:
    from backend.planning.context import PlanningContext

_SEARCH_RANGE_M = 0.015  # above and below the object's bottom: the range of a contact search
_FOOTPRINT_PADDING_M = 0.004
_MIN_SUPPORT_POINT_COUNT = 3
_MIN_EDGE_DISTANCE_M = 0.007  # of the center: its own error, and the noise that widens the support
_MIN_ROLLING_EDGE_DISTANCE_M = 0.03
_MIN_SUPPORT_NORMAL_Z = 0.7
_TOP_PERCENTILE = 95
_PROBE_DEPTH_M = 0.008
_PROBE_OFFSET_M = 0.011  # past the edge, which stereo depth fattens and a keyframe does not resolve
_ROLLING_PROBE_OFFSET_M = 0.018
_BEARINGS_RAD = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_DIRECTIONS = np.column_stack([np.cos(_BEARINGS_RAD), np.sin(_BEARINGS_RAD)])


def measure_tipping_fall(context: PlanningContext) -> float:
    """Return the fall in meters of an object that is released with its center at the edge of its support.

    Return 0 unless the cameras see free space past that edge. The fall is measured to the table.
    """
    attached_object = context.attached_object
    if attached_object is None or attached_object.selection is None:
        return 0.0
    assert context.attached_geometry is not None
    solid = context.attached_geometry.solid
    # The support may be a slope, so the search uses a frame whose z axis is its normal.
    normal = -context.approach_direction if -context.approach_direction[2] > _MIN_SUPPORT_NORMAL_Z else UP
    T_base_level = make_transform((0, 0, 0), make_gripper_rotation(normal, np.array([0.0, 1.0, 0.0])))
    T_level_base = invert_transform(T_base_level)
    T_goal_measured = T_level_base @ context.T_base_goal @ invert_transform(attached_object.T_base_tcp)
    object_points = transform_points(T_goal_measured @ solid.T_base_solid, solid.surface_points_m)
    center_m = transform_points(T_goal_measured, attached_object.selection.measurements.center_m)
    bottom_z_m = float(object_points[:, 2].min())
    fall_m = float((object_points @ T_base_level[2, :3]).min()) - context.robot.cell.table_z_m
    if fall_m <= _SEARCH_RANGE_M:
        return 0.0
    points = context.snapshot.points
    if context.selection is not None:  # it includes earlier views of a support that the arm now hides
        points = np.concatenate([points, context.selection.points])
    points = transform_points(T_level_base, points[np.abs(points @ normal - bottom_z_m) < _SEARCH_RANGE_M])
    raised_points = points + np.array([0, 0, _SEARCH_RANGE_M], points.dtype)
    raised_points[:, 2] = np.minimum(raised_points[:, 2], center_m[2])
    is_rolling = can_roll(attached_object.selection, T_goal_measured[:3, :3])
    padding_m = _MIN_ROLLING_EDGE_DISTANCE_M + _FOOTPRINT_PADDING_M if is_rolling else _FOOTPRINT_PADDING_M
    support_points = points[
        solid.bounds_contain_points(raised_points, padding_m, T_goal_measured @ solid.T_base_solid)
    ]
    if len(support_points) < _MIN_SUPPORT_POINT_COUNT:
        return 0.0
    if not (context.selection and context.selection.measurements.cavity_depth_m):
        # The object rests on the highest level, such as a bottle's cap and not its shoulder.
        top_z_m = np.percentile(support_points[:, 2], _TOP_PERCENTILE)
        support_points = support_points[support_points[:, 2] > top_z_m - _PROBE_DEPTH_M]
    edge_distances_m = ((support_points[:, :2] - center_m[:2]) @ _DIRECTIONS.T).max(axis=0)
    is_near = edge_distances_m < (_MIN_ROLLING_EDGE_DISTANCE_M if is_rolling else _MIN_EDGE_DISTANCE_M)
    probe_offset_m = _ROLLING_PROBE_OFFSET_M if is_rolling else _PROBE_OFFSET_M
    probe_distances_m = np.maximum(edge_distances_m[is_near, None], 0) + probe_offset_m
    probes_m = center_m[:2] + _DIRECTIONS[is_near] * probe_distances_m
    probes_m = np.insert(probes_m, 2, support_points[:, 2].max() - _PROBE_DEPTH_M, axis=1)
    return (
        fall_m
        if compute_mapped_free_mask(context.snapshot, transform_points(T_base_level, probes_m)).any()
        else 0.0
    )
