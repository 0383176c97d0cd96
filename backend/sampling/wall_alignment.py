"""Compares the pads with the container wall that they pinch.

Pads that are skewed to a flat wall jam on it, and turn the container suddenly once it is lifted. Pads that
are steeper than a flared wall pry the container against its support, where a light one chatters.
"""

import functools
import math

import numpy as np

from backend.common.serialization import Array
from backend.domain.selection import ObjectMeasurements, Selection
from backend.perception.point_cloud import compute_footprint_axes
from backend.sampling.grasp_evidence import compute_part_mask

_MAX_SKEW_RAD = math.radians(9)
_MAX_ROUNDNESS = 0.35
_MIN_HORIZONTAL_COMPONENT = 0.5  # of the closing axis
_CORNER_DISTANCE_M = 0.014  # from both outer faces: half a pad, and the other wall
_MIN_ROUNDNESS = 0.6
_FLARE_DEPTH_RANGE_M = 0.006, 0.03  # below the rim, whose edge depth rounds off
_MIN_RADIAL_NORMAL = 0.5
_MIN_FACE_POINT_COUNT = 30
_MIN_FLARE_RAD = math.radians(-3)  # a wall that narrows more tips upward between vertical pads
_PRYING_DEFICIT_FRACTION = 0.6  # of the wall tilt; a smaller deficit may be the error of the flare
_EXCESS_TILT_RAD = math.radians(3.5)  # exceeds the error of the flare, and only tips the container upward


def compute_misaligned_mask(
    measurements: ObjectMeasurements, contact_widths_m: Array, positions_m: Array, closing_axes: Array
) -> Array:
    """Return the mask of the grasps at the (N, 3) `positions_m` that pinch a wall askew or at a corner."""
    if not measurements.cavity_depth_m or measurements.roundness > _MAX_ROUNDNESS:
        return np.zeros(len(positions_m), bool)
    axes = compute_footprint_axes(measurements.yaw)
    components = np.abs(closing_axes[:, :2] @ axes)
    is_skewed = np.arctan2(components.min(axis=1), components.max(axis=1)) > _MAX_SKEW_RAD
    offsets_m = np.abs((positions_m - measurements.center_m)[:, :2] @ axes)
    is_at_corner = (measurements.extent_m[:2] / 2 - offsets_m < _CORNER_DISTANCE_M).all(axis=1)
    is_on_wall = compute_part_mask(measurements, contact_widths_m, closing_axes)
    is_on_wall &= np.linalg.norm(components, axis=1) > _MIN_HORIZONTAL_COMPONENT
    return np.asarray(is_on_wall & (is_skewed | is_at_corner))


@functools.lru_cache(maxsize=8)
def find_wall_tilt(selection: Selection) -> float | None:
    """Return the outward tilt in radians of pads that pinch the wall of a round container, or None.

    It is the median over the whole wall, because the normals under one pad are too noisy.
    """
    measurements = selection.measurements
    if not measurements.cavity_depth_m or measurements.roundness < _MIN_ROUNDNESS:
        return None
    offsets_m = selection.points[:, :2] - measurements.center_m[:2]
    radii_m = np.linalg.norm(offsets_m, axis=1).clip(1e-6)
    radial_normals = np.einsum("ni,ni->n", selection.normals[:, :2], offsets_m) / radii_m
    depths_m = measurements.top_z_m - selection.points[:, 2]
    is_wall = (depths_m > _FLARE_DEPTH_RANGE_M[0]) & (depths_m < _FLARE_DEPTH_RANGE_M[1])
    is_wall &= (np.abs(radial_normals) > _MIN_RADIAL_NORMAL) & (radii_m > measurements.extent_m[1] / 4)
    # Depth biases the normals of both faces upward, which cancels in the mean of their flares.
    face_flares_rad = [
        np.median(np.arctan(-selection.normals[is_face, 2] / radial_normals[is_face]))
        for is_face in (is_wall & (radial_normals > 0), is_wall & (radial_normals < 0))
        if np.count_nonzero(is_face) >= _MIN_FACE_POINT_COUNT
    ]
    flare_rad = float(np.mean(face_flares_rad)) if face_flares_rad else -math.inf
    return flare_rad + _EXCESS_TILT_RAD if flare_rad > _MIN_FLARE_RAD else None


def compute_tilt_excesses(selection: Selection, positions_m: Array, closing_axes: Array) -> Array:
    """Return the (N,) angles in radians by which pads lean outward past the tilt from `find_wall_tilt`.

    The TCP `positions_m` and the `closing_axes` are (N, 3).
    """
    radial_offsets_m = (positions_m - selection.measurements.center_m)[:, :2]
    signs = np.sign(np.einsum("ni,ni->n", radial_offsets_m, closing_axes[:, :2]))
    outward_tilts_rad = np.arcsin(np.clip(-signs * closing_axes[:, 2], -1, 1))
    return np.asarray(outward_tilts_rad - (find_wall_tilt(selection) or 0.0))


def compute_prying_risks(
    selection: Selection, contact_widths_m: Array, positions_m: Array, closing_axes: Array
) -> Array:
    """Return (N,) values from 0 to 1, where 1 means that the grasp pries `selection` against its support."""
    wall_tilt_rad = find_wall_tilt(selection)
    if wall_tilt_rad is None:
        return np.zeros(len(positions_m))
    deficits_rad = -compute_tilt_excesses(selection, positions_m, closing_axes)
    risks = np.clip(deficits_rad / (_PRYING_DEFICIT_FRACTION * wall_tilt_rad), 0, 1) ** 2
    return np.asarray(risks * compute_part_mask(selection.measurements, contact_widths_m, closing_axes))
