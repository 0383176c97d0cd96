"""Estimate the mass that an obstacle has to stop when the gripper or an arm link hits it."""

import functools
import math

import numpy as np

from backend.common.inlining import inline_kernel
from backend.common.jit import compile_kernel
from backend.common.serialization import Array
from backend.robot.description import ROTOR_INERTIA_KG_M2_PER_NM
from backend.robot.model import RobotModel
from backend.robot.singularity import is_redundant

_MIN_ROTOR_INERTIA_KG_M2 = 0.18
_REGULARIZATION_PER_KG = 1e-4  # bounds the mass at a singularity
# Near a joint's axis the rigid-body mass has no bound, and the compliance of the contact limits the impact.
_MAX_LINK_MASS_KG = 300.0  # along the surface normal
_NORMAL_ERROR = 0.25  # of the cosine between a normal and the motion
# An oblique contact with friction stops more mass than a head-on one, most of all on a link that has too few
# joints before it to yield sideways.
_OBLIQUE_MASS_FACTOR = 1.6
_PROXIMAL_OBLIQUE_MASS_FACTOR = 4.0
_LAST_PROXIMAL_LINK = 4
_SIX_JOINT_MASS_FACTOR = 1.5  # no joint rolls the upper arm, so every link yields less
_EPSILON = 1e-24  # for a point on the axis of the only joint that moves it


def compute_effective_masses(
    robot: RobotModel, link_frames: Array, tcp_positions_m: Array, directions: Array
) -> Array:
    """Return the (N,) impulse per unit of speed, in kilograms, that stops the TCP without slip.

    `link_frames` is (N, F, 3, 4). Each of the (N, 3) `directions` is a unit vector, or zero for any.
    """
    return _compute_masses(
        compute_mass_matrices(robot, link_frames), link_frames, tcp_positions_m, directions
    )


def compute_link_masses(
    robot: RobotModel,
    link_frames: Array,
    sample_indices: Array,
    links: Array,
    local_points_m: Array,
    normals: Array,
) -> tuple[Array, Array]:
    """Return the (P,) effective masses in kilograms of points on arm links, and their travel in meters.

    Both are for the motion from the previous of the (N, F, 3, 4) `link_frames` to that at `sample_indices`.
    """
    masses_kg, chords_m = _compute_link_masses(
        np.linalg.inv(compute_mass_matrices(robot, link_frames)),
        link_frames,
        np.ascontiguousarray(sample_indices),
        links,
        local_points_m,
        normals,
    )
    return masses_kg * (1 if is_redundant(robot.arm.joint_count) else _SIX_JOINT_MASS_FACTOR), chords_m


def compute_mass_matrices(robot: RobotModel, link_frames: Array) -> Array:
    """Return the (N, J, J) joint-space inertia at the (N, F, 3, 4) `link_frames`, in kg·m²."""
    return _compute_mass_matrices(*_get_mass_model(robot), link_frames)


@functools.lru_cache(maxsize=4)
def _get_mass_model(robot: RobotModel) -> tuple[Array, Array, Array]:
    """Return a point mass and its link-frame position for each moving link and the hand, and the rotors."""
    masses_kg = np.append(robot.arm.link_masses_kg, robot.gripper.mass_kg + robot.end_effector.load_kg)
    centers_m = np.empty((len(masses_kg), 3))
    for index in range(len(masses_kg)):
        vertices = np.concatenate([part.vertices for part in robot.parts if part.link_index == index + 1])
        centers_m[index] = (vertices.min(axis=0) + vertices.max(axis=0)) / 2
    rotor_inertias = robot.arm.torque_limits_nm * ROTOR_INERTIA_KG_M2_PER_NM
    return masses_kg, centers_m, np.maximum(rotor_inertias, _MIN_ROTOR_INERTIA_KG_M2)


@inline_kernel
def _fill_jacobian(frames: Array, point_m: Array, joint_count: int, jacobian: Array) -> None:
    """Write the velocity of `point_m` for a unit speed of each of the first `joint_count` joints."""
    for joint in range(joint_count):
        for axis in range(3):
            u, v = (axis + 1) % 3, (axis + 2) % 3
            jacobian[joint, axis] = frames[joint + 1, u, 2] * (point_m[v] - frames[joint + 1, v, 3]) - frames[
                joint + 1, v, 2
            ] * (point_m[u] - frames[joint + 1, u, 3])


@inline_kernel
def _invert_in_place(matrix: Array) -> None:
    """Invert a positive definite matrix by Gauss-Jordan elimination."""
    size = len(matrix)
    for pivot in range(size):
        scale = 1 / matrix[pivot, pivot]
        matrix[pivot, pivot] = 1.0
        for column in range(size):
            matrix[pivot, column] *= scale
        for row in range(size):
            if row != pivot:
                factor = matrix[row, pivot]
                matrix[row, pivot] = 0.0
                for column in range(size):
                    matrix[row, column] -= factor * matrix[pivot, column]


@compile_kernel
def _compute_mass_matrices(
    masses_kg: Array, centers_m: Array, rotor_inertias: Array, link_frames: Array
) -> Array:
    joint_count = len(rotor_inertias)
    mass_matrices = np.zeros((len(link_frames), joint_count, joint_count))
    jacobian = np.empty((joint_count, 3))
    point_m = np.empty(3)
    for index in range(len(link_frames)):
        frames = link_frames[index]
        M = mass_matrices[index]
        for i in range(joint_count):
            M[i, i] = rotor_inertias[i]
        for body in range(len(masses_kg)):
            for axis in range(3):
                point_m[axis] = frames[body + 1, axis, 3]
                for column in range(3):
                    point_m[axis] += frames[body + 1, axis, column] * centers_m[body, column]
            moving_count = min(body + 1, joint_count)
            _fill_jacobian(frames, point_m, moving_count, jacobian)
            for i in range(moving_count):
                for j in range(moving_count):
                    for axis in range(3):
                        M[i, j] += masses_kg[body] * jacobian[i, axis] * jacobian[j, axis]
    return mass_matrices


@compile_kernel
def _compute_masses(
    mass_matrices: Array, link_frames: Array, tcp_positions_m: Array, directions: Array
) -> Array:
    """Return |(J M⁻¹ Jᵀ)⁻¹ d| for each direction d, or the Frobenius norm of that inverse if d is zero.

    Overwrites `mass_matrices`.
    """
    joint_count = mass_matrices.shape[1]
    effective_masses_kg = np.empty(len(link_frames))
    jacobian = np.empty((joint_count, 3))
    tcp_inertia = np.empty((3, 3))
    for index in range(len(link_frames)):
        frames = link_frames[index]
        M = mass_matrices[index]
        _invert_in_place(M)
        _fill_jacobian(frames, tcp_positions_m[index], joint_count, jacobian)
        for row in range(3):
            for column in range(3):
                mobility = _REGULARIZATION_PER_KG * (row == column)
                for i in range(joint_count):
                    for j in range(joint_count):
                        mobility += jacobian[i, row] * M[i, j] * jacobian[j, column]
                tcp_inertia[row, column] = mobility
        _invert_in_place(tcp_inertia)
        directed_sum = total_sum = 0.0
        for row in range(3):
            impulse = 0.0
            for column in range(3):
                impulse += tcp_inertia[row, column] * directions[index, column]
                total_sum += tcp_inertia[row, column] ** 2
            directed_sum += impulse**2
        effective_masses_kg[index] = math.sqrt(directed_sum if directed_sum > 0 else total_sum)
    return effective_masses_kg


@compile_kernel
def _compute_link_masses(
    inverse_mass_matrices: Array,
    link_frames: Array,
    sample_indices: Array,
    links: Array,
    local_points_m: Array,
    normals: Array,
) -> tuple[Array, Array]:
    """Return 1 / (dᵀ J M⁻¹ Jᵀ d) for each point's direction of motion d, and the length of that motion."""
    masses_kg = np.empty(len(links))
    chords_m = np.empty(len(links))
    jacobian = np.empty((inverse_mass_matrices.shape[1], 3))
    levers_m2 = np.empty(len(jacobian))
    point_m = np.empty(3)
    step_m = np.empty(3)
    for index, link in enumerate(links):
        sample = sample_indices[index]
        for axis in range(3):
            point_m[axis] = link_frames[sample, link, axis, 3]
            step_m[axis] = -link_frames[sample - 1, link, axis, 3]
            for column in range(3):
                point_m[axis] += link_frames[sample, link, axis, column] * local_points_m[index, column]
                step_m[axis] -= link_frames[sample - 1, link, axis, column] * local_points_m[index, column]
            step_m[axis] += point_m[axis]
        joint_count = min(link, len(jacobian))
        _fill_jacobian(link_frames[sample], point_m, joint_count, jacobian)
        for i in range(joint_count):
            levers_m2[i] = (
                jacobian[i, 0] * step_m[0] + jacobian[i, 1] * step_m[1] + jacobian[i, 2] * step_m[2]
            )
        mobility = 0.0
        for i in range(joint_count):
            for j in range(joint_count):
                mobility += levers_m2[i] * inverse_mass_matrices[sample, i, j] * levers_m2[j]
        squared_chord_m2 = step_m[0] ** 2 + step_m[1] ** 2 + step_m[2] ** 2 + _EPSILON
        chords_m[index] = math.sqrt(squared_chord_m2)
        cosine = 0.0
        for axis in range(3):
            for column in range(3):
                cosine += step_m[axis] * link_frames[sample, link, axis, column] * normals[index, column]
        factor = _PROXIMAL_OBLIQUE_MASS_FACTOR if link <= _LAST_PROXIMAL_LINK else _OBLIQUE_MASS_FACTOR
        masses_kg[index] = min(
            factor * squared_chord_m2 / (mobility + _EPSILON**2),
            _MAX_LINK_MASS_KG * (max(cosine / chords_m[index], 0.0) + _NORMAL_ERROR),
        )
    return masses_kg, chords_m
