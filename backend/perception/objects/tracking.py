"""Detects displacement of a selected object from free space at its position. Occlusion is not motion."""

import itertools
from collections.abc import Iterable

import numpy as np

from backend.common.geometry import invert_transform
from backend.common.jit import compile_kernel
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.domain.selection import Selection

MIN_DISPLACEMENT_M = 0.008  # exceeds the combined calibration error of two cameras

_SAMPLE_COUNT = 250
_MIN_ABSENT_FRACTION = 0.04
_MAX_STRAY_FRACTION = 0.08  # of all points; a close view sees past this many of a distant view
_MAX_STRAY_SHIFT_M = 0.009  # stray points on one side pull the best fit this far to the other
_MIN_OBSERVED_POINTS = 60
_MAX_OUTLIER_FRACTION = 0.03  # of all points; where the robot hides the rest, only outliers are in view
# fusion slightly overestimates the outline
_INSET_M = 0.002
_EDGE_TOLERANCE_M = 0.004
_EDGE_TOLERANCE_RAD = 0.006  # applies where it is larger: a distant camera sees past more of an outline
# An object counts as moved only if none of these calibration offsets explains the depth images.
_DIRECTIONS = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
_CALIBRATION_OFFSETS_M = (
    0.004 * _DIRECTIONS / np.maximum(np.linalg.norm(_DIRECTIONS, axis=1, keepdims=True), 1)
)
# 0 means occluded
_PRESENT = 1
_ABSENT = 2


def estimate_displacement(selection: Selection, frames: Iterable[RgbdFrame]) -> float | None:
    """Return how far the selected object has moved in meters, or None if no motion is detected.

    If the object is not found nearby, the result is at least its width. The robot and the attached object can
    only occlude it, so their pixels need no masking.
    """
    frames = [frame for frame in frames if frame.T_base_camera is not None]
    if selection.is_surface or selection.shape is not None or not frames:
        return None
    sample_slice = np.s_[:: 1 + len(selection.points) // _SAMPLE_COUNT]
    points = selection.points[sample_slice].astype(float)
    inset_points = points - _INSET_M * selection.normals[sample_slice]
    point_states = _classify_points(frames, inset_points, _CALIBRATION_OFFSETS_M, _EDGE_TOLERANCE_M)
    observed_counts = np.maximum(np.count_nonzero(point_states, axis=1), _MIN_OBSERVED_POINTS)
    absent_counts = np.count_nonzero(point_states == _ABSENT, axis=1)
    absent_fraction = float((absent_counts / observed_counts).min())
    if absent_fraction < _MIN_ABSENT_FRACTION or absent_counts.min() < _MAX_OUTLIER_FRACTION * len(points):
        return None

    shift = np.zeros(3)
    for spacing_m in (0.012, 0.002):
        offsets_m = np.arange(-4, 5) * spacing_m
        shifts = shift + np.stack(np.meshgrid(offsets_m, offsets_m, [0.0]), axis=-1).reshape(-1, 3)
        point_states = _classify_points(frames, points, shifts, 0.0)
        fit_scores = np.mean(point_states == _PRESENT, axis=1) - np.mean(point_states == _ABSENT, axis=1)
        shift = shifts[np.argmax(fit_scores - 2 * np.linalg.norm(shifts, axis=1))]
    has_only_strays = absent_counts.min() < _MAX_STRAY_FRACTION * len(points)
    if has_only_strays and np.linalg.norm(shift) < _MAX_STRAY_SHIFT_M:
        return None
    is_lost = fit_scores.max() < 0.2 and absent_fraction > 0.5
    return max(
        float(np.linalg.norm(shift)), float(selection.measurements.extent_m[1]) * is_lost, MIN_DISPLACEMENT_M
    )


def _classify_points(frames: list[RgbdFrame], points: Array, shifts: Array, tolerance_m: float) -> Array:
    """Return (shifts, points) states: absent if any camera sees past the point, else present or occluded."""
    point_states = np.zeros((len(shifts), len(points)), np.int8)
    for frame in frames:
        assert frame.T_base_camera is not None
        T_camera_base = invert_transform(frame.T_base_camera)
        intrinsics = frame.intrinsics
        _classify_points_in_frame(
            np.require(frame.depth, np.uint16, ["C", "W"]),
            np.array(
                [
                    intrinsics.fx,
                    intrinsics.fy,
                    intrinsics.cx,
                    intrinsics.cy,
                    frame.depth_unit_m,
                    frame.min_range_m,
                    tolerance_m,
                ]
            ),
            points @ T_camera_base[:3, :3].T + T_camera_base[:3, 3],
            shifts @ T_camera_base[:3, :3].T,
            point_states,
        )
    return point_states


@compile_kernel
def _classify_points_in_frame(
    depth: Array, parameters: Array, points: Array, shifts: Array, point_states: Array
) -> None:
    """Update point_states. A point is absent only if all readings within the tolerance are behind it."""
    fx, fy, cx, cy, depth_unit_m, min_range_m, edge_tolerance_m = parameters
    radius = int(edge_tolerance_m > 0)
    for shift_index in range(len(shifts)):
        for point_index in range(len(points)):
            z = points[point_index, 2] + shifts[shift_index, 2]
            if not z > min_range_m + 0.01:
                continue
            spacing_m = max(edge_tolerance_m, _EDGE_TOLERANCE_RAD * z)
            min_depth_m = np.inf
            reading_count = 0
            for row_offset in range(-radius, radius + 1):
                for column_offset in range(-radius, radius + 1):
                    u = (
                        (points[point_index, 0] + shifts[shift_index, 0] + column_offset * spacing_m) / z * fx
                        + cx
                        + 0.5
                    )
                    v = (
                        (points[point_index, 1] + shifts[shift_index, 1] + row_offset * spacing_m) / z * fy
                        + cy
                        + 0.5
                    )
                    if 0 <= u < depth.shape[1] and 0 <= v < depth.shape[0] and depth[int(v), int(u)]:
                        min_depth_m = min(min_depth_m, depth[int(v), int(u)] * depth_unit_m)
                        reading_count = reading_count + 1
            tolerance_m = 0.005 + 0.005 * z * z
            if reading_count > 6 * radius and min_depth_m > z - tolerance_m:
                state = _ABSENT if min_depth_m > z + tolerance_m else _PRESENT
                point_states[shift_index, point_index] = max(point_states[shift_index, point_index], state)
