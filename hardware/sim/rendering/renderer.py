"""Triangulates a MuJoCo scene once, then renders it for any state and viewpoint."""

from dataclasses import astuple, dataclass, field

import cv2
import mujoco
import numpy as np

from backend.common.geometry import invert_transform, normalize_vector
from backend.common.serialization import Array, value_type
from backend.devices.sensor_data import CameraIntrinsics
from backend.robot.model import RobotModel
from hardware.sim.meshes import build_geom_mesh
from hardware.sim.rendering import rasterizer
from hardware.sim.rendering.textures import extract_texture, pack_rgb
from hardware.sim.robot_builder import list_link_body_names
from hardware.sim.shapes import COLLISION_ONLY_GROUP

_LIGHT_DIRECTION = normalize_vector((0.25, 0.3, 1.0))
_BACKGROUND_COLOR = pack_rgb(np.array([40, 44, 52]))
_HASH_WEIGHTS = np.array([1.0, np.pi, np.sqrt(2)])  # much faster than sorting rows
_NO_LABELS = np.zeros((0, 0), np.int16)
_WHITE_RGB = (250, 250, 250)
_STEEL_RGB = (190, 193, 198)
_BLACK_RGB = (48, 50, 54)
_MIN_SHINY_METALLIC = 0.5  # `metallic` attribute of an MJCF material


@value_type
class CameraViewpoint:
    """The pose, intrinsics and (height, width) of a camera."""

    T_base_camera: Array
    intrinsics: CameraIntrinsics
    image_shape: tuple[int, int]


@dataclass
class _CameraBuffers:
    """The (2, H, W) buffers of one camera: the current frame and the cached static geometry."""

    inverse_depth: Array
    colors: Array
    T_base_camera: Array = field(default_factory=lambda: np.zeros((4, 4)))
    has_static_cache: bool = False


def _merge_duplicate_vertices(vertices: Array, faces: Array) -> tuple[Array, Array]:
    """Return the mesh with each position once. A scan often repeats a vertex for each of its six faces."""
    _, first_indices, merged_indices = np.unique(vertices @ _HASH_WEIGHTS, True, True)
    return vertices[first_indices], merged_indices[faces]


class SimulationRenderer:
    """A CPU renderer for one MuJoCo model. Not thread-safe."""

    def __init__(self, robot: RobotModel, model: mujoco.MjModel) -> None:
        self._model = model
        self._data = mujoco.MjData(model)
        self._link_body_ids = {
            name: [model.body(body_name).id for body_name in list_link_body_names(cell_robot)]
            for name, cell_robot in robot.cell_robots.items()
        }
        self._T_base_body = np.tile(np.eye(4), (model.nbody, 1, 1))
        self._shadow_projection = np.eye(4)
        self._shadow_projection[:3] -= np.outer(
            _LIGHT_DIRECTION / _LIGHT_DIRECTION[2], (0, 0, 1, -robot.cell.table_z_m)
        )
        self._camera_buffers: dict[str, _CameraBuffers] = {}
        self._collect_meshes(robot, model)

    def _collect_meshes(self, robot: RobotModel, model: mujoco.MjModel) -> None:
        mesh_rows: list[list[int]] = []
        vertices: list[Array] = []
        faces: list[Array] = []
        uvs: list[Array] = []
        texels: list[Array] = []

        def add_mesh(
            body_id: int,
            mesh: tuple[Array, Array],
            rgb: Array,
            texture: tuple[Array, Array] | None,
            is_shiny: bool = False,
        ) -> None:
            mesh = _merge_duplicate_vertices(*mesh)
            flags = np.uint32(rasterizer.SHINY_BIT if is_shiny else 0)
            image, uv = texture or (np.zeros((0, 0), np.uint32), np.zeros((len(mesh[1]), 3, 2)))
            first_vertex, first_face = (
                (mesh_rows[-1][rasterizer.END_VERTEX], mesh_rows[-1][rasterizer.END_FACE])
                if mesh_rows
                else (0, 0)
            )
            index_ranges = [first_vertex, first_vertex + len(mesh[0]), first_face, first_face + len(mesh[1])]
            mesh_rows.append(
                [
                    *index_ranges,
                    body_id,
                    int(pack_rgb(rgb) | flags),
                    sum(map(len, texels)),
                    *image.shape[::-1],
                ]
            )
            for arrays, new_array in (
                (vertices, mesh[0]),
                (faces, mesh[1]),
                (uvs, uv),
                (texels, image.ravel() | flags),
            ):
                arrays.append(new_array)

        robot_parts = [(owner, part) for owner in robot.cell_robots.values() for part in owner.parts]
        for owner, part in robot_parts:
            is_finger = part.link_index > owner.hand_link_index
            is_steel = is_finger or part.link_index in (0, owner.arm.joint_count)
            mesh_rgb = _STEEL_RGB if is_steel else _WHITE_RGB
            rgb = _BLACK_RGB if part.is_box else mesh_rgb
            add_mesh(
                self._link_body_ids[owner.name][part.link_index],
                (part.vertices, part.faces),
                np.array(rgb),
                None,
            )
        # The low-polygon collision geoms cast the shadows.
        casts_shadow = (model.geom_contype > 0) & (model.body_weldid[model.geom_bodyid] > 0)
        for geom_id in np.flatnonzero(casts_shadow).tolist():
            add_mesh(model.geom_bodyid[geom_id], build_geom_mesh(model, geom_id), np.zeros(3), None)
        for geom_id in np.flatnonzero(model.geom_group < COLLISION_ONLY_GROUP).tolist():
            material_id = model.geom_matid[geom_id]
            color_rgba = model.geom_rgba[geom_id] if material_id < 0 else model.mat_rgba[material_id]
            if color_rgba[3] >= 0.5:
                add_mesh(
                    model.geom_bodyid[geom_id],
                    build_geom_mesh(model, geom_id),
                    color_rgba[:3] * 255,
                    extract_texture(model, geom_id),
                    material_id >= 0 and model.mat_metallic[material_id] >= _MIN_SHINY_METALLIC,
                )
        self._mesh_arrays = (
            np.concatenate(vertices, dtype=np.float32),
            np.concatenate(faces).astype(np.uint32),
            np.concatenate(uvs, dtype=np.float32),
            np.concatenate(texels, dtype=np.uint32),
        )
        robot_meshes, self._shadow_meshes, scene_meshes = np.split(
            np.array(mesh_rows), np.cumsum([len(robot_parts), casts_shadow.sum()])
        )
        self._visible_meshes = np.concatenate([robot_meshes, scene_meshes])
        body_ids = self._visible_meshes[:, rasterizer.BODY_ID]
        is_static = (model.body_weldid[body_ids] == 0) & (model.body_mocapid[body_ids] < 0)
        self._static_meshes = self._visible_meshes[is_static]
        self._dynamic_meshes = self._visible_meshes[~is_static]

    def set_scene_positions(self, scene_positions: Array) -> None:
        """Update the body poses from the joint and mocap positions in `scene_positions`."""
        self._data.qpos[:] = scene_positions[: self._model.nq]
        self._data.mocap_pos[:] = scene_positions[self._model.nq :].reshape(-1, 3)
        mujoco.mj_kinematics(self._model, self._data)
        self._T_base_body[:, :3, :3] = self._data.xmat.reshape(-1, 3, 3)
        self._T_base_body[:, :3, 3] = self._data.xpos

    def get_hand_pose(self, robot: RobotModel) -> Array:
        """Return the (4, 4) pose of the hand link of `robot` at the current scene positions."""
        return self._T_base_body[self._link_body_ids[robot.name][robot.hand_link_index]]

    def render_rgbd(self, camera_name: str, viewpoint: CameraViewpoint) -> tuple[Array, Array, Array]:
        """Return (H, W, 3) RGB, (H, W) inverse depth and a uint8 mask of shiny surfaces.

        This camera's next frame overwrites the inverse depth.
        """
        if camera_name not in self._camera_buffers:
            self._camera_buffers[camera_name] = _CameraBuffers(
                np.empty((2, *viewpoint.image_shape), np.float32),
                np.empty((2, *viewpoint.image_shape), np.uint32),
            )
        buffers = self._camera_buffers[camera_name]
        inverse_depth, static_inverse_depth = buffers.inverse_depth
        colors, static_colors = buffers.colors
        has_moved = not np.array_equal(buffers.T_base_camera, viewpoint.T_base_camera)
        if has_moved or not buffers.has_static_cache:
            inverse_depth[:] = 0
            colors[:] = _BACKGROUND_COLOR
            self._draw_meshes(self._static_meshes, viewpoint, inverse_depth, colors)
            buffers.T_base_camera = viewpoint.T_base_camera
            buffers.has_static_cache = not has_moved
            if buffers.has_static_cache:
                static_inverse_depth[:] = inverse_depth
                static_colors[:] = colors
        else:
            inverse_depth[:] = static_inverse_depth
            colors[:] = static_colors
        self._draw_meshes(self._shadow_meshes, viewpoint, inverse_depth, colors, is_shadow_pass=True)
        self._draw_meshes(self._dynamic_meshes, viewpoint, inverse_depth, colors)
        rasterizer.apply_shadows_and_vignette(colors)
        rgba_image = colors.view(np.uint8).reshape(*viewpoint.image_shape, 4)
        return cv2.cvtColor(rgba_image, cv2.COLOR_RGBA2RGB), inverse_depth, cv2.extractChannel(rgba_image, 3)

    def render_body_ids(self, viewpoint: CameraViewpoint) -> Array:
        """Return the (H, W) ID of the body visible at each pixel, or -1 for the background."""
        labels = np.full(viewpoint.image_shape, -1, np.int16)
        self._draw_meshes(
            self._visible_meshes,
            viewpoint,
            np.zeros(viewpoint.image_shape, np.float32),
            np.zeros(viewpoint.image_shape, np.uint32),
            labels,
        )
        return labels

    def _draw_meshes(
        self,
        mesh_table: Array,
        viewpoint: CameraViewpoint,
        inverse_depth: Array,
        colors: Array,
        labels: Array = _NO_LABELS,
        is_shadow_pass: bool = False,
    ) -> None:
        T_camera_base = invert_transform(viewpoint.T_base_camera)
        light_direction = T_camera_base[:3, :3] @ _LIGHT_DIRECTION
        T_camera_body = (
            T_camera_base @ self._shadow_projection if is_shadow_pass else T_camera_base
        ) @ self._T_base_body
        intrinsics = np.array(astuple(viewpoint.intrinsics))
        rasterizer.rasterize_meshes(
            mesh_table,
            T_camera_body,
            *self._mesh_arrays,
            intrinsics,
            light_direction,
            is_shadow_pass,
            inverse_depth,
            colors,
            labels,
        )
