"""Detects an object whose far side no camera saw, so that its measured thickness is only a lower bound."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from backend.common.geometry import invert_transform, make_axis_rotation, transform_points
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.domain.selection import ObjectMeasurements, Selection
from backend.perception.visibility import compute_visible_mask

FINGER_GAP_M = 0.008  # between each fully open finger and the thickest body that is assumed to fit

_MAX_UNOBSERVED_EXTENT_M = 0.12
_MIN_FACE_WIDTH_M = 0.008  # a narrower face may be only the rounded edge of another
_MIN_FACE_DENSITY = 0.2  # of a top or side face, relative to the points per area of the front face
_PROBE_SPACING_M = 0.01
_PROBE_INSET_M = 0.005  # below the top
_IMAGE_BORDER_PX = 2  # has no usable depth
_MIN_VISIBLE_FRACTION = 0.4  # of a row of probes
_GRIP_RADIUS_M = 0.025  # around the closing axis
_MIN_CLOSING_ALIGNMENT = 0.9


def mark_unobserved_extent(
    measurements: ObjectMeasurements, normals: Array, frames: Sequence[RgbdFrame]
) -> ObjectMeasurements:
    """Set `unobserved_direction` if the footprint's short side ends where no frame of `frames` can see.

    `normals` are the (N, 3) outward normals of the object's points.
    """
    length_m, width_m, height_m = measurements.extent_m
    long_axis, short_axis = make_axis_rotation((0, 0, 1), measurements.yaw).T[:2]
    direction = -short_axis if (normals @ short_axis).sum() > 0 else short_axis
    front_count = np.count_nonzero(normals @ direction < -0.7)
    if measurements.cavity_depth_m or height_m < _MIN_FACE_WIDTH_M or not front_count:
        return measurements
    # A top or side face that was seen shows where the object ends, unless the image border cuts it off.
    min_count_per_m = _MIN_FACE_DENSITY * front_count * width_m / (length_m * height_m)
    has_top_face = np.count_nonzero(normals[:, 2] > 0.9) > min_count_per_m * length_m
    has_side_face = np.count_nonzero(np.abs(normals @ long_axis) > 0.95) > min_count_per_m * height_m
    far_edge_m = measurements.center_m + (width_m / 2 + _PROBE_SPACING_M) * direction
    far_edge_m[2] = measurements.top_z_m
    has_top_face = has_top_face and any(_is_in_image(frame, far_edge_m) for frame in frames)
    if width_m > _MIN_FACE_WIDTH_M and (has_top_face or has_side_face):
        return measurements

    distances_m = np.arange(1, round(_MAX_UNOBSERVED_EXTENT_M / _PROBE_SPACING_M) + 1) * _PROBE_SPACING_M
    row_points = measurements.center_m + np.linspace(-0.3, 0.3, 7)[:, None] * length_m * long_axis
    row_points[:, 2] = measurements.top_z_m - _PROBE_INSET_M
    probe_points = row_points + (width_m / 2 + distances_m[:, None, None]) * direction
    visible_mask = compute_visible_mask(frames, probe_points.reshape(-1, 3)).reshape(len(distances_m), -1)
    visible_distances_m = distances_m[visible_mask.mean(axis=1) > _MIN_VISIBLE_FRACTION]
    hidden_m = float(visible_distances_m.min(initial=_MAX_UNOBSERVED_EXTENT_M))
    if hidden_m <= 2 * _PROBE_SPACING_M:
        return measurements
    return replace(
        measurements, unobserved_direction=direction, unobserved_extent_m=min(hidden_m, float(length_m))
    )


def compute_observed_range(selection: Selection, origin_m: Array, axis: Array) -> tuple[float, float] | None:
    """Return where the points of `selection` begin and end along the unit `axis` through `origin_m`."""
    offsets_m = selection.points - origin_m
    distances_m = offsets_m @ axis
    distances_m = distances_m[np.square(offsets_m).sum(axis=1) - distances_m**2 < _GRIP_RADIUS_M**2]
    return (float(np.quantile(distances_m, 0.15)), float(distances_m.max())) if len(distances_m) else None


def fit_body_between_fingers(selection: Selection, T_base_tcp: Array, width_m: float) -> Selection:
    """Return `selection` with its unobserved body ending before the far finger of a gripper at `width_m`.

    That is assumed only if the near finger is just in front of the observed face, so that no pose could span
    a thicker body. Otherwise return `selection` itself.
    """
    direction = selection.measurements.unobserved_direction
    if direction is None or abs(alignment := T_base_tcp[:3, 1] @ direction) < _MIN_CLOSING_ALIGNMENT:
        return selection
    observed_range_m = compute_observed_range(
        selection, T_base_tcp[:3, 3], T_base_tcp[:3, 1] * np.sign(alignment)
    )
    if observed_range_m is None or observed_range_m[0] + width_m / 2 > 2 * FINGER_GAP_M:
        return selection
    extent_m = round(width_m / 2 - FINGER_GAP_M - observed_range_m[1], 3)
    return _limit_unobserved_extent(selection, extent_m) if extent_m >= 0 else selection


@functools.lru_cache(maxsize=8)  # The geometry of a selection is cached by its identity.
def _limit_unobserved_extent(selection: Selection, max_extent_m: float) -> Selection:
    extent_m = min(selection.measurements.unobserved_extent_m, max_extent_m)
    return replace(selection, measurements=replace(selection.measurements, unobserved_extent_m=extent_m))


def _is_in_image(frame: RgbdFrame, point_m: Array) -> bool:
    if frame.T_base_camera is None:
        return False
    camera_point_m = transform_points(invert_transform(frame.T_base_camera), point_m)
    if camera_point_m[2] <= 0:
        return False
    u, v = frame.intrinsics.project_points(camera_point_m)
    height, width = frame.depth.shape
    return bool(
        _IMAGE_BORDER_PX <= u < width - _IMAGE_BORDER_PX and _IMAGE_BORDER_PX <= v < height - _IMAGE_BORDER_PX
    )
