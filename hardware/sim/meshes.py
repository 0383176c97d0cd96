"""Triangle meshes of MuJoCo geoms, and the vertices and poses of bodies."""

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from backend.common.geometry import make_transform, transform_points
from backend.common.serialization import Array
from backend.robot.model import build_box_mesh

GeomType = mujoco.mjtGeom

_REVOLUTION_SEGMENT_COUNT = 48
_INFINITE_PLANE_HALF_SIZE_M = 10.0


def revolve_profile(profile: ArrayLike) -> tuple[Array, Array]:
    """Revolve `profile` about z and return the vertices and faces.

    `profile` lists (radius, height) points, ordered from the underside outward and upward.
    """
    radii, heights = np.asarray(profile, dtype=float).T[:, :, None]
    angles = np.linspace(0, 2 * np.pi, _REVOLUTION_SEGMENT_COUNT, endpoint=False)
    vertices = np.stack(np.broadcast_arrays(radii * np.cos(angles), radii * np.sin(angles), heights), axis=-1)
    ring_indices = np.arange(radii.size * _REVOLUTION_SEGMENT_COUNT).reshape(-1, _REVOLUTION_SEGMENT_COUNT)
    next_indices = np.roll(ring_indices, -1, axis=1)
    lower_faces = np.stack([ring_indices[:-1], next_indices[:-1], next_indices[1:]], axis=-1)
    upper_faces = np.stack([ring_indices[:-1], next_indices[1:], ring_indices[1:]], axis=-1)
    is_off_axis = radii[:, 0] > 1e-9  # A face with an edge on the axis is degenerate.
    faces = np.concatenate([lower_faces[is_off_axis[:-1]], upper_faces[is_off_axis[1:]]])
    return vertices.reshape(-1, 3), faces.reshape(-1, 3)


def build_geom_mesh(model: mujoco.MjModel, geom_id: int) -> tuple[Array, Array]:
    """Return the (N, 3) vertices of `geom_id` in its body frame, and its (F, 3) faces."""
    vertices, faces = build_local_mesh(model, geom_id)
    rotation = np.empty(9)
    mujoco.mju_quat2Mat(rotation, model.geom_quat[geom_id])
    return transform_points(make_transform(model.geom_pos[geom_id], rotation.reshape(3, 3)), vertices), faces


def build_local_mesh(model: mujoco.MjModel, geom_id: int) -> tuple[Array, Array]:
    """Return the (N, 3) vertices of `geom_id` in its own frame, and its (F, 3) faces."""
    geom_type = GeomType(model.geom_type[geom_id])
    size = model.geom_size[geom_id]
    if geom_type in (GeomType.mjGEOM_MESH, GeomType.mjGEOM_SDF):
        mesh_id = model.geom_dataid[geom_id]
        return (
            model.mesh_vert[model.mesh_vertadr[mesh_id] :][: model.mesh_vertnum[mesh_id]],
            model.mesh_face[model.mesh_faceadr[mesh_id] :][: model.mesh_facenum[mesh_id]],
        )
    if geom_type == GeomType.mjGEOM_PLANE:
        x, y = np.where(size[:2] > 0, size[:2], _INFINITE_PLANE_HALF_SIZE_M)
        return build_box_mesh((-x, -y, -0.001), (x, y, 0))
    if geom_type == GeomType.mjGEOM_CYLINDER:
        return revolve_profile([(0, -size[1]), (size[0], -size[1]), (size[0], size[1]), (0, size[1])])
    if geom_type in (GeomType.mjGEOM_SPHERE, GeomType.mjGEOM_ELLIPSOID, GeomType.mjGEOM_CAPSULE):
        latitudes = np.linspace(-np.pi / 2, np.pi / 2, 20)
        vertices, faces = revolve_profile(np.column_stack([np.cos(latitudes), np.sin(latitudes)]))
        vertices *= size if geom_type == GeomType.mjGEOM_ELLIPSOID else size[0]
        if geom_type == GeomType.mjGEOM_CAPSULE:
            vertices[:, 2] += np.sign(vertices[:, 2]) * size[1]
        return vertices, faces
    return build_box_mesh(-size, size)


def compute_body_vertices(model: mujoco.MjModel, body_id: int) -> Array:
    """Return the (N, 3) vertices of all geoms of `body_id` in the body frame."""
    geom_ids = np.flatnonzero(model.geom_bodyid == body_id).tolist()
    return np.concatenate([np.zeros((0, 3)), *(build_geom_mesh(model, geom_id)[0] for geom_id in geom_ids)])


def get_body_pose(data: mujoco.MjData, body_id: int) -> Array:
    """Return the (4, 4) pose of `body_id` in the base frame."""
    return make_transform(data.xpos[body_id], data.xmat[body_id].reshape(3, 3))
