"""Painting of base-frame lines, boxes and labels through a camera projection."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter

from backend.common.label_layout import LabelLayout, LabelRect
from backend.common.serialization import Array
from widgets.common.theme import create_pen, get_color, get_font
from widgets.viewport.camera import ViewCamera

_UNIT_BOX_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
_BOX_EDGES = [(a, b) for a, b in itertools.combinations(range(8), 2) if (a ^ b).bit_count() == 1]
_EDGE_FRACTIONS = np.linspace(0, 1, 33)[:, None]
_CIRCLE_ANGLES = np.linspace(0, 2 * math.pi, 49)
UNIT_CIRCLE = np.column_stack([np.cos(_CIRCLE_ANGLES), np.sin(_CIRCLE_ANGLES), np.zeros_like(_CIRCLE_ANGLES)])
_LABEL_HEIGHT_PX = 18
_MAX_COORDINATE_PX = 20_000  # QPainter takes seconds to draw a dotted line that extends far off screen.


class OverlayPainter:
    """Wrapper of `QPainter` that draws geometry given in meters in the base frame."""

    def __init__(
        self,
        painter: QPainter,
        view_camera: ViewCamera,
        bounds: QRectF,
        theme: str | None = None,
        stroke_scale: float = 1.0,
    ) -> None:
        self.painter = painter
        self.view_camera = view_camera
        self._bounds = bounds
        self._theme = theme
        self._stroke_scale = stroke_scale  # Scales line widths and point radii.
        self._queued_labels: list[tuple[Array, str, str, bool]] = []
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)

    def get_theme_color(self, color_token: str, alpha: float = 1.0) -> QColor:
        """Return the color `color_token` in this painter's theme."""
        return get_color(color_token, alpha, self._theme)

    def draw_polyline(
        self, points_m: ArrayLike, color: QColor, width: float = 1.5, dashed: bool = False
    ) -> None:
        """Draw a polyline through (N, 3) `points_m`, omitting points behind the camera or far off screen."""
        self.painter.setPen(create_pen(color, width * self._stroke_scale, dashed))
        pixels = self.view_camera.project_points(np.asarray(points_m)).tolist()
        for is_drawable, pixel_run in itertools.groupby(
            pixels, lambda xy: abs(xy[0]) + abs(xy[1]) < _MAX_COORDINATE_PX
        ):
            if is_drawable:
                self.painter.drawPolyline([QPointF(x, y) for x, y in pixel_run])

    def fill_polygon(self, outline_m: Array, color: QColor) -> None:
        """Fill the polygon with the (N, 3) vertices `outline_m`."""
        self.painter.setPen(Qt.PenStyle.NoPen)
        self.painter.setBrush(color)
        pixels = self.view_camera.project_points(outline_m).tolist()
        self.painter.drawPolygon([QPointF(x, y) for x, y in pixels if abs(x) + abs(y) < _MAX_COORDINATE_PX])

    def draw_boxes(
        self, centers_m: ArrayLike, sizes_m: ArrayLike, yaws: ArrayLike, color: QColor, width: float = 1.0
    ) -> None:
        """Draw the wireframes of one or more upright boxes in a single `QPainter` call."""
        x, y, z = (np.reshape(sizes_m, (-1, 1, 3)) * _UNIT_BOX_CORNERS).transpose(2, 0, 1)
        cos, sin = (trig_function(np.reshape(yaws, (-1, 1))) for trig_function in (np.cos, np.sin))
        corners = np.stack([cos * x - sin * y, sin * x + cos * y, z], axis=-1) + np.reshape(
            centers_m, (-1, 1, 3)
        )
        self.draw_lines(corners[:, _BOX_EDGES].reshape(-1, 2, 3), color, width)

    def draw_lines(self, endpoints_m: Array, color: QColor, width: float = 1.0) -> None:
        """Draw the (N, 2, 3) lines `endpoints_m`. One that passes behind the camera is cut short."""
        pixels = self.view_camera.project_points(endpoints_m)
        is_whole = _is_drawable(pixels).all(axis=1)
        lines = pixels[is_whole].reshape(-1, 4).tolist()
        starts_m, ends_m = endpoints_m[~is_whole, :, None].swapaxes(0, 1)
        for samples in self.view_camera.project_points(starts_m + _EDGE_FRACTIONS * (ends_m - starts_m)):
            if len(drawable_samples := samples[_is_drawable(samples)]):
                lines.append(drawable_samples[[0, -1]].ravel().tolist())
        self.painter.setPen(create_pen(color, width))
        self.painter.drawLines([QLineF(*line) for line in lines])

    def draw_cylinder(self, center_m: Array, diameter_m: float, height_m: float, color: QColor) -> None:
        """Draw the wireframe of an upright cylinder."""
        rim_points_m = center_m + UNIT_CIRCLE * diameter_m / 2
        half_height_m = np.array([0, 0, height_m / 2])
        for polyline in (
            rim_points_m - half_height_m,
            rim_points_m + half_height_m,
            *([point - half_height_m, point + half_height_m] for point in rim_points_m[:-1:12]),
        ):
            self.draw_polyline(polyline, color, 1.2)

    def draw_point(self, point_m: Array, color: QColor, radius_px: float = 3.5, hollow: bool = False) -> None:
        """Draw a filled or hollow circle of `radius_px` at `point_m`."""
        if position := self.project_point(point_m):
            self.painter.setPen(
                create_pen(color, 2) if hollow else create_pen(self.get_theme_color("canvas"), 1)
            )
            self.painter.setBrush(Qt.BrushStyle.NoBrush if hollow else color)
            self.painter.drawEllipse(position, radius_px * self._stroke_scale, radius_px * self._stroke_scale)

    def draw_point_cloud(self, points_m: Array, color: QColor, max_point_count: int = 500) -> None:
        """Draw (N, 3) `points_m` as single pixels, subsampled to at most `max_point_count`."""
        pixels = self.view_camera.project_points(points_m[:: len(points_m) // max_point_count + 1])
        x, y = np.ascontiguousarray(pixels[np.isfinite(pixels[:, 0])].T)
        self.painter.setPen(create_pen(color, 1))
        self.painter.drawPointsNp(x, y)

    def queue_label(self, point_m: Array, text: str, color_token: str = "text", below: bool = False) -> None:
        """Queue a label at `point_m` for `draw_queued_labels`, so that no line is drawn over it."""
        self._queued_labels.append((point_m, text, color_token, below))

    def draw_queued_labels(self, reserved_rects: Sequence[QRectF] = ()) -> None:
        """Draw each queued label whose anchor is in view, clear of the others and of `reserved_rects`."""
        layout = LabelLayout(
            _convert_rect(self._bounds.adjusted(4, 4, -4, -4)), list(map(_convert_rect, reserved_rects))
        )
        labels = []
        for point_m, text, color_token, below in self._queued_labels:
            if (anchor := self.project_point(point_m)) and self._bounds.contains(anchor):
                _, width = _fit_label_text(self.painter, text, self._bounds)
                offsets_y = (9, -26) if below else (-26, 9)
                positions = [(anchor.x() + x, anchor.y() + y) for y in offsets_y for x in (9, -9 - width)]
                if position := layout.place_label(positions, width, _LABEL_HEIGHT_PX):
                    top_left = QPointF(*position)
                    center = top_left + QPointF(width, _LABEL_HEIGHT_PX) / 2
                    for line_token, line_width in (
                        ("window", 3),
                        (color_token, 1),
                    ):  # Outlined, for contrast.
                        self.painter.setPen(create_pen(self.get_theme_color(line_token), line_width))
                        self.painter.drawLine(anchor, center)
                    labels.append((top_left, text, self.get_theme_color(color_token)))
        for top_left, text, color in labels:
            draw_label_box(
                self.painter, top_left, text, color, self.get_theme_color("window", 0.85), self._bounds
            )

    def project_point(self, point_m: Array) -> QPointF | None:
        """Return the widget position of `point_m`, or None if it is behind the camera or far off screen."""
        x, y = self.view_camera.project_points(point_m).tolist()
        return QPointF(x, y) if abs(x) + abs(y) < _MAX_COORDINATE_PX else None


def _is_drawable(pixels: Array) -> Array:
    return np.abs(pixels).sum(axis=-1) < _MAX_COORDINATE_PX


def _convert_rect(rect: QRectF) -> LabelRect:
    return rect.left(), rect.top(), rect.width(), rect.height()


def _fit_label_text(painter: QPainter, text: str, bounds: QRectF) -> tuple[str, int]:
    """Set the label font, and return `text` elided to `bounds` with the width of its box."""
    painter.setFont(get_font(11))
    text = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, int(bounds.width()) - 24)
    return text, painter.fontMetrics().horizontalAdvance(text) + 12


def draw_label_box(
    painter: QPainter,
    top_left: QPointF,
    text: str,
    text_color: QColor,
    background_color: QColor,
    bounds: QRectF,
) -> QRectF:
    """Draw `text` on a rounded background at `top_left`, clamped to `bounds`, and return its rectangle."""
    text, width = _fit_label_text(painter, text, bounds)
    height = _LABEL_HEIGHT_PX
    left = max(bounds.left() + 4, min(top_left.x(), bounds.right() - width - 4))
    rect = QRectF(left, max(bounds.top() + 4, min(top_left.y(), bounds.bottom() - height - 4)), width, height)
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(background_color)
    painter.drawRoundedRect(rect, 4, 4)
    painter.setPen(text_color)
    painter.drawText(rect, Qt.AlignmentFlag.AlignCenter, text)
    return rect
