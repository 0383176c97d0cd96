"""Finds the main body and the hole in the footprint of an object, and tests whether the object can roll."""

from typing import NamedTuple

import cv2
import numpy as np

from backend.common.serialization import Array
from backend.domain.selection import Selection
from backend.perception.objects.cavity import compute_mask_hull
from backend.perception.objects.measurement import fit_footprint
from backend.perception.point_cloud import compute_footprint_axes

_MIN_CELL_SIZE_M = 0.0015
_MAX_CELLS_PER_AXIS = 120
_POINT_GAP_M = 0.003  # closed on each side of a point
_MIN_HOLE_RADIUS_M = 0.004
_APPENDAGE_WIDTH_FRACTION = 0.6  # of the body's width; a narrower part is a handle, spout or shaft
_MIN_BODY_AREA_FRACTION = 0.6
_MIN_LYING_SINE = 0.7  # of the tilt of a cylinder's axis
MIN_CYLINDER_ROUNDNESS = 0.4  # low, since a small cylinder measures less round than it is
_MAX_THIN_ROD_M = 0.025  # depth does not show whether a thinner rod is round
_MIN_SPHERE_ROUNDNESS = 0.6
_MIN_CYLINDER_ASPECT_RATIO = 1.3
_MAX_RADIAL_ERROR_FRACTION = 0.08  # of the diameter; a square cross section has 0.14


class Opening(NamedTuple):
    """A region of the xy plane that is bounded by walls."""

    center_m: Array  # (2,)
    radius_m: float  # of the largest inscribed circle


class PlanarMask:
    """The cells of the xy plane that points cover, with the gaps between adjacent points closed."""

    def __init__(self, xy: Array, bounding_xy: Array | None = None) -> None:
        """The grid spans `bounding_xy`, which defaults to `xy`."""
        bounding_xy = xy if bounding_xy is None else bounding_xy
        self.cell_size_m = max(
            _MIN_CELL_SIZE_M, float(np.ptp(bounding_xy, axis=0).max()) / _MAX_CELLS_PER_AXIS
        )
        gap_cell_count = max(1, round(_POINT_GAP_M / self.cell_size_m))
        border_cell_count = 2 * gap_cell_count + 2
        self._origin_m = bounding_xy.min(axis=0) - border_cell_count * self.cell_size_m
        grid_shape = self.compute_cells(bounding_xy.max(axis=0)) + border_cell_count + 1
        occupancy = np.zeros(grid_shape[::-1], np.uint8)
        occupancy[tuple(self.compute_cells(xy).T[::-1])] = 1
        self.occupancy = cv2.morphologyEx(occupancy, cv2.MORPH_CLOSE, np.ones((2 * gap_cell_count + 1,) * 2))

    def compute_cells(self, xy: Array) -> Array:
        """Return the (column, row) of each position in `xy`."""
        return np.rint((xy - self._origin_m) / self.cell_size_m).astype(int)

    def compute_positions(self, cells: Array) -> Array:
        """Return the position in meters of each (column, row) in `cells`."""
        return self._origin_m + cells * self.cell_size_m

    def compute_clearances(self, mask: Array) -> Array:
        """Return the distance in meters from each cell of `mask` to the nearest cell outside it."""
        return cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 5) * self.cell_size_m

    def measure_opening(self, mask: Array) -> Opening:
        """Return the center and inscribed radius of the nonempty region `mask`."""
        clearances_m = self.compute_clearances(mask)
        radius_m = float(clearances_m.max())
        core_cells = np.argwhere(clearances_m > radius_m / 2)[:, ::-1]
        return Opening(self.compute_positions(core_cells.mean(axis=0)), radius_m)

    def fill_convex_hull(self) -> Array:
        """Return the mask of the convex hull of the occupied cells."""
        hull_mask = np.zeros_like(self.occupancy)
        cv2.fillConvexPoly(hull_mask, compute_mask_hull(self.occupancy), (1,))
        return hull_mask

    def fill_holes(self) -> Array:
        """Return the mask of the occupied cells and of the cells that they enclose."""
        contours = cv2.findContours(self.occupancy, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        return cv2.drawContours(np.zeros_like(self.occupancy), contours, -1, (1,), -1)


def find_body_center(footprint: PlanarMask) -> Array | None:
    """Return the (2,) center of `footprint` without its narrow appendages, or None if it has none."""
    filled_mask = footprint.fill_holes()
    clearances_m = footprint.compute_clearances(filled_mask)
    opening_radius_m = _APPENDAGE_WIDTH_FRACTION * float(clearances_m.max())
    core_distances_m = footprint.compute_clearances(clearances_m < opening_radius_m)
    body_cells = np.argwhere((core_distances_m <= opening_radius_m) & (filled_mask > 0))[:, ::-1]
    if len(body_cells) < _MIN_BODY_AREA_FRACTION * np.count_nonzero(filled_mask):
        return None
    center_m, size_m, _, _ = fit_footprint(footprint.compute_positions(body_cells).astype(np.float32))
    # A thin outline is the observed side of a body whose top is hidden.
    return center_m if clearances_m.max() > 0.35 * size_m[1] else None


def find_hole(footprint: PlanarMask) -> Opening | None:
    """Return the widest hole that `footprint` encloses, or None if there is none."""
    holes_mask = footprint.fill_holes() > footprint.occupancy
    clearances_m = footprint.compute_clearances(holes_mask)
    if clearances_m.max() < _MIN_HOLE_RADIUS_M:
        return None
    labels = cv2.connectedComponents(holes_mask.view(np.uint8), connectivity=4)[1]
    return footprint.measure_opening(labels == labels.ravel()[clearances_m.argmax()])


def can_roll(selection: Selection, R_final_measured: Array) -> bool:
    """Return whether `selection` may rest on a curved side after the rotation `R_final_measured`."""
    measurements = selection.measurements
    is_tipped = np.hypot(*R_final_measured[:2, 2]) > _MIN_LYING_SINE
    if is_tipped and measurements.roundness > MIN_CYLINDER_ROUNDNESS:
        return True
    long_axis_z = R_final_measured[2, :2] @ compute_footprint_axes(measurements.yaw)[:, 0]
    if abs(long_axis_z) > _MIN_LYING_SINE:  # it now stands on its end
        return False
    length_m, width_m, height_m = measurements.extent_m
    is_thin_rod = max(width_m, height_m) < min(_MAX_THIN_ROD_M, length_m / 2, 1.5 * min(width_m, height_m))
    return bool(is_thin_rod) or _has_round_section(selection)


def _has_round_section(selection: Selection) -> bool:
    """Return whether `selection` is a sphere or a lying cylinder."""
    measurements = selection.measurements
    length_m, width_m, height_m = measurements.extent_m
    if abs(width_m - height_m) > 0.2 * height_m:
        return False
    # Stereo depth rounds the edges of a cube, whose footprint is neither round nor elongated.
    if measurements.roundness < _MIN_SPHERE_ROUNDNESS and length_m < _MIN_CYLINDER_ASPECT_RATIO * width_m:
        return False
    offsets_m = selection.points - measurements.center_m
    axial_m, lateral_m = (offsets_m[:, :2] @ compute_footprint_axes(measurements.yaw)).T
    axis_distances_m = np.hypot(lateral_m, offsets_m[:, 2])
    return any(
        len(distances_m) > 0
        and np.percentile(np.abs(distances_m - height_m / 2), 80) < _MAX_RADIAL_ERROR_FRACTION * height_m
        for distances_m in (
            np.linalg.norm(offsets_m, axis=1),
            axis_distances_m[np.abs(axial_m) < 0.3 * length_m],
        )
    )
