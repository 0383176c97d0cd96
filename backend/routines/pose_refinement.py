"""Refines the poses of located views on the unfused frames, to about the size of a pixel.

Cameras disagree by their calibration errors, which blurs a fused cloud by several millimeters. Each camera
therefore has an unknown offset, which is estimated with the poses and cancels between neighboring objects.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.routines.request_frames import make_yaw_transform
from backend.routines.view_crop import ViewComparison, ViewCrop, is_in_front
from backend.routines.views import compute_view_center
from backend.teaching.routine import ObjectView

NEAR_RESIDUALS_M = (0.016, 0.011, 0.008, 0.008)  # the largest that each iteration uses
FAR_RESIDUALS_M = (0.036, 0.024, *NEAR_RESIDUALS_M)
_VIEW_PARAMETER_COUNT = 5  # a translation, the yaw as an arc length, and the growth of the outline
_MIN_RADIUS_M = 0.01
_MIN_OUTLINE_FRACTION = 0.2
_MAX_MISMATCH_FRACTION = 0.08
_REPEATABILITY_FACTOR = 2.0
_MIN_VISIBLE_COUNT = 12
# Standard deviations on each axis.
_INITIAL_ERROR_M = 0.015
_TABLE_ERROR_M = 0.0001
_OUTLINE_GROWTH_M = 0.002  # between a stored outline and the true one
_CALIBRATION_ERROR_M = 0.0012
_CALIBRATION_ERROR_RAD = 0.002


class ViewSighting(NamedTuple):
    """A view at its approximate pose in some frames."""

    view: ObjectView
    frames: Sequence[RgbdFrame]
    occluder: ObjectView | None = None  # whose pixels are ignored


class RefinedPose(NamedTuple):
    """The pose of a view, and how well the frames support it."""

    T_base_object: Array
    outline_fraction: float  # of its perimeter that lies on an edge, in the best camera
    mismatch_fraction: float  # of its visible points that lie on something else

    @property
    def is_contradicted(self) -> bool:
        """Whether the frames show that the object is not at this pose."""
        return self.mismatch_fraction > _MAX_MISMATCH_FRACTION

    @property
    def is_confirmed(self) -> bool:
        """Whether the frames determine this pose."""
        return self.outline_fraction >= _MIN_OUTLINE_FRACTION and not self.is_contradicted

    @property
    def is_repeatable(self) -> bool:
        """Whether it is confirmed by such a margin that another layout will confirm it too."""
        return (
            self.outline_fraction >= _REPEATABILITY_FACTOR * _MIN_OUTLINE_FRACTION
            and self.mismatch_fraction <= _MAX_MISMATCH_FRACTION / _REPEATABILITY_FACTOR
        )


def refine_poses(
    sightings: Sequence[ViewSighting], max_residuals_m: Sequence[float] = NEAR_RESIDUALS_M
) -> list[RefinedPose]:
    """Refine the position and yaw of each view, by one Gauss-Newton iteration for each residual limit."""
    crops = [
        (view_index, ViewCrop(frame, view, max_residuals_m[0], occluder))
        for view_index, (view, frames, occluder) in enumerate(sightings)
        for frame in frames
        if is_in_front(view, frame)
    ]
    deviations_m = []
    for view, *_ in sightings:
        height_error_m = _TABLE_ERROR_M if view.is_on_table else _INITIAL_ERROR_M
        deviations_m += [*[_INITIAL_ERROR_M] * 2, height_error_m, _INITIAL_ERROR_M, _OUTLINE_GROWTH_M]
    offset_indices: dict[tuple[str, float], Array] = {}
    for _, crop in crops:
        if (key := _get_camera_key(crop.frame)) not in offset_indices:
            offset_indices[key] = len(deviations_m) + np.arange(3)
            deviations_m += [math.hypot(_CALIBRATION_ERROR_M, _CALIBRATION_ERROR_RAD * crop.range_m)] * 3
    views = [sighting.view for sighting in sightings]
    centers_m = [compute_view_center(view, view.T_base_object) for view in views]
    radii_m = [max(float(view.template.extent_m[0]) / 2, _MIN_RADIUS_M) for view in views]
    parameters = np.zeros(len(deviations_m))

    def compute_pose(view_index: int, camera_offset_m: Array) -> Array:
        *shift_m, arc_m = parameters[_VIEW_PARAMETER_COUNT * view_index :][:4]
        center_m = centers_m[view_index]
        T = make_yaw_transform(arc_m / radii_m[view_index], center_m, center_m + shift_m + camera_offset_m)
        return T @ views[view_index].T_base_object

    comparisons: list[list[ViewComparison]] = []
    for max_residual_m in max_residuals_m:
        hessian = np.diag(np.power(deviations_m, -2))
        gradient = -hessian @ parameters
        comparisons = [[] for _ in views]
        for view_index, crop in crops:
            camera_indices = offset_indices[_get_camera_key(crop.frame)]
            T_base_object = compute_pose(view_index, parameters[camera_indices])
            if (comparison := crop.compare_view(T_base_object, max_residual_m)) is None:
                continue
            comparisons[view_index].append(comparison)
            view_indices = _VIEW_PARAMETER_COUNT * view_index + np.arange(_VIEW_PARAMETER_COUNT)
            points, axes, residuals_m, weights, is_outline = comparison.residuals
            residuals_m = residuals_m - is_outline * parameters[view_indices[-1]]
            arms = (points - centers_m[view_index]) / radii_m[view_index]
            jacobian = np.column_stack([axes, np.cross(arms, axes)[:, 2], is_outline, axes])
            weighted_rows = jacobian.T * weights / (1 + (3 * residuals_m / max_residual_m) ** 2)  # Cauchy
            indices = np.concatenate([view_indices, camera_indices])
            hessian[np.ix_(indices, indices)] += weighted_rows @ jacobian
            gradient[indices] += weighted_rows @ residuals_m
        parameters += np.linalg.solve(hessian, gradient)
    return [
        RefinedPose(
            compute_pose(view_index, np.zeros(3)),
            max((comparison.outline_fraction for comparison in view_comparisons), default=0.0),
            sum(comparison.mismatch_count for comparison in view_comparisons)
            / max(sum(comparison.visible_count for comparison in view_comparisons), _MIN_VISIBLE_COUNT),
        )
        for view_index, view_comparisons in enumerate(comparisons)
    ]


def refine_view_pose(view: ObjectView, frames: Sequence[RgbdFrame]) -> Array | None:
    """Return the refined `T_base_object` of `view`, or None unless `frames` confirm one near its own."""
    if view.shape_name is not None:
        return None
    (refined,) = refine_poses([ViewSighting(view, frames)])
    shift_m = math.dist(*(compute_view_center(view, T) for T in (view.T_base_object, refined.T_base_object)))
    return refined.T_base_object if refined.is_confirmed and shift_m < NEAR_RESIDUALS_M[0] else None


def _get_camera_key(frame: RgbdFrame) -> tuple[str, float]:
    """Return a key that is equal for frames with the same calibration error in the base frame."""
    return frame.camera, 0.0 if frame.mount == "fixed" else frame.time_s
