"""Compares a stored view with one RGB-D frame, by the depth of its surface and the edges of its color."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from backend.common.geometry import invert_transform, transform_points
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.routines.color_features import are_similar, build_palette, compute_color_features
from backend.routines.views import get_view_points
from backend.teaching.routine import NORMAL_SCALE, ObjectView

_MIN_RANGE_M = 0.03
_MARGIN_M = 0.015  # beyond the largest residual, for a sample of the background
_PIXEL_SIZE_M = 0.0013  # a finer image is subsampled
_CLOSING_RADIUS_M = 0.007  # exceeds the spacing of a view's points
_OCCLUSION_DEPTH_M = 0.015
_EDGE_PROBE_PX = 3
_MAX_EXTRUSION_M = 0.003
_EDGE_INLIER_M = 0.004
_MISMATCH_DISTANCE_M = 0.005
_MIN_FACING_COSINE = 0.3
_MIN_POINT_COUNT = 12
_COLOR_SHIFT = 3
_BIN_COUNT = 256 >> _COLOR_SHIFT  # on each color channel
_POINT_SPACING_M = 0.004
_CORRELATION_LENGTH_M = 0.02  # nearer measurements share their error
_VIEW_ERROR_M = 0.0015  # standard deviation of a stored surface


class SurfaceResiduals(NamedTuple):
    """Measured displacements of surface points, each along one axis, in the base frame."""

    points: Array  # (N, 3)
    axes: Array  # (N, 3)
    residuals_m: Array  # (N,)
    weights: Array  # (N,) inverse variances
    is_outline: Array  # (N,)


class ViewComparison(NamedTuple):
    """How one frame agrees with a view at one pose."""

    residuals: SurfaceResiduals
    outline_fraction: float  # of the silhouette's perimeter that lies on an edge
    visible_count: int  # of the view's points that nothing occludes
    mismatch_count: int  # of those that lie on something else


class ViewCrop:
    """The part of one calibrated frame around a view."""

    def __init__(
        self, frame: RgbdFrame, view: ObjectView, max_residual_m: float, occluder: ObjectView | None = None
    ) -> None:
        """`view` must be `is_in_front` of the camera. The pixels of `occluder` are ignored."""
        assert frame.T_base_camera is not None
        self.frame = frame
        self._T_base_camera = frame.T_base_camera
        self._T_camera_base = invert_transform(frame.T_base_camera)
        self._view = view
        points = transform_points(self._T_camera_base, get_view_points(view))
        self.range_m = float(np.median(points[:, 2]))
        pixels_per_m = frame.intrinsics.fx / self.range_m
        self._stride = max(1, round(_PIXEL_SIZE_M * pixels_per_m))
        self._pixel_size_m = self._stride / pixels_per_m
        radius_px = math.ceil(_CLOSING_RADIUS_M / self._pixel_size_m)
        self._disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius_px + 1,) * 2)
        margin_px = (max_residual_m + _MARGIN_M) * pixels_per_m
        pixels = frame.intrinsics.project_points(points)
        self._origin_px, end_px = (
            np.clip(corner_px, 0, frame.depth.shape[::-1]).astype(int)
            for corner_px in (pixels.min(axis=0) - margin_px, pixels.max(axis=0) + margin_px)
        )
        window = tuple(slice(self._origin_px[axis], end_px[axis], self._stride) for axis in (1, 0))
        self._depth_m = frame.depth[window] * np.float32(frame.depth_unit_m)
        self._color_bins = (frame.color[window] >> _COLOR_SHIFT).astype(int) @ (_BIN_COUNT**2, _BIN_COUNT, 1)
        self._has_color = _compute_palette_mask(self._color_bins, view.template.colors)
        self._is_ignored = np.zeros(self._depth_m.shape, bool)
        if occluder and self._depth_m.size and is_in_front(occluder, frame):
            occluder_points = transform_points(self._T_camera_base, get_view_points(occluder))
            self._is_ignored = cv2.dilate(self._render_silhouette(occluder_points), self._disk) > 0

    def compare_view(self, T_base_object: Array, max_residual_m: float) -> ViewComparison | None:
        """Compare the view at `T_base_object` with the frame. Return None if it is outside the image."""
        T_camera_object = self._T_camera_base @ T_base_object
        all_points = get_view_points(self._view, T_camera_object)
        is_inside, pixels = self._project_points(all_points)
        if len(pixels[0]) < _MIN_POINT_COUNT or min(self._depth_m.shape) < _EDGE_PROBE_PX:
            return None
        points = all_points[is_inside]
        normals = self._view.normals[is_inside] @ T_camera_object[:3, :3].T / NORMAL_SCALE
        point_depth_m = np.full(self._depth_m.shape, np.inf, np.float32)
        np.minimum.at(point_depth_m, pixels, points[:, 2])
        front_depth_m = cv2.erode(point_depth_m, self._disk)
        silhouette = self._render_silhouette(points)
        distances_m = self._compute_signed_distances(silhouette)
        is_object = self._classify_pixels(distances_m, front_depth_m, max_residual_m)

        # The lower part of a wall may be missing from the view, so the silhouette is uncertain below it.
        footprint = transform_points(T_camera_object, self._view.template.points * (1, 1, 0))
        extruded_points = np.linspace(all_points, footprint, 8).reshape(-1, 3)
        extrusions_m = distances_m - self._compute_signed_distances(self._render_silhouette(extruded_points))
        is_candidate = (np.abs(distances_m) < max_residual_m) & (extrusions_m < _MAX_EXTRUSION_M)
        outline = self._measure_outline(is_object, is_candidate, distances_m, pixels, front_depth_m[pixels])
        surface = self._measure_surface(points, normals, pixels, max_residual_m)
        residuals = SurfaceResiduals(*map(np.concatenate, zip(outline, surface, strict=True)))

        is_visible = (self._depth_m[pixels] > points[:, 2] - _MISMATCH_DISTANCE_M) & ~self._is_ignored[pixels]
        is_mismatch = self._compute_signed_distances(is_object.view(np.uint8))[pixels] > _MISMATCH_DISTANCE_M
        perimeter_px = int(np.sum(_compute_edge_mask(silhouette)))
        return ViewComparison(
            residuals._replace(
                points=transform_points(self._T_base_camera, residuals.points),
                axes=residuals.axes @ self._T_base_camera[:3, :3].T,
            ),
            int(np.sum(np.abs(outline.residuals_m) < _EDGE_INLIER_M)) / max(perimeter_px, 1),
            int(np.sum(is_visible)),
            int(np.sum(is_visible & is_mismatch)),
        )

    def _project_points(self, points: Array) -> tuple[Array, tuple[Array, Array]]:
        """Return the mask of the camera-frame `points` in the crop, and the rows and columns of those."""
        pixels = np.rint((self.frame.intrinsics.project_points(points) - self._origin_px) / self._stride)
        is_inside = ((pixels >= 0) & (pixels < self._depth_m.shape[::-1])).all(axis=1)
        columns, rows = pixels[is_inside].astype(int).T
        return is_inside, (rows, columns)

    def _render_silhouette(self, points: Array) -> Array:
        """Return the uint8 mask of the camera-frame `points`, without the holes of unobserved surfaces."""
        silhouette = np.zeros(self._depth_m.shape, np.uint8)
        silhouette[self._project_points(points)[1]] = 1
        closed_mask = cv2.morphologyEx(silhouette, cv2.MORPH_CLOSE, self._disk)
        contours, _ = cv2.findContours(closed_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        return np.asarray(cv2.drawContours(silhouette, contours, -1, (1,), cv2.FILLED))

    def _compute_signed_distances(self, mask: Array) -> Array:
        """Return the distance in meters of each pixel from the edge of the uint8 `mask`, negative inside."""
        outer_px, inner_px = (cv2.distanceTransform(side, cv2.DIST_L2, 5) for side in (1 - mask, mask))
        distances_px = (outer_px - inner_px).clip(-mask.size, mask.size)
        return np.asarray(cv2.blur(distances_px, (len(self._disk) // 4 * 2 + 1,) * 2) * self._pixel_size_m)

    def _classify_pixels(self, distances_m: Array, front_depth_m: Array, max_residual_m: float) -> Array:
        """Return the mask of the view's colors that are more frequent in its silhouette than around it."""
        is_inner = (distances_m < 0) & (np.abs(self._depth_m - front_depth_m) < 2 * max_residual_m)
        inner_fractions, outer_fractions = (
            np.bincount(self._color_bins[mask], minlength=_BIN_COUNT**3) / max(int(np.sum(mask)), 1)
            for mask in (is_inner & self._has_color, distances_m > max_residual_m / 2)
        )
        is_object = self._has_color & (inner_fractions >= outer_fractions)[self._color_bins]
        return np.asarray(cv2.medianBlur(is_object.view(np.uint8), 3) > 0)

    def _measure_surface(
        self, points: Array, normals: Array, pixels: tuple[Array, Array], max_residual_m: float
    ) -> SurfaceResiduals:
        """Return the point-to-plane residuals of the `points` that face the camera, in its frame."""
        depths_m = self._depth_m[pixels]
        plane_distances_m = np.einsum("ni,ni->n", normals, points)
        residuals_m = (depths_m / points[:, 2] - 1) * plane_distances_m
        is_used = (
            (plane_distances_m < -_MIN_FACING_COSINE * np.linalg.norm(points, axis=1))
            & (np.abs(depths_m - points[:, 2]) < 2 * max_residual_m)
            & (np.abs(residuals_m) < max_residual_m)
            & self._has_color[pixels]
            & ~self._is_ignored[pixels]
        )
        variance_m2 = _VIEW_ERROR_M**2 + (self.frame.depth_noise_m * self.range_m**2) ** 2
        weights = np.full(is_used.sum(), (_POINT_SPACING_M / _CORRELATION_LENGTH_M) ** 2 / variance_m2)
        return SurfaceResiduals(
            points[is_used], normals[is_used], residuals_m[is_used], weights, np.zeros(len(weights), bool)
        )

    def _measure_outline(
        self,
        is_object: Array,
        is_candidate: Array,
        distances_m: Array,
        point_pixels: tuple[Array, Array],
        point_depths_m: Array,
    ) -> SurfaceResiduals:
        """Return the distances of the edges of `is_object` from the silhouette, in the camera frame.

        Unlike an edge in stereo depth, an edge in the color image is neither widened nor blurred.
        """
        is_edge = _compute_edge_mask(is_object.view(np.uint8))
        edge_pixels = np.argwhere(is_edge & is_candidate & ~self._is_ignored)
        directions = np.dstack([*np.gradient(distances_m)])[*edge_pixels.T]
        directions /= np.linalg.norm(directions, axis=1, keepdims=True).clip(1e-9)
        depths_m = point_depths_m[KDTree(np.column_stack(point_pixels)).query(edge_pixels)[1]]
        # An edge must face outward, and must not belong to something in front.
        outer_pixels = np.rint(edge_pixels + _EDGE_PROBE_PX * directions).astype(int)
        outer_rows, outer_columns = outer_pixels.clip(0, np.subtract(is_edge.shape, 1)).T
        outer_depths_m = self._depth_m[outer_rows, outer_columns]
        is_used = ~is_object[outer_rows, outer_columns] & (
            (outer_depths_m == 0) | (outer_depths_m > depths_m - _OCCLUSION_DEPTH_M)
        )
        u, v = (edge_pixels[is_used, ::-1] * self._stride + self._origin_px).T
        weights = np.full(len(u), self._pixel_size_m / _CORRELATION_LENGTH_M / _VIEW_ERROR_M**2)
        return SurfaceResiduals(
            self.frame.intrinsics.deproject_pixels(u, v, depths_m[is_used]),
            np.pad(directions[is_used, ::-1], ((0, 0), (0, 1))),
            distances_m[*edge_pixels[is_used].T],
            weights,
            np.ones(len(weights), bool),
        )


def is_in_front(view: ObjectView, frame: RgbdFrame) -> bool:
    """Return whether `frame` is calibrated, and all of `view` is in front of its camera."""
    if frame.T_base_camera is None:
        return False
    depths_m = (get_view_points(view) - frame.T_base_camera[:3, 3]) @ frame.T_base_camera[:3, 2]
    return bool(depths_m.min() > _MIN_RANGE_M)


def _compute_edge_mask(mask: Array) -> Array:
    return np.asarray(mask > cv2.erode(mask, np.ones((3, 3), np.uint8)))


def _compute_palette_mask(color_bins: Array, colors: Array) -> Array:
    """Return the mask of the `color_bins` that are similar to any of the (N, 3) RGB `colors`."""
    bins = np.flatnonzero(np.bincount(color_bins.ravel()))
    bin_colors = (np.column_stack(np.unravel_index(bins, (_BIN_COUNT,) * 3)) + 0.5) * (1 << _COLOR_SHIFT)
    is_similar = np.zeros(_BIN_COUNT**3, bool)
    is_similar[bins] = are_similar(compute_color_features(bin_colors)[:, None], build_palette(colors)).any(1)
    return is_similar[color_bins]
