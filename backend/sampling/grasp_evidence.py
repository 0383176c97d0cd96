"""Rejects grasps that depth does not support: on artifacts, or with a finger inside an unobserved body."""

import functools

import cv2
import numpy as np

from backend.collision.depth_projection import FREE_SPACE, OCCLUDED
from backend.common.geometry import normalize_vector
from backend.common.serialization import Array
from backend.domain.selection import ObjectMeasurements, Selection
from backend.perception.objects.dish import has_rim
from backend.perception.objects.symmetry import compute_view_axis
from backend.perception.point_cloud import (
    compute_component_fractions,
    compute_footprint_axes,
    compute_hull_mask,
    compute_order_statistics,
    compute_proximity_mask,
)
from backend.perception.visibility import classify_in_crops
from backend.sampling.antipodal.records import FingerGeometry
from backend.sampling.grasp_target import SENSOR_ERROR_M, is_flat
from backend.sampling.outline_chords import compute_corner_mask

_THIN_WALL_M = 0.008
_NARROW_PART_M = 0.033  # flying pixels and ripple form ridges up to this wide
_MAX_SHEET_WIDTH_M = 0.02
_FAR_EDGE_ERROR_M = 0.015  # along the line of sight; stereo depth blends that edge into the background
_MAX_EXTRA_COST = 0.4  # of a grasp that replaces those within that error
_MAX_RIPPLE_HEIGHT_M = 0.019  # of such a ridge, along a tilted approach
_MAX_PART_FRACTION = 0.55  # of the object's width along the closing axis
_MAX_CLOSING_AXIS_Z = 0.3
_MAX_UNOBSERVED_ALIGNMENT = 0.3  # cosine between the closing axis and the direction of unknown thickness
_UPWARD_NORMAL_Z = 0.7
_MIN_TOP_FRACTION = 0.03  # of the measured points
_MIN_BODY_WIDTH_FRACTION = 0.7  # of the footprint's short side
_OUTLIER_GAP_M = 0.018
_OUTLIER_FRACTION = 0.08


def compute_part_mask(
    measurements: ObjectMeasurements, contact_widths_m: Array, closing_axes: Array
) -> Array:
    """Return the mask of the grasps that span only a part of the object, such as a rim or a neck."""
    local_axes = np.column_stack(
        [closing_axes[:, :2] @ compute_footprint_axes(measurements.yaw), closing_axes[:, 2]]
    )
    # The chord of the bounding box's inscribed ellipsoid through its center
    chords_m = 1 / np.linalg.norm(local_axes / np.maximum(measurements.extent_m, 0.001), axis=1)
    return np.asarray(contact_widths_m < _MAX_PART_FRACTION * chords_m)


def compute_narrow_mask(measurements: ObjectMeasurements, grasps: Array, rotations: Array) -> Array:
    """Return the mask of the `grasps` on a part that is as narrow as a depth artifact."""
    contact_widths_m = grasps["contact_width_m"]
    is_part = compute_part_mask(measurements, contact_widths_m, rotations[:, :, 1])
    return np.asarray(is_part & (contact_widths_m < _NARROW_PART_M))


def compute_doubtful_mask(selection: Selection, grasps: Array, rotations: Array) -> Array:
    """Return the mask of the `grasps` that depend on the far edge of a solid, if its body has other grasps.

    That edge can rise into a thin sheet of false depth, with free space on both sides. It can also be
    missing, so that a finger descends onto it.
    """
    contact_widths_m = grasps["contact_width_m"]
    is_part = compute_part_mask(selection.measurements, contact_widths_m, rotations[:, :, 1])
    is_doubtful = is_part & (contact_widths_m < _MAX_SHEET_WIDTH_M)
    is_doubtful &= np.minimum(grasps["visibility"], grasps["measured_fraction"]) < 0.5
    is_solid = not (selection.shape or has_rim(selection))
    if not is_solid or is_part.all():
        return np.zeros(len(grasps), bool)
    if len(selection.depth_crops) == 1:
        ray = normalize_vector(
            selection.measurements.center_m - selection.depth_crops[0].T_base_camera[:3, 3]
        )
        is_tight = grasps["clearance_m"] < SENSOR_ERROR_M + _FAR_EDGE_ERROR_M * np.abs(
            rotations[:, :, 1] @ ray
        )
        is_sound = grasps["cost"] < grasps["cost"].min() + _MAX_EXTRA_COST
        is_doubtful |= is_tight & (is_sound & ~is_tight & ~is_part).any()
    return np.asarray(is_doubtful)


def compute_evidence_mask(
    selection: Selection, grasps: Array, positions_m: Array, rotations: Array, fingers: FingerGeometry
) -> Array:
    """Return the mask of the `grasps` that close on a real part, with both fingers outside the object.

    `grasps` are `GRASP_DTYPE` records with the (N, 3) TCP `positions_m` and (N, 3, 3) `rotations`.
    """
    measurements = selection.measurements
    contact_widths_m = grasps["contact_width_m"]
    is_supported = np.ones(len(grasps), bool)
    if selection.shape is not None or not len(grasps):
        return is_supported
    finger_offsets_m = rotations[:, :, 1] * (grasps["gripper_width_m"][:, None] / 2 + SENSOR_ERROR_M)
    tips_m = positions_m + rotations[:, :, 2] * fingers.tip_offset_m
    fingertips_m = np.concatenate([tips_m - finger_offsets_m, tips_m + finger_offsets_m])
    visibility = classify_in_crops(selection.depth_crops, fingertips_m)
    if measurements.cavity_depth_m:
        # A rim needs a view of the space that the inner finger enters.
        is_hidden_inside = visibility == OCCLUDED
        is_hidden_inside[is_hidden_inside] = compute_hull_mask(
            fingertips_m[is_hidden_inside], _compute_outline(selection)
        )
        is_supported &= ~is_hidden_inside.reshape(2, -1).any(axis=0)
    elif not is_flat(selection):
        # A single observed face may be a thin wall or the front of a thick object.
        is_supported &= (contact_widths_m >= _THIN_WALL_M) | (grasps["visibility"] >= 0.5)
        # An inclined closing axis may pinch the upper edge, where a few noisy normals appear opposite.
        is_supported &= (np.abs(rotations[:, 2, 1]) < _MAX_CLOSING_AXIS_Z) | (grasps["visibility"] >= 1)
        if selection.depth_crops:
            # An artifact adjoins the object or its shadow, but a camera sees past both sides of a real part.
            is_narrow = compute_narrow_mask(measurements, grasps, rotations)
            is_real_part = (visibility == FREE_SPACE).reshape(2, -1).all(axis=0)
            is_real_part &= grasps["overlap_m"] > min(_MAX_RIPPLE_HEIGHT_M, measurements.extent_m[2] / 3)
            is_supported &= ~is_narrow | is_real_part
    if (
        not measurements.cavity_depth_m
        and np.mean(selection.normals[:, 2] > _UPWARD_NORMAL_Z) < _MIN_TOP_FRACTION
    ):
        # Without a view of the top, the space between the observed sides may be solid.
        is_supported &= contact_widths_m > _MIN_BODY_WIDTH_FRACTION * measurements.extent_m[1]
    if (direction := measurements.unobserved_direction) is not None:
        is_supported &= np.abs(rotations[:, :, 1] @ direction) < _MAX_UNOBSERVED_ALIGNMENT
    elif len(selection.depth_crops) == 1 and not measurements.cavity_depth_m:
        direction = compute_view_axis(selection)
    if direction is not None:
        # The completed body is an obstacle to the fingers, but only its observed part is known to exist.
        far_m = compute_order_statistics(selection.points @ direction, len(selection.points) * 49 // 50)[0]
        is_supported &= positions_m @ direction < far_m + SENSOR_ERROR_M
    if not measurements.cavity_depth_m:
        is_supported[is_supported] = ~compute_corner_mask(
            selection,
            contact_widths_m[is_supported],
            positions_m[is_supported],
            rotations[is_supported, :, 1],
            fingers.pad_half_width_m,
        )
    is_supported[is_supported] = ~_compute_outlier_grasp_mask(positions_m[is_supported], selection)
    return is_supported


@functools.lru_cache(maxsize=2)
def _compute_outline(selection: Selection) -> Array:
    """Return the (K, 2) convex hull of `selection`, seen from above."""
    return np.asarray(cv2.convexHull(np.ascontiguousarray(selection.points[::2, :2], np.float32))[:, 0])


@functools.lru_cache(maxsize=2)
def _compute_outlier_mask(selection: Selection) -> Array:
    """Return the mask of the points in isolated depth artifacts, which glass and shiny metal produce."""
    return compute_component_fractions(selection.points, _OUTLIER_GAP_M) < _OUTLIER_FRACTION


def _compute_outlier_grasp_mask(positions_m: Array, selection: Selection) -> Array:
    """Return the mask of the grasps at `positions_m` whose nearest point is an outlier."""
    is_outlier = _compute_outlier_mask(selection)
    is_near_outlier = compute_proximity_mask(positions_m, selection.points[is_outlier], _OUTLIER_GAP_M)
    if is_near_outlier.any():
        points = selection.points.astype(float)
        # The squared distance, without the term that is the same for all points.
        distances = np.square(points).sum(axis=1) - 2 * positions_m[is_near_outlier] @ points.T
        is_near_outlier[is_near_outlier] = is_outlier[distances.argmin(axis=1)]
    return is_near_outlier
