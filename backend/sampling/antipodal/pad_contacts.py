"""Measures where and how the two pads touch the target."""

import math

import numpy as np
from numpy import float32

from backend.common.jit import compile_kernel
from backend.common.serialization import Array
from backend.sampling.antipodal.records import FingerGeometry, GraspRecord

_CONTACT_TOLERANCE_M = float32(0.005)  # points this close to the outermost point touch the pad
_MIN_MEASURED_SQUARED_LENGTH = float32(0.93)  # of a normal; shape completion infers shorter ones
_MIN_CONTACT_WIDTH_M = 0.002
_WALL_THICKNESS_M = 0.005  # assumed behind a face whose other side is unobserved
_FIXED_POINT_UNIT_M = float32(2**-26)
_FIXED_POINT_MAX = np.int32(2**30)


@compile_kernel
def measure_pad_contacts(points: Array, point_ranges: Array, fingers: FingerGeometry, grasps: Array) -> None:
    """Write the contact fields and the center between the pads to each of `grasps`.

    `points` and `point_ranges` are those of `TargetSlices`. A point with a zero normal is no contact surface.
    """
    for grasp in grasps:
        start, end = point_ranges[grasp["slice_index"], 0], point_ranges[grasp["slice_index"], 1]
        rows = (
            points[1][start:end],
            points[2][start:end],
            points[3][start:end],
            points[4][start:end],
            points[5][start:end],
        )
        y_range = (float32(grasp["min_y_m"]), float32(grasp["max_y_m"]))
        tip_z = grasp["z_m"] + fingers.tip_offset_m
        pad_range = (float32(tip_z - fingers.face_length_m), float32(tip_z))
        left_y, right_y, min_z = _find_extremes(rows, y_range, pad_range)
        if fingers.crank_length_m > 0 and left_y <= right_y:  # the pads stop before they are fully advanced
            crank_y = fingers.closed_crank_y_m + min(right_y - left_y, fingers.max_width_m) / 2
            tip_z += math.sqrt(fingers.crank_length_m**2 - crank_y**2) - fingers.crank_length_m
            pad_range = (float32(tip_z - fingers.face_length_m), float32(tip_z))
            left_y, right_y, min_z = _find_extremes(rows, y_range, pad_range)
        grasp["overlap_m"] = max(tip_z - min_z, 0.0) if left_y <= right_y else 0.0
        if grasp["overlap_m"] > 0:
            _measure_faces(rows, left_y, right_y, pad_range, grasp)


# The loops below use float32 and no branches, so that they compile to SIMD.


@compile_kernel
def _to_fixed_point(length_m: float32) -> np.int32:
    """Convert `length_m` to fixed point, because an integer minimum vectorizes and a float one does not."""
    return np.int32(length_m / _FIXED_POINT_UNIT_M)


@compile_kernel
def _find_extremes(
    rows: tuple[Array, ...], y_range: tuple[float32, float32], pad_range: tuple[float32, float32]
) -> tuple[float, float, float]:
    """Return the minimum and maximum y between the pads, and the minimum z between the fingers."""
    ys, zs, normals_x, normals_y, normals_z = rows
    min_y = min_z = _FIXED_POINT_MAX
    max_y = -_FIXED_POINT_MAX
    for i in range(len(ys)):
        y, z = ys[i], zs[i]
        is_in_range = (y_range[0] <= y) & (y <= y_range[1])
        is_on_pad = is_in_range & (pad_range[0] <= z) & (z <= pad_range[1])
        has_normal = (normals_x[i] != 0) | (normals_y[i] != 0) | (normals_z[i] != 0)
        min_z = min(min_z, _to_fixed_point(z) if is_in_range & has_normal else _FIXED_POINT_MAX)
        min_y = min(min_y, _to_fixed_point(y) if is_on_pad else _FIXED_POINT_MAX)
        max_y = max(max_y, _to_fixed_point(y) if is_on_pad else -_FIXED_POINT_MAX)
    return (
        float(min_y * _FIXED_POINT_UNIT_M),
        float(max_y * _FIXED_POINT_UNIT_M),
        float(min_z * _FIXED_POINT_UNIT_M),
    )


@compile_kernel
def _measure_faces(
    rows: tuple[Array, ...],
    left_y: float,
    right_y: float,
    pad_range: tuple[float32, float32],
    grasp: GraspRecord,
) -> None:
    """Average the normals at each pad, weighted by their alignment with the closing axis."""
    ys, zs, normals_x, normals_y, normals_z = rows
    grasp["y_m"] = grasp["contact_width_m"] = 0.0
    grasp["skew"] = grasp["wedge"] = grasp["taper"] = grasp["tilt"] = 0.0
    grasp["alignment"] = grasp["visibility"] = grasp["measured_fraction"] = 1.0
    facing_side = 0.0
    for side, edge_y in ((-1.0, left_y), (1.0, right_y)):
        weight = float32(0.4)
        side_f32 = float32(side)
        edge_f32 = float32(edge_y)
        alignment_sum = skew_sum = tilt_sum = inset_sum = visibility_sum = measured_sum = float32(0)
        for i in range(len(ys)):
            inset = side_f32 * (edge_f32 - ys[i])
            ny = normals_y[i]
            is_contact = (
                (inset > -_FIXED_POINT_UNIT_M)
                & (inset < _CONTACT_TOLERANCE_M)
                & (pad_range[0] <= zs[i])
                & (zs[i] <= pad_range[1])
            )
            alignment = ny * ny * float32(is_contact)
            weight += alignment * alignment
            alignment_sum += alignment * alignment * alignment
            visibility_sum += alignment * alignment * float32(side_f32 * ny > 0)
            squared_length = normals_x[i] * normals_x[i] + ny * ny + normals_z[i] * normals_z[i]
            measured_sum += alignment * alignment * float32(squared_length > _MIN_MEASURED_SQUARED_LENGTH)
            inset_sum += inset * alignment * alignment
            skew_sum += normals_x[i] * ny * alignment
            tilt_sum += normals_z[i] * ny * alignment
        # corrects the outward bias of sensor noise
        surface_y = edge_y - side * min(float(0.8 * inset_sum / weight), (right_y - left_y) / 5)
        grasp["y_m"] += surface_y / 2
        grasp["contact_width_m"] += side * surface_y
        grasp["alignment"] = min(grasp["alignment"], math.sqrt(alignment_sum / weight))
        facing_side += side * float(visibility_sum / weight)
        grasp["visibility"] = min(grasp["visibility"], visibility_sum / 2)
        grasp["measured_fraction"] = min(grasp["measured_fraction"], measured_sum / weight)
        grasp["skew"] = max(grasp["skew"], abs(skew_sum / weight))
        grasp["wedge"] += side * skew_sum / weight / 2
        grasp["tilt"] += tilt_sum / weight / 2
        grasp["taper"] -= side * tilt_sum / weight / 2
    if grasp["visibility"] < 0.5 and grasp["contact_width_m"] < _WALL_THICKNESS_M:
        grasp["y_m"] -= np.sign(facing_side) * _WALL_THICKNESS_M / 2
        grasp["contact_width_m"] = _WALL_THICKNESS_M
    grasp["contact_width_m"] = max(grasp["contact_width_m"], _MIN_CONTACT_WIDTH_M)
