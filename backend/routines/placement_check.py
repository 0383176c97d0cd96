"""Measures where a released object lies, in a demonstration and in a run alike, and compares the two."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from backend.common.geometry import invert_transform
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.routines.pose_refinement import FAR_RESIDUALS_M, RefinedPose, ViewSighting, refine_poses
from backend.routines.request_frames import compute_yaw
from backend.routines.views import compute_view_center
from backend.teaching.routine import ObjectView

MAX_TOLERANCE_M = 0.015
_MIN_TOLERANCE_M = 0.006
_PLAY_FRACTION = 0.25  # of the distance by which the object can move on its reference
_MIN_MOTION_OUTLINE_FRACTION = 0.05


class Placement(NamedTuple):
    """A released object, and the reference at which it was placed."""

    released: RefinedPose
    T_base_reference: Array | None  # None if there is none, or its pose is not confirmed


def measure_placement(
    released_view: ObjectView,
    frames: Sequence[RgbdFrame],
    reference_view: ObjectView | None,
    earlier_frames: Sequence[RgbdFrame],
) -> Placement:
    """Measure both views near their own poses. `earlier_frames` are from before the placement.

    The released object may cover its reference, which is therefore measured in `earlier_frames`. What fixed
    cameras show of it in both observations tells how far the placement has pushed it.
    """
    sightings = [ViewSighting(replace(released_view, is_on_table=False), frames)]
    if reference_view is None or not reference_view.is_refined:
        return Placement(refine_poses(sightings, FAR_RESIDUALS_M)[0], None)
    released, reference = refine_poses(
        [*sightings, ViewSighting(reference_view, earlier_frames)], FAR_RESIDUALS_M
    )
    if not reference.is_confirmed:
        return Placement(released, None)
    occluder = replace(released_view, T_base_object=released.T_base_object)
    reference_view = replace(reference_view, T_base_object=reference.T_base_object)
    before, after = (
        refine_poses([ViewSighting(reference_view, [f for f in observed if f.mount == "fixed"], occluder)])[0]
        for observed in (earlier_frames, frames)
    )
    if min(before.outline_fraction, after.outline_fraction) < _MIN_MOTION_OUTLINE_FRACTION:
        return Placement(released, reference.T_base_object)
    T_motion = after.T_base_object @ invert_transform(before.T_base_object)
    return Placement(released, T_motion @ reference.T_base_object)


def compute_placement_tolerance(released_view: ObjectView, reference_view: ObjectView) -> float:
    """Return the tolerance in meters, which is smallest if the reference is no wider than the object."""
    if not reference_view.is_refined:
        return MAX_TOLERANCE_M
    play_m = float((reference_view.template.extent_m - released_view.template.extent_m)[:2].min()) / 2
    return min(_MIN_TOLERANCE_M + _PLAY_FRACTION * max(play_m, 0.0), MAX_TOLERANCE_M)


def describe_displacement(
    expected_view: ObjectView, T_base_object: Array, tolerance_m: float, has_yaw: bool
) -> str | None:
    """Describe how `T_base_object` differs from the pose of `expected_view`, or return None if it does not.

    If the object `has_yaw`, a rotation counts by how far it moves the object's ends.
    """
    offset_m = compute_view_center(expected_view, T_base_object) - compute_view_center(
        expected_view, expected_view.T_base_object
    )
    yaw_rad = compute_yaw(T_base_object @ invert_transform(expected_view.T_base_object))
    max_yaw_rad = 2 * tolerance_m / max(float(expected_view.template.extent_m[0]), tolerance_m)
    if (distance_m := float(np.linalg.norm(offset_m[:2]))) > tolerance_m:
        return f"{distance_m * 1000:.1f} mm beside its expected position"
    if abs(offset_m[2]) > tolerance_m:
        side = "above" if offset_m[2] > 0 else "below"
        return f"{abs(offset_m[2]) * 1000:.1f} mm {side} its expected position"
    if has_yaw and abs(yaw_rad) > max_yaw_rad:
        return f"turned by {math.degrees(abs(yaw_rad)):.0f}° from its expected pose"
    return None
