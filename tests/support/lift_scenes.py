"""Synthetic depth of boxes before and after a gripper has moved them."""

import numpy as np

from backend.collision.obstacle_map import ObstacleMap
from backend.common.geometry import make_transform
from tests.support.box_scenes import get_default_robot, render_depth_frame

_CAMERA_POSITIONS_M = {"front": (1.2, -0.25, 0.65), "side": (0.3, 0.75, 0.65)}


def render_views(*boxes):
    """Render the table and `boxes` from two cameras."""
    return [
        render_depth_frame(*boxes, position_m=position_m, camera_name=camera_name)
        for camera_name, position_m in _CAMERA_POSITIONS_M.items()
    ]


def build_snapshot(*boxes):
    """Return the obstacle map snapshot of `render_views(*boxes)`."""
    obstacle_map = ObstacleMap(get_default_robot())
    obstacle_map.integrate_frames(render_views(*boxes))
    return obstacle_map.snapshot


def translate_box(box, offset_m):
    """Return the corners of `box` moved by `offset_m`."""
    return np.add(box, offset_m)


def translate_pose(T_base_tcp, offset_m):
    """Return `T_base_tcp` moved by `offset_m` in base axes."""
    return make_transform(offset_m) @ T_base_tcp
