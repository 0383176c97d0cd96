"""Detect low plateaus, such as mats and dishes, whose height is below the depth error of one pixel.

Heights are averaged over many pixels and measured against the table in the same image, which removes
the noise and the calibration error.
"""

import cv2
import numpy as np

from backend.collision.depth_projection import pack_camera_parameters
from backend.collision.self_filter import get_contiguous_depth
from backend.common.geometry import invert_transform, transform_points
from backend.common.jit import compile_kernel
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame

MAX_PLATEAU_HEIGHT_M = 0.012  # a higher surface exceeds the depth error of every pixel

_BLOCKS_PER_ROW = 160
_MIN_BLOCK_PX = 4  # depth noise is correlated over several pixels, at any resolution
_HEIGHT_BAND_M = 0.02  # a block with a pixel farther from the table shows another object
_WINDOW_RADIUS = 2  # in blocks
_MIN_STEP_M = 0.0018
_MIN_NOISE_M = 0.0003
_SAMPLE_STRIDE = 4  # in blocks
_MIN_NOISE_PER_WINDOW_NOISE = 1.8  # ratio of the standard deviations of one block and of a window's mean
_THRESHOLD_PER_NOISE = 1.5  # in standard deviations of one block
_EDGE_OFFSET = 2  # in blocks, on each side of an outline
_MIN_STEP_PER_HEIGHT = 0.7
_MIN_STEP_FRACTION = 0.45  # of the outline that borders the table
_MIN_OUTLINE_FRACTION = 0.25  # that must border the table, or else a higher object
_MIN_MEAN_PER_THRESHOLD = 1.25  # noise exceeds the threshold only narrowly
_RIPPLE_BLOCK_COUNT = 12  # a region that is not much larger than one crest of ripple must be higher
_MIN_BLOCK_COUNT = 20
_MIN_TABLE_SAMPLES = 30
_PLANE_HYPOTHESIS_COUNT = 48
_BELOW_PLANE_PENALTY = 6  # nothing lies below the table, so it is the lowest plane, not the largest
_COVERAGE_CELL_M = 0.006
_SUBSAMPLE_OFFSETS = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]], np.float32) * 0.3  # in blocks


class PlateauImage:
    """Heights above the table in one calibrated frame, for blocks of pixels."""

    def __init__(self, frame: RgbdFrame, table_z_m: float, max_distance_m: float) -> None:
        """Only surfaces within `max_distance_m` of the base are measured."""
        self._intrinsics = frame.intrinsics
        self._T_base_camera = np.array(frame.T_base_camera, float, order="C")
        self._table_z_m = table_z_m
        self._block_px = max(_MIN_BLOCK_PX, round(frame.depth.shape[1] / _BLOCKS_PER_ROW))
        heights_m, self._positions_m, noise_factors, self._wall_mask = _measure_blocks(
            get_contiguous_depth(frame),
            pack_camera_parameters(frame),
            self._T_base_camera,
            self._block_px,
            float(table_z_m),
            float(max_distance_m),
        )
        self._mean_heights_m = _compute_window_means(heights_m, _WINDOW_RADIUS)
        self._plateau_heights_m = self._find_plateau_heights(heights_m, noise_factors)

    def compute_points(self) -> Array:
        """Return (N, 3) float32 base-frame points on the plateaus, four for each block."""
        rows, columns = np.nonzero(self._plateau_heights_m)
        blocks = np.column_stack([columns, rows])[:, None] + _SUBSAMPLE_OFFSETS
        u, v = (blocks.reshape(-1, 2).T + 0.5) * self._block_px - 0.5
        rays = self._intrinsics.deproject_pixels(u, v, np.ones_like(u)) @ self._T_base_camera[:3, :3].T
        camera_m = self._T_base_camera[:3, 3]
        heights_m = np.repeat(self._plateau_heights_m[rows, columns], len(_SUBSAMPLE_OFFSETS))
        ranges_m = (self._table_z_m + heights_m - camera_m[2]) / rays[:, 2]
        return (camera_m + rays * ranges_m[:, None]).astype(np.float32)

    def compute_stale_mask(self, plateau_points: Array) -> Array:
        """Return the mask of earlier `plateau_points` that this frame measures again or shows as table."""
        pixels = self._intrinsics.project_points(
            transform_points(invert_transform(self._T_base_camera), plateau_points)
        )
        blocks = (pixels + 0.5) / self._block_px
        is_visible = ((blocks >= 0) & (blocks < self._mean_heights_m.shape[::-1])).all(axis=1)
        columns, rows = blocks[is_visible].astype(int).T
        stale_mask = np.zeros(len(plateau_points), bool)
        stale_mask[is_visible] = (self._plateau_heights_m[rows, columns] > 0) | (
            self._mean_heights_m[rows, columns] < (plateau_points[is_visible, 2] - self._table_z_m) / 2
        )
        return stale_mask

    def _find_plateau_heights(self, heights_m: Array, noise_factors: Array) -> Array:
        """Return the height of each block above the observed table, or 0 if it is not on a plateau."""
        sample_mask = np.zeros(heights_m.shape, bool)
        sample_slice = np.s_[::_SAMPLE_STRIDE, ::_SAMPLE_STRIDE]
        sample_mask[sample_slice] = np.isfinite(heights_m[sample_slice])
        if sample_mask.sum() < _MIN_TABLE_SAMPLES:
            return np.zeros_like(heights_m)
        sample_heights_m = self._mean_heights_m[sample_mask]
        deviations = np.abs(heights_m[sample_mask] - sample_heights_m) / noise_factors[sample_mask]
        block_noise = 1.6 * float(np.median(deviations))
        window_noise = _estimate_window_noise(self._mean_heights_m, noise_factors)
        noise_m = np.maximum(
            noise_factors * max(block_noise, _MIN_NOISE_PER_WINDOW_NOISE * window_noise), _MIN_NOISE_M
        )
        plane = _fit_table_plane(self._positions_m[sample_mask], sample_heights_m, noise_m[sample_mask])
        table_heights_m = self._positions_m @ plane.astype(np.float32)
        mean_heights_m = self._mean_heights_m - table_heights_m
        thresholds_m = np.maximum(_THRESHOLD_PER_NOISE * noise_m, _MIN_STEP_M)
        plateau_heights_m = _measure_flat_blocks(
            heights_m - table_heights_m, noise_m, mean_heights_m > thresholds_m
        )
        plateau_mask = (plateau_heights_m > thresholds_m) & (plateau_heights_m < MAX_PLATEAU_HEIGHT_M)
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(plateau_mask.view(np.uint8))
        accepted_mask = np.zeros_like(plateau_mask)
        edge_heights_m = _compute_window_means(heights_m - table_heights_m, 1)
        edge_heights_m[self._wall_mask] = _HEIGHT_BAND_M
        for label in np.flatnonzero(statistics[1:, cv2.CC_STAT_AREA] >= _MIN_BLOCK_COUNT) + 1:
            region_mask = labels == label
            region_heights_m = plateau_heights_m[region_mask]
            threshold_m = float(thresholds_m[region_mask].mean())
            min_step_m = max(threshold_m, _MIN_STEP_PER_HEIGHT * float(np.quantile(region_heights_m, 0.75)))
            min_mean_m = (_MIN_MEAN_PER_THRESHOLD + _RIPPLE_BLOCK_COUNT / len(region_heights_m)) * threshold_m
            is_significant = region_heights_m.mean() > min_mean_m
            if is_significant and _has_step_edge(region_mask, edge_heights_m, min_step_m):
                accepted_mask |= region_mask
        return plateau_heights_m * accepted_mask


def compute_coverage_mask(plateau_points: Array, points: Array, tolerances_m: Array) -> Array:
    """Return the mask of `points` that are at most `tolerances_m` above adjacent `plateau_points`."""
    if not len(plateau_points):
        return np.zeros(len(points), bool)
    origin_m = plateau_points[:, :2].min(axis=0) - 2 * _COVERAGE_CELL_M
    cells = ((plateau_points[:, :2] - origin_m) / _COVERAGE_CELL_M).astype(int)
    tops_m = np.full(cells.max(axis=0) + 3, -np.inf, np.float32)
    tops_m[tuple(cells.T)] = plateau_points[:, 2]
    tops_m = cv2.dilate(tops_m, np.ones((3, 3)))
    tops_m[[0, -1]] = tops_m[:, [0, -1]] = -np.inf  # points outside the grid are clipped to its border
    point_cells = np.clip(
        (points[:, :2] - origin_m) / _COVERAGE_CELL_M, 0, np.array(tops_m.shape) - 1
    ).astype(int)
    return points[:, 2] < tops_m[tuple(point_cells.T)] + tolerances_m


def _compute_window_means(heights_m: Array, radius: int) -> Array:
    """Return the mean of the valid heights in the window around each block, or NaN at an invalid block."""
    valid_mask = np.isfinite(heights_m)
    window_size = (2 * radius + 1,) * 2
    sums_m = cv2.blur(np.where(valid_mask, heights_m, np.float32(0)), window_size)
    weights = cv2.blur(valid_mask.astype(np.float32), window_size)
    return sums_m / np.where(valid_mask, weights, np.float32(np.nan))


def _fit_table_plane(positions_m: Array, heights_m: Array, noise_m: Array) -> Array:
    """Fit the lowest large plane by RANSAC. Return its coefficients on the (N, 3) rows (x, y, 1)."""
    positions_m = positions_m.astype(float)
    triples = np.random.default_rng(0).integers(len(heights_m), size=(_PLANE_HYPOTHESIS_COUNT, 3))
    triples = triples[np.abs(np.linalg.det(positions_m[triples])) > 1e-4]
    tilted_planes = np.linalg.solve(positions_m[triples], heights_m[triples][..., None])[..., 0]
    level_planes = np.quantile(heights_m, [0.03, 0.1, 0.25, 0.5])[:, None] * (0, 0, 1)
    planes = np.concatenate([level_planes, tilted_planes])
    residuals = (heights_m - planes @ positions_m.T) / noise_m
    scores = (np.abs(residuals) < 1).sum(axis=1) - _BELOW_PLANE_PENALTY * (residuals < -2).sum(axis=1)
    plane = planes[scores.argmax()]
    for _ in range(2):
        inlier_mask = np.abs(heights_m - positions_m @ plane) < noise_m
        if inlier_mask.sum() >= _MIN_TABLE_SAMPLES:
            weights = 1 / noise_m[inlier_mask]
            plane = np.linalg.lstsq(
                positions_m[inlier_mask] * weights[:, None], heights_m[inlier_mask] * weights
            )[0]
    return plane


def _estimate_window_noise(mean_heights_m: Array, noise_factors: Array) -> float:
    """Return the standard deviation of the window means per noise factor, from windows that do not overlap.

    It cannot be derived from the noise of one block, because a camera's ripple may span many blocks.
    """
    means_m, factors = (
        image[::_SAMPLE_STRIDE, ::_SAMPLE_STRIDE] for image in (mean_heights_m, noise_factors)
    )
    differences = np.concatenate(
        [
            ((means_m[2:] - means_m[:-2]) / factors[2:]).ravel(),
            ((means_m[:, 2:] - means_m[:, :-2]) / factors[:, 2:]).ravel(),
        ]
    )
    differences = differences[np.isfinite(differences)]
    return 1.05 * float(np.median(np.abs(differences))) if len(differences) else 0.0


def _has_step_edge(region_mask: Array, heights_m: Array, min_step_m: float) -> bool:
    """Return whether the region's outline drops by `min_step_m`. Warp and ripple fall gradually."""
    rows, columns = np.nonzero(region_mask)
    padding = _EDGE_OFFSET + 1
    padded_mask = np.pad(region_mask, padding)
    padded_heights_m = np.pad(heights_m, padding, constant_values=np.nan)
    rows, columns = rows + padding, columns + padding
    offsets = np.array([-_EDGE_OFFSET, *range(1, padding + 1)])[:, None]
    profiles_m = []  # a height inside the outline, then those outside it
    for row_step, column_step in ((0, 1), (1, 0), (0, -1), (-1, 0)):
        is_outline = ~padded_mask[rows + row_step, columns + column_step]
        profiles_m.append(
            padded_heights_m[
                rows[is_outline] + offsets * row_step, columns[is_outline] + offsets * column_step
            ]
        )
    inner_heights_m, *outer_heights_m = np.hstack(profiles_m)
    is_wall = (np.array(outer_heights_m) > inner_heights_m + min_step_m).any(axis=0)
    steps_m = (inner_heights_m - outer_heights_m[-1])[~is_wall]
    steps_m = steps_m[np.isfinite(steps_m)]
    if len(steps_m) < _MIN_OUTLINE_FRACTION * len(is_wall):
        return bool(is_wall.mean() > _MIN_OUTLINE_FRACTION)  # enclosed, like the floor of a tray
    return bool((steps_m > min_step_m).mean() > _MIN_STEP_FRACTION)


@compile_kernel
def _measure_blocks(
    depth: Array, camera_parameters: Array, T: Array, block_px: int, table_z_m: float, max_distance_m: float
) -> tuple[Array, Array, Array, Array]:
    """Return each block's mean height (NaN unless near the table), its (x, y, 1), and its relative noise.

    The fourth array is the mask of the blocks that show a higher object.
    """
    shape = depth.shape[0] // block_px, depth.shape[1] // block_px
    heights_m = np.full(shape, np.nan, np.float32)
    positions_m = np.ones((shape[0], shape[1], 3), np.float32)
    noise_factors = np.ones(shape, np.float32)
    wall_mask = np.zeros(shape, np.bool_)
    fx, fy, cx, cy, depth_unit_m = camera_parameters[:5]
    for row in range(shape[0]):
        for column in range(shape[1]):
            height_sum_m = 0.0
            depth_sum = 0.0
            valid_count = 0
            max_offset_m = 0.0
            for v in range(row * block_px, (row + 1) * block_px):
                row_ray_z = T[2, 1] * (v - cy) / fy + T[2, 2]
                for u in range(column * block_px, (column + 1) * block_px):
                    raw_depth = depth[np.uintp(v), np.uintp(u)]
                    if raw_depth:
                        ray_z = row_ray_z + T[2, 0] * (u - cx) / fx
                        height_m = T[2, 3] - table_z_m + ray_z * raw_depth * depth_unit_m
                        height_sum_m += height_m
                        depth_sum += raw_depth
                        valid_count += 1
                        max_offset_m = max(max_offset_m, abs(height_m))
                if max_offset_m > _HEIGHT_BAND_M:
                    wall_mask[row, column] = height_sum_m > 0
                    break
            if 2 * valid_count <= block_px * block_px or max_offset_m > _HEIGHT_BAND_M:
                continue
            range_m = depth_sum / valid_count * depth_unit_m
            ray_x = ((column + 0.5) * block_px - 0.5 - cx) / fx
            ray_y = ((row + 0.5) * block_px - 0.5 - cy) / fy
            x = T[0, 3] + (T[0, 0] * ray_x + T[0, 1] * ray_y + T[0, 2]) * range_m
            y = T[1, 3] + (T[1, 0] * ray_x + T[1, 1] * ray_y + T[1, 2]) * range_m
            descent = -(T[2, 0] * ray_x + T[2, 1] * ray_y + T[2, 2])
            if x * x + y * y < max_distance_m * max_distance_m and descent > 0.1:
                heights_m[row, column] = height_sum_m / valid_count
                positions_m[row, column, 0] = x
                positions_m[row, column, 1] = y
                noise_factors[row, column] = (0.15 + range_m * range_m) * descent  # stereo noise is quadratic
    return heights_m, positions_m, noise_factors, wall_mask


@compile_kernel
def _measure_flat_blocks(heights_m: Array, noise_m: Array, candidate_mask: Array) -> Array:
    """Return the mean of the heights near each candidate's window median, or 0 unless it is one of them.

    Unlike a plain mean, this does not spread an object's height over the table around it.
    """
    flat_heights_m = np.zeros_like(heights_m)
    window_heights_m = np.empty((2 * _WINDOW_RADIUS + 1) ** 2, np.float32)
    row_count, column_count = heights_m.shape
    for row in range(row_count):
        for column in range(column_count):
            if not candidate_mask[row, column]:
                continue
            count = 0
            for v in range(max(row - _WINDOW_RADIUS, 0), min(row + _WINDOW_RADIUS + 1, row_count)):
                for u in range(
                    max(column - _WINDOW_RADIUS, 0), min(column + _WINDOW_RADIUS + 1, column_count)
                ):
                    height_m = heights_m[v, u]
                    if np.isnan(height_m):
                        continue
                    slot = count  # insertion sort
                    while slot > 0 and window_heights_m[slot - 1] > height_m:
                        window_heights_m[slot] = window_heights_m[slot - 1]
                        slot -= 1
                    window_heights_m[slot] = height_m
                    count += 1
            median_m = window_heights_m[count // 2]
            tolerance_m = 2.5 * noise_m[row, column] + _MIN_NOISE_M
            inlier_sum_m = 0.0
            inlier_count = 0
            for index in range(count):
                if abs(window_heights_m[index] - median_m) < tolerance_m:
                    inlier_sum_m += window_heights_m[index]
                    inlier_count += 1
            if (
                3 * inlier_count > len(window_heights_m)
                and abs(heights_m[row, column] - median_m) < tolerance_m
            ):
                flat_heights_m[row, column] = inlier_sum_m / inlier_count
    return flat_heights_m
