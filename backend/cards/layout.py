"""Pose card dimensions, and the orientation, center and scale of its three orthographic views."""

import functools
import math

import numpy as np

from backend.cards.card_scene import CardScene
from backend.common.serialization import Array, value_type
from backend.domain.proposal import PoseCardLabel, PoseCardView

# Multiples of the 28 px image patch of vision models, so that a card costs 540 tokens.
WIDTH_PX = 1008
HEIGHT_PX = 420
HEADER_PX = 40
VIEW_WIDTH_PX = 332
VIEW_HEIGHT_PX = 300
FOOTER_PX = HEIGHT_PX - HEADER_PX - VIEW_HEIGHT_PX
_VIEW_GAP_PX = (WIDTH_PX - 3 * VIEW_WIDTH_PX) // 2

_SCALES_M_PER_PX = (0.0005, 0.00065, 0.0008, 0.001, 0.0013, 0.002, 0.003)
_CONTENT_SIZE_PX = 240  # maximum size of the content's bounding box in a view
_VERTICAL_OFFSET_PX = 14  # shows more space above the object than below the table
_MAX_TCP_OFFSET_PX = 110  # TCP offset from the view center beyond which the views pan
_DOWN_AXIS = np.array([0.0, 0.0, -1.0])


@value_type
class CardViewport:
    """Orthographic projection and image position of one pose card view."""

    title: str
    left_px: int
    rotation: Array  # (3, 3): rows right, down and forward, in base axes
    projection: Array  # (3, 4): maps a base-frame point to u, v and depth in meters relative to the TCP
    meters_per_px: float
    rotation_axis_index: int  # gripper axis whose positive rotation arrow this view shows

    @functools.cached_property
    def _pixel_transform(self) -> tuple[Array, complex]:
        row = self.projection[0] + 1j * self.projection[1]
        return row[:3], complex(row[3])

    def project_points(self, points_m: Array) -> Array:
        """Project base-frame `points_m` to pixels, encoded as complex numbers u + v·i."""
        scale, origin = self._pixel_transform
        return points_m @ scale + origin

    def build_card_view(self, tcp_m: Array, labels: list[PoseCardLabel]) -> PoseCardView:
        """Build the `PoseCardView` that describes this viewport in whole-card pixel coordinates."""
        tcp_px = complex(self.project_points(tcp_m)) + complex(self.left_px, HEADER_PX)
        rect = (self.left_px, HEADER_PX, VIEW_WIDTH_PX, VIEW_HEIGHT_PX)
        right, down, _ = self.rotation
        return PoseCardView(
            self.title, rect, (tcp_px.real, tcp_px.imag), right, down, self.meters_per_px, tuple(labels)
        )


def compute_viewports(card_scene: CardScene) -> tuple[CardViewport, ...]:
    """Compute the side, top and closing-plane viewports.

    They are anchored to the first pose, so dragging moves the gripper and not the scene.
    """
    proposal = card_scene.proposal
    T_base_tcp = card_scene.T_base_tcp
    tcp_m = T_base_tcp[:3, 3]
    R = T_base_tcp[:3, :3]
    anchor_m = proposal.T_base_initial[:3, 3]
    center_m, size_m = _compute_content_bounds(card_scene, anchor_m)
    scale = next((s for s in _SCALES_M_PER_PX if s * _CONTENT_SIZE_PX >= size_m), _SCALES_M_PER_PX[-1])
    max_offset_m = _MAX_TCP_OFFSET_PX * scale
    center_m = tcp_m + (center_m - tcp_m) * max_offset_m / max(max_offset_m, math.dist(center_m, tcp_m))

    # The side view is upright and, within that constraint, looks along the closing axis.
    x, y, _ = -R[:, 1] if math.hypot(R[0, 1], R[1, 1]) > 0.5 else R[:, 0]
    x, y = x / math.hypot(x, y), y / math.hypot(x, y)
    side_rotation = np.array([(y, -x, 0), _DOWN_AXIS, (x, y, 0)])
    top_rotation = np.array([(0, -1, 0), (-1, 0, 0), _DOWN_AXIS])
    is_from_below = R[2, 0] > 0.5
    closing_rotation = R.T[[1, 2, 0]] * ([[-1], [1], [-1]] if is_from_below else 1)
    side_axis_index, top_axis_index = (
        (1, 2) if abs(side_rotation[2] @ R[:, 1]) >= abs(side_rotation[2] @ R[:, 2]) else (2, 1)
    )

    viewports = []
    view_specs = (
        ("Side", side_rotation, side_axis_index),
        ("Top", top_rotation, top_axis_index),
        ("Closing plane", closing_rotation, 0),
    )
    for index, (title, rotation, axis_index) in enumerate(view_specs):
        projection = np.empty((3, 4))
        projection[:, :3] = rotation / [[scale], [scale], [1]]
        projection[:2, 3] = (
            VIEW_WIDTH_PX / 2,
            VIEW_HEIGHT_PX / 2 + (0 if rotation is top_rotation else _VERTICAL_OFFSET_PX),
        ) - projection[:2, :3] @ center_m
        projection[2, 3] = -rotation[2] @ tcp_m
        left_px = index * (VIEW_WIDTH_PX + _VIEW_GAP_PX)
        viewports.append(
            CardViewport(title, left_px, np.ascontiguousarray(rotation), projection, scale, axis_index)
        )
    return tuple(viewports)


def _compute_content_bounds(card_scene: CardScene, anchor_m: Array) -> tuple[Array, float]:
    """Return the center and longest side of a box around the fingers and the objects."""
    request = card_scene.proposal.request
    target = card_scene.target
    min_m = anchor_m - 0.045
    max_m = anchor_m + 0.045
    boxes = []
    if request.envelope:
        boxes.append((request.envelope.min_m, request.envelope.max_m))
    elif target is None:
        boxes.append((anchor_m - 0.12, anchor_m + 0.12))
    elif not target.is_surface:
        measurements = target.measurements
        half_extent_m = measurements.extent_m[[0, 0, 2]] / 2
        # Clip a large or distant target to the region near the gripper.
        boxes.append(
            tuple(
                np.clip(
                    [measurements.center_m - half_extent_m, measurements.center_m + half_extent_m],
                    min_m - 0.15,
                    max_m + 0.15,
                )
            )
        )
    if attached_cloud := card_scene.attached_cloud:
        center_m = attached_cloud.center_m + anchor_m - card_scene.T_base_tcp[:3, 3]
        boxes.append((center_m - attached_cloud.size_m / 2, center_m + attached_cloud.size_m / 2))
    if card_scene.preview_poses is not None:
        for points_m in (card_scene.preview_poses[:, :3, 3], card_scene.preview_end_points):
            if points_m is not None:
                shift_m = anchor_m - card_scene.T_base_tcp[:3, 3]
                boxes.append((points_m.min(axis=0) + shift_m, points_m.max(axis=0) + shift_m))
    if partner := card_scene.partner_gripper:
        position_m = partner.T_base_tcp[:3, 3] + (anchor_m - card_scene.T_base_tcp[:3, 3]) * bool(
            request.carry
        )
        boxes.append((position_m - 0.045, position_m + 0.045))
    for box_min_m, box_max_m in boxes:
        min_m = np.minimum(min_m, box_min_m)
        max_m = np.maximum(max_m, box_max_m)
    return (min_m + max_m) / 2, float((max_m - min_m).max())
