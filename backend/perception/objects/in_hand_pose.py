"""Fits the pose of a lifted object in the gripper to fresh depth."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from backend.collision.object_geometry import build_selection_solid
from backend.common.geometry import invert_transform, make_axis_rotation, make_transform, transform_points
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.domain.selection import Selection
from backend.perception.visibility import compute_free_mask

SENSOR_ERROR_M = 0.01  # two cameras' calibration errors and depth noise
EDGE_TOLERANCE_M = 0.004
MIN_PART_POINTS = 8
MIN_FOREIGN_POINTS = 60  # about 10 cm²

_INSET_M = 0.002  # fusion slightly overestimates the outline
_SAMPLE_COUNT = 200
_MAX_ABSENT_FRACTION = 0.12  # of an object that is where its model is
_MAX_OUTSIDE_FRACTION = 0.25  # of the points at the gripper
_MAX_FITTED_ABSENT_FRACTION = 0.25
_FIT_PADDING_M = 0.005
_COST_TOLERANCE = 0.015
_SAMPLING_ERROR_FACTOR = 1.4  # over the root of the point count: two standard errors of the cost
# The fit's parameters are rotations about the TCP's x, y and z axes in radians, then translations in meters.
# The pads resist all rotations but that about the closing axis, y. Without this cost, a poorly observed
# rotation, such as a bar's roll, would absorb depth noise and the error of the other parameters.
_ROTATION_COSTS_PER_RAD = np.array([0.1, 0.0, 0.1])
_INITIAL_ROTATIONS_RAD = np.radians(list(product(range(-48, 49, 8), range(-96, 97, 4), [0])))
# Coordinate descent from the best initial rotation: (parameter index, offsets).
_COARSE_STEPS = (
    (1, np.radians(np.arange(-12, 13, 2))),
    (5, np.arange(-4, 5) * 0.01),
    (4, np.arange(-4, 5) * 0.005),
    (3, np.arange(-4, 5) * 0.01),
    (0, np.radians(np.arange(-48, 49, 8))),
    (2, np.radians(np.arange(-40, 41, 8))),
)
_FINE_STEPS = tuple(
    (index, np.arange(-4, 5) * (np.radians(3) if index < 3 else 0.003)) for index, _ in _COARSE_STEPS
)


class InHandPose(NamedTuple):
    """Measured pose of the attached object. `InHandMeasurement` describes the fields."""

    T_base_grasp: Array
    shift_m: float = 0.0
    is_inconsistent: bool = False


def measure_in_hand_pose(
    selection: Selection, T_base_grasp: Array, T_base_tcp: Array, frames: Sequence[RgbdFrame], points: Array
) -> InHandPose:
    """Fit the object's pose in the gripper if `frames` show free space where it is predicted.

    An object that has turned toward the cameras hides that space, and shows only as `points` outside it.
    """
    if has_left_model_pose(selection, T_base_grasp, T_base_tcp, frames):
        return _fit_pose(selection, T_base_grasp, T_base_tcp, frames, points)
    unchanged = InHandPose(T_base_grasp)
    solid = build_selection_solid(selection.with_payload)

    def count_outside_points(T_base_candidate: Array) -> int:
        T_base_solid = T_base_tcp @ invert_transform(T_base_candidate) @ solid.T_base_solid
        return int(np.count_nonzero(~solid.bounds_contain_points(points, SENSOR_ERROR_M, T_base_solid)))

    if len(points) < MIN_FOREIGN_POINTS:
        return unchanged
    outside_count = count_outside_points(T_base_grasp)
    if outside_count < max(MIN_FOREIGN_POINTS, _MAX_OUTSIDE_FRACTION * len(points)):
        return unchanged
    # The points may instead be a part that the model lacks, which no pose explains.
    fitted = _fit_pose(selection, T_base_grasp, T_base_tcp, frames, points)
    is_explained = count_outside_points(fitted.T_base_grasp) < _MAX_OUTSIDE_FRACTION * outside_count
    is_contradicted = has_left_model_pose(selection, fitted.T_base_grasp, T_base_tcp, frames)
    return fitted if is_explained and not is_contradicted else unchanged


def has_left_model_pose(
    selection: Selection, T_base_grasp: Array, T_base_tcp: Array, frames: Sequence[RgbdFrame]
) -> bool:
    """Return whether `frames` show free space where the gripper at `T_base_tcp` should hold `selection`."""
    predicted_points = transform_points(T_base_tcp, _sample_model_points(selection, T_base_grasp))
    return bool(compute_free_mask(frames, predicted_points, EDGE_TOLERANCE_M).mean() >= _MAX_ABSENT_FRACTION)


def _fit_pose(
    selection: Selection, T_base_grasp: Array, T_base_tcp: Array, frames: Sequence[RgbdFrame], points: Array
) -> InHandPose:
    """Return the pose in the gripper that explains most of `points`, and that `frames` contradict least."""
    model_points = _sample_model_points(selection, T_base_grasp)

    def compute_absent_fractions(motions: Array) -> Array:
        predicted_points = _transform_batch(T_base_tcp @ motions, model_points)
        free_mask = compute_free_mask(frames, predicted_points, EDGE_TOLERANCE_M)
        return free_mask.reshape(len(motions), -1).mean(axis=1)

    if len(points) < MIN_PART_POINTS:
        return InHandPose(T_base_grasp, is_inconsistent=True)
    solid = build_selection_solid(selection.with_payload)
    measured_points = transform_points(
        invert_transform(T_base_tcp), points[:: 1 + len(points) // _SAMPLE_COUNT]
    )

    def compute_costs(parameter_rows: Array) -> Array:
        motions = np.array([_build_motion(row) for row in parameter_rows])
        original_points = _transform_batch(T_base_grasp @ np.linalg.inv(motions), measured_points)
        explained_mask = solid.bounds_contain_points(original_points, _FIT_PADDING_M)
        explained_fractions = explained_mask.reshape(len(motions), -1).mean(axis=1)
        rotation_costs = np.abs(parameter_rows[:, :3]) @ _ROTATION_COSTS_PER_RAD
        return compute_absent_fractions(motions) - explained_fractions + rotation_costs

    def descend(parameters: Array, free_indices: Sequence[int]) -> Array:
        for index, offsets in _COARSE_STEPS + _FINE_STEPS:
            if index in free_indices:
                costs = compute_costs(parameters + np.outer(offsets, np.eye(6)[index]))
                # The tolerances make the minimum a plateau, whose center is the estimate.
                best_offsets = offsets[costs < costs.min() + _COST_TOLERANCE]
                parameters[index] += best_offsets[np.abs(best_offsets - best_offsets.mean()).argmin()]
        return parameters

    initial_rows = np.pad(_INITIAL_ROTATIONS_RAD, ((0, 0), (0, 3)))
    costs = compute_costs(initial_rows)
    best_rows = initial_rows[costs < costs.min() + _COST_TOLERANCE]
    # A symmetric object has several best rotations.
    rotation_row = best_rows[np.linalg.norm(best_rows, axis=1).argmin()]
    rows = descend(rotation_row, range(6))[None]
    if not selection.measurements.cavity_depth_m:  # a container that is pinched at its wall does swing
        # Sparse depth of a dark or round object fits many poses, so the simplest that fits as well is used:
        # a shift by the closing fingers, any shift, or any motion.
        rows = np.vstack([descend(np.zeros(6), [4]), descend(np.zeros(6), [3, 4, 5]), rows])
    costs = compute_costs(rows)
    sampling_error = _SAMPLING_ERROR_FACTOR / np.sqrt(len(points))
    motion = _build_motion(rows[np.argmax(costs < costs.min() + sampling_error)])
    if compute_absent_fractions(motion[None])[0] > _MAX_FITTED_ABSENT_FRACTION:
        return InHandPose(T_base_grasp, is_inconsistent=True)
    shift_m = float(np.linalg.norm(transform_points(motion, model_points) - model_points, axis=1).max())
    if shift_m < SENSOR_ERROR_M:
        return InHandPose(T_base_grasp)
    return InHandPose(T_base_grasp @ invert_transform(motion), shift_m)


def _sample_model_points(selection: Selection, T_base_grasp: Array) -> Array:
    """Return a sample of points just inside the surface of `selection`, in the TCP frame."""
    sample_slice = np.s_[:: 1 + len(selection.points) // _SAMPLE_COUNT]
    inset_points = selection.points[sample_slice] - _INSET_M * selection.normals[sample_slice]
    return transform_points(invert_transform(T_base_grasp), inset_points)


def _build_motion(parameters: Array) -> Array:
    x_rotation, y_rotation, z_rotation = map(make_axis_rotation, np.eye(3), parameters[:3], strict=True)
    return make_transform(parameters[3:], y_rotation @ x_rotation @ z_rotation)


def _transform_batch(transforms: Array, points: Array) -> Array:
    """Apply (K, 4, 4) `transforms` to (N, 3) `points`, and return (K × N, 3) float32 points."""
    transformed_points = points @ transforms[:, :3, :3].transpose(0, 2, 1) + transforms[:, None, :3, 3]
    return transformed_points.reshape(-1, 3).astype(np.float32)
