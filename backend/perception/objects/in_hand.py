"""Measures a lifted object again: its pose in the gripper, and what did or did not move with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from backend.collision.object_geometry import CollisionSolid, build_selection_solid
from backend.collision.obstacle_map import OBJECT_PADDING_M, extract_obstacle_points
from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.common.geometry import invert_transform, transform_points
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.domain.selection import Selection
from backend.perception.objects.exposed_support import find_exposed_support, replace_bottom
from backend.perception.objects.in_hand_pose import (
    EDGE_TOLERANCE_M,
    MIN_FOREIGN_POINTS,
    MIN_PART_POINTS,
    SENSOR_ERROR_M,
    measure_in_hand_pose,
)
from backend.perception.objects.measurement import fit_footprint
from backend.perception.objects.payload import extend_payload_points
from backend.perception.point_cloud import (
    compute_box_mask,
    compute_connected_mask,
    compute_footprint_axes,
    compute_proximity_mask,
    label_components,
    voxel_downsample,
)
from backend.perception.visibility import (
    compute_clearly_free_mask,
    compute_free_mask,
    compute_mapped_free_mask,
)
from backend.robot.model import RobotModel

_SAMPLES_PER_ROW = 640  # resolves a 6 mm shaft
_SEARCH_RADIUS_M = 0.45  # around the TCP
_POINT_SPACING_M = 0.004
_CONNECTION_VOXEL_M = 0.015
_GAP_VOXEL_M = 0.04  # bridges the sections of a thin part that depth lacks
_GRIP_RADIUS_M = 0.04  # points this near to the TCP are in the gripper
_SUPPORT_RIPPLE_M = 0.006  # a grazing view sees past mapped points of a raised support up to this height
_ARTIFACT_RANGE_M = 0.02  # stereo depth bridges such a gap between the object and an obstacle
_BOTTOM_PROBE_DEPTH_M = 0.016  # within the slow zone of a placement
_BOTTOM_PROBE_FRACTION = 0.7  # of the half width
_MIN_CONFIRMED_WIDTH_M = 0.025  # distant cameras see past the end of a thinner object
_UNSEEN_END_M = 0.03  # of such an object
_MAX_HIDDEN_LENGTH_M = 0.11
_MODEL_PADDING_M = 0.015  # sensor error, and the shift when the fingers center the object
_MIN_DEPARTED_POINTS = 5
_MAX_DROOP_SLOPE = 0.3  # of a long part, which bends or tilts under its weight
_MAX_ABSENT_PART_FRACTION = 0.8
_MAX_ROD_THICKNESS_M = 0.012
_MAX_UNSEEN_LENGTH_M = 0.06  # depth may show only the far end of a thin part


@dataclass(frozen=True)
class InHandMeasurement:
    """Difference between the model of the attached object and fresh depth. The defaults mean no change."""

    selection: Selection  # at its pose before the grasp, with the payload that moved
    T_base_grasp: Array  # TCP pose relative to `selection`, corrected for motion in the gripper
    shift_m: float = 0.0  # largest displacement of a point of the object in the gripper
    added_reach_m: float = 0.0  # largest distance of a newly measured part from the previous model
    has_left_payload: bool = False  # part of the predicted payload is still at its original position
    has_lost_payload: bool = False  # part of it is neither there nor in the gripper
    is_inconsistent: bool = False  # no pose of the object explains the depth at the gripper
    is_support_exposed: bool = False  # a closed surface is visible where the object stood


def measure_in_hand(
    robot: RobotModel,
    selection: Selection,
    T_base_grasp: Array,
    T_base_tcp: Array,
    frames: Sequence[RgbdFrame],
    snapshot: ObstacleMapSnapshot,
    is_verified: bool = False,
) -> InHandMeasurement:
    """Compare `selection`, gripped at `T_base_grasp`, with `frames` of the gripper at rest at `T_base_tcp`.

    `snapshot` is the obstacle map from before the grasp. Differences within sensor error change nothing.
    An object that `is_verified` by a measurement after its full lift gains no part next to an obstacle.
    """
    frame_points = np.concatenate(
        [extract_obstacle_points(robot, frame, {}, _SAMPLES_PER_ROW)[0] for frame in frames]
    )
    support_z_m = find_exposed_support(robot, selection.measurements, frame_points)
    if support_z_m is not None and support_z_m < selection.measurements.support_z_m:
        selection = replace(selection, measurements=replace_bottom(selection.measurements, support_z_m))
    new_points = _extract_new_points(frame_points, snapshot, T_base_tcp[:3, 3])
    solid = build_selection_solid(selection.with_payload)
    model_mask = _compute_model_mask(solid, new_points, T_base_grasp @ invert_transform(T_base_tcp))
    grip_mask = np.linalg.norm(new_points - T_base_tcp[:3, 3], axis=1) < _GRIP_RADIUS_M
    is_connected = compute_connected_mask(new_points, model_mask | grip_mask, _CONNECTION_VOXEL_M)
    points = _bridge_depth_gaps(robot, snapshot, new_points, is_connected, T_base_tcp, T_base_grasp)

    pose = measure_in_hand_pose(selection, T_base_grasp, T_base_tcp, frames, points)
    measurement = InHandMeasurement(selection, **pose._asdict(), is_support_exposed=support_z_m is not None)
    measurement = _remove_absent_payload(measurement, T_base_tcp, frames)
    T_original_current = measurement.T_base_grasp @ invert_transform(T_base_tcp)
    solid = build_selection_solid(measurement.selection.with_payload)
    extra_points = points[~_compute_model_mask(solid, points, T_original_current)]
    if is_verified:
        extra_points = extra_points[~compute_proximity_mask(extra_points, snapshot.points, _ARTIFACT_RANGE_M)]
    carried_mask = compute_carried_mask(
        robot, snapshot, extra_points, T_base_tcp, measurement.T_base_grasp, _CONNECTION_VOXEL_M
    )
    if np.count_nonzero(~carried_mask) >= MIN_FOREIGN_POINTS:
        measurement = replace(measurement, is_inconsistent=True)
    departed_points = _find_departed_points(
        measurement.selection, snapshot, frames, frame_points, measurement.T_base_grasp, T_base_tcp
    )
    carried_points = transform_points(T_original_current, extra_points[carried_mask])
    # An obstacle that the object touches is in the same connected component.
    carried_points = carried_points[
        _compute_above_table_mask(robot, carried_points, measurement.T_base_grasp)
    ]
    if not len(departed_points) and len(carried_points) < MIN_PART_POINTS:
        return measurement
    return _add_payload(measurement, np.concatenate([carried_points, departed_points]))


def measure_hidden_length(
    robot: RobotModel, measurement: InHandMeasurement, T_base_tcp: Array, frames: Sequence[RgbdFrame]
) -> float:
    """Return how far in meters the object may extend below its measured bottom, or 0 if it ends there.

    A raised support may be a holder, such as a rack, or a neighbor that hid the lower part. The table and
    the free space that `frames` show under the object bound that part.
    """
    measurements = measurement.selection.measurements
    height_m = measurements.support_z_m - robot.cell.table_z_m
    if measurement.is_support_exposed or height_m < SENSOR_ERROR_M:
        return 0.0
    max_length_m = min(height_m, _MAX_HIDDEN_LENGTH_M)
    depths_m = np.arange(1, 2 + max_length_m // _BOTTOM_PROBE_DEPTH_M) * _BOTTOM_PROBE_DEPTH_M
    # The object hides the space under its center from cameras above it.
    bearings_rad = np.linspace(0, 2 * np.pi, 8, endpoint=False)
    radius_m = _BOTTOM_PROBE_FRACTION * measurements.extent_m[1] / 2
    ring_m = np.column_stack([np.cos(bearings_rad), np.sin(bearings_rad), np.zeros(8)]) * radius_m
    ring_m += (*measurements.center_m[:2], measurements.support_z_m)
    probes_m = (ring_m - depths_m[:, None, None] * (0, 0, 1)).reshape(-1, 3)
    probes_m = transform_points(T_base_tcp @ invert_transform(measurement.T_base_grasp), probes_m)
    # The width is overestimated, so a few probes may lie beside a part that continues.
    is_free = compute_free_mask(frames, probes_m, EDGE_TOLERANCE_M).reshape(-1, 8).mean(axis=1) >= 0.5
    is_thin = measurements.extent_m[1] < _MIN_CONFIRMED_WIDTH_M
    if is_free[0] and not is_thin:
        return 0.0
    return float((depths_m[is_free] + is_thin * _UNSEEN_END_M).min(initial=max_length_m))


def compute_carried_mask(
    robot: RobotModel,
    snapshot: ObstacleMapSnapshot,
    points: Array,
    T_base_tcp: Array,
    T_base_start: Array,
    voxel_size_m: float,
) -> Array:
    """Return the mask of `points` that can have moved with the TCP from `T_base_start` to `T_base_tcp`.

    A connected component cannot if most of it would have started under the table, or in space that
    `snapshot` shows as free. That excludes a person's hand next to the gripper.
    """
    if not len(points):
        return np.zeros(0, bool)
    start_points = transform_points(T_base_start @ invert_transform(T_base_tcp), points)
    is_possible = _compute_above_table_mask(robot, start_points, T_base_start)
    is_possible &= ~compute_clearly_free_mask(snapshot, start_points)
    labels = label_components(points, voxel_size_m)
    return (np.bincount(labels, is_possible) > np.bincount(labels) / 2)[labels]


def _compute_above_table_mask(robot: RobotModel, points: Array, T_base_grasp: Array) -> Array:
    """Return the mask of the `points` that an object, gripped at `T_base_grasp`, can have had."""
    lever_arms_m = np.linalg.norm(points[:, :2] - T_base_grasp[:2, 3], axis=1)
    return points[:, 2] > robot.cell.table_z_m - SENSOR_ERROR_M - _MAX_DROOP_SLOPE * lever_arms_m


def _extract_new_points(points: Array, snapshot: ObstacleMapSnapshot, tcp_m: Array) -> Array:
    """Return the `points` near `tcp_m` that are in space which `snapshot` shows as free."""
    search_box = tcp_m - _SEARCH_RADIUS_M, tcp_m + _SEARCH_RADIUS_M
    points = points[compute_box_mask(points, *search_box)]
    points = points[compute_mapped_free_mask(snapshot, points)]
    points = points[voxel_downsample(points, _POINT_SPACING_M)]
    mapped_points = snapshot.points[compute_box_mask(snapshot.points, *search_box)]
    return points[~compute_proximity_mask(points, mapped_points, SENSOR_ERROR_M / 2)]


def _bridge_depth_gaps(
    robot: RobotModel,
    snapshot: ObstacleMapSnapshot,
    points: Array,
    is_connected: Array,
    T_base_tcp: Array,
    T_base_grasp: Array,
) -> Array:
    """Return the `points` that are connected, and the pieces in open space that only a gap separates.

    Depth lacks sections of a thin part, such as a shaft.
    """
    pieces = points[~is_connected]
    pieces = pieces[~compute_proximity_mask(pieces, snapshot.points, _ARTIFACT_RANGE_M)]
    if len(pieces):
        labels = label_components(pieces, _CONNECTION_VOXEL_M)
        pieces = pieces[(np.bincount(labels) >= MIN_PART_POINTS)[labels]]
    pieces = pieces[
        compute_carried_mask(robot, snapshot, pieces, T_base_tcp, T_base_grasp, _CONNECTION_VOXEL_M)
    ]
    points = np.concatenate([points[is_connected], pieces])
    return points[compute_connected_mask(points, np.arange(len(points)) < is_connected.sum(), _GAP_VOXEL_M)]


def _find_departed_points(
    selection: Selection,
    snapshot: ObstacleMapSnapshot,
    frames: Sequence[RgbdFrame],
    frame_points: Array,
    T_base_grasp: Array,
    T_base_tcp: Array,
) -> Array:
    """Return the points of `snapshot` that were beside `selection`, and have left their position with it.

    A thin part that the wrist camera saw before the grasp is too near for it afterwards, and too far for
    the others, which see past it. Any other part must adjoin it, and not be absent where it would be now.
    """
    grasp_position_m = T_base_grasp[:3, 3]
    points = snapshot.points[snapshot.plateau_count :]
    points = points[
        compute_box_mask(points, grasp_position_m - _SEARCH_RADIUS_M, grasp_position_m + _SEARCH_RADIUS_M)
    ]
    min_z_m = selection.measurements.support_z_m + _SUPPORT_RIPPLE_M
    points = points[points[:, 2] > min_z_m]
    solid = build_selection_solid(selection.with_payload)
    points = points[~solid.bounds_contain_points(points, OBJECT_PADDING_M)]
    points = points[compute_free_mask(frames, points, 0.0)]
    # One camera may see past the edge of a neighbor, which another still shows.
    remaining_points = frame_points[frame_points[:, 2] > min_z_m]
    points = points[~compute_proximity_mask(points, remaining_points, SENSOR_ERROR_M)]
    if len(points) < _MIN_DEPARTED_POINTS:
        return points[:0]
    labels = label_components(points, _CONNECTION_VOXEL_M / 2)
    is_separate = ~solid.bounds_contain_points(points, _MODEL_PADDING_M)
    is_near = solid.bounds_contain_points(points, _MAX_UNSEEN_LENGTH_M)
    predicted_points = transform_points(T_base_tcp @ invert_transform(T_base_grasp), points)
    is_absent = compute_free_mask(frames, predicted_points, EDGE_TOLERANCE_M)
    is_part = (np.bincount(labels, is_near) > 0) & (np.bincount(labels, is_separate) >= _MIN_DEPARTED_POINTS)
    is_contradicted = np.bincount(labels, is_absent) >= _MAX_ABSENT_PART_FRACTION * np.bincount(labels)
    is_detached = np.bincount(labels, ~is_separate) == 0
    for label in np.flatnonzero(is_part & (is_contradicted | is_detached)):
        is_part[label] = _is_level_rod(points[labels == label], selection)
    return points[is_part[labels]]


def _is_level_rod(points: Array, selection: Selection) -> bool:
    """Return whether `points` are thin, level, below the top of `selection`, and in line with it.

    An edge artifact slopes along its ray, and a stray match has any direction.
    """
    center_m, size_m, yaw, _ = fit_footprint(points[:, :2])
    lateral_offsets_m = (selection.points[:, :2] - center_m) @ compute_footprint_axes(yaw)[:, 1]
    return bool(
        max(size_m[1], np.ptp(points[:, 2])) < _MAX_ROD_THICKNESS_M
        and points[:, 2].max() < selection.measurements.top_z_m + EDGE_TOLERANCE_M
        and np.abs(lateral_offsets_m).min() < _MAX_ROD_THICKNESS_M
    )


def _compute_model_mask(solid: CollisionSolid, points: Array, T_original_current: Array) -> Array:
    return solid.bounds_contain_points(points, _MODEL_PADDING_M, invert_transform(T_original_current))


def _remove_absent_payload(
    measurement: InHandMeasurement, T_base_tcp: Array, frames: Sequence[RgbdFrame]
) -> InHandMeasurement:
    """Remove each component of the predicted payload in whose position `frames` show free space."""
    payload_points = measurement.selection.payload_points
    if payload_points is None:
        return measurement
    predicted_points = transform_points(
        T_base_tcp @ invert_transform(measurement.T_base_grasp), payload_points
    )
    labels = label_components(payload_points, _CONNECTION_VOXEL_M / 2)
    is_free = compute_free_mask(frames, predicted_points, 2 * EDGE_TOLERANCE_M)
    absent_mask = (np.bincount(labels, is_free) > np.bincount(labels) / 2)[labels]
    if not absent_mask.any():
        return measurement
    has_vanished = compute_free_mask(frames, payload_points[absent_mask], EDGE_TOLERANCE_M).mean() > 0.5
    is_significant = np.count_nonzero(absent_mask) >= MIN_FOREIGN_POINTS
    remaining_points = None if absent_mask.all() else payload_points[~absent_mask]
    return replace(
        measurement,
        selection=replace(measurement.selection, payload_points=remaining_points),
        has_left_payload=bool(is_significant and not has_vanished),
        has_lost_payload=bool(is_significant and has_vanished),
    )


def _add_payload(measurement: InHandMeasurement, added_points: Array) -> InHandMeasurement:
    """Add `added_points` to the payload, and lower the object's bottom if they extend below it."""
    from scipy.spatial import cKDTree

    selection = measurement.selection
    measurements = selection.measurements
    bottom_m = float(np.partition(added_points[:, 2], MIN_PART_POINTS // 2)[MIN_PART_POINTS // 2])
    if bottom_m < measurements.support_z_m - SENSOR_ERROR_M:
        measurements = replace_bottom(measurements, bottom_m)
    previous_points = selection.with_payload.points
    sampled_points = previous_points[:: 1 + len(previous_points) // 1000]
    return replace(
        measurement,
        selection=replace(
            selection,
            measurements=measurements,
            payload_points=extend_payload_points(selection, added_points),
        ),
        added_reach_m=float(cKDTree(sampled_points).query(added_points)[0].max()),
    )
