"""Removes the robot's own surface from a point cloud that was captured at an unknown configuration.

Points are removed only where the cloud evidently shows the robot. Its surface concentrates points in a thin
shell around several links, whereas an obstacle that touches a link continues away from it.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from backend.collision.robot_model import RobotCollisionModel, get_collision_model
from backend.common.serialization import Array
from backend.perception.point_cloud import label_components
from backend.robot.model import RobotModel

MAX_CANDIDATE_COUNT = 100

_SAMPLE_BUDGET = 8000  # shared by all candidates
_MIN_SAMPLE_COUNT = 2000
_EXAMINED_CANDIDATE_COUNT = 3
_TABLE_CLEARANCE_M = 0.015
_SHELL_M = 0.008
_SEARCH_RANGE_M = 0.024
_BISECTION_STEPS = 8
_MIN_PART_POINTS = 8
_MIN_SHELL_FRACTION = 0.8  # of a part's points within the search range; an obstacle has a third or less
_MIN_PATCH_SIZE_M = 0.02
_MIN_NOISE_M = 0.0007  # the error of the distance fields
_CLUSTER_VOXEL_M = 0.005
_MAX_NOISE_PEAK_M = 0.015
_MAX_SPECK_POINTS = 2
_MIN_DENSE_VOXEL_POINTS = 2.0  # mean points per occupied voxel, above which a surface has no isolated points


def remove_robot_points(
    robot: RobotModel, points: Array, configurations: Iterable[tuple[Sequence[float], float]]
) -> Array:
    """Return `points` without the robot, if they show it at one of the (q, width_m) `configurations`."""
    model = get_collision_model(robot)
    candidates = list(dict.fromkeys((tuple(q), width_m) for q, width_m in configurations))[
        :MAX_CANDIDATE_COUNT
    ]
    min_height_m = robot.cell.table_z_m + _TABLE_CLEARANCE_M
    samples = _subsample_points(points, max(_SAMPLE_BUDGET // max(len(candidates), 1), _MIN_SAMPLE_COUNT))
    samples = samples[samples[:, 2] > min_height_m]
    poses = [model.compute_kinematics(np.array([q]), width_m).link_frames[0] for q, width_m in candidates]
    hit_counts = np.array([model.contains_points(frames, samples, _SHELL_M).sum() for frames in poses])
    for index in np.argsort(-hit_counts, kind="stable")[:_EXAMINED_CANDIDATE_COUNT]:
        if (
            hit_counts[index]
            and (robot_indices := _find_robot_points(model, poses[index], points, min_height_m)).size
        ):
            return np.delete(points, robot_indices, axis=0)
    return points


def _subsample_points(points: Array, count: int) -> Array:
    return (
        points if len(points) <= count else points[np.random.default_rng(0).integers(len(points), size=count)]
    )


def _find_robot_points(
    model: RobotCollisionModel, link_frames: Array, points: Array, min_height_m: float
) -> Array:
    """Return the indices of the points on the robot at `link_frames`, or none if it is not evident."""
    near_indices = np.flatnonzero(model.contains_points(link_frames, points, _SEARCH_RANGE_M))
    near_points = points[near_indices]
    part_distances_m = _measure_part_distances(model, link_frames, near_points)
    nearest_parts = part_distances_m.argmin(axis=0)
    distances_m = part_distances_m.min(axis=0)
    is_evidence = np.zeros(len(near_points), bool)
    for part_index in range(len(model.parts)):
        is_on_part = (nearest_parts == part_index) & (near_points[:, 2] > min_height_m)
        is_in_shell = is_on_part & (np.abs(distances_m) < _SHELL_M)
        if (
            is_in_shell.sum() >= max(_MIN_PART_POINTS, _MIN_SHELL_FRACTION * is_on_part.sum())
            and np.ptp(near_points[is_in_shell], axis=0).max() > _MIN_PATCH_SIZE_M
        ):
            is_evidence |= is_in_shell
    evident_links = set(model.part_links[nearest_parts[is_evidence]].tolist())
    if len(evident_links) < 2:
        if 0 not in evident_links:
            return near_indices[:0]
        distances_m = part_distances_m[model.part_links == 0].min(axis=0)  # Only the base is in view.
    noise_m = np.full(len(near_points), _estimate_noise(distances_m[is_evidence]))
    for part_index in np.unique(nearest_parts[is_evidence]):  # Noise grows with the distance from the camera.
        is_on_part = nearest_parts == part_index
        noise_m[is_on_part] = noise_m[is_on_part].clip(
            min=_estimate_noise(distances_m[is_evidence & is_on_part])
        )
    voxel_count = len(np.unique(np.floor(near_points[is_evidence] / _CLUSTER_VOXEL_M) @ (1, 2**12, 2**24)))
    is_dense = is_evidence.sum() > _MIN_DENSE_VOXEL_POINTS * voxel_count
    return near_indices[~_find_obstacle_points(near_points, distances_m, noise_m, bool(is_dense))]


def _estimate_noise(distances_m: Array) -> float:
    """Return a robust standard deviation in meters about zero."""
    return max(1.48 * float(np.median(np.abs(distances_m))), _MIN_NOISE_M)


def _measure_part_distances(model: RobotCollisionModel, link_frames: Array, points: Array) -> Array:
    """Return the (parts, N) signed distances in meters within the search range, by bisection."""
    distances_m = np.full((len(model.parts), len(points)), np.inf)
    for part_index, (sdf, _) in enumerate(model.part_geometries):
        pose = link_frames[model.part_links[part_index]][None]
        indices = np.flatnonzero(sdf.contains_points(pose, points, _SEARCH_RANGE_M))
        estimates_m = np.zeros(len(indices))
        for step_m in _SEARCH_RANGE_M / 2 ** np.arange(1, _BISECTION_STEPS + 1):
            estimates_m += np.where(sdf.contains_points(pose, points[indices], estimates_m), -step_m, step_m)
        distances_m[part_index, indices] = estimates_m
    return distances_m


def _find_obstacle_points(points: Array, distances_m: Array, noise_m: Array, is_dense: bool) -> Array:
    """Return the mask of the clusters that extend beyond the peaks of the robot's noise.

    In a dense cloud, an isolated speck is a flying pixel of the robot's outline.
    """
    is_obstacle = distances_m > 3 * noise_m
    if is_obstacle.any():
        labels = label_components(points[is_obstacle], _CLUSTER_VOXEL_M)
        is_distant = distances_m > np.minimum(5 * noise_m, _MAX_NOISE_PEAK_M)
        is_speck = is_dense & (np.bincount(labels) <= _MAX_SPECK_POINTS)
        is_obstacle[is_obstacle] = ((np.bincount(labels, is_distant[is_obstacle]) > 0) & ~is_speck)[labels]
    return is_obstacle
