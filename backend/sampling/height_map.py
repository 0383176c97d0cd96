"""Floor and ceiling heights around the candidate positions of a placement."""

import functools

import cv2
import numpy as np

from backend.collision.undersides import UNOBSERVED_THICKNESS_M
from backend.common.geometry import invert_transform, transform_points
from backend.common.serialization import Array
from backend.domain.selection import Selection
from backend.perception.point_cloud import compute_box_mask
from backend.sampling.placement_regions import PlacementRegion

CELL_SIZE_M = 0.005
SURFACE_TOLERANCE_M = 0.008  # smaller heights of single points count as the expected surface
_UNOBSERVED_HEIGHT_M = -10.0

_NO_CEILING_M = 10.0
_BORDER_M = 0.25  # around the candidate positions, to cover the gripper
_SUPPORT_RANGE_M = 0.05  # points this far above a destination are not a support
_MIN_HEADROOM_M = 0.03  # between the object and the observed side of an overhang
_OVERHANG_KERNEL = np.ones((5, 5))  # a narrower overhang is the edge of a wall
_NEIGHBOR_KERNEL = np.ones((3, 3))


class HeightMap:
    """Height layers of the obstacles, in the frame of a placement region.

    - `support_heights`: the highest point on which the object could rest.
    - `obstacle_heights`: the highest point that is not part of an overhang.
    - `dilated_heights`: `obstacle_heights` and the table, dilated by one cell.
    - `closed_heights`: `support_heights` and the destination, with gaps between samples closed.
    - `ceiling_heights`: the underside of the overhang, or None if nothing covers the region.
    """

    def __init__(
        self,
        obstacles: Array,
        region: PlacementRegion,
        destination: Selection,
        object_height_m: float,
        table_z_m: float,
    ) -> None:
        self._origin_m = region.positions_m.min(axis=0) - _BORDER_M
        self._max_corner_m = region.positions_m.max(axis=0) + _BORDER_M
        self._grid_shape = ((self._max_corner_m - self._origin_m) / CELL_SIZE_M).astype(int) + 2
        T_region_base = invert_transform(region.T_base_region)
        destination_points = self._crop_points(destination.points, T_region_base)
        points = self._crop_points(obstacles, T_region_base)
        if region.relation == "in" or destination.shape is not None:
            points = np.concatenate([points, destination_points])

        self.ceiling_heights: Array | None = None
        surface_z_m = region.height_m
        if region.is_adjacent and len(destination_points):
            surface_z_m = float(destination_points[:, 2].max())
        self.obstacle_heights = self._rasterize_maximum(points)
        min_ceiling_z_m = max(region.height_m + object_height_m, surface_z_m) + _MIN_HEADROOM_M
        # The rim and the contents beside a narrow strip of floor would appear to cover it.
        min_ceiling_z_m = max(min_ceiling_z_m, region.rim_z_m + _MIN_HEADROOM_M / 2)
        if self.obstacle_heights.max() > min_ceiling_z_m:
            surface_points = destination_points[np.abs(destination_points[:, 2] - surface_z_m) < 0.008]
            self._separate_overhang(points, surface_points, min_ceiling_z_m)
        max_support_z_m = max(surface_z_m, region.rim_z_m) + _SUPPORT_RANGE_M
        self.support_heights = np.minimum(
            self._rasterize_maximum(points[points[:, 2] < max_support_z_m]), self.obstacle_heights
        )
        self.dilated_heights = np.maximum(
            cv2.dilate(self.obstacle_heights, _NEIGHBOR_KERNEL),
            self._compute_table_heights(region.T_base_region, table_z_m - 0.004),
        )
        self._surface_z_m = region.height_m
        # A surface seen at a grazing angle is sampled in rows.
        self.closed_heights = cv2.morphologyEx(
            np.maximum(self.support_heights, self._rasterize_maximum(destination_points, max_support_z_m)),
            cv2.MORPH_CLOSE,
            _NEIGHBOR_KERNEL,
        )

    @functools.cached_property
    def clearances(self) -> Array:
        """Distance in meters from each cell to the nearest obstacle that rises above the region's surface."""
        is_clear = self.obstacle_heights < self._surface_z_m + SURFACE_TOLERANCE_M
        return cv2.distanceTransform(is_clear.view(np.uint8), cv2.DIST_L2, 3) * CELL_SIZE_M

    def compute_cell_indices(self, positions_m: Array, offsets_m: Array) -> Array:
        """Return the (positions, offsets) flat indices of each position plus each offset."""
        strides = (self._grid_shape[1], 1)
        position_indices = ((positions_m - self._origin_m) / CELL_SIZE_M).astype(int) @ strides
        offset_indices = np.rint(offsets_m / CELL_SIZE_M).astype(int) @ strides
        return position_indices[:, None] + offset_indices

    def _crop_points(self, points: Array, T_region_base: Array) -> Array:
        points = transform_points(T_region_base, points)
        return points[compute_box_mask(points, self._origin_m, self._max_corner_m)]

    def _rasterize_maximum(self, points: Array, max_z_m: float | None = None) -> Array:
        points = points if max_z_m is None else points[points[:, 2] < max_z_m]
        heights = np.full(self._grid_shape, _UNOBSERVED_HEIGHT_M, np.float32)
        cells = ((points[:, :2] - self._origin_m) / CELL_SIZE_M).astype(int)
        np.maximum.at(heights.ravel(), cells @ (heights.shape[1], 1), points[:, 2].astype(np.float32))
        return heights

    def _separate_overhang(self, points: Array, surface_points: Array, min_ceiling_z_m: float) -> None:
        """Move what lies above an observed part of the surface from the obstacle layer to the ceiling.

        Only an observed surface proves that the space under a high point is not a solid body.
        """
        is_high = points[:, 2] > min_ceiling_z_m
        lowest_heights = -cv2.dilate(self._rasterize_maximum(points[is_high] * (1, 1, -1)), _NEIGHBOR_KERNEL)
        is_surface = (
            cv2.dilate(self._rasterize_maximum(surface_points), _NEIGHBOR_KERNEL) > _UNOBSERVED_HEIGHT_M
        )
        is_covered = is_surface & (lowest_heights < _NO_CEILING_M)
        is_covered = cv2.erode(is_covered.view(np.uint8), _OVERHANG_KERNEL).view(bool)
        if not is_covered.any():
            return
        split_z_m = float(np.median(lowest_heights[is_covered])) - UNOBSERVED_THICKNESS_M
        lower_heights = self._rasterize_maximum(points, split_z_m)
        is_wall = lower_heights > split_z_m - 0.01
        overhang_points = points[points[:, 2] >= split_z_m] * (1, 1, -1)
        observed_heights = -cv2.dilate(self._rasterize_maximum(overhang_points), _NEIGHBOR_KERNEL)
        self.ceiling_heights = observed_heights - UNOBSERVED_THICKNESS_M
        self.obstacle_heights = np.where(is_wall, self.obstacle_heights, lower_heights)

    def _compute_table_heights(self, T_base_region: Array, table_z_m: float) -> Array:
        """Return the height of the plane at `table_z_m` in each cell."""
        x, y = (self._origin_m[axis] + np.arange(self._grid_shape[axis]) * CELL_SIZE_M for axis in (0, 1))
        x_factor, y_factor, z_factor, offset_m = T_base_region[2]
        return ((table_z_m - offset_m - x_factor * x[:, None] - y_factor * y) / z_factor).astype(np.float32)
