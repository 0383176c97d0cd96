"""Depth-tested layer of each view: table, scene points, target, attached object and gripper."""

import itertools
import math

import numpy as np

from backend.cards import canvas
from backend.cards.card_scene import CardScene
from backend.cards.gripper_meshes import build_gripper_meshes
from backend.cards.layout import VIEW_WIDTH_PX, CardViewport
from backend.cards.rasterizer.meshes import antialias_depth_edges, draw_mesh
from backend.cards.rasterizer.points import (
    MAX_CLOUD_POINTS,
    compute_depth_keys,
    crop_scene_points,
    draw_point_cloud,
    draw_scene_points,
)
from backend.common.serialization import Array
from backend.robot.model import RobotModel

_NEAR_CLIP_M = 0.07  # scene points more than this far in front of the TCP are clipped
_FAR_DEPTH_M = 100.0
_MAX_GAP_PX = 7
_HALF_PLANE = np.array([1j, -1j, -1 - 1j, -1 + 1j]) * 10_000


def is_hand_cut_away(card_scene: CardScene, viewport: CardViewport) -> bool:
    """Return whether the hand would occlude the fingers in `viewport`, so only its outline is drawn."""
    return bool(viewport.rotation[2] @ card_scene.T_base_tcp[:3, 2] > 0.6)


class CardGeometryLayer:
    """3D content of a pose card, rendered with a z-buffer."""

    def __init__(
        self, robot: RobotModel, card_scene: CardScene, obstacle_points: Array, meters_per_px: float
    ) -> None:
        self._robot = robot
        self._card_scene = card_scene
        grippers = [
            (robot, card_scene.T_base_tcp, card_scene.width_m),
            *filter(None, [card_scene.partner_gripper]),
        ]
        self._grippers = [(owner, owner.compute_gripper_poses(T, width_m)) for owner, T, width_m in grippers]
        self._half_extent_m = VIEW_WIDTH_PX * meters_per_px * 0.75
        self._clouds = []
        target_points = np.empty((0, 3), np.float32)
        if target := card_scene.target:
            target_points = np.ascontiguousarray(target.points, np.float32)
            size_m = float(target.measurements.extent_m.max())
            self._clouds.append(
                _PointCloudSurface(target_points, target.normals, target.colors, size_m / meters_per_px)
            )
        if attached_cloud := card_scene.attached_cloud:
            self._clouds.append(
                _PointCloudSurface(
                    attached_cloud.points,
                    attached_cloud.normals,
                    attached_cloud.colors,
                    attached_cloud.size_m / meters_per_px,
                )
            )
        min_z_m = robot.cell.table_z_m + robot.cell.limits.margin_m
        obstacle_points = np.ascontiguousarray(obstacle_points, np.float32)
        tcp_m = card_scene.T_base_tcp[:3, 3].copy()
        self._scene_points = crop_scene_points(
            obstacle_points, tcp_m, self._half_extent_m, min_z_m, target_points
        )

    def draw_view(self, painter: canvas.Canvas, viewport: CardViewport) -> None:
        """Render the table, point clouds and gripper of `viewport` on `painter`."""
        image = painter.image
        projection = painter.scale_projection(viewport.projection)
        depth = np.full(image.shape, _FAR_DEPTH_M, np.float32)
        occluded_colors = np.zeros(image.shape, np.uint32)
        _draw_table(painter, viewport, self._robot.cell.table_z_m)
        # The kernel draws a point as 2×2 pixels, so a larger image needs several adjacent copies.
        for offset_px in itertools.product(range(0, 2 * painter.scale, 2), repeat=2):
            shifted_projection = projection.copy()
            shifted_projection[:2, 3] += offset_px
            shifted_projection[:2, 3] -= painter.scale - 1
            draw_scene_points(
                image,
                depth,
                self._scene_points,
                shifted_projection,
                -_NEAR_CLIP_M,
                self._half_extent_m,
                canvas.SCENE_COLOR,
                canvas.BACKGROUND_COLOR,
            )
        for cloud in self._clouds:
            cloud.draw_surface(painter, depth, occluded_colors, viewport)
        is_cut_away = is_hand_cut_away(self._card_scene, viewport)
        for robot, link_poses in self._grippers:
            link_projections = projection @ link_poses
            link_rotations = viewport.rotation @ link_poses[:, :3, :3]
            # In the closing plane, the partner's hand would hide the object between the fingers.
            is_hidden = is_cut_away or (robot is not self._robot and viewport.rotation_axis_index == 0)
            for mesh in reversed(build_gripper_meshes(robot)):
                if not is_hidden or robot.is_finger_link(robot.hand_link_index + mesh.link_index):
                    draw_mesh(
                        image,
                        depth,
                        occluded_colors,
                        mesh.vertices,
                        mesh.faces,
                        mesh.corner_normals,
                        link_projections[mesh.link_index],
                        link_rotations[mesh.link_index],
                        mesh.color,
                    )
        antialias_depth_edges(image, depth)


class _PointCloudSurface:
    """Object points drawn as a surface. Morphological closing fills gaps and preserves size."""

    def __init__(self, points: Array, normals: Array, colors: Array, size_px: float) -> None:
        stride = len(points) // MAX_CLOUD_POINTS + 1
        self._points = np.ascontiguousarray(points[::stride], np.float32)
        self._normals = np.ascontiguousarray(normals[::stride], np.float32)
        self._colors = np.ascontiguousarray(colors[::stride], np.uint8)
        self._gap_px = min(_MAX_GAP_PX, max(3, round(3 * size_px / math.sqrt(len(self._points) + 1))))

    def draw_surface(
        self, painter: canvas.Canvas, depth: Array, occluded_colors: Array, viewport: CardViewport
    ) -> None:
        """Rasterize the points into the image of `painter` and into `depth`."""
        image = painter.image
        projection = painter.scale_projection(viewport.projection)
        keys, left, top = compute_depth_keys(
            self._points, projection, image.shape[0], image.shape[1], self._gap_px * painter.scale
        )
        if keys.size:
            draw_point_cloud(
                image, depth, occluded_colors, keys, left, top, self._normals, self._colors, viewport.rotation
            )


def _draw_table(painter: canvas.Canvas, viewport: CardViewport, table_z_m: float) -> None:
    """Draw the table's intersection with the view plane through the TCP. Top views have none."""
    up_direction = complex(*viewport.rotation[:2, 2])
    if abs(up_direction) < 0.5:
        return
    scale = viewport.meters_per_px
    corner_z_m = viewport.rotation[:, 2] @ (viewport.projection[:, 3] * (-scale, -scale, -1))
    line_point_px = up_direction / abs(up_direction) ** 2 * (table_z_m - corner_z_m) / scale
    corners = line_point_px + up_direction * _HALF_PLANE
    painter.fill_polygon(corners, canvas.TABLE_COLOR)
    painter.draw_polylines(corners[:2], canvas.OUTLINE_COLOR)
