"""Partially observed synthetic objects, and poses taught on them."""

import dataclasses

import numpy as np

from backend.common.geometry import make_axis_rotation, make_transform
from backend.config.cell import load_cell
from backend.robot.model import RobotModel
from backend.teaching.taught_pose import create_taught_pose
from tests.support.sample_data import (
    build_approach_proposal,
    build_downward_pose,
    build_selection,
    sample_box_surface,
)

ROBOT = RobotModel(load_cell())
YELLOW_RGB = (220, 190, 40)
BLACK_RGB = (35, 35, 38)


def build_tabletop_pose(position_xy, yaw):
    """Build the pose of an object on the table at `position_xy`, rotated by `yaw` radians."""
    return make_transform((*position_xy, 0), make_axis_rotation((0, 0, 1), yaw))


def _compute_top_mask(points):
    return points[:, 2] > points[:, 2].max() - 0.003


def build_partial_selection(surface, colors, position_xy, yaw, seed, **selection_options):
    """Build a noisy, shaded selection with 2 mm of center error and its -x side hidden below the rim."""
    rng = np.random.default_rng(seed)
    normals_x = (surface[1] @ build_tabletop_pose(position_xy, yaw)[:3, :3].T)[:, 0]
    shaded_colors = np.broadcast_to(colors, surface[0].shape) * (0.8 + 0.2 * normals_x)[:, None]
    full_selection = build_selection(
        surface, position_xy, yaw, shaded_colors, noise_m=0.0008, seed=seed, **selection_options
    )
    visible_mask = (normals_x > -0.3) | _compute_top_mask(surface[0])
    center_m = full_selection.measurements.center_m + rng.normal(0, 0.002, 3) * (1, 1, 0)
    return dataclasses.replace(
        full_selection,
        points=full_selection.points[visible_mask],
        normals=full_selection.normals[visible_mask],
        colors=full_selection.colors[visible_mask],
        measurements=dataclasses.replace(
            full_selection.measurements,
            center_m=center_m,
            yaw=full_selection.measurements.yaw + rng.normal(0, 0.03),
        ),
    )


def build_bar_selection(
    position_xy=(0.5, 0.0), yaw=0.0, seed=0, has_mark=True, size_m=(0.12, 0.03, 0.03), color=YELLOW_RGB
):
    """Build the selection of a bar with an optional black mark on top, near its +x end."""
    points, normals = sample_box_surface(size_m, np.random.default_rng(seed), 4000)
    mark_mask = (
        has_mark & (normals[:, 2] > 0) & (abs(points[:, 0] - 0.04) < 0.009) & (abs(points[:, 1]) < 0.01)
    )
    return build_partial_selection(
        (points, normals), np.where(mark_mask[:, None], BLACK_RGB, color), position_xy, yaw, seed
    )


T_BAR_TCP = build_downward_pose((0.04, 0, 0.015))


def build_taught_grasp(target=None, T_base_tcp=None, reason="heavy end", calibration=""):
    """Build a taught grasp, by default at the mark of the default bar."""
    T_base_tcp = build_tabletop_pose((0.5, 0), 0) @ T_BAR_TCP if T_base_tcp is None else T_base_tcp
    grasp_proposal = build_approach_proposal("grasp", T_base_tcp, width_m=0.06, grip_force_n=45)
    return create_taught_pose(
        ROBOT, grasp_proposal, target or build_bar_selection(), None, calibration, reason
    )
