"""Obstacle map: classifies the space around the robot as free, occupied or unobserved."""

import dataclasses
import functools
import math
from collections.abc import Iterable

import numpy as np

from backend.collision.depth_projection import (
    compute_voxel_centroids,
    downsample_min_depth,
    pack_camera_parameters,
)
from backend.collision.edge_artifacts import (
    FramePoints,
    compute_ranges,
    compute_robot_edge_mask,
    compute_speckle_mask,
    remove_edge_artifacts,
)
from backend.collision.object_geometry import build_attached_geometry
from backend.collision.obstacle_snapshot import (
    POINT_UNIT_M,
    ArmHistory,
    DepthKeyframe,
    ObstacleMapSnapshot,
    parse_snapshot,
)
from backend.collision.plateaus import PlateauImage, compute_coverage_mask
from backend.collision.quantization import quantize_points
from backend.collision.retained_points import compute_retained_mask
from backend.collision.robot_model import get_collision_model
from backend.collision.self_filter import (
    AttachedObjects,
    compute_robot_point_mask,
    deproject_frame,
    get_contiguous_depth,
)
from backend.collision.swept_volume import append_swept_joints
from backend.collision.thin_obstacles import extract_thin_points
from backend.collision.undersides import infer_underside_points
from backend.common.serialization import Array, to_json
from backend.devices.sensor_data import RgbdFrame
from backend.domain.selection import DrawnShape
from backend.robot.model import RobotModel

MAX_RANGE_M = 3.2
OBJECT_PADDING_M = 0.008  # points within this distance of an object's volume belong to it

_VOXEL_SIZE_M = 0.004
_SAMPLES_PER_ROW = 320
_KEYFRAME_WIDTH_PX = 80
_EARLIER_KEYFRAMES_PER_ARM = 2  # of each camera
_KEYFRAME_THRESHOLD_RAD = 0.15  # joint motion after which the arm occludes different space
_ATTACHED_REACH_M = 0.15
_MAX_STORED_RANGE_M = 2.55
_PLATEAU_ERROR_FRACTION = 0.6  # of the depth error: a point no higher above a plateau is its noise
_PLATEAU_ROBOT_PADDING_M = 0.003


class ObstacleMap:
    """Obstacle points that persist until a camera observes free space there. The table is a plane."""

    def __init__(self, robot: RobotModel) -> None:
        self.robot = robot
        other_histories = {other.name: ArmHistory() for other in robot.other_robots}
        self.snapshot = ObstacleMapSnapshot(np.empty((0, 3), np.int16), other_histories=other_histories)

    @property
    def points(self) -> Array:
        """(N, 3) obstacle points in meters, in the base frame."""
        return self.snapshot.points

    @property
    def shapes(self) -> tuple[DrawnShape, ...]:
        """Drawn shapes that count as obstacles."""
        return self.snapshot.shapes

    @shapes.setter
    def shapes(self, shapes: tuple[DrawnShape, ...]) -> None:
        self.snapshot = dataclasses.replace(self.snapshot, shapes=tuple(shapes))

    def integrate_frames(
        self, frames: Iterable[RgbdFrame], attached_objects: AttachedObjects | None = None
    ) -> None:
        """Integrate simultaneous `frames`. Frames without a camera pose are ignored."""
        snapshot = self.snapshot
        attached_objects = attached_objects or {}
        frames = [frame for frame in frames if frame.T_base_camera is not None]
        retained_points = snapshot.points[snapshot.plateau_count :]
        retained_ranges_m = snapshot.ranges_m[snapshot.plateau_count :]
        plateau_points = snapshot.points[: snapshot.plateau_count]
        for name, attached_object in attached_objects.items():
            if not snapshot.get_history(name).is_attached_object_removed:
                solid = build_attached_geometry(self.robot.cell_robots[name], attached_object).solid
                is_outside = ~solid.contains_points(retained_points, OBJECT_PADDING_M)
                retained_points, retained_ranges_m = (
                    retained_points[is_outside],
                    retained_ranges_m[is_outside],
                )
                plateau_points = plateau_points[~solid.contains_points(plateau_points, OBJECT_PADDING_M)]
        plateau_points = self._update_plateau_points(plateau_points, frames, attached_objects)
        new_points, new_ranges_m = self._extract_new_points(
            frames, attached_objects, retained_points, plateau_points
        )
        is_retained = compute_retained_mask(
            self.robot, frames, attached_objects, retained_points, retained_ranges_m, new_points
        )
        points, voxel_indices = compute_voxel_centroids(
            np.concatenate([retained_points[is_retained], new_points]), _VOXEL_SIZE_M
        )
        ranges_m = np.full(len(points), _MAX_STORED_RANGE_M)
        np.minimum.at(ranges_m, voxel_indices, np.concatenate([retained_ranges_m[is_retained], new_ranges_m]))
        is_speckle = compute_speckle_mask(points, self.robot.cell.table_z_m)
        # Retained points are exempt, or a thin part would erode with each frame.
        is_speckle[voxel_indices[: is_retained.sum()]] = False
        points = np.concatenate([plateau_points, points[~is_speckle]])
        ranges_m = np.concatenate([np.full(len(plateau_points), _MAX_STORED_RANGE_M), ranges_m[~is_speckle]])
        snapshot = dataclasses.replace(
            self.snapshot,
            quantized_points=np.rint(points / POINT_UNIT_M).astype(np.int16),
            ranges_cm=np.rint(ranges_m * 100).astype(np.uint8),
            keyframes=functools.reduce(_add_keyframe, frames, snapshot.keyframes),
            plateau_count=len(plateau_points),
        )
        for name in self.robot.cell_robots:
            snapshot = snapshot.update_history(name, is_attached_object_removed=name in attached_objects)
        self.snapshot = snapshot

    def add_points(self, points: Array, max_distance_m: float = math.inf) -> None:
        """Add (N, 3) finite base-frame `points` within `MAX_RANGE_M` as obstacles, without filtering.

        Omits those that are farther than `max_distance_m` from the first joint.
        """
        quantized_points = quantize_points(
            np.ascontiguousarray(points, float),
            POINT_UNIT_M,
            MAX_RANGE_M,
            self.robot.arm.T_parent_joint[0, :3, 3].copy(),
            max_distance_m,
        )
        if len(self.snapshot.quantized_points):
            quantized_points = np.concatenate([self.snapshot.quantized_points, quantized_points])
        self.snapshot = dataclasses.replace(self.snapshot, quantized_points=quantized_points, ranges_cm=None)

    def add_swept_path(self, joints: Array, manipulator: str = "") -> None:
        """Record that an arm, by default the first, has passed the (N, J) `joints`, which are thus free."""
        collision_model = get_collision_model(self.robot.cell_robots[manipulator or self.robot.name])
        swept_joints = self.snapshot.get_history(manipulator).swept_joints
        self.snapshot = self.snapshot.update_history(
            manipulator, swept_joints=append_swept_joints(collision_model, swept_joints, joints)
        )

    def discard_ranges(self) -> None:
        """Let any camera remove any point, because an object may have moved by less than a missed corner."""
        self.snapshot = dataclasses.replace(self.snapshot, ranges_cm=None)

    def serialize_snapshot(self) -> bytes:
        """Serialize the current snapshot as JSON."""
        return to_json(self.snapshot)

    def restore_snapshot(self, data: bytes) -> None:
        """Restore serialized `data`. Raises `InputError` if it is corrupt or has another version."""
        self.snapshot = parse_snapshot(data, self.robot)

    def _extract_new_points(
        self,
        frames: list[RgbdFrame],
        attached_objects: AttachedObjects,
        retained_points: Array,
        plateau_points: Array,
    ) -> tuple[Array, Array]:
        """Return the (N, 3) obstacle points of `frames`, and their (N,) distances from their cameras."""
        if not frames:
            return retained_points[:0], np.empty(0)
        frame_points = [
            extract_obstacle_points(self.robot, frame, attached_objects, _SAMPLES_PER_ROW) for frame in frames
        ]
        filtered_points = remove_edge_artifacts(
            self.robot, attached_objects, frames, frame_points, retained_points
        )
        point_sets = []
        for frame, measured, (points, errors_m, _) in zip(frames, frame_points, filtered_points, strict=True):
            is_on_plateau = compute_coverage_mask(plateau_points, points, errors_m * _PLATEAU_ERROR_FRACTION)
            thin_points = extract_thin_points(
                self.robot,
                frame,
                attached_objects,
                measured.points,
                self.snapshot.points,
                _compute_max_distance(self.robot, frame),
            )
            point_sets.append(np.concatenate([points[~is_on_plateau], thin_points]))
        points = np.concatenate(point_sets)
        underside_points = infer_underside_points(self.robot, points, frames, attached_objects)
        ranges_m = [
            *map(compute_ranges, frames, point_sets, strict=True),
            np.full(len(underside_points), np.inf),
        ]
        return np.concatenate([points, underside_points]), np.concatenate(ranges_m)

    def _update_plateau_points(
        self, retained_points: Array, frames: list[RgbdFrame], attached_objects: AttachedObjects
    ) -> Array:
        """Return the plateau points of `frames`, and the `retained_points` that none of them replaces."""
        new_points = []
        for frame in frames:
            image = PlateauImage(frame, self.robot.cell.table_z_m, _compute_max_distance(self.robot, frame))
            retained_points = retained_points[~image.compute_stale_mask(retained_points)]
            points = image.compute_points()
            paddings_m = np.full(len(points), _PLATEAU_ROBOT_PADDING_M, np.float32)
            new_points.append(
                points[~compute_robot_point_mask(self.robot, frame, attached_objects, points, paddings_m)]
            )
        points = np.concatenate([retained_points, *new_points])
        # Merge by position in the plane, so that the heights from several cameras are averaged.
        merged_points, voxel_indices = compute_voxel_centroids(
            points * np.array([1, 1, 0], np.float32), _VOXEL_SIZE_M
        )
        merged_points[:, 2] = np.bincount(voxel_indices, points[:, 2]) / np.bincount(voxel_indices)
        return merged_points


def extract_obstacle_points(
    robot: RobotModel,
    frame: RgbdFrame,
    attached_objects: AttachedObjects,
    samples_per_row: int,
    padding_m: float = 0.0,
) -> FramePoints:
    """Return the obstacle points of `frame`.

    Excludes the table, the robots, their attached objects and points out of reach.
    """
    stride = max(1, round(frame.depth.shape[1] / samples_per_row))
    table_z_m = robot.cell.table_z_m
    points, errors_m, pixel_indices = deproject_frame(
        frame, stride, True, table_z_m, _compute_max_distance(robot, frame)
    )
    if frame.robot_mask is not None:
        is_robot = frame.robot_mask.ravel()[pixel_indices]
    else:
        is_robot = compute_robot_point_mask(robot, frame, attached_objects, points, errors_m + padding_m)
    # A capture has no known table position.
    is_obstacle = ~is_robot & ((points[:, 2] > table_z_m) | (frame.q is None))
    is_beside_robot = compute_robot_edge_mask(frame, stride, pixel_indices, is_robot)
    return FramePoints(points[is_obstacle], errors_m[is_obstacle], is_beside_robot[is_obstacle])


def _compute_max_distance(robot: RobotModel, frame: RgbdFrame) -> float:
    """Return the distance in meters from the origin beyond which the points of `frame` are out of reach."""
    if frame.q is None:
        return MAX_RANGE_M
    reach_m = max(
        float(np.linalg.norm(cell_robot.arm.T_parent_joint[0, :3, 3]))
        + get_collision_model(cell_robot).reach_m
        for cell_robot in robot.cell_robots.values()
    )
    return min(MAX_RANGE_M, reach_m + _ATTACHED_REACH_M)


def _add_keyframe(keyframes: tuple[DepthKeyframe, ...], frame: RgbdFrame) -> tuple[DepthKeyframe, ...]:
    block_size = max(1, frame.depth.shape[1] // _KEYFRAME_WIDTH_PX)
    camera_parameters = pack_camera_parameters(frame)
    camera_parameters[2:4] -= (block_size - 1) / 2
    camera_parameters[:4] /= block_size
    T_base_camera = np.array(frame.T_base_camera, float, order="C")
    depth = downsample_min_depth(get_contiguous_depth(frame), block_size)
    q = np.concatenate([pose.q for pose in frame.manipulators.values()]) if frame.manipulators else frame.q
    keyframe = DepthKeyframe(
        frame.camera, depth, camera_parameters, T_base_camera, float(frame.min_range_m), q
    )
    earlier_keyframes = [other for other in keyframes if other.camera_name == keyframe.camera_name]
    # Each arm retains its own, or the motions of one would replace every view behind the other.
    joint_counts = [len(pose.q) for pose in frame.manipulators.values()]
    retained_keyframes: list[DepthKeyframe] = []
    for joint_indices in (
        () if q is None else np.split(np.arange(len(q)), np.cumsum(joint_counts[:-1], dtype=int))
    ):
        retained_keyframes += [
            other
            for other in earlier_keyframes
            if other.q is not None and np.abs(other.q - q)[joint_indices].max() > _KEYFRAME_THRESHOLD_RAD
        ][:_EARLIER_KEYFRAMES_PER_ARM]
    return (
        keyframe,
        *(
            other_keyframe
            for other_keyframe in keyframes
            if other_keyframe.camera_name != keyframe.camera_name
        ),
        *(other for other in earlier_keyframes if other in retained_keyframes),
    )
