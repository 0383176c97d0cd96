"""A slow reference collision check on the robot's meshes that shares no code with `backend.collision`."""

import itertools

import numpy as np
import open3d

from backend.common.serialization import Array
from backend.robot.model import RobotModel

MAX_STEP_M = 0.002  # maximum displacement of a bounding box corner between two tested poses
CONTACT_THRESHOLD_M = MAX_STEP_M / 2  # a point that crosses a surface is sampled at least this close to it

_POSES_PER_CHUNK = 16


class MeshOracle:
    """Exact point-to-triangle distances along a densely sampled joint path."""

    def __init__(
        self, robot: RobotModel, max_distance_m: float = 0.012, checks_self_collision: bool = True
    ) -> None:
        """Build the part meshes. Reported distances are clamped to `max_distance_m`."""
        self._robot = robot
        self._parts = robot.parts
        self._max_distance_m = max_distance_m
        self._meshes = [open3d.t.geometry.RaycastingScene(nthreads=1) for _ in self._parts]
        for mesh, part in zip(self._meshes, self._parts, strict=True):
            mesh.add_triangles(part.vertices, part.faces.astype(np.uint32))
        self._bounding_boxes = np.array(
            [(part.vertices.min(axis=0), part.vertices.max(axis=0)) for part in self._parts]
        )
        self._box_corners = np.array(
            [list(itertools.product(*bounding_box.T)) for bounding_box in self._bounding_boxes]
        )
        self._link_indices = [part.link_index for part in self._parts]
        # Skip links two apart, which touch at a joint housing. The gripper is fixed to the last link.
        link_pairs = np.minimum(
            np.array(list(itertools.combinations(self._link_indices, 2))), robot.hand_link_index
        )
        self._link_gaps = np.where(link_pairs[:, 0] < robot.hand_link_index, np.diff(link_pairs)[:, 0], 0)
        self._part_pairs = np.array(list(itertools.combinations(range(len(self._parts)), 2)))
        self._self_collision_pairs = self._part_pairs[(self._link_gaps >= 3) & checks_self_collision]

    def include_near_links(self) -> None:
        """Also check the parts two links apart that have `max_distance_m` of clearance at home."""
        part_poses = self._compute_part_poses(self._robot.arm.home_q[None], 0.0)
        is_checked = self._link_gaps >= 3
        for index in np.flatnonzero(self._link_gaps == 2):
            distance_m = self._compute_pair_distance_m(self._part_pairs[index], part_poses)
            is_checked[index] = distance_m >= self._max_distance_m
        self._self_collision_pairs = self._part_pairs[is_checked]

    def compute_clearances_m(self, joints: Array, width_m: float, points: Array) -> tuple[float, float]:
        """Return the minimum clearance to `points` and the table, and the minimum self-clearance.

        `joints` is an (N, J) path that is interpolated linearly.
        """
        part_poses = self._interpolate_part_poses(joints, width_m)
        inverse_poses = np.linalg.inv(part_poses)
        corners = self._transform_box_corners(part_poses)
        environment_clearance_m = self_clearance_m = self._max_distance_m
        first_indices, second_indices = self._self_collision_pairs.T
        for chunk_start in range(0, len(part_poses), _POSES_PER_CHUNK):
            chunk = slice(chunk_start, chunk_start + _POSES_PER_CHUNK)
            box_minima = corners[chunk].min(axis=(0, 2)) - self._max_distance_m
            box_maxima = corners[chunk].max(axis=(0, 2)) + self._max_distance_m
            chunk_points = _crop_to_box(points, box_minima[1:].min(axis=0), box_maxima[1:].max(axis=0))
            for part_index, part in enumerate(self._parts[1:], 1):
                nearby_points = _crop_to_box(chunk_points, box_minima[part_index], box_maxima[part_index])
                environment_clearance_m = min(
                    environment_clearance_m,
                    self._compute_min_distance_m(part_index, inverse_poses[chunk, part_index], nearby_points),
                )
                if box_minima[part_index, 2] < self._robot.cell.table_z_m:
                    heights = (
                        part_poses[chunk, part_index, 2, :3] @ part.vertices.T
                        + part_poses[chunk, part_index, 2, 3:]
                    )
                    environment_clearance_m = min(
                        environment_clearance_m, float(heights.min()) - self._robot.cell.table_z_m
                    )
            overlap_mask = (
                (box_minima[first_indices] < box_maxima[second_indices])
                & (box_minima[second_indices] < box_maxima[first_indices])
            ).all(axis=1)
            for pair in self._self_collision_pairs[overlap_mask]:
                self_clearance_m = min(
                    self_clearance_m, self._compute_pair_distance_m(pair, part_poses[chunk])
                )
            if min(environment_clearance_m, self_clearance_m) < CONTACT_THRESHOLD_M:
                break
        return environment_clearance_m, self_clearance_m

    def is_start_collision_free(
        self, q: Array, width_m: float, points: Array, min_clearance_m: float
    ) -> bool:
        """Return whether `q` has `min_clearance_m` and no point lies inside a part.

        Surface distances alone would miss the points inside a part.
        """
        if min(self.compute_clearances_m(q[None], width_m, points)) < min_clearance_m:
            return False
        for part_index, T_base_part in enumerate(
            self._robot.compute_link_poses(q, width_m)[self._link_indices]
        ):
            corners = self._box_corners[part_index] @ T_base_part[:3, :3].T + T_base_part[:3, 3]
            nearby_points = _crop_to_box(points, corners.min(axis=0), corners.max(axis=0))
            local_points = ((nearby_points - T_base_part[:3, 3]) @ T_base_part[:3, :3]).astype(np.float32)
            local_points = _crop_to_box(local_points, *self._bounding_boxes[part_index])
            if (
                part_index
                and len(local_points)
                and self._meshes[part_index].compute_occupancy(local_points, 1, 5).numpy().any()
            ):
                return False
        return True

    def _interpolate_part_poses(self, joints: Array, width_m: float) -> Array:
        corner_displacements = np.diff(
            self._transform_box_corners(self._compute_part_poses(joints, width_m)), axis=0
        )
        subdivision_counts = np.ceil(
            np.linalg.norm(corner_displacements, axis=-1).max(axis=(1, 2)) / MAX_STEP_M
        ).astype(int)
        sample_positions = np.concatenate(
            [
                *(
                    step_index + np.arange(subdivision_count) / subdivision_count
                    for step_index, subdivision_count in enumerate(subdivision_counts)
                ),
                [len(subdivision_counts)],
            ]
        )
        return self._compute_part_poses(
            np.column_stack([np.interp(sample_positions, range(len(joints)), q) for q in joints.T]), width_m
        )

    def _compute_part_poses(self, joints: Array, width_m: float) -> Array:
        """Return (N, parts, 4, 4) poses by the product of exponentials from the zero configuration."""
        joint_count = joints.shape[1]
        zero_poses = self._robot.compute_link_poses(np.zeros(joint_count), width_m)
        link_transforms = [np.tile(np.eye(4), (len(joints), 1, 1))]
        for T, angles in zip(zero_poses[1 : joint_count + 1], joints.T, strict=True):
            joint_rotations = link_transforms[0].copy()
            joint_rotations[:, 0, 0] = joint_rotations[:, 1, 1] = np.cos(angles)
            joint_rotations[:, 1, 0] = np.sin(angles)
            joint_rotations[:, 0, 1] = -np.sin(angles)
            link_transforms.append(link_transforms[-1] @ T @ joint_rotations @ np.linalg.inv(T))
        return np.stack(
            [link_transforms[min(link, joint_count)] @ zero_poses[link] for link in self._link_indices],
            axis=1,
        )

    def _transform_box_corners(self, part_poses: Array) -> Array:
        return self._box_corners @ part_poses[..., :3, :3].swapaxes(-1, -2) + part_poses[..., None, :3, 3]

    def _compute_pair_distance_m(self, pair: Array, part_poses: Array) -> float:
        """Return the minimum distance between two parts over (N, parts, 4, 4) consecutive poses."""
        return min(
            self._compute_min_distance_m(
                a, np.linalg.inv(part_poses[:, a]) @ part_poses[:, b], self._parts[b].vertices
            )
            for a, b in (pair, pair[::-1])
        )

    def _compute_min_distance_m(self, part_index: int, T_part_points: Array, points: Array) -> float:
        """Return the minimum distance from a part to `points` over a chunk of consecutive poses."""
        if not len(points):
            return self._max_distance_m
        T_middle = T_part_points[len(T_part_points) // 2]
        point_columns = np.ascontiguousarray(points.T)
        corners = np.array(
            [*itertools.product(*zip(point_columns.min(axis=1), point_columns.max(axis=1), strict=True), [1])]
        )
        max_displacement_m = np.linalg.norm((T_part_points - T_middle) @ corners.T, axis=1).max()
        candidate_columns = point_columns[
            :,
            self._compute_triangle_distances_m(
                part_index, T_middle[None], point_columns, self._max_distance_m + max_displacement_m
            )[0]
            < np.inf,
        ]
        return float(
            self._compute_triangle_distances_m(
                part_index, T_part_points, candidate_columns, self._max_distance_m
            ).min(initial=self._max_distance_m)
        )

    def _compute_triangle_distances_m(
        self, part_index: int, T_part_points: Array, point_columns: Array, max_distance_m: float
    ) -> Array:
        """Return (poses, points) distances to the part's triangles; infinite beyond `max_distance_m`."""
        local_points = (T_part_points[:, :3, :3] @ point_columns + T_part_points[:, :3, 3:]).astype(
            np.float32
        )
        box_min, box_max = self._bounding_boxes[part_index, :, :, None]
        in_box_mask = (
            (local_points > box_min - max_distance_m) & (local_points < box_max + max_distance_m)
        ).all(axis=1)
        distances_m = np.full(in_box_mask.shape, np.inf)
        if in_box_mask.any():
            distances_m[in_box_mask] = (
                self._meshes[part_index].compute_distance(local_points.swapaxes(1, 2)[in_box_mask], 1).numpy()
            )
        return np.where(distances_m < max_distance_m, distances_m, np.inf)


def _crop_to_box(points: Array, box_min: Array, box_max: Array) -> Array:
    for axis in (2, 1, 0):
        coordinates = points[:, axis]
        points = points.compress((coordinates > box_min[axis]) & (coordinates < box_max[axis]), axis=0)
    return points
