"""Overlays for the camera views and the 3D viewport: objects, candidates, the path and refusals."""

import functools
import itertools
import math

import numpy as np
from PySide6.QtGui import QColor

from backend.common.errors import Refusal
from backend.common.geometry import transform_points
from backend.common.serialization import Array
from backend.config.cell import CellConfig
from backend.domain.proposal import PlannedPath, Proposal
from backend.domain.selection import DrawnShape, Selection
from widgets.state.box_draft import BoxDraftState
from widgets.state.console_state import ConsoleState
from widgets.state.proposal_state import is_same_proposal
from widgets.state.status_text import format_refusal_label
from widgets.viewport.overlay_painter import OverlayPainter

BOX_COLOR_TOKENS = {"workspace": "accent", "keep_out": "bad", "clear": "good"}
_WAYPOINT_STRIDE = 5
_BASE_HALF_SIZE_M = (0.15, 0.15, 0.0)


def draw_scene_overlay(
    overlay_painter: OverlayPainter, state: ConsoleState, has_gripper_mesh: bool = False
) -> None:
    """Draw the keep-out boxes, shapes, objects, marks, candidates and open proposal of `state`.

    With `has_gripper_mesh`, the view renders the proposed gripper, so its wireframe is omitted.
    """
    for box in state.cell_status.cell.keep_out if state.cell_status.cell else ():
        color = overlay_painter.get_theme_color("bad", 0.55)
        draw_aligned_box(overlay_painter, np.array(box.min_m), np.array(box.max_m), color)
        overlay_painter.queue_label(np.array(box.max_m), f"keep out: {box.name}", "bad")
    _draw_draft_boxes(overlay_painter, state.box_draft)
    for shape in state.scene.shapes:
        draw_shape(overlay_painter, shape)
    if state.scene.objects and state.scene.selection is None:
        _draw_objects(overlay_painter, state.scene.objects)
    if state.scene.selection and state.scene.selection.is_surface:
        overlay_painter.draw_point(
            state.scene.selection.point_m, overlay_painter.get_theme_color("target"), 6, hollow=True
        )
    _draw_marks(overlay_painter, state)
    proposal = state.proposals.open
    for candidate in state.proposals.candidates:
        if proposal is None or not is_same_proposal(candidate.id, proposal.id):
            color = overlay_painter.get_theme_color("bad" if candidate.refusal else "good", 0.65)
            _draw_gripper(
                overlay_painter,
                candidate.request.T_base_tcp,
                candidate.request.width_m
                or state.cell_status.get_max_gripper_width(candidate.request.manipulator),
                color,
                1.2,
            )
    if proposal:
        _draw_proposal(overlay_painter, proposal, state.proposals.arrival_gripper_width_m)
    if proposal and not has_gripper_mesh and proposal.request.envelope is None:
        color = overlay_painter.get_theme_color("bad" if proposal.refusal else "accent")
        _draw_gripper(
            overlay_painter, proposal.request.T_base_tcp, state.proposals.arrival_gripper_width_m, color, 2.4
        )
    if state.cell_status.phase == "stopped" and state.proposals.stop_refusal:
        _draw_refusal(overlay_painter, state.proposals.stop_refusal)


def draw_manipulator_labels(overlay_painter: OverlayPainter, state: ConsoleState) -> None:
    """Name each of several manipulators at its base, and say which the open proposal moves."""
    if state.cell_status.has_several_manipulators:
        for name, robot in state.cell_status.robots.items():
            is_moving = name in state.preview.moving_manipulators
            text, color_token = (f"{name} moves", "accent") if is_moving else (name, "text")
            overlay_painter.queue_label(robot.T_world_base[:3, 3], text, color_token, below=True)


def compute_cell_bounds(cell: CellConfig) -> Array:
    """Return the (2, 3) corners of the box around the workspace and the base of each manipulator."""
    points_m = []
    for view in cell.list_manipulator_cells():
        points_m += [view.tcp_bounds.min_m, view.tcp_bounds.max_m]
        points_m += (view.base.position_m + np.outer((-1, 1), _BASE_HALF_SIZE_M)).tolist()
    return np.array([np.min(points_m, axis=0), np.max(points_m, axis=0)])


def draw_table_grid(overlay_painter: OverlayPainter, cell: CellConfig) -> None:
    """Draw the table plane with a 100 mm grid and the outline of each workspace."""
    (x0, y0, _), (x1, y1, _) = compute_cell_bounds(cell)
    z_m = cell.table_z_m
    xs = np.arange(math.floor(x0 * 10 - 0.1), round(x1 * 10) + 2) / 10
    ys = np.arange(math.floor(y0 * 10 - 0.1), math.ceil(y1 * 10 + 0.1) + 1) / 10
    grid = np.stack([*np.meshgrid(xs, ys), np.full((len(ys), len(xs)), z_m)], axis=-1)
    overlay_painter.fill_polygon(
        np.concatenate([grid[0], grid[:, -1], grid[-1, ::-1], grid[::-1, 0]]),
        overlay_painter.get_theme_color("table"),
    )
    for grid_line in (*grid, *grid.transpose(1, 0, 2)):
        overlay_painter.draw_polyline(grid_line, overlay_painter.get_theme_color("faint", 0.4), 1)
    draw_workspace_outline(overlay_painter, cell)


def draw_workspace_outline(overlay_painter: OverlayPainter, cell: CellConfig) -> None:
    """Draw the outline of each manipulator's workspace on the table."""
    for view in cell.list_manipulator_cells():
        (x0, y0, _) = view.tcp_bounds.min_m
        (x1, y1, _) = view.tcp_bounds.max_m
        corners_m = np.array([(x, y, cell.table_z_m) for x, y in ((x0, y0), (x1, y0), (x1, y1), (x0, y1))])
        edges_m = np.stack([corners_m, np.roll(corners_m, 1, axis=0)], axis=1)
        overlay_painter.draw_lines(edges_m, overlay_painter.get_theme_color("accent", 0.55))


def draw_shape(overlay_painter: OverlayPainter, shape: DrawnShape) -> None:
    """Draw the wireframe and label of a manually drawn box or cylinder."""
    color_token = "target" if shape.role == "target" else "warn"
    if shape.geometry_type == "box":
        overlay_painter.draw_boxes(
            shape.center_m, shape.size_m, shape.yaw, overlay_painter.get_theme_color(color_token)
        )
    else:
        overlay_painter.draw_cylinder(
            shape.center_m, shape.size_m[0], shape.size_m[2], overlay_painter.get_theme_color(color_token)
        )
    overlay_painter.queue_label(
        shape.center_m + shape.size_m * (0, 0, 0.5), f"{shape.name} · {shape.role}", color_token
    )


def draw_aligned_box(
    overlay_painter: OverlayPainter, min_m: Array, max_m: Array, color: QColor, width: float = 1.0
) -> None:
    """Draw the wireframe of the axis-aligned box from `min_m` to `max_m`."""
    overlay_painter.draw_boxes((min_m + max_m) / 2, max_m - min_m, 0.0, color, width)


def format_distance(start_m: Array, end_m: Array) -> str:
    """Return the distance from `start_m` to `end_m` and its components, in millimeters."""
    dx, dy, dz = offset_mm = (end_m - start_m) * 1000
    return f"{np.linalg.norm(offset_mm):.1f} mm  (x {dx:+.0f}, y {dy:+.0f}, z {dz:+.0f})"


def _draw_draft_boxes(overlay_painter: OverlayPainter, box_draft: BoxDraftState) -> None:
    for index, box in box_draft.boxes.items():
        is_selected = index == box_draft.selected_index
        color_token = BOX_COLOR_TOKENS[box.role]
        color = overlay_painter.get_theme_color(color_token, 1.0 if is_selected else 0.6)
        draw_aligned_box(overlay_painter, np.array(box.min_m), np.array(box.max_m), color, 1 + is_selected)
        if is_selected:
            corner_m = np.array([*box.max_m[:2], box.min_m[2]])
            overlay_painter.queue_label(corner_m, f"{box.name}: draft, not in force", color_token, below=True)


def _draw_proposal(overlay_painter: OverlayPainter, proposal: Proposal, width_m: float) -> None:
    if envelope := proposal.request.envelope:
        draw_aligned_box(
            overlay_painter, envelope.min_m, envelope.max_m, overlay_painter.get_theme_color("accent")
        )
        return
    if proposal.path:
        _draw_path(overlay_painter, proposal.path)
    if proposal.T_base_nearest_valid is not None:
        _draw_gripper(
            overlay_painter,
            proposal.T_base_nearest_valid,
            width_m,
            overlay_painter.get_theme_color("good"),
            1.5,
            dashed=True,
        )
    if proposal.refusal:
        _draw_refusal(overlay_painter, proposal.refusal)


def _draw_path(overlay_painter: OverlayPainter, path: PlannedPath) -> None:
    for points_m, is_unobserved in _build_path_polylines(path):
        overlay_painter.draw_polyline(
            points_m,
            overlay_painter.get_theme_color("warn" if is_unobserved else "accent", 0.9),
            2.5 if is_unobserved else 1.8,
            is_unobserved,
        )


@functools.lru_cache(maxsize=2)
def _build_path_polylines(path: PlannedPath) -> list[tuple[Array, bool]]:
    """Return (points, is_unobserved) pairs. Cached, because a moving camera redraws them every frame."""
    polylines = []
    for segment in path.all_segments:
        split_indices = [
            0,
            *(np.flatnonzero(np.diff(segment.unobserved_mask)) + 1),
            len(segment.unobserved_mask),
        ]
        for start_index, end_index in itertools.pairwise(split_indices):
            polylines.append(
                (
                    _simplify_polyline(segment.tcp_positions_m[start_index : end_index + 1]),
                    bool(segment.unobserved_mask[start_index]),
                )
            )
    return polylines


def _simplify_polyline(points_m: Array) -> Array:
    """Subsample `points_m` and drop collinear points, because each line join is slow to paint."""
    sampled_points = np.concatenate([points_m[:-1:_WAYPOINT_STRIDE], points_m[-1:]])
    edge_vectors = np.diff(sampled_points, axis=0)
    is_corner = np.linalg.norm(np.cross(edge_vectors[:-1], edge_vectors[1:]), axis=1) > 1e-7
    return np.concatenate([sampled_points[:1], sampled_points[1:-1][is_corner], sampled_points[-1:]])


def _draw_gripper(
    overlay_painter: OverlayPainter,
    T_base_tcp: Array,
    width_m: float,
    color: QColor,
    line_width: float,
    dashed: bool = False,
) -> None:
    """Draw a gripper wireframe: two fingers, the palm, and a stem opposite to the approach direction."""
    y = width_m / 2
    fingertip_z = 0.008
    palm_z = -0.04
    outline = [[0, -y, fingertip_z], [0, -y, palm_z], [0, 0, palm_z], [0, 0, -0.07]]
    outline += [[0, 0, palm_z], [0, y, palm_z], [0, y, fingertip_z]]
    overlay_painter.draw_polyline(transform_points(T_base_tcp, np.array(outline)), color, line_width, dashed)


def _draw_refusal(overlay_painter: OverlayPainter, refusal: Refusal) -> None:
    if refusal.position_m is None:
        return
    overlay_painter.draw_point(refusal.position_m, overlay_painter.get_theme_color("bad"), 8, hollow=True)
    overlay_painter.draw_point(refusal.position_m, overlay_painter.get_theme_color("bad"), 2.5)
    overlay_painter.queue_label(refusal.position_m, f"✗ {format_refusal_label(refusal)}", "bad", below=True)


def _draw_marks(overlay_painter: OverlayPainter, state: ConsoleState) -> None:
    points_m = list(state.scene.marks.values())
    if len(points_m) > 1:
        overlay_painter.draw_polyline(points_m[-2:], overlay_painter.get_theme_color("warn"), 1.5)
        overlay_painter.queue_label(
            (points_m[-2] + points_m[-1]) / 2, format_distance(*points_m[-2:]), "warn", below=True
        )
    for name, point_m in state.scene.marks.items():
        overlay_painter.draw_point(point_m, overlay_painter.get_theme_color("warn"))
        overlay_painter.queue_label(point_m, name, "warn")


def _draw_objects(overlay_painter: OverlayPainter, objects: tuple[Selection, ...]) -> None:
    boxes = [
        (selection.measurements.center_m, selection.measurements.extent_m, selection.measurements.yaw)
        for selection in objects
    ]
    centers_m, sizes_m, yaws = zip(*boxes, strict=True)
    overlay_painter.draw_boxes(centers_m, sizes_m, yaws, overlay_painter.get_theme_color("text", 0.5))
    for selection in objects:
        overlay_painter.queue_label(
            np.append(selection.measurements.center_m[:2], selection.measurements.top_z_m), selection.id
        )
