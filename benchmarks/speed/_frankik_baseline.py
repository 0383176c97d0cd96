"""The baseline path checker: frankik for IK, MuJoCo for self-collision and a k-d tree for the point cloud.

This script runs in `.venv-baseline` and imports nothing from Posedeck. It loads the arrays of the `.npz`
file in its argument. For each workload name on stdin, it runs that workload and prints its duration in
seconds.
"""

import math
import sys
import time
from collections.abc import Mapping

import frankik
import mujoco
import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation, Slerp

_MARGIN_M = 0.005
_MAX_WAYPOINT_STEP_RAD = 0.2


def build_index(points: np.ndarray) -> cKDTree:
    """Build a k-d tree of (N, 3) `points`, with the options that minimize the build time."""
    return cKDTree(points, balanced_tree=False, compact_nodes=False)


def interpolate_line_poses(T_base_start: np.ndarray, T_base_goal: np.ndarray) -> np.ndarray:
    """Interpolate (N, 4, 4) poses along a straight line, at most 3 mm and 0.025 rad apart."""
    displacement_m = T_base_goal[:3, 3] - T_base_start[:3, 3]
    cosine = (np.trace(T_base_start[:3, :3].T @ T_base_goal[:3, :3]) - 1) / 2
    angle_rad = math.acos(min(1.0, max(-1.0, cosine)))
    step_count = math.ceil(max(np.linalg.norm(displacement_m) / 0.003, angle_rad / 0.025, 1) - 1e-6)
    fractions = np.linspace(0, 1, step_count + 1)
    end_rotations = Rotation.from_matrix([T_base_start[:3, :3], T_base_goal[:3, :3]])
    poses = np.tile(np.eye(4), (len(fractions), 1, 1))
    poses[:, :3, :3] = Slerp([0, 1], end_rotations)(fractions).as_matrix()
    poses[:, :3, 3] = T_base_start[:3, 3] + fractions[:, None] * displacement_m
    return poses


class BaselineCollisionChecker:
    """A checker with joint 7 fixed, convex hulls for self-collision, and spheres against the point cloud."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._T_tcp_flange = arrays["T_tcp_flange"]
        spec = mujoco.MjSpec()
        bodies = [spec.worldbody.add_body(name="link0")]
        for joint_number, T in enumerate(arrays["T_parent_joint"], 1):
            quaternion = Rotation.from_matrix(T[:3, :3]).as_quat(scalar_first=True)
            bodies.append(bodies[-1].add_body(name=f"link{joint_number}", pos=T[:3, 3], quat=quaternion))
            bodies[-1].add_joint(axis=(0, 0, 1))
        for first_name, second_name in (("link0", "link1"), ("link5", "link7")):
            spec.add_exclude(bodyname1=first_name, bodyname2=second_name)
        sphere_radii_m = []
        for part_index, link_index in enumerate(arrays["part_link_indices"]):
            mesh_name = f"part_{part_index}"
            vertices = arrays[f"{mesh_name}_vertices"]
            spec.add_mesh(name=mesh_name, uservert=vertices.ravel(), maxhullvert=64)
            bodies[link_index].add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=mesh_name)
            if sphere_count := int(arrays["part_sphere_counts"][part_index]):
                centers, labels = kmeans2(vertices, sphere_count, minit="++", seed=0)
                for label, center in enumerate(centers):
                    bodies[link_index].add_site(pos=center)
                    sphere_radii_m.append(np.linalg.norm(vertices[labels == label] - center, axis=1).max())
        self._model = spec.compile()
        self._sphere_radii_m = np.array(sphere_radii_m)
        self._data = mujoco.MjData(self._model)

    def solve_move(self, start_q: np.ndarray, T_base_goal: np.ndarray) -> np.ndarray | None:
        """Return the (N, 7) joint path of a straight move, or None on IK failure or a joint discontinuity."""
        flange_poses = interpolate_line_poses(frankik.fk(start_q), T_base_goal) @ self._T_tcp_flange
        joint_waypoints = [start_q]
        q7 = float(start_q[6])
        for T_base_flange in flange_poses[1:]:
            joint_waypoints.append(frankik.ik(T_base_flange, joint_waypoints[-1], q7))
        joints = np.array(joint_waypoints)
        return joints if np.abs(np.diff(joints, axis=0)).max() <= _MAX_WAYPOINT_STEP_RAD else None

    def is_move_valid(self, start_q: np.ndarray, T_base_goal: np.ndarray, tree: cKDTree) -> bool:
        """Return whether a straight move has an IK solution and is collision-free."""
        joints = self.solve_move(start_q, T_base_goal)
        if joints is None:
            return False
        model = self._model
        data = self._data
        centers = np.empty((len(joints), len(self._sphere_radii_m), 3))
        qpos = data.qpos
        site_positions = data.site_xpos
        for waypoint_index, q in enumerate(joints):
            qpos[:] = q
            mujoco.mj_kinematics(model, data)
            mujoco.mj_collision(model, data)
            if data.ncon:
                return False
            centers[waypoint_index] = site_positions
        distances_m = tree.query(centers, distance_upper_bound=self._sphere_radii_m.max() + _MARGIN_M)[0]
        return bool((distances_m - self._sphere_radii_m > _MARGIN_M).all())


def main(input_path: str) -> None:
    """Time each workload named on stdin: `path_check` reuses one index, `fresh_scene_64` builds its own."""
    with np.load(input_path) as archive:
        arrays = dict(archive)
    checker = BaselineCollisionChecker(arrays)
    points = arrays["points"]
    moves = list(zip(arrays["start_configurations"], arrays["goal_poses"], strict=True))
    # An unsolved move skips the collision checks, which would understate the baseline's time.
    if unsolved_count := sum(checker.solve_move(*move) is None for move in moves):
        print(f"frankik has no solution for {unsolved_count} of {len(moves)} moves.", file=sys.stderr)
    prebuilt_tree = build_index(points)
    index_providers = {"path_check": lambda: prebuilt_tree, "fresh_scene_64": lambda: build_index(points)}
    for line in sys.stdin:
        get_index = index_providers[line.strip()]
        start_s = time.perf_counter()
        tree = get_index()
        for start_q, T_base_goal in moves:
            checker.is_move_valid(start_q, T_base_goal, tree)
        print(time.perf_counter() - start_s, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
