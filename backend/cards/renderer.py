"""Render the pose card of a proposal without Qt, so the GUI, agent and recorder share one image."""

import math
import threading
import weakref
from collections.abc import Callable

import cv2
import numpy as np

from backend.cards import canvas, header_footer
from backend.cards.card_scene import build_card_scene
from backend.cards.geometry_layer import CardGeometryLayer
from backend.cards.layout import (
    FOOTER_PX,
    HEADER_PX,
    HEIGHT_PX,
    VIEW_HEIGHT_PX,
    VIEW_WIDTH_PX,
    WIDTH_PX,
    compute_viewports,
)
from backend.cards.metrics import compute_card_metrics, format_card_summary
from backend.cards.overlay import CardOverlayLayer
from backend.common.serialization import Array
from backend.domain.proposal import AttachedObject, PoseCard, PoseCardView, Proposal
from backend.domain.selection import Selection
from backend.events.card_image import compute_card_checksum
from backend.robot.model import RobotModel

_MAX_SCALE = 4

type _DrawFunction = Callable[[int], tuple[Array, tuple[PoseCardView, ...]]]  # takes the scale

# An enlarged image must show the scene of its card, although the world model may have changed since.
_draw_functions: weakref.WeakKeyDictionary[PoseCard, _DrawFunction] = weakref.WeakKeyDictionary()
_draw_functions_lock = threading.Lock()


def render_pose_card(
    robot: RobotModel,
    proposal: Proposal,
    target: Selection | None,
    attached_object: AttachedObject | None,
    obstacle_points: Array,
) -> PoseCard:
    """Render the three-view pose card of `proposal`.

    `obstacle_points` is (N, 3) in the base frame and may include points of `target`.
    """
    card_scene = build_card_scene(robot, proposal, target, attached_object)
    metrics = compute_card_metrics(robot, card_scene)
    viewports = compute_viewports(card_scene)
    geometry_layer = CardGeometryLayer(robot, card_scene, obstacle_points, viewports[0].meters_per_px)
    overlay_layer = CardOverlayLayer(robot, card_scene, metrics)

    def draw_card(scale: int) -> tuple[Array, tuple[PoseCardView, ...]]:
        image = np.empty((HEIGHT_PX * scale, WIDTH_PX * scale, 3), np.uint8)
        header = canvas.Canvas(WIDTH_PX, HEADER_PX, canvas.PANEL_COLOR, scale)
        footer = canvas.Canvas(WIDTH_PX, FOOTER_PX, canvas.PANEL_COLOR, scale)
        header_footer.draw_header(header, proposal, metrics)
        header_footer.draw_footer(footer, proposal, metrics)
        header.copy_to_image(image, 0, 0)
        footer.copy_to_image(image, 0, HEIGHT_PX - FOOTER_PX)
        # Fill the gaps between the views with the header's background color.
        image[HEADER_PX * scale : -FOOTER_PX * scale] = image[0]
        views = []
        for viewport in viewports:
            painter = canvas.Canvas(VIEW_WIDTH_PX, VIEW_HEIGHT_PX, canvas.BACKGROUND_COLOR, scale)
            geometry_layer.draw_view(painter, viewport)
            overlay_layer.draw_view(painter, viewport)
            painter.copy_to_image(image, viewport.left_px, HEADER_PX)
            views.append(viewport.build_card_view(card_scene.T_base_tcp[:3, 3], painter.labels))
        return image, tuple(views)

    card = PoseCard(proposal.id, *draw_card(1), format_card_summary(proposal, metrics))
    with _draw_functions_lock:
        _draw_functions[card] = draw_card
    return card


def render_enlarged_image(card_checksum: int, size_px: tuple[int, int]) -> Array | None:
    """Render the card with `card_checksum` at the width and height `size_px`. Thread-safe.

    Returns None if this process no longer refers to such a card.
    """
    with _draw_functions_lock:
        draw_functions = [
            draw for card, draw in _draw_functions.items() if compute_card_checksum(card) == card_checksum
        ]
    if not draw_functions:
        return None
    image, _ = draw_functions[-1](min(_MAX_SCALE, math.ceil(size_px[0] / WIDTH_PX)))
    return cv2.resize(image, size_px, interpolation=cv2.INTER_AREA)
