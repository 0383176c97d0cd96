"""A decimated mesh of the robot for rendering."""

import numpy as np

from backend.common.serialization import Array
from backend.robot.model import RobotModel, RobotPart

VERTEX_DTYPE = np.dtype(
    [
        ("a_position", np.float32, 3),
        ("a_normal", np.float32, 3),
        ("a_link", np.float32),
        ("a_shade", np.float32),
    ]
)
_ARM_GRID_M = 0.009  # Software OpenGL time scales with triangle count; only the gripper needs detail.
_GRIPPER_GRID_M = 0.003


def build_robot_mesh(robot: RobotModel) -> tuple[Array, Array, Array]:
    """Return the vertices, the faces of the whole robot, and the faces of the gripper only."""
    vertices = []
    faces = []
    gripper_faces = []
    vertex_count = 0
    for part in robot.parts:
        is_gripper_part = part.link_index >= robot.hand_link_index
        positions, normals, part_faces = _decimate_part(
            part, _GRIPPER_GRID_M if is_gripper_part else _ARM_GRID_M
        )
        part_vertices = np.zeros(len(positions), VERTEX_DTYPE)
        part_vertices["a_position"] = positions
        part_vertices["a_normal"] = normals
        part_vertices["a_link"] = part.link_index
        part_vertices["a_shade"] = 0.42 if part.is_box else 1.0
        vertices.append(part_vertices)
        faces.append((part_faces + vertex_count).astype(np.uint32))
        if is_gripper_part:
            gripper_faces.append(faces[-1])
        vertex_count += len(positions)
    return np.concatenate(vertices), np.concatenate(faces), np.concatenate(gripper_faces)


def _decimate_part(part: RobotPart, grid_m: float) -> tuple[Array, Array, Array]:
    if part.is_box:  # Duplicate the vertices of each face to keep edges sharp.
        positions = part.vertices[part.faces].reshape(-1, 3)
        faces = np.arange(part.faces.size).reshape(-1, 3)
        return positions, _compute_vertex_normals(positions, faces), faces
    voxel_keys = np.round(part.vertices / grid_m).astype(np.int64) @ (1, 2**16, 2**32)
    _, cluster_indices, cluster_sizes = np.unique(voxel_keys, return_inverse=True, return_counts=True)
    positions = (
        np.column_stack([np.bincount(cluster_indices, coordinates) for coordinates in part.vertices.T])
        / cluster_sizes[:, None]
    )
    faces = cluster_indices[part.faces]
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
    return positions, _compute_vertex_normals(positions, faces), faces


def _compute_vertex_normals(positions: Array, faces: Array) -> Array:
    a, b, c = positions[faces].transpose(1, 0, 2)
    weighted_normals = np.cross(b - a, c - a).repeat(3, axis=0)
    normal_sums = np.column_stack(
        [np.bincount(faces.ravel(), components, len(positions)) for components in weighted_normals.T]
    )
    return normal_sums / np.maximum(np.linalg.norm(normal_sums, axis=1, keepdims=True), 1e-20)
