"""Converts MJCF textures to the packed format of the rasterizer."""

import cv2
import mujoco
import numpy as np

from backend.common.serialization import Array
from hardware.sim.meshes import GeomType, build_local_mesh

_TARGET_TEXTURE_WIDTH_PX = 256  # Finer detail would alias at 1 to 2 mm per pixel.


def pack_rgb(rgb: Array) -> Array:
    """Pack (..., 3) RGB values into one uint32 each, with red in the lowest byte."""
    return np.rint(rgb).astype(np.uint32) @ np.array([1, 1 << 8, 1 << 16], np.uint32)


def extract_texture(model: mujoco.MjModel, geom_id: int) -> tuple[Array, Array] | None:
    """Return the packed texture and (F, 3, 2) UV coordinates of `geom_id`, or None if untextured."""
    material_id = model.geom_matid[geom_id]
    texture_id = -1 if material_id < 0 else model.mat_texid[material_id, mujoco.mjtTextureRole.mjTEXROLE_RGB]
    if texture_id < 0 or model.tex_nchannel[texture_id] < 3:
        return None
    shape = model.tex_height[texture_id], model.tex_width[texture_id], model.tex_nchannel[texture_id]
    image = model.tex_data[model.tex_adr[texture_id] :][: np.prod(shape)].reshape(shape)
    downsample_factor = max(1, shape[1] // _TARGET_TEXTURE_WIDTH_PX)
    downsampled_image = cv2.resize(
        image,
        (shape[1] // downsample_factor, max(1, shape[0] // downsample_factor)),
        interpolation=cv2.INTER_AREA,
    )
    texels = pack_rgb(downsampled_image[..., :3] * model.mat_rgba[material_id, :3])
    return texels, _compute_face_uvs(model, geom_id)


def _compute_face_uvs(model: mujoco.MjModel, geom_id: int) -> Array:
    mesh_id = model.geom_dataid[geom_id]
    material_id = model.geom_matid[geom_id]
    vertices, faces = build_local_mesh(model, geom_id)
    if model.geom_type[geom_id] == GeomType.mjGEOM_MESH and model.mesh_texcoordadr[mesh_id] >= 0:
        corners = model.mesh_facetexcoord[model.mesh_faceadr[mesh_id] :][: len(faces)]
        return model.mesh_texcoord[model.mesh_texcoordadr[mesh_id] + corners]
    # Without texture coordinates, project each face along the dominant axis of its normal.
    corners = vertices[faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    dominant_axes = np.abs(normals).argmax(axis=1)
    if not model.mat_texuniform[material_id]:
        corners = (corners - vertices.min(axis=0)) / np.ptp(vertices, axis=0).clip(1e-6)
    projection_axes = np.array([(1, 2), (0, 2), (0, 1)])[dominant_axes]
    return np.take_along_axis(corners, projection_axes[:, None, :], axis=2) * model.mat_texrepeat[material_id]
