"""Benchmark a complete pose card against the same three views drawn as depth-sorted Pillow polygons."""

import numpy as np
from PIL import Image, ImageDraw

from backend.cards import canvas
from backend.cards.card_scene import build_card_scene
from backend.cards.layout import (
    HEADER_PX,
    HEIGHT_PX,
    VIEW_HEIGHT_PX,
    VIEW_WIDTH_PX,
    WIDTH_PX,
    CardViewport,
    compute_viewports,
)
from backend.cards.renderer import render_pose_card
from backend.common.geometry import Nudge, transform_points
from backend.common.serialization import Array
from backend.config.cell import load_cell
from backend.domain.proposal import Proposal
from backend.domain.selection import Selection
from backend.robot.model import RobotModel
from benchmarks.timing import BenchmarkResult, compare_with_baseline
from tests.support import sample_data


def _project_to_pixels(viewport: CardViewport, points: Array) -> Array:
    return points @ viewport.projection[:2, :3].T + viewport.projection[:2, 3]


def render_with_pillow(
    robot: RobotModel,
    proposal: Proposal,
    target: Selection,
    obstacles: Array,
    viewports: tuple[CardViewport, ...],
) -> Array:
    """Render with the painter's algorithm, omitting text, arrows, the path and the original pose."""
    T_base_tcp = proposal.request.T_base_tcp
    gripper_poses = robot.compute_gripper_poses(T_base_tcp, proposal.request.width_m or 0.0)
    gripper_parts = [part for part in robot.parts if part.link_index >= robot.hand_link_index]
    triangles = np.concatenate(
        [
            transform_points(gripper_poses[part.link_index - robot.hand_link_index], part.vertices)[
                part.faces
            ]
            for part in gripper_parts
        ]
    )
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-20
    points_above_table = obstacles[obstacles[:, 2] > robot.cell.limits.margin_m]
    nearby_points = points_above_table[
        (abs(points_above_table - T_base_tcp[:3, 3]) < VIEW_WIDTH_PX * viewports[0].meters_per_px * 0.75).all(
            axis=1
        )
    ]
    view_size_px = np.array([VIEW_WIDTH_PX, VIEW_HEIGHT_PX])

    card_image = Image.new("RGB", (WIDTH_PX, HEIGHT_PX), canvas.PANEL_COLOR)
    for viewport in viewports:
        view_image = Image.new("RGB", (VIEW_WIDTH_PX, VIEW_HEIGHT_PX), canvas.BACKGROUND_COLOR)
        painter = ImageDraw.Draw(view_image)
        painter.point(_project_to_pixels(viewport, nearby_points).ravel().tolist(), canvas.SCENE_COLOR)
        triangle_pixels = _project_to_pixels(viewport, triangles)
        incidence = -normals @ viewport.rotation[2]
        visible_mask = (
            (incidence > 0)
            & (triangle_pixels.max(axis=1) >= 0).all(axis=1)
            & (triangle_pixels.min(axis=1) < view_size_px).all(axis=1)
        )
        point_quads = _project_to_pixels(viewport, target.points)[:, None] + np.array(
            [(-2, -2), (2, -2), (2, 2), (-2, 2)]
        )
        polygons = triangle_pixels[visible_mask].reshape(-1, 6).tolist() + point_quads.reshape(-1, 8).tolist()
        gray_levels = (80 + 160 * incidence[visible_mask]).astype(int) * 0x010101
        fill_colors = np.concatenate([gray_levels, target.colors @ (1, 1 << 8, 1 << 16)]).tolist()
        depths = np.concatenate([triangles[visible_mask].mean(axis=1), target.points]) @ viewport.rotation[2]
        for polygon_index in np.argsort(-depths).tolist():
            painter.polygon(polygons[polygon_index], fill_colors[polygon_index])
        card_image.paste(view_image, (viewport.left_px, HEADER_PX))
    return np.asarray(card_image)


def run_benchmarks() -> list[BenchmarkResult]:
    """Time the rendering of one pose card during a drag."""
    robot = RobotModel(load_cell())
    mug = sample_data.build_selection(sample_data.sample_mug_surface(np.random.default_rng(0)))
    obstacles = sample_data.build_table_points(
        mug, sample_data.build_cube_selection((0.52, 0.11)), sample_data.build_cube_selection((0.42, -0.1))
    )
    original_proposal = sample_data.build_approach_proposal(
        "grasp", sample_data.build_downward_pose((0.5, 0.04, 0.075)), unobserved_count=20, width_m=0.04
    )
    # Use a different pose for each card, as during a drag.
    nudged_proposals = [
        sample_data.apply_nudge(original_proposal, Nudge(step_index, -step_index / 2, 0, 0, 0, step_index))
        for step_index in range(1, 6)
    ]
    viewports_by_proposal = [
        compute_viewports(build_card_scene(robot, proposal, mug, None)) for proposal in nudged_proposals
    ]
    return [
        compare_with_baseline(
            "pose_card",
            lambda: [
                render_pose_card(robot, proposal, mug, None, obstacles) for proposal in nudged_proposals
            ],
            "depth-sorted Pillow polygons",
            lambda: [
                render_with_pillow(robot, proposal, mug, obstacles, proposal_viewports)
                for proposal, proposal_viewports in zip(nudged_proposals, viewports_by_proposal, strict=True)
            ],
            items_per_call=len(nudged_proposals),
        )
    ]
