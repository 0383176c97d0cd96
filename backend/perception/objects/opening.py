"""Measures the mouth of a hole in the top or in a side of an object."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from backend.collision.depth_projection import FREE_SPACE
from backend.common.errors import make_refused_error
from backend.common.geometry import make_gripper_rotation, normalize_vector
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.selection import Selection
from backend.perception.objects.mechanism import Plane, fit_dominant_plane
from backend.perception.point_cloud import compute_box_mask, compute_footprint_axes
from backend.perception.visibility import classify_in_crops

_DOWN_AXIS = np.array([0.0, 0.0, -1.0])
_FACE_SEARCH_RADIUS_M = 0.08
_FACE_TOLERANCE_M = 0.003
_CELL_SIZE_M = 0.001
_MIN_RADIUS_M = 0.004
_RIDGE_FRACTION = 0.7  # of the largest inscribed radius; cells beyond it mark the center
_MIN_RADIUS_FRACTION = 0.2  # of the width of the object that is to enter; edge fattening narrows a hole
_MIN_FREE_FRACTION = 0.15
_MAX_CAMERA_OFFSET_M = 0.008  # calibration error between the face and one view of it
_MIN_VIEW_COSINE = 0.2


class Opening(NamedTuple):
    """A hole, in the base frame."""

    mouth_m: Array  # (3,) center
    direction: Array  # (3,) unit vector into it
    core_points_m: Array | None  # (N, 3) of the mouth, away from its edge; None if it was not measured
    visible_depth_m: float  # a lower bound of its depth


def find_opening(
    target: Selection, direction: Array | None, mouth_m: Array | None, object_width_m: float
) -> Opening:
    """Return the hole of `target` that is entered along `direction`, or else one in its top or a side.

    A given `mouth_m` is not measured. Raise `RefusedError` if no hole is found.
    """
    if mouth_m is not None:
        return Opening(mouth_m, _DOWN_AXIS if direction is None else direction, None, 0.0)
    if direction is not None:
        faces = [_find_face(target, -direction)]
    else:
        side_normals = np.column_stack([compute_footprint_axes(target.measurements.yaw).T, (0, 0)])
        faces = [
            Plane(np.array([0, 0, target.measurements.top_z_m]), -_DOWN_AXIS),
            fit_dominant_plane(target, target.point_m, _FACE_SEARCH_RADIUS_M, True),
            *(_find_face(target, normal) for normal in (*side_normals, *-side_normals)),
        ]
    for face in filter(None, faces):
        if opening := _find_hole(target, face, max(_MIN_RADIUS_M, object_width_m * _MIN_RADIUS_FRACTION)):
            return opening
    cause = f"Depth shows no opening in {target.id} that is wide enough."
    raise make_refused_error(RefusalCode.NO_OPENING, cause, "Look at it from nearer, or give its center.")


def _find_face(target: Selection, normal: Array) -> Plane | None:
    """Return the outermost large face of `target` with the unit `normal`, or None if none was seen."""
    heights_m = target.points[target.normals @ normal > 0.8] @ normal
    return Plane(normal * np.percentile(heights_m, 70), normal) if len(heights_m) else None


def _extract_face_points(target: Selection, face: Plane, face_points: Array) -> Array:
    """Return the (N, 3) depth pixels on `face`. The target's `face_points` have gaps in a distant view."""
    lower_m, upper_m = (
        face_points.min(axis=0) - _MAX_CAMERA_OFFSET_M,
        face_points.max(axis=0) + _MAX_CAMERA_OFFSET_M,
    )
    point_sets = [np.empty((0, 3))]
    for crop in target.depth_crops:
        if normalize_vector(crop.T_base_camera[:3, 3] - face_points[0]) @ face.normal < _MIN_VIEW_COSINE:
            continue
        points = crop.compute_points()
        points = points[compute_box_mask(points, lower_m, upper_m)]
        heights_m = face.compute_heights(points)
        is_near = np.abs(heights_m) < _MAX_CAMERA_OFFSET_M
        if is_near.any():
            point_sets.append(points[np.abs(heights_m - np.median(heights_m[is_near])) < _FACE_TOLERANCE_M])
    return np.concatenate(point_sets)


def _find_hole(target: Selection, face: Plane, min_radius_m: float) -> Opening | None:
    """Return the gap in the points of `face` that is nearest to the click, and that a camera saw into."""
    heights_m = face.compute_heights(target.points)
    is_on_face = np.abs(heights_m) < _FACE_TOLERANCE_M
    if not is_on_face.any():
        return None
    plane_axes = make_gripper_rotation(face.normal, np.eye(3)[np.abs(face.normal).argmin()])[:, :2].T
    coordinates_m = (target.points - face.point_m) @ plane_axes.T
    origin_m = coordinates_m.min(axis=0) - _CELL_SIZE_M
    point_cells = np.rint((coordinates_m - origin_m) / _CELL_SIZE_M).astype(np.int32)
    columns, rows = point_cells.T
    gap_mask = np.zeros((rows.max() + 2, columns.max() + 2), np.uint8)
    cv2.fillConvexPoly(gap_mask, cv2.convexHull(point_cells[is_on_face]), (1,))
    gap_mask[rows[is_on_face], columns[is_on_face]] = 0
    pixel_points = _extract_face_points(target, face, target.points[is_on_face])
    pixel_cells = np.rint(((pixel_points - face.point_m) @ plane_axes.T - origin_m) / _CELL_SIZE_M).astype(
        int
    )
    gap_mask[*pixel_cells.clip(0, np.subtract(gap_mask.shape[::-1], 1)).T[::-1]] = 0
    radii_m = cv2.distanceTransform(gap_mask, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) * _CELL_SIZE_M
    label_count, labels = cv2.connectedComponents((radii_m >= min_radius_m).astype(np.uint8))
    face_origin_m = face.point_m + face.normal * np.median(heights_m[is_on_face]) + origin_m @ plane_axes
    openings = []
    for label in range(1, label_count):
        core_mask = labels == label
        core_points_m, ridge_points_m = (
            face_origin_m + np.argwhere(mask)[:, ::-1] * _CELL_SIZE_M @ plane_axes
            for mask in (core_mask, core_mask & (radii_m >= _RIDGE_FRACTION * radii_m[core_mask].max()))
        )
        # A patch without depth, and something that stands on the face, leave a gap too.
        if np.mean(classify_in_crops(target.depth_crops, core_points_m) == FREE_SPACE) < _MIN_FREE_FRACTION:
            continue
        # Another camera may see the back of the object, which is no bottom.
        bottom_heights_m = heights_m[core_mask[rows, columns] & (target.normals @ face.normal > 0.7)]
        visible_depth_m = max(-float(np.median(bottom_heights_m)), 0.0) if len(bottom_heights_m) else 0.0
        openings.append(Opening(ridge_points_m.mean(axis=0), -face.normal, core_points_m, visible_depth_m))
    return min(openings, key=lambda opening: math.dist(opening.mouth_m, target.point_m), default=None)
