"""Prepare the meshes of the hand, fingers and brackets for pose card rendering."""

import functools

import numpy as np

from backend.cards import canvas
from backend.common.serialization import Array, value_type
from backend.robot.model import RobotModel, RobotPart

_CREASE_COSINE = 0.85
_PAD_INFLATION_M = 0.0002  # prevents z-fighting between a pad and the coplanar finger faces


@value_type
class GripperRenderMesh:
    """One gripper part with its shading normals and color."""

    link_index: int  # index into the gripper link poses: 0 is the hand, then the fingers and knuckles
    vertices: Array
    faces: Array
    corner_normals: Array  # (F, 3, 3)
    hull_vertices: Array  # subset of vertices that approximates the convex hull
    color: int


@functools.lru_cache(maxsize=4)
def build_gripper_meshes(robot: RobotModel) -> tuple[GripperRenderMesh, ...]:
    """Build the render meshes of all parts on the hand and finger links. Cached per `robot`."""
    return tuple(
        _build_render_mesh(robot, part) for part in robot.parts if part.link_index >= robot.hand_link_index
    )


def _build_render_mesh(robot: RobotModel, part: RobotPart) -> GripperRenderMesh:
    is_on_finger = robot.is_finger_link(part.link_index)
    vertices = part.vertices
    if part.is_box:
        color = canvas.PAD_COLOR if is_on_finger else canvas.BRACKET_COLOR
        vertices = vertices + np.sign(vertices - vertices.mean(axis=0)) * np.float32(_PAD_INFLATION_M)
    else:
        color = canvas.FINGER_COLOR if is_on_finger else canvas.HAND_COLOR
    a, b, c = vertices[part.faces].transpose(1, 0, 2)
    area_weighted_normals = np.cross(b - a, c - a)
    vertex_normal_sums = np.zeros_like(vertices)
    np.add.at(vertex_normal_sums, part.faces, area_weighted_normals[:, None])
    face_normals = _normalize_vectors(area_weighted_normals)[:, None]
    vertex_normals = _normalize_vectors(vertex_normal_sums)[part.faces]
    crease_mask = part.is_box | ((face_normals * vertex_normals).sum(axis=2, keepdims=True) < _CREASE_COSINE)
    directions = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32)
    hull_vertices = vertices[np.unique((directions @ vertices.T).argmax(axis=1))]
    return GripperRenderMesh(
        part.link_index - robot.hand_link_index,
        vertices,
        part.faces,
        np.where(crease_mask, face_normals, vertex_normals),
        hull_vertices,
        color,
    )


def _normalize_vectors(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), np.float32(1e-20))
