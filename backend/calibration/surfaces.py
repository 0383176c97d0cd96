"""Fits a camera's depth points to the table plane and to the surface of the arm."""

import functools
from collections.abc import Sequence

import numpy as np
from scipy.spatial import cKDTree

from backend.calibration.store import TablePlane
from backend.common.geometry import normalize_vector, transform_points
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.robot.model import RobotModel

MIN_TABLE_POINTS = 150
MIN_ARM_POINTS = 40

_SAMPLE_SPACING_M = 0.006
_TABLE_SEARCH_RANGE_M = 0.15
_SAMPLES_PER_ROW = 160
_MIN_INCIDENCE_COSINE = 0.25  # depth is unreliable at grazing angles


def sample_depth_points(frame: RgbdFrame, T_base_camera: Array) -> Array:
    """Return a uniform (N, 3) sample of the valid depth pixels, in the base frame."""
    stride = max(1, frame.depth.shape[1] // _SAMPLES_PER_ROW)
    v, u = (index * stride for index in np.nonzero(frame.depth[::stride, ::stride]))
    return transform_points(
        T_base_camera, frame.intrinsics.deproject_pixels(u, v, frame.depth[v, u] * frame.depth_unit_m)
    )


def crop_to_workspace(robot: RobotModel, points: Array) -> Array:
    """Return the points within the x and y bounds of the workspace, beyond which the table may end."""
    workspace = robot.cell.tcp_bounds
    return points[((points[:, :2] > workspace.min_m[:2]) & (points[:, :2] < workspace.max_m[:2])).all(axis=1)]


def fit_table_plane(robot: RobotModel, points: Array) -> TablePlane | None:
    """Fit the largest horizontal plane near `table_z_m`, or return None with too few inliers."""
    points = crop_to_workspace(robot, points)
    points = points[np.abs(points[:, 2] - robot.cell.table_z_m) < _TABLE_SEARCH_RANGE_M]
    if len(points) < MIN_TABLE_POINTS:
        return None
    bin_counts, bin_edges = np.histogram(
        points[:, 2], np.arange(-1, 1.01, 1 / 30) * _TABLE_SEARCH_RANGE_M + robot.cell.table_z_m
    )
    workspace = robot.cell.tcp_bounds
    center_xy_m = np.add(workspace.min_m, workspace.max_m)[:2] / 2
    design_matrix = np.column_stack([points[:, :2] - center_xy_m, np.ones(len(points))])
    plane_coefficients = np.array([0, 0, bin_edges[bin_counts.argmax() : bin_counts.argmax() + 2].mean()])
    for threshold_m in (0.015, 0.01, 0.007, 0.005, 0.005):
        is_inlier = np.abs(design_matrix @ plane_coefficients - points[:, 2]) < threshold_m
        if is_inlier.sum() < MIN_TABLE_POINTS:
            return None
        plane_coefficients = np.linalg.lstsq(design_matrix[is_inlier], points[is_inlier, 2])[0]
    return TablePlane(
        point_m=(*center_xy_m, plane_coefficients[2]),
        normal=tuple(normalize_vector((-plane_coefficients[0], -plane_coefficients[1], 1))),
    )


@functools.lru_cache(maxsize=2)
def _sample_link_surfaces(robot: RobotModel) -> list[tuple[int, Array, Array]]:
    """Sample points and normals on each link and the hand. Fingers and brackets vary too much to use."""
    rng = np.random.default_rng(0)
    link_samples = []
    for part in robot.parts:
        if part.link_index <= robot.hand_link_index and not part.is_box:
            corners = part.vertices[part.faces].astype(float)
            face_normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
            areas = np.linalg.norm(face_normals, axis=1) / 2
            face_indices = rng.choice(
                len(areas), int(areas.sum() / _SAMPLE_SPACING_M**2), p=areas / areas.sum()
            )
            points = np.einsum(
                "ni,nij->nj", rng.dirichlet((1, 1, 1), len(face_indices)), corners[face_indices]
            )
            link_samples.append(
                (part.link_index, points, face_normals[face_indices] / (2 * areas[face_indices, None]))
            )
    return link_samples


class ArmSurface:
    """Sampled points on the side of the arm that faces a camera."""

    def __init__(
        self, robot: RobotModel, q: Array, camera_position_m: Array, offset_m: Sequence[float] = (0, 0, 0)
    ) -> None:
        link_poses = robot.compute_link_poses(q)
        points = (
            np.concatenate(
                [
                    transform_points(link_poses[link_index], link_points)
                    for link_index, link_points, _ in _sample_link_surfaces(robot)
                ]
            )
            + offset_m
        )
        normals = np.concatenate(
            [
                link_normals @ link_poses[link_index, :3, :3].T
                for link_index, _, link_normals in _sample_link_surfaces(robot)
            ]
        )
        to_camera = camera_position_m - points
        is_facing_camera = (to_camera * normals).sum(axis=1) > _MIN_INCIDENCE_COSINE * np.linalg.norm(
            to_camera, axis=1
        )
        self.points = points[is_facing_camera]
        self._normals = normals[is_facing_camera]
        self._tree = cKDTree(self.points, balanced_tree=False)

    def match_points(self, points: Array, max_distance_m: float) -> tuple[Array, Array, Array]:
        """Return indices, surface normals and signed distances of the `points` within `max_distance_m`."""
        distances_m, nearest_indices = self._tree.query(
            points, distance_upper_bound=max_distance_m + _SAMPLE_SPACING_M / 2
        )
        matched_indices = np.flatnonzero(np.isfinite(distances_m))
        normals = self._normals[nearest_indices[matched_indices]]
        return (
            matched_indices,
            normals,
            ((points[matched_indices] - self.points[nearest_indices[matched_indices]]) * normals).sum(axis=1),
        )


def estimate_arm_offset(robot: RobotModel, depth_views: Sequence[tuple[Array, Array, Array]]) -> Array:
    """Estimate the (3,) offset in meters of the measured arm surface from the model.

    Each item of `depth_views` holds joint angles, a camera position and base-frame points.
    """
    surfaces = [
        (ArmSurface(robot, q, camera_position_m), points) for q, camera_position_m, points in depth_views
    ]
    offset_m = np.zeros(3)
    for max_distance_m in (0.02, 0.015, 0.01, 0.007):
        matches = [
            surface.match_points(points - offset_m, max_distance_m)[1:] for surface, points in surfaces
        ]
        normals, residuals_m = (np.concatenate(arrays) for arrays in zip(*matches, strict=True))
        offset_m += np.linalg.solve(
            normals.T @ normals + MIN_ARM_POINTS * 0.1 * np.eye(3), normals.T @ residuals_m
        )
    return offset_m
